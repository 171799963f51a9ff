"""What an episode's searches teach about `state_value`, which assumes that the state is visible.

A search that trusts it expects its doubts to lift just past the edge of the tree, and can put off
gathering information for ever. Two corrections prevent that. Leaves are marked down in proportion
to the shortfall that recent searches found, and the states that the agent has lingered in gain a
penalty, as in learning real-time A*.
"""

import numpy as np

from pomcp_agent.belief.support import Support, locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Floats, Struct, Words, allocate
from pomcp_agent.native.words import hash_words

_SLOTS = 4096
_SAMPLES = 64
_DOUBT_RATE = 0.3


class Lessons(Struct):
    by_hypothesis: bool
    floor: float  # the return of the best policy that ignores observations
    caution: float  # the share of the doubt that leaves pay for
    rate: float
    doubt: float  # the recent shortfall, as a share of the state value above the floor
    penalties: Floats  # (_SLOTS)
    shares: Floats  # (_SLOTS), zero between calls
    marks: Words  # (_SAMPLES): the slots of states drawn from the belief of the last search
    marked: bool

    def __init__(self, by_hypothesis: bool) -> None:
        super().__init__(
            by_hypothesis=by_hypothesis,
            caution=0.5,
            rate=0.4,
            penalties=allocate(_SLOTS, np.float64),
            shares=allocate(_SLOTS, np.float64),
            marks=allocate(_SAMPLES, np.int64),
        )

    def forget(self) -> None:
        self.penalties.fill(0)
        self.doubt, self.marked = 0.0, False


@inline
def _slot_of(lessons: Lessons, call: Call, state: int) -> int:
    if lessons.by_hypothesis:
        return scramble(model.hypothesis(call, state)) & (_SLOTS - 1)
    return hash_words(state, call.state_words) & (_SLOTS - 1)


@inline
def markdown(lessons: Lessons, state_value: float) -> float:
    return lessons.caution * lessons.doubt * max(0.0, state_value - lessons.floor)


@inline
def penalty(lessons: Lessons, call: Call, state: int) -> float:
    return lessons.penalties[_slot_of(lessons, call, state)]


@inline
def mark(lessons: Lessons, call: Call, support: Support) -> None:
    for sample in range(_SAMPLES):
        state = state_at(support, locate(support, (sample + 0.5) / _SAMPLES))
        lessons.marks[sample] = _slot_of(lessons, call, state)
    lessons.marked = True


@inline
def learn(lessons: Lessons, state_value: float, gain: float, searched: float) -> None:
    """Move the estimate for the marked belief toward the value that its search found."""
    room = state_value - lessons.floor
    shortfall = min(max((state_value - searched) / room, 0.0), 1.0) if room > 0 else 0.0
    lessons.doubt += _DOUBT_RATE * (shortfall - lessons.doubt)
    excess, squares = state_value + gain - searched, 0.0
    for slot in lessons.marks:
        lessons.shares[slot] += 1.0 / _SAMPLES
        excess -= lessons.penalties[slot] / _SAMPLES
    for slot in lessons.marks:
        squares += lessons.shares[slot] / _SAMPLES
    for slot in lessons.marks:
        step = lessons.rate * excess * lessons.shares[slot] / squares
        lessons.penalties[slot] = max(0.0, lessons.penalties[slot] + step)
        lessons.shares[slot] = 0.0
