"""The private API of SciPy that `scipy_internals` relies on. A failure here means that SciPy changed it."""

import numpy as np
from scipy import stats

from howfar.distributions.adapters import scipy_internals


def test_frozen_distribution_exposes_parameters():
    frozen = stats.gamma(2, 3, scale=4)
    assert scipy_internals.is_frozen(frozen)
    assert not scipy_internals.is_frozen(stats.gamma)
    assert scipy_internals.get_frozen_parameters(frozen) == ((2,), 3, 4)
    assert scipy_internals.get_frozen_parameters(stats.poisson(mu=2)) == ((2,), 0, 1)


def test_multivariate_classes_keep_their_names():
    frozen = stats.multivariate_normal([0]), stats.dirichlet([1, 1]), stats.multinomial(2, [0.5, 0.5])
    expected = ["multivariate_normal_frozen", "dirichlet_frozen", "multinomial_frozen", "StandardNormal"]
    assert [scipy_internals.get_class_name(each) for each in (*frozen, stats.Normal())] == expected


def test_discrete_variables_are_recognized():
    assert not scipy_internals.is_discrete_variable(stats.Normal())
    if hasattr(stats, "Binomial"):  # Discrete random variables need SciPy 1.16.
        assert scipy_internals.is_discrete_variable(stats.Binomial(n=2, p=0.5))


def test_overridden_methods_are_recognized():
    class DensityOnly(stats.rv_continuous):
        def _pdf(self, x):
            return np.ones_like(x)

    for has_formula in (scipy_internals.has_cdf_formula, scipy_internals.has_quantile_formula):
        assert has_formula(stats.norm)
        assert not has_formula(DensityOnly(a=0, b=1))


def test_histogram_exposes_bin_edges():
    assert scipy_internals.get_bin_edges(stats.rv_histogram(([1, 3], [0, 1, 2]))) == (0, 1, 2)
