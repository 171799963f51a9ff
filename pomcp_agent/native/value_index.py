"""Hash tables of values that lie side by side as rows of words."""

from typing import Protocol

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Indices, Struct, Words
from pomcp_agent.native.words import address_of, copy_words, hash_words, same_words


class HashedRows(Protocol):
    count: int
    words: int
    states: Words  # the first free row is where a candidate is written
    slots: Indices  # 1 + a row's number, 0 where free
    mask: int  # of the slots in use


@inline
def candidate(rows: HashedRows) -> int:
    return address_of(rows.states, rows.count * rows.words)


@inline
def slot_of(rows: HashedRows, value: int) -> int:
    """The slot that holds the twin of the value at an address, or the free one where it belongs."""
    slots, words = rows.slots, rows.words
    slot = hash_words(value, words) & rows.mask
    while slots[slot] and not same_words(
        value, address_of(rows.states, (slots[slot] - 1) * words), words
    ):
        slot = (slot + 1) & rows.mask
    return slot


@inline
def find_slot(rows: HashedRows) -> int:
    return slot_of(rows, candidate(rows))


class ValueIndex(Struct):
    """Numbers distinct values in the order in which they are met."""

    count: int
    words: int
    states: Words  # ((capacity + 1) * words)
    slots: Indices
    mask: int
    capacity: int
    full: bool

    def __init__(self, capacity: int, words: int) -> None:
        super().__init__(
            words=words,
            states=np.zeros((capacity + 1) * words, np.int64),
            slots=np.zeros(2 << capacity.bit_length(), np.int32),
            mask=(2 << capacity.bit_length()) - 1,
            capacity=capacity,
        )

    @classmethod
    def of(cls, rows: Words) -> "ValueIndex":
        index = cls(*rows.shape)
        _enter_all(index, rows)
        return index

    def rows(self) -> Words:
        return self.states[: self.count * self.words].reshape(self.count, self.words).copy()


@inline
def enter(index: ValueIndex) -> int:
    """The number of the candidate, which is added if it is new and there is room."""
    slot = find_slot(index)
    if index.slots[slot] == 0:
        if index.count == index.capacity:
            index.full = True
            return 0
        index.count += 1
        index.slots[slot] = index.count
    return index.slots[slot] - 1


@inline
def look_up(index: ValueIndex, address: int) -> int:
    """A value's number, or -1."""
    return index.slots[slot_of(index, address)] - 1


@kernel
def _enter_all(index: ValueIndex, rows: Words) -> None:
    for row in range(len(rows)):
        copy_words(candidate(index), address_of(rows, row * index.words), index.words)
        enter(index)
