"""One scan, and how well a pose explains it."""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel, vectorised
from pomcp_agent.native.struct import Flags, Floats, Singles, Struct
from pomcp_agent.navigation.body import Body, scanner_at
from pomcp_agent.navigation.floor import Floor, cast, cell_clearance, is_solid

LEAST_BEAMS = 3
# What a beam does at a pose: it is unusable, agrees with the map, ends before any wall, passes a
# wall, passes into unknown space, or brings no return where the map has a wall.
SKIPPED, FIT, SHORT, THROUGH, BEYOND, SILENT = range(6)
_PADDING = 16  # points, so that vector loops have no remainder
_GRAZE = 0.03  # radians by which a ray may miss the edge that a beam passed
_CROWD_METRES = 2.0  # within which people can hide much of a scan
_FULL_METRES = 3.0  # from which a return has its full weight
_BEYOND_WEIGHT = 0.4
_DEPTH = 0.7  # cells: mapping marks the cell in which a beam ends, and noise thickens the wall


class Scan(Struct):
    floor: Floor
    body: Body
    ranges: Floats  # (beams): NaN if unusable, and at most the scanner's reach
    angles: Floats  # (beams), from the robot's heading
    cosines: Floats
    sines: Floats
    usable: int
    # Where the beams that hit something end, in cells from the scanner.
    hits: int
    padded: int
    ahead: Singles
    left: Singles
    weights: Singles  # less for near returns, which are dense and are often people; 0 for padding
    mass: float  # their total
    far_hits: int
    deviation: float  # of a beam's end from a wall, at the right pose
    tolerance: float  # beyond which a beam disagrees with the map
    depth: float  # metres by which returns lie behind a mapped surface, on average
    silence_weight: float  # of a missing return, against a beam that passes a wall
    # What `classify` found last.
    kinds: Flags  # (beams)
    contradictions: float  # weighted beams that no unmapped thing can explain
    fits: int  # returns only
    shorts: int
    far_shorts: int
    silences: int

    def __init__(self, floor: Floor, body: Body) -> None:
        beams = len(body.angles)
        deviation = math.sqrt(body.range_noise**2 + floor.resolution**2 / 2 + 0.04**2)
        arrays = {name: np.zeros(beams + _PADDING, "f4") for name in ("ahead", "left", "weights")}
        arrays |= {name: getattr(body, name).copy() for name in ("angles", "cosines", "sines")}
        super().__init__(
            floor=floor, body=body, ranges=np.zeros(beams), kinds=np.zeros(beams, "u1"), **arrays
        )
        self.deviation, self.tolerance = deviation, 3 * deviation
        self.depth = _DEPTH * floor.resolution


@kernel
def aim(scan: Scan, angles: Floats) -> None:
    for beam, angle in enumerate(angles):
        if angle != scan.angles[beam]:
            scan.angles[beam] = angle
            scan.cosines[beam], scan.sines[beam] = math.cos(angle), math.sin(angle)


@inline
def take(scan: Scan, readings: Floats) -> None:
    """As in REP 117, +inf means that nothing was in reach. NaN, -inf and 0 say nothing."""
    body, hits, usable, scan.far_hits, scan.mass = scan.body, 0, 0, 0, 0.0
    for beam in range(len(scan.ranges)):
        distance = min(readings[beam], body.max_range) if readings[beam] > 0 else math.nan
        scan.ranges[beam] = distance
        usable += distance > 0
        if distance < body.max_range:
            scan.ahead[hits] = distance * scan.floor.per_metre * scan.cosines[beam]
            scan.left[hits] = distance * scan.floor.per_metre * scan.sines[beam]
            scan.weights[hits] = min(distance / _FULL_METRES, 1.0) ** 2
            scan.far_hits += distance > _CROWD_METRES
            scan.mass += scan.weights[hits]
            hits += 1
    scan.hits, scan.usable, scan.padded = hits, usable, -(-hits // _PADDING) * _PADDING
    for point in range(hits, scan.padded):
        scan.ahead[point] = scan.left[point] = scan.weights[point] = 0.0


@vectorised
def misfit(scan: Scan, u: float, v: float, cos: float, sin: float, cap: float) -> float:
    """The likelihood field: the sum of squared distances from beam ends to walls, each capped.

    An end inside a wall has twice the cap, since no unmapped thing explains it.
    """
    single, floor = np.float32, scan.floor
    clearance, ahead, left, weights = floor.clearance, scan.ahead, scan.left, scan.weights
    east, north, along, across = single(u), single(v), single(cos), single(sin)
    right, top, most = single(floor.width - 1), single(floor.height - 1), single(cap * cap)
    total, zero, width, depth = single(0), single(0), np.int32(floor.width), single(scan.depth)
    for point in range(np.uint64(scan.padded)):
        column = min(max(east + along * ahead[point] - across * left[point], zero), right)
        row = min(max(north + across * ahead[point] + along * left[point], zero), top)
        gap = clearance[np.uint32(np.int32(row) * width + np.int32(column))] + depth
        total += min(gap * gap, most if gap > zero else most + most) * weights[point]
    return float(total)


@kernel
def misfit_at(scan: Scan, x: float, y: float, heading: float, cap: float) -> float:
    u, v, cos, sin = scanner_at(scan.floor, scan.body, x, y, heading)
    return misfit(scan, u, v, cos, sin, cap)


@inline
def _passage(floor: Floor, u: float, v: float, du: float, dv: float, metres: float) -> int:
    """FIT if a ray, or one close beside it, gets so far. Otherwise, what stops it."""
    stop = 0.0
    for swerve in (0.0, _GRAZE, -_GRAZE):
        shift = swerve * floor.per_metre  # a near edge needs a sidestep more than a turn
        reached = cast(
            floor, u - shift * dv, v + shift * du, du - swerve * dv, dv + swerve * du, metres
        )
        if reached >= metres:
            return FIT
        stop = stop if swerve else reached * floor.per_metre
    for cells in (0.3, 1.0, 2.0, 3.0):
        if is_solid(floor, u + (stop + cells) * du, v + (stop + cells) * dv):
            return THROUGH
    return BEYOND


@kernel
def classify(scan: Scan, x: float, y: float, heading: float) -> None:
    floor, reach = scan.floor, scan.body.max_range
    u, v, cos, sin = scanner_at(floor, scan.body, x, y, heading)
    through = beyond = fits = shorts = far_shorts = silences = 0
    for beam, distance in enumerate(scan.ranges):
        kind = SKIPPED
        if distance > 0:
            du = cos * scan.cosines[beam] - sin * scan.sines[beam]
            dv = sin * scan.cosines[beam] + cos * scan.sines[beam]
            kind = _passage(floor, u, v, du, dv, distance - 1.5 * scan.tolerance)
            cells = distance * floor.per_metre
            if distance == reach:
                kind = FIT if kind == FIT else SILENT
            elif kind == FIT:
                gap = cell_clearance(floor, u + cells * du, v + cells * dv) + scan.depth
                kind = SHORT if gap > scan.tolerance else BEYOND if gap < -scan.tolerance else FIT
                fits += kind == FIT
        scan.kinds[beam] = kind
        through, beyond = through + (kind == THROUGH), beyond + (kind == BEYOND)
        shorts, silences = shorts + (kind == SHORT), silences + (kind == SILENT)
        far_shorts += kind == SHORT and distance > _CROWD_METRES
    scan.contradictions = through + _BEYOND_WEIGHT * beyond + scan.silence_weight * silences
    scan.fits, scan.shorts, scan.far_shorts, scan.silences = fits, shorts, far_shorts, silences


@kernel
def expect(scan: Scan, x: float, y: float, heading: float, ranges: Floats) -> None:
    """What the map alone would give for each beam."""
    u, v, cos, sin = scanner_at(scan.floor, scan.body, x, y, heading)
    for beam in range(len(ranges)):
        ahead, left = scan.cosines[beam], scan.sines[beam]
        du, dv = cos * ahead - sin * left, sin * ahead + cos * left
        ranges[beam] = cast(scan.floor, u, v, du, dv, scan.body.max_range)
