import itertools
import math

import numpy as np
import pytest
from scipy import stats

import howfar
from howfar import Categorical
from howfar.inference.hypothesis_tests import ks_p_values


def approx_relative(expected, rel=1e-10):
    return pytest.approx(expected, rel=rel, abs=0)


@pytest.mark.parametrize("distinct_count", [1, 2, 4, 1000])
def test_ks_test_matches_enumeration_of_partitions(distinct_count):
    rng = np.random.default_rng(distinct_count)
    for n, m in [(1, 1), (1, 6), (5, 5), (7, 4)]:
        pooled = rng.integers(0, distinct_count, n + m)
        splits = itertools.combinations(range(n + m), n)
        distances = np.array([howfar.ks(pooled[list(split)], np.delete(pooled, split)) for split in splits])
        result = howfar.ks_test(pooled[:n], pooled[n:])
        assert result.statistic == distances[0]
        assert result.pvalue == approx_relative(np.mean(distances > distances[0] - 1e-12))


@pytest.mark.parametrize(
    ("n", "m", "shift"), [(80, 80, 0), (80, 80, 3), (900, 900, 0.1), (300, 1700, 1), (3, 900, 0)]
)
def test_ks_test_matches_scipy_without_ties(n, m, shift):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=n), rng.normal(shift, size=m)
    assert tuple(howfar.ks_test(x, y)) == approx_relative(tuple(stats.ks_2samp(x, y, method="exact")))


@pytest.mark.parametrize(
    ("n", "m", "ones"), [(2_000, 3_000, (1_000, 1_400)), (9_000, 500, (900, 200)), (10**5, 10**5, (2, 11))]
)
def test_ks_test_matches_hypergeometric_tail_for_binary_data(n, m, ones):
    k, total = np.arange(n + 1), sum(ones)
    is_as_extreme = abs(k * m - (total - k) * n) >= abs(ones[0] * m - ones[1] * n)
    result = howfar.ks_test(np.arange(n) < ones[0], np.arange(m) < ones[1])
    assert result.pvalue == approx_relative(
        stats.hypergeom.pmf(k[is_as_extreme], n + m, total, n).sum(), 1e-8
    )


def test_ks_test_matches_convolution_for_mixed_tie_lengths():
    rng = np.random.default_rng(1)
    counts, n, m = np.array([3, 1, 700, 50, 1, 1, 600, 300, 44]), 700, 1_000
    pooled = rng.permutation(np.repeat(np.arange(9), counts))
    result = howfar.ks_test(pooled[:n], pooled[n:])
    inside, i = np.array([1.0]), np.arange(n + m + 1)
    for run, end in zip(counts, counts.cumsum(), strict=True):
        inside = np.convolve(inside, stats.binom.pmf(np.arange(run + 1), run, 0.4))
        inside[abs(i[: end + 1] / n - (end - i[: end + 1]) / m) > result.statistic - 1e-12] = 0
    assert result.pvalue == approx_relative(1 - inside[n] / stats.binom.pmf(n, n + m, 0.4))


@pytest.mark.parametrize("digits", [1, 9])
def test_asymptotic_p_value_approximates_exact_p_value(digits, monkeypatch):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=150_000).round(digits), rng.normal(0.012, size=120_000).round(digits)
    asymptotic = howfar.ks_test(x, y)
    monkeypatch.setattr(ks_p_values, "EXACT_SIZE_THRESHOLD", math.inf)
    exact = howfar.ks_test(x, y)
    assert (asymptotic.exact, exact.exact) == (False, True)
    assert asymptotic.pvalue == approx_relative(exact.pvalue, 0.03)


def test_ks_test_rejects_at_nominal_rate_for_discrete_data():
    rng = np.random.default_rng(3)
    pvalues = [howfar.ks_test(*rng.integers(0, 5, (2, 300))).pvalue for _ in range(2_000)]
    assert 0.03 < np.mean(np.array(pvalues) <= 0.05) < 0.06


def test_ks_test_returns_extremes_for_disjoint_and_equal_samples():
    x = np.arange(5_000)
    assert tuple(howfar.ks_test(x, x + 5_000)) == (1, 0)
    assert tuple(howfar.ks_test(x, x)) == (0, 1)


def test_ks_test_distinguishes_nanosecond_timestamps():
    ticks = np.array([1, 2, 3, 5, 4, 6, 7, 8])
    times = np.datetime64("2024-01-01", "ns") + ticks
    assert howfar.ks_test(times[:4], times[4:]) == howfar.ks_test(ticks[:4], ticks[4:])


@pytest.mark.parametrize("distribution", [stats.norm(1, 2), stats.t(3), stats.gamma(2, loc=-1), stats.norm])
def test_ks_test_matches_scipy_for_continuous_distribution(distribution):
    x = np.random.default_rng(4).normal(0.5, 1.5, 60)
    assert tuple(howfar.ks_test(x, distribution)) == approx_relative(
        tuple(stats.kstest(x, distribution.cdf)), 1e-8
    )


@pytest.mark.parametrize(
    ("distribution", "outcomes", "masses"),
    [
        (stats.binom(3, 0.3), [0, 1, 2, 3], [0.343, 0.441, 0.189, 0.027]),
        (stats.randint(2, 6, loc=0.5), [2.5, 3.5, 4.5, 5.5], [0.25] * 4),
        (stats.rv_discrete(values=([0.1, 0.25, 7], [0.2, 0.5, 0.3])), [0.1, 0.25, 7], [0.2, 0.5, 0.3]),
        (Categorical([1, 2, 0, 1], support=[5, 1, 3, 5]), [1, 5], [0.5, 0.5]),
    ],
)
@pytest.mark.parametrize("n", [2, 7])
def test_ks_test_matches_enumeration_for_discrete_distribution(distribution, outcomes, masses, n):
    counts = np.array([c for c in itertools.product(range(n + 1), repeat=len(masses)) if sum(c) == n])
    distances = abs(counts.cumsum(axis=1) / n - np.cumsum(masses)).max(axis=1)
    probabilities = stats.multinomial.pmf(counts, n, masses)
    for k in range(0, len(counts), len(counts) // 6 + 1):
        result = howfar.ks_test(np.repeat(outcomes, counts[k]), distribution)
        assert result.statistic == pytest.approx(distances[k], abs=1e-13)
        assert result.pvalue == approx_relative(probabilities[distances > distances[k] - 1e-12].sum())


@pytest.mark.parametrize("n", [40, 30_000])
def test_ks_test_approaches_continuous_result_for_large_support(n):
    distribution = stats.randint(0, 10**12)
    result = howfar.ks_test(distribution.rvs(n, random_state=5), distribution)
    assert result.pvalue == approx_relative(
        stats.kstwo.sf(result.statistic, n), 1e-6 if result.exact else 0.01
    )


@pytest.mark.parametrize(
    ("x", "y", "error", "message"),
    [
        ([1, np.nan], [1], ValueError, r"x\[1\] is nan"),
        ([1], [], ValueError, "y is empty"),
        (np.ones((3, 2)), [1], ValueError, "two_sample_test"),
        ([1], "norm", TypeError, "scipy.stats.norm"),
        ([1], stats.norm.cdf, TypeError, "scipy.stats.norm"),
        ([1], stats.norm([0, 1]), ValueError, "batch"),
        ([1], Categorical([1, 2]), TypeError, "support="),
        (stats.norm(), [1], TypeError, "x must be an array"),
    ],
)
def test_ks_test_rejects_invalid_arguments(x, y, error, message):
    with pytest.raises(error, match=message):
        howfar.ks_test(x, y)


@pytest.mark.parametrize("alternative", ["less", "greater"])
@pytest.mark.parametrize(("n", "m"), [(1, 3), (30, 30), (17, 60), (300, 41)])
def test_one_sided_ks_test_matches_scipy(alternative, n, m):
    rng = np.random.default_rng(n)
    for shift in (-1.0, 0.0, 0.4, 30.0):
        x, y = rng.normal(shift, size=n), rng.normal(size=m)
        expected = stats.ks_2samp(x, y, alternative=alternative, method="exact")
        assert tuple(howfar.ks_test(x, y, alternative=alternative)) == pytest.approx(
            tuple(expected), rel=1e-9, abs=1e-100
        )
        expected = stats.ks_1samp(x, stats.norm.cdf, alternative=alternative)
        result = howfar.ks_test(x, howfar.Normal(0, 1), alternative=alternative)
        assert tuple(result) == pytest.approx(tuple(expected), rel=1e-9, abs=1e-13)


@pytest.mark.parametrize("alternative", ["less", "greater"])
def test_one_sided_ks_test_of_binary_values_is_an_exact_count_test(alternative):
    zero_count = 14 if alternative == "greater" else 3
    x, y = [0] * zero_count + [1] * (20 - zero_count), [0] * 4 + [1] * 6
    fisher = stats.fisher_exact([[zero_count, 20 - zero_count], [4, 6]], alternative=alternative)
    binomial = stats.binomtest(zero_count, 20, 0.4, alternative=alternative)
    for other, expected in (y, fisher), (howfar.Bernoulli(0.6), binomial), (stats.bernoulli(0.6), binomial):
        result = howfar.ks_test(x, other, alternative=alternative)
        assert result.pvalue == pytest.approx(expected.pvalue, rel=1e-9, abs=0)


def test_one_sided_ks_test_of_large_and_of_weighted_samples_follows_the_direction():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=200_000), rng.normal(0.01, size=150_000)
    result = howfar.ks_test(x, y, alternative="greater")
    assert result.pvalue == pytest.approx(np.exp(-2 * result.statistic**2 * 600_000 / 7), rel=0.05, abs=0)
    weighted = howfar.Samples(x[:300] - 0.6, rng.uniform(1, 2, 300))
    for other in y[:200], howfar.Normal(0, 1):
        less, greater = (
            howfar.ks_test(weighted, other, alternative=name, rng=0) for name in ("less", "greater")
        )
        assert greater.pvalue < 0.01 < 0.5 < less.pvalue
        assert greater.statistic == pytest.approx(howfar.ks(weighted, other), abs=1e-12)


def test_ks_test_rejects_unknown_alternative():
    with pytest.raises(ValueError, match="alternative must be 'two-sided', 'less' or 'greater'; got 'up'"):
        howfar.ks_test([1, 2], [3, 4], alternative="up")


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("distribution", [stats.zipf(2.5), stats.geom(0.1, loc=0.5)], ids=["zipf", "geom"])
def test_ks_test_of_a_long_tail_matches_its_table_of_outcomes(distribution, alternative):
    x, outcomes = distribution.rvs(200, random_state=0), distribution.support()[0] + np.arange(20_000)
    masses = distribution.pmf(outcomes)
    masses[-1] += max(1 - masses.sum(), 0)
    expected = howfar.ks_test(x, howfar.Categorical(masses, support=outcomes), alternative=alternative)
    actual = howfar.ks_test(x, distribution, alternative=alternative)
    assert tuple(actual) == pytest.approx(tuple(expected), rel=1e-10, abs=0)


@pytest.mark.parametrize("one_count", [5, 30, 100])
def test_tiny_p_value_for_a_rare_outcome_is_a_binomial_tail(one_count):
    result = howfar.ks_test(np.arange(1000) < one_count, howfar.Bernoulli(1e-3))
    assert result.pvalue == pytest.approx(stats.binom.sf(one_count - 1, 1000, 1e-3), rel=1e-11, abs=0)


@pytest.mark.parametrize("n", [1, 2, 17, 140])
@pytest.mark.parametrize("shift", [0, 0.5, 2])
def test_small_sample_p_value_for_a_continuous_distribution_matches_scipy(n, shift):
    result = howfar.ks_test(np.random.default_rng(n).normal(shift, size=n), howfar.Normal(0, 1))
    assert result.pvalue == pytest.approx(stats.kstwo.sf(result.statistic, n), rel=1e-9, abs=0)
