"""The function that answers a kernel's requests by calling the model's methods."""

import math
from typing import Any

from pomcp_agent.model.call import (
    HYPOTHESIS,
    IDLE,
    INITIAL,
    INITIAL_OBSERVATION,
    LEGAL,
    LOG_LIKELIHOOD,
    NO_ACTION,
    PERTURB,
    ROLLOUT,
    STATE_VALUE,
    STEP,
    SUCCESS,
    Call,
)
from pomcp_agent.model.compile.program import Forms
from pomcp_agent.native.rng import draw_index

_NO_LEGAL_ACTION = "no action is legal in this state; a step into it must return done=True"


def build_server(
    tools: Any, forms: Forms, methods: tuple[str, ...], indexed: bool, timed_value: bool
) -> Any:
    """`tools` compiles or interprets. numba drops each branch whose flag below is false."""
    subject = tools.subject
    read, borrow, write = tools.access(forms[0])
    read_observation, _, write_observation = tools.access(forms[1])
    has_likelihood, has_legal = "log_likelihood" in methods, "legal" in methods
    has_value, has_first_observation = "state_value" in methods, "initial_observation" in methods
    has_perturb, has_success = "perturb" in methods, "success" in methods
    has_hypothesis = "hypothesis" in methods

    @tools.function
    def enter(call: Call, method: int, state: int, action: int) -> None:
        call.method = method
        call.method_state = state
        call.method_action = action
        call.method_seed = call.rng.state

    @tools.function
    def is_legal(call: Call, model: Any, state: int, value: Any, action: int) -> bool:
        if has_legal:
            call.method, call.method_state, call.method_action = LEGAL, state, action
            return bool(model.legal(value, action))
        return True

    @tools.function
    def advance(call: Call, model: Any, state: int, copy: Any, action: int) -> Any:
        """The caller borrows `copy`, since it lives on the stack of the function that does."""
        enter(call, STEP, state, action)
        after, observation, reward, done = model.step(copy, action, call.rng)
        if not abs(reward) < math.inf:
            raise ValueError("the reward is NaN or infinite")
        return after, observation, float(reward), bool(done)

    @tools.function
    def serve(call: Call) -> None:
        model, rng = subject(call.subject), call.rng
        request, state, action = call.request, call.state, call.action
        valued, observed = 0, False

        if request == STEP:
            call.allowed = is_legal(call, model, state, read(state), action)
            if call.allowed:
                after, observation, call.reward, call.done = advance(
                    call, model, state, borrow(state), action
                )
                write_observation(call.observation, observation)
                write(call.next_state, after)
                observed = True
                if call.with_value and not call.done:
                    valued = call.next_state
        elif request == ROLLOUT:
            total, weight, taken, done = call.reward, call.weight, 0, False
            steps, policy, count, discount = (
                call.steps,
                call.policy,
                call.action_count,
                call.discount,
            )
            while taken < steps and not done:
                # Read before anything is stored, so that `legal` and `step` can share their checks.
                value, copy, refusals = read(state), borrow(state), 0
                action = policy if policy >= 0 else draw_index(rng, count)
                while not is_legal(call, model, state, value, action):
                    refusals += 1
                    if refusals > 64 * count:
                        raise ValueError(_NO_LEGAL_ACTION)
                    action = draw_index(rng, count)
                after, _, reward, done = advance(call, model, state, copy, action)
                write(state, after)
                total += weight * reward
                weight *= discount
                taken += 1
            call.reward, call.weight, call.steps, call.done = total, weight, taken, done
        elif request == LEGAL:
            legal, any_legal = call.legal, False
            for action in range(call.action_count):
                allowed = is_legal(call, model, state, read(state), action)
                legal[action] = allowed
                any_legal |= allowed
            if not any_legal:
                raise ValueError(_NO_LEGAL_ACTION)
        elif request == STATE_VALUE:
            valued = state
        elif request == INITIAL:
            enter(call, INITIAL, 0, NO_ACTION)
            write(call.next_state, model.initial(rng))

        if has_likelihood and request == LOG_LIKELIHOOD:
            enter(call, LOG_LIKELIHOOD, state, action)
            call.value = model.log_likelihood(
                action, read(state), read_observation(call.observation)
            )
            if not call.value < math.inf:
                raise ValueError("the log likelihood is NaN or +inf")
        if has_first_observation and request == INITIAL_OBSERVATION:
            enter(call, INITIAL_OBSERVATION, state, NO_ACTION)
            write_observation(call.observation, model.initial_observation(read(state), rng))
            observed = True
        if has_perturb and request == PERTURB:
            enter(call, PERTURB, state, NO_ACTION)
            write(call.next_state, model.perturb(borrow(state), rng))
        if has_success and request == SUCCESS:
            enter(call, SUCCESS, state, NO_ACTION)
            call.label = bool(model.success(read(state)))
        if has_hypothesis and request == HYPOTHESIS:
            enter(call, HYPOTHESIS, state, NO_ACTION)
            call.label = model.hypothesis(read(state))
        if (
            indexed
            and observed
            and not 0 <= read_observation(call.observation) < call.observation_count
        ):
            raise IndexError("the observation is not an index into `observations`")
        if has_value and valued:
            enter(call, STATE_VALUE, valued, NO_ACTION)
            if timed_value:
                call.value = model.state_value(read(valued), call.steps_left)
            else:
                call.value = model.state_value(read(valued))
            if not abs(call.value) < math.inf:
                raise ValueError("the value is NaN or infinite")
        call.method = IDLE

    return serve
