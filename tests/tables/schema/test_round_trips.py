"""Storage is not data: a seeded table of every dtype equals its copy in every format, by every writer."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest

import howfar
from tests.tables.sources.helpers import collect_rows, read_typed_tables

ROW_COUNT = 240


def create_table(seed):
    """Return an Arrow table with a column of every dtype, each with some nulls."""
    rng = np.random.default_rng(seed)

    def draw_integers(low, high, dtype=np.int64):
        return rng.integers(low, high, ROW_COUNT, dtype=dtype)

    def draw_items(*items):
        return [items[index] for index in draw_integers(0, len(items))]

    start = 1_700_000_000
    columns = {
        "row_id": pa.array(rng.permutation(ROW_COUNT)),
        "int8": pa.array(draw_integers(-128, 128, np.int8)),
        "uint32": pa.array(draw_integers(0, 2**32, np.uint32)),
        "int64": pa.array(draw_integers(-(2**62), 2**62)),
        "uint64": pa.array(draw_integers(2**63, 2**64 - 1, np.uint64)),
        "float16": pa.array(rng.normal(size=ROW_COUNT).astype(np.float16)),
        "float32": pa.array(rng.normal(size=ROW_COUNT).astype(np.float32)),
        "float64": pa.array(rng.normal(size=ROW_COUNT) * 10.0 ** rng.integers(-2, 7)),
        "thirds": pa.array(draw_integers(0, 9) / 3),
        "price": pa.array(draw_integers(1, 9000) * 0.01),
        "decimal": pa.array([decimal.Decimal(int(cents)) / 100 for cents in draw_integers(-(10**7), 10**7)]),
        "bool": pa.array(draw_items(True, False)),
        "string": pa.array(draw_items("São Paulo", 'say "hi"', "a,b", "two\nlines", "東京")),
        "zip": pa.array(draw_items("00123", "02134", "90210")),
        "dictionary": pa.array(draw_items("low", "mid", "high")).dictionary_encode(),
        "uuid": pa.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(ROW_COUNT)]),
        "date": pa.array(draw_integers(-9000, 20_000, np.int32), pa.date32()),
        "seconds": pa.array(start + draw_integers(0, 10**7), pa.timestamp("s")),
        "microseconds": pa.array(start * 10**6 + draw_integers(0, 10**13), pa.timestamp("us")),
        "nanoseconds": pa.array(start * 10**9 + draw_integers(0, 10**16), pa.timestamp("ns")),
        "zoned": pa.array(start * 1000 + draw_integers(0, 10**10), pa.timestamp("ms", "America/New_York")),
        "time": pa.array(draw_integers(0, 86_400) * 10**6, pa.time64("us")),
        "fine_time": pa.array(draw_integers(0, 86_400 * 10**6), pa.time64("us")),
        "duration": pa.array(draw_integers(-50, 500) * 1800 * 10**9, pa.duration("ns")),
        "fine_duration": pa.array(draw_integers(-(10**14), 10**15), pa.duration("ns")),
        "tags": pa.array(draw_items(["a"], ["a", "b c"], [])),
        "vector": pa.array(rng.normal(size=(ROW_COUNT, 3)).round(4).tolist()),
        "record": pa.array([{"n": int(n), "s": f"s{n}"} for n in draw_integers(0, 4)]),
    }
    indices = np.arange(ROW_COUNT)
    return pa.table(
        {
            name: column.take(pa.array(indices, mask=rng.random(ROW_COUNT) < 0.05))
            for name, column in columns.items()
        }
    )


def convert_to_pandas(table):
    # With nulls, NumPy's dtypes would hold the 64-bit integers as floats.
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)


def write_pandas_json(table, path):
    convert_to_pandas(table).to_json(path, orient="records", lines=True, date_format="iso", date_unit="us")


NESTED = "tags vector record"
# A workbook holds 15 digits, times to about a microsecond, durations to a millisecond, and no zones.
BEYOND_XLSX = f"{NESTED} int64 uint64 zoned nanoseconds fine_time fine_duration"
# For each file: its writer, and the columns that the writer rejects or cannot represent.
WRITERS = {
    "pandas.csv": (lambda table, path: convert_to_pandas(table).to_csv(path, index=False), "record"),
    "pandas15.csv": (
        lambda table, path: convert_to_pandas(table).to_csv(path, float_format="%.15g"),
        "record",
    ),
    "pandas_german.csv": (
        lambda table, path: convert_to_pandas(table).to_csv(path, index=False, sep=";", decimal=","),
        "record",
    ),
    "pandas.jsonl": (write_pandas_json, "decimal"),
    "pandas.parquet": (lambda table, path: convert_to_pandas(table).to_parquet(path), ""),
    "pandas.xlsx": (
        lambda table, path: convert_to_pandas(table).to_excel(path, index=False),
        f"{BEYOND_XLSX} duration",
    ),
    "polars.csv": (
        lambda table, path: pl.from_arrow(table).write_csv(path),
        f"{NESTED} duration fine_duration",
    ),
    "polars.jsonl": (lambda table, path: pl.from_arrow(table).write_ndjson(path), ""),
    "polars.json": (lambda table, path: pl.from_arrow(table).write_json(path), ""),
    "polars.parquet": (lambda table, path: pl.from_arrow(table).write_parquet(path), ""),
    "polars.arrow": (lambda table, path: pl.from_arrow(table).write_ipc(path), ""),
    "polars.xlsx": (lambda table, path: pl.from_arrow(table).write_excel(path), f"{BEYOND_XLSX} duration"),
    "pyarrow.csv": (pyarrow.csv.write_csv, NESTED),
    "pyarrow.parquet": (pyarrow.parquet.write_table, ""),
    "pyarrow.feather": (pyarrow.feather.write_feather, ""),
}


def write_copy(file_name, seed, directory):
    write, unsupported = WRITERS[file_name]
    table = create_table(seed).drop_columns(unsupported.split())
    write(table, str(directory / file_name))
    return table, directory / file_name


def find_unequal_columns(a, b):
    typed = read_typed_tables(a, b)
    assert typed.only_in == ((), ())
    first, second = map(collect_rows, typed.tables)
    return {
        name: next(pair for pair in zip(first[name], second[name], strict=True) if pair[0] != pair[1])
        for name in first.columns
        if not first[name].equals(second[name])
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("file_name", WRITERS)
def test_infer_schema_gives_equal_rows_for_saved_copy(file_name, seed, tmp_path):
    assert find_unequal_columns(*write_copy(file_name, seed, tmp_path)) == {}


@pytest.mark.parametrize("convert", [convert_to_pandas, pl.from_arrow])
def test_infer_schema_gives_equal_rows_for_converted_frame(convert):
    table = create_table(2)
    assert find_unequal_columns(table, convert(table)) == {}


def test_compare_shares_all_rows_of_two_streamed_copies(tmp_path, streaming):
    paths = [write_copy(file_name, 3, tmp_path)[1] for file_name in ("pandas.jsonl", "pandas15.csv")]
    streaming(30_000)
    report = howfar.compare(*paths)
    assert not report.different and report.shared_rows["rows"] == [ROW_COUNT] * 2
    assert {column.hellinger for column in report.columns} <= {0, None}


def test_infer_schema_parses_time_and_its_fractional_seconds_alike():
    times = pl.Series([datetime.time(4, 30), datetime.time(23, 59, 59, 999_999)])
    seconds = times.to_physical().cast(pl.Duration("ns")).dt.total_seconds(fractional=True)
    assert find_unequal_columns({"x": times}, {"x": seconds}) == {}
