"""Which state and random numbers a simulation meets."""

from collections.abc import Callable
from typing import NamedTuple

from pomcp_agent.belief.weighted_states import golden_quantile
from pomcp_agent.model import call as model
from pomcp_agent.model.rare_draws import build_rare_gain, has_ranges
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import draw, scramble
from pomcp_agent.native.words import singles_at
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.pomcp.state import Search


class Sampling(NamedTuple):
    """`turn` counts the simulations that began with the same root action."""

    quantile: Callable[[Search, int], float]  # (search, turn): of the start state in the belief
    # (search, turn, depth, state, action). It returns what to add to the step's reward.
    before_step: Callable[[Search, int, int, int, int], float]


@inline
def _random_quantile(search: Search, turn: int) -> float:
    return draw(search.call.rng)


@inline
def _keep_drawing(search: Search, turn: int, depth: int, state: int, action: int) -> float:
    return 0.0


@inline
def _even_quantile(search: Search, turn: int) -> float:
    return golden_quantile(search.quantile, turn)


@inline
def _reseed(search: Search, turn: int, depth: int, state: int, action: int) -> float:
    search.call.rng.state = scramble(search.seed + (turn << 8) + depth)
    return 0.0


@inline
def _rough_value(search: Search, state: int) -> float:
    call = search.call
    if not call.steps_left:
        return 0.0
    if search.guide.has_state_values:
        return singles_at(guides.state_values(search.guide, state, call.steps_left))[0]
    if search.shaped:
        return model.state_value(call, state)
    call.reward, call.weight = 0.0, 1.0
    spend(search.timer, model.roll_out(call, state, min(search.max_depth, call.steps_left)))
    return call.reward


_rare_gain = build_rare_gain(_rough_value)


@inline
def _reseed_and_force(search: Search, turn: int, depth: int, state: int, action: int) -> float:
    _reseed(search, turn, depth, state, action)
    if not has_ranges(search.rare, action):
        return 0.0
    spend(search.timer, 2)
    return _rare_gain(search.rare, search, state, action)


INDEPENDENT = Sampling(_random_quantile, _keep_drawing)
# Root actions are compared on equal scenarios, as in PEGASUS (Ng and Jordan, 2000).
COMMON_RANDOM_NUMBERS = Sampling(_even_quantile, _reseed)
WITH_RARE_DRAWS = Sampling(_even_quantile, _reseed_and_force)
