"""Describes a changed correlation in the units of its columns."""

import numpy as np

from howfar.tables.column_types.features import OrderedFeature
from howfar.tables.column_types.formatters import NumberFormatter, format_percentages, join_with_arrow
from howfar.tables.comparison.multivariate.binned_features import NULL_BIN, PooledRows
from howfar.tables.comparison.multivariate.correlations import CorrelationChange, Score, describe_trend

_CONDITION_ORDER = ("indicator", "rank", "spread")
# The quantiles of a column with no more distinct values hide most changes.
_MAX_DISCRETE_BIN_COUNT = 8
# A quantile is rounded by at most this fraction of the spread of its column, and of its own magnitude.
_SPREAD_TOLERANCE, _RELATIVE_TOLERANCE = 0.004, 0.02


def describe_correlation_change(
    change: CorrelationChange, pooled: PooledRows, weights: np.ndarray | None
) -> str:
    """Say how one column changed among the rows that the other selects, and among the remaining rows."""
    condition, outcome = sorted(change.scores, key=lambda score: _CONDITION_ORDER.index(score.encoding))
    if condition.encoding == outcome.encoding == "rank":
        return describe_trend(change)
    subject, is_selected = _select_rows(condition)
    weights = np.ones(len(is_selected)) if weights is None else weights
    is_b = np.arange(len(is_selected)) >= pooled.a.height
    # Shape (4, row): the selected rows of A and of B, then the other rows of A and of B.
    subsets = weights * np.array(
        [rows & side for rows in (is_selected, ~is_selected) for side in (~is_b, is_b)]
    )
    feature = outcome.binned.feature
    if outcome.encoding == "indicator" or not isinstance(feature, OrderedFeature):
        is_indicated = outcome.binned.codes == outcome.indicated_bin
        rates = [subset[is_indicated].sum() / (subset.sum() or 1) for subset in subsets]
        texts = [*format_percentages(*rates[:2]), *format_percentages(*rates[2:])]
        prefix, suffix = f"{outcome} in ", " of rows"
    else:
        values = feature.extract_values(pooled.rows).to_numpy()
        is_discrete = (
            outcome.binned.bin_count <= _MAX_DISCRETE_BIN_COUNT and feature.schema.type != "datetime"
        )
        is_spread = outcome.encoding == "spread"
        if is_discrete:
            name, texts = _format_moments(values, subsets, is_spread)
        else:
            name, texts = _format_quantiles(feature, values, subsets, is_spread)
        prefix, suffix = f"the {name} of {feature} is ", ""
    selected, others = join_with_arrow(texts[:2]), join_with_arrow(texts[2:])
    if texts[0] == texts[1] and texts[2] != texts[3]:
        return f"{prefix}{others}{suffix}, but stays {texts[0]} where {subject}"
    return f"where {subject}, {prefix}{selected}{suffix} (elsewhere {others})"


def _select_rows(score: Score) -> tuple[str, np.ndarray]:
    """Return a description of the rows with a high score, and their mask."""
    codes = score.binned.codes
    if score.encoding == "indicator":
        return str(score), codes == score.indicated_bin
    is_high = (score.compute_bin_scores(np.bincount(codes)) > 0)[codes] & (codes != NULL_BIN)
    return f"{score.binned.feature} is {'high' if score.encoding == 'rank' else 'high or low'}", is_high


def _format_moments(values: np.ndarray, subsets: np.ndarray, is_spread: bool) -> tuple[str, list[str]]:
    """Return "mean" or "standard deviation", and that statistic under each row of weights."""
    is_finite = np.isfinite(values)
    values, subsets = values[is_finite], subsets[:, is_finite]
    with np.errstate(all="ignore"):
        statistics = subsets @ values / subsets.sum(axis=1)
        if is_spread:
            statistics = np.sqrt(
                (subsets * (values - statistics[:, None]) ** 2).sum(axis=1) / subsets.sum(axis=1)
            )
    texts = [
        text.replace("nan", "missing")
        for pair in statistics.reshape(2, 2).tolist()
        for text in NumberFormatter().format_short(pair)
    ]
    return "standard deviation" if is_spread else "mean", texts


def _format_quantiles(
    feature: OrderedFeature, values: np.ndarray, subsets: np.ndarray, is_spread: bool
) -> tuple[str, list[str]]:
    """Return the name of a statistic that shows the change, and its value under each row of weights."""
    indices = np.flatnonzero(np.isfinite(values))
    indices = indices[np.argsort(values[indices])]
    if not len(indices):
        return "median", ["missing"] * len(subsets)
    values, totals = values[indices], subsets[:, indices].cumsum(axis=1)
    max_error = _SPREAD_TOLERANCE * (values[len(values) * 9 // 10] - values[len(values) // 10])

    def format_quantile(cumulative: np.ndarray, probability: float) -> str:
        value = float(values[cumulative.searchsorted(probability * cumulative[-1])])
        tolerance = min(max_error, _RELATIVE_TOLERANCE * abs(value))
        candidates = feature.generate_round_values(value)
        return feature.format_value(next((one for one in candidates if abs(one - value) <= tolerance), value))

    def format_subsets(*probabilities: float) -> list[str]:
        return [
            " to ".join(format_quantile(row, probability) for probability in probabilities)
            if row[-1]
            else "missing"
            for row in totals
        ]

    if not is_spread:
        medians = format_subsets(0.5)
        if medians[0] != medians[1] or medians[2] != medians[3]:
            return "median", medians
    return "middle 80%", format_subsets(0.1, 0.9)
