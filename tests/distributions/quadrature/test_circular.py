"""SciPy's circular families, whose measures must not depend on where the circle is cut."""

import math

import numpy as np
import pytest
from scipy import special, stats

import howfar


def approx_quadrature(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-14)


@pytest.mark.parametrize(
    ("kappa", "loc", "shift", "scale"),
    [
        (2, 0, 0.5, 1),
        (2, 3, 0.5 - 2 * math.tau, 1),
        (50, -1, math.pi, 1),
        (1e8, math.pi, 1e-4 - math.tau, 1),
        (2, 1, 2, 24 / math.tau),
    ],
)
def test_von_mises_divergences_match_closed_forms(kappa, loc, shift, scale):
    p, q = stats.vonmises(kappa, loc, scale), stats.vonmises(kappa, loc + shift * scale, scale)
    chord = 2 * abs(math.sin(shift / 2))
    assert howfar.kl(p, q) == approx_quadrature(
        kappa * special.i1e(kappa) / special.i0e(kappa) * chord**2 / 2
    )
    if kappa < 100:
        affinity = special.i0(kappa * math.cos(shift / 2)) / special.i0(kappa)
        assert howfar.bhattacharyya(q, p) == approx_quadrature(-math.log(affinity))
        assert howfar.renyi(p, q, math.inf) == approx_quadrature(kappa * chord)


@pytest.mark.parametrize("shift", [0.5, -4, 100])
def test_wrapped_cauchy_kl_matches_closed_form(shift):
    expected = math.log(abs(1 - 0.3 * 0.6 * np.exp(1j * shift)) ** 2 / ((1 - 0.3**2) * (1 - 0.6**2)))
    assert howfar.kl(stats.wrapcauchy(0.3), stats.wrapcauchy(0.6, shift)) == approx_quadrature(expected)


@pytest.mark.parametrize("low", [-math.pi, 0, 0.3])
def test_uniform_over_any_period_is_compared_on_circle(low):
    p, uniform = stats.vonmises(2, loc=1), stats.uniform(low, math.tau)
    assert howfar.kl(uniform, p) == approx_quadrature(math.log(special.i0(2)))
    assert howfar.kl(p, uniform) == approx_quadrature(math.log(math.tau) - p.entropy())


def test_geometric_measures_ignore_whole_periods():
    p, q = stats.vonmises(2, loc=3), stats.vonmises(2, loc=3.5 - math.tau)
    assert howfar.wasserstein(p, q) == approx_quadrature(
        howfar.wasserstein(stats.vonmises(2), stats.vonmises(2, 0.5))
    )
    sample = 3 + stats.vonmises(2).rvs(300, random_state=0)
    wrapped = (sample + math.pi) % math.tau - math.pi
    assert howfar.ks(wrapped, p) == approx_quadrature(stats.kstest(sample, p.cdf).statistic)


def test_vonmises_line_is_not_circular():
    assert howfar.kl(stats.vonmises_line(2), stats.vonmises_line(2, loc=0.5)) == math.inf


@pytest.mark.parametrize("order", [1, 2])
def test_wasserstein_moves_mass_along_the_circle(order):
    concentrated = howfar.wasserstein(howfar.VonMises(3, 1e6), howfar.VonMises(-3, 1e6), order)
    assert concentrated == approx_quadrature(math.tau - 6)
    # From a uniform distribution to one point, the distance is uniform from 0 to π.
    assert howfar.wasserstein([2.5], howfar.VonMises(0, 0), order) == approx_quadrature(
        math.pi / (order + 1) ** (1 / order)
    )
    assert howfar.wasserstein(howfar.VonMises(1, 0), howfar.Uniform(0, math.tau), order) < 1e-9


def test_circular_wasserstein_matches_fourier_series():
    # F − G is a sine series, and the distance is its mean absolute deviation from its median.
    k, x = np.arange(1, 25)[:, None], (np.arange(40_000) + 0.5) * (math.tau / 40_000)
    difference = sum(
        sign
        * (special.ive(k, kappa) / special.ive(0, kappa) * np.sin(k * (x - loc)) / (math.pi * k)).sum(axis=0)
        for sign, loc, kappa in ((1, 0.3, 2), (-1, 2.5, 0.7))
    )
    expected = math.tau * abs(difference - np.median(difference)).mean()
    assert howfar.wasserstein(stats.vonmises(2, 0.3), howfar.VonMises(2.5, 0.7)) == pytest.approx(
        expected, rel=1e-7, abs=0
    )
