"""The geometry of a map: distances to walls, rays and straight moves."""

import math

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import ModelError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.native.jit import shared
from pomcp_agent.native.struct import Flags, Plain, Singles

_BLOCKING = 50  # cells from this value up, and unknown ones, stop the robot and its rays
_BORDER = 0.6  # metres of wall around the free cells, so that no lookup or ray leaves the grid


class Floor(Plain):
    """The free part of a map. (u, v) are its own coordinates, in cells."""

    clearance: Singles  # (height * width): metres to the nearest wall, negative inside one
    solid: Flags  # (height * width): occupied or off the map, and not merely unknown
    width: int
    height: int
    resolution: float
    per_metre: float
    x: float  # of the corner u = v = 0, in the map frame
    y: float
    yaw: float
    cos: float
    sin: float

    @classmethod
    def of(cls, grid: OccupancyMap) -> "Floor":
        from scipy import ndimage  # slow to import

        free, size = (grid.cells >= 0) & (grid.cells < _BLOCKING), grid.resolution
        if not free.any():
            raise ModelError("the map has no free cell; check `negate` and `free_thresh`")
        rows, columns = (np.flatnonzero(free.any(axis=axis)) for axis in (1, 0))
        border = min(math.ceil(_BORDER / size), 100) + 2
        part = np.s_[rows[0] : rows[-1] + 1 + 2 * border, columns[0] : columns[-1] + 1 + 2 * border]
        free = np.pad(free, border)[part]
        solid = np.pad(grid.cells >= _BLOCKING, border, constant_values=True)[part]
        outside, inside = (ndimage.distance_transform_edt(part) for part in (free, ~free))
        (x, y, yaw), right, up = grid.origin, columns[0] - border, rows[0] - border
        cos, sin = math.cos(yaw), math.sin(yaw)
        return cls(
            clearance=(np.where(free, outside - 0.5, 0.5 - inside) * size).astype("f4").ravel(),
            solid=solid.astype(np.uint8).ravel(),
            width=free.shape[1],
            height=free.shape[0],
            resolution=size,
            per_metre=1 / size,
            x=x + size * (cos * right - sin * up),
            y=y + size * (sin * right + cos * up),
            yaw=yaw,
            cos=cos,
            sin=sin,
        )

    def blank(self, spacing: float, width: int, height: int, clearance: float) -> "Floor":
        """An empty grid with the same corner."""
        return Floor(
            clearance=np.full(width * height, clearance, np.float32),
            solid=np.zeros(width * height, np.uint8),
            width=width,
            height=height,
            resolution=spacing,
            per_metre=1 / spacing,
            **{name: getattr(self, name) for name in ("x", "y", "yaw", "cos", "sin")},
        )

    def sampled(self, spacing: float) -> NDArray[np.float32]:
        """The clearance at the centres of squares that are `spacing` metres wide."""
        from scipy import ndimage

        step, grid = spacing * self.per_metre, self.clearance.reshape(self.height, self.width)
        shape = [max(3, math.ceil(length / step)) for length in grid.shape]
        return ndimage.affine_transform(
            grid, [step, step], step / 2 - 0.5, shape, order=1, mode="nearest"
        )


@shared
def wrapped(angle: float) -> float:
    return angle - math.tau * np.floor(angle * (1 / math.tau) + 0.5)


@shared
def to_cells(floor: Floor, x: float, y: float) -> tuple[float, float]:
    east, north = (x - floor.x) * floor.per_metre, (y - floor.y) * floor.per_metre
    return floor.cos * east + floor.sin * north, floor.cos * north - floor.sin * east


@shared
def to_metres(floor: Floor, u: float, v: float) -> tuple[float, float]:
    return (
        floor.x + floor.resolution * (floor.cos * u - floor.sin * v),
        floor.y + floor.resolution * (floor.sin * u + floor.cos * v),
    )


@shared
def clamped(position: float, highest: float) -> float:
    """From 0 to `highest`, whatever comes in: these become indices that nothing checks."""
    return (position if position < highest else highest) if position > 0.0 else 0.0


@shared
def cell_at(floor: Floor, u: float, v: float) -> int:
    return int(clamped(v, floor.height - 1.0)) * floor.width + int(clamped(u, floor.width - 1.0))


@shared
def cell_clearance(floor: Floor, u: float, v: float) -> float:
    return floor.clearance[np.uint64(cell_at(floor, u, v))]


@shared
def is_solid(floor: Floor, u: float, v: float) -> bool:
    return floor.solid[np.uint64(cell_at(floor, u, v))] != 0


@shared
def blend(
    grid: Singles, first: int, width: int, height: int, u: float, v: float
) -> tuple[float, float, float]:
    """The value between cell centres, and its slopes along u and v."""
    u, v = clamped(u - 0.5, width - 1.001), clamped(v - 0.5, height - 1.001)
    across, up, index = u - int(u), v - int(v), first + int(v) * width + int(u)
    low, high = float(grid[np.uint64(index)]), float(grid[np.uint64(index + width)])
    low_slope = grid[np.uint64(index + 1)] - low
    high_slope = grid[np.uint64(index + width + 1)] - high
    rise = high - low + across * (high_slope - low_slope)
    return low + across * low_slope + up * rise, low_slope + up * (high_slope - low_slope), rise


@shared
def clearance_at(floor: Floor, u: float, v: float) -> float:
    return blend(floor.clearance, 0, floor.width, floor.height, u, v)[0]


@shared
def cast(floor: Floor, u: float, v: float, du: float, dv: float, reach: float) -> float:
    """Metres along a unit direction to the first wall, or `reach`."""
    travelled, limit = 0.0, reach * floor.per_metre
    while travelled < limit:
        room = cell_clearance(floor, u + travelled * du, v + travelled * dv) * floor.per_metre
        if room < 0.0:
            return max(travelled - 0.2, 0.0) * floor.resolution
        travelled += max(room - 0.8, 0.4)
    return reach


@shared
def tightest(floor: Floor, u: float, v: float, du: float, dv: float, matters: float) -> float:
    """The least clearance on a straight move, if it is under both `matters` and the start's."""
    length, room = math.sqrt(du * du + dv * dv), clearance_at(floor, u, v)
    least = start = min(room - 1e-3, matters)
    travelled = 0.0
    while travelled < length:
        travelled = min(travelled + max((room - least) * floor.per_metre, 1.0), length)
        room = clearance_at(floor, u + du * travelled / length, v + dv * travelled / length)
        least = min(least, room)
    return least if least < start else matters
