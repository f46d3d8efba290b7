"""The conditions of a rule, and the choice of range bounds that are both accurate and round."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from howfar.tables.column_types.features import Feature, OrderedFeature
from howfar.tables.schema.privacy import is_rare_value

# A rounder bound may lose this much log-likelihood, absolutely or relatively.
_MAX_ROUNDING_LOSS, _MAX_RELATIVE_ROUNDING_LOSS = 4.0, 0.005
# A range is replaced by one value if that value has this proportion of its rows.
_SINGLE_VALUE_THRESHOLD = 0.9


@dataclass(frozen=True)
class Equals:
    """The feature equals `value` or, if `negated`, is anything else including null. None stands for null."""

    feature: Feature
    value: Any = field(repr=False)
    negated: bool = False

    def evaluate_rows(self, rows: pl.DataFrame) -> np.ndarray:
        return self.feature.extract_values(rows).eq_missing(self.value).to_numpy() != self.negated

    def __str__(self) -> str:
        return self.feature.describe_equality(self.value, self.negated)


@dataclass(frozen=True)
class Between:
    """The feature is in [low, high). An infinite bound is omitted."""

    feature: Feature
    low: float
    high: float

    def evaluate_rows(self, rows: pl.DataFrame) -> np.ndarray:
        values = self.feature.extract_values(rows).to_numpy()
        return (values >= self.low) & ((values < self.high) | (self.high == math.inf))

    def __str__(self) -> str:
        format_value = self.feature.format_value
        if self.high == math.inf:
            return f"{self.feature} >= {format_value(self.low)}"
        upper = f"{self.feature} < {format_value(self.high)}"
        return upper if self.low == -math.inf else f"{format_value(self.low)} <= {upper}"


Condition: TypeAlias = Equals | Between


def evaluate_conditions(conditions: Iterable[Condition], rows: pl.DataFrame) -> np.ndarray:
    """Return whether each row satisfies all `conditions`."""
    return np.logical_and.reduce([condition.evaluate_rows(rows) for condition in conditions])


def optimize_range(
    feature: Feature,
    values: np.ndarray,
    is_b: np.ndarray,
    initial_values: np.ndarray,
    compute_gain: Callable[..., np.ndarray],
) -> Condition:
    """Move the bounds of the range of `initial_values` to maximize `compute_gain(count_a, count_b)`."""
    assert isinstance(feature, OrderedFeature)
    distinct = np.unique(values[~np.isnan(values)])
    # Threshold i lies just below distinct[i], and the last one above all values.
    thresholds = np.append(distinct, np.nan)
    cumulative = np.array([np.sort(values[mask]).searchsorted(thresholds) for mask in (~is_b, is_b)])

    def compute_lower_gains(upper_index: int) -> np.ndarray:
        return compute_gain(*np.maximum(cumulative[:, [upper_index]] - cumulative, 0))

    def compute_upper_gains(lower_index: int) -> np.ndarray:
        return compute_gain(*np.maximum(cumulative - cumulative[:, [lower_index]], 0))

    first = int(compute_lower_gains(int(distinct.searchsorted(initial_values.max(), "right"))).argmax())
    last = int(compute_upper_gains(first).argmax())
    counts = np.diff(cumulative.sum(axis=0))[first:last]
    if counts.max() >= _SINGLE_VALUE_THRESHOLD * counts.sum() and not is_rare_value(
        counts.max(), len(distinct)
    ):
        return Equals(feature, float(distinct[first + counts.argmax()]))
    low = _choose_round_bound(feature, distinct, compute_lower_gains(last), -math.inf)
    high = _choose_round_bound(
        feature, distinct, compute_upper_gains(int(distinct.searchsorted(low))), math.inf
    )
    return Equals(feature, None, negated=True) if low == -high == -math.inf else Between(feature, low, high)


def _choose_round_bound(
    feature: OrderedFeature, distinct: np.ndarray, gains: np.ndarray, infinite_bound: float
) -> float:
    """Return the roundest bound whose gain is close to the maximum."""
    is_acceptable = gains >= gains.max() - max(_MAX_ROUNDING_LOSS, _MAX_RELATIVE_ROUNDING_LOSS * gains.max())
    if is_acceptable[0 if infinite_bound < 0 else -1]:
        return infinite_bound
    best = float(min(distinct[gains.argmax()], np.finfo(float).max))
    candidates = feature.generate_round_values(best)
    return next((bound for bound in candidates if is_acceptable[distinct.searchsorted(bound)]), best)
