"""Tiles of a `FactoredMeasure` between dense or sparse probability vectors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.all_pairs.kernels import factored_measures
from howfar.all_pairs.kernels.factored_measures import FactoredMeasure
from howfar.all_pairs.kernels.factored_sums import (
    CHUNK_SIZE,
    LANE_COUNT,
    NARROW_CHUNK_SIZE,
    TileOperand,
    create_dense_kernel,
    create_feature_kernel,
    create_finalize_kernel,
    create_narrow_kernel,
    create_sparse_kernel,
)
from howfar.distributions.categorical.weights import WeightRows
from howfar.runtime.threads import map_blocks

TileFiller = Callable[[slice, slice, np.ndarray], bool]
"""Fills a contiguous array with these rows and columns. Returns whether it left a NaN to recompute."""
RowFeatures = tuple[np.ndarray, np.ndarray]
"""The features, of shape (feature_count, entry_count), and each row's sum of row terms."""

MAX_RELATIVE_ERROR = 1e-10

_PRODUCT_TERMS = (factored_measures.multiply_features, factored_measures.multiply_feature_pairs)
_ENTRY_BATCH_SIZE = 1 << 15
# In the narrow kernel, each pair of rows costs about this many additional terms.
_NARROW_PAIR_COST = 16
# A matrix product adds at most about this many terms sequentially before it adds them to the total.
_BLAS_CHUNK_SIZE = 512


def _should_use_blas(measure: FactoredMeasure, outcome_count: int) -> bool:
    # For short rows the kernel is faster, since it finalizes the sums in registers.
    is_product = measure.term in _PRODUCT_TERMS and measure.merge is factored_measures.add_terms
    return is_product and outcome_count > CHUNK_SIZE


def estimate_dense_pair_ns(measure: FactoredMeasure, outcome_count: int) -> float:
    """Return the approximate time for one entry of a dense tile, in nanoseconds."""
    return 1 + outcome_count * (0.05 if measure.term in _PRODUCT_TERMS else 0.4)


def _compute_cancellation_threshold(measure: FactoredMeasure, addition_count: Any, outcome_count: int) -> Any:
    """Return the magnitude below which the error of a result may exceed `MAX_RELATIVE_ERROR`.

    Each sequential addition may round the sum, and each term carries the rounding of its logarithms.
    """
    term_roundings = (8 + 4 * math.log(outcome_count)) * max(1.0, *measure.exponents)
    return (addition_count + term_roundings) * 2.0**-53 / MAX_RELATIVE_ERROR


def _compute_features(
    measure: FactoredMeasure,
    operand_index: int,
    weights: np.ndarray,
    starts: np.ndarray,
    sum_tolerance: float,
    dtype: Any = np.float64,
) -> RowFeatures:
    """Return the features of p (operand 0) or q (operand 1), from dense rows or flat sparse entries."""
    extract_features = (measure.extract_p, measure.extract_q)[operand_index]
    fill_features = create_feature_kernel(extract_features, measure.feature_count)
    exponent, row_count = measure.exponents[operand_index], len(starts) - 1
    features, row_sums = np.empty((measure.feature_count, weights.size), dtype), np.empty(row_count)
    step = -(-_ENTRY_BATCH_SIZE * row_count // weights.size)

    def fill_block(block_start: int, block_stop: int) -> None:
        for start in range(block_start, block_stop, step):
            stop = min(start + step, block_stop)
            batch = weights[start:stop] if weights.ndim == 2 else weights[starts[start] : starts[stop]]
            batch = np.ascontiguousarray(batch, np.float64).ravel()
            fill_features(
                batch, starts[start : stop + 1], sum_tolerance, exponent, features, row_sums[start:stop]
            )

    map_blocks(fill_block, row_count, 2 * weights.size / row_count)
    return features, row_sums


def compute_dense_features(
    measure: FactoredMeasure, operand_index: int, rows: WeightRows, dtype: Any = np.float64
) -> RowFeatures:
    """Return the features of dense rows. A row that the factored form cannot handle has a NaN sum."""
    starts = np.arange(0, rows.values.size + 1, rows.values.shape[1])
    features, row_sums = _compute_features(
        measure, operand_index, rows.values, starts, rows.sum_tolerance, dtype
    )
    if rows.has_underflow:
        row_sums[((rows.values == 0) & (np.asarray(rows.logits) > -np.inf)).any(axis=1)] = np.nan
    return features, row_sums


def select_tile_kernel(measure: FactoredMeasure, outcome_count: int, is_narrow: bool) -> tuple[Any, float]:
    """Return the kernel for a dense tile, and its cancellation threshold."""
    create_kernel, chunk_size = (
        (create_narrow_kernel, NARROW_CHUNK_SIZE) if is_narrow else (create_dense_kernel, CHUNK_SIZE)
    )
    addition_count = min(outcome_count, chunk_size) + outcome_count // chunk_size
    threshold = _compute_cancellation_threshold(measure, addition_count, outcome_count)
    return create_kernel(measure.term, measure.merge, measure.finalize, measure.feature_count), threshold


def fill_with_kernel(
    measure: FactoredMeasure, p: TileOperand, q: TileOperand, outcome_count: int, out: np.ndarray
) -> bool:
    """Fill a tile from dense features, and return whether it has any NaN."""
    is_transposed = out.shape[1] < min(LANE_COUNT, len(out))
    width = out.shape[not is_transposed]
    is_narrow = (outcome_count + _NARROW_PAIR_COST) * width < outcome_count * LANE_COUNT
    fill_tile, threshold = select_tile_kernel(measure, outcome_count, is_narrow)
    if not is_transposed:
        return fill_tile(p, q, threshold, measure.constant, out)
    # Few columns would leave most lanes idle, and every term is symmetric in its two features.
    transposed = np.empty(out.shape[::-1])
    has_nan = fill_tile(q, p, threshold, measure.constant, transposed)
    out[...] = transposed.T
    return has_nan


def create_dense_filler(
    measure: FactoredMeasure, p: WeightRows, q: WeightRows, fallback: TileFiller
) -> TileFiller:
    """Return a filler that tries the factored form, then its series form, then `fallback`.

    If most entries of a tile cancel, recomputing the tile is faster than selecting those entries.
    """
    fillers = [_create_factored_filler(measure, p, q)]
    if (series_form := measure.series_form) and p.is_exact and q.is_exact:
        get_series_filler = functools.cache(lambda: _create_factored_filler(series_form, p, q))
        fillers.append(lambda *arguments: get_series_filler()(*arguments))

    def fill_tile(rows: slice, columns: slice, out: np.ndarray) -> bool:
        for filler in fillers:
            has_nan = filler(rows, columns, out)
            if not has_nan or np.isnan(out[::7, ::8]).mean() < 0.5:
                return has_nan
        return fallback(rows, columns, out)

    return fill_tile


def _create_factored_filler(measure: FactoredMeasure, p: WeightRows, q: WeightRows) -> TileFiller:
    outcome_count = p.values.shape[1]
    p_features, p_sums = compute_dense_features(measure, 0, p)
    is_shared = q is p and measure.extract_p is measure.extract_q and len(set(measure.exponents)) == 1
    q_features, q_sums = (p_features, p_sums) if is_shared else compute_dense_features(measure, 1, q)
    if not _should_use_blas(measure, outcome_count):
        return lambda rows, columns, out: fill_with_kernel(
            measure, (p_features, p_sums, rows.start), (q_features, q_sums, columns.start), outcome_count, out
        )
    shape = measure.feature_count, -1, outcome_count
    p_features, q_features = p_features.reshape(shape), q_features.reshape(shape)
    addition_count = min(outcome_count, _BLAS_CHUNK_SIZE) + outcome_count // 128
    thresholds = np.full(len(p_sums), _compute_cancellation_threshold(measure, addition_count, outcome_count))
    finalize_tile = create_finalize_kernel(measure.finalize)

    # The features of a row with a NaN sum are arbitrary.
    @np.errstate(all="ignore")
    def fill_tile(rows: slice, columns: slice, out: np.ndarray) -> bool:
        np.matmul(p_features[0, rows], q_features[0, columns].T, out=out)
        if measure.feature_count == 2:
            out += p_features[1, rows] @ q_features[1, columns].T
        return finalize_tile(out, p_sums[rows], q_sums[columns], thresholds[rows], measure.constant)

    return fill_tile


def create_sparse_filler(measure: FactoredMeasure, p: Any, q: Any) -> TileFiller:
    """Return the filler for canonical CSR matrices. Its time is proportional to the shared outcomes."""
    p_features, p_sums = _compute_features(measure, 0, p.data, p.indptr.astype(np.int64), math.inf)
    q_features, q_sums = _compute_features(measure, 1, q.data, q.indptr.astype(np.int64), math.inf)
    order = type(q)((np.arange(q.nnz), q.indices, q.indptr), shape=q.shape).tocsc()
    p_by_row = p.indptr, p.indices, p_features
    q_by_outcome = order.indptr, order.indices, q_features.take(order.data, axis=1)
    p_sizes, q_sizes = np.diff(p.indptr), np.diff(q.indptr)
    thresholds = _compute_cancellation_threshold(measure, p_sizes, p.shape[1])
    count_shared = create_sparse_kernel(factored_measures.count_outcome, factored_measures.add_terms, 1)
    sum_terms = create_sparse_kernel(measure.term, measure.merge, measure.feature_count)
    finalize_tile = create_finalize_kernel(measure.finalize)

    def fill_tile(rows: slice, columns: slice, out: np.ndarray) -> bool:
        arguments = p_by_row, rows.start, q_by_outcome, columns.start, out
        if any(measure.requires_support):
            count_shared(*arguments)
            is_infinite = out < p_sizes[rows, None]
            if measure.requires_support[1]:
                is_infinite |= out < q_sizes[columns]
            if is_infinite.all():
                out.fill(np.inf)
                return False
        sum_terms(*arguments)
        has_nan = finalize_tile(out, p_sums[rows], q_sums[columns], thresholds[rows], measure.constant)
        if any(measure.requires_support):
            np.copyto(out, np.inf, where=is_infinite)
        return has_nan

    return fill_tile
