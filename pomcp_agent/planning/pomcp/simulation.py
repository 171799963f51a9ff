"""The search loop, composed from its parts. docs/planner.md gives each formula and its reason."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from pomcp_agent.belief.weighted_states import locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.native.clock import begin, spend
from pomcp_agent.native.jit import as_bool, as_int, composed_kernel, inline
from pomcp_agent.native.words import address_of, copy_words, hash_words, singles_at
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.pomcp import observation_clustering as clustering
from pomcp_agent.planning.pomcp import tree as trees
from pomcp_agent.planning.pomcp.backup import Backup, build_back_up, record_leaf
from pomcp_agent.planning.pomcp.leaf import Leaf
from pomcp_agent.planning.pomcp.root import begin_search, build_decide, start_value
from pomcp_agent.planning.pomcp.sampling import Sampling
from pomcp_agent.planning.pomcp.selection import Selection, least_visited, rank, set_preferences
from pomcp_agent.planning.pomcp.state import Search, in_units
from pomcp_agent.planning.pomcp.tree import NONE

_MAX_VISITS = 2**31 - 2
_PUBLISH_EVERY = 64  # simulations


class Parts(NamedTuple):
    selection: Selection
    sampling: Sampling
    backup: Backup
    leaf: Leaf


@inline
def _reward(search: Search, edge: int, sampled: float, expected: float) -> float:
    """The guide's mean reward spares an edge's first visits the noise of the sampled one.

    Since it may be wrong, one later visit pays back all that it differed by.
    """
    guide, visits = search.guide, search.tree.edges[edge].visits
    if not guide.has_reward or visits > guide.reward_visits:
        return sampled
    owed = search.reward_errors[edge] if visits else 0.0
    search.reward_errors[edge] = owed + sampled - expected
    return sampled + owed if visits == guide.reward_visits else expected


@inline
def _value_after_step(search: Search, state: int) -> float:
    call = search.call
    if not search.shaped or call.done or not call.steps_left:
        return 0.0
    if call.with_value:
        return call.value
    return singles_at(guides.state_values(search.guide, state, call.steps_left))[0]


@inline
def _child(search: Search, parent: int, action: int, state: int, observation: int) -> int:
    """The node after an action and an observation. It may be new, or NONE if the arena is full."""
    tree = search.tree
    edge, threshold = tree.nodes[parent].edges + action, 0.0
    key = hash_words(observation, search.call.observation_words)
    if search.clusters:
        child, above, branch, threshold = clustering.find_child(
            search, edge, action, state, observation
        )
    else:
        child, above, branch = trees.find_child(tree, edge, key)
    if child == NONE:
        child = trees.new_node(tree, key)
        before, after = trees.memory_of(tree, parent), trees.memory_of(tree, child)
        guides.advance(search.guide, before, action, observation, state, after)
        if child != NONE:
            trees.link_child(tree, edge, above, branch, child)
            if search.clusters:
                clustering.represent(search, child, state, threshold)
    return child


def _build_expand(selection: Selection) -> Callable[[Search, int, int], None]:
    score, prepare, scale = selection.score, selection.prepare, selection.exploration_scale

    def expand(search: Search, index: int, state: int) -> None:
        tree, node = search.tree, search.tree.nodes[index]
        node.edges = trees.new_edges(tree)
        if node.edges == NONE:
            return
        model.find_legal(search.call, state)
        set_preferences(search, index, state)
        for action in range(tree.actions):
            edge = tree.edges[node.edges + action]
            edge.total = edge.visits = edge.samples = edge.child = 0
        prepare(search, index)
        for action in range(tree.actions):
            edge = tree.edges[node.edges + action]
            score(search, node, edge)
            edge.estimate = edge.estimate if search.call.legal[action] else -math.inf
        rank(search, node, scale(search, node))

    return inline(expand)


def _build_simulate(parts: Parts, expand: Callable[..., None]) -> Callable[[Search], None]:
    forced_depth, scale = parts.selection.forced_depth, parts.selection.exploration_scale
    (quantile, before_step), leaf_value = parts.sampling, parts.leaf
    back_up = build_back_up(parts.backup, parts.selection)

    def simulate(search: Search) -> None:
        """One descent. If time runs out on the way, the statistics stay as they were."""
        call, tree, guide = search.call, search.tree, search.guide
        state, observation = address_of(search.state, 0), address_of(search.observation, 0)
        index, depth, limit = tree.root, 0, min(search.max_depth, search.steps_left)
        search.root_variance, forced = trees.variance(tree.nodes[index]), forced_depth(search)
        node = tree.nodes[index]
        action = least_visited(search, node) if forced == 0 else as_int(node.choice)
        turn = search.draws[action]
        search.draws[action] += 1
        origin = state_at(search.support, locate(search.support, quantile(search, turn)))
        first_value = state_value = start_value(search, origin)
        done = False

        while action >= 0:
            edge, memory = node.edges + action, trees.memory_of(tree, index)
            call.steps_left = search.steps_left - depth - 1
            expected = guides.reward(guide, memory, origin, action) if guide.has_reward else 0.0
            gain = before_step(search, turn, depth, origin, action)
            allowed = model.step(call, origin, action, state, observation)
            if spend(search.timer, 1):
                return
            if allowed:
                origin, done, before = state, call.done, state_value
                state_value = _value_after_step(search, state)
                reward = _reward(search, edge, call.reward + gain, expected)
                reward += call.discount * state_value - before
                step = search.path[depth]
                step.node, step.edge, step.reward = index, edge, in_units(search, reward)
                depth += 1
                index = NONE if done else _child(search, index, action, state, observation)
                node = tree.nodes[index]
                if index == NONE or depth >= limit or node.visits == 0:
                    break
                if node.edges == NONE:
                    expand(search, index, state)
                    if node.edges == NONE:
                        break
            elif depth == 0:
                return  # no action is legal in every state of the belief; the next draw may do
            else:
                tree.edges[edge].estimate = -math.inf
                rank(search, node, scale(search, node))
            action = least_visited(search, node) if depth >= forced else as_int(node.choice)

        value = 0.0
        if not done and depth < search.steps_left:
            memory = trees.memory_of(tree, index)
            value = in_units(search, leaf_value(search, memory, state, depth, state_value))
            if search.timer.expired:
                return
        if index != NONE:
            record_leaf(node, value)
        back_up(search, depth, value)
        search.simulations += 1
        search.open_leaves += not done and depth < limit
        search.start_values += first_value
        search.depth, search.last_depth = max(search.depth, depth), depth

    return inline(simulate)


@functools.cache
def build_search(parts: Parts) -> Callable[[Search], None]:
    """A kernel that searches within `search.limits`, and then decides."""
    score, scale, leaf_value = parts.selection.score, parts.selection.exploration_scale, parts.leaf
    expand, decide = _build_expand(parts.selection), build_decide(parts.selection)
    simulate, shrinks = _build_simulate(parts, expand), parts.selection.uses_initial_value

    @inline
    def prepare_root(search: Search) -> None:
        tree, support, state = search.tree, search.support, address_of(search.state, 0)
        root, memory = tree.nodes[tree.root], trees.memory_of(tree, tree.root)
        if root.edges == NONE:
            origin = state_at(support, locate(support, search.quantile))
            expand(search, tree.root, origin)
            if shrinks:
                copy_words(state, origin, support.words)
                value = leaf_value(search, memory, state, 0, start_value(search, origin))
                root.initial_value = in_units(search, value)
        for action in range(tree.actions):
            edge = tree.edges[root.edges + action]
            score(search, root, edge)
            edge.estimate = edge.estimate if support.allowed[action] else -math.inf
        rank(search, root, scale(search, root))

    def search_until(search: Search) -> None:
        limits, timer = search.limits, search.timer
        if not limits.resume:
            begin(timer, limits.deadline)
            begin_search(search)
            prepare_root(search)
        root, last = search.tree.nodes[search.tree.root], False
        while not last:
            last = (
                search.simulations >= limits.simulations
                or timer.expired
                or root.visits >= _MAX_VISITS
            )
            if not last:
                simulate(search)
            if last or (search.result.lock and search.simulations % _PUBLISH_EVERY == 0):
                decide(search, as_bool(last))

    return composed_kernel(search_until, parts)
