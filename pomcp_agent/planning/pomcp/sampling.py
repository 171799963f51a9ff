"""Which state and random numbers a simulation meets."""

from collections.abc import Callable
from typing import NamedTuple

from pomcp_agent.belief.weighted_states import golden_quantile
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import draw, scramble
from pomcp_agent.planning.pomcp.state import Search


class Sampling(NamedTuple):
    """`turn` counts the simulations that began with the same root action."""

    quantile: Callable[[Search, int], float]  # (search, turn): of the start state in the belief
    before_step: Callable[[Search, int, int], None]  # (search, turn, depth)


@inline
def _random_quantile(search: Search, turn: int) -> float:
    return draw(search.call.rng)


@inline
def _keep_drawing(search: Search, turn: int, depth: int) -> None:
    pass


@inline
def _even_quantile(search: Search, turn: int) -> float:
    return golden_quantile(search.quantile, turn)


@inline
def _reseed(search: Search, turn: int, depth: int) -> None:
    search.call.rng.state = scramble(search.seed + (turn << 8) + depth)


INDEPENDENT = Sampling(_random_quantile, _keep_drawing)
# Root actions are compared on equal scenarios, as in PEGASUS (Ng and Jordan, 2000).
COMMON_RANDOM_NUMBERS = Sampling(_even_quantile, _reseed)
