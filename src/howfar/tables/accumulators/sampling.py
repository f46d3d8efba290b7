"""A seeded random sample of rows that depends on neither the row order nor the chunk boundaries.

Random indices are drawn into the rows as sorted by hash. A histogram of the hashes' leading bits gives the
bucket of each index, and a second pass fetches those buckets. Keeping the smallest hashes would take only
one pass, but would select either all copies of a row or none.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_rows
from howfar.tables.accumulators.passes import SampleSet, run_accumulators

_ROWS_PER_BUCKET = 4
_MAX_TOTAL_BUCKET_COUNT = 2**22


def sort_column_names(names: Iterable[str]) -> list[str]:
    """Sort names in an order that depends on neither their case nor their punctuation."""
    return sorted(names, key=lambda name: (re.sub(r"[\W_]+", "", name).casefold(), name))


def copy_strings(column: pl.Series) -> pl.Series:
    """Copy gathered strings, which would otherwise keep the buffers of their whole chunk alive."""
    return column + "" if column.dtype == pl.String else column


def merge_hash_counts(runs: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, ...]:
    """Merge (hashes, counts) runs into the sorted distinct hashes, their counts and their first indices."""
    hashes, counts = map(np.concatenate, zip(*runs, strict=True))
    order = hashes.argsort(kind="stable")
    hashes = hashes[order]
    is_start = np.ones(len(hashes), dtype=bool)
    is_start[1:] = hashes[1:] != hashes[:-1]
    starts = np.flatnonzero(is_start)
    return hashes[starts], np.add.reduceat(counts[order], starts), order[starts]


@dataclass(frozen=True)
class HashHistogram:
    """The accumulator that counts each sample's rows by the leading bits of their hashes."""

    columns: Sequence[str]
    bit_counts: Sequence[int]
    hash_cache: dict[int, np.ndarray] | None = None
    """The row hashes by sample index, for samples that are always the same single chunk."""

    @classmethod
    def from_samples(cls, samples: SampleSet, columns: Iterable[str]) -> "HashHistogram":
        """Create the accumulator, with a bucket for every few rows."""
        max_bucket_count = _MAX_TOTAL_BUCKET_COUNT // len(samples.row_counts) - 1
        bucket_counts = [
            min(row_count // _ROWS_PER_BUCKET + 1, max_bucket_count) for row_count in samples.row_counts
        ]
        return cls(sort_column_names(columns), [count.bit_length() for count in bucket_counts])

    def hash_chunk(self, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
        cache = {} if self.hash_cache is None else self.hash_cache
        if sample_index not in cache:
            cache[sample_index] = hash_rows(map(chunk.get_column, self.columns))
        return cache[sample_index]

    def assign_buckets(self, sample_index: int, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> np.uint64(64 - self.bit_counts[sample_index])).view(np.int64)

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
        return self.count_hashes(sample_index, self.hash_chunk(sample_index, chunk))

    def count_hashes(self, sample_index: int, hashes: np.ndarray) -> np.ndarray:
        return np.bincount(
            self.assign_buckets(sample_index, hashes), minlength=1 << self.bit_counts[sample_index]
        )

    def merge_summaries(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second


class _DistinctRows(NamedTuple):
    """Distinct rows in the order of their hashes, and how often each occurs."""

    hashes: np.ndarray
    counts: np.ndarray
    rows: pl.DataFrame
    row_indices: np.ndarray | None = None
    """If set, `rows` is a whole chunk, in which these are the distinct rows."""

    @classmethod
    def from_parts(cls, parts: Sequence["_DistinctRows"]) -> "_DistinctRows":
        if len(parts) == 1:
            return parts[0]
        hashes, counts, indices = merge_hash_counts([part[:2] for part in parts])
        return cls(hashes, counts, pl.concat(part.rows for part in parts)[indices])

    def gather_rows(self, indices: np.ndarray) -> pl.DataFrame:
        """Return the rows at `indices`, which count every copy of a row."""
        indices = self.counts.cumsum().searchsorted(indices, "right")
        return self.rows[indices if self.row_indices is None else self.row_indices[indices]]


@dataclass(frozen=True)
class _BucketFetcher:
    """The accumulator that keeps the rows of some buckets."""

    histogram: HashHistogram
    is_selected: Sequence[np.ndarray]
    """Indexed by sample and bucket."""
    is_in_memory: bool
    """A sample in memory is one chunk, from which only the drawn rows need to be gathered."""

    @property
    def columns(self) -> Sequence[str]:
        return self.histogram.columns

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> list[_DistinctRows]:
        hashes = self.histogram.hash_chunk(sample_index, chunk)
        buckets = self.histogram.assign_buckets(sample_index, hashes)
        indices = np.flatnonzero(self.is_selected[sample_index][buckets])
        # Equal hashes are equal rows, so the sort need not be stable.
        indices = indices[hashes[indices].argsort()]
        distinct, counts, first_indices = merge_hash_counts([(hashes[indices], np.ones_like(indices))])
        if self.is_in_memory:
            return [_DistinctRows(distinct, counts, chunk, indices[first_indices])]
        return [
            _DistinctRows(
                distinct, counts, pl.DataFrame(list(map(copy_strings, chunk[indices[first_indices]])))
            )
        ]

    def merge_summaries(self, first: list[_DistinctRows], second: list[_DistinctRows]) -> list[_DistinctRows]:
        parts = first + second
        # Deduplicating at every merge would cost more than reading the chunks.
        is_due = sum(len(part.hashes) for part in parts) > 3 * len(parts[0].hashes)
        return [_DistinctRows.from_parts(parts)] if is_due else parts


def sample_rows(
    samples: SampleSet,
    histogram: HashHistogram,
    bucket_sizes: Sequence[np.ndarray],
    max_row_count: int,
    seed: int,
) -> list[pl.DataFrame]:
    """Draw up to `max_row_count` rows of each sample, without replacement and in random order.

    `bucket_sizes` holds each sample's summary by `histogram`.
    """
    is_selected, fetched_indices = [], []
    for row_count, sizes in zip(samples.row_counts, bucket_sizes, strict=True):
        # Seeded by its own rows, a sample gives the same draw whether it comes first or second.
        rng = np.random.default_rng([seed, zlib.crc32(sizes.astype("<i8", copy=False).tobytes())])
        indices = rng.choice(row_count, min(max_row_count, row_count), replace=False)
        buckets = sizes.cumsum().searchsorted(indices, "right")
        is_selected.append(np.bincount(buckets, minlength=len(sizes)) > 0)
        # An index into the fetched rows skips the buckets that are not fetched.
        fetched_indices.append(indices - (sizes * ~is_selected[-1]).cumsum()[buckets])
    [fetched] = run_accumulators(samples, [_BucketFetcher(histogram, is_selected, samples.is_in_memory)])
    return [
        _DistinctRows.from_parts(parts).gather_rows(indices)
        for parts, indices in zip(fetched, fetched_indices, strict=True)
    ]
