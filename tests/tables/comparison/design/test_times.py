from datetime import datetime

import numpy as np
import polars as pl
import pytest

import howfar
from benchmarks.design_cases import generate_stretches, load_flights, split_by_unit


def create_days(day_count=60, rows_per_day=100, seed=0):
    """Return rows whose x has an effect per day."""
    rng = np.random.default_rng(seed)
    days = np.arange(day_count).repeat(rows_per_day)
    times = np.datetime64("2024-01-01", "ms") + days * 86_400_000 + rng.integers(86_400_000, size=len(days))
    x = rng.normal(size=day_count)[days] / 2 + rng.normal(size=len(days))
    return pl.DataFrame({"when": times, "x": x, "y": rng.normal(size=len(days))})


def test_type_i_error_and_power_on_stretches():
    rng = np.random.default_rng(0)
    nulls, shifted = (
        [howfar.compare(*generate_stretches(rng, 0.9, shift, 1000)[0][:2], joint=False) for _ in range(15)]
        for shift in (0, 5)
    )
    assert {report.design["type"] for report in nulls} == {"serial"}
    assert sum(report.different for report in nulls) <= 2
    assert sum(report["x0"].different for report in shifted) >= 12


def test_successive_periods_of_independent_rows_are_independent():
    a, b, _ = generate_stretches(np.random.default_rng(1), 0)[0]
    assert howfar.compare(a, b, joint=False).design["type"] == "independent"


def test_file_order_is_not_evidence():
    a, b, _ = generate_stretches(np.random.default_rng(2), 0.9, row_count=500)[0]
    assert howfar.compare(a, b).to_dict() == howfar.compare(a.sort("x1"), b.sort("x2")).to_dict()
    assert howfar.compare(a.drop("when"), b.drop("when"), joint=False).design["type"] == "independent"


def test_flights_split_by_local_day():
    flights = load_flights(1).select("day", "time_hour", "dep_delay", "air_time", "origin")
    report = howfar.compare(*split_by_unit(np.random.default_rng(0), flights, "day")[:2])
    assert (report.design["type"], report.design["column"], report.different) == (
        "serial",
        "time_hour",
        False,
    )


def test_day_that_a_table_covers_in_part_does_not_stand_out():
    table = create_days(rows_per_day=400).with_columns(y=pl.col("y") + 5 * (pl.col("when").dt.hour() < 10))
    a = table[:12_000].filter(pl.col("when") >= datetime(2024, 1, 1, 10))
    design = howfar.compare(a, table[12_000:].with_columns(pl.col("y") + 0.2), joint=False).design
    assert (design["type"], design["outlying_periods"]) == ("serial", [])


def test_null_days_fail_the_gate_and_are_named_in_the_headline():
    table = create_days()
    is_faulty = pl.col("when").is_between(datetime(2024, 2, 10), datetime(2024, 2, 13), closed="left")
    table = table.with_columns(pl.when(~is_faulty).then("y").alias("y"))
    report = howfar.compare(table[:3000], table[3000:], fail_above=0.1)
    assert (
        report.failures
        == howfar.compare(table[:3000], table[3000:], fail_above=0.1, independent=True).failures
    )
    assert any(failure.startswith("column y differs") for failure in report.failures)
    [entry] = report.design["outlying_periods"]
    assert entry == {
        "column": "y",
        "sample": 1,
        "periods": ["2024-02-10", "2024-02-11", "2024-02-12"],
        "change": "missing 0% → 100%",
    }
    assert "2024-02-10, 2024-02-11 and 2024-02-12" in " ".join(str(report).split("\n\n")[1].split())
    assert "2024-02-11" in report.to_html()


def test_single_period_is_judged_by_variation_of_first_table():
    table = create_days(41)
    a, b = table[:4000], table[4000:]
    b = b.with_columns(pl.col("x") - pl.col("x").mean())
    usual, unusual = (howfar.compare(a, b.with_columns(pl.col("x") + shift)) for shift in (0.6, 4))
    assert usual.design["unit_count"] == [40, 1]
    assert (usual.different, unusual["x"].different) == (False, True)
    assert howfar.compare(a, b.with_columns(pl.col("x") + 0.6), independent=True, joint=False).different


@pytest.mark.parametrize("steps", [np.arange(1000), np.arange(1000) / 7])
def test_declared_numeric_time_is_not_a_difference(steps):
    table = pl.concat(generate_stretches(np.random.default_rng(3), 0.9, row_count=500)[0][:2]).drop("when")
    table = table.with_columns(step=steps)
    report = howfar.compare(table[:500], table[500:], time="step")
    assert (report.design["type"], report.design["detected"], report.different) == ("serial", False, False)


def test_distances_among_many_periods_are_those_of_their_rows():
    table = create_days(22 * 7, 10).drop("y")
    serial, independent = (
        howfar.compare(table, by="when:week", joint=False, **design).to_dict()
        for design in ({"time": "when"}, {"independent": True})
    )
    assert serial["distances"] == independent["distances"]
    assert serial["p_value"] > 0.05 > independent["p_value"]


def test_periods_as_groups():
    table = create_days(120, 40)
    report = howfar.compare(table, by="when:month")
    assert (report.design["type"], report.different) == ("serial", False)
    assert howfar.compare(table, by="when:month", independent=True, joint=False).different
    shifted = table.with_columns(pl.col("x") + 2 * (pl.col("when").dt.month() == 3))
    assert howfar.compare(shifted, by="when:month", joint=False)["x"].different
