"""The robot's shape, wheels and scanner."""

import math

from pomcp_agent.native.jit import shared
from pomcp_agent.native.struct import Floats, Plain
from pomcp_agent.navigation.floor import Floor, to_cells

Pose = tuple[float, float, float]


class Body(Plain):
    radius: float
    distance_noise: float  # a share of the distance
    turn_noise: float  # radians a step
    advances: Floats  # (actions), metres
    turns: Floats  # (actions), radians

    max_range: float
    range_noise: float
    outliers: float
    dropped_beams: float
    mount_x: float
    mount_y: float
    angles: Floats  # (beams), from the robot's heading
    cosines: Floats
    sines: Floats


@shared
def scanner_at(
    floor: Floor, body: Body, x: float, y: float, heading: float
) -> tuple[float, float, float, float]:
    """The scanner's place in cells, and the cosine and sine of the heading there."""
    u, v = to_cells(floor, x, y)
    cos, sin = math.cos(heading - floor.yaw), math.sin(heading - floor.yaw)
    ahead, left = body.mount_x * floor.per_metre, body.mount_y * floor.per_metre
    return u + cos * ahead - sin * left, v + sin * ahead + cos * left, cos, sin


@shared
def carried(pose: Pose, source: Pose, target: Pose) -> Pose:
    """Where `pose` lands when `source` is moved rigidly onto `target`."""
    turn, east, north = target[2] - source[2], pose[0] - source[0], pose[1] - source[1]
    cos, sin = math.cos(turn), math.sin(turn)
    return (
        target[0] + cos * east - sin * north,
        target[1] + sin * east + cos * north,
        pose[2] + turn,
    )
