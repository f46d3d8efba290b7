"""The final summary of a column over all samples, with a test and a distance for each of its features."""

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import polars as pl

from howfar.inference.contingency.bins import bin_ordered_counts
from howfar.inference.contingency.combined_tests import compute_categorical_p_value, compute_ordered_p_value
from howfar.inference.contingency.counts import ContingencyTable, SampleSizes
from howfar.inference.contingency.distance import (
    DistanceEstimate,
    estimate_categorical_distance,
    estimate_distance,
    estimate_presence_distance,
)
from howfar.inference.contingency.overlap import (
    find_undistorted_categories,
    is_possible_subsample,
    may_share_rows,
    split_subsample,
)
from howfar.tables.accumulators.sorted_values import SortedValues, compute_fine_counts, compute_fine_edges
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.privacy import REDACTED

SamplePair = tuple[int, int]
"""The indices of two samples."""
SampleSplit = tuple[list[int], list[int]]
"""The indices of two disjoint sets of samples, each of which is pooled."""
PairBatch = tuple[np.ndarray, np.ndarray]
"""The indices of the first and of the second sample of many pairs."""


def pool_samples(counts: np.ndarray, split: SampleSplit | PairBatch) -> tuple[Any, Any]:
    """Sum `counts` over each set of `split`, along the sample axis 0. A batch gives a last axis of pairs."""
    if isinstance(split[0], np.ndarray):
        return counts[split[0]].T, counts[split[1]].T
    first, second = (_sum_samples(counts, indices) for indices in split)
    return first, second


def _sum_samples(counts: np.ndarray, indices: Any) -> Any:
    return counts[indices].sum(axis=0) if indices[1:] else counts[indices[0]]


class FeatureSummary(Protocol):
    """One feature of a column, such as its values or their length, summarized over all samples."""

    def compute_p_value(self, split: SampleSplit) -> float | None:
        """Test the two pools of `split`; return None if no test is possible."""

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        """Estimate the distance. `other_bins` hold the rows without this feature: null or unparsable.

        If the class sets `accepts_batches`, `split` may be a `PairBatch`. Each sample's `sizes` are then zero
        in all of its pairs or in none, and so are its other rows.
        """


class ValueAccumulator(Protocol):
    """Summarizes one feature of a column. The result must not depend on the chunk boundaries."""

    def summarize_values(self, values: pl.Series) -> Any:
        """Return the partial summary of a chunk of non-null values."""

    def merge_summaries(self, first: Any, second: Any, /) -> Any: ...

    def finish_pass(self, summaries: list[Any], previous_state: Any) -> Any:
        """Return the result for the per-sample `summaries`, or `NextPass` to read the rows again."""


class NextPass(NamedTuple):
    """A request for another pass over the rows."""

    accumulator: ValueAccumulator
    state: Any = None
    """Passed to that accumulator's `finish_pass`. Unlike the accumulator, it is not sent to workers."""


@dataclass(frozen=True)
class OrderedSummary:
    """The sorted values of each sample."""

    accepts_batches: ClassVar[bool] = True

    samples: tuple[SortedValues, ...]

    @functools.cached_property
    def edges(self) -> np.ndarray:
        return compute_fine_edges(self.samples)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return compute_fine_counts(self.samples, self.edges)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.array([sample.row_count for sample in self.samples], dtype=float)

    @functools.cached_property
    def _bin_values(self) -> np.ndarray:
        return self.edges.repeat(2)[:-1]

    @functools.cached_property
    def _total_counts(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    def _pool_counts(self, split: SampleSplit) -> tuple[np.ndarray, np.ndarray]:
        if not 2 < sum(map(len, split)) == len(self.samples):
            return pool_samples(self.counts, split)
        # Summing all other samples for each sample would take quadratic time.
        first = _sum_samples(self.counts, split[0])
        return first, self._total_counts - first

    def compute_p_value(self, split: SampleSplit) -> float | None:
        return compute_ordered_p_value(ContingencyTable(*self._pool_counts(split)), self._bin_values)

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        sizes = pool_samples(self.sizes, split)
        if not np.all(sizes):
            # A feature can be undefined in every row of a sample, as the maximum of empty lists is.
            has_rows = all(np.any(np.add(*counts)) for counts in zip(sizes, other_bins.sizes, strict=True))
            return estimate_presence_distance(sizes, other_bins) if has_rows else None
        if isinstance(split[0], np.ndarray):
            bins = bin_ordered_counts(self.counts, *split)
        else:
            bins = bin_ordered_counts(np.array(self._pool_counts(split)), 0, 1)
        return estimate_distance(bins.append_bins(other_bins))


@dataclass(frozen=True)
class CategorySummary:
    """Category counts, in decreasing order of pooled count."""

    accepts_batches: ClassVar[bool] = True

    labels: pl.Series
    counts: np.ndarray
    """Of shape (sample, category). If there are millions of categories, the rarest are not listed."""
    sizes: np.ndarray
    """Each sample's number of non-null rows."""
    is_redacted: np.ndarray | None = None
    """For each category, whether its label must not be quoted."""

    def get_labels(self, indices: np.ndarray) -> list[str]:
        is_redacted = self.is_redacted
        return [
            REDACTED if is_redacted is not None and is_redacted[index] else self.labels[index]
            for index in indices.tolist()
        ]

    def drop_redacted(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.is_redacted is None else indices[~self.is_redacted[indices]]

    def get_table(self, split: SampleSplit) -> tuple[ContingencyTable, SampleSizes]:
        return ContingencyTable(*pool_samples(self.counts, split)), pool_samples(self.sizes, split)

    def compute_p_value(self, split: SampleSplit) -> float | None:
        table, sizes = self.get_table(split)
        p_value = compute_categorical_p_value(table, sizes)
        if p_value and is_possible_subsample(table, sizes):
            subsample_p_value = compute_categorical_p_value(split_subsample(*table), split_subsample(*sizes))
            return max(p_value, subsample_p_value or 1.0)
        if p_value and may_share_rows(table, sizes):
            undistorted = table.select_bins(find_undistorted_categories(table, sizes))
            return max(p_value, compute_categorical_p_value(undistorted, sizes) or 1.0)
        return p_value

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        table, sizes = self.get_table(split)
        if not np.all(sizes):
            return estimate_presence_distance(sizes, other_bins)
        return estimate_categorical_distance(table, sizes, other_bins)


@dataclass(frozen=True)
class ColumnSummary:
    """One column, summarized over all samples. Arrays have one entry per sample."""

    column: ColumnSchema
    row_counts: np.ndarray
    null_counts: np.ndarray
    features: dict[str, Any]
    """The `FeatureSummary` of the values themselves, under "values", or of features derived from them."""
    unparsable: CategorySummary | None = None
    """The values that are not of the column's type, which are categories beside the others."""
    values_counted: bool = True
    """False if the values differ by construction, so that only the other features are tested."""
    is_redacted: bool = False
    """Whether descriptions must omit identifying values."""
    feature_weights: dict[str, float] = field(default_factory=dict)
    """The relative weight of each feature's test in the column's p-value; 1 by default."""

    @property
    def null_rates(self) -> np.ndarray:
        return self.null_counts / self.row_counts

    @property
    def value_counts(self) -> np.ndarray:
        """The number of rows that are neither null nor unparsable."""
        return self.row_counts - self.null_counts - (self.unparsable.sizes if self.unparsable else 0)

    @property
    def counted_features(self) -> dict[str, FeatureSummary]:
        return {name: one for name, one in self.features.items() if self.values_counted or name != "values"}
