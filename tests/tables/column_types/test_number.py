import math

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.accumulators import factory
from tests.tables.column_cases import (
    assert_column_fails,
    assert_no_difference,
    compare_many_columns,
    compare_single_column,
    run_gate,
)


def generate_texts(size, seed):
    return np.random.default_rng(seed).normal(size=size).round(4).astype(str).tolist()


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (["1.5", "2.5", "<0.5"], ["1.5", "2.5", ">100"], ">100 is new (33%)"),
        (["250.0", "401.9", "V58.6"], ["250.0", "401.9", "E880.9"], "E880.9 is new (33%)"),
        (["1", "2", "3", "Crew", "Crew"], ["1", "2", "3", "", ""], "Crew is gone (40%)"),
    ],
)
def test_gate_fails_change_in_unparsable_values(a, b, expected):
    report = run_gate("x", a * 100, b * 100)
    assert_column_fails(report, "x")
    assert expected in report["x"].change and report["x"].missing[0] == 0


def test_distance_covers_numbers_unparsable_values_and_nulls_jointly():
    labels, counts = ["1.5", "2.5", "<0.5", ">100", None], np.array([[40, 30, 15, 5, 10], [25, 45, 3, 7, 20]])
    column = compare_single_column(*(np.repeat(labels, 100 * own).tolist() for own in counts))
    expected = math.sqrt(1 - np.sqrt(counts.prod(axis=0)).sum() / 100)
    assert (column.type, column.cells, column.missing) == ("number", 5, [0.1, 0.2])
    assert column.hellinger == pytest.approx(expected, abs=0.002)
    assert column.levels["<0.5"] == pytest.approx([15 / 90, 3 / 80])


def test_compare_finds_no_difference_for_two_unparsable_values():
    column = compare_single_column(generate_texts(500, 0), [*generate_texts(500, 1), "see note", "tbd"])
    assert column.type == "number" and not column.different


def test_random_split_with_unparsable_values_keeps_type_one_error_rate():
    rng = np.random.default_rng(0)
    words = rng.choice(["<0.5", ">100", "tbd"], (30, 400), p=[0.6, 0.3, 0.1])
    values = np.where(rng.random(words.shape) < 0.2, words, rng.normal(size=words.shape).round(2).astype(str))
    columns = compare_many_columns(values[:, :300], values[:, 300:])
    assert {column.type for column in columns} == {"number"}
    assert sum(column.p_value <= 0.05 for column in columns) <= 4


def test_rule_selects_rows_with_unparsable_value():
    a = pl.DataFrame({"x": generate_texts(800, 0) + ["<0.5"] * 200})
    b = pl.DataFrame({"x": generate_texts(800, 1) + [">100"] * 200})
    rules = {str(rule): rule for rule in howfar.compare(a, b).where}
    assert rules["x is <0.5"].mask(a).tolist() == (a["x"] == "<0.5").to_list()


def test_gate_fails_different_units_and_passes_equal_units():
    kilograms, pounds = ([f"{20 + index / 10:.1f} {unit}" for index in range(200)] for unit in ("kg", "lb"))
    report = run_gate("weight", kilograms, pounds)
    assert_column_fails(report, "weight")
    assert "kg" in report["weight"].change and "lb" in report["weight"].change
    assert_column_fails(run_gate("weight", kilograms, kilograms[:140] + pounds[140:]), "weight")
    assert_no_difference(run_gate("weight", kilograms, kilograms[::-1]))


@pytest.mark.parametrize("max_exact_row_count", [0, 10**6])
def test_compare_keeps_last_bits_of_uint64(max_exact_row_count, monkeypatch):
    monkeypatch.setattr(factory, "MAX_EXACT_ROW_COUNT", max_exact_row_count)
    a = np.uint64(2**64 - 2000) + np.arange(300, dtype=np.uint64) % 5 * 10
    column = compare_single_column(a, a + np.uint64(3))
    assert column.different and column.wasserstein == pytest.approx(3)
    assert column.quantiles["0.5"] == [2**64 - 1980, 2**64 - 1977]
