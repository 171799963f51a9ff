"""The belief over a robot's pose on a map."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.evidence import Step
from pomcp_agent.belief.pace import SPARE_SHARE, Allowance, start_deadline
from pomcp_agent.errors import PomcpError
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import load
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.navigation import obstacles as layer
from pomcp_agent.navigation import pose_filter as filters
from pomcp_agent.navigation import scan as scans
from pomcp_agent.navigation import weighing
from pomcp_agent.navigation.finding import SEEDS, Finder
from pomcp_agent.navigation.floor import to_metres
from pomcp_agent.navigation.motion import FIRST_SHIFT, FIRST_SWERVE, moved
from pomcp_agent.navigation.obstacles import Obstacles
from pomcp_agent.navigation.pose_particles import (
    MAX_PLACES,
    PoseParticles,
)
from pomcp_agent.navigation.rerouting import find_path
from pomcp_agent.navigation.scan import Scan
from pomcp_agent.navigation.task import GOAL
from pomcp_agent.navigation.tracking import Tracker
from pomcp_agent.navigation.weighing import SWEEPS

_DEFAULT_PARTICLES, MAX_PARTICLES = 5000, 10_000_000
_LEAST_PARTICLES, _FIRST_PARTICLES = 100, 2000
_FINDING_SHARE = 0.15  # of the budget, beyond the spare time


class PoseEstimate(NamedTuple):
    pose: Floats  # x, y, heading
    covariance: Floats  # (3, 3), among the particles of that place
    probability: float


class PoseBelief(Belief):
    """Given `particles`, it keeps that many if the budget allows; without, the count adapts."""

    kind = "pose"

    def __init__(
        self, runtime: Runtime, world: Any, particles: int | None, budget: float | None
    ) -> None:
        limit = particles or _DEFAULT_PARTICLES
        if limit > MAX_PARTICLES:
            raise PomcpError(f"{limit:,} particles are over the limit of {MAX_PARTICLES:,}")
        super().__init__(runtime, limit + MAX_PLACES * SEEDS, budget)
        call, self._body, self._grid = self._connection.call, world.body, world.grid
        self._knows_start = world.start is not None
        self._tracker = Tracker(
            PoseParticles(limit + MAX_PLACES * SEEDS), Scan(world.floor, world.body), call.rng
        )
        self._finder = Finder(self._tracker, world.range_table)
        self._weighing = self._finder.evidence
        searched: Any = runtime.for_search.model
        self._obstacles: Obstacles = searched.seen
        self._obstacles.budget = budget
        self._angles: Floats | None = None
        self._fixed = particles is not None
        self._filter = filters.PoseFilter(
            call=call,
            support=self._posterior,
            finder=self._finder,
            routes=world.routes,
            obstacles=self._obstacles,
            template=np.zeros(runtime.state.words, np.int64),
            evidence=np.zeros(runtime.observation.words),
            goal_tolerance=float(world.goal_tolerance),
            limit=limit,
            moments=np.zeros(13),
        )

    @property
    def lost(self) -> bool:
        """Whether it is still looking through the map for places that fit the scan."""
        return bool(self._weighing.lost)

    @property
    def searching(self) -> bool:
        """Whether more scans would help even if the robot stood still."""
        unsure = self._weighing.challenge or (self.lost and self._weighing.sweeps < SWEEPS)
        return bool(self._finder.views_left > 0 or unsure)

    @property
    def to_blockage(self) -> float:
        """Metres along the last route to what shuts every way; inf if some way is open."""
        return min((router.to_blockage for router in self._obstacles.routers[:1]), default=math.inf)

    @property
    def blocked(self) -> bool:
        """Whether the last plan found no way round the obstacles."""
        return self.to_blockage < math.inf

    def obstacles(self) -> Floats:
        """(points, 2): where scans show things that the map does not."""
        points = self._obstacles.points[: self._obstacles.count]
        points = points[points["sightings"] >= layer.CONFIRMED]
        return np.column_stack((points["x"], points["y"]))

    def route(self) -> Floats:
        """(points, 2): the way that the last plan follows, from the robot on."""
        if not self._obstacles.routers:
            return np.zeros((0, 2))
        router, seen = self._obstacles.routers[0], self._obstacles
        if not seen.stamped:
            find_path(router, router.destination, seen.x, seen.y, NEVER)
        rows, columns = np.divmod(router.path[: router.length][::-1], seen.grid.width)
        return np.column_stack(to_metres(seen.grid, columns + 0.5, rows + 0.5))

    def scan_points(self) -> Floats:
        """(points, 2): where the latest scan's returns lie, seen from the estimate."""
        scan, (x, y, heading) = self._tracker.scan, self.estimate().pose
        ends = (scan.ahead + 1j * scan.left)[: scan.hits] * scan.floor.resolution
        ends = (ends + complex(self._body.mount_x, self._body.mount_y)) * np.exp(1j * heading)
        return np.column_stack((x + ends.real, y + ends.imag)).astype(np.float64)

    def expected_ranges(self) -> Floats:
        """What the map would give for the latest scan's beams, at the estimate."""
        ranges, (x, y, heading) = np.zeros(len(self._body.angles)), self.estimate().pose
        scans.expect(self._tracker.scan, x, y, heading, ranges)
        return ranges

    def overlay(self) -> dict[str, Floats]:
        route = self.route()
        route = np.r_[route[:-1:4], route[-1:]]
        return {"scan": self.scan_points(), "obstacles": self.obstacles(), "route": route}

    def spread_sweeps(self) -> None:
        """Where no deadline bounds it, let a search for a mild doubt take little of each scan."""
        self._finder.mild_pages = 1

    def aim(self, angles: Floats) -> None:
        """The beams of the scans that follow have these angles, if they come with a `control`."""
        self._angles = np.array(angles, np.float64).reshape(len(self._body.angles))

    def estimate(self) -> PoseEstimate:
        """The likeliest place alone, never a mean of two."""
        moments = self._filter.moments.copy()
        for step in self._backlog:
            moments[:3] = moved(moments[0], moments[1], moments[2], *self._motion(step))
        return PoseEstimate(moments[:3], moments[3:12].reshape(3, 3), float(moments[12]))

    def _learned(self) -> dict[str, tuple[Any, float]]:
        """What the filter knows beyond its states: who holds each, and its first value."""
        evidence, motion = self._weighing, self._tracker.motion
        return {
            "lost": (evidence, False),
            "tracking": (evidence, False),
            "sweeps": (evidence, 0),
            "suspicion": (evidence, 0.0),
            "challenge": (evidence, 0),
            "elsewhere": (evidence, 0.0),
            "usual_misses": (evidence, self._body.outliers / 2 + 0.01),
            "usual_silences": (evidence, weighing.FIRST_SILENCES),
            "shift_variance": (motion, max(FIRST_SHIFT, self._body.distance_noise**2)),
            "swerve_variance": (motion, max(FIRST_SWERVE, self._body.turn_noise**2)),
            "usual_variance": (evidence, 0.0),
        }

    def _learn(self, notes: dict[str, Any]) -> None:
        for name, (holder, first) in self._learned().items():
            setattr(holder, name, notes.get(name, first))
        self._tracker.scan.silence_weight = weighing.silence_weight(self._weighing.usual_silences)

    def notes(self) -> dict[str, Any]:
        grid, seen = self._grid, self._obstacles
        digest = zlib.crc32(np.ascontiguousarray(grid.cells).data)
        place = f"{digest:08x} at {np.round([grid.resolution, *grid.origin], 5).tolist()}"
        learned = {name: getattr(holder, name) for name, (holder, _) in self._learned().items()}
        points = seen.points[["x", "y", "sightings"]][: seen.count].tolist()
        return {
            "map": place,
            "obstacles": points,
            "anchor": (seen.x, seen.y, seen.heading),
        } | learned

    def resume(self, rows: Words, weights: Floats, notes: dict[str, Any]) -> None:
        if notes.get("map") != self.notes()["map"]:
            raise PomcpError("the belief is of another map")
        super().resume(rows, weights, notes)
        self._learn(notes)
        seen, points = self._obstacles, notes.get("obstacles", [])[: layer.MAX_POINTS]
        seen.points[: len(points)] = [(*point, seen.odometer, 1) for point in points] or 0
        seen.count, (seen.x, seen.y, seen.heading) = len(points), notes.get("anchor", (0, 0, 0))
        filters.move_anchor(self._filter, 0.0, 0.0, 0.0)
        filters.publish_poses(self._filter)

    def load_kernels(self) -> None:
        super().load_kernels()
        load(filters.reckon, self._filter, self._stand_in, True)
        load(scans.aim, self._tracker.scan, self._body.angles)

    def _check_control(self, control: Any) -> Floats:
        motion = self._read_control(control, 3, "(ahead, left, turn)")
        return motion if self._angles is None else np.concatenate((motion, self._angles))

    def _motion(self, step: Step) -> tuple[float, float, float]:
        if step.control is None:
            return self._body.advances[step.action], 0.0, self._body.turns[step.action]
        return step.control[0], step.control[1], math.remainder(step.control[2], math.tau)

    def _load(self, step: Step) -> bool:
        """Returns whether a scan came."""
        motion = self._tracker.motion
        motion.ahead, motion.left, motion.turn = self._motion(step)
        motion.measured = step.control is not None
        if step.control is not None and len(step.control) > 3:
            scans.aim(self._tracker.scan, step.control[3:])
        if step.observation is not None:
            self._filter.evidence[:] = step.observation[:-1].view(np.float64)
        return step.observation is not None

    def _advance_stand_in(self, step: Step) -> bool:
        filters.reckon(self._filter, self._stand_in, self._load(step))
        return True

    def _start(self, step: Step) -> None:
        self._learn({"lost": not self._knows_start})
        self._finder.cursor = self._obstacles.count = 0
        self._obstacles.episode += 1
        self._connection.run(
            filters.draw_prior, self._filter, min(self._filter.limit, _FIRST_PARTICLES)
        )
        if step.observation is not None:
            deadline = start_deadline(self._budget)
            self._begin(step, allowance := Allowance(deadline, deadline, NEVER), False)
            self._work(allowance)

    def _begin(self, step: Step, allowance: Allowance, strained: bool) -> None:
        limit = self._filter.limit
        wanted = limit if self._fixed else min(filters.wanted_particles(self._tracker), limit)
        count = min(wanted, self._cost.affordable(allowance.window, SPARE_SHARE))
        self._step, self._count = step, min(max(count, _LEAST_PARTICLES), limit)
        self.degraded = self._count < min(wanted, self._posterior.count)

    def _work(self, allowance: Allowance) -> bool:
        """A scan is taken in whole, so it waits for a tick with time for that."""
        left, window = allowance.deadline - now(), allowance.window
        if left < min(self._count * self._cost.ns, window / 2):
            return False
        until = allowance.deadline
        if allowance.spare < until:
            until = min(until, max(allowance.spare, now()) + int(_FINDING_SHARE * window))
        self.recovered |= filters.update(self._filter, self._load(self._step), self._count, until)
        self._cost.measure(self._filter.tracking_ns, self._count)
        return True

    def _replace(self, states: Words, weights: Floats) -> None:
        if not np.isfinite(states[:, :GOAL].view(np.float64)).all():
            raise PomcpError("a pose must be finite")
        states, weights = self._thinned(states, weights, self._filter.limit, self._sampler.random())
        self._posterior.states[: states.size] = states.ravel()
        self._posterior.weights[: len(states)] = weights
        self._weighing.lost = self._weighing.tracking = False
        self._weighing.elsewhere = self._obstacles.count = 0
        filters.adopt(self._filter, len(states))
