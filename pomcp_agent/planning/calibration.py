"""A short look at a model before the first tick, in place of tuning.

It finds the size of the rewards, the cost of a step, and the best blind policy: one fixed action,
or random ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model.call import RANDOM_POLICY, Call
from pomcp_agent.model.runtime import Connection
from pomcp_agent.model.values import reward_scale
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.native.words import address_of, copy_words

_MAX_ROUNDS = 256
_TIME_LIMIT_NS = 200_000_000
_RETURN, _RUNS, _STEPS, _NANOSECONDS = range(4)
_LOWEST, _HIGHEST, _LEAST_COST = range(3)


@dataclass(frozen=True)
class Calibration:
    reward_range: float
    reward_scale: float  # 0 if no reward was met
    blind_policy: int
    blind_value: float
    slowest_step_ns: float
    step_ns: float  # of the blind policy


@kernel
def _try_policies(
    call: Call,
    scratch: Words,
    depth: int,
    effort: int,
    deadline: int,
    tallies: Floats,
    rewards: Floats,
) -> None:
    """Row 0 of `tallies` is for random actions and row a + 1 for action a."""
    state, origin = address_of(scratch, 0), address_of(scratch, call.state_words)
    for turn in range(_MAX_ROUNDS):
        call.rng.state = scramble(-turn)
        model.initial(call, origin)
        for row in range(len(tallies)):
            call.policy, call.rng.state = row + RANDOM_POLICY, scramble(turn + 1)
            copy_words(state, origin, call.state_words)
            began, total, weight, steps = now(), 0.0, 1.0, 0
            call.done = False
            while steps < depth and not call.done and (steps & 7 or now() < deadline):
                call.reward, call.weight = 0.0, 1.0
                steps += model.roll_out(call, state, 1)
                total += weight * call.reward
                weight *= call.discount
                rewards[_LOWEST] = min(rewards[_LOWEST], call.reward)
                rewards[_HIGHEST] = max(rewards[_HIGHEST], call.reward)
                if rewards[_LEAST_COST] < call.reward < 0:
                    rewards[_LEAST_COST] = call.reward
            tallies[row, _STEPS] += steps
            tallies[row, _NANOSECONDS] += now() - began
            if steps < depth and not call.done:
                return
            tallies[row, _RETURN] += total
            tallies[row, _RUNS] += 1
            effort -= steps
        if effort <= 0:
            return


def calibrate(connection: Connection, depth: int, effort: int, timed: bool) -> Calibration:
    """Takes about `effort` steps. Only a timed agent lets the clock cut it short."""
    call, scratch = connection.call, np.zeros(2 * connection.call.state_words, np.int64)
    tallies, rewards = np.zeros((call.action_count + 1, 4)), np.array([1, -1, -1]) * math.inf
    deadline = now() + _TIME_LIMIT_NS if timed else NEVER
    connection.run(_try_policies, call, scratch, depth, effort, deadline, tallies, rewards)
    rewards = np.nan_to_num(rewards, posinf=0.0, neginf=0.0)
    scale = reward_scale(rewards)
    returns, runs, steps, nanoseconds = tallies.T
    means = np.where(runs > 0, returns / np.maximum(runs, 1), -math.inf)
    # Rounded, so that ties fall the same way at every reward scale. They go to random actions.
    best = int(np.argmax(np.round(means / (scale or 1.0), 9)))
    return Calibration(
        reward_range=float(rewards[_HIGHEST] - rewards[_LOWEST]),
        reward_scale=scale,
        blind_policy=best + RANDOM_POLICY,
        blind_value=float(means[best]) if runs[best] else 0.0,
        step_ns=float(nanoseconds[best] / max(steps[best], 1)),
        slowest_step_ns=float((nanoseconds / np.maximum(steps, 1)).max()),
    )
