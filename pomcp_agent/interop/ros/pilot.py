"""Turns scans and odometry into velocities that are safe to send. Times are in seconds."""

import collections
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import Agent
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.interop.ros.guard import Sweep, obstruction
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.body import Pose, carried
from pomcp_agent.navigation.floor import Floor, to_metres
from pomcp_agent.navigation.routes import FAR, cost_and_way
from pomcp_agent.navigation.task import STOP
from pomcp_agent.navigation.world import MapWorld, State

Velocity = tuple[float, float]
HALT: Velocity = (0.0, 0.0)
BEAMS = 60
_HANDLING_SECONDS = 0.0012  # of the budget, for reading the scan and sending the command
_UPDATE_METRES, _UPDATE_RADIANS = 0.25, 0.3  # scans from one spot all repeat the same evidence
_DONE_METRES, _DONE_RADIANS, _APPROACH_SECONDS = 0.03, 0.04, 0.25
_STUCK_SECONDS, _GUESSES, _MAX_REFUSALS = 5.0, 2000, 20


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


class _Motion(NamedTuple):
    action: int
    start: Pose
    deadline: float


class Pilot:
    """Carries out one motion at a time against odometry, and plans the next when it is done."""

    def __init__(
        self, grid: OccupancyMap, robot: dict[str, Any], limits: Limits, budget: float
    ) -> None:
        if budget > limits.timeout / 2:
            raise PomcpError(f"budget may be at most half of timeout, {limits.timeout:g} s")
        floor = Floor.of(grid)
        row, column = divmod(int(floor.clearance.argmax()), floor.width)
        # Until there is a goal, the roomiest spot stands in, so that setting one compiles nothing.
        roomiest = to_metres(floor, column + 0.5, row + 0.5)
        self.world = MapWorld(grid, goal=roomiest, beams=BEAMS, **robot)
        self.agent: Any = Agent(self.world, budget=max(budget - _HANDLING_SECONDS, budget / 2))
        self.limits, self.status, self.goal = limits, "waiting for a goal", False
        self._odometry: collections.deque[tuple[float, Pose]] = collections.deque(maxlen=200)
        self._scanned, self._fitted, self._refusals = -math.inf, False, 0
        self._obstruction: str | None = None
        self._updated_at: Pose | None = None
        self._motion: _Motion | None = None

    def _change_world(self, **changes: Any) -> None:
        self._motion, world = None, self.world.changed(**changes)
        self.agent.set_model(world)
        self.world = world

    def drop_goal(self, status: str = "waiting for a goal") -> None:
        self.goal, self.status, self._motion, self._refusals = False, status, None, 0

    def set_goal(self, x: float, y: float) -> None:
        self.drop_goal()
        self._change_world(goal=(x, y))
        self.goal, self.status = True, "driving"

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

    def must_halt_for(self, sweep: Sweep) -> bool:
        """Call it first with each scan. True means that the stop cannot wait for `localize`."""
        way = self.limits.stop_distance + self.limits.max_speed * self.limits.timeout
        self._obstruction = obstruction(sweep, np.array(self.world.mount), self.world.radius, way)
        if (sweep.ranges > 0).any():
            self._scanned = sweep.time
        advancing = self._motion is not None and self.world.body.advances[self._motion.action] > 0
        return bool(advancing and self._obstruction)

    def _reading(self, sweep: Sweep) -> Floats:
        """The beams nearest to the model's. The first scan fixes those, before any motion."""
        count = len(sweep.ranges)
        if not self._fitted:
            chosen = np.arange(min(count, BEAMS)) * count // min(count, BEAMS)
            reach = min(self.world.max_range, sweep.farthest)
            self._change_world(
                beams=np.resize(sweep.angles[chosen], BEAMS).tolist(), max_range=reach
            )
            self._angles, self._fitted = sweep.angles[chosen], True
        increment = (sweep.angles[-1] - sweep.angles[0]) / max(count - 1, 1) or math.tau
        turns = (self._angles - sweep.angles[0]) * math.copysign(1, increment) + abs(increment) / 2
        nearest = (turns % math.tau // abs(increment)).astype(int)
        ranges, reading = sweep.ranges[np.minimum(nearest, count - 1)], np.full(BEAMS, math.nan)
        reading[: len(ranges)] = np.where(
            (nearest < count) & (ranges >= sweep.nearest), ranges, math.nan
        )
        return reading

    def localize(self, sweep: Sweep) -> bool:
        """Also plans, if no motion is under way. Returns whether the belief was updated."""
        if self._scanned != sweep.time or self._stale(sweep.time):
            return False
        pose = min(self._odometry, key=lambda entry: abs(entry[0] - sweep.time))[1]
        moved, choosing = (
            _relative(self._updated_at or pose, pose),
            self.goal and self._motion is None,
        )
        far = math.hypot(*moved[:2]) > _UPDATE_METRES or abs(moved[2]) > _UPDATE_RADIANS
        if not (choosing or far or self._updated_at is None or self.agent.belief.searching):
            return False
        reading = self._reading(sweep)
        decision, self._updated_at = self.agent.step(reading, control=moved), pose
        if choosing:
            self._begin(decision, sweep.time)
        return True

    def _begin(self, decision: Decision, time: float) -> None:
        action, world, body = decision.action, self.world, self.world.body
        x, y, _ = self.agent.belief.estimate().pose
        if body.advances[action]:
            self._refusals = self._refusals + 1 if self._obstruction else 0
        if body.advances[action] and self._obstruction:
            values = np.nan_to_num(decision.values, nan=-1e30)
            action = int(np.where(body.turns != 0, values, -math.inf).argmax())
        if (
            not self.agent.belief.lost
            and cost_and_way(world.floor, world.routes, 0, x, y)[0] >= FAR
        ):
            self.status = "stopped: no route to the goal"
        elif decision.backlog:
            self.status = "stopped: the belief is catching up with the scans"
        elif decision.fallback:
            self.status = "stopped: the budget is too short to plan"
        elif self._refusals > _MAX_REFUSALS:
            self.status = f"stopped: {self._obstruction}"
        elif action == STOP:
            arrived = math.dist((x, y), world.goals[0]) <= world.goal_tolerance
            self.drop_goal("goal reached" if arrived else "stopped: gave up on the goal")
        else:
            seconds = body.advances[action] / self.limits.max_speed + _STUCK_SECONDS
            seconds += abs(body.turns[action]) / self.limits.max_turn_rate
            self._motion, self.status = (
                _Motion(action, self._odometry[-1][1], time + seconds),
                "driving",
            )

    def _stale(self, now: float) -> str | None:
        latest = {
            "scan": self._scanned,
            "odometry": self._odometry[-1][0] if self._odometry else -math.inf,
        }
        return next(
            (name for name, time in latest.items() if abs(now - time) > self.limits.timeout), None
        )

    def command(self, now: float) -> Velocity:
        if name := self._stale(now):
            self._motion, self.status = None, f"stopped: no recent {name}"
        elif self.status.startswith("stopped: no recent"):
            self.status = "driving" if self.goal else "waiting for a goal"
        if self._motion is None:
            return HALT
        (action, start, deadline), body, limits = self._motion, self.world.body, self.limits
        ahead, _, turned = _relative(start, self._odometry[-1][1])
        metres, radians = body.advances[action] - ahead, body.turns[action] - turned
        if body.advances[action]:
            done = metres < _DONE_METRES or self._obstruction is not None
            self.status = f"stopped: {self._obstruction}" if self._obstruction else self.status
        else:
            metres, done = 0.0, radians * math.copysign(1, body.turns[action]) < _DONE_RADIANS
        if done or now > deadline:
            self._motion = None
            return HALT
        rate = min(max(radians / _APPROACH_SECONDS, -limits.max_turn_rate), limits.max_turn_rate)
        return float(min(metres / _APPROACH_SECONDS, limits.max_speed)), float(rate)
