"""The passes over all pairs of points in entropic transport."""

import numpy as np

from howfar.numerics.elementary import bitcast_to_float, bitcast_to_int, exp, log, where
from howfar.runtime.jit import jitable, kernel

# Smaller probabilities are stored as 0, which keeps subnormal numbers out of the products.
_MIN_STORED_PROBABILITY = 1e-30
_MIN_EXPONENT = -600.0


@jitable
def _convert_to_sort_key(bits: int) -> int:
    # These integers are ordered like the floats, and unlike a float maximum theirs vectorizes.
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@kernel(reorder=True)
def compute_row_softmax(
    squares: np.ndarray,
    inverse_reg: float,
    log_column_scaling: np.ndarray,
    masses: np.ndarray,
    probabilities: np.ndarray,
    row_statistics: np.ndarray,
    column_statistics: np.ndarray,
) -> None:
    """Distribute each row's mass by the softmax of log_column_scaling − inverse_reg × squares.

    Stores the softmax S in `probabilities` (n, m), and each row's log-normalizer and expected squared
    distance in `row_statistics` (n, 2). Adds masses @ S and masses @ S² to `column_statistics` (2, m).
    """
    m = len(log_column_scaling)
    terms = np.empty(m)
    for i in range(len(squares)):
        max_key = _convert_to_sort_key(bitcast_to_int(-np.inf))
        for j in range(m):
            terms[j] = log_column_scaling[j] - inverse_reg * squares[i, j]
            max_key = max(max_key, _convert_to_sort_key(bitcast_to_int(terms[j])))
        max_term = bitcast_to_float(_convert_to_sort_key(max_key))
        total = cost = 0.0
        for j in range(m):
            exponent = terms[j] - max_term
            is_significant = exponent > _MIN_EXPONENT
            term = where(is_significant, exp(where(is_significant, exponent, 0.0)), 0.0)
            terms[j] = term
            total += term
            cost += term * squares[i, j]
        row_statistics[i, 0], row_statistics[i, 1] = max_term + log(total), cost / total
        scale, mass = 1 / total, masses[i]
        for j in range(m):
            probability = terms[j] * scale
            stored = where(probability > _MIN_STORED_PROBABILITY, probability, 0.0)
            probabilities[i, j] = stored
            column_statistics[0, j] += mass * probability
            column_statistics[1, j] += mass * stored * stored


@kernel(reorder=True)
def multiply_by_gram_matrix(probabilities: np.ndarray, masses: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return Sᵀ diag(masses) S vector for S = `probabilities`, reading each row from memory once."""
    n, m = probabilities.shape
    out = np.zeros(m)
    # Four rows at a time share their loads of the vector and the output.
    for i in range(0, n, 4):
        p, q, r, s = (
            probabilities[i],
            probabilities[min(i + 1, n - 1)],
            probabilities[min(i + 2, n - 1)],
            probabilities[min(i + 3, n - 1)],
        )
        a = b = c = d = 0.0
        for j in range(m):
            a += p[j] * vector[j]
            b += q[j] * vector[j]
            c += r[j] * vector[j]
            d += s[j] * vector[j]
        a *= masses[i]
        b *= masses[i + 1] if i + 1 < n else 0.0
        c *= masses[i + 2] if i + 2 < n else 0.0
        d *= masses[i + 3] if i + 3 < n else 0.0
        for j in range(m):
            out[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
    return out
