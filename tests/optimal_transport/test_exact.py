import numpy as np
import pytest
from scipy.spatial.distance import cdist

import howfar
from howfar import Categorical, Samples
from howfar.optimal_transport import network_simplex, spanning_tree
from tests.optimal_transport.point_cloud_cases import CLOUDS, WEIGHTS, normalize_weights, pot


def assert_is_optimal(x, y, a=None, b=None, order=1):
    result = howfar.transport(Samples(x, a), Samples(y, b), order)
    a, b, costs, plan = (
        normalize_weights(a, len(x)),
        normalize_weights(b, len(y)),
        cdist(x, y) ** order,
        result.plan.toarray(),
    )
    assert result.distance == pytest.approx(
        pot.emd2(a, b, costs, numItermax=10**8) ** (1 / order), rel=1e-10, abs=0
    )
    assert result.distance == pytest.approx(np.vdot(plan, costs) ** (1 / order), rel=1e-12, abs=0)
    np.testing.assert_allclose(np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b], rtol=0, atol=1e-14)
    assert plan.min() >= 0
    result.plan.check_format()
    assert result.plan.has_canonical_format


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("cloud", CLOUDS)
def test_plan_is_feasible_and_cost_matches_pot(cloud, weights, monkeypatch):
    # The last two sizes then need the multiscale method.
    monkeypatch.setattr(network_simplex, "_MAX_DENSE_POINT_COUNT", 0)
    rng = np.random.default_rng(0)
    for n, m, d, order in [(1, 5, 2, 1), (9, 7, 1, 2), (30, 30, 3, 1.5), (260, 260, 2, 1), (150, 400, 40, 2)]:
        points = CLOUDS[cloud](rng, n + m, d)
        assert_is_optimal(points[:n], points[n:], WEIGHTS[weights](rng, n), WEIGHTS[weights](rng, m), order)


def test_plan_is_optimal_for_very_unequal_sizes():
    rng = np.random.default_rng(1)
    assert_is_optimal(rng.normal(size=(12, 2)), rng.normal(size=(2_500, 2)))


def test_plans_of_equal_shape_share_no_state():
    x = np.array([[0, 0], [1, 1]])
    first = howfar.transport(x, x).plan
    first *= 2
    second = howfar.transport(x, x[::-1]).plan
    np.testing.assert_array_equal(first.toarray(), np.eye(2))
    np.testing.assert_array_equal(second.toarray(), np.eye(2)[::-1] / 2)


def test_distant_outliers_do_not_reduce_precision():
    rng = np.random.default_rng(2)
    x, y = rng.random((2, 199, 2))
    outlier = [[1e12, 0]]
    with_outliers = howfar.wasserstein(np.r_[x, outlier], np.r_[y, outlier], 2)
    assert with_outliers**2 * 200 == pytest.approx(howfar.wasserstein(x, y, 2) ** 2 * 199, rel=1e-9, abs=0)


@pytest.mark.parametrize("offset", [1e9, 10**9, 2**62])
def test_distance_is_invariant_to_common_offset(offset):
    x, y = np.random.default_rng(3).integers(0, 50, (2, 200, 20))
    assert howfar.transport(x + offset, y + offset).distance == pytest.approx(
        howfar.wasserstein(x, y), rel=1e-12, abs=0
    )


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_distance_scales_with_the_points(unit):
    x, y = np.random.default_rng(4).normal(size=(2, 20, 2))
    assert howfar.wasserstein(x * unit, y * unit, 3) / unit == pytest.approx(howfar.wasserstein(x, y, 3))


def test_equal_distributions_have_distance_exactly_zero():
    rng = np.random.default_rng(5)
    x, counts, weights = rng.normal(size=(200, 3)), rng.integers(0, 4, 200), rng.random(200)
    assert howfar.wasserstein(Samples(x, counts), np.repeat(x, counts, axis=0)) == 0
    assert howfar.wasserstein(Samples(x, weights), Samples(x[::-1], weights[::-1]), 2) == 0


def test_categorical_with_multivariate_support_is_a_point_cloud():
    corners = [[0, 0], [3, 4]]
    p, q = Categorical([3, 1], support=corners), Categorical([1, 1], support=corners)
    assert howfar.wasserstein(p, q) == howfar.transport(p, q).distance == 1.25


def test_transport_raises_at_pivot_limit(monkeypatch):
    monkeypatch.setattr(spanning_tree, "_MAX_PIVOTS_PER_POINT", 0)
    with pytest.raises(RuntimeError, match="did not converge"):
        howfar.transport(*np.random.default_rng(6).normal(size=(2, 50, 2)))


def test_size_limit_error_suggests_sliced_wasserstein():
    x = np.random.default_rng(7).normal(size=(60_000, 2))
    with pytest.raises(ValueError, match=r"60,000 points against 60,000.*sliced_wasserstein"):
        howfar.wasserstein(x, x + 1)


@pytest.mark.parametrize(
    ("y", "order", "message"),
    [([[1, 2, 3]], 1, "coordinates"), ([[1, np.nan]], 1, r"y\[0, 1\] is nan"), ([[1, 2]], 0.5, "at least 1")],
)
def test_transport_error_names_the_invalid_input(y, order, message):
    with pytest.raises(ValueError, match=message):
        howfar.transport([[0, 0]], y, order)


@pytest.mark.parametrize("function", [howfar.transport, howfar.sliced_wasserstein, howfar.ks_test])
@pytest.mark.parametrize("shapes", [[(3, 10, 4), (3, 10, 4)], [(10, 4), (10, 3)]])
def test_shape_error_does_not_suggest_axis_to_a_function_without_it(function, shapes):
    with pytest.raises((ValueError, TypeError)) as raised:
        function(*map(np.zeros, shapes))
    assert "axis=" not in str(raised.value)
