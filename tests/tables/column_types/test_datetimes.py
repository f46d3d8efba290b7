import warnings

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.column_types.datetimes import DatetimeFeature
from howfar.tables.schema.plans import ColumnSchema
from tests.tables.column_cases import (
    assert_column_fails,
    assert_no_difference,
    compare_single_column,
    run_gate,
)


def generate_times(start, day_count, size=900, unit="s"):
    seconds = np.random.default_rng([size, *start.encode()]).integers(0, day_count * 86_400, size)
    times = np.datetime64(start, "s") + seconds.astype("timedelta64[s]")
    return times.astype(f"datetime64[{unit}]").astype("datetime64[us]")


def replace_head(times, count, value):
    return np.concatenate([np.full(count, value, dtype=times.dtype), times[count:]])


def convert_to_seconds(times):
    return times.astype("datetime64[s]").astype(np.int64)


def convert_to_digits(times):
    return pl.Series(times).dt.strftime("%Y%m%d").cast(pl.Int64)


JANUARY, FEBRUARY = generate_times("2024-01-01", 31), generate_times("2024-02-01", 29)
JANUARY_DAYS, FEBRUARY_DAYS = (times.astype("datetime64[D]") for times in (JANUARY, FEBRUARY))
HOURS = np.arange("2024-01", "2024-03", dtype="datetime64[h]").astype("datetime64[us]")

BROKEN_TIMES = {
    "60% null": (JANUARY, replace_head(FEBRUARY, 540, "NaT"), "missing 0% → 60%"),
    "all null": (JANUARY, replace_head(FEBRUARY, 900, "NaT"), "missing 0% → 100%"),
    "epoch": (JANUARY, replace_head(FEBRUARY, 900, "1970-01-01"), "near 1970-01-01 in 0% → 100%"),
    "epoch dates": (JANUARY_DAYS, replace_head(FEBRUARY_DAYS, 900, "1970-01-01"), "near 1970-01-01"),
    "epoch after constant": (JANUARY[:1].repeat(90), replace_head(FEBRUARY[:90], 90, "1970"), "1970-01-01"),
    "epoch in a third": (JANUARY, replace_head(FEBRUARY, 300, "1970-01-01"), "0% → 33%"),
    "epoch as integers": (convert_to_seconds(JANUARY), np.zeros(900, int), ""),
    "far future": (JANUARY, replace_head(FEBRUARY, 450, "9999-12-31"), "near 9999-12-31"),
    "seconds read as ms": (JANUARY, convert_to_seconds(FEBRUARY).astype("datetime64[ms]"), "near 1970-01"),
    "stopped clock": (JANUARY, replace_head(FEBRUARY, 900, "2024-02-03T10:11:12"), "duplicates of one"),
    "stopped for half": (JANUARY_DAYS, replace_head(FEBRUARY_DAYS, 450, "2024-02-03"), "duplicates of one"),
    "truncated to dates": (JANUARY, FEBRUARY_DAYS, "rounded to days"),
    "loaded twice": (JANUARY, np.tile(FEBRUARY, 2), "duplicate times"),
    "hourly series twice": (HOURS[:744], np.tile(HOURS[744:], 2), "duplicate times"),
}
HEALTHY_TIMES = {
    "months": (JANUARY, FEBRUARY),
    "reversed": (FEBRUARY, JANUARY),
    "one late row": (JANUARY, replace_head(FEBRUARY, 1, "2024-01-15T03:04:05")),
    "5% late rows": (JANUARY, np.append(FEBRUARY[45:], generate_times("2024-01-20", 11, 45))),
    "dates with a late row": (JANUARY_DAYS, replace_head(FEBRUARY_DAYS, 1, "2024-01-02")),
    "shared boundary date": (JANUARY_DAYS, generate_times("2024-01-31", 5, unit="D")),
    "unix seconds": (convert_to_seconds(JANUARY), convert_to_seconds(FEBRUARY)),
    "unix milliseconds": (convert_to_seconds(JANUARY) * 1000, convert_to_seconds(FEBRUARY) * 1000),
    "yyyymmdd": (convert_to_digits(JANUARY), convert_to_digits(FEBRUARY)),
    "hourly series": (HOURS[:744], HOURS[744:]),
    "years later": (JANUARY, generate_times("2031-06-01", 1)),
    "decades": (generate_times("1950-01-01", 3650), generate_times("2000-01-01", 3650)),
    "month against a day": (JANUARY_DAYS, generate_times("2024-02-01", 1, unit="D")),
    "year against a busy day": (generate_times("2023-01-01", 365), generate_times("2024-02-01", 1, 50_000)),
    "year against a day, hourly": tuple(
        generate_times(start, day_count, unit="h") for start, day_count in [("2023", 365), ("2024", 1)]
    ),
    "triple volume": (JANUARY_DAYS, generate_times("2024-02-01", 29, 2700, unit="D")),
    "load times": (JANUARY[:1].repeat(500), FEBRUARY[:1].repeat(700)),
    "placeholder in both": (
        replace_head(JANUARY, 270, "9999-12-31"),
        replace_head(FEBRUARY, 270, "9999-12-31"),
    ),
    "nulls in both": (replace_head(JANUARY, 270, "NaT"), replace_head(FEBRUARY, 280, "NaT")),
}


@pytest.mark.parametrize("case", BROKEN_TIMES)
def test_gate_fails_broken_advancing_time_and_names_the_cause(case):
    a, b, expected = BROKEN_TIMES[case]
    report = run_gate("created_at", a, b)
    assert_column_fails(report, "created_at")
    assert expected in report["created_at"].change


@pytest.mark.parametrize("case", HEALTHY_TIMES)
def test_gate_passes_healthy_advancing_time(case):
    report = run_gate("created_at", *HEALTHY_TIMES[case])
    assert_no_difference(report)
    column = report["created_at"]
    assert (column.type, column.counted, column.values_counted) == ("datetime", True, False)


def test_joint_test_ignores_position_of_advancing_time():
    assert_no_difference(run_gate("created_at", *HEALTHY_TIMES["one late row"], joint=True))


def test_compare_counts_position_of_overlapping_or_requested_times():
    days = np.datetime64("2024-01-01") + (np.arange(300) % 30).astype("timedelta64[D]")
    overlapping = compare_single_column(days, days + np.timedelta64(15, "D"))
    assert overlapping.different and overlapping.wasserstein == pytest.approx(15 * 86_400)
    assert compare_single_column(days, days + np.timedelta64(30, "D"), columns="x").different


@pytest.mark.parametrize("placeholder_count", [0, 900])
def test_gate_checks_advancing_time_in_each_group(placeholder_count):
    months = [generate_times(f"2024-0{month}-01", 28) for month in range(1, 6)]
    months[3] = replace_head(months[3], placeholder_count, "1970-01-01")
    table = {"time": np.concatenate(months), "batch": np.repeat(list("abcde"), 900), "x": [1, 2] * 2250}
    report = howfar.compare(table, by="batch", fail_above=0.2, joint=False)
    assert ["group d" in failure for failure in report.failures] == [True] * bool(placeholder_count)


def test_round_times_start_at_years_and_raise_no_warning():
    feature = DatetimeFeature(ColumnSchema("time", "datetime", pl.Datetime("us", "UTC")))
    with warnings.catch_warnings(action="error"):
        bounds = list(feature.generate_round_values(np.datetime64("2024-12-05T06:07", "us").astype(float)))
    expected = ["2024-01-01", "2025-01-01", "2024-12-01", "2025-01-01", "2024-12-05", "2024-12-06"]
    assert [feature.format_value(bound) for bound in bounds[:6]] == expected
