"""Weights in double-double arithmetic, each a float64 and a low part."""

import decimal
import functools

import numpy as np

from howfar.numerics.compensated import add_with_error, multiply_with_error, subtract_products
from howfar.numerics.elementary import bitcast_to_float, exp, where
from howfar.runtime.jit import jitable, kernel

MIN_SHIFTED_LOGIT = -700.0
"""A logit this far below its row's maximum gets the weight 0."""

_TILE_SIZE = 1024
_TABLE_SIZE = 256
# ln 2 / _TABLE_SIZE in three parts.
_TABLE_STEP = (0.0027076061740622863, 9.058776616587108e-20, 2.229573608756333e-36)
_ONE_SIXTH = (1 / 6, 9.25185853854297e-18)


@functools.cache
def get_power_of_two_table() -> np.ndarray:
    """Return 2^(j/256) for j below 256, as a row of floats and a row of low parts."""
    context = decimal.Context(prec=45)
    step = context.power(2, context.divide(1, _TABLE_SIZE))
    exact = [context.power(step, j) for j in range(_TABLE_SIZE)]
    remainders = [context.subtract(power, decimal.Decimal(float(power))) for power in exact]
    return np.array([exact, remainders], dtype=np.float64)


@jitable
def _multiply_and_add(
    a: tuple[float, float], b: tuple[float, float], c: tuple[float, float]
) -> tuple[float, float]:
    product, product_error = multiply_with_error(a[0], b[0])
    total, total_error = add_with_error(c[0], product)
    return total, total_error + (c[1] + (product_error + (a[0] * b[1] + a[1] * b[0])))


@jitable
def _subtract_row_maximum(logits: np.ndarray, i: int, out: np.ndarray, low: np.ndarray, offset: int) -> None:
    """Write row i minus its maximum, exactly, starting at `offset`."""
    maximum = logits[i, 0]
    for k in range(logits.shape[1]):
        maximum = where(logits[i, k] > maximum, logits[i, k], maximum)
    for k in range(logits.shape[1]):
        out[np.uint64(offset + k)], low[np.uint64(offset + k)] = add_with_error(
            np.float64(logits[i, k]), -maximum
        )


@kernel
def exponentiate_logits(logits: np.ndarray, weights: np.ndarray) -> int:
    """Fill flat `weights` with exp(logit − row maximum), and return the number of underflows."""
    row_count, outcome_count = logits.shape
    step = max(1, _TILE_SIZE // outcome_count)
    low, underflow_count = np.empty(step * outcome_count), 0
    for start in range(0, row_count, step):
        tile = weights[start * outcome_count : (start + step) * outcome_count]
        for i in range(min(step, row_count - start)):
            _subtract_row_maximum(logits, start + i, tile, low, i * outcome_count)
        for n in range(len(tile)):
            is_in_range = tile[n] >= MIN_SHIFTED_LOGIT
            underflow_count += (tile[n] > -np.inf) & (not is_in_range)
            tile[n] = where(is_in_range, exp(where(is_in_range, tile[n], 0.0)) * (1.0 + low[n]), 0.0)
    return underflow_count


@kernel
def exponentiate_logits_double_double(
    logits: np.ndarray, table: np.ndarray, weights: np.ndarray, low: np.ndarray
) -> None:
    """Fill flat `weights` and `low` with exp(logit − row maximum), to 1e-29."""
    for i in range(len(logits)):
        _subtract_row_maximum(logits, i, weights, low, i * logits.shape[1])
    for n in range(len(weights)):
        is_in_range = weights[n] >= MIN_SHIFTED_LOGIT
        x = where(is_in_range, weights[n], 0.0)
        steps = np.rint(x * (1 / _TABLE_STEP[0]))
        coarse, coarse_error = multiply_with_error(steps, _TABLE_STEP[0])
        fine, fine_error = multiply_with_error(steps, _TABLE_STEP[1])
        r, first_error = add_with_error(x - coarse, -coarse_error)
        r, second_error = add_with_error(r, low[n])
        r, third_error = add_with_error(r, -fine)
        reduced = r, (first_error + second_error + third_error) - (fine_error + steps * _TABLE_STEP[2])
        tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320))))
        series = _multiply_and_add(reduced, (tail, 0.0), _ONE_SIXTH)
        series = _multiply_and_add(reduced, series, (0.5, 0.0))
        series = _multiply_and_add(reduced, series, (1.0, 0.0))
        series = _multiply_and_add(reduced, series, (1.0, 0.0))
        count = np.int32(steps)
        j = np.uint64(count & (_TABLE_SIZE - 1))
        value, error = _multiply_and_add(series, (table[0, j], table[1, j]), (0.0, 0.0))
        value, error = add_with_error(value, error)
        scale = bitcast_to_float((np.int64(count // _TABLE_SIZE) + 1023) << 52)
        weights[n], low[n] = where(is_in_range, value * scale, 0.0), where(is_in_range, error * scale, 0.0)


@kernel
def compute_pivoted_differences(p: np.ndarray, q: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Return p q₀ − q p₀ for each row's pivots (p₀, q₀). Axis 0 holds the floats and the low parts."""
    out = np.empty(p.shape[1:])
    for i in range(p.shape[1]):
        p0, p0_low, q0, q0_low = pivots[0, i, 0], pivots[1, i, 0], pivots[0, i, 1], pivots[1, i, 1]
        for k in range(p.shape[2]):
            remainders = subtract_products(p[1, i, k], q0, q[1, i, k], p0)
            remainders += subtract_products(p[0, i, k], q0_low, q[0, i, k], p0_low)
            out[i, k] = subtract_products(p[0, i, k], q0, q[0, i, k], p0) + remainders
    return out
