"""One sheet of a workbook."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from howfar.render.messages import format_count, format_quoted_list, get_first_line
from howfar.runtime.errors import InvalidParameterError
from howfar.tables.sources.formats.layout import HEAD_ROW_COUNT, detect_layout
from howfar.tables.sources.formats.row_filter import TAIL_ROW_COUNT, RowFilter, find_empty_cells
from howfar.tables.sources.formats.workbook_xml import Formula, SheetXml, format_cell_reference
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.source_file import SourceFile
from howfar.tables.sources.table import ChunkIterator, TablePart

# A time of day or a duration is stored as a datetime near the epoch of the workbook, 1900 or 1904.
_DATETIME_NEAR_EPOCH = r"^(189\d|190\d)-\d\d-\d\d \d\d:"
_DATETIME_BEFORE_MARCH_1900 = r"^(0\d{3}-\d\d|1[0-8]\d\d-\d\d|1900-0[12])-\d\d \d\d:"
_MAX_AMBIGUOUS_DURATION = timedelta(days=1096)


class SheetPart(TablePart):
    """A sheet, read as a grid of text so that it gets the same types as a CSV export of it."""

    rounds_times = True

    is_in_memory = True

    def __init__(self, file: SourceFile, options: ReadOptions) -> None:
        self._name = file.name
        grid, xml, self._column_offset, notes = _read_sheet(file, options.sheet)
        layout = detect_layout(_list_rows(grid.head(HEAD_ROW_COUNT)), options.header, file.name)
        start, formulas = layout.first_data_index, xml.find_formulas()
        filter_notes: list[str] = []
        tail = _list_rows(grid[start:].tail(TAIL_ROW_COUNT))
        end = grid.height - RowFilter(layout, file.name, filter_notes).count_footer_rows(tail)
        total_rows = {formula.row_index for formula in formulas if formula.is_column_total}
        if end - 1 in total_rows and end - 2 not in total_rows and end - 1 > start:
            filter_notes.append(f"{file.name}: skipped row {end}, whose formulas are totals.")
            end -= 1
        body = self._fill_merged_cells(grid[:end], xml, start, filter_notes)[start:]
        empty_fields = {
            field for field in layout.find_empty_fields() if find_empty_cells(body[:, field]).all()
        }
        layout = layout.drop_fields(empty_fields, file.name)
        super().__init__(layout.column_names, file.byte_count, notes + layout.notes + filter_notes)
        row_filter = RowFilter(layout, file.name, self.notes)
        self._frame = row_filter.filter_rows(body, range(len(self.column_names)), is_last=True)
        # If all columns are formulas without values, the grid ends at the header.
        data_rows = range(start, max(end - row_filter.has_dropped_total, start + 1))
        uncached = {
            formula.column_index - self._column_offset: formula
            for formula in reversed(formulas)
            if not formula.has_cached_value and formula.row_index in data_rows
        }
        self._uncached_formulas: list[Formula | None] = list(map(uncached.get, layout.field_indices))

    def read_chunks(self, column_indices: Sequence[int], verbatim_indices: Collection[int]) -> ChunkIterator:
        for index in column_indices:
            if formula := self._uncached_formulas[index]:
                cell = format_cell_reference(formula.row_index, formula.column_index)
                raise ValueError(
                    f"{self._name}, column {self.column_names[index]!r}: the formula in cell {cell} has no "
                    "cached value. Recalculate and save the workbook in a spreadsheet program, or pass "
                    "ignore= to skip the column."
                )
        yield self._frame[list(map(str, column_indices))], 1.0

    def _fill_merged_cells(
        self, grid: pl.DataFrame, xml: SheetXml, start: int, notes: list[str]
    ) -> pl.DataFrame:
        """Copy the value of each vertically merged range, from row index `start` on, to all of its rows."""
        source_rows: dict[int, np.ndarray] = defaultdict(lambda: np.arange(grid.height))
        range_count = 0
        for column_index, rows in xml.iterate_vertical_merges():
            if start <= rows.start < grid.height and 0 <= column_index - self._column_offset < grid.width:
                source_rows[column_index - self._column_offset][rows.start : rows.stop] = rows.start
                range_count += 1
        if range_count:
            ranges = format_count(range_count, "merged range")
            notes.append(f"{self._name}: in {ranges}, the value was repeated for each row.")
        return grid.with_columns(grid.to_series(field).gather(rows) for field, rows in source_rows.items())


def _list_rows(grid: pl.DataFrame) -> list[tuple[str, ...]]:
    return grid.fill_null("").rows()


def _read_sheet(
    file: SourceFile, requested: int | str | None
) -> tuple[pl.DataFrame, SheetXml, int, list[str]]:
    """Return the cells as text, the XML, the number of empty columns that precede the grid, and notes."""
    import fastexcel

    content = file.read_bytes()
    try:
        workbook = fastexcel.read_excel(content)
        names = workbook.sheet_names
        load_sheet: Any = functools.partial(workbook.load_sheet, header_row=None, skip_rows=0)
        for name in names if requested is None else [_find_sheet_name(requested, names, file)]:
            sheet = load_sheet(name, dtypes="string")
            if sheet.width and (requested is not None or sheet.visible == "visible"):
                break
        else:
            raise ValueError(f"{file.name} is empty.")
        load_cells = functools.cache(lambda dtype: load_sheet(name, dtypes=dtype).to_polars())
        xml, offset = SheetXml(content, name), sheet.available_columns()[0].absolute_index
        columns = {
            str(field): _correct_texts(texts, field, load_cells, xml, offset + field)
            for field, texts in enumerate(sheet.to_polars())
        }
    except fastexcel.FastExcelError as error:
        raise ValueError(
            f"{file.name} is not a workbook that can be read ({get_first_line(error)}). "
            "It may be truncated, or have a password."
        ) from None
    notes = []
    if requested is None and len(names) > 1:
        notes.append(
            f"{file.name}: read the sheet {name!r}, of {format_quoted_list(names)}; sheet= selects another."
        )
    return pl.DataFrame(columns), xml, offset, notes


def _correct_texts(
    texts: pl.Series, field: int, load_cells: Callable[[str], pl.DataFrame], xml: SheetXml, column_index: int
) -> pl.Series:
    """Correct fastexcel's text of one column, in which numbers have nine decimals and durations are dates."""
    numbers = load_cells("float").to_series(field)
    is_rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    rows_near_epoch = texts.str.contains(_DATETIME_NEAR_EPOCH).arg_true()
    if len(rows_near_epoch):
        durations = load_cells("duration").to_series(field)
        if _are_durations(durations.drop_nulls(), xml.has_date_format(rows_near_epoch[0], column_index)):
            texts = _format_durations(durations).fill_null(texts)
        elif not xml.has_1904_epoch:
            # XlsxWriter stores 1900-01-01 as day 0, which Excel does not have.
            texts = texts.str.replace("^1899-12-31 ", "1900-01-01 ")
    if xml.has_1904_epoch and (is_early := texts.str.contains(_DATETIME_BEFORE_MARCH_1900)).any():
        # fastexcel corrects for the nonexistent 1900-02-29, which only the 1900 epoch has.
        times = load_cells("duration").to_series(field) + datetime(1904, 1, 1)
        texts = times.dt.to_string("%Y-%m-%d %H:%M:%S%.f").fill_null(texts).zip_with(is_early, texts)
    return numbers.cast(pl.String).zip_with(is_rounded, texts)


def _are_durations(times_since_epoch: pl.Series, has_date_format: bool) -> bool:
    if not has_date_format or times_since_epoch.is_empty():
        return not times_since_epoch.is_empty()
    # Some writers apply their default date format to times too. Dates are rarely on the day of the epoch.
    magnitudes = times_since_epoch.abs()
    is_on_epoch_day = magnitudes < timedelta(days=1)
    return (magnitudes < _MAX_AMBIGUOUS_DURATION).all() and 10 * is_on_epoch_day.sum() >= len(magnitudes)


def _format_durations(durations: pl.Series) -> pl.Series:
    """Format as pandas does: 06:00:00, 2 days 06:00:00 and -1 days 18:00:00."""
    times = durations.dt.total_milliseconds().cast(pl.Datetime("ms"))
    days = times.dt.date().to_physical().cast(pl.String)
    return (days + " days " + times.dt.to_string("%H:%M:%S%.f")).str.strip_prefix("0 days ")


def _find_sheet_name(requested: int | str, names: list[str], file: SourceFile) -> str:
    key = str(requested).casefold()
    for name in names:
        if isinstance(requested, str) and name.casefold() == key:
            return name
    if key.isdecimal() and 1 <= int(key) <= len(names):
        return names[int(key) - 1]
    advice = f"The sheets of {file.name} are {format_quoted_list(names, 10)}."
    raise InvalidParameterError("sheet", "the name or number of a sheet", requested, advice)
