"""Corrects `state_value`, which assumes that the state is visible, from an episode's own searches.

Uncorrected, every leaf promises full knowledge for free, so the agent can put off gathering
information for ever. A leaf at state s is worth

    V(s) - 0.5 g max(0, V(s) - V_blind) - p(s).

The optimism gap g is a running mean of (V - searched value) / (V - V_blind) at the root. The
penalties p grow on the states that the agent stays in, as in learning real-time A* (Korf, 1990).
States share one if they agree in their `hypothesis`, their abstraction, or what the belief knows.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.weighted_states import WeightedStates, locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Struct, Words, allocate
from pomcp_agent.native.words import word_at

_SETS, _WAYS = 2048, 4  # a set is one cache line
_SAMPLES = 64
_GAP_SHARE, _GAP_RATE, _PENALTY_RATE = 0.5, 0.3, 0.4
_ENTRY = np.dtype([("key", "i8"), ("penalty", "f8")])


class HeuristicCorrection(Struct):
    by_hypothesis: bool
    mask: Words  # the bits of a state that make its key
    finds_mask: bool
    blind_value: float  # the return of the best policy that ignores observations
    optimism_gap: float
    table: Annotated[NDArray[Any], _ENTRY]  # (_SETS * _WAYS); a penalty of 0 is a free entry
    keys: Words  # (_SAMPLES): of states drawn from the belief of the last search
    sampled: bool

    def __init__(self, by_hypothesis: bool, mask: Words, words: int) -> None:
        super().__init__(
            by_hypothesis=by_hypothesis,
            finds_mask=not (by_hypothesis or len(mask)),
            mask=mask if len(mask) else np.full(words, -1),
            table=allocate(_SETS * _WAYS, _ENTRY),
            keys=allocate(_SAMPLES, np.int64),
        )

    def forget(self) -> None:
        self.table.view(np.uint8).fill(0)
        self.optimism_gap, self.sampled = 0.0, False


@inline
def _key_of(correction: HeuristicCorrection, call: Call, state: int) -> int:
    mask = correction.mask
    if correction.by_hypothesis:
        return scramble(model.hypothesis(call, state))
    key = 0
    for index in range(call.state_words):
        key = scramble(key ^ word_at(state, index) & mask[index])
    return key


@inline
def penalty_of(correction: HeuristicCorrection, key: int) -> float:
    first, penalty = (key & (_SETS - 1)) * _WAYS, 0.0
    for way in range(_WAYS):
        entry = correction.table[first + way]
        penalty += entry.penalty if entry.key == key else 0.0
    return penalty


@inline
def add_penalty(correction: HeuristicCorrection, key: int, amount: float) -> None:
    """A new key takes the place of its set's smallest penalty."""
    table, first = correction.table, (key & (_SETS - 1)) * _WAYS
    penalty, slot = max(0.0, penalty_of(correction, key) + amount), first
    for index in range(first, first + _WAYS):
        if table[index].key == key:
            table[index].penalty = 0.0
        slot = index if table[index].penalty < table[slot].penalty else slot
    if penalty:
        table[slot].key, table[slot].penalty = key, penalty


@inline
def optimism_penalty(correction: HeuristicCorrection, state_value: float) -> float:
    return _GAP_SHARE * correction.optimism_gap * max(0.0, state_value - correction.blind_value)


@inline
def state_penalty(correction: HeuristicCorrection, call: Call, state: int) -> float:
    return penalty_of(correction, _key_of(correction, call, state))


@inline
def _sample(support: WeightedStates, number: int) -> int:
    return state_at(support, locate(support, (number + 0.5) / _SAMPLES))


@inline
def _mask_known_words(mask: Words, support: WeightedStates) -> None:
    """Or all words, if none is known."""
    first, known = _sample(support, 0), 0
    mask.fill(-1)
    for number in range(1, _SAMPLES):
        state = _sample(support, number)
        for index in range(len(mask)):
            mask[index] *= word_at(state, index) == word_at(first, index)
    for index in range(len(mask)):
        known |= mask[index]
    if not known:
        mask.fill(-1)


@inline
def sample_belief(correction: HeuristicCorrection, call: Call, support: WeightedStates) -> None:
    if correction.finds_mask:
        _mask_known_words(correction.mask, support)
    for number in range(_SAMPLES):
        correction.keys[number] = _key_of(correction, call, _sample(support, number))
    correction.sampled = True


@inline
def learn(
    correction: HeuristicCorrection, state_value: float, gain: float, searched: float
) -> None:
    """One step of normalised least mean squares, toward the value that the last search found."""
    room = state_value - correction.blind_value
    gap = min(max((state_value - searched) / room, 0.0), 1.0) if room > 0 else 0.0
    correction.optimism_gap += _GAP_RATE * (gap - correction.optimism_gap)
    keys = correction.keys
    error, norm = state_value + gain - searched, 0.0
    for sample in range(_SAMPLES):
        copies = 0
        for other in range(_SAMPLES):
            copies += keys[other] == keys[sample]
        error -= penalty_of(correction, keys[sample]) / _SAMPLES
        norm += copies / _SAMPLES**2
    # A key with the share x of the samples moves by rate * error * x / sum of x^2.
    for key in keys:
        add_penalty(correction, key, _PENALTY_RATE * error / (_SAMPLES * norm))
