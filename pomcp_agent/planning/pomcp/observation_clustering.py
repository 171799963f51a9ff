"""Children for observations that never repeat.

Each child keeps the state that first led to it, its representative. An observation goes to the
child whose representative explains it best, and starts a new child only if its own state explains
it much better. The tree thus branches as far as the sensor can tell states apart, with no bins.

That alone would never tell a faint reading from a clear one. So a cluster with many visits splits
on a likelihood ratio, log p(o | s_new) - log p(o | s_old) >= t, with the threshold t taken from the
observation at hand. As in progressive widening (Couetoux and others, 2011), the number of clusters
grows without bound, and more slowly than the visits: about as their cube root.
"""

import math

from pomcp_agent.model import call as model
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import as_int, inline
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.words import copy_words, floats_at
from pomcp_agent.planning.pomcp.state import Search
from pomcp_agent.planning.pomcp.tree import NONE, memory_of

_SURPRISE = 1.5  # log odds
_MAX_FIRST_CLUSTERS = 24
_SPLIT_VISITS = 256  # times 4 for each split that an observation has already been tested by
_MAX_TESTS = 12
_LEFT, _RIGHT = range(2)


def words_needed(state_words: int) -> int:
    """After the guide's memory, a node holds its threshold and its representative."""
    return 1 + state_words


@inline
def _threshold_address(search: Search, node: int) -> int:
    return memory_of(search.tree, node) + WORD * search.guide.memory_words


@inline
def _fit(search: Search, node: int, action: int, observation: int) -> float:
    representative_state = _threshold_address(search, node) + WORD
    return model.log_likelihood(search.call, action, representative_state, observation)


@inline
def represent(search: Search, node: int, state: int, threshold: float) -> None:
    address = _threshold_address(search, node)
    floats_at(address)[0] = threshold
    copy_words(address + WORD, state, search.call.state_words)


@inline
def find_child(
    search: Search, edge: int, action: int, state: int, observation: int
) -> tuple[int, int, int, float]:
    """As `tree.find_child`, and the threshold for a new child.

    Siblings form a list along `right`. The list of a cluster's splits begins at its `left`.
    """
    tree, call = search.tree, search.call
    child, last, chosen = as_int(tree.edges[edge].child), as_int(NONE), as_int(NONE)
    best, count = -math.inf, 0
    while child != NONE:
        fit = _fit(search, child, action, observation)
        if fit > best or chosen == NONE:
            best, chosen = fit, child
        last, child, count = child, as_int(tree.nodes[child].right), count + 1
    spend(search.timer, count)
    if chosen == NONE:
        return chosen, last, _RIGHT, 0.0
    own = model.log_likelihood(call, action, state, observation)
    if count < _MAX_FIRST_CLUSTERS and own > best + _SURPRISE:
        return NONE, last, _RIGHT, 0.0

    child, last, branch, tests = as_int(tree.nodes[chosen].left), chosen, _LEFT, 0
    while child != NONE:
        fit, tests = _fit(search, child, action, observation), tests + 1
        if fit - best >= floats_at(_threshold_address(search, child))[0]:
            best, chosen = fit, child
            child, last, branch = as_int(tree.nodes[child].left), child, _LEFT
        else:
            child, last, branch = as_int(tree.nodes[child].right), child, _RIGHT
    spend(search.timer, tests)
    ripe = tests < _MAX_TESTS and tree.nodes[chosen].visits >= _SPLIT_VISITS << 2 * tests
    return NONE if ripe and own != best else chosen, last, branch, own - best
