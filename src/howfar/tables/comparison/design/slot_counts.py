"""Count the rows of each column by slot and bin. The counts merge, so a table can be streamed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.resampling.designs.score_sums import ScoreSums, pool_arrays
from howfar.inference.resampling.designs.weighted_sums import WeightedSums
from howfar.tables.accumulators.passes import SampleSet, map_threads_if_large, run_accumulators
from howfar.tables.accumulators.summaries import SampleSplit
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.comparison.design.digests import CategoryBins, ColumnDigest, OrderedBins
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.schema.plans import ColumnSchema

Bins = OrderedBins | CategoryBins | None
"""None puts all values in one bin."""

OTHER_BIN_COUNT = 2
"""The last bins hold the null and the unparsable rows."""
_MAX_CELL_COUNT = 2**24


def count_bins(bins: Bins) -> int:
    return (bins.bin_count if bins else 1) + OTHER_BIN_COUNT


def generate_row_features(
    column: ColumnSchema, chunk: pl.DataFrame
) -> Iterator[tuple[np.ndarray | slice, dict[str, pl.Series]]]:
    """Yield the non-null rows of `column` in parts of bounded size, each with its row-aligned features."""
    values, column_type = chunk.get_column(column.name), get_column_type(column)
    indices = values.is_not_null().arg_true().to_numpy() if values.has_nulls() else None
    values = values.drop_nulls()
    step = max(len(values) // (1 + int(values.estimated_size()) // column_type.max_chunk_bytes), 1)
    for start in range(0, len(values), step):
        part = slice(start, start + step)
        yield part if indices is None else indices[part], column_type.derive_row_values(column, values[part])


def _assign_bins(
    column: ColumnSchema, features: Mapping[str | None, Bins], chunk: pl.DataFrame
) -> list[np.ndarray]:
    """Return each feature's bin index for every row. An undefined feature counts as null."""
    codes = {
        name: np.full(chunk.height, count_bins(bins) - OTHER_BIN_COUNT) for name, bins in features.items()
    }
    if None in features:
        codes[None][chunk.get_column(column.name).is_not_null().to_numpy()] = 0
    else:
        for rows, derived in generate_row_features(column, chunk):
            for name, bins in features.items():
                assert name is not None and bins is not None
                values, own = derived[name], rows
                if values.has_nulls():
                    own, values = (
                        np.arange(chunk.height)[rows][values.is_not_null().to_numpy()],
                        values.drop_nulls(),
                    )
                codes[name][own] = bins.assign_bins(values)
    if column.unparsable_name is not None:
        for own_codes in codes.values():
            own_codes += chunk.get_column(column.unparsable_name).is_not_null().to_numpy()
    return list(codes.values())


@dataclass(frozen=True)
class _SlotAccumulator:
    design: TableDesign
    features: Sequence[tuple[ColumnSchema, Mapping[str | None, Bins]]]

    @property
    def columns(self) -> Sequence[str]:
        return [
            *self.design.column_names,
            *(name for column, _ in self.features for name in column.stored_names),
        ]

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> list[list[np.ndarray]]:
        units, weights = self.design.units, None
        if self.design.weights:
            weights = self.design.weights.extract_weights(sample_index, chunk)
        slots = units.assign_slots(sample_index, chunk) if units else 0

        def count_rows(codes: np.ndarray, bin_count: int) -> np.ndarray:
            if units is None:
                return np.array([np.bincount(codes, weights**power, bin_count) for power in (1, 2)])  # type: ignore[operator]
            codes += slots * bin_count
            return np.bincount(codes, weights, units.slot_count * bin_count).reshape(-1, bin_count)

        def count_column(item: tuple[ColumnSchema, Mapping[str | None, Bins]]) -> list[np.ndarray]:
            return list(map(count_rows, _assign_bins(*item, chunk), map(count_bins, item[1].values())))

        return map_threads_if_large(count_column, self.features, [chunk.height])

    def merge_summaries(self, first: Any, second: Any) -> list[list[np.ndarray]]:
        return [list(map(np.add, *pair)) for pair in zip(first, second, strict=True)]


@dataclass(frozen=True)
class FeatureCounts:
    """The weighted row counts of one feature."""

    design: TableDesign
    name: str | None
    bins: Bins
    counts: np.ndarray
    """Shape (sample, slot, bin). For independent rows, two slots hold the weights and their squares."""

    def create_sums(self, split: SampleSplit) -> ScoreSums:
        """Return the sums of the bins' indicators in the two samples of `split`."""
        if self.design.units is None:
            return WeightedSums.from_bins(*pool_arrays(self.counts, split).swapaxes(0, 1))
        indices = [*split[0], *split[1]]
        sizes = np.zeros(self.counts.shape[:2])
        sizes[indices] = self.counts[indices].sum(axis=2)
        return self.design.units.create_sums(sizes, self.counts, split, self.design.weights is not None)


def generate_slot_counts(
    samples: SampleSet, design: TableDesign, digests: Sequence[ColumnDigest]
) -> Iterator[list[FeatureCounts]]:
    """Yield the counts of each column's features, from as few passes as the memory limit allows."""
    slot_count = len(samples.row_counts) * (design.units.slot_count if design.units else 2)
    batches: list[list[tuple[ColumnSchema, Any]]] = [[]]
    cell_count = 0
    for digest in digests:
        features: Any = digest.create_bins() or {None: None}
        if cell_count > _MAX_CELL_COUNT:
            batches, cell_count = [*batches, []], 0
        batches[-1].append((digest.column, features))
        cell_count += slot_count * sum(map(count_bins, features.values()))
    for batch in batches:
        [by_sample] = run_accumulators(samples, [_SlotAccumulator(design, batch)])
        for (_, features), *parts in zip(batch, *by_sample, strict=True):
            yield [
                FeatureCounts(design, name, bins, np.array(counts, dtype=np.float64))
                for (name, bins), *counts in zip(features.items(), *parts, strict=True)
            ]
