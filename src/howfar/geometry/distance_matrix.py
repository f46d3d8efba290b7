"""The matrix of squared distances between two point clouds, computed in blocks."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Self, TypeVar

import numpy as np

from howfar.geometry.kernels.distances import (
    compute_paired_squared_distances,
    convert_products_to_squared_distances,
    fill_squared_distances,
)
from howfar.geometry.kernels.points import extend_bounds
from howfar.geometry.kernels.similarities import convert_to_similarities
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import get_threads, limit_blas_threads, map_threads

Result = TypeVar("Result")

TILE_SIZE = 256
_TILE_BATCH_SIZE, _MAX_BATCH_WIDTH = 64, 2**15
# A row block of this size fits in the CPU cache.
_BLOCK_ELEMENT_COUNT = 40_000
_PRODUCT_BLOCK_ROW_COUNT = 128
# From this many dimensions and terms a matrix product is faster than subtracting coordinates.
_ROW_BLOCK_PRODUCT_THRESHOLD, _TILE_PRODUCT_THRESHOLD = 16, 24
_MIN_PRODUCT_TERM_COUNT = 200_000
_CACHING_DIMENSION_THRESHOLD = 32
_MAX_CACHED_BYTES = 400e6
_MIN_PARTITION_NS, _MAX_PARTITION_NS = 2e5, 1e8
_DEFAULT_PARTITION_COUNT = 16


def partition_rows(row_count: int, ns_per_row: float) -> list[slice]:
    """Split rows into ranges for threads.

    Unlike `map_blocks`, the ranges do not depend on the thread count, so sums over them are reproducible.
    """
    total_ns = row_count * ns_per_row
    count = min(_DEFAULT_PARTITION_COUNT, int(total_ns / _MIN_PARTITION_NS))
    size = -(-row_count // max(1, count, int(total_ns / _MAX_PARTITION_NS)))
    return [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]


def compute_half_spans(*clouds: np.ndarray) -> np.ndarray:
    """Return half the range of each coordinate over `clouds` of one dtype. The whole range could overflow."""
    lows, highs = clouds[0][0].copy(), clouds[0][0].copy()
    for points in clouds:
        extend_bounds(np.ascontiguousarray(points), lows, highs)
    return highs * 0.5 - lows * 0.5


def rescale_points(half_spans: np.ndarray, *clouds: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """Return a power of 2 in units of which no square overflows or underflows, and `clouds` in that unit."""
    unit = math.ldexp(1.0, math.frexp(half_spans[half_spans.argmax()])[1] - 1)
    if np.count_nonzero(half_spans) < len(half_spans):
        # A constant coordinate may be far larger than the unit.
        return unit, [points * (half_spans > 0) / unit for points in clouds]
    return unit, [points / unit for points in clouds]


def compute_decay_rate(unit: float, bandwidth: float) -> float:
    """Return the factor of the squared distance, in multiples of `unit`, in a Gaussian kernel's exponent."""
    return 0.5 * min(max(unit / bandwidth, 1e-150), 1e150) ** 2


def map_tiles(
    task: Callable[[slice, slice], Result],
    point_count: int,
    description: str,
    uses_product: bool,
    result_width: int = 1,
) -> Iterator[Result]:
    """Yield `task(rows, columns)` for the upper triangle of all pairs of points, in a fixed order.

    A result has about `result_width` elements for each row of its tile.
    """
    ranges = [slice(start, start + TILE_SIZE) for start in range(0, point_count, TILE_SIZE)]
    tiles = itertools.combinations_with_replacement(ranges, 2)
    if len(ranges) <= (1 if uses_product else 2):
        yield from itertools.starmap(task, tiles)
        return
    batch_size = max(get_threads(), min(_TILE_BATCH_SIZE, _MAX_BATCH_WIDTH // result_width))
    with track_progress(description, math.comb(len(ranges) + 1, 2)) as advance, limit_blas_threads():
        while batch := list(itertools.islice(tiles, batch_size)):
            yield from map_threads(lambda tile: task(*tile), batch)
            advance(len(batch))


def _pad_points(points: np.ndarray) -> np.ndarray:
    """Return contiguous points with at least 2 coordinates, as `fill_squared_distances` requires."""
    return np.ascontiguousarray(points if points.shape[1] > 1 else np.hstack([points, np.zeros_like(points)]))


class SquaredDistanceMatrix:
    """‖x_i − y_j‖² for float64 points x (n, d) and y (m, d), with a relative error of at most 1e-12.

    Without `y` it is the symmetric matrix of x. The points are in multiples of `unit`. Elements are
    computed on demand, unless `cached` holds them all.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray | None = None, unit: float = 1.0, cached: np.ndarray | None = None
    ) -> None:
        self.x = _pad_points(x)
        self.y = self.x if y is None else _pad_points(y)
        self.shape, self.unit, self._cached = (len(self.x), len(self.y)), unit, cached
        dimensions, column_count = self.x.shape[1], len(self.y)
        threshold = _TILE_PRODUCT_THRESHOLD if y is None else _ROW_BLOCK_PRODUCT_THRESHOLD
        is_large = self.x.size * column_count >= _MIN_PRODUCT_TERM_COUNT
        self._uses_product = cached is None and dimensions >= threshold and is_large
        if cached is not None:
            min_row_count = 8
        elif self._uses_product:
            min_row_count = min(_PRODUCT_BLOCK_ROW_COUNT, 4_000_000 // column_count + 1)
            center = self.y.mean(axis=0)
            self._centered = [points - center for points in ((self.x,) if y is None else (self.x, self.y))]
            self._norms = [np.einsum("ij,ij->i", points, points) for points in self._centered]
        else:
            min_row_count = 1
            self._y_transposed = np.ascontiguousarray(self.y.T)
        self._block_row_count = max(min_row_count, _BLOCK_ELEMENT_COUNT // column_count)

    @functools.cached_property
    def partitions(self) -> list[slice]:
        """The ranges of rows that `visit_row_blocks` runs in parallel."""
        ns_per_element = 2 + self._uses_product * self.x.shape[1] / 16
        return partition_rows(self.shape[0], self.shape[1] * ns_per_element)

    @classmethod
    def from_points(cls, x: np.ndarray, y: np.ndarray | None = None) -> Self:
        """Create the matrix for points of any magnitude, by choosing `unit` with `rescale_points`."""
        clouds = [np.asarray(x, np.float64)] if y is None else [np.asarray(x, np.float64), y]
        unit, clouds = rescale_points(compute_half_spans(*clouds), *clouds)
        return cls(clouds[0], None if y is None else clouds[1], unit)

    def cache_if_expensive(self) -> Self:
        """Return the matrix with all elements in memory, if they fit and are expensive to recompute."""
        if self.x.shape[1] < _CACHING_DIMENSION_THRESHOLD or 8 * math.prod(self.shape) > _MAX_CACHED_BYTES:
            return self
        return type(self)(self.x, self.y, self.unit, self.compute_dense())

    def select_submatrix(self, rows: slice, columns: slice) -> Self:
        cached = None if self._cached is None else self._cached[rows, columns]
        return type(self)(self.x[rows], self.y[columns], self.unit, cached)

    def transpose(self) -> Self:
        return type(self)(self.y, self.x, self.unit, None if self._cached is None else self._cached.T)

    def compute_elements(self, row_indices: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
        """Return the elements at the given pairs of indices."""
        return compute_paired_squared_distances(self.x, self.y, row_indices, column_indices)

    def compute_block(self, rows: slice, columns: slice, buffer: np.ndarray | None = None) -> np.ndarray:
        """Return one block. It is written to `buffer`, if that is given and the matrix is not cached."""
        if self._cached is not None:
            return np.ascontiguousarray(self._cached[rows, columns])
        x, y = np.ascontiguousarray(self.x[rows]), self.y[columns]
        block = np.empty((len(x), len(y))) if buffer is None else buffer
        if self._uses_product:
            np.matmul(self._centered[0][rows], self._centered[-1][columns].T, out=block)
            operands = map(np.ascontiguousarray, (y, self._norms[0][rows], self._norms[-1][columns]))
            convert_products_to_squared_distances(block, x, *operands, np.empty(len(y)))
        else:
            fill_squared_distances(x, np.ascontiguousarray(self._y_transposed[:, columns]), block)
        return block

    def compute_dense(self) -> np.ndarray:
        """Return all elements, in shape (n, m)."""
        dense = np.empty(self.shape)
        self.visit_row_blocks(lambda partition_index, rows, block: np.copyto(dense[rows], block))
        return dense

    def compute_decay_rate(self, bandwidth: float) -> float:
        """Return the factor of the squared distance in the exponent of a Gaussian kernel."""
        return compute_decay_rate(self.unit, bandwidth)

    def compute_similarities(self, rows: slice, columns: slice, decay_rate: float) -> np.ndarray:
        """Return a block of −d if `decay_rate` is 0, and otherwise of exp(−decay_rate d²) − 1."""
        block = self.compute_block(rows, columns)
        convert_to_similarities(block.reshape(-1), decay_rate)
        return block

    def visit_row_blocks(self, visit: Callable[[int, slice, np.ndarray], object]) -> None:
        """Call `visit(partition_index, rows, block)` for each block of rows; it must not modify or keep it.

        The `partitions` run in parallel, and the blocks of one partition run in order.
        """

        def visit_partition(index: int) -> None:
            partition, size = self.partitions[index], self._block_row_count
            buffer = np.empty((min(size, partition.stop - partition.start), self.shape[1]))
            for start in range(partition.start, partition.stop, size):
                rows = slice(start, min(start + size, partition.stop))
                visit(index, rows, self.compute_block(rows, slice(None), buffer[: rows.stop - start]))

        with limit_blas_threads() if self._uses_product else contextlib.nullcontext():
            map_threads(visit_partition, range(len(self.partitions)))

    def map_tiles(self, task: Callable[[slice, slice], Result], description: str) -> Iterator[Result]:
        """Yield `task(rows, columns)` for the upper triangle of a symmetric matrix, in a fixed order."""
        return map_tiles(task, self.shape[0], description, self._uses_product)
