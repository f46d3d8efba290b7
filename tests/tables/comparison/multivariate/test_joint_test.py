import json

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.comparison.multivariate.correlations import find_correlation_changes
from howfar.tables.comparison.multivariate.joint_test import compare_rows
from tests.tables.row_cases import (
    generate_correlated_table,
    generate_dependent_table,
    generate_noise_table,
    pool_rows,
    split_randomly,
)


def run_joint_test(a, b, seed=0, **types):
    return compare_rows(pool_rows(a, b, **types), 0.05, seed, TableDesign())


def find_changes(a, b):
    return find_correlation_changes(pool_rows(a, b).binned_features, TableDesign().create_row_design([a, b]))


@pytest.mark.parametrize(
    ("before", "after", "noise_column_count"), [(0, 0.3, 30), (0.95, 0.9, 5), (0.4, -0.1, 300)]
)
def test_changed_correlation_is_attributed_to_its_columns(before, after, noise_column_count):
    rng = np.random.default_rng(1)
    result = run_joint_test(
        generate_correlated_table(rng, 1500, before, noise_column_count),
        generate_correlated_table(rng, 1500, after, noise_column_count),
    )
    assert result.p_value < 1e-6
    assert set(result.columns) == {"x", "y"}
    assert result.correlation_changes[0].correlation == pytest.approx((before, after), abs=0.07)


def test_changed_dependence_of_number_on_category_is_found():
    rng = np.random.default_rng(2)
    result = run_joint_test(
        generate_dependent_table(rng, 1500, [0, 0.4, 0.8], 30),
        generate_dependent_table(rng, 1500, [0.8, 0.4, 0], 30),
    )
    assert result.p_value < 1e-6
    assert set(result.columns) == {"plan", "spend"}


def test_changed_null_pattern_is_correlation_change():
    rng = np.random.default_rng(3)
    a, b = (
        generate_correlated_table(rng, 500, 0).with_columns(y=pl.when(pl.col("x") * sign < 0.7).then("y"))
        for sign in (1, -1)
    )
    assert find_changes(a, b)[0].terms == ("x", "y is missing")


def test_shift_of_correlated_columns_is_not_correlation_change():
    rng = np.random.default_rng(4)
    a, b = (
        generate_correlated_table(rng, 5000, 0.5),
        generate_correlated_table(rng, 5000, 0.5).select(pl.all() + 1),
    )
    assert all(change.p_value > 0.05 for change in find_changes(a, b))


def test_correlation_change_is_found_among_rare_correlated_flags():
    rng = np.random.default_rng(12)
    flags = pl.DataFrame((rng.standard_t(2, (2000, 1)) + rng.normal(size=(2000, 100)) / 2 > 6).astype(float))
    a, b = (
        flags[:1000].hstack(generate_correlated_table(rng, 1000, 0)),
        flags[1000:].hstack(generate_correlated_table(rng, 1000, 0.35)),
    )
    assert [change.columns for change in find_changes(a, b) if change.p_value < 0.01] == [("x", "y")]


def test_joint_test_uses_words_of_free_text():
    rng = np.random.default_rng(5)

    def generate_table(sign):
        price = rng.normal(size=400)
        notes = [f"{'Oil' if sign * p > 0 else 'Ink'} on paper no {rng.integers(10**6)}" for p in price]
        return pl.DataFrame({"price": price, "medium": notes})

    assert set(run_joint_test(generate_table(1), generate_table(-1), medium="text").columns) == {
        "price",
        "medium",
    }


def test_joint_lower_bound_and_estimate_match_closed_form():
    rng = np.random.default_rng(6)
    result = run_joint_test(
        generate_correlated_table(rng, 3000, 0.8), generate_correlated_table(rng, 3000, -0.8)
    )
    expected = np.sqrt(1 - np.sqrt(1 - 0.8**2))
    assert expected - 0.1 < result.low < expected
    assert result.hellinger == pytest.approx(expected, abs=0.04)
    assert result.log_loss < result.baseline_log_loss == pytest.approx(np.log(2))
    assert [sum(histogram) for histogram in result.posterior_histograms] == pytest.approx([1, 1])


@pytest.mark.parametrize(("sizes", "copies"), [((30, 30), 1), ((400, 25), 1), ((100, 100), 8)])
def test_random_splits_control_type_i_error_with_unequal_sizes_and_duplicates(sizes, copies):
    rng = np.random.default_rng(7)
    table = pl.concat([generate_dependent_table(rng, sum(sizes) // copies, [0, 1, 5], 2)] * copies)
    p_values = [run_joint_test(*split_randomly(rng, table, *sizes), seed).p_value for seed in range(40)]
    assert sum(p_value <= 0.05 for p_value in p_values) <= 4


def test_shared_rows_are_not_significant():
    table = generate_noise_table(np.random.default_rng(8), 600, 5)
    for a, b in [(table, table), (table[:500], table[100:]), (table, table[:200])]:
        result = run_joint_test(a, b)
        assert result.p_value > 0.05
        assert result.low == 0


def test_constant_null_and_infinite_columns_give_strict_json():
    table = pl.DataFrame(
        {
            "constant": [1] * 40,
            "null": pl.Series([None] * 40, dtype=pl.Float64),
            "*": pl.Series([None] * 40, dtype=pl.String),
            "extreme": [np.inf, -np.inf, 1e308, -1e308, 5e-324, None, 0.0, 1.0] * 5,
            "note": [""] * 40,
        }
    )
    result = run_joint_test(table[:17], table[17:], note="text")
    assert json.loads(json.dumps(result.to_dict(False), allow_nan=False))["columns"] == []


def test_compare_rows_returns_none_below_ten_rows():
    table = generate_noise_table(np.random.default_rng(9), 50, 2)
    assert run_joint_test(table[:5], table) is None


def test_large_tables_are_sampled_by_seed(monkeypatch):
    monkeypatch.setattr("howfar.tables.comparison.multivariate.joint_test._MAX_ROW_COUNT", 300)
    rng = np.random.default_rng(10)
    a, b = generate_correlated_table(rng, 2000, 0.7), generate_correlated_table(rng, 200, -0.7)
    first, repeated, other = (howfar.compare(a, b, rng=seed) for seed in (1, 1, 2))
    assert first.joint == repeated.joint != other.joint
    assert first.joint["rows_used"] == [300, 200]
    assert "a sample of 300 and 200 rows" in str(first)


def test_shuffled_column_differs_only_in_joint_test():
    a = generate_dependent_table(np.random.default_rng(11), 400, [0, 1, 2], 3)
    report = howfar.compare(a, a.with_columns(pl.col("spend").shuffle(0)))
    assert report.different
    assert not any(column.different for column in report.columns)
    assert set(report.joint["columns"]) == {"plan", "spend"}
    assert howfar.compare(a, a.reverse()).where == ()
