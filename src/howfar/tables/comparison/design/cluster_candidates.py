"""Columns that may define clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howfar.tables.accumulators.keys import KeyCounts
from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary, OrderedSummary
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.schema.name_hints import suggests_key
from howfar.tables.schema.plans import ColumnSchema

MIN_UNIT_COUNT = 10
"""Per sample. With more than two samples, on average."""

_SCREENED_KEY_COUNT = 4096
_MIN_ROWS_PER_UNIT = 1.1
# Relative to the number of units that a random split of the rows would put in several samples.
_MAX_SHARED_RATIO, _MIN_EXPECTED_SHARED_COUNT = 0.1, 8


class ClusterCandidate(NamedTuple):
    """A column whose values repeat within the samples, and are rarely shared between them."""

    column: ColumnSchema
    is_key: bool
    null_counts: np.ndarray


def align_key_counts(samples: Sequence[KeyCounts], max_count: int | None = None) -> tuple[np.ndarray, float]:
    """Return row counts (sample, key) of a random subset of the keys, and the fraction of keys in it."""
    limits = [
        int(keys.hashes[:max_count][-1])
        for keys in samples
        if not keys.is_complete or len(keys.hashes[:max_count]) < len(keys.hashes)
    ]
    limit = np.uint64(min(limits, default=2**64 - 1))
    stops = [keys.hashes.searchsorted(limit, "right") for keys in samples]
    hashes = np.unique(
        np.concatenate([keys.hashes[:stop] for keys, stop in zip(samples, stops, strict=True)])
    )
    counts = np.zeros((len(samples), len(hashes)), np.uint32)
    for row, keys, stop in zip(counts, samples, stops, strict=True):
        row[hashes.searchsorted(keys.hashes[:stop])] = keys.counts[:stop]
    return counts, float(limit) / 2**64


def find_cluster_candidate(summary: ColumnSummary) -> ClusterCandidate | None:
    """Screen a column by its summary alone, so that independent rows cost no further pass."""
    column, values = summary.column, summary.features.get("values")
    if duplicates := summary.features.get("duplicates"):
        if min(own.values.max(initial=1) for own in duplicates.samples) == 1:
            return None
        counts = align_key_counts(duplicates.keys, _SCREENED_KEY_COUNT)[0]
    elif isinstance(values, CategorySummary):
        counts = values.counts
    elif isinstance(values, OrderedSummary) and column.dtype.is_integer():
        # The edges are a sample of the values, in proportion to their row counts.
        counts = values.counts[:, ::2]
    else:
        return None
    if not _are_repeated_and_disjoint(counts, summary.value_counts):
        return None
    return ClusterCandidate(
        column, get_column_type(column).is_key or suggests_key(column.name), summary.null_counts
    )


def _are_repeated_and_disjoint(counts: np.ndarray, sizes: np.ndarray) -> bool:
    """`counts` has shape (sample, value), for samples with `sizes` non-null rows."""
    if counts.shape[1] < MIN_UNIT_COUNT * len(counts) or not sizes.all():
        return False
    is_present, pooled_counts = counts > 0, counts.sum(axis=0)
    is_shared, unit_counts = is_present.sum(axis=0) > 1, is_present.sum(axis=1)
    if pooled_counts @ is_shared > _MAX_SHARED_RATIO * pooled_counts.sum():
        return False
    multiplicities, frequencies = np.unique(pooled_counts[pooled_counts > 1], return_counts=True)
    expected_count = (1 - ((sizes / sizes.sum())[:, None] ** multiplicities).sum(axis=0)) @ frequencies
    return bool(
        unit_counts.min() >= (MIN_UNIT_COUNT if len(counts) == 2 else 2)
        and (counts.sum(axis=1) >= _MIN_ROWS_PER_UNIT * unit_counts).all()
        and expected_count >= max(_MIN_EXPECTED_SHARED_COUNT, is_shared.sum() / _MAX_SHARED_RATIO)
    )
