"""The choice of algorithm and tile shape for the matrix of a measure between two batches."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from howfar.all_pairs import normal_tiles  # noqa: F401
from howfar.all_pairs.configured_measure import ConfiguredMeasure
from howfar.all_pairs.sparse_rows import SparseRows, compute_sparse_entries, drop_empty_columns
from howfar.all_pairs.stacking import DistributionList
from howfar.all_pairs.vector_tiles import (
    MAX_RELATIVE_ERROR,
    TileFiller,
    create_dense_filler,
    create_sparse_filler,
    estimate_dense_pair_ns,
)
from howfar.backends.arrays import convert_to_numpy
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import dispatch_formula
from howfar.distributions.families.base import Family

_ELEMENT_BATCH_SIZE = 1 << 19
# Precomputing features or sorting is faster only with at least this many rows and terms.
_MIN_ROW_COUNT = 3
_MIN_TERM_COUNT = 4096
# A tile fits in the CPU cache, and finishes soon enough for Ctrl-C.
_MAX_TILE_SIZE = 1 << 18
_MIN_TILE_NS, _MAX_TILE_NS = 200_000, 100_000_000
# A full-width tile with fewer rows would read all of q for too little work.
_MIN_FULL_WIDTH_HEIGHT = 48
_MIN_PARALLEL_FAMILY_AREA = 20_000
# Below this, importing scipy.sparse could cost more time than it saves.
_SPARSE_THRESHOLD_NS = 20_000_000


class TilePlan(NamedTuple):
    """The functions that compute any part of a matrix on request."""

    fill_tile: TileFiller
    compute_entries: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From row and column indices to the values that the public measure gives for those pairs."""
    tile_shape: tuple[int, int]
    is_parallel: bool = False
    """Whether tiles are faster on several threads."""
    relative_error: float = 0.0
    """The largest relative difference between two tiles' values for the same pair of distributions."""


def create_tile_plan(measure: ConfiguredMeasure, p: Any, q: Any) -> TilePlan:
    """Return the fastest plan for two non-empty batches from `read_batches`, or slices of them."""
    shape = p.batch_shape[0], q.batch_shape[0]
    if isinstance(p, DistributionList) and isinstance(q, DistributionList):
        return _create_list_plan(measure, p, q)
    if isinstance(p, SparseRows) and isinstance(q, SparseRows):
        return _create_sparse_plan(measure, p, q)
    member_size = max(estimate_member_size(p), estimate_member_size(q))

    def compute_entries(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        step = -(-_ELEMENT_BATCH_SIZE // member_size)
        batches = (slice(start, start + step) for start in range(0, len(rows), step))
        values = (measure(p.select((rows[batch],)), q.select((columns[batch],))) for batch in batches)
        return np.concatenate(list(map(_convert_to_float64, values)))

    @_convert_to_filler
    def fill_by_broadcasting(rows: slice, columns: slice) -> np.ndarray:
        return _convert_to_float64(measure(p.select((rows, None)), q.select((None, columns))))

    if min(shape) == 1 and are_numpy_categoricals(p, q):
        # For one row against many, one call of the public measure is fastest.
        fill_tile = _convert_to_filler(lambda rows, columns: measure(p, q).reshape(shape))
        return TilePlan(fill_tile, compute_entries, shape)
    if min(shape) >= _MIN_ROW_COUNT and math.prod(shape) * member_size >= _MIN_TERM_COUNT:
        if measure.factored_measure and are_numpy_categoricals(p, q):
            fill_tile = create_dense_filler(measure.factored_measure, p.rows, q.rows, fill_by_broadcasting)
            ns_per_pair = estimate_dense_pair_ns(measure.factored_measure, member_size)
            tile_shape = _choose_tile_shape(shape, ns_per_pair)
            return TilePlan(fill_tile, compute_entries, tile_shape, True, MAX_RELATIVE_ERROR)
        compute_tile = dispatch_formula("all_pairs", p, q, measure=measure.name, **measure.options)
        if compute_tile is not NotImplemented:
            tile_shape = _choose_tile_shape(shape, 8 * member_size)
            return TilePlan(
                _convert_to_filler(compute_tile), compute_entries, tile_shape, True, MAX_RELATIVE_ERROR
            )
    # Many tiles allow progress reports, and let symmetry halve the work.
    area = max(1, min(8 * _ELEMENT_BATCH_SIZE // max(member_size, 32), max(math.prod(shape) // 16, 512)))
    height = min(shape[0], math.isqrt(area) // 2 + 1)
    # Other measures are parallel themselves, but broadcasting the parameters of a family is not.
    is_parallel = isinstance(p, Family) and isinstance(q, Family) and area >= _MIN_PARALLEL_FAMILY_AREA
    if is_parallel and area >= _MIN_FULL_WIDTH_HEIGHT * shape[1] and not (q is p and measure.is_symmetric):
        height = min(shape[0], area // shape[1])
    return TilePlan(fill_by_broadcasting, compute_entries, (height, -(-area // height)), is_parallel)


def are_numpy_categoricals(p: Distribution, q: Distribution) -> bool:
    """Return whether both batches are a `Categorical` without tensors."""
    return all(isinstance(batch, Categorical) and not batch.is_tensor for batch in (p, q))


def should_convert_to_sparse(measure: ConfiguredMeasure, p: Any, q: Any) -> bool:
    """Return whether these are dense rows with so few shared outcomes that the sparse kernel is faster."""
    (n,), (m,) = p.batch_shape, q.batch_shape
    if not (measure.factored_measure and are_numpy_categoricals(p, q)):
        return False
    dense_ns = n * m * estimate_dense_pair_ns(measure.factored_measure, p.size)
    if dense_ns < _SPARSE_THRESHOLD_NS or min(n, m) < _MIN_ROW_COUNT:
        return False
    samples = [batch.select((slice(None, None, 1 + count // 32),)).rows for batch, count in ((p, n), (q, m))]
    if not all(rows.is_exact for rows in samples):
        return False
    p_density, q_density = ((rows.values != 0).mean(axis=0) for rows in samples)
    # Nanoseconds per pair, per shared outcome of a pair, and per converted element.
    return n * m * (2 + 2 * (p_density @ q_density)) + 10 * (n + m) * p.size < dense_ns


def estimate_member_size(batch: Any) -> int:
    """Return the approximate number of elements that describe one member of `batch`."""
    member_count = max(1, batch.batch_shape[0])
    if isinstance(batch, SparseRows):
        return 1 + batch.matrix.nnz // member_count
    if isinstance(batch, Family):
        return sum(1 + math.prod(np.shape(values)) // member_count for values in batch.parameters.values())
    return getattr(batch, "size", None) or getattr(batch, "dimension", 1) ** 2


def _choose_tile_shape(shape: tuple[int, int], ns_per_pair: float) -> tuple[int, int]:
    """Return a shape that divides the matrix evenly. It ignores the thread count, so results do too."""
    min_area, max_area = _MIN_TILE_NS / ns_per_pair, _MAX_TILE_NS / ns_per_pair
    area = max(1.0, min(_MAX_TILE_SIZE, max_area, max(min_area, math.prod(shape) / 4)))
    if area >= min(shape[0], _MIN_FULL_WIDTH_HEIGHT) * shape[1]:
        # Complete rows of the matrix are written in place.
        return _choose_even_step(shape[0], area / shape[1]), shape[1]
    height = _choose_even_step(shape[0], max(math.sqrt(area) / 2, area / shape[1]))
    return height, _choose_even_step(shape[1], area / height)


def _choose_even_step(size: int, target_step: float) -> int:
    return -(-size // max(1, round(size / target_step)))


def _convert_to_float64(values: Any) -> np.ndarray:
    return np.ascontiguousarray(convert_to_numpy(values), np.float64)


def _convert_to_filler(compute_tile: Callable[[slice, slice], Any]) -> TileFiller:
    def fill_tile(rows: slice, columns: slice, out: np.ndarray) -> bool:
        out[...] = compute_tile(rows, columns)
        return bool(np.isnan(out).any())

    return fill_tile


def _create_list_plan(measure: ConfiguredMeasure, p: DistributionList, q: DistributionList) -> TilePlan:
    def compute_entry(row: int, column: int) -> np.ndarray:
        try:
            return convert_to_numpy(measure(p.members[row], q.members[column]))
        except (TypeError, ValueError) as error:
            error.add_note(f"This is the pair in row {row} and column {column}.")
            raise

    def compute_entries(rows: Any, columns: Any) -> np.ndarray:
        return _convert_to_float64(list(map(compute_entry, rows, columns)))

    def compute_tile(rows: slice, columns: slice) -> np.ndarray:
        column_indices = range(columns.start, columns.stop)
        return compute_entries([rows.start] * len(column_indices), column_indices)[None]

    return TilePlan(_convert_to_filler(compute_tile), compute_entries, (1, 16))


def _create_sparse_plan(measure: ConfiguredMeasure, p: SparseRows, q: SparseRows) -> TilePlan:
    p_matrix = p.copy_canonical_matrix()
    p_matrix, q_matrix = drop_empty_columns(p_matrix, p_matrix if q is p else q.copy_canonical_matrix())
    # Tiles are wide, since each one searches for its columns in every outcome's list of rows.
    width = _choose_even_step(q_matrix.shape[0], 8192)
    area = min(_MAX_TILE_SIZE, _MAX_TILE_NS // min(estimate_member_size(p), estimate_member_size(q)))
    if measure.factored_measure:
        fill_tile = create_sparse_filler(measure.factored_measure, p_matrix, q_matrix)
    else:
        fill_tile = _convert_to_filler(lambda rows, columns: np.nan)
    compute_entries = partial(compute_sparse_entries, measure, p_matrix, q_matrix)
    return TilePlan(fill_tile, compute_entries, (min(64, 1 + area // width), width), True)
