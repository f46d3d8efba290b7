"""The number of rows that two tables share, from 64-bit hashes and in bounded memory.

Each table keeps only its smallest hashes. Equal rows have equal hashes, so past the limit both tables hold
the same random proportion of all possible rows, and the count among those scales up without bias.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_rows
from howfar.inference.contingency.kernels.count_tables import compute_fisher_p_value
from howfar.tables.accumulators.sampling import merge_hash_counts

MAX_HASH_COUNT = 2**22
"""The count is exact up to this many distinct rows per table."""

_MAX_HASH = 2**64 - 1
# Below this p-value, being shared predicts which table a row is from.
_LEAKAGE_P_VALUE_THRESHOLD = 0.2


@dataclass(frozen=True)
class _HashCounts:
    """Sorted runs of (hashes, counts) that cover every row whose hash is at most `max_hash`."""

    runs: tuple[tuple[np.ndarray, np.ndarray], ...]
    max_hash: int = _MAX_HASH

    @classmethod
    def from_hashes(cls, hashes: np.ndarray) -> "_HashCounts":
        return cls((np.unique(hashes, return_counts=True),)).compact_runs()

    def truncate_runs(self, max_hash: int) -> "_HashCounts":
        if max_hash >= self.max_hash:
            return self
        runs = []
        for hashes, counts in self.runs:
            stop = np.searchsorted(hashes, np.uint64(max_hash), side="right")
            # A slice would keep its whole run alive.
            runs.append((hashes[:stop].copy(), counts[:stop].copy()))
        return _HashCounts(tuple(runs), max_hash)

    def merge_runs(self, other: "_HashCounts") -> "_HashCounts":
        max_hash = min(self.max_hash, other.max_hash)
        merged = _HashCounts(self.truncate_runs(max_hash).runs + other.truncate_runs(max_hash).runs, max_hash)
        # Sorting at every merge would cost more than reading the chunks.
        is_due = sum(len(hashes) for hashes, _ in merged.runs) > 1.5 * MAX_HASH_COUNT
        return merged.compact_runs() if is_due else merged

    def compact_runs(self) -> "_HashCounts":
        """Return a single run of at most `MAX_HASH_COUNT` hashes."""
        hashes, counts = merge_hash_counts(self.runs)[:2] if len(self.runs) > 1 else self.runs[0]
        compacted = _HashCounts(((hashes, counts),), self.max_hash)
        return (
            compacted.truncate_runs(int(hashes[MAX_HASH_COUNT - 1]))
            if len(hashes) > MAX_HASH_COUNT
            else compacted
        )


@dataclass(frozen=True)
class RowFingerprints:
    """The hashes of whole rows and, if the table has keys, of the rows without them."""

    row_count: int
    hash_counts: tuple[_HashCounts, ...]


def compute_fingerprints(
    chunk: pl.DataFrame, row_hashes: np.ndarray, key_names: Collection[str]
) -> RowFingerprints:
    """Summarize one chunk of a table, whose `hash_rows` are `row_hashes`."""
    hashes = [row_hashes]
    if 0 < len(key_names) < chunk.width:
        hashes.append(hash_rows(column for column in chunk if column.name not in key_names))
    return RowFingerprints(chunk.height, tuple(map(_HashCounts.from_hashes, hashes)))


def merge_fingerprints(first: RowFingerprints, second: RowFingerprints) -> RowFingerprints:
    """Merge the summaries of two chunks."""
    hash_counts = tuple(map(_HashCounts.merge_runs, first.hash_counts, second.hash_counts))
    return RowFingerprints(first.row_count + second.row_count, hash_counts)


def compact_fingerprints(fingerprints: RowFingerprints) -> RowFingerprints:
    """Sort the runs once, for several counts."""
    return RowFingerprints(
        fingerprints.row_count, tuple(map(_HashCounts.compact_runs, fingerprints.hash_counts))
    )


def count_duplicate_rows(fingerprints: RowFingerprints) -> tuple[int, int]:
    """Return how many of the retained rows equal an earlier row, and the number of retained rows."""
    [(hashes, counts)] = fingerprints.hash_counts[0].compact_runs().runs
    row_count = int(counts.sum())
    return row_count - len(hashes), row_count


def count_shared_rows(a: RowFingerprints, b: RowFingerprints) -> dict[str, Any]:
    """Return the report's `shared_rows`.

    `rows` is how many rows of each table also occur in the other, and `margin` is their 95% error, 0 if
    they are exact. `by_chance` says that rows repeat as much within the tables as across them.
    `apart_from_ids` holds the same for the rows without their keys.
    """
    with_keys, *without_keys = (
        _measure_overlap(first, second, (a.row_count, b.row_count))
        for first, second in zip(a.hash_counts, b.hash_counts, strict=True)
    )
    return {**with_keys, "apart_from_ids": without_keys[0] if without_keys else None}


def remove_shared_rows(a: pl.DataFrame, b: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """If one table is largely copied from the other, return a random half of each, with no copy in both.

    A classifier would otherwise tell a sample from its source by which rows occur twice.
    """
    hashes_a, hashes_b = hash_rows(a), hash_rows(b)
    overlap = _measure_overlap(
        _HashCounts.from_hashes(hashes_a), _HashCounts.from_hashes(hashes_b), (a.height, b.height)
    )
    shared_a, shared_b = map(float, overlap["rows"])
    p_value = compute_fisher_p_value(shared_a, shared_b, float(a.height), float(b.height))
    if overlap["by_chance"] or p_value > _LEAKAGE_P_VALUE_THRESHOLD:
        return a, b
    return a.filter(_assign_halves(hashes_a) == 0), b.filter(_assign_halves(hashes_b) == 1)


def _assign_halves(hashes: np.ndarray) -> np.ndarray:
    """Return 0 or 1 by hash. Copies of a row alternate, so that a common row stays common in both halves."""
    ranks = pl.Series(hashes)
    return (hashes + (ranks.rank("ordinal") - ranks.rank("min")).to_numpy()) % 2


def _measure_overlap(a: _HashCounts, b: _HashCounts, row_counts: tuple[int, int]) -> dict[str, Any]:
    a, b = a.compact_runs(), b.compact_runs()
    max_hash = min(a.max_hash, b.max_hash)
    [(hashes_a, counts_a)], [(hashes_b, counts_b)] = (
        a.truncate_runs(max_hash).runs,
        b.truncate_runs(max_hash).runs,
    )
    indices = np.searchsorted(hashes_b, hashes_a)
    is_shared = indices < len(hashes_b)
    is_shared[is_shared] = hashes_b[indices[is_shared]] == hashes_a[is_shared]
    shared_counts = counts_a[is_shared].astype(float), counts_b[indices[is_shared]].astype(float)
    sampling_rate = max_hash / _MAX_HASH
    standard_error = np.sqrt((1 - sampling_rate) * max(counts @ counts for counts in shared_counts))
    return {
        "rows": [
            min(round(counts.sum() / sampling_rate), row_count)
            for counts, row_count in zip(shared_counts, row_counts, strict=True)
        ],
        # The rule of three covers counts too small for a normal interval, including zero.
        "margin": round((2 * standard_error + 3 * (1 - sampling_rate)) / sampling_rate),
        "by_chance": _is_explained_by_repeats(shared_counts, (counts_a, counts_b)),
    }


def _is_explained_by_repeats(shared_counts: tuple[np.ndarray, ...], counts: tuple[np.ndarray, ...]) -> bool:
    """Return whether two rows of one table are equal about as often as two rows of different tables.

    Each distinct repeated row has weight 1, since a single common row would otherwise hide all copying.
    """
    pooled = shared_counts[0] + shared_counts[1]
    weight_across = float((2 * shared_counts[0] * shared_counts[1] / (pooled * (pooled - 1))).sum())
    unshared_repeat_count = sum(
        np.count_nonzero(own > 1) - np.count_nonzero(shared > 1)
        for own, shared in zip(counts, shared_counts, strict=True)
    )
    weight_within = unshared_repeat_count + len(pooled) - weight_across
    if not (weight_across and weight_within):
        return False
    size_a, size_b = (float(own.sum()) for own in counts)
    expected = 2 * size_a * size_b * weight_within / (size_a * (size_a - 1) + size_b * (size_b - 1))
    return bool(weight_across <= expected + 4 * np.sqrt(expected))
