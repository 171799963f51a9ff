"""Finds a few whole numbers of a state that explain its value and its best action."""

from typing import NamedTuple, cast

import numpy as np

from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.flat import NUMBER_TYPES, are_real, numbers_in, numbers_of
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.enumeration import ValueTable
from pomcp_agent.values.exploration import Explored
from pomcp_agent.values.network import FittedValues, ValueNetwork, evaluate

_MOST_NUMBERS, _MOST_CELLS, _MOST_CHOSEN = 1024, 2_000_000, 6
_MOST_UNEXPLAINED, _LEAST_IMPROVEMENT = 0.2, 0.7  # of the variance; a factor on what is left
_ENOUGH = 0.05
_MOST_ALONE = 0.01  # of the states may have no twin; otherwise many would be missing
_CELL_NS, _STATE_NS = 40, 1500


class Abstraction(NamedTuple):
    table: ValueTable  # with a mask. It has no advantages
    unexplained: float  # the share of the values' variance


@kernel
def _evaluate_all(network: ValueNetwork, states: Words, values: Floats, actions: Words) -> None:
    outputs = network.outputs
    for row in range(len(values)):
        evaluate(network, address_of(states, row * (len(states) // len(values))), len(outputs))
        values[row], actions[row] = outputs[0], 0
        for action in range(len(outputs) - 1):
            if outputs[1 + action] > outputs[1 + actions[row]]:
                actions[row] = action


def _groups(column: Floats | Words) -> Words:
    return np.unique(column, return_inverse=True)[1]


def _unexplained(groups: Words, values: Floats) -> float:
    """When each value is predicted by the mean of the others in its group."""
    others = np.bincount(groups)[groups] - 1
    if (others == 0).mean() > _MOST_ALONE:
        return np.inf
    means = (np.bincount(groups, values)[groups] - values) / np.maximum(others, 1)
    return float(((values - means)[others > 0] ** 2).mean() / (values.var() + 1e-30))


def _extend(
    chosen: list[int], groups: Words, columns: dict[int, Words], target: Floats, effort: Effort
) -> Words:
    """Forward selection: add to `chosen` for as long as that explains much more of the target."""
    left = _unexplained(groups, target)
    while len(chosen) < _MOST_CHOSEN and left > _ENOUGH:
        joined = {place: groups * (own.max() + 1) + own for place, own in columns.items()}
        scores = {p: _unexplained(g, target) for p, g in joined.items() if g.max() < _MOST_CELLS}
        effort.spend(len(columns) * len(target) * _CELL_NS / 2)
        best = min(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best] >= _LEAST_IMPROVEMENT * left:
            break
        chosen.append(best)
        groups, left = _groups(joined[best]), scores[best]
    return groups


def find_abstraction(
    runtime: Runtime, explored: Explored, fitted: FittedValues, effort: Effort
) -> Abstraction | None:
    places, actions = numbers_in(runtime.state), len(runtime.declaration.actions)
    if len(places) > _MOST_NUMBERS:
        return None
    count = min(_MOST_CELLS // len(places), len(explored.states))
    rows = explored.states[np.linspace(0, len(explored.states) - 1, count).astype(int)]
    network, values = fitted.network(actions), np.zeros(count)
    best = np.zeros(count, np.int64)
    effort.load(_evaluate_all, network, rows.ravel(), values, best)
    _evaluate_all(network, rows.ravel(), values, best)
    effort.spend(count * (_STATE_NS + len(places) * _CELL_NS))
    numbers = numbers_of(runtime.state, rows[:, :-1].copy()).T
    whole = np.flatnonzero(~are_real(runtime.state)).tolist()
    columns = {place: _groups(numbers[place]) for place in whole}
    groups = _extend(chosen := cast(list[int], []), np.zeros(count, int), columns, values, effort)
    if not chosen or _unexplained(groups, values) > _MOST_UNEXPLAINED:
        return None
    marks = np.random.default_rng(0).permutation(actions).astype(np.float64)
    groups = _extend(chosen, groups, columns, marks[best], effort)
    mask = np.zeros(WORD * runtime.state.words, np.uint8)
    for offset, kind in (places[place] for place in chosen):
        mask[offset : offset + np.dtype(NUMBER_TYPES[kind]).itemsize] = 255
    kept = rows[:, :-1] & mask.view(np.int64)
    firsts = np.unique(groups, return_index=True)[1]
    table = np.zeros((len(firsts), 1 + actions), np.float32)
    table[:, 0] = fitted.scale * np.bincount(groups, values) / np.bincount(groups)
    return Abstraction(
        ValueTable(kept[firsts], table, mask.view(np.int64), exact=False),
        _unexplained(groups, values),
    )
