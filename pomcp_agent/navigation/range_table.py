"""What a scanner would see from every part of the map, for finding a lost robot at once."""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.simd import BYTE_CAP, BYTE_LANES, capped_distances
from pomcp_agent.native.struct import Flags, Floats, Plain, Struct, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.navigation.body import Body, Pose, scanner_at
from pomcp_agent.navigation.floor import Floor, cast, to_metres
from pomcp_agent.navigation.scan import Scan

DIRECTIONS = BYTE_LANES
CAP = BYTE_CAP  # the most that one beam adds to a score, in units
MAX_MATCHED = 36  # beams, so that a score fits in a byte
_SPACING, _MAX_VIEWS, _UNIT = 0.25, 400_000, 0.0625


class RangeTable(Plain):
    us: Floats  # (views)
    vs: Floats
    unit: float  # metres
    reach: float
    ranges: Flags  # (views * 2 * DIRECTIONS), in units; twice round, so that any turn is one load

    @classmethod
    def of(cls, floor: Floor, body: Body) -> "RangeTable":
        area = np.count_nonzero(floor.clearance > 0) * floor.resolution**2
        spacing = max(
            min(_SPACING, max(math.sqrt(area / 2000), floor.resolution)),
            math.sqrt(area / _MAX_VIEWS),
        )
        least = max(body.radius - math.hypot(body.mount_x, body.mount_y) - spacing / 2, 0.0)
        vs, us = (
            (part + 0.5) * spacing * floor.per_metre
            for part in (floor.sampled(spacing) > least).nonzero()
        )
        unit = _UNIT * max(spacing / _SPACING, 0.6)
        ranges = np.zeros(len(us) * 2 * DIRECTIONS, np.uint8)
        range_table = cls(
            us=us, vs=vs, unit=unit, reach=min(body.max_range, 255 * unit), ranges=ranges
        )
        _cast_rays(range_table, floor)
        return range_table


@kernel
def _cast_rays(range_table: RangeTable, floor: Floor) -> None:
    for view in range(len(range_table.us)):
        du, dv, angle = 1.0, 0.0, math.tau / DIRECTIONS
        for slot in range(2 * DIRECTIONS * view, 2 * DIRECTIONS * view + DIRECTIONS):
            distance = cast(
                floor, range_table.us[view], range_table.vs[view], du, dv, range_table.reach
            )
            range_table.ranges[slot] = range_table.ranges[slot + DIRECTIONS] = int(
                distance / range_table.unit + 0.5
            )
            du, dv = (
                math.cos(angle) * du - math.sin(angle) * dv,
                math.sin(angle) * du + math.cos(angle) * dv,
            )


class Query(Struct):
    """A scan in the table's units."""

    count: int
    directions: Words  # (MAX_MATCHED)
    ranges: Flags  # (MAX_MATCHED)

    def __init__(self) -> None:
        super().__init__(directions=np.zeros(MAX_MATCHED, "i8"), ranges=np.zeros(MAX_MATCHED, "u1"))


@inline
def _is_telling(scan: Scan, beam: int) -> bool:
    """A missing return between two returns is more likely a dropped beam than an opening."""
    ranges, reach = scan.ranges, scan.body.max_range
    alone = ranges[max(beam - 1, 0)] < reach or ranges[min(beam + 1, len(ranges) - 1)] < reach
    return ranges[beam] < reach or (ranges[beam] > 0 and not alone)


@inline
def pose_query(query: Query, range_table: RangeTable, scan: Scan) -> None:
    query.count, seen, usable = 0, 0, 0
    for beam in range(len(scan.ranges)):
        usable += _is_telling(scan, beam)
    for beam in range(len(scan.ranges)):
        if _is_telling(scan, beam):
            seen += 1
            if seen * min(MAX_MATCHED, usable) // usable > query.count:
                turns = scan.angles[beam] / math.tau
                query.directions[query.count] = math.floor(turns * DIRECTIONS + 0.5) % DIRECTIONS
                query.ranges[query.count] = int(
                    min(scan.ranges[beam], range_table.reach) / range_table.unit + 0.5
                )
                query.count += 1


@inline
def score_view(range_table: RangeTable, query: Query, view: int, scores: Flags, first: int) -> int:
    return capped_distances(
        address_of(range_table.ranges, 2 * DIRECTIONS * view),
        address_of(query.directions, 0),
        address_of(query.ranges, 0),
        query.count,
        address_of(scores, first),
    )


@inline
def score_pose(range_table: RangeTable, query: Query, scan: Scan, pose: Pose) -> int:
    """The score that a pose would have as a view, which is never quite so well placed."""
    u, v, _, _ = scanner_at(scan.floor, scan.body, pose[0], pose[1], pose[2])
    score = 0.0
    for beam in range(query.count):
        angle = pose[2] - scan.floor.yaw + query.directions[beam] * (math.tau / DIRECTIONS)
        distance = cast(scan.floor, u, v, math.cos(angle), math.sin(angle), range_table.reach)
        score += min(abs(distance / range_table.unit - query.ranges[beam]) + 1, CAP)
    return int(score)


@inline
def pose_of(range_table: RangeTable, floor: Floor, body: Body, view: int, direction: int) -> Pose:
    """The robot's pose when its scanner is at a view."""
    x, y = to_metres(floor, range_table.us[view], range_table.vs[view])
    heading = floor.yaw + direction * (math.tau / DIRECTIONS)
    cos, sin = math.cos(heading), math.sin(heading)
    return (
        x - cos * body.mount_x + sin * body.mount_y,
        y - sin * body.mount_x - cos * body.mount_y,
        heading,
    )
