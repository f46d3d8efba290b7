"""Blocks of squared distances between float32 points on a GPU, accurate however close the points are.

A matrix product gives the block. It cancels for a close pair, which is flagged and recomputed from
the differences of its coordinates. The recomputed entries are stored with their sign bit set.
"""

import torch
import triton
import triton.language as tl

from howfar.numerics.triton_elementary import exp, find_first
from howfar.numerics.triton_products import multiply_rows, split_matrix

MAX_DIRECT_DIMENSION = 3
"""Up to this dimension, differences of coordinates are faster than a matrix product."""

# (height, width, depth, warps, stages)
_PRODUCT_TILE = (128, 128, 32, 8, 3)
# Brings centered coordinates, at most 4 in magnitude, to the top of the range of float16.
_PRODUCT_SCALE = tl.constexpr(2.0**13)
# A pair is close if its squared distance is below this proportion of its squared norms.
_CLOSE_THRESHOLD = tl.constexpr(2.0**-8)
# Below this squared distance a coordinate, the low parts of the product are subnormal.
_UNDERFLOW_THRESHOLD = tl.constexpr(2.0**-36)


@triton.jit
def evaluate_similarity(squares: tl.tensor, decay: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return k and the factor c in its gradient c (y - x). Without `decay`, k is -distance."""
    if decay is None:
        factor = tl.rsqrt(squares + 1e-36)
        similarity = -squares * factor
    else:
        similarity = exp(-tl.load(decay) * squares)
        factor = similarity * (2 * tl.load(decay))
    return similarity, factor


@triton.jit
def _compute_direct_squares(
    points: tl.tensor, rows: tl.tensor, columns: tl.tensor, DIMENSION: tl.constexpr
) -> tl.tensor:
    """Return a tile of squared distances from the differences of the coordinates."""
    squares = tl.zeros([rows.shape[0], columns.shape[0]], tl.float32)
    for axis in tl.static_range(DIMENSION):
        x, y = tl.load(points + rows * DIMENSION + axis), tl.load(points + columns * DIMENSION + axis)
        squares += (x[:, None] - y[None, :]) * (x[:, None] - y[None, :])
    return squares


@triton.jit(do_not_specialize=["row_start", "row_count", "column_start", "column_count"])
def _fill_squares(
    points: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    norms: tl.tensor,
    block: tl.tensor,
    stride: int,
    flags: tl.tensor,
    row_start: int,
    row_count: int,
    column_start: int,
    column_count: int,
    DIMENSION: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    block_rows = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)
    block_columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    rows = row_start + tl.minimum(block_rows, row_count - 1)
    columns = column_start + tl.minimum(block_columns, column_count - 1)
    if high is None:
        squares = _compute_direct_squares(points, rows, columns, DIMENSION)
    else:
        products = multiply_rows(high, low, high, low, rows, columns, DIMENSION, DEPTH, True)
        norm_sums = tl.load(norms + rows)[:, None] + tl.load(norms + columns)[None, :]
        squares = norm_sums - products * (2 / _PRODUCT_SCALE / _PRODUCT_SCALE)
        squares = tl.where(
            squares < norm_sums * _CLOSE_THRESHOLD + _UNDERFLOW_THRESHOLD * DIMENSION, -1.0, squares
        )
        tl.store(flags + block_rows * tl.num_programs(1) + tl.program_id(1), tl.min(squares, 1) < 0)
    tl.store(block + block_rows[:, None].to(tl.int64) * stride + block_columns[None, :], squares)


@triton.jit(do_not_specialize=["row_start", "column_start", "column_count", "tile_count", "dimension"])
def _recompute_close_pairs(
    points: tl.tensor,
    block: tl.tensor,
    stride: int,
    flags: tl.tensor,
    weights: tl.tensor,
    decay: tl.tensor,
    forces: tl.tensor,
    row_start: int,
    column_start: int,
    column_count: int,
    tile_count: int,
    dimension: int,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    block += tl.program_id(0).to(tl.int64) * stride
    row_offset = (row_start + tl.program_id(0)).to(tl.int64) * dimension
    for first_tile in range(0, tile_count, 128):
        tiles = first_tile + tl.arange(0, 128)
        is_flagged = tl.load(flags + tl.program_id(0) * tile_count + tiles, tiles < tile_count, 0) != 0
        tile = find_first(is_flagged, tiles)
        while tile >= 0:
            columns = tile * WIDTH + tl.arange(0, WIDTH)
            is_close = (tl.load(block + columns) < 0) & (columns < column_count)
            column = find_first(is_close, columns)
            while column >= 0:
                other = points + (column_start + column).to(tl.int64) * dimension
                squares = tl.zeros([LANES], tl.float32)
                for start in range(0, dimension, LANES):
                    axes = start + tl.arange(0, LANES)
                    mask = axes < dimension
                    difference = tl.load(other + axes, mask, 0.0) - tl.load(
                        points + row_offset + axes, mask, 0.0
                    )
                    squares += difference * difference
                square = tl.sum(squares)
                tl.store(block + column, square * -1.0)
                if forces is not None:
                    factor = evaluate_similarity(square, decay)[1] * tl.load(weights + column_start + column)
                    for start in range(0, dimension, LANES):
                        axes = start + tl.arange(0, LANES)
                        mask = axes < dimension
                        difference = tl.load(other + axes, mask) - tl.load(points + row_offset + axes, mask)
                        target = forces + row_offset + axes
                        tl.store(target, tl.load(target, mask) + factor * difference, mask)
                column = find_first(is_close & (columns > column), columns)
            tile = find_first(is_flagged & (tiles > tile), tiles)


class DistanceBlocks:
    """The squared distances among `points`, of shape (n, d), whose coordinates each span at most 4."""

    def __init__(self, points: torch.Tensor) -> None:
        self.points = points.contiguous()
        self.is_direct = points.shape[1] <= MAX_DIRECT_DIMENSION
        self.centered = self.points - self.points.mean(0)
        self.norms = torch.linalg.vecdot(self.centered, self.centered)
        self._parts = (None, None) if self.is_direct else split_matrix(self.centered, _PRODUCT_SCALE.value)

    def compute_signed_squares(
        self,
        rows: slice,
        columns: slice,
        weights: torch.Tensor | None = None,
        decay: torch.Tensor | None = None,
        forces: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return a block, padded to multiples of 128 with undefined values; close pairs are negated.

        Given `forces`, the gradients of the close pairs' weighted similarities are added to it.
        """
        height, width, depth, warp_count, stage_count = _PRODUCT_TILE
        row_count, column_count = rows.stop - rows.start, columns.stop - columns.start
        block = self.points.new_empty([triton.cdiv(count, 128) * 128 for count in (row_count, column_count)])
        grid = triton.cdiv(row_count, height), triton.cdiv(column_count, width)
        flags = block.new_empty((len(block), grid[1]), dtype=torch.int8)
        dimension, high = self.points.shape[1], self._parts[0]
        padded_dimension = dimension if high is None else high.shape[1]
        _fill_squares[grid](
            *(self.points, *self._parts, self.norms, block, block.stride(0), flags),
            *(rows.start, row_count, columns.start, column_count),
            *(padded_dimension, height, width, min(depth, padded_dimension)),
            num_warps=warp_count,
            num_stages=stage_count,
        )
        if not self.is_direct:
            _recompute_close_pairs[(row_count,)](
                *(self.points, block, block.stride(0), flags, weights, decay, forces),
                *(rows.start, columns.start, column_count, grid[1], dimension, width, 128),
                num_warps=1,
            )
        return block
