"""POMCP. docs/planner.md explains where the default departs from the textbook, and why."""

import math

import numpy as np

from pomcp_agent.belief.support import locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.native.clock import begin, spend
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.rng import draw, scramble
from pomcp_agent.native.words import address_of, copy_words, hash_words
from pomcp_agent.search import guide as guides
from pomcp_agent.search import leaf, lessons, widening
from pomcp_agent.search import tree as trees
from pomcp_agent.search.state import STATE_VALUE, Search
from pomcp_agent.search.tree import NONE

_GOLDEN = 0.6180339887498949
_ROUNDING = 1.5 * 2.0**16
_MIN_SCALE = 2.0**-20  # where every return is equal, visits still spread evenly
_UNTRIED = 1e30
_MAX_VISITS = 2**31 - 2
_TILT = 1e-3
_MATURITY = 100.0  # visits, after which a node has gone half the rest of the way to its best action
_PUBLISHING = 64  # simulations
_LOGS = np.log(np.arange(2048) + 2.0).astype(np.float32)


@inline
def _in_units(search: Search, amount: float) -> float:
    """Rounding to 2^-36 of the largest reward makes decisions independent of the reward's scale."""
    if search.per_unit == 0.0:
        if amount == 0.0:
            return 0.0
        search.per_unit = 1.0 / abs(amount)
    return amount * search.per_unit + _ROUNDING - _ROUNDING


@inline
def _fraction(number: float) -> float:
    return number - np.floor(number)


@inline
def _refresh(search: Search, index: int, prior: float) -> None:
    edge = search.tree.edges[index]
    if search.textbook:
        edge.estimate = edge.total / max(edge.visits, 1)
        edge.bonus = 1.0 / math.sqrt(edge.visits) if edge.visits else _UNTRIED
    else:
        edge.estimate = (edge.total + search.shrink * prior) / (edge.visits + search.shrink)
        edge.bonus = edge.preference / math.sqrt(edge.visits + 1.0)


@inline
def _spread(search: Search, index: int) -> float:
    """The variance of the values that have been backed up to a node."""
    node = search.tree.nodes[index]
    share = 1.0 / max(node.visits, 1)
    return max(node.squares * share - (node.sum * share) ** 2, 0.0)


@inline
def _boldness(search: Search, index: int) -> float:
    visits = search.tree.nodes[index].visits
    growth = _LOGS[visits] if visits < len(_LOGS) else math.log(visits + 2.0)
    if search.textbook:
        return search.exploration * math.sqrt(growth)
    trust = visits / (visits + 8.0)
    variance = search.scale + trust * (_spread(search, index) - search.scale)
    return search.exploration * math.sqrt(variance * growth) + _MIN_SCALE


@inline
def _rank(search: Search, index: int) -> float:
    """Choose the action with the highest upper bound for the next visit. Returns the best estimate.

    Choosing on the way up, where the edges are scanned anyway, leaves a descent nothing to compute.
    """
    tree, boldness = search.tree, _boldness(search, index)
    node = tree.nodes[index]
    first, best, highest, choice = np.uint64(node.edges), -math.inf, -math.inf, -1
    for action in range(tree.actions):
        edge = tree.edges[first + np.uint64(action)]
        bound = edge.estimate + boldness * edge.bonus
        choice = action if bound > highest else choice
        highest = bound if bound > highest else highest
        best = edge.estimate if edge.estimate > best else best
    node.choice = choice
    return best


@inline
def _expand(search: Search, index: int, state: int) -> None:
    tree = search.tree
    node, first = tree.nodes[index], trees.new_edges(tree)
    if first == NONE:
        return
    node.edges = first
    model.find_legal(search.call, state)
    legal = search.call.legal
    if search.guide.biases:
        guides.find_preferences(search.guide, trees.memory_of(tree, index), state)
    weights = search.guide.preferences
    favourite = 0.0
    for action in range(tree.actions):
        favourite = max(favourite, weights[action] * legal[action] * search.guide.biases)
    least, scale = (0.1, 0.9 / favourite) if favourite else (1.0, 0.0)
    untried = _UNTRIED if search.textbook else 1.0
    # A slight random tilt breaks ties without favouring the first action.
    offset = draw(search.call.rng)
    for action in range(tree.actions):
        edge = tree.edges[first + action]
        edge.total = edge.visits = edge.child = 0
        tilt = 1.0 + _TILT * _fraction(offset + action * _GOLDEN)
        edge.preference = (least + scale * weights[action]) * tilt
        edge.estimate = node.prior if legal[action] else -math.inf
        edge.bonus = edge.preference * untried
        if search.textbook and legal[action] and search.guide.prior_visits[action]:
            edge.visits = search.guide.prior_visits[action]
            edge.total = edge.visits * search.guide.prior_values[action] * search.per_unit
            _refresh(search, first + action, 0.0)
    _rank(search, index)


@inline
def _back_up(search: Search, depth: int, change: float) -> None:
    """Pass up the change in each node's total, so that parents follow their children's values."""
    tree, discount = search.tree, search.call.discount
    for level in range(depth - 1, -1, -1):
        stride = search.path[level]
        node, edge = tree.nodes[stride.node], tree.edges[stride.edge]
        change = stride.reward + discount * change
        edge.total += change
        edge.visits += 1
        _refresh(search, stride.edge, node.prior)
        node.visits += 1
        node.sum += change
        node.squares += change * change
        greed = search.greed and 1 - (1 - search.greed) * _MATURITY / (node.visits + _MATURITY)
        total = node.sum + greed * (_rank(search, stride.node) * node.visits - node.sum)
        change, node.total = total - node.total, total


@inline
def _record_leaf(search: Search, index: int, value: float) -> None:
    node = search.tree.nodes[index]
    node.visits += 1
    node.total += value
    node.sum += value
    node.squares += value * value
    if node.edges == NONE:
        node.prior = node.sum / node.visits


@inline
def _start_value(search: Search, state: int) -> float:
    if not search.call.with_value:
        return 0.0
    search.call.steps_left = search.steps_left
    return model.state_value(search.call, state)


@inline
def _simulate(search: Search) -> None:
    """One descent. If time runs out on the way, the statistics stay as they were."""
    call, tree, pacer = search.call, search.tree, search.pacer
    state, observation = address_of(search.state, 0), address_of(search.observation, 0)
    index, depth, limit = tree.root, 0, min(search.max_depth, search.steps_left)
    search.scale = _spread(search, index)
    action = as_int(tree.nodes[index].choice)

    turn = search.draws[action]
    search.draws[action] += 1
    quantile = draw(call.rng) if search.textbook else _fraction(search.quantile + turn * _GOLDEN)
    origin = state_at(search.support, locate(search.support, quantile))
    start_value = state_value = _start_value(search, origin)

    while True:
        edge = tree.nodes[index].edges + action
        call.steps_left = search.steps_left - depth - 1
        expected = guides.reward(search.guide, trees.memory_of(tree, index), origin, action)
        if not search.textbook:
            call.rng.state = scramble(search.seed + (turn << 8) + depth)
        allowed = model.step(call, origin, action, state, observation)
        if spend(pacer, 1):
            return
        if allowed:
            origin, before = state, state_value
            state_value = (
                call.value if call.with_value and not call.done and call.steps_left else 0.0
            )
            stride = search.path[depth]
            stride.node, stride.edge = index, edge
            reward = expected if search.guide.has_reward else call.reward
            stride.reward = _in_units(search, reward + call.discount * state_value - before)
            depth += 1
            if call.done:
                index = NONE
                break
            key = hash_words(observation, call.observation_words)
            if search.by_likelihood:
                child, above, branch = widening.find_child(search, edge, action, state, observation)
            else:
                child, above, branch = trees.find_child(tree, edge, key)
            if child == NONE:
                child = trees.new_node(tree, key)
                memory = trees.memory_of(tree, child)
                guides.advance(
                    search.guide, trees.memory_of(tree, index), action, observation, state, memory
                )
                if child != NONE:
                    trees.link_child(tree, edge, above, branch, child)
                    if search.by_likelihood:
                        copy_words(widening.witness(search, child), state, call.state_words)
            index = child
            if index == NONE or depth >= limit or tree.nodes[index].visits == 0:
                break
            if tree.nodes[index].edges == NONE:
                _expand(search, index, state)
                if tree.nodes[index].edges == NONE:
                    break
        elif depth == 0:
            return  # no action is legal in every state of the belief; the next draw may do
        else:
            tree.edges[edge].estimate = -math.inf
            _rank(search, index)
        action = as_int(tree.nodes[index].choice)
        if action < 0:
            break

    value = 0.0
    if not (allowed and call.done):
        memory = trees.memory_of(tree, index)
        value = _in_units(search, leaf.estimate(search, memory, state, depth, state_value))
        if pacer.expired:
            return
        if index != NONE:
            _record_leaf(search, index, value)
    _back_up(search, depth, value)
    search.simulations += 1
    search.start_values += start_value
    search.depth = max(search.depth, depth)


@inline
def _prepare_root(search: Search) -> None:
    call, tree, support = search.call, search.tree, search.support
    root, state = tree.nodes[tree.root], address_of(search.state, 0)
    memory = trees.memory_of(tree, tree.root)
    remembered = address_of(search.root_memory, 0)
    if search.memory_is_stale and search.guide.has_absorb:
        search.guide.steps_left = search.steps_left
        guides.absorb_belief(search.guide, address_of(search.blank_memory, 0), remembered)
    search.memory_is_stale = False
    copy_words(memory, remembered, search.guide.memory_words)
    if search.leaf == STATE_VALUE:
        lessons.mark(search.lessons, call, support)
    search.quantile = draw(call.rng)
    search.seed = scramble(call.rng.state)
    search.draws.fill(0)
    if root.edges == NONE:
        origin = state_at(support, locate(support, search.quantile))
        _expand(search, tree.root, origin)
        if not search.textbook:
            copy_words(state, origin, support.words)
            value = leaf.estimate(search, memory, state, 0, _start_value(search, origin))
            root.prior = _in_units(search, value)
    for action in range(tree.actions):
        _refresh(search, root.edges + action, root.prior)
        if not support.allowed[action]:
            tree.edges[root.edges + action].estimate = -math.inf
    _rank(search, tree.root)


@inline
def _decide(search: Search) -> None:
    tree, support = search.tree, search.support
    first = tree.nodes[tree.root].edges
    unit = 1.0 / search.per_unit if search.per_unit else 0.0
    if search.simulations:
        search.baseline = search.start_values / search.simulations
    else:
        search.baseline = _start_value(search, state_at(support, locate(support, 0.5)))
    best, chosen, fallback = (-math.inf, -math.inf), 0, True
    for action in range(tree.actions):
        edge = tree.edges[first + action]
        visits = edge.visits if support.allowed[action] else 0
        search.visits[action] = visits
        search.values[action] = search.baseline + unit * edge.total / visits if visits else math.nan
        if not support.allowed[action]:
            continue
        if not visits:
            merit = (-_UNTRIED, 1.0 * edge.preference)
        elif search.textbook:
            merit = (edge.estimate, 0.0)
        else:
            merit = (float(visits), edge.estimate)
        if merit > best:
            best, chosen = merit, action
        fallback &= visits == 0
    search.action, search.fallback = chosen, fallback


@kernel
def search_until(search: Search, simulations: int, deadline: int, resume: bool) -> None:
    """Search until `search.simulations` reaches the count or the deadline nears, then decide."""
    if not resume:
        begin(search.pacer, deadline)
        search.simulations = search.depth = 0
        search.start_values = 0.0
        _prepare_root(search)
    root = search.tree.nodes[search.tree.root]
    while (
        search.simulations < simulations and not search.pacer.expired and root.visits < _MAX_VISITS
    ):
        _simulate(search)
        if search.publishing and search.simulations % _PUBLISHING == 0:
            _decide(search)
    _decide(search)


@kernel
def follow(
    search: Search, action: int, observation: int, keep_subtree: bool, stepped: bool
) -> None:
    """Move past a real step. `observation` is an address, or 0 if none came."""
    if search.lessons.marked and not search.fallback:
        gain = leaf.expected_gain(search, address_of(search.root_memory, 0), 0, search.baseline)
        lessons.learn(search.lessons, search.baseline, gain, search.values[search.action])
    search.lessons.marked = False
    search.memory_is_stale |= not (observation and keep_subtree) or search.guide.always_absorbs
    known = observation != 0 or (search.guide.advances_blind and stepped)
    if known and not (search.memory_is_stale and search.guide.has_absorb):
        memory = address_of(search.root_memory, 0)
        state = state_at(search.support, locate(search.support, draw(search.call.rng)))
        guides.advance(search.guide, memory, action, observation, state, memory)
    if observation and keep_subtree and not (search.by_likelihood or search.guide.drifts):
        trees.descend(search.tree, action, hash_words(observation, search.call.observation_words))
    else:
        trees.clear(search.tree)
