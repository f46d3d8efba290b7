"""Heuristics that locate the header in the first rows of a grid of text, or find that there is none."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from howfar.tables.sources.parsing.strings import NULL_TOKENS

Row = Sequence[str]

NUMBER_OR_DATE = re.compile(r"[-+$€£(]*[.,]?\d[\d.,:/ T+-]*([eE][-+]?\d+)?[%Z)]?")
"""An approximate pattern. Below, a cell or field is called numeric if it matches."""
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
_DATE_OR_TIME = re.compile(r"\d+[-/:]\d.*|\d\d?\.\d\d?\.\d\d.*")
_YEAR = re.compile(r"(19|20)\d\d")
_EMAIL_OR_UUID = re.compile(r"[^@\s]+@[^@\s]+\.\w+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_UNIT = re.compile(r"[\[(].*[\])]|")
_HORIZONTAL_RULE = re.compile(r":?-{2,}:?|")
_COMMENT = re.compile(r"#.|```|sep=")
_SAMPLE_ROW_COUNT = 20
_MAX_PREAMBLE_ROW_COUNT = 30
_MIN_NAMED_PROPORTION = 0.8


def find_header_index(rows: Sequence[Row]) -> int:
    """Return the index of the header, or of a row of data near the top if there is no header."""
    indices = [index for index, row in enumerate(rows) if any(row)]
    lengths = Counter(len(rows[index]) for index in indices if not _COMMENT.match(rows[index][0]))
    length = max(lengths, key=lambda length: (lengths[length], length), default=1)
    full_rows = [rows[index] for index in indices if len(rows[index]) == length]
    # The upper rows are excluded, because notes above the table may lie outside its columns.
    lower_rows = full_rows[len(full_rows) // 2 :]
    used_field_count = sum(map(any, zip(*lower_rows, strict=True)))
    column_count = max([used_field_count, *(sum(map(bool, row)) for row in full_rows)])
    # "# of items" may be the first name of a header, and "#ff0000" a value.
    candidates = [
        index
        for index in indices
        if not _COMMENT.match(rows[index][0])
        or 1 < column_count == len(rows[index]) == _count_names(rows[index])
    ] or indices
    index = _find_first_wide_row(rows, candidates, column_count)
    numeric_fields = find_numeric_fields(lower_rows)
    return _skip_notes(rows, candidates[candidates.index(index) :], numeric_fields, used_field_count)


def find_first_data_index(rows: Sequence[Row], index: int) -> int:
    """In a table without a header, extend the data from row `index` over the sparse rows above it."""
    numeric_fields = find_numeric_fields(rows[index:])
    while index and any(above := rows[index - 1]) and len(above) == len(rows[index]):
        if _COMMENT.match(above[0]) or any(is_text_cell(above[i]) for i in numeric_fields if i < len(above)):
            break
        index -= 1
    return index


def find_numeric_fields(rows: Sequence[Row]) -> list[int]:
    """Return the indices of the fields in which most values are numbers or dates."""
    columns = itertools.zip_longest(*rows[:_SAMPLE_ROW_COUNT], fillvalue="")
    return [field for field, cells in enumerate(columns) if _is_mostly(NUMBER_OR_DATE, cells)]


def is_text_cell(cell: str) -> bool:
    """Return whether `cell` is neither null nor numeric."""
    return cell not in NULL_TOKENS and not NUMBER_OR_DATE.fullmatch(cell)


def is_data_row(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row`, the first of a table, contains values rather than names."""
    if all(map(NUMBER_OR_DATE.fullmatch, filter(None, row))) and any(map(_DECIMAL.fullmatch, row)):
        return True
    # Concatenated files repeat their header.
    body = [other for other in rows_below if len(other) == len(row) and any(other) and other != row]
    if not body:
        return False
    numbers, texts = [], []
    for cell, column in zip(row, zip(*body, strict=True), strict=True):
        if cell in NULL_TOKENS:
            continue
        sample = column[:_SAMPLE_ROW_COUNT]
        if not _is_mostly(NUMBER_OR_DATE, sample):
            texts.append((cell, column))
        elif not is_text_cell(cell):
            if bool(_DATE_OR_TIME.fullmatch(cell)) != _is_mostly(_DATE_OR_TIME, sample):
                return False
            numbers.append((cell, column))
        elif cell not in column:
            return False
    is_recurring = [cell in column for cell, column in texts]
    if any(_is_identifier(cell, column) for cell, column in texts):
        return True
    if not numbers:
        return len(row) > 1 and 2 * sum(is_recurring) > len(texts)
    return any(is_recurring) or not _are_numeric_names(numbers, [column for _, column in texts])


def is_subheader(row: Row, rows_below: Sequence[Row]) -> bool:
    """Match a horizontal rule, or units above the numeric fields with no value in the other fields."""
    if any(row) and all(map(_HORIZONTAL_RULE.fullmatch, row)):
        return True
    # A dash means "no unit", unless it is the null token of the table.
    if set(row) - {""} == {"-"}:
        return not any("-" in other for other in rows_below)
    has_unit = False
    for field, cell in enumerate(row):
        if cell in NULL_TOKENS:
            continue
        column = [other[field] for other in rows_below if field < len(other)]
        values = [value for value in column[:_SAMPLE_ROW_COUNT] if value not in NULL_TOKENS]
        is_numeric = values and all(map(NUMBER_OR_DATE.fullmatch, values))
        # A comparison such as <0.5, or a text that recurs, is a value.
        is_value = NUMBER_OR_DATE.match(cell.lstrip("<>=≤≥~ ")) or len(cell) > 20 or cell in column
        if is_numeric and not is_value:
            has_unit = True
        elif not _UNIT.fullmatch(cell):
            return False
    return has_unit


def _find_first_wide_row(rows: Sequence[Row], candidates: Sequence[int], column_count: int) -> int:
    """Return the first of `candidates` that has a name for nearly every column."""
    first = candidates[0]
    if column_count <= 2:
        # A title is as wide as such a table, and only a blank line separates the two.
        for previous, index, following in zip(candidates, candidates[1:], candidates[2:12], strict=False):
            is_separated = index > previous + 1 and rows[index] != rows[first]
            if is_separated and all(map(is_text_cell, rows[index])) and _has_number(rows[following]):
                return index
    for index in candidates:
        if _count_names(rows[index]) >= _MIN_NAMED_PROPORTION * column_count:
            if index == first or not _has_number(rows[index]):
                return index
            # Below a lone title, a blank line may also precede a table without a header.
            is_below_title = all(sum(map(bool, row)) <= 1 for row in rows[:index])
            if not any(rows[index - 1]) and (
                is_below_title or not is_data_row(rows[index], rows[index + 1 :])
            ):
                return index
            break
    preamble = candidates[:_MAX_PREAMBLE_ROW_COUNT]
    return next((index for index in preamble if _count_names(rows[index]) > column_count / 2 > 1), first)


def _skip_notes(
    rows: Sequence[Row], candidates: Sequence[int], numeric_fields: Collection[int], column_count: int
) -> int:
    """Return `candidates[0]`, or a later row above the data that is a more complete header."""

    def fills_numeric_fields(row: Row, is_filled: Callable[[str], bool]) -> bool:
        return all(field < len(row) and is_filled(row[field]) for field in numeric_fields)

    best = candidates[0]
    for index in candidates[1:_MAX_PREAMBLE_ROW_COUNT]:
        name_count, best_count = _count_names(rows[index]), _count_names(rows[best])
        is_separated = not any(rows[index - 1]) and index + 1 < len(rows) and any(rows[index + 1])
        is_wide = sum(map(bool, rows[index])) >= _MIN_NAMED_PROPORTION * column_count
        if not numeric_fields:
            is_better = is_separated and name_count > best_count
        elif fills_numeric_fields(rows[best], bool):
            is_better = is_separated and name_count >= best_count
        else:
            is_better = is_wide
        is_better = is_better and fills_numeric_fields(rows[index], is_text_cell)
        if is_better and not _has_recurring_value(rows[index], rows[index + 1 :]):
            best = index
        elif is_wide:
            break
    return best


def _are_numeric_names(numbers: Sequence[tuple[str, Row]], text_columns: Sequence[Row]) -> bool:
    """Return whether numeric cells, each paired with the column below it, are names such as 0, 1, 2."""
    cells = [cell for cell, _ in numbers]
    if all(_YEAR.fullmatch(cell) and not _is_mostly(_YEAR, column) for cell, column in numbers):
        return True
    if all(cell.isdecimal() and _is_mostly(_DECIMAL, column, 0.95) for cell, column in numbers):
        return True
    if cells == list(map(str, range(len(cells)))) and not (len(cells) == 1 and text_columns):
        return True
    # Quantiles, doses and wavelengths increase along the header, but not along the rows.
    if len(cells) > 2 and _is_increasing(cells):
        rows = list(zip(*(column[:_SAMPLE_ROW_COUNT] for _, column in numbers), strict=True))
        if 2 * sum(map(_is_increasing, rows)) < len(rows):
            return True
    # A text that is not among the few categories of its column is a name.
    has_category_name = any(min(Counter(column).values()) > 2 for column in text_columns)
    return has_category_name and not any(map(_DECIMAL.fullmatch, cells))


def _is_identifier(cell: str, column: Row) -> bool:
    """Match an email address, a UUID, or a code such as u1234 that has the form of those in `column`."""
    if _EMAIL_OR_UUID.fullmatch(cell):
        return True
    form = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", cell))))
    return bool(re.search(r"\d\d", cell)) and _is_mostly(form, column[:_SAMPLE_ROW_COUNT])


def _has_recurring_value(row: Row, rows_below: Sequence[Row]) -> bool:
    return any(a and a == b for other in rows_below if other != row for a, b in zip(row, other, strict=False))


def _is_increasing(cells: Row) -> bool:
    try:
        return all(float(first) < float(second) for first, second in itertools.pairwise(cells))
    except ValueError:
        return False


def _is_mostly(pattern: re.Pattern[str], cells: Row, min_proportion: float = 0.5) -> bool:
    values = [cell for cell in cells if cell not in NULL_TOKENS]
    return sum(map(bool, map(pattern.fullmatch, values))) > min_proportion * len(values)


def _has_number(row: Row) -> bool:
    return any(map(NUMBER_OR_DATE.fullmatch, row))


def _count_names(row: Row) -> int:
    # The index of a frame and an empty margin have no name.
    return sum(map(bool, row)) + (not row[0])
