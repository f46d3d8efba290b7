"""JSON Lines files, and JSON arrays of records."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import polars as pl

from howfar.containers.column_names import make_unique_names
from howfar.containers.dtypes import flatten_structs, normalize_dtypes
from howfar.containers.polars_conversion import MAX_SPARSE_KEY_COUNT, format_value, validate_key_count
from howfar.render.messages import get_first_line
from howfar.tables.sources import table
from howfar.tables.sources.formats.block_parser import count_character
from howfar.tables.sources.formats.text_decoding import TextFile
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.source_file import SourceFile

_KEY = re.compile(rb'[{,]\s*"((?:[^"\\\n]|\\.)*+)"\s*:')
_WINDOW_COUNT, _WINDOW_BYTES = 64, 2048
_MAX_CHUNK_CELL_COUNT = 10_000_000


class JsonLinesPart(table.TablePart):
    """A key may first occur on any line, so the constructor reads the complete file."""

    is_text = True

    def __init__(self, file: SourceFile, options: ReadOptions) -> None:
        self._name, self._text = file.name, TextFile(file, options.encoding)
        self._cached_chunks: list[tuple[pl.DataFrame, float]] = []
        has_values: dict[str, bool] = {}
        byte_count = row_count = value_count = 0
        for frame, progress in self._read_frames():
            for column in frame:
                has_values[column.name] = has_values.get(column.name, False) or column.count() > 0
                value_count += column.count()
            row_count += frame.height
            if len(has_values) > frame.width:
                validate_key_count(len(has_values), value_count / max(row_count, 1), file.name)
            byte_count += table.estimate_byte_count(frame)
            self._cached_chunks.append((frame, progress))
            if byte_count > table.MAX_MEMORY_BYTES:
                self._cached_chunks.clear()
        # A nested record that is null throughout one block is flattened in another.
        parent_keys = {key.rpartition(".")[0] for key in has_values}
        self._keys = [key for key in has_values if has_values[key] or key not in parent_keys]
        super().__init__(make_unique_names(self._keys), file.byte_count, self._text.notes)

    def read_chunks(
        self, column_indices: Sequence[int], verbatim_indices: Collection[int]
    ) -> table.ChunkIterator:
        for frame, progress in self._cached_chunks or self._read_frames():
            nulls = pl.repeat(None, frame.height, eager=True)
            columns = {
                str(index): frame.get_column(self._keys[index], default=nulls) for index in column_indices
            }
            yield normalize_dtypes(pl.DataFrame(columns)), progress

    def _read_frames(self) -> table.ChunkIterator:
        blocks, line_number = self._text.read_blocks(table.CHUNK_BYTES), 1
        for block, progress in blocks:
            if line_number == 1 and block.lstrip().startswith(b"["):
                block = self._convert_array_to_lines(block + b"".join(rest for rest, _ in blocks))
            if line_number == 1 and _is_single_document(block) and self._is_complete_file(block):
                raise ValueError(
                    f"{self._name} is one JSON object that contains lists or columns, but a table is one "
                    'record per line or an array of records. With pandas, save it with orient="records".'
                )
            if block.strip():
                for frame in self._parse_block(block, line_number):
                    yield flatten_structs(frame), progress
            line_number += count_character(block, "\n")

    def _is_complete_file(self, first_block: bytes) -> bool:
        blocks = itertools.islice(self._text.read_blocks(table.CHUNK_BYTES), 2)
        return b"".join(block for block, _ in blocks).strip() == first_block.strip()

    def _convert_array_to_lines(self, array: bytes) -> bytes:
        try:
            return "\n".join(map(json.dumps, json.loads(array))).encode()
        except ValueError as error:
            reason = get_first_line(error)
            raise ValueError(f"{self._name} is not one JSON array of records: {reason}.") from None

    def _parse_block(self, block: bytes, first_line_number: int) -> Iterator[pl.DataFrame]:
        """Yield the rows of `block` in frames of at most `_MAX_CHUNK_CELL_COUNT` cells."""
        line_count = count_character(block, "\n") + (not block.endswith(b"\n"))
        keys_per_record = count_character(block, ":") / line_count
        # The time of Polars' schema inference is proportional to line_count * key_count.
        validate_key_count(_estimate_key_count(block), keys_per_record, self._name)
        try:
            schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            schema = None
        key_count = _count_leaves(pl.Struct(schema)) if schema else len(set(_KEY.findall(block)))
        validate_key_count(key_count, keys_per_record, self._name)
        batch_size = max(1, _MAX_CHUNK_CELL_COUNT // max(key_count, 1))
        lines = block.split(b"\n") if line_count > batch_size else [block]
        for start in range(0, len(lines), batch_size):
            batch = b"\n".join(lines[start : start + batch_size])
            try:
                frame = pl.read_ndjson(batch, schema=schema) if schema else None
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
                frame = None
            yield self._parse_as_text(batch, first_line_number + start) if frame is None else frame

    def _parse_as_text(self, block: bytes, first_line_number: int) -> pl.DataFrame:
        """Parse what Polars rejects: NaN, very large integers, and a key with both records and scalars."""
        records = []
        for line_number, line in enumerate(block.split(b"\n"), first_line_number):
            if line.strip():
                try:
                    records.append(dict(_flatten_record(json.loads(line))))
                except (ValueError, AttributeError):
                    raise ValueError(
                        f"{self._name}, line {line_number:,} is not a complete JSON object. "
                        "The file is truncated, or does not have one record per line."
                    ) from None
        keys = dict.fromkeys(key for record in records for key in record)
        validate_key_count(len(keys), sum(map(len, records)) / max(len(records), 1), self._name)
        return pl.DataFrame(
            [pl.Series(key, [record.get(key) for record in records], pl.String) for key in keys]
        )


def _estimate_key_count(block: bytes) -> int:
    """Count the distinct key names: in a sample, or in all of `block` if the limit may be exceeded."""
    stride = max(_WINDOW_BYTES, len(block) // _WINDOW_COUNT)
    starts = range(0, len(block), stride)
    counts = Counter(key for start in starts for key in _KEY.findall(block, start, start + _WINDOW_BYTES))
    # Good-Turing: keys that occur once in the sample indicate keys that it misses.
    unseen_count = list(counts.values()).count(1) * stride / _WINDOW_BYTES
    return len(set(_KEY.findall(block)) if len(counts) + unseen_count > MAX_SPARSE_KEY_COUNT else counts)


def _count_leaves(dtype: Any) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_count_leaves(field.dtype) for field in dtype.fields)
    return _count_leaves(dtype.inner) if isinstance(dtype, pl.List) else 1


def _is_single_document(text: bytes) -> bool:
    """Match documents such as {"x": [1, 2]} and {"data": [...]}, which would be read as one row."""
    try:
        values = json.loads(text).values()
    except (ValueError, AttributeError):
        return False
    has_list = any(isinstance(value, list) for value in values)
    return has_list or all(isinstance(value, dict) for value in values)


def _flatten_record(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, format_value(value)
