"""The clusters of a table, as the slots in which its rows are counted."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_rows, hash_values
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.inference.resampling.designs.clustered import ClusteredDesign
from howfar.inference.resampling.designs.score_sums import ClusterSums, ScoreSums, pool_arrays
from howfar.tables.accumulators.keys import KeyAccumulator, KeyCounts
from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.accumulators.summaries import SampleSplit
from howfar.tables.comparison.design.cluster_candidates import align_key_counts
from howfar.tables.comparison.design.passes import accumulate_values
from howfar.tables.schema.plans import ColumnSchema

# Further units share slots at random. A union of independent units is itself an independent unit.
_TOTAL_SLOT_COUNT, _MIN_SLOT_COUNT = 2**12, 2**6
_TOTAL_HASH_COUNT, _EXAMPLE_COUNT = 2**22, 2**11
_NULL_SLOT_COUNT = 64


def extract_labels(column: ColumnSchema, chunk: pl.DataFrame) -> pl.Series:
    """Return the cluster of each row: its value or, if that is unparsable, its text."""
    values, *unparsable = map(chunk.get_column, column.stored_names)
    return values.cast(pl.String).fill_null(unparsable[0]) if unparsable else values


@dataclass(frozen=True)
class ClusterUnits:
    """Assigns rows to slots. Unless units are shared, each sample numbers its own slots."""

    type: ClassVar[str] = "clustered"

    column: ColumnSchema
    unit_counts: tuple[int, ...]
    shared_count: int
    """Like `unit_counts`, estimated above a million units."""
    hashes: tuple[np.ndarray | None, ...]
    """For each sample, the unit of each slot; None if there are more units than slots."""
    unit_slot_count: int

    @property
    def slot_count(self) -> int:
        return self.unit_slot_count + 2 * _NULL_SLOT_COUNT

    def assign_slots(self, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
        labels, listed = extract_labels(self.column, chunk), self.hashes[sample_index]
        hashes = hash_values(labels)
        slots = (hashes % self.unit_slot_count if listed is None else listed.searchsorted(hashes)).astype(
            np.intp
        )
        if labels.has_nulls():
            # Rows without a cluster are independent, and only their values can spread them over the slots.
            is_null = labels.is_null()
            offset = self.unit_slot_count + sample_index % 2 * _NULL_SLOT_COUNT
            columns = (chunk.get_column(name).filter(is_null) for name in sorted(chunk.columns))
            slots[is_null.to_numpy()] = offset + hash_rows(columns) % _NULL_SLOT_COUNT
        return slots

    def create_sums(
        self, sizes: np.ndarray, sums: np.ndarray, split: SampleSplit, is_weighted: bool
    ) -> ScoreSums:
        """Pool arrays indexed by sample and slot into the two samples of `split`."""
        if self.shared_count:
            sizes, sums = pool_arrays(sizes, split), pool_arrays(sums, split)
            is_used = sizes.any(axis=0)
            return ClusterSums(sizes[:, is_used], sums[:, is_used], is_weighted)
        sides = np.full(len(sizes), -1)
        sides[split[0]], sides[split[1]] = 0, 1
        samples, slots = np.nonzero(sizes * (sides >= 0)[:, None])
        is_own = sides[samples] == np.arange(2)[:, None]
        return ClusterSums(
            is_own * sizes[samples, slots], is_own[..., None] * sums[samples, slots], is_weighted
        )

    def create_row_design(
        self, rows: pl.DataFrame, labels: np.ndarray, weights: np.ndarray | None
    ) -> SamplingDesign:
        clusters = extract_labels(self.column, rows)
        keys = np.where(
            clusters.is_null().to_numpy(), np.arange(len(labels), dtype=np.uint64), hash_values(clusters)
        )
        return ClusteredDesign(labels, weights, np.unique(keys, return_inverse=True)[1])


def count_cluster_units(samples: SampleSet, column: ColumnSchema) -> tuple[ClusterUnits, list[KeyCounts]]:
    """Return the units of `column`, and each sample's keys, in one pass."""
    sample_count = len(samples.row_counts)
    accumulator = KeyAccumulator(2 * _TOTAL_HASH_COUNT // sample_count**2 + _EXAMPLE_COUNT, _EXAMPLE_COUNT)
    keys = accumulate_values(
        samples, column.stored_names, functools.partial(extract_labels, column), accumulator
    )
    counts, fraction = align_key_counts(keys)
    shared_count = round(np.count_nonzero(np.count_nonzero(counts, axis=0) > 1) / fraction)
    max_slot_count = max(_TOTAL_SLOT_COUNT // sample_count, _MIN_SLOT_COUNT)
    hashes = [own.hashes for own in keys]
    if shared_count:
        hashes = [np.unique(np.concatenate(hashes))] * sample_count
    units = ClusterUnits(
        column,
        tuple(round(count / fraction) for count in np.count_nonzero(counts, axis=1).tolist()),
        shared_count,
        tuple(own if len(own) <= max_slot_count else None for own in hashes),
        min(max(map(len, hashes)), max_slot_count),
    )
    return units, keys
