"""Keeps a robot's pose on a map from its scans and odometry, for the node and for bags alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.interop.ros import guard
from pomcp_agent.interop.ros.messages import Sweep
from pomcp_agent.interop.ros.transforms import Track, Transform
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.belief import PoseEstimate
from pomcp_agent.navigation.body import Pose, carried
from pomcp_agent.navigation.floor import Floor, to_metres
from pomcp_agent.navigation.motion import moved
from pomcp_agent.navigation.task import State
from pomcp_agent.navigation.world import MapWorld

BEAMS, MAX_RANGE = 120, 15.0
# Scans from one spot all repeat the same evidence.
_UPDATE_METRES, _UPDATE_RADIANS, _UPDATE_SECONDS = 0.05, 0.05, 0.3
_NEAR_METRES, _GUESSES = 1.5, 2000
_LEAP_METRES, _FASTEST = 2.0, 10.0  # m and m/s, beyond which odometry has been reset
START_SPREAD = np.diag([0.25, 0.25, 0.25]) ** 2


def relative(origin: Pose, pose: Pose) -> Pose:
    ahead, left, turn = carried(pose, origin, (0.0, 0.0, 0.0))
    return ahead, left, math.remainder(turn, math.tau)


def checked_pose(name: str, given: Sequence[float] | None) -> Any:
    try:
        pose = None if given is None else tuple(map(float, given))
    except (TypeError, ValueError):
        pose = ()
    if pose is not None and not (len(pose) == 3 and all(map(math.isfinite, pose))):
        raise PomcpError(f"{name} must be three numbers, x, y and yaw, not {given!r}")
    return pose


def _roomiest(grid: OccupancyMap) -> tuple[float, float]:
    """It stands in for a goal, so that setting one compiles nothing."""
    floor = Floor.of(grid)
    row, column = divmod(int(floor.clearance.argmax()), floor.width)
    return to_metres(floor, column + 0.5, row + 0.5)


class Localizer:
    """`robot` holds parameters of `MapWorld`. Times are in seconds."""

    def __init__(self, grid: OccupancyMap, robot: dict[str, Any], seed: int | None = None) -> None:
        self.odometry, self._seed, self._rng = Track(), seed, np.random.default_rng(seed)
        self.belief: Any = None
        robot = {"max_range": MAX_RANGE, **robot}
        self._adopt(MapWorld(grid, goal=_roomiest(grid), beams=BEAMS, **robot))
        self._reach, self._scanner = self.world.max_range, (math.nan, math.nan, math.nan)
        self._updated: tuple[float, Pose] | None = None  # the time and odometry of the last update
        self._writes_inf = self._had_returns = self._forced = self.stalled = False
        self._walls = np.ones(BEAMS, bool)  # the beams that should have returned, at that update
        self.wall_ahead = True

    def _adopt(self, world: MapWorld, keep: bool = False) -> None:
        belief: Any = world.own_belief(Runtime(world), None, None)
        belief.seed(self._seed)
        belief.spread_sweeps()
        belief.reset(None)
        if keep:
            belief.resume(*self.belief.rows(), self.belief.notes())
        else:
            belief.add(0, np.ones(BEAMS), (0, 0, 0))  # so that no scan waits for code to load
            belief.catch_up()
            belief.reset(None)
        self.world, self.belief = world, belief

    def _take_in(self, reading: Floats | None, motion: Pose) -> None:
        self.belief.add(0, reading, motion)
        self.belief.catch_up()

    def change_world(self, **changes: Any) -> None:
        self._adopt(self.world.changed(**changes), keep=True)

    def set_map(self, grid: OccupancyMap) -> None:
        """The pose and what was learned of the robot carry over."""
        self.belief.catch_up()
        rows, notes = [part.copy() for part in self.belief.rows()], self.belief.notes()
        self._adopt(self.world.changed(map=grid, goal=_roomiest(grid)))
        self.belief.resume(*rows, notes | {"map": self.belief.notes()["map"], "obstacles": []})

    def set_pose(self, pose: Pose, covariance: Floats, time: float | None = None) -> None:
        """As it was at a time, or else at the next scan."""
        spread = np.asarray(covariance) + np.diag([0.05, 0.05, 0.03]) ** 2
        if not (np.isfinite(pose).all() and np.isfinite(spread).all()):
            raise PomcpError("the initial pose is not finite")
        poses = self._rng.multivariate_normal(pose, spread, _GUESSES, check_valid="ignore")
        self.belief.set([State(*drawn) for drawn in poses.tolist()])
        times, self._updated, self._forced = self.odometry.times, None, True
        if time is not None and times and times[0] <= time:
            self._updated = time, self.odometry.at(time).planar

    def forget_pose(self) -> None:
        self.belief.reset(None)
        self._updated = None

    def force_update(self) -> None:
        self._forced = True

    def take_odometry(self, time: float, pose: Pose) -> None:
        if all(map(math.isfinite, pose)):
            self.odometry.add(time, Transform.flat(*pose))

    def restart_odometry(self) -> None:
        self.odometry, self._updated = Track(), None

    def estimate(self, time: float = math.inf) -> PoseEstimate:
        """With the motion since the last update."""
        estimate = self.belief.estimate()
        if self._updated and self.odometry.times:
            x, y, heading = estimate.pose
            estimate.pose[:] = moved(x, y, heading, *self._travel(time))
        return estimate

    def _travel(self, time: float) -> Pose:
        if not self._updated:
            return 0.0, 0.0, 0.0
        then, before = self._updated
        motion = relative(before, self.odometry.at(time).planar)
        passed = abs(min(time, self.odometry.times[-1]) - then)
        leapt = math.hypot(*motion[:2]) > _LEAP_METRES + _FASTEST * passed
        return (0.0, 0.0, 0.0) if leapt else motion

    def check_scanner(self, sweep: Sweep) -> None:
        """A scan with no return at all is a fault, unless the robot may be in open space."""
        returns = sweep.returns
        if returns.any():
            near = guard.should_return(sweep.ranges[returns], self.world.max_range)
            self.stalled, self._had_returns = False, bool(near.sum() > len(returns) / 8)
        else:
            self.stalled |= self._had_returns or bool(self._walls.sum() > BEAMS / 20)

    def _fit_scanner(self, sweep: Sweep, angles: Floats) -> None:
        scanner = (*sweep.place, min(self._reach, sweep.farthest))
        if not math.dist(scanner, self._scanner) < 0.02:
            mount = (*sweep.place, 0.0)
            self.change_world(beams=angles.tolist(), mount=mount, max_range=scanner[2])
            self._scanner = scanner

    def _reading(self, sweep: Sweep) -> Floats:
        """One beam from each of `BEAMS` sectors. A thin thing nearby is not passed over."""
        count, returns = len(sweep.ranges), sweep.returns
        self._writes_inf = self._writes_inf or bool((sweep.ranges >= sweep.farthest).any())
        silent = sweep.ranges >= sweep.farthest
        if not self._writes_inf:
            silent = (sweep.ranges == 0) | np.isnan(sweep.ranges)
        ranges = np.where(returns, sweep.ranges, np.where(silent, math.inf, math.nan))
        chosen = np.arange(BEAMS) * count // BEAMS
        if count > BEAMS:
            sectors = np.minimum(chosen[:, None] + np.arange(-(-count // BEAMS)), count - 1)
            found = np.where(returns, ranges, math.inf)[sectors]
            least = found.min(axis=1)
            better = (least < np.minimum(found[:, 0] - 0.3, _NEAR_METRES)) | ~returns[chosen]
            chosen = np.where(better, sectors[np.arange(BEAMS), found.argmin(axis=1)], chosen)
        reading = ranges[chosen]
        reading[1:][chosen[1:] == chosen[:-1]] = math.nan
        self._fit_scanner(sweep, angles := sweep.angles[chosen])
        self.belief.aim(angles)
        self._front = guard.is_front(angles)
        return reading

    def update(self, sweep: Sweep, urgent: bool = False) -> bool:
        """There must be odometry. Returns whether the scan was taken in."""
        motion, due = self._travel(sweep.time), urgent or self._forced or self.belief.searching
        far = math.hypot(*motion[:2]) > _UPDATE_METRES or abs(motion[2]) > _UPDATE_RADIANS
        recent = self._updated and 0 <= sweep.time - self._updated[0] < _UPDATE_SECONDS
        if not (len(sweep.ranges) and (due or far or not recent)):
            return False
        reading = self._reading(sweep)
        self._take_in(None if self.stalled else reading, motion)
        self._updated, self._forced = (sweep.time, self.odometry.at(sweep.time).planar), False
        self._walls = guard.should_return(self.belief.expected_ranges(), self.world.max_range)
        self.wall_ahead = bool(self._walls[self._front].sum() > 0.6 * self._front.sum())
        return True
