import math

import numpy as np
import pytest
from scipy import stats

from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.kernels.count_tables import compute_chi_square_tail, compute_fisher_p_value
from howfar.inference.contingency.p_values import (
    apply_holm_correction,
    combine_dependent_p_values,
    compute_cdf_p_value,
    compute_extreme_run_p_value,
    compute_g_test_p_value,
)


@pytest.mark.parametrize("sizes", [(30, 30), (2000, 50), (7, 100_000)])
def test_fisher_p_value_matches_scipy(sizes):
    rng = np.random.default_rng(0)
    for _ in range(30):
        a, b = (rng.integers(0, min(size, 60) + 1) for size in sizes)
        expected = stats.fisher_exact([[a, sizes[0] - a], [b, sizes[1] - b]]).pvalue
        assert compute_fisher_p_value(*map(float, (a, b, *sizes))) == pytest.approx(
            expected, rel=1e-7, abs=1e-290
        )


@pytest.mark.parametrize("degrees_of_freedom", [1.0, 4.5, 120.0])
@pytest.mark.parametrize("tail", [0.5, 0.05, 1e-5, 1e-40])
def test_chi_square_tail_approximates_scipy(degrees_of_freedom, tail):
    actual = compute_chi_square_tail(
        np.array([3.0]), degrees_of_freedom, 3 * stats.chi2.isf(tail, degrees_of_freedom)
    )
    assert actual == pytest.approx(tail, rel=0.15, abs=0)


def test_g_test_matches_scipy_for_large_counts():
    a, b = np.array([[5000.0, 3100, 1900, 700], [5200, 3000, 2050, 650]])
    expected = stats.chi2_contingency([a, b], lambda_="log-likelihood").pvalue
    assert compute_g_test_p_value(ContingencyTable(a, b)) == pytest.approx(expected, rel=0.03, abs=0)


@pytest.mark.parametrize("weight_exponent", [0, 6])
@pytest.mark.parametrize("sizes", [(30, 30), (2000, 50)])
def test_cdf_test_keeps_type_one_error_rate(weight_exponent, sizes):
    rng = np.random.default_rng(1)
    pooled_counts = np.full(10, sum(sizes) // 10)
    splits = rng.multivariate_hypergeometric(pooled_counts, sizes[0], size=1500).astype(float)
    p_values = np.array(
        [compute_cdf_p_value(ContingencyTable(a, pooled_counts - a), weight_exponent) for a in splits]
    )
    assert 0.02 < np.mean(p_values <= 0.05) < 0.063


def test_extreme_run_p_value_is_hypergeometric():
    fine_counts = ContingencyTable(np.array([6.0, 1, 3, 0]), np.array([0.0, 4, 5, 1]))
    assert compute_extreme_run_p_value(fine_counts) == pytest.approx(4 * math.comb(10, 6) / math.comb(20, 6))


def test_combine_dependent_p_values_redistributes_weight_of_none():
    assert combine_dependent_p_values([(0.5, None), (0.4, 0.2), (0.1, 0.01)]) == pytest.approx(0.05)
    assert combine_dependent_p_values([(1, None)]) is None


def test_holm_correction_is_step_down_and_monotone():
    assert apply_holm_correction([0.04, 0.01, 0.9, 0.011]) == pytest.approx([0.08, 0.04, 0.9, 0.04])
