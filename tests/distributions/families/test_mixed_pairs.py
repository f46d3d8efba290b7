"""KL between different families."""

import mpmath as mp
import numpy as np
import pytest

import howfar
from howfar.distributions.quadrature import evaluation
from tests.distributions.families.mixed_reference import compute_expected_kl, draw_close_pair

FINITE_PAIRS = [
    (p, q)
    for q, families in {
        "Normal": "Laplace Gumbel Exponential Gamma Pareto Beta ContinuousBernoulli Uniform",
        "Laplace": "Normal",
        "Gumbel": "Normal Exponential Gamma Uniform",
        "Exponential": "Pareto Beta ContinuousBernoulli Uniform",
        "Gamma": "Pareto Beta Uniform",
        "Beta": "Uniform",
        "ContinuousBernoulli": "Beta Uniform",
        "Uniform": "Beta ContinuousBernoulli",
        "Pareto": "Uniform",
    }.items()
    for p in families.split()
]


@pytest.mark.parametrize(("p_name", "q_name"), FINITE_PAIRS)
def test_kl_matches_mpmath_for_close_pairs_of_any_scale(p_name, q_name, count=12):
    rng = np.random.default_rng(0)
    first, second = zip(*(draw_close_pair(p_name, q_name, rng) for _ in range(count)), strict=True)
    p, q = getattr(howfar, p_name)(*np.transpose(first)), getattr(howfar, q_name)(*np.transpose(second))
    expected = [compute_expected_kl(p_name, a, q_name, b) for a, b in zip(first, second, strict=True)]
    assert howfar.kl(p, q) == pytest.approx(expected, rel=1e-12, abs=1e-19)


def test_equal_members_of_different_families_give_zero():
    assert howfar.kl(howfar.Beta(1, 1), howfar.Uniform(0, 1)) == 0
    assert howfar.kl(howfar.Uniform(0, 1), howfar.ContinuousBernoulli([0.5, 0.5])).tolist() == [0, 0]


def test_quadrature_runs_only_where_double_double_terms_cancel(monkeypatch):
    calls, original = [], evaluation._evaluate_single
    monkeypatch.setattr(evaluation, "_evaluate_single", lambda *x: calls.append(x) or original(*x))
    shapes = np.array([1e10, 2.0**70])
    first, second = [shapes, 2.0**120], [shapes, 2.0**-120]
    actual = howfar.kl(howfar.Beta(*first), howfar.Gamma(*second))
    assert actual == pytest.approx([0, 0], abs=1e-9)
    assert len(calls) == 1


@pytest.mark.parametrize(("p", "rate"), [(0.3, 2.0), (1e-9, 1.0000001e-9), (0.0, 3.0), (1.0, 1e-300)])
def test_bernoulli_against_poisson_matches_sum_over_outcomes(p, rate):
    with mp.workdps(60):
        pairs = [(1 - mp.mpf(p), mp.exp(-rate)), (mp.mpf(p), rate * mp.exp(-rate))]
        expected = float(mp.fsum(x * mp.log(x / y) for x, y in pairs if x))
    assert howfar.kl(howfar.Bernoulli(p), howfar.Poisson(rate)) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("loc", [1.0, 1e300])
def test_overflowing_kl_to_gumbel_is_infinite(loc):
    for p in (howfar.Exponential([1e299]), howfar.Uniform([0], 1e299), howfar.Normal([0], 1e299)):
        assert howfar.kl(p, howfar.Gumbel(loc, 1e-300)).tolist() == [np.inf]
