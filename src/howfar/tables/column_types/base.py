"""`ColumnType`: everything that depends on the type of a column, after its values are parsed."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from howfar.inference.contingency.distance import DistanceEstimate
from howfar.inference.contingency.p_values import (
    combine_dependent_p_values,
    combine_independent_p_values,
    compute_subset_p_value,
)
from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import (
    CategorySummary,
    ColumnSummary,
    OrderedSummary,
    SamplePair,
    SampleSplit,
    ValueAccumulator,
    pool_samples,
)
from howfar.tables.column_types.changes import (
    ChangeDescription,
    build_category_details,
    describe_category_change,
    describe_rate_change,
)
from howfar.tables.column_types.distances import estimate_feature_distances
from howfar.tables.column_types.features import Feature
from howfar.tables.column_types.formatters import NumberFormatter, create_formatter
from howfar.tables.column_types.histograms import Histogram, build_category_histogram, build_ordered_histogram
from howfar.tables.column_types.ordered_changes import (
    build_ordered_details,
    describe_diffuse_change,
    describe_ordered_change,
)
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.privacy import find_identifying_values

NO_CHANGE, ALL_MISSING = "no change", "all missing"

# The weights of the tests of a column, before normalization.
_FEATURE_WEIGHT, _NULL_RATE_WEIGHT, _UNPARSABLE_WEIGHT = 0.96, 0.04, 0.1
# A change with less than this fraction of the column's effect size is too minor to describe it.
_MINOR_CHANGE_RATIO, _MINOR_NARROW_CHANGE_RATIO = 0.42, 0.65


class ColumnType(ABC):
    """A stateless, picklable strategy for one type of column.

    A subclass names its features in `create_accumulators`, and computes them in `derive_values`. The
    other methods have defaults for ordered and categorical features, of which the first is displayed.
    """

    name: ClassVar[str]
    """The `type` in the report."""
    parser_type: ClassVar[str | None]
    """The schema type that parses a column given `name` in `types=`; None if the type is only inferred."""
    is_key: ClassVar[bool] = False
    max_row_feature_count: ClassVar[int] = 1
    max_chunk_bytes: ClassVar[int] = 2**25
    """Larger chunks are halved, which bounds the memory in use and the latency of an interrupt."""
    axis_label: ClassVar[str] = ""
    wasserstein_unit: ClassVar[str] = ""
    level_kind: ClassVar[str | None] = "category"

    def accepts_column(self, column: ColumnSchema) -> bool:
        return column.type == self.name

    @abstractmethod
    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        """Return an accumulator for each feature. The feature "values" is the column itself."""

    def derive_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        """Return the input of each accumulator for a chunk of non-null values."""
        return {"values": values.to_physical() if column.dtype.is_temporal() else values}

    def derive_row_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        """Return `derive_values` with one entry per row, so that it can be weighted and counted by unit.

        An entry is null where a feature is undefined, and a list where it has several values.
        """
        return self.derive_values(column, values)

    @abstractmethod
    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        """Return the per-row features for the joint test and the rules, given the pooled `rows`."""

    def complete_summary(self, summary: ColumnSummary) -> ColumnSummary:
        """Derive the features that depend on all samples, after the last pass."""
        return summary

    def redact_summary(self, summary: ColumnSummary) -> ColumnSummary:
        """Mark the identifying values, so that no description, histogram or detail quotes them."""
        features = {
            name: redact_categories(feature) if isinstance(feature, CategorySummary) else feature
            for name, feature in summary.features.items()
        }
        unparsable = summary.unparsable
        if unparsable:
            # The edges include every distinct value, or far more than the cardinality threshold.
            edge_counts = [len(one.edges) for one in features.values() if isinstance(one, OrderedSummary)]
            unparsable = redact_categories(unparsable, max(edge_counts, default=0))
        return replace(summary, features=features, unparsable=unparsable, is_redacted=True)

    def compute_p_value(self, summary: ColumnSummary) -> float:
        """Test whether any sample differs: one from the rest, the first half from the second, or all."""
        indices = list(range(len(summary.row_counts)))
        nested = [_compute_split_p_value(summary, split) for split in _bisect_samples(indices)]
        if len(indices) == 2:
            return nested[0] or 1.0
        one_against_rest = combine_dependent_p_values(
            (1, _compute_split_p_value(summary, ([index], indices[:index] + indices[index + 1 :])))
            for index in indices
        )
        tests = [(0.5, one_against_rest), (0.15, nested[0]), (0.35, combine_independent_p_values(nested))]
        return combine_dependent_p_values(tests) or 1.0

    def compute_distance(
        self, summary: ColumnSummary, split: SampleSplit
    ) -> tuple[str | None, DistanceEstimate]:
        """Return the feature with the largest lower bound, and its distance.

        By the data processing inequality, that is a lower bound for the complete values. The name is
        None if only the rates of null and unparsable values are compared.
        """
        return max(estimate_feature_distances(summary, split), key=lambda item: item[1].low)

    def compute_lower_bound(self, summary: ColumnSummary, split: SampleSplit, error_rate: float) -> float:
        """Return a lower confidence bound on the distance, with one-sided `error_rate`."""
        return max(
            estimate.compute_lower_bound(error_rate)
            for _, estimate in estimate_feature_distances(summary, split)
        )

    def describe_change(
        self, summary: ColumnSummary, feature_name: str | None, pair: SamplePair, distance: float
    ) -> str:
        """Describe the largest change. `distance` is that of the named feature, or 0 if not significant."""
        if summary.column.mismatch:
            return summary.column.mismatch
        indices = list(pair)
        if summary.null_rates[indices].min() == 1:
            return ALL_MISSING
        max_size = math.acos(1 - distance**2)
        candidates = [
            describe_rate_change("missing {}", summary.null_rates[indices]),
            _describe_unparsable_change(summary, pair),
        ]
        value_rate = (summary.value_counts / summary.row_counts)[indices].min()
        if (
            feature_name
            and value_rate
            and (change := self.describe_feature(summary, feature_name, pair, max_size))
        ):
            candidates.append(change._replace(size=change.size * math.sqrt(value_rate)))
        changes = sorted(filter(None, candidates), reverse=True)
        if not changes:
            return NO_CHANGE
        values, largest = summary.features.get("values"), changes[0]
        min_ratio = _MINOR_NARROW_CHANGE_RATIO if largest.is_narrow else _MINOR_CHANGE_RATIO
        is_ordered = feature_name == "values" and isinstance(values, OrderedSummary)
        if is_ordered and value_rate and largest.size < min_ratio * max_size:
            return describe_diffuse_change(summary.features["values"], pair, create_formatter(summary.column))
        return "; ".join(change.text for change in changes if change.size >= 0.7 * largest.size)

    def describe_feature(
        self, summary: ColumnSummary, name: str, pair: SamplePair, max_size: float
    ) -> ChangeDescription | None:
        """Describe the largest change of one feature. `max_size` bounds its effect size."""
        feature = summary.features[name]
        if isinstance(feature, CategorySummary):
            change = describe_category_change(feature, pair)
        elif isinstance(feature, OrderedSummary):
            formatter = _create_feature_formatter(summary, name)
            change = describe_ordered_change(feature, pair, formatter, max_size, summary.is_redacted)
        else:
            return feature.describe_change(pair)
        return change.add_prefix(name) if change and name != "values" else change

    def describe_uncounted_values(self, summary: ColumnSummary) -> str:
        """Say what was not compared, if `summary.values_counted` is False and nothing else changed."""
        return "values are not compared"

    def build_histogram(self, summary: ColumnSummary) -> Histogram | None:
        name, feature = next(iter(summary.features.items()))
        if isinstance(feature, CategorySummary):
            return build_category_histogram(feature)
        return build_ordered_histogram(feature, _create_feature_formatter(summary, name))

    def build_details(self, summary: ColumnSummary) -> dict[str, Any]:
        """Return the type-specific fields of `ColumnResult` for two samples."""
        values = summary.features.get("values")
        if isinstance(values, CategorySummary):
            return build_category_details(values)
        details = build_ordered_details(values, create_formatter(summary.column)) if values else {}
        return details | build_category_details(_scale_unparsable(summary)) if summary.unparsable else details


def redact_categories(categories: CategorySummary, other_distinct_count: float = 0) -> CategorySummary:
    """Mark the identifying categories of a column that has `other_distinct_count` further values."""
    pooled_counts = categories.counts.sum(axis=0)
    # Categories are left unlisted only if there are thousands.
    is_truncated = pooled_counts.sum() < categories.sizes.sum()
    distinct_count = math.inf if is_truncated else len(pooled_counts) + other_distinct_count
    is_redacted = find_identifying_values(categories.labels, pooled_counts, distinct_count)
    return replace(categories, is_redacted=is_redacted)


def _create_feature_formatter(summary: ColumnSummary, name: str) -> NumberFormatter:
    return create_formatter(summary.column) if name == "values" else NumberFormatter()


def _bisect_samples(indices: list[int]) -> list[SampleSplit]:
    """Split the samples in half, recursively. Under the null hypothesis these splits are independent."""
    if len(indices) < 2:
        return []
    first, second = indices[: len(indices) // 2], indices[len(indices) // 2 :]
    return [(first, second), *_bisect_samples(first), *_bisect_samples(second)]


def _compute_split_p_value(summary: ColumnSummary, split: SampleSplit) -> float | None:
    def compute_rate_p_value(counts: np.ndarray) -> float | None:
        return compute_subset_p_value(*pool_samples(counts, split), pool_samples(summary.row_counts, split))

    feature_tests = (
        (summary.feature_weights.get(name, 1), feature.compute_p_value(split))
        for name, feature in summary.counted_features.items()
    )
    tests = [
        (_FEATURE_WEIGHT, combine_dependent_p_values(feature_tests)),
        (_NULL_RATE_WEIGHT, compute_rate_p_value(summary.null_counts)),
    ]
    if summary.unparsable:
        tests.append((_UNPARSABLE_WEIGHT, compute_rate_p_value(summary.unparsable.sizes)))
        tests.append((_UNPARSABLE_WEIGHT, summary.unparsable.compute_p_value(split)))
    return combine_dependent_p_values(tests)


def _scale_unparsable(summary: ColumnSummary) -> CategorySummary:
    """Return the unparsable categories with proportions relative to all non-null rows."""
    assert summary.unparsable is not None
    return replace(summary.unparsable, sizes=summary.row_counts - summary.null_counts)


def _describe_unparsable_change(summary: ColumnSummary, pair: SamplePair) -> ChangeDescription | None:
    if summary.unparsable is None or summary.null_rates[list(pair)].max() == 1:
        return None
    categories = _scale_unparsable(summary)
    by_category = describe_category_change(categories, pair)
    rates = summary.unparsable.sizes[list(pair)] / categories.sizes[list(pair)]
    by_rate = describe_rate_change("unparsable {}", rates)
    # Name the values, unless the change is spread over many of them.
    return by_rate if by_rate and (not by_category or by_category.size < 0.7 * by_rate.size) else by_category
