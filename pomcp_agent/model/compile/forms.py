"""Finds the layouts of a model's states and observations.

A trial run in Python gives the nesting and the array shapes. numba's types then give the dtypes,
so that a state that starts as `0` and later becomes `0.5` is never truncated.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from pomcp_agent.errors import ModelError
from pomcp_agent.model.compile.diagnosis import blame, show_call, where
from pomcp_agent.model.compile.program import Compiled, Forms
from pomcp_agent.model.contract import Declaration, wants_steps_left
from pomcp_agent.native import numba_types
from pomcp_agent.native.layout import WORD, Layout, LayoutError, Scalar, dtypes_of, layout_of
from pomcp_agent.native.rng import Rng

MAX_VALUE_BYTES = 65_536
INDEX = Scalar("int64")
_STEP_RESULT = "must return (next_state, observation, reward, done)"


@contextlib.contextmanager
def returned_by(subject: Any, method: str, what: str) -> Iterator[None]:
    """Report a value of the wrong form as a mistake in the method that returned it."""
    try:
        yield
    except LayoutError as error:
        culprit = f"{type(subject).__name__}.{method}"
        raise ModelError(
            f"{culprit} returned a bad {what}: {error}{where(subject, method)}"
        ) from None


def run_plainly(subject: Any, method: str, names: Any = None, /, **inputs: Any) -> Any:
    """Call a method as plain Python, on copies of its inputs."""
    arguments = [value if name == "rng" else copy.deepcopy(value) for name, value in inputs.items()]
    with blame(show_call(subject, method, inputs, names or {})):
        return getattr(subject, method)(*arguments)


def merge(known: Layout | None, value: Any) -> Layout:
    """A layout that holds `value` as well as all that `known` holds."""
    found = layout_of(value)
    if found.words * WORD > MAX_VALUE_BYTES:
        raise LayoutError(
            f"it takes {found.words * WORD:,} bytes; the limit is {MAX_VALUE_BYTES:,}"
        )
    if known is None:
        return found
    wider = known.widen(found.dtypes)
    if wider != found.widen(known.dtypes):
        raise LayoutError(f"{value!r} differs in form or shape from the earlier ones")
    return wider


def _observation_form(indexed: bool, form: Layout) -> Layout:
    if indexed and form != INDEX:
        raise LayoutError("it must be a whole-number index into `observations`")
    return form


def probe(model: Any, declaration: Declaration, steps: int) -> Forms:
    """Layouts that hold what a few random steps return."""
    rng, methods = Rng(), declaration.methods
    indexed = declaration.observations is not None
    state_form: Layout | None = None
    observation_form: Layout | None = INDEX if indexed else None
    state, done = None, True
    for _ in range(steps):
        if done:
            state = run_plainly(model, "initial", rng=rng)
            with returned_by(model, "initial", "state"):
                state_form = merge(state_form, state)
        action = rng.integers(count := len(declaration.actions))
        for _ in range(count):
            if "legal" not in methods or run_plainly(model, "legal", state=state, action=action):
                break
            action = (action + 1) % count
        else:
            raise ModelError(f"{declaration.name}: no action is legal in the state {state!r}")
        named = {"action": repr(declaration.actions.names[action])}
        result = run_plainly(model, "step", named, state=state, action=action, rng=rng)
        if not isinstance(result, tuple) or len(result) != 4:
            culprit = f"{declaration.name}.step"
            raise ModelError(f"{culprit} {_STEP_RESULT}, not {result!r}{where(model, 'step')}")
        state, observation, _, done = result
        with returned_by(model, "step", "state"):
            state_form = merge(state_form, state)
        with returned_by(model, "step", "observation"):
            observation_form = _observation_form(indexed, merge(observation_form, observation))
    assert state_form and observation_form
    return state_form, observation_form


def require_number(compiler: Compiled, subject: Any, method: str, *arguments: Any) -> None:
    kind = compiler.result_type(method, *arguments)
    with returned_by(subject, method, "result"):
        if not numba_types.is_number(kind):
            raise LayoutError(f"expected a number on every path, found {kind}")


def infer(model: Any, declaration: Declaration, compiler: Compiled, forms: Forms) -> Forms:
    """Widen probed layouts until they hold whatever the compiled methods can return."""
    (state, observation), methods = forms, declaration.methods
    rng, index, indexed = (
        Rng._numba_type_,
        numba_types.INTEGER,
        declaration.observations is not None,
    )

    def widen(form: Layout, method: str, what: str, kind: Any) -> Layout:
        with returned_by(model, method, what):
            wider = form.widen(dtypes_of(kind))
            return _observation_form(indexed, wider) if what == "observation" else wider

    state = widen(state, "initial", "state", compiler.result_type("initial", rng))
    settled = None
    while settled != state:
        settled = state
        result = compiler.result_type("step", state.kind(True), index, rng)
        if not numba_types.is_tuple(result) or len(result) != 4:
            culprit = f"{declaration.name}.step"
            raise ModelError(f"{culprit} {_STEP_RESULT} on every path{where(model, 'step')}")
        observation = widen(observation, "step", "observation", result[1])
        state = widen(state, "step", "state", result[0])
        if "perturb" in methods:
            kind = compiler.result_type("perturb", state.kind(True), rng)
            state = widen(state, "perturb", "state", kind)
    if "initial_observation" in methods:
        kind = compiler.result_type("initial_observation", state.kind(), rng)
        observation = widen(observation, "initial_observation", "observation", kind)
    numeric = {
        "log_likelihood": (index, state.kind(), observation.kind()),
        "legal": (state.kind(), index),
        "state_value": (state.kind(), index) if wants_steps_left(model) else (state.kind(),),
        "success": (state.kind(),),
        "hypothesis": (state.kind(),),
    }
    for method in methods:
        if method in numeric:
            require_number(compiler, model, method, *numeric[method])
    compiler.method = "step"
    return state, observation
