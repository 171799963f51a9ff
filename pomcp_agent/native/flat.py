"""Values of any layout as flat lists of numbers, for networks and for messages."""

import math
from typing import Any

import numpy as np

from pomcp_agent.native.layout import WORD, FixedArray, Group, Layout, LayoutError, Scalar

NUMBER_TYPES = (
    "float64",
    "int64",
    "float32",
    "int32",
    "int16",
    "int8",
    "uint8",
    "uint16",
    "uint32",
)


def numbers_in(layout: Layout, start: int = 0) -> list[tuple[int, int]]:
    """The byte offset of each number in a value, and its index in `NUMBER_TYPES`."""
    if isinstance(layout, Group):
        return [n for offset, item in layout.placed() for n in numbers_in(item, start + offset)]
    dtype = str(layout.dtypes).replace("uint64", "int64")
    if isinstance(layout, Scalar):
        return [(start, NUMBER_TYPES.index(dtype.replace("bool", "int64")))]
    assert isinstance(layout, FixedArray)
    size, kind = np.dtype(dtype).itemsize, NUMBER_TYPES.index(dtype.replace("bool", "uint8"))
    return [(start + size * index, kind) for index in range(math.prod(layout.shape))]


def real_words(layout: Layout) -> Any:
    """The words of a value that each hold one float64."""
    return np.array([offset // WORD for offset, kind in numbers_in(layout) if kind == 0], np.int32)


def are_real(layout: Layout) -> Any:
    return np.array([NUMBER_TYPES[kind].startswith("float") for _, kind in numbers_in(layout)])


def numbers_of(layout: Layout, rows: Any) -> Any:
    """Values, one a row of words, as rows of their numbers."""

    def flat(part: Any) -> list[Any]:
        if isinstance(part, tuple):
            return [column for item in part for column in flat(item)]
        return [part.reshape(len(rows), -1)]

    return np.hstack(flat(layout.columns(rows)), dtype=np.float64)


def value_from(layout: Layout, numbers: Any) -> Any:
    """The value whose numbers these are."""
    if len(numbers) != (count := len(numbers_in(layout))):
        raise LayoutError(f"expected {count} numbers, found {len(numbers)}")
    if not isinstance(layout, Group):
        return np.reshape(numbers, layout.shape) if isinstance(layout, FixedArray) else numbers[0]
    ends = np.cumsum([len(numbers_in(item)) for item in layout.items])
    return layout.gather(
        list(map(value_from, layout.items, np.split(np.asarray(numbers), ends[:-1])))
    )
