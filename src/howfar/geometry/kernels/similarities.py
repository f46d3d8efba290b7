"""The similarities of energy distance and MMD: −d if `decay_rate` is 0, else exp(−decay_rate d²) − 1.

The precise sums carry about 30 digits, for clouds so similar that float64 sums cancel. They use
double-double pairs (high, low), and each step is a separate loop so that it vectorizes.
"""

import math

import numpy as np

from howfar.numerics.compensated import add_with_error, multiply_with_error
from howfar.numerics.elementary import expm1, fma, where
from howfar.runtime.jit import jitable, kernel

_HALVING_COUNT = 8
_TERM_COUNT = 11
_FACTORIAL = float(math.factorial(_TERM_COUNT))
# exp(−80) is below the precision of a double-double.
_MAX_EXPONENT = 80.0


@kernel
def convert_to_similarities(squares: np.ndarray, decay_rate: float) -> None:
    """Convert a flat array of squared distances to similarities in place."""
    if decay_rate == 0:
        for i in range(len(squares)):
            squares[i] = -math.sqrt(squares[i])
    else:
        for i in range(len(squares)):
            squares[i] = expm1(-decay_rate * squares[i])


@kernel(reorder=True)
def sum_similarities(
    squares: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    decay_rate: float,
    is_diagonal_tile: bool,
) -> tuple[float, float]:
    """Return Σ w_i w_j k_ij and Σ |w_i w_j| k_ij over a tile of squared distances, or its upper triangle."""
    signed = unsigned = 0.0
    for i in range(len(squares)):
        start = i + 1 if is_diagonal_tile else 0
        row, weights = squares[i, start:], column_weights[start:]
        convert_to_similarities(row, decay_rate)
        row_signed = row_unsigned = 0.0
        for j in range(len(row)):
            row_signed += row[j] * weights[j]
            row_unsigned += row[j] * abs(weights[j])
        signed += row_weights[i] * row_signed
        unsigned += abs(row_weights[i]) * row_unsigned
    return signed, unsigned


@jitable
def _add_pairs(high: float, low: float, other_high: float, other_low: float) -> tuple[float, float]:
    total, error = add_with_error(high, other_high)
    return total, error + (low + other_low)


@jitable
def _multiply_pairs(high: float, low: float, other_high: float, other_low: float) -> tuple[float, float]:
    product, error = multiply_with_error(high, other_high)
    return product, error + (high * other_low + low * other_high)


@jitable
def _convert_to_negated_roots(highs: np.ndarray, lows: np.ndarray) -> None:
    for j in range(len(highs)):
        root = math.sqrt(highs[j])
        lows[j] = (fma(root, root, -highs[j]) - lows[j]) / where(root > 0, 2 * root, 1.0)
        highs[j] = -root


@jitable
def _convert_to_gaussian(
    highs: np.ndarray, lows: np.ndarray, decay_rate: float, workspace: np.ndarray
) -> None:
    """Replace x with exp(−decay_rate x) − 1, by a Taylor series with scaling and squaring."""
    scaled_highs, scaled_lows = workspace[0], workspace[1]
    for j in range(len(highs)):
        high, low = _multiply_pairs(highs[j], lows[j], decay_rate, 0.0)
        is_in_range = high < _MAX_EXPONENT
        scaled_highs[j] = where(is_in_range, high, _MAX_EXPONENT) * -(0.5**_HALVING_COUNT)
        scaled_lows[j] = where(is_in_range, low, 0.0) * -(0.5**_HALVING_COUNT)
    for j in range(len(highs)):
        highs[j], lows[j] = 0.0, 0.0
    # The coefficients are scaled to integers, which are exact.
    coefficient = 1.0
    for term in range(_TERM_COUNT, 0, -1):
        for j in range(len(highs)):
            high, low = _add_pairs(highs[j], lows[j], coefficient, 0.0)
            highs[j], lows[j] = _multiply_pairs(high, low, scaled_highs[j], scaled_lows[j])
        coefficient *= term
    for j in range(len(highs)):
        high = highs[j] / _FACTORIAL
        highs[j], lows[j] = high, (fma(-high, _FACTORIAL, highs[j]) + lows[j]) / _FACTORIAL
    for _ in range(_HALVING_COUNT):
        for j in range(len(highs)):
            high, low = _add_pairs(highs[j], lows[j], 2.0, 0.0)
            highs[j], lows[j] = _multiply_pairs(highs[j], lows[j], high, low)


@kernel
def sum_similarities_precisely(
    rows: np.ndarray,
    columns: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    decay_rate: float,
) -> np.ndarray:
    """Return Σ_i w_i w_j k(x_i, x_j) as (high, low) rows, for points (n, d) and transposed points (d, m)."""
    dimensions, column_count = columns.shape
    sums, workspace = np.zeros((2, column_count)), np.empty((4, column_count))
    highs, lows, sum_highs, sum_lows = workspace[2], workspace[3], sums[0], sums[1]
    for i in range(len(rows)):
        for j in range(column_count):
            highs[j], lows[j] = 0.0, 0.0
        for k in range(dimensions):
            coordinate, other_coordinates = rows[i, k], columns[k]
            for j in range(column_count):
                high, low = add_with_error(other_coordinates[j], -coordinate)
                high, low = _multiply_pairs(high, low, high, low)
                highs[j], lows[j] = _add_pairs(highs[j], lows[j], high, low)
        if decay_rate == 0:
            _convert_to_negated_roots(highs, lows)
        else:
            _convert_to_gaussian(highs, lows, decay_rate, workspace)
        weight = row_weights[i]
        for j in range(column_count):
            high, low = _multiply_pairs(highs[j], lows[j], weight, 0.0)
            sum_highs[j], sum_lows[j] = _add_pairs(sum_highs[j], sum_lows[j], high, low)
    for j in range(column_count):
        sum_highs[j], sum_lows[j] = _multiply_pairs(sum_highs[j], sum_lows[j], column_weights[j], 0.0)
    return sums
