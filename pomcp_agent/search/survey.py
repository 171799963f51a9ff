"""A short look at a model before the first tick, in place of tuning.

It finds the size of the rewards, the cost of a step, and the best policy that ignores observations:
one fixed action, or random ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from pomcp_agent.belief.support import locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.model.call import RANDOM_POLICY
from pomcp_agent.model.runtime import Connection
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Floats
from pomcp_agent.native.words import address_of, copy_words
from pomcp_agent.search.state import Search

_MAX_ROUNDS = 256
_TIME_LIMIT_NS = 200_000_000
_GOLDEN = 0.6180339887498949
_RETURN, _RUNS, _STEPS, _NANOSECONDS = range(4)


@dataclass(frozen=True)
class Survey:
    lowest_reward: float
    highest_reward: float
    blind_policy: int
    blind_value: float
    slowest_step_ns: float
    step_ns: float  # of the blind policy


@kernel
def _try_policies(
    search: Search, effort: int, deadline: int, tallies: Floats, extremes: Floats
) -> None:
    """Row 0 of `tallies` is for random actions and row a + 1 for action a."""
    call, state = search.call, address_of(search.state, 0)
    depth = min(search.max_depth, search.steps_left)
    for turn in range(_MAX_ROUNDS):
        origin = state_at(search.support, locate(search.support, (0.5 + turn * _GOLDEN) % 1.0))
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
                extremes[0], extremes[1] = (
                    min(extremes[0], call.reward),
                    max(extremes[1], call.reward),
                )
            tallies[row, _STEPS] += steps
            tallies[row, _NANOSECONDS] += now() - began
            if steps < depth and not call.done:
                return
            tallies[row, _RETURN] += total
            tallies[row, _RUNS] += 1
            effort -= steps
        if effort <= 0:
            return


def survey(search: Search, connection: Connection, effort: int, timed: bool) -> Survey:
    """Takes about `effort` steps. Only a timed agent lets the clock cut it short."""
    tallies, extremes = np.zeros((search.call.action_count + 1, 4)), np.array([math.inf, -math.inf])
    deadline = now() + _TIME_LIMIT_NS if timed else NEVER
    connection.run(_try_policies, search, effort, deadline, tallies, extremes)
    lowest, highest = extremes if np.isfinite(extremes).all() else (0.0, 0.0)
    returns, runs, steps, nanoseconds = tallies.T
    means = np.where(runs > 0, returns / np.maximum(runs, 1), -math.inf)
    # Rounded, so that ties fall the same way at every reward scale. They go to random actions.
    best = int(np.argmax(np.round(means / (max(-lowest, highest) or 1.0), 9)))
    return Survey(
        lowest_reward=float(lowest),
        highest_reward=float(highest),
        blind_policy=best + RANDOM_POLICY,
        blind_value=float(means[best]) if runs[best] else 0.0,
        step_ns=float(nanoseconds[best] / max(steps[best], 1)),
        slowest_step_ns=float((nanoseconds / np.maximum(steps, 1)).max()),
    )
