"""One table during type inference: loaded into memory if it fits, and otherwise read once per pass."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import polars as pl

from howfar.containers.dtypes import format_as_text
from howfar.containers.hashing import hash_values
from howfar.runtime.threads import map_threads
from howfar.tables.schema.collection import (
    TableStatistics,
    collect_text_statistics,
    collect_type_statistics,
    merge_type_statistics,
)
from howfar.tables.schema.parsers import ColumnParser, StringParser
from howfar.tables.schema.statistics import DistinctSketch
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.spool import SpoolPart
from howfar.tables.sources.table import SourceTable, Summary

OutputColumns = Mapping[str, tuple[str, ColumnParser]]
"""For each column of a result, the name of the column that it is parsed from, and the parser."""


class ChunkReducer(Protocol):
    """A summary of untyped chunks, whose columns are named by their indices. It must be picklable."""

    def summarize_chunk(self, chunk: pl.DataFrame, /) -> Any: ...

    def merge_summaries(self, first: Any, second: Any, /) -> Any: ...


class TableScanner:
    """Some columns of a table, under the names that all tables share."""

    def __init__(self, table: SourceTable, indices: Mapping[str, int]) -> None:
        self.table, self._indices = table, indices
        self.statistics: TableStatistics = {}
        self.integer_sketches: dict[str, DistinctSketch] = {}
        """The distinct values of the streamed columns that hold integers only, unless a spool has them."""
        self.extra_summary: Any = None
        self._loaded_chunks: dict[str, list[pl.Series]] | None = None
        self._pass_source = table
        """The table itself, or its spool."""

    @property
    def is_in_memory(self) -> bool:
        return self._loaded_chunks is not None

    def scan_in_memory(self) -> None:
        """Load the table and collect its statistics, unless it is too large."""
        if chunks := self.table.load_chunks(list(self._indices.values())):
            statistics, parsed = zip(*map(collect_type_statistics, chunks), strict=True)
            self._store_statistics(functools.reduce(merge_type_statistics, statistics), self._indices)
            self._loaded_chunks = {
                name: [chunk[str(index)] for chunk in parsed] for name, index in self._indices.items()
            }

    def scan_stream(self, extra_reducer: ChunkReducer | None) -> None:
        """Collect the statistics in one pass. Text is slow to parse, so its parsed chunks are spooled."""
        spool = SpoolPart(self.table.column_names) if any(part.is_text for part in self.table.parts) else None

        def scan_chunk(chunk: pl.DataFrame) -> tuple[Any, ...]:
            statistics, parsed = collect_type_statistics(chunk)
            if spool:
                spool.add_chunk(pl.DataFrame(parsed))
            sketches = {
                name: create_distinct_sketch(column.drop_nulls())
                for name, column in parsed.items()
                if column.dtype.is_integer() and not spool
            }
            return statistics, sketches, extra_reducer and extra_reducer.summarize_chunk(chunk)

        def merge_scans(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
            return (
                merge_type_statistics(first[0], second[0]),
                {name: first[1][name] | second[1][name] for name in first[1].keys() & second[1].keys()},
                extra_reducer and extra_reducer.merge_summaries(first[2], second[2]),
            )

        statistics, sketches, self.extra_summary = self.table.reduce_chunks(
            scan_chunk, merge_scans, list(self._indices.values())
        )
        self._store_statistics(statistics, self._indices)
        self.integer_sketches = {
            name: sketches[str(index)] for name, index in self._indices.items() if str(index) in sketches
        }
        if spool and spool.is_complete:
            self._pass_source = SourceTable(self.table.name, [spool], ReadOptions())

    def rescan_as_text(self, names: Collection[str]) -> None:
        """Collect the statistics again for those of `names` that were parsed, but are strings after all."""
        columns = {name: self.statistics[name] for name in names if "parsed" in self.statistics[name].flags}
        if not columns:
            return
        indices = [self._indices[name] for name in columns]
        # An integer is formatted as it was written, but 1.10 would become 1.1.
        if any(
            not column.has_integer_format or "dates" in column.ranges or column.list_widths
            for column in columns.values()
        ):
            self._pass_source = self.table
            if self._loaded_chunks is not None:
                chunks = self.table.load_chunks(indices, indices) or []
                texts = {name: [chunk[str(self._indices[name])] for chunk in chunks] for name in columns}
                self._loaded_chunks = self._loaded_chunks | texts if chunks else None
        if self._loaded_chunks is None:
            statistics = self._pass_source.reduce_chunks(
                collect_text_statistics, merge_type_statistics, indices, indices
            )
            self._store_statistics(statistics, columns)
        else:
            self.statistics |= collect_text_statistics(
                self.parse_frame({name: (name, format_as_text) for name in columns})
            )

    def _store_statistics(self, statistics: TableStatistics, names: Iterable[str]) -> None:
        self.statistics |= {name: statistics[str(self._indices[name])] for name in names}

    def parse_frame(self, outputs: OutputColumns) -> pl.DataFrame:
        """Return all rows of a table that is in memory."""
        assert self._loaded_chunks is not None
        return pl.DataFrame(
            {
                output_name: functools.reduce(_append_chunk, map(parser, self._loaded_chunks[name]))
                for output_name, (name, parser) in outputs.items()
            }
        )

    def reduce_chunks(
        self,
        outputs: OutputColumns,
        summarize: Callable[[pl.DataFrame], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        """Parse and summarize every chunk, and merge the summaries in row order."""
        if self.is_in_memory:
            return summarize(self.parse_frame(outputs))
        # `summarize_parsed` is sent to Dask's workers, so it must not capture `self`.
        parsers = {
            output_name: (self._indices[name], parser) for output_name, (name, parser) in outputs.items()
        }

        def summarize_parsed(chunk: pl.DataFrame) -> Summary:
            return summarize(
                pl.DataFrame({name: parser(chunk[str(index)]) for name, (index, parser) in parsers.items()})
            )

        indices = list(dict.fromkeys(index for index, _ in parsers.values()))
        text_indices = {index for index, parser in parsers.values() if isinstance(parser, StringParser)}
        return self._pass_source.reduce_chunks(summarize_parsed, merge, indices, text_indices)


def create_distinct_sketch(values: pl.Series) -> DistinctSketch:
    return DistinctSketch.from_hashes(hash_values(values))


def _append_chunk(column: pl.Series, chunk: pl.Series) -> pl.Series:
    return column.clone().append(chunk)


def scan_tables(scanners: Sequence[TableScanner], extra_reducer: ChunkReducer | None = None) -> None:
    """Collect the statistics of every table. `extra_reducer` shares the pass over one that is streamed."""
    try:
        map_threads(TableScanner.scan_in_memory, scanners)
    except BaseException:
        for scanner in scanners:
            scanner.table.is_cancelled = True
        raise
    # A pass may take minutes, so it stays on the thread that receives Ctrl-C.
    for scanner in scanners:
        if not scanner.is_in_memory:
            scanner.scan_stream(extra_reducer)
