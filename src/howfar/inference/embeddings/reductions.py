"""Every loop of `compare_embeddings` over rows or pairs of rows.

Arrays with one row per point stay in their own library. Vectors with one number per point are NumPy's.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_like,
    convert_to_float64,
    convert_to_numpy,
    get_backend,
    get_namespace,
    is_tensor,
)
from howfar.inference.resampling.permutations import split_into_blocks
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import map_threads

Result = TypeVar("Result")

# With a power of 2, the columns of a tile would map to the same cache sets.
_BLOCK_ROW_COUNT, _DEVICE_BLOCK_ROW_COUNT = 1008, 5120
_SUBSET_SIZE = 8
_TILE_BATCH_SIZE = 16
# Bounds the rounding error of a squared distance, in machine epsilons of the squared norms.
_ERROR_FACTOR = 32


def split_rows(row_count: int, like: Array) -> list[slice]:
    """Return the blocks in which to process `row_count` rows on the device of `like`."""
    return split_into_blocks(row_count, _DEVICE_BLOCK_ROW_COUNT if is_tensor(like) else _BLOCK_ROW_COUNT)


def map_tasks(task: Callable[[Any], Result], items: Sequence[Any], like: Array) -> list[Result]:
    """Map over threads or, for tensors, in this thread, whose device and stream are the caller's."""
    return list(map(task, items)) if is_tensor(like) else map_threads(task, items)


def convert_vector(values: np.ndarray, like: Array) -> Array:
    """Convert NumPy `values` to the library, device and dtype of `like`."""
    return (
        values.astype(like.dtype, copy=False) if isinstance(like, np.ndarray) else convert_like(values, like)
    )


def center_rows(rows: Array, center: Array) -> Array:
    """Return `rows - center` in float64."""
    xp = get_namespace(rows)
    centered = xp.astype(rows, xp.float64)
    centered -= center
    return centered


def compute_mean(points: Array) -> Array:
    """Return the mean row of `points` (n, d), in float64."""
    xp = get_namespace(points)
    blocks = split_rows(len(points), points)
    return sum(xp.sum(points[rows], axis=0, dtype=xp.float64) for rows in blocks) / len(points)


def compute_moments(blocks: Iterable[Array]) -> tuple[Array, Array]:
    """Return Σ x (d,) and Σ x xᵀ (d, d) over the rows of `blocks`."""
    total: Array = 0.0
    products: Array = 0.0
    for block in blocks:
        total += get_namespace(block).sum(block, axis=0)
        products += block.T @ block
    return total, products


@dataclass(frozen=True)
class CenteredPoints:
    """Points x, as z = (x − center) / unit in a working precision that may be lower than that of x."""

    source: Array
    center: Array
    unit: float
    values: Array
    """z, of shape (n, d)."""
    squared_norms: Array
    """z·z."""
    center_products: Array
    """z·center / unit, which turns products of z into products of x."""

    @classmethod
    def create(cls, source: Array, center: Array, unit: float, dtype: object) -> Self:
        xp = get_namespace(source)
        values = xp.empty_like(source, dtype=dtype)
        squared_norms, center_products = xp.empty_like(values[:, 0]), xp.empty_like(values[:, 0])
        for rows in split_rows(len(source), source):
            block = center_rows(source[rows], center)
            block /= unit
            values[rows], squared_norms[rows] = block, xp.vecdot(block, block)
            center_products[rows] = block @ (center / unit)
        return cls(source, center, unit, values, squared_norms, center_products)

    def select_in_float64(self, rows: slice | np.ndarray) -> Self:
        """Return some of the points in full precision."""
        return self.create(self.source[rows], self.center, self.unit, get_namespace(self.source).float64)

    def compute_tolerances(self, squared_radii: np.ndarray) -> np.ndarray:
        """Return, for a ball around each point, a bound on the error of squared distances to its surface."""
        epsilon = float(get_namespace(self.values).finfo(self.values.dtype).eps)
        return _ERROR_FACTOR * epsilon * (convert_to_float64(self.squared_norms) + np.abs(squared_radii))


class BallCounts(NamedTuple):
    """How the points of one sample fall in the open k-nearest-neighbor balls of the other."""

    point_counts: np.ndarray
    """The number of points in each ball."""
    is_covered: np.ndarray
    """Whether each point is in any ball."""


def _map_tiles(
    task: Callable[[slice, slice], Result], tiles: list[tuple[slice, slice]], like: Array
) -> Iterator[tuple[tuple[slice, slice], Result]]:
    with track_progress("Distances", len(tiles)) as advance:
        for batch in split_into_blocks(len(tiles), _TILE_BATCH_SIZE):
            yield from zip(tiles[batch], map_tasks(lambda tile: task(*tile), tiles[batch], like), strict=True)
            advance(batch.stop - batch.start)


def _compute_squared_distances(products: Array, x_norms: Array, y_norms: Array) -> Array:
    """Overwrite a tile of dot products with the squared distances, and return it."""
    products *= -2
    products += x_norms[:, None]
    products += y_norms
    return products


def _compute_tile(x: CenteredPoints, rows: slice, y: CenteredPoints, columns: slice) -> tuple[Array, Array]:
    """Return the squared distances, and (Σ s², Σ s³) for s = (x·y − center·center) / unit².

    A point is not paired with itself in the sums.
    """
    xp = get_namespace(x.values)
    products = x.values[rows] @ y.values[columns].T
    shifted = products + x.center_products[rows, None]
    shifted += y.center_products[columns]
    if x is y and rows == columns:
        shifted.reshape(-1)[:: len(shifted) + 1] = 0
    row_sums = xp.stack([xp.vecdot(shifted, shifted), xp.vecdot(shifted * shifted, shifted)])
    squares = _compute_squared_distances(products, x.squared_norms[rows], y.squared_norms[columns])
    return squares, xp.sum(row_sums, axis=1, dtype=xp.float64)


def _select_smallest(values: Array, count: int) -> Array:
    """Return the `count` smallest values of each row, in any order."""
    row_count, column_count = values.shape
    if (
        isinstance(values, np.ndarray)
        and column_count % _SUBSET_SIZE == 0
        and column_count > 2 * count * _SUBSET_SIZE
    ):
        # They lie in the `count` subsets with the smallest minima, which are far cheaper to find.
        subsets = values.reshape(row_count, _SUBSET_SIZE, -1)
        nearest = subsets.min(axis=1).argpartition(count - 1, axis=1)[:, :count]
        values = subsets[np.arange(row_count)[:, None], :, nearest].reshape(row_count, -1)
    return values if values.shape[1] <= count else get_backend(values).select_smallest(values, count)


def reduce_within(x: CenteredPoints, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's squared distance to its k-th neighbor, and (Σ s², Σ s³) over the pairs i ≠ j."""
    xp = get_namespace(x.values)

    def reduce_tile(rows: slice, columns: slice) -> tuple[Array, list[Array]]:
        squares, power_sums = _compute_tile(x, rows, x, columns)
        sides = [squares] if rows == columns else [squares, squares.T]
        # The nearest of the k + 1 is the point itself.
        return power_sums * len(sides), [_select_smallest(side, k + 1) for side in sides]

    blocks = split_rows(len(x.values), x.values)
    nearest = {rows.start: x.values[rows, :0] for rows in blocks}
    total: Array = 0.0
    tiles = list(itertools.combinations_with_replacement(blocks, 2))
    for tile, (power_sums, candidates) in _map_tiles(reduce_tile, tiles, x.values):
        total += power_sums
        for rows, values in zip(tile, candidates, strict=False):
            nearest[rows.start] = _select_smallest(xp.concat([nearest[rows.start], values], axis=1), k + 1)
    squared_radii = xp.concat([xp.max(values, axis=1) for values in nearest.values()])
    return convert_to_float64(squared_radii), convert_to_float64(total)


def reduce_between(
    x: CenteredPoints, y: CenteredPoints, x_squared_radii: np.ndarray, y_squared_radii: np.ndarray, k: int
) -> tuple[BallCounts, BallCounts, np.ndarray]:
    """Return the counts for the balls of `x`, those for the balls of `y`, and (Σ s², Σ s³) over all pairs.

    A ball with a point within rounding error of its surface is recounted in float64.
    """
    xp, samples, squared_radii = get_namespace(x.values), (x, y), (x_squared_radii, y_squared_radii)
    tolerances = [
        points.compute_tolerances(radii) for points, radii in zip(samples, squared_radii, strict=True)
    ]
    x_bounds, y_bounds = (convert_vector(squared_radii[side] + tolerances[side], x.values) for side in (0, 1))

    def reduce_tile(rows: slice, columns: slice) -> tuple[Array, list[tuple[np.ndarray, ...]]]:
        squares, power_sums = _compute_tile(x, rows, y, columns)
        hits: list[tuple[np.ndarray, ...]] = []
        for bounds in (x_bounds[rows, None], y_bounds[columns]):
            (indices,) = xp.nonzero(xp.reshape(squares < bounds, (-1,)))
            row_indices, column_indices = np.divmod(convert_to_numpy(indices), squares.shape[1])
            values = convert_to_float64(xp.reshape(squares, (-1,))[indices])
            hits.append((row_indices + rows.start, column_indices + columns.start, values))
        return power_sums, hits

    sizes = len(x.values), len(y.values)
    counts = [BallCounts(np.zeros(sizes[side], np.int64), np.zeros(sizes[1 - side], bool)) for side in (0, 1)]
    is_ambiguous = [np.zeros(size, bool) for size in sizes]
    total: Array = 0.0
    tiles = list(itertools.product(*(split_rows(size, x.values) for size in sizes)))
    for _, (power_sums, hits) in _map_tiles(
        reduce_tile, [(rows, columns) for rows, columns in tiles], x.values
    ):
        total += power_sums
        for side, (*indices, values) in enumerate(hits):
            balls, points = indices[side], indices[1 - side]
            is_inside = values < squared_radii[side][balls] - tolerances[side][balls]
            np.add.at(counts[side].point_counts, balls[is_inside], 1)
            counts[side].is_covered[points[is_inside]] = True
            is_ambiguous[side][balls[~is_inside]] = True
    if x.values.dtype != xp.float64:
        for side in (0, 1):
            _recount_balls(
                samples[side], samples[1 - side], np.flatnonzero(is_ambiguous[side]), k, counts[side]
            )
    return counts[0], counts[1], convert_to_float64(total)


def _recount_balls(
    centers: CenteredPoints, points: CenteredPoints, indices: np.ndarray, k: int, counts: BallCounts
) -> None:
    """Update `counts` for the balls at `indices`, in float64. A point on the surface is outside."""
    xp = get_namespace(centers.values)

    def generate_tiles(selected: CenteredPoints, others: CenteredPoints) -> Iterator[tuple[slice, Array]]:
        for columns in split_rows(len(others.values), others.values):
            block = others.select_in_float64(columns)
            products = selected.values @ block.values.T
            yield columns, _compute_squared_distances(products, selected.squared_norms, block.squared_norms)

    def recount_block(rows: slice) -> None:
        selected = centers.select_in_float64(indices[rows])
        nearest = selected.values[:, :0]
        for _, squares in generate_tiles(selected, centers):
            nearest = _select_smallest(xp.concat([nearest, squares], axis=1), k + 1)
        squared_radii = convert_to_float64(xp.max(nearest, axis=1))
        bounds = convert_vector(squared_radii - selected.compute_tolerances(squared_radii), nearest)
        point_counts: Array = 0
        for columns, squares in generate_tiles(selected, points):
            is_inside = squares < bounds[:, None]
            point_counts += xp.count_nonzero(is_inside, axis=1)
            counts.is_covered[columns][convert_to_numpy(xp.any(is_inside, axis=0))] = True
        counts.point_counts[indices[rows]] = convert_to_numpy(point_counts)

    map_tasks(recount_block, split_rows(len(indices), centers.values), centers.values)


def choose_unit(x: Array, y: Array) -> float:
    """Return a power of 2 near the largest magnitude, in which no power of a product overflows."""
    largest = max(abs(float(value)) for points in (x, y) for value in (points.min(), points.max()))
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)
