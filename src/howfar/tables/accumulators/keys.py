"""Count the rows of each distinct key by its hash, in a bottom-k sketch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.tables.accumulators.sampling import copy_strings, merge_hash_counts


class KeyCounts(NamedTuple):
    """The distinct keys with the smallest hashes, which are a uniform sample of all distinct keys."""

    hashes: np.ndarray
    """Sorted and distinct."""
    counts: np.ndarray
    """The exact number of rows with each hash."""
    examples: pl.Series
    """The keys of the first hashes."""
    is_complete: bool
    """Whether `hashes` covers every key."""


@dataclass(frozen=True)
class KeyAccumulator:
    """Keeps up to `max_hash_count` hashes per sample, and the keys of the first `max_example_count`."""

    max_hash_count: int
    max_example_count: int

    def summarize_values(self, values: pl.Series) -> KeyCounts:
        row_hashes = hash_values(values)
        hashes, counts = np.unique(row_hashes, return_counts=True)
        rows = np.flatnonzero(row_hashes <= hashes[: self.max_example_count].max(initial=0))
        rows = rows[np.unique(row_hashes[rows], return_index=True)[1]]
        return self._truncate_counts(KeyCounts(hashes, counts, values.gather(rows), True))

    def merge_summaries(self, first: KeyCounts, second: KeyCounts) -> KeyCounts:
        hashes, counts, indices = merge_hash_counts([first[:2], second[:2]])
        # Each of the smallest merged hashes is also among the smallest of its own part.
        indices = indices[: self.max_example_count]
        indices[indices >= len(first.hashes)] -= len(first.hashes) - len(first.examples)
        examples = pl.concat([first.examples, second.examples]).gather(indices)
        is_complete = first.is_complete and second.is_complete
        return self._truncate_counts(KeyCounts(hashes, counts, examples, is_complete))

    def _truncate_counts(self, keys: KeyCounts) -> KeyCounts:
        keys = keys._replace(examples=copy_strings(keys.examples))
        limit = self.max_hash_count
        if len(keys.hashes) <= limit:
            return keys
        # Copies, since a slice would keep the complete array alive.
        return KeyCounts(keys.hashes[:limit].copy(), keys.counts[:limit].copy(), keys.examples, False)

    def finish_pass(self, summaries: list[KeyCounts], previous_state: None) -> list[KeyCounts]:
        return summaries
