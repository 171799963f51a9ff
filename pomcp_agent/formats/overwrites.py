"""Tables built from statements with wildcards, where a later statement overwrites an earlier one.

Statements are kept as written and resolved together, so memory follows the non-zero entries even
when a wildcard spans billions of cells.
"""

import math
from array import array
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.struct import Floats, Words

ANY = -1


class Overwrites:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._cells, self._values, self._origins = array("q"), array("d"), array("q")

    def __len__(self) -> int:
        return len(self._values)

    def put(self, cell: list[int], value: float, origin: int) -> None:
        """`origin` lets an error point back at the statement."""
        self._cells.extend(cell)
        self._values.append(value)
        self._origins.append(origin)

    def put_block(
        self, span: list[int], inner: dict[int, Words], values: Floats, origin: int
    ) -> None:
        """Set a span to 0, but to `values` where its open axes take the `inner` indices."""
        self.put(span, 0.0, origin)
        columns = (inner.get(axis, index) for axis, index in enumerate(span))
        cells = np.column_stack(np.broadcast_arrays(*columns)).astype(np.int64)
        self._cells.frombytes(cells.tobytes())
        self._values.frombytes(values.tobytes())
        self._origins.extend([origin] * len(values))

    @cached_property
    def _statements(self) -> Words:
        return np.array(self._cells, np.int64).reshape(-1, len(self.shape))

    @cached_property
    def _patterns(self) -> list[tuple[NDArray[np.bool_], Words, Words]]:
        """For each pattern of wildcards: the stated axes, sorted keys and their last statements."""
        stated = self._statements != ANY
        codes = stated @ (1 << np.arange(len(self.shape)))
        patterns = []
        for code in np.unique(codes):
            numbers = np.flatnonzero(codes == code)[::-1]
            axes = stated[numbers[0]]
            keys, first = np.unique(
                self._keys(self._statements[numbers].T, axes), return_index=True
            )
            patterns.append((axes, keys, numbers[first]))
        return patterns

    def _keys(self, cells: Words | tuple[Words, ...], axes: NDArray[np.bool_]) -> Words:
        keys = np.zeros(len(cells[0]), np.int64)
        for axis in np.flatnonzero(axes):
            keys = keys * self.shape[axis] + cells[axis]
        return keys

    def names_axis(self, axis: int) -> bool:
        return bool((self._statements[:, axis] != ANY).any())

    def __call__(self, *cells: Words) -> Floats:
        """The final value of each cell, given one array of indices for each axis."""
        latest = np.full(len(cells[0]), -1)
        for axes, keys, numbers in self._patterns:
            wanted = self._keys(cells, axes)
            place = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            latest = np.maximum(latest, np.where(keys[place] == wanted, numbers[place], -1))
        return np.append(self._values, 0.0)[latest]

    def _spans(self) -> list[tuple[Words, list[int]]]:
        """For each pattern, the keys of its non-zero statements and the extent of its wildcards."""
        values = np.array(self._values)
        return [
            (numbers[values[numbers] != 0], np.where(axes, 1, self.shape).tolist())
            for axes, _, numbers in self._patterns
        ]

    def candidate_count(self) -> int:
        """How many cells `nonzero` has to look at."""
        return sum(len(numbers) * math.prod(extent) for numbers, extent in self._spans())

    def nonzero(self) -> tuple[tuple[Words, ...], Floats]:
        """The indices along each axis, in row-major order, and the values."""
        flat, every = [np.zeros(0, np.int64)], np.ones(len(self.shape), bool)
        for numbers, extent in self._spans():
            if len(numbers):
                corners = self._keys(np.maximum(self._statements[numbers], 0).T, every)
                offsets = self._keys(np.indices(extent).reshape(len(extent), -1), every)
                flat.append((corners[:, None] + offsets).ravel())
        ordered = np.sort(np.concatenate(flat))
        cells = np.unravel_index(ordered[np.diff(ordered, prepend=-1) != 0], self.shape)
        values = self(*cells)
        return tuple(axis[values != 0] for axis in cells), values[values != 0]

    def last_origin(self, prefix: tuple[int, ...]) -> int | None:
        """The origin of the last statement that touches the cells under a prefix."""
        leading = self._statements[:, : len(prefix)]
        touching = np.flatnonzero(((leading == prefix) | (leading == ANY)).all(axis=1))
        return self._origins[touching[-1]] if len(touching) else None
