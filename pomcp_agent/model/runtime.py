"""A model made ready to run, and the connections through which it is called."""

import enum
import functools
import hashlib
import math
from typing import Any

import numpy as np

from pomcp_agent.errors import ModelError, PomcpError
from pomcp_agent.model import call as requests
from pomcp_agent.model.call import Call
from pomcp_agent.model.compile import forms
from pomcp_agent.model.compile.capture import Capture, Owner, is_data
from pomcp_agent.model.compile.diagnosis import blame, explain_failure
from pomcp_agent.model.compile.program import Compiled, Program, take_raised
from pomcp_agent.model.contract import METHODS, Model, declare, provides, wants_steps_left
from pomcp_agent.model.server import build_server
from pomcp_agent.native.clock import NEVER
from pomcp_agent.native.layout import LayoutError
from pomcp_agent.native.rng import Rng

_UNCOMPILED_PROBE_STEPS = 300  # without numba's types, the trial run is all there is to go by


class Runtime:
    """A model with its declaration, layouts and code. Parameters are read once, here."""

    def __init__(self, model: Model, compile: bool = True) -> None:
        self.model, self.compiled = model, compile
        with blame(f"a property of {type(model).__name__}"):
            self.declaration = declaration = declare(model)
        compiler = Compiled(model, declaration.methods, (Model,)) if compile else None
        self._compiler = compiler
        probed = forms.probe(model, declaration, 1 if compile else _UNCOMPILED_PROBE_STEPS)
        options = (
            declaration.methods,
            declaration.observations is not None,
            wants_steps_left(model),
        )
        if compiler:
            compiler.identify(__name__, (probed, options))
        self.program = Program(
            model,
            compiler,
            Call,
            probed,
            functools.partial(forms.infer, model, declaration),
            lambda tools, layouts: build_server(tools, layouts, *options),
        )
        self.state, self.observation = self.program.forms
        if not self.state.words:
            raise ModelError(f"{declaration.name}.initial returned an empty state")

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the model's code, parameters or declaration."""
        capture = self._compiler.capture if self._compiler else self._capture()
        described = (capture.digest, capture.data_digest(), self.declaration)
        return hashlib.sha256(repr(described).encode()).hexdigest()

    @functools.cached_property
    def for_search(self) -> "Runtime":
        """The cheaper stand-in that the model offers for simulations, or the model itself."""
        if not provides(self.model, "coarse"):
            return self
        coarse = Runtime(forms.run_plainly(self.model, "coarse"), self.compiled)
        if (coarse.program.forms, coarse.declaration.actions) != (
            self.program.forms,
            self.declaration.actions,
        ):
            raise ModelError(
                f"{self.declaration.name}.coarse must return a model with the same actions, "
                "and the same form of state and observation"
            )
        return coarse

    def parameters(self) -> dict[str, Any]:
        """What sets this world apart from others of its class: numbers as they are, arrays hashed.

        Computed tables are rounded first, since another processor may differ in the last digit.
        """

        def described(value: Any) -> Any:
            if isinstance(value, Owner):
                value = tuple(item for _, item in sorted(value.members.items()))
            if isinstance(value, tuple):
                return hashlib.sha256(repr(list(map(described, value))).encode()).hexdigest()[:12]
            if not isinstance(value, np.ndarray):
                if is_data(value):
                    return float(f"{value:.9g}") if math.isfinite(value) else str(value)
                return str(value) if isinstance(value, str | enum.Enum) else None
            flat = np.nan_to_num(value.astype(np.float64).ravel(), posinf=0, neginf=0)
            weighted = np.abs(flat) @ (1 + np.arange(len(flat)) * 0.6180339887 % 1) + flat.sum() / 3
            return f"an array of shape {value.shape} and checksum {weighted:.7g}"

        members = (self._compiler.capture if self._compiler else self._capture()).root.members
        found = {name: described(value) for name, value in sorted(members.items())}
        return {name: value for name, value in found.items() if value is not None}

    def _capture(self) -> Capture:
        return Capture(self.model, self.declaration.methods, (Model,))

    def has(self, method: str) -> bool:
        return method in self.declaration.methods

    def write_state(self, address: int, state: Any) -> None:
        names = getattr(self.model, "state_names", None)
        try:
            self.state.write(address, state if names is None else names.index(state))
        except LayoutError as error:
            raise PomcpError(f"not a state of {self.declaration.name}: {error}") from None

    def write_observation(self, address: int, observation: Any) -> None:
        names = self.declaration.observations
        try:
            self.observation.write(address, names.index(observation) if names else observation)
        except LayoutError as error:
            raise PomcpError(f"not an observation of {self.declaration.name}: {error}") from None

    def show_state(self, state: Any) -> str:
        names = getattr(self.model, "state_names", None)
        return repr(state if names is None else names.names[state])

    def show_observation(self, observation: Any) -> str:
        names = self.declaration.observations
        return repr(names.names[observation] if names else observation)


class Connection:
    """One consumer's frame and random stream. Not to be shared between threads."""

    def __init__(self, runtime: Runtime, seed: int) -> None:
        self.runtime, declaration = runtime, runtime.declaration
        self.call = Call(
            state_words=runtime.state.words,
            observation_words=runtime.observation.words,
            action_count=len(declaration.actions),
            observation_count=len(declaration.observations or ()),
            discount=declaration.discount,
            has_likelihood=runtime.has("log_likelihood"),
            has_legal=runtime.has("legal"),
            has_perturb=runtime.has("perturb"),
            sees_first=runtime.has("initial_observation"),
            discrete=runtime.observation.discrete,
            rng=Rng(state=seed),
            steps_left=declaration.horizon or NEVER,
            legal=np.ones(len(declaration.actions), np.uint8),
            method=requests.IDLE,
        )
        runtime.program.attach(self.call)

    def run(self, kernel: Any, *arguments: Any) -> Any:
        """Call a kernel that uses this connection, and explain any failure of the model."""
        try:
            return kernel(*arguments)
        except Exception as error:
            if self.call.method == requests.IDLE and not self.call.pending:
                raise
            cause = take_raised(self.call, error)
            if self.call.method == requests.IDLE:  # not a model's, so there is nothing to add
                raise cause from None
            raise self._explain(cause) from cause

    def ask(
        self, request: int, state: int, action: int = 0, target: int = 0, observation: int = 0
    ) -> Call:
        self.run(requests.ask, self.call, request, state, action, target, observation)
        return self.call

    def _explain(self, cause: BaseException) -> ModelError:
        call, runtime = self.call, self.runtime
        method, call.method = METHODS[call.method], requests.IDLE
        state = runtime.state.read(call.method_state) if call.method_state else None
        action, rng = call.method_action, Rng(state=call.method_seed)
        inputs: dict[str, Any] = {"state": state}
        shown = {} if state is None else {"state": runtime.show_state(state)}
        if action >= 0:
            shown["action"] = repr(runtime.declaration.actions.names[action])
        if method == "initial":
            inputs = {"rng": rng}
        elif method == "log_likelihood":
            seen = runtime.observation.read(call.observation)
            inputs = {"action": action, "state": state, "observation": seen}
            shown["observation"] = runtime.show_observation(seen)
        elif method == "state_value" and wants_steps_left(runtime.model):
            inputs["steps_left"] = call.steps_left
        if method in ("step", "legal"):
            inputs["action"] = action
        if method in ("step", "initial_observation", "perturb"):
            inputs["rng"] = rng
        return explain_failure(runtime.model, method, inputs, shown, cause)
