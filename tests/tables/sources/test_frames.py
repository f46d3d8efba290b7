import datetime
import decimal
import multiprocessing
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.tables.sources.helpers import (
    create_orders,
    get_contents,
    read_contents_fork_safe,
    read_typed_column,
    read_typed_tables,
)

ORDERS = create_orders()
NOON = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC)


def create_dask_frame(frame, partition_count=3):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame, npartitions=partition_count)


FRAMES = {
    "pandas": ORDERS.to_pandas,
    "pandas, nullable": lambda: ORDERS.to_pandas().convert_dtypes(),
    "pandas on Arrow": lambda: ORDERS.to_pandas(use_pyarrow_extension_array=True),
    "pandas, objects": lambda: ORDERS.to_pandas().astype(object),
    "pandas, text": lambda: ORDERS.to_pandas().astype(str),
    "pandas, categories": lambda: ORDERS.to_pandas().astype(
        dict.fromkeys(["city", "zip", "day"], "category")
    ),
    "pandas with a named index": lambda: ORDERS.to_pandas().set_index(["order_id", "day"]),
    "lazy": ORDERS.lazy,
    "Arrow": ORDERS.to_arrow,
    "Arrow batch": lambda: ORDERS.to_arrow().to_batches()[0],
    "Arrow stream": lambda: ORDERS.to_arrow().to_reader(),
    "columns": lambda: ORDERS.to_dict(as_series=False),
    "records": ORDERS.to_dicts,
    "Dask": lambda: create_dask_frame(ORDERS.to_pandas()),
}


@pytest.mark.parametrize("container", FRAMES)
def test_every_container_reads_as_same_table(container, reads_as_orders):
    assert reads_as_orders(FRAMES[container]())


@pytest.mark.parametrize(
    ("values", "expected_type", "expected"),
    [
        (pd.Series([3, 1, None], dtype="category"), "category", ["3", "1", None]),
        (pd.Series(pd.cut([1, 5], [0, 2, 9])), "category", ["(0, 2]", "(2, 9]"]),
        (pd.Series([None, None], dtype="category"), "category", [None, None]),
        (pl.Series(["b", None], dtype=pl.Enum(["a", "b"])), "category", ["b", None]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), "number", [2**62 + 1, None]),
        (pd.Series([True, None], dtype="boolean"), "category", ["true", None]),
        (pd.Series([0, 0, 2.5], dtype="Sparse[float]"), "number", [0, 0, 2.5]),
        (np.array([1.5, np.nan, np.inf], np.float16), "number", [1.5, None, np.inf]),
        (np.array([1, 2], ">i2"), "number", [1, 2]),
        (np.ma.array([1, 2], mask=[False, True]), "number", [1, None]),
        (np.array([2**64 - 1, 1], np.uint64), "number", [2**64 - 1, 1]),
        ([decimal.Decimal("1.10"), None], "number", [1.1, None]),
        (pl.Series([decimal.Decimal("0.30")]), "number", [0.3]),
        (pd.Series(pd.to_timedelta(["90s", None])), "number", [90, None]),
        ([datetime.time(1, 0, 30)], "number", [3630]),
        (pd.Series([NOON]).dt.tz_convert("Asia/Tokyo"), "datetime", [NOON]),
        ([NOON.astimezone(datetime.timezone(datetime.timedelta(hours=-5))), None], "datetime", [NOON, None]),
        (pd.Series(pd.period_range("2024-01-31 12:00", periods=1, freq="h")), "datetime", [NOON]),
        (np.array(["2024-01-31T12", "NaT"], "M8[h]"), "datetime", [NOON, None]),
        (pd.Series([1, "2", 2.5, None, pd.NA, np.nan]), "number", [1, 2, 2.5, None, None, None]),
        (pd.Series(["a", 1, True, b"b"]), "category", ["a", "1", "true", "b"]),
        ([uuid.UUID(int=1)], "category", ["00000000-0000-0000-0000-000000000001"]),
        (pd.Series([[1, 2], None, np.array([3])]), "category", ["[1,2]", None, "[3]"]),
        (pl.Series([[1, 2], None]), "category", ["[1,2]", None]),
        (pl.Series([[{"a": "é"}], []]), "category", ['[{"a":"é"}]', "[]"]),
        (pl.Series(np.array([[0.5, 1]])), "category", ["[0.5,1.0]"]),
        (pa.array([b"\xff"]), "category", ["\\xff"]),
        (pa.array(["a", None]).dictionary_encode(), "category", ["a", None]),
        (np.array([1 + 2j]), "category", ["(1+2j)"]),
    ],
)
def test_dtype_is_converted_to_expected_values(values, expected_type, expected):
    assert read_typed_column(values)[:2] == (expected_type, [expected])


def test_float32_equals_its_float64_source():
    _, (singles, doubles), _ = read_typed_column(np.float32([0.1, 0.7]), [0.1, 0.7])
    assert singles == doubles


def test_struct_fields_become_columns():
    records = [{"age": 30, "home": {"town": "Rome"}}, None]
    for frame in (pl.DataFrame({"user": records}), pd.DataFrame({"user": records})):
        expected = {"user.age": [30, None], "user.home.town": ["Rome", None]}
        assert read_typed_tables(frame).tables[0].frame.to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([0, 1], ["0", "1"]),
        (["x", "x"], ["x", "x (2)"]),
        (pd.MultiIndex.from_tuples([("a", "min"), ("b", "")]), ["a.min", "b"]),
        (["*", "^a.*$"], ["*", "^a.*$"]),
    ],
)
def test_labels_become_unique_names(labels, names):
    [table] = read_typed_tables(pd.DataFrame([[1, "a"]], columns=labels)).tables
    assert table.frame.to_dicts() == [dict(zip(names, [1, "a"], strict=True))]


def test_reading_does_not_modify_frame():
    frame = pl.DataFrame({"x": [" a", "NA", "-9"], "y": [1.5, float("nan"), -9], "z": ["1", "2", "1,000"]})
    before = frame.rows()
    read_typed_tables(frame, missing=[-9])
    assert str(frame.rows()) == str(before)


def test_dask_partitions_may_be_empty_or_differ_in_format():
    frame = pd.DataFrame({"x": ["1"] * 20 + ["1.5"] * 10, "zip": ["90210"] * 29 + ["00123"], "n": range(30)})
    partitioned = create_dask_frame(frame, 15)
    assert get_contents(read_typed_tables(partitioned[partitioned.n > 5])) == get_contents(
        read_typed_tables(frame[frame.n > 5])
    )
    with pytest.raises(ValueError, match="no rows"):
        read_typed_tables(partitioned[partitioned.n < 0])


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (5, TypeError, "A is of type int"),
        ([], ValueError, "A is an empty list"),
        ({"x": [{index: 1} for index in range(3000)]}, ValueError, "3,000 distinct keys"),
        ({"x": [1], "y": [1, 2]}, ValueError, "differ in length"),
        (pd.DataFrame(), ValueError, "A is empty"),
        (ORDERS[:0], ValueError, "no rows"),
    ],
)
def test_invalid_container_raises(source, error, message):
    with pytest.raises(error, match=message):
        read_typed_tables(source)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_worker_returns_same_result():
    # These times are 100 ns apart, which Python's datetime cannot represent.
    nanoseconds = 100 * pl.int_range(pl.len())
    times = (1_700_000_000 * 10**9 + nanoseconds).cast(pl.Datetime("ns", "UTC"))
    record = pl.when(nanoseconds > 0).then(pl.struct(clock=nanoseconds.cast(pl.Time)))
    first, second = (
        orders.with_columns(time=times, wait=nanoseconds.cast(pl.Duration("ns")), record=record)
        for orders in (ORDERS, create_orders(seed=1))
    )
    tables = (first, second.drop("record").to_pandas().assign(**{"record.clock": 0.5}))
    expected = read_contents_fork_safe(*tables)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(read_contents_fork_safe(*tables)), daemon=True)
    worker.start()
    assert results.get(timeout=120) == expected
