"""Squared Euclidean distances between the points of two clouds, and projections of points."""

import numpy as np

from howfar.runtime.jit import jitable, kernel

# A squared distance below this fraction of the squared norms has lost ten bits to cancellation.
_CANCELLATION_THRESHOLD = 2.0**-10
# Below this, the terms of an inner product in float32 may have underflowed.
_MIN_PRODUCT_SQUARE = 1e-30
# This many columns stay in the L1 cache during the loop over rows.
_TILE_SIZE = 256


@kernel(reorder=True)
def fill_squared_distances(x: np.ndarray, y_transposed: np.ndarray, out: np.ndarray) -> None:
    """Set `out[i, j]` to ‖x_i − y_j‖², for x (n, d) and transposed y (d, m) with small d ≥ 2."""
    dimensions, m = y_transposed.shape
    y = y_transposed
    for start in range(0, m, _TILE_SIZE):
        tile = range(np.uint64(start), np.uint64(min(start + _TILE_SIZE, m)))
        for i in range(len(x)):
            a, b = x[i, 0], x[i, 1]
            for j in tile:
                out[i, j] = (a - y[0, j]) ** 2 + (b - y[1, j]) ** 2
            for k in range(2, dimensions - 3, 4):
                a, b, c, d = x[i, k], x[i, k + 1], x[i, k + 2], x[i, k + 3]
                for j in tile:
                    pair = (a - y[k, j]) ** 2 + (b - y[k + 1, j]) ** 2
                    out[i, j] += pair + (c - y[k + 2, j]) ** 2 + (d - y[k + 3, j]) ** 2
            for k in range(dimensions - (dimensions - 2) % 4, dimensions):
                a = x[i, k]
                for j in tile:
                    out[i, j] += (a - y[k, j]) ** 2


@jitable(reorder=True)
def _compute_squared_distance(x: np.ndarray, i: int, y: np.ndarray, j: int) -> float:
    total = 0.0
    for k in range(x.shape[1]):
        total += np.float64(x[i, k] - y[j, k]) ** 2
    return total


@kernel
def compute_paired_squared_distances(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return ‖x_i − y_j‖² for each (i, j) in `zip(rows, columns)`."""
    out = np.empty(len(rows))
    for k in range(len(rows)):
        out[k] = _compute_squared_distance(x, rows[k], y, columns[k])
    return out


@jitable
def is_cancelled(square: float, norms: float) -> bool:
    """Return whether a squared distance is inaccurate if it is derived from an inner product."""
    return not square > _CANCELLATION_THRESHOLD * norms + _MIN_PRODUCT_SQUARE


@jitable
def convert_product_row(
    products: np.ndarray,
    i: int,
    columns: range,
    x: np.ndarray,
    y: np.ndarray,
    x_norm: float,
    y_norms: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Set `out` to the squared distances of row `i` in `columns`. Returns whether any was recomputed."""
    has_cancellation = False
    for j in columns:
        out[j] = square = x_norm + y_norms[j] - 2.0 * products[i, j]
        has_cancellation |= is_cancelled(square, x_norm + y_norms[j])
    if has_cancellation:
        for j in columns:
            if is_cancelled(out[j], x_norm + y_norms[j]):
                out[j] = _compute_squared_distance(x, i, y, j)
    return has_cancellation


@kernel
def convert_products_to_squared_distances(
    products: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_norms: np.ndarray,
    y_norms: np.ndarray,
    row: np.ndarray,
) -> None:
    """Convert inner products to squared distances in place. `row` is scratch space."""
    for i in range(len(x)):
        # The loop vectorizes only if its input and output do not overlap.
        convert_product_row(products, i, range(np.uint64(len(y))), x, y, x_norms[i], y_norms, row)
        for j in range(len(y)):
            products[i, j] = row[j]


@kernel
def project_points(directions: np.ndarray, transposed: np.ndarray) -> np.ndarray:
    """Return `directions @ transposed` for small d, with rounding that is independent of a point's index."""
    dimensions, n = transposed.shape
    out = np.zeros((len(directions), n))
    for start in range(0, n, _TILE_SIZE):
        tile = range(np.uint64(start), np.uint64(min(start + _TILE_SIZE, n)))
        for i in range(len(directions)):
            for k in range(1, dimensions, 2):
                a, b = directions[i, k - 1], directions[i, k]
                for j in tile:
                    out[i, j] += a * transposed[k - 1, j] + b * transposed[k, j]
            if dimensions % 2:
                a = directions[i, dimensions - 1]
                for j in tile:
                    out[i, j] += a * transposed[dimensions - 1, j]
    return out
