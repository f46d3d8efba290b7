"""Sums and products of the matrix of similarities between float32 points on a GPU, in linear memory.

The similarity k is -distance if `decay` is None, else exp(-decay distance²). For signed weights w, the
potential of point i is Σ_j w_j k(i, j), and its force is the gradient of that by the point.
"""

from collections.abc import Iterator

import torch
import triton
import triton.language as tl

from howfar.geometry.kernels.triton_distances import DistanceBlocks, evaluate_similarity
from howfar.numerics.triton_products import (
    WIDE_RANGE_DTYPE,
    SplitMatrix,
    accumulate_product,
    split_matrix,
)

# One block of squared distances takes at most 512 MB.
_BLOCK_HEIGHT, _BLOCK_WIDTH = 8192, 16384
# (height, depth, most columns of the right operand, warps, stages)
_PRODUCT_TILE = (128, 32, 128, 8, 3)
# A float32 sum takes at most this many terms; the partial sums are added in float64.
_SPLIT_WIDTH = 2048
# (points a tile, warps)
_DIRECT_TILE = (512, 4)
_MAX_DIRECT_SPLIT_COUNT = 48


@triton.jit(do_not_specialize=["point_count", "full_count", "split_width"])
def _sum_directly(
    points: tl.tensor,
    decay: tl.tensor,
    potentials: tl.tensor,
    forces: tl.tensor,
    point_count: int,
    full_count: int,
    split_width: int,
    TILE: tl.constexpr,
) -> None:
    """`points` holds (x, y, z, weight). `full_count` and `split_width` are multiples of TILE."""
    row_start, split = tl.program_id(0) * TILE, tl.program_id(1)
    rows = tl.minimum(row_start + tl.arange(0, TILE), point_count - 1)
    x, y, z = tl.load(points + rows * 4), tl.load(points + rows * 4 + 1), tl.load(points + rows * 4 + 2)
    is_full = row_start < full_count
    first_column = tl.maximum(split * split_width, tl.where(is_full, 0, row_start))
    total = tl.zeros([TILE], tl.float64)
    x_force = tl.zeros([TILE], tl.float32)
    y_force, z_force = x_force, x_force
    for start in range(first_column, tl.minimum((split + 1) * split_width, point_count), TILE):
        partial, stop = tl.zeros([TILE], tl.float32), tl.minimum(start + TILE, point_count)
        if is_full:
            for column in tl.range(start, stop, loop_unroll_factor=4):
                other = points + column * 4
                dx, dy, dz, weight = (
                    tl.load(other) - x,
                    tl.load(other + 1) - y,
                    tl.load(other + 2) - z,
                    tl.load(other + 3),
                )
                similarity, factor = evaluate_similarity(dx * dx + dy * dy + dz * dz, decay)
                partial += weight * similarity
                factor *= weight
                x_force, y_force, z_force = (
                    x_force + factor * dx,
                    y_force + factor * dy,
                    z_force + factor * dz,
                )
        else:
            for column in tl.range(start, stop, loop_unroll_factor=4):
                other = points + column * 4
                dx, dy, dz = tl.load(other) - x, tl.load(other + 1) - y, tl.load(other + 2) - z
                partial += tl.load(other + 3) * evaluate_similarity(dx * dx + dy * dy + dz * dz, decay)[0]
        total += partial.to(tl.float64) * tl.where(start >= tl.maximum(full_count, row_start + TILE), 2, 1)
    offsets = split.to(tl.int64) * point_count + rows
    tl.store(potentials + offsets, total)
    tl.store(forces + offsets * 3, x_force)
    tl.store(forces + offsets * 3 + 1, y_force)
    tl.store(forces + offsets * 3 + 2, z_force)


@triton.jit(do_not_specialize=["row_count", "column_count", "mirror_start"])
def _reduce_block(
    block: tl.tensor,
    stride: int,
    decay: tl.tensor,
    weights: tl.tensor,
    potentials: tl.tensor,
    centered: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    padded_width: int,
    products: tl.tensor,
    width: int,
    row_count: int,
    column_count: int,
    mirror_start: int,
    SPLIT_WIDTH: tl.constexpr,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Reduce one split of a block's columns. Columns from `mirror_start` on count twice in the similarities.

    With `weights` it gives potentials, and with `centered` also forces; without, similarities @ (high + low).
    """
    axes = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows, split = tl.program_id(1) * HEIGHT + tl.arange(0, HEIGHT), tl.program_id(2)
    block += rows[:, None].to(tl.int64) * stride
    totals, factor_totals = tl.zeros([HEIGHT, DEPTH], tl.float32), tl.zeros([HEIGHT, DEPTH], tl.float32)
    product = tl.zeros([HEIGHT, WIDTH], tl.float32)
    for start in range(split * SPLIT_WIDTH, tl.minimum((split + 1) * SPLIT_WIDTH, column_count), DEPTH):
        columns = start + tl.arange(0, DEPTH)
        in_range = columns < column_count
        squares = tl.load(block + columns[None, :])
        similarity, factor = evaluate_similarity(tl.abs(squares), decay)
        multiplicity = tl.where(in_range, tl.where(columns >= mirror_start, 2.0, 1.0), 0.0)
        if weights is None:
            tile = similarity * multiplicity[None, :]
        else:
            weight = tl.load(weights + columns, in_range, 0.0)
            totals += similarity * (weight * multiplicity)[None, :]
            # The forces of close pairs were taken from their differences.
            tile = tl.where(squares > 0, factor * weight[None, :], 0.0)
            factor_totals += tile
        if products is not None:
            offsets = columns[:, None].to(tl.int64) * padded_width + axes
            mask = in_range[:, None] & (axes < padded_width)
            product = accumulate_product(product, tile, high + offsets, low + offsets, mask, True)
    outputs = split.to(tl.int64) * row_count + rows
    if weights is not None:
        tl.store(
            potentials + outputs, tl.sum(totals, 1), rows < tl.where(tl.program_id(0) == 0, row_count, 0)
        )
    if products is not None:
        is_stored = (rows < row_count)[:, None] & (axes < width)
        if centered is not None:
            product -= tl.sum(factor_totals, 1)[:, None] * tl.load(
                centered + rows[:, None] * width + axes, is_stored
            )
        tl.store(products + outputs[:, None] * width + axes, product, is_stored)


def _split_evenly(start: int, stop: int, max_size: int) -> list[slice]:
    size = triton.cdiv(stop - start, triton.cdiv(stop - start, max_size)) if stop > start else 1
    size = min(triton.cdiv(size, 128) * 128, max_size)
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def iterate_blocks(point_count: int, full_count: int = 0) -> Iterator[tuple[slice, slice, int]]:
    """Yield (rows, columns, index in the block of the first column that also stands for its mirror image).

    The first `full_count` rows meet all columns, and the others only those from the diagonal block on.
    """
    for rows in _split_evenly(0, full_count, _BLOCK_HEIGHT) + _split_evenly(
        full_count, point_count, _BLOCK_HEIGHT // 2
    ):
        for columns in _split_evenly(0 if rows.start < full_count else rows.start, point_count, _BLOCK_WIDTH):
            yield rows, columns, max(full_count, rows.stop) - columns.start


def _launch_reduction(
    block: torch.Tensor,
    rows: slice,
    columns: slice,
    mirror_start: int,
    decay: torch.Tensor | None,
    weights: torch.Tensor | None,
    operand: SplitMatrix | None,
    width: int,
    centered: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the potentials and the products of each split of the columns, on the first axis."""
    height, depth, max_tile_width, warp_count, stage_count = _PRODUCT_TILE
    row_count, column_count = rows.stop - rows.start, columns.stop - columns.start
    split_count = triton.cdiv(column_count, _SPLIT_WIDTH)
    potentials = block.new_empty(split_count, row_count)
    products = block.new_empty(split_count, row_count, 0 if operand is None else width)
    parts, padded_width = (
        ((None, None), 16) if operand is None else (operand.select_rows(columns), operand.high.shape[1])
    )
    tile_width = min(max_tile_width, triton.next_power_of_2(padded_width))
    _reduce_block[triton.cdiv(padded_width, tile_width), triton.cdiv(row_count, height), split_count](
        *(block, block.stride(0), decay, None if weights is None else weights[columns], potentials, centered),
        *(
            *parts,
            padded_width,
            None if operand is None else products,
            width,
            row_count,
            column_count,
            mirror_start,
        ),
        *(_SPLIT_WIDTH, height, depth, tile_width),
        num_warps=warp_count,
        num_stages=stage_count,
    )
    return potentials, products


def compute_potentials(
    distances: DistanceBlocks, weights: torch.Tensor, decay: torch.Tensor | None, force_count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return float64 potentials (n,), and forces (n, d) of which the first `force_count` are computed.

    Unless those are all, symmetry saves work, and only the weighted sum of the potentials is right.
    """
    points = distances.points
    point_count, dimension = points.shape
    if distances.is_direct:
        tile, warp_count = _DIRECT_TILE
        tile_count = triton.cdiv(point_count, tile)
        tiles_per_split = triton.cdiv(tile_count, _MAX_DIRECT_SPLIT_COUNT)
        split_count = triton.cdiv(tile_count, tiles_per_split)
        padding = [points.new_zeros(point_count, 3 - dimension)] if dimension < 3 else []
        potentials = points.new_empty((split_count, point_count), dtype=torch.float64)
        forces = points.new_empty(split_count, point_count, 3)
        _sum_directly[tile_count, split_count](
            *(torch.cat([points, *padding, weights[:, None]], 1), decay, potentials, forces, point_count),
            *(triton.cdiv(force_count, tile) * tile, tiles_per_split * tile, tile),
            num_warps=warp_count,
        )
        return potentials.sum(0), forces[..., :dimension].sum(0)

    potentials, forces = points.new_zeros(point_count, dtype=torch.float64), torch.zeros_like(points)
    operand = split_matrix(distances.centered, dtype=WIDE_RANGE_DTYPE) if force_count else None
    for rows, columns, mirror_start in iterate_blocks(point_count, force_count):
        has_forces = rows.start < force_count
        block = distances.compute_signed_squares(
            rows, columns, weights, decay, forces if has_forces else None
        )
        partial_potentials, partial_forces = _launch_reduction(
            *(block, rows, columns, mirror_start, decay, weights),
            *(operand if has_forces else None, dimension, distances.centered[rows]),
        )
        del block
        potentials[rows].add_(partial_potentials.sum(0, dtype=torch.float64))
        if has_forces:
            forces[rows].add_(partial_forces.sum(0))
    return potentials, forces


def compute_quadratic_forms(
    distances: DistanceBlocks, decay: torch.Tensor | None, vectors: torch.Tensor
) -> torch.Tensor:
    """Return cᵀKc in float64 for each column c of the float32 `vectors`, of shape (n, count)."""
    operand, width = split_matrix(vectors, dtype=WIDE_RANGE_DTYPE), vectors.shape[1]
    total = vectors.new_zeros(width, dtype=torch.float64)
    for rows, columns, mirror_start in iterate_blocks(len(vectors)):
        block = distances.compute_signed_squares(rows, columns)
        products = _launch_reduction(block, rows, columns, mirror_start, decay, None, operand, width)[1]
        del block
        total += (products.sum(0) * vectors[rows]).sum(0, dtype=torch.float64)
    return total
