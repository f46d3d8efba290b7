"""The joint test of whole rows: a classifier two-sample test, and a search for changed correlations."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.estimators.classifier_evaluation import ClassifierEvaluation, evaluate_classifier
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.runtime.threads import map_threads
from howfar.tables.accumulators.shared_rows import remove_shared_rows
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.comparison.group_thresholds import check_each_group
from howfar.tables.comparison.multivariate.binned_features import (
    Feature,
    PooledRows,
    count_features,
    extract_features,
)
from howfar.tables.comparison.multivariate.correlation_descriptions import describe_correlation_change
from howfar.tables.comparison.multivariate.correlations import CorrelationChange, find_correlation_changes
from howfar.tables.schema.plans import ColumnSchema

# Per sample.
_MIN_ROW_COUNT, _MAX_ROW_COUNT, _MAX_VALUE_COUNT = 10, 30_000, 4_000_000
_MAX_REPORTED_CORRELATION_COUNT = 5
# The pool that one group is compared with has this many times its rows; more would add little power.
_POOL_SIZE_RATIO = 3
_MAX_GROUP_ERROR_RATE = 0.05
_POSTERIOR_EDGES = np.linspace(0, 1, 22)
"""An odd number of bins, so that posteriors near 0.5 fall in one central bin."""


@dataclass(frozen=True)
class JointTestResult:
    """`p_value` covers the classifier and the correlations, but not the tests of single columns."""

    hellinger: float
    low: float
    p_value: float
    log_loss: float
    baseline_log_loss: float
    columns: tuple[str, ...]
    correlation_changes: tuple[CorrelationChange, ...]
    sample_sizes: tuple[int, int]
    posterior_histograms: tuple[tuple[float, ...], ...]

    def to_dict(self, is_different: bool) -> dict[str, Any]:
        """Return the report's `joint`. Columns and correlations are listed only if `is_different`."""
        changes = self.correlation_changes if is_different else ()
        return {
            "different": is_different,
            "hellinger": self.hellinger,
            "low": self.low,
            "p_value": self.p_value,
            "log_loss": self.log_loss,
            "baseline_log_loss": self.baseline_log_loss,
            "columns": list(self.columns) if is_different else [],
            "links": [change.to_dict() for change in changes],
            "rows_used": list(self.sample_sizes),
            "posteriors": [list(histogram) for histogram in self.posterior_histograms],
        }


def get_max_sample_size(columns: Sequence[ColumnSchema]) -> int:
    """Return the number of rows to sample from each of two tables."""
    return min(_MAX_ROW_COUNT, max(1000, _MAX_VALUE_COUNT // count_features(columns)))


def compare_rows(pooled: PooledRows, alpha: float, seed: int, design: TableDesign) -> JointTestResult | None:
    """Test two shuffled samples of rows; None if either has fewer than `_MIN_ROW_COUNT`."""
    a, b = remove_shared_rows(pooled.a, pooled.b)
    if min(a.height, b.height) < _MIN_ROW_COUNT:
        return None

    def fit_classifier(own: TableDesign) -> ClassifierEvaluation:
        encoded = [encode_rows(rows, pooled.features) for rows in (a, b)]
        return _fit_classifier(encoded, seed, own.create_row_design([a, b]))

    row_design = design.create_row_design([pooled.a, pooled.b])
    tests: list[Callable[[], Any]] = [
        lambda: fit_classifier(design),
        lambda: find_correlation_changes(pooled.binned_features, row_design),
    ]
    evaluation, candidates = map_threads(operator.call, tests)
    if evaluation.held_out.folds.any():
        classifier_p_value, low = evaluation.pvalue, evaluation.compute_lower_bound("hellinger")
    else:
        # Nothing can be held out of a single unit or period, so the classifier only describes its rows.
        classifier_p_value, low = 1.0, 0.0
        evaluation = fit_classifier(design.drop_dependence())

    # Beside a true finding, a threshold of alpha would add two unrelated columns to 1 report in 20.
    min_p_value = min([classifier_p_value, *(change.p_value for change in candidates)])
    changes = [change for change in candidates if change.p_value <= min(alpha, max(min_p_value, alpha / 20))]
    responsible = get_important_columns(evaluation, pooled.features) if classifier_p_value <= alpha else []
    responsible += [column for change in changes for column in change.columns]
    return JointTestResult(
        hellinger=float(evaluation.estimate_measure("hellinger")),
        low=float(low),
        p_value=float(min(1.0, 2 * min_p_value)),
        log_loss=float(evaluation.log_loss),
        baseline_log_loss=float(evaluation.baseline_log_loss),
        columns=tuple(dict.fromkeys(responsible)),
        correlation_changes=tuple(
            replace(change, description=describe_correlation_change(change, pooled, row_design.weights))
            for change in changes[:_MAX_REPORTED_CORRELATION_COUNT]
        ),
        sample_sizes=(a.height, b.height),
        posterior_histograms=tuple(
            tuple((np.histogram(posteriors, _POSTERIOR_EDGES)[0] / len(posteriors)).tolist())
            for posteriors in np.split(evaluation.posteriors[:, 1], [a.height])
        ),
    )


def compare_groups(
    samples: Sequence[pl.DataFrame], columns: Sequence[ColumnSchema], seed: int, design: TableDesign
) -> dict[str, Any] | None:
    """Return the report's `classifier`: the multiclass test of the groups that have enough rows."""
    usable = [rows for rows in samples if rows.height >= _MIN_ROW_COUNT]
    if len(usable) < 2:
        return None
    features = extract_features(pl.concat(usable), columns)
    evaluation = _fit_classifier(
        [encode_rows(rows, features) for rows in usable], seed, design.create_row_design(usable)
    )
    return {
        "p_value": float(evaluation.pvalue),
        "log_loss": evaluation.log_loss,
        "baseline_log_loss": evaluation.baseline_log_loss,
        "columns": get_important_columns(evaluation, features),
        "rows_used": [rows.height * (rows.height >= _MIN_ROW_COUNT) for rows in samples],
        "confusion": evaluation.confusion.tolist(),
    }


def check_joint_groups(
    names: Sequence[str],
    samples: Sequence[pl.DataFrame],
    columns: Sequence[ColumnSchema],
    threshold: float,
    alpha: float,
    seed: int,
    design: TableDesign,
) -> list[str]:
    """Return the failure of whole rows in the groups `names`, whose shuffled rows are `samples`, if any.

    Each lower bound fits one binary classifier, of a group against a pool of other groups.
    """
    error_rate = min(alpha, _MAX_GROUP_ERROR_RATE) / len(names)
    features = extract_features(pl.concat(samples), columns)
    encoded = [encode_rows(rows, features) for rows in samples]

    def compute_lower_bound(index: int, others: list[int]) -> float:
        group = encoded[index]
        fraction = _POOL_SIZE_RATIO * group.height / sum(encoded[other].height for other in others)
        pool, pool_rows = (
            pl.concat(frames[other].head(math.ceil(fraction * frames[other].height)) for other in others)
            for frames in (encoded, samples)
        )
        if min(group.height, pool.height) < _MIN_ROW_COUNT:
            return 0.0
        evaluation = _fit_classifier(
            [group, pool], seed, design.create_row_design([samples[index], pool_rows])
        )
        return float(evaluation.compute_lower_bound("hellinger", error_rate))

    return check_each_group("whole rows differ", names, compute_lower_bound, threshold)


def encode_rows(rows: pl.DataFrame, features: Sequence[Feature]) -> pl.DataFrame:
    """Return one column per feature, named by the feature's index."""
    return pl.DataFrame({str(index): feature.extract_values(rows) for index, feature in enumerate(features)})


def _fit_classifier(
    samples: Sequence[pl.DataFrame], seed: int, design: SamplingDesign
) -> ClassifierEvaluation:
    return evaluate_classifier(
        {f"sample {index}": rows for index, rows in enumerate(samples)}, rng=seed, design=design
    )


def get_important_columns(evaluation: ClassifierEvaluation, features: Sequence[Feature]) -> list[str]:
    """Return the columns that the classifier depends on, by descending importance."""
    return list(dict.fromkeys(features[int(index)].column for index in evaluation.columns))
