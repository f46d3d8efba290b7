"""Energy distance and MMD together with their gradients, in one pass over tiles of matrix products."""

import math
from collections.abc import Callable

import numpy as np

from howfar.geometry.distance_matrix import compute_decay_rate, compute_half_spans, map_tiles, rescale_points
from howfar.geometry.kernels.similarity_gradients import convert_products_to_factors
from howfar.measures.point_cloud_arrays import compute_noise_scale

# Below this fraction of its size under sampling noise, a sum of float32 terms has lost too much precision.
CANCELLATION_THRESHOLD = 0.02
_CENTER_SAMPLE_SIZE = 15


def compute_norm_and_gradient(
    points: np.ndarray,
    weights: np.ndarray,
    gradient_rows: range,
    compute_precise_norm: Callable[[], float],
    *bandwidth: float,
) -> tuple[float, np.ndarray]:
    """Return √(Σ w_i w_j k(x_i, x_j)), and its gradient for the points in `gradient_rows`.

    The matrix products have the dtype of `points` (n, d), and the float64 `weights` sum to 0. Without a
    `bandwidth` it is the energy distance. If the sum cancels, `compute_precise_norm` gives the value.
    """
    unit, (points,) = rescale_points(compute_half_spans(points), points)
    decay_rate, dimensions = compute_decay_rate(unit, *bandwidth) if bandwidth else 0.0, points.shape[1]
    # Unlike a mean, a median stays near most points despite outliers, so few products cancel.
    sample = np.sort(points[:: len(points) // _CENTER_SAMPLE_SIZE + 1], axis=0)
    centered = points - sample[len(sample) // 2]
    norms = np.einsum("ij,ij->i", centered, centered).astype(np.float64)
    # The last column gives each row's total factor.
    weighted = np.empty((len(points), dimensions + 1), points.dtype)
    weighted[:, -1] = weights
    np.multiply(centered, weighted[:, -1:], out=weighted[:, :-1])

    def process_tile(rows: slice, columns: slice) -> tuple[float, float, list[tuple[int, np.ndarray]]]:
        is_diagonal, tile = rows == columns, centered[rows] @ centered[columns].T
        row_sums = np.zeros((len(tile), dimensions + 1), tile.dtype)
        column_sums = row_sums if is_diagonal else np.zeros((tile.shape[1], dimensions + 1), tile.dtype)
        signed, unsigned = convert_products_to_factors(
            tile,
            (points[rows], norms[rows], weights[rows], row_sums),
            (points[columns], norms[columns], weights[columns], column_sums),
            is_diagonal,
            decay_rate,
            np.empty((2, tile.shape[1])),
        )
        sides = [(rows, columns, tile, row_sums), (columns, rows, tile.T, column_sums)]
        parts = []
        for own, other, factors, direct_sums in sides[: 2 - is_diagonal]:
            start, stop = max(own.start, gradient_rows.start), min(own.stop, gradient_rows.stop)
            if start < stop:
                selected = slice(start - own.start, stop - own.start)
                part = factors[selected] @ weighted[other]
                parts.append((start - gradient_rows.start, np.add(part, direct_sums[selected], out=part)))
        return signed, unsigned, parts

    sums, total, unsigned_total = np.zeros((len(gradient_rows), dimensions + 1), points.dtype), 0.0, 0.0
    for signed, unsigned, parts in map_tiles(process_tile, len(points), "Distances", True, 2 * dimensions):
        total, unsigned_total = total + 2 * signed, unsigned_total + 2 * unsigned
        for start, part in parts:
            sums[start : start + len(part)] += part
    if total >= CANCELLATION_THRESHOLD * compute_noise_scale(unsigned_total, weights):
        norm = math.sqrt(total) * (1.0 if bandwidth else math.sqrt(unit))
    else:
        norm = compute_precise_norm()
    rows = slice(gradient_rows.start, gradient_rows.stop)
    # The distance is not differentiable at 0, where its gradient is defined as 0.
    scales = weights[rows, None] * ((2 * decay_rate if bandwidth else 1.0) / (norm or math.inf))
    gradient = (sums[:, :-1] - sums[:, -1:] * centered[rows]) * scales
    return norm, np.divide(gradient, unit, out=gradient) if bandwidth else gradient
