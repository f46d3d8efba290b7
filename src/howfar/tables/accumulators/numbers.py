"""Accumulate ordered values: all of them or, for large tables, their counts in narrow buckets."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.tables.accumulators.sorted_values import SIGN_BIT, SortedValues
from howfar.tables.accumulators.summaries import NextPass, OrderedSummary

# A bucket with this many times the mean count is subdivided by another pass.
_OVERFULL_RATIO = 64
_MAX_PASS_COUNT = 4
_MAGNITUDE_BITS = np.iinfo(np.int64).max


class ExactNumberAccumulator:
    """Keeps every value."""

    def summarize_values(self, values: pl.Series) -> list[np.ndarray]:
        return [chunk.to_numpy() for chunk in values.get_chunks()] or [values.to_numpy()]

    def merge_summaries(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        return first + second

    def finish_pass(self, summaries: list[list[np.ndarray]], previous_state: None) -> OrderedSummary:
        samples = [np.concatenate(chunks) for chunks in summaries]
        for values in samples:
            values.sort()
        return OrderedSummary(tuple(map(SortedValues, samples)))


class Buckets(NamedTuple):
    """Counts of int64 keys that are equal except in their last `shift` bits, with each bucket's key range.

    `shift` is the smallest that keeps the number of occupied buckets within a limit. It depends only on
    the set of keys, so merged summaries do not depend on the chunk boundaries.
    """

    shift: int
    low: np.ndarray
    high: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_sorted_keys(cls, keys: np.ndarray, max_bucket_count: int) -> "Buckets":
        shift, starts = _find_bucket_starts(keys, max_bucket_count)
        stops = np.append(starts[1:], len(keys))[: len(starts)]
        return cls(shift, keys[starts], keys[stops - 1], stops - starts)

    def select_buckets(self, mask: np.ndarray) -> "Buckets":
        return Buckets(self.shift, self.low[mask], self.high[mask], self.counts[mask])

    def contains_keys(self, sorted_keys: np.ndarray) -> np.ndarray:
        """Return whether each key lies in the range of a bucket."""
        starts, stops = sorted_keys.searchsorted(self.low), sorted_keys.searchsorted(self.high, "right")
        run_lengths = np.diff(np.column_stack([starts, stops]).ravel(), prepend=0, append=len(sorted_keys))
        return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)


def _find_bucket_starts(
    keys: np.ndarray, max_count: int | None, min_shift: int = 0
) -> tuple[int, np.ndarray]:
    """Return the smallest shift >= `min_shift` that gives at most `max_count` buckets, and their starts."""
    # Adjacent keys are in different buckets if they differ in a bit at or above the shift.
    differing_bits = (keys[1:] ^ keys[:-1]).view(np.uint64)

    def is_within_limit(shift: int) -> bool:
        return max_count is None or int(np.count_nonzero(differing_bits >= 1 << shift)) < max_count

    shift = min_shift
    if not is_within_limit(shift):
        shift = bisect.bisect(range(64), False, min_shift, key=is_within_limit)
    is_start = np.ones(len(keys), dtype=bool)
    is_start[1:] = differing_bits >= 1 << shift
    return shift, np.flatnonzero(is_start)


def _merge_buckets(parts: Sequence[Buckets], max_bucket_count: int | None = None) -> Buckets:
    low, high, counts = (np.concatenate(arrays) for arrays in list(zip(*parts, strict=True))[1:])
    order = low.argsort(kind="stable")
    low, high, counts = low[order], high[order], counts[order]
    shift, starts = _find_bucket_starts(low, max_bucket_count, max(part.shift for part in parts))
    return Buckets(shift, low[starts], np.maximum.reduceat(high, starts), np.add.reduceat(counts, starts))


def _unite_buckets(parts: Sequence[Buckets]) -> Buckets:
    """Merge only the buckets that start at the same key."""
    return _merge_buckets([part._replace(shift=0) for part in parts])


def _align_to_grid(buckets: Buckets, grid: Buckets) -> Buckets:
    indices = grid.low.searchsorted(buckets.low, "right") - 1
    counts = np.bincount(indices, buckets.counts, len(grid.low)).astype(np.int64)
    return grid._replace(counts=counts).select_buckets(counts > 0)


@dataclass(frozen=True)
class BucketedNumberAccumulator:
    """Keeps at most `max_bucket_count` buckets per sample, and subdivides overfull ones in later passes."""

    max_bucket_count: int
    dtype: pl.DataType
    pass_number: int = 1
    overfull_buckets: Buckets | None = None
    """After the first pass, values outside these buckets are skipped."""

    def summarize_values(self, values: pl.Series) -> Buckets:
        # Adding zero copies the values, and turns -0.0 into 0.0.
        keys = values.to_numpy() + 0
        keys.sort()
        # Map the values to int64 keys in the same order.
        if self.dtype == pl.Float64:
            negative_count, keys = keys.searchsorted(0.0), keys.view(np.int64)
            keys[:negative_count] ^= _MAGNITUDE_BITS
        elif self.dtype == pl.UInt64:
            keys = (keys ^ SIGN_BIT).view(np.int64)
        if self.overfull_buckets is not None:
            keys = keys[self.overfull_buckets.contains_keys(keys)]
        return Buckets.from_sorted_keys(keys, self.max_bucket_count)

    def _decode_keys(self, keys: np.ndarray) -> np.ndarray:
        if self.dtype == pl.Float64:
            return (keys ^ ((keys >> 63) & _MAGNITUDE_BITS)).view(np.float64)
        return keys.view(np.uint64) ^ SIGN_BIT if self.dtype == pl.UInt64 else keys

    def merge_summaries(self, first: Buckets, second: Buckets) -> Buckets:
        return _merge_buckets([first, second], self.max_bucket_count)

    def finish_pass(
        self, summaries: list[Buckets], previous_state: list[Buckets] | None
    ) -> OrderedSummary | NextPass:
        """`previous_state` holds the buckets that earlier passes completed."""
        # Without a common grid, the samples would differ by their rounding.
        grid = _merge_buckets(summaries)
        samples = [_align_to_grid(buckets, grid) for buckets in summaries]
        if previous_state:
            samples = [_unite_buckets(parts) for parts in zip(samples, previous_state, strict=True)]
        overfull = _unite_buckets([self._select_overfull(buckets) for buckets in samples])
        if not len(overfull.low) or self.pass_number == _MAX_PASS_COUNT:
            return OrderedSummary(tuple(map(self._convert_to_values, samples)))
        completed = [buckets.select_buckets(~overfull.contains_keys(buckets.low)) for buckets in samples]
        return NextPass(replace(self, pass_number=self.pass_number + 1, overfull_buckets=overfull), completed)

    def _select_overfull(self, buckets: Buckets) -> Buckets:
        max_count = max(buckets.counts.sum() * _OVERFULL_RATIO / self.max_bucket_count, 1)
        return buckets.select_buckets((buckets.low < buckets.high) & (buckets.counts > max_count))

    def _convert_to_values(self, buckets: Buckets) -> SortedValues:
        midpoints = self._decode_keys(buckets.low + (buckets.high - buckets.low) // 2)
        is_rounded = buckets.low < buckets.high
        proportions = buckets.counts[is_rounded] / max(buckets.counts.sum(), 1)
        low, high = self._decode_keys(buckets.low[is_rounded]), self._decode_keys(buckets.high[is_rounded])
        max_errors = np.maximum(high - midpoints[is_rounded], midpoints[is_rounded] - low)
        return SortedValues(
            midpoints,
            buckets.counts.astype(float),
            rank_error=float(proportions.max(initial=0)),
            mean_error=float((proportions * max_errors).sum()),
        )
