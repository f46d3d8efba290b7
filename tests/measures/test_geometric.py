import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import howfar
from howfar import Categorical, Samples

MEASURES = [howfar.wasserstein, howfar.ks, howfar.energy]
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "column": lambda x: np.array(x)[:, None],
    "big-endian": lambda x: np.array(x, ">f8"),
    "float16": lambda x: np.array(x, np.float16),
    "objects": lambda x: np.array(x, object),
    "pandas": lambda x: pd.Series(x, index=x[::-1]),
    "nullable": lambda x: pd.Series(x, dtype="Int64"),
    "frame": lambda x: pd.DataFrame({"x": x}),
    "polars": pl.Series,
    "arrow": pa.array,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_wasserstein_accepts_every_container(container):
    assert howfar.wasserstein(CONTAINERS[container]([3, 0, 1]), CONTAINERS[container]([8, 5, 6])) == 5


@pytest.mark.parametrize("measure", MEASURES)
def test_measure_does_not_modify_its_inputs(measure):
    x, y = np.array([3.0, 1.0, 2.0]), np.array([9.0, 8.0])
    assert measure(x, y) == measure(Samples(x), Samples(y)) > 0
    assert (x.tolist(), y.tolist()) == ([3, 1, 2], [9, 8])


def test_wasserstein_compares_times_in_seconds_exactly():
    noon = np.datetime64("2024-06-01T12:00", "ns")
    assert howfar.wasserstein(noon + np.arange(3), noon + np.arange(1, 4)) == 1e-9
    assert howfar.wasserstein([datetime.date(2024, 6, 1)], [noon]) == 12 * 3600
    assert howfar.wasserstein([datetime.timedelta(minutes=1)], pd.to_timedelta(["1s"])) == 59
    paris_times = pd.Series(pd.to_datetime(["2024-06-01 14:00"]).tz_localize("Europe/Paris"))
    for container in (paris_times, pl.from_pandas(paris_times), paris_times.tolist(), paris_times.to_frame()):
        assert howfar.wasserstein(container, [noon]) == 0


def test_wasserstein_keeps_python_integers_exact_or_rejects_them():
    assert howfar.wasserstein(np.array([2**60 + 1], object), [2**60]) == 1
    assert howfar.wasserstein([1, 2**63 + 1], [1, 2**63]) == 0.5
    assert howfar.wasserstein([-1, 2**63 + 2048], [-1, 2**63]) == 1024
    for integers in ([2**70 + 1], [-1, 2**63 + 1]):
        with pytest.raises(ValueError, match="lose digits"):
            howfar.wasserstein(integers, [0])


def test_categorical_with_support_equals_weighted_sample():
    p = Categorical([[1, 0, 3], [2, 2, 0]], support=[10, 0, 20])
    for measure in MEASURES:
        expected = [measure([10, 20, 20, 20], [5]), measure([10, 0], [5])]
        assert measure(p, Categorical([1], support=[5])) == pytest.approx(expected)
        assert measure([5], p) == pytest.approx(expected)


@pytest.mark.parametrize("measure", [*MEASURES, howfar.mmd])
@pytest.mark.parametrize("p", [[0.2, 0.3, 0.5], [0.33] * 3, np.full(3, 1 / 3, np.float32), [0, 1, 0]])
def test_measure_rejects_two_probability_vectors_as_ambiguous(measure, p):
    with pytest.raises(ValueError, match=r"Categorical\(p, support=.*Samples\(p\)"):
        measure(p, [0.5, 0.25, 0.25])


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ([0, 1, 0], [1.0, 0.0, 0.0]),
        ([0.5, 0.5], [0.2, 0.3, 0.5]),
        ([1.5, -0.5], [0.5, 0.5]),
        ([0.5, 0.6], [0.5, 0.5]),
        ([0.5123456, 0.4987654], [0.5, 0.5]),
    ],
)
def test_wasserstein_reads_other_vectors_as_samples(p, q):
    assert howfar.wasserstein(p, q) == howfar.wasserstein(Samples(p), Samples(q))


@pytest.mark.parametrize("create_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_are_matched_by_column_name(create_table):
    x, y = pd.DataFrame({"a": [1.0, 2.0], "b": [5.0, 7.0]}), create_table({"b": [5.0, 7.0], "a": [1.0, 2.0]})
    assert howfar.wasserstein(x, y) == howfar.transport(Samples(y), x).distance == 0
    assert howfar.ks(x, y, axis=0).tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"only one has \['c', 'a'\]"):
        howfar.energy(x.rename(columns={"a": "c"}), y)


def test_matrix_is_a_point_cloud_unless_axis_is_given():
    x, y = [[0, 0], [1, 0]], [[3, 4], [4, 4]]
    assert howfar.wasserstein(x, y) == 5
    assert howfar.wasserstein(x, y, axis=0).tolist() == [3, 4]
    with pytest.raises(TypeError, match="axis=0"):
        howfar.ks(x, y)


@pytest.mark.parametrize(
    ("create_argument", "error", "message"),
    [
        (lambda: [1.0, np.nan], ValueError, r"q\[1\] is nan"),
        (lambda: [-np.inf, 1.0], ValueError, r"q\[0\] is -inf"),
        (lambda: [1, None], ValueError, r"q\[1\] is None"),
        (lambda: pl.Series([1, None]), ValueError, r"q\[1\]"),
        (lambda: pd.Series([1, None], dtype="Int64"), ValueError, r"q\[1\]"),
        (lambda: np.array(["2020", "NaT"], "M8[s]"), ValueError, r"q\[1\] is NaT"),
        (lambda: np.ma.masked_equal([1, 2], 2), ValueError, "masked"),
        (lambda: [], ValueError, "q is empty"),
        (lambda: 3.0, ValueError, "single value"),
        (lambda: [[1], [1, 2]], ValueError, "ragged"),
        (lambda: np.ones((2, 2, 2)), ValueError, "axis="),
        (lambda: ["a"], TypeError, "real numbers"),
        (lambda: [1j], TypeError, "real numbers"),
        (lambda: {1, 2}, TypeError, r"list\(q\)"),
        (lambda: {"a": 1}, TypeError, "support="),
        (lambda: Categorical([1, 2]), TypeError, "support="),
        (lambda: np.array(["2020"], "M8[s]"), TypeError, "datetime64"),
        (lambda: Samples([1, 2], [1, -1]), ValueError, r"weights\[1\] is -1"),
        (lambda: Samples([1, 2], [np.nan, 1]), ValueError, r"weights\[0\] is nan"),
        (lambda: Samples([1, 2], [0, 0]), ValueError, "must be positive"),
        (lambda: Samples([1, 2], [1]), ValueError, "2 observations"),
    ],
)
def test_wasserstein_error_names_the_invalid_input(create_argument, error, message):
    with pytest.raises(error, match=message):
        howfar.wasserstein([1.0, 2.0], create_argument())


@pytest.mark.parametrize("create_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_wasserstein_rejects_time_and_number_columns_together(create_table):
    rows = create_table({"when": [datetime.datetime(2020, 1, 1)], "size": [1.0]})
    with pytest.raises(ValueError, match="time"):
        howfar.wasserstein(rows, rows)
