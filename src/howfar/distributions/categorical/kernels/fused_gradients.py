"""Losses between rows of weights or logits and their gradients, in one pass over each tile of rows.

The error is a few hundred roundings, absolute or relative, which suffices for a loss. Logits are not shifted
by their maximum, which saves a pass. Each kernel returns False if a row is invalid, or if its total or a
probability is out of range.

A format is (are_logits, sum_tolerance). A gradient array with no rows is skipped.
"""

import numpy as np

from howfar.distributions.categorical.kernels.double_double import MIN_SHIFTED_LOGIT
from howfar.distributions.categorical.kernels.row_reductions import (
    CHUNK_SIZE,
    get_chunk_range,
    is_valid_total,
)
from howfar.distributions.categorical.kernels.vector_measures import JS
from howfar.numerics.elementary import (
    LN2,
    SMALLEST_NORMAL,
    compute_normal_float_log,
    exp,
    multiply_add,
    where,
)
from howfar.numerics.outcomes import UNIT, create_outcome
from howfar.runtime.jit import jitable, kernel

Format = tuple[bool, float]

_TILE_SIZE = 1024
_MAX_FLOAT32_LOGIT, _MAX_LOGIT_TOTAL = np.float32(87), 2.0**70
_compute_js_term, _finalize_js = JS.term, JS.finalize


@jitable
def _compute_float32_exp(x: np.float32) -> np.float32:
    """Return e^x to 1 ulp in float32, or out of range either 0 or more than `_MAX_LOGIT_TOTAL`."""
    clipped = where(x > _MAX_FLOAT32_LOGIT, _MAX_FLOAT32_LOGIT, x)
    k = np.rint(clipped * np.float32(1 / LN2))
    t = multiply_add(k, np.float32(0.693359375 - LN2), multiply_add(k, np.float32(-0.693359375), clipped))
    # A Chebyshev fit to (e^t − 1 − t)/t².
    u = t * t
    low = multiply_add(t, np.float32(0.166666667), np.float32(0.500000001))
    middle = multiply_add(t, np.float32(0.00833331084), np.float32(0.0416664649))
    high = multiply_add(t, np.float32(0.000198910645), np.float32(0.00139336492))
    remainder = multiply_add(u, multiply_add(u, multiply_add(u, high, middle), low), t)
    power = np.int32((np.int32(k) + 127) << 23).view(np.float32)
    return where(x < -_MAX_FLOAT32_LOGIT, np.float32(0), multiply_add(power, remainder, power))


@jitable
def _is_usable_total(total: float, are_logits: bool, sum_tolerance: float) -> bool:
    """Return whether a row is valid, and no significant exponential has overflowed or underflowed."""
    is_in_range = (total > 1 / _MAX_LOGIT_TOTAL) & (total < _MAX_LOGIT_TOTAL)
    return is_valid_total(total, sum_tolerance) & (is_in_range | (not are_logits))


@jitable(reorder=True)
def _sum_range(values: np.ndarray, first: int, last: int) -> float:
    total = 0.0
    for start in range(first, last, CHUNK_SIZE):
        partial_sum = 0.0
        for n in get_chunk_range(start, last):
            partial_sum += values[n]
        total += partial_sum
    return total


@jitable
def _fill_weights(values: np.ndarray, are_logits: bool, weights: np.ndarray) -> None:
    if not are_logits:
        for n in range(len(values)):
            weights[n] = where(values[n] >= 0, values[n], np.float32(np.nan))
    elif values.itemsize == 4:
        for n in range(len(values)):
            weights[n] = _compute_float32_exp(np.float32(values[n]))
    else:
        for n in range(len(values)):
            weights[n] = where(values[n] < MIN_SHIFTED_LOGIT, 0.0, exp(np.float64(values[n])))


@jitable
def _compute_weight_log(weight: float) -> float:
    """Return the logarithm of a positive normal float, and otherwise NaN."""
    return where((weight >= SMALLEST_NORMAL) & (weight < np.inf), compute_normal_float_log(weight), np.nan)


@jitable
def _fill_logs(values: np.ndarray, are_logits: bool, logs: np.ndarray) -> None:
    if are_logits:
        for n in range(len(values)):
            logs[n] = values[n]
    else:
        for n in range(len(values)):
            logs[n] = _compute_weight_log(np.float64(values[n]))


@jitable
def _subtract_unfused(a: float, b: float, c: float, d: float) -> float:
    """Return a b − c d, which unlike a fused multiply-add is exactly 0 for equal products."""
    return a * b - c * d


@kernel(reorder=True)
def compute_kl_rows(
    includes_entropy: bool,
    p: np.ndarray,
    p_format: Format,
    q: np.ndarray,
    q_format: Format,
    out: np.ndarray,
    p_gradients: np.ndarray,
    q_gradients: np.ndarray,
) -> bool:
    """Write the KL of the flattened rows to `out`, or with `includes_entropy` the cross-entropy."""
    size, all_valid = len(p) // len(out), True
    tile_height = max(1, _TILE_SIZE // size)
    # In float32 twice as many exponentials fit in a vector.
    weights, logs = np.empty((2, tile_height * size), p.dtype), np.zeros((2, tile_height * size))
    takes_ratio = not (includes_entropy or p_format[0] or q_format[0])
    p_weights, q_weights, p_logs, q_logs = weights[0], weights[1], logs[0], logs[1]
    for top in range(0, len(out), tile_height):
        offset, stop = top * size, min(top + tile_height, len(out))
        blocks = p[offset : stop * size], q[offset : stop * size]
        for side in range(2):
            are_logits = (q_format if side else p_format)[0]
            _fill_weights(blocks[side], are_logits, weights[side])
            if not (takes_ratio or (includes_entropy and side == 0)):
                _fill_logs(blocks[side], are_logits, logs[side])
        for n in range(len(blocks[0]) if takes_ratio else 0):
            p_logs[n] = _compute_weight_log(np.float64(p_weights[n]) / q_weights[n])
        for row in range(top, stop):
            first, last = row * size - offset, (row + 1) * size - offset
            p_total = q_total = term_total = 0.0
            for start in range(first, last, CHUNK_SIZE):
                p_part = q_part = term_part = 0.0
                for n in get_chunk_range(start, last):
                    weight = np.float64(p_weights[n])
                    p_part, q_part = p_part + weight, q_part + q_weights[n]
                    term_part += where(weight < SMALLEST_NORMAL, 0.0, weight * (p_logs[n] - q_logs[n]))
                p_total, q_total, term_total = p_total + p_part, q_total + q_part, term_total + term_part
            p_scale, q_scale, mean = 1.0 / p_total, 1.0 / q_total, term_total / p_total
            value = mean + compute_normal_float_log(q_total / where(includes_entropy, 1.0, p_total))
            out[row] = where(value < 0, 0.0, value)
            all_valid &= _is_usable_total(p_total, *p_format) & _is_usable_total(q_total, *q_format)
            all_valid &= value < np.inf
            outcomes, base = range(np.uint64(first), np.uint64(last)), np.uint64(offset)
            if len(p_gradients):
                for n in outcomes:
                    # An infinite derivative by a probability is replaced by 0.
                    change = p_logs[n] - q_logs[n] - mean
                    change = where(abs(change) < np.inf, change, -value)
                    p_gradients[base + n] = change * (
                        where(p_format[0], np.float64(p_weights[n]), 1.0) * p_scale
                    )
            if len(q_gradients) and q_format[0]:
                for n in outcomes:
                    q_gradients[base + n] = _subtract_unfused(q_weights[n], q_scale, p_weights[n], p_scale)
            elif len(q_gradients):
                for n in outcomes:
                    ratio = where(
                        p_weights[n] < SMALLEST_NORMAL, 0.0, np.float64(p_weights[n]) / q_weights[n]
                    )
                    q_gradients[base + n] = q_scale - ratio * p_scale
    return all_valid


@kernel
def compute_class_losses(
    logits: np.ndarray, classes: np.ndarray, factor: float, out: np.ndarray, gradients: np.ndarray
) -> bool:
    """Write −ln of the probability of each row's class to `out`, and its gradient times `factor`."""
    size, all_valid = len(logits) // len(out), True
    tile_height = max(1, _TILE_SIZE // size)
    weights = np.empty(tile_height * size, logits.dtype)
    for top in range(0, len(out), tile_height):
        offset, stop = top * size, min(top + tile_height, len(out))
        _fill_weights(logits[offset : stop * size], True, weights)
        for row in range(top, stop):
            first = row * size - offset
            total, index = _sum_range(weights, first, first + size), first + classes[row]
            all_valid &= _is_usable_total(total, True, np.inf)
            # Near a probability of 1 the rounding error of the exponential cancels in the ratio.
            probability = weights[index] / total
            is_likely = probability > 0.5
            log_term = compute_normal_float_log(where(is_likely, 1.0 / probability, total))
            out[row] = log_term - where(is_likely, 0.0, np.float64(logits[offset + index]))
            if len(gradients):
                scale, base = factor / total, np.uint64(offset)
                for n in range(np.uint64(first), np.uint64(first + size)):
                    gradients[base + n] = weights[n] * scale
                gradients[offset + index] = (probability - 1.0) * factor
    return all_valid


@jitable(reorder=True)
def _backpropagate_normalization(
    derivatives: np.ndarray,
    probabilities: np.ndarray,
    first: int,
    scale: float,
    are_logits: bool,
    out: np.ndarray,
) -> None:
    """Convert one row's derivatives by probabilities, from index `first`, to those by weights or logits."""
    mean, base = 0.0, np.uint64(first)
    for k in range(np.uint64(len(out))):
        mean += probabilities[base + k] * derivatives[base + k]
    for k in range(np.uint64(len(out))):
        factor = where(are_logits, probabilities[base + k], scale) * (1 / UNIT)
        out[k] = (derivatives[base + k] - mean * (1 / UNIT)) * factor


@kernel
def compute_js_rows(
    p: np.ndarray,
    p_format: Format,
    q: np.ndarray,
    q_format: Format,
    out: np.ndarray,
    p_gradients: np.ndarray,
    q_gradients: np.ndarray,
) -> bool:
    """Write the Jensen-Shannon divergence of the flattened rows to `out`."""
    size, all_valid = len(p) // len(out), True
    tile_height = max(1, _TILE_SIZE // size)
    tiles, scales = np.empty((5, tile_height * size)), np.empty((2, tile_height))
    weights = np.empty(tile_height * size, p.dtype)
    p_tile, q_tile, p_derivatives, q_derivatives, terms = tiles[0], tiles[1], tiles[2], tiles[3], tiles[4]
    for top in range(0, len(out), tile_height):
        height = min(tile_height, len(out) - top)
        for side in range(2):
            (are_logits, sum_tolerance), tile = q_format if side else p_format, tiles[side]
            _fill_weights((q if side else p)[top * size : (top + height) * size], are_logits, weights)
            for row in range(height):
                total = _sum_range(weights, row * size, (row + 1) * size)
                all_valid &= _is_usable_total(total, are_logits, sum_tolerance)
                scales[side, row] = scale = UNIT / total
                for n in range(np.uint64(row * size), np.uint64((row + 1) * size)):
                    tile[n] = weights[n] * scale
        for n in range(height * size):
            x, y = p_tile[n], q_tile[n]
            terms[n] = _compute_js_term(create_outcome(x, y, x - y, 0.0, True), 0.0)[0]
            # An infinite derivative is replaced by a placeholder.
            mixture = 0.5 * (x + y)
            absent_log = where(mixture > 0, 0.0, LN2)
            p_derivatives[n] = 0.5 * where(x > 0, compute_normal_float_log(x / mixture), absent_log)
            q_derivatives[n] = 0.5 * where(y > 0, compute_normal_float_log(y / mixture), absent_log)
        for row in range(height):
            value = _finalize_js(_sum_range(terms, row * size, (row + 1) * size), 1.0, UNIT)
            out[top + row] = where(value < 0, 0.0, value)
            all_valid &= value < np.inf
            for side in range(2):
                gradients = (q_gradients if side else p_gradients)[
                    (top + row) * size : (top + row + 1) * size
                ]
                are_logits = (q_format if side else p_format)[0]
                _backpropagate_normalization(
                    tiles[2 + side], tiles[side], row * size, scales[side, row], are_logits, gradients
                )
    return all_valid
