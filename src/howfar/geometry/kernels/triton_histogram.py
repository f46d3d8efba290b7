"""A histogram of the squared distances between all pairs of points on a GPU, for their median."""

import torch
import triton
import triton.language as tl

from howfar.geometry.kernels.triton_distances import DistanceBlocks
from howfar.geometry.kernels.triton_similarities import iterate_blocks

_HEIGHT, _WIDTH = 128, 512


@triton.jit(do_not_specialize=["row_start", "row_stop", "column_start", "column_stop", "bin_count"])
def _count_block(
    points: tl.tensor,
    block: tl.tensor,
    stride: int,
    is_present: tl.tensor,
    bounds: tl.tensor,
    counts: tl.tensor,
    row_start: int,
    row_stop: int,
    column_start: int,
    column_stop: int,
    bin_count: int,
    DIMENSION: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    low, high, shift = tl.load(bounds), tl.load(bounds + 1), tl.load(bounds + 2)
    block_columns = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    columns = tl.minimum(column_start + block_columns, column_stop - 1)
    has_column = (column_start + block_columns < column_stop) & tl.load(is_present + columns)
    below, above = tl.zeros([WIDTH], tl.int32), tl.zeros([WIDTH], tl.int32)
    first_row = row_start + tl.program_id(1) * HEIGHT
    for row in tl.range(first_row, tl.minimum(first_row + HEIGHT, row_stop), loop_unroll_factor=4):
        if block is None:
            squares = tl.zeros([WIDTH], tl.float32)
            for axis in tl.static_range(DIMENSION):
                difference = tl.load(points + columns * DIMENSION + axis) - tl.load(
                    points + row * DIMENSION + axis
                )
                squares += difference * difference
        else:
            squares = tl.abs(
                tl.load(block + (row - row_start) * stride + block_columns, block_columns < stride, 0.0)
            )
        is_counted = (
            has_column & (columns > tl.where(tl.load(is_present + row), row, column_stop)) & (squares > 0)
        )
        bits = squares.to(tl.int32, bitcast=True)
        # Most pairs, and any heavy tie at a bound, are counted in registers.
        below += (is_counted & (bits <= low)).to(tl.int32)
        above += (is_counted & (bits > low) & (bits >= high)).to(tl.int32)
        is_inside = is_counted & (bits > low) & (bits < high)
        tl.atomic_add(counts + 1 + ((bits - low - 1) >> shift), 1, is_inside, sem="relaxed")
    tl.atomic_add(counts, tl.sum(below).to(tl.int64), sem="relaxed")
    tl.atomic_add(counts + bin_count + 1, tl.sum(above).to(tl.int64), sem="relaxed")


def count_squares(
    distances: DistanceBlocks, is_present: torch.Tensor, bounds: torch.Tensor, bin_count: int
) -> torch.Tensor:
    """Count the non-zero squared distances of the present points by their bit patterns.

    `bounds` holds (low, high, log2 of the bin width). The counts are: at most low; `bin_count` bins from
    low + 1; at least high.
    """
    points = distances.points
    counts = points.new_zeros(bin_count + 2, dtype=torch.int64)
    for rows, columns, _ in iterate_blocks(len(points)):
        block = None if distances.is_direct else distances.compute_signed_squares(rows, columns)
        grid = triton.cdiv(columns.stop - columns.start, _WIDTH), triton.cdiv(rows.stop - rows.start, _HEIGHT)
        _count_block[grid](
            *(points, block, 0 if block is None else block.stride(0), is_present, bounds, counts),
            *(rows.start, rows.stop, columns.start, columns.stop, bin_count),
            *(points.shape[1] if block is None else 0, _HEIGHT, _WIDTH),
        )
        del block
    return counts
