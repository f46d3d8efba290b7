"""A table before type inference: named columns, with rows that are read in chunks."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import polars as pl

from howfar.containers.column_names import match_column_names
from howfar.containers.dtypes import format_as_text
from howfar.render.messages import format_quoted_list
from howfar.runtime.progress import track_progress
from howfar.tables.sources.options import ReadOptions

Summary = TypeVar("Summary")
ChunkIterator = Iterator[tuple[pl.DataFrame, float]]
"""Chunks of rows, each with the proportion of the part that has been read."""

MAX_MEMORY_BYTES = 500_000_000
"""A table that would take more memory than this is streamed."""
CHUNK_BYTES = 16_000_000
"""The approximate number of bytes that are read from a file at a time."""
_MAX_NOTE_COUNT = 8
_RECHUNK_THRESHOLD_BYTES = 200_000


class TablePart:
    """One file or frame of a table. To support another source, subclass it and implement `read_chunks`.

    The columns of a chunk are named by their indices, "0", "1", ..., because Polars interprets some names
    as patterns. They have the dtypes of `normalize_dtypes`, which may differ between chunks.
    """

    separator: str | None = None
    null_tokens: Collection[str] = ()
    """The tokens that the reader itself converts to null."""
    estimated_row_count = 0
    """0 if unknown. A large estimate avoids an attempt to load the table."""
    is_text = False
    rounds_times = False
    """Whether times that are finer than the format were rounded, rather than truncated."""
    is_in_memory = False
    is_query_result = False
    temporary_storage: object = None
    """The owner of downloaded files, which are deleted when it is released."""

    def __init__(self, column_names: Sequence[str], byte_count: int = 1, notes: list[str] | None = None):
        self.column_names, self.byte_count = column_names, byte_count
        self.notes = [] if notes is None else notes
        """What was skipped or assumed; complete after one pass. A note never quotes a cell value."""
        self.partition_values: Mapping[str, str | None] = {}
        """Constant columns that are defined by directory names such as year=2024."""

    def read_chunks(self, column_indices: Sequence[int], verbatim_indices: Collection[int]) -> ChunkIterator:
        """Yield the requested columns. Text in the columns `verbatim_indices` is not parsed as numbers."""
        raise NotImplementedError


class SourceTable:
    """The rows of one or more parts, whose columns are matched by name."""

    def __init__(
        self,
        name: str,
        parts: Sequence[TablePart],
        options: ReadOptions,
        paths: Sequence[Path] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.name, self.parts, self.options, self.paths = name, parts, options, tuple(paths)
        self.listing_notes = notes
        self.is_cancelled = False
        """Setting it stops `load_chunks` on another thread."""
        self._indices_in_parts = match_column_names(
            [[*part.column_names, *part.partition_values] for part in parts]
        )
        self.column_names = tuple(self._indices_in_parts)
        if not self.column_names:
            raise ValueError(f"{name} is empty.")
        if all(None in indices for indices in self._indices_in_parts.values()):
            raise ValueError(
                f"The files in {name} have no column in common, so they are not parts of one table. "
                "Select the parts with a pattern such as 'directory/part-*.csv'."
            )

    @property
    def notes(self) -> list[str]:
        """The notes on the table and its parts, without duplicates."""
        notes = list(dict.fromkeys(note for part in self.parts for note in part.notes))
        if len(self.parts) > 1 and len(notes) > _MAX_NOTE_COUNT + 1:
            notes[_MAX_NOTE_COUNT:] = [f"{self.name} has {len(notes) - _MAX_NOTE_COUNT:,} more such notes."]
        if partial_names := [name for name, indices in self._indices_in_parts.items() if None in indices]:
            names = format_quoted_list(partial_names)
            notes.append(f"Some parts of {self.name} lack {names}, which counts as missing there.")
        return [*self.listing_notes, *notes]

    def load_chunks(
        self, column_indices: Sequence[int], verbatim_indices: Collection[int] = ()
    ) -> list[pl.DataFrame] | None:
        """Return all rows of the requested columns in few chunks, or None above `MAX_MEMORY_BYTES`."""
        if 8 * len(column_indices) * sum(part.estimated_row_count for part in self.parts) > MAX_MEMORY_BYTES:
            return None
        # Binary files are no larger than their values.
        stored_bytes = sum(
            part.byte_count for part in self.parts if part.estimated_row_count and not part.is_text
        )
        if len(column_indices) == len(self.column_names) and stored_bytes > MAX_MEMORY_BYTES:
            return None
        chunks, byte_count, is_in_memory = [], 0, all(part.is_in_memory for part in self.parts)
        for chunk in self._read_chunks(column_indices, verbatim_indices):
            chunks.append(chunk)
            byte_count += 0 if is_in_memory else estimate_byte_count(chunk)
            if byte_count > MAX_MEMORY_BYTES or self.is_cancelled:
                return None
        # The chunks of a wide table are so short that the overhead per chunk would dominate later steps.
        rechunk = byte_count // len(column_indices) < _RECHUNK_THRESHOLD_BYTES and not is_in_memory
        groups = itertools.groupby(chunks, lambda chunk: chunk.dtypes)
        return [pl.concat(group, rechunk=rechunk) for _, group in groups]

    def reduce_chunks(
        self,
        summarize: Callable[[pl.DataFrame], Summary],
        merge: Callable[[Summary, Summary], Summary],
        column_indices: Sequence[int],
        verbatim_indices: Collection[int] = (),
    ) -> Summary:
        """Summarize every non-empty chunk, and merge the summaries in row order."""
        return functools.reduce(merge, map(summarize, self._read_chunks(column_indices, verbatim_indices)))

    def _create_no_rows_error(self) -> ValueError:
        return ValueError(f"{self.name} is empty: it has column names but no rows.")

    def _read_chunks(
        self, column_indices: Sequence[int], verbatim_indices: Collection[int]
    ) -> Iterator[pl.DataFrame]:
        row_count = 0
        with track_progress(f"Reading {self.name}", sum(part.byte_count for part in self.parts)) as advance:
            for part_index, part in enumerate(self.parts):
                previous_progress = 0.0
                for chunk, progress in self._read_part_chunks(part_index, column_indices, verbatim_indices):
                    row_count += chunk.height
                    if chunk.height:
                        yield replace_null_tokens(chunk, self.options.missing)
                    advance((progress - previous_progress) * part.byte_count)
                    previous_progress = progress
        if not row_count:
            raise self._create_no_rows_error()

    def _read_part_chunks(
        self, part_index: int, column_indices: Sequence[int], verbatim_indices: Collection[int]
    ) -> ChunkIterator:
        """Yield the chunks of one part, with columns named by their indices in the table."""
        part, stored_indices, columns = self.parts[part_index], {}, []
        stored_count, partition_values = len(part.column_names), list(part.partition_values.values())
        for index in column_indices:
            index_in_part = self._indices_in_parts[self.column_names[index]][part_index]
            if index_in_part is not None and index_in_part < stored_count:
                stored_indices[index], column = index_in_part, pl.col(str(index_in_part))
            else:
                value = None if index_in_part is None else partition_values[index_in_part - stored_count]
                column = pl.repeat(value, pl.len())
            columns.append(column.alias(str(index)))
        is_aligned = all(stored_indices.get(index) == index for index in column_indices)
        verbatim_in_part = {stored_indices[index] for index in verbatim_indices if index in stored_indices}
        # A part that stores none of the columns still adds rows.
        for chunk, progress in part.read_chunks(list(stored_indices.values()) or [0], verbatim_in_part):
            yield (chunk if is_aligned else chunk.select(columns)), progress


def replace_null_tokens(chunk: pl.DataFrame, null_tokens: Sequence[str]) -> pl.DataFrame:
    """Replace the user's `null_tokens` with null. The token -999 also matches -999.0."""
    if not null_tokens:
        return chunk
    tokens = pl.Series(null_tokens, dtype=pl.String)
    numeric_tokens = tokens.cast(pl.Float64, strict=False).drop_nulls()

    def replace_in_column(column: pl.Series) -> pl.Series:
        if column.dtype == pl.List:
            return column
        if column.dtype.is_numeric():
            numbers = column if column.dtype.is_float() else column.cast(pl.Float64)
            null_mask = numbers.is_in(numeric_tokens.cast(numbers.dtype).implode())
        else:
            texts = format_as_text(column).str.strip_chars()
            numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            null_mask = texts.is_in(tokens.implode()) | numbers.is_in(numeric_tokens.implode())
        return column.clear(len(column)).zip_with(null_mask, column) if null_mask.any() else column

    return pl.DataFrame(list(map(replace_in_column, chunk)))


def estimate_byte_count(chunk: pl.DataFrame) -> int:
    """Return the approximate memory use of `chunk`."""
    # `estimated_size` omits the 16-byte view of each string.
    return int(chunk.estimated_size()) + 16 * chunk.height * chunk.dtypes.count(pl.String())
