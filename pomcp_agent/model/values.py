"""What each state of a finite model would be worth if it were visible."""

import math

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model.sparse import Rows
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.struct import Floats, Indices, Words

_MAX_STORED_VALUES = 5_000_000
_MAX_WORK = 2_000_000_000  # entries visited; the values only steer a search, so they may be rough
_TOLERANCE = 1e-9


@kernel
def _sweep(
    offsets: Words,
    columns: Indices,
    probabilities: Floats,
    rewards: Floats,
    usable: NDArray[np.bool_],
    discount: float,
    old: Floats,
    new: Floats,
) -> float:
    """One Bellman backup of every state, in place if `old` is `new`. Returns the largest change."""
    actions, states = usable.shape
    change = 0.0
    for state in range(states):
        best = -math.inf
        for action in range(actions):
            if usable[action, state]:
                row, future = action * states + state, 0.0
                for entry in range(offsets[row], offsets[row + 1]):
                    future += probabilities[entry] * old[columns[entry]]
                best = max(best, rewards[action, state] + discount * future)
        if best == -math.inf:
            best = 0.0
        change = max(change, abs(best - old[state]))
        new[state] = best
    return change


def visible_values(
    dynamics: Rows, rewards: Floats, usable: NDArray[np.bool_], discount: float, horizon: int | None
) -> Floats:
    """Row k holds the values with k + 1 steps left; the last row serves for any more."""
    states = usable.shape[1]
    tables = (dynamics.offsets, dynamics.columns, dynamics.probabilities, rewards, usable)
    sweeps = min(max(100, _MAX_WORK // (len(dynamics.columns) + rewards.size)), 100_000)
    if horizon is not None:
        values = np.zeros((1 + min(horizon, sweeps, max(1, _MAX_STORED_VALUES // states)), states))
        for steps in range(1, len(values)):
            _sweep(*tables, float(discount), values[steps - 1], values[steps])
        return values[1:]
    values = np.zeros((1, states))
    settled = _TOLERANCE * (1 - discount) * np.abs(rewards).max()
    for _ in range(sweeps):
        if _sweep(*tables, float(discount), values[0], values[0]) <= settled:
            break
    return values
