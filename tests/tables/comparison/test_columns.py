import math
from operator import attrgetter

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from tests.tables.column_cases import compare_many_columns, compare_single_column


def generate_normal(size, seed, mean=0.0, sd=1.0):
    return np.random.default_rng(seed).normal(mean, sd, size)


def generate_categories(size, seed, probabilities):
    probabilities = np.divide(probabilities, np.sum(probabilities))
    return np.char.add(
        "level ", np.random.default_rng(seed).choice(len(probabilities), size, p=probabilities).astype(str)
    )


def generate_zipf(size, seed):
    return generate_categories(size, seed, 1 / np.arange(1, 4000))


CHANGES = {
    "a shift at a tiny scale": (generate_normal(200, 0, 1, 1e-6), generate_normal(200, 1, 1 + 5e-6, 1e-6)),
    "a shift beside an outlier": (np.append(generate_normal(500, 0), 1e15), generate_normal(500, 1, 0.5)),
    "a larger scale": (generate_normal(500, 0), generate_normal(500, 1, sd=1.6)),
    "half null": (generate_normal(200, 0), np.where(np.arange(200) % 2, generate_normal(200, 1), np.nan)),
    "all null": (generate_normal(200, 0), [None] * 200),
    "a changed constant": ([7] * 40, [8] * 40),
    "a changed constant word": (["v1"] * 40, ["v2"] * 40),
    "a new point mass": (generate_normal(5000, 0), np.append(generate_normal(4950, 1), [0.0] * 50)),
    "a few outliers": (
        generate_normal(5000, 0),
        np.append(generate_normal(4980, 1), generate_normal(20, 2, 50)),
    ),
    "a category that became common": (
        generate_zipf(2000, 0),
        np.append(generate_zipf(1900, 1), ["level 3000"] * 100),
    ),
    "singletons": (
        generate_categories(2000, 0, [1] * 300),
        [*generate_categories(30, 1, [1] * 300), *map("typo {}".format, range(20))],
    ),
    "a new category of 1%": (generate_zipf(20_000, 0), np.append(generate_zipf(19_800, 1), ["new"] * 200)),
}
NO_CHANGES = {
    "one new rare category": (["a", "b"] * 25, ["a", "b"] * 1000 + ["c"]),
    "one different row beside a constant": (["a"] * 2000, ["a"] * 49 + ["b"]),
    "a constant": ([1.5] * 30, [1.5] * 3000),
    "null in both": ([None] * 30, [None] * 3000),
    "the same rows": (generate_normal(500, 0), generate_normal(500, 0)),
}


@pytest.mark.parametrize("case", CHANGES)
def test_compare_detects_change(case):
    column = compare_single_column(*CHANGES[case])
    assert column.different and column.p_value < 1e-3 and column.hellinger > 0


@pytest.mark.parametrize("case", NO_CHANGES)
def test_compare_finds_no_difference_in_unchanged_column(case):
    column = compare_single_column(*NO_CHANGES[case])
    assert column.p_value > 0.5 and column.low == 0 and column.hellinger < 0.1


@pytest.mark.parametrize("sizes", [(30, 30), (2000, 50), (20, 50_000), (5000, 5000)])
def test_distance_of_disjoint_columns_is_near_one(sizes):
    size_a, size_b = sizes
    for a, b in [
        (generate_normal(size_a, 0), generate_normal(size_b, 1, 100)),
        (generate_normal(size_a, 0), generate_normal(size_b, 1) + 100 * (-1) ** np.arange(size_b)),
        (
            generate_categories(size_a, 0, [1] * 8),
            np.char.add(generate_categories(size_b, 1, [1] * 8), " too"),
        ),
    ]:
        assert compare_single_column(a, b).hellinger > 0.95


@pytest.mark.parametrize("size", [15, 50, 2000])
def test_distance_of_disjoint_rare_categories_is_near_one(size):
    a, b = (
        generate_categories(2000, 0, [1] * 500),
        np.char.add(generate_categories(size, 1, [1] * 500), " too"),
    )
    column = compare_single_column(a, b, types={"x": "category"})
    assert column.different and column.hellinger > 0.95


@pytest.mark.parametrize("case", CHANGES)
def test_statistics_are_invariant_to_row_order_and_table_order(case):
    a, b = CHANGES[case]
    baseline, swapped = compare_single_column(a, b), compare_single_column(b[::-1], a[::-1])
    get_statistics = attrgetter(
        "hellinger", "low", "high", "p_value", "ks", "wasserstein", "js", "psi", "cells"
    )
    assert get_statistics(swapped) == pytest.approx(get_statistics(baseline))


@pytest.mark.parametrize("scale, offset", [(1e-9, 0), (1000, 32), (1e200, 0)])
def test_affine_transform_changes_only_wasserstein(scale, offset):
    a, b = generate_normal(700, 0).round(1), generate_normal(400, 1, 0.3).round(1)
    baseline, scaled = (
        compare_single_column(a, b),
        compare_single_column(a * scale + offset, b * scale + offset),
    )
    assert (scaled.hellinger, scaled.ks, scaled.psi) == (baseline.hellinger, baseline.ks, baseline.psi)
    assert scaled.wasserstein == pytest.approx(baseline.wasserstein * scale, rel=1e-6, abs=0)


@pytest.mark.parametrize("digits", [0, 1, 12])
def test_ks_wasserstein_and_quantiles_match_scipy_on_non_null_values(digits):
    a, b = generate_normal(3000, 0, sd=5).round(digits), generate_normal(1700, 1, 1, 6).round(digits)
    column = compare_single_column(np.append(a, [np.nan] * 1000), b)
    assert column.missing == [0.25, 0]
    assert column.ks == pytest.approx(stats.ks_2samp(a, b).statistic, rel=1e-12, abs=0)
    assert column.wasserstein == pytest.approx(stats.wasserstein_distance(a, b), rel=1e-12, abs=0)
    assert column.quantiles["0.9"] == pytest.approx([np.quantile(a, 0.9), np.quantile(b, 0.9)])
    assert column.error is None


def test_wasserstein_is_exact_for_large_integers_and_nanoseconds():
    steps = np.arange(300) % 100 * 10
    assert compare_single_column(2**62 + steps, 2**62 + steps + 3).wasserstein == pytest.approx(3)
    times = np.datetime64("2024-01-01", "ns") + steps
    assert compare_single_column(times, times + 3).wasserstein == pytest.approx(3e-9, rel=1e-6, abs=0)


def test_js_and_psi_include_null_bin():
    a, b = np.array([[60, 30, 10, 0], [40, 30, 10, 20]])
    column = compare_single_column(*(np.repeat(["x", "y", None, "z"], counts).tolist() for counts in (a, b)))
    p, q = (a + 0.5) / 102, (b + 0.5) / 102
    assert column.cells == 4
    assert column.js == pytest.approx(jensenshannon(a, b) ** 2)
    assert column.psi == pytest.approx(np.sum((p - q) * np.log(p / q)))
    assert (column.new_levels, column.lost_levels, column.levels["z"]) == (["z"], [], [0, 20 / 90])


@pytest.mark.parametrize("shift", [0.3, 1.0])
def test_distance_is_unbiased_and_interval_has_nominal_coverage(shift):
    columns = compare_many_columns(generate_normal((150, 400), 0), generate_normal((150, 400), 1, shift))
    expected = math.sqrt(-math.expm1(-(shift**2) / 8))
    assert np.mean([column.hellinger for column in columns]) == pytest.approx(expected, abs=0.015)
    assert np.mean([column.low <= expected <= column.high for column in columns]) > 0.9


@pytest.mark.parametrize("sizes", [(30, 30), (2000, 50)])
@pytest.mark.parametrize(
    "generate_sample", [generate_normal, lambda *args: generate_normal(*args).round(), generate_zipf]
)
def test_random_splits_keep_type_one_error_rate(sizes, generate_sample):
    columns = compare_many_columns(generate_sample((150, sizes[0]), 2), generate_sample((150, sizes[1]), 3))
    assert sum(column.p_value <= 0.05 for column in columns) <= 13


@pytest.mark.parametrize("shape", ["standard_normal", "standard_exponential"])
def test_power_against_shift_is_at_least_that_of_ks(shape):
    a, b = getattr(np.random.default_rng(4), shape)((2, 200, 100))
    rejection_count = sum(column.p_value <= 0.05 for column in compare_many_columns(a, b + 0.25))
    assert rejection_count >= np.sum(stats.ks_2samp(a, b + 0.25, axis=1).pvalue <= 0.05)


def generate_sentences(row_count, seed, length=8):
    words = np.char.add("w", np.random.default_rng(seed).zipf(1.3, (row_count, length)).astype(str))
    return [" ".join(row) for row in words]


def test_compare_detects_change_in_text_length_and_words():
    baseline = generate_sentences(1000, 0)
    assert not compare_single_column(baseline, generate_sentences(1000, 1)).different
    longer = compare_single_column(baseline, generate_sentences(1000, 1, length=10))
    assert longer.type == "text" and longer.different and longer.change.startswith("length")
    replaced = compare_single_column(
        baseline, [text.replace("w7 ", "ok ") for text in generate_sentences(1000, 1)]
    )
    assert replaced.different and '"ok" is new' in replaced.change


def test_compare_reports_type_mismatch_as_difference():
    column = compare_single_column(generate_normal(100, 0), ["low", "high"] * 50)
    assert column.different and column.hellinger == 1
    assert column.change == "numbers in table A, words in table B"


@pytest.mark.parametrize(
    "a, b, change",
    [
        (np.arange(1001) / 2, np.arange(1001) / 2 + 100, "median 250 → 350"),
        (
            np.arange(1000) / 2,
            [*np.arange(800) / 2, *np.arange(200) * 9.0 + 400],
            "90th percentile 450 → 1292",
        ),
        (
            np.arange(-500, 501) / 10,
            np.arange(-500, 501) / 5,
            "wider: 10th percentile -40 → -80, 90th percentile 40 → 80",
        ),
        (
            np.arange(1000) / 10,
            np.delete(np.arange(1000), slice(400, 601)) / 10,
            "40 to 59 in 19% → 0% of rows",
        ),
        (np.arange(5000) % 100, np.arange(5000) % 100 // 5 * 5, "now rounded to multiples of 5"),
        (
            np.arange(1001) * np.timedelta64(60_000, "ms"),
            np.arange(1000, 2001) * np.timedelta64(60_000, "ms"),
            "median 8:20:00 → 1 day 1:00:00",
        ),
        (["x, y"] * 100, ["x, y", "z"] * 50, '"x, y" 100% → 50%, z is new (50%)'),
        ([2007] * 50, [2009] * 50, "constant 2007 → 2009"),
        ([1.5, 2.5] * 100, [1.5, 2.5, None, None] * 50, "missing 0% → 50%"),
        (["a", "b"] * 100, ["a", "a", "a", "b", "b", "b", "b", "c"] * 25, "c is new (12%), a 50% → 38%"),
        (["a", "b"] * 50, ["a", "b"] * 100, "no change"),
    ],
)
def test_change_is_described_in_units_of_column(a, b, change):
    assert compare_single_column(a, b).change == change


def test_minor_change_is_described_by_overall_shape():
    codes = np.random.default_rng(0).integers(0, 200, (2, 200))
    assert compare_single_column(*codes.repeat(100, axis=1)).change.startswith(
        ("similar shape (median ", "median ", "10th", "25th", "75th", "90th")
    )
