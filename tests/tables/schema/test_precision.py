import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howfar
from howfar.tables.schema.rounding import Rounding
from howfar.tables.schema.tolerance import DistinctValues
from tests.tables.sources.helpers import collect_rows, read_typed_column, read_typed_tables

RNG = np.random.default_rng(0)
PRICES = RNG.choice(RNG.integers(100, 20_000, 40), 600)
THIRDS = RNG.integers(0, 7, 600) / 3


def reformat_values(values, template):
    return np.array([float(template % value) for value in values])


def round_trip_json(values):
    return pd.read_json(io.StringIO(pd.DataFrame({"x": values}).to_json()))["x"].to_numpy()


def round_trip_csv(values, **options):
    return pd.read_csv(io.StringIO(pd.DataFrame({"x": values}).to_csv(**options)))["x"].to_numpy()


COPIES = {
    "read_csv": round_trip_csv,
    "read_csv at 15 digits": lambda values: round_trip_csv(values, float_format="%.15g"),
    "to_json": round_trip_json,
    "16 digits": lambda values: reformat_values(values, "%.16g"),
    "15 digits": lambda values: reformat_values(values, "%.15g"),
    "12 digits": lambda values: reformat_values(values, "%.12g"),
    "10 decimals": lambda values: reformat_values(values, "%.10f"),
    "float32": lambda values: values.astype(np.float32),
    "float32 as float64": lambda values: values.astype(np.float32).astype(float),
    "float32 as text": lambda values: values.astype(np.float32).astype(str).astype(float),
    "one ulp": lambda values: np.nextafter(values, np.inf),
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("seed", range(3))
def test_infer_schema_gives_equal_values_for_stored_copy(copy, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "normal": rng.normal(size=2000),
        "small": rng.uniform(0, 0.01, 2000),
        "offset": rng.normal(5000, 300, 2000),
        "wide": rng.lognormal(3, 3, 2000),
        "few": rng.choice(rng.normal(size=7), 2000),
        "sevenths": rng.integers(1, 30, 2000) / 7,
    }
    a, b = read_typed_tables(columns, {name: COPIES[copy](values) for name, values in columns.items()}).tables
    assert {name: (a.frame[name] != b.frame[name]).sum() for name in columns} == dict.fromkeys(columns, 0)
    for name, values in columns.items():
        np.testing.assert_allclose(a.frame[name], values, rtol=2e-7, atol=1e-10)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0.1 + 0.2] * 50, [0.3] * 50),
        ([0.1 + 0.2 - 0.3, 1.5] * 50, [0.0, 1.5] * 50),
        ([1999 * 0.01] * 50, [19.99] * 50),
        ([100.1 - 100, 0.5] * 50, [0.1, 0.5] * 50),
        ([sum([0.1] * 10), 2.0] * 50, [1, 2] * 50),
        (PRICES * 0.01, PRICES / 100),
        (PRICES / 100, (PRICES / 100).astype(np.float32).astype(float)),
        ([19.99] * 50, [float(np.float32(19.99))] * 50),
        (THIRDS, round_trip_json(THIRDS)),
        (THIRDS, reformat_values(THIRDS, "%f")),
        (THIRDS, reformat_values(THIRDS, "%.15g")),
        (pl.Series([0.1, 2.3, 10008], dtype=pl.Float16), ["0.1", "2.3", "1.001e+04"]),
        (np.float32([2000.001, 2000.002]), ["2000.001", "2000.002"]),
    ],
)
def test_infer_schema_gives_equal_values_for_stored_ties(a, b):
    _, (first, second), _ = read_typed_column(a, b)
    assert first == second


def test_infer_schema_merges_noisy_tie_among_many_distinct_values():
    a, b = (np.r_[RNG.normal(size=50_000), [tie] * 100] for tie in (0.1 + 0.2, 0.3))
    assert [table.frame["x"][-1] for table in read_typed_tables({"x": a}, {"x": b}).tables] == [0.3, 0.3]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        RNG.normal(size=(2, 3000)),
        RNG.normal(size=(2, 3000)).round(6),
        RNG.normal(size=(2, 3000)).astype(np.float32),
        1e9 + RNG.normal(size=(2, 3000)),
        np.exp(RNG.uniform(-600, 600, (2, 3000))),
        (RNG.normal(size=300), RNG.normal(size=300).round(2)),
        (RNG.normal(size=300), [0.5, 0.25]),
        ([1e-20, 0.5], [0.0, 0.5]),
        ([1e-6, 2e-6, 3e-6], [1.2e-6, 2.2e-6, 3.2e-6]),
        (1.7e9 + RNG.uniform(0, 3600, 300), np.float32(1.7e9 + RNG.uniform(0, 3600, 300))),
        ([2**53 + 1, 2**60], [2**53, 2**60 + 1]),
        ([2**24 + 1, 5], np.float32([2**24, 5])),
        ([1e15, 1e15 + 1], [1e15 + 2, 1e15 + 3]),
        ([1.7e308, -1.7e308, np.inf, 5e-324], [0.5, -np.inf]),
    ],
)
def test_infer_schema_leaves_values_unchanged_without_storage_difference(a, b):
    assert read_typed_column(a, b) == ("number", [np.asarray(a).tolist(), np.asarray(b).tolist()], "")


def test_infer_schema_keeps_narrow_cluster_beside_wide_outliers():
    a, b = np.c_[RNG.normal(1, 1e-9, (2, 20_000)), RNG.normal(0, 1e6, (2, 500))]
    np.testing.assert_allclose(read_typed_column(a, b)[1], [a, b], rtol=1e-13, atol=0)


@pytest.mark.parametrize("seed", range(5))
def test_infer_schema_finds_no_storage_grid_in_independent_rounded_tables(seed):
    rng = np.random.default_rng(seed)
    tables = [{"x": rng.lognormal(9, 2, 30).round(2), "y": rng.normal(size=30).round(7)} for _ in range(2)]
    assert read_typed_tables(*tables).notes == ()


def test_infer_schema_rounds_fractional_unix_times_to_storage_grid():
    seconds = 1.7e9 + RNG.uniform(0, 3e6, 500)
    typed = read_typed_tables({"ts": seconds}, {"ts": reformat_values(seconds, "%.15g")})
    assert typed.columns[0].type == "datetime" and typed.tables[0].frame.equals(typed.tables[1].frame)


def test_infer_schema_notes_storage_grid_once_for_all_columns():
    values = RNG.normal(size=200)
    copy = reformat_values(values, "%.10f")
    notes = read_typed_tables({"x": values, "y": values}, {"x": copy, "y": copy}).notes
    assert notes == ("x, y: rounded to 10 decimals, the precision stored in B.",)


@pytest.mark.parametrize(("kind", "template"), [("digits", "%.{}g"), ("decimals", "%.{}f")])
@pytest.mark.parametrize("precision", [6, 10, 12, 15])
def test_round_values_matches_printf(kind, template, precision):
    values = np.r_[
        RNG.normal(size=3000) * 10.0 ** RNG.integers(-4, 20, 3000), RNG.random(3000).round(precision + 1)
    ]
    values = values[np.abs(values) >= 1e-7]
    expected = reformat_values(values, template.format(precision))
    np.testing.assert_array_equal(Rounding(kind, precision).round_values(values), expected)


@pytest.mark.parametrize("tolerance", [None, 1e-4])
def test_infer_schema_rounds_alike_in_memory_and_streamed(save, streaming, tolerance):
    values = RNG.normal(size=3000)
    frames = [
        pl.DataFrame({"x": values, "y": values}),
        pl.DataFrame({"x": round_trip_csv(values), "y": values.round(10)}),
    ]
    paths = [save(frame.write_csv(), name) for frame, name in zip(frames, ("a.csv", "b.csv"), strict=True)]
    expected = howfar.compare(*paths, tolerance=tolerance, joint=False).to_dict()
    streaming(20_000)
    assert howfar.compare(*paths, tolerance=tolerance, joint=False).to_dict() == expected


@pytest.mark.parametrize("values", [PRICES / 100, RNG.normal(size=2000), PRICES * 10**6])
def test_compare_shares_all_rows_within_tolerance(values):
    perturbed = (values * (1 + RNG.uniform(-1e-6, 1e-6, len(values)))).astype(values.dtype)
    assert howfar.compare({"x": values}, {"x": perturbed}).shared_rows["rows"][0] < len(values)
    report = howfar.compare({"x": values}, {"x": perturbed}, tolerance=1e-5)
    assert report.shared_rows["rows"] == [len(values)] * 2 and report["x"].hellinger == 0


def test_compare_detects_shift_of_dense_values_beyond_tolerance():
    a, b = RNG.normal(100, 5, 20_000), RNG.normal(105, 5, 20_000)
    report = howfar.compare({"x": a}, {"x": b}, tolerance=0.002, joint=False)
    assert report["x"].hellinger == pytest.approx(0.34, abs=0.02)


def test_compare_keeps_nulls_zeros_and_infinities_under_tolerance():
    a, b = [None, 0.0, np.inf, -1.0, 1.0] * 20, [None, 0.0, np.inf, -1.01, 1.01] * 20
    report = howfar.compare({"x": a}, {"x": b}, tolerance=0.01, joint=False)
    assert report["x"].ks == 0 and report["x"].missing == [0.2, 0.2]


@pytest.mark.parametrize("tolerance", [-0.1, 1, float("nan"), True, "0.1"])
def test_compare_rejects_invalid_tolerance(tolerance):
    with pytest.raises(ValueError, match=r"tolerance must be a real number in the interval \[0, 1\)"):
        howfar.compare({"x": [1]}, {"x": [1]}, tolerance=tolerance)


def test_distinct_values_are_bounded_and_merge_exactly():
    values = RNG.normal(size=5000)
    single = DistinctValues.from_values(values, 300)
    merged = DistinctValues.from_values(values[:100], 300) | DistinctValues.from_values(values[100:], 300)
    assert 150 < len(single.values) <= 300
    np.testing.assert_array_equal(merged.values, single.values)


@pytest.mark.parametrize("unit", ["ms", "us"])
def test_infer_schema_truncates_times_to_coarser_storage_unit(unit):
    times = np.datetime64("2024-01-01", "ns") + RNG.integers(0, 10**15, 100)
    typed = read_typed_tables({"x": times}, {"x": times.astype(f"datetime64[{unit}]")})
    assert collect_rows(typed.tables[0]).equals(collect_rows(typed.tables[1]))
    assert "truncated" in typed.notes[0]


def test_infer_schema_keeps_times_100_nanoseconds_apart():
    times = np.datetime64("2024-01-01", "ns") + np.arange(100) * 10**9
    a, b = read_typed_tables({"x": times}, {"x": times + 100}).tables
    assert (a.frame["x"] != b.frame["x"]).all()


@pytest.mark.parametrize(("first_year", "last_year"), [(1950, 1990), (1925, 2020), (1975, 2030)])
def test_infer_schema_takes_century_of_two_digit_years_from_other_table(first_year, last_year):
    days = [datetime.date(year, 3, 14) for year in range(first_year, last_year + 1)]
    _, (first, second), notes = read_typed_column([f"{day:%m/%d/%y}" for day in days], days)
    assert first == second
    assert ("century" in notes) == (first_year < 1969)


@pytest.mark.parametrize("template", ["01/{month:02}/{year}", "{month:02}/01/{year}"])
def test_infer_schema_reads_ambiguous_monthly_dates_as_first_days(template):
    texts = [template.format(month=month, year=year) for year in range(1990, 2000) for month in range(1, 13)]
    type_name, (first, _), notes = read_typed_column(texts, texts[30:])
    assert type_name == "datetime" and {day.day for day in first} == {1}
    assert "date_order=" in notes


def test_infer_schema_rejects_ambiguous_dates_whose_order_matters():
    february, march = ([f"{day:02}/{month:02}/2024" for day in range(1, 13)] for month in (2, 3))
    with pytest.raises(ValueError, match="could have the day or the month first"):
        read_typed_column(february, march)


@pytest.mark.parametrize("as_integers", [False, True])
def test_compare_matches_durations_truncated_to_milliseconds(as_integers):
    nanoseconds = np.random.default_rng(0).integers(0, 10**14, 500)
    milliseconds = nanoseconds // 10**6
    b = milliseconds if as_integers else milliseconds.astype("timedelta64[ms]")
    report = howfar.compare({"elapsed": nanoseconds.astype("timedelta64[ns]")}, {"elapsed": b})
    assert report.shared_rows["rows"] == [500, 500]
    assert "cut to milliseconds" in report.notes[-1]
