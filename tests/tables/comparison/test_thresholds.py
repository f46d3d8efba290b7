import re

import numpy as np
import polars as pl
import pytest

import howfar
from tests.tables.row_cases import generate_correlated_table


def generate_groups(group_size, shifts, seed=0):
    """Standard normal x and y in groups g00, g01, ...; x is shifted by each group's entry of `shifts`."""
    group = np.arange(len(shifts)).repeat(group_size)
    x, y = np.random.default_rng(seed).normal(size=(2, len(group)))
    return pl.DataFrame(
        {"group": [f"g{index:02}" for index in group], "x": x + np.take(shifts, group), "y": y}
    )


def get_failure_subjects(table, by="group", fail_above=0.2, **options):
    report = howfar.compare(table, by=by, fail_above=fail_above, **options)
    return [failure.partition(" by at least")[0] for failure in report.failures]


@pytest.mark.parametrize("rows_per_day", [1, 3, 20])
def test_one_shifted_week_of_52_fails_and_is_named(rows_per_day):
    days = np.arange(364).repeat(rows_per_day)
    x = np.random.default_rng(0).normal(size=len(days)) + 100 * (days // 7 == 16)
    table = {"when": np.datetime64("2024-01-01") + days, "x": x}
    assert get_failure_subjects(table, "when:week", joint=False) == ["column x differs in group 2024-W17"]


@pytest.mark.parametrize(
    ("values", "broken_value"), [([0.5, 1.5, 2.5], None), (["a", "b", "c"], "d"), (["a", "b", "c"], None)]
)
def test_constant_or_null_group_fails_and_is_named(values, broken_value):
    table = generate_groups(60, [0] * 30)
    x = [broken_value if index // 60 == 7 else values[index % 3] for index in range(table.height)]
    assert get_failure_subjects(table.with_columns(x=pl.Series(x)), joint=False) == [
        "column x differs in group g07"
    ]


def test_group_with_null_keys_fails_and_is_named():
    table = generate_groups(100, [0] * 12).with_row_index("user_id")
    assert get_failure_subjects(table, joint=False) == []
    table = table.with_columns(pl.when(pl.col("group") != "g03").then("user_id"))
    assert get_failure_subjects(table, joint=False) == ["column user_id differs in group g03"]


@pytest.mark.parametrize(
    ("shifts", "expected"),
    [([0, 5, 0], {"g01"}), ([0, 0, 5, 0, -5, 0], {"g02", "g04"}), ([0, 2, 4], {"g00", "g01", "g02"})],
)
def test_only_outlying_groups_are_named(shifts, expected):
    subjects = get_failure_subjects(generate_groups(300, shifts))
    assert subjects and all(set(re.findall(r"g\d\d", subject)) == expected for subject in subjects)


def test_failures_of_two_groups_name_both():
    assert get_failure_subjects(generate_groups(300, [0, 2])) == [
        "column x differs between groups g00 and g01",
        "whole rows differ between groups g00 and g01",
    ]


def test_gradual_drift_fails_between_extreme_groups():
    # The ends are 0.28 apart, but each is only 0.15 from the pool of the others.
    table = generate_groups(4000, np.linspace(0, 0.8, 8))
    assert get_failure_subjects(table, joint=False) == ["column x differs between groups g00 and g07"]


@pytest.mark.parametrize(("group_count", "group_size"), [(3, 300), (20, 100)])
def test_group_with_flipped_correlation_fails_and_is_named(group_count, group_size):
    rng = np.random.default_rng(0)
    table = pl.concat(
        generate_correlated_table(rng, group_size, -0.99 if index == 1 else 0.99).with_columns(group=index)
        for index in range(group_count)
    )
    assert get_failure_subjects(table) == ["whole rows differ in group 1"]


def test_looser_column_threshold_applies_to_groups_and_whole_rows():
    table = generate_groups(500, [0, 0, 0, 1.2])
    assert len(get_failure_subjects(table)) == 2
    assert get_failure_subjects(table, fail_above={None: 0.2, "x": 0.6}) == []


@pytest.mark.parametrize(("shift", "threshold"), [(0, 0), (0.5715, 0.2)])
def test_groups_at_threshold_distance_rarely_fail(shift, threshold):
    # Half of the groups are shifted, so 100 pairs are exactly `threshold` apart.
    assert np.sqrt(-np.expm1(-(shift**2) / 8)) == pytest.approx(threshold, abs=1e-4)
    tables = (generate_groups(150, [0, shift] * 10, seed).drop("y") for seed in range(30))
    assert sum(bool(get_failure_subjects(table, fail_above=threshold, joint=False)) for table in tables) <= 3


def test_equal_groups_rarely_fail_in_whole_rows_at_threshold_0():
    tables = (generate_groups(60, [0] * 5, seed) for seed in range(20))
    assert sum(bool(get_failure_subjects(table, fail_above=0)) for table in tables) <= 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore": ["x", "empty"], "fail_above": 0.2}, "keys or advancing times"),
        ({"ignore": ["x"], "fail_above": 0.2}, "keys or advancing times"),
        ({"columns": ["empty"], "fail_above": 0.2}, "every value is missing"),
        ({"ignore": ["x"], "fail_above": {"x": 0.2}}, r"no column with a limit \('x'\) was compared"),
    ],
)
def test_thresholds_that_check_nothing_raise_value_error(options, cause):
    a = pl.DataFrame({"user_id": range(500), "x": [0.5, 1.5] * 250, "empty": [None] * 500})
    with pytest.raises(ValueError, match=f"^fail_above= checked nothing: .*{cause}"):
        howfar.compare(a, a.with_columns(pl.col("user_id") + 500), **options)


def test_table_of_only_keys_can_fail_or_pass_its_own_threshold():
    a = {"user_id": range(500)}
    assert howfar.compare(a, {"user_id": [None] * 500}, fail_above=0.2).failures
    assert howfar.compare(a, {"user_id": range(500, 1000)}, fail_above={"user_id": 0.2}).failures == ()
