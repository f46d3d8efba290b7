"""A Dask frame, summarized partition by partition on its scheduler."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import polars as pl

from howfar.containers.column_names import make_unique_names
from howfar.containers.dtypes import normalize_dtypes
from howfar.containers.polars_conversion import convert_to_polars
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.table import SourceTable, Summary, TablePart, replace_null_tokens

_MERGE_BATCH_SIZE = 8


class DaskTable(SourceTable):
    """Only summaries leave the workers. Dask recomputes the partitions of a worker that fails."""

    def __init__(self, frame: Any, name: str, options: ReadOptions) -> None:
        super().__init__(name, [TablePart(make_unique_names(frame.columns))], options)
        self._frame = frame

    def load_chunks(self, column_indices: Sequence[int], verbatim_indices: Collection[int] = ()) -> None:
        return None

    def reduce_chunks(
        self,
        summarize: Callable[[pl.DataFrame], Summary],
        merge: Callable[[Summary, Summary], Summary],
        column_indices: Sequence[int],
        verbatim_indices: Collection[int] = (),
    ) -> Summary:
        import dask

        # Dask would traverse the dataclasses in the functions' arguments, so they are wrapped.
        delay = functools.partial(dask.delayed, pure=False, traverse=False)
        summarize_task = delay(_PartitionSummarizer(summarize, column_indices, self.options.missing))
        merge_task = delay(functools.partial(_merge_summaries, merge))
        tasks = list(map(summarize_task, self._frame.iloc[:, list(column_indices)].to_delayed()))
        while len(tasks) > 1:
            starts = range(0, len(tasks), _MERGE_BATCH_SIZE)
            tasks = [merge_task(*tasks[start : start + _MERGE_BATCH_SIZE]) for start in starts]
        for summary in tasks[0].compute():
            return summary
        raise self._create_no_rows_error()


class _PartitionSummarizer:
    """Returns a list with the summary of a partition, or an empty list for an empty partition."""

    def __init__(
        self,
        summarize: Callable[[pl.DataFrame], Any],
        column_indices: Sequence[int],
        null_tokens: Sequence[str],
    ) -> None:
        self._summarize, self._column_indices, self._null_tokens = summarize, column_indices, null_tokens

    def __call__(self, partition: Any) -> list[Any]:
        if not len(partition):
            return []
        chunk = convert_to_polars(partition.set_axis(list(map(str, self._column_indices)), axis=1))
        return [self._summarize(replace_null_tokens(normalize_dtypes(chunk), self._null_tokens))]


def _merge_summaries(merge: Callable[[Summary, Summary], Summary], *results: list[Summary]) -> list[Summary]:
    summaries = [summary for result in results for summary in result]
    return [functools.reduce(merge, summaries)] if summaries else []
