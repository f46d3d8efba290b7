import numpy as np
import pandas as pd
import polars as pl
import pytest

import howfar
from benchmarks.two_sample_cases import DIFFERENCES

EXPECTED_KINDS = {
    "a small shift of all columns": {"location"},
    "a shift of 1 column in 50": {"location"},
    "a change of variance": {"spread"},
    "a change of correlation alone": {"correlation"},
    "blobs that change shape": {"local structure"},
    "heavier tails": {"tails"},
    "a new cluster of 5%": {"outliers"},
    "a shift in a small-scale column": {"location"},
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_two_sample_test_detects_and_classifies_each_difference(name):
    (draw, size), rng = DIFFERENCES[name], np.random.default_rng(0)
    results = [howfar.two_sample_test(*draw(rng, size), permutations=199, rng=rng) for _ in range(12)]
    assert sum(result.pvalue <= 0.05 for result in results) >= 8
    assert sum(result.kind in EXPECTED_KINDS[name] for result in results) >= 6


@pytest.mark.parametrize("column_count", [1, 10])
def test_two_sample_test_reports_simplest_kind_for_large_difference(column_count):
    x, y = np.random.default_rng(0).normal(size=(2, 200, column_count))
    for seed in range(3):
        assert howfar.two_sample_test(x, y + 5, permutations=199, rng=seed).kind == "location"
        assert howfar.two_sample_test(x, y * 5, permutations=199, rng=seed).kind == "spread"


def test_two_sample_test_is_invariant_to_units():
    x, y = np.random.default_rng(1).normal(size=(2, 80, 3))
    units = np.array([1e-200, 1, 1e200])
    assert (
        howfar.two_sample_test(x * units, y * units, rng=0).pvalue
        == howfar.two_sample_test(x, y, rng=0).pvalue
    )


def draw_people(rng, row_count=400, proportions=(0.5, 0.3, 0.2), null_rate=0.02):
    age = np.where(rng.random(row_count) < null_rate, np.nan, rng.normal(40, 10, row_count))
    return {"age": age, "town": rng.choice(["Ayr", "Ely", "Rye"], row_count, p=proportions).tolist()}


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_two_sample_test_names_changed_column(frame_type):
    rng = np.random.default_rng(2)
    reference = frame_type(draw_people(rng))
    changed_frequencies = howfar.two_sample_test(
        reference, frame_type(draw_people(rng, proportions=(0.3, 0.3, 0.4))), rng=0
    )
    assert (changed_frequencies.kind, changed_frequencies.columns) == ("frequencies", ("town",))
    assert "differ in the frequencies of column 'town'" in str(changed_frequencies)
    changed_nulls = howfar.two_sample_test(reference, frame_type(draw_people(rng, null_rate=0.2)), rng=0)
    assert (changed_nulls.kind, changed_nulls.columns) == ("missing values", ("age",))
    unchanged = howfar.two_sample_test(reference, frame_type(draw_people(rng)), rng=0)
    assert unchanged.kind is None
    assert "no difference found" in str(unchanged)


def test_two_sample_test_detects_shift_despite_outliers():
    x, y = np.random.default_rng(3).normal(size=(2, 300, 3))
    x[0], y[1, 0] = 1e300, -np.inf
    y[:, 2] += 0.5
    result = howfar.two_sample_test(x, y, rng=0)
    assert (result.pvalue, result.kind, result.columns) == (0.001, "location", (2,))


def test_two_sample_test_detects_local_structure_across_row_blocks():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(2, 2000, 2))
    y[:, 1] = 0.6 * y[:, 0] + 0.8 * y[:, 1]
    centers = 10 * rng.integers(5, size=(2, 2000, 2))
    assert (
        howfar.two_sample_test(x + centers[0], y + centers[1], permutations=199, rng=0).kind
        == "local structure"
    )
