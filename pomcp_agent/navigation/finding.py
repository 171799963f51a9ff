"""Looks through the whole map for places that fit a scan, when the robot is lost or in doubt."""

import numpy as np

from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Flags, Struct, allocate
from pomcp_agent.navigation import range_table as range_tables
from pomcp_agent.navigation import weighing
from pomcp_agent.navigation.floor import clearance_at, to_cells, wrapped
from pomcp_agent.navigation.matching import descend
from pomcp_agent.navigation.pose_particles import (
    MAX_PLACES,
    heaviest_place,
    is_near,
    note_fit,
    pose_of,
    reweigh,
)
from pomcp_agent.navigation.range_table import CAP, DIRECTIONS, Query, RangeTable
from pomcp_agent.navigation.scan import LEAST_BEAMS, classify
from pomcp_agent.navigation.tracking import Tracker, three_normals
from pomcp_agent.navigation.weighing import NEGLIGIBLE, SWEEPS, Evidence

SEEDS = 16  # particles that start a new place
_PAGE, _TRIES_PER_PAGE = 512, 32  # views that are matched at a time
_MILD_SHARE = 0.25  # of the beams, which contradict a place that is only mildly in doubt
_NEIGHBOURING = 0.4  # metres
_VIEW_PRECISION = (1 / 0.3**2, 0.0, 0.0, 1 / 0.3**2, 0.0, 1 / 0.1**2)


class Finder(Struct):
    tracker: Tracker
    evidence: Evidence
    range_table: RangeTable
    query: Query
    scores: Flags  # (_PAGE * DIRECTIONS)
    least: Flags  # (_PAGE)
    cursor: int
    views_left: int  # to look through
    best_score: int
    mild_pages: int  # that one scan may look through, in mild doubt
    to_beat: int  # the score of the tracked place

    def __init__(self, tracker: Tracker, range_table: RangeTable) -> None:
        super().__init__(
            tracker=tracker,
            evidence=Evidence(tracker=tracker),
            range_table=range_table,
            query=Query(),
            mild_pages=len(range_table.us),
            scores=allocate(_PAGE * DIRECTIONS, "u1"),
            least=allocate(_PAGE, "u1"),
        )


@inline
def _is_held(finder: Finder, x: float, y: float, heading: float) -> bool:
    """Whether a place near the pose is as good as any. One that is not may be a poor fit of it."""
    poses, held = finder.tracker.poses, False
    for place in poses.places[: poses.place_count]:
        good = weighing.misses(place) <= finder.evidence.fewest_misses + 1
        weighty = place.weight > 0.5 or not finder.evidence.lost
        held |= good and weighty and is_near(place, x, y, heading, 0.3)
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
def _consider(finder: Finder, view: int, direction: int) -> None:
    """Add a place for a match, if it is credible."""
    tracker, scan, poses = finder.tracker, finder.tracker.scan, finder.tracker.poses
    start = range_tables.pose_of(finder.range_table, scan.floor, scan.body, view, direction)
    if _is_held(finder, start[0], start[1], start[2]):
        return
    x, y, heading = descend(scan, start, start, _VIEW_PRECISION)[1]
    u, v = to_cells(scan.floor, x, y)
    if _is_held(finder, x, y, heading) or clearance_at(scan.floor, u, v) < scan.body.radius / 2:
        return
    classify(scan, x, y, heading)
    found = tracker.matched[0]
    note_fit(found, scan)
    found.x, found.y, found.heading = x, y, wrapped(heading)
    found.xx = found.yy = 0.04**2
    found.xy, found.xt, found.yt, found.tt = 0.0, 0.0, 0.0, 0.02**2
    found.weight = weighing.admit(finder.evidence, found)
    if found.weight >= NEGLIGIBLE and _make_room(finder, found.weight):
        poses.places[poses.place_count] = found
        for particle in poses.particles[poses.count : poses.count + SEEDS]:
            east, north, turn = three_normals(tracker)
            particle.x, particle.y = x + 0.02 * east, y + 0.02 * north
            particle.heading = wrapped(heading + 0.01 * turn)
            particle.weight, particle.place = found.weight / SEEDS, poses.place_count
        poses.count, poses.place_count = poses.count + SEEDS, poses.place_count + 1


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
def _look_through_page(finder: Finder, deadline: int) -> None:
    range_table, scores, least = finder.range_table, finder.scores, finder.least
    views = min(_PAGE, len(range_table.us) - finder.cursor)
    for view in range(views):
        least[view] = range_tables.score_view(
            range_table, finder.query, finder.cursor + view, scores, view * DIRECTIONS
        )
    for _ in range(_TRIES_PER_PAGE):
        view = _least_at(least, 0, views)
        finder.best_score = min(finder.best_score, least[view])
        if (
            least[view] > min(finder.best_score + 0.25 * CAP * finder.query.count, finder.to_beat)
            or now() > deadline
        ):
            break
        direction = _least_at(scores, view * DIRECTIONS, DIRECTIONS)
        _consider(finder, finder.cursor + view, direction)
        _strike_out(finder, views, view, direction)
    finder.cursor = (finder.cursor + views) % len(range_table.us)
    finder.views_left -= views


@kernel
def weigh_places(finder: Finder, deadline: int) -> bool:
    """Returns whether a place elsewhere has displaced the belief."""
    scan, poses, evidence = finder.tracker.scan, finder.tracker.poses, finder.evidence
    if scan.usable < LEAST_BEAMS:
        return False
    displaced, views = weighing.judge(evidence), len(finder.range_table.us)
    if displaced or (finder.views_left <= 0 and (evidence.doubtful or evidence.lost)):
        finder.views_left = views
    if finder.views_left > 0 and scan.hits >= LEAST_BEAMS:
        range_tables.pose_query(finder.query, finder.range_table, scan)
        finder.best_score = 255
        tracked, pages = poses.places[heaviest_place(poses)], views
        finder.to_beat = 255
        if not evidence.lost:
            finder.to_beat = range_tables.score_pose(
                finder.range_table, finder.query, scan, pose_of(tracked)
            )
            mild = tracked.contradictions + tracked.far_shorts < _MILD_SHARE * scan.usable
            pages = finder.mild_pages if mild else pages
        while finder.views_left > 0 and pages and now() < deadline:
            _look_through_page(finder, deadline)
            pages -= 1
        for place in poses.places[: poses.place_count]:
            place.scratch = 1.0
        weighing.drop_negligible(poses)
        evidence.sweeps += finder.views_left <= 0
        weighty = 0
        for place in poses.places[: poses.place_count]:
            weighty += place.weight > 0.3
        evidence.lost &= evidence.sweeps < SWEEPS or weighty > MAX_PLACES // 2
    weighing.conclude(evidence)
    return displaced
