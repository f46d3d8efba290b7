"""Parsing of blocks of delimited lines into fields.

Polars parses a well-formed block. The `csv` module parses any other, or locates the malformed line.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howfar.render.messages import format_count
from howfar.tables.sources.kernels.leading_zeros import has_leading_zero

NumericDtypes = Mapping[int, type[pl.DataType]]
"""The dtype of each field that appears to contain only numbers, by field index."""

_RECHUNK_THRESHOLD_ROW_COUNT = 30_000
_DEFAULT_NULL_TOKEN = "NA"
_TRUNCATED_QUOTE = re.compile(rb'"[^"\n]')
_BLANK_LINES = re.compile(rb"\n[ \r\n]*\n")


class MalformedLineError(Exception):
    """A syntax error. `line_number` counts from 1 at the start of the block `block_index`."""

    def __init__(self, problem: str, block_index: int, line_number: int) -> None:
        super().__init__(problem)
        self.block_index, self.line_number = block_index, line_number


def create_row_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """Return a `csv.reader` of `lines`."""
    # `csv` rejects a carriage return within a line.
    cleaned_lines = (line.replace("\r", "") for line in lines)
    return csv.reader(cleaned_lines, delimiter=separator, skipinitialspace=True, strict=strict)


def count_character(block: bytes, character: str) -> int:
    """Count an ASCII `character`, five times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


class BlockParser:
    """The state of one pass over a file. Fields are text, or have `numeric_dtypes` if the block allows it."""

    def __init__(
        self, separator: str, header: Sequence[str], numeric_dtypes: NumericDtypes, null_token: str | None
    ) -> None:
        self._separator, self._header, self._field_count = separator, header, len(header)
        self._numeric_dtypes, self._null_token = numeric_dtypes, null_token
        self._block_index = -1
        self._short_row_count = 0
        self._short_row_error: MalformedLineError | None = None

    def parse_block(self, block: bytes, decode_block: Callable[[bytes], str]) -> pl.DataFrame:
        """Return the rows of the next block, with columns named by field index."""
        self._block_index += 1
        chunk = self._parse_with_polars(block)
        if chunk is None and self._field_count > 1:
            without_blank_lines = _BLANK_LINES.sub(b"\n", block)
            if len(without_blank_lines) < len(block):
                chunk = self._parse_with_polars(without_blank_lines)
        return self._parse_with_csv(decode_block(block)) if chunk is None else chunk

    def finish_pass(self) -> str | None:
        """Return a note on short rows. Some writers omit trailing empty fields, but never in just one row."""
        if self._short_row_error and self._short_row_count == 1:
            raise self._short_row_error
        if self._short_row_error:
            return f"{self._short_row_count:,} rows end early, and their last fields count as missing."
        return None

    def _parse_with_polars(self, block: bytes) -> pl.DataFrame | None:
        # Polars decompresses a block that starts like a zlib stream, as "x^2" does. It also keeps the
        # quotes of a field that starts with a space.
        if block.startswith((b"x^", b"x\x01")) or f'{self._separator} "'.encode() in block[: 1 << 16]:
            return None
        # It reads a field that is truncated one character after its opening quote as null.
        if _TRUNCATED_QUOTE.fullmatch(block[-2:]):
            return None
        for dtypes in self._iterate_candidate_dtypes(block):
            chunk = self._read_block(block, dtypes)
            # Looking for a null token slows Polars by a tenth, so it starts once a block needs it.
            if chunk is None and dtypes and self._null_token is None:
                self._null_token = _DEFAULT_NULL_TOKEN
                chunk = self._read_block(block, dtypes)
            if chunk is None:
                continue
            # Polars gives a long block in pieces, whose overhead would dominate later steps.
            chunk = chunk.rechunk() if chunk.height >= _RECHUNK_THRESHOLD_ROW_COUNT else chunk
            return None if self._has_short_rows(block, chunk) else chunk
        return None

    def _read_block(self, block: bytes, dtypes: NumericDtypes) -> pl.DataFrame | None:
        schema = {str(field): dtypes.get(field, pl.String) for field in range(self._field_count)}
        null_values = (
            dict.fromkeys(map(str, dtypes), self._null_token) if self._null_token and dtypes else None
        )
        try:
            return pl.read_csv(
                block, has_header=False, separator=self._separator, schema=schema, null_values=null_values
            )
        except pl.exceptions.PolarsError:
            return None

    def _iterate_candidate_dtypes(self, block: bytes) -> Iterator[NumericDtypes]:
        """Yield all numeric fields, then only the float fields, then none."""
        float_dtypes = {field: dtype for field, dtype in self._numeric_dtypes.items() if dtype is pl.Float64}
        if len(float_dtypes) < len(self._numeric_dtypes):
            if not has_leading_zero(block, ord(self._separator)):
                yield self._numeric_dtypes
            # Integer parsing failed for this block, so it would probably fail for the next one.
            self._numeric_dtypes = float_dtypes
        if float_dtypes:
            yield float_dtypes
        yield {}

    def _has_short_rows(self, block: bytes, chunk: pl.DataFrame) -> bool:
        """Detect rows with too few fields, which Polars silently pads with nulls."""
        if self._field_count == 1 or not chunk.to_series(-1).has_nulls():
            return False
        separator_count = count_character(block, self._separator)
        if b'"' in block and pl.String in chunk.dtypes:
            quoted_counts = pl.col(pl.String).str.count_matches(self._separator, literal=True).sum()
            separator_count -= sum(chunk.select(quoted_counts).row(0))
        return separator_count != chunk.height * (self._field_count - 1)

    def _parse_with_csv(self, text: str) -> pl.DataFrame:
        lines = list(io.StringIO(text, newline="\n"))
        reader, rows, end = create_row_reader(lines, self._separator), [], 0
        for row in reader:
            start, end = end, reader.line_num
            if end > start + 1 or end == len(lines):
                self._validate_quotes(lines[start:end], start + 1)
            if len(row) != self._field_count:
                if self._field_count > 1 and not any(map(str.strip, row)):
                    continue
                self._validate_length(row, start + 1, is_unterminated=end == len(lines) and text[-1] != "\n")
                row = (row + [""] * self._field_count)[: self._field_count]
            rows.append(row)
        schema = {str(field): pl.String for field in range(self._field_count)}
        return pl.DataFrame(rows, schema=schema, orient="row").select(pl.all().replace("", None))

    def _validate_quotes(self, lines: Sequence[str], line_number: int) -> None:
        """Reject an unmatched quote, which would merge all rows up to the next quote into one field."""
        try:
            next(create_row_reader(lines, self._separator, strict=True))
        except csv.Error as error:
            if len(lines) > 1 or "end of data" in str(error):
                problem = "opens a quote that is never closed. The file is truncated, or has an extra quote."
                raise MalformedLineError(problem, self._block_index, line_number) from None

    def _validate_length(self, row: Sequence[str], line_number: int, is_unterminated: bool) -> None:
        def create_error(advice: str) -> MalformedLineError:
            problem = f"has {format_count(len(row), 'field')} where the header has {self._field_count}."
            return MalformedLineError(f"{problem} {advice}", self._block_index, line_number)

        error = create_error("Correct that line, or pass separator= or header= if either was misdetected.")
        if any(map(str.strip, row[self._field_count :])):
            raise error
        if row and any(self._header[len(row) :]):
            if is_unterminated:
                raise create_error("The file appears to be truncated. Copy it again.")
            # A row with under half of the fields is a subtitle, or part of a value with a line break.
            if 2 * len(row) < self._field_count:
                raise error
            self._short_row_count += 1
            self._short_row_error = error
