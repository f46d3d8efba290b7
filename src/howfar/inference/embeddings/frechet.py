"""The squared Fréchet distance between the Gaussians fitted to two samples, with its bias removed.

It is ‖μ₁ − μ₂‖² + B, where B is the squared Bures distance between the covariances. The bias of the
first term is known exactly. That of B is extrapolated from its value on half of the rows.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import hadamard
from scipy.special import stdtrit

from howfar.backends.arrays import Array, get_namespace
from howfar.inference.embeddings.reductions import (
    center_rows,
    compute_mean,
    compute_moments,
    map_tasks,
    split_rows,
)

MIN_ROW_COUNT = 8
_FOLD_COUNT = 8
# Each row selects half of the folds. The rows are orthogonal, so their differences are uncorrelated.
_HALF_MASKS = hadamard(_FOLD_COUNT)[1:] > 0
# From this many rows per dimension the bias is proportional to 1/n.
_ASYMPTOTIC_ROWS_PER_DIMENSION = 4
_MAX_REPEAT_COUNT, _REPEAT_OPERATION_COUNT = 8, 2e7
# From this many operations fewer halves are evaluated, which widens the interval by about a sixth.
_LARGE_OPERATION_COUNT, _LARGE_MASK_COUNT = 5e9, 4
_MIN_PRECISE_RATIO = 1e-5
_MAX_EXTRAPOLATION_FACTOR = 20.0
# The factor is calibrated for equal covariances. The interval allows this relative error for others.
_EXTRAPOLATION_ERROR = 0.05

RowReader = Callable[[np.ndarray], Array]
"""Returns the float64 rows at some indices."""


class FrechetEstimate(NamedTuple):
    value: float
    low: float
    high: float
    plugin: float


class _Gaussian(NamedTuple):
    mean: Array
    factor: Array
    """F with covariance FᵀF, of shape (min(row_count, d), d)."""
    trace: float
    row_count: int


class _FoldedSample:
    """A sample in random folds, which fits a Gaussian to any union of them."""

    def __init__(self, read_rows: RowReader, indices: np.ndarray, like: Array) -> None:
        self._read_rows, self._folds = read_rows, np.array_split(indices, _FOLD_COUNT)
        self.like, self._dimension = like, like.shape[1]
        self._moments: list[Any] = (
            map_tasks(self._compute_moments, self._folds, like) if len(indices) > self._dimension else []
        )

    def _compute_moments(self, indices: np.ndarray) -> tuple[Array, Array]:
        blocks = split_rows(len(indices), self.like)
        return compute_moments(self._read_rows(indices[rows]) for rows in blocks)

    def fit_gaussian(self, is_selected: np.ndarray) -> _Gaussian:
        folds = np.flatnonzero(is_selected)
        indices = np.concatenate([self._folds[fold] for fold in folds])
        count = len(indices)
        if count <= self._dimension:
            rows = self._read_rows(indices)
            mean = compute_mean(rows)
            factor = (rows - mean) / math.sqrt(count - 1)
        else:
            moments: list[Array] = [sum(self._moments[fold][order] for fold in folds) for order in (0, 1)]
            total, products = moments
            mean = total / count
            products -= total[:, None] * mean
            products /= count - 1
            factor = _factorize_covariance(products)
        return _Gaussian(mean, factor, float(get_namespace(factor).vecdot(factor, factor).sum()), count)


def _factorize_covariance(covariance: Array) -> Array:
    xp = get_namespace(covariance)
    with contextlib.suppress(np.linalg.LinAlgError, RuntimeError):
        # CuPy marks a failure with NaN.
        if (root := xp.linalg.cholesky(covariance))[-1, -1] > 0:
            return root.T
    eigenvalues, eigenvectors = xp.linalg.eigh(covariance)
    return (eigenvectors * xp.sqrt(xp.clip(eigenvalues, min=0.0))).T


def _compute_squared_bures(p: _Gaussian, q: _Gaussian, is_precise: bool = False) -> float:
    xp = get_namespace(p.factor)
    products = p.factor @ q.factor.T
    # This is several times faster than an SVD, but a singular value can be off by 1e-8 of the largest.
    gram = products @ products.T if len(p.factor) <= len(q.factor) else products.T @ products
    singular_values = xp.sqrt(xp.clip(xp.linalg.eigvalsh(gram), min=0.0))
    if is_precise and singular_values[0] <= _MIN_PRECISE_RATIO * singular_values[-1]:
        singular_values = xp.linalg.svdvals(products)
    return p.trace + q.trace - 2 * float(singular_values.sum())


def _compute_mean_bias(p: _Gaussian, q: _Gaussian) -> float:
    return p.trace / p.row_count + q.trace / q.row_count


def _evaluate_halves(
    samples: Sequence[_FoldedSample], masks: np.ndarray, mean_offset: Array = 0.0
) -> np.ndarray:
    """Return (the unbiased mean term, B) for each mask and its complement, in shape (mask_count, 2, 2)."""

    def evaluate_half(is_selected: np.ndarray) -> tuple[float, float]:
        p, q = (sample.fit_gaussian(is_selected) for sample in samples)
        difference = p.mean - q.mean + mean_offset
        return float(difference @ difference) - _compute_mean_bias(p, q), _compute_squared_bures(p, q)

    halves = [half for mask in masks for half in (mask, ~mask)]
    return np.reshape(map_tasks(evaluate_half, halves, samples[0].like), (-1, 2, 2))


def _estimate_extrapolation_factor(
    readers: Sequence[RowReader], sizes: tuple[int, int], like: Array, count: int, rng: np.random.Generator
) -> float:
    """Return b(n) / (b(n/2) − b(n)), where b is the bias of B, from `count` permutations of the rows.

    It is 1 if the bias is proportional to 1/n. With few rows per dimension the bias decays more slowly.
    """

    def read_pooled_rows(indices: np.ndarray) -> Array:
        is_first = indices < sizes[0]
        blocks = [readers[0](indices[is_first]), readers[1](indices[~is_first] - sizes[0])]
        return get_namespace(*blocks).concat(blocks)

    full = half = 0.0
    for _ in range(count):
        parts = np.split(rng.permutation(sum(sizes)), [sizes[0]])
        samples = [_FoldedSample(read_pooled_rows, indices, like) for indices in parts]
        p, q = (sample.fit_gaussian(np.ones(_FOLD_COUNT, bool)) for sample in samples)
        full += _compute_squared_bures(p, q)
        half += _evaluate_halves(samples, _HALF_MASKS[:2])[..., 1].mean()
    return min(max(full / (half - full), 1.0), _MAX_EXTRAPOLATION_FACTOR) if half > full else 1.0


def estimate_frechet(
    x: Array, y: Array, unit: float, confidence: float, rng: np.random.Generator
) -> FrechetEstimate:
    """Return the squared distance between `x` (n, d) and `y` (m, d), whose magnitude is about `unit`."""
    means, sizes, dimension = [compute_mean(x), compute_mean(y)], (len(x), len(y)), x.shape[1]
    readers: list[RowReader] = [
        lambda indices: center_rows(x[indices], means[0]) / unit,
        lambda indices: center_rows(y[indices], means[1]) / unit,
    ]
    offset = (means[0] - means[1]) / unit
    operation_count = sum(sizes) * dimension * min(dimension, *sizes)
    repeat_count = min(1 + int(_REPEAT_OPERATION_COUNT / operation_count), _MAX_REPEAT_COUNT)
    factor = 1.0
    if min(sizes) < _ASYMPTOTIC_ROWS_PER_DIMENSION * dimension:
        factor = _estimate_extrapolation_factor(readers, sizes, x, 2 * repeat_count, rng)

    masks = _HALF_MASKS[:_LARGE_MASK_COUNT] if operation_count > _LARGE_OPERATION_COUNT else _HALF_MASKS
    repeats = []
    for _ in range(repeat_count):
        samples = [_FoldedSample(readers[side], rng.permutation(sizes[side]), x) for side in (0, 1)]
        repeats.append(_evaluate_halves(samples, masks, offset))
    halves = np.concatenate(repeats)
    p, q = (sample.fit_gaussian(np.ones(_FOLD_COUNT, bool)) for sample in samples)
    mean_term, bures = float(offset @ offset), max(_compute_squared_bures(p, q, is_precise=True), 0.0)
    correction = factor * (halves[..., 1].mean() - bures)
    value = mean_term - _compute_mean_bias(p, q) + bures - correction

    # Half of the difference between complementary halves varies as the estimate from all rows does.
    differences = (halves[:, 0] - halves[:, 1]).sum(axis=1) / 2
    standard_error = math.sqrt(np.mean(differences**2))
    margin = stdtrit(len(differences), (1 + confidence) / 2) * standard_error
    margin += _EXTRAPOLATION_ERROR * abs(correction) * (1 - 1 / factor)
    bounds = value, value - margin, value + margin, mean_term + bures
    return FrechetEstimate(*(max(float(bound), 0.0) * unit * unit for bound in bounds))
