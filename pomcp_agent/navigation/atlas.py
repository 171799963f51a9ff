"""What a scanner would see from every part of the map, for finding a lost robot at once."""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from pomcp_agent.native.jit import inline, kernel, primitive
from pomcp_agent.native.layout import I64, pointer
from pomcp_agent.native.struct import Flags, Floats, Plain, Struct, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.navigation.body import Body, Pose
from pomcp_agent.navigation.floor import Floor, cast, to_metres
from pomcp_agent.navigation.scan import Scan

DIRECTIONS = 128
CAP = 7  # the most that one beam adds to a score, in units
MAX_MATCHED = 36  # beams, so that a score fits in a byte
_SPACING, _MAX_VIEWS, _UNIT = 0.25, 400_000, 0.0625
_BYTES = ir.VectorType(ir.IntType(8), DIRECTIONS)


class Atlas(Plain):
    us: Floats  # (views)
    vs: Floats
    unit: float  # metres
    reach: float
    ranges: Flags  # (views * 2 * DIRECTIONS), in units; twice round, so that any turn is one load

    @classmethod
    def of(cls, floor: Floor, body: Body) -> "Atlas":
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
        atlas = cls(us=us, vs=vs, unit=unit, reach=min(body.max_range, 255 * unit), ranges=ranges)
        _survey(atlas, floor)
        return atlas


@kernel
def _survey(atlas: Atlas, floor: Floor) -> None:
    for view in range(len(atlas.us)):
        du, dv, angle = 1.0, 0.0, math.tau / DIRECTIONS
        for slot in range(2 * DIRECTIONS * view, 2 * DIRECTIONS * view + DIRECTIONS):
            distance = cast(floor, atlas.us[view], atlas.vs[view], du, dv, atlas.reach)
            atlas.ranges[slot] = atlas.ranges[slot + DIRECTIONS] = int(distance / atlas.unit + 0.5)
            du, dv = (
                math.cos(angle) * du - math.sin(angle) * dv,
                math.sin(angle) * du + math.cos(angle) * dv,
            )


class Query(Struct):
    """A scan in the atlas's terms."""

    count: int
    directions: Words  # (MAX_MATCHED)
    ranges: Flags  # (MAX_MATCHED)

    def __init__(self) -> None:
        super().__init__(directions=np.zeros(MAX_MATCHED, "i8"), ranges=np.zeros(MAX_MATCHED, "u1"))


@inline
def pose_query(query: Query, atlas: Atlas, scan: Scan) -> None:
    query.count, seen = 0, 0
    for beam in range(len(scan.ranges)):
        if scan.ranges[beam] > 0:
            seen += 1
            if seen * min(MAX_MATCHED, scan.usable) // scan.usable > query.count:
                turns = scan.body.angles[beam] / math.tau
                query.directions[query.count] = math.floor(turns * DIRECTIONS + 0.5) % DIRECTIONS
                query.ranges[query.count] = int(
                    min(scan.ranges[beam], atlas.reach) / atlas.unit + 0.5
                )
                query.count += 1


def _emit_scores(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    view, directions, ranges, count, scores = args
    byte, lanes = _BYTES.element, ir.VectorType(ir.IntType(32), DIRECTIONS)

    def lesser(first: Any, second: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", first, second), first, second)

    total = cgutils.alloca_once_value(builder, _BYTES([0] * DIRECTIONS))
    with cgutils.for_range(builder, count) as loop:
        turn = builder.load(builder.gep(pointer(builder, directions, I64), [loop.index]))
        expected = builder.load(pointer(builder, builder.add(view, turn), _BYTES), align=1)
        reading = builder.load(builder.gep(pointer(builder, ranges, byte), [loop.index]))
        first = builder.insert_element(_BYTES(None), reading, lanes.element(0))
        measured = builder.shuffle_vector(first, first, lanes([0] * DIRECTIONS))
        low = lesser(expected, measured)
        gap = builder.add(builder.sub(expected, low), builder.sub(measured, low))
        builder.store(
            builder.add(builder.load(total), lesser(gap, _BYTES([CAP] * DIRECTIONS))), total
        )
    builder.store(result := builder.load(total), pointer(builder, scores, _BYTES), align=1)
    kind, name = ir.FunctionType(byte, [_BYTES]), f"llvm.vector.reduce.umin.v{DIRECTIONS}i8"
    least = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [result])
    return builder.zext(least, I64)


@primitive(types.int64, _emit_scores)
def _score_headings(view: int, directions: int, ranges: int, count: int, scores: int) -> int:
    """The arguments are addresses. Writes a score for each heading, and returns the least."""
    row = np.frombuffer(ctypes.string_at(view, 2 * DIRECTIONS), np.uint8).astype(int)
    turns = np.frombuffer(ctypes.string_at(directions, 8 * count), np.int64)
    measured = np.frombuffer(ctypes.string_at(ranges, count), np.uint8)
    gaps = np.abs(row[turns + np.arange(DIRECTIONS)[:, None]] - measured)
    totals = np.minimum(gaps, CAP).sum(axis=1).astype(np.uint8)
    ctypes.memmove(scores, totals.tobytes(), DIRECTIONS)
    return int(totals.min())


@inline
def score_view(atlas: Atlas, query: Query, view: int, scores: Flags, first: int) -> int:
    return _score_headings(
        address_of(atlas.ranges, 2 * DIRECTIONS * view),
        address_of(query.directions, 0),
        address_of(query.ranges, 0),
        query.count,
        address_of(scores, first),
    )


@inline
def pose_of(atlas: Atlas, floor: Floor, body: Body, view: int, direction: int) -> Pose:
    """The robot's pose when its scanner is at a view."""
    x, y = to_metres(floor, atlas.us[view], atlas.vs[view])
    heading = floor.yaw + direction * (math.tau / DIRECTIONS)
    cos, sin = math.cos(heading), math.sin(heading)
    return (
        x - cos * body.mount_x + sin * body.mount_y,
        y - sin * body.mount_x - cos * body.mount_y,
        heading,
    )
