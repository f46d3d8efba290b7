"""The result of a query as a table part, and the SQL that the databases share."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from howfar.render.messages import format_quoted_list
from howfar.tables.sources.formats.snapshot import SnapshotPart

# The expressions below are valid in PostgreSQL and in DuckDB; {0} is the column.
AS_TEXT = "CAST({0} AS text)"
AS_SECONDS = "CAST(extract(epoch FROM {0}) AS double precision)"
# Arrow has no infinite times. These are the dates that databases without them use for an open range.
AS_FINITE_TIME = (
    "CASE {0} WHEN 'infinity' THEN '9999-12-31 00:00:00+00' "
    "WHEN '-infinity' THEN '0001-01-01 00:00:00+00' ELSE {0} END"
)
_TERMINATOR = re.compile(r";(?:[\s;]|--[^\n']*+)*+\Z")


class QueryResultPart(SnapshotPart):
    """The rows of a query. Running it for each pass could return other rows, or another order."""

    is_query_result = True

    def __init__(self, batches: Iterable[pl.DataFrame], name: str, notes: Sequence[str] = ()) -> None:
        super().__init__(batches, name)
        self.notes += notes
        if not self.estimated_row_count:
            raise ValueError(f"The query on {name} returned no rows.")


def select_only_table(name: str, tables: Sequence[Sequence[str]]) -> tuple[str, list[str]]:
    """Return the query for a database's only table, and a note. A table is given by its name's components."""
    if not tables:
        raise ValueError(f"{name} is a database without tables.")
    if len(tables) > 1:
        table_names = format_quoted_list((table[-1] for table in tables), 10)
        raise ValueError(
            f"{name} is a database with the tables {table_names}. "
            "Select the rows with query='SELECT * FROM name'."
        )
    identifier = ".".join('"' + component.replace('"', '""') + '"' for component in tables[0])
    return f"SELECT * FROM {identifier}", [f"{name}: read its only table, {tables[0][-1]!r}."]


def format_subquery(query: str) -> str:
    """Remove the final semicolon and end a final comment, so that `query` can be put in parentheses."""
    return _TERMINATOR.sub("", query) + "\n"


def create_query_error(name: str, detail: str) -> ValueError:
    """Return the error for a query that the database rejected or could not finish."""
    return ValueError(f"The read-only query on {name} failed: {detail}.")
