"""Finds a class model's reachable states, and counts where each action leads from each."""

import math
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.belief.accumulator import candidate, find_slot
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.struct import Flags, Floats, Indices, Struct, Words
from pomcp_agent.native.words import address_of, copy_words

START = -1  # the row of the draws from `initial`
ENDED, SUCCEEDED = -1, -2  # next states that end the episode
_FIRST_DRAWS, _MOST_DRAWS, _STEPS = 64, 262_144, 6_000_000
_MAX_OUTCOMES, _MAX_OBSERVATIONS, _MAX_BYTES = 8_000_000, 100_000, 1 << 30


class ValueIndex(Struct):
    """Numbers distinct values in the order in which they are met."""

    count: int
    words: int
    states: Words  # ((capacity + 1) * words)
    slots: Indices
    mask: int
    capacity: int
    full: bool

    def __init__(self, capacity: int, words: int) -> None:
        super().__init__(
            words=words,
            states=np.zeros((capacity + 1) * words, np.int64),
            slots=np.zeros(2 << capacity.bit_length(), np.int32),
            mask=(2 << capacity.bit_length()) - 1,
            capacity=capacity,
        )

    @classmethod
    def of(cls, rows: Words) -> "ValueIndex":
        index_of = cls(*rows.shape)
        _enter_all(index_of, rows)
        return index_of

    def rows(self) -> Words:
        return self.states[: self.count * self.words].reshape(self.count, self.words).copy()


@inline
def _enter(index_of: ValueIndex) -> int:
    """The number of the candidate, which is added if it is new and there is room."""
    slot = find_slot(index_of)
    if index_of.slots[slot] == 0:
        if index_of.count == index_of.capacity:
            index_of.full = True
            return 0
        index_of.count += 1
        index_of.slots[slot] = index_of.count
    return index_of.slots[slot] - 1


@inline
def look_up(index_of: ValueIndex, address: int) -> int:
    """A value's number, or -1."""
    copy_words(candidate(index_of), address, index_of.words)
    return index_of.slots[find_slot(index_of)] - 1


@kernel
def _enter_all(index_of: ValueIndex, rows: Words) -> None:
    for index in range(len(rows)):
        copy_words(candidate(index_of), address_of(rows, index * index_of.words), index_of.words)
        _enter(index_of)


class _Tally(Struct):
    call: Call
    states: ValueIndex
    observations: ValueIndex
    outcomes: ValueIndex  # (state * actions + action or START, next state, observation)
    counts: Floats  # (outcomes)
    rewards: Floats  # (outcomes): their sum
    depths: Words  # (states): the steps taken to reach each for the first time
    legal: Flags  # (states * actions)
    horizon: int
    has_success: bool
    steps: int


@inline
def _count(tally: _Tally, row: int, depth: int, observed: bool) -> None:
    """Count the step whose results lie in the candidates of the indexes."""
    call, outcomes, known = tally.call, tally.outcomes, tally.states.count
    after, seen, reward = ENDED, 0, call.reward
    if not call.done and depth < tally.horizon:
        after, seen = _enter(tally.states), _enter(tally.observations) if observed else 0
        if after == known:
            tally.depths[after] = depth
        tally.depths[after] = min(tally.depths[after], depth)
    elif tally.has_success:
        model.ask(call, as_int(model.SUCCESS), candidate(tally.states), as_int(0), 0, 0)
        after = SUCCEEDED if call.label else ENDED
    first = 3 * outcomes.count
    outcomes.states[first], outcomes.states[first + 1] = row, after
    outcomes.states[first + 2] = seen
    outcome = _enter(outcomes)
    tally.counts[outcome] += 1
    tally.rewards[outcome] += reward
    tally.steps += 1


@kernel
def _sample(tally: _Tally, draws: int, deadline: int) -> bool:
    """Draw for each state and action, new states included. False if out of room or time."""
    call, states, observations = tally.call, tally.states, tally.observations
    call.done, call.reward, attempts = False, 0.0, 0
    while attempts < max(4 * draws, 16 * states.count):
        model.initial(call, candidate(states))
        if call.sees_first:
            model.initial_observation(call, candidate(states), candidate(observations))
        _count(tally, START, 0, call.sees_first)
        attempts += 1
        if states.full or (attempts & 63 == 0 and now() > deadline):
            return False
    row = 0
    while row < states.count * call.action_count:
        index, action = divmod(row, call.action_count)
        state = address_of(states.states, index * states.words)
        for _ in range(draws):
            tally.legal[row] = model.step(
                call, state, action, candidate(states), candidate(observations)
            )
            if not tally.legal[row]:
                break
            _count(tally, row, tally.depths[index] + 1, True)
        if states.full or observations.full or tally.outcomes.full or now() > deadline:
            return False
        row += 1
    return True


class Reachability(NamedTuple):
    states: Words  # (states, words)
    observations: Words  # (observations, words)
    outcomes: Words  # (outcomes, 3)
    counts: Floats
    rewards: Floats
    legal: Any  # (states, actions)
    draws: int  # for each state and action, but fewer for states that were met late
    hurried: bool  # the clock cut the draws short


def sample_reachable(runtime: Runtime, max_states: int, seconds: float) -> Reachability | str:
    """What was found, or the reason why the search for it failed."""
    declaration, words = runtime.declaration, runtime.state.words
    actions, listed = len(declaration.actions), declaration.observations
    max_states = max(1, min(max_states, _MAX_BYTES // (8 * words)))
    observations = ValueIndex(
        min(_MAX_OBSERVATIONS, _MAX_BYTES // (8 * runtime.observation.words + 8)),
        runtime.observation.words,
    )
    connection = Connection(runtime, 1)
    outcomes = ValueIndex(min(_MAX_OUTCOMES, 200 * max_states), 3)
    tally = _Tally(
        call=connection.call,
        states=ValueIndex(max_states, words),
        observations=ValueIndex.of(np.arange(len(listed))[:, None]) if listed else observations,
        outcomes=outcomes,
        counts=np.zeros(outcomes.capacity),
        rewards=np.zeros(outcomes.capacity),
        depths=np.zeros(max_states + 1, np.int64),
        legal=np.zeros(max_states * actions, np.uint8),
        horizon=declaration.horizon or 1 << 62,
        has_success=runtime.has("success"),
    )
    connection.run(_sample, tally, 0, 0)  # compiles, off the clock
    began, total, draws, hurried = now(), 0, _FIRST_DRAWS, False
    deadline = began + int(seconds * 1e9)
    while draws > total // 4:
        if not connection.run(_sample, tally, draws, deadline):
            for name in ("states", "observations", "outcomes"):
                if (index_of := getattr(tally, name)).full:
                    return f"it has over {index_of.capacity:,} reachable {name}"
            return f"finding its {tally.states.count:,} or more states takes over {seconds:g} s"
        total += draws
        wanted = min(3 * total, _MOST_DRAWS - total, total * (_STEPS - tally.steps) // tally.steps)
        affordable = math.floor(0.6 * total * (deadline - now()) / (now() - began))
        draws = min(wanted, affordable)
        hurried |= affordable < wanted and wanted > total // 4
    count = outcomes.count
    return Reachability(
        tally.states.rows(),
        tally.observations.rows(),
        outcomes.rows(),
        tally.counts[:count].copy(),
        tally.rewards[:count].copy(),
        tally.legal.reshape(-1, actions)[: tally.states.count] != 0,
        total,
        hurried,
    )
