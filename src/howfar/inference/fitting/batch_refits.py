"""Parametric bootstraps that refit all resamples at once, for families with a known estimator.

Each `_simulate_*` draws samples of shape (resample_count, row_count), fits each row by maximum likelihood,
and returns the fitted CDF at its values. Those levels do not depend on a location or a scale, nor on an
increasing transformation such as the logarithm. Reflection does not change the Anderson–Darling statistic.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
from scipy import special

Shape = tuple[int, int]
Simulator = Callable[[np.random.Generator, Shape], np.ndarray]

_MAX_ITERATION_COUNT = 40
_STEP_TOLERANCE = 1e-3


def _compute_row_means(values: np.ndarray) -> np.ndarray:
    # A product is faster than a reduction over short rows.
    return values @ np.full((values.shape[1], 1), 1 / values.shape[1])


def _simulate_normal(rng: np.random.Generator, size: Shape, fits_loc: bool, fits_scale: bool) -> np.ndarray:
    x = rng.standard_normal(size)
    if fits_loc:
        x -= _compute_row_means(x)
    return special.ndtr(x / np.sqrt(_compute_row_means(x * x)) if fits_scale else x)


def _simulate_half_normal(rng: np.random.Generator, size: Shape) -> np.ndarray:
    return abs(2 * _simulate_normal(rng, size, False, True) - 1)


def _simulate_laplace(rng: np.random.Generator, size: Shape, fits_loc: bool, fits_scale: bool) -> np.ndarray:
    x = rng.laplace(size=size)
    if fits_loc:
        x -= np.median(x, axis=1, keepdims=True)
    if fits_scale:
        x /= _compute_row_means(abs(x))
    return 0.5 - np.copysign(np.expm1(-abs(x)) / 2, -x)


def _standardize_by_reweighting(
    x: np.ndarray, compute_weights: Callable[[np.ndarray], np.ndarray], fits_loc: bool, fits_scale: bool
) -> np.ndarray:
    """Run the EM algorithm for a scale mixture of normals. A weight is the score of z divided by z."""
    z = x - np.median(x, axis=1, keepdims=True) * fits_loc
    active = np.arange(len(z))
    for _ in range(_MAX_ITERATION_COUNT):
        rows = z[active]
        weights = compute_weights(rows)
        shift = _compute_row_means(weights * rows) / _compute_row_means(weights) * fits_loc
        rows -= shift
        scale = np.sqrt(_compute_row_means(weights * rows * rows)) ** fits_scale
        z[active] = rows / scale
        active = active[(abs(shift) + abs(scale - 1) > _STEP_TOLERANCE)[:, 0]]
    return z


def _simulate_logistic(rng: np.random.Generator, size: Shape, **flags: bool) -> np.ndarray:
    def compute_weights(z: np.ndarray) -> np.ndarray:
        magnitudes = abs(z) + 1e-100
        return np.tanh(magnitudes / 2) / magnitudes

    return special.expit(_standardize_by_reweighting(rng.logistic(size=size), compute_weights, **flags))


def _simulate_cauchy(rng: np.random.Generator, size: Shape, **flags: bool) -> np.ndarray:
    z = _standardize_by_reweighting(rng.standard_cauchy(size), lambda z: 2 / (1 + z * z), **flags)
    return np.arctan2(1, -z) / np.pi


def _simulate_exponential(rng: np.random.Generator, size: Shape) -> np.ndarray:
    x = rng.standard_exponential(size)
    return -np.expm1(x / -_compute_row_means(x))


def _simulate_weibull(rng: np.random.Generator, size: Shape) -> np.ndarray:
    logs = np.log(rng.standard_exponential(size))
    logs -= _compute_row_means(logs)
    shape = 1.28 / np.sqrt(_compute_row_means(logs * logs))
    for _ in range(6):
        powers = np.exp(shape * logs)
        powers /= _compute_row_means(powers)
        mean = _compute_row_means(powers * logs)
        shape += (1 / shape - mean) / (shape**-2 + _compute_row_means(powers * logs * logs) - mean**2)
    return -np.expm1(-powers)


def _simulate_gamma(rng: np.random.Generator, size: Shape, shape: Any, fits_shape: bool) -> np.ndarray:
    x = rng.standard_gamma(shape, size)
    x /= _compute_row_means(x)
    if fits_shape:
        gap = -_compute_row_means(np.log(x))
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(2):
            shape -= (np.log(shape) - special.digamma(shape) - gap) / (1 / shape - special.zeta(2, shape))
    return special.gammainc(shape, shape * x)


def _simulate_beta(rng: np.random.Generator, size: Shape, a: float, b: float) -> np.ndarray:
    parts = np.array([rng.standard_gamma(a, size), rng.standard_gamma(b, size)])
    parts /= parts.sum(axis=0)
    mean_logs = np.log(parts).mean(axis=2, keepdims=True)
    means = np.exp(mean_logs)
    shapes = 0.5 + means / (2 * (1 - means.sum(axis=0)))
    for _ in range(5):
        total = shapes.sum(axis=0)
        scores = mean_logs - special.digamma(shapes) + special.digamma(total)
        # The information matrix is diagonal minus a constant.
        diagonal, constant = special.zeta(2, shapes), special.zeta(2, total)
        offset = (scores / diagonal).sum(axis=0) / (1 / constant - (1 / diagonal).sum(axis=0))
        shapes = np.maximum(shapes + (scores + offset) / diagonal, shapes / 4)
    return special.betainc(*shapes, parts[0])


def _simulate_von_mises(rng: np.random.Generator, size: Shape, concentration: float) -> np.ndarray:
    from scipy.stats import vonmises

    points = np.exp(1j * rng.vonmises(0, concentration, size))
    mean = points.mean(axis=1, keepdims=True)
    length = abs(mean)
    fitted = length * (2 - length**2) / (1 - length**2)
    for _ in range(3):
        ratio = special.i1e(fitted) / special.i0e(fitted)
        fitted -= (ratio - length) / (1 - ratio / fitted - ratio**2)
    return vonmises.cdf(np.angle(points / mean), fitted)


_LOCATION_SCALE_SIMULATORS: dict[str, Callable[..., np.ndarray]] = {
    "Cauchy": _simulate_cauchy,
    "Laplace": _simulate_laplace,
    "Logistic": _simulate_logistic,
    "LogNormal": _simulate_normal,
    "Normal": _simulate_normal,
}


def find_simulator(fit: Any, estimated: Collection[str]) -> Simulator | None:
    """Return the simulator for a distribution whose `estimated` parameters were fitted, if there is one.

    Outside the stated ranges of a shape, the draws or the estimators would suffer from rounding.
    """
    family = type(fit)
    name = family.__name__ if family.__module__.startswith("howfar.") else None
    is_estimated = tuple(parameter in estimated for parameter in family.domains)
    if not (estimated or fit.discrete):
        return lambda rng, size: rng.random(size)
    if name in _LOCATION_SCALE_SIMULATORS:
        return partial(_LOCATION_SCALE_SIMULATORS[name], fits_loc=is_estimated[0], fits_scale=is_estimated[1])
    match name, is_estimated:
        case ("Exponential", _) | ("Pareto" | "Gumbel", (True, False)) | ("Weibull", (False, True)):
            return _simulate_exponential
        case "Weibull" | "Gumbel", (True, True):
            return _simulate_weibull
        case "HalfNormal", _:
            return _simulate_half_normal
        case "Gamma" | "InverseGamma", (fits_shape, True) if 0.05 <= fit.shape <= 1e10:
            return partial(_simulate_gamma, shape=fit.shape, fits_shape=fits_shape)
        case "Beta", (True, True) if min(fit.a, fit.b) >= 0.4 and fit.a + fit.b <= 1e8:
            return partial(_simulate_beta, a=fit.a, b=fit.b)
        case "VonMises", (True, True) if fit.concentration <= 1e5:
            return partial(_simulate_von_mises, concentration=fit.concentration)
    return None
