"""One step of the particle filter over poses.

With a scan, each place is predicted as a Gaussian and matched, and its particles are drawn round
the match and weighed: a Gaussian particle filter (Kotecha and Djuric, 2003) with a scan-matched
proposal (Grisetti, Stachniss and Burgard, 2007). Without one, particles are resampled and moved.
"""

from typing import Annotated, Any

from numpy.typing import NDArray

from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import Rng, draw
from pomcp_agent.native.struct import Struct, allocate
from pomcp_agent.navigation import motion as motions
from pomcp_agent.navigation.covariance import (
    Vector,
    cholesky,
)
from pomcp_agent.navigation.floor import cell_clearance, tightest, to_cells
from pomcp_agent.navigation.matching import (
    NORMALS,
    Matcher,
    match,
)
from pomcp_agent.navigation.motion import Motion
from pomcp_agent.navigation.pose_particles import (
    MAX_PLACES,
    PLACE,
    REST,
    PoseParticles,
    find_places,
    heaviest_place,
    kld_count,
    note_fit,
)
from pomcp_agent.navigation.proposal import Proposal, draw_round
from pomcp_agent.navigation.scan import LEAST_BEAMS, Scan, classify

_BIN_METRES, _BIN_RADIANS = 0.1, 0.08
_LEAST_PER_PLACE = 200
_BLOCKED_COST = 6.0  # -ln of the chance that a commanded move was blocked
_TRUSTED_SHARE = 0.7


class Tracker(Struct):
    poses: PoseParticles
    scan: Scan
    matcher: Matcher
    proposal: Proposal
    motion: Motion
    rng: Rng
    matched: Annotated[NDArray[Any], PLACE]  # (MAX_PLACES): the places before they are regrouped
    dropped: float  # the weight that no place held when a scan came

    def __init__(self, poses: PoseParticles, scan: Scan, rng: Rng) -> None:
        matcher = Matcher(scan)
        super().__init__(
            poses=poses,
            scan=scan,
            matcher=matcher,
            proposal=Proposal(scan, rng, matcher.normals),
            motion=Motion(body=scan.body),
            rng=rng,
            matched=allocate(MAX_PLACES, PLACE),
        )


@inline
def three_normals(tracker: Tracker) -> Vector:
    bits, normals, mask = int(draw(tracker.rng) * 2.0**36), tracker.matcher.normals, NORMALS - 1
    return normals[bits & mask], normals[bits >> 12 & mask], normals[bits >> 24 & mask]


@inline
def wanted_count(tracker: Tracker) -> int:
    """KLD sampling: the count follows how many bins the places spread over."""
    poses, bins = tracker.poses, 0.0
    for place in poses.places[: poses.place_count]:
        factor = cholesky((place.xx, place.xy, place.xt, place.yy, place.yt, place.tt))
        area = (1 + 4 * factor[0] / _BIN_METRES) * (1 + 4 * factor[3] / _BIN_METRES)
        bins += area * (1 + 4 * factor[5] / _BIN_RADIANS)
    return max(kld_count(int(bins)), _LEAST_PER_PLACE * poses.place_count)


@inline
def _resample(tracker: Tracker, count: int) -> None:
    """Into `spares`. Half the draws are shared evenly between places, so that none starves."""
    poses, total, places, begin, drawn = tracker.poses, 0.0, 0, 0, 0
    for number in range(MAX_PLACES + 1):
        if number < poses.place_count or (number == REST and poses.places[number].weight):
            total, places = total + poses.places[number].weight, places + 1
    share = 0.0
    while begin < poses.count:
        number, end, mass = poses.particles[begin].place, begin, 0.0
        while end < poses.count and poses.particles[end].place == number:
            mass, end = mass + poses.particles[end].weight, end + 1
        share += 0.5 * mass / total + 0.5 / places
        draws = (count if end == poses.count else min(int(share * count), count)) - drawn
        position, source = draw(tracker.rng) * mass / max(draws, 1), begin
        for index in range(drawn, drawn + draws):
            while position >= poses.particles[source].weight and source + 1 < end:
                position, source = position - poses.particles[source].weight, source + 1
            poses.spares[index] = poses.particles[source]
            poses.spares[index].weight = mass / (total * draws)
            position += mass / draws
        begin, drawn = end, drawn + draws
    poses.count = count


@kernel
def _reckon(tracker: Tracker, count: int) -> None:
    poses, motion, floor = tracker.poses, tracker.motion, tracker.scan.floor
    along, across, turn_noise = motions.deviations(motion)
    radius, may_block = motion.body.radius, motion.ahead > 0 and not motion.measured
    _resample(tracker, count)
    for index in range(count):
        poses.particles[index] = poses.spares[index]
        particle, (first, second, third) = poses.particles[index], three_normals(tracker)
        half, ahead, left = turn_noise * first / 2, along * second, across * third
        x, y, particle.heading = motions.moved(
            particle.x,
            particle.y,
            particle.heading + half,
            motion.ahead + ahead,
            motion.left + left,
            motion.turn + half,
        )
        (old_u, old_v), (u, v) = to_cells(floor, particle.x, particle.y), to_cells(floor, x, y)
        # A blocked robot stays put. Some particles pass, in case it scraped by.
        near = may_block and first * third > -0.2 and cell_clearance(floor, u, v) < radius + 1.5
        if not (near and tightest(floor, old_u, old_v, u - old_u, v - old_v, radius) < radius):
            particle.x, particle.y = x, y


@kernel
def _follow_scan(tracker: Tracker, count: int, deadline: int) -> None:
    poses, scan, motion, total = tracker.poses, tracker.scan, tracker.motion, 0.0
    for place in poses.places[: poses.place_count]:
        total += place.weight
    tracker.dropped = poses.places[REST].weight / (total + poses.places[REST].weight)
    places = min(1 if tracker.dropped > 0.5 else poses.place_count, count // 4)
    heaviest, share, drawn = heaviest_place(poses), 0.0, 0
    for number in range(places):
        place, thorough = poses.places[number], number == heaviest or now() < deadline
        prior = motions.predicted(motion, place, 1.0)
        cost, pose, information = match(tracker.matcher, prior, thorough)
        if motion.ahead and not motion.measured and scan.fits < 0.9 * scan.hits:
            stayed = motions.predicted(motion, place, 0.0)
            other = match(tracker.matcher, stayed, place.weight < 0)
            if other[0] + _BLOCKED_COST < cost:
                prior, (cost, pose, information) = stayed, other
            else:
                classify(scan, pose[0], pose[1], pose[2])
        if (
            number == heaviest
            and scan.fits > _TRUSTED_SHARE * scan.hits
            and scan.mass > scan.hits / 4
        ):
            motions.learn(motion, prior[0], pose)
        note_fit(tracker.matched[number], scan)
        # Half the draws are shared evenly between places, so that none starves.
        share += 0.5 * place.weight / total + 0.5 / places
        end = count if number == places - 1 else int(share * count)
        draw_round(tracker.proposal, poses.particles[drawn:end], prior, pose, information)
        for particle in poses.particles[drawn:end]:
            particle.weight, particle.place = particle.weight * place.weight / total, number
        drawn = end
    poses.count = count


@inline
def track(tracker: Tracker, count: int, deadline: int) -> None:
    """Afterwards each place has its fit to the scan, if there was one."""
    poses, scan = tracker.poses, tracker.scan
    if scan.usable < LEAST_BEAMS:
        _reckon(tracker, count)
        find_places(poses)
        return
    _follow_scan(tracker, count, deadline)
    find_places(poses)
    for place in poses.places[: poses.place_count]:
        fit = tracker.matched[place.origin]
        place.contradictions, place.shorts = fit.contradictions, fit.shorts
        place.fits, place.far_shorts, place.silences = fit.fits, fit.far_shorts, fit.silences
