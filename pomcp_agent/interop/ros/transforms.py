"""The tree of tf frames, and the robot's scanner and odometry in it."""

import bisect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pomcp_agent.errors import PomcpError
from pomcp_agent.interop.ros.messages import (
    Quaternion,
    Sweep,
    frame_name,
    seconds,
    sweep_of,
    yaw_of,
)
from pomcp_agent.navigation.body import Pose

_KEPT_SECONDS = 10.0  # as in tf2


class MissingTransform(PomcpError):
    pass


def _product(first: Quaternion, second: Quaternion) -> Quaternion:
    (x, y, z, w), (a, b, c, d) = first, second
    return (
        w * a + x * d + y * c - z * b,
        w * b - x * c + y * d + z * a,
        w * c + x * b - y * a + z * d,
        w * d - x * a - y * b - z * c,
    )


class Transform(NamedTuple):
    """A frame's pose in its parent."""

    shift: tuple[float, ...] = (0.0, 0.0, 0.0)
    rotation: Quaternion = (0.0, 0.0, 0.0, 1.0)

    @classmethod
    def of(cls, shift: Any, rotation: Any) -> "Transform | None":
        """From the parts of a message. None if they are not finite, which tf2 drops too."""
        place, turn = (shift.x, shift.y, shift.z), (rotation.x, rotation.y, rotation.z, rotation.w)
        return cls(place, _unit(turn)) if any(turn) and math.isfinite(sum(place + turn)) else None

    @classmethod
    def flat(cls, x: float, y: float, yaw: float) -> "Transform":
        return cls((x, y, 0.0), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))

    def _turned(self, vector: Sequence[float]) -> tuple[float, ...]:
        x, y, z, w = self.rotation
        half = _product(self.rotation, (vector[0], vector[1], vector[2], 0.0))
        return _product(half, (-x, -y, -z, w))[:3]

    def then(self, child: "Transform") -> "Transform":
        shift = tuple(a + b for a, b in zip(self.shift, self._turned(child.shift), strict=True))
        return Transform(shift, _product(self.rotation, child.rotation))

    def inverse(self) -> "Transform":
        x, y, z, w = self.rotation
        back = Transform(rotation=(-x, -y, -z, w))
        return back._replace(shift=back._turned([-part for part in self.shift]))

    def toward(self, other: "Transform", share: float) -> "Transform":
        turns = list(zip(self.rotation, other.rotation, strict=True))
        sign = math.copysign(1, sum(a * b for a, b in turns))
        shift = tuple(a + share * (b - a) for a, b in zip(self.shift, other.shift, strict=True))
        return Transform(shift, _unit([a + share * (sign * b - a) for a, b in turns]))

    @property
    def planar(self) -> Pose:
        return self.shift[0], self.shift[1], yaw_of(self.rotation)

    @property
    def upside_down(self) -> bool:
        return self._turned((0.0, 0.0, 1.0))[2] < 0


def _unit(turn: Sequence[float]) -> Quaternion:
    (x, y, z, w), size = turn, math.hypot(*turn)
    return x / size, y / size, z / size, w / size


class Track:
    """One transform over time. Between samples it is interpolated."""

    def __init__(self, kept_seconds: float = _KEPT_SECONDS) -> None:
        self.times: list[float] = []
        self._transforms: list[Transform] = []
        self._kept = kept_seconds

    def add(self, time: float, transform: Transform) -> None:
        if self.times and time < self.times[-1] - min(self._kept, 1.0):
            self.forget_after(time)  # the clock was set back
        place = bisect.bisect(self.times, time)
        self.times.insert(place, time)
        self._transforms.insert(place, transform)
        if self.times[0] < time - 2 * self._kept:
            old = bisect.bisect(self.times, time - self._kept)
            del self.times[:old], self._transforms[:old]

    def forget_after(self, time: float) -> None:
        place = bisect.bisect(self.times, time)
        del self.times[place:], self._transforms[place:]

    def at(self, time: float) -> Transform:
        """A scan often comes just before its odometry, so the last step is carried on, once."""
        place = min(bisect.bisect(self.times, time), len(self.times) - 1)
        if place == 0 or time == math.inf or self.times[place] == self.times[place - 1]:
            return self._transforms[place]
        share = (time - self.times[place - 1]) / (self.times[place] - self.times[place - 1])
        return self._transforms[place - 1].toward(self._transforms[place], min(share, 2.0))


class Frames:
    def __init__(self, kept_seconds: float = _KEPT_SECONDS) -> None:
        self._edges: dict[str, tuple[str, Track]] = {}  # by child
        self._kept = kept_seconds

    def add(self, parent: str, child: str, time: float, transform: Transform) -> None:
        if self._edges.get(child, ("",))[0] != parent:
            self._edges[child] = parent, Track(self._kept)
        self._edges[child][1].add(time, transform)

    def take(self, message: Any, static: bool) -> list[tuple[str, float]]:
        """From a `TFMessage`. Returns the parent and the time of each transform in it."""
        taken = []
        for stamped in message.transforms:
            parent, child = frame_name(stamped.header.frame_id), frame_name(stamped.child_frame_id)
            transform = Transform.of(stamped.transform.translation, stamped.transform.rotation)
            if transform and parent and parent != child:
                if static:
                    self._edges.pop(child, None)
                self.add(parent, child, time := seconds(stamped.header.stamp), transform)
                taken.append((parent, time))
        return taken

    def ancestors(self, frame: str) -> list[str]:
        """From the frame itself up."""
        chain = [frame]
        while chain[-1] in self._edges and self._edges[chain[-1]][0] not in chain:
            chain.append(self._edges[chain[-1]][0])
        return chain

    def lookup(self, target: str, source: str, time: float = math.inf) -> Transform:
        """The pose of `source` in `target`."""
        chains = self.ancestors(target), self.ancestors(source)
        common = next((frame for frame in chains[0] if frame in chains[1]), None)
        if common is None:
            raise MissingTransform(f"tf has no transform from {target!r} to {source!r}")
        poses = []
        for chain in chains:
            pose = Transform()
            for frame in chain[: chain.index(common)]:
                pose = self._edges[frame][1].at(time).then(pose)
            poses.append(pose)
        return poses[0].inverse().then(poses[1])

    def sweep(self, scan: Any, time: float, base: str, mount: Pose | None) -> Sweep:
        """`mount` takes the place of tf."""
        if mount:
            return sweep_of(scan, time, mount, False)
        scanner = self.lookup(base, frame_name(scan.header.frame_id) or base, time)
        return sweep_of(scan, time, scanner.planar, scanner.upside_down)
