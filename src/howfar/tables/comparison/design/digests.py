"""What a design needs of a column's summary, which is too large to keep until the design is known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.contingency.bins import choose_bin_count, find_quantile_bin_starts
from howfar.inference.models.binning import count_edges_below
from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.accumulators.sampling import copy_strings
from howfar.tables.accumulators.summaries import (
    CategorySummary,
    ColumnSummary,
    FeatureSummary,
    OrderedSummary,
)
from howfar.tables.column_types.key_duplicates import DuplicateSummary
from howfar.tables.column_types.text import WordSummary
from howfar.tables.schema.plans import ColumnSchema

_TAIL_SPLIT_COUNT, _MIN_TAIL_ROW_COUNT = 4, 8
_MAX_CATEGORY_COUNT = 200
# The other categories are binned by length and case, so that recoding thousands of them still shows.
_MAX_BINNED_LENGTH = 11


@dataclass(frozen=True)
class OrderedBins:
    """Quantile bins of the mixture of all samples."""

    edges: np.ndarray
    """The largest value of each bin but the last."""

    @classmethod
    def from_counts(cls, edges: np.ndarray, counts: np.ndarray) -> "OrderedBins":
        """Merge the fine bins of an `OrderedSummary`, each interval with the edge above it."""
        counts = counts[counts.any(axis=1)]
        sizes = counts.sum(axis=1)
        proportions = np.add.reduceat(
            (counts / sizes[:, None]).mean(axis=0), np.append(0, np.arange(1, counts.shape[1], 2))
        )
        bin_count = choose_bin_count(sizes.min())
        if len(edges) <= bin_count:
            return cls(edges[:-1])
        split_count = int(np.log2(max(sizes.min() / bin_count / _MIN_TAIL_ROW_COUNT, 1)))
        is_start = find_quantile_bin_starts(proportions, bin_count, min(split_count, _TAIL_SPLIT_COUNT))
        return cls(edges[:-1][is_start[1:]])

    @property
    def bin_count(self) -> int:
        return len(self.edges) + 1

    def assign_bins(self, values: pl.Series) -> np.ndarray:
        return count_edges_below(self.edges, values.to_numpy())


@dataclass(frozen=True)
class CategoryBins:
    """A bin for each frequent category, and some for the others."""

    labels: pl.Series
    is_complete: bool

    @property
    def bin_count(self) -> int:
        return len(self.labels) + (0 if self.is_complete else 2 * (_MAX_BINNED_LENGTH + 1))

    def assign_bins(self, values: pl.Series) -> np.ndarray:
        indices = find_label_indices(values, self.labels)
        if not self.is_complete and (is_other := indices == len(self.labels)).any():
            texts = values.filter(is_other).cast(pl.String)
            lengths = texts.str.len_bytes().to_numpy().clip(max=_MAX_BINNED_LENGTH)
            indices[is_other] += 2 * lengths + texts.str.contains("[a-z]").to_numpy()
        return indices


def find_label_indices(values: pl.Series, labels: pl.Series) -> np.ndarray:
    """Return the index of each of the non-null `values` in `labels`, or `len(labels)` if it is absent."""
    codes = values.cast(pl.String).cast(pl.Enum(labels.cast(pl.String)), strict=False).to_physical()
    return codes.cast(pl.Int64).fill_null(len(labels)).to_numpy(writable=True)


@dataclass(frozen=True)
class ColumnDigest:
    """The features of a column that have one value per row, and those that do not."""

    column: ColumnSchema
    ordered: dict[str, tuple[np.ndarray, np.ndarray]]
    """The fine edges and counts of each ordered feature."""
    categorical: dict[str, CategoryBins]
    aggregates: list[FeatureSummary]
    """Features of distinct keys or of whole samples, whose tests allow for repeated values themselves."""
    null_rate: float

    @classmethod
    def from_summary(cls, summary: ColumnSummary) -> "ColumnDigest":
        ordered, categorical = {}, {}
        aggregates: list[Any] = []
        for name, feature in summary.counted_features.items():
            if type(feature) is OrderedSummary:
                if feature.sizes.any():
                    ordered[name] = feature.edges, feature.counts
            elif type(feature) is CategorySummary:
                is_complete = feature.counts[:, :_MAX_CATEGORY_COUNT].sum() == feature.sizes.sum()
                if len(feature.labels):
                    categorical[name] = CategoryBins(
                        copy_strings(feature.labels.head(_MAX_CATEGORY_COUNT)), is_complete
                    )
            elif isinstance(feature, DuplicateSummary):
                aggregates.append(replace(feature, keys=()))
            elif not isinstance(feature, WordSummary):
                aggregates.append(feature)
        return cls(
            summary.column,
            ordered,
            categorical,
            aggregates,
            summary.null_counts.sum() / summary.row_counts.sum(),
        )

    def apply_design(self, samples: SampleSet, design: Any) -> "ColumnDigest":
        """Replace each aggregate that assumes independent rows with the result of its own `apply_design`."""
        aggregates = [
            revised
            for one in self.aggregates
            for revised in (one.apply_design(samples, design) if hasattr(one, "apply_design") else [one])
        ]
        return replace(self, aggregates=aggregates)

    def create_bins(self) -> dict[str, OrderedBins | CategoryBins]:
        return {
            name: OrderedBins.from_counts(*fine) for name, fine in self.ordered.items()
        } | self.categorical
