"""One step of the particle filter over poses: resample, move, and weigh by the likelihood field."""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import Rng, draw, scramble
from pomcp_agent.native.struct import Flags, Floats, Struct, allocate
from pomcp_agent.navigation.floor import cell_clearance, tightest, to_cells
from pomcp_agent.navigation.pose_particles import MAX_PLACES, PoseParticles, kld_count
from pomcp_agent.navigation.scan import Scan, misfit

_NORMALS, _BINS = 4096, 1 << 14
_BINS_PER_METRE, _BINS_PER_RADIAN = 10.0, 12.0
_LEAST_PER_PLACE = 200
_INDEPENDENT_BEAMS = 12.0  # beams share the errors of the map, so a scan counts as no more
_JITTER_METRES, _JITTER_RADIANS = 0.01, 0.004
_IN_A_WALL = 4.0


class Tracker(Struct):
    poses: PoseParticles
    scan: Scan
    rng: Rng
    normals: Floats  # (_NORMALS): looking one up is several times cheaper than drawing it
    bins: Flags  # (_BINS): a hash set of the bins that hold a particle
    occupied_bins: int
    # The motion, in the robot's frame.
    ahead: float
    left: float
    turn: float
    measured: bool

    def __init__(self, poses: PoseParticles, scan: Scan, rng: Rng) -> None:
        half = np.random.default_rng(0).standard_normal(_NORMALS // 2)
        normals = np.r_[half, -half] / np.sqrt(np.mean(half**2))
        super().__init__(
            poses=poses, scan=scan, rng=rng, normals=normals, bins=allocate(_BINS, "u1")
        )


@inline
def three_normals(tracker: Tracker) -> tuple[float, float, float]:
    bits, normals, mask = int(draw(tracker.rng) * 2.0**36), tracker.normals, _NORMALS - 1
    return normals[bits & mask], normals[bits >> 12 & mask], normals[bits >> 24 & mask]


@inline
def wanted_count(tracker: Tracker) -> int:
    """KLD sampling: the count follows how many bins the last prediction spread over."""
    return max(kld_count(tracker.occupied_bins), _LEAST_PER_PLACE * tracker.poses.place_count)


@inline
def _resample(tracker: Tracker, count: int) -> None:
    """Into `spares`. Half the draws are shared evenly between places, so that none starves."""
    poses, total, places, begin, drawn = tracker.poses, 0.0, 0, 0, 0
    for number in range(MAX_PLACES + 1):
        if number < poses.place_count or (number == MAX_PLACES and poses.places[number].weight):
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


@inline
def _share_out(poses: PoseParticles) -> None:
    """Turn the costs in `spares` into weights within each place, and keep the place's total."""
    begin = 0
    while begin < poses.count:
        number, end, least, mass, total = poses.particles[begin].place, begin, math.inf, 0.0, 0.0
        while end < poses.count and poses.particles[end].place == number:
            least, mass = min(least, poses.spares[end].weight), mass + poses.particles[end].weight
            end += 1
        for index in range(begin, end):
            poses.particles[index].weight = math.exp(
                np.float32(max(least - poses.spares[index].weight, -60.0))
            )
            total += poses.particles[index].weight
        for index in range(begin, end):
            poses.particles[index].weight *= mass / total
        begin = end


@inline
def _turned(cos: float, sin: float, by_cos: float, by_sin: float) -> tuple[float, float]:
    return cos * by_cos - sin * by_sin, sin * by_cos + cos * by_sin


@inline
def _near_zero(angle: float) -> tuple[float, float]:
    """The cosine and sine, by their series where that is exact enough."""
    square = angle * angle
    if square > 0.1:
        return math.cos(angle), math.sin(angle)
    return 1 - square * (1 / 2 - square * (1 / 24)), angle * (
        1 - square * (1 / 6 - square * (1 / 120))
    )


@kernel
def track(tracker: Tracker, count: int) -> None:
    poses, scan = tracker.poses, tracker.scan
    floor, body, bins, occupied = scan.floor, scan.body, tracker.bins, 0
    _resample(tracker, count)
    length = math.hypot(tracker.ahead, tracker.left)
    activity = min(1.0, length / 0.2 + abs(tracker.turn) / 0.26)  # a whole step has all the noise
    turn_noise = body.turn_noise * math.sqrt(activity) + _JITTER_RADIANS
    sharpness = min(1.0, _INDEPENDENT_BEAMS / max(scan.hits, 1)) * 0.5 / scan.deviation**2
    turn_cos, turn_sin = math.cos(tracker.turn - floor.yaw), math.sin(tracker.turn - floor.yaw)
    known_heading, cos, sin = math.inf, 1.0, 0.0
    bins.fill(0)
    for index in range(count):
        source, particle = poses.spares[index], poses.particles[index]
        first, second, third = three_normals(tracker)
        swerve, stretch = turn_noise * first, 1 + body.distance_noise * second
        ahead = stretch * (tracker.ahead - 0.5 * swerve * tracker.left) + _JITTER_METRES * second
        left = stretch * (tracker.left + 0.5 * swerve * tracker.ahead)
        left += (_JITTER_METRES + 0.02 * length) * third
        heading = source.heading + tracker.turn + swerve
        heading += math.tau * ((heading < -math.pi) - (heading > math.pi))
        if source.heading != known_heading:  # resampling leaves copies side by side
            known_heading = source.heading
            cos, sin = math.cos(known_heading), math.sin(known_heading)
        x, y = source.x + cos * ahead - sin * left, source.y + sin * ahead + cos * left
        u, v = to_cells(floor, x, y)
        room = cell_clearance(floor, u, v)
        if not tracker.measured and room < body.radius + length and length and first * third > -0.2:
            # A blocked robot stays put. Some particles pass, in case it scraped by.
            old_u, old_v = to_cells(floor, source.x, source.y)
            if tightest(floor, old_u, old_v, u - old_u, v - old_v, body.radius) < body.radius:
                x, y, u, v, room = source.x, source.y, old_u, old_v, body.radius
        particle.x, particle.y, particle.heading = x, y, heading
        particle.weight, particle.place = source.weight, source.place
        key = int(x * _BINS_PER_METRE + 1e6) << 32 ^ int(y * _BINS_PER_METRE + 1e6) << 8
        slot = scramble(key ^ int(heading * _BINS_PER_RADIAN + 64)) & (_BINS - 1)
        occupied, bins[slot] = occupied + (bins[slot] == 0), 1
        along, across = _turned(cos, sin, turn_cos, turn_sin)
        along, across = _turned(along, across, *_near_zero(swerve))
        u += (along * body.mount_x - across * body.mount_y) * floor.per_metre
        v += (across * body.mount_x + along * body.mount_y) * floor.per_metre
        cost = sharpness * misfit(scan, u, v, along, across, scan.tolerance)
        source.weight = cost + _IN_A_WALL * (room < 0)
    tracker.occupied_bins = occupied
    _share_out(poses)
