"""NumPy's .npy files. An array of objects is a pickle, and is never loaded."""

import math
from collections.abc import Iterator, Sequence
from tokenize import TokenError
from typing import IO

import numpy as np
import polars as pl

from howfar.containers.polars_conversion import convert_to_polars
from howfar.render.messages import get_first_line
from howfar.tables.sources import table
from howfar.tables.sources.formats.frames import TypedPart
from howfar.tables.sources.source_file import SourceFile


class NpyPart(TypedPart):
    """An uncompressed array of shape (row_count,) or (row_count, column_count), or a structured one."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        try:
            # The mapping only validates the header and the size: reading through it could raise SIGBUS.
            array = np.lib.format.open_memmap(file.path, mode="r")
        except (ValueError, TokenError) as error:
            if "Python objects" in str(error):
                raise ValueError(
                    f"{file.name} contains Python objects. Loading their pickle could run arbitrary code, so "
                    "it is not read. Save the array with a numeric or string dtype, or as Parquet."
                ) from None
            raise ValueError(f"{file.name} is truncated or corrupted ({get_first_line(error)}).") from None
        self._dtype, self._shape, self._offset = array.dtype, array.shape, array.offset
        self._is_column_major = not array.flags.c_contiguous
        if array.ndim != 1 and (array.ndim != 2 or array.dtype.names):
            raise ValueError(
                f"{file.name} has shape {array.shape}, but it must be (rows,) or (rows, columns)."
            )
        self.estimated_row_count = len(array)
        schema = self._convert_rows(np.empty((0, *array.shape[1:]), array.dtype)).schema
        super().__init__(schema, file.name, file.byte_count)

    def _convert_rows(self, rows: np.ndarray) -> pl.DataFrame:
        if not rows.dtype.names:
            return convert_to_polars(rows, self._file.name)
        # A field with a shape, such as an embedding, is a column of lists.
        fields = {name: rows[name] for name in rows.dtype.names}
        columns = {name: field.tolist() if field.ndim > 1 else field for name, field in fields.items()}
        return convert_to_polars(columns, self._file.name)

    def _read_batches(self, columns: Sequence[pl.Expr], chunk_size: int) -> Iterator[pl.DataFrame]:
        row_count, column_count = self._shape[0], math.prod(self._shape[1:])
        batch_size = max(1, table.CHUNK_BYTES // (self._dtype.itemsize * column_count))
        with self._file.open() as (stream, _):
            for start in range(0, row_count, batch_size):
                size = min(batch_size, row_count - start)
                if self._is_column_major:
                    starts = range(start, row_count * column_count, row_count)
                    rows = np.array([self._read_items(stream, index, size) for index in starts]).T
                else:
                    items = self._read_items(stream, start * column_count, size * column_count)
                    rows = items.reshape(size, *self._shape[1:])
                yield self._convert_rows(rows).select(columns)

    def _read_items(self, stream: IO[bytes], start: int, item_count: int) -> np.ndarray:
        stream.seek(self._offset + start * self._dtype.itemsize)
        content = stream.read(item_count * self._dtype.itemsize)
        if len(content) < item_count * self._dtype.itemsize:
            self._file.validate_size()
        return np.frombuffer(content, self._dtype, item_count)
