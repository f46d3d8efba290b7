"""Matrix products with float32 accuracy on tensor cores.

An operand is split into a high and a low 16-bit part. The three products that omit low × low
carry 22 bits in float16 and 16 bits in bfloat16, at several times the speed of a float32 product.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from howfar.numerics.triton_elementary import IS_INTERPRETED

WIDE_RANGE_DTYPE = torch.float32 if IS_INTERPRETED else torch.bfloat16
"""For operands whose magnitude is not known to fit float16."""


class SplitMatrix(NamedTuple):
    """A matrix as `high + low`, with its columns zero-padded to the tile width of a product."""

    high: torch.Tensor
    low: torch.Tensor

    def select_rows(self, rows: slice) -> "SplitMatrix":
        return SplitMatrix(self.high[rows], self.low[rows])


@triton.jit(do_not_specialize=["element_count"])
def _split_elements(
    values: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    element_count: int,
    width: int,
    padded_width: int,
    scale: float,
    BLOCK: tl.constexpr,
) -> None:
    indices = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows, columns, in_range = indices // padded_width, indices % padded_width, indices < element_count
    scaled = (
        tl.load(values + rows * width + columns, in_range & (columns < width), 0.0).to(tl.float32) * scale
    )
    leading = scaled.to(high.dtype.element_ty)
    tl.store(high + indices, leading, in_range)
    tl.store(low + indices, scaled - leading.to(tl.float32), in_range)


def split_matrix(values: torch.Tensor, scale: float = 1.0, dtype: torch.dtype = torch.float16) -> SplitMatrix:
    """Split `scale * values`, of shape (..., width). In float16 its magnitude must be below 2^16."""
    width = values.shape[-1]
    padded_width = max(16, triton.next_power_of_2(width)) if width <= 64 else triton.cdiv(width, 64) * 64
    high, low = values.new_empty((2, *values.shape[:-1], padded_width), dtype=dtype)
    _split_elements[(triton.cdiv(high.numel(), 1024),)](
        values.contiguous(), high, low, high.numel(), width, padded_width, scale, 1024
    )
    return SplitMatrix(high, low)


@triton.jit
def multiply_rows(
    left_high: tl.tensor,
    left_low: tl.tensor,
    right_high: tl.tensor,
    right_low: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    USE_LOW: tl.constexpr,
) -> tl.tensor:
    """Return the dot products of `rows` of the left matrix with `columns` (also rows) of the right one."""
    left = rows[:, None].to(tl.int64) * WIDTH + tl.arange(0, DEPTH)[None, :]
    right = columns[None, :].to(tl.int64) * WIDTH + tl.arange(0, DEPTH)[:, None]
    products = tl.zeros([rows.shape[0], columns.shape[0]], tl.float32)
    for start in range(0, WIDTH, DEPTH):
        left_tile, right_tile = tl.load(left_high + start + left), tl.load(right_high + start + right)
        if USE_LOW:
            products = tl.dot(tl.load(left_low + start + left), right_tile, products)
            products = tl.dot(left_tile, tl.load(right_low + start + right), products)
        products = tl.dot(left_tile, right_tile, products)
    return products


@triton.jit
def accumulate_product(
    total: tl.tensor, tile: tl.tensor, high: tl.tensor, low: tl.tensor, mask: tl.tensor, USE_LOW: tl.constexpr
) -> tl.tensor:
    """Return `total + tile @ matrix` for a float32 `tile`, and pointers to the parts of a split matrix."""
    right = tl.load(high, mask, 0.0)
    left = tile.to(right.dtype)
    if USE_LOW:
        total = tl.dot((tile - left.to(tl.float32)).to(right.dtype), right, total)
        total = tl.dot(left, tl.load(low, mask, 0.0), total)
    return tl.dot(left, right, total)
