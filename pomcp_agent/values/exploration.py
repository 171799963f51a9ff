"""Finds states far and wide, by walking on from those that showed something new.

Restarting from novel states, as in Go-Explore (Ecoffet and others, 2021), means that a far and
sparse reward needs no luck.
"""

import math
from typing import NamedTuple

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import now
from pomcp_agent.native.flat import are_real, numbers_in, numbers_of
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.novelty import Novelty, is_new
from pomcp_agent.native.rng import draw, draw_index
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.native.words import address_of, copy_words, number_at, same_words
from pomcp_agent.values.effort import Effort

_MOST_STATES, _MOST_BYTES, _MOST_PAID = 32_768, 32 << 20, 1024
_SEEN = 1 << 22
_NUMBER_NS, _LEAST_NS = 15, 20_000_000
_SUCCESSORS, _OFTEN = 16_384, 0.1
_WALK, _FIRST_STEPS, _STEPS = 24, 20_000, 400_000
_ORDINARY = 1 / 64  # of the states met, are kept though nothing in them is new


class Explored(NamedTuple):
    """Each state is a row of its words, and then the steps left of its episode."""

    states: Words
    successors: Words  # of the first states, after a random action, with no steps left
    paid: Words  # those from which a step gave about the highest reward
    reward_scale: float
    observations_repeat: bool  # one step from one state mostly gives one of a few
    step_sizes: Floats  # how far each real number of a state moves, when it does; 1 for others


class _Explorer(Struct):
    call: Call
    episode_steps: int
    novelty: Novelty
    states: Words
    count: int
    paid: Words
    paid_count: int
    lowest: float
    highest: float
    moves: Floats  # (2 * numbers): the sum of each one's changes, and their count
    scratch: Words  # two rows, and an observation
    observation: Words


@inline
def _keep(explorer: _Explorer, rows: Words, count: int, state: int) -> None:
    words = explorer.call.state_words + 1
    room = len(rows) // words
    row = count if count < room else draw_index(explorer.call.rng, room)
    copy_words(address_of(rows, row * words), state, words)


@kernel
def _walk(explorer: _Explorer, steps: int, restarts: bool, deadline: int) -> int:
    """Each walk repeats its action with a chance of its own. Returns the steps not taken."""
    call, rng, scratch = explorer.call, explorer.call.rng, explorer.scratch
    words, room = call.state_words + 1, len(explorer.states) // (call.state_words + 1)
    state, after, novelty = address_of(scratch, 0), address_of(scratch, words), explorer.novelty
    while steps > 0 and now() < deadline:
        length, repeating, action = _WALK, 1 - 0.5 ** (4 * draw(rng)), -1
        if restarts and draw(rng) < 0.9:
            row = int(min(explorer.count, room) * math.sqrt(draw(rng)))
            copy_words(state, address_of(explorer.states, row * words), words)
        else:
            model.initial(call, state)
            scratch[words - 1] = explorer.episode_steps
            length = _WALK if restarts else min(explorer.episode_steps, 4 * _WALK)
            _keep(explorer, explorer.states, explorer.count, state)
            explorer.count += 1
        for _ in range(length):
            steps -= 1
            if action < 0 or draw(rng) > repeating:
                action = draw_index(rng, call.action_count)
            if not model.step(call, state, action, after, address_of(scratch, 2 * words)):
                action = -1
                continue
            explorer.lowest = min(explorer.lowest, call.reward)
            if call.reward > explorer.highest + 0.2 * (explorer.highest - explorer.lowest):
                explorer.paid_count = 0
            explorer.highest = max(explorer.highest, call.reward)
            if call.reward >= explorer.highest - 0.2 * (explorer.highest - explorer.lowest):
                _keep(explorer, explorer.paid, explorer.paid_count, state)
                explorer.paid_count += 1
            scratch[2 * words - 1] = scratch[words - 1] - 1
            if call.done or scratch[2 * words - 1] == 0:
                break
            for place in range(0 if restarts else len(novelty.offsets)):
                offset, kind = novelty.offsets[place], as_int(novelty.kinds[place])
                change = abs(number_at(after + offset, kind) - number_at(state + offset, kind))
                if 0 < change < math.inf:
                    explorer.moves[2 * place] += change
                    explorer.moves[2 * place + 1] += 1
            copy_words(state, after, words)
            if (restarts and is_new(novelty, state)) or draw(rng) < _ORDINARY:
                _keep(explorer, explorer.states, explorer.count, state)
                explorer.count += 1
    return steps


@kernel
def _step_twice(explorer: _Explorer, successors: Words, states: int) -> float:
    """Returns the chance that the same step from the same state gives the same observation."""
    call, words, repeats, trials = explorer.call, explorer.call.state_words, 0, 0
    first, second = address_of(explorer.scratch, 0), address_of(explorer.observation, 0)
    for row in range(states):
        state, after = (
            address_of(explorer.states, row * (words + 1)),
            address_of(successors, row * words),
        )
        action = draw_index(call.rng, call.action_count)
        allowed = model.step(call, state, action, after, first)
        if allowed:
            model.step(call, state, action, after, second)
            repeats += same_words(first, second, call.observation_words)
            trials += 1
        if call.done or not allowed:
            copy_words(after, state, words)
    return repeats / max(trials, 1)


def explore(runtime: Runtime, effort: Effort, share: float) -> Explored:
    connection, words = Connection(runtime, 2), runtime.state.words + 1
    count = len(numbers_in(runtime.state))
    novelty = Novelty(runtime.state, np.ones(count), _SEEN)
    room = min(_MOST_STATES, _MOST_BYTES // (8 * words))
    declaration = runtime.declaration
    explorer = _Explorer(
        call=connection.call,
        episode_steps=declaration.horizon or declaration.episode_steps,
        novelty=novelty,
        states=np.zeros(room * words, np.int64),
        paid=np.zeros(min(_MOST_PAID, room) * words, np.int64),
        lowest=math.inf,
        highest=-1e300,
        moves=np.zeros(2 * count),
        scratch=np.zeros(2 * words + runtime.observation.words + 1, np.int64),
        observation=np.zeros(runtime.observation.words + 1, np.int64),
    )
    effort.load(_walk, explorer, 0, False, 0)
    effort.load(_step_twice, explorer, explorer.paid, 0)
    cost = effort.step_ns + _NUMBER_NS * count

    def walk(steps: int, restarts: bool, share: float) -> Words:
        steps = int(min(steps, effort.model_steps(share) * effort.step_ns / cost)) + 1
        deadline = max(effort.deadline_for(4 * share), now() + _LEAST_NS)
        steps -= connection.run(_walk, explorer, steps, restarts, deadline)
        effort.check_deadline(deadline)
        effort.spend(steps * cost)
        return explorer.states.reshape(room, words)[: explorer.count]

    numbers = numbers_of(runtime.state, walk(_FIRST_STEPS, False, share / 5)[:, :-1].copy())
    moved, moves = explorer.moves.reshape(-1, 2).T
    spreads = np.nan_to_num(numbers, posinf=0, neginf=0).std(axis=0)
    real, step_sizes = are_real(runtime.state), moved / np.maximum(moves, 1)
    sizes = np.where(moves > 0, np.maximum(2 * step_sizes, spreads / 16), spreads / 4)
    novelty.cell_sizes[:] = np.where(real & (sizes > 0), sizes, 1.0)
    states = walk(_STEPS, True, share * 4 / 5)
    paid = explorer.paid.reshape(-1, words)[: explorer.paid_count]
    scale = max(explorer.highest, 0.0) or max(-explorer.lowest, 0.0) or 1.0
    step_sizes = np.where(real & (step_sizes > 0), step_sizes, 1.0)
    states[:] = states[np.random.default_rng(0).permutation(len(states))]
    trials = min(_SUCCESSORS, effort.model_steps(share / 4) + 1, len(states))
    successors = np.zeros((trials, words - 1), np.int64)
    repeats = connection.run(_step_twice, explorer, successors.ravel(), trials) > _OFTEN
    effort.spend_steps(2 * trials)
    repeats &= runtime.observation.discrete
    return Explored(
        states, successors, paid if len(paid) else states[:1], scale, repeats, step_sizes
    )
