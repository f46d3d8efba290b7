"""Choose exact or bounded-memory accumulators from the sizes of the samples."""

from dataclasses import dataclass

import polars as pl

from howfar.tables.accumulators.categories import CategoryAccumulator
from howfar.tables.accumulators.keys import KeyAccumulator
from howfar.tables.accumulators.numbers import BucketedNumberAccumulator, ExactNumberAccumulator
from howfar.tables.accumulators.summaries import ValueAccumulator

MAX_EXACT_ROW_COUNT = 4_000_000
"""Every value is kept up to this many rows in all samples together."""

_TOTAL_BUCKET_COUNT, _MIN_BUCKET_COUNT = 2**17, 2**14
_MAX_TOTAL_CATEGORY_COUNT = 2_000_000
_TOTAL_KEY_EXAMPLE_COUNT, _MIN_KEY_EXAMPLE_COUNT = 2**15, 2**10


@dataclass(frozen=True)
class AccumulatorFactory:
    """Creates accumulators for samples with these `row_counts`."""

    row_counts: tuple[int, ...]

    @property
    def is_exact(self) -> bool:
        return sum(self.row_counts) <= MAX_EXACT_ROW_COUNT

    @property
    def _bucket_count(self) -> int:
        return max(_TOTAL_BUCKET_COUNT // len(self.row_counts), _MIN_BUCKET_COUNT)

    @property
    def summary_size(self) -> int:
        """The approximate number of values that the summaries of one column hold in memory."""
        return sum(self.row_counts) if self.is_exact else 8 * self._bucket_count * len(self.row_counts)

    def create_number_accumulator(self, dtype: pl.DataType) -> ValueAccumulator:
        return (
            ExactNumberAccumulator()
            if self.is_exact
            else BucketedNumberAccumulator(self._bucket_count, dtype)
        )

    def create_category_accumulator(self) -> ValueAccumulator:
        return CategoryAccumulator(
            None if self.is_exact else _MAX_TOTAL_CATEGORY_COUNT // len(self.row_counts)
        )

    def create_key_accumulator(self) -> ValueAccumulator:
        hash_count = max(self.row_counts) if self.is_exact else 4 * self._bucket_count
        example_count = max(_TOTAL_KEY_EXAMPLE_COUNT // len(self.row_counts), _MIN_KEY_EXAMPLE_COUNT)
        return KeyAccumulator(hash_count, min(example_count, hash_count))
