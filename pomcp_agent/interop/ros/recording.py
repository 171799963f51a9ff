"""Finds the scanner, the odometry and the frames in a bag."""

import contextlib
import math
import os
import posixpath
from collections.abc import Iterator
from typing import Any

from pomcp_agent.errors import FormatError, unknown_name
from pomcp_agent.formats.ros_bag import Bag, open_bag
from pomcp_agent.interop.ros.messages import Sweep, frame_name, seconds
from pomcp_agent.interop.ros.transforms import Frames, MissingTransform, Track, Transform
from pomcp_agent.navigation.body import Pose

_SCAN, _ODOMETRY = "sensor_msgs/msg/LaserScan", "nav_msgs/msg/Odometry"
_TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_BASES = ("base_footprint", "base_link")
MAX_BEAMS = 100_000


def _nearest(topics: list[str], scan: str) -> list[str]:
    """Those that share most of the scan's namespace, which leaves out another robot's."""
    spaces = {topic: posixpath.dirname(topic) for topic in topics}
    shared = {topic: posixpath.commonpath([spaces[topic], scan]) for topic in topics}
    nearest = [topic for topic in topics if shared[topic] == max(shared.values(), key=len)]
    return [topic for topic in nearest if spaces[topic] == shared[topic]] or nearest


class Recording:
    def __init__(
        self, bag: Bag, scan: str | None, odom: str | None, base: str | None, mount: Pose | None
    ) -> None:
        self._bag, self._mount, self._frames = bag, mount, Frames(math.inf)
        self._scan = self._choose("scan", scan, bag.topics(_SCAN))
        self.count = bag.count(self._scan)
        for static in (True, False):
            names = [t for t in bag.topics(*_TRANSFORMS) if t.endswith("tf_static") == static]
            for topic in names if static else _nearest(names, self._scan):
                for message in bag.messages(topic):
                    self._frames.take(message, static)
        scanner = frame_name(next(bag.messages(self._scan)).header.frame_id)
        chain = self._frames.ancestors(scanner)
        self._odom_frame = next((frame for frame in chain if "odom" in frame), None)
        self._track, self._child = Track(math.inf), ""
        topics = _nearest(bag.topics(_ODOMETRY), self._scan)
        topics = [topic for topic in topics if topic.endswith("/odom")] or topics
        if odom or len(topics) == 1 or not self._odom_frame:
            odom = self._choose("odom", odom, bag.topics(_ODOMETRY) if odom else topics)
            self._read_odometry(odom)
        named = [frame for end in _BASES for frame in chain if frame.endswith(end)]
        below = chain[: chain.index(self._odom_frame)][-1:] if self._odom_frame else []
        self._base = frame_name(base or "") or self._child or next(iter(named + below), _BASES[1])
        odometry = odom or f"tf, from {self._odom_frame}"
        self.sources = {"scan": self._scan, "odometry": odometry, "base": self._base}

    def _choose(self, flag: str, given: str | None, topics: list[str]) -> str:
        kind = _SCAN if flag == "scan" else f"{_ODOMETRY}, nor an odom frame in tf"
        if given and (name := "/" + given.lstrip("/")) in topics:
            return name
        if not topics:
            raise FormatError(f"{self._bag.path}: it has no messages of type {kind}")
        if given:
            raise FormatError(f"{self._bag.path}: {unknown_name(f'{flag} topic', given, topics)}")
        if len(topics) > 1:
            listed = ", ".join(topics)
            raise FormatError(
                f"{self._bag.path}: several topics fit; choose with --{flag}: {listed}"
            )
        return topics[0]

    def _read_odometry(self, topic: str) -> None:
        for message in self._bag.messages(topic):
            pose, self._child = message.pose.pose, frame_name(message.child_frame_id)
            if transform := Transform.of(pose.position, pose.orientation):
                self._track.add(seconds(message.header.stamp), transform)
        if not self._track.times:
            raise FormatError(f"{self._bag.path}: {topic} holds no finite pose")

    def _odometry(self, time: float) -> Pose:
        if not self._track.times:
            return self._frames.lookup(self._odom_frame or "", self._base, time).planar
        offset = self._frames.lookup(self._child or self._base, self._base, time)
        return self._track.at(time).then(offset).planar

    def _check(self, message: Any, index: int) -> None:
        place, times = f"{self._bag.path}: {self._scan}, scan {index + 1}", self._track.times
        if len(message.ranges) > MAX_BEAMS:
            raise FormatError(f"{place}: it has over {MAX_BEAMS:,} beams")
        if not math.isfinite(message.angle_min + message.angle_increment):
            raise FormatError(f"{place}: its angles are not finite")
        if (
            index == 0
            and times
            and not times[0] - 3600 < seconds(message.header.stamp) < times[-1] + 1
        ):
            raise FormatError(
                f"{place}: it is stamped {seconds(message.header.stamp):.3f}, but the odometry "
                f"runs from {times[0]:.3f} to {times[-1]:.3f}; they must use one clock"
            )

    def sweeps(self) -> Iterator[tuple[int, Sweep, Pose]]:
        """Each scan's stamp in nanoseconds, the scan, and the odometry at that time."""
        for index, message in enumerate(self._bag.messages(self._scan)):
            self._check(message, index)
            stamp, time = message.header.stamp, seconds(message.header.stamp)
            try:
                sweep = self._frames.sweep(message, time, self._base, self._mount)
                yield stamp.sec * 10**9 + stamp.nanosec, sweep, self._odometry(time)
            except MissingTransform as error:
                raise FormatError(
                    f"{self._bag.path}: {error}. Record /tf_static too, "
                    "or give the scanner's place with --mount=X,Y,YAW"
                ) from None


@contextlib.contextmanager
def open_recording(path: str | os.PathLike[str], *choices: Any) -> Iterator[Recording]:
    with open_bag(path) as bag:
        yield Recording(bag, *choices)
