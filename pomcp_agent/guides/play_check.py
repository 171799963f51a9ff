"""Compares guides by play, on the same episodes and with about the same work for each move."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.choice import make_belief
from pomcp_agent.model import call as requests
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.clock import NEVER, steps_spent
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.words import address_of
from pomcp_agent.planning.choice import make_planner
from pomcp_agent.planning.guide import Guide
from pomcp_agent.planning.protocol import SearchConfig
from pomcp_agent.values.effort import Effort

_STEPS_A_MOVE, _PARTICLES, _FIRST_SIMULATIONS = 2000, 256, 32
_TICK_NS, _SEARCH_NS, _GUIDE_NS = 30_000, 20, 200  # beyond the model's steps
_LEAST_WEIGHT = 0.05
_FEWEST_EPISODES, _MOST_EPISODES = 5, 400
_TO_DROP, _TO_REPLACE_EARLY, _TO_REPLACE = -1.5, 3.5, 1.5  # standard errors
_TO_REPLACE_WRITTEN = 3.0  # a model's own guide may be far better at other budgets than this
_SHORT_SEARCH_EDGE = 1.0  # that particle rollouts have over a tree, which gains more from time
_SAME = 0.01  # of the returns' size


class _Player:
    def __init__(
        self, runtime: Runtime, belief: Any, guide: Guide | None, ranges: NDArray[Any]
    ) -> None:
        config = SearchConfig(simulations=_STEPS_A_MOVE, steps=_STEPS_A_MOVE, rare_ranges=ranges)
        self._planner, self._belief = make_planner(runtime, belief, guide, config), belief
        self._runtime, self._world = runtime, Connection(runtime, 0)
        self._memory = np.zeros(runtime.state.words + runtime.observation.words + 1, np.int64)
        self._simulations = _FIRST_SIMULATIONS
        self._extra_ns = _SEARCH_NS + getattr(guide, "value_ns", _GUIDE_NS * (guide is not None))
        self.rolls_out = getattr(guide, "search", "") == "particle"
        self.returns: list[float] = []
        self._planner.reset(False)
        self._planner.plan(1, NEVER)

    def _decide(self, effort: Effort) -> int:
        self._planner.plan(self._simulations, NEVER)
        steps = steps_spent(self._planner.limits.timer) + 1
        wanted = self._simulations * (_STEPS_A_MOVE / steps) ** 0.5
        self._simulations = int(min(max(wanted, 2), _STEPS_A_MOVE))
        effort.spend_steps(steps + 2 * _PARTICLES)
        effort.spend(steps * self._extra_ns + _TICK_NS)
        return self._planner.result.action

    def play(self, effort: Effort, done: Any) -> bool:
        """One more episode. False if the effort ran out first."""
        runtime, world, belief, planner = self._runtime, self._world, self._belief, self._planner
        state, seen = address_of(self._memory, 0), address_of(self._memory, runtime.state.words)
        episode, total, weight = len(self.returns), 0.0, 1.0
        world.call.rng.state = seed = stream_seed(episode, Stream.ANALYSIS)
        belief.seed(episode)
        planner.seed(episode)
        world.ask(requests.INITIAL, 0, target=state)
        if observed := runtime.has("initial_observation"):
            world.ask(requests.INITIAL_OBSERVATION, state, observation=seen)
        belief.reset(runtime.observation.read(seen) if observed else None)
        planner.reset(observed)
        for step in range(runtime.declaration.episode_steps):
            if done() >= 1:
                return False
            action, world.call.rng.state = self._decide(effort), seed ^ (step + 1) << 32
            call = world.ask(requests.STEP, state, action, state, seen)
            if not call.allowed:
                break
            total, weight = total + weight * call.reward, weight * call.discount
            if call.done or weight < _LEAST_WEIGHT:
                break
            belief.add(action, runtime.observation.read(seen), None)
            belief.catch_up()
            planner.follow(action, True, keep_subtree=not belief.recovered)
            belief.recovered = False
        self.returns.append(total)
        return True


def _lead(player: _Player, other: _Player) -> float:
    """In standard errors of the paired difference. A negligible difference counts as a loss."""
    count = min(len(player.returns), len(other.returns))
    if count < _FEWEST_EPISODES:
        return 0.0
    own, others = np.array(player.returns[:count]), np.array(other.returns[:count])
    gain, error = (own - others).mean(), (own - others).std(ddof=1) / math.sqrt(count)
    if count >= 4 * _FEWEST_EPISODES and gain + 2 * error <= _SAME * np.abs(others).mean():
        return -math.inf
    # Student's t is wider than a normal by about this factor.
    return float(gain / (error * (1 + 2.5 / count) + 1e-300))


def best_by_play(
    runtime: Runtime, guides: dict[str, Guide | None], ranges: NDArray[Any], effort: Effort
) -> str:
    """The first guide's name, unless another plays significantly better."""
    with effort.compiling():
        exact = isinstance(runtime.model, TableModel)
        belief = make_belief(runtime, "auto", None if exact else _PARTICLES, None)
        belief.seed(0)
        belief.reset(None)
        belief.load_kernels()
        players = {name: _Player(runtime, belief, guide, ranges) for name, guide in guides.items()}
    done, chosen = effort.stage(1.0), next(iter(players))
    for episode in range(_MOST_EPISODES):
        finished = all(player.play(effort, done) for player in players.values())
        last = not finished or episode == _MOST_EPISODES - 1
        leads = {name: _lead(players[name], players[chosen]) for name in players if name != chosen}
        leads = {n: lead - _SHORT_SEARCH_EDGE * players[n].rolls_out for n, lead in leads.items()}
        best = max(leads, key=leads.__getitem__)
        at_last = _TO_REPLACE_WRITTEN if chosen == "heuristic" else _TO_REPLACE
        if leads[best] > (at_last if last else _TO_REPLACE_EARLY):
            del players[chosen]
            chosen = best
        else:
            players = {n: p for n, p in players.items() if n == chosen or leads[n] > _TO_DROP}
        if last or len(players) == 1:
            break
    return chosen
