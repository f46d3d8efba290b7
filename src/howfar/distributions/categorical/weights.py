"""Rows of weights in the form that the kernels read."""

import math
from typing import NamedTuple

import numpy as np

from howfar.distributions.categorical.kernels.double_double import (
    exponentiate_logits,
    exponentiate_logits_double_double,
    get_power_of_two_table,
)
from howfar.numerics.compensated import add_with_error
from howfar.runtime.threads import map_blocks

SUM_TOLERANCE = 0.02
"""The largest distance from 1 of the sum of a bare probability vector."""

KERNEL_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))


class WeightRows(NamedTuple):
    """Rows of weights. Each array has shape (row_count, outcome_count)."""

    values: np.ndarray
    low: np.ndarray | None = None
    """The rounding error of `values`: from large integers, from adding a prior, or from exp(logit)."""
    sum_tolerance: float = math.inf
    """The largest distance from 1 of a valid row's sum."""
    logits: np.ndarray | None = None
    has_underflow: bool = False
    """Whether some finite logit has the weight 0."""

    @property
    def is_exact(self) -> bool:
        """Whether `values` alone determine the probabilities."""
        return self.low is None and self.logits is None

    def select_rows(self, rows: slice) -> "WeightRows":
        """Return a view of these rows."""
        low, logits = (None if array is None else array[rows] for array in (self.low, self.logits))
        return self._replace(values=self.values[rows], low=low, logits=logits)


def convert_to_rows(values: np.ndarray) -> np.ndarray:
    """Flatten the batch axes, and convert to float64 unless the kernels read the dtype."""
    rows = values if values.ndim == 2 else values.reshape(-1, values.shape[-1])
    return rows if rows.dtype in KERNEL_DTYPES else rows.astype(np.float64)


def convert_counts(counts: np.ndarray, prior: float | np.ndarray) -> WeightRows:
    """Return `counts + prior`, keeping any rounding error in the low parts."""
    has_prior = bool(np.any(prior))
    low: np.ndarray | float = 0.0
    if counts.dtype.kind in "iu" and counts.max(initial=0) > 2**53:
        if not has_prior:
            # Proportional rows become identical, so their distance is exactly 0.
            counts = counts // np.gcd.reduce(counts, axis=-1, keepdims=True)
        counts, low = add_with_error((counts >> 32) * 2.0**32, (counts & 0xFFFFFFFF).astype(np.float64))
    if has_prior:
        counts, rounding_error = add_with_error(counts.astype(np.float64, copy=False), prior)
        low = low + rounding_error
    return WeightRows(convert_to_rows(counts), convert_to_rows(np.asarray(low)) if np.any(low) else None)


def convert_logits(logits: np.ndarray) -> WeightRows:
    """Return exp(logits − row maximum) to one rounding. `add_low_parts` computes the remainder."""
    logits = convert_to_rows(logits)
    values = np.empty(logits.shape)
    underflow_counts = map_blocks(
        lambda start, stop: exponentiate_logits(logits[start:stop], values[start:stop].ravel()),
        len(logits),
        2 * logits.shape[1],
    )
    return WeightRows(values, logits=logits, has_underflow=any(underflow_counts))


def add_low_parts(weights: WeightRows, row_indices: np.ndarray) -> tuple[WeightRows, np.ndarray]:
    """Return weights that include these rows with their low parts, and the rows' indices in them."""
    if weights.logits is None:
        return weights, row_indices
    distinct_indices, inverse_indices = np.unique(row_indices, return_inverse=True)
    logits = weights.logits[distinct_indices]
    values, low = np.empty((2, *logits.shape))
    exponentiate_logits_double_double(logits, get_power_of_two_table(), values.ravel(), low.ravel())
    return WeightRows(values, low, logits=logits), inverse_indices
