"""The search tree, in arrays that are allocated once.

Moving the root only marks the rest of the tree as garbage. Each later allocation takes a little of
it apart, so that no tick pays for a copy or a sweep.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import as_int, inline
from pomcp_agent.native.struct import Indices, Struct, Words, allocate
from pomcp_agent.native.words import address_of

NONE = 0  # index 0 of each array is never handed out
_RECLAIM_TRIES = 64

NODE = np.dtype(
    [
        ("key", "i8"),  # hash of the observation that leads here
        ("total", "f8"),  # visits times the value that the parent has been told
        ("sum", "f8"),  # leaf values, plus each edge's mean times its `samples`
        ("squares", "f8"),  # of the samples' deviations from the mean
        ("best", "f8"),  # the highest estimate of an edge
        ("initial_value", "f4"),  # what the estimates are shrunk toward: at first, the leaf value
        ("samples", "i4"),  # the visits that count toward the mean and variance
        ("choice", "i4"),  # the action that the next visit takes, or -1 if none is legal
        ("visits", "i4"),
        ("edges", "i4"),  # the first of one edge for each action, or NONE for a leaf
        # The children of one edge form a binary trie over the bits of their keys.
        ("left", "i4"),
        ("right", "i4"),
    ],
    align=True,
)
EDGE = np.dtype(
    [
        ("total", "f8"),  # rewards plus discounted totals of the children
        ("estimate", "f4"),  # the mean, perhaps shrunk; -inf if not legal
        ("bonus", "f4"),  # what exploration is multiplied by
        ("preference", "f4"),
        ("visits", "i4"),
        ("samples", "i4"),
        ("child", "i4"),
    ],
    align=True,
)


class Tree(Struct):
    root: int
    actions: int
    memory_words: int
    nodes: Annotated[NDArray[Any], NODE]  # (nodes)
    edges: Annotated[NDArray[Any], EDGE]  # (blocks * actions)
    memories: Words  # (nodes * memory words)
    fresh_node: int  # the first that was never used
    fresh_edge: int
    garbage: Indices  # (nodes): a stack of subtrees to take apart
    garbage_count: int
    free_nodes: Indices  # (nodes)
    free_node_count: int
    free_blocks: Indices  # (blocks)
    free_block_count: int

    def __init__(self, nodes: int, blocks: int, actions: int, memory_words: int) -> None:
        super().__init__(
            actions=actions,
            memory_words=memory_words,
            nodes=allocate(nodes, NODE),
            edges=allocate(1 + blocks * actions, EDGE),
            memories=allocate(nodes * memory_words + 1, np.int64),
            garbage=allocate(nodes, np.int32),
            free_nodes=allocate(nodes, np.int32),
            free_blocks=allocate(blocks, np.int32),
        )


@inline
def memory_of(tree: Tree, node: int) -> int:
    return address_of(tree.memories, node * tree.memory_words)


@inline
def add_sample(node: Any, value: float) -> None:
    """Welford's update: (n x - sum)^2 / (n (n + 1)) is added to the squares."""
    count = float(node.samples)
    node.squares += (count * value - node.sum) ** 2 / (count * (count + 1) or 1.0)
    node.samples += 1
    node.sum += value


@inline
def variance(node: Any) -> float:
    return node.squares / max(node.samples, 1)


@inline
def discard(tree: Tree, node: int) -> None:
    if node != NONE:
        tree.garbage[tree.garbage_count] = node
        tree.garbage_count += 1


@inline
def _reclaim(tree: Tree) -> None:
    tree.garbage_count -= 1
    index = tree.garbage[tree.garbage_count]
    node = tree.nodes[index]
    discard(tree, node.left)
    discard(tree, node.right)
    if node.edges != NONE:
        for edge in range(node.edges, node.edges + tree.actions):
            discard(tree, tree.edges[edge].child)
        tree.free_blocks[tree.free_block_count] = node.edges
        tree.free_block_count += 1
    tree.free_nodes[tree.free_node_count] = index
    tree.free_node_count += 1


@inline
def new_node(tree: Tree, key: int) -> int:
    """A blank leaf, or NONE if the arena is full."""
    if tree.garbage_count and not tree.free_node_count:
        _reclaim(tree)
    if tree.free_node_count:
        tree.free_node_count -= 1
        index = as_int(tree.free_nodes[tree.free_node_count])
    elif tree.fresh_node < len(tree.nodes):
        index = tree.fresh_node
        tree.fresh_node += 1
    else:
        return NONE
    node = tree.nodes[index]
    node.key = key
    node.total = node.sum = node.initial_value = node.squares = 0.0
    node.visits = node.samples = node.edges = node.left = node.right = 0
    return index


@inline
def new_edges(tree: Tree) -> int:
    """The first of a block of edges that the caller must fill in, or NONE if the arena is full."""
    for _ in range(_RECLAIM_TRIES):
        if tree.free_block_count or not tree.garbage_count:
            break
        _reclaim(tree)
    if tree.free_block_count:
        tree.free_block_count -= 1
        return tree.free_blocks[tree.free_block_count]
    if tree.fresh_edge == len(tree.edges):
        return NONE
    tree.fresh_edge += tree.actions
    return tree.fresh_edge - tree.actions


@inline
def clear(tree: Tree) -> None:
    tree.fresh_node = tree.fresh_edge = 1
    tree.garbage_count = tree.free_node_count = tree.free_block_count = 0
    tree.root = new_node(tree, 0)


@inline
def find_child(tree: Tree, edge: int, key: int) -> tuple[int, int, int]:
    """The child with this key or NONE, and the trie node and branch (0 or 1) that lead there."""
    child, above, bits, branch = as_int(tree.edges[edge].child), as_int(NONE), key, 0
    while child != NONE and tree.nodes[child].key != key:
        above, branch, bits = child, bits & 1, bits >> 1
        child = as_int(tree.nodes[above].right if branch else tree.nodes[above].left)
    return child, above, branch


@inline
def link_child(tree: Tree, edge: int, above: int, branch: int, child: int) -> None:
    if above == NONE:
        tree.edges[edge].child = child
    elif branch:
        tree.nodes[above].right = child
    else:
        tree.nodes[above].left = child


@inline
def descend(tree: Tree, action: int, key: int) -> None:
    """Make the subtree after an action and an observation the whole tree."""
    first = tree.nodes[tree.root].edges
    if first == NONE:
        clear(tree)
        return
    child, above, branch = find_child(tree, first + action, key)
    if child == NONE or tree.nodes[child].edges == NONE:
        clear(tree)
        return
    link_child(tree, first + action, above, branch, NONE)
    node = tree.nodes[child]
    discard(tree, node.left)
    discard(tree, node.right)
    discard(tree, tree.root)
    node.left = node.right = NONE
    tree.root = child
