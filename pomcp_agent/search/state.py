"""Everything that one search reads and writes."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.support import Support
from pomcp_agent.model.call import Call
from pomcp_agent.native.clock import Pacer
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.search.guide import GuideCall
from pomcp_agent.search.lessons import Lessons
from pomcp_agent.search.tree import Tree

STRIDE = np.dtype([("node", "i4"), ("edge", "i4"), ("reward", "f8")], align=True)

# How a new leaf is valued.
ROLLOUT, GUIDED_ROLLOUT, STATE_VALUE, GUIDE_VALUE = range(4)


class Search(Struct):
    call: Call
    guide: GuideCall
    support: Support
    tree: Tree
    pacer: Pacer
    lessons: Lessons

    # Settings. Values inside the tree are rewards times `per_unit`.
    textbook: bool
    leaf: int
    per_unit: float
    exploration: float
    greed: float  # how far a new node's value lies from its mean return toward its best action's
    shrink: float  # pseudo-visits that hold an action's estimate near its node's prior
    max_depth: int
    by_likelihood: bool  # observations never repeat, so children stand for sets of them
    steps_left: int  # before the horizon

    # Scratch for one simulation.
    path: Annotated[NDArray[Any], STRIDE]  # (max depth)
    state: Words  # (state words)
    observation: Words  # (observation words)
    memory: Words  # (memory words): the guide's, beyond the tree
    scale: float  # the variance of the returns from the root

    # The guide's memory of the real history.
    blank_memory: Words  # (memory words)
    root_memory: Words  # (memory words)
    memory_is_stale: bool  # the belief has changed in a way that the guide was not told

    # Each root action meets the same sequence of states and random numbers.
    draws: Words  # (actions)
    seed: int
    quantile: float

    # Results.
    simulations: int
    depth: int
    start_values: float  # sum over simulations of the sampled state's value
    baseline: float  # their mean
    action: int
    values: Floats  # (actions)
    visits: Words  # (actions)
    fallback: bool
    publishing: bool  # keep them fresh during the search, for another thread to read
