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
from pomcp_agent.navigation.marching import FAR
from pomcp_agent.navigation.obstacles import ANCHOR_SHARE
from pomcp_agent.navigation.pose_particles import MAX_PLACES, PLACE, are_neighbours
from pomcp_agent.navigation.rerouting import Router, reroute, rerouted_cost_and_way
from pomcp_agent.navigation.routes import Routes, cost_and_way, steps_for, steps_to
from pomcp_agent.navigation.task import GOAL, HEADING, STOP, Task, X, Y, worth
from pomcp_agent.navigation.task import PLACE as PLACE_WORD
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.guide import BuiltInGuide, GuideCall

_RIVALS = 4  # places that are weighed
_CREDIBLE, _FRINGE = 0.01, 0.15  # weights; a neighbour below the second is only a place's edge
_RAYS, _TELLING_RAYS, _TELLING_METRES = 24, 2, 0.7
_GRAZE, _SIDESTEP = 0.04, 0.08  # radians and metres
_STRIDE, _STRIDES_PER_LOOK, _MAX_STRIDES = 0.25, 4, 400
_MAX_LOOKS, _SPOTS = 300, 4096
_UNSEEN, _ALIKE, _DIFFERENT = range(3)
_DESTINATION_SECONDS = 0.0003  # of the budget, for each one that is tried
_PATIENCE = 6
_HYSTERESIS = 5.0  # steps by which another route must beat the one being followed


class _RouteChoice(Struct):
    floor: Floor
    body: Body
    routes: Routes
    task: Task
    router: Router
    places: Annotated[NDArray[Any], PLACE]  # (MAX_PLACES + 1)
    rivals: Words  # (_RIVALS): the heaviest places first
    rival_count: int
    goal: int
    episode: int
    tried: int  # destinations in a tick, from `cursor` on
    cursor: int
    looks_left: int
    spots: Flags  # (_SPOTS): a hash table of what each look found, since routes share corridors
    # The chosen route leads to `destination` if the robot is at the place `leader`.
    leader: int
    destination: int
    extra_steps: float
    patience: int  # ticks for which it is still followed, though it seems to tell nothing
    planned_steps: float
    planned_rivals: int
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
        place.x = place.y = place.heading = place.weight = place.scratch = 0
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
            place, first = places[number], places[choice.rivals[0]]
            fringe = rank > 0 and place.weight < _FRINGE and are_neighbours(place, first)
            if place.weight > most and not (place.scratch or fringe):
                best, most = number, place.weight
        if rank == 0 or most > _CREDIBLE:
            places[best].scratch, choice.rivals[rank] = 1, best
            choice.rival_count += 1
        else:
            return


@inline
def _range_from(choice: _RouteChoice, pose: Pose, beam: int, side: float) -> float:
    """Of a beam, moved and turned a little to a side: -1, 0 or 1."""
    floor, body = choice.floor, choice.body
    u, v, cos, sin = scanner_at(floor, body, pose[0], pose[1], pose[2] + side * _GRAZE)
    du = cos * body.cosines[beam] - sin * body.sines[beam]
    dv, shift = (
        sin * body.cosines[beam] + cos * body.sines[beam],
        side * _SIDESTEP * floor.per_metre,
    )
    return cast(floor, u - shift * dv, v + shift * du, du, dv, body.max_range)


@kernel
def _look_different(choice: _RouteChoice, leader: int, x: float, y: float, heading: float) -> bool:
    """Whether a scan from the leader's pose would differ from one from any rival's."""
    here, origin = (x, y, heading), _pose(choice, leader)
    for rival in choice.rivals[: choice.rival_count]:
        if rival == leader:
            continue
        choice.looks_left -= 1
        there, telling = carried(here, origin, _pose(choice, rival)), 0
        for ray in range(_RAYS):
            beam = ray * len(choice.body.angles) // _RAYS
            own, other = _range_from(choice, here, beam, 0.0), _range_from(choice, there, beam, 0.0)
            differs = abs(own - other) > _TELLING_METRES
            for side in (1.0, -1.0):  # a ray that grazes an edge proves nothing
                differs = (
                    differs and abs(own - _range_from(choice, there, beam, side)) > _TELLING_METRES
                )
                differs = (
                    differs and abs(other - _range_from(choice, here, beam, side)) > _TELLING_METRES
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
    """The belief's anchor is the leader of the route being followed."""
    floor, routes, obstacles = choice.floor, choice.routes, choice.router.obstacles
    followed, anchor, best = choice.destination, obstacles.anchor, math.inf
    least = ANCHOR_SHARE * choice.places[choice.rivals[0]].weight
    anchor = anchor if choice.places[anchor].weight > least else choice.rivals[0]
    patience = choice.patience * (choice.planned_rivals == choice.rival_count)
    choice.planned_rivals, choice.patience = choice.rival_count, _PATIENCE
    choice.leader, choice.destination, choice.extra_steps = anchor, choice.goal, 0.0
    choice.looks_left, choice.ambiguity_cost = _MAX_LOOKS, 0.0
    if choice.rival_count == 1:
        return
    choice.spots.fill(_UNSEEN)
    other = choice.rivals[1] if choice.rivals[0] == anchor else choice.rivals[0]
    choice.cursor = (choice.cursor + choice.tried) % len(routes.xs)
    for turn in range(-2, choice.tried):
        destination = (choice.cursor + turn) % len(routes.xs)
        destination = followed if turn == -2 else choice.goal if turn == -1 else destination
        for leader in (anchor, other):
            kept = destination == followed and leader == anchor
            if choice.places[leader].weight < 2 * least and leader != anchor:
                continue
            handicap = 0.0 if kept else _HYSTERESIS
            steps = _steps_by_way_of(choice, leader, destination, best - handicap)
            # A telling spot may fall between two looks, which must not turn the robot round.
            if kept and turn == -2 and patience and steps > choice.planned_steps + _HYSTERESIS:
                steps, choice.patience = choice.planned_steps, patience - 1
            if steps + handicap < best:
                x, y, heading = _pose(choice, leader)
                best, choice.leader, choice.destination = steps + handicap, leader, destination
                choice.extra_steps = steps - steps_to(floor, routes, destination, x, y, heading)
    choice.planned_steps = best
    if best == math.inf and choice.looks_left > 0 and choice.tried == len(routes.xs):
        elsewhere = 1 - choice.places[choice.leader].weight
        choice.ambiguity_cost = 1.2 * elsewhere * (choice.task.reward + choice.task.wrong_stop_cost)


@inline
def _prefer(choice: _RouteChoice, frame: GuideCall, x: float, y: float, heading: float) -> None:
    """Drive if facing the way, and else turn toward it."""
    cost, way = rerouted_cost_and_way(choice.router, x, y)
    body, off = choice.body, wrapped(way - heading)
    for action in range(STOP):
        left = abs(off - body.turns[action])
        if body.advances[action]:
            frame.preferences[action] = left < 0.35 and body.advances[action] < cost + 0.3
        else:
            frame.preferences[action] = left < abs(off) or (choice.destination == 0 and cost < 0.4)
    frame.preferences[STOP] = choice.destination == choice.goal and cost < 1.0


@kernel
def _serve(frame: GuideCall) -> None:
    choice = _choice_at(frame.subject)
    if frame.request == guides.ABSORB:
        if choice.episode != choice.router.obstacles.episode:  # so that a seed fixes each one
            choice.episode = choice.router.obstacles.episode
            choice.cursor = choice.destination = choice.patience = choice.router.queued = 0
        _gather_places(choice, frame.belief)
        _choose_route(choice)
        leader = choice.places[choice.leader]
        choice.router.obstacles.wanted_anchor = choice.leader
        anchored = choice.leader == choice.router.obstacles.anchor
        reroute(choice.router, choice.destination, leader.x, leader.y, anchored)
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
    cost, way = rerouted_cost_and_way(choice.router, x, y)
    steps = steps_for(choice.routes, choice.destination, cost, way, heading)
    frame.value = worth(choice.task, steps + choice.extra_steps) - choice.ambiguity_cost


@dataclass(frozen=True)
class ActiveLocalizationGuide(BuiltInGuide):
    floor: Floor
    body: Body
    routes: Routes
    task: Task

    def attach(self, call: GuideCall, runtime: Runtime) -> object:
        places, rivals = allocate(MAX_PLACES + 1, PLACE), np.zeros(_RIVALS, np.int64)
        world: Any = runtime.model
        router = Router(self.floor, self.routes, world.seen, self.body.radius, world.seen.budget)
        world.seen.routers.append(router)
        choice = _RouteChoice(
            **vars(self), router=router, places=places, rivals=rivals, spots=allocate(_SPOTS, "u1")
        )
        affordable = (world.seen.budget or math.inf) / _DESTINATION_SECONDS
        choice.tried = int(min(max(affordable, 2), len(self.routes.xs)))
        call.entry, call.subject = entry_of(_serve, GuideCall), choice.address
        call.has_value = call.has_preference = call.has_absorb = call.always_absorbs = True
        call.reward_scale = 0.5  # of a step; the goal's reward is far larger, but in every value
        return choice
