"""Weighted poses, grouped into places: the separate spots where the robot may be."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Struct, allocate
from pomcp_agent.navigation.floor import wrapped
from pomcp_agent.navigation.scan import Scan

MAX_PLACES = 64
REST = MAX_PLACES  # the place of the particles for which there was none left
PLACE_METRES, PLACE_RADIANS = 0.6, 0.45
_POSE = [("x", "f8"), ("y", "f8"), ("heading", "f8"), ("weight", "f8")]
PARTICLE = np.dtype([*_POSE, ("place", "i8")])
_COVARIANCE = [(name, "f8") for name in ("xx", "xy", "xt", "yy", "yt", "tt")]
_FIT = [(name, "f8") for name in ("contradictions", "fits", "shorts", "far_shorts", "silences")]
# `origin` is the place in which its heaviest particle was before.
PLACE = np.dtype([*_POSE, *_COVARIANCE, *_FIT, ("origin", "i8"), ("scratch", "f8")])


class PoseParticles(Struct):
    count: int
    particles: Annotated[NDArray[Any], PARTICLE]
    spares: Annotated[NDArray[Any], PARTICLE]
    place_count: int
    places: Annotated[NDArray[Any], PLACE]  # (MAX_PLACES + 1): mean pose and total weight

    def __init__(self, capacity: int) -> None:
        super().__init__(
            particles=allocate(capacity, PARTICLE),
            spares=allocate(capacity, PARTICLE),
            places=allocate(MAX_PLACES + 1, PLACE),
        )


@inline
def is_near(pose: Any, x: float, y: float, heading: float, share: float) -> bool:
    return (pose.x - x) ** 2 + (pose.y - y) ** 2 < (share * PLACE_METRES) ** 2 and (
        abs(wrapped(pose.heading - heading)) < share * PLACE_RADIANS
    )


@inline
def are_neighbours(place: Any, other: Any) -> bool:
    """A place that the scan leaves vague splits into several."""
    return is_near(place, other.x, other.y, other.heading, 2.5)


@inline
def note_fit(place: Any, scan: Scan) -> None:
    place.contradictions, place.fits, place.silences = scan.contradictions, scan.fits, scan.silences
    place.shorts, place.far_shorts = scan.shorts, scan.far_shorts


@kernel
def find_places(poses: PoseParticles) -> None:
    """Each forms around the heaviest particle that has none. Particles end up place by place."""
    particles, begin, number = poses.particles, 0, 0
    poses.places[REST].weight = 0.0
    while begin < poses.count:
        heaviest, most = begin, -1.0
        for index in range(begin, poses.count):
            if particles[index].weight > most:
                heaviest, most = index, particles[index].weight
        x, y, heading = particles[heaviest].x, particles[heaviest].y, particles[heaviest].heading
        place = poses.places[number]
        place.origin = particles[heaviest].place
        east = north = turn = total = xx = xy = xt = yy = yt = tt = 0.0
        for index in range(begin, poses.count):
            particle = particles[index]
            dx, dy, dt = particle.x - x, particle.y - y, wrapped(particle.heading - heading)
            near = dx * dx + dy * dy < PLACE_METRES**2 and abs(dt) < PLACE_RADIANS
            if near or number == REST or index == heaviest:
                weight, particle.place = particle.weight + 1e-300, number
                wx, wy, wt = weight * dx, weight * dy, weight * dt
                east, north, turn, total = east + wx, north + wy, turn + wt, total + weight
                xx, xy, xt = xx + wx * dx, xy + wx * dy, xt + wx * dt
                yy, yt, tt = yy + wy * dy, yt + wy * dt, tt + wt * dt
                if index != begin:
                    poses.spares[0] = particles[begin]
                    particles[begin], particles[index] = particle, poses.spares[0]
                begin += 1
        east, north, turn = east / total, north / total, turn / total
        place.x, place.y, place.heading = x + east, y + north, wrapped(heading + turn)
        place.xx, place.xy = xx / total - east * east, xy / total - east * north
        place.xt, place.yy = xt / total - east * turn, yy / total - north * north
        place.yt, place.tt = yt / total - north * turn, tt / total - turn * turn
        place.weight, number = total, number + 1
    poses.place_count = min(number, MAX_PLACES)


@inline
def pose_of(place: Any) -> tuple[float, float, float]:
    return place.x, place.y, place.heading


@inline
def heaviest_place(poses: PoseParticles) -> int:
    best = 0
    for number in range(poses.place_count):
        best = number if poses.places[number].weight > poses.places[best].weight else best
    return best


@kernel
def reweigh(poses: PoseParticles) -> None:
    """Multiply each place's weight by its `scratch`, and drop those that come to nothing."""
    places, kept, number, previous = poses.places, 0, -1, -1
    if poses.place_count == 1 and places[0].scratch == 1 and not places[REST].weight:
        return
    for index in range(poses.count):
        particle = poses.particles[index]
        if particle.place != previous:
            previous = particle.place
            factor = 0.0 if previous == REST else places[previous].scratch
            if factor > 0.0:
                number += 1
                places[number] = places[previous]
                places[number].weight *= factor
        if factor > 0.0:
            particle.weight, particle.place = particle.weight * factor, number
            poses.particles[kept] = particle
            kept += 1
    poses.count, poses.place_count, places[REST].weight = kept, number + 1, 0.0


@inline
def kld_count(bins: int) -> int:
    """Fox (2003): samples that keep the divergence under 0.05, with 99% confidence."""
    ninth = 2 / (9 * max(bins - 1, 1))
    return int(max(bins - 1, 1) / 0.1 * (1 - ninth + math.sqrt(ninth) * 2.326) ** 3)
