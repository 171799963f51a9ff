"""A whole update of the pose filter: tracking, finding, obstacles, and the moves that are safe."""

import math

from pomcp_agent.belief.weighted_states import WeightedStates, publish, state_at
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import as_bool, inline, kernel
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.native.words import address_of, copy_words, floats_at, words_at
from pomcp_agent.navigation import obstacles as layer
from pomcp_agent.navigation import scan as scans
from pomcp_agent.navigation import weighing
from pomcp_agent.navigation.body import carried
from pomcp_agent.navigation.finding import Finder, weigh_places
from pomcp_agent.navigation.floor import tightest, to_cells, wrapped
from pomcp_agent.navigation.motion import moved, travel
from pomcp_agent.navigation.obstacles import Obstacles
from pomcp_agent.navigation.pose_particles import (
    PLACE_METRES,
    find_places,
    heaviest_place,
    is_near,
    pose_of,
)
from pomcp_agent.navigation.routes import Routes
from pomcp_agent.navigation.scan import Scan
from pomcp_agent.navigation.task import GOAL, HEADING, PLACE, STOP, X, Y
from pomcp_agent.navigation.tracking import Tracker, track, wanted_count
from pomcp_agent.navigation.weighing import SWEEPS

_STEPS_LEFT = 5  # the word of a state
_SURE_SHARE = 0.55  # of the weight, from which leaving a place counts as a recovery
_ESTIMATE_SHARE = 0.6  # of the heaviest place's weight, above which the anchor is the estimate


class PoseFilter(Struct):
    call: Call
    support: WeightedStates
    finder: Finder
    routes: Routes
    obstacles: Obstacles
    template: Words  # the words of a state that the filter does not track
    evidence: Floats
    goal_tolerance: float
    limit: int  # particles; the arrays have more room, for new places
    tracking_ns: int  # that the last update took, finding aside
    moments: Floats  # (13): the likeliest place's mean, covariance and probability


@inline
def _is_blocked(scan: Scan, distance: float, radius: float) -> bool:
    """Whether the scan itself shows something in the way, be it on the map or not."""
    body, size, blocked = scan.body, scan.floor.resolution, False
    for point in range(scan.hits):
        ahead, left = (
            body.mount_x + size * scan.ahead[point],
            body.mount_y + size * scan.left[point],
        )
        blocked |= abs(left) < radius and 0 < ahead < distance + radius
    return blocked


@inline
def _summarise(filter: PoseFilter) -> None:
    poses, moments = filter.finder.tracker.poses, filter.moments
    place, anchor = poses.places[heaviest_place(poses)], poses.places[filter.obstacles.anchor]
    place = anchor if anchor.weight > _ESTIMATE_SHARE * place.weight else place
    xx, xy, xt, yy, yt, tt = place.xx, place.xy, place.xt, place.yy, place.yt, place.tt
    for cell, moment in enumerate((xx, xy, xt, xy, yy, yt, xt, yt, tt)):
        moments[3 + cell] = moment
    moments[0], moments[1], moments[2] = pose_of(place)
    moments[12] = weighing.probability(filter.finder.evidence, place)


@inline
def _meets_wall(filter: PoseFilter, metres: float) -> bool:
    """A search with few simulations might not notice."""
    anchor, floor = filter.obstacles, filter.finder.tracker.scan.floor
    radius, turn = (
        filter.finder.tracker.scan.body.radius + 0.05 * metres,
        anchor.heading - floor.yaw,
    )
    (u, v), cells = to_cells(floor, anchor.x, anchor.y), metres * floor.per_metre
    return tightest(floor, u, v, cells * math.cos(turn), cells * math.sin(turn), radius) < radius


@inline
def _may_be_at_goal(filter: PoseFilter) -> bool:
    """Whether a weighty place is. A wrong stop never pays, but a short search might take it."""
    poses, routes, goal = filter.finder.tracker.poses, filter.routes, filter.template[GOAL]
    found, least = False, 0.3 * poses.places[heaviest_place(poses)].weight
    for place in poses.places[: poses.place_count]:
        gap = math.hypot(place.x - routes.xs[goal], place.y - routes.ys[goal])
        found |= place.weight > least and gap < filter.goal_tolerance
    return found


@inline
def _allow(filter: PoseFilter, support: WeightedStates, current: bool) -> None:
    """Unless the obstacles are `current`, the scan alone has to keep the robot clear."""
    scan, evidence = filter.finder.tracker.scan, filter.finder.evidence
    body = scan.body
    for action in range(STOP):
        distance, farthest = (
            body.advances[action],
            body.advances[action] * (1 + 3.5 * body.distance_noise),
        )
        if distance and current:
            seen = layer.is_in_the_way(filter.obstacles, scan, farthest)
            seen |= _meets_wall(filter, distance * (1 + 2 * body.distance_noise))
            support.allowed[action] = not (seen or _is_blocked(scan, distance, 0.7 * body.radius))
        else:
            support.allowed[action] = not (distance and _is_blocked(scan, farthest, body.radius))
    searching = evidence.lost and evidence.sweeps < SWEEPS
    support.allowed[STOP] = not searching and _may_be_at_goal(filter)


@kernel
def move_anchor(filter: PoseFilter, ahead: float, left: float, turn: float) -> None:
    """It stays with its place while that is credible. If the place is gone, so are the points."""
    obstacles, poses, anchor = filter.obstacles, filter.finder.tracker.poses, -1
    x, y, heading = moved(obstacles.x, obstacles.y, obstacles.heading, ahead, left, turn)
    places, heaviest = poses.places[: poses.place_count], heaviest_place(poses)
    for number, place in enumerate(places):
        if is_near(place, x, y, heading, 2.0) and (
            anchor < 0 or place.weight > places[anchor].weight
        ):
            anchor = number
    if anchor < 0:
        anchor, obstacles.count = heaviest, 0
    elif places[anchor].weight < layer.ANCHOR_SHARE * places[heaviest].weight:
        layer.carry(obstacles, pose_of(places[anchor]), pose_of(places[heaviest]))
        anchor = heaviest
    obstacles.anchor = obstacles.wanted_anchor = anchor
    target = pose_of(places[anchor])
    obstacles.x, obstacles.y, obstacles.heading = target
    for number, place in enumerate(places):
        x, y, heading = carried((0.0, 0.0, 0.0), pose_of(place), target)
        for part, value in enumerate((x, y, math.cos(heading), math.sin(heading))):
            obstacles.frames[4 * number + part] = value


@kernel
def publish_poses(filter: PoseFilter) -> None:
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
    _summarise(filter)
    layer.stamp(filter.obstacles, filter.finder.tracker.scan.body.radius)
    _allow(filter, support, True)


@inline
def _read_goal(filter: PoseFilter, beams: int) -> None:
    least, routes = math.inf, filter.routes
    for goal in range(routes.goals if len(filter.evidence) > beams else 0):
        gap = math.hypot(
            routes.xs[goal] - filter.evidence[beams], routes.ys[goal] - filter.evidence[beams + 1]
        )
        if gap < least:
            least, filter.template[GOAL] = gap, goal


@kernel
def adopt(filter: PoseFilter, count: int) -> None:
    """Take the first states and weights of the support for the particles."""
    finder, support = filter.finder, filter.support
    poses = finder.tracker.poses
    for index in range(count):
        particle, state = poses.particles[index], floats_at(state_at(support, index))
        particle.x, particle.y, particle.heading = state[X], state[Y], wrapped(state[HEADING])
        particle.weight = support.weights[index]
    copy_words(address_of(filter.template, 0), state_at(support, 0), support.words)
    filter.template[GOAL] = min(max(filter.template[GOAL], 0), filter.routes.goals - 1)
    filter.template[_STEPS_LEFT], poses.count = NEVER, count
    finder.views_left, finder.tracker.scan.hits = 0, 0
    find_places(poses)
    move_anchor(filter, 0.0, 0.0, 0.0)
    publish_poses(filter)


@kernel
def draw_prior(filter: PoseFilter, count: int) -> None:
    for index in range(count):
        model.initial(filter.call, state_at(filter.support, index))
        filter.support.weights[index] = 1.0
    adopt(filter, count)


@inline
def _take_scan(filter: PoseFilter, observed: bool) -> None:
    scan = filter.finder.tracker.scan
    scan.hits = scan.padded = scan.usable = 0
    if observed:
        scans.take(scan, filter.evidence)
        _read_goal(filter, len(scan.ranges))


@kernel
def wanted_particles(tracker: Tracker) -> int:
    return wanted_count(tracker)


@inline
def _has_slid(filter: PoseFilter) -> bool:
    """Whether the heaviest place is much farther from the anchor than odometry could be wrong."""
    poses, motion, old = filter.finder.tracker.poses, filter.finder.tracker.motion, filter.obstacles
    place = poses.places[heaviest_place(poses)]
    return math.hypot(place.x - old.x, place.y - old.y) > PLACE_METRES + 1.5 * travel(motion)


@kernel
def update(filter: PoseFilter, observed: bool, count: int, deadline: int) -> bool:
    finder, obstacles, began = filter.finder, filter.obstacles, now()
    scan, motion = finder.tracker.scan, finder.tracker.motion
    if obstacles.anchor != obstacles.wanted_anchor < finder.tracker.poses.place_count:
        wanted = pose_of(finder.tracker.poses.places[obstacles.wanted_anchor])
        layer.carry(obstacles, (obstacles.x, obstacles.y, obstacles.heading), wanted)
        obstacles.x, obstacles.y, obstacles.heading = wanted
    poses = finder.tracker.poses
    tracked = weighing.share_of(poses, poses.places[obstacles.anchor]) > _SURE_SHARE
    _take_scan(filter, observed)
    track(finder.tracker, count, deadline)
    filter.tracking_ns = now() - began
    displaced = weigh_places(finder, deadline - filter.tracking_ns // 4)
    displaced |= tracked and _has_slid(filter)
    obstacles.count *= not displaced
    obstacles.odometer += travel(motion)
    move_anchor(filter, motion.ahead, motion.left, motion.turn)
    if scan.usable >= scans.LEAST_BEAMS:
        scans.classify(scan, obstacles.x, obstacles.y, obstacles.heading)
        layer.take_scan(obstacles, scan)
    publish_poses(filter)
    return displaced


@kernel
def reckon(filter: PoseFilter, stand_in: WeightedStates, observed: bool) -> None:
    """Dead reckoning. The scan still says which ways are blocked."""
    motion = filter.finder.tracker.motion
    _take_scan(filter, observed)
    for index in range(stand_in.count):
        pose = floats_at(state_at(stand_in, index))
        pose[X], pose[Y], pose[HEADING] = moved(
            pose[X], pose[Y], pose[HEADING], motion.ahead, motion.left, motion.turn
        )
        words_at(state_at(stand_in, index))[GOAL] = filter.template[GOAL]
    publish(stand_in, filter.call, as_bool(False))
    _allow(filter, stand_in, False)
