"""What each state of a finite model would be worth if it were visible."""

import math

import numpy as np

from pomcp_agent.model.sparse import Rows
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.struct import Floats, Indices, Words

_MAX_STORED_VALUES = 5_000_000
_MAX_WORK = 2_000_000_000  # entries visited; the values only steer a search, so they may be rough
_TOLERANCE = 1e-9


@kernel
def sweep(
    offsets: Words,
    columns: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    old: Floats,
    new: Floats,
) -> float:
    """One Bellman backup of every state, in place if `old` is `new`. Returns the largest change.

    `rewards` is by (action, state), and -inf for an action that cannot be taken.
    """
    actions, states = rewards.shape
    change = 0.0
    for state in range(states):
        best = -math.inf
        for action in range(actions):
            row, future = action * states + state, 0.0
            for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                future += probabilities[entry] * old[np.uint32(columns[entry])]
            best = max(best, rewards[action, state] + discount * future)
        if best == -math.inf:
            best = 0.0
        change = max(change, abs(best - old[state]))
        new[state] = best
    return change


@kernel
def iterate(
    offsets: Words,
    columns: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
    sweeps: int,
    tolerance: float,
    deadline: int,
) -> None:
    """Sweep in place until no value changes by more than the tolerance."""
    for _ in range(sweeps):
        change = sweep(offsets, columns, probabilities, rewards, discount, values, values)
        if change <= tolerance or now() > deadline:
            return


def visible_values(dynamics: Rows, rewards: Floats, discount: float, horizon: int | None) -> Floats:
    """Row k holds the values with k + 1 steps left; the last row serves for any more."""
    states = rewards.shape[1]
    tables = (dynamics.offsets, dynamics.columns, dynamics.probabilities, rewards, float(discount))
    sweeps = min(max(100, _MAX_WORK // (len(dynamics.columns) + rewards.size)), 100_000)
    if horizon is not None:
        values = np.zeros((1 + min(horizon, sweeps, max(1, _MAX_STORED_VALUES // states)), states))
        for steps in range(1, len(values)):
            sweep(*tables, values[steps - 1], values[steps])
        return values[1:]
    values = np.zeros((1, states))
    scale = reward_scale(rewards[np.isfinite(rewards)])
    iterate(*tables, values[0], sweeps, _TOLERANCE * (1 - discount) * scale, NEVER)
    return values


def reward_scale(rewards: Floats) -> float:
    """The size of the rewards worth planning for: the highest, or the least cost if that is more.

    The largest cost would not do, since a sensible policy may never pay it.
    """
    least_cost = -rewards[rewards < 0].max() if (rewards < 0).any() else 0.0
    return float(max(rewards.max(initial=0.0), least_cost))
