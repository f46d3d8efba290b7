"""The model's encodings of the columns. None of them depends on the sample labels."""

from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist
from typing import Self

import numpy as np

from howfar.inference.models.binning import compute_bin_codes, compute_sorted_bin_edges
from howfar.inference.models.boosted_logistic.clustering import assign_clusters
from howfar.inference.models.kernels.binning import BIN_COUNT
from howfar.inference.pooling.pooled_samples import PooledSamples
from howfar.runtime.threads import map_blocks

_FINE_QUANTILE_COUNT, _COARSE_QUANTILE_COUNT = 12, 4
_MAX_FINE_LEVEL, _MAX_COARSE_LEVEL = 2**16 - 1, 48
_MIN_POINT_MASS_PROPORTION, _MIN_POINT_MASS_COUNT = 0.002, 8
_MAX_WHITENED_COLUMN_COUNT = 400
_WHITENING_BATCH_SIZE = 50_000
_MAX_NORMAL_SCORE = 5.0


@dataclass(frozen=True)
class Features:
    """Three encodings of each column. `covariates[0]` is all 1, and `factors[0]` is all 0."""

    codes: np.ndarray
    """Bin codes for the trees, with shape (column_count, row_count)."""
    covariates: np.ndarray
    """Whitened normal scores of the ranks. Column c is at index 1 + c."""
    factors: np.ndarray
    """Levels or quantile bins. Column c is at index 1 + c, and in coarser form at 1 + column_count + c.

    The remaining factors are the repeated values of numeric columns, and then the cluster labels.
    """
    column_indices: np.ndarray
    """The source column of each factor and covariate, or -1 if it has no single one."""
    level_counts: np.ndarray
    """The number of levels of each factor."""
    is_category: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            codes=self.codes.take(rows, axis=1),
            covariates=self.covariates.take(rows, axis=1),
            factors=self.factors.take(rows, axis=1),
        )


def build_features(pooled: PooledSamples, order: np.ndarray, rng: np.random.Generator) -> Features:
    """Encode the pooled rows, permuted by `order`."""
    column_count, row_count = pooled.values.shape
    codes = np.empty((column_count, row_count), np.uint8)
    covariates = np.ones((1 + column_count, row_count), np.float32)
    factors = np.zeros((1 + 2 * column_count, row_count), np.uint16)
    fine_factors, coarse_factors = factors[1 : 1 + column_count], factors[1 + column_count :]
    repeat_factors: dict[int, np.ndarray] = {}

    def encode_columns(start: int, stop: int) -> None:
        for index in range(start, stop):
            column = pooled.values[index].take(order)
            if pooled.is_category[index]:
                encodings = _encode_categorical_column(column)
            else:
                sorted_values = np.sort(column)
                encodings = _encode_numeric_column(
                    compute_bin_codes(column, compute_sorted_bin_edges(sorted_values))
                )
                if len(repeated_values := _find_repeated_values(sorted_values)):
                    repeat_factors[index] = _look_up_levels(column, repeated_values)
            codes[index], covariates[1 + index], fine_factors[index], coarse_factors[index] = encodings

    map_blocks(encode_columns, column_count, 40 * row_count)
    numeric_indices = 1 + np.flatnonzero(~pooled.is_category)
    clusters = assign_clusters(covariates[numeric_indices], rng)
    _whiten_covariates(covariates, numeric_indices)
    columns, repeat_columns = range(column_count), sorted(repeat_factors)
    factors = np.vstack([factors, *(repeat_factors[index] for index in repeat_columns), clusters])
    column_indices = np.array([-1, *columns, *columns, *repeat_columns, *[-1] * len(clusters)])
    level_counts = factors.max(axis=1).astype(np.int64) + 1
    return Features(codes, covariates, factors, column_indices, level_counts, pooled.is_category)


def _find_repeated_values(sorted_values: np.ndarray) -> np.ndarray:
    """Return the values whose effect may differ from their neighbors': integer codes and point masses."""
    is_new = sorted_values[1:] != sorted_values[:-1]
    if is_new.all():
        return sorted_values[:0]
    starts = np.append(0, 1 + np.flatnonzero(is_new))
    values, counts = sorted_values[starts], np.diff(starts, append=len(sorted_values))
    present = values[~np.isnan(values)]
    if len(present) <= _FINE_QUANTILE_COUNT:
        return sorted_values[:0]
    is_integer = np.array_equal(present, np.rint(present))
    min_count = (
        2 if is_integer else max(_MIN_POINT_MASS_PROPORTION * len(sorted_values), _MIN_POINT_MASS_COUNT)
    )
    repeated = values[counts >= min_count]
    return repeated if len(repeated) < _MAX_FINE_LEVEL else sorted_values[:0]


def _look_up_levels(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each entry's index in the sorted `values`, from 1; 0 if it is not among them."""
    if np.array_equal(values, np.rint(values)) and float(values[-1]) - float(values[0]) < len(column):
        # For integer codes, a table is several times as fast as a search. Its last entry is for the others.
        levels = np.zeros(int(values[-1] - values[0]) + 2, np.uint16)
        levels[(values - values[0]).astype(np.intp)] = np.arange(1, len(values) + 1)
        is_listed = (column >= values[0]) & (column <= values[-1]) & (column == np.rint(column))
        return levels.take(
            np.subtract(column, values[0], np.full(len(column), -1.0), where=is_listed).astype(np.intp)
        )
    indices = np.searchsorted(values, column)
    return np.where(values.take(indices, mode="clip") == column, indices + 1, 0).astype(np.uint16)


def _encode_numeric_column(codes: np.ndarray) -> tuple[np.ndarray, ...]:
    indices = codes.astype(np.intp)
    counts = np.bincount(indices, minlength=BIN_COUNT)
    ranks = _compute_midranks(counts)
    lookup_tables = (
        _compute_normal_scores(counts),
        _assign_quantile_bins(ranks, counts, _FINE_QUANTILE_COUNT),
        _assign_quantile_bins(ranks, counts, _COARSE_QUANTILE_COUNT),
    )
    return codes, *(table.take(indices) for table in lookup_tables)


def _encode_categorical_column(column: np.ndarray) -> tuple[np.ndarray, ...]:
    levels = np.where(np.isnan(column), 0, column + 1).astype(np.intp)
    # Levels that occur once are uninformative individually, so they are merged into one level.
    repeated_count = int(np.count_nonzero(np.bincount(levels)[1:] > 1))
    fine_levels = np.minimum(levels, min(repeated_count + 1, _MAX_FINE_LEVEL))
    codes = np.minimum(fine_levels, BIN_COUNT - 1)
    scores = _compute_normal_scores(np.bincount(codes, minlength=BIN_COUNT))
    return codes, scores.take(codes), fine_levels, np.minimum(fine_levels, _MAX_COARSE_LEVEL)


def _compute_midranks(counts: np.ndarray) -> np.ndarray:
    """Return the midrank of each non-missing code, scaled to [0, 1]."""
    present = counts[1:]
    return (np.cumsum(present) - present / 2) / max(present.sum(), 1)


def _assign_quantile_bins(ranks: np.ndarray, counts: np.ndarray, max_bin_count: int) -> np.ndarray:
    """Return the level of each code: 0 for missing, then at most `max_bin_count` bins of similar size."""
    has_few_codes = np.count_nonzero(counts[1:]) <= max_bin_count
    bins = np.arange(BIN_COUNT - 1) if has_few_codes else ranks * max_bin_count
    return np.concatenate([[0], 1 + bins]).astype(np.uint16)


@cache
def _tabulate_normal_quantiles() -> tuple[np.ndarray, np.ndarray]:
    points = np.linspace(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE, 201)
    return np.array([NormalDist().cdf(point) for point in points]), points


def _compute_normal_scores(counts: np.ndarray) -> np.ndarray:
    """Return the standardized normal score of each code; 0 for missing."""
    if np.count_nonzero(counts[1:]) < 2:
        return np.zeros(BIN_COUNT, np.float32)
    proportions = counts[1:] / counts[1:].sum()
    scores = np.interp(_compute_midranks(counts), *_tabulate_normal_quantiles())
    scores -= proportions @ scores
    scores /= np.sqrt(proportions @ scores**2)
    return np.concatenate([[0], scores.clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)]).astype(np.float32)


def _whiten_covariates(covariates: np.ndarray, indices: np.ndarray) -> None:
    """Decorrelate `covariates[indices]` in place by ZCA whitening, which changes each as little as possible.

    A shift along a low-variance direction of the data is then visible in single terms.
    """
    if not 1 < len(indices) <= _MAX_WHITENED_COLUMN_COUNT:
        return
    subsample = covariates[indices, :: -(-covariates.shape[1] // _WHITENING_BATCH_SIZE)]
    size = subsample.shape[1]
    variances, axes = np.linalg.eigh((subsample @ subsample.T).astype(np.float64) / size)
    # The floor avoids amplifying directions whose low variance is due to sampling noise or rounding.
    scales = (variances.clip(0) + 0.003 + 4 * (len(indices) / size) ** 2) ** -0.5
    whitener = (axes * scales) @ axes.T
    deviations = np.sqrt(axes**2 @ (variances.clip(0) * scales**2))
    whitener = (whitener / np.maximum(deviations, 0.1)[:, None]).astype(np.float32)
    for start in range(0, covariates.shape[1], _WHITENING_BATCH_SIZE):
        batch = indices, slice(start, start + _WHITENING_BATCH_SIZE)
        covariates[batch] = (whitener @ covariates[batch]).clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)
