"""Localizes on a recorded bag, with the code that the node runs."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats import tum
from pomcp_agent.formats.ros_map import OccupancyMap, load_map
from pomcp_agent.interop.ros.localizer import START_SPREAD, Localizer, checked_pose
from pomcp_agent.interop.ros.recording import open_recording
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.floor import clearance_at, to_cells, wrapped

Path = str | os.PathLike[str]
_KEPT_SCANS, _MATCHING_SECONDS = 200, 0.05


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The base's pose in the map at each scan."""

    map: OccupancyMap
    stamps: list[int]  # nanoseconds
    poses: Floats  # (scans, 3): x, y, yaw
    probabilities: Floats
    seconds: Floats  # that each scan took, reading the bag aside
    scans: dict[int, Floats]  # for some scans: (points, 2), where their returns lie in the map
    recoveries: int
    sources: dict[str, str]  # what was read from the bag

    def save(self, path: Path) -> None:
        tum.save_tum(path, self.stamps, self.poses)

    def errors(self, reference: Path) -> Floats:
        """(scans, 2): metres and radians from a TUM file. NaN where that has no pose so near."""
        times, poses = tum.load_tum(reference)
        own = np.array(self.stamps) / 1e9
        gaps = np.abs(
            own - times[np.rint(np.interp(own, times, np.arange(len(times)))).astype(int)]
        )
        usual = np.median(np.diff(times)) if len(times) > 1 else 0.0
        known = (gaps < _MATCHING_SECONDS) | ((gaps < usual) & (times[0] < own) & (own < times[-1]))
        if not known.any():
            raise PomcpError(
                f"{reference}: its stamps, {times[0]:.3f} to {times[-1]:.3f}, "
                f"miss those of the scans, {own.min():.3f} to {own.max():.3f}"
            )
        x, y, yaw = (np.interp(own, times, part) for part in (*poses.T[:2], np.unwrap(poses[:, 2])))
        apart = np.hypot(self.poses[:, 0] - x, self.poses[:, 1] - y)
        errors = np.column_stack((apart, np.abs(wrapped(self.poses[:, 2] - yaw))))
        return np.where(known[:, None], errors, math.nan)


def localize(
    map: OccupancyMap | Path,
    bag: Path,
    *,
    start: Sequence[float] | None = None,
    scan: str | None = None,
    odom: str | None = None,
    base: str | None = None,
    mount: Sequence[float] | None = None,
    seed: int | None = 0,
    on_progress: Callable[[int, int], None] | None = None,
) -> Trajectory:
    """Without `start`, the robot finds itself. The other names are needed only where several fit.

    `scan` and `odom` are topics, `base` is a frame, and `mount` takes the place of tf.
    `on_progress` is told the scans done and their total.
    """
    start, mount = checked_pose("start", start), checked_pose("mount", mount)
    grid = map if isinstance(map, OccupancyMap) else load_map(map)
    with open_recording(bag, scan, odom, base, mount) as recording:
        localizer = Localizer(grid, {"radius": 0.1}, seed)
        if start:
            floor = localizer.world.floor
            if clearance_at(floor, *to_cells(floor, *start[:2])) < -0.5:
                raise PomcpError(f"the start ({start[0]:g}, {start[1]:g}) is off the free map")
            localizer.set_pose(start, START_SPREAD)
        stamps, rows, recoveries = [], [], 0
        scans: dict[int, Floats] = {}
        for index, (stamp, sweep, odometry) in enumerate(recording.sweeps()):
            began = time.perf_counter()
            localizer.take_odometry(sweep.time, odometry)
            localizer.check_scanner(sweep)
            kept = index % (recording.count // _KEPT_SCANS + 1) == 0
            updated = localizer.update(sweep)
            pose, _, probability = localizer.estimate(sweep.time)
            rows.append((*pose, probability, time.perf_counter() - began))
            stamps.append(stamp)
            recoveries, localizer.belief.recovered = recoveries + localizer.belief.recovered, False
            if kept and (updated or scans):
                scans[index] = localizer.belief.scan_points()
            if on_progress:
                on_progress(index + 1, recording.count)
    table = np.array(rows)
    return Trajectory(
        grid, stamps, table[:, :3], table[:, 3], table[:, 4], scans, recoveries, recording.sources
    )
