"""Energy distance and MMD between point clouds in NumPy arrays.

Both are √(Σ w_i w_j k(x_i, x_j)) over the pooled points, where w is the mass of p minus that of q.
"""

import math

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.samples import Samples, convert_to_point_arrays
from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.geometry.kernels.similarities import sum_similarities, sum_similarities_precisely
from howfar.geometry.median_distance import compute_matrix_median, compute_median_distance

# Below this fraction of its size under sampling noise, the sum has lost too much precision.
_CANCELLATION_THRESHOLD = 2e-3
_WEIGHT_TOLERANCE = 2.0**-51


def compute_array_norm(p: Samples, q: Samples, *bandwidth: float | None) -> float:
    """Return the energy distance between two single samples or, given `bandwidth`, their MMD.

    The bandwidth None selects the median distance.
    """
    points, weights = compute_signed_weights(p, q)
    if not len(weights):
        return 0.0
    matrix = SquaredDistanceMatrix.from_points(points)
    if not bandwidth:
        return _compute_kernel_norm(matrix, weights, 0.0) * math.sqrt(matrix.unit)
    (sigma,) = bandwidth
    if sigma is None and len(points) == p.size + q.size:
        sigma = compute_matrix_median(matrix)
    elif sigma is None:
        pairs = zip(convert_to_point_arrays(p, q), (p.weights, q.weights), strict=True)
        sigma = compute_median_distance(np.concatenate([x if w is None else x[w > 0] for x, w in pairs]))
    return _compute_kernel_norm(matrix, weights, matrix.compute_decay_rate(sigma))


def compute_signed_weights(p: Samples, q: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points at which the masses of `p` and `q` differ, and those differences."""
    x, y = convert_to_point_arrays(p, q)
    points = np.concatenate([x, y])
    if p.weights is None and q.weights is None:
        first_coordinates = points[:, 0].copy()
        first_coordinates.sort()
        if not np.count_nonzero(first_coordinates[1:] == first_coordinates[:-1]):
            weights = np.empty(len(points))
            weights[: len(x)], weights[len(x) :] = 1 / len(x), -1 / len(y)
            return points, weights
    # Adding 0 turns −0.0 into 0.0, so that equal points have equal bytes.
    points = np.add(points, 0.0, order="C")
    # Sorting rows as bytes is fast, and makes equal rows adjacent.
    order = np.argsort(points.view(f"V{8 * points.shape[1]}")[:, 0])
    points = points[order]
    starts = np.flatnonzero(np.concatenate([[True], (points[1:] != points[:-1]).any(axis=1)]))

    masses = np.zeros((2, len(points)))
    masses[0, : p.size], masses[1, p.size :] = _rescale_weights(p), _rescale_weights(q)
    a, b = np.add.reduceat(masses[:, order], starts, axis=1)
    # Cross-multiplication keeps integer weights exact.
    a_total, b_total = math.fsum(a.tolist()), math.fsum(b.tolist())
    a, b = a * b_total, b * a_total
    if (np.abs(a - b) <= _WEIGHT_TOLERANCE * (a + b)).all():
        return points[:0], a[:0]
    is_different = a != b
    return points[starts[is_different]], (a - b)[is_different] / (a_total * b_total)


def _rescale_weights(sample: Samples) -> Array:
    """Scale the weights by a power of 2, so that their sums and products stay in range."""
    return 1.0 if sample.weights is None else np.ldexp(sample.weights, -math.frexp(sample.weights.max())[1])


def compute_noise_scale(unsigned_sum: float, weights: np.ndarray) -> float:
    """Return the size of Σ w_i w_j k_ij under sampling noise, given Σ |w_i w_j| k_ij."""
    return -unsigned_sum * float(weights.dot(weights)) / float(weights.dot(np.sign(weights))) ** 2


def _compute_kernel_norm(matrix: SquaredDistanceMatrix, weights: np.ndarray, decay_rate: float) -> float:
    def sum_tile(rows: slice, columns: slice) -> tuple[float, float]:
        squares = matrix.compute_block(rows, columns)
        return sum_similarities(squares, weights[rows], weights[columns], decay_rate, rows == columns)

    def sum_tile_precisely(rows: slice, columns: slice) -> tuple[float, float]:
        x, transposed = matrix.x[rows], np.ascontiguousarray(matrix.x[columns].T)
        sums = sum_similarities_precisely(x, transposed, weights[rows], weights[columns], decay_rate)
        terms = (sums.ravel() * (1 if rows == columns else 2)).tolist()
        high = math.fsum(terms)
        return high, math.fsum([*terms, -high])

    signed_sums, unsigned_sums = zip(*matrix.map_tiles(sum_tile, "Distances"), strict=True)
    total = 2 * math.fsum(signed_sums)
    if total < _CANCELLATION_THRESHOLD * compute_noise_scale(2 * sum(unsigned_sums), weights):
        pairs = matrix.map_tiles(sum_tile_precisely, "Distances in extended precision")
        total = math.fsum(term for pair in pairs for term in pair)
    return math.sqrt(max(total, 0.0))
