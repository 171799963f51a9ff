"""How one step of the real history is held against a state."""

from typing import Any, NamedTuple

from pomcp_agent.model import call as model
from pomcp_agent.model.call import NO_ACTION, Call
from pomcp_agent.native.jit import inline
from pomcp_agent.native.struct import Words
from pomcp_agent.native.words import copy_words, same_words


class Step(NamedTuple):
    action: int  # NO_ACTION for the observation before the first action
    observation: Words | None
    control: Any = None


@inline
def is_weighed(call: Call, action: int, evidence: int) -> bool:
    """By `log_likelihood`. Any other observation must match the simulated one."""
    return evidence != 0 and call.has_likelihood and not (action == NO_ACTION and call.discrete)


@inline
def goes_on(call: Call, origin: int, action: int, state: int, simulated: int) -> bool:
    """Fill in the next state and observation. False if the step is illegal or ends the episode."""
    if action != NO_ACTION:
        return model.step(call, origin, action, state, simulated) and not call.done
    copy_words(state, origin, call.state_words)
    if call.sees_first:
        model.initial_observation(call, state, simulated)
    return True


@inline
def matches(call: Call, action: int, simulated: int, evidence: int) -> bool:
    """`evidence` is the address of the real observation, or 0 if none came."""
    if evidence == 0 or is_weighed(call, action, evidence):
        return True
    return same_words(simulated, evidence, call.observation_words)


@inline
def log_fit(call: Call, action: int, state: int, evidence: int) -> float:
    if is_weighed(call, action, evidence):
        return model.log_likelihood(call, action, state, evidence)
    return 0.0
