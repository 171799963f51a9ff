"""Steps between the values of a whole number that names a place, such as a cell's index.

Other numbers of the same range are taken to name places too. Their distances make good features,
which a network would need long to learn from the names alone.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEWEST_PLACES, _MOST_PLACES, _MOST_WAYS = 32, 1024, 12  # ways out of a place, on average
_MOST_PAIRS, _FARTHEST = 12, 255


class Pair(NamedTuple):
    first: int  # the index of a number
    second: int
    low: float
    steps: NDArray[np.uint8]  # (places, places)


def _steps(origins: Any, targets: Any, places: int) -> NDArray[np.uint8]:
    """Breadth first from every place at once. Where there is no way, one more than the longest."""
    steps = np.full((places, places), _FARTHEST, np.uint8)
    reached = frontier = np.packbits(np.eye(places, dtype=bool), axis=1)
    for count in range(_FARTHEST):
        steps[np.unpackbits(frontier, axis=1, count=places) != 0] = count
        before, frontier = frontier, np.zeros_like(frontier)
        np.bitwise_or.at(frontier, origins, before[targets])
        frontier, reached = frontier & ~reached, frontier | reached
        if not frontier.any():
            break
    return np.minimum(steps, min(count + 1, _FARTHEST))


def _pairs(numbers: Any, following: Any, whole: list[int]) -> Iterator[Pair]:
    lows, highs, taken = numbers.min(axis=0), numbers.max(axis=0), set()
    named = [n for n in whole if _FEWEST_PLACES <= highs[n] - lows[n] < _MOST_PLACES]
    for mover in named:
        low, places = lows[mover], int(highs[mover] - lows[mover]) + 1
        alike = [n for n in named if abs(lows[n] - low) + abs(highs[n] - highs[mover]) < places / 8]
        if len(alike) < 2 or mover in taken:
            continue
        moves = np.column_stack((numbers[: len(following), mover], following[:, mover])) - low
        moves = np.unique(moves[moves[:, 0] != moves[:, 1]].clip(0, places - 1).astype(int), axis=0)
        if places / 4 < len(moves) <= _MOST_WAYS * places:
            steps, others = _steps(moves[:, 0], moves[:, 1], places), set(alike) - {mover}
            for first, second in itertools.combinations([mover, *sorted(others)], 2):
                yield Pair(first, second, low, steps)
            taken |= others


def find_pairs(numbers: Any, following: Any, whole: list[int]) -> list[Pair]:
    """`numbers` has a row for each state, and `following` the successors of the first ones."""
    return list(itertools.islice(_pairs(numbers, following, whole), _MOST_PAIRS))
