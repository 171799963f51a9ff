"""Tells whether a value is new, as in width-based search (Lipovetzky and Geffner, 2012).

It is if one of its numbers, or a pair of them, lies in a cell that none had before.
"""

import numpy as np

from pomcp_agent.native.flat import numbers_in
from pomcp_agent.native.jit import inline
from pomcp_agent.native.layout import Layout
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Flags, Floats, Struct, Words, allocate
from pomcp_agent.native.words import number_at

_PAIRED = 6  # all pairs of the first few numbers count, and after them only neighbours


class Novelty(Struct):
    offsets: Words  # (numbers), in bytes
    kinds: Words  # (numbers)
    cell_sizes: Floats  # (numbers)
    cells: Words  # (numbers)
    seen: Flags  # (a power of two)

    def __init__(self, layout: Layout, cell_sizes: Floats, slots: int) -> None:
        offsets, kinds = np.array(numbers_in(layout), np.int64).T.copy()
        cells, seen = allocate(len(offsets), np.int64), allocate(slots, np.uint8)
        super().__init__(
            offsets=offsets, kinds=kinds, cell_sizes=cell_sizes, cells=cells, seen=seen
        )


@inline
def forget(novelty: Novelty) -> None:
    novelty.seen.fill(0)


@inline
def is_new(novelty: Novelty, value: int) -> bool:
    cells, seen, new = novelty.cells, novelty.seen, False
    for place in range(len(cells)):
        number = number_at(value + novelty.offsets[place], novelty.kinds[place])
        cell = min(max(np.floor(number / novelty.cell_sizes[place]), -1e15), 1e15)
        cells[place] = scramble(int(cell) * 8191 + place)
        for other in range(0 if place < _PAIRED else place - 1, place + 1):
            slot = scramble(cells[place] + 3 * cells[other]) & (len(seen) - 1)
            new, seen[slot] = new or not seen[slot], True
    return new


@inline
def are_near(novelty: Novelty, first: int, second: int) -> bool:
    """Whether each of their numbers is less than a cell apart."""
    for place in range(len(novelty.cells)):
        offset, kind = novelty.offsets[place], novelty.kinds[place]
        gap = abs(number_at(first + offset, kind) - number_at(second + offset, kind))
        if gap >= novelty.cell_sizes[place]:
            return False
    return True
