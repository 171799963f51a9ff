"""The interface that every filter offers to users and to the agent."""

import abc
import collections
import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pomcp_agent.belief import summaries
from pomcp_agent.belief.evidence import Step
from pomcp_agent.belief.pace import UNLIMITED, Allowance, StateCost
from pomcp_agent.belief.stand_in import MOST_STATES, advance_stand_in, draw_stand_in
from pomcp_agent.belief.weighted_states import WeightedStates, label_states
from pomcp_agent.errors import PomcpError
from pomcp_agent.model.call import NO_ACTION
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.tables import TOLERANCE, TableModel
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.flat import are_real, numbers_of
from pomcp_agent.native.jit import load
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.native.words import address_of

MAX_BACKLOG = 64  # steps
_STAND_IN_SHARE, _STAND_IN_STEPS = 0.05, 2
_SMALL_LABELS = 1 << 16


class Belief(abc.ABC):
    """A distribution over the hidden state. Rewards are never evidence for it.

    Steps wait in a backlog until there is time for them. Meanwhile `support` holds a stand-in, and
    the methods that users read the belief with catch up first.
    """

    kind: str

    def __init__(self, runtime: Runtime, capacity: int, budget: float | None) -> None:
        self.runtime, self._budget = runtime, budget
        self._usual_window = NEVER if budget is None else int(budget * 1e9)
        self._connection = Connection(runtime, 0)
        self._posterior, self._stand_in, self.support = (
            WeightedStates(size, runtime.state.words, len(runtime.declaration.actions))
            for size in (capacity, MOST_STATES, 0)
        )
        self._evidence = np.zeros(runtime.observation.words + 1, np.int64)
        self._scratch = np.zeros(runtime.state.words + len(self._evidence), np.int64)
        self.evidence: int = self._evidence.ctypes.data  # the address of the latest observation
        self.edits = 0  # how often the belief has changed other than by its latest step
        self.recovered = False  # no state fitted an observation; whoever reads this clears it
        self.degraded = False  # the latest step had too little time for all the states held
        self._cost = StateCost()
        self._backlog: collections.deque[Step] = collections.deque()
        self._drop_backlog()

    def _drop_backlog(self) -> None:
        self._backlog.clear()
        self._begun = self._strained = self._behind = self.degraded = False
        self._widened = False
        self._stood_in = 0  # steps of the backlog that the stand-in has taken

    @property
    def backlog(self) -> int:
        return len(self._backlog)

    def seed(self, seed: int | None) -> None:
        self._connection.call.rng.state = stream_seed(seed, Stream.FILTER)
        self._sampler = np.random.default_rng(stream_seed(seed, Stream.SAMPLES))

    def load_kernels(self) -> None:
        """Those that an ordinary step may not call."""
        load(draw_stand_in, self._stand_in, self._posterior, 0)
        load(advance_stand_in, self._stand_in, self._connection.call, 0, 0, self._scratch)

    def _read(self, observation: Any) -> Words | None:
        if observation is None:
            return None
        self.runtime.write_observation(self.evidence, observation)
        return self._evidence.copy()

    @staticmethod
    def _address_of(step: Step) -> int:
        return 0 if step.observation is None else address_of(step.observation, 0)

    def reset(self, observation: Any) -> None:
        """Start from the prior."""
        if observation is not None and not self.runtime.has("initial_observation"):
            raise PomcpError(
                f"{self.runtime.declaration.name} has no `initial_observation`, "
                f"so reset() takes None, not {observation!r}"
            )
        step, self.recovered = Step(NO_ACTION, self._read(observation)), False
        self._drop_backlog()
        self._start(step)
        self.support.show(self._posterior)

    def add(self, action: int, observation: Any, control: Any) -> None:
        """Put a step after which the episode goes on into the backlog."""
        motion = None if control is None else self._check_control(control)
        self._backlog.append(Step(action, self._read(observation), motion))

    def catch_up(self, began: int = 0, budget: float | None = None) -> None:
        """Work on the backlog, within the budget of a tick that began at a time.

        Steps are sized by the agent's own budget, so a short tick only delays them. Once the
        backlog is full, they are sized by the ticks that really come, until a long one does.
        """
        backlog, usual, allowance = self._backlog, self._usual_window, UNLIMITED
        if not backlog:
            return
        tick = NEVER if budget is None else int(budget * 1e9)
        full = len(backlog) > MAX_BACKLOG
        self._strained = full or (self._strained and 2 * tick < usual)
        if budget is not None:
            allowance = Allowance.of(began, tick, tick if self._strained else max(tick, usual))
        elif self._behind:
            allowance = Allowance(NEVER, NEVER, usual)
        try:
            while backlog:
                if full or not self._begun:
                    self._begin(backlog[0], allowance, self._strained)
                    self._begun = True
                hurried = allowance if len(backlog) == 1 else allowance._replace(spare=0)
                if not self._work(hurried._replace(deadline=NEVER) if full else hurried):
                    break
                backlog.popleft()
                self._begun, full, self._stood_in = False, False, self._stood_in - 1
                small = len(backlog) * self._posterior.count * self._cost.ns < allowance.grace
                if backlog and now() >= allowance.deadline + small * allowance.grace:
                    break
        except Exception:  # the model's, which the same step would only raise again
            backlog.popleft()
            self._begun, self._stood_in = False, 0
            raise
        finally:
            self.edits += self._behind
            self._behind = bool(backlog)
            self._widened &= self._behind
            self.support.show(self._posterior)
        if backlog:
            self._show_stand_in(tick)

    def _show_stand_in(self, tick: int) -> None:
        if self._stood_in <= 0 or len(self._backlog) <= _STAND_IN_STEPS:
            if self._widened:
                self._widen_stand_in()
            else:
                count = self._cost.affordable(max(tick, self._usual_window // 2), _STAND_IN_SHARE)
                draw_stand_in(self._stand_in, self._posterior, min(max(count, 1), MOST_STATES))
            self._stood_in = 0
        waiting = itertools.islice(self._backlog, self._stood_in, None)
        followed = [self._advance_stand_in(step) for step in waiting]
        if not (all(followed) or self._widened):
            # States that missed a step would get even the robot's own moves wrong.
            self._widened, self._stood_in = True, 0
            self._show_stand_in(tick)
        self._stood_in = len(self._backlog)
        self.support.show(self._stand_in)

    def _widen_stand_in(self) -> None:
        draw_stand_in(self._stand_in, self._posterior, MOST_STATES)

    def _advance_stand_in(self, step: Step) -> bool:
        arguments = self._connection.call, step.action, self._address_of(step), self._scratch
        return bool(self._connection.run(advance_stand_in, self._stand_in, *arguments))

    def _check_control(self, control: Any) -> Floats:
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
    def _start(self, step: Step) -> None: ...

    @abc.abstractmethod
    def _begin(self, step: Step, allowance: Allowance, strained: bool) -> None:
        """Get ready to take a step, or to take it again from its beginning."""

    @abc.abstractmethod
    def _work(self, allowance: Allowance) -> bool:
        """Go on with the step. The posterior changes only when that is done, and this is True."""

    @abc.abstractmethod
    def _replace(self, states: Words, weights: Floats) -> None:
        """From distinct states, one a row, with positive weights that total 1."""

    def _state(self, index: int) -> Any:
        return self.runtime.state.read(
            self.support.states.ctypes.data + WORD * self.support.words * index
        )

    def weighted_states(self) -> tuple[list[Any], Floats]:
        """The distinct states that the belief holds, and their probabilities."""
        self.catch_up()
        count = self.support.count
        return [self._state(index) for index in range(count)], self.support.weights[:count].copy()

    def sample(self, n: int = 1) -> list[Any]:
        """Independent draws. They leave the agent's own random streams alone."""
        self.catch_up()
        count = self.support.count
        chosen = self._sampler.choice(count, n, p=self.support.weights[:count])
        return [self._state(index) for index in chosen.tolist()]

    def rows(self) -> tuple[Words, Floats]:
        """The states at hand as they lie in memory, and their weights, until the next update."""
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
        """In bits, over hypotheses or else states. Real numbers add their spread."""
        self.catch_up()
        layout, (rows, weights) = self.runtime.state, self.rows()
        if not (layout.discrete or self.runtime.has("hypothesis")):
            sample, shares = self._thinned(rows, weights, summaries.MOST_POINTS, 0.5)
            numbers = numbers_of(layout, sample)
            continuous = summaries.continuous_columns(numbers, are_real(layout))
            if continuous.any():
                return summaries.mixed_entropy(numbers, shares, continuous)
        return summaries.discrete_entropy(self.hypotheses(), weights)

    def effective_sample_size(self) -> float:
        """1 / sum of w^2, over the distinct states held."""
        self.catch_up()
        return float(1 / np.square(self.rows()[1]).sum())

    def _moments(self) -> tuple[Floats, Floats]:
        self.catch_up()
        rows, weights = self.rows()
        return summaries.moments(numbers_of(self.runtime.state, rows), weights)

    @property
    def mean(self) -> Floats:
        """Of the state's numbers, in their order."""
        return self._moments()[0]

    @property
    def covariance(self) -> Floats:
        return self._moments()[1]

    def notes(self) -> dict[str, Any]:
        """Whatever the filter knows beyond its states, as JSON."""
        return {}

    def overlay(self) -> dict[str, Floats]:
        """What a picture should show besides the states, for the model's `draw_overlay`."""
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
        self.catch_up()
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
        self._drop_backlog()
        self.support.show(self._posterior)
        self.edits += 1
