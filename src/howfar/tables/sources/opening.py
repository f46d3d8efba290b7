"""The entry point of this package: opens any supported source as a `SourceTable`."""

import itertools
import os
import sys
import types
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from howfar.containers.adapters import is_dask_frame, is_library_instance
from howfar.containers.polars_conversion import convert_to_polars
from howfar.render.messages import format_count
from howfar.tables.sources.credentials import get_url_scheme, redact_credentials
from howfar.tables.sources.dask_table import DaskTable
from howfar.tables.sources.directories import format_path, open_listing, parse_partition_values
from howfar.tables.sources.files import FileListing, create_listing
from howfar.tables.sources.formats.frames import FramePart, LazyFramePart
from howfar.tables.sources.formats.table_formats import (
    detect_table_format,
    open_delta_table,
    validate_no_table_format,
)
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.selection import open_part
from howfar.tables.sources.source_file import SourceFile
from howfar.tables.sources.table import SourceTable


def open_table(source: Any, options: ReadOptions | None = None, name: str = "the table") -> SourceTable:
    """Open a path, glob pattern, URL, list of those, "-" (standard input), file object or container.

    `name` identifies a source without a path in messages.
    """
    return open_tables([source], options or ReadOptions(), [name])[0]


def open_tables(sources: Sequence[Any], options: ReadOptions, names: Sequence[str]) -> list[SourceTable]:
    """Open several sources. `options.query` is one query for all databases, or one query per source."""
    queries = options.assign_queries(len(sources))
    tables = [
        _open_source(source, replace(options, query=query), name)
        for source, query, name in zip(sources, queries, names, strict=True)
    ]
    # An ignored query would leave the rows unfiltered without notice.
    unused = [
        table.name
        for table, query in zip(tables, queries, strict=True)
        if query and not any(part.is_query_result for part in table.parts)
    ]
    if unused and (isinstance(options.query, tuple) or len(unused) == len(tables)):
        raise ValueError(f"query= applies only to SQLite, DuckDB and PostgreSQL, not to {unused[0]}.")
    if len(set(queries)) > 1 and len({table.name for table in tables}) == 1:
        for number, table in enumerate(tables, 1):
            table.name += f" (query {number})"
    return tables


def _open_source(source: Any, options: ReadOptions, name: str) -> SourceTable:
    if isinstance(source, str | os.PathLike):
        return _open_location(os.fsdecode(source), options)
    # `Path.glob` returns a generator or a map.
    if isinstance(source, types.GeneratorType | map):
        source = list(source)
    if isinstance(source, list | tuple | set) and all(isinstance(item, str | os.PathLike) for item in source):
        locations = list(map(os.fsdecode, source))
        return _open_locations(sorted(locations) if isinstance(source, set) else locations, options, name)
    if hasattr(source, "read") and hasattr(source, "readline"):
        return SourceTable(name, [open_part(SourceFile.copy_stream(source, name), options)], options)
    if isinstance(source, pl.LazyFrame):
        return SourceTable(name, [LazyFramePart(source, name)], options)
    if is_library_instance(source, "pyarrow.dataset", "Dataset"):
        from howfar.tables.sources.formats.arrow_datasets import open_arrow_dataset

        return open_arrow_dataset(source, name, options)
    if is_library_instance(source, "pyarrow.dataset", "Scanner"):
        from howfar.tables.sources.formats.arrow_datasets import open_arrow_scanner

        return open_arrow_scanner(source, name, options)
    if is_dask_frame(source):
        frame = source if source.ndim == 2 else source.to_frame()
        return DaskTable(_reset_named_index(frame, [frame.index.name]), name, options)
    if is_library_instance(source, "pandas", "DataFrame"):
        source = _reset_named_index(source, source.index.names)
    return SourceTable(name, [FramePart(convert_to_polars(source, name), name)], options)


def _reset_named_index(frame: Any, level_names: Sequence[object]) -> Any:
    """Convert an index with a name to columns, as saving the frame does."""
    is_data = all(level_name is not None and level_name not in frame.columns for level_name in level_names)
    return frame.reset_index() if is_data else frame


def _open_locations(locations: Sequence[str], options: ReadOptions, name: str) -> SourceTable:
    """Concatenate tables. Listed files get the partition columns that their common directory defines."""
    if not locations:
        raise ValueError(f"{name} is an empty list.")
    if len(locations) == 1:
        return _open_location(locations[0], options)
    paths = {location: Path(os.path.abspath(os.path.expanduser(location))) for location in locations}
    paths = {location: path for location, path in paths.items() if os.path.isfile(path)}
    if paths:
        root = Path(os.path.commonpath([path.parent for path in paths.values()]))
        validate_no_table_format(FileListing(root, list(paths.values()), []))
    tables, notes = [], []
    for location in locations:
        if location not in paths:
            tables.append(_open_location(location, options))
        # A distributed job writes an empty file for a worker without rows.
        elif not paths[location].stat().st_size:
            notes.append(f"Skipped the empty file {format_path(location)}.")
        else:
            part = open_part(SourceFile(paths[location], format_path(location)), options)
            relative_path = paths[location].relative_to(root)
            part.partition_values = parse_partition_values(relative_path, part.column_names)
            tables.append(SourceTable(format_path(relative_path), [part], options))
    return SourceTable(
        f"{tables[0].name} and {format_count(len(locations) - 1, 'other source')}" if tables else name,
        [part for table in tables for part in table.parts],
        options,
        list(itertools.chain(paths.values(), *(table.paths for table in tables))),
        list(itertools.chain(notes, *(table.listing_notes for table in tables))),
    )


def _open_location(source: str, options: ReadOptions) -> SourceTable:
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError("'-' means standard input, but nothing is piped in.")
        return _open_source(getattr(sys.stdin, "buffer", sys.stdin), options, "standard input")
    scheme = get_url_scheme(source)
    if scheme is None:
        return _open_path(source, options)
    if scheme in ("http", "https", "s3"):
        from howfar.tables.sources.remote.download import open_download

        return open_download(source, options, _open_path)
    # SQLAlchemy appends its driver, as in postgresql+psycopg.
    if scheme.partition("+")[0] in ("postgresql", "postgres"):
        from howfar.tables.sources.databases.postgresql import query_postgresql

        part = query_postgresql(source, options.get_query())
        return SourceTable(part.name, [part], options)
    advice = "Pass the path of the file." if scheme in ("sqlite", "duckdb", "file") else "Export the table."
    raise ValueError(
        f"A {scheme}:// URL is not supported; only postgresql://, s3://, https:// and http:// are. {advice}"
    )


def _open_path(source: str, options: ReadOptions, url: str | None = None) -> SourceTable:
    """Open a file, directory or pattern. `url` is its origin if it was downloaded."""
    if not source:
        raise _create_not_found_error(source)
    path = Path(os.path.expanduser(source))
    is_directory = os.path.isdir(path)
    name = url or format_path((path.name or source) if is_directory else source)
    if is_directory and detect_table_format(path) == "Delta":
        return open_delta_table(path, name, options)
    listing = create_listing(source)
    if not listing.paths:
        raise _create_not_found_error(source)
    if listing.paths != [path]:
        is_single_match = len(listing.paths) == 1 and not is_directory
        name = format_path(listing.paths[0].name) if is_single_match else name
        return open_listing(listing, name, options, is_download=url is not None)
    if path.is_file():
        file = SourceFile(path, url or format_path(path.name))
    else:
        with path.open("rb") as pipe:
            file = SourceFile.copy_stream(pipe, name)
    return SourceTable(file.name, [open_part(file, options)], options, [path])


def _create_not_found_error(source: str) -> FileNotFoundError:
    if os.path.isdir(source):
        return FileNotFoundError(f"The directory {source} has no CSV, TSV, Parquet, xlsx or JSON Lines file.")
    # It may be a connection string that is not a URL.
    source = redact_credentials(source)
    if any(wildcard in source.replace("=***", "") for wildcard in "*?"):
        return FileNotFoundError(f"No file matches {source}.")
    return FileNotFoundError(f"{source or repr(source)}: no such file or directory.")
