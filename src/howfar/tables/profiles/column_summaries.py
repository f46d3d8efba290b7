"""Summarize every column of every sample.

Partial summaries merge exactly, so an in-memory table, a streamed file and a Dask frame give equal results.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from howfar.runtime.progress import track_progress
from howfar.runtime.threads import map_threads
from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.passes import (
    Accumulator,
    SampleSet,
    are_samples_large,
    map_threads_if_large,
    run_accumulators,
)
from howfar.tables.accumulators.summaries import ColumnSummary, NextPass, ValueAccumulator
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.schema.plans import ColumnSchema

Result = TypeVar("Result")

# A pass over a file is slow, so it summarizes more columns than a pass over memory.
_IN_MEMORY_VALUE_BATCH_SIZE, _STREAMED_VALUE_BATCH_SIZE = 2**24, 2**26
_UNPARSABLE = "unparsable"


class _PartialSummary(NamedTuple):
    null_count: int
    features: dict[str, Any]


class _ColumnAccumulator(NamedTuple):
    """The `Accumulator` of one column in one pass."""

    column: ColumnSchema
    column_type: ColumnType
    accumulators: dict[str, ValueAccumulator]

    @property
    def columns(self) -> Sequence[str]:
        return self.column.stored_names

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> _PartialSummary:
        return self._summarize_series([chunk.get_column(name) for name in self.columns])

    def _summarize_series(self, stored: list[pl.Series]) -> _PartialSummary:
        values = stored[0]
        if len(values) > 1 and values.estimated_size() > self.column_type.max_chunk_bytes:
            middle = len(values) // 2
            first, second = [series[:middle] for series in stored], [series[middle:] for series in stored]
            return self.merge_summaries(self._summarize_series(first), self._summarize_series(second))
        null_count = values.null_count()
        features = self.column_type.derive_values(self.column, values.drop_nulls() if null_count else values)
        if self.column.unparsable_name is not None:
            features[_UNPARSABLE] = stored[1].drop_nulls()
            null_count -= len(features[_UNPARSABLE])
        summaries = {name: one.summarize_values(features[name]) for name, one in self.accumulators.items()}
        return _PartialSummary(null_count, summaries)

    def merge_summaries(self, first: _PartialSummary, second: _PartialSummary) -> _PartialSummary:
        summaries = {
            name: accumulator.merge_summaries(first.features[name], second.features[name])
            for name, accumulator in self.accumulators.items()
        }
        return _PartialSummary(first.null_count + second.null_count, summaries)


class _PendingColumn:
    """The state of a column between passes."""

    def __init__(self, column: ColumnSchema, factory: AccumulatorFactory) -> None:
        column_type = get_column_type(column)
        accumulators = column_type.create_accumulators(column, factory)
        if column.unparsable_name is not None:
            accumulators[_UNPARSABLE] = factory.create_category_accumulator()
        self.accumulator = _ColumnAccumulator(column, column_type, accumulators)
        self._row_counts = np.array(factory.row_counts, dtype=float)
        self._states: dict[str, Any] = {}
        self._features: dict[str, Any] = dict.fromkeys(accumulators)

    def finish_pass(self, summaries: Sequence[_PartialSummary]) -> ColumnSummary | None:
        """Return the column's summary, or None if it needs another pass."""
        column, column_type, accumulators = self.accumulator
        remaining = {}
        for name, accumulator in accumulators.items():
            by_sample = [summary.features[name] for summary in summaries]
            result = accumulator.finish_pass(by_sample, self._states.pop(name, None))
            if isinstance(result, NextPass):
                remaining[name], self._states[name] = result
            else:
                self._features[name] = result
        self.accumulator = _ColumnAccumulator(column, column_type, remaining)
        if remaining:
            return None
        features, self._features = self._features, {}
        unparsable = features.pop(_UNPARSABLE, None)
        null_counts = np.array([summary.null_count for summary in summaries], dtype=float)
        return column_type.complete_summary(
            ColumnSummary(column, self._row_counts, null_counts, features, unparsable)
        )


def summarize_columns(
    samples: SampleSet,
    columns: Sequence[ColumnSchema],
    process_summary: Callable[[ColumnSummary], Result],
    extra_accumulators: Sequence[Accumulator],
) -> tuple[list[Result], list[tuple[Any, ...]]]:
    """Return `process_summary(summary)` for each column, and the summaries of `extra_accumulators`.

    `extra_accumulators` share the first pass. Column summaries are large, so each is released as soon
    as it is processed.
    """
    factory = AccumulatorFactory(tuple(samples.row_counts))
    results: dict[str, Result] = {}
    extra_summaries: list[tuple[Any, ...]] = []

    def finish_pass(pending: Sequence[_PendingColumn], summaries: Sequence[Sequence[Any]]) -> None:
        with track_progress("Comparing columns", len(columns)) as advance:

            def finish_column(index: int) -> None:
                if summary := pending[index].finish_pass(summaries[index]):
                    results[summary.column.name] = process_summary(summary)
                    advance(1)

            advance(len(results))
            map_threads_if_large(finish_column, range(len(pending)), samples.row_counts)

    def summarize_batch(batch: Sequence[ColumnSchema], extras: Sequence[Accumulator] = ()) -> None:
        pending = [_PendingColumn(column, factory) for column in batch]
        while pending or extras:
            summaries = run_accumulators(samples, [*extras, *(one.accumulator for one in pending)])
            extra_summaries.extend(summaries[: len(extras)])
            finish_pass(pending, summaries[len(extras) :])
            pending, extras = [one for one in pending if one.accumulator.accumulators], ()

    if samples.is_in_memory and are_samples_large(samples.row_counts):
        # Another pass costs nothing, so each thread takes a column through all steps without waiting.
        with track_progress("Comparing columns", len(columns) + 1) as advance_total:

            def run_task(task: tuple[Any, ...]) -> None:
                summarize_batch(*task)
                advance_total(1)

            map_threads(run_task, [((), extra_accumulators), *(([column],) for column in columns)])
    else:
        value_batch_size = _IN_MEMORY_VALUE_BATCH_SIZE if samples.is_in_memory else _STREAMED_VALUE_BATCH_SIZE
        batch_size = max(value_batch_size // factory.summary_size, 1)
        for start in range(0, len(columns), batch_size):
            summarize_batch(columns[start : start + batch_size], () if start else extra_accumulators)
    return [results[column.name] for column in columns], extra_summaries
