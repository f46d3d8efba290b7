import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from howfar.containers.adapters import extract_container_columns, is_table
from howfar.containers.observations import convert_to_array
from tests.containers.container_cases import CONTAINER_FACTORIES, SERIES_FACTORIES, TABLE_FACTORIES

COLUMNS = {"b": np.array([1.0, 2.0, 3.0]), "a": np.array([4.0, 5.0, 6.0])}


@pytest.mark.parametrize("name", CONTAINER_FACTORIES)
def test_extract_container_columns_returns_names_and_values_in_order(name):
    names, columns = extract_container_columns(CONTAINER_FACTORIES[name](COLUMNS), "x")
    assert names == (("b", "a") if name in TABLE_FACTORIES else None)
    expected = [[1, 2, 3]] if name in SERIES_FACTORIES else [[1, 2, 3], [4, 5, 6]]
    assert [np.asarray(column).tolist() for column in columns] == expected
    assert is_table(CONTAINER_FACTORIES[name](COLUMNS)) == (name in TABLE_FACTORIES)


@pytest.mark.parametrize("name", CONTAINER_FACTORIES)
def test_convert_to_array_returns_one_row_per_observation(name):
    expected = [1, 2, 3] if name in SERIES_FACTORIES else [[1, 4], [2, 5], [3, 6]]
    assert convert_to_array(CONTAINER_FACTORIES[name](COLUMNS), "x").tolist() == expected


@pytest.mark.parametrize("value", ["a.csv", b"abc", 3, None, {1, 2}, scipy.sparse.dok_array((2, 2))])
def test_extract_container_columns_returns_none_for_unsupported_value(value):
    assert extract_container_columns(value, "x") is None
    assert not is_table(value)


def test_is_table_rejects_labeled_weights():
    assert not is_table({"cat": 3, "dog": 5})
    assert not is_table(pd.Series({"columns": 3, "items": 5}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'a' has 2 values and 'b' has 1"),
        ({"a": [[1], [2]]}, r"x\['a'\] is not a column"),
        ({"a": [1], "b": np.array([1], "m8[s]")}, "both time columns and columns of another type"),
        ([{"a": 1, "b": 2}, {"a": 3}], r"x\['b'\]\[1\] is None"),
    ],
)
def test_convert_to_array_names_the_invalid_column(table, message):
    with pytest.raises(ValueError, match=message):
        convert_to_array(table, "x")


def test_adapters_import_no_frame_library():
    script = (
        "import sys; from howfar.containers.observations import convert_to_array; "
        "convert_to_array({'a': [1]}, 'x'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"polars", "pandas", "pyarrow"}.isdisjoint(modules)
