"""Estimates of the return from a state that the tree does not reach beyond.

Each takes (search, the guide's memory, the state, its depth, its `state_value`), and gives the
return beyond that `state_value`, which is 0 unless it serves as the control variate.
"""

from collections.abc import Callable

from pomcp_agent.model import call as model
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import draw
from pomcp_agent.native.words import address_of
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.pomcp import correction
from pomcp_agent.planning.pomcp.state import Search

Leaf = Callable[[Search, int, int, int, float], float]


@inline
def rollout(search: Search, memory: int, state: int, depth: int, state_value: float) -> float:
    """The return of `call.policy`, in runs no longer than the clock can go unread."""
    call, timer, steps = search.call, search.timer, min(search.max_depth, search.steps_left) - depth
    call.reward, call.weight, call.done = 0.0, 1.0, False
    while steps > 0 and not call.done and not timer.expired:
        taken = model.roll_out(call, state, min(steps, timer.stride))
        steps -= taken
        spend(timer, taken)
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
def guided_rollout(
    search: Search, memory: int, state: int, depth: int, state_value: float
) -> float:
    call, observation = search.call, address_of(search.observation, 0)
    total, weight = 0.0, 1.0
    for _ in range(min(search.max_depth, search.steps_left) - depth):
        action = _preferred_action(search, memory, state)
        model.step(call, state, action, state, observation)
        total += weight * call.reward
        weight *= call.discount
        if spend(search.timer, 1) or call.done:
            break
        guides.advance(
            search.guide, memory, action, observation, state, address_of(search.memory, 0)
        )
        memory = address_of(search.memory, 0)
    return total


@inline
def guide_value(search: Search, memory: int, state: int, depth: int, state_value: float) -> float:
    return guides.value(search.guide, memory, state)


@inline
def expected_gain(search: Search, memory: int, state: int, state_value: float) -> float:
    if search.guide.has_value:
        return guides.value(search.guide, memory, state)
    return -correction.optimism_penalty(search.correction, state_value)


@inline
def corrected_state_value(
    search: Search, memory: int, state: int, depth: int, state_value: float
) -> float:
    penalty = correction.state_penalty(search.correction, search.call, state)
    return expected_gain(search, memory, state, state_value) - penalty
