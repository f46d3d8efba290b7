"""Polars frames and lazy frames as table parts."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from howfar.containers.column_names import make_unique_names
from howfar.containers.dtypes import iterate_leaf_columns, normalize_dtypes
from howfar.render.messages import format_quoted_list, get_first_line
from howfar.tables.sources import table

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
# pandas stores an index without a name as a column with this prefix.
_PANDAS_INDEX_PREFIX = "__index_level_"
# An estimate of the size of values in memory, relative to their size in a file.
_COMPRESSION_RATIO = 2
_CHUNKS_PER_SLICE = 16
_ROW_NUMBER = "__howfar_row_number__"


class TypedPart(table.TablePart):
    """A source with a schema. Each field of a struct is a column, and an unnamed pandas index is not."""

    def __init__(self, schema: Mapping[str, Any], name: str, byte_count: int = 1) -> None:
        leaves = list(iterate_leaf_columns(schema))
        index_names = [label for label, _ in leaves if label.startswith(_PANDAS_INDEX_PREFIX)]
        leaves = [leaf for leaf in leaves if leaf[0] not in index_names]
        super().__init__(make_unique_names(label for label, _ in leaves), byte_count)
        self._expressions = [expression for _, expression in leaves]
        if index_names:
            self.notes.append(f"{name}: skipped the unnamed pandas index {format_quoted_list(index_names)}.")

    def read_chunks(
        self, column_indices: Sequence[int], verbatim_indices: Collection[int]
    ) -> table.ChunkIterator:
        columns = [self._expressions[index].alias(str(index)) for index in column_indices]
        chunk_size, row_count = max(1, table.CHUNK_BYTES // (4 * len(columns))), 0
        for batch in self._read_batches(columns, chunk_size):
            for chunk in [batch] if self.is_in_memory else batch.iter_slices(chunk_size):
                row_count += chunk.height
                total_row_count = self.estimated_row_count or row_count + 10 * chunk_size
                yield normalize_dtypes(chunk), row_count / total_row_count

    def _read_batches(self, columns: Sequence[pl.Expr], chunk_size: int) -> Iterator[pl.DataFrame]:
        """Yield all rows of `columns`, preferably in batches of `chunk_size` rows or more."""
        raise NotImplementedError

    def _read_slices(self, query: pl.LazyFrame, columns: Sequence[pl.Expr]) -> Iterator[pl.DataFrame]:
        """Read stored data whose row count is known.

        `collect_batches` would read gigabytes ahead of a slow consumer. Slices are long, like row groups.
        """
        cell_bytes = self.byte_count / max(self.estimated_row_count, 1) / len(self._expressions)
        row_bytes = max(8, _COMPRESSION_RATIO * cell_bytes) * len(columns)
        slice_size = max(1, int(_CHUNKS_PER_SLICE * table.CHUNK_BYTES / row_bytes))
        if slice_size >= self.estimated_row_count:
            yield query.select(columns).collect()
            return
        # Polars ends every slice at the row count of a Parquet footer, but numbers all rows that are stored.
        numbering = query.with_row_index(_ROW_NUMBER, 1).select(pl.max(_ROW_NUMBER))
        if (row_count := numbering.collect(engine="streaming").item()) > self.estimated_row_count:
            raise pl.exceptions.ComputeError(
                f"the footer states {self.estimated_row_count:,} rows, but {row_count:,} are stored"
            )
        for start in range(0, self.estimated_row_count, slice_size):
            yield query.select(columns).slice(start, slice_size).collect()


class FramePart(TypedPart):
    """A frame in memory."""

    is_in_memory = True

    def __init__(self, frame: pl.DataFrame, name: str) -> None:
        super().__init__(frame.schema, name)
        self._frame = frame

    def _read_batches(self, columns: Sequence[pl.Expr], chunk_size: int) -> Iterator[pl.DataFrame]:
        yield self._frame.select(columns)


class LazyFramePart(TypedPart):
    """A query, which runs once per pass if its result is too large for memory.

    `byte_count` is given for a scan of stored data, whose row count is known without running it.
    """

    def __init__(self, query: pl.LazyFrame, name: str, byte_count: int | None = None) -> None:
        self._name, self._query, self._is_stored = name, query, byte_count is not None
        with self._translate_errors():
            super().__init__(query.collect_schema(), name, byte_count or 1)
            self.estimated_row_count = query.select(pl.len()).collect().item() if self._is_stored else 0

    def _read_batches(self, columns: Sequence[pl.Expr], chunk_size: int) -> Iterator[pl.DataFrame]:
        with self._translate_errors():
            if self._is_stored:
                yield from self._read_slices(self._query, columns)
            else:
                yield from self._query.select(columns).collect_batches(chunk_size=chunk_size)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except POLARS_ERRORS as error:
            problem = "cannot be read" if self._is_stored else "is a lazy frame that cannot be run"
            raise ValueError(f"{self._name} {problem}: {get_first_line(error)}.") from None
