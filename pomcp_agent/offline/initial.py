"""Bounds that need no beliefs. Each iteration starts on the safe side and stays there."""

import math

import numpy as np

from pomcp_agent.model.values import iterate
from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.struct import Floats
from pomcp_agent.offline.problem import Problem
from pomcp_agent.offline.workspace import Workspace, expand

_TOLERANCE = 1e-8  # of `Problem.unit`


class Initial:
    """Each bound gets about `work` nanoseconds, and stops at the deadline in any case."""

    def __init__(self, problem: Problem, work: int, deadline: int) -> None:
        self._problem, self._work, self._deadline = problem, work, deadline
        self.tolerance = _TOLERANCE * problem.unit * max(1 - problem.discount, 1e-4)

    def _iterate(self, rewards: Floats, first_action: int, start: Floats, share: float) -> Floats:
        problem, dynamics = self._problem, self._problem.dynamics
        offsets = dynamics.offsets[first_action * problem.states :][: rewards.size + 1]
        tables = (offsets, dynamics.columns, dynamics.probabilities, rewards)
        cost = 2 * (int(offsets[-1] - offsets[0]) + rewards.size)
        sweeps, values = max(1, int(share * self._work) // cost), start.copy()
        iterate(*tables, problem.discount, values, sweeps, self.tolerance, self._deadline)
        return values

    def visible(self, start: Floats | None = None) -> Floats:
        """(actions, states): the action values if the state were visible."""
        problem = self._problem
        start = np.full(problem.states, problem.value_range[1]) if start is None else start
        values = self._iterate(problem.penalised_rewards, 0, start, 1.0)
        return problem.action_values(values)

    def floor(self) -> Floats:
        """(states): what the worst legal policy earns."""
        problem = self._problem
        costs = np.where(problem.allowed, -problem.rewards, -math.inf)
        return -self._iterate(costs, 0, np.full(problem.states, -problem.value_range[0]), 0.5)

    def blind(self, floor: Floats) -> Floats:
        """(actions, states): what repeating one action earns."""
        problem, rewards = self._problem, self._problem.penalised_rewards
        rows = []
        for action in range(problem.actions):
            start = floor if problem.allowed[action].all() else floor + rewards[action].min()
            rows.append(self._iterate(rewards[action, None], action, start, 1 / problem.actions))
        return np.array(rows)

    def informed(self, space: Workspace) -> Floats:
        """(actions, states): the action values if each state became visible one step late."""
        values = np.ascontiguousarray(self.visible().T)
        tolerance = 1e3 * self.tolerance
        _inform(space, values, np.zeros(space.actions), tolerance, self._work, self._deadline)
        return np.ascontiguousarray(values.T)


@kernel
def _inform(
    space: Workspace, values: Floats, sums: Floats, tolerance: float, work: int, deadline: int
) -> None:
    top, limit, change = space.bottom, space.work + work, math.inf
    while change > tolerance:
        change = 0.0
        for state in range(space.size):
            if space.work > limit or (state % 64 == 0 and now() > deadline):
                return
            space.states[top], space.weights[top] = state, 1.0
            for action in range(space.actions):
                expand(space, top, top + 1, action)
                value = space.rewards[action * space.size + state]
                for number in range(space.child_count):
                    child, best = space.children[number], -math.inf
                    sums.fill(0.0)
                    for entry in range(child.start, child.end):
                        after, weight = space.states[entry], space.weights[entry]
                        for following in range(space.actions):
                            sums[following] += weight * values[after, following]
                    for following in range(space.actions):
                        best = max(best, sums[following])
                    value += space.discount * best
                    space.work += (2 + child.end - child.start) * space.actions
                change = max(change, values[state, action] - value)
                values[state, action] = min(values[state, action], value)
