"""Alpha-vectors by block, stored so that the best one for a belief is found quickly.

Scans run in float32 and may skip light states, because any choice of vector gives a true bound.
Values are always computed in float64.
"""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.simd import LANES, best_sum
from pomcp_agent.native.struct import Floats, Indices, Struct
from pomcp_agent.native.words import address_of
from pomcp_agent.offline import alpha_storage
from pomcp_agent.offline.alpha_storage import NO_SLOT, AlphaStorage
from pomcp_agent.offline.blocks import Blocks, find_block, place_in, size_of
from pomcp_agent.offline.workspace import Workspace

LIGHT = 1e-25


class Vectors(Struct):
    space: Workspace
    blocks: Blocks
    store: (
        AlphaStorage  # (value - reference) / unit, which keeps float32's digits for the differences
    )
    reference: Floats  # (states)
    unit: float
    values: Floats  # a page's vectors, one after another, at the page's offset
    actions: Indices  # (slots)

    def __init__(
        self, space: Workspace, blocks: Blocks, cells: int, reference: Floats, floor: Floats
    ) -> None:
        store = AlphaStorage(blocks, cells, -math.inf)
        super().__init__(
            space=space,
            blocks=blocks,
            store=store,
            reference=reference,
            unit=float((reference - floor).max()) or 1.0,
            values=np.zeros(len(store.cells)),
            actions=np.zeros(len(store.uses), np.int32),
        )

    def of_block(self, block: int) -> tuple[Floats, Indices]:
        """Copies of a block's vectors and their actions."""
        size = int(np.diff(self.blocks.first_member[block : block + 2])[0])
        chain, rows, actions = self.store.chains[block], [np.zeros(0)], [self.actions[:0]]
        page = int(chain["first"])
        for done in range(0, chain["count"], LANES):
            count, offset = min(LANES, chain["count"] - done), self.store.pages[page]["offset"]
            rows.append(self.values[offset : offset + count * size])
            actions.append(self.actions[page * LANES :][:count])
            page = int(self.store.pages[page]["next"])
        return np.concatenate(rows).reshape(-1, size), np.concatenate(actions)


@inline
def row_of(vectors: Vectors, block: int, slot: int) -> int:
    """Where a slot's values begin."""
    return vectors.store.pages[slot // LANES].offset + slot % LANES * size_of(vectors.blocks, block)


@inline
def scan(vectors: Vectors, block: int, count: int) -> int:
    """The best slot for the first `count` of the store's places and factors."""
    store, rows = vectors.store, size_of(vectors.blocks, block)
    page, top, best = store.chains[block].first, -math.inf, alpha_storage.first_slot(store, block)
    for _ in range(0, store.chains[block].count, LANES):
        address = address_of(store.cells, store.pages[page].offset)
        score, lane = best_sum(address, rows, store.places, store.factors, count)
        if score >= top:
            top, best = score, page * LANES + lane
        page = store.pages[page].next
        vectors.space.work += 8 + count
    return best


@kernel
def best_at(vectors: Vectors, start: int, end: int, threshold: float) -> tuple[float, int, int]:
    """The value of a belief, and the slot and block of the vector that gives it."""
    space, store, blocks, count = vectors.space, vectors.store, vectors.blocks, 0
    block, heaviest = find_block(blocks, space, start, end), 0.0
    for entry in range(np.uint64(start), np.uint64(end)):
        heaviest = max(heaviest, space.weights[entry])
    least, scale = max(min(threshold, 0.1 * heaviest), LIGHT * heaviest), 1.0 / heaviest
    for entry in range(np.uint64(start), np.uint64(end)):
        store.places[np.uint64(count)] = place_in(blocks, block, space.states[entry])
        store.factors[np.uint64(count)] = max(space.weights[entry], least) * scale
        count += space.weights[entry] >= least
    slot, value = scan(vectors, block, count), 0.0
    row = row_of(vectors, block, slot)
    for entry in range(np.uint64(start), np.uint64(end)):
        place = place_in(blocks, block, space.states[entry])
        value += space.weights[entry] * vectors.values[np.uint64(row + place)]
    space.work += 20 + 3 * (end - start)
    return value, slot, block


@inline
def add(vectors: Vectors, block: int, action: int, vector: Floats) -> int:
    """`vector` starts with a value for each state of the block. Returns its slot, or NO_SLOT."""
    store, blocks = vectors.store, vectors.blocks
    slot, size = alpha_storage.append(store, block), size_of(blocks, block)
    if slot != NO_SLOT:
        row, cell = row_of(vectors, block, slot), alpha_storage.cell_of(store, slot, 0)
        for place in range(size):
            reference = vectors.reference[blocks.members[blocks.first_member[block] + place]]
            vectors.values[row + place] = vector[place]
            store.cells[cell + place * LANES] = (vector[place] - reference) / vectors.unit
        store.cells[cell + size * LANES], vectors.actions[slot], store.uses[slot] = 0.0, action, 0
    return slot


@kernel
def add_many(vectors: Vectors, block: int, actions: Indices, rows: Floats) -> None:
    for index in range(len(actions)):
        add(vectors, block, actions[index], rows[index])
