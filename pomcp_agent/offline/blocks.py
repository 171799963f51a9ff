"""Splits the states into blocks that a belief, once inside one, never straddles again.

A rover that knows its own cell only ever weighs the states at one cell. Vectors then need a value
for each state of one block and not of the whole model. The split is found from the tables, so the
model need not say what is observed exactly.
"""

from collections.abc import Sequence

import numpy as np

from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.struct import Indices, Struct, Words
from pomcp_agent.offline.workspace import Workspace, expand, keep_child, load_root


class Blocks(Struct):
    """The last block, `whole`, holds every state and serves the beliefs that fit no other."""

    whole: int
    block_of: Indices  # (states)
    place_of: Indices  # (states): the index within the block
    members: Indices  # block after block
    first_member: Words  # (blocks + 1)

    @classmethod
    def of(cls, parts: Sequence[Indices | Words]) -> "Blocks":
        """From the states of each block but the whole."""
        order, sizes = np.concatenate(parts), [len(part) for part in parts]
        block_of = np.repeat(np.arange(len(parts)), sizes)[position := np.argsort(order)]
        if len(parts) > 1:
            order, sizes = np.append(order, np.arange(len(order))), [*sizes, len(order)]
        first_member = np.cumsum([0, *sizes])
        return cls(
            whole=len(sizes) - 1,
            block_of=block_of.astype(np.int32),
            place_of=(position - first_member[block_of]).astype(np.int32),
            members=order.astype(np.int32),
            first_member=first_member,
        )

    def split(self) -> list[Indices]:
        """The states of each block."""
        return np.split(self.members, self.first_member[1:-1])


@inline
def size_of(blocks: Blocks, block: int) -> int:
    return blocks.first_member[block + 1] - blocks.first_member[block]


@inline
def place_in(blocks: Blocks, block: int, state: int) -> int:
    return state if block == blocks.whole else blocks.place_of[np.uint32(state)]


@inline
def find_block(blocks: Blocks, space: Workspace, start: int, end: int) -> int:
    if blocks.whole == 0:
        return 0
    block, differing = blocks.block_of[space.states[start]], 0
    for entry in range(np.uint64(start), np.uint64(end)):
        differing |= blocks.block_of[np.uint32(space.states[entry])] ^ block
    return blocks.whole if differing else block


@inline
def _leader(leaders: Words, state: int) -> int:
    while leaders[state] != state:
        leaders[state] = leaders[leaders[state]]
        state = leaders[state]
    return state


@kernel
def _join_successors(space: Workspace, leaders: Words, order: Words, labels: Words) -> bool:
    """Join the states that one block, action and observation can lead to. Returns whether any
    were apart. `order` lists the states block by block, and `labels` gives their blocks."""
    joined, end = False, space.bottom
    for index in range(len(order)):
        space.states[end], space.weights[end] = order[index], 1.0
        end += 1
        if index + 1 < len(order) and labels[index + 1] == labels[index]:
            continue
        for action in range(space.actions):
            expand(space, space.bottom, end, action)
            for number in range(space.child_count):
                child = space.children[number]
                first = _leader(leaders, as_int(space.states[child.start]))
                for entry in range(child.start, child.end):
                    other = _leader(leaders, as_int(space.states[entry]))
                    joined |= other != first
                    leaders[other] = first
        end = space.bottom
    if not joined:
        return False
    for state in range(len(leaders)):
        leaders[state] = _leader(leaders, state)
    return True


@kernel
def _mean_block_size(space: Workspace, blocks: Blocks) -> float:
    """Over the beliefs one step from the start."""
    total = 0.0
    for root in range(len(space.roots.offsets) - 1):
        load_root(space, root)
        chance, end = space.children[0].mass, keep_child(space, 0, space.bottom)
        for action in range(space.actions):
            expand(space, space.bottom, end, action)
            for number in range(space.child_count):
                child = space.children[number]
                block = find_block(blocks, space, child.start, child.end)
                total += chance * child.mass * size_of(blocks, block)
    return total / space.actions


def _close(space: Workspace, leaders: Words) -> Blocks:
    while True:
        order = np.argsort(leaders, kind="stable")
        if not _join_successors(space, leaders, order, leaders[order]):
            return Blocks.of(np.split(order, np.flatnonzero(np.diff(leaders[order])) + 1))


def find_blocks(space: Workspace) -> Blocks:
    """The better of two splits: the finest, and the finest that keeps each start belief whole."""
    roots, apart, together = space.roots, np.arange(space.size), np.arange(space.size)
    root_of = roots.row_of_entries()
    if len(np.unique(roots.columns)) < len(root_of):
        root_of[:] = 0
    together[roots.columns] = roots.columns[roots.offsets[root_of]]
    splits = [_close(space, together), _close(space, apart)]
    return min(splits, key=lambda blocks: _mean_block_size(space, blocks))
