"""PostgreSQL servers, through ADBC."""

import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import polars as pl

from howfar.runtime.extras import import_extra
from howfar.tables.sources.databases import results
from howfar.tables.sources.formats.columnar import convert_record_batches

_CONNECT_TIMEOUT_SECONDS = 30
# libpq splits a URL with an unescaped delimiter elsewhere. It would then look up a part of the password
# as a host name, and quote it in the error.
_URL = re.compile(
    r"(?:[^:/?@]*(?::(?P<password>[^/@]*))?@)?(?P<location>[^?@]*)(?:\?(?P<parameters>[^@]*))?", re.DOTALL
)
_INVALID_CHARACTER = re.compile(r"%(?![0-9a-fA-F]{2})|%00|[\s\0]")
_CONVERSIONS = {
    **dict.fromkeys(["smallint", "integer", "bigint", "real", "double precision", "boolean"], "{0}"),
    **dict.fromkeys(["bytea", "time without time zone"], "{0}"),
    **dict.fromkeys(
        ["date", "timestamp without time zone", "timestamp with time zone"], results.AS_FINITE_TIME
    ),
    "interval": results.AS_SECONDS,
    "money": "CAST(CAST({0} AS numeric) AS double precision)",
}
_ERROR_PREFIX = re.compile(r".*\b(?:ERROR|FATAL): +|.*\[libpq\] (?:Failed to connect: )?")


def query_postgresql(url: str, query: str | None) -> results.QueryResultPart:
    """Run `query` in a read-only transaction. The part's name and all errors omit the credentials."""
    connection_url, name, passwords = _parse_url(url)
    if query is None:
        raise ValueError(f"{name} is a database. Select the rows with query='SELECT * FROM name'.")
    pyarrow, adbc, driver = (
        import_extra(module, "sql", "PostgreSQL")
        for module in ("pyarrow", "adbc_driver_manager", "adbc_driver_postgresql.dbapi")
    )
    is_connected = False
    try:
        with driver.connect(connection_url) as connection, connection.cursor() as cursor:
            is_connected = True
            return results.QueryResultPart(_fetch_batches(cursor, query, name), name)
    except (adbc.Error, pyarrow.ArrowException, OSError) as error:
        detail = _describe_driver_error(str(error), passwords)
    # Raised outside the handler, so that the driver's error is not its context.
    if is_connected:
        raise results.create_query_error(name, detail)
    raise ConnectionError(f"Cannot connect to {name}: {detail}.")


def _parse_url(url: str) -> tuple[str, str, list[str]]:
    """Return the URL for libpq, a name without credentials, and the passwords."""
    address = url.partition("://")[2]
    match = _URL.fullmatch(address)
    settings = match["parameters"].split("&") if match and match["parameters"] else []
    if not match or _INVALID_CHARACTER.search(address) or any(item.count("=") != 1 for item in settings):
        raise ValueError(
            "The PostgreSQL URL is not of the form postgresql://user:password@host:port/database?name=value. "
            "Percent-encode @ / % & = and spaces within a value (@ is %40), or set PGPASSWORD instead."
        )
    parameters = {unquote(key): value for key, _, value in (item.partition("=") for item in settings)}
    passwords = [match["password"], *(value for key, value in parameters.items() if "password" in key)]
    # By default libpq waits without limit for a host that does not answer.
    if "connect_timeout" not in parameters and "PGCONNECT_TIMEOUT" not in os.environ:
        settings.append(f"connect_timeout={_CONNECT_TIMEOUT_SECONDS}")
    connection_url = f"postgresql://{address[: match.end('location')]}?{'&'.join(settings)}"
    return connection_url, f"postgresql://{match['location']}", list(filter(None, passwords))


def _describe_driver_error(message: str, passwords: list[str]) -> str:
    for password in {*passwords, *map(unquote, passwords)}:
        message = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", message)
    # The name of an invalid parameter may be the rest of a password that contains &.
    message = re.sub(r"(URI[^\"\n]*?):? \".*", r"\1", message.strip().partition("\n")[0])
    return _ERROR_PREFIX.sub("", message, count=1)[:300].rstrip(".")


def _fetch_batches(cursor: Any, query: str, name: str) -> Iterator[pl.DataFrame]:
    cursor.execute("SET TRANSACTION READ ONLY")
    query = results.format_subquery(query)
    column_names = cursor.adbc_execute_schema(query).names
    if not column_names:
        raise results.create_query_error(name, "it is not a SELECT statement with at least one column")
    aliases = [f"c{index}" for index in range(len(column_names))]
    subquery = f"({query}) AS result({', '.join(aliases)})"
    type_names = _fetch_type_names(cursor, subquery, aliases)
    expressions = map(str.format, map(_select_conversion, type_names), aliases)
    cursor.execute(f"SELECT {', '.join(expressions)} FROM {subquery}")
    batches = (batch.rename_columns(column_names) for batch in cursor.fetch_record_batch())
    numeric_indices = [index for index, type_name in enumerate(type_names) if type_name == "numeric"]
    for frame in convert_record_batches(batches):
        yield frame.with_columns(_parse_numerics(frame.to_series(index)) for index in numeric_indices)


def _fetch_type_names(cursor: Any, subquery: str, aliases: list[str]) -> tuple[str, ...]:
    """Return the type of each column without running the query. Arrow types do not identify them all."""
    # COALESCE replaces a domain with its base type.
    types = ", ".join(f"CAST(pg_typeof(COALESCE({alias}, NULL)) AS text)" for alias in aliases)
    no_rows = f"(SELECT * FROM {subquery} LIMIT 0) AS no_rows"
    cursor.execute(f"SELECT {types} FROM (VALUES (1)) AS one_row LEFT JOIN {no_rows} ON true")
    return cursor.fetchall()[0]


def _select_conversion(type_name: str) -> str:
    # The driver flattens an array of several dimensions, and returns an unknown type in its wire format.
    if type_name.endswith("[]"):
        return results.AS_TEXT.format("to_json({0})")
    return _CONVERSIONS.get(type_name, results.AS_TEXT)


def _parse_numerics(texts: pl.Series) -> pl.Series:
    """Parse NUMERIC values, so that the conventions of text files do not apply. Integers stay exact."""
    if texts.str.contains("[^-0-9]").any():
        return texts.cast(pl.Float64)
    integers = texts.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == texts.null_count() else texts
