"""The frame through which kernels reach a model, and one function for each request."""

from pomcp_agent.model.compile.program import invoke
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Flags, Struct

# Requests. Up to HYPOTHESIS they index contract.METHODS.
INITIAL, STEP, LOG_LIKELIHOOD, LEGAL, STATE_VALUE, INITIAL_OBSERVATION, PERTURB = range(7)
SUCCESS, HYPOTHESIS, ROLLOUT = range(7, 10)
IDLE = -1
RANDOM_POLICY = -1
NO_ACTION = -1


class Call(Struct):
    entry: int
    subject: int
    interpreted: bool
    pending: bool

    # What kernels need to know of the model.
    state_words: int
    observation_words: int
    action_count: int
    observation_count: int  # 0 if observations are values and not indices
    discount: float
    has_likelihood: bool
    has_legal: bool
    has_perturb: bool
    sees_first: bool
    discrete: bool

    # The request. States and observations are addresses.
    request: int
    rng: Rng
    state: int
    action: int
    next_state: int
    observation: int
    steps_left: int  # before the horizon, in the state that is valued
    with_value: bool  # a step also gives the next state's value
    policy: int  # a rollout's fixed action, or RANDOM_POLICY
    steps: int  # a rollout's most steps; on return, the number that it took
    weight: float  # a rollout's running discount

    # The answer.
    allowed: bool
    reward: float  # a rollout adds to it
    done: bool
    value: float
    label: int
    legal: Flags

    # The user's method that is running and its inputs, so that a failure can be explained.
    method: int
    method_state: int
    method_action: int
    method_seed: int


@inline
def _ask(call: Call, request: int, state: int) -> None:
    call.request = request
    call.state = state
    invoke(call)


@inline
def initial(call: Call, target: int) -> None:
    call.next_state = target
    _ask(call, INITIAL, 0)


@inline
def step(call: Call, state: int, action: int, next_state: int, observation: int) -> bool:
    """Fill in the next state, observation, `reward` and `done`. False if the action is illegal."""
    call.action = action
    call.next_state = next_state
    call.observation = observation
    _ask(call, STEP, state)
    return call.allowed


@inline
def log_likelihood(call: Call, action: int, next_state: int, observation: int) -> float:
    call.action = action
    call.observation = observation
    _ask(call, LOG_LIKELIHOOD, next_state)
    return call.value


@inline
def find_legal(call: Call, state: int) -> None:
    """Fill in `call.legal`."""
    if call.has_legal:
        _ask(call, LEGAL, state)


@inline
def state_value(call: Call, state: int) -> float:
    _ask(call, STATE_VALUE, state)
    return call.value


@inline
def initial_observation(call: Call, state: int, observation: int) -> None:
    call.observation = observation
    _ask(call, INITIAL_OBSERVATION, state)


@inline
def perturb(call: Call, state: int, target: int) -> None:
    call.next_state = target
    _ask(call, PERTURB, state)


@inline
def hypothesis(call: Call, state: int) -> int:
    _ask(call, HYPOTHESIS, state)
    return call.label


@inline
def roll_out(call: Call, state: int, steps: int) -> int:
    """Follow `call.policy`, changing the state in place. Returns the number of steps taken."""
    call.steps = steps
    _ask(call, ROLLOUT, state)
    return call.steps


@kernel
def ask(call: Call, request: int, state: int, action: int, target: int, observation: int) -> None:
    """Any one request, from Python."""
    call.action = action
    call.next_state = target
    call.observation = observation
    _ask(call, request, state)
