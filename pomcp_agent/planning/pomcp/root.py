"""The root of the tree: reading the decision from it, and moving it past a real step."""

import math
from collections.abc import Callable

from pomcp_agent.belief.weighted_states import locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import draw, scramble
from pomcp_agent.native.words import address_of, copy_words, hash_words, singles_at
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.pomcp import correction, leaf
from pomcp_agent.planning.pomcp import tree as trees
from pomcp_agent.planning.pomcp.selection import UNTRIED, Selection
from pomcp_agent.planning.pomcp.state import Search
from pomcp_agent.planning.protocol import begin_writing, end_writing


@inline
def start_value(search: Search, state: int) -> float:
    if search.guide.has_state_values:
        return singles_at(guides.state_values(search.guide, state, search.steps_left))[0]
    if not search.shaped:
        return 0.0
    search.call.steps_left = search.steps_left
    return model.state_value(search.call, state)


@inline
def begin_search(search: Search) -> None:
    call, remembered = search.call, address_of(search.root_memory, 0)
    search.simulations = search.open_leaves = search.depth = 0
    search.start_values = 0.0
    if search.memory_is_stale and search.guide.has_absorb:
        search.guide.steps_left = search.steps_left
        guides.absorb_belief(search.guide, address_of(search.blank_memory, 0), remembered)
    search.memory_is_stale = False
    memory = trees.memory_of(search.tree, search.tree.root)
    copy_words(memory, remembered, search.guide.memory_words)
    if search.shaped:
        correction.sample_belief(search.correction, call, search.support)
    search.quantile = draw(call.rng)
    search.seed = scramble(call.rng.state)
    search.draws.fill(0)


def build_decide(selection: Selection) -> Callable[[Search, bool], None]:
    merit_of = selection.merit

    def decide(search: Search, wait: bool) -> None:
        """Fill in the result. Without `wait`, not if another thread is reading it."""
        tree, support, result = search.tree, search.support, search.result
        if search.simulations:
            baseline = search.start_values / search.simulations
        else:
            baseline = start_value(search, state_at(support, locate(support, 0.5)))
        if not begin_writing(result, wait):
            return
        unit = 1.0 / search.per_unit if search.per_unit else 0.0
        best, chosen, fallback = (-math.inf, -math.inf), 0, True
        for action in range(tree.actions):
            edge = tree.edges[tree.nodes[tree.root].edges + action]
            visits = result.visits[action] = edge.visits if support.allowed[action] else 0
            result.values[action] = baseline + unit * edge.total / visits if visits else math.nan
            merit = merit_of(edge) if visits else (-UNTRIED, 1.0 * edge.preference)
            if support.allowed[action] and merit > best:
                best, chosen = merit, action
            fallback &= visits == 0
        result.action, result.fallback, result.baseline = chosen, fallback, baseline
        result.simulations, result.depth = search.simulations, search.depth
        end_writing(result)

    return inline(decide)


@kernel
def follow(
    search: Search, action: int, observation: int, keep_subtree: bool, stepped: bool
) -> None:
    """Move past a real step. `observation` is an address, or 0 if none came."""
    result, memory = search.result, address_of(search.root_memory, 0)
    if search.correction.sampled and not result.fallback:
        gain = leaf.expected_gain(search, memory, 0, result.baseline)
        correction.learn(search.correction, result.baseline, gain, result.values[result.action])
    search.correction.sampled = False
    search.memory_is_stale |= not (observation and keep_subtree) or search.guide.always_absorbs
    known = observation != 0 or (search.guide.advances_blind and stepped)
    if known and not (search.memory_is_stale and search.guide.has_absorb):
        state = state_at(search.support, locate(search.support, draw(search.call.rng)))
        guides.advance(search.guide, memory, action, observation, state, memory)
    if observation and keep_subtree and not (search.clusters or search.guide.drifts):
        trees.descend(search.tree, action, hash_words(observation, search.call.observation_words))
    else:
        trees.clear(search.tree)
