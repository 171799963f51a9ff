"""Collects weighted states, merging equal ones.

Merging makes a small state space nearly exact, and saves likelihood and legality calls.
"""

import math
from typing import Protocol

import numpy as np

from pomcp_agent.native.jit import inline
from pomcp_agent.native.struct import Flags, Floats, Indices, Struct, Words, allocate
from pomcp_agent.native.words import address_of, hash_words, same_words


class HashedRows(Protocol):
    count: int
    words: int
    states: Words
    slots: Indices


class ParticleAccumulator(Struct):
    """State i has the log weight `log_priors[i] + log(copies[i]) + log_likelihoods[i]`."""

    count: int
    words: int
    states: Words  # (capacity * words); the first free row is where a candidate is written
    log_priors: Floats  # (capacity)
    copies: Floats  # (capacity)
    log_likelihoods: Floats  # (capacity)
    slots: Indices  # (a power of two): a hash table of 1 + index, 0 where free
    allowed: Flags  # (actions): legal in every state so far

    def __init__(self, capacity: int, words: int, actions: int) -> None:
        super().__init__(
            words=words,
            states=allocate(capacity * words, np.int64),
            log_priors=allocate(capacity, np.float64),
            copies=allocate(capacity, np.float64),
            log_likelihoods=allocate(capacity, np.float64),
            slots=allocate(2 << (capacity - 1).bit_length(), np.int32),
            allowed=np.ones(actions, np.uint8),
        )


@inline
def clear(pool: ParticleAccumulator) -> None:
    if pool.count:
        pool.slots.fill(0)
    pool.allowed.fill(1)
    pool.count = 0


@inline
def candidate(pool: HashedRows) -> int:
    return address_of(pool.states, pool.count * pool.words)


@inline
def find_slot(pool: HashedRows) -> int:
    """The slot that holds the candidate's twin, or the free one where it belongs."""
    state, slots, words = candidate(pool), pool.slots, pool.words
    slot = hash_words(state, words) & (len(slots) - 1)
    while slots[slot] and not same_words(
        state, address_of(pool.states, (slots[slot] - 1) * words), words
    ):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inline
def insert(pool: ParticleAccumulator, slot: int, log_prior: float, log_likelihood: float) -> None:
    index = pool.count
    pool.log_priors[index], pool.copies[index] = log_prior, 1.0
    pool.log_likelihoods[index] = log_likelihood
    pool.slots[slot] = pool.count = index + 1


@inline
def merge(pool: ParticleAccumulator, slot: int, log_prior: float) -> None:
    index = pool.slots[slot] - 1
    gap = log_prior - pool.log_priors[index]
    if gap == 0.0:
        pool.copies[index] += 1.0
    elif gap < 0.0:
        pool.copies[index] += math.exp(gap)
    else:
        pool.copies[index] = pool.copies[index] * math.exp(-gap) + 1.0
        pool.log_priors[index] = log_prior
