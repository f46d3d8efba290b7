"""The summaries of whole rows, which share the pass that summarizes the columns to save one read."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howfar.tables.accumulators import shared_rows
from howfar.tables.accumulators.passes import SampleSet, run_accumulators
from howfar.tables.accumulators.sampling import HashHistogram, sample_rows
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.schema.plans import ColumnSchema

_PartialSummary = tuple[np.ndarray, Any]


@dataclass(frozen=True)
class RowAccumulator:
    """Counts the rows by hash and, unless `key_columns` is None, keeps their fingerprints."""

    histogram: HashHistogram
    key_columns: Sequence[str] | None

    @classmethod
    def from_samples(cls, samples: SampleSet, columns: Sequence[ColumnSchema]) -> "RowAccumulator":
        """Create the accumulator. Only two samples get fingerprints."""
        histogram = HashHistogram.from_samples(samples, _get_stored_names(columns))
        key_columns = [column.name for column in columns if get_column_type(column).is_key]
        return cls(
            replace(histogram, hash_cache={}) if samples.is_in_memory else histogram,
            key_columns if len(samples.row_counts) == 2 else None,
        )

    @property
    def columns(self) -> Sequence[str]:
        return self.histogram.columns

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> _PartialSummary:
        hashes = self.histogram.hash_chunk(sample_index, chunk)
        bucket_counts = self.histogram.count_hashes(sample_index, hashes)
        if self.key_columns is None:
            return bucket_counts, None
        rows = _select_columns(chunk, self.columns)
        return bucket_counts, shared_rows.compute_fingerprints(rows, hashes, self.key_columns)

    def merge_summaries(self, first: _PartialSummary, second: _PartialSummary) -> _PartialSummary:
        return first[0] + second[0], first[1] and shared_rows.merge_fingerprints(first[1], second[1])

    def create_summary(self, samples: SampleSet, summaries: Sequence[_PartialSummary]) -> "RowSummary":
        return RowSummary(samples, self.histogram, *zip(*summaries, strict=True))


@dataclass(frozen=True)
class RowSummary:
    """The results of `RowAccumulator`, with one entry per sample."""

    samples: SampleSet
    histogram: HashHistogram
    bucket_counts: Sequence[np.ndarray]
    fingerprints: Sequence[shared_rows.RowFingerprints]

    def sample_rows(
        self,
        columns: Sequence[ColumnSchema],
        max_total_row_count: int,
        seed: int,
        extra_names: Sequence[str] = (),
    ) -> list[pl.DataFrame]:
        """Return a shuffled random sample of `columns` from each sample, with an equal row limit for each.

        The rows also have the stored columns `extra_names`.
        """
        histogram, bucket_counts = self.histogram, self.bucket_counts
        if not set(extra_names) <= set(histogram.columns):
            histogram = HashHistogram.from_samples(self.samples, {*histogram.columns, *extra_names})
            [bucket_counts] = run_accumulators(self.samples, [histogram])
        max_row_count = max_total_row_count // len(self.bucket_counts)
        frames = sample_rows(self.samples, histogram, bucket_counts, max_row_count, seed)
        names = list(dict.fromkeys([*_get_stored_names(columns), *extra_names]))
        return [_select_columns(frame, names) for frame in frames]

    @functools.cached_property
    def _compact_fingerprints(self) -> list[shared_rows.RowFingerprints]:
        return list(map(shared_rows.compact_fingerprints, self.fingerprints))

    def count_shared_rows(self) -> dict[str, Any]:
        return shared_rows.count_shared_rows(*self._compact_fingerprints)

    def count_duplicate_rows(self) -> tuple[tuple[int, int], ...]:
        return tuple(map(shared_rows.count_duplicate_rows, self._compact_fingerprints))


def _get_stored_names(columns: Sequence[ColumnSchema]) -> list[str]:
    return [name for column in columns for name in column.stored_names]


def _select_columns(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    # `DataFrame.select` would interpret a name such as "*" or "^a$" as a pattern.
    return pl.DataFrame([frame.get_column(name) for name in names])
