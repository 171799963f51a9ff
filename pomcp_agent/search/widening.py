"""Children for observations that never repeat.

Each child keeps the state that first led to it, its witness. An observation goes to the child whose
witness explains it best, and starts a new child only if its own state explains it much better. The
tree thus branches as far as the sensor can tell states apart, with no bins to tune.
"""

import math

from pomcp_agent.model import call as model
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import as_int, inline
from pomcp_agent.native.layout import WORD
from pomcp_agent.search.state import Search
from pomcp_agent.search.tree import NONE, memory_of

_SURPRISE = 1.5  # log odds
_MAX_CHILDREN = 24


@inline
def witness(search: Search, node: int) -> int:
    return memory_of(search.tree, node) + WORD * search.guide.memory_words


@inline
def find_child(
    search: Search, edge: int, action: int, state: int, observation: int
) -> tuple[int, int, int]:
    """As `tree.find_child`. The children form a list along `right`."""
    tree, call = search.tree, search.call
    child, last, chosen = as_int(tree.edges[edge].child), as_int(NONE), as_int(NONE)
    best, count = -math.inf, 0
    while child != NONE:
        fit = model.log_likelihood(call, action, witness(search, child), observation)
        if fit > best or chosen == NONE:
            best, chosen = fit, child
        last, child, count = child, as_int(tree.nodes[child].right), count + 1
    spend(search.pacer, count)
    if 0 < count < _MAX_CHILDREN and (
        model.log_likelihood(call, action, state, observation) > best + _SURPRISE
    ):
        chosen = NONE
    return chosen, last, 1
