import numpy as np
import pytest
from scipy import stats

from howfar.inference.contingency.saddlepoint import compute_sum_p_value


@pytest.mark.parametrize(
    ("row_count", "success_count", "size", "observed_count"),
    [(2000, 200, 1000, 140), (2050, 40, 50, 8), (2050, 10, 50, 10), (60, 30, 30, 28), (10000, 30, 5000, 30)],
)
def test_sum_p_value_approximates_hypergeometric_tail(row_count, success_count, size, observed_count):
    p_value = compute_sum_p_value(
        np.array([1.0, 0.0]),
        np.array([success_count, row_count - success_count]),
        np.array([observed_count, size - observed_count]),
    )
    expected = 2 * stats.hypergeom.sf(observed_count - 1, row_count, success_count, size)
    assert 0.6 * expected < p_value < 5 * expected


@pytest.mark.parametrize("size", [10, 150])
def test_sum_p_value_keeps_type_one_error_rate_for_skewed_values(size):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=300)
    splits = (rng.permutation(300) < size for _ in range(1500))
    p_value = np.array([compute_sum_p_value(values, np.ones(300), split.astype(float)) for split in splits])
    assert 0.005 < np.mean(p_value <= 0.05) < 0.06
    assert np.mean(p_value <= 0.01) < 0.015


def test_sum_p_value_is_one_for_constant_values():
    assert compute_sum_p_value(np.full(3, 0.1), np.array([5, 5, 5]), np.array([5, 0, 0])) == 1
