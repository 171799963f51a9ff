"""The class that users extend, and the reading of its declared members."""

import inspect
import math
import numbers
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pomcp_agent.errors import ModelError, PomcpError, unknown_name

MAX_NAMES = 10_000_000
METHODS = (
    "initial",
    "step",
    "log_likelihood",
    "legal",
    "state_value",
    "initial_observation",
    "perturb",
    "success",
    "hypothesis",
)


class Model:
    """A world whose state is hidden, written as plain Python that the library compiles.

    A subclass declares `actions`, `discount` and usually `observations`, and defines:

    - `initial(self, rng)`, which draws a starting state;
    - `step(self, state, action, rng)`, which returns `(next_state, observation, reward, done)`.

    docs/models.md lists the optional members and what compiled code may use.
    """


def provides(subject: object, method: str) -> bool:
    return callable(getattr(subject, method, None))


def wants_steps_left(model: Any) -> bool:
    """Whether `state_value` takes the steps left before the horizon as a second argument."""
    return provides(model, "state_value") and (
        "steps_left" in inspect.signature(model.state_value).parameters
    )


@dataclass(frozen=True)
class Names:
    """The actions, observations or states of a model, addressed by index or by name."""

    kind: str
    names: tuple[str, ...]

    @classmethod
    def declared(cls, kind: str, given: Any) -> "Names":
        """From a count or a sequence of names."""
        if isinstance(given, numbers.Integral):
            if not 0 < int(given) <= MAX_NAMES:
                raise ModelError(f"{kind}s must number from 1 to {MAX_NAMES:,}, not {given:,}")
            given = range(int(given))
        if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
            raise ModelError(f"{kind}s must be a tuple of names or a count, not {given!r}")
        result = cls(kind, tuple(map(str, given)))
        if not result.names:
            raise ModelError(f"{kind}s is empty")
        if len(result._indices) < len(result):
            twice = next(n for i, n in enumerate(result.names) if result._indices[n] != i)
            raise ModelError(f"the {kind} {twice!r} is declared twice")
        return result

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def index(self, given: Any) -> int:
        if isinstance(given, str):
            if given not in self._indices:
                raise PomcpError(unknown_name(self.kind, given, self.names))
            return self._indices[given]
        try:
            index = operator.index(given)
        except TypeError:
            raise PomcpError(f"give the {self.kind} as a name or an index, not {given!r}") from None
        if not 0 <= index < len(self.names):
            raise PomcpError(f"{self.kind} {index} is out of range 0 to {len(self.names) - 1}")
        return index


@dataclass(frozen=True)
class Declaration:
    """What a model states about itself, validated."""

    name: str
    actions: Names
    observations: Names | None
    discount: float
    horizon: int | None
    max_steps: int | None
    methods: tuple[str, ...]

    @property
    def episode_steps(self) -> int:
        """Unless stated: until rewards are discounted to 1%, but from 90 to 1000."""
        stated = [steps for steps in (self.horizon, self.max_steps) if steps]
        return min(stated) if stated else min(max(90, self.effective_horizon), 1000)

    @property
    def effective_horizon(self) -> int:
        if self.discount == 1:
            return self.horizon or 1
        return math.ceil(math.log(0.01) / math.log(self.discount)) if self.discount else 1


def _step_limit(model: Model, member: str) -> int | None:
    steps = getattr(model, member, None)
    if steps is not None and not (isinstance(steps, numbers.Integral) and int(steps) > 0):
        raise ModelError(f"{member} must be a positive whole number, not {steps!r}")
    return None if steps is None else int(steps)


def _declare(model: Any) -> Declaration:
    for member in ("actions", "discount", "initial", "step"):
        if getattr(model, member, None) is None:
            raise ModelError(f"it has no `{member}`; see docs/models.md")
    discount, horizon = model.discount, _step_limit(model, "horizon")
    if not isinstance(discount, numbers.Real) or not 0 <= float(discount) <= 1:
        raise ModelError(f"discount must lie from 0 to 1, not {discount!r}")
    if discount == 1 and horizon is None:
        raise ModelError("a discount of 1 needs a `horizon`")
    observations = getattr(model, "observations", None)
    return Declaration(
        name=type(model).__name__,
        actions=Names.declared("action", model.actions),
        observations=None if observations is None else Names.declared("observation", observations),
        discount=float(discount),
        horizon=horizon,
        max_steps=_step_limit(model, "max_steps"),
        methods=tuple(method for method in METHODS if provides(model, method)),
    )


def declare(model: Model) -> Declaration:
    if not isinstance(model, Model):
        raise ModelError(
            f"expected an instance of a pomcp_agent.Model subclass, not {model!r}; "
            "call the class, or use pomcp_agent.load for a name or a file"
        )
    try:
        return _declare(model)
    except ModelError as error:
        raise ModelError(f"{type(model).__name__}: {error}") from None


def simulated(model: Any) -> Model:
    """The true world, which may hold more than the model that an agent plans with."""
    truth: Model = model.simulated() if provides(model, "simulated") else model
    return truth
