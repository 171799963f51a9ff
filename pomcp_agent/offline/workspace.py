"""Sparse beliefs for the point-based solvers, and their successors.

A belief is a stretch (start, end) of the workspace's `states` and `weights`. The children of the
latest expansion fill the front; beliefs that must last are stacked behind them.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model.sparse import Matrix, probability_of
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.struct import Floats, Indices, Struct, Words
from pomcp_agent.offline.problem import Problem

CHILD = np.dtype([("start", "i8"), ("end", "i8"), ("observation", "i8"), ("mass", "f8")])
_BYTES_PER_ENTRY = 12
_NEGLIGIBLE = 1e-200  # smaller weights would turn into slow subnormal numbers


class Workspace(Struct):
    size: int
    actions: int
    discount: float
    dynamics: Matrix
    sensing: Matrix
    roots: Matrix
    rewards: Floats  # (actions * states)

    states: Indices
    weights: Floats
    bottom: int  # where the stack begins
    children: Annotated[NDArray[Any], CHILD]  # (observations + 1)
    child_count: int
    predicted: Floats  # (states), zero between calls
    touched: Indices  # (states + 1)
    cursors: Words  # (observations), zero between calls
    work: int  # rough nanoseconds spent, counted alike on every machine

    def __init__(self, problem: Problem, budget: int) -> None:
        """`budget` is the bytes for the stack, which holds two full beliefs in any case."""
        size = problem.states
        stack = max(2 * size, budget // _BYTES_PER_ENTRY)
        bottom = max(size, int(np.diff(problem.sensing.offsets[::size]).max()))
        super().__init__(
            size=size,
            actions=problem.actions,
            discount=problem.discount,
            dynamics=problem.dynamics,
            sensing=problem.sensing,
            roots=problem.roots,
            rewards=problem.penalised_rewards.ravel(),
            states=np.zeros(bottom + stack, np.int32),
            weights=np.zeros(bottom + stack),
            bottom=bottom,
            children=np.zeros(problem.observations + 1, CHILD),
            predicted=np.zeros(size),
            touched=np.zeros(size + 1, np.int32),
            cursors=np.zeros(problem.observations, np.int64),
        )


@inline
def dot(space: Workspace, start: int, end: int, table: Floats, row: int) -> float:
    """With one row of a table that has a column for each state."""
    total, offset = 0.0, row * space.size
    for entry in range(np.uint64(start), np.uint64(end)):
        total += space.weights[entry] * table[np.uint64(offset + space.states[entry])]
    return total


@inline
def dot_each(space: Workspace, start: int, end: int, table: Floats, results: Floats) -> float:
    """With every action's row. Returns the largest."""
    highest = -math.inf
    for action in range(space.actions):
        results[action] = dot(space, start, end, table, action)
        highest = max(highest, results[action])
    space.work += (end - start) * space.actions
    return highest


@inline
def _predict(space: Workspace, start: int, end: int, action: int) -> int:
    dynamics, predicted, count = space.dynamics, space.predicted, 0
    for index in range(start, end):
        row, weight = action * space.size + space.states[index], space.weights[index]
        if weight > _NEGLIGIBLE:
            first, last = np.uint64(dynamics.offsets[row]), np.uint64(dynamics.offsets[row + 1])
            for entry in range(first, last):
                after = np.uint32(dynamics.columns[entry])
                space.touched[np.uint64(count)] = after
                count += predicted[after] == 0.0
                predicted[after] += max(weight * dynamics.probabilities[entry], _NEGLIGIBLE)
            space.work += 2 + as_int(last - first)
    return count


@kernel
def expand(space: Workspace, start: int, end: int, action: int) -> None:
    """Fill in `children`, whose weights are joint with their observation. Indices are unsigned
    in the inner loops, which spares numba's check for negative ones."""
    sensing, cursors, children = space.sensing, space.cursors, space.children
    reached, count = _predict(space, start, end, action), 0
    for index in range(reached):
        row = action * space.size + space.touched[index]
        for entry in range(np.uint64(sensing.offsets[row]), np.uint64(sensing.offsets[row + 1])):
            observation = np.uint32(sensing.columns[entry])
            children[np.uint64(count)].observation = observation
            count += cursors[observation] == 0
            cursors[observation] += 1
    position = 0
    for index in range(count):
        child = children[index]
        child.start, child.end = position, position + cursors[child.observation]
        cursors[child.observation], position = position, child.end
    for index in range(reached):
        state = space.touched[index]
        weight, space.predicted[state] = space.predicted[state], 0.0
        row = action * space.size + state
        for entry in range(np.uint64(sensing.offsets[row]), np.uint64(sensing.offsets[row + 1])):
            observation = np.uint32(sensing.columns[entry])
            slot = np.uint64(cursors[observation])
            space.states[slot], space.weights[slot] = state, weight * sensing.probabilities[entry]
            cursors[observation] += 1
    for index in range(count):
        child, mass = children[index], 0.0
        for entry in range(np.uint64(child.start), np.uint64(child.end)):
            mass += space.weights[entry]
        child.mass, cursors[child.observation] = mass, 0
    space.child_count = count
    space.work += 30 + 3 * position


@inline
def observe(space: Workspace, start: int, end: int, action: int, observation: int) -> int:
    """Put one normalised successor at the front. Returns its end, or 0 if it is impossible."""
    count, total = 0, 0.0
    for index in range(_predict(space, start, end, action)):
        state = space.touched[index]
        weight, space.predicted[state] = space.predicted[state], 0.0
        weight *= probability_of(space.sensing, action * space.size + state, observation)
        space.states[count], space.weights[count] = state, weight
        count += weight > _NEGLIGIBLE
        total += weight
    for index in range(count):
        space.weights[index] /= total
    return count


@inline
def has_room(space: Workspace, top: int) -> bool:
    return top + space.size <= len(space.states)


@inline
def keep_child(space: Workspace, index: int, top: int) -> int:
    """Copy a child to the stack, normalised. Returns its end."""
    child = space.children[index]
    for entry in range(child.start, child.end):
        space.states[top] = space.states[entry]
        space.weights[top] = space.weights[entry] / child.mass
        top += 1
    return top


@inline
def load_root(space: Workspace, root: int) -> None:
    """Make one start belief the only child."""
    roots, child = space.roots, space.children[0]
    child.start, child.end, child.mass = 0, 0, 0.0
    for entry in range(roots.offsets[root], roots.offsets[root + 1]):
        space.states[child.end] = roots.columns[entry]
        space.weights[child.end] = roots.probabilities[entry]
        child.mass += roots.probabilities[entry]
        child.end += 1
    space.child_count = 1
