import numpy as np
import pytest
from scipy import stats

import howfar
from benchmarks.bench_fit import NULL_CASES, run_check_fit
from howfar.distributions.families.univariate import Univariate
from howfar.inference.fitting import goodness_of_fit
from howfar.inference.fitting.anderson_darling import compute_chi_squared_sum_tail


def test_null_cases_cover_every_univariate_family():
    exported = {name: getattr(howfar, name) for name in dir(howfar) if name[0].isupper()}
    assert {name for name, own in exported.items() if issubclass(own, Univariate)} == {
        *NULL_CASES,
        "Bernoulli",
    }


@pytest.mark.parametrize("name", NULL_CASES)
def test_check_fit_recovers_family_and_rejects_contaminated_sample(name):
    truth = NULL_CASES[name]
    x = truth.rvs(1500, random_state=1)
    result = run_check_fit(name, x)
    assert result.pvalue > 0.05
    assert name == "VonMises" or howfar.ks(result.distribution, truth) < 0.03
    x[:300] = truth.ppf(0.7)
    assert run_check_fit(name, x).pvalue < 1e-4


@pytest.mark.parametrize(
    ("family", "truth", "known"),
    [
        (howfar.Gamma, stats.gamma(0.05, scale=1e-9), {"floc": 0}),
        (howfar.Gamma, stats.gamma(5000, scale=1e9), {"floc": 0}),
        (howfar.Gumbel, stats.gumbel_r(1e9, 3), {}),
        (howfar.Logistic, stats.logistic(1e-8, 1e-10), {}),
        (howfar.LogNormal, stats.lognorm(3, scale=1e-12), {"floc": 0}),
    ],
)
def test_fit_matches_scipy_at_extreme_scales(family, truth, known):
    x = truth.rvs(300, random_state=0)
    result, fitted = howfar.check_fit(x, family), truth.dist(*truth.dist.fit(x, **known))
    assert howfar.ks(x, result.distribution) == pytest.approx(
        stats.ks_1samp(x, fitted.cdf).statistic, abs=1e-4
    )


@pytest.mark.parametrize(("shape", "seed"), [(1e4, 3), (1e4, 4), (1e9, 2)])
def test_fit_converges_along_a_narrow_valley_of_the_likelihood(shape, seed):
    x = stats.gamma(shape).rvs(100, random_state=seed)
    # At such a shape, the estimate is almost that of the moments.
    assert howfar.check_fit(x, howfar.Gamma).distribution.shape == pytest.approx(
        x.mean() ** 2 / x.var(), rel=0.01, abs=0
    )


@pytest.mark.parametrize("shape", [0.05, 3])
def test_fit_of_grouped_values_matches_scipy(shape):
    x = stats.gamma(shape).rvs(50_000, random_state=0)
    fit, (expected_shape, _, expected_scale) = (
        howfar.check_fit(x, howfar.Gamma).distribution,
        stats.gamma.fit(x, floc=0),
    )
    assert (fit.shape, fit.scale) == pytest.approx((expected_shape, expected_scale), rel=2e-5, abs=0)


@pytest.mark.parametrize("row_count", [12, 200])
def test_normal_test_matches_scipy(row_count):
    x = stats.t(6).rvs(row_count, random_state=3)
    expected = stats.goodness_of_fit(stats.norm, x, statistic="ad", n_mc_samples=3999, rng=0)
    statistic, pvalue = howfar.check_fit(x, howfar.Normal)
    # SciPy estimates the standard deviation with n − 1.
    assert statistic == pytest.approx(expected.statistic, rel=0.1, abs=0)
    assert pvalue == pytest.approx(expected.pvalue, rel=0.15, abs=0.005)


@pytest.mark.parametrize("name", ["Exponential", "Poisson"])
def test_limit_distribution_matches_bootstrap(name, monkeypatch):
    x = NULL_CASES[name].rvs(150, random_state=2)
    asymptotic = run_check_fit(name, x)
    monkeypatch.setattr(goodness_of_fit, "_MIN_ASYMPTOTIC_ROW_COUNT", 1000)
    assert run_check_fit(name, x).pvalue == pytest.approx(asymptotic.pvalue, rel=0.4, abs=0)


@pytest.mark.parametrize("value", [0.5, 3, 8, 100])
def test_chi_squared_sum_tail_matches_equal_weights(value):
    assert compute_chi_squared_sum_tail(np.full(3, 2.0), 2 * value) == pytest.approx(
        stats.chi2.sf(value, 3), rel=0.05, abs=0
    )


def test_check_fit_states_when_there_is_nothing_to_test():
    assert "nothing was tested" in str(howfar.check_fit([0, 1, 1] * 9, howfar.Bernoulli))
    assert "on its bounds" in howfar.check_fit([0, 1] * 20, howfar.Beta).note
    for family, value in (howfar.Gamma, -1), (howfar.Pareto, -1), (howfar.Poisson, 0.5), (howfar.Beta, 2):
        result = howfar.check_fit([value, *[1] * 9], family)
        assert (result.pvalue, result.distribution) == (0, None) and f"the value {value}" in result.note


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": [1] * 10}, ValueError, "constant"),
        ({"x": [1, 2]}, ValueError, "too few rows"),
        ({"x": np.eye(10)}, ValueError, "one column"),
        ({"family": howfar.Binomial}, ValueError, "Pass fixed="),
        ({"fixed": {"loc": 0}}, ValueError, "fixed must be"),
        ({"family": howfar.Normal(0, 1)}, TypeError, "use ks_test"),
        ({"family": howfar.Dirichlet}, TypeError, "univariate family"),
    ],
)
def test_check_fit_rejects_invalid_input(arguments, error, message):
    with pytest.raises(error, match=message):
        howfar.check_fit(**{"x": range(10), "family": howfar.Normal} | arguments)
