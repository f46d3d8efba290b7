"""Blocks of a measure between all pairs of probability vectors on a GPU.

A factored sum gives each entry. Where that has cancelled, the entry is flagged and recomputed from
the non-negative terms of the measure. Logarithms are taken relative to the uniform distribution,
which keeps the factored sums of flat distributions small.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from howfar.distributions.categorical.kernels.triton_terms import compute_term
from howfar.numerics.triton_elementary import INF, LN2, find_first, log2
from howfar.numerics.triton_products import multiply_rows, split_matrix

# (height, width, depth, warps, stages), and (height, width, warps) where the terms are not products.
_PRODUCT_TILE = (128, 128, 32, 8, 3)
_TERMWISE_TILE = (16, 512, 4)
_PROBABILITY_SCALE, _LOG_SCALE = tl.constexpr(2.0**15), tl.constexpr(2.0**5)
# A row with a lower log-probability, other than -inf, does not fit the float16 operand.
_MIN_LOG_PROBABILITY = -2000.0
# A factored sum has a relative error of about 3e-7. Results below this proportion of it are recomputed.
_CANCELLATION_THRESHOLD = tl.constexpr(1e-3)


@triton.jit
def _store_tile(
    output: tl.tensor,
    stride: int,
    flags: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_count: int,
    column_count: int,
    values: tl.tensor,
    is_accurate: tl.tensor,
) -> None:
    """Store `values`, and -1 in place of those that are not accurate."""
    values = tl.where(is_accurate, values, -1.0)
    mask = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    tl.store(output + rows[:, None].to(tl.int64) * stride + columns[None, :], values, mask)
    tile_count = tl.cdiv(column_count, columns.shape[0])
    tl.store(
        flags + rows.to(tl.int64) * tile_count + tl.program_id(0) % tile_count,
        tl.min(values, 1) < 0,
        rows < row_count,
    )


@triton.jit
def _locate_tile(column_count: int, HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    tile_count = tl.cdiv(column_count, WIDTH)
    rows = tl.program_id(0) // tile_count * HEIGHT + tl.arange(0, HEIGHT)
    return rows, tl.program_id(0) % tile_count * WIDTH + tl.arange(0, WIDTH)


@triton.jit(do_not_specialize=["row_count"])
def _fill_from_products(
    p_high: tl.tensor,
    p_low: tl.tensor,
    p_support: tl.tensor,
    p_offsets: tl.tensor,
    q_high: tl.tensor,
    q_low: tl.tensor,
    q_support: tl.tensor,
    q_offsets: tl.tensor,
    output: tl.tensor,
    stride: int,
    flags: tl.tensor,
    row_count: int,
    column_count: int,
    MEASURE: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows, columns = _locate_tile(column_count, HEIGHT, WIDTH)
    i, j = tl.minimum(rows, row_count - 1), tl.minimum(columns, column_count - 1)
    products = multiply_rows(p_high, p_low, q_high, q_low, i, j, FEATURE_COUNT, DEPTH, True)
    # The error of the accumulation grows with the number of terms.
    threshold: tl.constexpr = _CANCELLATION_THRESHOLD * max(1.0, FEATURE_COUNT / 256)
    if p_support is None:
        affinity = products * (1 / _PROBABILITY_SCALE / _PROBABILITY_SCALE)
        values, is_accurate = 1 - affinity, affinity < 1 - threshold
        if MEASURE == "hellinger":
            values = tl.sqrt(values)
        if MEASURE == "bhattacharyya":
            values, is_accurate = -LN2 * log2(affinity), is_accurate & (affinity > 1e-6)
    else:
        cross_entropy = products * (-1 / _PROBABILITY_SCALE / _LOG_SCALE)
        values = cross_entropy + tl.load(p_offsets + i)[:, None] + tl.load(q_offsets + j)[None, :]
        is_accurate = values > threshold * (tl.abs(cross_entropy) + 1)
        # The last offset tells whether any outcome is impossible in an operand of the logarithm.
        if tl.load(q_offsets + column_count) != 0:
            unmatched = multiply_rows(
                p_support, p_support, q_support, q_support, i, j, FEATURE_COUNT, DEPTH, False
            )
            values, is_accurate = tl.where(unmatched > 0, INF, values), is_accurate | (unmatched > 0)
    _store_tile(output, stride, flags, rows, columns, row_count, column_count, values, is_accurate)


@triton.jit(do_not_specialize=["row_count"])
def _fill_from_terms(
    p: tl.tensor,
    p_stride: int,
    p_offsets: tl.tensor,
    q: tl.tensor,
    q_stride: int,
    q_offsets: tl.tensor,
    output: tl.tensor,
    stride: int,
    flags: tl.tensor,
    row_count: int,
    column_count: int,
    outcome_count: int,
    MEASURE: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`p` and `q` hold the probabilities times `outcome_count / 2`, with a row for each outcome."""
    rows, columns = _locate_tile(column_count, HEIGHT, WIDTH)
    p, q = p + rows[:, None], q + columns[None, :]
    totals = tl.zeros([HEIGHT, WIDTH], tl.float32)
    for _ in tl.range(outcome_count, loop_unroll_factor=2):
        if MEASURE == "js":
            mixture = tl.load(p) + tl.load(q)
            totals -= mixture * log2(mixture)
        else:
            totals += tl.abs(tl.load(p) - tl.load(q))
        p, q = p + p_stride, q + q_stride
    totals /= outcome_count
    threshold = _CANCELLATION_THRESHOLD * tl.maximum(1.0, tl.sqrt(outcome_count / 256.0))
    if MEASURE == "js":
        values = totals * LN2 + tl.load(p_offsets + rows)[:, None] + tl.load(q_offsets + columns)[None, :]
        values, is_accurate = tl.minimum(values, LN2), values > threshold * (tl.abs(totals) + 1)
    else:
        values, is_accurate = tl.minimum(totals, 1.0), totals > threshold
    _store_tile(output, stride, flags, rows, columns, row_count, column_count, values, is_accurate)


@triton.jit
def _compute_entry(p: tl.tensor, q: tl.tensor, outcome_count: int, MEASURE: tl.constexpr) -> tl.tensor:
    """Return the measure between two rows of float64 log-probabilities."""
    totals, affinities = tl.zeros([128], tl.float32), tl.zeros([128], tl.float64)
    for start in range(0, outcome_count, 128):
        outcomes = start + tl.arange(0, 128)
        log_p, log_q = (
            tl.load(p + outcomes, outcomes < outcome_count, -INF),
            tl.load(q + outcomes, outcomes < outcome_count, -INF),
        )
        totals += compute_term(
            log_p.to(tl.float32), log_q.to(tl.float32), (log_p - log_q).to(tl.float32), MEASURE
        )
        # A term may have discarded the NaN that marks an invalid row.
        totals += tl.where((log_p <= 0) & (log_q <= 0), 0.0, INF - INF)
        if MEASURE == "bhattacharyya":
            affinities += tl.exp(0.5 * (log_p + log_q))
    value = tl.sum(totals)
    if MEASURE == "hellinger":
        value = tl.sqrt(value)
    if MEASURE == "bhattacharyya":
        value = tl.where(
            value < 1e-3, value * (1 + value * (0.5 + value / 3)), -tl.log(tl.sum(affinities)).to(tl.float32)
        )
    return value


@triton.jit(do_not_specialize=["column_count", "outcome_count"])
def _recompute_flagged(
    p: tl.tensor,
    q: tl.tensor,
    output: tl.tensor,
    stride: int,
    flags: tl.tensor,
    column_count: int,
    outcome_count: int,
    MEASURE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, tile_count = tl.program_id(0).to(tl.int64), tl.cdiv(column_count, WIDTH)
    for first_tile in range(tl.program_id(1) * 128, tile_count, tl.num_programs(1) * 128):
        tiles = first_tile + tl.arange(0, 128)
        is_flagged = tl.load(flags + row * tile_count + tiles, tiles < tile_count, 0) != 0
        tile = find_first(is_flagged, tiles)
        while tile >= 0:
            columns = tile * WIDTH + tl.arange(0, WIDTH)
            is_cancelled = tl.load(output + row * stride + columns, columns < column_count, 0.0) < 0
            column = find_first(is_cancelled, columns)
            while column >= 0:
                value = _compute_entry(
                    p + row * outcome_count, q + column.to(tl.int64) * outcome_count, outcome_count, MEASURE
                )
                tl.store(output + row * stride + column, value)
                column = find_first(is_cancelled & (columns > column), columns)
            tile = find_first(is_flagged & (tiles > tile), tiles)


def _compute_divergence_from_uniform(logs: torch.Tensor) -> torch.Tensor:
    return (logs.exp() * logs.clamp(min=-1e3)).sum(1) + math.log(logs.shape[1])


def _prepare_termwise(logs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the transposed features and the offsets, padded so that any tile can be read whole."""
    row_count, outcome_count = logs.shape
    padded_count = triton.cdiv(row_count, 16) * 16 + max(_TERMWISE_TILE[:2])
    prepared = logs.new_ones((outcome_count + 1, padded_count), dtype=torch.float32)
    prepared[:-1, :row_count] = (0.5 * outcome_count * logs.exp()).clamp_(min=1e-30).T
    prepared[-1, :row_count] = 0.5 * _compute_divergence_from_uniform(logs)
    return prepared[:-1], prepared[-1]


def _prepare_logarithmic(logs: torch.Tensor, measure: str, is_left: bool) -> tuple[torch.Tensor, ...]:
    """Return (high, low, support, offsets) for the sums of p ln q, and in "psi" also of q ln p."""
    is_absent, log_count = logs == -torch.inf, math.log(logs.shape[1])
    planes = []
    if is_left or measure == "psi":
        planes.append((_PROBABILITY_SCALE.value * logs.exp(), ~is_absent))
        offsets = _compute_divergence_from_uniform(logs)
        offsets = torch.full_like(offsets, log_count) if measure == "cross_entropy" else offsets
    else:
        offsets = logs.new_zeros(len(logs))
    if not is_left or measure == "psi":
        finite_logs = logs.masked_fill(is_absent, 0.0)
        # NaN fails every test of accuracy, so the entries of such a row are recomputed.
        offsets = offsets.masked_fill(finite_logs.amin(1) < _MIN_LOG_PROBABILITY, torch.nan)
        plane = _LOG_SCALE.value * (finite_logs.clamp_(min=_MIN_LOG_PROBABILITY) + log_count), is_absent
        planes.insert(len(planes) if is_left else 0, plane)
    features, support = (torch.cat(parts, 1) for parts in zip(*planes, strict=True))
    return *split_matrix(features), split_matrix(support.half()).high, offsets.float()


class TritonMatrix:
    """A measure between the rows of `p` (n, k) and of `q` (m, k), both valid float64 log-probabilities."""

    def __init__(self, measure: str, p: torch.Tensor, q: torch.Tensor) -> None:
        self._measure, self._p, self._q = measure, p.contiguous(), q.contiguous()
        self._is_termwise = measure in ("js", "total_variation")
        self._left: tuple[Any, ...]
        self._right: tuple[Any, ...]
        if self._is_termwise:
            self._left = _prepare_termwise(p)
            self._right = _prepare_termwise(q)
        elif measure in ("kl", "cross_entropy", "psi"):
            self._left, right = (
                _prepare_logarithmic(p, measure, True),
                _prepare_logarithmic(q, measure, False),
            )
            has_absent = (
                (q.min() == -torch.inf) | (p.min() == -torch.inf)
                if measure == "psi"
                else q.min() == -torch.inf
            )
            self._right = *right[:3], torch.cat([right[3], has_absent[None].float()])
        else:
            self._left = *split_matrix((0.5 * p).exp(), _PROBABILITY_SCALE.value), None, None
            self._right = *split_matrix((0.5 * q).exp(), _PROBABILITY_SCALE.value), None, None

    def compute_rows(self, rows: slice, column_multiple: int = 1) -> torch.Tensor:
        """Return the float32 entries of `rows`, padded with inf to a multiple of `column_multiple`."""
        p, (column_count, outcome_count) = self._p[rows], self._q.shape
        output = p.new_empty(
            (len(p), triton.cdiv(column_count, column_multiple) * column_multiple), dtype=torch.float32
        )
        output[:, column_count:] = torch.inf
        height, width = (_TERMWISE_TILE if self._is_termwise else _PRODUCT_TILE)[:2]
        flags = p.new_empty((len(p), triton.cdiv(column_count, width)), dtype=torch.int8)
        grid = (triton.cdiv(len(p), height) * flags.shape[1],)
        target = output, output.stride(0), flags
        if self._is_termwise:
            (p_halves, p_offsets), (q_halves, q_offsets) = self._left, self._right
            _fill_from_terms[grid](
                *(
                    p_halves[:, rows.start :],
                    p_halves.stride(0),
                    p_offsets[rows.start :],
                    q_halves,
                    q_halves.stride(0),
                    q_offsets,
                ),
                *(*target, len(p), column_count, outcome_count, self._measure, height, width),
                num_warps=_TERMWISE_TILE[2],
            )
        else:
            depth, warp_count, stage_count = _PRODUCT_TILE[2:]
            feature_count = self._left[0].shape[1]
            _fill_from_products[grid](
                *(None if part is None else part[rows] for part in self._left),
                *(*self._right, *target, len(p), column_count),
                *(self._measure, feature_count, height, width, min(depth, feature_count)),
                num_warps=warp_count,
                num_stages=stage_count,
            )
        _recompute_flagged[len(p), min(triton.cdiv(flags.shape[1], 128), 1024)](
            p, self._q, *target, column_count, outcome_count, self._measure, width, num_warps=1
        )
        return output
