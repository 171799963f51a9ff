"""Decides from a scan whether the way ahead is clear, and whether the scanner can be believed."""

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.interop.ros.messages import Sweep
from pomcp_agent.native.struct import Floats

_FRONT = 0.35  # radians to each side, which must hold a usable beam
_SKIN = 0.8  # of the radius; what is nearer is the robot itself, unless it is dead ahead
_SURE_REACH = 0.75  # of the scanner's, within which a wall should give a return
STALLED = "the scanner returns nothing"


def is_front(angles: Floats) -> NDArray[np.bool_]:
    return np.cos(angles) > np.cos(_FRONT)


def should_return(expected: Floats, reach: float) -> NDArray[np.bool_]:
    return expected < _SURE_REACH * reach


def obstruction(sweep: Sweep, radius: float, way: float, wall_ahead: bool) -> str | None:
    """Why the robot must not drive `way` metres ahead, or None if it may.

    Some drivers write 0 or NaN for no return, so those mean blindness only with a `wall_ahead`.
    """
    ranges, cos, sin = sweep.ranges, np.cos(sweep.angles), np.sin(sweep.angles)
    front, hits = is_front(sweep.angles), sweep.returns
    too_close = (ranges == -np.inf) | ((ranges > 0) & (ranges < sweep.nearest))
    ahead, left = (
        sweep.place[0] + ranges[hits] * cos[hits],
        sweep.place[1] + ranges[hits] * sin[hits],
    )
    foreign = front[hits] | (np.hypot(ahead, left) > _SKIN * radius)
    in_the_way = foreign & (ahead > 0) & (np.hypot(np.maximum(ahead - way, 0), left) < radius)
    if in_the_way.any() or (too_close & (cos > 0.5)).any():
        return "obstacle ahead"
    blind = not front.any() or (wall_ahead and (ranges[front] > 0).mean() <= 1 / 4)
    return "cannot see ahead" if blind else None
