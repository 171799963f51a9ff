"""The interface that every filter offers to users and to the agent."""

import abc
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pomcp_agent.belief.weighted_states import WeightedStates, label_states
from pomcp_agent.errors import PomcpError
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.tables import TOLERANCE, TableModel
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Floats, Words

_SMALL_LABELS = 1 << 16


def start_deadline(budget: float | None) -> int:
    """For drawing the prior. `reset` is no tick, but a slow model must not stall it for long."""
    return NEVER if budget is None else now() + int(max(40 * budget, 0.2) * 1e9)


class Belief(abc.ABC):
    """A distribution over the hidden state. Rewards are never evidence for it."""

    kind: str

    def __init__(self, runtime: Runtime, capacity: int, seed: int | None) -> None:
        self.runtime = runtime
        self._connection = Connection(runtime, 0)
        self.support = WeightedStates(
            capacity, runtime.state.words, len(runtime.declaration.actions)
        )
        self._evidence = np.zeros(runtime.observation.words + 1, np.int64)
        self.evidence: int = self._evidence.ctypes.data  # the address of the latest observation
        self.edits = 0  # how often `set` has replaced the belief
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        self._connection.call.rng.state = stream_seed(seed, Stream.FILTER)
        self._sampler = np.random.default_rng(stream_seed(seed, Stream.SAMPLES))

    def reset(self, observation: Any) -> bool:
        """Start from the prior. Returns whether the observation was impossible."""
        if observation is not None:
            if not self.runtime.has("initial_observation"):
                raise PomcpError(
                    f"{self.runtime.declaration.name} has no `initial_observation`, "
                    f"so reset() takes None, not {observation!r}"
                )
            self.runtime.write_observation(self.evidence, observation)
        return self._start(observation is not None)

    def update(self, action: int, observation: Any, control: Any, deadline: int) -> bool:
        """Take in a step after which the episode goes on. Returns whether it had to recover."""
        if observation is not None:
            self.runtime.write_observation(self.evidence, observation)
        if control is not None:
            return self._advance_by(action, control, observation is not None, deadline)
        return self._advance(action, observation is not None, deadline)

    def _advance_by(self, action: int, control: Any, observed: bool, deadline: int) -> bool:
        raise PomcpError(
            f"the {self.kind} belief cannot use `control`; "
            "it is for map worlds and linear-Gaussian models"
        )

    @staticmethod
    def _read_control(control: Any, size: int, form: str) -> Floats:
        with contextlib.suppress(TypeError, ValueError):
            motion = np.array(control, np.float64, ndmin=1)
            if motion.shape == (size,) and np.abs(motion).max() < 1e100:
                return motion
        raise PomcpError(f"control must be {size} finite numbers, {form}, not {control!r}")

    @staticmethod
    def _thinned(states: Words, weights: Floats, most: int, offset: float) -> tuple[Words, Floats]:
        if len(states) <= most:
            return states, weights
        quantiles = (np.arange(most) + offset) / most
        drawn = np.searchsorted(np.cumsum(weights)[:-1], quantiles)
        kept, copies = np.unique(drawn, return_counts=True)
        return states[kept], copies / most

    @abc.abstractmethod
    def _start(self, observed: bool) -> bool: ...

    @abc.abstractmethod
    def _advance(self, action: int, observed: bool, deadline: int) -> bool: ...

    @abc.abstractmethod
    def _replace(self, states: Words, weights: Floats) -> None:
        """From distinct states, one a row, with positive weights that total 1."""

    def _state(self, index: int) -> Any:
        return self.runtime.state.read(
            self.support.states.ctypes.data + WORD * self.support.words * index
        )

    def weighted_states(self) -> tuple[list[Any], Floats]:
        """The distinct states that the belief holds, and their probabilities."""
        count = self.support.count
        return [self._state(index) for index in range(count)], self.support.weights[:count].copy()

    def sample(self, n: int = 1) -> list[Any]:
        """Independent draws. They leave the agent's own random streams alone."""
        count = self.support.count
        chosen = self._sampler.choice(count, n, p=self.support.weights[:count])
        return [self._state(index) for index in chosen.tolist()]

    def rows(self) -> tuple[Words, Floats]:
        """The states as they lie in memory, and their weights. The next update overwrites both."""
        support = self.support
        rows = support.states[: support.count * support.words].reshape(support.count, -1)
        return rows, support.weights[: support.count]

    def digest(self, most: int) -> tuple[Any, Floats]:
        """At most so many weighted states, as one state whose parts have a leading axis."""
        rows, weights = self._thinned(*self.rows(), most, 0.5)
        return self.runtime.state.columns(rows.copy()), weights.copy()

    def hypotheses(self) -> Words:
        """For each state held, a small number that it shares with those of its `hypothesis`."""
        labels = np.arange(self.support.count)
        if not self.runtime.has("hypothesis"):
            return labels
        self._connection.run(label_states, self._connection.call, self.support, labels)
        if 0 <= labels.min() <= labels.max() < _SMALL_LABELS:
            return labels
        return np.unique(labels, return_inverse=True)[1]

    def entropy(self) -> float:
        """In bits, over the model's hypotheses, or else over the distinct states held."""
        weights = np.bincount(self.hypotheses(), self.support.weights[: self.support.count])
        return float(abs(weights @ np.log2(np.maximum(weights, 1e-300))))

    def notes(self) -> dict[str, Any]:
        """Whatever the filter knows beyond its states, as JSON."""
        return {}

    def resume(self, rows: Words, weights: Floats, notes: dict[str, Any]) -> None:
        self.set_rows(rows, weights)

    def _table(self) -> TableModel:
        if not isinstance(self.runtime.model, TableModel):
            raise PomcpError(
                f"{self.runtime.declaration.name} has no numbered states; "
                "use states and weights, with sample(), weighted_states() or set(states)"
            )
        return self.runtime.model

    def probabilities(self) -> Floats:
        """For a finite model, each state's probability, in the model's order."""
        size, count = self._table().state_count, self.support.count
        totals = np.bincount(self.support.states[:count], self.support.weights[:count], size)
        return totals.astype(np.float64)

    def set(
        self,
        given: Any = None,
        weights: ArrayLike | None = None,
        *,
        states: Sequence[Any] | None = None,
        probabilities: ArrayLike | None = None,
    ) -> None:
        """Replace the belief with `states` and optional `weights`, or with `probabilities`.

        A lone positional argument is a mapping from states to weights, or else the probabilities
        for a finite model and the states for any other.
        """
        if sum(form is not None for form in (given, states, probabilities)) != 1:
            raise PomcpError("give set() either states or probabilities")
        if isinstance(given, Mapping):
            states, weights = list(given), list(given.values())
        elif given is not None:
            numbered = isinstance(self.runtime.model, TableModel) and weights is None
            if numbered and np.asarray(given).dtype.kind != "U":
                probabilities = given
            else:
                states = given
        if probabilities is not None:
            size, weights = self._table().state_count, np.asarray(probabilities, np.float64)
            if weights.shape != (size,) or not abs(weights.sum() - 1) <= TOLERANCE:
                raise PomcpError(
                    f"expected {size} probabilities that total 1, found {weights.size} that total "
                    f"{weights.sum():.8g}; to list states, pass states=[...]"
                )
            self.set_rows(np.arange(size).reshape(-1, 1), weights)
        else:
            self.set_rows(self._pack(states), weights)

    def _pack(self, states: Any) -> Words:
        if isinstance(states, str) or not hasattr(states, "__len__"):
            raise PomcpError(f"give a list of states, not {states!r}")
        rows = np.zeros((len(states), self.support.words), np.int64)
        for row, state in zip(rows, states, strict=True):
            self.runtime.write_state(row.ctypes.data, state)
        return rows

    def set_rows(self, rows: Words, weights: ArrayLike | None) -> None:
        model = self.runtime.model
        numbered = (
            isinstance(model, TableModel) and not ((rows >= 0) & (rows < model.state_count)).all()
        )
        if numbered or rows.shape[1] != self.support.words:
            raise PomcpError(f"these are not states of {self.runtime.declaration.name}")
        mass = np.ones(len(rows)) if weights is None else np.asarray(weights, np.float64)
        if mass.shape != (len(rows),) or not ((mass >= 0).all() and 0 < mass.sum() < np.inf):
            raise PomcpError("give at least one state, each with a weight from 0 up, not all 0")
        distinct, inverse = np.unique(rows[mass > 0], axis=0, return_inverse=True)
        self._replace(distinct, np.bincount(inverse.ravel(), mass[mass > 0]) / mass.sum())
        self.edits += 1
