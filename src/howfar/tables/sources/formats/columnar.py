"""Parquet and Arrow IPC files.

Polars reads them. pyarrow, if it is installed, reads those with a type or an encoding that Polars lacks.
"""

import base64
import contextlib
import importlib.util
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from howfar.containers.arrow_conversion import convert_arrow_table
from howfar.containers.dtypes import is_numeric_list, iterate_leaf_columns
from howfar.render.messages import get_first_line
from howfar.tables.sources import table
from howfar.tables.sources.formats.frames import POLARS_ERRORS, TypedPart
from howfar.tables.sources.source_file import SourceFile

_END_MARKERS = {"Parquet": b"PAR1", "Arrow": b"ARROW1"}
# A serialized Arrow schema stores a string after its length.
_FRACTIONAL_UTC_OFFSET = re.compile(rb"\x06\0\0\0([+-]\d\d:(?!00)\d\d)\0")
_MAX_SCHEMA_BYTES = _READ_BUFFER_BYTES = 1 << 20
_CHUNKS_PER_SMALL_FILE = 8
# A column without rows may still have an empty dictionary page.
_MAX_EMPTY_COLUMN_BYTES = 32


class ColumnarFilePart(TypedPart):
    """An uncompressed file whose `format_name` is "Parquet", "Arrow" or "Arrow stream"."""

    def __init__(self, file: SourceFile, format_name: str) -> None:
        self._file, self._format_name = file, format_name
        self._pandas_metadata = "{}"
        self._query: pl.LazyFrame | None = None
        """None if pyarrow reads the file."""
        self._validate_end_marker()
        schema: Any = {}
        # Polars can read a stream only by loading all of it.
        if format_name != "Arrow stream" or not _has_pyarrow():
            try:
                self._query = self._scan_with_polars()
                schema = self._query.collect_schema()
                _validate_decimal_precision(schema)
                self.estimated_row_count = self._query.select(pl.len()).collect().item()
            except POLARS_ERRORS as error:
                self._switch_to_pyarrow(error)
        # Some writers store a row count of 0 in the footer. pyarrow counts the rows of the row groups.
        if (not self.estimated_row_count or self._has_large_row_groups(schema)) and _has_pyarrow():
            self._query = None
            with self._open_with_pyarrow() as (arrow_schema, _):
                schema = convert_arrow_table(arrow_schema.empty_table()).schema
        elif not self.estimated_row_count and format_name == "Parquet":
            self._validate_no_row_groups(len(list(iterate_leaf_columns(schema))))
        self._range_index = self._find_range_index(schema)
        if self._range_index:
            schema[self._range_index["name"]] = pl.Int64
        super().__init__(schema, file.name, file.byte_count)

    def _has_large_row_groups(self, schema: Mapping[str, Any]) -> bool:
        """Return whether a row group may take gigabytes, all of which Polars would read for any slice."""
        has_vectors = self._format_name == "Parquet" and any(map(is_numeric_list, schema.values()))
        return has_vectors and self._file.byte_count > _CHUNKS_PER_SMALL_FILE * table.CHUNK_BYTES

    def _validate_end_marker(self) -> None:
        marker = _END_MARKERS.get(self._format_name, b"")
        with self._file.path.open("rb") as stream:
            stream.seek(-len(marker), os.SEEK_END)
            if stream.read() != marker:
                raise ValueError(
                    f"{self._file.name} is truncated: its {self._format_name} footer is missing."
                )

    def _validate_no_row_groups(self, column_count: int) -> None:
        """Raise ValueError if data precedes a footer with a row count of 0, which Polars does not read."""
        with self._file.path.open("rb") as stream:
            footer_end = stream.seek(-8, os.SEEK_END)
            data_byte_count = footer_end - int.from_bytes(stream.read(4), "little")
        if data_byte_count > _MAX_EMPTY_COLUMN_BYTES * column_count:
            raise ValueError(
                f"The footer of {self._file.name} states 0 rows, but the file contains data. Only pyarrow "
                "reads such a file. Add it with: pip install pyarrow"
            )

    def _scan_with_polars(self) -> pl.LazyFrame:
        # Given a path, Polars maps the file into memory, and a truncation would end the process with SIGBUS.
        uri = self._file.path.absolute().as_uri()
        if self._format_name != "Parquet":
            # The schema is the first message, whose length follows a marker of four bytes.
            start = 16 if self._format_name == "Arrow" else 8
            schema_byte_count = int.from_bytes(self._file.read_bytes(start)[-4:], "little")
            _validate_time_zones(self._file.read_bytes(start + min(schema_byte_count, _MAX_SCHEMA_BYTES)))
            if self._format_name == "Arrow stream":
                return pl.read_ipc_stream(self._file.read_bytes()).lazy()
            return pl.scan_ipc(uri, glob=False, hive_partitioning=False)
        metadata = pl.read_parquet_metadata(uri)
        self._pandas_metadata = metadata.get("pandas", "{}")
        _validate_time_zones(base64.b64decode(metadata.get("ARROW:schema", "")))
        query = pl.scan_parquet(uri, glob=False, hive_partitioning=False)
        # Without an Arrow schema, Polars reads INT96 as nanoseconds and saturates outside 1677 to 2262.
        if "ARROW:schema" not in metadata and _has_saturated_times(query):
            schema = {name: _use_microseconds(dtype) for name, dtype in query.collect_schema().items()}
            return pl.scan_parquet(uri, glob=False, hive_partitioning=False, schema=schema)
        return query

    def _find_range_index(self, stored_names: Collection[str]) -> dict[str, Any] | None:
        """Return the description of a named pandas RangeIndex, which is stored only as metadata."""
        with contextlib.suppress(ValueError, TypeError, KeyError):
            [index] = json.loads(self._pandas_metadata)["index_columns"]
            row_count = len(range(index["start"], index["stop"], index["step"]))
            is_named = isinstance(index["name"], str) and index["name"] not in stored_names
            if is_named and row_count == self.estimated_row_count:
                return index
        return None

    def _append_range_index(self, query: pl.LazyFrame, first_row: int = 0) -> pl.LazyFrame:
        if not (index := self._range_index):
            return query
        name = index["name"]
        values = pl.first().cast(pl.Int64) * index["step"] + index["start"]
        return query.with_row_index(name, first_row).select(~pl.selectors.first(), values)

    def _read_batches(self, columns: Sequence[pl.Expr], chunk_size: int) -> Iterator[pl.DataFrame]:
        yielded_row_count = 0
        if self._query is not None:
            try:
                for batch in self._read_slices(self._append_range_index(self._query), columns):
                    yield batch
                    yielded_row_count += batch.height
            except POLARS_ERRORS as error:
                self._switch_to_pyarrow(error)
        if self._query is None:
            with self._open_with_pyarrow() as (_, batches):
                first_row = 0
                for batch in convert_record_batches(batches):
                    query = self._append_range_index(batch.lazy(), first_row).select(columns)
                    yield query.slice(max(0, yielded_row_count - first_row)).collect()
                    first_row += batch.height
        self._file.validate_size()

    def _switch_to_pyarrow(self, error: BaseException) -> None:
        self._file.validate_size()
        if not _has_pyarrow():
            raise ValueError(
                f"Polars cannot decode {self._file.name}: {get_first_line(error)}. Unless the file is "
                "corrupted, it uses a feature that only pyarrow supports. Add it with: pip install pyarrow"
            ) from None
        self._query = None

    @contextlib.contextmanager
    def _open_with_pyarrow(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Yield the Arrow schema and an iterator of record batches."""
        import pyarrow as pa
        import pyarrow.parquet

        try:
            with pa.OSFile(str(self._file.path)) as stream:
                if self._format_name == "Parquet":
                    reader = pyarrow.parquet.ParquetFile(
                        stream,
                        coerce_int96_timestamp_unit="us",
                        buffer_size=_READ_BUFFER_BYTES,
                        pre_buffer=False,
                    )
                    stored_row_bytes = self._file.byte_count // max(1, reader.metadata.num_rows)
                    batch_size = max(1, table.CHUNK_BYTES // max(8 * len(reader.schema), stored_row_bytes, 1))
                    self.estimated_row_count = reader.metadata.num_rows
                    yield reader.schema_arrow, reader.iter_batches(batch_size)
                elif self._format_name == "Arrow":
                    reader = pa.ipc.open_file(stream)
                    yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
                else:
                    reader = pa.ipc.open_stream(stream)
                    yield reader.schema, iter(reader)
        except (pa.ArrowException, *POLARS_ERRORS) as error:
            self._file.validate_size()
            raise ValueError(
                f"{self._file.name} is truncated, is corrupted, or uses a feature that neither Polars nor "
                f"pyarrow supports: {get_first_line(error)}."
            ) from None


def _has_pyarrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def convert_record_batches(batches: Iterator[Any]) -> Iterator[pl.DataFrame]:
    """Combine Arrow record batches, which may be very short, into frames of about `CHUNK_BYTES`."""
    import pyarrow as pa

    for first_batch in batches:
        group, byte_count = [first_batch], first_batch.nbytes
        while byte_count < table.CHUNK_BYTES and (batch := next(batches, None)) is not None:
            group.append(batch)
            byte_count += batch.nbytes
        yield convert_arrow_table(pa.Table.from_batches(group))


def _validate_decimal_precision(schema: Mapping[str, Any]) -> None:
    """Raise an error for Decimal256, on which Polars would panic and write to standard error."""
    if any(int(digits) > 38 for digits in re.findall(r"Decimal\(precision=(\d+)", str(schema))):
        raise pl.exceptions.ComputeError("Decimal256 is not supported")


def _validate_time_zones(serialized_schema: bytes) -> None:
    """Raise an error for a zone such as +05:30, on which Polars would panic and write to standard error."""
    if match := _FRACTIONAL_UTC_OFFSET.search(serialized_schema):
        raise pl.exceptions.ComputeError(f"the time zone {match[1].decode()} is not supported")


def _has_saturated_times(query: pl.LazyFrame) -> bool:
    leaves = [
        column.alias(str(i)) for i, (_, column) in enumerate(iterate_leaf_columns(query.collect_schema()))
    ]
    times = pl.selectors.datetime("ns", time_zone=None).to_physical()
    maxima = query.select(leaves).select(times.max()).collect(engine="streaming")
    return any(column.max() == 2**63 - 1 for column in maxima)


def _use_microseconds(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _use_microseconds(field.dtype) for field in dtype.fields})
    return pl.Datetime("us") if dtype == pl.Datetime("ns") else dtype
