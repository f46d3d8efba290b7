import numpy as np
import pytest

from howfar.numerics import elementary
from howfar.runtime.jit import kernel


def create_elementwise_kernel(function):
    @kernel(reorder=True)
    def apply_function(x, out):
        for i in range(x.size):
            out[i] = function(x[i])

    return apply_function


@pytest.mark.parametrize("name", ["log", "log1p", "exp", "expm1", "sqrt"])
def test_compiled_function_matches_numpy_to_two_ulp(name):
    rng = np.random.default_rng(0)
    edge_cases = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, 1.7e308, 709.7, -745.0, -800.0]
    magnitudes = 10 ** rng.uniform(-323, 308, 20_000)
    x = np.concatenate(
        [edge_cases, magnitudes, -magnitudes, rng.uniform(-2, 2, 20_000), rng.uniform(-750, 710, 20_000)]
    )
    actual = np.empty_like(x)
    create_elementwise_kernel(getattr(elementary, name))(x, actual)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, getattr(np, name)(x), rtol=5e-16, atol=5e-324)


def test_float_outside_the_domain_gives_the_ieee_result():
    assert elementary.log(0.0) == -np.inf
    assert elementary.exp(1e4) == np.inf
    assert np.isnan(elementary.sqrt(-1.0))
