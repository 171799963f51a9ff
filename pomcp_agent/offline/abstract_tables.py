"""Tables whose states are those of an abstraction, counted along the walks of a good policy.

The walks decide how the parts left out are weighed: one who waits at a door mostly sees it shut.
"""

import math

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.jit import as_bool, as_int, kernel
from pomcp_agent.native.rng import draw, draw_index
from pomcp_agent.native.struct import Struct, Words, allocate
from pomcp_agent.native.value_index import ValueIndex, candidate, look_up
from pomcp_agent.native.words import address_of, copy_words, mask_words
from pomcp_agent.offline.reachability import START, Tally, count_outcome, new_tally, reachability_of
from pomcp_agent.offline.tabulate import SampledModel
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.enumeration import ValueTable
from pomcp_agent.values.exploration import Explored
from pomcp_agent.values.network import FittedValues, ValueNetwork, evaluate

_WALK, _RANDOM_SHARE = 8, 0.5
_FEWEST_DRAWS, _MOST_DRAWS = 100, 4000  # for each state and action, on average


class _Walker(Struct):
    tally: Tally
    network: ValueNetwork
    mask: Words
    starts: Words  # rows that end with the steps left
    state: Words  # such a row, and room for the next state


@kernel
def _count(walker: _Walker, row: int, after: int) -> None:
    """A step to a state that the abstraction lacks counts as staying."""
    tally, call = walker.tally, walker.tally.call
    mask_words(candidate(tally.states), after, walker.mask)
    if look_up(tally.states, candidate(tally.states)) < 0:
        if row == START:
            return
        mask_words(candidate(tally.states), address_of(walker.state, 0), walker.mask)
    count_outcome(tally, row, as_int(0), as_bool(row != START or call.sees_first), 1.0)


@kernel
def _step(walker: _Walker) -> bool:
    """Count every action, and take a good one. False if the walk ends."""
    tally, call, outputs = walker.tally, walker.tally.call, walker.network.outputs
    state, after = address_of(walker.state, 0), address_of(walker.state, call.state_words + 1)
    mask_words(after, state, walker.mask)
    index = look_up(tally.states, after)
    if index < 0:
        return False
    evaluate(walker.network, state, len(outputs))
    chosen, best, wanders = 0, -math.inf, draw(call.rng) < _RANDOM_SHARE
    for action in range(call.action_count):
        if model.step(call, state, action, after, candidate(tally.observations)):
            tally.legal[index * call.action_count + action] = True
            _count(walker, index * call.action_count + action, after)
            merit = draw(call.rng) if wanders else outputs[1 + action]
            if merit > best:
                chosen, best = action, merit
    seen = candidate(tally.observations)
    allowed = model.step(call, state, as_int(chosen), state, seen)
    return allowed and not call.done


@kernel
def _walk(walker: _Walker, steps: int) -> None:
    tally, call, state = walker.tally, walker.tally.call, address_of(walker.state, 0)
    words, limit = call.state_words + 1, tally.steps + steps
    for row in range(len(walker.starts) // words):
        copy_words(state, address_of(walker.starts, row * words), words)
        _step(walker)
    while tally.steps < limit:
        model.initial(call, state)
        call.done, call.reward, tally.steps = False, 0.0, tally.steps + 1
        if call.sees_first:
            model.initial_observation(call, state, candidate(tally.observations))
        _count(walker, as_int(START), state)
        row = draw_index(call.rng, len(walker.starts) // words)
        copy_words(state, address_of(walker.starts, row * words), words)
        for _ in range(_WALK):
            if not _step(walker):
                break


def _balanced(rows: Words, mask: Words) -> Words:
    """As many rows, with each state of the abstraction about equally often."""
    groups = np.unique(rows[:, :-1] & mask, return_inverse=True, axis=0)[1]
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    turn, group = np.divmod(np.arange(len(rows)), len(sizes))
    return rows[order[(np.cumsum(sizes) - sizes)[group] + turn % sizes[group]]]


def abstract_tables(
    runtime: Runtime, explored: Explored, fitted: FittedValues, table: ValueTable, effort: Effort
) -> SampledModel | None:
    """None if there are too many states for the effort, or too many observations."""
    actions, connection = len(runtime.declaration.actions), Connection(runtime, 4)
    pairs = len(table.states) * actions
    steps = min(_MOST_DRAWS * pairs, effort.model_steps(0.3))
    if steps < _FEWEST_DRAWS * pairs:
        return None
    tally = new_tally(runtime, connection.call, len(table.states), 1 << 62, 2000)
    tally.states = ValueIndex.of(table.states)
    walker = _Walker(
        tally=tally,
        network=fitted.network(actions),
        mask=table.mask,
        starts=_balanced(explored.states, table.mask).ravel(),
        state=allocate(2 * runtime.state.words + 1, "i8"),
    )
    effort.load(_walk, walker, 0)
    connection.run(_walk, walker, steps)
    effort.spend_steps(steps)
    found = reachability_of(tally, steps // pairs, False)
    counted = found.legal.any(axis=1).all() and START in found.outcomes[:, 0]
    if tally.observations.full or tally.outcomes.full or not counted:
        return None
    return SampledModel(runtime, found, table.mask)
