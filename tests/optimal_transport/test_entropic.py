import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, rel_entr

import howfar
from howfar import Samples
from tests.optimal_transport.point_cloud_cases import CLOUDS, WEIGHTS, normalize_weights


def run_reference_sinkhorn(x, y, a, b, reg):
    """Return the plan, its cost, and that cost plus the entropic penalty."""
    costs, v = cdist(x, y, "sqeuclidean"), np.zeros(len(y))
    for _ in range(300):
        u = np.log(a) - logsumexp(v - costs / reg, axis=1)
        v = np.log(b) - logsumexp(u[:, None] - costs / reg, axis=0)
    plan = np.exp(u[:, None] + v - costs / reg)
    return plan, np.vdot(plan, costs), np.vdot(plan, costs) + reg * rel_entr(plan, np.outer(a, b)).sum()


@pytest.mark.parametrize(
    ("n", "m", "d", "reg"), [(20, 30, 2, 1.0), (15, 4, 1, 0.5), (1, 6, 3, 2.0), (9, 9, 40, 30.0)]
)
def test_sinkhorn_matches_reference_iteration(n, m, d, reg):
    rng = np.random.default_rng(0)
    x, y, a, b = (
        rng.normal(size=(n, d)),
        rng.normal(1, size=(m, d)),
        *(rng.dirichlet([3] * k) for k in (n, m)),
    )
    result = howfar.sinkhorn(Samples(x, 7 * a), Samples(y, b), reg)
    plan, cost, value = run_reference_sinkhorn(x, y, a, b, reg)
    bias = (run_reference_sinkhorn(x, x, a, a, reg)[2] + run_reference_sinkhorn(y, y, b, b, reg)[2]) / 2
    np.testing.assert_allclose(result.plan, plan, atol=1e-9)
    assert (result.cost, result.divergence) == pytest.approx((cost, value - bias), rel=1e-8, abs=0)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("cloud", CLOUDS)
def test_plan_satisfies_optimality_conditions_at_small_reg(cloud, weights):
    rng = np.random.default_rng(1)
    points, a, b = CLOUDS[cloud](rng, 380, 2), WEIGHTS[weights](rng, 200), WEIGHTS[weights](rng, 180)
    p, q, costs = Samples(points[:200], a), Samples(points[200:], b), cdist(points[:200], points[200:]) ** 2
    reg = 0.001 * costs.mean()
    result = howfar.sinkhorn(p, q, reg)
    plan = result.plan
    assert (
        abs(plan.sum(axis=1) - normalize_weights(a, 200)).sum()
        + abs(plan.sum(axis=0) - normalize_weights(b, 180)).sum()
        < 2e-9
    )
    assert result.cost == pytest.approx(np.vdot(plan, costs), rel=1e-7, abs=0)
    assert -1e-8 * result.cost <= result.cost - howfar.wasserstein(p, q, 2) ** 2 <= reg * np.log(200)
    # Only the optimum has these marginals and the form log P_ij = u_i + v_j − cost_ij / reg.
    logs = np.log(np.where(plan > 1e-200, plan, np.nan)) + costs / reg
    assert np.nanmax(abs(np.diff(np.diff(logs, axis=0), axis=1))) < 1e-8


def test_separated_support_points_converge_in_few_iterations():
    rng = np.random.default_rng(6)
    for _ in range(5):
        x, y = rng.integers(0, 6, (2, 140))
        result = howfar.sinkhorn(x, y, 1e-5)
        assert result.cost == pytest.approx(howfar.wasserstein(x, y, 2) ** 2, rel=1e-6, abs=0)
        assert result.iterations < 200


def test_limits_of_reg_are_exact_transport_and_independent_coupling():
    x, y = np.random.default_rng(2).normal(size=(2, 30, 2))
    assert howfar.sinkhorn(x, y, 1e-6).cost == pytest.approx(
        howfar.wasserstein(x, y, 2) ** 2, rel=1e-6, abs=0
    )
    independent = howfar.sinkhorn(x, y, 1e30)
    assert independent.cost == pytest.approx(cdist(x, y, "sqeuclidean").mean())
    assert independent.divergence == pytest.approx(((x - y).mean(axis=0) ** 2).sum())


def test_divergence_of_a_translation_is_its_squared_norm():
    x = np.random.default_rng(3).integers(0, 9, (40, 2)) + 10**9
    assert howfar.sinkhorn(x, x, 0.5).divergence == 0
    assert howfar.sinkhorn(x, x + np.array([3, 4]), 0.5).divergence == pytest.approx(25, rel=1e-9, abs=0)


def test_result_survives_input_mutation_and_pickling():
    x, y = np.random.default_rng(4).normal(size=(2, 10, 2))
    expected, result = howfar.sinkhorn(x, y, 1).divergence, howfar.sinkhorn(x, y, 1)
    x += 1
    assert pickle.loads(pickle.dumps(result)).divergence == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [({"reg": 0.01, "max_iterations": 3}, "max_iterations"), ({"reg": 1e-18}, "too small")],
)
def test_sinkhorn_raises_without_convergence(options, message):
    with pytest.raises(RuntimeError, match=message):
        howfar.sinkhorn(*np.random.default_rng(5).normal(size=(2, 30, 2)), **options)


@pytest.mark.parametrize("reg", [0, -1, np.nan, np.inf])
def test_sinkhorn_rejects_invalid_reg(reg):
    with pytest.raises(ValueError, match="reg must be positive and finite"):
        howfar.sinkhorn([0], [1], reg)


def test_size_limit_error_suggests_sliced_wasserstein():
    with pytest.raises(ValueError, match=r"30,000 points against 30,000.*sliced_wasserstein"):
        howfar.sinkhorn(np.zeros((30_000, 2)), np.ones((30_000, 2)), 1)


@pytest.mark.parametrize(
    ("x_shape", "y_shape"), [((3, 10, 4), (3, 10, 4)), ((3, 10, 4), (7, 4)), ((2, 1, 5, 1), (3, 6, 1))]
)
def test_batch_equals_individual_calls(x_shape, y_shape):
    rng = np.random.default_rng(7)
    x, y = rng.normal(size=x_shape), rng.normal(size=y_shape)
    result = pickle.loads(pickle.dumps(howfar.sinkhorn(x, y, 0.5)))
    shape = np.broadcast_shapes(x_shape[:-2], y_shape[:-2])
    assert result.cost.shape == result.divergence.shape == result.iterations.shape == shape
    assert result.plan.shape == (*shape, x_shape[-2], y_shape[-2])
    x, y = (np.broadcast_to(points, shape + points.shape[-2:]) for points in (x, y))
    for index in np.ndindex(shape):
        expected = howfar.sinkhorn(x[index], y[index], 0.5)
        for name in ("cost", "divergence", "iterations", "plan"):
            np.testing.assert_array_equal(getattr(result, name)[index], getattr(expected, name))


def test_batch_of_univariate_samples_broadcasts_against_a_weighted_sample():
    x, y = np.arange(6.0).reshape(2, 3), Samples([0, 5], weights=[1, 3])
    expected = [howfar.sinkhorn(row, y, 1).cost for row in x]
    assert howfar.sinkhorn(Samples(x, axis=1), y, 1).cost.tolist() == expected


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros((2, 5, 4)), r"must broadcast; got \(3,\) and \(2,\)"),
        (np.zeros((3, 5, 2)), "coordinates; got 4 and 2"),
        (np.zeros((0, 5, 4)), "y is empty"),
        (np.where(np.arange(12).reshape(3, 1, 4) == 9, np.nan, 0), r"y\[2, 0, 1\] is nan"),
    ],
)
def test_batch_error_names_the_invalid_input(y, message):
    with pytest.raises(ValueError, match=message):
        howfar.sinkhorn(np.zeros((3, 10, 4)), y, 1)
