"""Compute the `TypeStatistics` of each column of a chunk."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.dtypes import convert_duration_to_seconds, format_as_text
from howfar.containers.hashing import hash_values
from howfar.containers.value_counts import count_values
from howfar.tables.schema.kernels.precision import MIN_SAMPLED_INTEGER
from howfar.tables.schema.statistics import (
    MAX_CATEGORY_COUNT,
    MAX_EXAMPLE_COUNT,
    DistinctSketch,
    TypeStatistics,
    ValueRange,
)
from howfar.tables.schema.vector_plans import summarize_vectors
from howfar.tables.sources.parsing import dates, number_lists, numbers
from howfar.tables.sources.parsing.fast_path import (
    MAX_VERSION_COUNT,
    ParsedColumn,
    may_be_versions,
    parse_standard_formats,
)
from howfar.tables.sources.parsing.strings import NULL_TOKENS, normalize_strings
from howfar.tables.sources.parsing.vectors import may_hold_vectors, parse_vectors

TableStatistics = dict[str, TypeStatistics]

# Scripts that put no spaces between words.
_UNSPACED_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}"
_MIN_PIECE_ROW_COUNT = 10_000
_DECIMALS_OF_TIME_UNIT = {"ms": 3, "us": 6, "ns": 9}
_FLAG_OF_DTYPE = {
    pl.Float16: "float16",
    pl.Float32: "float32",
    pl.Categorical: "categorical",
    pl.Enum: "categorical",
}


def merge_type_statistics(first: TableStatistics, second: TableStatistics) -> TableStatistics:
    """Merge the statistics of two chunks."""
    return {name: statistics | second[name] for name, statistics in first.items()}


def collect_type_statistics(chunk: pl.DataFrame) -> tuple[TableStatistics, dict[str, pl.Series]]:
    """Return the statistics of each column, and the column itself, parsed if the fast path covers it."""
    statistics, columns, unparsed = {}, {}, []
    for column in chunk:
        name, dtype_flag = column.name, _FLAG_OF_DTYPE.get(column.dtype.base_type())
        columns[name] = column = column.cast(pl.String) if dtype_flag == "categorical" else column
        if may_hold_vectors(column):
            vectors = parse_vectors(column)
            statistics[name] = summarize_vectors(vectors)
            statistics[name].version_texts = None
            if vectors.null_count() == column.null_count():
                columns[name] = vectors
            else:
                unparsed.append(column.filter(vectors.is_null()))
            continue
        parsed = parse_standard_formats(column)
        statistics[name] = _summarize_parsed_column(parsed) if parsed else TypeStatistics()
        if dtype_flag:
            statistics[name].flags.add(dtype_flag)
        if parsed is None:
            unparsed.append(column)
        elif parsed.remaining_rows.is_empty():
            columns[name] = parsed.values
        else:
            unparsed.append(column.gather(parsed.remaining_rows))
        statistics[name].version_texts = (
            frozenset() if columns[name].dtype.is_integer() else _find_version_texts(column)
        )
    for name, text_statistics in collect_text_statistics(unparsed).items():
        statistics[name] = text_statistics | statistics[name]
    for column_statistics in statistics.values():
        column_statistics.row_count = chunk.height
    return statistics, columns


def _summarize_parsed_column(parsed: ParsedColumn) -> TypeStatistics:
    statistics, values = TypeStatistics(null_tokens=set(parsed.null_tokens)), parsed.values
    if not (value_count := len(values) - values.null_count()):
        return statistics
    statistics.format_counts[parsed.format] = value_count
    statistics.flags.add("parsed")
    if isinstance(values.dtype, pl.Datetime):
        statistics.flags.add("zoned" if values.dtype.time_zone else "unzoned")
        _add_time_range(statistics, values)
    else:
        values = convert_duration_to_seconds(values)
        statistics.ranges = dict.fromkeys(".,", _compute_range(values))
        _flag_non_dates(statistics, values)
    return statistics


def _compute_range(values: pl.Series) -> ValueRange:
    low: Any = values.min()
    high: Any = values.max()
    is_integer = values.dtype.is_integer()
    if is_integer and max(-low, high) < MIN_SAMPLED_INTEGER:
        return ValueRange(low, high)
    floats = values if values.dtype == pl.Float64 else values.cast(pl.Float64)
    is_integer = is_integer or (low.is_integer() and high.is_integer() and (floats == floats.floor()).all())
    # Piece by piece, NumPy reads Polars' memory without a copy.
    pieces = floats.get_chunks() if 1 < floats.n_chunks() < len(floats) / _MIN_PIECE_ROW_COUNT else [floats]
    return ValueRange.from_values(low, high, is_integer, (piece.to_numpy() for piece in pieces))


def _flag_non_dates(statistics: TypeStatistics, values: pl.Series) -> None:
    """Set the flag non_date unless all numbers are dates such as 20240131."""
    value_range = statistics.get_range()
    encoding = next((one for one in dates.COMPACT_TIMES if one.low <= value_range.low <= one.high), None)
    if not (encoding and value_range.is_integer) or any(
        encoding.decode_times(probe.drop_nulls().unique(), "us").has_nulls()
        for probe in (values[:64], values)
    ):
        statistics.flags.add("non_date")


def _add_time_range(statistics: TypeStatistics, times: pl.Series) -> None:
    assert isinstance(times.dtype, pl.Datetime)
    ticks, decimals = (
        times.drop_nulls().to_physical().to_numpy(),
        _DECIMALS_OF_TIME_UNIT[times.dtype.time_unit],
    )
    statistics.ranges["dates"] = ValueRange(int(ticks.min()) / 10**decimals, int(ticks.max()) / 10**decimals)
    for candidate in range(0, decimals, 3):
        step = 10 ** (decimals - candidate)
        # The first rows usually decide. NumPy vectorizes the division by a scalar, but not the remainder.
        if all((rows // step * step == rows).all() for rows in (ticks[:64], ticks)):
            decimals = candidate
            break
    statistics.second_decimals = decimals


def _find_version_texts(column: pl.Series) -> frozenset[str] | None:
    if column.dtype != pl.String:
        return frozenset() if column.dtype == pl.Null else None
    if not may_be_versions(set(filter(None, column.head(2 * MAX_VERSION_COUNT).to_list()))):
        return None
    texts = column.unique().drop_nulls().head(2 * len(NULL_TOKENS)).to_list()
    return (
        frozenset(text for text in texts if "." in text.strip(".")) - NULL_TOKENS
        if may_be_versions(texts)
        else None
    )


def collect_text_statistics(columns: Iterable[pl.Series]) -> TableStatistics:
    """Return the statistics of `columns` as text.

    The distinct values of all columns go through each pattern together, which keeps a wide table fast.
    """
    columns = [format_as_text(column).alias(column.name) for column in columns]
    if not columns:
        return {}
    statistics = [TypeStatistics(len(column)) for column in columns]
    value_counts = [count_values(column.alias("raw")) for column in columns]
    indices = np.repeat(np.arange(len(columns)), list(map(len, value_counts)))
    texts = pl.concat(value_counts).with_columns(pl.col("count").cast(pl.Int64), column=indices)
    if texts["raw"].has_nulls():
        texts = texts.drop_nulls("raw")
    texts = texts.with_columns(text=normalize_strings(texts["raw"]))
    for index in texts["column"].filter(texts["text"] != texts["raw"]).unique():
        statistics[index].flags.add("unnormalized")
    texts, is_null = texts.drop("raw"), texts["text"].is_in(sorted(NULL_TOKENS))
    # Each Polars query has a fixed cost that is noticeable on a small table.
    if is_null.any():
        for index, token in texts.filter(is_null).select("column", "text").iter_rows():
            statistics[index].null_tokens.add(token)
        texts = texts.filter(~is_null)
    _add_text_counts(statistics, texts)
    _add_formats(statistics, texts)
    return {column.name: own for column, own in zip(columns, statistics, strict=True)}


def _iterate_column_slices(
    statistics: Sequence[TypeStatistics], texts: pl.DataFrame
) -> Iterator[tuple[TypeStatistics, slice]]:
    """Yield the statistics of each column that has rows in `texts`, which is sorted by column."""
    bounds = np.searchsorted(texts["column"].to_numpy(), np.arange(len(statistics) + 1)).tolist()
    for index, column in enumerate(statistics):
        if bounds[index] < bounds[index + 1]:
            yield column, slice(bounds[index], bounds[index + 1])


def _add_text_counts(statistics: Sequence[TypeStatistics], texts: pl.DataFrame) -> None:
    text, counts = texts["text"], texts["count"].to_numpy()
    hashes = hash_values(text)
    word_breaks = np.zeros(len(text), np.int64)
    shapes = {shape: np.zeros(len(text), bool) for shape in ("multiword", "number_list", "decimal")}
    # Most columns hold single words or codes, which one pattern rules out.
    if len(indices := text.str.contains(r"[^0-9A-Za-z_-]").arg_true().to_numpy()):
        phrases = text.gather(indices)
        word_breaks[indices] = phrases.str.count_matches(" ", literal=True).to_numpy()
        if (phrases.str.len_bytes() != phrases.str.len_chars()).any():
            word_breaks[indices] += phrases.str.count_matches(_UNSPACED_WORD).to_numpy()
        shapes["multiword"] = word_breaks > 0
        shapes["number_list"][indices] = number_lists.is_number_list(phrases).to_numpy()
        if len(indices := indices[word_breaks[indices] == 0]):
            shapes["decimal"][indices] = number_lists.has_decimal_number(text.gather(indices)).to_numpy()
    for column, rows in _iterate_column_slices(statistics, texts):
        column.sketch = DistinctSketch.from_hashes(hashes[rows])
        column.shape_counts.update(
            {shape: int(counts[rows][mask[rows]].sum()) for shape, mask in shapes.items()}
        )
        column.word_count = int(counts[rows] @ (word_breaks[rows] + 1))
        column.text_counts = None
        if column.sketch.distinct_count <= MAX_CATEGORY_COUNT:
            column.text_counts = _sum_by_text(text[rows].to_list(), counts[rows].tolist())


def _sum_by_text(texts: list[str], counts: list[int]) -> Counter[str]:
    totals = Counter(dict(zip(texts, counts, strict=True)))
    # Normalization may have made some texts equal.
    if len(totals) < len(texts):
        totals.clear()
        for text, count in zip(texts, counts, strict=True):
            totals[text] += count
    return totals


def _add_formats(statistics: Sequence[TypeStatistics], texts: pl.DataFrame) -> None:
    for parser, add_details in ((numbers, _add_number_details), (dates, _add_date_details)):
        is_candidate = texts["text"].str.contains(parser.CANDIDATE_PATTERN)
        if is_candidate.any():
            candidates = texts.filter(is_candidate)
            fields = candidates.hstack(parser.extract_fields(candidates["text"]))
            texts = pl.concat([texts.filter(~is_candidate), candidates.filter(fields["format"].is_null())])
            fields = fields.drop_nulls("format").sort("column")
            _add_format_counts(statistics, fields)
            add_details(statistics, fields)
    _add_format_counts(statistics, texts.with_columns(format=pl.lit("string")))


def _add_format_counts(statistics: Sequence[TypeStatistics], fields: pl.DataFrame) -> None:
    # Normalization may have made a few texts equal.
    examples = pl.col("text").bottom_k(4 * MAX_EXAMPLE_COUNT)
    for index, name, count, texts in (
        fields.group_by("column", "format").agg(pl.sum("count"), examples).iter_rows()
    ):
        statistics[index].format_counts[name] = count
        statistics[index].examples[name] = sorted(set(texts))[:MAX_EXAMPLE_COUNT]


def _add_number_details(statistics: Sequence[TypeStatistics], fields: pl.DataFrame) -> None:
    units = fields.drop_nulls("unit").group_by("column", "unit").agg(pl.sum("count"))
    for index, unit, count in units.iter_rows():
        statistics[index].unit_counts[unit] = count
    for mark in ".,":
        floats = numbers.compute_values(fields, mark, pl.Float64())
        for column, rows in _iterate_column_slices(statistics, fields):
            value_range = _compute_range(floats[rows])
            if value_range.is_integer and 2**53 <= max(-value_range.low, value_range.high) < 2**126:
                # As floats, 2**63 - 1 and 2**64 - 1 would exceed their dtypes.
                value_range = _compute_range(numbers.compute_values(fields[rows], mark, pl.Int128()))
            column.ranges[mark] = value_range
            if mark == ".":
                _flag_non_dates(column, floats[rows])


def _add_date_details(statistics: Sequence[TypeStatistics], fields: pl.DataFrame) -> None:
    times = dates.compute_values(fields, "dmy", "us")
    for column, rows in _iterate_column_slices(statistics, fields):
        _add_time_range(column, times[rows])
    flags = fields.group_by("column").agg(
        pl.max("fraction_digits"), pl.any("zoned", "dotted", "short_year"), unzoned=~pl.all("zoned")
    )
    for row in flags.iter_rows(named=True):
        column = statistics[row.pop("column")]
        column.second_decimals = 3 * math.ceil((row.pop("fraction_digits") or 0) / 3)
        column.flags |= {flag for flag, is_set in row.items() if is_set}
