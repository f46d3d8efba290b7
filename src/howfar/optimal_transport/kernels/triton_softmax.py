"""Log-sum-exp and softmax means over the rows of the scores `rate * x @ y.T + bias`, in linear memory."""

import torch
import triton
import triton.language as tl

from howfar.numerics.triton_elementary import INF, LN2, LOG2E
from howfar.numerics.triton_products import SplitMatrix, accumulate_product, multiply_rows, split_matrix

# Bring operands of magnitude at most 4, and softmax weights of at most 1, to the top of the range of float16.
_OPERAND_SCALE = tl.constexpr(2.0**13)
_WEIGHT_SCALE = tl.constexpr(2.0**14)
# The columns are split until there are this many programs, which fills a large GPU several times.
_TARGET_PROGRAM_COUNT = 1024
_MAX_SPLIT_COUNT = 16


def _choose_tile(dimension: int, use_low: bool, value_width: int) -> tuple[int, int, int, int, int]:
    """Return (height, width, depth, warps, stages)."""
    if dimension <= 64:
        return (128, 64, dimension, 4, 3) if not value_width else (128, 64, dimension, 8, 2)
    return (128, 128, 32 if use_low else 64, 8, 3) if not value_width else (128, 64, 32, 8, 2)


@triton.jit(do_not_specialize=["row_count", "column_count", "split_count", "split_width"])
def _reduce_scores(
    x_high: tl.tensor,
    x_low: tl.tensor,
    y_high: tl.tensor,
    y_low: tl.tensor,
    rate: tl.tensor,
    bias: tl.tensor,
    log_sums: tl.tensor,
    values_high: tl.tensor,
    values_low: tl.tensor,
    means: tl.tensor,
    value_width: int,
    row_count: int,
    column_count: int,
    split_count: int,
    split_width: int,
    DIMENSION: tl.constexpr,
    USE_LOW: tl.constexpr,
    USE_LOW_VALUES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
) -> None:
    """Store the base-2 log-sum-exp of each row over one split of the columns, and the means over it."""
    tile_count = tl.cdiv(row_count, HEIGHT)
    member, split = (tl.program_id(0) // tile_count).to(tl.int64), tl.program_id(1)
    rows = tl.minimum(tl.program_id(0) % tile_count * HEIGHT + tl.arange(0, HEIGHT), row_count - 1)
    axes = tl.program_id(2) * VALUE_WIDTH + tl.arange(0, VALUE_WIDTH)[None, :]
    x_offset, y_offset = member * row_count * DIMENSION, member * column_count * DIMENSION
    scale = tl.load(rate + member) * (LOG2E / _OPERAND_SCALE / _OPERAND_SCALE)
    largest, total = tl.full([HEIGHT], -1e30, tl.float32), tl.zeros([HEIGHT], tl.float32)
    weighted = tl.zeros([HEIGHT, VALUE_WIDTH], tl.float32)
    for start in range(split * split_width, tl.minimum((split + 1) * split_width, column_count), WIDTH):
        columns = start + tl.arange(0, WIDTH)
        in_range = columns < column_count
        products = multiply_rows(
            x_high + x_offset,
            x_low + x_offset,
            y_high + y_offset,
            y_low + y_offset,
            rows,
            tl.minimum(columns, column_count - 1),
            DIMENSION,
            DEPTH,
            USE_LOW,
        )
        scores = (
            products * scale
            + (tl.load(bias + member * column_count + columns, in_range, -INF) * LOG2E)[None, :]
        )
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, rescale = tl.exp2(scores - new_largest[:, None]), tl.exp2(largest - new_largest)
        largest, total = new_largest, total * rescale + tl.sum(weights, 1)
        if means is not None:
            offsets = (member * column_count + columns[:, None]) * value_width + axes
            weighted = accumulate_product(
                weighted * rescale[:, None],
                weights * _WEIGHT_SCALE,
                values_high + offsets,
                values_low + offsets,
                in_range[:, None] & (axes < value_width),
                USE_LOW_VALUES,
            )
    outputs = (member * row_count + rows) * split_count + split
    tl.store(log_sums + outputs, largest + tl.log2(total))
    if means is not None:
        weighted /= total[:, None] * (_WEIGHT_SCALE * _OPERAND_SCALE)
        tl.store(means + outputs[:, None] * value_width + axes, weighted, axes < value_width)


@triton.jit(do_not_specialize=["row_count", "split_count"])
def _merge_splits(
    log_sums: tl.tensor,
    log_masses: tl.tensor,
    output: tl.tensor,
    row_count: int,
    split_count: int,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT), row_count - 1)
    splits = tl.arange(0, WIDTH)[None, :]
    partial = tl.load(log_sums + rows[:, None] * split_count + splits, splits < split_count, -INF)
    largest = tl.max(partial, 1)
    log_sum = largest + tl.log2(tl.sum(tl.exp2(partial - largest[:, None]), 1))
    tl.store(output + rows, tl.load(log_masses + rows) - LN2 * log_sum)


class TritonScores:
    """The scores between `x` (batch, n, d) and `y` (batch, m, d), of magnitude at most 4.

    With `is_precise=False` the coordinates are rounded to 11 bits, which saves two products of three.
    """

    def __init__(self, x: torch.Tensor, y: torch.Tensor, is_precise: bool = True) -> None:
        dimension = x.shape[-1]
        left = split_matrix(x, _OPERAND_SCALE.value)
        right = left if y is x else split_matrix(y, _OPERAND_SCALE.value)
        self._use_low_values = self._use_low = is_precise
        if 3 * dimension <= 16:
            # All three products fit in the narrowest one.
            left, right = (
                SplitMatrix(*[torch.cat([part[..., :5] for part in parts] + [parts[0][..., -1:]], -1)] * 2)
                for parts in ((left.low, left.high, left.high), (right.high, right.low, right.high))
            )
            self._use_low = False
        self._operands = left, right

    def _reduce(
        self, rate: torch.Tensor, bias: torch.Tensor, transposed: bool, values: SplitMatrix | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        left, right = self._operands[::-1] if transposed else self._operands
        (batch_size, row_count, dimension), column_count = left.high.shape, right.high.shape[1]
        value_width = 0 if values is None else values.high.shape[-1]
        height, width, depth, warp_count, stage_count = _choose_tile(dimension, self._use_low, value_width)
        value_tile = min(triton.next_power_of_2(max(value_width, 16)), 128)
        grid = batch_size * triton.cdiv(row_count, height), max(1, triton.cdiv(value_width, value_tile))
        split_count = min(triton.cdiv(_TARGET_PROGRAM_COUNT, grid[0] * grid[1]), _MAX_SPLIT_COUNT)
        split_width = triton.cdiv(column_count, split_count * width) * width
        split_count = triton.cdiv(column_count, split_width)
        log_sums = bias.new_empty(batch_size, row_count, split_count)
        means = None if values is None else bias.new_empty(batch_size, row_count, split_count, value_width)
        _reduce_scores[grid[0], split_count, grid[1]](
            *(*left, *right, rate, bias, log_sums, *(values or (None, None)), means, value_width),
            *(
                row_count,
                column_count,
                split_count,
                split_width,
                dimension,
                self._use_low,
                self._use_low_values,
            ),
            *(height, width, depth, value_tile),
            num_warps=warp_count,
            num_stages=stage_count,
        )
        return log_sums, means

    def compute_log_scaling(
        self, rate: torch.Tensor, bias: torch.Tensor, log_masses: torch.Tensor, transposed: bool = False
    ) -> torch.Tensor:
        """Return `log_masses - logsumexp(scores)` of each row. All arguments are contiguous."""
        log_sums, output = self._reduce(rate, bias, transposed)[0], torch.empty_like(log_masses)
        _merge_splits[(triton.cdiv(output.numel(), 64),)](
            log_sums, log_masses, output, output.numel(), log_sums.shape[-1], 64, _MAX_SPLIT_COUNT
        )
        return output

    def compute_means(
        self, rate: torch.Tensor, bias: torch.Tensor, values: torch.Tensor, transposed: bool = False
    ) -> torch.Tensor:
        """Return `softmax(scores) @ values`, for `values` (batch, m, k) of magnitude at most 4."""
        log_sums, means = self._reduce(rate, bias, transposed, split_matrix(values, _OPERAND_SCALE.value))
        return (means[..., : values.shape[-1]] * (log_sums * LN2.value).softmax(-1)[..., None]).sum(-2)
