"""A table that consists of several files: a partitioned directory or the matches of a pattern."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from howfar.containers.column_names import match_column_names
from howfar.render.messages import format_count
from howfar.tables.sources.files import TABLE_SUFFIXES, FileListing, get_format_suffix, is_hidden_name
from howfar.tables.sources.formats.table_formats import validate_no_table_format
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.selection import open_part
from howfar.tables.sources.source_file import SourceFile
from howfar.tables.sources.table import SourceTable, TablePart

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_LISTED_FILE_COUNT = 20
_PARQUET_OR_JSON_LINES = re.compile(rb"PAR1|ARROW1|\{.*\}\r?\n\{")


def open_listing(
    listing: FileListing, name: str, options: ReadOptions, is_download: bool = False
) -> SourceTable:
    """Open the files of `listing` as one table, with a note that names the files that are skipped."""
    validate_no_table_format(listing)
    # A distributed job writes an empty file for a worker without rows.
    files = [
        SourceFile(path, format_path(path.relative_to(listing.root) if is_download else path))
        for path in listing.paths
        if path.stat().st_size
    ]
    parts = _open_parts(files, options)
    for path, part in parts.items():
        part.partition_values = parse_partition_values(path.relative_to(listing.root), part.column_names)
    skipped_paths = [*listing.skipped_paths, *(path for path in listing.paths if path not in parts)]
    notes = [_describe_skipped_paths(skipped_paths, listing.root, name)] if skipped_paths else []
    return SourceTable(name, list(parts.values()), options, listing.paths, notes)


def format_path(path: str | Path) -> str:
    """Return `path` as printable text; a file name need not be valid in the locale's encoding."""
    return os.fsencode(path).decode(errors="replace")


def _open_parts(files: Sequence[SourceFile], options: ReadOptions) -> dict[Path, TablePart]:
    """Open the files that are parts, in order.

    A file with an ambiguous suffix is a part if its columns match those of the unambiguous files.
    """
    data_files = [file for file in files if get_format_suffix(file.path) in TABLE_SUFFIXES]
    if files and not data_files:
        suffix = get_format_suffix(max(files, key=lambda file: file.byte_count).path)
        data_files = [file for file in files if get_format_suffix(file.path) == suffix]
    parts = {file.path: open_part(file, options) for file in data_files}
    column_names = list(match_column_names([part.column_names for part in parts.values()]))
    for file in files:
        if file.path in parts:
            continue
        # A README need not be readable as a table, but a corrupted data file is an error.
        is_data = _PARQUET_OR_JSON_LINES.match(file.read_bytes(1 << 16))
        with contextlib.nullcontext() if is_data else contextlib.suppress(ValueError):
            part = open_part(file, options)
            indices = match_column_names([column_names, part.column_names]).values()
            if 2 * sum(None not in pair for pair in indices) >= len(indices):
                parts[file.path] = part
    return {file.path: parts[file.path] for file in files if file.path in parts}


def parse_partition_values(relative_path: Path, stored_names: Sequence[str]) -> Mapping[str, str | None]:
    """Return the columns that directory names such as year=2024 define, except the stored ones."""
    pairs = [name.split("=", 1) for name in relative_path.parent.parts if "=" in name]
    values = {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
    return {key: value for key, value in values.items() if key not in stored_names}


def _describe_skipped_paths(paths: Sequence[Path], root: Path, table_name: str) -> str:
    # Hidden files are listed last, because they are numerous and rarely contain rows.
    paths = sorted(paths, key=lambda path: (is_hidden_name(path.name), path.name.startswith("."), path))
    names = [format_path(path.relative_to(root)) + "/" * path.is_dir() for path in paths]
    listed_names = ", ".join(map(repr, names[:_MAX_LISTED_FILE_COUNT]))
    if len(names) > _MAX_LISTED_FILE_COUNT:
        listed_names += f" and {format_count(len(names) - _MAX_LISTED_FILE_COUNT, 'other file')}"
    return f"{table_name}: skipped as hidden, empty or not part of the table: {listed_names}."
