"""Everything that one search reads and writes."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.weighted_states import WeightedStates
from pomcp_agent.model.call import Call
from pomcp_agent.model.rare_draws import RareDraws
from pomcp_agent.native.clock import DeadlineTimer
from pomcp_agent.native.jit import inline
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.planning.guide import GuideCall
from pomcp_agent.planning.pomcp.correction import HeuristicCorrection
from pomcp_agent.planning.pomcp.tree import Tree
from pomcp_agent.planning.protocol import SearchLimits, SearchResult

PATH_STEP = np.dtype([("node", "i4"), ("edge", "i4"), ("reward", "f8")], align=True)
_ROUNDING = 1.5 * 2.0**16


class Search(Struct):
    call: Call
    guide: GuideCall
    support: WeightedStates
    tree: Tree
    timer: DeadlineTimer
    correction: HeuristicCorrection
    rare: RareDraws
    limits: SearchLimits
    result: SearchResult

    # Settings. Values inside the tree are rewards times `per_unit`.
    per_unit: float
    exploration: float
    max_depth: int
    shaped: bool  # returns are measured from the values of states
    clusters: bool  # observations never repeat, so children stand for sets of them
    steps_left: int  # before the horizon

    # Scratch for one simulation.
    path: Annotated[NDArray[Any], PATH_STEP]  # (max depth)
    state: Words  # (state words)
    observation: Words  # (observation words)
    memory: Words  # (memory words): the guide's, beyond the tree
    root_variance: float
    last_depth: int  # of the simulation before

    # The guide's memory of the real history.
    blank_memory: Words  # (memory words)
    root_memory: Words  # (memory words)
    memory_is_stale: bool  # the belief has changed in a way that the guide was not told

    reward_errors: Floats  # (edges): the sampled rewards less the guide's, if it gives any

    # For common random numbers.
    draws: Words  # (actions): simulations begun with each root action
    seed: int
    quantile: float

    # Of this search so far.
    simulations: int
    open_leaves: int  # simulations that ended on a leaf value
    depth: int
    start_values: float  # the sum of the sampled states' `state_value`


@inline
def in_units(search: Search, amount: float) -> float:
    """Rounding to 2^-36 of the reward scale makes decisions independent of that scale."""
    if search.per_unit == 0.0:
        if amount == 0.0:
            return 0.0
        search.per_unit = 1.0 / abs(amount)
    return amount * search.per_unit + _ROUNDING - _ROUNDING
