"""The `qmdp` method: act as if the state will be visible after this step."""

from collections.abc import Iterator

import numpy as np

from pomcp_agent.native.clock import NEVER
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.initial import Initial
from pomcp_agent.offline.problem import Problem
from pomcp_agent.offline.solver import Bounds, Limits, OutOfRoom, Solver

_SLICE_WORK = 50_000_000


class Qmdp(Solver):
    """Its values fall toward the answer from above, so each is an upper bound."""

    def __init__(self, problem: Problem, limits: Limits) -> None:
        super().__init__(problem, limits)
        self._layers = [problem.penalised_rewards]
        self._ceiling = np.full(problem.states, problem.value_range[1])
        if problem.horizon is None:
            self._layers = [problem.action_values(self._ceiling)]

    def run(self) -> Iterator[None]:
        problem, layers = self.problem, self._layers
        while len(layers) < (problem.horizon or 0):
            if (len(layers) + 1) * layers[0].nbytes > self.limits.memory:
                raise OutOfRoom
            layers.append(problem.action_values(layers[-1].max(axis=0)))
            yield
        initial = Initial(problem, _SLICE_WORK, NEVER)
        while problem.horizon is None:
            before = layers[0].max(axis=0)
            layers[0] = initial.visible(before)
            if np.abs(before - layers[0].max(axis=0)).max() <= 10 * initial.tolerance:
                return
            yield

    def bounds(self) -> Bounds:
        unfinished = len(self._layers) < (self.problem.horizon or 0)
        return None, None if unfinished else self.problem.start_value(self._layers[-1])

    def policy(self) -> AlphaPolicy:
        actions = np.arange(self.problem.actions, dtype=np.int32)
        return AlphaPolicy.of_layers([(rows, actions) for rows in self._layers])
