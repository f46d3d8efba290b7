"""The position of the table in a grid of text that may also have a title, margins and a row of units."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from howfar.containers.column_names import make_unique_names
from howfar.render.messages import format_quoted_list
from howfar.runtime.errors import InvalidParameterError
from howfar.tables.sources.formats.header_detection import (
    Row,
    find_first_data_index,
    find_header_index,
    is_data_row,
    is_subheader,
)

HEAD_ROW_COUNT = 200
"""The number of rows from which the layout is detected."""


@dataclass(frozen=True)
class GridLayout:
    """The layout of a grid, as detected from its first rows."""

    header: Row
    """One cell per field, empty if the field has no name."""
    first_data_index: int
    field_indices: list[int]
    """The fields that are columns."""
    sample_rows: Sequence[Row]
    """The non-blank rows of data among the first `HEAD_ROW_COUNT` rows."""
    notes: list[str]

    @property
    def column_names(self) -> list[str]:
        names = make_unique_names(self.header)
        return [names[field] for field in self.field_indices]

    def find_empty_fields(self) -> set[int]:
        """Return the fields with no name and no value in `sample_rows`. Later rows may have values."""
        return {field for field in self.field_indices if _is_empty(field, self.header, self.sample_rows)}

    def drop_fields(self, empty_fields: Collection[int], file_name: str) -> "GridLayout":
        """Return the layout without `empty_fields`, which the caller has found empty in all rows."""
        if not empty_fields:
            return self
        names = format_quoted_list(f"column {field + 1}" for field in sorted(empty_fields))
        return replace(
            self,
            field_indices=[field for field in self.field_indices if field not in empty_fields],
            notes=[*self.notes, f"{file_name}: skipped {names}, with no name and no values."],
        )


def detect_layout(rows: Sequence[Row], header: int | str | None, file_name: str) -> GridLayout:
    """Detect the layout from the first `rows` of a file. `header` is the option of `ReadOptions`."""
    rows = [list(map(str.strip, row)) for row in rows]
    if not any(map(any, rows)):
        raise ValueError(f"{file_name} is empty.")
    index = _find_requested_header(rows, header, file_name) if header else find_header_index(rows)
    is_headerless = header == 0 or (header is None and is_data_row(rows[index], rows[index + 1 :]))
    if is_headerless:
        index = find_first_data_index(rows, index)
    names, start, notes = rows[index], index + 1, []
    if any(any(row) and not row[0].startswith("sep=") for row in rows[:index]):
        advice = "" if header else " If the header is among them, pass header= with its line number."
        notes.append(f"{file_name}: skipped the lines above line {start}, where the table starts.{advice}")
    if is_headerless:
        if header is None:
            notes.append(
                f"{file_name} has no header, since line {start} resembles the data, so columns are matched "
                f"by position. If that line is the header, pass header={start}."
            )
        names, start = [f"column {number}" for number in range(1, len(names) + 1)], index
    elif start < len(rows) and len(names) > 1 and is_subheader(rows[start], rows[start + 1 :]):
        start += 1
        notes.append(f"{file_name}: skipped line {start} as part of the header, such as units.")
    body = [row for row in rows[start:] if any(row)]
    # R's write.table omits the header field above its row names.
    has_row_names = len(names) > 1 and all(len(row) == len(names) + 1 and row[0].isdecimal() for row in body)
    if has_row_names and any(row[-1] for row in body):
        names = ["", *names]
    fields = list(range(len(names)))
    first, *others = [field for field in fields if not _is_empty(field, names, body)]
    if others and not names[first] and all("".join(row[: first + 1]).isdecimal() for row in body):
        notes.append(f"{file_name}: skipped the unnamed first column as row numbers.")
        fields.remove(first)
    return GridLayout(names, start, fields, body, notes)


def _is_empty(field: int, header: Row, rows: Sequence[Row]) -> bool:
    return not header[field] and not any(row[field] for row in rows if field < len(row))


def _find_requested_header(rows: Sequence[Row], header: int | str, file_name: str) -> int:
    if isinstance(header, int):
        if header <= len(rows) and any(rows[header - 1]):
            return header - 1
        constraint = "the number of a non-blank line"
    else:
        for index, row in enumerate(rows):
            if header.strip().casefold() in map(str.casefold, row):
                return index
        constraint = "a column name"
    raise InvalidParameterError("header", f"{constraint} in {file_name}, up to line {HEAD_ROW_COUNT}", header)
