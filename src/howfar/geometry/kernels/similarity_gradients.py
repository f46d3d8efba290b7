"""The similarities in `similarities.py` together with their gradients, from a tile of inner products."""

import math

import numpy as np

from howfar.geometry.kernels.distances import convert_product_row, is_cancelled
from howfar.numerics.elementary import exp, expm1, where
from howfar.runtime.jit import kernel

TileAxis = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The points (n, d), their squared norms after centering, their weights, and their gradient sums."""

# Subnormal factors would slow the matrix product. This is relative to the smallest normal number.
_MIN_FACTOR = 1e8


@kernel(reorder=True)
def convert_products_to_factors(
    tile: np.ndarray,
    rows: TileAxis,
    columns: TileAxis,
    is_diagonal: bool,
    decay_rate: float,
    workspace: np.ndarray,
) -> tuple[float, float]:
    """Return Σ w_i w_j k_ij and Σ |w_i w_j| k_ij, and replace each inner product with a factor f_ij.

    The gradient of k_ij for x_i is f_ij (y_j − x_i), times 2 × `decay_rate` if that is positive. For
    nearly coincident points f_ij is set to 0, and the term is added to the gradient sums instead. Each pair
    of a tile on the diagonal counts once.
    """
    (x, x_norms, x_weights, x_sums), (y, y_norms, y_weights, y_sums) = rows, columns
    squares, factors = workspace[0], workspace[1]
    min_factor = _MIN_FACTOR * np.finfo(tile.dtype).tiny
    signed = unsigned = 0.0
    for i in range(len(x)):
        indices = range(np.uint64(i + 1 if is_diagonal else 0), np.uint64(len(y)))
        has_cancellation = convert_product_row(tile, i, indices, x, y, x_norms[i], y_norms, squares)
        row_signed = row_unsigned = 0.0
        if decay_rate == 0:
            for j in indices:
                distance = math.sqrt(squares[j])
                factors[j] = where(distance > 0, 1 / distance, 0.0)
                row_signed -= distance * y_weights[j]
                row_unsigned -= distance * abs(y_weights[j])
        else:
            for j in indices:
                exponent = -decay_rate * squares[j]
                similarity, factors[j] = expm1(exponent), exp(exponent)
                row_signed += similarity * y_weights[j]
                row_unsigned += similarity * abs(y_weights[j])
        signed += x_weights[i] * row_signed
        unsigned += abs(x_weights[i]) * row_unsigned
        if has_cancellation:
            for j in indices:
                if is_cancelled(squares[j], x_norms[i] + y_norms[j]):
                    for k in range(x.shape[1]):
                        term = factors[j] * (y[j, k] - x[i, k])
                        x_sums[i, k] += y_weights[j] * term
                        y_sums[j, k] -= x_weights[i] * term
                    factors[j] = 0.0
        for j in indices:
            tile[i, j] = where(factors[j] > min_factor, factors[j], 0.0)
        if is_diagonal:
            tile[i, i] = 0
            for j in range(i):
                tile[i, j] = tile[j, i]
    return signed, unsigned
