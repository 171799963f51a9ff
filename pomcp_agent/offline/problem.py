"""A finite model in the one form that the solvers work on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import PomcpError
from pomcp_agent.model.sparse import Matrix
from pomcp_agent.model.tables import TableModel
from pomcp_agent.model.values import reward_scale
from pomcp_agent.native.struct import Floats, Indices, Words

MAX_STATES = 1_000_000
MAX_ENTRIES = 50_000_000
_ILLEGAL = 1e6  # an illegal action ends the episode and costs this many times the range of values


def too_large(size: str) -> PomcpError:
    return PomcpError(
        f"the model is too large to solve: {size}. The online planner has no such limit: "
        "use `pomcp run`, or pomcp_agent.Agent"
    )


def _matrix(count: int, rows: Words, columns: Words | Indices, probabilities: Floats) -> Matrix:
    """From entries sorted by row."""
    offsets = np.concatenate(([0], np.cumsum(np.bincount(rows, minlength=count))))
    return Matrix(offsets=offsets, columns=columns.astype(np.int32), probabilities=probabilities)


@dataclass(frozen=True)
class Problem:
    """Rows are numbered `action * states + state`. What a row of `dynamics` lacks ends the episode.

    `roots` has a row for each first observation: the start belief times that observation's chance.
    """

    dynamics: Matrix
    sensing: Matrix
    roots: Matrix
    first_observations: Words | None  # (roots)
    rewards: Floats  # (actions, states)
    allowed: NDArray[np.bool_]  # (actions, states)
    observations: int
    discount: float
    horizon: int | None

    @classmethod
    def of(cls, model: TableModel, horizon: int | None) -> "Problem":
        size, dynamics = model.state_count, model.dynamics
        if size > MAX_STATES:
            raise too_large(f"it has {size:,} states, and the limit is {MAX_STATES:,}")
        usable = model.allowed.T & ~model.is_terminal
        rows = dynamics.row_of_entries()
        kept = usable.ravel()[rows] & ~model.is_terminal[dynamics.columns]
        roots, first_observations = _roots(model)
        return cls(
            dynamics=_matrix(
                usable.size, rows[kept], dynamics.columns[kept], dynamics.probabilities[kept]
            ),
            sensing=Matrix.of(model.sensing),
            roots=roots,
            first_observations=first_observations,
            rewards=np.ascontiguousarray(model.expected_rewards * usable),
            allowed=np.ascontiguousarray(model.allowed.T),
            observations=len(model.observations),
            discount=float(model.discount),
            horizon=horizon,
        )

    @property
    def actions(self) -> int:
        return len(self.rewards)

    @property
    def states(self) -> int:
        return int(self.rewards.shape[1])

    @property
    def _steps(self) -> float:
        return min(1 / (1 - self.discount) if self.discount < 1 else np.inf, self.horizon or np.inf)

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """No legal policy earns less or more."""
        steps = self._steps
        return steps * min(0.0, self.rewards.min()), steps * max(0.0, self.rewards.max())

    @cached_property
    def value_span(self) -> float:
        return float(np.ptp(self.value_range)) or 1.0

    @cached_property
    def unit(self) -> float:
        """The size of the values worth having, which tolerances follow."""
        return self._steps * reward_scale(self.rewards) or 1.0

    @cached_property
    def penalised_rewards(self) -> Floats:
        return np.where(self.allowed, self.rewards, -_ILLEGAL * self.value_span)

    def _rows_of(self, action: int) -> slice:
        return slice(action * self.states, (action + 1) * self.states)

    def dynamics_of(self, action: int) -> Any:
        """One action's matrix, for SciPy."""
        return self.dynamics.to_scipy(self.states)[self._rows_of(action)]

    def sensing_of(self, action: int) -> Any:
        return self.sensing.to_scipy(self.observations)[self._rows_of(action)]

    def check_unrolled_size(self) -> None:
        size, layers = self.states, self.horizon or 1
        entries = layers * max(len(self.dynamics.columns), len(self.sensing.columns))
        if size * layers > MAX_STATES or entries > MAX_ENTRIES:
            raise too_large(
                f"{size:,} states over a horizon of {layers:,} make {size * layers:,} states and "
                f"{entries:,} entries, and the limits are {MAX_STATES:,} and {MAX_ENTRIES:,}"
            )

    def unrolled(self) -> "Problem":
        """The steps left become part of the state: `state + states * (steps_left - 1)`."""
        if self.horizon is None:
            return self
        self.check_unrolled_size()
        size, layers = self.states, self.horizon

        def repeated(matrix: Matrix, first_layer: int, column_step: int) -> Matrix:
            action, state = np.divmod(matrix.row_of_entries(), size)
            layer = np.arange(first_layer, layers)[:, None]
            rows = ((action * layers + layer) * size + state).ravel()
            columns = (matrix.columns + column_step * (layer - 1)).ravel()
            order = np.argsort(rows, kind="stable")
            chances = np.tile(matrix.probabilities, len(layer))
            return _matrix(self.rewards.size * layers, rows[order], columns[order], chances[order])

        roots = self.roots
        return replace(
            self,
            dynamics=repeated(self.dynamics, 1, size),
            sensing=repeated(self.sensing, 0, 0),
            roots=Matrix(
                offsets=roots.offsets,
                columns=roots.columns + np.int32(size * (layers - 1)),
                probabilities=roots.probabilities,
            ),
            rewards=np.tile(self.rewards, layers),
            allowed=np.tile(self.allowed, layers),
        )

    def action_values(self, values: Floats) -> Floats:
        """(actions, states): the reward, plus the discounted value of the next state."""
        dynamics = self.dynamics
        weighted = dynamics.probabilities * values[dynamics.columns]
        future = np.bincount(dynamics.row_of_entries(), weighted, self.rewards.size)
        return self.penalised_rewards + self.discount * future.reshape(self.rewards.shape)

    def start_value(self, vectors: Floats) -> float:
        """The value of choosing the best of some vectors after the first observation."""
        roots = self.roots
        weighted = vectors[:, roots.columns] * roots.probabilities
        return float(np.add.reduceat(weighted, roots.offsets[:-1], axis=1).max(axis=0).sum())


def _roots(model: TableModel) -> tuple[Matrix, Words | None]:
    start = model.start
    if model.initial_observation is None:
        return Matrix.of(start), None
    first = model.first_sensing
    states = first.row_of_entries()
    chances = np.bincount(start.columns, start.probabilities, model.state_count)[states]
    order = np.argsort(first.columns, kind="stable")
    order = order[chances[order] > 0]
    seen, rows = np.unique(first.columns[order], return_inverse=True)
    return _matrix(
        len(seen), rows, states[order], (chances * first.probabilities)[order]
    ), seen.astype(np.int64)
