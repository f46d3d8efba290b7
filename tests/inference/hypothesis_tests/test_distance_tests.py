import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import howfar
from benchmarks.two_sample_cases import NULL_CASES
from howfar.inference.hypothesis_tests import distance_tests
from howfar.inference.resampling.permutations import generate_permutations

TESTS = [howfar.energy_test, howfar.mmd_test, howfar.two_sample_test]
X, Y = np.random.default_rng(0).normal(size=(2, 40, 3))


def test_generate_permutations_is_uniform_and_starts_with_observed_labels():
    labels = np.array([2, 0, 1, 2, 0])
    contrasts = np.hstack(
        [
            np.vstack(
                [
                    block
                    for c in batch.contrast_indices
                    for block in batch.generate_contrasts(c, [slice(0, 2), slice(2, 5)], np.float64)
                ]
            )
            for batch in generate_permutations(labels, 5999, np.random.default_rng(0))
        ]
    )
    assert np.sign(contrasts[:, 0]).tolist() == [-1, 1, -1, -1, 1, -1, 0, 1, -1, 0]
    counts = Counter(map(bytes, contrasts.T.copy()))
    assert len(counts) == 30
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(
    ("test", "measure"), [(howfar.energy_test, howfar.energy), (howfar.mmd_test, howfar.mmd)]
)
@pytest.mark.parametrize("column_count", [1, 3])
def test_p_value_approximates_full_enumeration(test, measure, column_count):
    pool = np.round(np.vstack([X[:5], Y[:4] + 1])[:, :column_count])
    splits = [np.isin(range(9), indices) for indices in itertools.combinations(range(9), 5)]
    distances = np.array([measure(pool[split], pool[~split]) for split in splits])
    result = test(pool[:5], pool[5:], permutations=19_999, rng=0)
    assert result.statistic == pytest.approx(distances[0], rel=1e-12, abs=0)
    assert result.pvalue == pytest.approx(np.mean(distances > distances[0] - 1e-9), abs=0.01)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("null", NULL_CASES)
def test_permutation_tests_control_type_i_error(test, null):
    rng = np.random.default_rng(1)
    pvalues = np.array([test(*NULL_CASES[null](rng), permutations=39, rng=rng).pvalue for _ in range(40)])
    assert (pvalues <= 0.05).sum() <= 6
    assert pvalues.mean() > 0.38


@pytest.mark.parametrize("test", TESTS)
def test_p_value_is_one_for_identical_samples(test):
    for x in (X, X[:, 0], X.round(), np.ones((5, 2))):
        assert test(x, x[::-1], rng=0).pvalue == test(x, np.concatenate([x, x]), rng=0).pvalue == 1


@pytest.mark.parametrize("test", TESTS)
def test_permutation_tests_are_reproducible_across_thread_counts(test):
    x, y = np.random.default_rng(2).normal(size=(2, 600, 2))
    parallel = test(x, y, permutations=99, rng=3)
    howfar.set_threads(1)
    try:
        assert test(x, y, permutations=99, rng=3) == parallel
    finally:
        howfar.set_threads(None)


@pytest.mark.parametrize("test", TESTS)
def test_permutation_tests_detect_shifted_third_sample(test):
    assert test(X[:20], X[20:], Y, rng=0).pvalue > 0.05
    assert test(X[:20], X[20:], Y + 2, rng=0).pvalue == 0.001


@pytest.mark.parametrize("test", TESTS)
def test_permutation_tests_match_columns_by_name(test):
    x, y = (pd.DataFrame(sample, columns=list("abc")) for sample in (X, Y))
    assert test(x, y[list("cab")], rng=0).pvalue == test(X, Y, rng=0).pvalue


@pytest.mark.parametrize("test", TESTS[:2])
def test_nystrom_p_value_approximates_exact_p_value(test, monkeypatch):
    x, y = np.random.default_rng(4).normal([[[0]], [[0.07]]], size=(2, 400, 3))
    monkeypatch.setattr(distance_tests, "MAX_EXACT_ROW_COUNT", 500)
    monkeypatch.setattr(distance_tests, "LANDMARK_COUNT", 200)
    approximate, exact = test(x, y, rng=0), test(x, y, exact=True, rng=0)
    assert (approximate.landmarks, exact.landmarks) == (200, None)
    assert "200 landmarks" in str(approximate)
    assert approximate.statistic == exact.statistic
    assert approximate.pvalue == pytest.approx(exact.pvalue, abs=0.02)


@pytest.mark.parametrize("test", TESTS)
def test_permutation_tests_reject_invalid_arguments(test):
    with pytest.raises(ValueError, match="x has 3 and y has 2"):
        test(X, Y[:, :2])
    with pytest.raises(ValueError, match="y has too few rows"):
        test(X, Y[:1])
    with pytest.raises(ValueError, match="permutations must be an integer of at least 1; got 0"):
        test(X, Y, permutations=0)


@pytest.mark.parametrize("test", TESTS[:2])
def test_distance_tests_reject_missing_values(test):
    with pytest.raises(ValueError, match=r"y has a missing value \(NaN\) in row 0, column 1"):
        test(X, Y * [1, np.nan, 1])
