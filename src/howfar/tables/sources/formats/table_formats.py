"""Directories with a transaction log. Their data files include deleted rows, so the log must be read."""

from pathlib import Path

import polars as pl

from howfar.render.messages import get_first_line
from howfar.runtime.extras import import_extra
from howfar.tables.sources.files import FileListing, list_source_files
from howfar.tables.sources.formats.frames import LazyFramePart
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.table import SourceTable

_ADVICE = {
    "Delta": "Pass that directory itself.",
    "Iceberg": "Pass polars.scan_iceberg(table) to howfar.compare, or export the table to Parquet.",
    "Hudi": "Export the table to Parquet.",
}


def detect_table_format(directory: Path) -> str | None:
    """Return "Delta", "Iceberg" or "Hudi" if `directory` is the root of such a table."""
    if (directory / "_delta_log").is_dir():
        return "Delta"
    if any(directory.glob("metadata/*.metadata.json*")):
        return "Iceberg"
    return "Hudi" if (directory / ".hoodie").is_dir() else None


def validate_no_table_format(listing: FileListing) -> None:
    """Raise ValueError if a file of `listing` belongs to a table with a transaction log."""
    root = listing.root.absolute()
    # The root may be a partition of such a table, or the data directory of Iceberg.
    while "=" in root.name or (root.name == "data" and detect_table_format(root.parent) == "Iceberg"):
        root = root.parent
    parents = {path.absolute().parent for path in listing.paths}
    directories = {directory for parent in parents for directory in (parent, *parent.parents)}
    for directory in sorted(directories):
        if directory.is_relative_to(root) and (table_format := detect_table_format(directory)):
            raise ValueError(
                f"{directory} is a table in the {table_format} format, whose data files may contain deleted "
                f"rows, so they are not read directly. {_ADVICE[table_format]}"
            )


def open_delta_table(directory: Path, name: str, options: ReadOptions) -> SourceTable:
    """Open the current version of a Delta table. Every pass reads that version."""
    deltalake = import_extra("deltalake", "delta", f"The Delta table {name}")
    try:
        query = pl.scan_delta(deltalake.DeltaTable(directory.absolute()))
        paths = list_source_files(directory)
        byte_count = max(1, sum(path.stat().st_size for path in paths))
        part = LazyFramePart(query, name, byte_count)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise ValueError(f"The Delta table {name} cannot be read: {get_first_line(error)}.") from None
    return SourceTable(name, [part], options, paths)
