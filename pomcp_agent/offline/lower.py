"""The lower bound: alpha-vectors, each the value of one plan in every state of a block.

Scans run in float32 and may skip light states, because any choice of vector gives a true bound.
Values are always computed in float64.
"""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.lanes import LANES, best_sum
from pomcp_agent.native.struct import Floats, Indices, Singles, Struct, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.offline import pages
from pomcp_agent.offline.blocks import Blocks, find_block, place_in, size_of
from pomcp_agent.offline.pages import NO_SLOT, Pages
from pomcp_agent.offline.workspace import Workspace, dot, expand

BYTES_PER_CELL = 20
_GROWTH = 1.4
_LIGHT = 1e-25


class Lower(Struct):
    space: Workspace
    blocks: Blocks
    store: Pages  # (value - reference) / unit, which keeps float32's digits for the differences
    reference: Floats  # (states)
    unit: float
    floor: Floats  # (states): what any plan earns
    values: Floats  # a page's vectors, one after another, at the page's offset
    witnesses: Singles  # likewise, the beliefs that they were made for
    actions: Indices  # (slots)
    threshold: float  # a scan skips the states that weigh less
    tolerance: float  # a smaller gain earns no new vector

    # Scratch for one backup.
    trying: Words  # (observations, 3): an observation, and the slot and block chosen for it
    chosen: Words
    slot_after: Words  # (observations), NO_SLOT between calls
    block_after: Words  # (observations)
    onward: Floats  # (states): the value on reaching a state, where `stamps` is current
    stamps: Words
    stamp: int
    draft: Floats  # (states)

    def __init__(
        self, space: Workspace, blocks: Blocks, cells: int, floor: Floats, reference: Floats
    ) -> None:
        store, observations = Pages(blocks, cells, -math.inf), len(space.cursors)
        super().__init__(
            space=space,
            blocks=blocks,
            store=store,
            reference=reference,
            unit=float((reference - floor).max()) or 1.0,
            floor=floor,
            values=np.zeros(len(store.cells)),
            witnesses=np.zeros(len(store.cells), np.float32),
            actions=np.zeros(len(store.uses), np.int32),
            trying=np.zeros(3 * observations, np.int64),
            chosen=np.zeros(3 * observations, np.int64),
            slot_after=np.full(observations, NO_SLOT),
            block_after=np.zeros(observations, np.int64),
            onward=np.zeros(space.size),
            stamps=np.zeros(space.size, np.int64),
            draft=np.zeros(space.size),
        )


@inline
def row_of(lower: Lower, block: int, slot: int) -> int:
    """Where a slot's values, and its witness, begin."""
    return lower.store.pages[slot // LANES].offset + slot % LANES * size_of(lower.blocks, block)


@inline
def _scan(lower: Lower, block: int, count: int) -> int:
    store, rows = lower.store, size_of(lower.blocks, block)
    page, top, best = store.chains[block].first, -math.inf, pages.first_slot(store, block)
    for _ in range(0, store.chains[block].count, LANES):
        address = address_of(store.cells, store.pages[page].offset)
        score, lane = best_sum(address, rows, store.places, store.factors, count)
        if score >= top:
            top, best = score, page * LANES + lane
        page = store.pages[page].next
        lower.space.work += 8 + count
    return best


@kernel
def best_at(lower: Lower, start: int, end: int, threshold: float) -> tuple[float, int, int]:
    """The bound at a belief, and the slot and block of the vector that gives it."""
    space, store, blocks, count = lower.space, lower.store, lower.blocks, 0
    block, heaviest = find_block(blocks, space, start, end), 0.0
    for entry in range(np.uint64(start), np.uint64(end)):
        heaviest = max(heaviest, space.weights[entry])
    least, scale = max(min(threshold, 0.1 * heaviest), _LIGHT * heaviest), 1.0 / heaviest
    for entry in range(np.uint64(start), np.uint64(end)):
        store.places[np.uint64(count)] = place_in(blocks, block, space.states[entry])
        store.factors[np.uint64(count)] = max(space.weights[entry], least) * scale
        count += space.weights[entry] >= least
    slot, value = _scan(lower, block, count), 0.0
    row = row_of(lower, block, slot)
    for entry in range(np.uint64(start), np.uint64(end)):
        place = place_in(blocks, block, space.states[entry])
        value += space.weights[entry] * lower.values[np.uint64(row + place)]
    space.work += 20 + 3 * (end - start)
    return value, slot, block


@kernel
def _prune(lower: Lower, block: int) -> None:
    """Keep the vectors that are best at some witness, or that a recent backup built on."""
    store, size = lower.store, size_of(lower.blocks, block)
    slot = pages.first_slot(store, block)
    for _ in range(store.chains[block].count):
        row, count = row_of(lower, block, slot), 0
        for place in range(size):
            store.places[count], store.factors[count] = place, lower.witnesses[row + place]
            count += store.factors[count] > 0
        store.uses[_scan(lower, block, count) if count else slot] += 1
        slot = pages.next_slot(store, slot)
    slot = pages.first_slot(store, block)
    for _ in range(pages.reopen(store, block)):
        target = pages.retain(store, block, slot)
        if target != NO_SLOT:
            source, row = row_of(lower, block, slot), row_of(lower, block, target)
            lower.actions[target] = lower.actions[slot]
            for place in range(size):
                lower.values[row + place] = lower.values[source + place]
                lower.witnesses[row + place] = lower.witnesses[source + place]
        slot = pages.next_slot(store, slot)
    pages.schedule_pruning(store, block, _GROWTH)


@inline
def _add(lower: Lower, block: int, action: int, vector: Floats, start: int, end: int) -> None:
    """`vector` has a value for each state of the model. The belief becomes its witness."""
    store, blocks, space = lower.store, lower.blocks, lower.space
    slot, size = pages.append(store, block), size_of(blocks, block)
    if slot == NO_SLOT:
        return
    row, cell = row_of(lower, block, slot), pages.cell_of(store, slot, 0)
    for place in range(size):
        state = blocks.members[blocks.first_member[block] + place]
        lower.values[row + place], lower.witnesses[row + place] = vector[state], 0.0
        store.cells[cell + place * LANES] = (vector[state] - lower.reference[state]) / lower.unit
    store.cells[cell + size * LANES], lower.actions[slot] = 0.0, action
    store.uses[slot] = 0
    for entry in range(start, end):
        if space.weights[entry] > _LIGHT:
            place = place_in(blocks, block, space.states[entry])
            lower.witnesses[row + place] = space.weights[entry]


@kernel
def add_everywhere(lower: Lower, action: int, vector: Floats) -> None:
    """A vector that is never pruned."""
    for block in range(lower.blocks.whole + 1):
        _add(lower, block, action, vector, 0, 0)


@inline
def _value_after(lower: Lower, action: int, state: int) -> float:
    """The value of reaching a state, and going on with the plan chosen for each observation."""
    if lower.stamps[state] != lower.stamp:
        space, blocks, total = lower.space, lower.blocks, 0.0
        sensing, row = space.sensing, action * space.size + state
        for entry in range(sensing.offsets[row], sensing.offsets[row + 1]):
            slot = lower.slot_after[sensing.columns[entry]]
            block, value = lower.block_after[sensing.columns[entry]], lower.floor[state]
            if slot != NO_SLOT and block in (blocks.whole, np.int64(blocks.block_of[state])):
                value = lower.values[row_of(lower, block, slot) + place_in(blocks, block, state)]
            total += sensing.probabilities[entry] * value
        lower.onward[state], lower.stamps[state] = total, lower.stamp
        space.work += 3 * (sensing.offsets[row + 1] - sensing.offsets[row])
    return lower.onward[state]


@kernel
def _build(lower: Lower, block: int, action: int, choices: int) -> None:
    """Fill `draft` with the value of the chosen plan, over a block."""
    space, blocks, dynamics = lower.space, lower.blocks, lower.space.dynamics
    for choice in range(0, 3 * choices, 3):
        observation, slot = lower.chosen[choice], lower.chosen[choice + 1]
        lower.slot_after[observation] = slot
        lower.block_after[observation] = lower.chosen[choice + 2]
        lower.store.uses[slot] += 1
    # Observations that the belief rules out get the plan that suits the block as a whole.
    first, size = blocks.first_member[block], size_of(blocks, block)
    for place in range(size):
        space.states[place], space.weights[place] = blocks.members[first + place], 1.0 / size
    expand(space, np.int64(0), size, action)
    for number in range(space.child_count):
        child = space.children[number]
        if lower.slot_after[child.observation] == NO_SLOT:
            _, slot, found = best_at(lower, child.start, child.end, 0.1 * child.mass)
            lower.slot_after[child.observation], lower.block_after[child.observation] = slot, found
    lower.stamp += 1
    for member in range(first, first + size):
        row, future = action * space.size + blocks.members[member], 0.0
        for entry in range(dynamics.offsets[row], dynamics.offsets[row + 1]):
            after = _value_after(lower, action, dynamics.columns[entry])
            future += dynamics.probabilities[entry] * after
        lower.draft[blocks.members[member]] = space.rewards[row] + space.discount * future
    for number in range(space.child_count):
        lower.slot_after[space.children[number].observation] = NO_SLOT
    space.work += 10 * size


@kernel
def back_up(lower: Lower, start: int, end: int, ceilings: Floats) -> float:
    """Add the best one-step plan at a belief, if it gains. Returns the gain.

    `ceilings` bounds each action's value from above, so that hopeless ones are skipped.
    """
    space = lower.space
    present, slot, block = best_at(lower, start, end, 0.0)
    lower.store.uses[slot] += 1
    best, winner, choices = present + lower.tolerance, -1, 0
    for turn in range(space.actions):
        action = (max(lower.actions[slot], 0) + turn) % space.actions
        if ceilings[action] <= best:
            continue
        expand(space, start, end, action)
        value = dot(space, start, end, space.rewards, action)
        for number in range(space.child_count):
            child = space.children[number]
            future, after, found = best_at(lower, child.start, child.end, lower.threshold)
            value += space.discount * future
            lower.trying[3 * number] = child.observation
            lower.trying[3 * number + 1], lower.trying[3 * number + 2] = after, found
        if value > best:
            best, winner, choices = value, action, space.child_count
            for index in range(3 * choices):
                lower.chosen[index] = lower.trying[index]
    if winner < 0:
        return 0.0
    _build(lower, block, winner, choices)
    _add(lower, block, winner, lower.draft, start, end)
    if pages.pruning_due(lower.store, block):
        _prune(lower, block)
    return best - present
