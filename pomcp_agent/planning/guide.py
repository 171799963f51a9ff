"""Guides: knowledge that steers the search from a small memory of the history."""

import abc
import functools
import math
from typing import Any

import numpy as np

from pomcp_agent.belief.weighted_states import WeightedStates
from pomcp_agent.errors import ModelError
from pomcp_agent.model.compile import forms
from pomcp_agent.model.compile.diagnosis import explain_failure
from pomcp_agent.model.compile.program import Compiled, Forms, Program, invoke
from pomcp_agent.model.contract import Model, provides
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native import numba_types
from pomcp_agent.native.jit import inline
from pomcp_agent.native.layout import WORD, Group, dtypes_of
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.native.words import address_of

_METHODS = ("advance", "preference", "value", "reward", "absorb")
ADVANCE, PREFERENCE, VALUE, REWARD, ABSORB, STATE_VALUES = range(6)
IDLE = -1
_REWARD_VISITS = 64


class Guide:
    """Plain Python, compiled like a model. A subclass defines `preference`, `value` or both.

    - `initial_memory(self)`: a number, tuple or fixed-size array;
    - `advance(self, memory, action, observation, state)`: the memory after a step;
    - `absorb(self, memory, state, weight)`: the memory with one state of the belief added. If
      defined, the belief is absorbed into `initial_memory` whenever `advance` cannot follow it;
    - `preference(self, memory, state, action)`: a weight from 0 up;
    - `value(self, memory, state)`: an estimate of the return from here;
    - `reward(self, memory, state, action)`: the mean reward given the history, which an action's
      first visits use in place of the sampled one.

    `state` is a simulated one, never the true one. `guide="auto"` drops a model's own guide
    where a tick has more than its `most_simulations`, counting one for each microsecond.
    """

    @property
    def most_simulations(self) -> float:
        return math.inf


class GuideCall(Struct):
    entry: int
    subject: int
    interpreted: bool
    pending: bool

    memory_words: int
    has_preference: bool
    has_value: bool
    has_reward: bool
    reward_visits: int  # of an action, for which the guide's reward is trusted
    reward_scale: float  # by which its values tell actions apart; 0 leaves that to calibration
    has_absorb: bool
    always_absorbs: bool
    drifts: bool  # memories in a kept subtree would stray further and further from the belief
    biases: bool  # its preferences steer the tree
    rolls_out: bool  # and the rollouts, even if the model has a `state_value`
    value_is_gain: bool  # its value is the return beyond `state_value`
    advances_blind: bool  # `advance` takes an observation of 0 where none came
    has_state_values: bool  # it answers only STATE_VALUES, in place of the model's `state_value`
    advantages_are_exact: bool
    carries_particles: bool
    looks_ahead: bool  # by one step only
    mask: Words  # unless it is empty, the bits of a state that mostly decide its value

    request: int
    memory: int
    state: int
    action: int
    observation: int
    next_memory: int
    value: float
    values: int  # the address of float32 numbers: V, and with `carries_particles` each Q - V
    belief: WeightedStates
    steps_left: int  # before the horizon, for the belief
    weight: float
    preferences: Floats  # (actions)
    prior_visits: Words  # (actions): what a new node of the textbook search starts from
    prior_values: Floats  # (actions)
    cell_sizes: Floats  # (a state's numbers): how far each usually moves, with `carries_particles`


class BuiltInGuide(Guide, abc.ABC):
    """One of the library's own guides, which serves the frame with a kernel that it already has."""

    @abc.abstractmethod
    def attach(self, call: GuideCall, runtime: Runtime) -> object:
        """Fill in the frame's entry, subject and abilities. Returns what must be kept alive."""


@inline
def _ask(guide: GuideCall, request: int, memory: int, state: int) -> None:
    guide.request, guide.memory, guide.state = request, memory, state
    invoke(guide)
    guide.request = IDLE


@inline
def advance(
    guide: GuideCall, memory: int, action: int, observation: int, state: int, target: int
) -> None:
    if guide.memory_words:
        guide.action, guide.observation, guide.next_memory = action, observation, target
        _ask(guide, ADVANCE, memory, state)


@inline
def find_preferences(guide: GuideCall, memory: int, state: int) -> None:
    """Fill in `guide.preferences`."""
    if guide.has_preference:
        _ask(guide, PREFERENCE, memory, state)


@inline
def value(guide: GuideCall, memory: int, state: int) -> float:
    _ask(guide, VALUE, memory, state)
    return guide.value


@inline
def reward(guide: GuideCall, memory: int, state: int, action: int) -> float:
    guide.action = action
    _ask(guide, REWARD, memory, state)
    return guide.value


@inline
def state_values(guide: GuideCall, state: int, steps_left: int) -> int:
    guide.steps_left = steps_left
    _ask(guide, STATE_VALUES, 0, state)
    return guide.values


@inline
def absorb_belief(guide: GuideCall, blank: int, target: int) -> None:
    guide.next_memory = target
    _ask(guide, ABSORB, blank, 0)


def _build_server(runtime: Runtime, methods: tuple[str, ...], tools: Any, layouts: Forms) -> Any:
    subject = tools.subject
    read, borrow, write = tools.access(layouts[0])
    read_state = tools.access(runtime.state).read
    read_observation = tools.access(runtime.observation).read
    has_advance, has_preference, has_value, has_reward, has_absorb = (
        method in methods for method in _METHODS
    )

    @tools.function
    def serve(call: GuideCall) -> None:
        guide = subject(call.subject)
        if has_absorb and call.request == ABSORB:
            belief, summary = call.belief, borrow(call.memory)
            first = address_of(belief.states, 0)
            for index in range(belief.count):
                call.state, call.weight = first + WORD * belief.words * index, belief.weights[index]
                summary = guide.absorb(summary, read_state(call.state), call.weight)
            write(call.next_memory, summary)
            return
        state = read_state(call.state)
        if has_advance and call.request == ADVANCE:
            observation = read_observation(call.observation)
            write(
                call.next_memory,
                guide.advance(borrow(call.memory), call.action, observation, state),
            )
        if has_preference and call.request == PREFERENCE:
            memory = read(call.memory)
            for action in range(len(call.preferences)):
                call.action = action
                weight = guide.preference(memory, state, action)
                if not 0 <= weight < math.inf:
                    raise ValueError("the preference is negative, NaN or infinite")
                call.preferences[action] = weight
        if has_value and call.request == VALUE:
            call.value = guide.value(read(call.memory), state)
            if not abs(call.value) < math.inf:
                raise ValueError("the value is NaN or infinite")
        if has_reward and call.request == REWARD:
            call.value = guide.reward(read(call.memory), state, call.action)
            if not abs(call.value) < math.inf:
                raise ValueError("the reward is NaN or infinite")

    return serve


def _infer(guide: Guide, runtime: Runtime, compiler: Compiled, layouts: Forms) -> Forms:
    memory, settled = layouts[0], None
    state, observation, index = (
        runtime.state.kind(),
        runtime.observation.kind(),
        numba_types.INTEGER,
    )
    updates = {"advance": (index, observation, state), "absorb": (state, numba_types.REAL)}
    while settled != memory:
        settled = memory
        for method, inputs in updates.items():
            if provides(guide, method):
                kind = compiler.result_type(method, memory.kind(True), *inputs)
                with forms.returned_by(guide, method, "memory"):
                    memory = memory.widen(dtypes_of(kind))
    for method, extra in (("preference", (index,)), ("value", ()), ("reward", (index,))):
        if provides(guide, method):
            forms.require_number(compiler, guide, method, memory.kind(), state, *extra)
    return (memory,)


class GuideConnection:
    """A guide made ready for one search. Without a guide, it answers nothing."""

    def __init__(self, guide: Guide | None, runtime: Runtime, belief: WeightedStates) -> None:
        self._guide, self._runtime = guide, runtime
        actions = len(runtime.declaration.actions)
        self.call = GuideCall(
            preferences=np.ones(actions),
            prior_visits=np.zeros(actions, np.int64),
            prior_values=np.zeros(actions),
            mask=np.zeros(0, np.int64),
            belief=belief,
            request=IDLE,
            biases=True,
            reward_visits=_REWARD_VISITS,
        )
        self.initial_memory = np.zeros(0, np.int64)
        if isinstance(guide, BuiltInGuide):
            self._served = guide.attach(self.call, runtime)
            self.initial_memory = np.zeros(self.call.memory_words, np.int64)
        elif guide is not None:
            self._compile(guide, runtime)

    def _compile(self, guide: Guide, runtime: Runtime) -> None:
        methods = tuple(method for method in _METHODS if provides(guide, method))
        name = type(guide).__name__
        if not {"preference", "value"} & set(methods):
            raise ModelError(f"the guide {name} defines neither `preference` nor `value`")
        remembers = "advance" in methods, provides(guide, "initial_memory")
        if (any(remembers) or "absorb" in methods) and not all(remembers):
            raise ModelError(f"the guide {name} needs `initial_memory` and `advance` for a memory")
        memory, layout = (), Group(())
        if "advance" in methods:
            memory, layout = self._probe(guide)
        compiler = Compiled(guide, methods, (Model, Guide)) if runtime.compiled else None
        if compiler:
            compiler.identify(__name__, (layout, runtime.state, runtime.observation, methods))
        infer = functools.partial(_infer, guide, runtime)
        server = functools.partial(_build_server, runtime, methods)
        program = Program(guide, compiler, GuideCall, (layout,), infer, server)
        program.attach(self.call)
        (self._layout,) = program.forms
        self.call.memory_words = self._layout.words
        self.call.has_preference, self.call.has_value = "preference" in methods, "value" in methods
        self.call.has_reward, self.call.has_absorb = "reward" in methods, "absorb" in methods
        self.initial_memory = np.zeros(self._layout.words, np.int64)
        self._layout.write(self.initial_memory.ctypes.data, memory)

    def _probe(self, guide: Guide) -> tuple[Any, Any]:
        memory = forms.run_plainly(guide, "initial_memory")
        with forms.returned_by(guide, "initial_memory", "memory"):
            return memory, forms.merge(None, memory)

    def explain(self, cause: BaseException) -> ModelError:
        call, runtime = self.call, self._runtime
        method, call.request = _METHODS[call.request], IDLE
        memory, state = self._layout.read(call.memory), runtime.state.read(call.state)
        inputs = {"memory": memory, "state": state}
        if method in ("preference", "reward"):
            inputs["action"] = call.action
        if method == "absorb":
            inputs["weight"] = call.weight
        if method == "advance":
            seen = runtime.observation.read(call.observation)
            inputs = {"memory": memory, "action": call.action, "observation": seen, "state": state}
        return explain_failure(self._guide, method, inputs, {}, cause)
