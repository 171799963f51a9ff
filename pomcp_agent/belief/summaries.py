"""Figures that describe weighted states."""

import math
from typing import Any

import numpy as np

from pomcp_agent.native.struct import Floats, Words

MOST_POINTS, _NEIGHBOURS, _LEAST_POINTS = 512, 8, 32


def discrete_entropy(labels: Words, weights: Floats) -> float:
    masses = np.bincount(labels, weights)
    return float(abs(masses @ np.log2(np.maximum(masses, 1e-300))))


def _labels(rows: Any) -> Words:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def moments(numbers: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ numbers
    offsets = numbers - mean
    return mean, offsets.T * weights @ offsets


def _differential_entropy(points: Floats, weights: Floats) -> float:
    """The lesser of the Gaussian's, which is an upper bound, and a nearest-neighbour estimate.

    The latter (Kozachenko and Leonenko, 1987) tells two narrow modes from one wide one.
    """
    from scipy import spatial, special  # slow to import, and planning has no use for it

    mean, covariance = moments(points, weights)
    deviations = np.sqrt(np.diag(covariance))
    spreads, axes = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    kept = spreads > 1e-10  # a number that follows from the others adds nothing
    size, scale = kept.sum(), np.log(spreads[kept]).sum() / 2
    scale += np.log(deviations).mean() * size
    gaussian = size / 2 * math.log(math.tau * math.e)
    if len(points) >= _LEAST_POINTS:
        white = (points - mean) / deviations @ axes[:, kept] / np.sqrt(spreads[kept])
        radii, near = spatial.KDTree(white).query(white, _NEIGHBOURS + 1)
        ball = size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
        masses = weights[near[:, 1:]].mean(axis=1) * math.exp(special.digamma(_NEIGHBOURS))
        volumes = ball + size * np.log(np.maximum(radii[:, -1], 1e-300))
        gaussian = min(gaussian, weights @ (volumes - np.log(masses)))
    return float(gaussian + scale) / math.log(2)


def continuous_columns(numbers: Floats, real: Any) -> Any:
    """Real numbers that take only a few values, such as places on a grid, count as discrete."""
    distinct = 1 + (np.diff(np.sort(numbers, axis=0), axis=0) != 0).sum(axis=0)
    return real & (distinct > max(len(numbers) // 4, _LEAST_POINTS // 2))


def mixed_entropy(numbers: Floats, weights: Floats, continuous: Any) -> float:
    """H(discrete part) + h(real part | discrete part), in bits, from a sample of the belief.

    Values of the discrete part with few states share one estimate of the second term.
    """
    labels = _labels(numbers[:, ~continuous])
    total, points = discrete_entropy(labels, weights), numbers[:, continuous]
    labels = np.where(np.bincount(labels)[labels] >= _LEAST_POINTS, labels, -1)
    for label in np.unique(labels):
        members = labels == label
        mass = weights[members].sum()
        members |= members.sum() < _LEAST_POINTS
        varies = np.ptp(points[members], axis=0) > 0
        if varies.any():
            shares = weights[members] / weights[members].sum()
            total += mass * _differential_entropy(points[members][:, varies], shares)
    return total
