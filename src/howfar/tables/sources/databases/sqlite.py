"""SQLite files, through the standard library.

The ADBC driver fixes each column's type at the first batch, and fails on a later value of another type.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any

import polars as pl

from howfar.containers.column_names import make_unique_names
from howfar.containers.polars_conversion import convert_objects_to_series
from howfar.render.messages import get_first_line
from howfar.tables.sources import table
from howfar.tables.sources.databases.results import QueryResultPart, create_query_error, select_only_table
from howfar.tables.sources.source_file import SourceFile

_TABLES_QUERY = (
    r"SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 1"
)
_BYTES_PER_OBJECT = 64


def query_sqlite(file: SourceFile, query: str | None) -> QueryResultPart:
    """Run `query` on an uncompressed database, or read its only table."""
    # SQLite would fill a partial last page with zeros. The header stores a size of 65,536 as 1.
    page_size = int.from_bytes(file.read_bytes(18)[16:], "big")
    if page_size < 1 or file.byte_count % (65536 if page_size == 1 else page_size):
        raise ValueError(f"{file.name} is truncated: its size is not a multiple of its page size.")
    try:
        uri = f"{file.path.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            # ATTACH and VACUUM INTO would write other files even in read-only mode.
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            notes: list[str] = []
            if query is None:
                query, notes = select_only_table(file.name, connection.execute(_TABLES_QUERY).fetchall())
            return QueryResultPart(_fetch_batches(connection.execute(query)), file.name, notes)
    except sqlite3.Error as error:
        # A decoding error ends with the value.
        raise create_query_error(file.name, get_first_line(error).partition(" with text ")[0]) from None


def _fetch_batches(cursor: Any) -> Iterator[pl.DataFrame]:
    names = make_unique_names(column[0] for column in cursor.description or ())
    batch_size = max(1, table.CHUNK_BYTES // (_BYTES_PER_OBJECT * max(1, len(names))))
    while rows := cursor.fetchmany(batch_size):
        columns = (convert_objects_to_series(list(values)) for values in zip(*rows, strict=True))
        yield pl.DataFrame(dict(zip(names, columns, strict=True)))
