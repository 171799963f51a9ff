"""Policies that choose an action from the belief: alpha-vectors, and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pomcp_agent.errors import PomcpError
from pomcp_agent.model.contract import declare
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.struct import Floats, Indices

_TIE = 1e-6  # a belief that lies on a threshold counts as above it


class Group(NamedTuple):
    """Vectors that speak for some of the states only."""

    states: Indices  # ascending
    vectors: Floats  # (vectors, states)
    actions: Indices  # (vectors)


class AlphaPolicy:
    """Takes the action of the vector with the highest mean under the belief.

    A solver's `groups` split the states, and a last one may span them all. Outside its group a
    vector is worth `floor`. With a horizon, `state + states * (steps_left - 1)` is a state.
    """

    groups: list[Group]
    floor: Floats
    layers: int  # the horizon, or 1

    def __init__(self, vectors: ArrayLike, actions: ArrayLike) -> None:
        rows, indices = np.array(vectors, np.float64, order="C"), np.asarray(actions)
        if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
            raise PomcpError("vectors must be finite numbers, with one row for each vector")
        if indices.shape != rows.shape[:1] or indices.dtype.kind not in "iu" or indices.min() < 0:
            raise PomcpError(f"give one action index for each of the {len(rows)} vectors")
        everywhere = np.arange(rows.shape[1], dtype=np.int32)
        self.groups = [Group(everywhere, rows, indices.astype(np.int32))]
        self.floor, self.layers = rows.min(axis=0), 1

    @classmethod
    def of_groups(cls, groups: list[Group], floor: Floats, layers: int) -> "AlphaPolicy":
        policy = cls.__new__(cls)
        policy.groups, policy.floor, policy.layers = groups, floor, layers
        return policy

    @classmethod
    def of_layers(cls, layers: Sequence[tuple[Floats, Indices]]) -> "AlphaPolicy":
        """From the vectors and actions with one step left, two steps left and so on."""
        states = np.arange(layers[0][0].shape[1], dtype=np.int32)
        groups = [
            Group(states + np.int32(index * len(states)), rows, actions.astype(np.int32))
            for index, (rows, actions) in enumerate(layers)
        ]
        floor = np.concatenate([rows.min(axis=0) for rows, _ in layers])
        return cls.of_groups(groups, floor, len(layers))

    def __len__(self) -> int:
        return sum(len(group.actions) for group in self.groups)

    @property
    def state_count(self) -> int:
        return len(self.floor) // self.layers

    def _layer(self, steps_left: int | None) -> Indices:
        layer = min(max(self.layers if steps_left is None else steps_left, 1), self.layers) - 1
        return np.arange(self.state_count, dtype=np.int32) + np.int32(layer * self.state_count)

    def over(self, states: Indices) -> list[Group]:
        """The groups that touch some ascending states, with a value for each of those states."""
        found = []
        for group in self.groups:
            if group.states[0] > states[-1] or group.states[-1] < states[0]:
                continue
            _, wanted, own = np.intersect1d(states, group.states, True, return_indices=True)
            if len(own) and len(group.actions):
                rows = np.tile(self.floor[states], (len(group.actions), 1))
                rows[:, wanted] = group.vectors[:, own]
                found.append(Group(states, rows, group.actions))
        return found

    def table(self, steps_left: int | None = None) -> tuple[Floats, Indices]:
        """The vectors, with a column for each state, and their actions."""
        _, rows, actions = zip(*self.over(self._layer(steps_left)), strict=True)
        return np.concatenate(rows), np.concatenate(actions)

    def at(self, states: Any, steps_left: int | None) -> Floats:
        """The vectors that touch some ascending states, with a column for each of those."""
        return np.concatenate([rows for _, rows, _ in self.over(self._layer(steps_left)[states])])

    def _best(self, belief: ArrayLike, steps_left: int | None) -> tuple[float, int]:
        weights = np.asarray(belief, np.float64)
        if weights.shape != (self.state_count,) or not ((weights >= 0).all() and weights.any()):
            raise PomcpError(f"a belief is {self.state_count} probabilities, one for each state")
        options = []
        for _, rows, actions in self.over(self._layer(steps_left)[weights > 0]):
            values = rows @ weights[weights > 0]
            options.append((float(values.max()), int(actions[values.argmax()])))
        return max(options)

    def value(self, belief: ArrayLike, steps_left: int | None = None) -> float:
        return self._best(belief, steps_left)[0]

    def action(self, belief: ArrayLike, steps_left: int | None = None) -> int:
        return self._best(belief, steps_left)[1]


@dataclass(frozen=True)
class ThresholdPolicy:
    """Takes `actions[k]` when the probability of `states` has reached k of the `thresholds`."""

    states: Sequence[int | str]
    thresholds: Sequence[float]
    actions: Sequence[int | str]

    def __post_init__(self) -> None:
        if isinstance(self.states, str | int):
            object.__setattr__(self, "states", (self.states,))
        if not (np.diff([0, *self.thresholds, 1]) >= 0).all():
            raise PomcpError(f"thresholds must rise from 0 to 1, not {self.thresholds!r}")
        if len(self.actions) != len(self.thresholds) + 1:
            raise PomcpError("give one action more than there are thresholds")

    def as_vectors(self, model: TableModel) -> AlphaPolicy:
        """Lines that cross at the thresholds. Their heights mean nothing."""
        inside = np.zeros(model.state_count)
        inside[[model.state_names.index(state) for state in self.states]] = 1
        offsets = np.cumsum([0, *(threshold - _TIE for threshold in self.thresholds)])
        lines = np.arange(len(offsets))[:, None] * inside - offsets[:, None]
        return AlphaPolicy(lines, [declare(model).actions.index(name) for name in self.actions])
