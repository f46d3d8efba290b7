"""Unit-free variables for the omnibus test. None of them depends on the sample labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from howfar.inference.pooling.pooled_samples import MAX_INDICATOR_COUNT, PooledSamples

_TRIMMED_PROPORTION = 0.01
# Values are clipped at this many standard deviations, so that no outlier dominates the distances.
_MAX_Z_SCORE = 5.0


@dataclass(frozen=True)
class StandardizedVariables:
    """One variable per numeric column, per level of a category, and per column's null mask."""

    scores: np.ndarray
    """Normal scores of the ranks, with mean 0 and variance 1. Shape (variable_count, row_count)."""
    values: np.ndarray
    """The values, centered and scaled."""
    column_indices: np.ndarray
    """The source column of each variable."""
    types: np.ndarray
    """Each is "number", "level" or "missing"."""

    def compute_outlier_scores(self) -> np.ndarray:
        """Return each row's squared distance from the medians, in units of the interdecile ranges."""
        total = np.zeros(self.values.shape[1])
        for values in self.values[self.types == "number"]:
            low, median, high = np.sort(values)[[len(values) // 10, len(values) // 2, -1 - len(values) // 10]]
            total += ((values - median) / max(high - low, 0.5)) ** 2
        return total

    def select_rows(self, rows: np.ndarray) -> Self:
        return replace(self, scores=self.scores.take(rows, axis=1), values=self.values.take(rows, axis=1))


def standardize_variables(pooled: PooledSamples) -> StandardizedVariables:
    """Return all variables that are not constant."""
    variables, row_count = [], pooled.values.shape[1]
    all_quantiles = _compute_normal_quantiles(row_count)
    for index, column, is_category in zip(
        pooled.column_indices, pooled.values, pooled.is_category, strict=True
    ):
        is_missing = np.isnan(column)
        masks = [("missing", is_missing)]
        if is_category:
            levels = range(min(int(np.nanmax(column, initial=0)) + 1, MAX_INDICATOR_COUNT))
            masks += [("level", column == level) for level in levels]
        elif np.nanmin(column, initial=np.inf) < np.nanmax(column, initial=-np.inf):
            present_rows = np.flatnonzero(~is_missing)
            quantiles = _compute_normal_quantiles(len(present_rows)) if is_missing.any() else all_quantiles
            variables.append((*_standardize_numbers(column, present_rows, quantiles), index, "number"))
        for variable_type, mask in masks:
            if 0 < np.count_nonzero(mask) < row_count:
                centered = (mask - mask.mean()).astype(np.float32)
                variables.append((centered / centered.std(), centered * 2, index, variable_type))
    if not variables:
        empty = np.empty((0, row_count), np.float32)
        return StandardizedVariables(empty, empty, np.empty(0, int), np.empty(0, str))
    return StandardizedVariables(*map(np.array, zip(*variables, strict=True)))


def _compute_normal_quantiles(count: int) -> np.ndarray:
    return ndtri((np.arange(count) + 0.5) / count)


def _standardize_numbers(
    column: np.ndarray, present_rows: np.ndarray, quantiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normal scores and the z-scores of one column; 0 where it is missing."""
    order = present_rows[np.argsort(column[present_rows])]
    sorted_values = column[order]
    run_starts = np.flatnonzero(np.concatenate([[True], sorted_values[1:] != sorted_values[:-1]]))
    run_lengths = np.diff(run_starts, append=len(order))
    tied_scores = np.repeat(np.add.reduceat(quantiles, run_starts) / run_lengths, run_lengths)
    scores, values = np.zeros((2, len(column)), np.float32)
    scores[order] = tied_scores * np.sqrt(len(column) / (tied_scores @ tied_scores))

    trim_count = int(_TRIMMED_PROPORTION * len(order))
    low, high = sorted_values[trim_count], sorted_values[-1 - trim_count]
    if not -np.inf < low < high < np.inf:
        return scores, scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    with np.errstate(over="ignore"):
        scaled = (sorted_values - low) / (high - low) if high / 2 - low / 2 < 1e300 else tied_scores
        winsorized = scaled.clip(scaled[trim_count], scaled[-1 - trim_count])
        values[order] = ((scaled - winsorized.mean()) / winsorized.std()).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    return scores, values
