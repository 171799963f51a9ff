"""The guide for a robot that may be in any of several places that look alike.

Before each search it picks a route: the one that soonest leads to a spot from which the places look
different, counting the way on to the goal. The search then values states by progress along it.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.weighted_states import WeightedStates, state_at
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.jit import entry_of, inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Flags, Struct, Words, allocate, struct_at
from pomcp_agent.native.words import floats_at, word_at
from pomcp_agent.navigation.body import Body, Pose, carried, scanner_at
from pomcp_agent.navigation.floor import Floor, cast, wrapped
from pomcp_agent.navigation.pose_particles import MAX_PLACES, PLACE
from pomcp_agent.navigation.routes import FAR, Routes, cost_and_way, steps_to
from pomcp_agent.navigation.task import GOAL, HEADING, STOP, Task, X, Y, worth
from pomcp_agent.navigation.task import PLACE as PLACE_WORD
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.guide import BuiltInGuide, GuideCall

_RIVALS, _LEADERS = 4, 2  # places that are weighed, and those whose routes are tried
_CREDIBLE = 0.01
_RAYS, _TELLING_RAYS, _TELLING_METRES = 24, 2, 0.7
_STRIDE, _STRIDES_PER_LOOK, _MAX_STRIDES = 0.25, 4, 400
_MAX_LOOKS, _SPOTS = 300, 4096
_UNSEEN, _ALIKE, _DIFFERENT = range(3)
_HYSTERESIS = 3.0  # steps by which another route must beat the one being followed


class _RouteChoice(Struct):
    floor: Floor
    body: Body
    routes: Routes
    task: Task
    places: Annotated[NDArray[Any], PLACE]  # (MAX_PLACES + 1)
    rivals: Words  # (_RIVALS): the heaviest places first
    rival_count: int
    goal: int
    looks_left: int
    spots: Flags  # (_SPOTS): a hash table of what each look found, since routes share corridors
    # The chosen route leads to `destination` if the robot is at the place `leader`.
    leader: int
    destination: int
    extra_steps: float
    ambiguity_cost: float  # the expected loss at the goal, if no route tells the places apart


_choice_at = struct_at(_RouteChoice)


@inline
def _pose(choice: _RouteChoice, number: int) -> Pose:
    place = choice.places[number]
    return place.x, place.y, place.heading


@inline
def _gather_places(choice: _RouteChoice, belief: WeightedStates) -> None:
    places = choice.places
    for place in places:
        place.x = place.y = place.heading = place.weight = place.misses = 0
    for index in range(belief.count):
        state, weight = state_at(belief, index), belief.weights[index] + 1e-300
        pose, place = floats_at(state), places[min(max(word_at(state, PLACE_WORD), 0), MAX_PLACES)]
        place.weight += weight
        share = weight / place.weight
        place.x += share * (pose[X] - place.x)
        place.y += share * (pose[Y] - place.y)
        place.heading += share * wrapped(pose[HEADING] - place.heading)
    choice.goal = min(max(word_at(state_at(belief, 0), GOAL), 0), choice.routes.goals - 1)
    choice.rival_count = 0
    for rank in range(_RIVALS):
        best, most = 0, 0.0
        for number in range(MAX_PLACES):
            if places[number].weight > most and not places[number].misses:
                best, most = number, places[number].weight
        if rank == 0 or most > _CREDIBLE:
            places[best].misses, choice.rivals[rank] = 1, best
            choice.rival_count += 1
        else:
            return


@kernel
def _look_different(choice: _RouteChoice, leader: int, x: float, y: float, heading: float) -> bool:
    """Whether a scan from the leader's pose would differ from one from any rival's."""
    floor, body, origin = choice.floor, choice.body, _pose(choice, leader)
    u, v, cos, sin = scanner_at(floor, body, x, y, heading)
    for rival in choice.rivals[: choice.rival_count]:
        if rival == leader:
            continue
        choice.looks_left -= 1
        there = carried((x, y, heading), origin, _pose(choice, rival))
        far_u, far_v, far_cos, far_sin = scanner_at(floor, body, there[0], there[1], there[2])
        telling = 0
        for ray in range(_RAYS):
            beam = ray * len(body.angles) // _RAYS
            ahead, left = body.cosines[beam], body.sines[beam]
            own = cast(
                floor, u, v, cos * ahead - sin * left, sin * ahead + cos * left, body.max_range
            )
            du, dv = far_cos * ahead - far_sin * left, far_sin * ahead + far_cos * left
            differs = True
            for swerve in (0.0, 0.04, -0.04):  # a ray that grazes an edge proves nothing
                shift = swerve * floor.per_metre
                differs = (
                    differs
                    and abs(
                        own
                        - cast(
                            floor,
                            far_u - shift * dv,
                            far_v + shift * du,
                            du - swerve * dv,
                            dv + swerve * du,
                            body.max_range,
                        )
                    )
                    > _TELLING_METRES
                )
            telling += differs
            if telling == _TELLING_RAYS:
                return True
    return False


@inline
def _steps_once_known(choice: _RouteChoice, leader: int, pose: Pose) -> float:
    steps, total = 0.0, 0.0
    for rival in choice.rivals[: choice.rival_count]:
        x, y, heading = carried(pose, _pose(choice, leader), _pose(choice, rival))
        weight = choice.places[rival].weight + 1e-300
        steps += weight * min(
            steps_to(choice.floor, choice.routes, choice.goal, x, y, heading), 300.0
        )
        total += weight
    return steps / total


@inline
def _steps_by_way_of(choice: _RouteChoice, leader: int, destination: int, to_beat: float) -> float:
    floor, routes = choice.floor, choice.routes
    x, y, heading = _pose(choice, leader)
    whole = steps_to(floor, routes, destination, x, y, heading)
    for stride in range(1, _MAX_STRIDES):
        cost, heading = cost_and_way(floor, routes, destination, x, y)
        if not _STRIDE < cost < FAR / 2:
            break
        x, y = x + _STRIDE * math.cos(heading), y + _STRIDE * math.sin(heading)
        if stride % _STRIDES_PER_LOOK == 0 or (cost < 2 * _STRIDE and stride > 2):
            steps = whole - steps_to(floor, routes, destination, x, y, heading)
            steps += _steps_once_known(choice, leader, (x, y, heading))
            spot = scramble(int(2 * x + 1e6) << 32 ^ int(2 * y + 1e6) << 8 ^ leader) & (_SPOTS - 1)
            if steps >= to_beat or choice.looks_left <= 0:
                break
            if choice.spots[spot] == _UNSEEN:
                choice.spots[spot] = _ALIKE + _look_different(choice, leader, x, y, heading)
            if choice.spots[spot] == _DIFFERENT:
                return steps
    return math.inf


@inline
def _choose_route(choice: _RouteChoice) -> None:
    floor, routes, count = choice.floor, choice.routes, len(choice.routes.xs)
    followed, best = choice.destination, math.inf
    choice.leader, choice.destination, choice.extra_steps = choice.rivals[0], choice.goal, 0.0
    choice.looks_left, choice.ambiguity_cost = _MAX_LOOKS, 0.0
    if choice.rival_count == 1:
        return
    choice.spots.fill(_UNSEEN)
    for turn in range(-2, count):
        destination = followed if turn == -2 else choice.goal if turn == -1 else turn
        for leader in choice.rivals[: min(choice.rival_count, _LEADERS)]:
            handicap = 0.0 if destination == followed else _HYSTERESIS
            steps = _steps_by_way_of(choice, leader, destination, best - handicap)
            if steps + handicap < best:
                x, y, heading = _pose(choice, leader)
                best, choice.leader, choice.destination = steps + handicap, leader, destination
                choice.extra_steps = steps - steps_to(floor, routes, destination, x, y, heading)
    if best == math.inf and choice.looks_left > 0:
        elsewhere = 1 - choice.places[choice.leader].weight
        choice.ambiguity_cost = 1.2 * elsewhere * (choice.task.reward + choice.task.wrong_stop_cost)


@inline
def _prefer(choice: _RouteChoice, frame: GuideCall, x: float, y: float, heading: float) -> None:
    """Drive if facing the way, and else turn toward it."""
    cost, way = cost_and_way(choice.floor, choice.routes, choice.destination, x, y)
    body, off = choice.body, wrapped(way - heading)
    for action in range(STOP):
        left = abs(off - body.turns[action])
        if body.advances[action]:
            frame.preferences[action] = left < 0.35 and body.advances[action] < cost + 0.3
        else:
            frame.preferences[action] = left < abs(off)
    frame.preferences[STOP] = choice.destination == choice.goal and cost < 1.0


@kernel
def _serve(frame: GuideCall) -> None:
    choice = _choice_at(frame.subject)
    if frame.request == guides.ABSORB:
        _gather_places(choice, frame.belief)
        _choose_route(choice)
        return
    state = floats_at(frame.state)
    x, y, heading = state[X], state[Y], state[HEADING]
    number = min(max(word_at(frame.state, PLACE_WORD), 0), MAX_PLACES)
    if number != choice.leader:
        x, y, heading = carried(
            (x, y, heading), _pose(choice, number), _pose(choice, choice.leader)
        )
    if frame.request == guides.PREFERENCE:
        _prefer(choice, frame, x, y, heading)
        return
    steps = steps_to(choice.floor, choice.routes, choice.destination, x, y, heading)
    frame.value = worth(choice.task, steps + choice.extra_steps) - choice.ambiguity_cost


@dataclass(frozen=True)
class ActiveLocalizationGuide(BuiltInGuide):
    floor: Floor
    body: Body
    routes: Routes
    task: Task

    def attach(self, call: GuideCall, runtime: Runtime) -> object:
        places, rivals = allocate(MAX_PLACES + 1, PLACE), np.zeros(_RIVALS, np.int64)
        choice = _RouteChoice(
            **vars(self), places=places, rivals=rivals, spots=allocate(_SPOTS, "u1")
        )
        call.entry, call.subject = entry_of(_serve, GuideCall), choice.address
        call.has_value = call.has_preference = call.has_absorb = call.always_absorbs = True
        return choice
