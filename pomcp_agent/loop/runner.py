"""The act-observe loop."""

import contextlib
import itertools
import math
import numbers
import os
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, Protocol

from pomcp_agent.agent.base import BaseAgent
from pomcp_agent.agent.decision import Decision
from pomcp_agent.errors import PomcpError, check_count
from pomcp_agent.loop.metronome import Metronome
from pomcp_agent.loop.record import Recorder
from pomcp_agent.loop.results import Episode, Results
from pomcp_agent.loop.simulator import Simulator

_PERIOD_SHARE = 0.98  # of what is left of a period, so that the action is ready before the beat


class Robot(Protocol):
    """What the loop needs of a real robot. It may also have `stop()` and a `success` attribute."""

    def reset(self) -> Any:
        """Get ready for an episode. Returns the first observation, or None."""

    def act(self, action: int) -> None:
        """Carry out an action."""

    def sense(self) -> tuple[Any, float, bool]:
        """(observation, reward, done) since the last action. The reward is only for the results."""


class _Simulated:
    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.reset = simulator.reset

    def act(self, action: int) -> None:
        self._outcome = self._simulator.step(action)

    def sense(self) -> tuple[Any, float, bool]:
        return self._outcome


class _Loop:
    def __init__(
        self, agent: BaseAgent, robot: Any, rate: float | None, max_steps: int | None
    ) -> None:
        self.agent, self.given, self.results = agent, robot, Results()
        self.robot: Robot = _Simulated(robot) if isinstance(robot, Simulator) else robot
        self.metronome = None if rate is None else Metronome(rate)
        self.max_steps = max_steps
        self.recorder: Recorder | None = None

    def _tick(self, decide: Callable[..., Decision], *evidence: Any) -> Decision:
        budget, results = self.agent.budget, self.results
        if self.metronome and budget is not None:
            budget = max(0.0, min(budget, _PERIOD_SHARE * self.metronome.seconds_left()))
        began = perf_counter_ns()
        decision = decide(*evidence, budget=budget)
        elapsed = perf_counter_ns() - began
        results.ticks.add(elapsed)
        results.simulations += decision.simulations
        results.fallbacks += decision.fallback
        results.recoveries += decision.recovered
        results.backlogged += decision.backlog > 0
        results.degraded += decision.degraded
        if self.metronome:
            results.missed_deadlines += self.metronome.seconds_left() < 0
        elif budget is not None:
            results.missed_deadlines += elapsed > budget * 1e9
        return decision

    def episode(self, on_step: Callable[[Decision, Any, float], None] | None) -> Episode:
        observation, reward = self.robot.reset(), 0.0
        self.agent.reset(observation)
        if self.metronome:
            self.metronome.restart()
        decision = self._tick(self.agent.act)
        discounted, total, weight = 0.0, 0.0, 1.0
        for steps in itertools.count(1):
            self.robot.act(decision.action)
            if self.recorder:  # while the robot moves, and not in a tick
                self.recorder.step(decision, observation, reward)
            if self.metronome:
                self.metronome.wait()
            observation, reward, done = self.robot.sense()
            discounted, total = discounted + weight * reward, total + reward
            weight *= self.agent.declaration.discount
            if on_step:
                on_step(decision, observation, reward)
            if done or steps == self.max_steps:
                break
            decision = self._tick(self.agent.step, observation)
        episode = Episode(discounted, total, steps, getattr(self.given, "success", None))
        if self.recorder:
            self.recorder.end(episode, observation, reward)
        return episode


def episode_seed(seed: int, episode: int) -> int:
    return (seed << 32) + episode


def run(
    agent: BaseAgent,
    robot: Robot | Simulator,
    *,
    episodes: int = 1,
    rate: float | None = None,
    max_steps: int | None = None,
    first_episode: int = 0,
    seed: int | None = None,
    record: str | os.PathLike[str] | Recorder | None = None,
    on_step: Callable[[Decision, Any, float], None] | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> Results:
    """Run episodes flat out, or at `rate` ticks a second. Ctrl-C returns the results so far.

    With a `seed`, each episode reseeds the agent and a simulator, so that two planners meet the
    same starts. A robot's `stop()` is called however the run ends.
    """
    check_count("episodes", episodes)
    if max_steps is not None:
        check_count("max_steps", max_steps)
    elif isinstance(robot, Simulator):
        max_steps = robot.episode_steps
    if rate is not None and not (isinstance(rate, numbers.Real) and 1e-6 < rate < math.inf):
        raise PomcpError(f"rate must be a positive number of ticks a second, not {rate!r}")
    if not isinstance(robot, Simulator) and not all(
        hasattr(robot, m) for m in ("reset", "act", "sense")
    ):
        raise PomcpError("a robot needs the methods reset(), act(action) and sense()")
    loop = _Loop(agent, robot, rate, max_steps)
    with contextlib.ExitStack() as cleanup:
        if hasattr(robot, "stop"):
            cleanup.callback(robot.stop)
        if record is not None:
            recorder = record if isinstance(record, Recorder) else Recorder(record)
            loop.recorder = cleanup.enter_context(recorder.watching(agent, robot))
        try:
            for number in range(first_episode, first_episode + episodes):
                if seed is not None:
                    agent.seed(episode_seed(seed, number))
                    if isinstance(robot, Simulator):
                        robot.seed(episode_seed(seed, number))
                loop.results.episodes.append(episode := loop.episode(on_step))
                if on_episode:
                    on_episode(episode)
        except KeyboardInterrupt:
            loop.results.interrupted = True
    return loop.results
