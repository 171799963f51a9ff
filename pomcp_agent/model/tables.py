"""Finite models, given as tables and stored sparsely."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pomcp_agent.errors import ModelError
from pomcp_agent.model.contract import Model, Names, declare
from pomcp_agent.model.sparse import Rows
from pomcp_agent.model.values import visible_values
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Floats, Words

TOLERANCE = 1e-5
MAX_ENTRIES = 50_000_000
NameList = int | Sequence[str]


class RowError(ModelError):
    """A row of probabilities is wrong. File readers use the fields to find its line."""

    def __init__(self, message: str, table: str = "", row: int = 0) -> None:
        super().__init__(message)
        self.table, self.row = table, row


class Entries(NamedTuple):
    """The non-zero entries of one matrix for each action, with rows numbered through them all."""

    rows: Words
    columns: Words
    values: Floats


def _numbers(table: str, given: Any) -> Floats:
    try:
        return np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{table} is not a rectangular table of numbers: {error}") from None


def _entries(table: str, matrices: Any, shape: tuple[int, int, int]) -> Entries:
    if isinstance(matrices, Entries):
        return matrices
    if not hasattr(matrices, "__len__") or hasattr(matrices, "tocoo") or len(matrices) != shape[0]:
        raise ModelError(f"{table} must hold one matrix for each of the {shape[0]} actions")
    parts = []
    for action, given in enumerate(matrices):
        matrix = given.tocsr().tocoo() if hasattr(given, "tocoo") else _numbers(table, given)
        if matrix.shape != shape[1:]:
            raise ModelError(f"{table} has a matrix of shape {matrix.shape}, not {shape[1:]}")
        rows, columns = matrix.nonzero()
        values = matrix[rows, columns] if isinstance(matrix, np.ndarray) else matrix.data
        parts.append((rows.astype(np.int64) + action * shape[1], columns, values[values != 0]))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return Entries(rows, columns, values.astype(np.float64))


class TableModel(Model):
    """A model with numbered states. docs/models.md describes the arguments.

    Rows of `dynamics` and `sensing` are numbered `action * len(states) + state`.
    """

    bounds_check = False  # every index comes from tables that were validated here
    visible_part: Words | None = None  # by state: the joint value of POMDPX's observed variables

    def __init__(
        self,
        *,
        states: NameList,
        actions: NameList,
        discount: float,
        observations: NameList | None = None,
        sensor: Any = None,
        transitions: Any = None,
        rewards: ArrayLike | Callable[..., ArrayLike] | None = None,
        outcomes: Any = None,
        start: ArrayLike | None = None,
        first_sensor: Any = None,
        horizon: int | None = None,
        max_steps: int | None = None,
        terminal: Sequence[int | str] = (),
        goals: Sequence[int | str] = (),
        legal: ArrayLike | None = None,
    ) -> None:
        self.state_names = Names.declared("state", states)
        self.states, self.state_count = self.state_names.names, len(self.state_names)
        self.actions = Names.declared("action", actions).names
        if (observations is None) != (sensor is None):
            raise ModelError(
                "give both `observations` and `sensor`, or neither for a visible state"
            )
        if observations is None:
            observations, rows = self.states, np.arange(len(self.actions) * self.state_count)
            sensor = Entries(rows, rows % self.state_count, np.ones(len(rows)))
            first_sensor = Entries(*(part[: self.state_count] for part in sensor))
        self.observations = Names.declared("observation", observations).names
        self.discount, self.horizon, self.max_steps = discount, horizon, max_steps
        self.declaration = declare(self)
        self.is_goal = self._marked(goals)
        self.is_terminal = self._marked(terminal) | self.is_goal
        self.allowed = self._allowed(legal)
        if (outcomes is None) == (transitions is None or rewards is None):
            raise ModelError("give either `transitions` and `rewards`, or `outcomes`")

        size, count = self.state_count, len(self.actions)
        beginning = np.full(size, 1 / size) if start is None else _numbers("start", start)
        entries = _entries("start", [beginning[None]], (1, 1, size))
        self.start, _ = self._rows("start", entries, np.ones(1, bool))
        sensed = (size, len(self.observations))
        if first_sensor is not None:
            matrices = first_sensor if isinstance(first_sensor, Entries) else [first_sensor]
            entries = _entries("first_sensor", matrices, (1, *sensed))
            self.first_sensing, _ = self._rows("first_sensor", entries, beginning > 0)

        needed = (self.allowed.T & ~self.is_terminal).ravel()
        if outcomes is None:
            entries, payoffs = _entries("transitions", transitions, (count, size, size)), None
        else:
            entries, payoffs = self._read_outcomes(outcomes)
        table = "transitions" if outcomes is None else "outcomes"
        self.dynamics, order = self._rows(table, entries, needed)
        reached = np.zeros(count * size, bool)
        reached[self.dynamics.row_of_entries() // size * size + self.dynamics.columns] = True
        self.sensing, _ = self._rows(
            "sensor", _entries("sensor", sensor, (count, *sensed)), reached
        )

        self.reward_by_reading, self.first_reading = np.zeros(0), np.zeros(0, np.int64)
        self.reward = self._read_rewards(rewards) if payoffs is None else payoffs[order]
        if not (np.isfinite(self.reward).all() and np.isfinite(self.reward_by_reading).all()):
            raise ModelError("a reward is NaN or infinite")

        unused = {"legal": legal is None, "initial_observation": first_sensor is None}
        unused["success"] = not self.is_goal.any()
        vars(self).update({method: None for method, absent in unused.items() if absent})

    def _marked(self, states: Sequence[int | str]) -> NDArray[np.bool_]:
        marks = np.zeros(self.state_count, bool)
        marks[[self.state_names.index(state) for state in states]] = True
        return marks

    def _allowed(self, legal: ArrayLike | None) -> NDArray[np.bool_]:
        shape = (self.state_count, len(self.actions))
        allowed = np.ones(shape, bool) if legal is None else _numbers("legal", legal) != 0
        if allowed.shape != shape:
            raise ModelError(
                f"legal has the shape {allowed.shape}, not (states, actions) = {shape}"
            )
        allowed[self.is_terminal] = True
        for state in np.flatnonzero(~allowed.any(axis=1))[:1]:
            raise ModelError(f"no action is legal in the state {self.states[state]!r}")
        return allowed

    def _rows(self, table: str, entries: Entries, needed: NDArray[np.bool_]) -> tuple[Rows, Words]:
        """Checked and renormalised rows, and the given entry behind each stored one."""
        rows, columns, values = entries
        totals = np.bincount(rows, values, len(needed))
        wrong = ~(np.abs(totals - 1) <= TOLERANCE) & (needed | (totals != 0))
        wrong[rows[values < 0]] = True
        for row in np.flatnonzero(wrong)[:1].tolist():
            action, state = divmod(row, self.state_count)
            subject = {
                "start": "the start probabilities",
                "first_sensor": f"the first sensor's probabilities in state {self.states[state]!r}",
                "sensor": f"the observation probabilities for action {self.actions[action]!r} "
                f"on reaching state {self.states[state]!r}",
            }.get(table) or (
                f"the transition probabilities for action {self.actions[action]!r} "
                f"in state {self.states[state]!r}"
            )
            negative = (values[rows == row] < 0).any()
            fault = "include a negative one" if negative else f"total {totals[row]:.8g}, not 1"
            raise RowError(f"{subject} {fault}", table, row)
        order = np.lexsort((columns, rows))
        order = order[values[order] > 0]
        rows = rows[order]
        return Rows.build(len(needed), rows, columns[order], values[order] / totals[rows]), order

    def _read_outcomes(self, outcomes: Any) -> tuple[Entries, Floats]:
        state_index, action_index = self.state_names.index, self.declaration.actions.index
        listed = []
        for number, outcome in enumerate(outcomes):
            try:
                state, action, after, reward, probability = outcome
                row = action_index(action) * self.state_count + state_index(state)
                listed.append((row, state_index(after), float(reward), float(probability)))
            except (TypeError, ValueError) as error:
                form = "(state, action, next_state, reward, probability)"
                raise ModelError(f"outcome {number} is not a valid {form}: {error}") from None
        rows, columns, rewards, values = np.array(listed, np.float64).reshape(-1, 4).T
        return Entries(rows.astype(np.int64), columns.astype(np.int64), values), rewards

    def _read_rewards(self, rewards: Any) -> Floats:
        """The mean reward of each entry of `dynamics`."""
        size, after = self.state_count, self.dynamics.columns.astype(np.int64)
        action, state = np.divmod(self.dynamics.row_of_entries(), size)
        if callable(rewards):
            if len(inspect.signature(rewards).parameters) == 4:
                return self._read_rewards_by_reading(rewards, action, state, after)
            return np.broadcast_to(
                _numbers("rewards", rewards(action, state, after)), after.shape
            ).copy()
        full = (len(self.actions), size, size)
        table = _numbers("rewards", rewards)
        if table.shape not in (full[:2], full):
            raise ModelError(
                f"rewards has the shape {table.shape}, not (actions, states) = {full[:2]} "
                f"or (actions, states, states) = {full}"
            )
        return table[action, state] if table.ndim == 2 else table[action, state, after]

    def _read_rewards_by_reading(
        self, rewards: Any, action: Words, state: Words, after: Words
    ) -> Floats:
        row = action * self.state_count + after
        lengths = np.diff(self.sensing.offsets)[row]
        if lengths.sum() > MAX_ENTRIES:
            raise ModelError(
                f"rewards that depend on the observation would take {lengths.sum():,} entries; "
                f"the limit is {MAX_ENTRIES:,}"
            )
        self.first_reading = np.cumsum(lengths) - lengths - self.sensing.offsets[row]
        outcome = np.repeat(np.arange(len(row)), lengths)
        reading = np.arange(len(outcome)) - self.first_reading[outcome]
        values = rewards(
            action[outcome], state[outcome], after[outcome], self.sensing.columns[reading]
        )
        self.reward_by_reading = np.broadcast_to(_numbers("rewards", values), outcome.shape).copy()
        weighted = self.reward_by_reading * self.sensing.probabilities[reading]
        return np.bincount(outcome, weighted, len(row)).astype(np.float64)

    @cached_property
    def expected_rewards(self) -> Floats:
        """The mean reward by (action, state)."""
        weighted = self.reward * self.dynamics.probabilities
        totals = np.bincount(self.dynamics.row_of_entries(), weighted, self.allowed.size)
        return totals.astype(np.float64).reshape(len(self.actions), self.state_count)

    @cached_property
    def usable_rewards(self) -> Floats:
        """`expected_rewards`, with -inf where the action is illegal or the state terminal."""
        usable = np.ascontiguousarray(self.allowed.T & ~self.is_terminal)
        return np.where(usable, self.expected_rewards, -math.inf)

    @cached_property
    def values(self) -> Floats:
        """The optimal value if the state were visible, by (steps left - 1, state)."""
        return visible_values(self.dynamics, self.usable_rewards, self.discount, self.horizon)

    def initial(self, rng: Rng) -> int:
        return int(self.start.columns[self.start.sample(0, rng)])

    def initial_observation(self, state: int, rng: Rng) -> int:
        return int(self.first_sensing.columns[self.first_sensing.sample(state, rng)])

    def step(self, state: int, action: int, rng: Rng) -> tuple[int, int, float, bool]:
        if self.is_terminal[state]:
            return state, 0, 0.0, True
        outcome = self.dynamics.sample(action * self.state_count + state, rng)
        after = int(self.dynamics.columns[outcome])
        reading = self.sensing.sample(action * self.state_count + after, rng)
        reward = self.reward[outcome]
        if len(self.reward_by_reading):
            reward = self.reward_by_reading[self.first_reading[outcome] + reading]
        return after, int(self.sensing.columns[reading]), reward, self.is_terminal[after]

    def log_likelihood(self, action: int, next_state: int, observation: int) -> float:
        probability = self.sensing.probability(action * self.state_count + next_state, observation)
        return math.log(probability) if probability > 0 else -math.inf

    def legal(self, state: int, action: int) -> bool:
        return self.allowed[state, action]

    def success(self, state: int) -> bool:
        return self.is_goal[state]

    def state_value(self, state: int, steps_left: int) -> float:
        return self.values[max(1, min(steps_left, len(self.values))) - 1, state]
