"""One scan, and how well a pose explains it."""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel, vectorised
from pomcp_agent.native.struct import Floats, Singles, Struct
from pomcp_agent.navigation.body import Body, Pose, scanner_at
from pomcp_agent.navigation.floor import Floor, cast, cell_clearance

_PADDING = 16  # points, so that vector loops have no remainder
_GRAZE = 0.03  # radians by which a ray may miss the edge that a beam passed
_MAX_CLIMBS = 12


class Scan(Struct):
    floor: Floor
    body: Body
    ranges: Floats  # (beams): NaN if unusable, and at most the scanner's reach
    usable: int
    # Where the beams that hit something end, in cells from the scanner.
    hits: int
    padded: int
    ahead: Singles
    left: Singles
    present: Singles  # 1, or 0 for padding
    deviation: float  # of a beam's end from a wall, at the right pose
    tolerance: float  # beyond which a beam disagrees with the map

    def __init__(self, floor: Floor, body: Body) -> None:
        beams = len(body.angles)
        deviation = math.sqrt(body.range_noise**2 + floor.resolution**2 / 2 + 0.04**2)
        points = {name: np.zeros(beams + _PADDING, "f4") for name in ("ahead", "left", "present")}
        super().__init__(floor=floor, body=body, ranges=np.zeros(beams), **points)
        self.deviation, self.tolerance = deviation, 3 * deviation


@inline
def take(scan: Scan, readings: Floats) -> None:
    """As in REP 117, +inf means that nothing was in reach. NaN, -inf and 0 say nothing."""
    body, hits, usable = scan.body, 0, 0
    for beam in range(len(scan.ranges)):
        distance = min(readings[beam], body.max_range) if readings[beam] > 0 else math.nan
        scan.ranges[beam] = distance
        usable += distance > 0
        if distance < body.max_range:
            scan.ahead[hits] = distance * scan.floor.per_metre * body.cosines[beam]
            scan.left[hits] = distance * scan.floor.per_metre * body.sines[beam]
            scan.present[hits] = 1.0
            hits += 1
    scan.hits, scan.usable, scan.padded = hits, usable, -(-hits // _PADDING) * _PADDING
    for point in range(hits, scan.padded):
        scan.ahead[point] = scan.left[point] = scan.present[point] = 0.0


@vectorised
def misfit(scan: Scan, u: float, v: float, cos: float, sin: float, cap: float) -> float:
    """The likelihood field: the sum of squared distances from beam ends to walls, each capped."""
    single, floor = np.float32, scan.floor
    clearance, ahead, left, present = floor.clearance, scan.ahead, scan.left, scan.present
    east, north, along, across = single(u), single(v), single(cos), single(sin)
    right, top, most = single(floor.width - 1), single(floor.height - 1), single(cap * cap)
    total, zero, width = single(0), single(0), np.int32(floor.width)
    for point in range(np.uint64(scan.padded)):
        column = min(max(east + along * ahead[point] - across * left[point], zero), right)
        row = min(max(north + across * ahead[point] + along * left[point], zero), top)
        gap = clearance[np.uint32(np.int32(row) * width + np.int32(column))]
        total += min(gap * gap, most) * present[point]
    return float(total)


@inline
def _misfit_at(scan: Scan, x: float, y: float, heading: float) -> float:
    u, v, cos, sin = scanner_at(scan.floor, scan.body, x, y, heading)
    return misfit(scan, u, v, cos, sin, scan.tolerance)


@kernel
def refined(scan: Scan, x: float, y: float, heading: float, stride: float) -> Pose:
    """The nearby pose that fits best, by a pattern search from strides of so many metres."""
    best = _misfit_at(scan, x, y, heading)
    for _ in range(_MAX_CLIMBS):
        before = best
        for axis in range(3):
            for step in (stride, -stride):
                moved = (
                    x + step * (axis == 0),
                    y + step * (axis == 1),
                    heading + step / 4 * (axis == 2),
                )
                score = _misfit_at(scan, moved[0], moved[1], moved[2])
                if score < best - 1e-3:
                    best, (x, y, heading) = score, moved
                    break
        if best == before:
            stride /= 2
            if stride < 0.015:
                break
    return x, y, heading


@kernel
def misses(scan: Scan, x: float, y: float, heading: float) -> int:
    """The beams that end far from any wall, or that would have gone through one."""
    floor, body, count = scan.floor, scan.body, 0
    u, v, cos, sin = scanner_at(floor, body, x, y, heading)
    for beam in range(len(scan.ranges)):
        distance, ahead, left = scan.ranges[beam], body.cosines[beam], body.sines[beam]
        if not distance > 0:
            continue
        du, dv, cells = (
            cos * ahead - sin * left,
            sin * ahead + cos * left,
            distance * floor.per_metre,
        )
        gap = cell_clearance(floor, u + cells * du, v + cells * dv)
        if distance < body.max_range and abs(gap) > scan.tolerance:
            count += 1
            continue
        clear, blocked = distance - 2 * scan.tolerance, True
        for swerve in (0.0, _GRAZE, -_GRAZE):
            shift = swerve * floor.per_metre  # a near edge needs a sidestep more than a turn
            blocked = blocked and (
                cast(
                    floor, u - shift * dv, v + shift * du, du - swerve * dv, dv + swerve * du, clear
                )
                < clear
            )
        count += blocked
    return count
