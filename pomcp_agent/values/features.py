"""Turns a state of any form into a few active features, chosen from the states that were met."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.flat import NUMBER_TYPES, are_real, numbers_in, numbers_of
from pomcp_agent.native.jit import as_int, inline
from pomcp_agent.native.layout import WORD, Layout
from pomcp_agent.native.struct import Flags, Indices, Singles, Struct
from pomcp_agent.native.words import number_at
from pomcp_agent.values.distances import Pair, find_pairs
from pomcp_agent.values.exploration import Explored

# A number's size; that it is not at its low; its value; its two nearest knots; its bits; and its
# value together with the one before it.
_SIZE, _FLAG, _VALUE, _KNOTS, _BITS, _PAIR = range(6)
MAX_FEATURES = 8192
_MOST_VALUES, _MOST_PAIRS, _MOST_BITS = 512, 1024, 52
_KNOT_COUNTS = (12, 96)
_FEW_NUMBERS = 32  # with more, each gets fewer features
RULE = np.dtype(
    [
        ("offset", "i4"),
        ("kind", "i2"),
        ("mode", "i2"),
        ("first", "i4"),  # feature
        ("count", "i4"),  # of values, knots or bits
        ("low", "f8"),
        ("scale", "f8"),
        # Unless there are no places, the number gives way to its distance from another.
        ("places", "i4"),
        ("table", "i4"),  # where the distances begin
        ("other_offset", "i4"),
        ("other_kind", "i4"),
    ]
)


class Encoding(NamedTuple):
    rules: NDArray[Any]
    distances: Flags


class Features(Struct):
    rules: Annotated[NDArray[Any], RULE]
    distances: Flags
    active: Indices
    amounts: Singles

    def __init__(self, encoding: Encoding) -> None:
        rules, distances = encoding
        most = 1 + int(np.where(rules["mode"] == _BITS, rules["count"], 2).sum())
        active, amounts = np.zeros(most, np.int32), np.zeros(most, np.float32)
        super().__init__(rules=rules, distances=distances, active=active, amounts=amounts)


def feature_count(rules: NDArray[Any]) -> int:
    return int(rules["first"][-1] + rules["count"][-1]) if len(rules) else 1


def _distance_rules(pairs: list[Pair], places: list[tuple[int, int]]) -> Iterator[tuple[Any, ...]]:
    table = 0
    for first, second, low, steps in pairs:
        source = len(steps), table, *places[second]
        yield *places[first], _SIZE, 1, low, -2 / steps.mean(), *source
        yield (
            *places[first],
            _KNOTS,
            _KNOT_COUNTS[0],
            low,
            (_KNOT_COUNTS[0] - 1) / steps.max(),
            *source,
        )
        table += steps.size


def choose_encoding(layout: Layout, explored: Explored, horizon: int | None) -> Encoding:
    """The steps left matter only if there is a horizon."""
    states, following = explored.states, numbers_of(layout, explored.successors)
    places, real = numbers_in(layout), list(are_real(layout))
    numbers = np.nan_to_num(numbers_of(layout, states[:, :-1].copy()), posinf=0, neginf=0)
    pairs = find_pairs(numbers, following, np.flatnonzero(~are_real(layout)).tolist())
    if horizon:
        places, real = [*places, (WORD * layout.words, NUMBER_TYPES.index("int64"))], [*real, False]
        numbers = np.column_stack((numbers, states[:, -1]))
    few, found, before = len(places) <= _FEW_NUMBERS, list(_distance_rules(pairs, places)), 0
    for place, is_real, column in zip(places, real, numbers.T, strict=True):
        low, span, values = column.min(), np.ptp(column), 0
        own: list[tuple[int, int, float, float]] = []
        if span and np.isin(column, (low, low + span)).all():
            common = low + span * (column.mean() > low + span / 2)
            own.append((_FLAG, 1, common, 1.0))
        elif span:
            whole = not is_real and low >= 0 and low + span < 2**_MOST_BITS
            bits = int(low + span).bit_length()
            if not (whole and span >= _MOST_VALUES and not few):
                own.append((_SIZE, 1, column.mean(), 1 / column.std()))
            if not is_real and span < _MOST_VALUES:
                own.append((_VALUE, values := int(span) + 1, low, 0.0))
                if 0 < before * values <= _MOST_PAIRS:
                    own.append((_PAIR, before * values, low, values))
            if whole and (span >= _MOST_VALUES or (span > 32 and low + span == 2**bits - 1)):
                own.append((_BITS, bits, 0.0, 0.0))
            elif not values:
                own += [(_KNOTS, n, low, (n - 1) / span) for n in _KNOT_COUNTS[: 1 + few]]
        found += [(*place, *rule, 0, 0, 0, 0) for rule in own]
        before = values
    firsts = itertools.accumulate((rule[3] for rule in found), initial=1)
    rules = [(*r[:3], first, *r[3:]) for r, first in zip(found, firsts, strict=False)]
    kept = np.array([rule for rule in rules if rule[3] + rule[4] <= MAX_FEATURES], RULE)
    return Encoding(kept, np.concatenate([np.zeros(0, "u1"), *(p.steps.ravel() for p in pairs)]))


@inline
def _distance(features: Features, rule: Any, state: int, number: float) -> float:
    other, last = number_at(state + rule.other_offset, as_int(rule.other_kind)), rule.places - 1.0
    row, column = int(min(max(number, 0.0), last)), int(min(max(other - rule.low, 0.0), last))
    return features.distances[rule.table + row * rule.places + column]


@inline
def encode(features: Features, state: int) -> int:
    """Fill in the active features, and return their count. The first is always 1, for a bias."""
    active, amounts, count, before, value = features.active, features.amounts, 1, 0, 0
    active[0], amounts[0] = 0, 1.0
    for rule in features.rules:
        number = number_at(state + rule.offset, as_int(rule.kind)) - rule.low
        active[count], amounts[count] = rule.first, 1.0
        if rule.mode == _FLAG:
            count += number != 0.0
            continue
        number = number if number == number else 0.0
        number = _distance(features, rule, state, number) if rule.places else number
        if rule.mode == _SIZE:
            amounts[count] = min(max(number * rule.scale, -8.0), 8.0)
        elif rule.mode == _VALUE:
            before, value = value, int(min(max(number, 0.0), rule.count - 1.0))
            active[count] += value
        elif rule.mode == _PAIR:
            active[count] += before * int(rule.scale) + value
        elif rule.mode == _KNOTS:
            position = min(max(number * rule.scale, 0.0), rule.count - 1.0001)
            active[count], active[count + 1] = (
                rule.first + int(position),
                rule.first + int(position) + 1,
            )
            amounts[count + 1] = position - int(position)
            amounts[count] -= amounts[count + 1]
            count += 1
        else:
            bits = int(min(max(number, 0.0), 2.0**_MOST_BITS))
            for bit in range(rule.count):
                active[count], amounts[count] = rule.first + bit, 1.0
                count += bits >> bit & 1
            continue
        count += 1
    return count
