"""Turns scans and odometry into velocities that are safe to send. Times are in seconds."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import Agent
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.interop.ros import guard
from pomcp_agent.interop.ros.localizer import Localizer, relative
from pomcp_agent.interop.ros.messages import Sweep
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.body import Pose
from pomcp_agent.navigation.marching import FAR
from pomcp_agent.navigation.routes import cost_and_way
from pomcp_agent.navigation.task import STOP, State
from pomcp_agent.navigation.world import MapWorld

Velocity = tuple[float, float]
HALT: Velocity = (0.0, 0.0)
IDLE, DRIVING, REACHED = "waiting for a goal", "driving", "goal reached"
NO_WAY = "no way to the goal is left"
_HANDLING_SECONDS = 0.0015  # of the budget, for reading the scan and sending the command
_DONE_METRES, _DONE_RADIANS, _APPROACH_SECONDS = 0.03, 0.04, 0.25
_SURE = 0.8  # a probability, from which a pose well inside the goal has arrived
_BRAKING_SHARE = 0.6  # of the acceleration, which leaves some for late odometry
_LONGEST_TICK, _STUCK_SECONDS, _MAX_REFUSALS, _WATCHING_METRES = 0.1, 5.0, 20, 1.5


@dataclass(frozen=True)
class Limits:
    max_speed: float = 0.25
    max_turn_rate: float = 0.8
    max_acceleration: float = 1.0
    max_turn_acceleration: float = 3.0
    timeout: float = 0.5  # after which a scan or odometry is stale
    stop_distance: float = 0.1  # kept free ahead, besides what it covers in `timeout` and braking

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise PomcpError(f"{name} must be a positive number, not {value!r}")


class _Motion(NamedTuple):
    action: int
    start: Pose
    deadline: float


def _approach(remaining: float, fastest: float, acceleration: float) -> float:
    """The speed from which it can still stop in what remains."""
    braking = math.sqrt(2 * _BRAKING_SHARE * acceleration * abs(remaining))
    return math.copysign(min(fastest, braking, abs(remaining) / _APPROACH_SECONDS), remaining)


class Pilot(Localizer):
    """Carries out one motion at a time against odometry, and plans the next as that one ends."""

    def __init__(
        self, grid: OccupancyMap, robot: dict[str, Any], limits: Limits, budget: float
    ) -> None:
        if budget > limits.timeout / 2:
            raise PomcpError(f"budget may be at most half of timeout, {limits.timeout:g} s")
        self._budget = max(budget - _HANDLING_SECONDS, budget / 2)
        self.limits, self.status = limits, IDLE
        self.goal: tuple[float, ...] | None = None
        self._scanned, self._commanded, self._refusals = -math.inf, -math.inf, 0
        self._obstruction: str | None = None
        self._choosing = False
        super().__init__(grid, robot)

    def _adopt(self, world: MapWorld, keep: bool = False) -> None:
        self.pause()
        if keep:
            self._agent.set_model(world)
        else:
            self._agent: Any = Agent(world, budget=self._budget)
            self._simulations = self._agent.simulations
        self.world, self.belief = world, self._agent.belief

    def _take_in(self, reading: Floats | None, motion: Pose) -> None:
        # Between motions the search is cut short: the belief has most of a tick all the same.
        self._agent.simulations = self._simulations if self._choosing else 1
        self._decision = self._agent.step(reading, control=motion)

    def pause(self) -> None:
        self._motion: _Motion | None = None
        self._velocity = HALT

    def drop_goal(self, status: str = IDLE) -> None:
        self.goal, self.status, self._motion, self._refusals = None, status, None, 0

    def set_goal(self, *goal: float) -> None:
        """x, y and perhaps a heading."""
        self.drop_goal()
        self.change_world(goal=goal)
        self.goal, self.status = goal, DRIVING

    def set_map(self, grid: OccupancyMap) -> None:
        goal = self.goal
        super().set_map(grid)
        if goal:
            try:
                self.set_goal(*goal)
            except PomcpError as error:
                self.drop_goal(f"stopped: on the new map, {error}")

    def set_pose(self, pose: Pose, covariance: Floats, time: float | None = None) -> None:
        self.pause()
        super().set_pose(pose, covariance, time)

    def must_halt_for(self, sweep: Sweep) -> bool:
        """Call it first with each scan. True means that the stop cannot wait for `localize`."""
        limits = self.limits
        way = limits.stop_distance + limits.max_speed * limits.timeout
        way += limits.max_speed**2 / (2 * limits.max_acceleration)
        self.check_scanner(sweep)
        self._scanned = sweep.time
        self._obstruction = guard.obstruction(sweep, self.world.radius, way, self.wall_ahead)
        return self.stalled or bool(self._velocity[0] and self._obstruction)

    def _remaining(self, motion: _Motion) -> tuple[float, float]:
        ahead, _, turned = relative(motion.start, self.odometry.at(math.inf).planar)
        body = self.world.body
        return body.advances[motion.action] - ahead, body.turns[motion.action] - turned

    def _is_ending(self, motion: _Motion) -> bool:
        """Whether a move ahead will soon slow down, unless another follows it."""
        speed = self._velocity[0]
        braking = speed**2 / (2 * _BRAKING_SHARE * self.limits.max_acceleration)
        return bool(speed and 0 < self._remaining(motion)[0] < braking + 0.3 * speed)

    def localize(self, sweep: Sweep) -> bool:
        """Also plans, if a motion is due. Returns whether the belief was updated."""
        if self._stale(sweep.time):
            return False
        due = self._motion is None or self._is_ending(self._motion)
        self._choosing = bool(self.goal and due and not self.stalled)
        updated = self.update(sweep, self._choosing)
        if updated and self._choosing:
            self._begin(self._decision, sweep.time)
        return updated

    def _reason_to_wait(self, decision: Decision) -> str | None:
        x, y, _ = self.belief.estimate().pose
        if (
            not self.belief.lost
            and cost_and_way(self.world.floor, self.world.routes, 0, x, y)[0] >= FAR
        ):
            return "no route to the goal"
        if self.belief.to_blockage < _WATCHING_METRES:
            return NO_WAY
        if decision.backlog:
            return "the belief is catching up with the scans"
        if decision.fallback:
            return "the budget is too short to plan"
        return self._obstruction if self._refusals > _MAX_REFUSALS else None

    def _begin(self, decision: Decision, time: float) -> None:
        action, body = decision.action, self.world.body
        if body.advances[action]:
            self._refusals = self._refusals + 1 if self._obstruction else 0
        if body.advances[action] and self._obstruction:
            values = np.nan_to_num(decision.values, nan=-1e30)
            action = int(np.where(body.turns != 0, values, -math.inf).argmax())
        # With few walls in reach, the search would wait for a certainty that never comes.
        pose, _, probability = self.belief.estimate()
        well_inside = math.dist(pose[:2], self.world.goals[0]) < self.world.goal_tolerance / 2
        if well_inside and probability > _SURE and self.world.at_goal(State(*pose)):
            action = STOP
        if reason := self._reason_to_wait(decision):
            self.status = f"stopped: {reason}"
        elif self._motion and not body.advances[action]:
            return  # the move under way ends first
        elif action == STOP:
            arrived = self.world.at_goal(State(*pose))
            self.drop_goal(REACHED if arrived else "stopped: gave up on the goal")
        else:
            seconds = body.advances[action] / self.limits.max_speed + _STUCK_SECONDS
            seconds += abs(body.turns[action]) / self.limits.max_turn_rate
            self._motion = _Motion(action, self.odometry.at(time).planar, time + seconds)
            self.status = f"{NO_WAY}; going to look" if self.belief.blocked else DRIVING

    def _stale(self, now: float) -> str | None:
        latest = {
            "scan": self._scanned,
            "odometry": max(self.odometry.times[-1:], default=-math.inf),
        }
        late = (name for name, time in latest.items() if abs(now - time) > self.limits.timeout)
        return next(late, None)

    def _wanted(self, now: float) -> Velocity:
        if self._motion is None:
            return HALT
        limits, body, action = self.limits, self.world.body, self._motion.action
        metres, radians = self._remaining(self._motion)
        if body.advances[action]:
            done = metres < _DONE_METRES
        else:
            metres, done = 0.0, radians * math.copysign(1, body.turns[action]) < _DONE_RADIANS
        if done or now > self._motion.deadline:
            self._motion = None
            return HALT
        return (
            _approach(metres, limits.max_speed, limits.max_acceleration),
            _approach(radians, limits.max_turn_rate, limits.max_turn_acceleration),
        )

    def command(self, now: float) -> Velocity:
        """It keeps to the limits on acceleration, but for a stop for safety, which is at once."""
        passed, self._commanded = min(max(now - self._commanded, 0.0), _LONGEST_TICK), now
        stale = self._stale(now)
        advancing = self._velocity[0] or (
            self._motion and self.world.body.advances[self._motion.action]
        )
        if stale or self.stalled:
            self.pause()
            self.status = f"stopped: no recent {stale}" if stale else f"stopped: {guard.STALLED}"
        elif self.status.startswith(("stopped: no recent", f"stopped: {guard.STALLED}")):
            self.status = DRIVING if self.goal else IDLE
        elif advancing and self._obstruction:
            self.pause()
            self.status = f"stopped: {self._obstruction}" if self.goal else self.status
        most = passed * np.array([self.limits.max_acceleration, self.limits.max_turn_acceleration])
        speed, turn = np.clip(self._wanted(now), self._velocity - most, self._velocity + most)
        self._velocity = float(speed), float(turn)
        return self._velocity
