"""Products with the design matrix of a regression, which is never materialized.

A term (a, b, i, j) has one coefficient for each pair of levels of `factors[a]` and `factors[b]`, and
multiplies it by `covariates[i] * covariates[j]`. `factors[0]` is all 0 and `covariates[0]` is all 1; i is
0 only if j is. The coefficients of term t are at `offsets[t]:offsets[t + 1]`.
"""

from typing import Any

import numpy as np

from howfar.numerics.lanes import add_at, add_integer_lanes, iterate_lanes
from howfar.runtime.jit import jitable, kernel

# Products are rounded to multiples of its inverse. Their sum is then exact, and the same in any order.
_FIXED_POINT_SCALE = 2.0**32


@jitable
def _get_term_mean(i: int, j: int) -> float:
    # Squares have mean 1; subtracting it makes them orthogonal to the intercept.
    # Unlike a Python float, this promotes a float32 product when the kernel is interpreted.
    return np.float64(1.0 if i == j and i > 0 else 0.0)


@jitable
def _multiply_by_term(u: Any, v: Any, mean: float, residual: Any, weight: Any, scale: float) -> Any:
    """Return one row's part of the gradient and of the curvature. The compiler may not reorder these."""
    value = u * v - mean
    scaled = value * scale
    return residual * scaled, weight * value * scaled


@kernel(reorder=True)
def add_term_derivatives(
    factors: np.ndarray,
    level_counts: np.ndarray,
    covariates: np.ndarray,
    terms: np.ndarray,
    offsets: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Add Σ residual·v and Σ weight·v² to the elements 2k and 2k + 1 of `derivatives`, for coefficient k."""
    for term in range(len(terms)):
        first, second, stride = factors[terms[term, 0]], factors[terms[term, 1]], level_counts[terms[term, 1]]
        u, v, mean = (
            covariates[terms[term, 2]],
            covariates[terms[term, 3]],
            _get_term_mean(terms[term, 2], terms[term, 3]),
        )
        offset = offsets[term]
        if offsets[term + 1] == offset + 1:
            gradient = curvature = 0.0
            for rows in iterate_lanes(len(residuals)):
                residual, weight = _multiply_by_term(
                    u[rows], v[rows], mean, residuals[rows], weights[rows], _FIXED_POINT_SCALE
                )
                gradient = add_integer_lanes(gradient, np.rint(residual))
                curvature = add_integer_lanes(curvature, np.rint(weight))
            derivatives[2 * offset] += gradient / _FIXED_POINT_SCALE
            derivatives[2 * offset + 1] += curvature / _FIXED_POINT_SCALE
        else:
            has_covariates = terms[term, 2] != 0
            for rows in iterate_lanes(len(residuals)):
                index = 2 * (offset + first[rows] * stride + second[rows])
                residual, weight = residuals[rows], weights[rows]
                if has_covariates:
                    residual, weight = _multiply_by_term(u[rows], v[rows], mean, residual, weight, 1.0)
                add_at(derivatives, index, residual)
                add_at(derivatives, index + 1, weight)


@kernel
def add_term_scores(
    factors: np.ndarray,
    level_counts: np.ndarray,
    covariates: np.ndarray,
    terms: np.ndarray,
    offsets: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add the value of every term to each row's score."""
    for term in range(len(terms)):
        first, second, stride = factors[terms[term, 0]], factors[terms[term, 1]], level_counts[terms[term, 1]]
        u, v, mean = (
            covariates[terms[term, 2]],
            covariates[terms[term, 3]],
            _get_term_mean(terms[term, 2], terms[term, 3]),
        )
        offset = offsets[term]
        if offsets[term + 1] == offset + 1:
            coefficient = coefficients[offset]
            for rows in iterate_lanes(len(scores)):
                scores[rows] += coefficient * (u[rows] * v[rows] - mean)
        elif terms[term, 2] == 0:
            for rows in iterate_lanes(len(scores)):
                scores[rows] += coefficients[np.uint64(offset + first[rows] * stride + second[rows])]
        else:
            for rows in iterate_lanes(len(scores)):
                index = np.uint64(offset + first[rows] * stride + second[rows])
                scores[rows] += coefficients[index] * (u[rows] * v[rows] - mean)
