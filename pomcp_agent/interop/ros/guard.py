"""Decides from a scan alone whether the way ahead is clear."""

from typing import NamedTuple

import numpy as np

from pomcp_agent.native.struct import Floats

_FRONT = 0.35  # radians to each side, which must hold a usable beam
_SKIN = 0.8  # of the radius; what is nearer is the robot itself, unless it is dead ahead


class Sweep(NamedTuple):
    """A laser scan. Angles are the scanner's own."""

    time: float
    ranges: Floats
    angles: Floats
    nearest: float
    farthest: float


def obstruction(sweep: Sweep, mount: Floats, radius: float, way: float) -> str | None:
    """Why the robot must not drive `way` metres ahead, or None if it may."""
    ranges, bearings = sweep.ranges, sweep.angles + mount[2]
    cos, sin = np.cos(bearings), np.sin(bearings)
    front = cos > np.cos(_FRONT)
    too_close = (ranges == -np.inf) | ((ranges > 0) & (ranges < sweep.nearest))
    usable = (ranges > 0) & ~too_close
    hits = usable & (ranges < sweep.farthest)
    ahead, left = mount[0] + ranges[hits] * cos[hits], mount[1] + ranges[hits] * sin[hits]
    foreign = front[hits] | (np.hypot(ahead, left) > _SKIN * radius)
    in_the_way = foreign & (ahead > 0) & (np.hypot(np.maximum(ahead - way, 0), left) < radius)
    if in_the_way.any() or (too_close & (cos > 0.5)).any():
        return "obstacle ahead"
    return None if usable[front].sum() > front.sum() / 4 else "cannot see ahead"
