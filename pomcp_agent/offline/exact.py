"""The `exact` method: value iteration with incremental pruning (Cassandra, Littman and Zhang)."""

from collections.abc import Generator, Iterator

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.struct import Floats, Indices
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.initial import Initial
from pomcp_agent.offline.problem import Problem
from pomcp_agent.offline.pruning import Pruner
from pomcp_agent.offline.solver import Bounds, Limits, OutOfRoom, Solver

Layer = tuple[Floats, Indices]
_SMALL = 8  # up to this many states, a finite horizon is solved for every belief
_INITIAL_WORK = 100_000_000
_COPIES = 4  # of a set of vectors, while it is pruned


class _Backups(Solver):
    def __init__(self, problem: Problem, limits: Limits) -> None:
        super().__init__(problem, limits)
        self._dynamics = [problem.dynamics_of(action) for action in range(problem.actions)]
        self._sensing = [problem.sensing_of(action).tocsc() for action in range(problem.actions)]
        self._prunings = 2 * problem.observations + 1  # on the way to any one vector

    def _projections(self, vectors: Floats, action: int) -> Iterator[Floats]:
        """For each observation, what each vector adds to the value of the action."""
        sensing = self._sensing[action]
        for observation in np.flatnonzero(np.diff(sensing.indptr)):
            entries = slice(*sensing.indptr[observation : observation + 2])
            states = sensing.indices[entries]
            weighted = vectors[:, states] * (self.problem.discount * sensing.data[entries])
            yield (self._dynamics[action][:, states] @ weighted.T).T

    def _back_up(
        self, vectors: Floats, pruner: Pruner, relevant: NDArray[np.bool_]
    ) -> Generator[None, None, Layer]:
        sets = []
        for action, rewards in enumerate(self.problem.penalised_rewards):
            sums = rewards[None]
            for terms in self._projections(vectors, action):
                terms = terms[(yield from pruner.prune(terms[:, relevant]))]
                if _COPIES * sums.nbytes * len(terms) > self.limits.memory:
                    raise OutOfRoom
                crossed = len(sums) > 1 and len(terms) > 1
                sums = (sums[:, None] + terms).reshape(-1, len(rewards))
                if crossed:
                    sums = sums[(yield from pruner.prune(sums[:, relevant]))]
                yield
            sets.append(sums)
        union = np.concatenate(sets)
        kept = yield from pruner.prune(union[:, relevant])
        return union[kept], np.repeat(np.arange(len(sets), dtype=np.int32), [*map(len, sets)])[kept]


class _Discounted(_Backups):
    """Starts from the fixed actions' values, so that every iterate is a lower bound."""

    def __init__(self, problem: Problem, limits: Limits) -> None:
        super().__init__(problem, limits)
        initial = Initial(problem, _INITIAL_WORK, limits.deadline)
        self._layer = initial.blind(initial.floor()), np.arange(problem.actions, dtype=np.int32)
        self._upper = problem.start_value(initial.visible())

    def run(self) -> Iterator[None]:
        problem, precision = self.problem, self.limits.precision
        everywhere = np.ones(problem.states, np.bool_)
        loss = max(0.25 * precision * (1 - problem.discount), 1e-12 * problem.unit)
        pruner = Pruner(problem.states, loss / self._prunings, self.limits.deadline)
        while self._upper - problem.start_value(self._layer[0]) > precision:
            old = self._layer[0]
            self._layer = yield from self._back_up(old, pruner, everywhere)
            residual = max(0.0, *((row - old).max(axis=1).min() for row in self._layer[0]))
            error = (problem.discount * residual + loss) / (1 - problem.discount)
            self._upper = min(self._upper, problem.start_value(self._layer[0]) + error)

    def bounds(self) -> Bounds:
        return self.problem.start_value(self._layer[0]), self._upper

    def policy(self) -> AlphaPolicy:
        return AlphaPolicy(*self._layer)


class _Finite(_Backups):
    """Until the layers are all solved, fixed actions stand in for the missing ones."""

    def __init__(self, problem: Problem, limits: Limits) -> None:
        super().__init__(problem, limits)
        self._horizon = problem.horizon or 1
        problem.check_unrolled_size()
        self._layers: list[Layer] = []

    def _relevant(self) -> list[NDArray[np.bool_]]:
        """For each number of steps left, from 1, the states that can occur then."""
        problem = self.problem
        reached = [np.bincount(problem.roots.columns, minlength=problem.states) > 0]
        reached[0] |= problem.states <= _SMALL
        while len(reached) < self._horizon:
            following = np.any([1.0 * reached[-1] @ step for step in self._dynamics], axis=0)
            reached.append(following | (problem.states <= _SMALL or not np.any(following)))
        return reached[::-1]

    def run(self) -> Iterator[None]:
        problem, layers = self.problem, self._layers
        slack = 1e-9 * (float(np.abs(problem.rewards).max()) or 1.0)
        pruners: dict[bytes, Pruner] = {}
        for relevant in self._relevant()[: self._horizon - (problem.states > _SMALL)]:
            if sum(rows.nbytes for rows, _ in layers) > self.limits.memory // 2:
                raise OutOfRoom
            if relevant.tobytes() not in pruners:
                pruners = {
                    relevant.tobytes(): Pruner(int(relevant.sum()), slack, self.limits.deadline)
                }
            below = layers[-1][0] if layers else np.zeros((1, problem.states))
            layers.append((yield from self._back_up(below, pruners[relevant.tobytes()], relevant)))

    def _back_up_roots(self, vectors: Floats) -> Layer:
        problem = self.problem
        roots = problem.roots.to_scipy(problem.states)
        plans = np.repeat(problem.penalised_rewards[:, None], roots.shape[0], axis=1)
        for action in range(problem.actions):
            for terms in self._projections(vectors, action):
                plans[action] += terms[(roots @ terms.T).argmax(axis=1)]
        actions = np.repeat(np.arange(problem.actions, dtype=np.int32), roots.shape[0])
        return plans.reshape(-1, problem.states), actions

    def _completed(self) -> list[Layer]:
        problem, layers = self.problem, list(self._layers)
        rows = layers[-1][0] if layers else np.zeros((1, problem.states))
        chains = np.tile(rows[rows.sum(axis=1).argmax()], (problem.actions, 1))
        while len(layers) < self._horizon - 1:
            onward = np.array(
                [step @ row for step, row in zip(self._dynamics, chains, strict=True)]
            )
            rows = chains = problem.penalised_rewards + problem.discount * onward
            layers.append((rows, np.arange(problem.actions, dtype=np.int32)))
        return layers if len(layers) == self._horizon else [*layers, self._back_up_roots(rows)]

    def bounds(self) -> Bounds:
        value = self.problem.start_value(self._completed()[-1][0])
        return value, value if len(self._layers) >= self._horizon - 1 else None

    def policy(self) -> AlphaPolicy:
        return AlphaPolicy.of_layers(self._completed())


def exact(problem: Problem, limits: Limits) -> Solver:
    return (_Discounted if problem.horizon is None else _Finite)(problem, limits)
