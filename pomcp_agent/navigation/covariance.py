"""Symmetric 3 by 3 matrices over x, y and heading, as (xx, xy, xt, yy, yt, tt)."""

import math

from pomcp_agent.native.jit import inline

Symmetric = tuple[float, float, float, float, float, float]
Vector = tuple[float, float, float]


@inline
def inverse(matrix: Symmetric) -> Symmetric:
    xx, xy, xt, yy, yt, tt = matrix
    first, second, third = yy * tt - yt * yt, xt * yt - xy * tt, xy * yt - xt * yy
    scale = 1 / (xx * first + xy * second + xt * third)
    return (
        scale * first,
        scale * second,
        scale * third,
        scale * (xx * tt - xt * xt),
        scale * (xy * xt - xx * yt),
        scale * (xx * yy - xy * xy),
    )


@inline
def times(matrix: Symmetric, x: float, y: float, t: float) -> Vector:
    xx, xy, xt, yy, yt, tt = matrix
    return xx * x + xy * y + xt * t, xy * x + yy * y + yt * t, xt * x + yt * y + tt * t


@inline
def quadratic(matrix: Symmetric, x: float, y: float, t: float) -> float:
    product = times(matrix, x, y, t)
    return x * product[0] + y * product[1] + t * product[2]


@inline
def cholesky(matrix: Symmetric) -> Symmetric:
    """The lower triangle, column by column."""
    xx, xy, xt, yy, yt, tt = matrix
    a = math.sqrt(max(xx, 1e-12))
    b, c = xy / a, xt / a
    d = math.sqrt(max(yy - b * b, 1e-12))
    e = (yt - b * c) / d
    return a, b, c, d, e, math.sqrt(max(tt - c * c - e * e, 1e-12))


@inline
def correlated(factor: Symmetric, normals: Vector) -> Vector:
    """An offset with the covariance whose Cholesky factor this is."""
    (a, b, c, d, e, f), (first, second, third) = factor, normals
    return a * first, b * first + d * second, c * first + e * second + f * third
