"""Chooses the beliefs to back up. docs/solving.md explains the two kinds of trial.

A trial walks down from a start belief and backs its path up in reverse. It moves one belief at a
time, so that it can be paused anywhere.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.rng import Rng, draw
from pomcp_agent.native.struct import Floats, Struct
from pomcp_agent.offline import lower as below
from pomcp_agent.offline import upper as above
from pomcp_agent.offline import workspace
from pomcp_agent.offline.lower import Lower
from pomcp_agent.offline.upper import NO_NODE, Upper
from pomcp_agent.offline.vectors import best_at
from pomcp_agent.offline.workspace import Workspace, dot

MAX_DEPTH = 5000
_RANDOM_ACTIONS = 0.05
_SAMPLED_GAP = 0.1  # a sampled trial stops where the gap is this share of the one at the start
_FINENESS = 1e-3  # weights and gains are neglected below this share of the gap
LEVEL = np.dtype(
    [
        ("start", "i8"),
        ("end", "i8"),
        ("node", "i8"),
        ("action", "i8"),
        ("others", "f8"),  # the action's upper bound without the child that the trial entered
        ("mass", "f8"),  # that child's chance
    ]
)


class Trials(Struct):
    space: Workspace
    lower: Lower
    upper: Upper
    rng: Rng
    precision: float
    root_bounds: Floats  # (roots, 2), each weighted by the root's chance
    lowest: float
    highest: float

    path: Annotated[NDArray[Any], LEVEL]  # (MAX_DEPTH)
    ceilings: Floats  # (actions)
    root: int
    depth: int  # -1 between trials
    descending: bool
    bounding: bool  # led by the bounds; otherwise by a sampled state
    target: float  # a gap this small at the present depth is not worth a visit
    state: int
    insight: float  # how often a sampled trial acts as if it saw its state
    backups: int

    # Work spent on each kind of trial, and what the bounds gained lately.
    sampling_work: float
    bounding_work: float
    began: int
    rise: float
    fall: float

    def __init__(self, lower: Lower, upper: Upper, precision: float) -> None:
        super().__init__(
            space=lower.space,
            lower=lower,
            upper=upper,
            rng=Rng(state=1),
            precision=precision,
            root_bounds=np.tile([-math.inf, math.inf], len(lower.space.roots.offsets) - 1),
            path=np.zeros(MAX_DEPTH, LEVEL),
            ceilings=np.zeros(lower.space.actions),
            depth=-1,
        )


@inline
def _fill_ceilings(trials: Trials, start: int, end: int) -> float:
    return workspace.dot_each(trials.space, start, end, trials.upper.informed, trials.ceilings)


@inline
def _enter(trials: Trials, child: int) -> None:
    """Make a child the next level, or turn back if there is none or no room."""
    top = trials.path[trials.depth].end if trials.depth >= 0 else trials.space.bottom
    trials.descending = (
        child >= 0 and trials.depth + 1 < MAX_DEPTH and workspace.has_room(trials.space, top)
    )
    if trials.descending:
        trials.depth += 1
        level = trials.path[trials.depth]
        level.start, level.end = top, workspace.keep_child(trials.space, child, top)
        level.node, level.mass = NO_NODE, 0.0


@inline
def _descend_by_bounds(trials: Trials) -> None:
    """Take the action with the best upper bound, and the observation with the most excess gap."""
    space, upper, level = trials.space, trials.upper, trials.path[trials.depth]
    node, start, end = above.node_at(upper, level.start, level.end), level.start, level.end
    level.node, chosen, widest = node, -1, 0.0
    if node != NO_NODE:
        upper.stamp += 1
        level.action = above.back_up(upper, node, start, end)
        if upper.evaluated != level.action:
            above.evaluate(upper, node, start, end, level.action)
        trials.target /= max(space.discount, 1e-9)
        future = 0.0
        for number in range(space.child_count):
            child = space.children[number]
            least, _, _ = best_at(
                trials.lower.vectors, child.start, child.end, trials.lower.threshold
            )
            future += upper.child_values[number]
            excess = upper.child_values[number] - least - child.mass * trials.target
            if excess > widest:
                chosen, widest = number, excess
        if chosen >= 0:
            future -= upper.child_values[chosen]
            reward = dot(space, start, end, space.rewards, level.action)
            level.others, level.mass = reward + space.discount * future, space.children[chosen].mass
    _enter(trials, chosen)
    if not trials.descending:
        level.mass = 0.0


@inline
def _draw_state(trials: Trials, start: int, end: int) -> int:
    remaining = draw(trials.rng)
    for entry in range(start, end - 1):
        remaining -= trials.space.weights[entry]
        if remaining < 0:
            return as_int(trials.space.states[entry])
    return as_int(trials.space.states[end - 1])


@inline
def _draw_column(matrix: Any, row: int, rng: Rng) -> int:
    remaining = draw(rng)
    for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
        remaining -= matrix.probabilities[entry]
        if remaining < 0:
            return as_int(matrix.columns[entry])
    return -1


@inline
def _descend_by_sample(trials: Trials) -> None:
    """Act on the policy so far, or on the sampled state, or at random."""
    space, level, rng = trials.space, trials.path[trials.depth], trials.rng
    least, slot, _ = best_at(trials.lower.vectors, level.start, level.end, trials.lower.threshold)
    chosen, action = -1, as_int(trials.lower.vectors.actions[slot])
    if _fill_ceilings(trials, level.start, level.end) - least > trials.target:
        trials.target /= max(space.discount, 1e-9)
        if action < 0 or draw(rng) < trials.insight:
            action = 0
            for other in range(space.actions):
                informed = trials.upper.informed
                if (
                    informed[other * space.size + trials.state]
                    > informed[action * space.size + trials.state]
                ):
                    action = other
        if draw(rng) < _RANDOM_ACTIONS:
            action = int(draw(rng) * space.actions)
        workspace.expand(space, level.start, level.end, action)
        trials.state = _draw_column(space.dynamics, action * space.size + trials.state, rng)
        if trials.state >= 0:
            seen = _draw_column(space.sensing, action * space.size + trials.state, rng)
            for number in range(space.child_count):
                if space.children[number].observation == seen:
                    chosen = number
    _enter(trials, chosen)


@inline
def _ascend(trials: Trials) -> None:
    space, upper, level = trials.space, trials.upper, trials.path[trials.depth]
    if level.node == NO_NODE:
        _fill_ceilings(trials, level.start, level.end)
    else:
        entered = trials.path[trials.depth + 1].node if level.mass else NO_NODE
        if entered != NO_NODE:
            upper.stamp += 1
            value = level.others + space.discount * level.mass * upper.nodes[entered].value
            above.lower_action(upper, level.node, level.action, value)
            above.back_up(upper, level.node, level.start, level.end)
        for action in range(space.actions):
            trials.ceilings[action] = upper.action_values[level.node * space.actions + action]
    below.back_up(trials.lower, level.start, level.end, trials.ceilings)
    trials.backups += 1
    trials.depth -= 1


@inline
def _measure_root(trials: Trials, root: int) -> None:
    space, bounds = trials.space, trials.root_bounds
    workspace.load_root(space, root)
    child = space.children[0]
    least, slot, _ = best_at(trials.lower.vectors, child.start, child.end, 0.0)
    trials.lower.vectors.store.uses[slot] += 1
    most = above.value_at(trials.upper, child.start, child.end, child.mass)
    bounds[2 * root] = max(bounds[2 * root], least)
    bounds[2 * root + 1] = min(bounds[2 * root + 1], most)


@inline
def _total_roots(trials: Trials) -> None:
    trials.lowest = trials.highest = 0.0
    for index in range(0, len(trials.root_bounds), 2):
        trials.lowest += trials.root_bounds[index]
        trials.highest += trials.root_bounds[index + 1]


@kernel
def measure(trials: Trials) -> None:
    """Bring the bounds at the start up to date."""
    for root in range(len(trials.root_bounds) // 2):
        _measure_root(trials, root)
    _total_roots(trials)


@inline
def _begin_trial(trials: Trials) -> None:
    space, bounds, gap = trials.space, trials.root_bounds, trials.highest - trials.lowest
    remaining, trials.root = draw(trials.rng) * gap, 0
    while trials.root + 1 < len(bounds) // 2:
        remaining -= bounds[2 * trials.root + 1] - bounds[2 * trials.root]
        if remaining < 0:
            break
        trials.root += 1
    trials.began, trials.bounding = space.work, trials.bounding_work <= trials.sampling_work
    trials.lower.threshold = _FINENESS * min(gap / trials.lower.vectors.unit, 1.0)
    trials.lower.tolerance = _FINENESS * gap * max(1 - space.discount, 1e-3)
    workspace.load_root(space, trials.root)
    _enter(trials, 0)
    if trials.bounding:
        trials.target = max(0.5 * gap, 0.95 * trials.precision)
    else:
        trials.target = _SAMPLED_GAP * gap
        trials.state = _draw_state(trials, trials.path[0].start, trials.path[0].end)
        trials.insight = draw(trials.rng) ** 2


@inline
def _end_trial(trials: Trials) -> None:
    """Sampled trials only raise the lower bound, so they get more time while that still rises."""
    lowest, highest = trials.lowest, trials.highest
    _measure_root(trials, trials.root)
    _total_roots(trials)
    spent = trials.space.work - trials.began
    keep = max(0.5, 1 - 4 * spent / trials.space.work)
    trials.rise = keep * trials.rise + trials.lowest - lowest
    trials.fall = keep * trials.fall + highest - trials.highest
    share = min(max(3 * trials.rise / (3 * trials.rise + trials.fall + 1e-300), 0.1), 0.7)
    if trials.bounding:
        trials.bounding_work += spent / (1 - share)
    else:
        trials.sampling_work += spent / share


@kernel
def run_trials(trials: Trials, work: int, deadline: int) -> None:
    """Until the gap is closed, the memory is full, `space.work` reaches `work`, or the deadline."""
    while trials.space.work < work and now() < deadline:
        if trials.lower.vectors.store.full or trials.upper.store.full:
            return
        if trials.depth < 0:
            if trials.highest - trials.lowest <= trials.precision:
                return
            _begin_trial(trials)
        elif not trials.descending:
            _ascend(trials)
            if trials.depth < 0:
                _end_trial(trials)
        elif trials.bounding:
            _descend_by_bounds(trials)
        else:
            _descend_by_sample(trials)
