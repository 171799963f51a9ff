"""The simulator's world when it has people, things or closed doors that the map does not show."""

import math
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.model.contract import Model
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.floor import clearance_at, to_cells
from pomcp_agent.navigation.marching import FAR
from pomcp_agent.navigation.routes import cost_and_way
from pomcp_agent.navigation.task import State

PERSON = 0.22  # radius
_DOOR_THICKNESS = 0.06
_PASSAGE = 0.5  # metres beyond the robot's width, that a drawn thing leaves free
_TRIES, _RING, _GIVING_WAY = 200, 48, 5.0


class ClutteredState(NamedTuple):
    x: float
    y: float
    heading: float
    goal: int
    place: int
    steps_left: int
    collided: bool
    stopped: bool
    people: Floats  # rows of x, y, destination, metres a step, and steps left of giving way
    boxes: Floats  # rows of x, y, half length, half width and yaw


def door_box(x: float, y: float, far_x: float, far_y: float) -> list[float]:
    half, yaw = math.hypot(far_x - x, far_y - y) / 2, math.atan2(far_y - y, far_x - x)
    return [(x + far_x) / 2, (y + far_y) / 2, half, _DOOR_THICKNESS / 2, yaw]


def _from_boxes(boxes: Floats, x: float, y: float) -> float:
    least = math.inf
    for box in boxes:
        east, north, cos, sin = x - box[0], y - box[1], math.cos(box[4]), math.sin(box[4])
        along, across = abs(cos * east + sin * north), abs(cos * north - sin * east)
        least = min(least, math.hypot(max(along - box[2], 0.0), max(across - box[3], 0.0)))
    return least


def _from_clutter(people: Floats, boxes: Floats, x: float, y: float) -> float:
    least = _from_boxes(boxes, x, y)
    for person in people:
        least = min(least, math.hypot(person[0] - x, person[1] - y) - PERSON)
    return least


def _cast(people: Floats, boxes: Floats, x: float, y: float, bearing: float) -> float:
    least, dx, dy = math.inf, math.cos(bearing), math.sin(bearing)
    for person in people:
        east, north = person[0] - x, person[1] - y
        along, square = east * dx + north * dy, PERSON**2 - (east * dy - north * dx) ** 2
        if along > 0 and square > 0:
            least = min(least, along - math.sqrt(square))
    for box in boxes:
        enters, leaves = 0.0, math.inf
        for side in range(2):
            cos, sin = math.cos(box[4] + side * math.pi / 2), math.sin(box[4] + side * math.pi / 2)
            offset, rate = cos * (box[0] - x) + sin * (box[1] - y), cos * dx + sin * dy + 1e-12
            enters = max(enters, offset / rate - box[2 + side] / abs(rate))
            leaves = min(leaves, offset / rate + box[2 + side] / abs(rate))
        least = min(least, enters) if enters < leaves else least
    return least


def _plain(state: ClutteredState) -> State:
    x, y, heading, goal, place, steps_left, collided, stopped, _, _ = state
    return State(x, y, heading, goal, place, steps_left, collided, stopped)


def _cluttered(state: State, people: Floats, boxes: Floats) -> ClutteredState:
    x, y, heading, goal, place, steps_left, collided, stopped = state
    return ClutteredState(x, y, heading, goal, place, steps_left, collided, stopped, people, boxes)


class ClutteredWorld(Model):
    """People move after the robot does, never step into it, and give way after a while."""

    bounds_check = False

    def __init__(self, world: Any, given: Floats, drawn: int) -> None:
        self.world, self.given, self.drawn, self.crowd = world, given, drawn, int(world.people)
        self.actions, self.discount, self.max_steps = world.actions, world.discount, world.max_steps

    def _room(self, boxes: Floats, x: float, y: float) -> float:
        u, v = to_cells(self.world.floor, x, y)
        return min(clearance_at(self.world.floor, u, v), _from_boxes(boxes, x, y))

    def _near_route(self, state: State, spread: float, rng: Rng) -> tuple[float, float]:
        """Where the robot is likely to meet it."""
        floor, routes, x, y = self.world.floor, self.world.routes, state.x, state.y
        cost, way = cost_and_way(floor, routes, state.goal, x, y)
        left = rng.random() * cost
        for _ in range(4000):
            if not left < cost < FAR / 2:
                break
            x, y = x + 0.1 * math.cos(way), y + 0.1 * math.sin(way)
            cost, way = cost_and_way(floor, routes, state.goal, x, y)
        return rng.normal(x, spread), rng.normal(y, spread)

    def _leaves_a_way(self, boxes: Floats, x: float, y: float, half: float) -> bool:
        """Whether a ring round it is free in one piece, so that it cuts no route."""
        radius = self.world.body.radius
        ring = math.sqrt(2) * half + radius + _PASSAGE / 2
        edges, wide, narrow, was_free = 0, 0, 0, False
        for step in range(_RING + 1):
            angle = step * math.tau / _RING
            room = self._room(boxes, x + ring * math.cos(angle), y + ring * math.sin(angle))
            edges, was_free = edges + (step > 0 and (room > radius) != was_free), room > radius
            wide += room > radius + _PASSAGE / 2
            narrow += radius < room <= radius + _PASSAGE / 2
        return edges <= 2 and wide > 0 and narrow <= _RING / 8

    def initial(self, rng: Rng) -> ClutteredState:
        state, count = self.world.initial(rng), len(self.given)
        for _ in range(_TRIES):
            if _from_boxes(self.given, state.x, state.y) > self.world.body.radius + 0.1:
                break
            state = self.world.initial(rng)
        # What finds no spot stays far off the map.
        boxes, people = np.zeros((count + self.drawn, 5)), np.zeros((self.crowd, 5))
        boxes[:, 0], people[:, 0] = 1e9, 1e9
        for index in range(count):
            for part in range(5):
                boxes[index, part] = self.given[index, part]
        goal_x, goal_y = self.world.goal_of(state)
        for box in boxes[count:]:
            for attempt in range(_TRIES):
                x, y = self._near_route(state, 0.3 + 0.03 * attempt, rng)
                half = rng.uniform(0.2, 0.6)
                apart = min(
                    math.hypot(x - state.x, y - state.y), math.hypot(x - goal_x, y - goal_y)
                )
                fits = apart > math.sqrt(2) * half + 0.8 and self._room(boxes, x, y) > half
                if fits and self._leaves_a_way(boxes, x, y, half):
                    box[0], box[1], box[2], box[3], box[4] = x, y, half, half, rng.uniform(0, 1.57)
                    break
        for person in people:
            for attempt in range(_TRIES):
                x, y = self._near_route(state, 1.0 + 0.03 * attempt, rng)
                if math.hypot(x - state.x, y - state.y) > 1 and self._room(boxes, x, y) > 0.3:
                    person[0], person[1], person[3] = x, y, rng.uniform(0.3, 0.7)
                    person[2] = rng.integers(len(self.world.routes.xs))
                    break
        return _cluttered(state, people, boxes)

    def _walk(self, person: Floats, boxes: Floats, robot: State, rng: Rng) -> None:
        world, person[4] = self.world, max(person[4] - 1, 0)
        for _ in range(4):
            cost, way = cost_and_way(
                world.floor, world.routes, int(person[2]), person[0], person[1]
            )
            way = math.atan2(person[1] - robot.y, person[0] - robot.x) if person[4] else way
            stuck = True
            for swerve in (0.0, 0.7, -0.7, 1.4, -1.4, 2.1, -2.1, 3.1):
                x = person[0] + person[3] / 4 * math.cos(way + swerve)
                y = person[1] + person[3] / 4 * math.sin(way + swerve)
                polite = math.hypot(x - robot.x, y - robot.y) > world.body.radius + PERSON + 0.15
                if polite and self._room(boxes, x, y) > PERSON:
                    person[0], person[1], stuck = x, y, False
                    break
                person[4] = person[4] or _GIVING_WAY * (not polite and rng.random() < 0.1)
            if stuck or abs(swerve) > 2 or cost < 0.5 or rng.random() < 0.02:
                person[2] = rng.integers(len(world.routes.xs))

    def initial_observation(self, state: ClutteredState, rng: Rng) -> Floats:
        body, cos, sin = self.world.body, math.cos(state.heading), math.sin(state.heading)
        x = state.x + cos * body.mount_x - sin * body.mount_y
        y = state.y + sin * body.mount_x + cos * body.mount_y
        reading = self.world.true_ranges(_plain(state))
        for beam, angle in enumerate(body.angles):
            nearest = _cast(state.people, state.boxes, x, y, state.heading + angle)
            reading[beam] = min(reading[beam], nearest)
        return self.world.sensed(reading, rng)

    def step(
        self, state: ClutteredState, action: int, rng: Rng
    ) -> tuple[ClutteredState, Floats, float, bool]:
        after, reward = self.world.moved(_plain(state), action, rng)
        east, north = after.x - state.x, after.y - state.y
        before = _from_clutter(state.people, state.boxes, state.x, state.y)
        for part in range(1, 41):
            x, y = state.x + east * part / 40, state.y + north * part / 40
            if _from_clutter(state.people, state.boxes, x, y) < min(self.world.body.radius, before):
                after = after._replace(x=state.x, y=state.y, collided=True)
                reward -= self.world.collision_cost
                break
        people = state.people.copy()
        for person in people:
            self._walk(person, state.boxes, after, rng)
        whole = _cluttered(after, people, state.boxes)
        done = after.stopped or after.steps_left <= 0
        return whole, self.initial_observation(whole, rng), reward, done

    def success(self, state: ClutteredState) -> bool:
        return bool(self.world.success(_plain(state)))

    def state_value(self, state: ClutteredState) -> float:
        return float(self.world.state_value(_plain(state)))
