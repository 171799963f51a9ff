"""How far chance in sampled tables may have moved a solved value, by the delta method.

An outcome's influence I is the sum, along the policy's beliefs, of

    discount^t belief(its state) [its action is taken] (reward + discount alpha(next state)),

where alpha is the best vector after its observation. The value's variance is the sum over states
and actions of Var(I) / draws (Mannor, Simester, Sun and Tsitsiklis, 2007).
"""

import math
from typing import Any

import numpy as np

from pomcp_agent.model.sparse import Matrix
from pomcp_agent.native.struct import Floats
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.reachability import START
from pomcp_agent.offline.tabulate import SampledModel

_EPISODES, _MOST_WORK = 8, 2e8  # multiplications, after which no episode begins
_LEAST_WEIGHT, _MOST_STEPS = 0.02, 1000
_RARE_DRAWS = 16  # at least, behind an outcome that counts for less than one draw


class _Influences:
    def __init__(self, tables: SampledModel, policy: AlphaPolicy, horizon: int | None) -> None:
        self.tables, self.policy, self.horizon = tables, policy, horizon
        rows, _, self.seen = tables.reachable.outcomes.T
        self.origins, actions = np.divmod(rows, size := len(tables.actions))
        self.outcomes = [np.flatnonzero((actions == a) & (rows != START)) for a in range(size)]
        self.starts = np.flatnonzero(rows == START)
        self.dynamics = self._by_action(tables.dynamics, tables.state_count)
        self.sensing = self._by_action(tables.sensing, len(tables.observations))
        first = getattr(tables, "first_sensing", None)
        self.first_sensor = self._by_action(first, len(tables.observations))[0] if first else None
        self.totals, self.occupancy = np.zeros((2, len(rows)))
        self.work, self.rng = 0, np.random.default_rng(0)

    def _by_action(self, rows: Any, width: int) -> list[Any]:
        matrix, size = Matrix.of(rows).to_scipy(width), self.tables.state_count
        return [matrix[first : first + size] for first in range(0, matrix.shape[0], size)]

    def _observe(
        self, predicted: Floats, sensor: Any, outcomes: Any, steps: int | None, exact: bool
    ) -> tuple[Floats, Floats]:
        """Each outcome's value, and the belief after a drawn observation, times its survival."""
        predicted, values = predicted * ~self.tables.is_terminal, np.zeros(len(outcomes))
        if steps == 0 or not len(states := np.flatnonzero(predicted)):
            return values, 0 * predicted
        chances = np.ones((len(states), 1)) if sensor is None else sensor[states].toarray()
        joint, vectors = chances * predicted[states, None], self.policy.at(states, steps)
        best = vectors[(vectors @ joint).argmax(axis=0)].T
        self.work += vectors.size * joint.shape[1] + 10 * (len(predicted) + len(outcomes))
        place = np.searchsorted(states, self.tables.targets[outcomes]).clip(max=len(states) - 1)
        values = (best * chances).sum(axis=1)[place] if exact else best[place, self.seen[outcomes]]
        shares = joint.sum(axis=0) / joint.sum()
        seen = self.rng.choice(len(shares), p=shares)
        predicted[states] = joint[:, seen] / shares[seen]
        return values * (states[place] == self.tables.targets[outcomes]), predicted

    def add_episode(self) -> None:
        tables, steps, size = self.tables, self.horizon, self.tables.state_count
        start: Any = np.bincount(tables.start.columns, tables.start.probabilities, size)
        values, belief = self._observe(start, self.first_sensor, self.starts, steps, False)
        self.totals[self.starts] += values
        for _ in range(_MOST_STEPS):  # the belief totals the discounted chance of getting here
            if belief.sum() < _LEAST_WEIGHT:
                break
            action, steps = self.policy.action(belief, steps), steps and steps - 1
            outcomes, predicted = self.outcomes[action], belief @ self.dynamics[action]
            shares = np.bincount(tables.own_states, belief[: len(tables.own_states)])
            values, belief = self._observe(
                tables.discount * predicted,
                self.sensing[action],
                outcomes,
                steps,
                tables.has_exact_sensor,
            )
            self.occupancy[outcomes] += shares[self.origins[outcomes]]
            self.totals[outcomes] += shares[self.origins[outcomes]] * tables.discount * values


def standard_error(tables: SampledModel, policy: AlphaPolicy, horizon: int | None) -> float:
    influences, episodes, drawn = _Influences(tables, policy, horizon), 0, tables.reachable
    while episodes < _EPISODES and influences.work < _MOST_WORK:
        influences.add_episode()
        episodes += 1
    rows, counts = drawn.outcomes[:, 0] - START, drawn.counts
    rewards, occupancy = drawn.rewards / counts, influences.occupancy / episodes
    totals = influences.totals / episodes + occupancy * rewards
    draws = np.bincount(rows, counts)[rows]
    spread = (totals - np.bincount(rows, counts * totals)[rows] / draws) ** 2
    spread += occupancy**2 * np.maximum(drawn.squares / counts - rewards**2, 0.0)
    return math.sqrt(spread / draws**2 @ np.where(counts < 0.5, counts**2 / _RARE_DRAWS, counts))
