"""Each block's vectors, in a chain of pages that are scanned LANES vectors at a time.

A slot, `page * LANES + lane`, names one vector. The arena is reserved at once and the operating
system maps it as it fills.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import inline
from pomcp_agent.native.simd import LANES
from pomcp_agent.native.struct import Indices, Singles, Struct, Words
from pomcp_agent.offline.blocks import Blocks, size_of

NO_SLOT = -1
MIN_PRUNED = 2 * LANES
PAGE = np.dtype([("offset", "i8"), ("next", "i8")])
CHAIN = np.dtype([("first", "i8"), ("last", "i8"), ("count", "i8"), ("prune_at", "i8")])


class AlphaStorage(Struct):
    blocks: Blocks
    blank: float  # the constant of an empty lane, which never wins a scan
    cells: Singles
    cells_used: int
    pages: Annotated[NDArray[Any], PAGE]  # page 0 ends a chain
    pages_used: int
    chains: Annotated[NDArray[Any], CHAIN]  # (blocks)
    uses: Words  # (slots): scans won since the last pruning
    count: int
    full: bool

    # The belief that a scan is for.
    places: Indices  # (states)
    factors: Singles  # (states)

    def __init__(self, blocks: Blocks, cells: int, blank: float) -> None:
        sizes = np.diff(blocks.first_member)
        pages = 2 + cells // (LANES * max(int(sizes.min()) + 1, 4))
        chains, arena = np.zeros(len(sizes), CHAIN), np.zeros(cells + 16, np.float32)
        chains["prune_at"] = MIN_PRUNED
        super().__init__(
            blocks=blocks,
            blank=blank,
            cells=arena[-arena.ctypes.data % 64 // 4 :],  # aligned with cache lines
            pages=np.zeros(pages, PAGE),
            pages_used=1,
            chains=chains,
            uses=np.zeros(pages * LANES, np.int64),
            places=np.zeros(sizes[-1], np.int32),
            factors=np.zeros(sizes[-1], np.float32),
        )


@inline
def cell_of(store: AlphaStorage, slot: int, row: int) -> int:
    return store.pages[slot // LANES].offset + row * LANES + slot % LANES


@inline
def first_slot(store: AlphaStorage, block: int) -> int:
    return store.chains[block].first * LANES


@inline
def next_slot(store: AlphaStorage, slot: int) -> int:
    return slot + 1 if (slot + 1) % LANES else store.pages[slot // LANES].next * LANES


@inline
def _new_page(store: AlphaStorage, rows: int) -> int:
    cells = (rows + 1) * LANES
    if store.pages_used == len(store.pages) or store.cells_used + cells > len(store.cells):
        store.full = True
        return 0
    page = store.pages_used
    store.pages[page].offset = store.cells_used
    store.pages_used += 1
    store.cells_used += cells
    for cell in range(store.cells_used - LANES, store.cells_used):
        store.cells[cell] = store.blank
    return page


@inline
def append(store: AlphaStorage, block: int) -> int:
    """A slot for the caller to fill, or NO_SLOT if the arena is full."""
    chain = store.chains[block]
    if chain.count % LANES == 0:
        page = store.pages[chain.last].next if chain.count else chain.first
        if page == 0:
            page = _new_page(store, size_of(store.blocks, block))
        if page == 0:
            return NO_SLOT
        if chain.count:
            store.pages[chain.last].next = page
        else:
            chain.first = page
        chain.last = page
    slot = chain.last * LANES + chain.count % LANES
    chain.count += 1
    store.count += 1
    store.uses[slot] = 1
    return slot


@inline
def reopen(store: AlphaStorage, block: int) -> int:
    """Begin pruning: `retain` must now see each slot in turn. Returns their number."""
    count, store.chains[block].count = store.chains[block].count, 0
    store.count -= count
    return count


@inline
def retain(store: AlphaStorage, block: int, slot: int) -> int:
    """Move a vector that has been used up to the next free slot. Returns that, or NO_SLOT."""
    rows = size_of(store.blocks, block)
    target = append(store, block) if store.uses[slot] else NO_SLOT
    if target != slot:
        if target != NO_SLOT:
            for row in range(rows + 1):
                store.cells[cell_of(store, target, row)] = store.cells[cell_of(store, slot, row)]
        store.cells[cell_of(store, slot, rows)] = store.blank
    if target != NO_SLOT:
        store.uses[target] = 0
    return target


@inline
def schedule_pruning(store: AlphaStorage, block: int, growth: float) -> None:
    chain = store.chains[block]
    chain.prune_at = max(MIN_PRUNED, int(growth * chain.count))


@inline
def pruning_due(store: AlphaStorage, block: int) -> bool:
    return store.chains[block].count >= store.chains[block].prune_at
