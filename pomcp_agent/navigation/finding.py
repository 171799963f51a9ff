"""Weighs places against each other, and looks through the whole map when the robot is lost.

The likelihood field is so sharp that sampling noise would soon favour one of two identical rooms.
Places are judged more coarsely, by the beams that plainly disagree with the map.
"""

import math

import numpy as np

from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Flags, Struct, allocate
from pomcp_agent.navigation import range_table as range_tables
from pomcp_agent.navigation.floor import clearance_at, to_cells, wrapped
from pomcp_agent.navigation.pose_particles import MAX_PLACES, REST, PoseParticles, is_near, reweigh
from pomcp_agent.navigation.range_table import CAP, DIRECTIONS, Query, RangeTable
from pomcp_agent.navigation.scan import misses, refined
from pomcp_agent.navigation.tracking import Tracker, three_normals

SEEDS = 16  # particles that start a new place
SWEEPS = 3  # each with another scan, since one may miss the true place
_PAGE, _TRIES_PER_PAGE = 512, 32  # views that are matched at a time
_PER_MISS, _FORGIVEN = 1.5, 1.0  # log odds for each miss beyond those that chance explains
_NEGLIGIBLE, _HEALING = 1e-4, 0.05
_NEIGHBOURING = 0.4  # metres
LEAST_BEAMS = 3


class Finder(Struct):
    tracker: Tracker
    range_table: RangeTable
    query: Query
    scores: Flags  # (_PAGE * DIRECTIONS)
    least: Flags  # (_PAGE)
    fewest_misses: int
    usual_misses: float  # a share of the beams, while the robot is not lost
    lost: bool  # a new place is as credible as those that the belief holds
    sweeps: int  # through the whole map, since it was lost
    cursor: int
    views_left: int  # to look through
    best_score: int

    def __init__(self, tracker: Tracker, range_table: RangeTable) -> None:
        scores, least = allocate(_PAGE * DIRECTIONS, "u1"), allocate(_PAGE, "u1")
        super().__init__(
            tracker=tracker, range_table=range_table, query=Query(), scores=scores, least=least
        )


@inline
def _odds(finder: Finder, extra_misses: int) -> float:
    beams = max(finder.tracker.scan.usable / 60, 1.0)
    return math.exp(-min(_PER_MISS * max(extra_misses / beams - _FORGIVEN, 0.0), 100.0))


@inline
def _drop_negligible(poses: PoseParticles) -> None:
    most = 0.0
    for place in poses.places[: poses.place_count]:
        most = max(most, place.weight * place.scratch)
    for place in poses.places[: poses.place_count]:
        place.scratch = (
            place.scratch / most if place.weight * place.scratch >= _NEGLIGIBLE * most else 0.0
        )
    reweigh(poses)


@inline
def _move_place(poses: PoseParticles, number: int, x: float, y: float, heading: float) -> None:
    place = poses.places[number]
    for particle in poses.particles[: poses.count]:
        if particle.place == number:
            particle.x, particle.y = particle.x + x - place.x, particle.y + y - place.y
            particle.heading = wrapped(particle.heading + heading - place.heading)
    place.x, place.y, place.heading = x, y, wrapped(heading)


@kernel
def _judge(finder: Finder, deadline: int) -> None:
    scan, poses, fewest = finder.tracker.scan, finder.tracker.poses, 1 << 30
    places, most = poses.places[: poses.place_count], 0.0
    for place in places:
        most = max(most, place.weight)
    for number, place in enumerate(places):
        place.misses = -1
        if place.weight >= _NEGLIGIBLE * most and (fewest == 1 << 30 or now() < deadline):
            x, y, heading = refined(scan, place.x, place.y, place.heading, 0.04)
            place.misses = misses(scan, x, y, heading)
            if not is_near(place, x, y, heading, 0.1) and (
                misses(scan, place.x, place.y, place.heading) > place.misses + 2
            ):
                _move_place(poses, number, x, y, heading)
            fewest = min(fewest, place.misses)
    for place in places:
        place.misses = fewest if place.misses < 0 else place.misses
        healed = (
            (most / place.weight) ** _HEALING if place.weight > 100 * _NEGLIGIBLE * most else 1.0
        )
        place.scratch = _odds(finder, place.misses - fewest) * healed
    finder.fewest_misses = fewest
    finder.lost |= poses.places[REST].weight > 0.01 * most
    _drop_negligible(poses)


@inline
def _is_held(finder: Finder, x: float, y: float, heading: float) -> bool:
    """Whether a place near the pose is as good as any. One that is not may be a poor fit of it."""
    poses, held = finder.tracker.poses, False
    for place in poses.places[: poses.place_count]:
        good = place.weight > 0.5 and place.misses <= finder.fewest_misses + 1
        held |= good and is_near(place, x, y, heading, 0.3)
    return held


@inline
def _make_room(finder: Finder, weight: float) -> bool:
    """Drop the lightest place if there is no room and that one is lighter."""
    poses, lightest = finder.tracker.poses, 0
    while poses.place_count == MAX_PLACES or poses.count + SEEDS > len(poses.particles):
        for number in range(poses.place_count):
            poses.places[number].scratch = 1.0
            if number == 0 or poses.places[number].weight < poses.places[lightest].weight:
                lightest = number
        if poses.places[lightest].weight > 0.9 * weight:
            return False
        poses.places[lightest].scratch = 0.0
        reweigh(poses)
    return True


@kernel
def _consider(finder: Finder, view: int, direction: int) -> bool:
    """Add a place for a match, if it is credible. Returns whether it displaced the belief."""
    tracker, scan, poses = finder.tracker, finder.tracker.scan, finder.tracker.poses
    x, y, heading = range_tables.pose_of(finder.range_table, scan.floor, scan.body, view, direction)
    if _is_held(finder, x, y, heading):
        return False
    x, y, heading = refined(scan, x, y, heading, 0.08)
    u, v = to_cells(scan.floor, x, y)
    if _is_held(finder, x, y, heading) or clearance_at(scan.floor, u, v) < scan.body.radius / 2:
        return False
    missed = misses(scan, x, y, heading)
    lead, displaced = finder.fewest_misses - missed, not finder.lost
    if displaced and _odds(finder, lead) > 0.02:
        return False
    weight = _odds(finder, -lead)
    if weight < _NEGLIGIBLE:
        return False
    gain = max(lead, 0)
    for place in poses.places[: poses.place_count]:
        behind = place.misses - finder.fewest_misses
        place.scratch = _odds(finder, behind + gain) / _odds(finder, behind)
        if is_near(place, x, y, heading, 1.0):
            if place.weight > 0.5 * weight and place.misses <= missed:
                return False
            place.scratch = 0.0  # the new fit takes over from it
    finder.fewest_misses, finder.lost = finder.fewest_misses - gain, True
    reweigh(poses)
    if _make_room(finder, weight):
        place = poses.places[poses.place_count]
        place.x, place.y, place.heading = x, y, wrapped(heading)
        place.weight, place.misses = weight, missed
        for particle in poses.particles[poses.count : poses.count + SEEDS]:
            east, north, turn = three_normals(tracker)
            particle.x, particle.y = x + 0.02 * east, y + 0.02 * north
            particle.heading = wrapped(heading + 0.01 * turn)
            particle.weight, particle.place = weight / SEEDS, poses.place_count
        poses.count, poses.place_count = poses.count + SEEDS, poses.place_count + 1
    return displaced


@inline
def _least_at(scores: Flags, first: int, count: int) -> int:
    best = np.uint32(0xFFFFFF)
    for offset in range(np.uint64(count)):
        best = min(best, np.uint32(scores[np.uint64(first) + offset] << 16 | offset))
    return int(best & 0xFFFF)


@inline
def _strike_out(finder: Finder, views: int, view: int, direction: int) -> None:
    """A match that has been tried, and its neighbours, which would be refined to the same pose."""
    us, vs = finder.range_table.us[finder.cursor :], finder.range_table.vs[finder.cursor :]
    scores, apart = finder.scores, _NEIGHBOURING * finder.tracker.scan.floor.per_metre
    for other in range(views):
        if max(abs(us[other] - us[view]), abs(vs[other] - vs[view])) < apart:
            first = other * DIRECTIONS
            for turn in range(direction - 4, direction + 5):
                scores[first + turn % DIRECTIONS] = 255
            finder.least[other] = scores[first + _least_at(scores, first, DIRECTIONS)]


@inline
def _look_through_page(finder: Finder, deadline: int) -> bool:
    range_table, scores, least, displaced = finder.range_table, finder.scores, finder.least, False
    views = min(_PAGE, len(range_table.us) - finder.cursor)
    for view in range(views):
        least[view] = range_tables.score_view(
            range_table, finder.query, finder.cursor + view, scores, view * DIRECTIONS
        )
    for _ in range(_TRIES_PER_PAGE):
        view = _least_at(least, 0, views)
        finder.best_score = min(finder.best_score, least[view])
        if least[view] > finder.best_score + 0.25 * CAP * finder.query.count or now() > deadline:
            break
        direction = _least_at(scores, view * DIRECTIONS, DIRECTIONS)
        displaced |= _consider(finder, finder.cursor + view, direction)
        _strike_out(finder, views, view, direction)
    finder.cursor = (finder.cursor + views) % len(range_table.us)
    finder.views_left -= views
    return displaced


@kernel
def weigh_places(finder: Finder, deadline: int) -> bool:
    """Returns whether a place elsewhere has displaced the belief."""
    scan, poses, displaced = finder.tracker.scan, finder.tracker.poses, False
    if scan.usable < LEAST_BEAMS:
        return False
    _judge(finder, deadline)
    usual = finder.usual_misses * scan.usable
    doubtful = finder.fewest_misses > usual + 2.5 * math.sqrt(usual) + 1
    if finder.views_left <= 0 and (doubtful or finder.lost):
        finder.views_left = len(finder.range_table.us)
    if finder.views_left > 0:
        range_tables.pose_query(finder.query, finder.range_table, scan)
        finder.best_score = 255
        while finder.views_left > 0 and now() < deadline:
            if _look_through_page(finder, deadline):
                displaced, finder.views_left, finder.sweeps = True, len(finder.range_table.us), 0
        for place in poses.places[: poses.place_count]:
            place.scratch = 1.0
        _drop_negligible(poses)
        finder.sweeps += finder.views_left <= 0
        finder.lost &= finder.sweeps < SWEEPS or poses.place_count > MAX_PLACES // 2
    if finder.views_left <= 0:
        finder.usual_misses += 0.05 * (finder.fewest_misses / scan.usable - finder.usual_misses)
    return displaced
