"""Estimates of the return from a state that the tree does not reach beyond."""

from pomcp_agent.model import call as model
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import draw
from pomcp_agent.native.words import address_of
from pomcp_agent.search import guide as guides
from pomcp_agent.search import lessons
from pomcp_agent.search.state import GUIDE_VALUE, GUIDED_ROLLOUT, STATE_VALUE, Search


@inline
def roll_out(search: Search, state: int, steps: int) -> float:
    """The return of `call.policy`, in runs no longer than the clock can go unread."""
    call, pacer = search.call, search.pacer
    call.reward, call.weight, call.done = 0.0, 1.0, False
    while steps > 0 and not call.done and not pacer.expired:
        taken = model.roll_out(call, state, min(steps, pacer.stride))
        steps -= taken
        spend(pacer, taken)
    return call.reward


@inline
def _preferred_action(search: Search, memory: int, state: int) -> int:
    """A legal action drawn by preference, or uniformly if none is preferred."""
    guides.find_preferences(search.guide, memory, state)
    weights = search.guide.preferences
    model.find_legal(search.call, state)
    legal = search.call.legal
    total, options = 0.0, 0
    for action in range(len(legal)):
        total += weights[action] * legal[action]
        options += legal[action]
    remaining, chosen = draw(search.call.rng) * (total if total else options), 0
    for action in range(len(legal)):
        weight = legal[action] * (weights[action] if total else 1.0)
        if weight and remaining >= 0:
            chosen = action
        remaining -= weight
    return chosen


@inline
def _roll_out_guided(search: Search, memory: int, state: int, steps: int) -> float:
    call, observation = search.call, address_of(search.observation, 0)
    total, weight = 0.0, 1.0
    for _ in range(steps):
        action = _preferred_action(search, memory, state)
        model.step(call, state, action, state, observation)
        total += weight * call.reward
        weight *= call.discount
        if spend(search.pacer, 1) or call.done:
            break
        guides.advance(
            search.guide, memory, action, observation, state, address_of(search.memory, 0)
        )
        memory = address_of(search.memory, 0)
    return total


@inline
def expected_gain(search: Search, memory: int, state: int, state_value: float) -> float:
    if search.guide.has_value:
        return guides.value(search.guide, memory, state)
    return -lessons.markdown(search.lessons, state_value)


@inline
def estimate(search: Search, memory: int, state: int, depth: int, state_value: float) -> float:
    """The return beyond `state_value`, which is 0 unless it serves as the control variate."""
    if depth >= search.steps_left:
        return 0.0
    if search.leaf == STATE_VALUE:
        penalty = lessons.penalty(search.lessons, search.call, state)
        return expected_gain(search, memory, state, state_value) - penalty
    if search.leaf == GUIDE_VALUE:
        return guides.value(search.guide, memory, state)
    steps = min(search.max_depth, search.steps_left) - depth
    if search.leaf == GUIDED_ROLLOUT:
        return _roll_out_guided(search, memory, state, steps)
    return roll_out(search, state, steps)
