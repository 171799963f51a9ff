"""Steps that account for rare outcomes by importance sampling.

A rare range is a narrow range of one of an action's draws, in which much is at stake. Ordinary
steps avoid it, and an extra step is forced into it. With f the return of a step,

    E f = E f(ordinary) + E[w (f(forced) - f(ordinary))],

where w is one over the density of the forced draw. That draw is log-uniform toward the range's
origin, so a threshold that moves with the state is still met.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import bits_of_draw, scramble
from pomcp_agent.native.struct import Floats, Struct, Words, allocate
from pomcp_agent.native.words import address_of, same_words, word_at

# The draw with this number, from 0, lies between `origin` and `origin + width`. A width may be < 0.
RANGE = np.dtype([("action", "i8"), ("number", "i8"), ("origin", "f8"), ("width", "f8")])
NO_RANGES = np.zeros(0, RANGE)
MOST_DRAWS, TAIL = 64, 2.0**-9
_OCTAVES, _STRATA, _HALVINGS = 17, 8, 12
MOST_PIECES = 2 * _STRATA


class RareDraws(Struct):
    call: Call
    ranges: Annotated[NDArray[Any], RANGE]  # in the order of their actions
    firsts: Words  # (actions + 1): where each action's ranges begin
    tape: Words
    scratch: Words  # two states, and an observation
    edges: Floats  # of the pieces of a range, as shares of its width

    def __init__(self, call: Call, ranges: NDArray[Any]) -> None:
        super().__init__(
            call=call,
            ranges=ranges.copy(),
            firsts=np.searchsorted(ranges["action"], np.arange(call.action_count + 1)),
            tape=allocate(MOST_DRAWS, np.int64),
            scratch=allocate(2 * call.state_words + call.observation_words + 1, np.int64),
            edges=allocate(MOST_PIECES + 1, np.float64),
        )


@inline
def has_ranges(rare: RareDraws, action: int) -> bool:
    return rare.firsts[action] < rare.firsts[action + 1]


@inline
def uniform_of(bits: int) -> float:
    return (bits >> 11 & (1 << 53) - 1) * 2.0**-53


@inline
def bits_of(uniform: float) -> int:
    return min(int(uniform * 2.0**53), (1 << 53) - 1) << 11


@inline
def force(rare: RareDraws, seed: int, number: int, uniform: float) -> None:
    """The next step draws as it would from `seed`, but for one draw."""
    rng = rare.call.rng
    for before in range(number):
        rare.tape[before] = bits_of_draw(seed, before)
    rare.tape[number] = bits_of(uniform)
    rng.state, rng.tape, rng.taped = seed, address_of(rare.tape, 0), number + 1


@inline
def force_into(rare: RareDraws, index: int, seed: int, share: float) -> None:
    span = rare.ranges[index]
    force(rare, seed, span.number, span.origin + share * span.width)


@kernel
def avoid_ranges(rare: RareDraws, action: int) -> None:
    """Move the generator on, if the next step would draw from a rare range."""
    rng, index = rare.call.rng, rare.firsts[action]
    while index < rare.firsts[action + 1]:
        span, index = rare.ranges[index], index + 1
        bits = bits_of_draw(rng.state, span.number)
        bits = word_at(rng.tape, span.number) if span.number < rng.taped else bits
        if 0 <= (uniform_of(bits) - span.origin) / span.width < 1:
            rng.state, rng.taped, index = scramble(rng.state), 0, rare.firsts[action]


@inline
def outcome_of(rare: RareDraws, slot: int) -> int:
    return address_of(rare.scratch, slot * rare.call.state_words)


@inline
def step_into(rare: RareDraws, state: int, action: int, slot: int) -> bool:
    call = rare.call
    allowed = model.step(call, state, action, outcome_of(rare, slot), outcome_of(rare, 2))
    call.rng.taped = 0
    return allowed


@inline
def are_alike(rare: RareDraws, reward: float, done: bool) -> bool:
    """Whether the last step repeated the one before, which had this reward and end."""
    call = rare.call
    same = same_words(outcome_of(rare, 0), outcome_of(rare, 1), call.state_words)
    return same and call.reward == reward and call.done == done


def build_rare_gain(value_of: Callable[[Any, int], float]) -> Callable[..., float]:
    """`value_of(context, state)` estimates the return from a state, and may change that state."""

    def rare_gain(rare: RareDraws, context: Any, state: int, action: int) -> float:
        """What to add to the return of the step that follows, which then avoids the ranges."""
        call, count = rare.call, rare.firsts[action + 1] - rare.firsts[action]
        avoid_ranges(rare, action)
        seed, gain = call.rng.state, 0.0
        place = count * uniform_of(scramble(~seed))
        index, share = rare.firsts[action] + int(place), 0.5 ** (_OCTAVES * (place % 1.0))
        force_into(rare, index, seed, share)
        if step_into(rare, state, action, 0):
            reward, done, call.rng.state = call.reward, call.done, seed
            step_into(rare, state, action, 1)
            if not are_alike(rare, reward, done):
                gain = reward - call.reward
                for slot, ended in enumerate((done, call.done)):
                    call.rng.state = ~seed
                    onward = 0.0 if ended else value_of(context, outcome_of(rare, slot))
                    gain += (1 - 2 * slot) * call.discount * onward
        call.rng.state = seed
        return gain * count * share * abs(rare.ranges[index].width) * _OCTAVES * math.log(2.0)

    return inline(rare_gain)


@kernel
def _differ(rare: RareDraws, index: int, state: int, seed: int, low: float, high: float) -> bool:
    call, action = rare.call, rare.ranges[index].action
    force_into(rare, index, seed, low)
    step_into(rare, state, action, 0)
    reward, done = call.reward, call.done
    force_into(rare, index, seed, high)
    step_into(rare, state, action, 1)
    return not are_alike(rare, reward, done)


@kernel
def split_range(rare: RareDraws, index: int, state: int, seed: int) -> int:
    """Fill in the edges of pieces that each have one outcome, by bisection. Returns their count."""
    edges, count, start = rare.edges, 0, 0.5**_OCTAVES
    if _differ(rare, index, state, seed, start, 0.999):
        for stratum in range(_STRATA):
            end = 0.999 * 0.5 ** (_OCTAVES * (1 - (stratum + 1) / _STRATA))
            if _differ(rare, index, state, seed, start, end):
                low, high = start, end
                for _ in range(_HALVINGS):
                    middle = (low + high) / 2
                    beyond = _differ(rare, index, state, seed, start, middle)
                    low, high = (low, middle) if beyond else (middle, high)
                edges[count + 1], edges[count + 2], count = high, end, count + 2
            start = end
    count = max(count + (edges[count] < 0.998), 1)
    edges[count] = 1.0
    return count


@inline
def force_piece(rare: RareDraws, index: int, seed: int, piece: int) -> float:
    """Make the next step draw from the middle of a piece. Returns the piece's chance."""
    low, high = rare.edges[piece], rare.edges[piece + 1]
    force_into(rare, index, seed, (low + high) / 2)
    return (high - low) * abs(rare.ranges[index].width)


@inline
def ordinary_chance(rare: RareDraws, action: int) -> float:
    chance = 1.0
    for index in range(rare.firsts[action], rare.firsts[action + 1]):
        chance -= abs(rare.ranges[index].width)
    return chance
