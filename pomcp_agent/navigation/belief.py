"""The belief over a robot's pose on a map."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.evidence import Step
from pomcp_agent.belief.pace import SPARE_SHARE, Allowance, start_deadline
from pomcp_agent.belief.weighted_states import WeightedStates, publish, state_at
from pomcp_agent.errors import PomcpError
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import as_bool, inline, kernel, load, shared
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.native.words import address_of, copy_words, floats_at, words_at
from pomcp_agent.navigation import scan as scans
from pomcp_agent.navigation.finding import SEEDS, SWEEPS, Finder, weigh_places
from pomcp_agent.navigation.floor import wrapped
from pomcp_agent.navigation.pose_particles import (
    MAX_PLACES,
    PoseParticles,
    find_places,
    heaviest_place,
)
from pomcp_agent.navigation.routes import Routes
from pomcp_agent.navigation.scan import Scan
from pomcp_agent.navigation.task import GOAL, HEADING, PLACE, STOP, X, Y
from pomcp_agent.navigation.tracking import Tracker, track, wanted_count

_DEFAULT_PARTICLES, MAX_PARTICLES = 5000, 10_000_000
_LEAST_PARTICLES, _FIRST_PARTICLES = 100, 2000
_FINDING_SHARE = 0.15  # of the budget, beyond the spare time
_NOTED = ("lost", "sweeps", "usual_misses")
_STEPS_LEFT = 5  # the word of a state


class PoseEstimate(NamedTuple):
    pose: Floats  # x, y, heading
    covariance: Floats  # (3, 3), among the particles of that place
    probability: float


class _Filter(Struct):
    call: Call
    support: WeightedStates
    finder: Finder
    routes: Routes
    template: Words  # the words of a state that the filter does not track
    evidence: Floats
    limit: int  # particles; the arrays have more room, for new places
    tracking_ns: int  # that the last update took, finding aside
    moments: Floats  # (13): the likeliest place's mean, covariance and probability


@inline
def _is_blocked(scan: Scan, distance: float) -> bool:
    """Whether the scan itself shows something in the way, be it on the map or not."""
    body, size, blocked = scan.body, scan.floor.resolution, False
    for point in range(scan.hits):
        ahead, left = (
            body.mount_x + size * scan.ahead[point],
            body.mount_y + size * scan.left[point],
        )
        blocked |= abs(left) < 0.7 * body.radius and 0 < ahead < distance + 0.7 * body.radius
    return blocked


@inline
def _summarise(poses: PoseParticles, moments: Floats) -> None:
    number = heaviest_place(poses)
    place, total = poses.places[number], 0.0
    xx = xy = xt = yy = yt = tt = 0.0
    for particle in poses.particles[: poses.count]:
        total += particle.weight
        if particle.place == number:
            x, y = particle.x - place.x, particle.y - place.y
            t, weight = wrapped(particle.heading - place.heading), particle.weight
            xx, xy, xt = xx + weight * x * x, xy + weight * x * y, xt + weight * x * t
            yy, yt, tt = yy + weight * y * y, yt + weight * y * t, tt + weight * t * t
    for cell, moment in enumerate((xx, xy, xt, xy, yy, yt, xt, yt, tt)):
        moments[3 + cell] = moment / place.weight
    moments[0], moments[1], moments[2] = place.x, place.y, place.heading
    moments[12] = place.weight / total


@inline
def _allow(filter: _Filter, support: WeightedStates) -> None:
    scan = filter.finder.tracker.scan
    for action in range(STOP):
        distance = scan.body.advances[action]
        support.allowed[action] = not (distance and _is_blocked(scan, distance))
    support.allowed[STOP] = not (filter.finder.lost and filter.finder.sweeps < SWEEPS)


@kernel
def _publish(filter: _Filter) -> None:
    support, poses = filter.support, filter.finder.tracker.poses
    support.count = poses.count
    for index in range(poses.count):
        particle, state = poses.particles[index], state_at(support, index)
        for word in range(GOAL, support.words):
            words_at(state)[word] = filter.template[word]
        floats_at(state)[X], floats_at(state)[Y] = particle.x, particle.y
        floats_at(state)[HEADING], words_at(state)[PLACE] = particle.heading, particle.place
        support.weights[index] = particle.weight
    publish(support, filter.call, as_bool(False))
    _summarise(poses, filter.moments)
    _allow(filter, support)


@inline
def _read_goal(filter: _Filter, beams: int) -> None:
    least, routes = math.inf, filter.routes
    for goal in range(routes.goals if len(filter.evidence) > beams else 0):
        gap = math.hypot(
            routes.xs[goal] - filter.evidence[beams], routes.ys[goal] - filter.evidence[beams + 1]
        )
        if gap < least:
            least, filter.template[GOAL] = gap, goal


@kernel
def _adopt(filter: _Filter, count: int) -> None:
    """Take the first states and weights of the support for the particles."""
    finder, support = filter.finder, filter.support
    poses = finder.tracker.poses
    for index in range(count):
        particle, state = poses.particles[index], floats_at(state_at(support, index))
        particle.x, particle.y, particle.heading = state[X], state[Y], wrapped(state[HEADING])
        particle.weight = support.weights[index]
    copy_words(address_of(filter.template, 0), state_at(support, 0), support.words)
    filter.template[GOAL] = min(max(filter.template[GOAL], 0), filter.routes.goals - 1)
    filter.template[_STEPS_LEFT], poses.count, finder.tracker.occupied_bins = NEVER, count, count
    finder.views_left, finder.tracker.scan.hits = 0, 0
    find_places(poses)
    _publish(filter)


@kernel
def _draw_prior(filter: _Filter, count: int) -> None:
    for index in range(count):
        model.initial(filter.call, state_at(filter.support, index))
        filter.support.weights[index] = 1.0
    _adopt(filter, count)


@inline
def _take_scan(filter: _Filter, observed: bool) -> None:
    scan = filter.finder.tracker.scan
    scan.hits = scan.padded = scan.usable = 0
    if observed:
        scans.take(scan, filter.evidence)
        _read_goal(filter, len(scan.ranges))


@kernel
def _wanted_count(tracker: Tracker) -> int:
    return wanted_count(tracker)


@kernel
def _update(filter: _Filter, observed: bool, count: int, deadline: int) -> bool:
    finder, began = filter.finder, now()
    _take_scan(filter, observed)
    track(finder.tracker, count)
    find_places(finder.tracker.poses)
    filter.tracking_ns = now() - began
    displaced = weigh_places(finder, deadline - filter.tracking_ns // 4)
    _publish(filter)
    return displaced


@shared
def _moved(
    x: float, y: float, heading: float, ahead: float, left: float, turn: float
) -> tuple[float, float, float]:
    cos, sin = math.cos(heading), math.sin(heading)
    turned = (heading + turn + math.pi) % math.tau - math.pi
    return x + cos * ahead - sin * left, y + sin * ahead + cos * left, turned


@kernel
def _reckon(filter: _Filter, stand_in: WeightedStates, observed: bool) -> None:
    """Dead reckoning. The scan still says which ways are blocked."""
    tracker = filter.finder.tracker
    _take_scan(filter, observed)
    for index in range(stand_in.count):
        pose = floats_at(state_at(stand_in, index))
        pose[X], pose[Y], pose[HEADING] = _moved(
            pose[X], pose[Y], pose[HEADING], tracker.ahead, tracker.left, tracker.turn
        )
        words_at(state_at(stand_in, index))[GOAL] = filter.template[GOAL]
    publish(stand_in, filter.call, as_bool(False))
    _allow(filter, stand_in)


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
        self._fixed = particles is not None
        self._filter = _Filter(
            call=call,
            support=self._posterior,
            finder=self._finder,
            routes=world.routes,
            template=np.zeros(runtime.state.words, np.int64),
            evidence=np.zeros(runtime.observation.words),
            limit=limit,
            moments=np.zeros(13),
        )

    @property
    def lost(self) -> bool:
        """Whether it is still looking through the map for places that fit the scan."""
        return bool(self._finder.lost)

    @property
    def searching(self) -> bool:
        """Whether more scans would help even if the robot stood still."""
        return self._finder.views_left > 0 or (self.lost and self._finder.sweeps < SWEEPS)

    def estimate(self) -> PoseEstimate:
        """The likeliest place alone, never a mean of two."""
        moments = self._filter.moments.copy()
        for step in self._backlog:
            moments[:3] = _moved(moments[0], moments[1], moments[2], *self._motion(step))
        return PoseEstimate(moments[:3], moments[3:12].reshape(3, 3), float(moments[12]))

    def notes(self) -> dict[str, Any]:
        grid = self._grid
        digest = zlib.crc32(np.ascontiguousarray(grid.cells).data)
        place = f"{digest:08x} at {np.round([grid.resolution, *grid.origin], 5).tolist()}"
        return {"map": place} | {name: getattr(self._finder, name) for name in _NOTED}

    def resume(self, rows: Words, weights: Floats, notes: dict[str, Any]) -> None:
        if notes.get("map") != self.notes()["map"]:
            raise PomcpError("the belief is of another map")
        super().resume(rows, weights, notes)
        for name in _NOTED:
            setattr(self._finder, name, notes[name])
        self._posterior.allowed[STOP] = not (self.lost and self._finder.sweeps < SWEEPS)

    def load_kernels(self) -> None:
        super().load_kernels()
        load(_reckon, self._filter, self._stand_in, True)

    def _check_control(self, control: Any) -> Floats:
        return self._read_control(control, 3, "(ahead, left, turn)")

    def _motion(self, step: Step) -> tuple[float, float, float]:
        if step.control is None:
            return self._body.advances[step.action], 0.0, self._body.turns[step.action]
        return step.control[0], step.control[1], math.remainder(step.control[2], math.tau)

    def _load(self, step: Step) -> bool:
        """Returns whether a scan came."""
        tracker = self._tracker
        tracker.ahead, tracker.left, tracker.turn = self._motion(step)
        tracker.measured = step.control is not None
        if step.observation is not None:
            self._filter.evidence[:] = step.observation[:-1].view(np.float64)
        return step.observation is not None

    def _advance_stand_in(self, step: Step) -> None:
        _reckon(self._filter, self._stand_in, self._load(step))

    def _start(self, step: Step) -> None:
        finder = self._finder
        finder.lost, finder.cursor, finder.sweeps = not self._knows_start, 0, 0
        finder.usual_misses = self._body.outliers + 0.01
        self._connection.run(_draw_prior, self._filter, min(self._filter.limit, _FIRST_PARTICLES))
        if step.observation is not None:
            deadline = start_deadline(self._budget)
            self._begin(step, allowance := Allowance(deadline, deadline, NEVER), False)
            self._work(allowance)

    def _begin(self, step: Step, allowance: Allowance, strained: bool) -> None:
        limit = self._filter.limit
        wanted = limit if self._fixed else min(_wanted_count(self._tracker), limit)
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
        self.recovered |= _update(self._filter, self._load(self._step), self._count, until)
        self._cost.measure(self._filter.tracking_ns, self._count)
        return True

    def _replace(self, states: Words, weights: Floats) -> None:
        if not np.isfinite(states[:, :GOAL].view(np.float64)).all():
            raise PomcpError("a pose must be finite")
        states, weights = self._thinned(states, weights, self._filter.limit, self._sampler.random())
        self._posterior.states[: states.size] = states.ravel()
        self._posterior.weights[: len(states)], self._finder.lost = weights, False
        _adopt(self._filter, len(states))
