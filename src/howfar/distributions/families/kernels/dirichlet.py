"""Row-wise divergences between Dirichlet distributions. `gamma_terms` defines the notation."""

from typing import Any

import numpy as np

from howfar.distributions.families.kernels.gamma_terms import (
    compute_blend_gradients,
    compute_blend_shift,
    compute_deviance_in_range,
    differentiate_log_gamma_bregman,
)
from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import SMALLEST_NORMAL, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import (
    compute_log_gamma,
    compute_stirling_bregman,
)
from howfar.numerics.ratios import interpolate_linearly
from howfar.runtime.jit import kernel

TERM_FIELD_COUNT = 7
# The rows of the scratch array `terms`. A pair has a column for each outcome, and one for the totals.
X, Y, DIFFERENCE, EXPECTED, SHIFT, BREGMAN, DEVIANCE = range(TERM_FIELD_COUNT)

MIN_EXPECTED = 1e-290
MAX_TOTAL_RATIO = 1e307
MAX_CANCELLATION = 32.0


@kernel
def compute_row_kl(
    a: np.ndarray, b: np.ndarray, start: float, end: float, terms: np.ndarray, out: np.ndarray
) -> None:
    """Write the KL between the blends of weights `start` and `end` of each pair of rows to `out` (n,).

    `a` and `b` have shape (n, k), or (1, k) to broadcast. `terms` has k + 1 columns for each row of a tile,
    and keeps those of the last. The result is NaN if a term is out of range, or if the terms cancel.
    """
    k, span = a.shape[1], start - end
    tile_size = terms.shape[1] // (k + 1)
    xs, ys, differences, expected = terms[X], terms[Y], terms[DIFFERENCE], terms[EXPECTED]
    shifts, bregmans, deviances = terms[SHIFT], terms[BREGMAN], terms[DEVIANCE]
    for base in range(0, out.size, tile_size):
        row_count = min(tile_size, out.size - base)
        for row in range(row_count):
            p, q, first = min(base + row, len(a) - 1), min(base + row, len(b) - 1), row * (k + 1)
            a_total = b_total = a_error = b_error = x_total = y_total = 0.0
            for i in range(k):
                a_value, b_value, column = a[p, i], b[q, i], first + i
                a_total, a_step_error = add_with_error(a_total, a_value)
                b_total, b_step_error = add_with_error(b_total, b_value)
                a_error, b_error = a_error + a_step_error, b_error + b_step_error
                x, y = (
                    interpolate_linearly(a_value, b_value, start),
                    interpolate_linearly(a_value, b_value, end),
                )
                xs[column], ys[column], differences[column] = x, y, span * (b_value - a_value)
                # An improper blend makes the total NaN, and the result inf.
                x_total, y_total = x_total + x, y_total + where(y > 0, y, np.nan)
            ratio, last = y_total / x_total, first + k
            for i in range(k):
                expected[first + i] = xs[first + i] * ratio
                shifts[first + i] = compute_blend_shift(
                    a[p, i], b[q, i], a_total, b_total, a_error, b_error, start, end
                )
            xs[last], ys[last], expected[last], shifts[last] = x_total, y_total, y_total, 0.0
            differences[last] = span * ((b_total - a_total) + (b_error - a_error))
        for i in range(row_count * (k + 1)):
            bregmans[i] = compute_stirling_bregman(xs[i], ys[i], differences[i])
        for i in range(row_count * (k + 1)):
            deviances[i] = compute_deviance_in_range(ys[i], expected[i], shifts[i])
        for row in range(row_count):
            last = row * (k + 1) + k
            total, ratio = -bregmans[last], ys[last] / xs[last]
            is_unresolved = (ratio < SMALLEST_NORMAL) | (ratio > MAX_TOTAL_RATIO)
            for i in range(last - k, last):
                total += bregmans[i] + deviances[i]
                is_unresolved |= expected[i] < MIN_EXPECTED
            is_unresolved |= MAX_CANCELLATION * total < bregmans[last]
            out[base + row] = where(is_unresolved, np.nan, where(total < np.inf, total, np.inf))


@kernel
def compute_row_gradients(
    a: np.ndarray,
    b: np.ndarray,
    start: float,
    end: float,
    cotangents: np.ndarray,
    terms: np.ndarray,
    out: Any,
) -> bool:
    """Write the gradients of `compute_row_kl`, times `cotangents` (n,), to the two arrays (n, k) of `out`.

    Return whether all derivatives are finite.
    """
    k, (a_gradients, b_gradients), is_finite = a.shape[1], out, True
    tile_size = terms.shape[1] // (k + 1)
    xs, ys, by_a, by_b = terms[0], terms[1], terms[2], terms[3]
    for base in range(0, len(cotangents), tile_size):
        row_count = min(tile_size, len(cotangents) - base)
        for row in range(row_count):
            p, q, first = min(base + row, len(a) - 1), min(base + row, len(b) - 1), row * (k + 1)
            a_total = b_total = 0.0
            for i in range(k):
                xs[first + i], ys[first + i] = a[p, i], b[q, i]
                a_total, b_total = a_total + a[p, i], b_total + b[q, i]
            xs[first + k], ys[first + k] = a_total, b_total
        for i in range(row_count * (k + 1)):
            by_x, by_y = differentiate_log_gamma_bregman(
                interpolate_linearly(xs[i], ys[i], start), interpolate_linearly(xs[i], ys[i], end)
            )
            by_a[i], by_b[i] = compute_blend_gradients(by_x, by_y, start, end)
            is_finite &= abs(by_x) + abs(by_y) < np.inf
        for row in range(row_count):
            first, cotangent = row * (k + 1), cotangents[base + row]
            for i in range(k):
                a_gradients[base + row, i] = cotangent * (by_a[first + i] - by_a[first + k])
                b_gradients[base + row, i] = cotangent * (by_b[first + i] - by_b[first + k])
    return is_finite


compute_log_gammas = Elementwise(compute_log_gamma)


@kernel
def compute_bhattacharyya_block(
    a: np.ndarray,
    a_half: np.ndarray,
    a_errors: np.ndarray,
    b: np.ndarray,
    b_half: np.ndarray,
    b_errors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the distance between each row of `a` (n, k + 1) and each column of `b` (k + 1, m) to `out`.

    The last entry of a row or column is its total, and `*_half` is ½ ln B. The result is NaN where its
    relative rounding error may reach 1e-10.
    """
    for row in range(len(a)):
        sums = out[row]
        for j in range(sums.size):
            sums[j] = a_half[row] + b_half[j]
        for i in range(len(b)):
            a_value, b_values, sign = a[row, i], b[i], -1.0 if i < len(b) - 1 else 1.0
            for j in range(sums.size):
                sums[j] += sign * compute_log_gamma(0.5 * (a_value + b_values[j]))
        for j in range(sums.size):
            sums[j] = sums[j] if 1e-10 * sums[j] > a_errors[row] + b_errors[j] else np.nan
