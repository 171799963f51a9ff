"""Exact values, where the reachable states can be listed. Observations play no part."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model import call as model
from pomcp_agent.model import rare_draws as rares
from pomcp_agent.model.call import Call
from pomcp_agent.model.even_draws import EVEN_DRAWS, spread_draws
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import now
from pomcp_agent.native.flat import are_real, numbers_of
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Floats, Indices, Singles, Struct, Words
from pomcp_agent.native.value_index import ValueIndex, candidate, enter, look_up
from pomcp_agent.native.words import address_of, mask_words, same_words, words_at
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.exploration import Explored

MAX_BYTES = 400 << 20
_FIRST_DRAWS, _MOST_DRAWS = 4, 1024
_SURE, _CHECK_EVERY = 4096, 64  # agreeing draws, after which most states get only one for an action
_PRECISION = 1e-4  # of the range of the values
_ENTRY_NS = 3  # in a sweep
_LOOKUP_COST = 1.3  # of a step whose next state is looked up, over a plain one
_SAMPLED, _MOST_STARTS, _OVERESTIMATE = 4096, 200_000, 4
NO_MASK = np.zeros(0, np.int64)


class ValueTable(NamedTuple):
    states: Words  # (states, words); with a horizon, the last word is the steps left
    values: Singles  # (states, 1 + actions): V, and then each Q - V; -inf where illegal
    mask: Words = NO_MASK  # unless it is empty, the only bits of a state that count
    exact: bool = True


class _Graph(Struct):
    call: Call
    rare: rares.RareDraws
    states: ValueIndex
    mask: Words  # unless it is empty, the bits of a state that are kept
    horizon: int  # 0 if there is none
    draws: int
    steps: int
    rows: int  # that are done, one for each state and action
    reward: float  # of the row being filled
    ends: Indices  # (rows + 1): of each row's entries
    rewards: Singles  # (rows): -inf where illegal
    targets: Indices  # (entries)
    chances: Singles  # (entries)
    agreements: Words  # (actions): -1 once outcomes have differed
    tape: Words  # (EVEN_DRAWS)
    observation: Words


@inline
def _add_outcome(graph: _Graph, index: int, chance: float) -> None:
    """Of the step just taken from a state, into the row being filled."""
    call, states, row = graph.call, graph.states, graph.rows
    origin, after = address_of(states.states, index * states.words), candidate(states)
    steps_left = words_at(origin)[call.state_words] - 1 if graph.horizon else 1
    graph.reward += chance * call.reward
    if call.done or not steps_left:
        return
    if graph.horizon:
        words_at(after)[call.state_words] = steps_left
    mask_words(after, after, graph.mask)
    target = index if same_words(after, origin, states.words) else enter(states)
    entry, end = graph.ends[row], graph.ends[row + 1]
    while entry < end and graph.targets[entry] != target:
        entry += 1
    if entry == end:
        graph.targets[end], graph.chances[end], graph.ends[row + 1] = target, 0.0, end + 1
    graph.chances[entry] += chance


@kernel
def _add_rare_outcomes(graph: _Graph, index: int, action: int) -> None:
    rare, states = graph.rare, graph.states
    origin, seen = address_of(states.states, index * states.words), address_of(graph.observation, 0)
    for span in range(rare.firsts[action], rare.firsts[action + 1]):
        for turn in range(_FIRST_DRAWS):
            seed = scramble(graph.rows * _FIRST_DRAWS + turn)
            pieces = rares.split_range(rare, span, origin, seed)
            for piece in range(pieces):
                chance = rares.force_piece(rare, span, seed, piece)
                model.step(graph.call, origin, action, candidate(states), seen)
                _add_outcome(graph, index, chance / _FIRST_DRAWS)
            graph.steps += 3 if pieces == 1 else 20 * pieces


@inline
def _fill_row(graph: _Graph, index: int, action: int) -> None:
    call, states, row = graph.call, graph.states, graph.rows
    origin, first = address_of(states.states, index * states.words), graph.ends[row]
    sure = graph.agreements[action] >= _SURE and index % _CHECK_EVERY != 0
    risky, draws = rares.has_ranges(graph.rare, action), 1 if sure else graph.draws
    graph.ends[row + 1], graph.reward, turn, last = first, 0.0, 0, 0.0
    while turn < draws:
        spread_draws(call.rng, graph.tape, index << 3, turn)
        if risky:
            rares.avoid_ranges(graph.rare, action)
        turn += 1
        if not model.step(
            call, origin, action, candidate(states), address_of(graph.observation, 0)
        ):
            graph.reward, risky = -math.inf, False
            break
        draws = 1 if call.rng.taped == EVEN_DRAWS else draws
        _add_outcome(graph, index, 1.0)
        if turn > 1 and graph.agreements[action] >= 0:
            alike = graph.ends[row + 1] == first or graph.chances[first] == turn
            same = alike and call.reward == last
            graph.agreements[action] = graph.agreements[action] + 1 if same else -1
        last = call.reward
    share = rares.ordinary_chance(graph.rare, action) / turn
    for entry in range(first, graph.ends[row + 1]):
        graph.chances[entry] *= share
    graph.reward *= share
    if risky:
        _add_rare_outcomes(graph, index, action)
    graph.rewards[row], graph.rows = graph.reward, row + 1
    graph.steps, call.rng.taped = graph.steps + turn, 0


@kernel
def _draw_starts(graph: _Graph, most_steps: int) -> None:
    while graph.steps < min(max(16 * graph.states.count, 256), most_steps):
        model.initial(graph.call, candidate(graph.states))
        mask_words(candidate(graph.states), candidate(graph.states), graph.mask)
        if graph.horizon:
            words_at(candidate(graph.states))[graph.call.state_words] = graph.horizon
        enter(graph.states)
        graph.steps += 1


@kernel
def _explore(graph: _Graph, most_steps: int, deadline: int) -> bool:
    """Breadth first. False if it runs out of room, steps or time."""
    actions = graph.call.action_count
    while graph.rows < graph.states.count * actions:
        needed = actions * graph.draws + len(graph.rare.ranges) * _FIRST_DRAWS * rares.MOST_PIECES
        full = graph.states.full or graph.ends[graph.rows] + needed > len(graph.targets)
        if full or graph.steps > most_steps or now() > deadline:
            return False
        index = graph.rows // actions
        for action in range(actions):
            _fill_row(graph, index, action)
    return True


@kernel
def _sweep(graph: _Graph, values: Floats, table: Singles, discount: float) -> float:
    """Gauss-Seidel, from the deepest states back, with each loop on a state solved at once.

    Returns the largest change. `table` is filled in unless it is empty.
    """
    actions, change = graph.call.action_count, 0.0
    for index in range(graph.states.count - 1, -1, -1):
        best = -math.inf
        for action in range(actions):
            row, onward, staying = index * actions + action, 0.0, 0.0
            for entry in range(graph.ends[row], graph.ends[row + 1]):
                target, chance = graph.targets[entry], graph.chances[entry]
                onward += chance * values[target] if target != index else 0.0
                staying += chance if target == index else 0.0
            total = graph.rewards[row] + discount * onward
            best = max(best, total / (1.0 - discount * staying) if staying else total)
            if len(table):
                total += (discount * staying - 1.0) * values[index]
                table[index * (actions + 1) + 1 + action] = total
        if len(table):
            table[index * (actions + 1)] = values[index]
        elif best > -math.inf:
            change, values[index] = max(change, abs(best - values[index])), best
    return change


def _solve(graph: _Graph, effort: Effort) -> Singles:
    count, discount = graph.states.count, graph.call.discount
    values, nothing = np.zeros(count), np.zeros(0, np.float32)
    cost = (graph.rows + int(graph.ends[graph.rows])) * _ENTRY_NS + 10_000
    done = effort.stage(0.7)
    while True:
        change = _sweep(graph, values, nothing, discount)
        effort.spend(cost)
        if change <= _PRECISION * (1 - discount) * 10 * np.abs(values).max() or done() >= 1:
            break
    table = np.zeros((count, 1 + graph.call.action_count), np.float32)
    _sweep(graph, values, table.ravel(), discount)
    return table


def _might_be_listed(runtime: Runtime, explored: Explored) -> bool:
    """Not if a real number takes a new value in most states."""
    numbers = numbers_of(runtime.state, explored.states[-_SAMPLED:, :-1].copy())
    columns = numbers[:, are_real(runtime.state)].T
    return all(len(np.unique(column)) < max(len(column) / 2, 256) for column in columns)


@kernel
def _count_listed(states: ValueIndex, rows: Words, width: int) -> int:
    listed = 0
    for first in range(0, len(rows), width):
        listed += look_up(states, address_of(rows, first)) >= 0
    return listed


def enumerate_values(
    runtime: Runtime,
    explored: Explored,
    ranges: NDArray[Any],
    effort: Effort,
    mask: Words = NO_MASK,
) -> ValueTable | None:
    """None if the states do not fit in memory, or cannot be listed with part of the effort."""
    if len(mask):
        explored = explored._replace(states=explored.states & np.append(mask, -1))
    if not _might_be_listed(runtime, explored):
        return None
    declaration, connection = runtime.declaration, Connection(runtime, 1)
    capacity = MAX_BYTES // (8 * runtime.state.words + 28 * len(declaration.actions) + 48)
    actions, horizon = len(declaration.actions), declaration.horizon or 0
    entries = max(2 * capacity * actions, 1 << 22)
    graph = _Graph(
        call=connection.call,
        rare=rares.RareDraws(connection.call, ranges),
        states=ValueIndex(capacity, runtime.state.words + bool(horizon)),
        mask=mask,
        horizon=horizon,
        draws=_FIRST_DRAWS,
        ends=np.zeros((capacity + 1) * actions + 1, np.int32),
        rewards=np.zeros((capacity + 1) * actions, np.float32),
        targets=np.zeros(entries, np.int32),
        chances=np.zeros(entries, np.float32),
        agreements=np.zeros(actions, np.int64),
        tape=np.zeros(EVEN_DRAWS, np.int64),
        observation=np.zeros(runtime.observation.words + 1, np.int64),
    )
    effort.load(_draw_starts, graph, 0)
    effort.load(_explore, graph, 0, 0)
    effort.load(_sweep, graph, np.zeros(0), np.zeros(0, np.float32), 0.0)

    effort.load(_count_listed, graph.states, (met := explored.states[:_SAMPLED]).ravel(), 0)

    def list_states(share: float, trial: float) -> bool:
        """After the `trial` share, it goes on only while the states found are within its reach."""
        most, deadline = effort.model_steps(share / _LOOKUP_COST), effort.deadline_for(1.5 * share)
        limit, listed = int(trial * most), False
        while not listed and limit <= most:
            before = graph.steps
            listed = connection.run(_explore, graph, limit, deadline)
            effort.spend_steps(int(_LOOKUP_COST * (graph.steps - before)))
            needed = graph.steps * graph.states.count * actions / max(graph.rows, 1)
            # Capture and recapture. Deep states are listed late, so it errs on the large side.
            caught = _count_listed(graph.states, met.ravel(), met.shape[1]) + 1
            total = graph.states.count * len(met) / caught if graph.steps > most / 10 else 0
            if graph.steps <= limit or needed > most or total > _OVERESTIMATE * capacity:
                break
            limit = graph.steps + most // 16
        effort.check_deadline(deadline)
        return bool(listed)

    connection.run(_draw_starts, graph, min(effort.model_steps(0.01), _MOST_STARTS))
    effort.spend_steps(graph.steps)
    if not list_states(0.5, 1 / 64):
        return None
    # Now that the size is known, draw as often as is affordable.
    room = min(effort.model_steps(0.3 / _LOOKUP_COST), 4_000_000) // graph.steps
    room = min(room, entries // (int(graph.ends[graph.rows]) + 1) // 2)
    if room >= 2 and (graph.agreements < _SURE).any():
        graph.draws = min(_FIRST_DRAWS << room.bit_length() - 1, _MOST_DRAWS)
        graph.rows = graph.steps = 0
        if not list_states(0.6, 1 / 4):
            return None
    return ValueTable(graph.states.rows(), _solve(graph, effort), mask)
