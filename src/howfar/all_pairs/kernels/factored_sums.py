"""The kernels that evaluate a `FactoredMeasure` on one tile of the matrix.

Features have the shape (feature_count, entry_count). Row i holds the entries from `starts[i]` to
`starts[i + 1]`, so that dense and sparse rows have the same layout.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.all_pairs.kernels.factored_measures import MIN_PROBABILITY, RowEntry
from howfar.numerics.compensated import add_with_error, multiply_with_error
from howfar.numerics.elementary import where
from howfar.runtime.intrinsics import allocate_on_stack
from howfar.runtime.jit import jitable, kernel

CHUNK_SIZE = 32
"""Dense sums run over this many outcomes at a time, which limits their rounding error."""
NARROW_CHUNK_SIZE = 256

LANE_COUNT = 64

TileOperand = tuple[np.ndarray, np.ndarray, int]

_SCRATCH_SIZE = 2 * CHUNK_SIZE * LANE_COUNT
_SUM_BATCH_SIZE = 1024


@jitable
def _get_unsigned_range(start: int, stop: int) -> range:
    # Unsigned, so that indexing need not test for negative indices.
    return range(np.uint64(start), np.uint64(stop))


@jitable(reorder=True)
def _sum_range(values: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for k in _get_unsigned_range(start, stop):
        total += values[k]
    return total


@jitable
def _sum_compensated(values: np.ndarray, start: int, stop: int) -> float:
    total = error = 0.0
    for first in range(start, stop, _SUM_BATCH_SIZE):
        partial_sum = _sum_range(values, first, min(first + _SUM_BATCH_SIZE, stop))
        total, rounding_error = add_with_error(total, partial_sum)
        error += rounding_error
    return total + error


@functools.cache
def create_feature_kernel(extract_features: Callable[..., Any], feature_count: int) -> Callable[..., None]:
    """Return the kernel that fills `out` with features and `row_sums` with each row's summed row terms.

    `weights` holds only these rows, and each must sum to within `sum_tolerance` of 1. A row that is
    invalid, or has a probability below `MIN_PROBABILITY`, gets NaN in `row_sums`.
    """

    @kernel
    def fill_features(
        weights: np.ndarray,
        starts: np.ndarray,
        sum_tolerance: float,
        exponent: float,
        out: np.ndarray,
        row_sums: np.ndarray,
    ) -> None:
        scratch, offset = np.empty(len(weights)), starts[0]
        for i in range(len(row_sums)):
            start, stop = starts[i] - offset, starts[i + 1] - offset
            total = _sum_compensated(weights, start, stop)
            is_in_range = (total > MIN_PROBABILITY) & (total < 1 / MIN_PROBABILITY)
            is_usable = (abs(total - 1) <= sum_tolerance) & is_in_range
            scale = where(is_usable, 1.0 / total, np.nan)
            for k in _get_unsigned_range(start, stop):
                scratch[k] = scale
        first, second = out[0, offset:], out[feature_count - 1, offset:]
        for k in range(len(weights)):
            probability, low = multiply_with_error(weights[k], scratch[k])
            value, other, term = extract_features(RowEntry(probability, low, exponent))
            first[k] = where(probability == probability, value, np.nan)
            if feature_count == 2:
                second[k] = other
            is_zero = (probability == weights[k]) & (probability == 0)
            scratch[k] = where(is_zero | (probability >= MIN_PROBABILITY), term, np.nan)
        for i in range(len(row_sums)):
            row_sums[i] = _sum_compensated(scratch, starts[i] - offset, starts[i + 1] - offset)

    return fill_features


@functools.cache
def create_dense_kernel(
    term: Callable[..., float],
    merge: Callable[..., float],
    finalize: Callable[..., float],
    feature_count: int,
) -> Callable[..., bool]:
    """Return the kernel that fills a tile from dense features and returns whether it has any NaN.

    Each operand is (features, row sums, first row of the tile). Each row of q gets a SIMD lane.
    """

    @kernel
    def fill_dense_tile(
        p: TileOperand, q: TileOperand, threshold: float, constant: float, out: np.ndarray
    ) -> bool:
        (p_features, p_row_sums, row), (q_features, q_row_sums, column) = p, q
        outcome_count = p_features.shape[1] // len(p_row_sums)
        last_feature, has_nan = feature_count - 1, False
        lanes, sums = allocate_on_stack(_SCRATCH_SIZE), allocate_on_stack(LANE_COUNT)
        for start in range(0, out.shape[1], LANE_COUNT):
            width = min(LANE_COUNT, out.shape[1] - start)
            for base in range(0, outcome_count, CHUNK_SIZE):
                depth = min(CHUNK_SIZE, outcome_count - base)
                for feature_index in range(feature_count):
                    for lane in range(LANE_COUNT):
                        source = np.uint64((column + start + min(lane, width - 1)) * outcome_count + base)
                        for k in range(depth):
                            target = (feature_index * CHUNK_SIZE + k) * LANE_COUNT + lane
                            lanes[target] = q_features[feature_index, source + np.uint64(k)]
                for i in range(len(out)):
                    for lane in range(LANE_COUNT):
                        sums[lane] = 0.0
                    for k in range(depth):
                        entry_index = np.uint64((row + i) * outcome_count + base + k)
                        features = p_features[0, entry_index], p_features[last_feature, entry_index]
                        for lane in range(LANE_COUNT):
                            last_offset = (last_feature * CHUNK_SIZE + k) * LANE_COUNT
                            other = lanes[k * LANE_COUNT + lane], lanes[last_offset + lane]
                            sums[lane] = merge(sums[lane], term(features, other))
                    for lane in range(width if base else 0):
                        sums[lane] = merge(sums[lane], out[i, np.uint64(start + lane)])
                    if base + depth < outcome_count:
                        for lane in range(width):
                            out[i, np.uint64(start + lane)] = sums[lane]
                        continue
                    row_sum = p_row_sums[row + i]
                    for lane in range(width):
                        q_row_sum = q_row_sums[np.uint64(column + start + lane)]
                        value = finalize(sums[lane], row_sum + q_row_sum, threshold, constant)
                        out[i, np.uint64(start + lane)] = value
                        has_nan |= value != value
        return has_nan

    return fill_dense_tile


@functools.cache
def create_narrow_kernel(
    term: Callable[..., float],
    merge: Callable[..., float],
    finalize: Callable[..., float],
    feature_count: int,
) -> Callable[..., bool]:
    """Return a kernel like `create_dense_kernel`'s for a few rows. The SIMD lanes run along the outcomes."""

    @kernel
    def fill_narrow_tile(
        p: TileOperand, q: TileOperand, threshold: float, constant: float, out: np.ndarray
    ) -> bool:
        (p_features, p_row_sums, row), (q_features, q_row_sums, column) = p, q
        outcome_count = p_features.shape[1] // len(p_row_sums)
        last_feature, has_nan = feature_count - 1, False
        for base in range(0, outcome_count, NARROW_CHUNK_SIZE):
            stop = min(base + NARROW_CHUNK_SIZE, outcome_count)
            for i in range(len(out)):
                for j in range(out.shape[1]):
                    a, b = np.uint64((row + i) * outcome_count), np.uint64((column + j) * outcome_count)
                    total = 0.0
                    for k in _get_unsigned_range(base, stop):
                        features = p_features[0, a + k], p_features[last_feature, a + k]
                        other = q_features[0, b + k], q_features[last_feature, b + k]
                        total = merge(total, term(features, other))
                    total = merge(total, out[i, j] if base else 0.0)
                    if stop == outcome_count:
                        total = finalize(
                            total, p_row_sums[row + i] + q_row_sums[column + j], threshold, constant
                        )
                        has_nan |= total != total
                    out[i, j] = total
        return has_nan

    return fill_narrow_tile


@functools.cache
def create_tiny_kernel(
    fill_p: Callable[..., None],
    fill_q: Callable[..., None],
    fill_tile: Callable[..., bool],
    feature_count: int,
) -> Callable[..., bool]:
    """Return the kernel that fills a whole matrix from flattened rows and returns whether it has any NaN.

    It joins two feature kernels and a tile kernel, since each call from Python takes a microsecond.
    `constants` are the sum tolerance, both exponents, the cancellation threshold and the measure's constant.
    """

    @kernel
    def fill_tiny_matrix(
        p: np.ndarray, q: np.ndarray, constants: np.ndarray, has_zero_diagonal: bool, out: np.ndarray
    ) -> bool:
        n, m = out.shape
        starts, row_sums = np.empty(n + m + 1, np.int64), np.empty(n + m)
        features = np.empty((feature_count, len(p) + len(q)))
        for i in range(len(starts)):
            starts[i] = i * (len(p) // n)
        fill_p(p, starts, constants[0], constants[1], features, row_sums[:n])
        fill_q(q, starts[n:], constants[0], constants[2], features, row_sums[n:])
        fill_tile((features, row_sums, np.int64(0)), (features, row_sums, n), constants[3], constants[4], out)
        has_nan = False
        for i in range(n):
            for j in range(m):
                if has_zero_diagonal and i == j and n > 1:
                    out[i, j] = 0.0
                has_nan |= out[i, j] != out[i, j]
        return has_nan

    return fill_tiny_matrix


@functools.cache
def create_sparse_kernel(
    term: Callable[..., float], merge: Callable[..., float], feature_count: int
) -> Callable[..., None]:
    """Return the kernel for p in CSR form and q in CSC form, each as (starts, indices, features)."""

    @kernel
    def fill_sparse_tile(
        p: tuple[np.ndarray, ...], row: int, q: tuple[np.ndarray, ...], column: int, out: np.ndarray
    ) -> None:
        (p_starts, outcomes, p_features), (q_starts, columns, q_features) = p, q
        last_feature, terms = feature_count - 1, np.empty(out.shape[1])
        for i in range(len(out)):
            sums = out[i]
            for j in range(len(sums)):
                sums[j] = 0.0
            for k in range(p_starts[row + i], p_starts[row + i + 1]):
                start, stop = q_starts[outcomes[k]], q_starts[outcomes[k] + 1]
                start = _find_lower_bound(columns, start, stop, column)
                stop = _find_lower_bound(columns, start, stop, column + len(sums))
                features = p_features[0, k], p_features[last_feature, k]
                # The terms vectorize only in a loop separate from the scatter.
                for n in _get_unsigned_range(0, stop - start):
                    entry_index = np.uint64(start) + n
                    other = q_features[0, entry_index], q_features[last_feature, entry_index]
                    terms[n] = term(features, other)
                for n in _get_unsigned_range(0, stop - start):
                    target_index = np.uint64(columns[np.uint64(start) + n] - column)
                    sums[target_index] = merge(sums[target_index], terms[n])

    return fill_sparse_tile


@jitable
def _find_lower_bound(ascending: np.ndarray, start: int, stop: int, key: int) -> int:
    if start == stop or ascending[start] >= key:
        return start
    if ascending[stop - 1] < key:
        return stop
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if ascending[middle] < key else (start, middle)
    return start


@functools.cache
def create_finalize_kernel(finalize: Callable[..., float]) -> Callable[..., bool]:
    """Return the kernel that finalizes a tile of sums in place and returns whether it has any NaN."""

    @kernel
    def finalize_tile(
        tile: np.ndarray,
        p_row_sums: np.ndarray,
        q_row_sums: np.ndarray,
        thresholds: np.ndarray,
        constant: float,
    ) -> bool:
        has_nan = False
        for i in range(len(tile)):
            row_sum, threshold = p_row_sums[i], thresholds[i]
            for j in range(tile.shape[1]):
                tile[i, j] = value = finalize(tile[i, j], row_sum + q_row_sums[j], threshold, constant)
                has_nan |= value != value
        return has_nan

    return finalize_tile


@kernel
def densify_row_pairs(
    p: tuple[np.ndarray, ...],
    rows: np.ndarray,
    q: tuple[np.ndarray, ...],
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write row pairs, on the union of their outcomes, to zeroed `out` of shape (2, pair_count, width)."""
    (p_starts, p_outcomes, p_weights), (q_starts, q_outcomes, q_weights) = p, q
    for n in range(len(rows)):
        p_index, p_stop = p_starts[rows[n]], p_starts[rows[n] + 1]
        q_index, q_stop = q_starts[columns[n]], q_starts[columns[n] + 1]
        target_index = 0
        while p_index < p_stop or q_index < q_stop:
            in_p = q_index == q_stop or (p_index < p_stop and p_outcomes[p_index] <= q_outcomes[q_index])
            in_q = p_index == p_stop or (q_index < q_stop and q_outcomes[q_index] <= p_outcomes[p_index])
            if in_p:
                out[0, n, target_index] = p_weights[p_index]
            if in_q:
                out[1, n, target_index] = q_weights[q_index]
            p_index, q_index, target_index = p_index + in_p, q_index + in_q, target_index + 1
