"""Weighted poses, grouped into places: the separate spots where the robot may be."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Struct, allocate
from pomcp_agent.navigation.floor import wrapped

MAX_PLACES = 64
REST = MAX_PLACES  # the place of the particles for which there was none left
PLACE_METRES, PLACE_RADIANS = 0.6, 0.45
_POSE = [("x", "f8"), ("y", "f8"), ("heading", "f8"), ("weight", "f8")]
PARTICLE = np.dtype([*_POSE, ("place", "i8")])
PLACE = np.dtype([*_POSE, ("misses", "i8"), ("scratch", "f8")])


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
        east = north = turn = total = 0.0
        for index in range(begin, poses.count):
            particle = particles[index]
            if number == REST or index == heaviest or is_near(particle, x, y, heading, 1.0):
                weight, particle.place = particle.weight + 1e-300, number
                east, north = east + weight * particle.x, north + weight * particle.y
                turn, total = turn + weight * wrapped(particle.heading - heading), total + weight
                if index != begin:
                    poses.spares[0] = particles[begin]
                    particles[begin], particles[index] = particle, poses.spares[0]
                begin += 1
        place = poses.places[number]
        place.x, place.y, place.heading = (
            east / total,
            north / total,
            wrapped(heading + turn / total),
        )
        place.weight, number = total, number + 1
    poses.place_count = min(number, MAX_PLACES)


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
