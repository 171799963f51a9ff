"""Reads ROS messages, whether rclpy or a bag made them."""

import math
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.body import Pose

Quaternion = tuple[float, float, float, float]  # x, y, z, w


class Sweep(NamedTuple):
    """A laser scan, with angles from the robot's heading."""

    time: float
    ranges: Floats
    angles: Floats
    nearest: float
    farthest: float
    place: tuple[float, float] = (0.0, 0.0)  # of the scanner on the robot

    @property
    def returns(self) -> Any:
        return (self.ranges > 0) & (self.ranges >= self.nearest) & (self.ranges < self.farthest)


def seconds(stamp: Any) -> float:
    return float(stamp.sec + stamp.nanosec / 1e9)


def frame_name(name: str) -> str:
    return name.lstrip("/")  # ROS 1 allowed a leading slash


def yaw_of(rotation: Quaternion) -> float:
    x, y, z, w = rotation
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


def planar(pose: Any) -> Pose:
    q = pose.orientation
    return pose.position.x, pose.position.y, yaw_of((q.x, q.y, q.z, q.w))


def sweep_of(scan: Any, time: float, mount: Pose, upside_down: bool) -> Sweep:
    ranges = np.asarray(scan.ranges, np.float64)
    angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
    angles = mount[2] + (-angles if upside_down else angles)
    farthest = scan.range_max if scan.range_max > 0 else math.inf
    return Sweep(time, ranges, angles, scan.range_min, farthest, mount[:2])
