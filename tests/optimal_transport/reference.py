"""Reference implementations of the univariate distances, in exact arithmetic."""

from fractions import Fraction
from itertools import pairwise

import mpmath
import numpy as np


def _list_atoms(values, weights):
    values = np.asarray(values).tolist()
    weights = [Fraction(w) for w in ([1] * len(values) if weights is None else np.asarray(weights).tolist())]
    total = sum(weights)
    return sorted([Fraction(v), w / total] for v, w in zip(values, weights, strict=True) if w)


def _convert_to_mpf(fraction):
    return mpmath.mpf(fraction.numerator) / fraction.denominator


@mpmath.workdps(60)
def compute_wasserstein(x, y, order, x_weights=None, y_weights=None):
    a, b = _list_atoms(x, x_weights), _list_atoms(y, y_weights)
    arcs = []
    while a:
        mass = min(a[-1][1], b[-1][1])
        arcs.append((_convert_to_mpf(mass), _convert_to_mpf(abs(a[-1][0] - b[-1][0]))))
        for atoms in (a, b):
            atoms[-1][1] -= mass
            if not atoms[-1][1]:
                atoms.pop()
    if order == np.inf:
        return float(max(length for _, length in arcs))
    return float(sum(mass * length**order for mass, length in arcs) ** (1 / mpmath.mpf(order)))


def _iterate_cdf_differences(x, y, x_weights, y_weights):
    steps = sorted(_list_atoms(x, x_weights) + [[v, -w] for v, w in _list_atoms(y, y_weights)])
    height = 0
    for (value, weight), (next_value, _) in pairwise(steps):
        height += weight
        if next_value > value:
            yield height, next_value - value


def compute_ks(x, y, x_weights=None, y_weights=None):
    return float(
        max((abs(height) for height, _ in _iterate_cdf_differences(x, y, x_weights, y_weights)), default=0)
    )


@mpmath.workdps(60)
def compute_energy(x, y, x_weights=None, y_weights=None):
    area = sum(
        (height**2 * width for height, width in _iterate_cdf_differences(x, y, x_weights, y_weights)),
        Fraction(0),
    )
    return float(mpmath.sqrt(2 * _convert_to_mpf(area)))
