"""What a node is worth to its parent.

A rule is one function from a node to its value. Each edge holds its rewards plus the discounted
`visits * value` of its children, so it follows their present values and not their past ones.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pomcp_agent.native.jit import inline
from pomcp_agent.planning.pomcp.selection import Selection, rank
from pomcp_agent.planning.pomcp.state import Search
from pomcp_agent.planning.pomcp.tree import NONE, add_sample

_FIRST_MAX_WEIGHT, _HALFWAY_VISITS = 0.5, 100.0
_LEAST_DEVIATION = 4.0  # reward scales


class Backup(NamedTuple):
    value: Callable[[Any], float]
    # An action whose mean lies this many of the root's standard deviations below the best one
    # stays out of the node's mean and variance. So does one that was forced.
    outlier_gap: float = math.inf


@inline
def mean(node: Any) -> float:
    """Monte Carlo backup: each edge then holds the sum of its simulations' returns."""
    return node.sum / node.samples


@inline
def mean_to_max(node: Any) -> float:
    """(1 - w) mean + w max, with w rising from 1/2 to 1 with the visits (after Coulom, 2006)."""
    shortfall = node.best * node.samples - node.sum  # of the mean, times the samples
    fading = (1 - _FIRST_MAX_WEIGHT) * _HALFWAY_VISITS
    return node.best - fading * shortfall / ((node.visits + _HALFWAY_VISITS) * (node.samples or 1))


MEAN = Backup(mean)
MEAN_TO_MAX = Backup(mean_to_max, outlier_gap=4.0)


@inline
def record_leaf(node: Any, value: float) -> None:
    node.visits += 1
    node.total += value
    add_sample(node, value)
    if node.edges == NONE:
        node.initial_value = node.sum / node.samples


@inline
def _record(node: Any, edge: Any, change: float, forced: bool, least: float) -> None:
    """`change` also holds what earlier visits have gained or lost, so none may be left out."""
    total, visits, samples = edge.total, edge.visits, edge.samples
    edge.total, edge.visits = total + change, visits + 1
    node.visits += 1
    if edge.total < least * edge.visits:
        node.sum -= samples * total / max(visits, 1)
        node.samples, edge.samples = node.samples - samples, 0
        return
    edge.samples += not forced
    if forced or samples != visits:
        before, after = float(visits or 1), float(edge.visits)
        change = (edge.samples * edge.total * before - samples * total * after) / (before * after)
    if forced:
        node.sum += change
    else:
        add_sample(node, change)


def build_back_up(backup: Backup, selection: Selection) -> Callable[[Search, int, float], None]:
    value, outlier_gap = backup
    score, revise, exploration_scale = (
        selection.score,
        selection.revise,
        selection.exploration_scale,
    )

    def back_up(search: Search, depth: int, change: float) -> None:
        """Pass the change in each node's total up the path, starting with the leaf's value."""
        tree, discount = search.tree, search.call.discount
        gap = outlier_gap * max(math.sqrt(search.root_variance), _LEAST_DEVIATION)
        for level in range(depth - 1, -1, -1):
            step = search.path[level]
            node, edge = tree.nodes[step.node], tree.edges[step.edge]
            change = step.reward + discount * change
            least = -math.inf if outlier_gap == math.inf else node.best - gap
            _record(node, edge, change, step.edge != node.edges + node.choice, least)
            score(search, node, edge)
            revise(search, node)
            rank(search, node, exploration_scale(search, node))
            total = node.visits * value(node)
            change, node.total = total - node.total, total

    return inline(back_up)
