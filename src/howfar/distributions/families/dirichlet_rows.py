"""The KL between blends of Dirichlet distributions and its gradient, for NumPy arrays.

`kernels/gamma_terms.py` defines the notation. The few rows that the kernel leaves are corrected with NumPy.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.families.kernels import dirichlet as kernels
from howfar.distributions.families.kernels.gamma_terms import compute_deviance
from howfar.numerics.elementary import SMALLEST_NORMAL
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import compute_stirling_bregman, compute_stirling_remainder
from howfar.numerics.loops import get_read_only_view
from howfar.runtime.threads import map_blocks

_NS_PER_OUTCOME = 12.0
_TERMS_PER_TILE = 384
_CORRECTION_BATCH_SIZE = 2**15

# The Chebyshev nodes of `_compute_bregman_increment`, and the relative size below which it is used.
_ANGLES = np.pi * (np.arange(22) + 0.5) / 22
_NODES, _NODE_WEIGHTS = 0.4 * np.cos(_ANGLES), np.sin(_ANGLES) * (-1.0) ** np.arange(22)
_SMALL_REMAINDER_THRESHOLD = 0.03

_compute_bregman, _compute_deviance = Elementwise(compute_stirling_bregman), Elementwise(compute_deviance)


def _allocate_terms(row_count: int, outcome_count: int, max_count: float = _TERMS_PER_TILE) -> np.ndarray:
    tile_size = int(max(1, min(row_count, max_count / (outcome_count + 1))))
    return np.empty((kernels.TERM_FIELD_COUNT, tile_size * (outcome_count + 1)))


def _compute_bregman_increment(base: np.ndarray, remainder: np.ndarray) -> np.ndarray:
    """Return the increase of G when a small `remainder` is added to `base`, both (x, y, y − x) by row.

    Subtracting two values of G would cancel, so the remainder is scaled up and the result interpolated.
    """
    proportion = (remainder[:2] / base[:2]).max(axis=0)[:, None]
    values = _compute_bregman(
        *(base[..., None] + remainder[..., None] * (np.append(_NODES, 0.0) / proportion))
    )
    weights = _NODE_WEIGHTS / (proportion - _NODES)
    slopes = (weights * (values[:, :-1] - values[:, -1:]) / _NODES).sum(axis=1) / weights.sum(axis=1)
    return np.where(proportion[:, 0] < SMALLEST_NORMAL, 0.0, proportion[:, 0] * slopes)


def _sum_dominated_rows(terms: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Recompute `totals` for the rows in which G of one dominant outcome cancels G of the totals."""
    outcomes, fields = terms[..., :-1], [kernels.X, kernels.Y, kernels.DIFFERENCE]
    is_top = np.arange(outcomes.shape[-1]) == outcomes[kernels.X].argmax(axis=1)[:, None]
    top, others = outcomes[fields][:, is_top], np.where(is_top, 0.0, outcomes).sum(axis=-1)
    is_dominated = (others[fields[:2]] <= _SMALL_REMAINDER_THRESHOLD * top[:2]).all(axis=0)
    if is_dominated.any():
        increments = _compute_bregman_increment(top[:, is_dominated], others[fields][:, is_dominated])
        sums = outcomes[kernels.DEVIANCE].sum(axis=1) + others[kernels.BREGMAN]
        totals[is_dominated] = sums[is_dominated] - increments
    return totals


def _sum_overflowing_rows(x_terms: np.ndarray, y_terms: np.ndarray) -> np.ndarray:
    """Return the KL of the rows in which Y/X, and so G, is near overflow.

    X is then so small that ψ(X) − ψ(x) = 1/x − 1/X to rounding, and the textbook formula does not cancel.
    """

    def split_terms(terms: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the outcomes, their total, and for each outcome the sum of the others."""
        values, total = terms[:, :-1], terms[:, -1:]
        is_top = np.arange(values.shape[1]) == values.argmax(axis=1)[:, None]
        others = np.where(is_top, 0.0, values).sum(axis=1, keepdims=True)
        return values, total, np.where(is_top, others, total - values)

    (x, x_total, x_others), (y, y_total, y_others) = split_terms(x_terms), split_terms(y_terms)
    log_proportions = np.where(y > y_others, -np.log1p(y_others / y), np.log(y) - np.log(y_total))
    logs = compute_stirling_remainder(y_terms) - kernels.compute_log_gammas(x_terms)
    return ((y - x) * (x_others / x) / x_total + y * log_proportions + logs[:, :-1]).sum(axis=1) - logs[:, -1]


@np.errstate(all="ignore")
def _correct_rows(a: np.ndarray, b: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return the KL of rows for which the kernel gives NaN, from the terms that it leaves."""
    terms = _allocate_terms(len(a), a.shape[1], max_count=math.inf)
    kernels.compute_row_kl(get_read_only_view(a), get_read_only_view(b), start, end, terms, np.empty(len(a)))
    terms = terms.reshape(len(terms), len(a), -1)
    x, y, bregman, deviances = (terms[i] for i in (kernels.X, kernels.Y, kernels.BREGMAN, kernels.DEVIANCE))
    ratios = y[:, -1] / x[:, -1]
    underflows = (terms[kernels.EXPECTED] < kernels.MIN_EXPECTED) | (ratios < SMALLEST_NORMAL)[:, None]
    if underflows.any():
        recomputed = _compute_deviance(y, x, x[:, -1:], y[:, -1:], terms[kernels.SHIFT])
        deviances[underflows] = recomputed[underflows]
    totals = (bregman + deviances)[:, :-1].sum(axis=1) - bregman[:, -1]
    overflows = ratios > kernels.MAX_TOTAL_RATIO
    cancels = (kernels.MAX_CANCELLATION * totals < bregman[:, -1]) & ~overflows
    totals[cancels] = _sum_dominated_rows(terms[:, cancels], totals[cancels])
    if overflows.any():
        totals[overflows] = _sum_overflowing_rows(x[overflows], y[overflows])
    return np.where(totals < np.inf, totals, np.inf)


def _get_rows(alpha: np.ndarray, shape: Sequence[int], first: int, last: int) -> np.ndarray:
    """Return rows `first` to `last` of the flattened batch of this shape, or the only row."""
    outcome_count = alpha.shape[-1]
    if alpha.size == outcome_count:
        return get_read_only_view(alpha.reshape(1, outcome_count))
    if alpha.size == math.prod(shape) * outcome_count and (alpha.ndim == 2 or alpha.flags.c_contiguous):
        return get_read_only_view(alpha.reshape(-1, outcome_count)[first:last])
    index = np.unravel_index(np.arange(first, last), shape)
    return get_read_only_view(np.broadcast_to(alpha, (*shape, outcome_count))[index])


def compute_blend_kl(start: float, end: float, a: np.ndarray, b: np.ndarray) -> Array:
    """Return the KL between the blends of weights `start` and `end` of concentrations (..., k)."""
    if a.ndim == b.ndim == 1:
        out, terms = np.empty(1), _allocate_terms(1, len(a))
        kernels.compute_row_kl(
            get_read_only_view(a[None]), get_read_only_view(b[None]), start, end, terms, out
        )
        return (_correct_rows(a[None], b[None], start, end) if math.isnan(out.item()) else out).item()
    *shape, outcome_count = np.broadcast_shapes(a.shape, b.shape)
    out = np.empty(math.prod(shape))

    def fill_block(first: int, last: int) -> None:
        rows, values = (_get_rows(a, shape, first, last), _get_rows(b, shape, first, last)), out[first:last]
        kernels.compute_row_kl(*rows, start, end, _allocate_terms(last - first, outcome_count), values)
        (unresolved,) = np.isnan(values).nonzero()
        step = -(-_CORRECTION_BATCH_SIZE // outcome_count)
        for offset in range(0, len(unresolved), step):
            batch = unresolved[offset : offset + step]
            a_rows, b_rows = (each.take(batch, axis=0, mode="clip") for each in rows)
            values[batch] = _correct_rows(a_rows, b_rows, start, end)

    if out.size:
        map_blocks(fill_block, out.size, _NS_PER_OUTCOME * (outcome_count + 1))
    return out.reshape(shape)


def compute_blend_kl_gradients(
    start: float, end: float, flags: Sequence[bool], cotangents: np.ndarray, a: np.ndarray, b: np.ndarray
) -> list[Any] | None:
    """Return the flagged gradients of `compute_blend_kl` in the broadcast shape, if they are finite."""
    shape, outcome_count = cotangents.shape, a.shape[-1]
    factors = get_read_only_view(cotangents).reshape(-1)
    gradients = [np.empty((factors.size, outcome_count)) for _ in flags]

    def fill_block(first: int, last: int) -> bool:
        return kernels.compute_row_gradients(
            *(_get_rows(a, shape, first, last), _get_rows(b, shape, first, last), start, end),
            *(factors[first:last], _allocate_terms(last - first, outcome_count)),
            tuple(each[first:last] for each in gradients),
        )

    if factors.size and not all(map_blocks(fill_block, factors.size, _NS_PER_OUTCOME * (outcome_count + 1))):
        return None
    return [
        x.reshape(*shape, outcome_count) if flag else None for x, flag in zip(gradients, flags, strict=True)
    ]
