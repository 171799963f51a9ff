"""Scan matching: the pose near a prediction that explains a scan best.

It minimises  c(pose) = (nu + 3) / 2 * ln(1 + m^2 / nu) + sharpness * misfit(pose),  where m is the
Mahalanobis distance from the prediction. That prior is Student's t, since wheels slip.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Floats, Struct, allocate
from pomcp_agent.navigation.body import Pose, scanner_at
from pomcp_agent.navigation.covariance import (
    Symmetric,
    cholesky,
    correlated,
    inverse,
    quadratic,
    times,
)
from pomcp_agent.navigation.floor import blend, to_cells
from pomcp_agent.navigation.scan import Scan, classify, misfit_at

NORMALS = 4096
_FREEDOM = 4.0
_INDEPENDENT_BEAMS = 60.0  # beams share the errors of the map, so a scan counts as no more
_BASIN_METRES, _BASIN_RADIANS, _ROUGH_CAP = 0.15, 0.04, 0.4
_SLIP_METRES, _SLIP_RADIANS = 0.2, 0.2
_STARTS, _MOST_DRAWS, _MOST_STEPS = 3, 500, 10
_GOOD_SHARE = 0.7  # of the returns, which fit at a pose that needs no wider search
_PER_CONTRADICTION = 7.0  # against 4.5 for a beam that merely ends far from a wall
_START = np.dtype([("x", "f8"), ("y", "f8"), ("heading", "f8"), ("cost", "f8")])

Gaussian = tuple[Pose, Symmetric]
Match = tuple[float, Pose, Symmetric]  # cost, pose, information


class Matcher(Struct):
    scan: Scan
    normals: Floats  # (NORMALS): looking one up is several times cheaper than drawing it
    starts: Annotated[NDArray[Any], _START]  # (_STARTS): the best draws

    def __init__(self, scan: Scan) -> None:
        half = np.random.default_rng(0).standard_normal(NORMALS // 2)
        normals = np.r_[half, -half] / np.sqrt(np.mean(half**2))
        super().__init__(scan=scan, normals=normals, starts=allocate(_STARTS, _START))


@inline
def beam_share(scan: Scan) -> float:
    return _INDEPENDENT_BEAMS / max(scan.hits, 2 * _INDEPENDENT_BEAMS)


@inline
def sharpness(scan: Scan) -> float:
    return beam_share(scan) * 0.5 / scan.deviation**2


@inline
def _squared_distance(pose: Pose, mean: Pose, precision: Symmetric) -> float:
    return quadratic(precision, pose[0] - mean[0], pose[1] - mean[1], pose[2] - mean[2])


@inline
def prior_weight(pose: Pose, mean: Pose, precision: Symmetric) -> float:
    """Near a pose, Student's t acts as a Gaussian with its precision scaled by this."""
    return min((_FREEDOM + 3) / (_FREEDOM + _squared_distance(pose, mean, precision)), 1.0)


@inline
def _cost(scan: Scan, pose: Pose, mean: Pose, precision: Symmetric, cap: float) -> float:
    prior = (_FREEDOM + 3) / 2 * math.log1p(_squared_distance(pose, mean, precision) / _FREEDOM)
    field = misfit_at(scan, pose[0], pose[1], pose[2], cap) * (scan.tolerance / cap) ** 2
    return prior + sharpness(scan) * field


@inline
def tangent(
    scan: Scan, point: int, scanner: tuple[float, float, float, float], base: tuple[float, float]
) -> tuple[float, float, float, float]:
    """How far a return ends from a wall, and how that changes with x, y and the heading."""
    floor, (u, v, cos, sin) = scan.floor, scanner
    u += cos * scan.ahead[point] - sin * scan.left[point]
    v += sin * scan.ahead[point] + cos * scan.left[point]
    gap, du, dv = blend(floor.clearance, 0, floor.width, floor.height, u, v)
    by_x, by_y = floor.cos * du - floor.sin * dv, floor.sin * du + floor.cos * dv
    by_heading = dv * (u - base[0]) - du * (v - base[1])
    return gap + scan.depth, by_x * floor.per_metre, by_y * floor.per_metre, by_heading


@kernel
def descend(scan: Scan, start: Pose, mean: Pose, precision: Symmetric) -> Match:
    """Gauss-Newton, with Geman and McClure's weights on a scale that shrinks."""
    floor, (x, y, heading), scale = scan.floor, start, 4 * scan.deviation
    information = precision
    for _ in range(_MOST_STEPS):
        scanner, base = scanner_at(floor, scan.body, x, y, heading), to_cells(floor, x, y)
        pull = prior_weight((x, y, heading), mean, precision)
        gx, gy, gt = times(precision, x - mean[0], y - mean[1], heading - mean[2])
        gx, gy, gt = pull * gx, pull * gy, pull * gt
        xx, xy, xt, yy, yt, tt = precision
        xx, xy, xt, yy, yt, tt = pull * xx, pull * xy, pull * xt, pull * yy, pull * yt, pull * tt
        steepness, per_square = 2 * sharpness(scan), 1 / scale**2
        for point in range(scan.hits):
            gap, jx, jy, jt = tangent(scan, point, scanner, base)
            weight = steepness * scan.weights[point] / (1 + gap * gap * per_square) ** 2
            wx, wy, wt = weight * jx, weight * jy, weight * jt
            xx, xy, xt = xx + wx * jx, xy + wx * jy, xt + wx * jt
            yy, yt, tt = yy + wy * jy, yt + wy * jt, tt + wt * jt
            gx, gy, gt = gx + wx * gap, gy + wy * gap, gt + wt * gap
        information = (xx, xy, xt, yy, yt, tt)
        east, north, turn = times(inverse(information), gx, gy, gt)
        x, y, heading = x - east, y - north, heading - turn
        if scale <= 2 * scan.deviation and abs(east) + abs(north) + 3 * abs(turn) < 0.006:
            break
        scale = max(0.7 * scale, 2 * scan.deviation)
    pose = (x, y, heading)
    return _cost(scan, pose, mean, precision, scan.tolerance), pose, information


@inline
def _draw_starts(matcher: Matcher, mean: Pose, precision: Symmetric, spread: Symmetric) -> None:
    """Keep the best of enough draws to put some into the basin of the best pose."""
    factor, normals, starts, basins = cholesky(spread), matcher.normals, matcher.starts, 1.0
    for width in (factor[0] / _BASIN_METRES, factor[3] / _BASIN_METRES, factor[5] / _BASIN_RADIANS):
        basins *= max(width, 1.0)
    for start in starts:
        start.cost = math.inf
    worst = 0
    for draw in range(0 if basins == 1 else min(int(12 * basins), _MOST_DRAWS)):
        drawn = (normals[3 * draw], normals[3 * draw + 1], normals[3 * draw + 2])
        east, north, turn = correlated(factor, drawn)
        pose = (mean[0] + east, mean[1] + north, mean[2] + turn)
        cost = _cost(matcher.scan, pose, mean, precision, _ROUGH_CAP)
        if cost < starts[worst].cost:
            starts[worst].x, starts[worst].y, starts[worst].heading = pose
            starts[worst].cost = cost
            for index in range(_STARTS):
                worst = index if starts[index].cost > starts[worst].cost else worst


@inline
def _are_close(first: Pose, second: Pose, basins: float) -> bool:
    apart = math.hypot(first[0] - second[0], first[1] - second[1])
    return apart < basins * _BASIN_METRES and abs(first[2] - second[2]) < basins * _BASIN_RADIANS


@inline
def _penalised(scan: Scan, found: Match) -> Match:
    """The field alone would let people's legs pull the pose through a wall."""
    cost, pose, information = found
    classify(scan, pose[0], pose[1], pose[2])
    penalty = _PER_CONTRADICTION * beam_share(scan) * scan.contradictions
    return cost + penalty, pose, information


@kernel
def match(matcher: Matcher, predicted: Gaussian, thorough: bool) -> Match:
    """It leaves the scan classified at the pose that it returns."""
    scan, (mean, covariance) = matcher.scan, predicted
    precision, (xx, xy, xt, yy, yt, tt) = inverse(covariance), covariance
    best = _penalised(scan, descend(scan, mean, mean, precision))
    for slip in range(2 * thorough):
        if slip and scan.fits >= _GOOD_SHARE * scan.hits:
            break
        wide, far, turned = 4.0 + 4 * slip, slip * _SLIP_METRES**2, slip * _SLIP_RADIANS**2
        spread = (
            wide * xx + far,
            wide * xy,
            wide * xt,
            wide * yy + far,
            wide * yt,
            wide * tt + turned,
        )
        _draw_starts(matcher, mean, precision, spread)
        stale = False
        for start in matcher.starts:
            pose = (start.x, start.y, start.heading)
            if start.cost < math.inf and not _are_close(pose, best[1], 0.7):
                found = descend(scan, pose, mean, precision)
                if found[0] < best[0] and not _are_close(found[1], best[1], 0.2):
                    found = _penalised(scan, found)
                    stale = found[0] >= best[0]
                    best = best if stale else found
        if stale:
            classify(scan, best[1][0], best[1][1], best[1][2])
    return best
