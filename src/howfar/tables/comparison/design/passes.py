"""Passes over one column that defines the design."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

from howfar.tables.accumulators.passes import SampleSet, run_accumulators
from howfar.tables.accumulators.summaries import NextPass, ValueAccumulator


class _ConvertedAccumulator(NamedTuple):
    columns: Sequence[str]
    convert_chunk: Callable[[pl.DataFrame], pl.Series]
    accumulator: ValueAccumulator

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> Any:
        return self.accumulator.summarize_values(self.convert_chunk(chunk).drop_nulls())

    def merge_summaries(self, first: Any, second: Any) -> Any:
        return self.accumulator.merge_summaries(first, second)


def accumulate_values(
    samples: SampleSet,
    columns: Sequence[str],
    convert_chunk: Callable[[pl.DataFrame], pl.Series],
    accumulator: ValueAccumulator,
) -> Any:
    """Return the result of `accumulator` for the non-null values that `convert_chunk` makes of `columns`."""
    result: Any = NextPass(accumulator)
    while isinstance(result, NextPass):
        [summaries] = run_accumulators(
            samples, [_ConvertedAccumulator(columns, convert_chunk, result.accumulator)]
        )
        result = result.accumulator.finish_pass(list(summaries), result.state)
    return result
