"""Filters that reject most pairs of probability vectors with one float32 matrix product.

A pair can be within a given distance only if its product reaches a cutoff. Every rounding error
is bounded in the direction that keeps a pair, so no neighbor is lost.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.all_pairs.kernels import factored_measures
from howfar.all_pairs.kernels.factored_measures import FactoredMeasure
from howfar.all_pairs.vector_tiles import compute_dense_features
from howfar.distributions.categorical.weights import WeightRows

JS_FREQUENCY, JS_FACTOR = 1 / 3, 0.64
"""An outcome's term of JS is at least `JS_FACTOR` ((p + q)/2 − √(pq) cos(`JS_FREQUENCY` ln p/q))."""

# Smaller features are raised to this, since subnormal products are very slow.
_MIN_FEATURE = 1e-18
# Raising a logarithm only raises the product. This one replaces all that underflowed.
_MIN_LOG_PROBABILITY = -660.0
# With this few outcomes, neighbors are so well separated that a loose bound suffices.
_LOOSE_BOUND_THRESHOLD = 24
# The error of a product from rounding logarithms, sines and cosines to float32.
_PHASE_ERROR = 3e-5


class CandidateFilter(NamedTuple):
    """Features of shape (row_count, feature_count) whose inner product bounds the distance from below."""

    p_features: np.ndarray
    q_features: np.ndarray
    compute_min_products: Callable[[slice, np.ndarray], np.ndarray]
    """From rows of p and a distance for each to the smallest exact product within that distance."""

    def compute_products(self, rows: slice, columns: slice) -> np.ndarray:
        """Return one tile of inner products."""
        return self.p_features[rows] @ self.q_features[columns].T

    def compute_cutoffs(self, rows: slice, distances: np.ndarray) -> np.ndarray:
        """Return for each row the product below which a pair is farther apart than its distance."""
        min_products = self.compute_min_products(rows, distances)
        # In any order of summation, the terms' magnitudes sum to the product's or to at most 1.
        rounding_error = (self.p_features.shape[1] + 8) * 2.0**-23 * np.maximum(abs(min_products), 1)
        return (min_products - rounding_error).astype(np.float32)


FilterFactory = Callable[[WeightRows, WeightRows], CandidateFilter]


def _compute_float32_features(
    measure: FactoredMeasure, operand_index: int, rows: WeightRows
) -> tuple[np.ndarray, np.ndarray]:
    features, row_sums = compute_dense_features(measure, operand_index, rows, np.float32)
    return features.reshape(rows.values.shape), row_sums


def _compute_square_roots(rows: WeightRows) -> np.ndarray:
    roots, _ = _compute_float32_features(factored_measures.BHATTACHARYYA, 0, rows)
    return np.maximum(roots, _MIN_FEATURE, out=roots)


def configure_affinity_filter(compute_min_affinity: Callable[[np.ndarray], np.ndarray]) -> FilterFactory:
    """Return the factory for a measure whose value d implies Σ √(pq) ≥ compute_min_affinity(d)."""
    return lambda p, q: CandidateFilter(
        _compute_square_roots(p),
        _compute_square_roots(q),
        lambda rows, distances: compute_min_affinity(distances),
    )


def configure_log_filter(measure: FactoredMeasure) -> FilterFactory:
    """Return the factory for a measure that is a sum over p alone minus Σ p ln q."""

    def create_filter(p: WeightRows, q: WeightRows) -> CandidateFilter:
        probabilities, row_sums = _compute_float32_features(measure, 0, p)
        logs, _ = _compute_float32_features(measure, 1, q)
        np.maximum(probabilities, _MIN_FEATURE, out=probabilities)
        np.maximum(logs, _MIN_LOG_PROBABILITY, out=logs)
        return CandidateFilter(probabilities, logs, lambda rows, distances: row_sums[rows] - distances)

    return create_filter


def create_js_filter(p: WeightRows, q: WeightRows) -> CandidateFilter:
    """Return the filter for JS. JS ≥ H² ln 2 can be 31% low; two Fourier features are within 8%."""
    if p.values.shape[1] <= _LOOSE_BOUND_THRESHOLD:
        return configure_affinity_filter(lambda distances: 1 - distances / math.log(2))(p, q)

    def compute_features(rows: WeightRows) -> np.ndarray:
        roots = _compute_square_roots(rows)
        phases = np.log(roots) * np.float32(2 * JS_FREQUENCY)
        return np.hstack([np.cos(phases) * roots, np.sin(phases) * roots])

    return CandidateFilter(
        compute_features(p),
        compute_features(q),
        lambda rows, distances: 1 - _PHASE_ERROR - distances / JS_FACTOR,
    )
