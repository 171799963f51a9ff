"""Directions, beams and plans that several worlds share."""

import math
from typing import Any

import pomcp_agent as pa

# North, east, south, west, and then the diagonals.
DX, DY = (0, 1, 0, -1, 1, 1, -1, -1), (1, 0, -1, 0, 1, -1, -1, 1)


def sector(dx: float, dy: float) -> int:
    """Which eighth of the circle, counted from east; an edge belongs to the eighth before it."""
    return (math.ceil(math.atan2(dy, dx) / (math.pi / 4) - 1e-9) - 1) % 8


def log_normal(value: float, mean: float, deviation: float) -> float:
    return -0.5 * ((value - mean) / deviation) ** 2 - math.log(deviation * 2.5066282746310002)


def check_plan(name: str, rows: Any, most_cells: int) -> None:
    if not (isinstance(rows, list | tuple) and all(isinstance(row, str) for row in rows)):
        raise pa.ModelError(f'{name} must be a list of rows, such as ["..#", "..."]')
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]) or set(row) - set("#."):
            raise pa.ModelError(f"{name} row {number} must be {len(rows[0])} of # wall and . floor")
    if not 1 <= (cells := "".join(rows).count(".")) <= most_cells:
        raise pa.ModelError(f"{name} must have 1 to {most_cells:,} floor cells, not {cells:,}")
