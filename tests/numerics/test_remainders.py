import mpmath
import numpy as np
import pytest

from howfar.numerics.remainders import compute_expm1_remainder, compute_kl_term, compute_log1p_remainder

SMALL_ARGUMENTS = np.concatenate([sign * 10 ** np.linspace(-20, -0.001, 300) for sign in (1, -1)])
ARGUMENTS = np.concatenate([SMALL_ARGUMENTS, np.linspace(-0.99, 3, 300)])


@pytest.mark.parametrize(
    ("compute_remainder", "compute_exact"),
    [
        (compute_log1p_remainder, lambda d: d - mpmath.log1p(d)),
        (compute_expm1_remainder, lambda x: mpmath.expm1(x) - x),
    ],
)
def test_remainder_is_accurate_near_zero(compute_remainder, compute_exact):
    with mpmath.workdps(80):
        expected = [float(compute_exact(mpmath.mpf(x))) for x in ARGUMENTS]
    np.testing.assert_allclose(compute_remainder(ARGUMENTS), expected, rtol=5e-15, atol=0)


def test_kl_term_is_accurate_at_every_ratio():
    p = np.concatenate([0.3 * (1 + ARGUMENTS), [1e-320, 1e300]])
    with mpmath.workdps(80):
        expected = [float(x * mpmath.log(x / mpmath.mpf(0.3)) - x + 0.3) for x in map(mpmath.mpf, p)]
    np.testing.assert_allclose(compute_kl_term(p, 0.3, p - 0.3), expected, rtol=5e-15, atol=0)


def test_kl_term_has_its_limit_at_zero_arguments():
    assert [compute_kl_term(p, q, p - q) for p, q in [(0.0, 0.0), (0.0, 2.0), (2.0, 0.0)]] == [0, 2, np.inf]
