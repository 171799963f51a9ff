"""The upper bound: the fast informed bound, lowered by a sawtooth through backed-up beliefs."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.simd import LANES, best_ratio
from pomcp_agent.native.struct import Floats, Indices, Struct, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.offline import alpha_storage
from pomcp_agent.offline.alpha_storage import NO_SLOT, AlphaStorage
from pomcp_agent.offline.blocks import Blocks, find_block, place_in, size_of
from pomcp_agent.offline.workspace import Workspace, dot, expand

NO_NODE = 0
NODE = np.dtype([("key", "i8"), ("value", "f8"), ("slot", "i8"), ("next", "i8")])
BYTES_PER_CELL = 10
_BUCKETS = 1 << 18
_GROWTH = 2.0
_GRID = 2.0**44  # beliefs that agree this finely are one node
_ROUNDING = 1 - 4e-7  # covers float32's errors in a ratio, so that the bound stays true
_LIGHT = 1e-20


class Upper(Struct):
    space: Workspace
    blocks: Blocks
    informed: Floats  # (actions * states)
    corners: Floats  # (states): the bound where the state is known
    unit: float
    store: AlphaStorage  # beliefs; each one's constant is its depth below the corners, over `unit`
    depths: Floats  # (slots)
    owners: Words  # (slots): their nodes

    nodes: Annotated[NDArray[Any], NODE]  # every belief that a trial has reached
    node_count: int
    buckets: Indices
    action_values: (
        Floats  # (nodes * actions): once true, they stay true, so they are lowered lazily
    )
    fresh: Words  # (actions): equal to `stamp` once this update has recomputed the action
    stamp: int
    child_values: Floats  # (observations): for the children of the action `evaluated`
    evaluated: int

    def __init__(self, space: Workspace, blocks: Blocks, budget: int, informed: Floats) -> None:
        """`budget` is in bytes."""
        store = AlphaStorage(blocks, budget // 2 // BYTES_PER_CELL, 0.0)
        nodes = 2 + budget // 2 // (NODE.itemsize + 8 * space.actions)
        super().__init__(
            space=space,
            blocks=blocks,
            informed=informed.ravel(),
            corners=informed.max(axis=0),
            unit=float(np.abs(informed.max(axis=0)).max()) or 1.0,
            store=store,
            depths=np.zeros(len(store.uses)),
            owners=np.zeros(len(store.uses), np.int64),
            nodes=np.zeros(nodes, NODE),
            node_count=1,
            buckets=np.zeros(_BUCKETS, np.int32),
            action_values=np.zeros(nodes * space.actions),
            fresh=np.zeros(space.actions, np.int64),
            child_values=np.zeros(len(space.cursors)),
        )


@inline
def _look_up(upper: Upper, start: int, end: int, mass: float) -> tuple[int, int]:
    """A belief's node or NO_NODE, and its key."""
    space, key, scale = upper.space, 0, _GRID / mass
    for entry in range(np.uint64(start), np.uint64(end)):
        level = int(space.weights[entry] * scale + 0.5)
        key += scramble(level ^ as_int(space.states[entry]) << 44) if level else 0
    node = as_int(upper.buckets[key & (_BUCKETS - 1)])
    while node != NO_NODE and upper.nodes[node].key != key:
        node = upper.nodes[node].next
    return node, key


@kernel
def node_at(upper: Upper, start: int, end: int) -> int:
    """The node of a normalised belief, made if need be. NO_NODE if there is no room."""
    space = upper.space
    index, key = _look_up(upper, start, end, 1.0)
    if index != NO_NODE:
        return index
    if upper.node_count == len(upper.nodes):
        upper.store.full = True
        return NO_NODE
    index, bucket = upper.node_count, key & (_BUCKETS - 1)
    node = upper.nodes[index]
    node.key, node.value, node.slot, node.next = key, math.inf, NO_SLOT, upper.buckets[bucket]
    upper.buckets[bucket], upper.node_count = index, index + 1
    for action in range(space.actions):
        value = dot(space, start, end, upper.informed, action)
        upper.action_values[index * space.actions + action] = value
    return index


@inline
def _sawtooth(upper: Upper, start: int, end: int, mass: float) -> float:
    space, store, blocks = upper.space, upper.store, upper.blocks
    block = find_block(blocks, space, start, end)
    rows, page = size_of(blocks, block), store.chains[block].first
    if store.chains[block].count == 0:
        return dot(space, start, end, upper.corners, 0)
    for place in range(rows):
        store.places[place], store.factors[place] = place, 1 / _LIGHT
    for entry in range(np.uint64(start), np.uint64(end)):
        factor = min(mass / space.weights[entry], 1 / _LIGHT)
        store.factors[np.uint64(place_in(blocks, block, space.states[entry]))] = factor
    deepest, best = 0.0, NO_SLOT
    for _ in range(0, store.chains[block].count, LANES):
        address = address_of(store.cells, store.pages[page].offset)
        depth, lane = best_ratio(address, rows, store.places, store.factors, rows)
        if depth > deepest:
            deepest, best = depth, page * LANES + lane
        page = store.pages[page].next
        space.work += 10 + rows
    if best != NO_SLOT:
        store.uses[best] += 1
    return dot(space, start, end, upper.corners, 0) - mass * deepest * upper.unit * _ROUNDING


@kernel
def value_at(upper: Upper, start: int, end: int, mass: float) -> float:
    space, value = upper.space, -math.inf
    for action in range(space.actions):
        value = max(value, dot(space, start, end, upper.informed, action))
    node, _ = _look_up(upper, start, end, mass)
    if node != NO_NODE:
        value = min(value, mass * upper.nodes[node].value)
    space.work += 20 + (end - start) * (6 + space.actions)
    return min(value, _sawtooth(upper, start, end, mass))


@kernel
def evaluate(upper: Upper, node: int, start: int, end: int, action: int) -> float:
    """An action's value by one step of lookahead. Leaves its children and their values in place."""
    space = upper.space
    expand(space, start, end, action)
    value = dot(space, start, end, space.rewards, action)
    for number in range(space.child_count):
        child = space.children[number]
        upper.child_values[number] = value_at(upper, child.start, child.end, child.mass)
        value += space.discount * upper.child_values[number]
    upper.evaluated = action
    lower_action(upper, node, action, value)
    return value


@inline
def lower_action(upper: Upper, node: int, action: int, value: float) -> None:
    index = node * upper.space.actions + action
    upper.action_values[index] = min(upper.action_values[index], value)
    upper.fresh[action] = upper.stamp


@inline
def _set_depth(upper: Upper, block: int, slot: int, depth: float) -> None:
    cell = alpha_storage.cell_of(upper.store, slot, size_of(upper.blocks, block))
    upper.depths[slot], upper.store.cells[cell] = depth, max(depth, 0.0) / upper.unit


@inline
def _lower_corner(upper: Upper, state: int, value: float) -> None:
    store, blocks = upper.store, upper.blocks
    drop, upper.corners[state] = upper.corners[state] - value, value
    for turn in range(2 if blocks.whole else 1):
        block = blocks.whole if turn else blocks.block_of[state]
        slot, place = alpha_storage.first_slot(store, block), place_in(blocks, block, state)
        for _ in range(store.chains[block].count):
            weight = store.cells[alpha_storage.cell_of(store, slot, place)] / _ROUNDING
            _set_depth(upper, block, slot, upper.depths[slot] - drop * weight)
            slot = alpha_storage.next_slot(store, slot)


@inline
def _prune(upper: Upper, block: int) -> None:
    """Drop the beliefs that no recent scan has used. Their nodes keep their values."""
    store = upper.store
    slot = alpha_storage.first_slot(store, block)
    for _ in range(alpha_storage.reopen(store, block)):
        target = upper.nodes[upper.owners[slot]].slot = alpha_storage.retain(store, block, slot)
        if target != NO_SLOT:
            upper.depths[target], upper.owners[target] = upper.depths[slot], upper.owners[slot]
        slot = alpha_storage.next_slot(store, slot)
    alpha_storage.schedule_pruning(store, block, _GROWTH)


@inline
def _record(upper: Upper, index: int, start: int, end: int) -> None:
    space, store, blocks, node = upper.space, upper.store, upper.blocks, upper.nodes[index]
    depth = dot(space, start, end, upper.corners, 0) - node.value
    if depth <= 0:
        return
    if end - start == 1:
        _lower_corner(upper, space.states[start], node.value)
        return
    block = find_block(blocks, space, start, end)
    if node.slot == NO_SLOT:
        if alpha_storage.pruning_due(store, block):
            _prune(upper, block)
        node.slot = alpha_storage.append(store, block)
        if node.slot == NO_SLOT:
            return
        cell, upper.owners[node.slot] = alpha_storage.cell_of(store, node.slot, 0), index
        for place in range(size_of(blocks, block)):
            store.cells[cell + place * LANES] = 0.0
        for entry in range(start, end):
            if space.weights[entry] > _LIGHT:
                place = place_in(blocks, block, space.states[entry])
                store.cells[cell + place * LANES] = space.weights[entry]
    store.uses[node.slot] += 1
    _set_depth(upper, block, node.slot, depth)


@kernel
def back_up(upper: Upper, node: int, start: int, end: int) -> int:
    """Recompute the leading action until it stays in the lead, and return it.

    The caller moves `stamp` on first, and may then supply one action through `lower_action`.
    """
    first = node * upper.space.actions
    while True:
        leader = 0
        for action in range(upper.space.actions):
            if upper.action_values[first + action] > upper.action_values[first + leader]:
                leader = action
        if upper.fresh[leader] == upper.stamp:
            break
        evaluate(upper, node, start, end, leader)
    upper.nodes[node].value = upper.action_values[first + leader]
    _record(upper, node, start, end)
    return leader
