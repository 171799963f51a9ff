"""The lower bound: alpha-vectors, each the value of one plan in every state of a block."""

import numpy as np

from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.struct import Floats, Singles, Struct, Words
from pomcp_agent.offline import alpha_storage
from pomcp_agent.offline.alpha_storage import NO_SLOT
from pomcp_agent.offline.blocks import Blocks, place_in, size_of
from pomcp_agent.offline.vectors import LIGHT, Vectors, add, best_at, row_of, scan
from pomcp_agent.offline.workspace import Workspace, dot, expand

ANY_LEGAL = -1  # the action of the vector that only promises what any legal policy earns
BYTES_PER_CELL = 20
_GROWTH = 1.4


class Lower(Struct):
    space: Workspace
    blocks: Blocks
    vectors: Vectors
    floor: Floats  # (states): what any plan earns
    witnesses: Singles  # laid out like the values: the belief that each vector was made for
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
        vectors, observations = Vectors(space, blocks, cells, reference, floor), len(space.cursors)
        super().__init__(
            space=space,
            blocks=blocks,
            vectors=vectors,
            floor=floor,
            witnesses=np.zeros(len(vectors.values), np.float32),
            trying=np.zeros(3 * observations, np.int64),
            chosen=np.zeros(3 * observations, np.int64),
            slot_after=np.full(observations, NO_SLOT),
            block_after=np.zeros(observations, np.int64),
            onward=np.zeros(space.size),
            stamps=np.zeros(space.size, np.int64),
            draft=np.zeros(space.size),
        )


@kernel
def _prune(lower: Lower, block: int) -> None:
    """Keep the vectors that are best at some witness, or that a recent backup built on."""
    store, size = lower.vectors.store, size_of(lower.blocks, block)
    slot = alpha_storage.first_slot(store, block)
    for _ in range(store.chains[block].count):
        row, count = row_of(lower.vectors, block, slot), 0
        for place in range(size):
            store.places[count], store.factors[count] = place, lower.witnesses[row + place]
            count += store.factors[count] > 0
        store.uses[scan(lower.vectors, block, count) if count else slot] += 1
        slot = alpha_storage.next_slot(store, slot)
    slot = alpha_storage.first_slot(store, block)
    for _ in range(alpha_storage.reopen(store, block)):
        target = alpha_storage.retain(store, block, slot)
        if target != NO_SLOT:
            source, row = row_of(lower.vectors, block, slot), row_of(lower.vectors, block, target)
            lower.vectors.actions[target] = lower.vectors.actions[slot]
            for place in range(size):
                lower.vectors.values[row + place] = lower.vectors.values[source + place]
                lower.witnesses[row + place] = lower.witnesses[source + place]
        slot = alpha_storage.next_slot(store, slot)
    alpha_storage.schedule_pruning(store, block, _GROWTH)


@inline
def _add_draft(lower: Lower, block: int, action: int, start: int, end: int) -> None:
    """The belief becomes the new vector's witness."""
    space, slot = lower.space, add(lower.vectors, block, action, lower.draft)
    if slot == NO_SLOT:
        return
    row = row_of(lower.vectors, block, slot)
    for place in range(size_of(lower.blocks, block)):
        lower.witnesses[row + place] = 0.0
    for entry in range(start, end):
        if space.weights[entry] > LIGHT:
            place = place_in(lower.blocks, block, space.states[entry])
            lower.witnesses[row + place] = space.weights[entry]


@inline
def _value_after(lower: Lower, action: int, state: int) -> float:
    """The value of reaching a state, and going on with the plan chosen for each observation."""
    if lower.stamps[state] != lower.stamp:
        space, blocks, total = lower.space, lower.blocks, 0.0
        sensing, row = space.sensing, action * space.size + state
        for entry in range(sensing.offsets[row], sensing.offsets[row + 1]):
            slot = lower.slot_after[sensing.columns[entry]]
            block, value = lower.block_after[sensing.columns[entry]], lower.floor[state]
            if slot != NO_SLOT and block in (blocks.whole, as_int(blocks.block_of[state])):
                value = lower.vectors.values[
                    row_of(lower.vectors, block, slot) + place_in(blocks, block, state)
                ]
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
        lower.vectors.store.uses[slot] += 1
    # Observations that the belief rules out get the plan that suits the block as a whole.
    first, size = blocks.first_member[block], size_of(blocks, block)
    for place in range(size):
        space.states[place], space.weights[place] = blocks.members[first + place], 1.0 / size
    expand(space, as_int(0), size, action)
    for number in range(space.child_count):
        child = space.children[number]
        if lower.slot_after[child.observation] == NO_SLOT:
            _, slot, found = best_at(lower.vectors, child.start, child.end, 0.1 * child.mass)
            lower.slot_after[child.observation], lower.block_after[child.observation] = slot, found
    lower.stamp += 1
    for member in range(first, first + size):
        row, future = action * space.size + blocks.members[member], 0.0
        for entry in range(dynamics.offsets[row], dynamics.offsets[row + 1]):
            after = _value_after(lower, action, dynamics.columns[entry])
            future += dynamics.probabilities[entry] * after
        lower.draft[member - first] = space.rewards[row] + space.discount * future
    for number in range(space.child_count):
        lower.slot_after[space.children[number].observation] = NO_SLOT
    space.work += 10 * size


@kernel
def back_up(lower: Lower, start: int, end: int, ceilings: Floats) -> float:
    """Add the best one-step plan at a belief, if it gains. Returns the gain.

    `ceilings` bounds each action's value from above, so that hopeless ones are skipped.
    """
    space = lower.space
    present, slot, block = best_at(lower.vectors, start, end, 0.0)
    lower.vectors.store.uses[slot] += 1
    best, winner, choices = present + lower.tolerance, -1, 0
    for turn in range(space.actions):
        action = (max(lower.vectors.actions[slot], 0) + turn) % space.actions
        if ceilings[action] <= best:
            continue
        expand(space, start, end, action)
        value = dot(space, start, end, space.rewards, action)
        for number in range(space.child_count):
            child = space.children[number]
            future, after, found = best_at(lower.vectors, child.start, child.end, lower.threshold)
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
    _add_draft(lower, block, winner, start, end)
    if alpha_storage.pruning_due(lower.vectors.store, block):
        _prune(lower, block)
    return best - present
