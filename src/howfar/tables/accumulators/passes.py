"""The samples of a comparison (two tables, or the groups of one table), and passes over their rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import polars as pl

from howfar.runtime.threads import map_threads
from howfar.tables.schema.typed_tables import TypedTable

SummarizeFunction = Callable[[int, pl.DataFrame], Any]
"""Maps a sample index and a chunk of that sample's rows to a summary."""
MergeFunction = Callable[[Any, Any], Any]

# Below this mean row count the time is spent in Python, and threads only contend for the GIL.
_THREADING_ROW_THRESHOLD = 40_000


class SampleSet(Protocol):
    """The samples that are compared with each other."""

    names: tuple[str, ...]
    row_counts: tuple[int, ...]
    is_in_memory: bool

    def reduce_chunks(
        self, summarize: SummarizeFunction, merge: MergeFunction, columns: Sequence[str]
    ) -> list[Any]:
        """Read `columns` in one pass, and return one merged summary per sample."""


class TableSamples:
    """A sample set with one sample per table."""

    def __init__(self, tables: Sequence[TypedTable]) -> None:
        self._tables = tables
        self.names = tuple(table.name for table in tables)
        self.row_counts = tuple(table.row_count for table in tables)
        self.is_in_memory = all(table.is_in_memory for table in tables)

    def reduce_chunks(
        self, summarize: SummarizeFunction, merge: MergeFunction, columns: Sequence[str]
    ) -> list[Any]:
        return [
            table.reduce_chunks(functools.partial(summarize, sample_index), merge, list(columns))
            for sample_index, table in enumerate(self._tables)
        ]


class Accumulator(Protocol):
    """A mergeable summary computed in one pass. It must be picklable, since Dask sends it to workers."""

    @property
    def columns(self) -> Sequence[str]: ...

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame, /) -> Any: ...

    def merge_summaries(self, first: Any, second: Any, /) -> Any:
        """Merge two summaries. The result must not depend on the chunk boundaries."""


def run_accumulators(samples: SampleSet, accumulators: Sequence[Accumulator]) -> list[tuple[Any, ...]]:
    """Run all `accumulators` in one pass, and return the summaries indexed by [accumulator][sample]."""
    columns = list(dict.fromkeys(name for accumulator in accumulators for name in accumulator.columns))
    summarize = functools.partial(_summarize_chunk, accumulators, samples.row_counts)
    merge = functools.partial(_merge_summaries, accumulators, samples.row_counts)
    return list(zip(*samples.reduce_chunks(summarize, merge, columns), strict=True))


def are_samples_large(row_counts: Sequence[int]) -> bool:
    """Return whether the mean of `row_counts` is large enough for threads to pay off."""
    return sum(row_counts) >= _THREADING_ROW_THRESHOLD * len(row_counts)


def map_threads_if_large(
    function: Callable[[Any], Any], items: Sequence[Any], row_counts: Sequence[int]
) -> list[Any]:
    """Apply `function` to `items`, on threads if `are_samples_large`."""
    is_large = are_samples_large(row_counts)
    return map_threads(function, items) if is_large else [function(item) for item in items]


def _summarize_chunk(
    accumulators: Sequence[Accumulator], row_counts: Sequence[int], sample_index: int, chunk: pl.DataFrame
) -> list[Any]:
    return map_threads_if_large(
        lambda accumulator: accumulator.summarize_chunk(sample_index, chunk), accumulators, row_counts
    )


def _merge_summaries(
    accumulators: Sequence[Accumulator], row_counts: Sequence[int], first: list[Any], second: list[Any]
) -> list[Any]:
    return map_threads_if_large(
        lambda index: accumulators[index].merge_summaries(first[index], second[index]),
        range(len(accumulators)),
        row_counts,
    )
