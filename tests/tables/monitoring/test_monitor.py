import json

import numpy as np
import polars as pl
import pytest

import howfar
from tests.tables.monitoring.batches import create_batch, create_broken_batch, get_profiles


def replace_rows(name, value, step):
    return pl.when(pl.int_range(pl.len()) % step == 0).then(pl.lit(value)).otherwise(name).alias(name)


def list_alarms(report):
    return [index for index, batch in enumerate(report.batches) if batch.alarm]


def test_monitor_checks_from_15th_batch_without_false_alarms():
    result = howfar.monitor_batches(get_profiles(0, 40)).to_dict()
    assert [batch["checked"] for batch in result["batches"]] == [False] * 14 + [True] * 26
    assert not any(batch["alarm"] for batch in result["batches"])
    assert result["drift"] == []
    assert json.loads(json.dumps(result, allow_nan=False)) == result


@pytest.mark.parametrize(
    ("expression", "finding_type", "change"),
    [
        (pl.col("price") * 100, "distribution", "median 2"),
        (replace_rows("price", None, 10), "missing", "missing 0% → 10%"),
        (replace_rows("shop", "online", 20), "new_category", "online is new (5%)"),
        (pl.col("shop").replace("west", "north"), "lost_category", "→ 0%"),
        (pl.col("price").clip(upper_bound=35), "range", "rows at the maximum"),
        (replace_rows("price", 9999.0, 800), "range", "→ 9999"),
        (replace_rows("price", 20.0, 5), "distribution", "rows equal to 20"),
        (pl.col("sold_at").dt.offset_by("5h"), "distribution", "time of day"),
        (pl.col("order_id").str.replace("-", "_"), "format", "x_x [A9] is new"),
        (replace_rows("order_id", "A-0", 5), "duplicates", "repeated values 0% → 20%"),
        (pl.lit("free").alias("price"), "schema", "numbers → words"),
        (pl.lit(1).alias("extra"), "schema", "the column is new"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_monitor_names_broken_column_first(expression, finding_type, change):
    batch = howfar.monitor_batches([*get_profiles(0, 16), create_batch(16).with_columns(expression)]).batches[
        -1
    ]
    assert batch.alarm
    assert {finding.column for finding in batch.findings} == {expression.meta.output_name()}
    assert any(one.type == finding_type and change in one.change and one.usual for one in batch.findings)


def test_monitor_reports_double_load_for_whole_table():
    report = howfar.monitor_batches([*get_profiles(0, 16), pl.concat([create_batch(16)] * 2)])
    assert [(one.column, one.change) for one in report.batches[-1].findings] == [
        (None, "duplicate rows 0% → 50%"),
        (None, "rows 800 → 1,600"),
    ]


def check_last_batch(create_columns, break_column, row_count=600, batch_count=120):
    """Return the findings of the last batch, after `break_column` has changed its column `x`."""
    batches = np.arange(batch_count).repeat(row_count)
    table = pl.DataFrame({"batch": batches, **create_columns(np.random.default_rng(0), batches)})
    broken = table[-row_count:].with_columns(x=break_column)
    report = howfar.monitor_batches(
        pl.concat([table[:-row_count], broken], how="vertical_relaxed"), by="batch"
    )
    assert set(list_alarms(report)) <= {batch_count - 1}
    return report.batches[-1].findings


@pytest.mark.parametrize(
    ("expression", "finding_type"),
    [(replace_rows("x", "new", 20), "new_category"), (replace_rows("x", None, 20), "missing")],
)
def test_four_rows_break_invariant_of_small_batches_beside_heavy_tails(expression, finding_type):
    def create_columns(rng, batches):
        levels = rng.standard_t(3, (3, 120))[:, batches]
        return {"x": np.resize(["a", "b"], len(batches)), **dict(zip("uvw", rng.normal(levels), strict=True))}

    [finding] = check_last_batch(create_columns, expression, row_count=72)
    assert (finding.column, finding.type) == ("x", finding_type)


def test_one_stray_row_is_no_incident():
    expression = replace_rows("x", None, 600)
    assert not check_last_batch(lambda rng, batches: {"x": rng.normal(size=len(batches))}, expression)


@pytest.mark.parametrize(
    ("create_values", "factor", "change"),
    [
        (lambda rng, days: rng.normal(rng.normal(1000, 10, 120)[days], 0.1), 1.2, "median"),
        (lambda rng, days: rng.gamma(2, 1, len(days)) * (rng.random(len(days)) < 0.04), 0.001, "except the"),
    ],
    ids=["level varies far more than rows", "mostly zero"],
)
def test_monitor_finds_changed_unit(create_values, factor, change):
    findings = check_last_batch(lambda *arguments: {"x": create_values(*arguments)}, pl.col("x") * factor)
    assert any(finding.change.startswith(change) for finding in findings)


def test_quantile_beside_gap_raises_no_alarm():
    def create_columns(rng, batches):
        # The 95th percentile jumps to the larger values in the last batch only.
        shares = np.append(rng.uniform(0.03, 0.04, 19), 0.06)[batches]
        return {"x": rng.normal(300, 20, len(batches)) + 30_000 * (rng.random(len(batches)) < shares)}

    assert not check_last_batch(create_columns, pl.col("x"), row_count=5000, batch_count=20)


def test_constant_hour_is_not_mistaken_for_part_of_date():
    days = [howfar.build_profile({"hour": np.arange(240) % 24})] * 14
    assert howfar.monitor_batches([*days, {"hour": [12] * 240}]).alarm


def test_constant_column_precedes_duplicate_rows_that_it_causes():
    def create_columns(rng, batches):
        return {"x": rng.normal(size=len(batches)), "y": rng.integers(0, 9, len(batches))}

    findings = check_last_batch(create_columns, pl.lit(0.5), batch_count=20)
    assert (findings[0].column, findings[-1].column, findings[-1].type) == ("x", None, "duplicates")


def test_monitor_tolerates_daylight_saving_time():
    shifted = create_batch(16).with_columns(pl.col("sold_at").dt.offset_by("1h"))
    assert not howfar.monitor_batches([*get_profiles(0, 16), shifted]).alarm


def test_monitor_learns_weekly_pattern():
    # Day 0 is a Monday, and day 24 a Thursday.
    days = [create_batch(day, 150 if day % 7 >= 5 or day == 24 else 800) for day in range(28)]
    report = howfar.monitor_batches(pl.concat(days), by="sold_at:day")
    assert list_alarms(report) == [24]
    assert (report.batches[24].name, report.batches[24].findings[0].type) == ("2024-02-08", "row_count")


def test_hourly_batches_raise_no_alarm_where_time_of_day_wraps():
    # The busy hours put the mean time of day at 12:30, so its opposite is the middle of a batch.
    rng, hours = np.random.default_rng(0), np.arange(24 * 10)
    hours = hours.repeat(np.where(abs(hours % 24 - 12) < 4, 60, 30))
    times = np.datetime64("2024-01-01", "ms") + (3.6e6 * (hours + rng.random(len(hours)))).astype(int)
    report = howfar.monitor_batches({"when": times}, by="when:hour")
    assert list_alarms(report) == []
    keys, numbers = report._judged[-24].get_limits()
    _, low, high = numbers[:, keys.index("when\tmean\ttime of day\t")]
    assert high - low < 720


def test_alarmed_batches_stay_out_of_baseline():
    batches = [*get_profiles(0, 15), *map(create_broken_batch, range(15, 33)), *get_profiles(33, 34)]
    assert list_alarms(howfar.monitor_batches(batches)) == list(range(15, 33))


def test_incident_before_first_check_does_not_mask_next_one():
    batches = [*get_profiles(0, 5), create_broken_batch(5), *get_profiles(6, 16), create_broken_batch(16)]
    assert list_alarms(howfar.monitor_batches(batches)) == [16]


def test_slow_drift_is_listed_without_alarm():
    rng, days = np.random.default_rng(0), np.arange(70).repeat(400)
    table = {
        "day number": days,
        "x": rng.normal(10 + 0.04 * (days - 30).clip(0)),
        "y": rng.normal(size=len(days)),
    }
    report = howfar.monitor_batches(table, by="day number")
    [drift] = report.drift
    assert list_alarms(report) == []
    assert (drift.column, drift.change[:6]) == ("x", "median")
    assert 26 <= int(drift.since) <= 35
    assert repr(report).startswith("No alarm on day number 69 ")


def test_drift_after_long_stable_baseline_does_not_freeze_it():
    rng, days = np.random.default_rng(0), np.arange(170).repeat(3000)
    levels = 0.05 * (days - 120).clip(0)
    table = {"day": days, "x": rng.normal(levels), "y": rng.random(len(days)) < 0.3 + levels / 8}
    report = howfar.monitor_batches(table, by="day")
    assert list_alarms(report) == []
    assert {drift.column for drift in report.drift} == {"x", "y"}


def test_monitor_excludes_rows_without_batch_key():
    report = howfar.monitor_batches(
        {"when": ["2024-01-01", "2024-01-02", None], "x": [1, 2, 3]}, by="when:day"
    )
    assert [batch.name for batch in report.batches] == ["2024-01-01", "2024-01-02"]
    assert report.notes == ("No batch holds the 1 row without a valid when.",)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ({"x": [1]}, {}, "One batch has no history"),
        ([], {}, "batches is empty"),
        ({"x": [1], "key": [None]}, {"by": "key"}, "no valid value"),
        ([{"x": [1]}], {"alpha": 1}, "alpha must be"),
        ([{"x": [1]}], {"accept": "no"}, "accept must be"),
        ([{"x": [1]}] * 2, {"name": "a"}, "name= names one batch"),
        ([{"x": [1]}] * 2, {"ignore": ["y"]}, "no such column"),
    ],
)
def test_monitor_rejects_invalid_arguments(batches, options, message):
    with pytest.raises(ValueError, match=message):
        howfar.monitor_batches(batches, **options)
