"""Selection of the reader for a file."""

from howfar.tables.sources.formats.columnar import ColumnarFilePart
from howfar.tables.sources.formats.delimited import DelimitedPart
from howfar.tables.sources.formats.json_lines import JsonLinesPart
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.source_file import SourceFile, create_unsupported_format_error
from howfar.tables.sources.table import TablePart


def open_part(file: SourceFile, options: ReadOptions) -> TablePart:
    """Open `file` with the reader for its format. Rare readers are imported on use, to start faster."""
    match format_name := file.detect_format():
        case "delimited":
            return DelimitedPart(file, options)
        case "JSON":
            return JsonLinesPart(file, options)
        case "Parquet" | "Arrow" | "Arrow stream":
            return ColumnarFilePart(file.decompress_file(), format_name)
        case "workbook":
            from howfar.tables.sources.formats.workbook import SheetPart

            return SheetPart(file, options)
        case "NumPy":
            from howfar.tables.sources.formats.npy import NpyPart

            return NpyPart(file.decompress_file())
        case "SQLite":
            from howfar.tables.sources.databases.sqlite import query_sqlite

            return query_sqlite(file.decompress_file(), options.get_query())
        case "DuckDB":
            from howfar.tables.sources.databases.duckdb import query_duckdb

            return query_duckdb(file.decompress_file(), options.get_query())
    raise create_unsupported_format_error(file.name, f"Its format is {format_name}.")
