"""Compare one column across all samples."""

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from howfar.inference.contingency.distance import compute_js_and_psi
from howfar.runtime.threads import map_threads
from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary
from howfar.tables.column_types.base import ALL_MISSING, NO_CHANGE
from howfar.tables.column_types.distances import estimate_pair_distances
from howfar.tables.column_types.findings import Finding, detect_findings
from howfar.tables.column_types.formatters import truncate_label
from howfar.tables.column_types.period_findings import detect_period_findings
from howfar.tables.column_types.registry import get_column_type

# A pair with a smaller sample than this is mostly noise, and has less weight in the mean distance.
_FULL_WEIGHT_ROW_COUNT = 100


@dataclass(frozen=True)
class ColumnResult:
    """One entry of `Report.columns`. A statistic that does not apply is None.

    Attributes
    ----------
    name, type : str
    counted : bool
        Whether the column counts toward the verdict.
    values_counted : bool
        False for a key or an advancing time, of which only the null rate, format, duplication and
        plausibility are compared.
    different : bool
        Whether `p_adjusted` is at most `alpha`.
    hellinger, low, high : float
        The Hellinger distance and its 95% confidence interval.
    cells : int
        The number of bins.
    p_value, p_adjusted : float
        Before and after Holm's correction.
    missing : list of float
        The null rate of each sample.
    ks, wasserstein, js, psi : float
    change : str
        A description of the largest change.
    quantiles, levels, new_levels, lost_levels, bars
        As in the JSON.
    error : dict
        Bounds on the errors of `ks` and `wasserstein`, if values were rounded to fit in memory.
    pair : list of int
        With more than two groups, the indices of the two that `change` describes.
    redacted_count : int
        The number of identifying categories or words that are counted but not quoted.
    display : dict
        The `axis_label` of `bars`, the `wasserstein_unit` and the `level_kind`, for renderers.
    embedding : dict
        For embeddings and for text by meaning: each table's `width`, the `groups` of rows that grew or
        shrank, and `points` in two dimensions.
    means : list of float
        With `weights=`, the weighted mean of a numeric column in each sample.
    standardized_mean_difference : float
        With `weights=`, the mean of B minus that of A, over the root of their average variance.

    Examples
    --------
    >>> import howfar
    >>> column = howfar.compare({"id": range(100)}, {"id": [*range(100, 150)] * 2}, types={"id": "id"})["id"]
    >>> column.different, column.values_counted, column.change
    (True, False, 'duplicate keys in 0% → 100% of rows, 1 → 2 rows per key')
    """

    name: str
    type: str
    counted: bool = True
    different: bool = False
    cells: int | None = None
    hellinger: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    missing: list[float] = field(default_factory=list)
    ks: float | None = None
    wasserstein: float | None = None
    js: float | None = None
    psi: float | None = None
    change: str = ""
    quantiles: dict[str, list[Any]] | None = None
    levels: dict[str, list[float]] | None = None
    new_levels: list[str] | None = None
    lost_levels: list[str] | None = None
    error: dict[str, float | None] | None = None
    bars: dict[str, Any] | None = None
    pair: list[int] | None = None
    values_counted: bool = True
    redacted_count: int = 0
    display: dict[str, str | None] = field(default_factory=dict)
    embedding: dict[str, Any] | None = None
    candidate_findings: tuple[Finding, ...] = field(default=(), repr=False)
    means: list[float | None] | None = None
    standardized_mean_difference: float | None = None


class ColumnComparison(NamedTuple):
    result: ColumnResult
    distances: np.ndarray
    """Of shape (2, sample, sample): the pairwise estimates, and their lower bounds."""


def compare_column(
    sample_names: tuple[str, ...], summary: ColumnSummary, show_values: bool = False
) -> ColumnComparison:
    """Compute every statistic of one column that does not depend on the other columns."""
    column_type, sample_count = get_column_type(summary.column), len(sample_names)
    if not show_values:
        summary = column_type.redact_summary(summary)
    farthest = 0, 1
    if sample_count > 2:
        pairs = list_pairs(sample_count)
        # The distances spend their time in kernels, and the tests theirs in Python.
        tasks: list[Callable[[], Any]] = [
            lambda: column_type.compute_p_value(summary),
            lambda: estimate_pair_distances(summary, pairs),
        ]
        p_value, estimates = map_threads(operator.call, tasks)
        farthest = tuple(pairs[np.lexsort(-estimates.T[:2])[0]].tolist())
    feature_name, distance = column_type.compute_distance(summary, ([farthest[0]], [farthest[1]]))
    if sample_count == 2:
        p_value, estimates = column_type.compute_p_value(summary), np.array([distance[:3]])
    (hellinger, low, high), distances = average_pair_distances(estimates, summary.row_counts)
    # On a few rows the test is exact, while the interval is approximate.
    if p_value > 0.05:
        low = 0.0

    change = column_type.describe_change(summary, feature_name, farthest, distance.hellinger if low else 0.0)
    details: dict[str, Any] = {}
    if sample_count == 2:
        js, psi = compute_js_and_psi(distance.bins)
        details = {
            "js": js,
            "psi": psi,
            "cells": distance.bins.bin_count,
            **column_type.build_details(summary),
        }
    if not summary.values_counted and change != ALL_MISSING and (change == NO_CHANGE or not low):
        change = column_type.describe_uncounted_values(summary)
    elif sample_count > 2 and change not in (NO_CHANGE, ALL_MISSING):
        details["pair"] = list(farthest)
        change = f"{' vs '.join(truncate_label(sample_names[index]) for index in farthest)}: {change}"

    result = ColumnResult(
        name=summary.column.name,
        type=column_type.name,
        values_counted=summary.values_counted,
        hellinger=hellinger,
        low=low,
        high=high,
        p_value=p_value,
        missing=summary.null_rates.tolist(),
        change=change,
        bars=column_type.build_histogram(summary),
        candidate_findings=(
            *detect_findings(summary, sample_names),
            *detect_period_findings(summary, sample_names),
        ),
        redacted_count=_count_redacted_values(summary),
        display={
            "axis_label": column_type.axis_label,
            "wasserstein_unit": column_type.wasserstein_unit,
            "level_kind": column_type.level_kind,
        },
        **details,
    )
    return ColumnComparison(result, distances)


@functools.cache
def list_pairs(sample_count: int) -> np.ndarray:
    """Return the two indices of every pair of samples, as rows."""
    return np.array(list(itertools.combinations(range(sample_count), 2)))


def average_pair_distances(estimates: np.ndarray, row_counts: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Return the root mean square of each pair's (distance, low, high), and `ColumnComparison.distances`."""
    sample_count = len(row_counts)
    pairs = list_pairs(sample_count)
    matrices = np.zeros((2, sample_count, sample_count))
    matrices[:, *pairs.T] = estimates.T[:2]
    weights = np.minimum(row_counts[pairs].min(axis=1), _FULL_WEIGHT_ROW_COUNT)
    mean = np.sqrt(weights @ estimates**2 / weights.sum()) if sample_count > 2 else estimates[0]
    return mean.tolist(), matrices + matrices.mT


def _count_redacted_values(summary: ColumnSummary) -> int:
    return sum(
        int(feature.is_redacted.sum())
        for feature in (*summary.features.values(), summary.unparsable)
        if isinstance(feature, CategorySummary) and feature.is_redacted is not None
    )
