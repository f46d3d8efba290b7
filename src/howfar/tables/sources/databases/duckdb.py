"""DuckDB files."""

import contextlib
from typing import Any

from howfar.render.messages import get_first_line
from howfar.runtime.extras import import_extra
from howfar.tables.sources import table
from howfar.tables.sources.databases import results
from howfar.tables.sources.formats.columnar import convert_record_batches
from howfar.tables.sources.source_file import SourceFile

_TABLES_QUERY = "SELECT schema_name, table_name FROM duckdb_tables() ORDER BY ALL"
# The types that have no Arrow equivalent that Polars reads, or whose equivalent loses information.
_CONVERSIONS = {
    "interval": results.AS_SECONDS,
    **dict.fromkeys(["date", "timestamp", "timestamp with time zone"], results.AS_FINITE_TIME),
    **dict.fromkeys(["bignum", "bit", "enum", "uhugeint", "map", "union"], results.AS_TEXT),
    **dict.fromkeys(["time with time zone", "variant", "geometry"], results.AS_TEXT),
}


def query_duckdb(file: SourceFile, query: str | None) -> results.QueryResultPart:
    """Run `query` on an uncompressed database, or read its only table."""
    duckdb, pyarrow = (
        import_extra(module, "sql", f"Reading {file.name}") for module in ("duckdb", "pyarrow")
    )
    try:
        with contextlib.closing(_connect(duckdb, str(file.path.absolute()))) as connection:
            connection.execute("SET enable_progress_bar = false; BEGIN TRANSACTION READ ONLY")
            notes: list[str] = []
            if query is None:
                tables = connection.execute(_TABLES_QUERY).fetchall()
                query, notes = results.select_only_table(file.name, tables)
            # COPY and EXPORT would write other files even in read-only mode.
            statement_types = [statement.type for statement in connection.extract_statements(query)]
            if statement_types != [duckdb.StatementType.SELECT]:
                raise results.create_query_error(file.name, "it is not one SELECT statement")
            relation = connection.sql(results.format_subquery(query))
            expressions = [
                _CONVERSIONS.get(column_type.id, "{0}").format(f"#{number}")
                for number, column_type in enumerate(relation.types, 1)
            ]
            batch_size = max(1, table.CHUNK_BYTES // (8 * len(expressions)))
            reader = relation.project(", ".join(expressions)).to_arrow_reader(batch_size)
            batches = (batch.rename_columns(relation.columns) for batch in reader)
            return results.QueryResultPart(convert_record_batches(batches), file.name, notes)
    except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
        raise results.create_query_error(file.name, get_first_line(error)) from None


def _connect(duckdb: Any, path: str) -> Any:
    try:
        return duckdb.connect(path, read_only=True, config={"autoinstall_known_extensions": False})
    except duckdb.ConnectionException:
        # This process has the file open with another configuration, which all its connections must share.
        return duckdb.connect(path)
