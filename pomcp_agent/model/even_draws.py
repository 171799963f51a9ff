"""Spreads a step's first draws evenly over its repeats, so that their frequencies settle sooner."""

from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import Rng, scramble, wrapping_product
from pomcp_agent.native.struct import Words
from pomcp_agent.native.words import address_of

EVEN_DRAWS = 4
# Steps of Kronecker sequences, for the draws after the first: the fractions of roots of 2, 3 and 7.
_STRIDES = (0x6A09E667F3BCC908, 0xBB67AE8584CAA73B - (1 << 64), 0xA54FF53A5F1D36F1 - (1 << 64))


@inline
def spread_draws(rng: Rng, tape: Words, seed: int, turn: int) -> None:
    """Van der Corput's and Kronecker's sequences, shifted (Cranley and Patterson, 1976)."""
    reversed_turn, rest = 0, turn
    for place in range(63, 43, -1):
        reversed_turn, rest = reversed_turn | (rest & 1) << place, rest >> 1
    tape[0] = scramble(seed) + reversed_turn
    for place in range(1, EVEN_DRAWS):
        tape[place] = scramble(seed + place) + wrapping_product(turn, _STRIDES[place - 1])
    rng.state, rng.tape, rng.taped = scramble(~seed) + (turn << 20), address_of(tape, 0), EVEN_DRAWS
