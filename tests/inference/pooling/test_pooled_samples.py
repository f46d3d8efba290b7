import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import howfar
from howfar.inference.pooling.pooled_samples import pool_samples


def pool_pair(x, y):
    return pool_samples({"x": x, "y": y}, min_row_count=2)


@pytest.mark.parametrize(
    "container",
    [list, np.array, np.float32, pd.Series, pl.Series, pa.array, lambda v: pd.Series(v, dtype="Int64")],
)
def test_pool_samples_accepts_every_single_column_container(container):
    pooled = pool_pair(container([1, 2, 3]), container([4, 5]))
    assert pooled.values.tolist() == [[1, 2, 3, 4, 5]]
    assert pooled.sizes == (3, 2)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_pool_samples_matches_columns_by_name_and_shares_levels(container):
    x = container({"size": [1.0, None], "color": ["red", "blue"]})
    y = container({"color": ["red", None], "size": [3, 4]})
    pooled = pool_pair(x, y)
    assert pooled.column_names == ("size", "color")
    assert pooled.is_category.tolist() == [False, True]
    np.testing.assert_array_equal(pooled.values, [[1, np.nan, 3, 4], [0, 1, 0, np.nan]])


def test_pool_samples_keeps_numbers_in_rows_with_strings():
    pooled = pool_pair([[1.5, "a"], [None, "b"]], [[2, "b"], [3, np.nan]])
    np.testing.assert_array_equal(pooled.values, [[1.5, np.nan, 2, 3], [1, 0, 0, np.nan]])


def test_pool_samples_keeps_integer_categories_categorical():
    pooled = pool_pair(pd.Series([7, 9], dtype="category"), pd.Series([9, 9], dtype="category"))
    assert pooled.is_category.all()
    assert pooled.values.tolist() == [[1, 0, 0, 0]]


def test_pool_samples_infers_type_of_null_column_from_other_sample():
    pooled = pool_pair(pd.DataFrame({"c": [np.nan, np.nan]}), pd.DataFrame({"c": ["u", "u"]}))
    np.testing.assert_array_equal(pooled.values, [[np.nan, np.nan, 0, 0]])


def test_pool_samples_converts_dates_to_seconds():
    days = pl.Series([dt.date(2020, 1, 1), dt.date(2020, 1, 2)])
    timestamps = np.array(["2020-01-01T00:00:01", "NaT"], dtype="datetime64[s]")
    np.testing.assert_array_equal(pool_pair(days, timestamps).values, [[0, 86400, 1, np.nan]])


@pytest.mark.parametrize("container", [np.array, pl.Series])
def test_pool_samples_preserves_differences_of_large_integers(container):
    base = 2**62
    assert pool_pair(container([base, base + 1]), container([base + 2, base + 3])).values.tolist() == [
        [0, 1, 2, 3]
    ]


def test_pool_samples_accepts_samples_objects():
    assert pool_pair(howfar.Samples([1, 2]), howfar.Samples([3, 4], [1, 1])).values.tolist() == [[1, 2, 3, 4]]


def test_build_finite_matrix_one_hot_encodes_categories():
    rows = pool_pair({"n": [1, 2], "c": ["a", "b"]}, {"n": [3, 4], "c": ["a", "a"]}).build_finite_matrix(
        "a test"
    )
    assert rows.tolist() == [[1, 1, 0], [2, 0, 1], [3, 1, 0], [4, 1, 0]]


def test_build_finite_matrix_reports_index_of_missing_value():
    with pytest.raises(ValueError, match=r"y has a missing value \(NaN\) in row 1, column 'n', but a test"):
        pool_pair({"n": [1, 2]}, {"n": [3, np.nan]}).build_finite_matrix("a test")


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([1], [1, 2], "x has too few rows: 1, but at least 2"),
        (np.ones((3, 2)), np.ones((3, 4)), "columns do not match: x has 2 and y has 4"),
        ({"a": [1, 2]}, {"b": [1, 2]}, r"only x has \['a'\]; only y has \['b'\]"),
        ({"a": [1, 2]}, {"a": ["u", "v"]}, "column 'a' has numbers in x but categories in y"),
        (np.ones((3, 2, 2)), [1, 2], r"x has shape \(3, 2, 2\)"),
        ("a.csv", [1, 2], "x is a single str"),
        ([[1, 2], [3]], [1, 2], "x is ragged"),
        (np.ones((3, 0)), np.ones((3, 0)), "x has no columns"),
        ({"cat": 3, "dog": 5}, [1, 2], r"x\['cat'\] is not a column"),
        ({"a": [1, 2], "b": [1]}, [1, 2], "'a' has 2 values and 'b' has 1"),
        (*(pd.DataFrame(np.eye(3), columns=list(names)) for names in ("aab", "aba")), "columns named 'a'"),
    ],
)
def test_pool_samples_rejects_invalid_samples(x, y, message):
    with pytest.raises(ValueError, match=message):
        pool_pair(x, y)


def test_pool_samples_rejects_weighted_samples():
    with pytest.raises(ValueError, match="x has weights"):
        pool_pair(howfar.Samples([1, 2], [1, 3]), [1, 2])


def test_pool_samples_rejects_nested_columns():
    with pytest.raises(TypeError, match="Column 'a' of x has dtype List"):
        pool_pair(pl.DataFrame({"a": [[1], [2]]}), pl.DataFrame({"a": [[1], [2]]}))


@pytest.mark.parametrize("container", [np.float32, np.float16, lambda v: pl.Series(v, dtype=pl.Float32)])
def test_pool_samples_rounds_to_narrowest_float(container):
    x, y = np.split(pool_pair(container([0.1, 0.7]), [0.1, 0.7]).values[0], 2)
    assert x.tolist() == y.tolist()


@pytest.mark.parametrize(
    ("objects", "values"),
    [
        ([np.float32(1.5), 2, pd.NA], [1.5, 2, np.nan]),
        ([Decimal("1.5"), Decimal(2), None], [1.5, 2, np.nan]),
        ([True, np.False_, np.nan], [1, 0, np.nan]),
        ([pd.Timestamp("2020-01-01"), dt.datetime(2020, 1, 2), pd.NaT], [0, 86400, np.nan]),
    ],
)
def test_pool_samples_keeps_object_columns_numeric(objects, values):
    column = pd.Series(objects, dtype=object)
    pooled = pool_pair(column, column)
    assert not pooled.is_category.any()
    np.testing.assert_array_equal(pooled.values, [values * 2])


def test_pool_samples_equates_integer_and_float_levels():
    pooled = pool_pair(pd.Series([7, 9], dtype="category"), pd.Series([7.0, None]).astype("category"))
    np.testing.assert_array_equal(pooled.values, [[0, 1, 0, np.nan]])


@pytest.mark.parametrize(
    "sample",
    [
        [{"n": 1, "c": "u"}, {"c": "v", "n": 2}],
        np.array([(1, "u"), (2, "v")], dtype=[("n", int), ("c", "U1")]),
        pl.LazyFrame({"c": ["u", "v"], "n": [1, 2]}),
        pd.DataFrame({"n": [1, 2], "c": ["u", "v"]}, index=[9, 3]).convert_dtypes(),
    ],
)
def test_pool_samples_accepts_records_and_lazy_frames(sample):
    assert pool_pair({"n": [3, 4], "c": ["v", "v"]}, sample).values.tolist() == [[3, 4, 1, 2], [0, 0, 1, 0]]


def test_pool_samples_accepts_integer_column_names():
    frame = pd.DataFrame([[1, 2], [3, 4]])
    pooled = pool_pair(frame, frame[[1, 0]])
    assert pooled.column_names == (0, 1)
    assert pooled.values.tolist() == [[1, 3, 1, 3], [2, 4, 2, 4]]


def test_pool_samples_treats_masked_entries_as_missing():
    np.testing.assert_array_equal(
        pool_pair(np.ma.array([1, 2], mask=[0, 1]), [3, 4]).values, [[1, np.nan, 3, 4]]
    )


def test_pool_samples_rejects_sparse_matrices():
    with pytest.raises(TypeError, match=r"x.toarray\(\)"):
        pool_pair(scipy.sparse.eye_array(3), np.eye(3))
