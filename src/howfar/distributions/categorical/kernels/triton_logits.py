"""Triton kernels for KL, cross-entropy, JS and Hellinger between rows of logits or weights.

The forward kernel keeps six numbers a row, from which the backward kernel recomputes the
probabilities, so the gradients are the only large allocations. An invalid row gives NaN.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from howfar.distributions.categorical.kernels.triton_terms import (
    compute_log_mixture_ratio,
    compute_log_ratio_magnitude,
    compute_term,
)
from howfar.numerics.triton_elementary import INF, LN2, exp, log2

STATISTIC_COUNT = 6
"""For p and then q: the largest logit, the log-normalizer after it, and the mean derivative."""

# (tile size, warps) of the forward and the backward kernel.
_FORWARD_TILE, _BACKWARD_TILE = (2048, 4), (2048, 4)
_MIN_FLOAT = tl.constexpr(torch.finfo(torch.float32).min)
# The one-pass value has an absolute error of about 2e-7. Below this it is recomputed.
_CANCELLATION_THRESHOLD = tl.constexpr(1e-4)


@triton.jit
def _load_logits(starts: tl.tensor, columns: tl.tensor, width: int, ARE_LOGITS: tl.constexpr) -> tl.tensor:
    values = tl.load(starts + columns, columns < width, -INF if ARE_LOGITS else 0.0).to(tl.float32)
    if not ARE_LOGITS:
        is_small = values < 2.0**-100
        values = LN2 * (log2(tl.where(is_small, values * 2.0**64, values)) - tl.where(is_small, 64.0, 0.0))
    return values


@triton.jit
def _compute_mixture_log_ratio(log_ratio: tl.tensor) -> tl.tensor:
    """Return ln(p / m) from ln(p / q). It is finite, and meaningless where p is 0."""
    magnitude = compute_log_ratio_magnitude(log_ratio)
    return compute_log_mixture_ratio(exp(-magnitude)) - tl.where(log_ratio > 0, 0.0, magnitude)


@triton.jit
def _is_valid_row(largest: tl.tensor, total: tl.tensor, SUM_TOLERANCE: tl.constexpr) -> tl.tensor:
    is_valid = total > 0
    if SUM_TOLERANCE < 1:
        is_valid &= tl.abs(exp(largest) * total - 1) <= SUM_TOLERANCE + 1e-5
    return is_valid


@triton.jit(do_not_specialize=["row_count", "inner_count"])
def _reduce_rows(
    p: tl.tensor,
    p_outer_stride: int,
    p_inner_stride: int,
    q: tl.tensor,
    q_outer_stride: int,
    q_inner_stride: int,
    row_count: int,
    inner_count: int,
    width: int,
    statistics: tl.tensor,
    output: tl.tensor,
    MEASURE: tl.constexpr,
    P_LOGITS: tl.constexpr,
    Q_LOGITS: tl.constexpr,
    P_TOLERANCE: tl.constexpr,
    Q_TOLERANCE: tl.constexpr,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT), row_count - 1)[:, None]
    p += rows // inner_count * p_outer_stride + rows % inner_count * p_inner_stride
    q += rows // inner_count * q_outer_stride + rows % inner_count * q_inner_stride
    lanes = tl.arange(0, BLOCK)[None, :]
    IS_ONE_PASS: tl.constexpr = MEASURE == "kl" or MEASURE == "cross_entropy"

    p_max, q_max = tl.full([HEIGHT, 1], _MIN_FLOAT, tl.float32), tl.full([HEIGHT, 1], _MIN_FLOAT, tl.float32)
    p_sums = tl.zeros([HEIGHT, BLOCK], tl.float32)
    q_sums, sums = p_sums, p_sums
    for start in range(0, width, BLOCK):
        a, b = (
            _load_logits(p, start + lanes, width, P_LOGITS),
            _load_logits(q, start + lanes, width, Q_LOGITS),
        )
        new_p_max = tl.maximum(p_max, tl.max(a, 1, keep_dims=True))
        new_q_max = tl.maximum(q_max, tl.max(b, 1, keep_dims=True))
        p_shift, q_shift = p_max - new_p_max, q_max - new_q_max
        a, b, p_max, q_max = a - new_p_max, b - new_q_max, new_p_max, new_q_max
        weights, rescale = exp(a), exp(p_shift)
        if IS_ONE_PASS:
            # The terms are relative to both running maxima, so that a large offset cannot cancel.
            shift, terms = (p_shift - q_shift, a - b) if MEASURE == "kl" else (-q_shift, -b)
            sums = sums * rescale + p_sums * (rescale * shift) + weights * tl.where(a == -INF, 0.0, terms)
        p_sums = p_sums * rescale + weights
        q_sums = q_sums * exp(q_shift) + exp(b)
    p_total, q_total = tl.sum(p_sums, 1, keep_dims=True), tl.sum(q_sums, 1, keep_dims=True)
    p_normalizer, q_normalizer = tl.log(p_total), tl.log(q_total)
    normalizer_ratio = tl.where(p_total == q_total, 0.0, tl.log(p_total / q_total))

    value = tl.sum(sums, 1, keep_dims=True) / p_total + (
        -normalizer_ratio if MEASURE == "kl" else q_normalizer
    )
    p_mean = value
    is_accurate = (value > _CANCELLATION_THRESHOLD) & (value < INF) & IS_ONE_PASS
    if tl.min(is_accurate.to(tl.int32)) == 0:
        sums = tl.zeros([HEIGHT, BLOCK], tl.float32)
        p_sums = sums
        for step in range(0, width, BLOCK):
            # In reverse, since the end of the row is still in the cache.
            columns = (width - 1) // BLOCK * BLOCK - step + lanes
            a = _load_logits(p, columns, width, P_LOGITS) - p_max
            b = _load_logits(q, columns, width, Q_LOGITS) - q_max
            log_ratio = (a - b) - normalizer_ratio
            sums += compute_term(a - p_normalizer, b - q_normalizer, log_ratio, MEASURE)
            if MEASURE == "js":
                p_sums += exp(a - p_normalizer) * _compute_mixture_log_ratio(log_ratio)
        value = tl.where(is_accurate, value, tl.sum(sums, 1, keep_dims=True))
        p_mean = tl.sum(p_sums, 1, keep_dims=True) if MEASURE == "js" else tl.where(value < INF, value, 0.0)

    statistics += rows * 6
    tl.store(statistics, p_max)
    tl.store(statistics + 1, p_normalizer)
    tl.store(statistics + 2, p_mean)
    tl.store(statistics + 3, q_max)
    tl.store(statistics + 4, q_normalizer)
    tl.store(statistics + 5, 2 * value - p_mean)
    if not IS_ONE_PASS:
        value = tl.minimum(value, LN2 if MEASURE == "js" else 1.0)
    is_valid = _is_valid_row(p_max, p_total, P_TOLERANCE) & _is_valid_row(q_max, q_total, Q_TOLERANCE)
    value = tl.sqrt(value) if MEASURE == "hellinger" else value
    tl.store(output + rows, tl.where(is_valid, value, INF - INF))


@triton.jit(do_not_specialize=["row_count", "inner_count"])
def _write_gradients(
    p: tl.tensor,
    p_outer_stride: int,
    p_inner_stride: int,
    q: tl.tensor,
    q_outer_stride: int,
    q_inner_stride: int,
    row_count: int,
    inner_count: int,
    width: int,
    statistics: tl.tensor,
    cotangent: tl.tensor,
    cotangent_stride: int,
    p_gradient: tl.tensor,
    q_gradient: tl.tensor,
    MEASURE: tl.constexpr,
    P_LOGITS: tl.constexpr,
    Q_LOGITS: tl.constexpr,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    block_count = tl.cdiv(width, BLOCK)
    rows = (tl.program_id(0) // block_count).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    rows = tl.minimum(rows, row_count - 1)[:, None]
    columns = tl.program_id(0) % block_count * BLOCK + tl.arange(0, BLOCK)[None, :]
    p += rows // inner_count * p_outer_stride + rows % inner_count * p_inner_stride
    q += rows // inner_count * q_outer_stride + rows % inner_count * q_inner_stride
    statistics += rows * 6
    log_p = (_load_logits(p, columns, width, P_LOGITS) - tl.load(statistics)) - tl.load(statistics + 1)
    log_q = (_load_logits(q, columns, width, Q_LOGITS) - tl.load(statistics + 3)) - tl.load(statistics + 4)
    p_mean, q_mean = tl.load(statistics + 2), tl.load(statistics + 5)
    scale = tl.load(cotangent + rows * cotangent_stride).to(tl.float32)

    if MEASURE == "kl" or MEASURE == "cross_entropy":
        derivative = (log_p - log_q if MEASURE == "kl" else -log_q) - p_mean
        by_p = tl.where(tl.abs(derivative) < INF, exp(log_p) * derivative, 0.0)
        by_q = tl.where(log_q == -INF, 0.0, exp(log_q) - exp(log_p))
    elif MEASURE == "js":
        by_p = 0.5 * exp(log_p) * (_compute_mixture_log_ratio(log_p - log_q) - p_mean)
        by_q = 0.5 * exp(log_q) * (_compute_mixture_log_ratio(log_q - log_p) - q_mean)
    else:
        p_root, q_root = exp(0.5 * log_p), exp(0.5 * log_q)
        by_p = 0.5 * p_root * ((p_root - q_root) - p_root * p_mean)
        by_q = 0.5 * q_root * ((q_root - p_root) - q_root * p_mean)
        if MEASURE == "hellinger":
            # The root has a corner at 0.
            scale *= tl.where(p_mean > 0, 0.5 * tl.rsqrt(p_mean), 0.0)
    if p_gradient is not None:
        tl.store(p_gradient + rows * width + columns, scale * by_p, columns < width)
    if q_gradient is not None:
        tl.store(q_gradient + rows * width + columns, scale * by_q, columns < width)


def _describe_operands(p: torch.Tensor, q: torch.Tensor) -> tuple[object, ...]:
    """Return the kernels' leading arguments. Two batch strides let `logits[:, :-1]` pass without a copy."""
    width, inner_count = p.shape[-1], p.shape[-2] if p.ndim > 1 else 1
    arguments: list[object] = []
    for operand in (p, q):
        operand = (operand if operand.stride(-1) == 1 else operand.contiguous()).reshape(
            -1, inner_count, width
        )
        arguments += [operand, *operand.stride()[:2]]
    return *arguments, math.prod(p.shape[:-1]), inner_count, width


def _choose_tile(width: int, tile_size: int) -> tuple[int, int]:
    block = min(triton.next_power_of_2(width), tile_size)
    return max(1, tile_size // 2 // block), block


def compute_values(
    p: torch.Tensor, q: torch.Tensor, measure: str, are_logits: Sequence[bool], tolerances: Sequence[float]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the measure of each row of two equally shaped tensors, and the statistics for its gradient.

    Rows of weights must sum to 1 within their tolerance, if that is below 1.
    """
    output = p.new_empty(p.shape[:-1], dtype=torch.promote_types(p.dtype, q.dtype))
    statistics = p.new_empty((*output.shape, STATISTIC_COUNT), dtype=torch.float32)
    height, block = _choose_tile(p.shape[-1], _FORWARD_TILE[0])
    _reduce_rows[(triton.cdiv(output.numel(), height),)](
        *_describe_operands(p, q),
        *(statistics, output, measure, *are_logits, *tolerances, height, block),
        num_warps=_FORWARD_TILE[1],
    )
    return output, statistics


def compute_gradients(
    p: torch.Tensor,
    q: torch.Tensor,
    statistics: torch.Tensor,
    cotangent: torch.Tensor,
    measure: str,
    are_logits: Sequence[bool],
    are_required: Sequence[bool],
) -> list[torch.Tensor | None]:
    """Return the gradients of `(cotangent * values).sum()` that are required; those operands are logits."""
    gradients = [
        x.new_empty(x.shape) if required else None for x, required in zip((p, q), are_required, strict=True)
    ]
    cotangent = cotangent.reshape(-1)
    height, block = _choose_tile(p.shape[-1], _BACKWARD_TILE[0])
    _write_gradients[(triton.cdiv(len(cotangent), height) * triton.cdiv(p.shape[-1], block),)](
        *_describe_operands(p, q),
        *(statistics, cotangent, cotangent.stride(0), *gradients, measure, *are_logits, height, block),
        num_warps=_BACKWARD_TILE[1],
    )
    return gradients
