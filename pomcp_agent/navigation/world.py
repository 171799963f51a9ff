"""The localization task as a model."""

import copy
import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from pomcp_agent.belief.base import Belief
from pomcp_agent.errors import ModelError, unknown_name
from pomcp_agent.formats.ros_map import OccupancyMap, load_map
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation import drawing
from pomcp_agent.navigation.active_localization import ActiveLocalizationGuide
from pomcp_agent.navigation.belief import PoseBelief
from pomcp_agent.navigation.body import Body, scanner_at
from pomcp_agent.navigation.clutter import ClutteredWorld, door_box
from pomcp_agent.navigation.floor import (
    Floor,
    cast,
    cell_clearance,
    clearance_at,
    tightest,
    to_cells,
    to_metres,
    wrapped,
)
from pomcp_agent.navigation.marching import FAR
from pomcp_agent.navigation.obstacles import INFLUENCE, Obstacles
from pomcp_agent.navigation.pose_particles import REST
from pomcp_agent.navigation.range_table import RangeTable
from pomcp_agent.navigation.routes import Routes, plan_routes, steps_to
from pomcp_agent.navigation.scan import LEAST_BEAMS
from pomcp_agent.navigation.task import MOVES, STOP, State, Task, worth

MAX_BEAMS, MAX_CLUTTER = 4096, 500
_SEARCH_BEAMS, _SEARCH_BLUR = 6, 0.2
_MARGIN, _MARGIN_COST = 0.12, 0.3  # the search pays up to this share of a collision for a near miss
_START_TRIES, _OBSTACLE_BLUR = 1000, 0.03
_RANGES = {
    (0.001, 1000): ("radius", "max_range", "goal_tolerance", "field_of_view"),
    (0.15, 4): ("heading_tolerance",),
    (0, 1): ("distance_noise", "turn_noise", "range_noise", "outliers", "dropped_beams"),
    (0, 1e9): ("goal_reward", "wrong_stop_cost", "collision_cost"),
    (0.5, 0.99999): ("discount",),
}
# The costly tables, and what they depend on besides the map.
_TABLES = {
    "grid": (),
    "floor": (),
    "routes": ("radius", "goal", "start"),
    "range_table": ("radius", "mount", "max_range"),
}


def _numbers(name: str, given: Any, form: str) -> Floats:
    size = form.count(",") + 1
    if np.shape(given) != (size,) or not all(isinstance(part, numbers.Real) for part in given):
        raise ModelError(f"{name} must be [{form}], not {given!r}")
    if not np.isfinite(given).all():
        raise ModelError(f"{name} must be finite, not {given!r}")
    return np.array(given, np.float64)


def _rows(name: str, given: Any, form: str) -> list[Floats]:
    if not isinstance(given, Sequence | np.ndarray) or len(given) > MAX_CLUTTER:
        raise ModelError(f"{name} must be a list of at most {MAX_CLUTTER} [{form}]")
    return [_numbers(f"each of {name}", row, form) for row in given]


@dataclass(frozen=True, eq=False)
class MapWorld(Model):
    """Metres and radians, in the map frame. docs/navigation.md describes the parameters."""

    map: OccupancyMap | str | os.PathLike[str]
    goal: Sequence[float] | None = None
    start: Sequence[float] | None = None
    start_spread: Sequence[float] = (0.25, 0.25)
    radius: float = 0.2
    distance_noise: float = 0.1
    turn_noise: float = math.radians(3)
    beams: int | Sequence[float] = 60
    field_of_view: float = math.tau
    mount: Sequence[float] = (0.0, 0.0, 0.0)
    max_range: float = 8.0
    range_noise: float = 0.05
    outliers: float = 0.05
    goal_tolerance: float = 0.5
    goal_reward: float = 100.0
    wrong_stop_cost: float = 250.0
    collision_cost: float = 100.0
    discount: float = 0.99
    heading_tolerance: float = 0.25
    dropped_beams: float = 0.0
    people: int = 0
    unmapped: int | Sequence[Sequence[float]] = 0
    closed_doors: Sequence[Sequence[float]] = ()

    actions = tuple(MOVES)
    max_steps = 100_000  # each episode has a shorter limit of its own
    bounds_check = False  # every index is clamped to its grid
    # What `coarse` changes.
    beam_stride, blur, margin_cost = 1, 0.0, 0.0

    def __post_init__(self) -> None:
        for (least, most), names in _RANGES.items():
            for name, value in ((name, getattr(self, name)) for name in names):
                if not (isinstance(value, numbers.Real) and least <= float(value) <= most):
                    raise ModelError(f"{name} must lie from {least:g} to {most:g}, not {value!r}")
        if self.field_of_view > math.tau + 0.01:
            raise ModelError(f"field_of_view is in radians, so not {self.field_of_view!r}")
        placed = self.goal is not None or self.start is not None
        for table in ("grid", "body", "start_law", *["routes"] * placed):
            getattr(self, table)
        self.simulated()

    def changed(self, **parameters: Any) -> Self:
        """A copy with other parameters, which shares the tables that they leave alone."""
        for name in parameters.keys() - (known := {field.name for field in fields(self)}):
            raise ModelError(unknown_name("parameter", name, sorted(known)))
        new = {k for k, value in parameters.items() if not np.array_equal(value, getattr(self, k))}
        kept = {table for table, inputs in _TABLES.items() if not new & {"map", *inputs}}
        other = object.__new__(type(self))
        vars(other).update({k: v for k, v in vars(self).items() if k in known | kept} | parameters)
        other.__post_init__()
        return other

    @cached_property
    def grid(self) -> OccupancyMap:
        return self.map if isinstance(self.map, OccupancyMap) else load_map(self.map)

    @cached_property
    def floor(self) -> Floor:
        return Floor.of(self.grid)

    @cached_property
    def body(self) -> Body:
        beams: Any = self.beams
        span = self.field_of_view
        counted = isinstance(beams, int | np.integer)
        if not LEAST_BEAMS <= (beams if counted else np.size(beams)) <= MAX_BEAMS:
            raise ModelError(f"there must be from {LEAST_BEAMS} to {MAX_BEAMS:,} beams")
        if counted:
            beams = np.linspace(
                -span / 2, span / 2, beams, endpoint=span < math.tau - 0.01
            ).tolist()
        x, y, yaw = _numbers("mount", self.mount, "x, y, yaw")
        angles = yaw + _numbers("beams", beams, ",".join(["angle"] * np.size(beams)))
        advances, degrees = np.array(list(MOVES.values()), np.float64).T.copy()
        alike = ["radius", "distance_noise", "turn_noise", "max_range", "range_noise", "outliers"]
        return Body(
            **{name: float(getattr(self, name)) for name in [*alike, "dropped_beams"]},
            advances=advances,
            turns=np.radians(degrees),
            mount_x=x,
            mount_y=y,
            angles=angles,
            cosines=np.cos(angles),
            sines=np.sin(angles),
        )

    @cached_property
    def start_law(self) -> Floats:
        """x, y, heading, and the deviations of place and heading; empty if the start is unknown."""
        spread = _numbers("start_spread", self.start_spread, "metres, radians")
        known = self.start is not None
        return np.r_[_numbers("start", self.start, "x, y, yaw"), spread] if known else np.zeros(0)

    @cached_property
    def routes(self) -> Routes:
        form = "x, y, yaw" if np.size(self.goal) > 2 else "x, y"  # type: ignore[arg-type]
        goal = None if self.goal is None else _numbers("goal", self.goal, form)
        return plan_routes(
            self.floor, self.radius, goal, None if self.start is None else self.start_law
        )

    @cached_property
    def range_table(self) -> RangeTable:
        return RangeTable.of(self.floor, self.body)

    @cached_property
    def goals(self) -> Floats:
        """(goals, 2): the given goal, or those that episodes draw from."""
        return np.column_stack((self.routes.xs, self.routes.ys))[: self.routes.goals]

    @cached_property
    def task(self) -> Task:
        return Task(
            tolerance=float(self.goal_tolerance),
            heading_tolerance=float(self.heading_tolerance),
            reward=float(self.goal_reward),
            wrong_stop_cost=float(self.wrong_stop_cost),
            discount=float(self.discount),
        )

    @cached_property
    def obstacle_grid(self) -> Floor:
        """Only in `coarse` is it large enough to hold any."""
        return self.floor.blank(self.floor.resolution, 2, 2, self.radius + INFLUENCE)

    @cached_property
    def frames(self) -> Floats:
        return np.tile([0.0, 0.0, 1.0, 0.0], REST + 1)

    def simulated(self) -> Model:
        """The world as it truly is, for a simulator."""
        drawn, things = (0, self.unmapped) if np.iterable(self.unmapped) else (self.unmapped, ())
        for name, count in (("people", self.people), ("unmapped", drawn)):
            if not (isinstance(count, numbers.Integral) and 0 <= int(count) <= MAX_CLUTTER):
                raise ModelError(f"{name} must be a count from 0 to {MAX_CLUTTER}, not {count!r}")
        squares = _rows("unmapped", things, "x, y, side")
        doors = _rows("closed_doors", self.closed_doors, "x1, y1, x2, y2")
        boxes = [[x, y, abs(side) / 2, abs(side) / 2, 0] for x, y, side in squares]
        boxes += [door_box(*door) for door in doors]
        if not (boxes or drawn or self.people):
            return self
        return ClutteredWorld(self, np.reshape(boxes, (-1, 5)), int(drawn))

    def _draw_pose(self, rng: Rng) -> tuple[float, float, float]:
        law, routes = self.start_law, self.routes
        for _ in range(_START_TRIES):
            if len(law):
                x, y = rng.normal(law[0], law[3]), rng.normal(law[1], law[3])
                heading = rng.normal(law[2], law[4])
            else:
                row, column = divmod(rng.choice(routes.starts), routes.width)
                scale, heading = routes.spacing * self.floor.per_metre, math.tau * rng.random()
                u, v = (column + rng.random()) * scale, (row + rng.random()) * scale
                x, y = to_metres(self.floor, u, v)
            u, v = to_cells(self.floor, x, y)
            if clearance_at(self.floor, u, v) >= self.body.radius:
                break
        return x, y, wrapped(heading)

    def initial(self, rng: Rng) -> State:
        (x, y, heading), goal, routes = (
            self._draw_pose(rng),
            rng.integers(len(self.goals)),
            self.routes,
        )
        (u, v), scale = to_cells(self.floor, x, y), self.floor.resolution / routes.spacing
        row = min(max(int(v * scale), 0), routes.height - 1)
        cell = row * routes.width + min(max(int(u * scale), 0), routes.width - 1)
        length = routes.lengths[goal * routes.width * routes.height + cell]
        if length >= FAR:  # on the very edge of where the robot fits
            length = math.hypot(x - self.goals[goal, 0], y - self.goals[goal, 1])
        return State(x, y, heading, goal, 0, 100 + int(8 * length), False, False)

    def true_ranges(self, state: State) -> Floats:
        """If the goal is drawn, its x and y follow."""
        body, beams = self.body, len(self.body.angles)
        reading = np.full(beams + 2 * (len(self.goals) > 1), np.nan)
        u, v, cos, sin = scanner_at(self.floor, body, state.x, state.y, state.heading)
        for beam in range(0, beams, self.beam_stride):
            ahead, left = body.cosines[beam], body.sines[beam]
            du, dv = cos * ahead - sin * left, sin * ahead + cos * left
            reading[beam] = cast(self.floor, u, v, du, dv, body.max_range)
        if len(reading) > beams:
            reading[beams], reading[beams + 1] = self.goal_of(state)
        return reading

    def sensed(self, reading: Floats, rng: Rng) -> Floats:
        body, dropped = self.body, self.body.dropped_beams
        for beam in range(0, len(body.angles), self.beam_stride):
            chance = rng.random()
            if chance < body.outliers:
                reading[beam] = rng.random() * body.max_range
            elif chance > 1 - dropped and self.beam_stride == 1:
                reading[beam] = math.inf
            elif reading[beam] < body.max_range and self.beam_stride == 1:
                noisy = rng.normal(reading[beam], body.range_noise)
                reading[beam] = min(max(noisy, 0.0), body.max_range)
        return reading

    def initial_observation(self, state: State, rng: Rng) -> Floats:
        return self.sensed(self.true_ranges(state), rng)

    def _gap(self, state: State, east: float, north: float) -> float:
        """The least room beside the robot on a move, up to `_MARGIN`."""
        floor, grid, matters = self.floor, self.obstacle_grid, self.body.radius + _MARGIN
        u, v = to_cells(floor, state.x, state.y)
        far_u, far_v = to_cells(floor, state.x + east, state.y + north)
        room = tightest(floor, u, v, far_u - u, far_v - v, matters)
        first = 4 * min(max(state.place, 0), REST)
        x, y, cos, sin = self.frames[first : first + 4]
        x, y = x + cos * state.x - sin * state.y, y + sin * state.x + cos * state.y
        u, v = to_cells(grid, x, y)
        far_u, far_v = to_cells(grid, x + cos * east - sin * north, y + sin * east + cos * north)
        if grid.width > 2:
            seen = tightest(grid, u, v, far_u - u, far_v - v, matters + _OBSTACLE_BLUR)
            room = min(room, seen - _OBSTACLE_BLUR)
        return room - self.body.radius

    def moved(self, state: State, action: int, rng: Rng) -> tuple[State, float]:
        x, y, heading, goal, place, steps_left, collided, _ = state
        body, reward = self.body, -1.0
        if action == STOP:
            reward = self.task.reward if self.at_goal(state) else -self.task.wrong_stop_cost
        else:
            swerve = body.turn_noise * rng.standard_normal()
            if body.advances[action]:
                length = body.advances[action] * (1 + body.distance_noise * rng.standard_normal())
                way = heading + swerve / 2
                east, north = length * math.cos(way), length * math.sin(way)
                gap = self._gap(state, east, north)
                if gap < 0:
                    reward, collided = reward - self.collision_cost, True
                else:
                    x, y = x + east, y + north
                    reward -= self.margin_cost * (1 - gap / _MARGIN) ** 2
            heading = wrapped(heading + body.turns[action] + swerve)
        return State(x, y, heading, goal, place, steps_left - 1, collided, action == STOP), reward

    def step(self, state: State, action: int, rng: Rng) -> tuple[State, Floats, float, bool]:
        after, reward = self.moved(state, action, rng)
        done = after.stopped or after.steps_left <= 0
        return after, self.initial_observation(after, rng), reward, done

    def log_likelihood(self, action: int, next_state: State, observation: Floats) -> float:
        """A likelihood field: how near each beam ends to a wall."""
        floor, body, beams = self.floor, self.body, len(self.body.angles)
        if len(observation) > beams:
            x, y = self.goal_of(next_state)
            if abs(x - observation[beams]) + abs(y - observation[beams + 1]) > 1e-3:
                return -math.inf
        u, v, cos, sin = scanner_at(floor, body, next_state.x, next_state.y, next_state.heading)
        total, variance = 0.0, body.range_noise**2 + floor.resolution**2 + self.blur**2
        for beam in range(0, beams, self.beam_stride):
            if 0 < observation[beam] < body.max_range:
                ahead = observation[beam] * floor.per_metre * body.cosines[beam]
                left = observation[beam] * floor.per_metre * body.sines[beam]
                gap = cell_clearance(
                    floor, u + cos * ahead - sin * left, v + sin * ahead + cos * left
                )
                total -= min(0.5 * gap * gap / variance, 4.0)
        return total

    def goal_of(self, state: State) -> tuple[float, float]:
        goal = min(max(state.goal, 0), len(self.goals) - 1)
        return self.goals[goal, 0], self.goals[goal, 1]

    def at_goal(self, state: State) -> bool:
        (x, y), share = self.goal_of(state), 0.75 if self.blur else 1.0
        turned = abs(wrapped(state.heading - self.routes.goal_heading))
        near = math.hypot(state.x - x, state.y - y) <= share * self.task.tolerance
        return near and not turned > share * self.task.heading_tolerance

    def success(self, state: State) -> bool:
        return state.stopped and not state.collided and self.at_goal(state)

    def state_value(self, state: State) -> float:
        goal = min(max(state.goal, 0), len(self.goals) - 1)
        return worth(
            self.task, steps_to(self.floor, self.routes, goal, state.x, state.y, state.heading)
        )

    def hypothesis(self, state: State) -> int:
        return state.place

    def coarse(self) -> "MapWorld":
        """A few blurred beams, a smaller goal, and a cost for passing close to a wall.

        Each copy serves one agent, whose belief keeps the obstacles that it has seen there.
        """
        routes, beams = self.routes, len(self.body.angles)
        grid = self.floor.blank(
            routes.spacing, routes.width, routes.height, self.radius + INFLUENCE
        )
        rough, frames = copy.copy(self), self.frames.copy()
        vars(rough).update(
            obstacle_grid=grid,
            frames=frames,
            seen=Obstacles(grid, frames, beams),
            beam_stride=max(2, beams // _SEARCH_BEAMS),
            blur=_SEARCH_BLUR,
            margin_cost=_MARGIN_COST * self.collision_cost,
        )
        return rough

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: Any) -> None:
        drawing.draw_episode(ax, self, trail, belief)

    def draw_overlay(self, ax: Any, overlay: dict[str, Any]) -> None:
        drawing.draw_overlay(ax, overlay)

    def guide(self) -> ActiveLocalizationGuide:
        return ActiveLocalizationGuide(self.floor, self.body, self.routes, self.task)

    def own_belief(self, runtime: Runtime, particles: int | None, budget: float | None) -> Belief:
        return PoseBelief(runtime, self, particles, budget)
