"""Count categories: all of them or, if there are millions, those that can be frequent."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.containers.value_counts import count_values
from howfar.tables.accumulators.sampling import copy_strings
from howfar.tables.accumulators.summaries import CategorySummary, NextPass

_HASH_BUCKET_COUNT = 2**18
_LISTED_BUCKET_COUNT = 2**11
# The time to compare a column is proportional to its listed categories times the pairs of samples.
_MAX_CATEGORY_PAIR_COUNT = 20_000_000
# Ties in count are ordered by label up to this many categories, and by hash beyond, which is faster.
_LABEL_SORT_THRESHOLD = 5000


class _CategoryCounts(NamedTuple):
    row_count: int
    counts: pl.DataFrame | np.ndarray
    """A frame of `label` and `count` or, beyond the limit, the count of each hash bucket."""

    def count_by_bucket(self) -> np.ndarray:
        if isinstance(self.counts, np.ndarray):
            return self.counts
        buckets = _compute_buckets(self.counts["label"])
        return np.bincount(buckets, self.counts["count"].to_numpy(), _HASH_BUCKET_COUNT)


def _compute_buckets(labels: pl.Series) -> np.ndarray:
    return (hash_values(labels) % _HASH_BUCKET_COUNT).astype(np.intp)


@dataclass(frozen=True)
class CategoryAccumulator:
    """Beyond `max_category_count` per sample, it finds the largest hash buckets, then counts within them."""

    max_category_count: int | None
    is_listed_bucket: np.ndarray | None = None
    """In the second pass, whether the categories of each hash bucket are counted."""

    def summarize_values(self, values: pl.Series) -> _CategoryCounts:
        labels = values.rename("label")
        if self.is_listed_bucket is not None:
            labels = labels.filter(self.is_listed_bucket[_compute_buckets(labels)])
        return self._limit_size(_CategoryCounts(len(values), count_values(labels)))

    def merge_summaries(self, first: _CategoryCounts, second: _CategoryCounts) -> _CategoryCounts:
        row_count = first.row_count + second.row_count
        if isinstance(first.counts, np.ndarray) or isinstance(second.counts, np.ndarray):
            return _CategoryCounts(row_count, first.count_by_bucket() + second.count_by_bucket())
        counts = pl.concat([first.counts, second.counts], how="vertical_relaxed").cast({"count": pl.Int64})
        counts = counts.group_by("label").sum()
        return self._limit_size(
            _CategoryCounts(row_count, counts.with_columns(copy_strings(counts["label"])))
        )

    def _limit_size(self, summary: _CategoryCounts) -> _CategoryCounts:
        if self.max_category_count and len(summary.counts) > self.max_category_count:
            return summary._replace(counts=summary.count_by_bucket())
        return summary

    def finish_pass(
        self, summaries: list[_CategoryCounts], previous_state: None
    ) -> CategorySummary | NextPass:
        frames = [summary.counts for summary in summaries if isinstance(summary.counts, pl.DataFrame)]
        if len(frames) == len(summaries):
            return _align_categories(frames, np.array([summary.row_count for summary in summaries], float))
        pooled_counts = np.sum([summary.count_by_bucket() for summary in summaries], axis=0)
        is_listed = np.zeros(_HASH_BUCKET_COUNT, dtype=bool)
        is_listed[np.argsort(-pooled_counts, kind="stable")[:_LISTED_BUCKET_COUNT]] = True
        return NextPass(replace(self, max_category_count=None, is_listed_bucket=is_listed))


def _align_categories(frames: list[pl.DataFrame], sizes: np.ndarray) -> CategorySummary:
    """Join per-sample frames of distinct `label` and `count` into one summary."""
    labels = pl.concat([frame["label"] for frame in frames])
    keys = labels.rank("dense").to_numpy() if len(labels) <= _LABEL_SORT_THRESHOLD else hash_values(labels)
    distinct_keys, codes = np.unique(keys, return_inverse=True)
    # `return_index=True` would make `unique` use a stable sort, which is slow.
    label_indices = np.empty(len(distinct_keys), np.intp)
    label_indices[codes] = np.arange(len(codes))
    counts = np.concatenate([frame["count"].to_numpy() for frame in frames])
    pooled_counts = np.bincount(codes, counts)
    sample_count = len(frames)
    max_listed_count = 2 * _MAX_CATEGORY_PAIR_COUNT // (sample_count * (sample_count - 1))
    order = np.argsort(-pooled_counts, kind="stable")[:max_listed_count]
    # Unlisted categories are written to an extra last bin, which is dropped.
    bin_indices = np.full(len(pooled_counts), len(order))
    bin_indices[order] = np.arange(len(order))
    table = np.zeros((sample_count, len(order) + 1))
    table[np.repeat(np.arange(sample_count), [frame.height for frame in frames]), bin_indices[codes]] = counts
    return CategorySummary(labels[label_indices[order]], table[:, :-1], sizes)
