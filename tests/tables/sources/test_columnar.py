"""Parquet and Arrow types and encodings that Polars does not read as their writers intend."""

import datetime
import decimal
import functools
import threading
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from howfar.tables.sources.opening import open_table
from tests.tables.sources.helpers import assert_same_table, read_columns, write_to_bytes

FREQUENCIES = ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms"]
PANDAS_COLUMNS = {
    **{
        f"period {frequency}": pd.period_range("1969-12-25", periods=4, freq=frequency).insert(1, pd.NaT)
        for frequency in FREQUENCIES
    },
    "integer intervals": pd.interval_range(0, 5),
    "float intervals": pd.interval_range(0, 1, 4, closed="left").insert(1, np.nan),
    "time intervals": pd.interval_range(pd.Timestamp("2024-01-01"), periods=5, closed="both"),
    "UUID": [uuid.UUID(int=1), None, *(uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "abc")],
    "float16": np.float16([0.1, 0.7, 1000.5, np.nan, -3.3]),
    "UTC offset": pd.date_range("2024-01-01T00:00+05:30", periods=5),
}


def write_parquet(table, **options):
    return write_to_bytes(functools.partial(pq.write_table, table), **options)


def write_ipc(table, open_writer):
    sink = pa.BufferOutputStream()
    with open_writer(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return sink.getvalue().to_pybytes()


def create_sources(table, save):
    """Return an Arrow table in memory, as a stream, and in each file format."""
    return [
        table,
        table.to_reader(),
        save(write_parquet(table), "a.parquet"),
        save(write_ipc(table, pa.ipc.new_file), "a.arrow"),
        save(write_ipc(table, pa.ipc.new_stream), "a.arrows"),
    ]


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_pandas_column_equals_its_csv_in_every_format(name, save, capfd):
    frame = pd.DataFrame({"x": PANDAS_COLUMNS[name], "y": 1})
    csv_path = save(frame.to_csv(index=False))
    for source in [frame, *create_sources(pa.Table.from_pandas(frame), save)]:
        assert_same_table(source, csv_path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("frequency", ["Q", "M", "W", "D"])
def test_periods_are_typed_as_their_start_times(frequency):
    periods = pd.period_range("2023-11-15", periods=6, freq=frequency)
    assert_same_table(pd.DataFrame({"x": periods}), pd.DataFrame({"x": periods.to_timestamp()}))


def test_decimal256_equals_its_csv_in_every_format(save, capfd):
    expected = [0.3, 1.5, 19.99]
    fractions = pa.array([decimal.Decimal(str(value)) for value in expected], pa.decimal256(76, 38))
    table = pa.table({"x": fractions, "user": pa.StructArray.from_arrays([fractions], ["y"])})
    for source in create_sources(table, save):
        assert read_columns(source)[0] == {"x": expected, "user.y": expected}
    assert capfd.readouterr().err == ""


def test_binary_text_of_16_bytes_is_not_a_uuid():
    assert read_columns(pa.table({"x": ["Zürich Hauptbhf".encode()]}))[0] == {"x": ["Zürich Hauptbhf"]}


def test_int96_dates_outside_nanosecond_range_are_exact(save):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 31), datetime.datetime(1600, 1, 1)]
    table = pa.table({"day": days, "order": [{"day": day} for day in days]})
    path = save(write_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False), "a.parquet")
    assert_same_table(path, {"day": days, "order.day": days})


def test_multiindex_columns_and_unnamed_index_match_their_frame(save):
    columns = pd.MultiIndex.from_tuples([("price", "min"), ("price", "max"), ("year's", "")])
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6], [7, 8, 9]], columns=columns, index=[7, 3, 4])
    for source in create_sources(pa.Table.from_pandas(frame), save):
        assert_same_table(source, frame)
    assert "'__index_level_0__'" in read_columns(pa.Table.from_pandas(frame))[1]


@pytest.mark.parametrize("values", [[1.5] * 4, pd.date_range("2024-01-01T00:00+05:30", periods=4)])
def test_named_range_index_is_restored_from_parquet_metadata(values, save, streaming):
    streaming(1)
    frame = pd.DataFrame({"x": values}, index=pd.RangeIndex(10, 18, 2, name="step"))
    assert read_columns(save(frame.to_parquet(), "a.parquet"))[0]["step"] == [10, 12, 14, 16]


def create_byte_stream_split_file():
    table = pa.table({"x": [decimal.Decimal("1.5"), decimal.Decimal("2.5")]})
    return write_parquet(table, use_dictionary=False, use_byte_stream_split=True)


def patch_footer(content, old, new):
    """Replace the first occurrence of `old` in the Thrift footer with as many bytes."""
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    assert old in content[start:] and len(old) == len(new)
    return content[:start] + content[start:].replace(old, new, 1)


def test_encoding_unsupported_by_polars_is_read(save):
    assert read_columns(save(create_byte_stream_split_file(), "a.parquet"))[0] == {"x": [1.5, 2.5]}


def test_footer_with_row_count_of_zero_is_read(save):
    content = patch_footer(write_parquet(pa.table({"x": [1, 2, 3]})), b"\x16\x06\x19", b"\x16\x00\x19")
    assert pq.read_metadata(pa.BufferReader(content)).num_rows == 0
    assert read_columns(save(content, "a.parquet"))[0] == {"x": [1, 2, 3]}


def test_footer_with_row_count_of_zero_without_pyarrow_names_the_cause(save, monkeypatch):
    table = pa.table({"x": [1, 2, 3]})
    content = patch_footer(write_parquet(table), b"\x16\x06\x19", b"\x16\x00\x19")
    path, empty_path = save(content, "a.parquet"), save(write_parquet(table[:0]), "b.parquet")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"states 0 rows, but the file contains data.*pyarrow"):
        open_table(path)
    with pytest.raises(ValueError, match="no rows"):
        open_table(empty_path).load_chunks([0])


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
def test_file_whose_footer_understates_the_row_count_loses_no_rows(save, streaming, chunk_bytes):
    streaming(chunk_bytes)
    columns = {"x": [index / 4 for index in range(60)]}
    content = patch_footer(write_parquet(pa.table(columns)), b"\x16\x78\x19", b"\x16\x32\x19")
    assert pq.read_metadata(pa.BufferReader(content)).num_rows == 25
    assert read_columns(save(content, "a.parquet"))[0] == columns


def test_unknown_logical_type_is_read(save):
    # The member 1 (STRING) of the union LogicalType becomes 9, which is not defined.
    content = write_parquet(pa.table({"x": ["a", "b"]}), store_schema=False)
    content = patch_footer(content, b"\x4c\x1c\x00", b"\x4c\x9c\x00")
    assert read_columns(save(content, "a.parquet"))[0] == {"x": ["a", "b"]}


def test_fallback_to_pyarrow_resumes_after_rows_already_read(save, streaming):
    streaming(1)
    [part] = open_table(save(write_parquet(pa.table({"x": range(7)})), "a.parquet")).parts
    read_slices = part._read_slices

    def fail_after_first_slice(*args):
        yield next(read_slices(*args))
        raise pl.exceptions.ComputeError("unsupported page")

    part._read_slices = fail_after_first_slice
    assert pl.concat(chunk for chunk, _ in part.read_chunks([0], ()))["0"].to_list() == list(range(7))


def test_unsupported_encoding_without_pyarrow_names_the_cause(save, monkeypatch):
    path = save(create_byte_stream_split_file(), "a.parquet")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"Polars cannot decode a.parquet: .*ByteStreamSplit.*pyarrow"):
        open_table(path).load_chunks([0])


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="requires Linux")
@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc"])
def test_file_is_not_memory_mapped(writer, save):
    """Truncating a mapped file would end the process with SIGBUS."""
    frame = pl.DataFrame(np.random.default_rng(0).random((200_000, 4)))
    path = save(write_to_bytes(getattr(frame, writer)), "unmapped")
    thread = threading.Thread(target=lambda: chunks.extend(open_table(path).load_chunks(range(4))))
    chunks, is_mapped = [], False
    thread.start()
    while thread.is_alive():
        is_mapped |= str(path) in Path("/proc/self/maps").read_text()
    assert sum(map(len, chunks)) == 200_000
    assert not is_mapped
