"""Sparse rows of probabilities that can be sampled in constant time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Floats, Indices, Struct, Words


@kernel
def _fill_alias_tables(offsets: Words, share: Floats, alias: Indices, stack: Words) -> None:
    """Vose's method. `share` enters as probability times row length; light entries stack up from
    the front of a row's part of `stack`, and heavy ones from its back."""
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        light, heavy = start, end
        for entry in range(start, end):
            alias[entry] = entry
            if share[entry] < 1.0:
                stack[light] = entry
                light += 1
            else:
                heavy -= 1
                stack[heavy] = entry
        while light > start and heavy < end:
            taker, giver = stack[light - 1], stack[heavy]
            alias[taker] = giver
            share[giver] -= 1.0 - share[taker]
            if share[giver] < 1.0:
                stack[light - 1] = giver
                heavy += 1
            else:
                light -= 1


@dataclass(frozen=True)
class Rows:
    """Compressed rows. Row r owns the entries from `offsets[r]` up to `offsets[r + 1]`."""

    offsets: Words
    columns: Indices  # ascending within a row
    probabilities: Floats
    share: Floats  # the chance that a uniformly picked entry stands for itself
    alias: Indices  # the entry that it stands for otherwise

    @classmethod
    def build(cls, count: int, rows: Words, columns: Words, probabilities: Floats) -> "Rows":
        """From entries sorted by row and column, whose rows total 1."""
        lengths = np.bincount(rows, minlength=count)
        offsets = np.concatenate(([0], np.cumsum(lengths))).astype(np.int64)
        share, alias = probabilities * lengths[rows], np.empty(len(rows), np.int32)
        _fill_alias_tables(offsets, share, alias, np.empty(len(rows), np.int64))
        return cls(offsets, columns.astype(np.int32), probabilities, share, alias)

    def row_of_entries(self) -> Words:
        return _row_of_entries(self.offsets)

    def sample(self, row: int, rng: Rng) -> int:
        """An entry of the row."""
        start = self.offsets[row]
        position = rng.random() * (self.offsets[row + 1] - start)
        entry = start + int(position)
        other = self.alias[entry]
        return entry if position - int(position) < self.share[entry] else other

    def probability(self, row: int, column: int) -> float:
        return find_probability(self.offsets, self.columns, self.probabilities, row, column)


class Matrix(Struct):
    """Compressed rows as kernels read them."""

    offsets: Words
    columns: Indices
    probabilities: Floats

    @classmethod
    def of(cls, rows: Rows) -> "Matrix":
        return cls(offsets=rows.offsets, columns=rows.columns, probabilities=rows.probabilities)

    def row_of_entries(self) -> Words:
        return _row_of_entries(self.offsets)

    def to_scipy(self, width: int) -> Any:
        from scipy import sparse  # slow to import, and planning has no use for it

        shape = (len(self.offsets) - 1, width)
        return sparse.csr_array((self.probabilities, self.columns, self.offsets), shape)


def _row_of_entries(offsets: Words) -> Words:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def find_probability(
    offsets: Words, columns: Indices, probabilities: Floats, row: int, column: int
) -> float:
    low, count = offsets[row], offsets[row + 1] - offsets[row]
    if count == 0:
        return 0.0
    while count > 1:
        half = count >> 1
        low += half if columns[low + half] <= column else 0
        count -= half
    return probabilities[low] if columns[low] == column else 0.0


_find_probability = inline(find_probability)


@inline
def probability_of(matrix: Matrix, row: int, column: int) -> float:
    return _find_probability(matrix.offsets, matrix.columns, matrix.probabilities, row, column)
