"""Collects weighted states, merging equal ones.

Merging makes a small state space nearly exact, and saves likelihood and legality calls.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.history import TRACE
from pomcp_agent.native.jit import inline
from pomcp_agent.native.struct import Flags, Floats, Indices, Struct, Words, allocate


class ParticleAccumulator(Struct):
    count: int
    room: int
    words: int
    states: Words  # ((capacity + 1) * words); the first free row is where a candidate is written
    weights: Floats  # (capacity), before the likelihood
    log_likelihoods: Floats  # (capacity)
    traces: Annotated[NDArray[Any], TRACE]  # (capacity)
    slots: Indices  # a hash table of 1 + index, 0 where free
    mask: int  # of the slots in use
    allowed: Flags  # (actions): legal in every state so far

    def __init__(self, capacity: int, words: int, actions: int) -> None:
        super().__init__(
            words=words,
            states=allocate((capacity + 1) * words, np.int64),
            weights=allocate(capacity, np.float64),
            log_likelihoods=allocate(capacity, np.float64),
            traces=allocate(capacity, TRACE),
            slots=allocate(2 << (capacity - 1).bit_length(), np.int32),
            allowed=np.ones(actions, np.uint8),
        )


@inline
def clear(pool: ParticleAccumulator, room: int) -> None:
    """A table no larger than is needed stays in the processor's cache."""
    pool.count, pool.room, size = 0, min(room, len(pool.weights)), 2
    while size < 2 * pool.room:
        size *= 2
    pool.mask = size - 1
    pool.slots[:size].fill(0)
    pool.allowed.fill(1)


@inline
def insert(pool: ParticleAccumulator, slot: int, weight: float, log_likelihood: float) -> int:
    index = pool.count
    pool.weights[index], pool.log_likelihoods[index] = weight, log_likelihood
    pool.slots[slot] = pool.count = index + 1
    return index
