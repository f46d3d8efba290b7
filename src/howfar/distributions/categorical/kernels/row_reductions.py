"""Any measure between rows of weights, in three passes: totals, correction, terms.

Normalizing first would lose the digits of p − q. It is therefore computed as (p Q − q P)/(P Q) from
the weights and their rounded totals, and corrected by its own sum, which should be 0.

The low-precision kernel skips the correction, and also the totals if both are assumed to be 1. It
keeps a result only if that is large relative to the rounding error.

`p` and `q` have shape (row_count, outcome_count). A weight may have a low part, the remainder of
its rounding to a float; one row of zeros stands for none. An index selects the row for each result; without
one the rows are read in order, or a single row is broadcast. A row that is invalid or beyond this method's
accuracy gives NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.distributions.categorical.kernels.vector_measures import VectorMeasure
from howfar.numerics.compensated import add_with_error, subtract_products
from howfar.numerics.elementary import log1p, where
from howfar.numerics.outcomes import DOMINANT_THRESHOLD, UNIT, create_outcome
from howfar.runtime.intrinsics import allocate_on_stack
from howfar.runtime.jit import jitable, kernel
from howfar.runtime.prefetch import prefetch_elements

OptionalArray = np.ndarray | None
Scales = tuple[float, float, float, float]
OutcomeWeights = tuple[float, float, float, float]

MAX_SHORT_ROW_LENGTH = 48
"""Rows up to this long are vectorized across rows; longer ones along the row."""

_LANE_COUNT = 64
CHUNK_SIZE = 1024
_ASSUMED_TOTAL_TOLERANCE = 4e-14
# Totals in this range keep every scaled weight, and every product of two, a normal float.
_MAX_TOTAL = 2.0**200


@jitable
def _get_row_index(index: OptionalArray, result_index: int, row_count: int) -> int:
    if index is None:
        return result_index * (row_count > 1)
    return index[result_index]


@jitable
def _get_low_part(low: OptionalArray, row: int, column: int) -> float:
    if low is None:
        return -0.0
    return low[row * (len(low) > 1), column]


@jitable
def _mask_negative(weight: Any) -> float:
    return where(weight >= 0, np.float64(weight), np.nan)


@jitable
def is_valid_total(total: float, sum_tolerance: float) -> bool:
    """Return whether a row total is within `sum_tolerance` of 1 and safe to scale."""
    return (abs(total - 1.0) <= sum_tolerance) & (total > 1 / _MAX_TOTAL) & (total < _MAX_TOTAL)


@jitable
def _compute_scales(p_total: float, q_total: float) -> Scales:
    return UNIT / p_total, UNIT / q_total, UNIT * p_total, UNIT * q_total


def _create_pass_functions(measure: VectorMeasure, low_precision: bool) -> tuple[Callable[..., Any], ...]:
    """Return the per-outcome functions of the second and third pass, and the finalizer of each."""
    term, finalize = measure.term, measure.finalize
    uses_differences, reduces_by_max = measure.uses_differences, measure.reduces_by_max
    min_first_sum = measure.low_precision_threshold * UNIT

    @jitable
    def normalize_weights(weights: OutcomeWeights, scales: Scales) -> tuple[float, float, float]:
        p, p_low, q, q_low = weights
        p_scale, q_scale, p_total, q_total = scales
        difference = subtract_products(p, q_total, q, p_total) + (p_low * q_total - q_low * p_total)
        return p * p_scale, q * q_scale, difference * ((p_scale / UNIT) * (q_scale / UNIT))

    @jitable
    def compute_correction_term(weights: OutcomeWeights, scales: Scales) -> float:
        _, q, difference = normalize_weights(weights, scales)
        return difference if uses_differences else where(q > DOMINANT_THRESHOLD, 0.0, q)

    @jitable
    def compute_correction(correction_sum: float) -> float:
        return correction_sum / UNIT if uses_differences else log1p(-correction_sum / UNIT)

    @jitable
    def compute_terms(
        weights: OutcomeWeights, scales: Scales, correction: float, power: float
    ) -> tuple[float, ...]:
        """Return the two terms of the measure, and two whose sums verify their accuracy."""
        p, q, difference = normalize_weights(weights, scales)
        if low_precision:
            outcome = create_outcome(p, q, p - q, 0.0, True)
            return (*term(outcome, power), _mask_negative(p), _mask_negative(q))
        difference -= q * correction
        return (*term(create_outcome(p, q, difference, correction, False), power), abs(difference), 0.0)

    @jitable
    def accumulate_term(accumulator: float, value: float) -> float:
        if reduces_by_max:
            return where(value > accumulator, value, accumulator)
        return _add_reassociable(accumulator, value)

    @jitable
    def finalize_row(sums: tuple[float, float, float, float], correction: float) -> float:
        first, second, third, fourth = sums
        value = finalize(first, second, UNIT)
        if low_precision:
            is_normalized = abs(third - UNIT) + abs(fourth - UNIT) < _ASSUMED_TOTAL_TOLERANCE * UNIT
            # A huge value may come from products that underflowed.
            is_accurate = is_normalized & (first > min_first_sum) & ((value < 500) | (first == np.inf))
        else:
            # Nearly all of the raw differences may have been the rounding of the totals.
            has_cancellation = uses_differences & (abs(correction) * UNIT > 100.0 * third)
            is_accurate = (second < np.inf) & (not has_cancellation)
        return where(is_accurate, value, np.nan)

    return compute_correction_term, compute_correction, compute_terms, accumulate_term, finalize_row


@jitable(reorder=True)
def _add_reassociable(left: float, right: float) -> float:
    return left + right


@jitable
def _add_compensated(total: float, error: float, partial_sum: float) -> tuple[float, float]:
    total, rounding_error = add_with_error(total, partial_sum)
    return total, where(abs(total) < np.inf, error + rounding_error, 0.0)


@jitable
def get_chunk_range(start: int, stop: int) -> range:
    """Return the indices of one chunk. They are unsigned, so indexing need not test for negative ones."""
    return range(np.uint64(start), np.uint64(min(start + CHUNK_SIZE, stop)))


@jitable
def _load_weights(
    p: np.ndarray,
    p_low: OptionalArray,
    i: int,
    q: np.ndarray,
    q_low: OptionalArray,
    j: int,
    k: int,
    reads_q: bool,
) -> OutcomeWeights:
    p_weight = np.float64(p[i, k])
    q_weight = np.float64(q[j, k]) if reads_q else p_weight
    return p_weight, _get_low_part(p_low, i, k), q_weight, _get_low_part(q_low, j, k)


@functools.cache
def create_long_row_kernel(measure: VectorMeasure, low_precision: bool) -> Callable[..., None]:
    """Return the kernel for long rows. It sums chunks, and adds their sums with compensation."""
    compute_correction_term, compute_correction, compute_terms, accumulate_term, finalize_row = (
        _create_pass_functions(measure, low_precision)
    )
    reads_q, reduces_by_max = measure.reads_q, measure.reduces_by_max

    @kernel(reorder=True)
    def reduce_rows(
        p: np.ndarray,
        p_low: OptionalArray,
        p_index: OptionalArray,
        p_sum_tolerance: float,
        q: np.ndarray,
        q_low: OptionalArray,
        q_index: OptionalArray,
        q_sum_tolerance: float,
        assume_normalized: bool,
        power: float,
        out: np.ndarray,
    ) -> None:
        outcome_count = p.shape[1]
        for result_index in range(len(out)):
            i = _get_row_index(p_index, result_index, len(p))
            j = _get_row_index(q_index, result_index, len(q))
            p_total = q_total = 1.0 if assume_normalized else 0.0
            p_error = q_error = 0.0
            for start in range(0, 0 if assume_normalized else outcome_count, CHUNK_SIZE):
                p_part = q_part = 0.0
                for k in get_chunk_range(start, outcome_count):
                    p_part += _mask_negative(p[i, k])
                    q_part += _mask_negative(q[j, k]) if reads_q else 0.0
                p_total, p_error = _add_compensated(p_total, p_error, p_part)
                q_total, q_error = _add_compensated(q_total, q_error, q_part)
            p_total += p_error
            q_total = q_total + q_error if reads_q else p_total
            scales = _compute_scales(p_total, q_total)

            correction_sum = error = 0.0
            for start in range(0, 0 if low_precision else outcome_count, CHUNK_SIZE):
                partial_sum = 0.0
                for k in get_chunk_range(start, outcome_count):
                    weights = _load_weights(p, p_low, i, q, q_low, j, k, reads_q)
                    partial_sum += compute_correction_term(weights, scales)
                correction_sum, error = _add_compensated(correction_sum, error, partial_sum)
            correction = 0.0 if low_precision else compute_correction(correction_sum + error)

            first = second = third = fourth = first_error = second_error = 0.0
            for start in range(0, outcome_count, CHUNK_SIZE):
                first_part = second_part = third_part = fourth_part = 0.0
                for k in get_chunk_range(start, outcome_count):
                    weights = _load_weights(p, p_low, i, q, q_low, j, k, reads_q)
                    values = compute_terms(weights, scales, correction, power)
                    first_part = accumulate_term(first_part, values[0])
                    second_part += values[1]
                    third_part += values[2]
                    fourth_part += values[3] if reads_q else 0.0
                if reduces_by_max:
                    first = accumulate_term(first, first_part)
                else:
                    first, first_error = _add_compensated(first, first_error, first_part)
                second, second_error = _add_compensated(second, second_error, second_part)
                third += third_part
                fourth += fourth_part
            sums = first + first_error, second + second_error, third, fourth if reads_q else third
            is_valid = is_valid_total(p_total, p_sum_tolerance) & is_valid_total(q_total, q_sum_tolerance)
            out[result_index] = where(is_valid, finalize_row(sums, correction), np.nan)

    return reduce_rows


@jitable
def _transpose_tile(
    rows: OptionalArray, row_count: int, index: OptionalArray, start: int, width: int, tile: np.ndarray
) -> None:
    if rows is not None:
        # The tile is already 0 where a single row of zeros stands for all low parts.
        for k in range(rows.shape[1] * (len(rows) == row_count)):
            for lane in range(width):
                row = _get_row_index(index, start + lane, len(rows))
                tile[np.uint64(k * _LANE_COUNT + lane)] = rows[np.uint64(row), k]


@functools.cache
def create_short_row_kernel(measure: VectorMeasure, low_precision: bool) -> Callable[..., None]:
    """Return the kernel for short rows. It transposes a tile of rows, one to each SIMD lane."""
    compute_correction_term, compute_correction, compute_terms, accumulate_term, finalize_row = (
        _create_pass_functions(measure, low_precision)
    )
    reads_q, uses_differences = measure.reads_q, measure.uses_differences

    @kernel
    def reduce_rows(
        p: np.ndarray,
        p_low: OptionalArray,
        p_index: OptionalArray,
        p_sum_tolerance: float,
        q: np.ndarray,
        q_low: OptionalArray,
        q_index: OptionalArray,
        q_sum_tolerance: float,
        assume_normalized: bool,
        power: float,
        out: np.ndarray,
    ) -> None:
        outcome_count = p.shape[1]
        p_tile = np.empty(outcome_count * _LANE_COUNT)
        q_tile = np.empty(outcome_count * _LANE_COUNT) if reads_q else p_tile
        p_low_tile = p_tile if low_precision else np.zeros(outcome_count * _LANE_COUNT)
        q_low_tile = p_tile if low_precision else np.zeros(outcome_count * _LANE_COUNT)
        p_total, q_total = allocate_on_stack(_LANE_COUNT), allocate_on_stack(_LANE_COUNT)
        p_scale, q_scale = allocate_on_stack(_LANE_COUNT), allocate_on_stack(_LANE_COUNT)
        first, second = allocate_on_stack(_LANE_COUNT), allocate_on_stack(_LANE_COUNT)
        third, fourth = allocate_on_stack(_LANE_COUNT), allocate_on_stack(_LANE_COUNT)
        correction = allocate_on_stack(_LANE_COUNT)
        for start in range(0, len(out), _LANE_COUNT):
            width = min(_LANE_COUNT, len(out) - start)
            _transpose_tile(p, len(p), p_index, start, width, p_tile)
            _transpose_tile(p_low, len(p), p_index, start, width, p_low_tile)
            if reads_q:
                _transpose_tile(q, len(q), q_index, start, width, q_tile)
                _transpose_tile(q_low, len(q), q_index, start, width, q_low_tile)
            for lane in range(width):
                p_total[lane] = q_total[lane] = 1.0 if assume_normalized else 0.0
                correction[lane] = first[lane] = second[lane] = third[lane] = fourth[lane] = 0.0

            for k in range(0 if assume_normalized else outcome_count):
                for lane in range(width):
                    p_total[lane] += _mask_negative(p_tile[k * _LANE_COUNT + lane])
                    q_total[lane] += _mask_negative(q_tile[k * _LANE_COUNT + lane])
            for lane in range(width):
                scales = _compute_scales(p_total[lane], q_total[lane])
                p_scale[lane], q_scale[lane], p_total[lane], q_total[lane] = scales

            if not low_precision:
                for k in range(outcome_count):
                    for lane in range(width):
                        offset = k * _LANE_COUNT + lane
                        scales = p_scale[lane], q_scale[lane], p_total[lane], q_total[lane]
                        weights = p_tile[offset], p_low_tile[offset], q_tile[offset], q_low_tile[offset]
                        correction[lane] += compute_correction_term(weights, scales)
                for lane in range(width):
                    correction[lane] = compute_correction(correction[lane])

            for k in range(outcome_count):
                if low_precision:
                    prefetch_elements(p, start + _LANE_COUNT, k * _LANE_COUNT, _LANE_COUNT)
                if low_precision and reads_q:
                    prefetch_elements(q, start + _LANE_COUNT, k * _LANE_COUNT, _LANE_COUNT)
                for lane in range(width):
                    offset = k * _LANE_COUNT + lane
                    scales = p_scale[lane], q_scale[lane], p_total[lane], q_total[lane]
                    weights = p_tile[offset], p_low_tile[offset], q_tile[offset], q_low_tile[offset]
                    values = compute_terms(weights, scales, correction[lane], power)
                    first[lane] = accumulate_term(first[lane], values[0])
                    third[lane] += values[2]
                    if uses_differences:
                        second[lane] += values[1]
                    if low_precision and reads_q:
                        fourth[lane] += values[3]
            for lane in range(width):
                sums = first[lane], second[lane], third[lane], fourth[lane] if reads_q else third[lane]
                is_valid = is_valid_total(p_total[lane] / UNIT, p_sum_tolerance)
                is_valid &= is_valid_total(q_total[lane] / UNIT, q_sum_tolerance)
                out[np.uint64(start + lane)] = where(is_valid, finalize_row(sums, correction[lane]), np.nan)

    return reduce_rows
