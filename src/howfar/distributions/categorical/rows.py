"""A measure between pairs of rows, each pair by the fastest method that is accurate for it."""

import math
from collections.abc import Callable

import numpy as np

from howfar.distributions.categorical.kernels.row_reductions import (
    MAX_SHORT_ROW_LENGTH,
    create_long_row_kernel,
    create_short_row_kernel,
)
from howfar.distributions.categorical.kernels.vector_measures import (
    CHERNOFF,
    MAX_LOG_RATIO,
    NEGATIVE_LOG_SUPPORT_MASS,
    VectorMeasure,
)
from howfar.distributions.categorical.weights import SUM_TOLERANCE, WeightRows, add_low_parts
from howfar.runtime.threads import map_blocks

RowIndex = np.ndarray | None

_NS_PER_OUTCOME = 3.0
_EXTENDED_PRECISION_BATCH_SIZE = 1 << 15
_MAX_TRANSPOSED_ROW_LENGTH = 1024


def compute_small_batch(measure: VectorMeasure, p: np.ndarray, q: np.ndarray) -> float | np.ndarray | None:
    """Run one kernel on bare vectors or rows of one shape and dtype; None if any row is left unresolved."""
    low_precision, is_single_pair = measure.low_precision_threshold < math.inf, p.ndim == 1
    if is_single_pair:
        p, q = p[None], q[None]
    out, assume_normalized = np.empty(len(p)), low_precision and p.itemsize == 8
    create_kernel = create_short_row_kernel if p.shape[1] <= MAX_SHORT_ROW_LENGTH else create_long_row_kernel
    reduce_rows = create_kernel(measure, low_precision)
    reduce_rows(p, None, None, SUM_TOLERANCE, q, None, None, SUM_TOLERANCE, assume_normalized, 0.0, out)
    if is_single_pair:
        value = out.item()
        return None if math.isnan(value) else value
    return None if math.isnan(out.dot(out)) else out


def compute_row_pairs(
    measure: VectorMeasure,
    p: WeightRows,
    p_index: RowIndex,
    q: WeightRows,
    q_index: RowIndex,
    power: float,
    validate_inputs: Callable[[], None],
) -> np.ndarray:
    """Return the measure between row `p_index[i]` of p and row `q_index[i]` of q, for each i.

    Without an index, rows are read in order, or a single row is broadcast. The kernels give NaN for
    an invalid row, and only then is `validate_inputs` called, to raise.
    """
    outcome_count = p.values.shape[1]
    pair_count = len(p_index) if p_index is not None else max(len(p.values), len(q.values))
    if outcome_count <= MAX_SHORT_ROW_LENGTH or (
        outcome_count <= _MAX_TRANSPOSED_ROW_LENGTH
        and pair_count > 1
        and all(len(rows.values) == 1 or rows.values.flags.f_contiguous for rows in (p, q))
    ):
        create_kernel = create_short_row_kernel
    else:
        create_kernel, p, q = create_long_row_kernel, _make_contiguous(p), _make_contiguous(q)
    assume_normalized = (
        p.sum_tolerance + q.sum_tolerance < math.inf and p.values.itemsize == q.values.itemsize == 8
    )
    out = np.empty(pair_count)

    def fill_block(start: int, stop: int) -> bool:
        """Return whether the low-precision kernel resolved every pair of the block."""
        values = out[start:stop]
        if measure.low_precision_threshold < math.inf:
            operands = *_slice_operand(p, p_index, start, stop), *_slice_operand(q, q_index, start, stop)
            create_kernel(measure, True)(*operands, assume_normalized, power, values)
            (unresolved,) = np.isnan(values).nonzero()
        else:
            unresolved = np.arange(stop - start)
        if len(unresolved):
            p_full, p_rows = _select_with_low_parts(p, p_index, start + unresolved)
            q_full, q_rows = _select_with_low_parts(q, q_index, start + unresolved)
            # With low parts for every input, one compilation serves weights, logits and priors.
            no_low_parts, recomputed = np.zeros((1, outcome_count)), np.empty(len(unresolved))
            p_low, q_low = (no_low_parts if each.low is None else each.low for each in (p_full, q_full))
            p_operand = p_full.values, p_low, p_rows, p_full.sum_tolerance
            q_operand = q_full.values, q_low, q_rows, q_full.sum_tolerance
            create_kernel(measure, False)(*p_operand, *q_operand, False, power, recomputed)
            values[unresolved] = recomputed
        return not len(unresolved)

    has_underflow = p.has_underflow or q.has_underflow
    if all(map_blocks(fill_block, pair_count, _NS_PER_OUTCOME * outcome_count)) and not has_underflow:
        return out
    (unresolved,) = _find_unresolved(measure, out, has_underflow).nonzero()
    if len(unresolved):
        from howfar.distributions.categorical.extended_precision import compute_in_extended_precision

        validate_inputs()
        step = -(-_EXTENDED_PRECISION_BATCH_SIZE // outcome_count)
        for start in range(0, len(unresolved), step):
            batch = unresolved[start : start + step]
            operands = *_select_with_low_parts(p, p_index, batch), *_select_with_low_parts(q, q_index, batch)
            out[batch] = compute_in_extended_precision(measure, *operands, power)
    return out


def _find_unresolved(measure: VectorMeasure, values: np.ndarray, has_underflow: bool) -> np.ndarray:
    if not has_underflow:
        return np.isnan(values)
    # The kernels treated underflowed weights as 0, which is negligible only in a sum of moderate size.
    if measure in (CHERNOFF, MAX_LOG_RATIO, NEGATIVE_LOG_SUPPORT_MASS):
        return np.ones(len(values), dtype=bool)
    return ~((values > 1e-100) & (values < 200))


def _slice_operand(
    rows: WeightRows, index: RowIndex, start: int, stop: int
) -> tuple[np.ndarray, None, RowIndex, float]:
    if index is not None:
        return rows.values, None, index[start:stop], rows.sum_tolerance
    return rows.values if len(rows.values) == 1 else rows.values[start:stop], None, None, rows.sum_tolerance


def _select_with_low_parts(
    rows: WeightRows, index: RowIndex, pairs: np.ndarray
) -> tuple[WeightRows, np.ndarray]:
    return add_low_parts(rows, np.minimum(pairs, len(rows.values) - 1) if index is None else index[pairs])


def _make_contiguous(rows: WeightRows) -> WeightRows:
    if rows.values.flags.c_contiguous:
        return rows
    copy = np.empty(rows.values.shape, rows.values.dtype)
    map_blocks(
        lambda start, stop: np.copyto(copy[start:stop], rows.values[start:stop]),
        len(copy),
        2.0 * copy.shape[1],
    )
    return rows._replace(values=copy)
