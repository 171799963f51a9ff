"""Draws a place's particles round its match, and weighs them by prior * likelihood / proposal.

They lie within centimetres of the match, so each return meets the field's tangent there. That needs
no lookup for each particle, and lets the vector unit take many at once.
"""

import math
from typing import Any

import numpy as np

from pomcp_agent.native.jit import inline, kernel, vectorised
from pomcp_agent.native.rng import Rng, draw_index
from pomcp_agent.native.struct import Floats, Singles, Struct, allocate
from pomcp_agent.navigation.body import Pose, scanner_at
from pomcp_agent.navigation.covariance import Symmetric, Vector, cholesky, inverse, times
from pomcp_agent.navigation.floor import to_cells, wrapped
from pomcp_agent.navigation.matching import Gaussian, prior_weight, sharpness, tangent
from pomcp_agent.navigation.scan import Scan

_BATCH = 128
_WIDER = 1.2  # the proposal's deviation, over the match's
_EAST, _NORTH, _TURN, _COST = (row * _BATCH for row in range(4))


class Proposal(Struct):
    scan: Scan
    rng: Rng
    normals: Singles  # in mirrored pairs, which keep the mean still where the scan says nothing
    tangents: Singles  # (beams * 5): gap, its three slopes, and weight
    rows: Singles  # (4 * _BATCH): offsets from the match, and costs

    def __init__(self, scan: Scan, rng: Rng, normals: Floats) -> None:
        super().__init__(
            scan=scan,
            rng=rng,
            normals=np.column_stack((normals, -normals)).astype(np.float32).ravel(),
            tangents=allocate(5 * len(scan.ranges), np.float32),
            rows=allocate(4 * _BATCH, np.float32),
        )


@inline
def _singles(matrix: Symmetric, scale: float) -> Any:
    f, (a, b, c, d, e, g) = np.float32, matrix
    return f(scale * a), f(scale * b), f(scale * c), f(scale * d), f(scale * e), f(scale * g)


@vectorised
def _draw_batch(proposal: Proposal, factor: Any, precision: Any, slope: Vector) -> None:
    """The cost starts as -ln prior + ln proposal."""
    rows, normals, single = proposal.rows, proposal.normals, np.float32
    (a, b, c, d, e, f), (xx, xy, xt, yy, yt, tt) = factor, precision
    starts = (len(normals) - _BATCH) // 2
    firsts = normals[2 * draw_index(proposal.rng, starts) :]
    seconds = normals[2 * draw_index(proposal.rng, starts) :]
    thirds = normals[2 * draw_index(proposal.rng, starts) :]
    for lane in range(_BATCH):
        p, q, r = firsts[lane], seconds[lane], thirds[lane]
        x, y, t = a * p, b * p + d * q, c * p + e * q + f * r
        prior = x * (xx * x + single(slope[0])) + y * (yy * y + single(slope[1]))
        prior += t * (tt * t + single(slope[2])) + single(2) * (x * (xy * y + xt * t) + yt * y * t)
        rows[_EAST + lane], rows[_NORTH + lane], rows[_TURN + lane] = x, y, t
        rows[_COST + lane] = prior - single(0.5) * (p * p + q * q + r * r)


@vectorised
def _add_misfit(proposal: Proposal, count: int, most: Any) -> None:
    rows, tangents = proposal.rows, proposal.tangents
    for first in range(0, 5 * count, 5):
        gap, by_x, by_y = tangents[first], tangents[first + 1], tangents[first + 2]
        by_turn, weight = tangents[first + 3], tangents[first + 4]
        for lane in range(_BATCH):
            moved = gap + by_x * rows[_EAST + lane] + by_y * rows[_NORTH + lane]
            moved += by_turn * rows[_TURN + lane]
            rows[_COST + lane] += weight * min(moved * moved, most)


@vectorised
def _exponentiate(rows: Singles, offset: Any) -> None:
    """exp(z) as (1 + z / 256 + (z / 256)^2 / 2)^256, which is within 1% for |z| < 15."""
    single = np.float32
    for lane in range(_BATCH):
        z = min(max(offset - rows[_COST + lane], single(-40)), single(40)) * single(1 / 256)
        power = single(1) + z * (single(1) + single(0.5) * z)
        for _ in range(8):
            power *= power
        rows[_COST + lane] = power


@kernel
def draw_round(
    proposal: Proposal, particles: Any, prior: Gaussian, pose: Pose, information: Symmetric
) -> None:
    """The weights total 1."""
    scan, rows, (mean, covariance), (x, y, heading) = proposal.scan, proposal.rows, prior, pose
    scanner, base = scanner_at(scan.floor, scan.body, x, y, heading), to_cells(scan.floor, x, y)
    count, at_match, most = 0, 0.0, scan.tolerance**2
    for point in range(scan.hits):
        gap, by_x, by_y, by_turn = tangent(scan, point, scanner, base)
        if abs(gap) < 1.5 * scan.tolerance:
            weight = sharpness(scan) * scan.weights[point]
            for part, value in enumerate((gap, by_x, by_y, by_turn, weight)):
                proposal.tangents[5 * count + part] = value
            count, at_match = count + 1, at_match + weight * min(gap * gap, most)
    precision, total = inverse(covariance), 0.0
    factor, pull = (
        _singles(cholesky(inverse(information)), _WIDER),
        prior_weight(pose, mean, precision),
    )
    slope = times(precision, pull * (x - mean[0]), pull * (y - mean[1]), pull * (heading - mean[2]))
    heading = wrapped(heading)
    for first in range(0, len(particles), _BATCH):
        _draw_batch(proposal, factor, _singles(precision, pull / 2), slope)
        _add_misfit(proposal, count, np.float32(most))
        _exponentiate(rows, np.float32(at_match))
        for lane, particle in enumerate(particles[first : first + _BATCH]):
            particle.x, particle.y = x + rows[_EAST + lane], y + rows[_NORTH + lane]
            turned = heading + rows[_TURN + lane]
            particle.heading = turned + math.tau * ((turned < -math.pi) - (turned > math.pi))
            particle.weight = rows[_COST + lane]
            total += particle.weight
    scale = 1 / total
    for particle in particles:
        particle.weight *= scale
