"""MMD with the Laplacian or the polynomial kernel, and the unbiased estimate of MMD² with any kernel.

Kernels are computed without their constant term, which cancels and would only cost precision.
"""

import math
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, get_namespace, get_tensor_backend, is_tensor, validate_elements
from howfar.distributions.samples import Samples, convert_to_common_backend, convert_to_point_arrays
from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.geometry.median_distance import compute_median_distance
from howfar.geometry.tensor_cloud import get_block_size
from howfar.measures.point_cloud_arrays import compute_signed_weights
from howfar.measures.point_cloud_formula import CloudPair
from howfar.numerics.elementary import expm1
from howfar.numerics.power_means import compute_safe_root


def compute_kernel_mmd(
    p: Samples, q: Samples, bandwidth: Any, kernel: str, degree: int, unbiased: bool
) -> Array:
    """Return the MMD between two single samples or, if `unbiased`, the unbiased estimate of its square."""
    if kernel == "polynomial":
        _validate_no_times(p, q)
        bandwidth = math.sqrt(p.dimensions) if bandwidth is None else bandwidth
    if not (p.has_tensors or q.has_tensors):
        squared = _compute_array_square(p, q, bandwidth, kernel, degree, unbiased)
        return squared if unbiased else math.sqrt(max(squared, 0.0))
    p, q = convert_to_common_backend(p, q)
    with get_tensor_backend(p.values).disable_autocast(p.values):
        squared = _compute_tensor_square(CloudPair(p, q), bandwidth, kernel, degree, unbiased)
    result = squared if unbiased else compute_safe_root(squared.clip(0), 2)
    return get_namespace(result).astype(result, p.values.dtype, copy=False)


def _validate_no_times(p: Samples, q: Samples) -> None:
    if any(not is_tensor(sample.values) and sample.values.dtype.kind in "Mm" for sample in (p, q)):
        raise TypeError("kernel='polynomial' depends on the origin, so it needs numbers, not times.")


def _compute_polynomial(products: Array, degree: int) -> Array:
    """Return (products + 1)^degree − 1."""
    result = products
    for _ in range(degree - 1):
        result = result * (products + 1) + products
    return result


def _compute_radial(scaled_distances: Array, kernel: str) -> Array:
    return expm1(-scaled_distances if kernel == "laplacian" else -0.5 * scaled_distances**2)


def _compute_pair_weight(weights: Array, name: str) -> Array:
    """Return Σ w_i w_j over i ≠ j, for `weights` that sum to 1."""
    total = weights @ (1 - weights)
    constraint = "unbiased=True needs at least 2 observations of positive weight."
    return validate_elements(total > 0, total, f"The weight of distinct pairs in {name}", constraint)


def _compute_array_square(
    p: Samples, q: Samples, bandwidth: Any, kernel: str, degree: int, unbiased: bool
) -> float:
    if kernel == "polynomial":
        # The shift that keeps the differences of large integers exact would change this kernel.
        p, q = (sample.replace_arrays(sample.values.astype(np.float64), sample.weights) for sample in (p, q))
    points = np.concatenate(convert_to_point_arrays(p, q))
    weights = np.zeros((len(points), 2))
    for index, (rows, sample) in enumerate([(slice(p.size), p), (slice(p.size, None), q)]):
        weights[rows, index] = 1.0 if sample.weights is None else sample.weights / sample.weights.max()
    weights /= weights.sum(axis=0)
    bandwidth = bandwidth or compute_median_distance(points[weights.any(axis=1)])
    if unbiased:
        pair_weights = [_compute_pair_weight(weights[:, index], name) for index, name in enumerate("pq")]
    else:
        # Equal points cancel exactly, so equal samples have the distance 0.
        points, signed_weights = compute_signed_weights(p, q)
        weights = signed_weights[:, None]
        if not len(points):
            return 0.0
    matrix = SquaredDistanceMatrix.from_points(points)

    def sum_tile(rows: slice, columns: slice) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            if kernel == "polynomial":
                tile = _compute_polynomial(
                    (points[rows] / bandwidth) @ (points[columns] / bandwidth).T, degree
                )
            else:
                tile = _compute_radial(
                    np.sqrt(matrix.compute_block(rows, columns)) * matrix.unit / bandwidth, kernel
                )
            if unbiased and rows == columns:
                np.fill_diagonal(tile, 0)
            sums = weights[rows].T @ tile @ weights[columns]
            return sums if rows == columns else sums + sums.T

    sums = np.array(list(matrix.map_tiles(sum_tile, "Kernel")))
    if not np.isfinite(sums).all():
        raise ValueError(f"The polynomial kernel overflows with degree={degree}. Increase bandwidth=.")
    total = sums.sum(axis=0)
    return float(np.sum(total.diagonal() / pair_weights) - 2 * total[0, 1] if unbiased else total[0, 0])


def _compute_tensor_square(
    pair: CloudPair, bandwidth: Any, kernel: str, degree: int, unbiased: bool
) -> Array:
    sigma = pair.compute_median_distance() if bandwidth is None else bandwidth / pair.unit
    backend, (x, y), (a, b) = get_tensor_backend(pair.unit), pair.points, pair.weights

    def compute_mean(rows: Array, row_weights: Array, columns: Array, column_weights: Array) -> Array:
        def sum_block(start: int, points: Array, weights: Array) -> tuple[list[Array], list[Array]]:
            if kernel == "polynomial":
                block = _compute_polynomial((points / sigma) @ (columns / sigma).T, degree)
            else:
                distances = backend.compute_distances(points, columns, start if rows is columns else None)
                block = _compute_radial(distances / sigma, kernel)
            return [], [weights @ block @ column_weights]

        return backend.map_row_blocks(sum_block, (rows, row_weights), get_block_size(columns))[1][0]

    def compute_own_mean(points: Array, weights: Array, name: str) -> Array:
        mean = compute_mean(points, weights, points, weights)
        if unbiased and kernel == "polynomial":
            mean = mean - weights**2 @ _compute_polynomial(((points / sigma) ** 2).sum(1), degree)
        return mean / _compute_pair_weight(weights, name) if unbiased else mean

    return compute_own_mean(x, a, "p") + compute_own_mean(y, b, "q") - 2 * compute_mean(x, a, y, b)
