"""Exact values for a model whose states are too many only because of numbers that do not matter.

A record of what was visited, or a score, may have no effect on rewards or on the rest of the state.
Setting it to 0 merges states that have the same value (Givan, Dean and Greig, 2003).
"""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import ModelError
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Singles, Words
from pomcp_agent.native.value_index import ValueIndex, candidate, look_up
from pomcp_agent.native.words import address_of, mask_words, same_words
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.enumeration import ValueTable, enumerate_values
from pomcp_agent.values.exploration import Explored

_MOST_WORDS, _SAMPLED, _SHARE = 64, 8192, 0.02
_TOLERANCE, _MOST_MISFITS = 1e-3, 0.002  # of the reward scale; of the states


@kernel
def _steps_alike(call: Call, rows: Words, mask: Words, scratch: Words, most: int) -> int:
    """The steps compared, negated if the mask changed one."""
    words, steps = call.state_words, 0
    masked, first = address_of(scratch, 0), address_of(scratch, words)
    second, seen = address_of(scratch, 2 * words), address_of(scratch, 3 * words)
    for start in range(0, len(rows), words + 1):
        state = address_of(rows, start)
        mask_words(masked, state, mask)
        for action in range(call.action_count):
            seed = call.rng.state = scramble(start + action)
            steps += 2
            if model.step(call, state, action, first, seen):
                reward, done, call.rng.state = call.reward, call.done, seed
                allowed = model.step(call, masked, action, second, seen)
                mask_words(first, first, mask)
                mask_words(second, second, mask)
                alike = call.reward == reward and call.done == done
                if not (allowed and alike and (done or same_words(first, second, words))):
                    return -steps
        if steps > most:
            break
    return steps


@kernel
def _count_misfits(
    call: Call, rows: Words, mask: Words, index: ValueIndex, table: Singles, tolerance: float
) -> int:
    """States whose value rests on an action that only their masked form allows."""
    misfits, actions = 0, call.action_count
    for start in range(0, len(rows), call.state_words + 1):
        mask_words(candidate(index), address_of(rows, start), mask)
        row, attained = look_up(index, candidate(index)), False
        model.find_legal(call, address_of(rows, start))
        for action in range(actions if row >= 0 else 0):
            best = table[row * (actions + 1) + 1 + action] > -tolerance
            attained |= best and call.legal[action] != 0
        misfits += not attained
    return misfits


def projected_values(
    runtime: Runtime, explored: Explored, ranges: NDArray[Any], effort: Effort
) -> ValueTable | None:
    words, connection = runtime.state.words, Connection(runtime, 5)
    if words > _MOST_WORDS or runtime.declaration.horizon or len(ranges):
        return None
    met = np.vstack((explored.paid[: _SAMPLED // 8], explored.states))
    rows = np.random.default_rng(0).permutation(met)[:_SAMPLED]
    mask, scratch = np.full(words, -1), np.zeros(3 * words + runtime.observation.words + 1, "i8")
    effort.load(_steps_alike, connection.call, rows.ravel(), mask, scratch, 0)
    most, zeros = effort.model_steps(_SHARE), rows[:, :words] == 0
    for word in np.flatnonzero(zeros.any(axis=0) & ~zeros.all(axis=0)):
        mask[word], steps = 0, 0
        with contextlib.suppress(ModelError):  # a masked state may be one that cannot occur
            steps = connection.run(_steps_alike, connection.call, rows.ravel(), mask, scratch, most)
        effort.spend_steps(abs(steps))
        mask[word] = 0 if steps > 0 else -1
    table = None
    with contextlib.suppress(ModelError):
        table = None if mask.all() else enumerate_values(runtime, explored, ranges, effort, mask)
    if table is None:
        return None
    given = connection.call, rows.ravel(), mask, ValueIndex.of(table.states), table.values.ravel()
    effort.load(_count_misfits, *given, 0.0)
    misfits = connection.run(_count_misfits, *given, _TOLERANCE * explored.reward_scale)
    return table if misfits <= _MOST_MISFITS * len(rows) else None
