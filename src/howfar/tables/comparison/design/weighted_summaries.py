"""Weighted summaries of columns, for their quantiles, histograms, descriptions and balance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.models.binning import count_edges_below
from howfar.tables.accumulators.passes import SampleSet, run_accumulators
from howfar.tables.accumulators.sorted_values import SortedValues
from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary, OrderedSummary
from howfar.tables.column_types.formatters import create_formatter
from howfar.tables.column_types.ordered_changes import build_ordered_details
from howfar.tables.comparison.design.digests import find_label_indices
from howfar.tables.comparison.design.slot_counts import generate_row_features
from howfar.tables.comparison.design.weights import RowWeights, measure_weights
from howfar.tables.schema.plans import ColumnSchema

# With more distinct values, each is rounded up to one of this many quantiles.
_TOTAL_GRID_SIZE = 2**17
_UNPARSABLE, _NULLS, _MOMENTS = range(3)


def _create_grid(feature: OrderedSummary) -> np.ndarray:
    max_size = max(2 * _TOTAL_GRID_SIZE // len(feature.samples) ** 2, 2**6)
    parts = [
        sample.values
        if len(sample.values) <= max_size
        else sample.get_values_at(np.linspace(0, sample.row_count - 1, max_size).astype(int))
        for sample in feature.samples
    ]
    return np.unique(np.concatenate(parts))


@dataclass(frozen=True)
class _WeightAccumulator:
    """Sums the weights at each grid value or label of each feature. A last entry holds any other label."""

    column: ColumnSchema
    weights: RowWeights
    supports: Mapping[Any, np.ndarray | pl.Series]
    center: float | None
    """A typical value of a numeric column, around which its moments do not cancel."""

    @property
    def columns(self) -> Sequence[str]:
        return [self.weights.name, *self.column.stored_names]

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> dict[Any, np.ndarray]:
        weights, stored = (
            self.weights.extract_weights(sample_index, chunk),
            list(map(chunk.get_column, self.columns[1:])),
        )
        sums = {name: np.zeros(len(support) + 1) for name, support in self.supports.items()}
        sums[_NULLS] = weights @ np.logical_and.reduce([values.is_null().to_numpy() for values in stored])
        sums[_MOMENTS] = np.zeros(3)
        parts: list[Any] = (
            list(generate_row_features(self.column, chunk)) if self.supports.keys() - {_UNPARSABLE} else []
        )
        for rows, derived in [*parts, (slice(None), {_UNPARSABLE: stored[-1]})]:
            for name in derived.keys() & self.supports.keys():
                values, own = derived[name], weights[rows]
                if values.dtype == pl.List:
                    own = own.repeat(values.list.len().fill_null(0).to_numpy())
                    values = values.explode(empty_as_null=False, keep_nulls=False)
                if values.has_nulls():
                    values, own = values.drop_nulls(), own[values.is_not_null().to_numpy()]
                support = self.supports[name]
                if isinstance(support, pl.Series):
                    indices = find_label_indices(values, support)
                else:
                    indices = count_edges_below(support[:-1], values.to_numpy())
                sums[name] += np.bincount(indices, own, len(support) + 1)
                if name == "values" and self.center is not None:
                    deviations = values.to_numpy() - self.center
                    with np.errstate(all="ignore"):
                        sums[_MOMENTS] += [own.sum(), own @ deviations, own @ deviations**2]
        return sums

    def merge_summaries(self, first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
        return {name: first[name] + second[name] for name in first}


class _PendingColumn:
    """A column's summary without its unweighted values, until a pass has summed the weights."""

    def __init__(self, summary: ColumnSummary, weights: RowWeights) -> None:
        features: dict[Any, Any] = summary.features if summary.values_counted else {}
        features = features | ({_UNPARSABLE: summary.unparsable} if summary.unparsable else {})
        supports: dict[Any, Any] = {}
        self._is_rounded = False
        for name, feature in features.items():
            if type(feature) is OrderedSummary and feature.sizes.any():
                supports[name] = _create_grid(feature)
                self._is_rounded |= any(
                    one.rank_error or len(one.values) > _TOTAL_GRID_SIZE // 2 for one in feature.samples
                )
            elif isinstance(feature, CategorySummary) and name != "format":
                supports[name] = feature.labels
        grid = supports.get("values") if summary.column.type == "number" else None
        center = None if grid is None else float(np.nan_to_num(grid[len(grid) // 2]))
        self.accumulator = _WeightAccumulator(summary.column, weights, supports, center)
        released = {name: None for name, support in supports.items() if isinstance(support, np.ndarray)}
        self._summary = replace(summary, features=summary.features | released)

    def finish_pass(self, by_sample: Sequence[dict[Any, Any]]) -> tuple[ColumnSummary, dict[str, Any]]:
        """Return the weighted summary, rounded to whole rows, and unrounded fields of `ColumnResult`."""
        summary, totals = self._summary, self.accumulator.weights.effective_sizes
        sums = {name: np.array([own[name] for own in by_sample]) for name in by_sample[0]}
        scales = summary.row_counts / totals
        null_counts = (sums[_NULLS] * scales).round()
        fields: dict[str, Any] = {"missing": (sums[_NULLS] / totals).clip(max=1).tolist()}
        features: dict[Any, Any] = summary.features | {_UNPARSABLE: summary.unparsable}
        for name, support in self.accumulator.supports.items():
            counts = sums[name] * scales[:, None]
            if isinstance(support, pl.Series):
                counts = np.maximum(counts.round(), counts > 0)
                # A row has several words, so their counts do not sum to the rows.
                sizes = summary.row_counts - null_counts if name == "words" else counts.sum(axis=1)
                counts = np.minimum(counts[:, :-1], sizes[:, None])
                features[name] = replace(features[name], counts=counts, sizes=sizes)
                continue
            features[name] = _create_summary(
                support, np.diff(counts[:, :-1].cumsum(axis=1).round(), prepend=0)
            )
            if name == "values" and len(counts) == 2:
                fields |= self._compute_distances(support, counts[:, :-1])
        if self.accumulator.center is not None:
            fields |= _compute_balance(self.accumulator.center, sums[_MOMENTS])
        unparsable = features.pop(_UNPARSABLE)
        if unparsable:
            null_counts = np.minimum(null_counts, summary.row_counts - unparsable.sizes).clip(0)
        return replace(summary, null_counts=null_counts, features=features, unparsable=unparsable), fields

    def _compute_distances(self, grid: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
        samples = _create_summary(grid, counts).samples
        if self._is_rounded and counts.any(axis=1).all():
            gaps = np.diff(grid, prepend=grid[:1]).astype(float)
            samples = tuple(
                replace(sample, rank_error=float(own.max()), mean_error=float(own @ gaps))
                for sample, own in zip(samples, counts / counts.sum(axis=1, keepdims=True), strict=True)
            )
        details = build_ordered_details(OrderedSummary(samples), create_formatter(self._summary.column))
        return {key: value for key, value in details.items() if key != "quantiles"}


def _create_summary(grid: np.ndarray, counts: np.ndarray) -> OrderedSummary:
    return OrderedSummary(tuple(SortedValues(grid[own > 0], own[own > 0]) for own in counts))


def _compute_balance(center: float, moments: np.ndarray) -> dict[str, Any]:
    """Return the means and, for two samples, their difference in units of √((variance A + variance B)/2)."""
    with np.errstate(all="ignore"):
        offsets, squares = moments.T[1:] / moments.T[0]
        difference = (offsets[-1] - offsets[0]) / np.sqrt((squares - offsets**2).mean())
    means = [center + offset if math.isfinite(offset) else None for offset in offsets.tolist()]
    has_difference = len(means) == 2 and math.isfinite(difference)
    return {"means": means, "standardized_mean_difference": float(difference) if has_difference else None}


class SummaryWeighting:
    """Collects the summaries of all columns, and then weights them in one pass."""

    def __init__(self, samples: SampleSet, weights: RowWeights) -> None:
        self._samples, self.weights = samples, weights
        self._pending: list[_PendingColumn] = []

    def add_summary(self, summary: ColumnSummary) -> None:
        self._pending.append(_PendingColumn(summary, self.weights))

    def weight_summaries(self) -> list[tuple[ColumnSummary, dict[str, Any]]]:
        """Return each weighted summary, and the unrounded fields of its `ColumnResult`."""
        sums = run_accumulators(self._samples, [one.accumulator for one in self._pending])
        return [one.finish_pass(own) for one, own in zip(self._pending, sums, strict=True)]


def create_weighting(samples: SampleSet, name: str) -> SummaryWeighting | None:
    """Validate the weights in column `name`; return None if they are constant within every sample."""
    weights = measure_weights(samples, name)
    return None if weights is None else SummaryWeighting(samples, weights)
