"""Which action a simulation takes at a node: the highest `estimate + exploration_scale * bonus`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.belief.weighted_states import golden_quantile
from pomcp_agent.native.jit import inline
from pomcp_agent.native.rng import draw, scramble
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.pomcp.state import Search
from pomcp_agent.planning.pomcp.tree import NONE, memory_of

UNTRIED = 1e30
_NO_DEPTH = 1 << 30
_LOGS = np.log(np.arange(2048) + 2.0).astype(np.float32)
_TILT = 1e-3
_LEAST_PREFERENCE = 0.1
_PRIOR_VISITS = 8.0
_MIN_SCALE = 2.0**-20  # where every return is equal, visits still spread evenly
_FIRST_RECENTRING = 64  # visits
_FORCED_EVERY, _FORCED_EVERY_AT_FIRST, _FIRST_VISITS = 8, 32, 2048  # powers of two
_TERMINAL_WEIGHT = 1 / 32


class Selection(NamedTuple):
    score: Callable[[Search, Any, Any], None]  # (search, node, edge): sets `estimate` and `bonus`
    exploration_scale: Callable[[Search, Any], float]  # (search, node)
    prepare: Callable[[Search, int], None]  # (search, node's index), once its edges exist
    revise: Callable[[Search, Any], None]  # (search, node), after each backup through it
    forced_depth: Callable[[Search], int]  # from where this simulation takes `least_visited`
    merit: Callable[[Any], tuple[float, float]]  # (edge): the highest at the root is the decision
    uses_initial_value: bool


@inline
def rank(search: Search, node: Any, exploration_scale: float) -> None:
    """Set the node's `choice` for its next visit, and its `best` estimate.

    Choosing on the way up, where the edges are scanned anyway, leaves a descent nothing to compute.
    """
    tree = search.tree
    first, scale, choice = np.uint64(node.edges), np.float32(exploration_scale), -1
    best = highest = np.float32(-math.inf)
    for action in range(tree.actions):
        edge = tree.edges[first + np.uint64(action)]
        bound = edge.estimate + scale * edge.bonus
        choice = action if bound > highest else choice
        highest = bound if bound > highest else highest
        best = edge.estimate if edge.estimate > best else best
    node.choice, node.best = choice, best


@inline
def least_visited(search: Search, node: Any) -> int:
    """A legal action, or -1. One that has always ended the episode has less to reveal."""
    tree, least, choice = search.tree, math.inf, -1
    for action in range(tree.actions):
        edge = tree.edges[node.edges + action]
        count = edge.visits / (_TERMINAL_WEIGHT if edge.child == NONE else 1.0) - edge.preference
        if count < least and edge.estimate > -math.inf:
            least, choice = count, action
    return choice


@inline
def set_preferences(search: Search, index: int, state: int) -> None:
    """P(a) = 0.1 + 0.9 w(a) / max w, from the guide's weights w, or 1 if all w are 0."""
    tree, guide, legal = search.tree, search.guide, search.call.legal
    if guide.biases:
        guides.find_preferences(guide, memory_of(tree, index), state)
    weights, favourite = guide.preferences, 0.0
    for action in range(tree.actions):
        favourite = max(favourite, weights[action] * legal[action] * guide.biases)
    least = _LEAST_PREFERENCE if favourite else 1.0
    scale = (1 - least) / favourite if favourite else 0.0
    # A slight random tilt breaks ties without favouring the first action.
    offset = draw(search.call.rng)
    for action in range(tree.actions):
        tilt = 1.0 + _TILT * golden_quantile(offset, action)
        edge = tree.edges[tree.nodes[index].edges + action]
        edge.preference = (least + scale * weights[action]) * tilt


@inline
def _log_of_two_more(count: int) -> float:
    return _LOGS[count] if count < len(_LOGS) else math.log(count + 2.0)


@inline
def _leave_as_it_is(search: Search, node: Any) -> None:
    pass


# UCB1 (Auer, Cesa-Bianchi and Fischer, 2002): Q(a) + c sqrt(ln N / n(a)), untried actions first.


@inline
def _ucb1_score(search: Search, node: Any, edge: Any) -> None:
    edge.estimate = edge.total / max(edge.visits, 1)
    edge.bonus = 1.0 / math.sqrt(edge.visits) if edge.visits else UNTRIED * edge.preference


@inline
def _ucb1_scale(search: Search, node: Any) -> float:
    return search.exploration * math.sqrt(_log_of_two_more(max(node.visits - 2, 0)))


@inline
def _add_initial_counts(search: Search, index: int) -> None:
    """N_init and V_init of Silver and Veness (2010)."""
    tree, guide = search.tree, search.guide
    for action in range(tree.actions):
        edge = tree.edges[tree.nodes[index].edges + action]
        edge.visits = edge.samples = guide.prior_visits[action] * search.call.legal[action]
        edge.total = edge.visits * guide.prior_values[action] * search.per_unit


@inline
def _never_forced(search: Search) -> int:
    return _NO_DEPTH


@inline
def _by_value(edge: Any) -> tuple[float, float]:
    return 1.0 * edge.estimate, 0.0


UCB1 = Selection(
    _ucb1_score, _ucb1_scale, _add_initial_counts, _leave_as_it_is, _never_forced, _by_value, False
)


# The default: (W(a) + k V0) / (n(a) + k) + c P(a) sigma sqrt(ln(N + 2) / (n(a) + 1)).
# sigma follows the variance, as in UCB-V (Audibert, Munos and Szepesvari, 2009). UCB-V's second
# term needs the range of the returns; forced exploration takes its place.


@inline
def _shrunk_score(search: Search, node: Any, edge: Any) -> None:
    total = edge.total + _PRIOR_VISITS * node.initial_value
    edge.estimate = total / (edge.visits + _PRIOR_VISITS)
    edge.bonus = edge.preference / np.sqrt(np.float32(edge.visits + 1))


@inline
def _variance_scale(search: Search, node: Any) -> float:
    blended = (node.squares + _PRIOR_VISITS * search.root_variance) / (node.samples + _PRIOR_VISITS)
    return search.exploration * math.sqrt(blended * _log_of_two_more(node.visits)) + _MIN_SCALE


@inline
def _recentre(search: Search, node: Any) -> None:
    """Each time N doubles, the most visited action's mean replaces the leaf value as V0."""
    if node.visits < _FIRST_RECENTRING or node.visits & (node.visits - 1):
        return
    edges, most = search.tree.edges[node.edges : node.edges + search.tree.actions], 0
    for edge in edges:
        if edge.visits > most and edge.estimate > -math.inf:
            most, node.initial_value = edge.visits, edge.total / edge.visits
    for edge in edges:
        if edge.estimate > -math.inf:
            _shrunk_score(search, node, edge)


@inline
def _forced_depth(search: Search) -> int:
    """Some simulations leave the best line, at a depth drawn uniformly along the last one."""
    visits = search.tree.nodes[search.tree.root].visits
    if (visits + 1) & ((_FORCED_EVERY_AT_FIRST if visits < _FIRST_VISITS else _FORCED_EVERY) - 1):
        return _NO_DEPTH
    return (scramble(search.seed + visits) & 0xFFFF) * search.last_depth >> 16


@inline
def _by_visits(edge: Any) -> tuple[float, float]:
    return float(edge.visits), 1.0 * edge.estimate


VARIANCE_UCB = Selection(
    _shrunk_score, _variance_scale, _leave_as_it_is, _recentre, _forced_depth, _by_visits, True
)
