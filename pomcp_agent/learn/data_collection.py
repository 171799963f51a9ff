"""Episodes of the planner, for the network to imitate. This runs in worker processes."""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.agent.online import Agent
from pomcp_agent.bench.suite import Entry
from pomcp_agent.bench.variates import play_episode, variate_for
from pomcp_agent.loop.simulator import Simulator
from pomcp_agent.model import call as requests
from pomcp_agent.model.contract import simulated
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.struct import Singles, Words

_PARTICLES, _MAX_STEPS = 1000, 120
_EXPLORATION_SHARE = (
    0.12  # the share of steps that try another action, since the search will ask about them
)
_TRACE = 0.8  # how far value targets follow what happened, and not what the search expected
_worlds: dict[str, Any] = {}


class Trajectory(NamedTuple):
    """One episode. Row t has what came before decision t, and what that decision teaches."""

    actions: Words
    observations: Words
    observed: NDArray[np.bool_]
    states: Words
    hypotheses: Words
    visits: Singles  # totalling 1
    gains: Singles  # the return beyond `state_value`
    earned: float


def _stage(entry: Entry) -> Any:
    if entry.name not in _worlds:
        world = entry.world()
        _worlds[entry.name] = (
            world,
            Simulator(world),
            Connection(Runtime(simulated(world)), 0),
            variate_for(world),
        )
    return _worlds[entry.name]


def _episode(agent: Agent, simulator: Simulator, connection: Connection, rng: Any) -> Trajectory:
    runtime, planner = connection.runtime, agent.planner
    discount, valued = runtime.declaration.discount, runtime.has("state_value")
    steps = min(
        simulator.episode_steps, max(_MAX_STEPS, runtime.declaration.effective_horizon // 2)
    )
    rows, action, observation, earned = [], -1, simulator.reset(), 0.0
    agent.reset(observation)
    decision = agent.act()
    for step in range(steps):
        state, seen = simulator.words()
        connection.call.steps_left = planner.steps_left
        value = connection.ask(requests.STATE_VALUE, state.ctypes.data).value if valued else 0.0
        label = (
            runtime.has("hypothesis")
            and connection.ask(requests.HYPOTHESIS, state.ctypes.data).label
        )
        row = (action, seen, observation is not None, state, label, decision.visits)
        # A search with other leaves than `state_value` has no baseline of its own.
        expected = decision.values[decision.action] - (planner.result.baseline or value)
        action = decision.action
        if rng.random() < _EXPLORATION_SHARE and decision.visits.any():
            chances = decision.visits**0.25
            action = int(rng.choice(len(chances), p=chances / chances.sum()))
        observation, reward, done = simulator.step(action)
        earned += discount**step * reward
        rows.append((*row, np.nan_to_num(expected), reward, value, action == decision.action))
        if done:
            break
        decision = agent.step(observation, action=action)
    *columns, visits, expected, rewards, values, followed = map(np.array, zip(*rows, strict=True))
    gains, onward = expected.copy(), 0.0 if simulator.terminal else None
    for step in reversed(range(len(rows))):
        if onward is not None and followed[step]:
            gains[step] += _TRACE * (rewards[step] + discount * onward - values[step] - gains[step])
        onward = values[step] + gains[step]
    shares = visits / np.maximum(visits.sum(axis=1, keepdims=True), 1)
    return Trajectory(*columns, shares.astype(np.float32), gains.astype(np.float32), earned)  # type: ignore[call-arg, arg-type]


def collect(
    entry: Entry, guide: Any, simulations: int, seconds: float, seed: int
) -> list[Trajectory]:
    world, simulator, connection, _ = _stage(entry)
    particles = None if hasattr(world, "own_belief") or hasattr(world, "dynamics") else _PARTICLES
    agent = Agent(world, simulations=simulations, guide=guide, particles=particles, seed=seed)
    simulator.seed(seed)
    rng, end = np.random.default_rng(seed), time.monotonic() + seconds
    trajectories = [_episode(agent, simulator, connection, rng)]
    while time.monotonic() < end:
        trajectories.append(_episode(agent, simulator, connection, rng))
    return trajectories


def evaluate(entry: Entry, guide: Any, budget: float, seconds: float, seed: int) -> list[float]:
    """Estimated returns on a seed's episodes, for as long as allowed."""
    world, simulator, _, variate = _stage(entry)
    agent, end = Agent(world, budget=budget, guide=guide), time.monotonic() + seconds
    returns: list[float] = []
    while len(returns) < 2 or time.monotonic() < end:
        results, estimate = play_episode(agent, simulator, variate, seed, len(returns))
        if results.interrupted:
            raise KeyboardInterrupt
        returns.append(estimate)
    return returns
