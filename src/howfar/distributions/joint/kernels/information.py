"""Conditional entropy and mutual information from the cells of a joint table.

Near independence both depend on differences between sums of weights, so the sums are double-double
pairs (high, low) of about 30 digits. A grouping assigns each cell a small non-negative integer.
"""

import numpy as np

from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import fma, log1p, where
from howfar.numerics.remainders import compute_kl_term, compute_log_quotient
from howfar.runtime.jit import jitable, kernel

_DOUBLE_DOUBLE_TOLERANCE = 2.0**-98
_BLOCK_SIZE = 512


@jitable
def _divide_pairs(high: float, low: float, divisor: float, divisor_low: float) -> tuple[float, float]:
    quotient = high / divisor
    return quotient, (fma(-quotient, divisor, high) + (low - quotient * divisor_low)) / divisor


@kernel
def add_to_groups(highs: np.ndarray, lows: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    """Add each weight to its group's row (high, low) of `sums`. `lows` is empty if all are 0."""
    for index in range(len(highs)):
        group = np.uint64(groups[index])
        sums[group, 0], error = add_with_error(sums[group, 0], highs[index])
        sums[group, 1] += error + lows[index] if len(lows) else error
    for row in range(len(sums)):
        sums[row, 0], sums[row, 1] = add_with_error(sums[row, 0], sums[row, 1])


@kernel
def divide_sums(sums: np.ndarray, divisors: np.ndarray) -> None:
    """Divide each row (high, low) of `sums` by that of `divisors`, in place."""
    for row in range(len(sums)):
        sums[row, 0], sums[row, 1] = _divide_pairs(
            sums[row, 0], sums[row, 1], divisors[row, 0], divisors[row, 1]
        )


@kernel
def fill_entropy_terms(w_ac: np.ndarray, w_c: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to −w ln P(a | c), given the weight w of each group (a, c) and that of its group c."""
    for row in range(len(out)):
        weight = w_ac[row, 0]
        complement = (w_c[row, 0] - weight) + (w_c[row, 1] - w_ac[row, 1])
        out[row] = weight * (
            log1p(complement / weight) if complement < weight else compute_log_quotient(w_c[row, 0], weight)
        )


@kernel
def fill_information_terms(
    highs: np.ndarray,
    lows: np.ndarray,
    ac: np.ndarray,
    bc: np.ndarray,
    w_ac: np.ndarray,
    p_bc: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out` to the weight of (a, c) times the KL term of P(b | a, c) and P(b | c), for cells (a, b, c).

    `lows` is as in `add_to_groups`, and `p_bc` is P(b | c) for each group (b, c).
    """
    block = np.zeros((5, _BLOCK_SIZE))
    for start in range(0, len(highs), _BLOCK_SIZE):
        offset, indices = np.uint64(start), range(np.uint64(min(_BLOCK_SIZE, len(highs) - start)))
        # The terms vectorize only in a loop separate from the gathering.
        for k in indices:
            row, column = np.uint64(ac[offset + k]), np.uint64(bc[offset + k])
            block[0, k], block[1, k] = w_ac[row, 0], w_ac[row, 1]
            block[2, k], block[3, k] = p_bc[column, 0], p_bc[column, 1]
            block[4, k] = lows[offset + k] if len(lows) else 0.0
        for k in indices:
            p, p_low = _divide_pairs(highs[offset + k], block[4, k], block[0, k], block[1, k])
            q = block[2, k]
            difference = (p - q) + (p_low - block[3, k])
            term = block[0, k] * compute_kl_term(p, q, difference)
            out[offset + k] = where(abs(difference) > _DOUBLE_DOUBLE_TOLERANCE * q, term, 0.0)
