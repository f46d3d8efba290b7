"""A point cloud as masses at distinct points, which is the input of the exact solver."""

import math

import numpy as np

from howfar.geometry.kernels.points import fill_point_hashes
from howfar.geometry.kernels.univariate import compute_monotone_plan

_TOTAL_MASS = 2**62
_MAX_ORDERING_DIMENSIONS = 8


class WeightedSupport:
    """The distinct points of positive weight, in an order that is independent of the input order.

    `weights` is None if the points were already distinct and of equal weight.
    """

    weights: np.ndarray | None

    def __init__(self, points: np.ndarray, weights: np.ndarray | None) -> None:
        points, min_weight = np.ascontiguousarray(points), 1.0
        if weights is not None:
            min_weight, max_weight = weights[weights.argmin()], weights[weights.argmax()]
            weights = None if min_weight == max_weight else np.ldexp(weights, -math.frexp(max_weight)[1])
        # Hashes sort much faster than rows. A collision only leaves duplicates.
        hashes = np.empty(len(points), np.int64)
        fill_point_hashes(points, hashes)
        indices = hashes.argsort()
        sorted_hashes = hashes[indices]
        self._support_indices: np.ndarray | None = None
        if min_weight and not np.count_nonzero(sorted_hashes[1:] == sorted_hashes[:-1]):
            self._original_indices, self.points = indices, points.take(indices, axis=0)
            self.weights = None if weights is None else weights[indices]
            return
        if weights is None:
            weights = np.ones(len(points))
        else:
            # Sorted by weight too, so that the rounding of the sums is independent of the row order.
            indices = np.lexsort([weights, hashes])
            indices = indices[weights[indices] > 0]
        points = points.take(indices, axis=0)
        is_first = np.ones(len(points), bool)
        is_first[1:] = (points[1:] != points[:-1]).any(axis=1)
        self._original_indices, self._original_weights = indices, weights[indices]
        self._support_indices, self.points = is_first.cumsum() - 1, points[is_first]
        self.weights = np.bincount(self._support_indices, self._original_weights)

    def split_arcs(
        self, support_indices: np.ndarray, masses: np.ndarray
    ) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
        """Split arcs that end at support points among the original points; return (arcs, points, masses)."""
        if self._support_indices is None or self.weights is None:
            return slice(None), self._original_indices[support_indices], masses
        arcs = np.argsort(support_indices, kind="stable")
        flow_per_weight = np.bincount(support_indices, masses, len(self.points)) / self.weights
        original_masses = self._original_weights * flow_per_weight[self._support_indices]
        i, indices, split_masses = compute_monotone_plan(masses[arcs], original_masses)
        arcs = arcs[i]
        # Rounding error can match a negligible mass to the next support point.
        is_consistent = support_indices[arcs] == self._support_indices[indices]
        return (
            arcs[is_consistent],
            self._original_indices[indices[is_consistent]],
            split_masses[is_consistent],
        )


def convert_supports_to_masses(p: WeightedSupport, q: WeightedSupport) -> tuple[np.ndarray, np.ndarray]:
    """Return `convert_to_integer_masses` of the weights of two supports."""
    n, m = len(p.points), len(q.points)
    if p.weights is None and q.weights is None:
        masses = np.array([m, n], np.int64).repeat([n, m])
        return masses[:n], masses[n:]
    return convert_to_integer_masses(
        np.ones(n) if p.weights is None else p.weights, np.ones(m) if q.weights is None else q.weights
    )


def convert_to_integer_masses(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both weight vectors as positive int64 with equal sums; exactly proportional if that fits."""
    a_total, b_total = math.fsum(a.tolist()), math.fsum(b.tolist())
    if (first := _convert_to_counts(a, a_total)) is not None and (
        second := _convert_to_counts(b, b_total)
    ) is not None:
        first_sum, second_sum = int(first.sum()), int(second.sum())
        total = math.lcm(first_sum, second_sum)
        if total <= _TOTAL_MASS:
            return first * (total // first_sum), second * (total // second_sum)
    first, second = _round_masses(a, a_total), _round_masses(b, b_total)
    first[first.argmax()] += np.add.reduce(second) - np.add.reduce(first)
    return first, second


def _convert_to_counts(weights: np.ndarray, total: float) -> np.ndarray | None:
    scaled = np.ldexp(weights, 52 - math.frexp(total)[1])
    counts = scaled.astype(np.int64)
    if np.count_nonzero(counts != scaled) or np.count_nonzero(counts) < len(counts):
        return None
    return counts // np.gcd.reduce(counts)


def _round_masses(weights: np.ndarray, total: float) -> np.ndarray:
    return np.maximum(np.rint(weights / total * float(_TOTAL_MASS)), 1.0).astype(np.int64)


def compute_spatial_order(points: np.ndarray) -> np.ndarray:
    """Return an order in which consecutive points are close: the leaves of a k-d tree."""
    from scipy.spatial import KDTree

    if points.shape[1] > _MAX_ORDERING_DIMENSIONS:
        directions = np.random.default_rng(0).normal(size=(points.shape[1], _MAX_ORDERING_DIMENSIONS))
        points = np.einsum("ij,jk->ik", points - points[0], directions)
    return KDTree(points, leafsize=1).indices
