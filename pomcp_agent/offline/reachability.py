"""Finds a class model's reachable states, and counts where each action leads from each."""

import math
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model import rare_draws as rares
from pomcp_agent.model.call import Call
from pomcp_agent.model.even_draws import EVEN_DRAWS, spread_draws
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import as_bool, as_int, inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Flags, Floats, Struct, Words
from pomcp_agent.native.value_index import ValueIndex, candidate, enter
from pomcp_agent.native.words import address_of
from pomcp_agent.values.rare_outcomes import rare_ranges

START = -1  # the row of the draws from `initial`
ENDED, SUCCEEDED = -1, -2  # next states that end the episode
_FIRST_DRAWS, _MOST_DRAWS, _STEPS = 64, 262_144, 6_000_000
_DRAWS_A_SPLIT = 16  # ordinary draws, for each time that a rare range is split
_MAX_OUTCOMES, _MAX_OBSERVATIONS, _MAX_BYTES = 8_000_000, 100_000, 1 << 30


class Tally(Struct):
    call: Call
    rare: rares.RareDraws
    states: ValueIndex
    observations: ValueIndex
    outcomes: ValueIndex  # (state * actions + action or START, next state, observation)
    counts: Floats  # (outcomes)
    rewards: Floats  # (outcomes): their sum
    squares: Floats  # (outcomes): of the rewards
    depths: Words  # (states): the steps taken to reach each for the first time
    legal: Flags  # (states * actions)
    horizon: int
    has_success: bool
    steps: int
    draws: int  # for each state and action, in the rounds before this one
    tape: Words


@inline
def count_outcome(tally: Tally, row: int, depth: int, observed: bool, weight: float) -> None:
    """Count the step whose results lie in the candidates of the indexes."""
    call, outcomes, known = tally.call, tally.outcomes, tally.states.count
    after, seen, reward = ENDED, 0, call.reward
    if not call.done and depth < tally.horizon:
        after, seen = enter(tally.states), enter(tally.observations) if observed else 0
        if after == known:
            tally.depths[after] = depth
        tally.depths[after] = min(tally.depths[after], depth)
    elif tally.has_success:
        model.ask(call, as_int(model.SUCCESS), candidate(tally.states), as_int(0), 0, 0)
        after = SUCCEEDED if call.label else ENDED
    first = 3 * outcomes.count
    outcomes.states[first], outcomes.states[first + 1] = row, after
    outcomes.states[first + 2] = seen
    outcome = enter(outcomes)
    tally.counts[outcome] += weight
    tally.rewards[outcome] += weight * reward
    tally.squares[outcome] += weight * reward**2
    tally.steps += 1


@kernel
def _count_rare(tally: Tally, row: int, state: int, draws: int) -> None:
    """Each piece of a rare range counts as the draws that it is due."""
    call, rare, turns = tally.call, tally.rare, draws // _DRAWS_A_SPLIT
    index, action = divmod(row, call.action_count)
    for span in range(rare.firsts[action], rare.firsts[action + 1]):
        for _ in range(turns):
            seed = scramble(call.rng.state)
            for piece in range(rares.split_range(rare, span, state, seed)):
                chance = rares.force_piece(rare, span, seed, piece)
                model.step(
                    call, state, action, candidate(tally.states), candidate(tally.observations)
                )
                call.rng.taped = 0
                count_outcome(
                    tally, row, tally.depths[index] + 1, as_bool(True), chance * draws / turns
                )


@kernel
def _sample(tally: Tally, draws: int, deadline: int) -> bool:
    """Draw for each state and action, new states included. False if out of room or time."""
    call, states, observations = tally.call, tally.states, tally.observations
    call.done, call.reward, attempts = False, 0.0, 0
    while attempts < max(4 * draws, 16 * states.count):
        model.initial(call, candidate(states))
        if call.sees_first:
            model.initial_observation(call, candidate(states), candidate(observations))
        count_outcome(tally, START, 0, call.sees_first, 1.0)
        attempts += 1
        if states.full or (attempts & 63 == 0 and now() > deadline):
            return False
    row = 0
    while row < states.count * call.action_count:
        index, action = divmod(row, call.action_count)
        state = address_of(states.states, index * states.words)
        risky, share = (
            rares.has_ranges(tally.rare, action),
            rares.ordinary_chance(tally.rare, action),
        )
        for turn in range(tally.draws, tally.draws + draws):
            spread_draws(call.rng, tally.tape, row << 3, turn)
            if risky:
                rares.avoid_ranges(tally.rare, action)
            tally.legal[row] = model.step(
                call, state, action, candidate(states), candidate(observations)
            )
            if not tally.legal[row]:
                break
            count_outcome(tally, row, tally.depths[index] + 1, True, share)
        call.rng.taped = 0
        if risky and tally.legal[row]:
            _count_rare(tally, row, state, draws)
        if states.full or observations.full or tally.outcomes.full or now() > deadline:
            return False
        row += 1
    tally.draws += draws
    return True


class Reachability(NamedTuple):
    states: Words  # (states, words)
    observations: Words  # (observations, words)
    outcomes: Words  # (outcomes, 3)
    counts: Floats
    rewards: Floats
    squares: Floats
    legal: Any  # (states, actions)
    draws: int  # for each state and action, but fewer for states that were met late
    hurried: bool  # the clock cut the draws short


def new_tally(runtime: Runtime, call: Call, states: int, horizon: int, each: int) -> Tally:
    """With room for so many states, and for `each` one's outcomes."""
    actions, listed = len(runtime.declaration.actions), runtime.declaration.observations
    observations = ValueIndex(
        min(_MAX_OBSERVATIONS, _MAX_BYTES // (8 * runtime.observation.words + 8)),
        runtime.observation.words,
    )
    outcomes = ValueIndex(min(_MAX_OUTCOMES, each * states), 3)
    return Tally(
        call=call,
        rare=rares.RareDraws(call, rare_ranges(runtime)),
        states=ValueIndex(states, runtime.state.words),
        observations=ValueIndex.of(np.arange(len(listed))[:, None]) if listed else observations,
        outcomes=outcomes,
        counts=np.zeros(outcomes.capacity),
        rewards=np.zeros(outcomes.capacity),
        squares=np.zeros(outcomes.capacity),
        depths=np.zeros(states + 1, np.int64),
        legal=np.zeros(states * actions, np.uint8),
        horizon=horizon,
        tape=np.zeros(EVEN_DRAWS, np.int64),
        has_success=runtime.has("success"),
    )


def reachability_of(tally: Tally, draws: int, hurried: bool) -> Reachability:
    count = tally.outcomes.count
    return Reachability(
        tally.states.rows(),
        tally.observations.rows(),
        tally.outcomes.rows(),
        tally.counts[:count].copy(),
        tally.rewards[:count].copy(),
        tally.squares[:count].copy(),
        tally.legal.reshape(-1, tally.call.action_count)[: tally.states.count] != 0,
        draws,
        hurried,
    )


def sample_reachable(runtime: Runtime, max_states: int, seconds: float) -> Reachability | str:
    """What was found, or the reason why the search for it failed."""
    max_states = max(1, min(max_states, _MAX_BYTES // (8 * runtime.state.words)))
    connection, horizon = Connection(runtime, 1), runtime.declaration.horizon or 1 << 62
    tally = new_tally(runtime, connection.call, max_states, horizon, 200)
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
    return reachability_of(tally, total, hurried)
