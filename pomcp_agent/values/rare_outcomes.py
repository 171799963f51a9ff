"""Finds the ranges of a step's draws that are too narrow to be sampled, and yet matter.

Both tails of every draw are tried in many states. A grid of 2^20 points then looks for a narrow
range between them, which must show in the step's own reward and stay put from state to state.
"""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import ModelError
from pomcp_agent.model import call as model
from pomcp_agent.model import rare_draws as rares
from pomcp_agent.model.call import RANDOM_POLICY
from pomcp_agent.model.contract import provides
from pomcp_agent.model.rare_draws import MOST_DRAWS, NO_RANGES, RANGE, TAIL, RareDraws
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native import cache
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.rng import draws_since, scramble, wrapping_product
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.exploration import explore

_SECONDS = 0.4
_MATTERS = 0.02  # of an ordinary reward: the least that a range must add to a step's mean
_ROLLOUT, _ORDINARY_STEPS = 8, 4096
_FARTHEST, _GRID = 2.0**-24, 1 << 20
_MOST_RANGES, _MOST_SUSPECTS = 16, 32  # for one action


class _Probe(Struct):
    rare: RareDraws
    states: Words  # rows that end with the steps left
    least_gain: float
    steps: int
    draws: Words  # (actions): the most that a step has made
    gains: Floats  # (actions * MOST_DRAWS * 2): the most that each tail was seen to add to a mean


@inline
def _state(probe: _Probe, turn: int) -> int:
    words = probe.rare.call.state_words + 1
    return address_of(probe.states, turn * 1_000_003 % (len(probe.states) // words) * words)


@kernel
def _sample_rewards(probe: _Probe, rewards: Floats) -> None:
    call = probe.rare.call
    for turn in range(len(rewards)):
        call.rng.state = scramble(turn)
        allowed = rares.step_into(probe.rare, _state(probe, turn), turn % call.action_count, 0)
        rewards[turn] = call.reward * allowed


@kernel
def _forced_gain(probe: _Probe, turn: int, action: int, tail: int, offset: float) -> float:
    """How much the return changes when a draw moves from the edge of its tail to this offset."""
    rare, call, seed = probe.rare, probe.rare.call, scramble(turn)
    reward, done = 0.0, False
    for slot, distance in enumerate((offset, TAIL)):
        reward, done = call.reward, call.done
        rares.force(rare, seed, tail >> 1, 1 - distance if tail & 1 else distance)
        rares.step_into(rare, _state(probe, turn), action, slot)
    probe.steps += 2
    if rares.are_alike(rare, reward, done):
        return 0.0
    gain = reward - call.reward
    for slot, ended in enumerate((done, call.done)):
        call.rng.state, call.policy = ~seed, RANDOM_POLICY
        call.reward, call.weight = 0.0, call.discount
        probe.steps += 0 if ended else model.roll_out(call, rares.outcome_of(rare, slot), _ROLLOUT)
        gain += (1 - 2 * slot) * call.reward
    return abs(gain)


@kernel
def _try_tails(probe: _Probe, most_steps: int) -> None:
    call, count = probe.rare.call, len(probe.states) // (probe.rare.call.state_words + 1)
    for turn in range(max(count, 256)):
        for action in range(call.action_count):
            seed = call.rng.state = scramble(turn)
            rares.step_into(probe.rare, _state(probe, turn), action, 0)
            draws, probe.steps = min(draws_since(call.rng, seed), MOST_DRAWS), probe.steps + 1
            probe.draws[action] = max(probe.draws[action], draws)
            for tail in range(2 * draws):
                place, offset = action * 2 * MOST_DRAWS + tail, _FARTHEST
                gain = _forced_gain(probe, turn, action, tail, offset)
                while gain * TAIL > max(probe.least_gain, probe.gains[place]) and offset < TAIL:
                    probe.gains[place] = max(probe.gains[place], 4 * offset * gain)
                    offset *= 4
                    gain = _forced_gain(probe, turn, action, tail, offset)
            if probe.steps > most_steps:
                return


@kernel
def _taped_reward(probe: _Probe, turn: int, action: int) -> float:
    rare, rng = probe.rare, probe.rare.call.rng
    rng.state, rng.tape, rng.taped = turn, address_of(rare.tape, 0), probe.draws[action]
    return rare.call.reward if rares.step_into(rare, _state(probe, turn >> 6), action, 0) else 0.0


@kernel
def _scan_grid(probe: _Probe, action: int, first: int, least_reward: float) -> int:
    """Each draw goes through the grid in its own order. Stops at a large reward, or returns -1."""
    for turn in range(first, _GRID):
        for number in range(probe.draws[action]):
            point = wrapping_product(turn, scramble(number + 1) | 1)
            probe.rare.tape[number] = point << 44 | 1 << 43
        if abs(_taped_reward(probe, turn, as_int(action))) > least_reward:
            return turn
    return -1


def _range_around(probe: _Probe, run: Any, turn: int, action: int) -> tuple[Any, ...] | None:
    """The narrow range, clear of the tails, that gave the reward at which the scan stopped."""
    tape, reward = probe.rare.tape.view(np.uint64), run(_taped_reward, probe, turn, action)
    for number, bits in enumerate(tape[: probe.draws[action]].tolist()):
        point, ends = bits / 2**64, []
        for sign in (-1, 1) if 2 * TAIL < point < 1 - 2 * TAIL else ():
            inside, outside = 0.0, TAIL
            for trial in range(18):
                middle = (inside + outside) / 2 if trial else outside
                tape[number] = int((point + sign * middle) * 2**64)
                same = abs(run(_taped_reward, probe, turn, action) - reward) < abs(reward) / 2
                inside, outside = (middle, outside) if same else (inside, middle)
            ends += [point + sign * outside] if inside < TAIL else []
        tape[number] = bits
        if len(ends) == 2 and abs(reward) * (ends[1] - ends[0]) > probe.least_gain:
            return action, number, ends[0], ends[1] - ends[0]
    return None


def _inner_ranges(probe: _Probe, run: Any, action: int) -> list[tuple[Any, ...]]:
    found: list[tuple[Any, ...]] = []
    turn, least_reward = -1, probe.least_gain / TAIL
    for _ in range(_MOST_SUSPECTS):
        if (turn := run(_scan_grid, probe, action, turn + 1, least_reward)) < 0:
            break
        least_reward = 1.5 * abs(run(_taped_reward, probe, turn, action))
        found += [span] if (span := _range_around(probe, run, turn, action)) else []
    return found


def _search(runtime: Runtime) -> NDArray[Any]:
    effort, connection = Effort(runtime, _SECONDS), Connection(runtime, 0)
    explored, actions = explore(runtime, effort, 0.1), connection.call.action_count
    probe = _Probe(
        rare=RareDraws(connection.call, NO_RANGES),
        states=np.vstack((explored.states, explored.paid)).ravel(),
        draws=np.zeros(actions, np.int64),
        gains=np.zeros(actions * MOST_DRAWS * 2),
    )
    rewards = np.zeros(min(_ORDINARY_STEPS, effort.model_steps(0.05)) + 1)
    connection.run(_sample_rewards, probe, rewards)
    usual = np.median(np.abs(rewards[rewards != 0])) if rewards.any() else 0.0
    probe.least_gain = _MATTERS * max(usual, np.quantile(rewards, 0.995, method="lower"))
    connection.run(_try_tails, probe, effort.model_steps(0.25))
    effort.spend_steps(probe.steps)
    found = []
    for action, gains in enumerate(probe.gains.reshape(actions, -1)):
        worst = np.argsort(-gains, kind="stable")[:_MOST_RANGES]
        tails = worst[gains[worst] > probe.least_gain].tolist()
        found += [(action, tail // 2, tail % 2, TAIL * (-1) ** tail) for tail in tails]
        if probe.draws[action] and effort.model_steps(1.0) > _GRID:
            effort.spend_steps(_GRID)
            found += _inner_ranges(probe, connection.run, action)
    return np.array(found, RANGE)


def rare_ranges(runtime: Runtime) -> NDArray[Any]:
    """Tables state their own chances, and a map has no such outcomes."""
    known = isinstance(runtime.model, TableModel) or provides(runtime.model, "own_belief")
    if known or not runtime.compiled:
        return NO_RANGES
    key = f"rare ranges {runtime.fingerprint} {cache.source_digest(__name__)}"
    if (ranges := cache.load(key)) is None:
        ranges = NO_RANGES
        with contextlib.suppress(ModelError):  # a run that meets the same step will report it
            ranges = _search(runtime)
        cache.save(key, ranges)
    return ranges
