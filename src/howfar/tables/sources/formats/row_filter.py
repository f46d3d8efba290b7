"""Removal of rows below the header that are not data: blank rows, repeated headers, a total and a footer."""

import math
import re
from collections.abc import Sequence

import polars as pl

from howfar.render.messages import format_count, quote_value
from howfar.tables.sources.formats.header_detection import (
    NUMBER_OR_DATE,
    Row,
    find_numeric_fields,
    is_text_cell,
)
from howfar.tables.sources.formats.layout import GridLayout

TAIL_ROW_COUNT = 12
"""The number of rows in which a footer is detected."""
_TOTAL_LABEL = re.compile(r"(grand |sub)?totals?:?|sum(me|a)?:?|gesamt(summe)?:?", re.IGNORECASE)
_FOOTNOTE_MARKER = re.compile(r"# |```|\* |\(\d+ rows?|(sources?|notes?) ?:", re.IGNORECASE)


class RowFilter:
    """Removes such rows during one pass over a file, and records them in `notes`."""

    def __init__(self, layout: GridLayout, file_name: str, notes: list[str]) -> None:
        self._layout, self._file_name, self._notes = layout, file_name, notes
        self._field_count = len(layout.header)
        self._blank_row_count = 0
        self.has_dropped_total = False

    def count_footer_rows(self, rows: Sequence[Row]) -> int:
        """Return how many of a file's last `rows` are blank, footnotes, or single cells after a blank row."""
        footer_row_count = 0
        for row_count, row in enumerate(reversed(rows), 1):
            cells = {field: cell for field, cell in enumerate(map(str.strip, row)) if cell}
            if not cells:
                if self._field_count > 2 or len(row) < self._field_count:
                    footer_row_count = row_count
            elif self._is_footnote(cells, len(row), is_last=row_count == 1):
                footer_row_count = row_count
            elif not self._may_continue_footnote(cells, len(row)):
                break
        footer = rows[len(rows) - footer_row_count :]
        if text_row_count := sum(any(map(str.strip, row)) for row in footer):
            self._add_note(f"skipped a footer of {format_count(text_row_count, 'line')} below the table.")
        else:
            self._blank_row_count += sum(len(row) == self._field_count for row in footer)
        return footer_row_count

    def filter_rows(self, grid: pl.DataFrame, column_indices: Sequence[int], is_last: bool) -> pl.DataFrame:
        """Return the data rows of the requested columns, from a `grid` with all fields of the layout."""
        fields = self._layout.field_indices
        if len(fields) < grid.width:
            grid = pl.DataFrame([grid.to_series(field).alias(str(i)) for i, field in enumerate(fields)])
        # In a single column, a blank is a missing value and "Total" is an ordinary value.
        if grid.width > 1:
            grid = self._drop_repeated_headers(self._drop_blank_rows(grid))
            if is_last and grid.height > 2:
                grid = self._drop_total_row(grid)
        if is_last and self._blank_row_count:
            self._add_note(f"skipped {format_count(self._blank_row_count, 'empty row')}.")
        return (
            grid if list(column_indices) == list(range(grid.width)) else grid[list(map(str, column_indices))]
        )

    def _add_note(self, note: str) -> None:
        self._notes.append(f"{self._file_name}: {note}")

    def _is_footnote(self, cells: dict[int, str], field_count: int, is_last: bool) -> bool:
        """Match a row that starts with a marker such as "Note:", or with prose that its column lacks."""
        field, text = next(iter(cells.items()))
        word_count, is_short = len(text.split()), field_count < self._field_count
        has_marker = bool(_FOOTNOTE_MARKER.match(text))
        is_leftmost = not any(self._layout.header[:field])
        may_be_prose = self._field_count > 1 and is_leftmost and word_count > 1 and is_text_cell(text)
        if not has_marker and not may_be_prose:
            return False
        rows = [row for row in self._layout.sample_rows if len(row) == self._field_count]
        numeric_fields = set(find_numeric_fields(rows))
        # "Source: ACME, 2024" has the length of a row of two columns.
        is_labeled = has_marker and field in numeric_fields and ":" in text
        if len(cells) > 1 and not is_short and not is_labeled:
            # In a row of full length, only the numeric fields distinguish a footnote from data.
            numeric_cells = [cell for index, cell in cells.items() if index in numeric_fields]
            has_evidence = numeric_cells or (has_marker and numeric_fields)
            if not has_evidence or not all(map(is_text_cell, numeric_cells)):
                return False
        if has_marker:
            return True
        if field in numeric_fields:
            return is_short or word_count > 2
        column = [row[field] for row in rows if sum(map(bool, row)) > len(cells)]
        if any(row[field] and sum(map(bool, row)) == 1 for row in rows[: len(rows) // 2]):
            return False
        # A last row that is short may be the end of a truncated file.
        is_prose = word_count > 4 or text.endswith(".") or (is_short and not is_last)
        return is_prose and bool(column) and word_count > max(len(cell.split()) for cell in column)

    def _may_continue_footnote(self, cells: dict[int, str], field_count: int) -> bool:
        if self._field_count == 1 and not find_numeric_fields(self._layout.sample_rows):
            return False
        is_sparse = len(cells) == 1 or field_count < self._field_count
        return is_sparse and not any(map(NUMBER_OR_DATE.fullmatch, cells.values()))

    def _drop_blank_rows(self, grid: pl.DataFrame) -> pl.DataFrame:
        if not all(column.has_nulls() or not str(column.min()).strip() for column in grid):
            return grid
        empty_mask = pl.DataFrame(list(map(find_empty_cells, grid)))
        is_blank = empty_mask.select(pl.all_horizontal(pl.all())).to_series()
        blank_count = int(is_blank.sum())
        row_count = grid.height - blank_count
        # Blank rows are data if independent nulls would produce them, or if two columns have many.
        null_rates = ((count - blank_count) / max(row_count, 1) for count in empty_mask.sum().row(0))
        expected_blank_count = row_count * math.prod(null_rates)
        is_frequent = blank_count > max(10, 0.01 * row_count)
        if not blank_count or expected_blank_count > 0.05 or (is_frequent and grid.width == 2):
            return grid
        self._blank_row_count += blank_count
        return grid.filter(~is_blank)

    def _drop_repeated_headers(self, grid: pl.DataFrame) -> pl.DataFrame:
        """Concatenated files repeat their header."""
        names = [self._layout.header[field] for field in self._layout.field_indices]
        pairs = list(zip(grid, names, strict=True))
        if not all(column.dtype == pl.String and (column == name).any() for column, name in pairs):
            return grid
        is_header = pl.all_horizontal(pl.col(column.name).eq_missing(name) for column, name in pairs)
        filtered = grid.filter(~is_header)
        if filtered.height < grid.height:
            self._add_note("skipped repeats of the header.")
        return filtered

    def _drop_total_row(self, grid: pl.DataFrame) -> pl.DataFrame:
        cells = {index: str(cell).strip() for index, cell in enumerate(grid.row(-1))}
        texts = {index: cell for index, cell in cells.items() if is_text_cell(cell)}
        for index, label in texts.items():
            # A label that other rows also have is a category.
            if (
                len(texts) == 1
                and _TOTAL_LABEL.fullmatch(label)
                and (grid.to_series(index) == label).sum() <= 1
            ):
                self._add_note(f"skipped the last row, {quote_value(label)}, as a total.")
                self.has_dropped_total = True
                return grid.head(-1)
        return grid


def find_empty_cells(column: pl.Series) -> pl.Series:
    """Return a mask of the cells that are null or white space."""
    return (column.str.strip_chars() == "").fill_null(True) if column.dtype == pl.String else column.is_null()
