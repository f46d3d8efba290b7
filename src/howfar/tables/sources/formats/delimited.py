"""Delimited text files such as CSV and TSV."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import polars as pl

from howfar.tables.sources import table
from howfar.tables.sources.files import get_format_suffix
from howfar.tables.sources.formats.block_parser import (
    BlockParser,
    MalformedLineError,
    NumericDtypes,
    count_character,
    create_row_reader,
)
from howfar.tables.sources.formats.header_detection import Row
from howfar.tables.sources.formats.layout import HEAD_ROW_COUNT, detect_layout
from howfar.tables.sources.formats.row_filter import TAIL_ROW_COUNT, RowFilter, find_empty_cells
from howfar.tables.sources.formats.text_decoding import TextFile
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.parsing.fast_path import select_reader_dtype
from howfar.tables.sources.parsing.strings import NULL_TOKENS
from howfar.tables.sources.source_file import SourceFile, create_unsupported_format_error

_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"
_SAMPLE_BYTES = 1 << 17
_MIN_HEAD_LINE_COUNT = 20
_MAX_FIELD_BYTES = 1 << 26
_CONTROL_CHARACTERS = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1e]")
_IGNORED_BY_SNIFFER = re.compile(
    r"""
      \A (?:.*\n){1,30}? [ \r]*\n (?=.+\n.)      # a title that ends in a blank line
    | (?<![^\s,;|]) "[^"]* (?:""[^"]*)* "        # quoted text
    | ["']                                       # unmatched quotes
    | ^\#\ .* | ^[ \r]+$                         # comments and blank lines
    """,
    re.VERBOSE | re.MULTILINE,
)


class DelimitedPart(table.TablePart):
    """A text file with a separator between fields."""

    is_text = True
    separator: str

    def __init__(self, file: SourceFile, options: ReadOptions) -> None:
        self._name, self._text = file.name, TextFile(file, options.encoding)
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_BYTES))
        lines = self._read_head_lines()
        # The requested separator may be intended for the other file.
        if options.separator and any(options.separator in line for line in lines):
            self.separator = options.separator
        else:
            self.separator = _detect_separator(lines, file)
        reader = create_row_reader(lines, self.separator)
        rows, line_numbers = zip(*((row, reader.line_num) for row in reader), strict=True)
        self._layout = layout = detect_layout(rows, options.header, file.name)
        body, field_count = rows[layout.first_data_index :], len(layout.header)
        self._skipped_line_count = (0, *line_numbers)[layout.first_data_index]
        # Below a single name, each line is one value, and an unquoted comma is not a separator.
        self._field_separator = self.separator if field_count > 1 else _NO_SEPARATOR
        if any(len(row) > field_count == 1 for row in body):
            self.separator = _NO_SEPARATOR
        self._layout = layout.drop_fields(self._find_empty_fields(), file.name)
        super().__init__(self._layout.column_names, file.byte_count, self._text.notes)
        self.notes += self._layout.notes
        self.estimated_row_count = file.byte_count * len(lines) // sum(map(len, lines))
        if field_count == 1 and not options.separator:
            self._validate_single_column(body)
        self._detect_numeric_fields([row for row in body if len(row) == field_count])

    def read_chunks(
        self, column_indices: Sequence[int], verbatim_indices: Collection[int]
    ) -> table.ChunkIterator:
        row_filter = RowFilter(self._layout, self._name, self.notes)
        verbatim_fields = {self._layout.field_indices[index] for index in verbatim_indices}
        dtypes = {field: dtype for field, dtype in self._dtypes.items() if field not in verbatim_fields}
        for grid, progress, is_last in self._read_grids(dtypes, row_filter, self.notes):
            yield row_filter.filter_rows(grid, column_indices, is_last), progress

    def _read_head_lines(self) -> list[str]:
        head = b""
        for block, _ in self._text.read_blocks(_SAMPLE_BYTES):
            head += block
            if head.count(b"\n") >= _MIN_HEAD_LINE_COUNT:
                break
        if not head.strip():
            raise ValueError(f"{self._name} is empty.")
        if len(_CONTROL_CHARACTERS.findall(head[:4096])) > max(4, len(head[:4096]) / 25):
            raise create_unsupported_format_error(self._name, "If it is text, pass encoding= to decode it.")
        lines = io.StringIO(self._text.decode_block(head), newline="\n")
        return list(itertools.islice(lines, HEAD_ROW_COUNT))

    def _find_empty_fields(self) -> set[int]:
        """Return the unnamed fields that are empty in all rows, reading on until each has shown a value."""
        fields = self._layout.find_empty_fields()
        if not fields:
            return fields
        # A separator at the end of every line is common, and can be confirmed without parsing.
        if fields == {len(self._layout.header) - 1}:
            separator = re.escape(self._field_separator.encode())
            other_ending = re.compile(rb"\n(?<!%s\n)(?<!%s\r\n)" % (separator, separator))
            blocks = (block + b"\n"[: block[-1:] != b"\n"] for block, _, _ in self._read_data_blocks())
            if not any(map(other_ending.search, blocks)):
                return fields
        for grid, _, _ in self._read_grids({}, RowFilter(self._layout, self._name, []), []):
            fields = {field for field in fields if find_empty_cells(grid.to_series(field)).all()}
            if not fields:
                break
        return fields

    def _validate_single_column(self, rows: Sequence[Row]) -> None:
        [name] = self._layout.header
        if re.search(r"\S[\t;|]\S", name):
            raise ValueError(
                f"{self._name}: the lines differ in their number of fields, so the separator is ambiguous. "
                "Pass separator= to specify it."
            )
        if all(len(" ".join(row).split()) == len(name.split()) > 1 for row in rows[:10]):
            self.notes.append(f"{self._name} was read as one column; separator='space' would split it.")

    def _detect_numeric_fields(self, rows: Sequence[Row]) -> None:
        """Set the dtypes that Polars is asked to parse, and the null tokens among those numbers."""
        columns = list(zip(*rows[: max(8, 4000 // len(self._layout.header))], strict=True))
        dtypes = map(select_reader_dtype, columns)
        self._dtypes = {field: dtype for field, dtype in enumerate(dtypes) if dtype}
        self.null_tokens = {
            cell for field in self._dtypes for cell in NULL_TOKENS & {*columns[field]} if cell
        }

    def _read_grids(
        self, dtypes: NumericDtypes, row_filter: RowFilter, notes: list[str]
    ) -> Iterator[tuple[pl.DataFrame, float, bool]]:
        """Yield all fields of each block, the proportion of the file read, and whether it is the last."""
        null_token = min(self.null_tokens, default=None)
        parser = BlockParser(self._field_separator, self._layout.header, dtypes, null_token)
        try:
            for block, progress, is_last in self._read_data_blocks():
                if is_last:
                    block = self._remove_footer(block, row_filter)
                yield parser.parse_block(block, self._text.decode_block), progress, is_last
            if note := parser.finish_pass():
                notes.append(f"{self._name}: {note}")
        except MalformedLineError as error:
            earlier_blocks = itertools.islice(self._read_data_blocks(), error.block_index)
            earlier_line_count = sum(count_character(block, "\n") for block, _, _ in earlier_blocks)
            line_number = self._skipped_line_count + earlier_line_count + error.line_number
            raise ValueError(f"{self._name}, line {line_number:,} {error}") from None

    def _read_data_blocks(self) -> Iterator[tuple[bytes, float, bool]]:
        """Yield the lines below the header in blocks that end outside quotes, as in `_read_grids`."""
        pending, lines_to_skip = b"", self._skipped_line_count
        for block, progress in self._text.read_blocks(table.CHUNK_BYTES):
            start = 0
            while lines_to_skip and start < len(block):
                start, lines_to_skip = block.find(b"\n", start) + 1 or len(block), lines_to_skip - 1
            # A short last block is joined to the previous one, so that a footer is not split.
            is_short = len(block) < table.CHUNK_BYTES / 4
            # An unmatched quote is never closed, so the length of a quoted field is bounded.
            is_in_quotes = (
                b'"' in pending and count_character(pending, '"') % 2 and len(pending) < _MAX_FIELD_BYTES
            )
            if pending and not is_short and not is_in_quotes:
                yield pending, progress, False
                pending = b""
            pending += block[start:]
        yield pending, 1.0, True

    def _remove_footer(self, block: bytes, row_filter: RowFilter) -> bytes:
        start = max(0, len(block) - _SAMPLE_BYTES)
        tail = block[start:].rstrip(b"\r\n \x1a")
        end = start + len(tail)
        records, rows = _parse_last_records(tail, self._field_separator)
        if row_count := row_filter.count_footer_rows(rows):
            return block[: end - len(b"\n".join(records[-row_count:]))]
        return block if block[end:] in (b"", b"\n", b"\r\n") else block[:end] + b"\n"


def _parse_last_records(text: bytes, separator: str) -> tuple[list[bytes], list[Row]]:
    """Return the bytes and the fields of up to `TAIL_ROW_COUNT` records at the end of `text`."""
    lines = text.split(b"\n")[-HEAD_ROW_COUNT:]
    records: list[bytes] = []
    rows: list[Row] = []
    while lines and len(rows) < TAIL_ROW_COUNT:
        record = lines.pop()
        # A quoted field may span lines.
        while lines and record.count(b'"') % 2:
            record = lines.pop() + b"\n" + record
        parsed = list(create_row_reader(record.decode(errors="replace").split("\n"), separator))
        if len(parsed) > 1 or record.count(b'"') % 2:
            break
        records.insert(0, record)
        rows.insert(0, parsed[0])
    return records, rows


def _detect_separator(lines: Sequence[str], file: SourceFile) -> str:
    text = _IGNORED_BY_SNIFFER.sub("", "".join(lines))
    # The sniffer takes milliseconds, and is not needed if one candidate occurs, equally often in each line.
    candidates = [separator for separator in _SEPARATORS if separator in text]
    if (
        len(candidates)
        == len({line.count(candidates[0]) for line in text.split("\n") if line and candidates})
        == 1
    ):
        return candidates[0]
    sniffer = csv.Sniffer()
    # With values such as 1,5 the commas are as regular as the separator, so a comma loses a tie.
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(text, _SEPARATORS).delimiter
    except csv.Error:
        return "\t" if get_format_suffix(file.path) in (".tsv", ".tab") else ","
