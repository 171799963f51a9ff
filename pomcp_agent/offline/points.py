"""PBVI's set of beliefs (Pineau, Gordon and Thrun, 2003).

Each belief adds the successor that lies farthest from the set. Distances are taken between short
random projections, so that their cost does not grow with the states.
"""

import math

import numpy as np

from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.offline import lower as below
from pomcp_agent.offline import workspace
from pomcp_agent.offline.lower import Lower
from pomcp_agent.offline.vectors import best_at
from pomcp_agent.offline.workspace import Workspace

_WIDTH = 8
_NOVELTY = 1e-4


class Points(Struct):
    space: Workspace
    lower: Lower
    informed: Floats  # (actions * states): an upper bound
    ceilings: Floats  # (actions)
    projection: Floats  # (states * _WIDTH)
    sketches: Floats  # (capacity * _WIDTH); the first free row is a candidate's
    edges: Words  # (capacity): belief i is the stretch from edges[i] to edges[i + 1]
    count: int
    full: bool
    waiting: int  # beliefs that the present pass has yet to visit
    gain: float  # the largest of this pass

    def __init__(self, lower: Lower, informed: Floats, budget: int) -> None:
        """`budget` is in bytes."""
        space, capacity = lower.space, 2 + budget // (8 * _WIDTH + 8)
        super().__init__(
            space=space,
            lower=lower,
            informed=informed.ravel(),
            ceilings=np.zeros(space.actions),
            projection=np.random.default_rng(0).normal(size=space.size * _WIDTH),
            sketches=np.zeros(capacity * _WIDTH),
            edges=np.zeros(capacity, np.int64),
        )
        self.edges[0] = space.bottom


@inline
def _distance(points: Points, number: int) -> float:
    """From a child to the nearest belief of the set."""
    space, own, nearest = points.space, points.count * _WIDTH, math.inf
    child, sketches = space.children[number], points.sketches
    for axis in range(_WIDTH):
        total = 0.0
        for entry in range(child.start, child.end):
            total += space.weights[entry] * points.projection[space.states[entry] * _WIDTH + axis]
        sketches[own + axis] = total / child.mass
    for other in range(0, own, _WIDTH):
        total = 0.0
        for axis in range(_WIDTH):
            total += abs(sketches[np.uint64(other + axis)] - sketches[np.uint64(own + axis)])
        nearest = min(nearest, total)
    return nearest / _WIDTH


@inline
def _keep(points: Points, number: int) -> None:
    top = points.edges[points.count]
    points.full = points.count + 2 > len(points.edges) or not workspace.has_room(points.space, top)
    if not points.full:
        _distance(points, number)
        points.count += 1
        points.edges[points.count] = workspace.keep_child(points.space, number, top)


@kernel
def add_roots(points: Points) -> None:
    for root in range(len(points.space.roots.offsets) - 1):
        workspace.load_root(points.space, root)
        _keep(points, 0)


@kernel
def start_value(points: Points) -> float:
    total = 0.0
    for root in range(len(points.space.roots.offsets) - 1):
        workspace.load_root(points.space, root)
        child = points.space.children[0]
        total += best_at(points.lower.vectors, child.start, child.end, 0.0)[0]
    return total


@inline
def _grow_from(points: Points, start: int, end: int) -> None:
    space, best, chosen, chosen_action = points.space, _NOVELTY, -1, 0
    for action in range(space.actions):
        workspace.expand(space, start, end, action)
        for number in range(space.child_count):
            merit = _distance(points, number) * math.sqrt(space.children[number].mass)
            if merit > best:
                best, chosen, chosen_action = merit, number, action
    if chosen >= 0:
        workspace.expand(space, start, end, chosen_action)
        _keep(points, chosen)


@kernel
def visit(points: Points, growing: bool, deadline: int) -> None:
    """Back the waiting beliefs up, or grow the set from them. The newest goes first."""
    while points.waiting and now() < deadline:
        points.waiting -= 1
        start, end = points.edges[points.waiting], points.edges[points.waiting + 1]
        if not growing:
            workspace.dot_each(points.space, start, end, points.informed, points.ceilings)
            gain = below.back_up(points.lower, start, end, points.ceilings)
            points.gain = max(points.gain, gain)
        elif not points.full:
            _grow_from(points, start, end)
