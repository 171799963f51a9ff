"""What an agent returns each tick."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Decision(NamedTuple):
    action: int
    name: str
    values: NDArray[np.float64]  # estimated return of each action; NaN if illegal or untried
    visits: NDArray[np.int64]  # simulations behind each value, those kept from earlier ticks too
    simulations: int  # run in this tick
    depth: int  # the deepest that they went in the tree
    elapsed: float  # seconds, belief update included
    stop_reason: str  # "budget" or "simulations"
    fallback: bool  # no simulation informed the action; it is merely legal
    recovered: bool  # no state of the belief fitted an observation, so it was rebuilt
    backlog: int = 0  # steps that the belief has yet to take in; the action came from a stand-in
    degraded: bool = False  # the belief dropped states, since the machine cannot keep up
