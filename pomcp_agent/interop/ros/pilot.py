"""Turns scans and odometry into velocities that are safe to send. Times are in seconds."""

import collections
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pomcp_agent.agent import Agent
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.body import Pose, carried
from pomcp_agent.navigation.floor import Floor, to_metres
from pomcp_agent.navigation.task import STOP
from pomcp_agent.navigation.world import MapWorld, State

Velocity = tuple[float, float]
HALT: Velocity = (0.0, 0.0)
BEAMS = 60
_UPDATE_METRES, _UPDATE_RADIANS = 0.25, 0.3  # scans from one spot all repeat the same evidence
_DONE_METRES, _DONE_RADIANS, _APPROACH_SECONDS = 0.03, 0.04, 0.25
_STUCK_SECONDS, _GUESSES = 5.0, 2000


@dataclass(frozen=True)
class Limits:
    max_speed: float = 0.25
    max_turn_rate: float = 0.8
    timeout: float = 0.5  # after which a scan or odometry is stale
    stop_distance: float = 0.1  # kept free ahead, besides what it covers in `timeout`

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise PomcpError(f"{name} must be a positive number, not {value!r}")


def _relative(origin: Pose, pose: Pose) -> Pose:
    ahead, left, turn = carried(pose, origin, (0.0, 0.0, 0.0))
    return ahead, left, math.remainder(turn, math.tau)


class Pilot:
    """Carries out one motion at a time against odometry, and plans the next when it is done."""

    def __init__(
        self, grid: OccupancyMap, robot: dict[str, Any], limits: Limits, budget: float
    ) -> None:
        floor = Floor.of(grid)
        row, column = divmod(int(floor.clearance.argmax()), floor.width)
        # Until there is a goal, the roomiest spot stands in, so that setting one compiles nothing.
        self.world = MapWorld(
            grid, goal=to_metres(floor, column + 0.5, row + 0.5), beams=BEAMS, **robot
        )
        self.agent, self.limits = Agent(self.world, budget=budget), limits
        self.status, self._has_goal, self._reach = "waiting for a goal", False, self.world.max_range
        self._odometry: collections.deque[tuple[float, Pose]] = collections.deque(maxlen=200)
        self._scanned, self._points = -math.inf, np.zeros((2, 0))
        self._geometry: tuple[int, float, float, float] | None = None
        self._updated_at: Pose | None = None
        self._motion: tuple[int, Pose, float] | None = (
            None  # the action, its start, and its time limit
        )

    def _change_world(self, **changes: Any) -> None:
        self._motion, world = None, self.world.changed(**changes)
        self.agent.set_model(world)
        self.world = world

    def set_goal(self, x: float, y: float) -> None:
        self._has_goal, self.status = False, "waiting for a goal"  # a refused goal ends the last
        self._change_world(goal=(x, y))
        self._has_goal = True

    def set_pose(self, pose: Pose, covariance: Floats) -> None:
        spread = np.asarray(covariance) + np.diag([0.05, 0.05, 0.03]) ** 2
        if not (np.isfinite(pose).all() and np.isfinite(spread).all()):
            raise PomcpError("the initial pose is not finite")
        poses = np.random.default_rng().multivariate_normal(
            pose, spread, _GUESSES, check_valid="ignore"
        )
        self.agent.belief.set([State(*drawn) for drawn in poses.tolist()])
        self._motion = self._updated_at = None

    def pause(self) -> None:
        self._motion = None

    def take_odometry(self, time: float, pose: Pose) -> None:
        if self._odometry and time < self._odometry[-1][0]:
            self._odometry.clear()  # the clock was set back
        if all(map(math.isfinite, pose)):
            self._odometry.append((time, pose))

    def _odometry_at(self, time: float) -> Pose:
        return min(self._odometry, key=lambda entry: abs(entry[0] - time))[1]

    def _fit_scanner(self, count: int, first: float, increment: float, reach: float) -> None:
        self._chosen = np.arange(min(count, BEAMS)) * count // min(count, BEAMS)
        angles, (x, y, yaw) = first + increment * np.arange(count), self.world.mount
        self._directions, self._mount = (
            np.array([np.cos(angles + yaw), np.sin(angles + yaw)]),
            np.array([[x], [y]]),
        )
        self._change_world(
            beams=np.resize(angles[self._chosen], BEAMS).tolist(), max_range=min(self._reach, reach)
        )

    def take_scan(
        self, time: float, ranges: Any, first: float, increment: float, bounds: tuple[float, float]
    ) -> bool:
        """Returns whether the belief was updated."""
        ranges = np.asarray(ranges, np.float64)
        touching = ranges == -math.inf
        ranges = np.where(ranges >= max(bounds[0], 1e-6), ranges, math.nan)
        if np.isnan(ranges).all():
            return False
        if (geometry := (len(ranges), first, increment, bounds[1])) != self._geometry:
            self._fit_scanner(*geometry)
            self._geometry = geometry
        hits = touching | (ranges < bounds[1])
        self._points = self._mount + self._directions[:, hits] * np.nan_to_num(
            ranges[hits], nan=0.01
        )
        self._scanned = time
        if not self._odometry or abs(time - self._odometry[-1][0]) > self.limits.timeout:
            return False
        pose, reading = self._odometry_at(time), np.full(BEAMS, math.nan)
        moved = _relative(self._updated_at or pose, pose)
        choosing = self._has_goal and self._motion is None
        far = math.hypot(*moved[:2]) > _UPDATE_METRES or abs(moved[2]) > _UPDATE_RADIANS
        if not (choosing or far or self._updated_at is None or self.agent.belief.searching):  # type: ignore[attr-defined]
            return False
        reading[: len(self._chosen)] = ranges[self._chosen]
        decision, self._updated_at = self.agent.step(reading, control=moved), pose
        if choosing:
            self._begin(decision, time)
        return True

    def _is_blocked(self) -> bool:
        (ahead, left), radius, limits = self._points, self.world.radius, self.limits
        way = limits.stop_distance + limits.max_speed * limits.timeout
        return bool(((ahead > 0) & (np.hypot(np.maximum(ahead - way, 0), left) < radius)).any())

    def _begin(self, decision: Any, time: float) -> None:
        action, body = decision.action, self.world.body
        if body.advances[action] and self._is_blocked():
            action = int(
                np.where(
                    body.turns != 0, np.nan_to_num(decision.values, nan=-1e30), -math.inf
                ).argmax()
            )
        if decision.fallback:
            self.status = "the budget is too short to plan"
        elif action == STOP:
            self._has_goal, self.status = False, "goal reached"
        else:
            needed = (
                body.advances[action] / self.limits.max_speed
                + abs(body.turns[action]) / self.limits.max_turn_rate
            )
            self._motion = action, self._odometry[-1][1], time + needed + _STUCK_SECONDS

    def stale(self, now: float) -> str | None:
        latest = {
            "scan": self._scanned,
            "odometry": self._odometry[-1][0] if self._odometry else -math.inf,
        }
        return next(
            (name for name, time in latest.items() if abs(now - time) > self.limits.timeout), None
        )

    def command(self, now: float) -> Velocity:
        if name := self.stale(now):
            self._motion, self.status = None, f"stopped: no recent {name}"
        elif self.status.startswith("stopped: no recent"):
            self.status = "driving" if self._has_goal else "waiting for a goal"
        if self._motion is None:
            return HALT
        (action, start, limit), body, limits = self._motion, self.world.body, self.limits
        ahead, _, turned = _relative(start, self._odometry[-1][1])
        metres, radians = body.advances[action] - ahead, body.turns[action] - turned
        if body.advances[action]:
            done = metres < _DONE_METRES
        else:
            metres, done = 0.0, radians * math.copysign(1, body.turns[action]) < _DONE_RADIANS
        self.status = "stopped: obstacle ahead" if metres and self._is_blocked() else "driving"
        if done or now > limit or self.status != "driving":
            self._motion = None
            return HALT
        rate = min(max(radians / _APPROACH_SECONDS, -limits.max_turn_rate), limits.max_turn_rate)
        return float(min(metres / _APPROACH_SECONDS, limits.max_speed)), float(rate)
