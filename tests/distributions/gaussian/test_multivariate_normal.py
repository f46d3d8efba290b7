import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import howfar
from howfar import MultivariateNormal
from tests.distributions.gaussian import reference

HARD_CASES = json.loads((Path(__file__).parents[2] / "data/hard_cases.json").read_text())


def compute_wasserstein_2(p, q):
    return howfar.wasserstein(p, q, order=2)


DIVERGENCES = {
    "kl": howfar.kl,
    "psi": howfar.psi,
    "hellinger": howfar.hellinger,
    "bhattacharyya": howfar.bhattacharyya,
    "renyi 0.3": lambda p, q: howfar.renyi(p, q, 0.3),
    "renyi 1.1": lambda p, q: howfar.renyi(p, q, 1.1),
    "renyi inf": lambda p, q: howfar.renyi(p, q, math.inf),
}
DISTANCES = DIVERGENCES | {"wasserstein2": compute_wasserstein_2}


def approx_relative(expected, tolerance=1e-10):
    return pytest.approx(expected, rel=tolerance, abs=0)


def draw_moments(rng, size):
    return rng.normal(size=size), reference.draw_covariance(rng, size)


def embed_normal(normal, matrix, shift=0.0):
    return MultivariateNormal(matrix @ normal[0] + shift, matrix @ normal[1] @ matrix.T)


@pytest.mark.parametrize("case", [c for c in HARD_CASES if c["kind"] == "mvnormal"], ids=lambda c: c["id"])
def test_measures_match_hard_cases(case):
    measure = DISTANCES.get(case["measure"]) or getattr(howfar, case["measure"])
    normals = [MultivariateNormal(**case[side]) for side in "pq" if case[side]]
    assert measure(*normals) == approx_relative(float(case["expected"]))


@pytest.mark.parametrize("case", reference.CONDITIONING_CASES)
def test_closed_forms_match_mpmath_when_ill_conditioned(case):
    rng = np.random.default_rng(reference.CONDITIONING_CASES.index(case))
    for _ in range(8):
        first, second = reference.draw_ill_conditioned_pair(rng, case)
        p, q = MultivariateNormal(*first), MultivariateNormal(*second)
        assert howfar.entropy(p) == pytest.approx(reference.compute_entropy(first), rel=1e-10, abs=1e-10)
        assert compute_wasserstein_2(p, q) == approx_relative(reference.compute_wasserstein(first, second))
        for alpha in (1e-9, 0.5, 1 - 1e-9, 1, 1 + 1e-9, 1.5, math.inf):
            assert howfar.renyi(p, q, alpha) == approx_relative(reference.compute_renyi(first, second, alpha))


@pytest.mark.parametrize("step", [1e-12, 1e-5, 1e-2, 0.1])
@pytest.mark.parametrize("min_variance", [0.5, 1e-3])
def test_wasserstein_of_nearly_equal_normals_matches_mpmath(step, min_variance):
    rng = np.random.default_rng(0)
    axes, change = np.linalg.qr(rng.normal(size=(4, 4)))[0], rng.normal(size=(4, 4))
    root = axes * np.geomspace(1, min_variance, 4) ** 0.5
    first, second = (
        (np.zeros(4), root @ root.T),
        (np.zeros(4), root @ root.T + step / 20 * (change @ change.T)),
    )
    actual = compute_wasserstein_2(MultivariateNormal(*first), MultivariateNormal(*second))
    assert actual == approx_relative(reference.compute_wasserstein(first, second), 1e-12)


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("rank", [0, 2, 5])
def test_distance_between_equal_normals_is_zero(name, rank):
    factor = np.random.default_rng(rank).normal(size=(5, rank))
    p, q = (MultivariateNormal(np.arange(5), factor @ factor.T) for _ in range(2))
    assert DISTANCES[name](p, q) == 0


@pytest.mark.parametrize("name", DIVERGENCES)
def test_singular_normals_are_compared_on_common_support(name):
    rng = np.random.default_rng(1)
    for size in (3, 4, 30):
        first, second = draw_moments(rng, 2), (rng.normal(size=2), 3 * np.eye(2))
        matrix = rng.normal(size=(size, 2)) * 10 ** rng.uniform(-6, 6, (size, 1))
        expected = DIVERGENCES[name](MultivariateNormal(*first), MultivariateNormal(*second))
        assert DIVERGENCES[name](
            embed_normal(first, matrix), embed_normal(second, matrix)
        ) == approx_relative(expected, 1e-9)


@pytest.mark.parametrize(
    "other",
    [
        ([0, 0], [[1, -1], [-1, 1]]),
        ([0, 1e-6], [[1, 1], [1, 1]]),
        ([0, 0], np.eye(2)),
        ([0, 0], np.zeros((2, 2))),
    ],
)
def test_normals_with_different_supports_are_disjoint(other):
    p, q = MultivariateNormal([0, 0], [[1, 1], [1, 1]]), MultivariateNormal(*other)
    assert howfar.hellinger(p, q) == 1
    assert howfar.kl(p, q) == howfar.kl(q, p) == howfar.bhattacharyya(p, q) == math.inf
    assert howfar.renyi(p, q, 0) == howfar.renyi(p, q, 2) == howfar.cross_entropy(p, q) == math.inf


def test_singular_entropy_matches_scipy():
    factor = np.random.default_rng(2).normal(size=(4, 2))
    expected = stats.multivariate_normal(None, factor @ factor.T, allow_singular=True).entropy()
    assert howfar.entropy(MultivariateNormal(np.zeros(4), factor @ factor.T)) == approx_relative(expected)


@pytest.mark.parametrize("ranks", [(0, 0), (0, 3), (1, 1), (1, 2), (2, 4), (3, 3)])
def test_singular_wasserstein_matches_mpmath(ranks):
    rng = np.random.default_rng(ranks)
    factors = [rng.integers(-9, 10, size=(4, rank)) for rank in ranks]
    first, second = ((rng.normal(size=4), factor @ factor.T) for factor in factors)
    actual = compute_wasserstein_2(MultivariateNormal(*first), MultivariateNormal(*second))
    assert actual == approx_relative(reference.compute_wasserstein(first, second))


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("size", [3, 26])
def test_batch_matches_individual_pairs(name, size):
    rng = np.random.default_rng(3)
    covs = np.array([reference.draw_covariance(rng, size) for _ in range(3)])
    covs[1, 0], covs[1, :, 0] = 0, 0
    means, other_covs = rng.normal(size=(3, size)), np.array([covs[0] * (1 + 1e-9), covs[1] * 2, covs[2]])
    actual = DISTANCES[name](
        MultivariateNormal(means[:, None], covs[:, None]), MultivariateNormal(means, other_covs)
    )
    for i, j in np.ndindex(3, 3):
        pair = MultivariateNormal(means[i], covs[i]), MultivariateNormal(means[j], other_covs[j])
        assert actual[i, j] == approx_relative(DISTANCES[name](*pair))


@pytest.mark.parametrize("shift", [1e-200, 1e200])
def test_wasserstein_handles_extreme_shifts(shift):
    p, q = (MultivariateNormal([mean, 0], np.eye(2)) for mean in (shift, 0))
    assert compute_wasserstein_2(p, q) == shift


def test_single_covariance_broadcasts_over_means():
    means = np.random.default_rng(4).normal(size=(2, 5, 3))
    p, q = MultivariateNormal(means, 4 * np.eye(3)), MultivariateNormal(np.zeros(3), 4 * np.eye(3))
    np.testing.assert_allclose(howfar.kl(p, q), (means**2).sum(-1) / 8)
    np.testing.assert_allclose(compute_wasserstein_2(p, q), np.linalg.norm(means, axis=-1))
    assert howfar.entropy(p).shape == (2, 5)
    assert howfar.kl(MultivariateNormal(np.empty((0, 3)), np.empty((0, 3, 3))), q).shape == (0,)


@pytest.mark.parametrize("name", ["kl", "hellinger", "js", "total_variation", "wasserstein", "ks"])
def test_one_variable_matches_univariate_normal(name):
    measure, p, q = getattr(howfar, name), howfar.Normal(1, 2), howfar.Normal(0, 3)
    multivariate_p, multivariate_q = MultivariateNormal([1], [[4]]), MultivariateNormal([0], [[9]])
    for pair in (
        (multivariate_p, q),
        (p, multivariate_q),
        (multivariate_p, multivariate_q),
        (multivariate_p, stats.norm(0, 3)),
    ):
        assert measure(*pair) == approx_relative(measure(p, q))


def test_one_variable_with_zero_variance_is_point_mass():
    point, other, normal = MultivariateNormal([1], [[0]]), MultivariateNormal([4], [[0]]), howfar.Normal(1, 2)
    assert howfar.wasserstein(point, other) == 3
    assert howfar.wasserstein(point, normal, order=2) == approx_relative(2)
    assert howfar.ks(point, normal) == approx_relative(0.5)
    assert howfar.kl(point, normal) == howfar.kl(normal, point) == math.inf
    assert howfar.total_variation(point, normal) == howfar.hellinger(point, normal) == 1
    assert howfar.js(point, other) == approx_relative(math.log(2))
    assert howfar.js(point, point) == 0
    mixed = MultivariateNormal([1], [[[0]], [[4]]])
    assert howfar.total_variation(mixed, normal).tolist() == [1, 0]


def test_scipy_normals_are_accepted():
    first, second = (draw_moments(np.random.default_rng(seed), 3) for seed in (5, 6))
    actual = howfar.kl(stats.multivariate_normal(*first), stats.multivariate_normal(*second))
    assert actual == approx_relative(reference.compute_renyi(first, second, 1))


@pytest.mark.parametrize("name", ["js", "total_variation", "ks", "wasserstein"])
def test_measure_without_closed_form_raises_type_error(name):
    p, q = MultivariateNormal([0, 0], np.eye(2)), MultivariateNormal([0, 1], [[2, 1], [1, 2]])
    with pytest.raises(TypeError, match=name):
        getattr(howfar, name)(p, q)


@pytest.mark.parametrize(
    ("mean", "cov", "message"),
    [
        ([0, 0], [[1, 0.5], [0.4, 1]], r"not symmetric: cov\[0, 1\] is 0.5"),
        ([0, 0], [[1, 2], [2, 1]], "not positive semi-definite.*0 and 1"),
        ([0, 0], [[1e18, 2], [2, 1e-18]], "not positive semi-definite"),
        ([0, 0], [[1, 0], [0, -1e-30]], r"cov\[1, 1\] is -1e-30"),
        ([0, 0], [np.eye(2), [[1, 0], [0, np.nan]]], r"cov\[1, 1, 1\] is nan"),
        ([0, 0], [[np.inf, 0], [0, 1]], r"cov\[0, 0\] is inf"),
        ([0, np.nan], np.eye(2), r"mean\[1\] is nan"),
        ([0, 0], np.float32([[0, 1e-10], [1e-10, 1]]), "not positive semi-definite"),
        ([0, 0], [1, 1], "np.diag"),
        (np.zeros((3, 2)), [np.eye(2)] * 2, "do not broadcast"),
    ],
)
def test_invalid_parameter_error_names_entry(mean, cov, message):
    with pytest.raises(ValueError, match=message):
        MultivariateNormal(mean, cov)


def test_dimension_mismatch_raises_value_error():
    with pytest.raises(ValueError, match="same number of variables; got 2 and 3"):
        howfar.kl(MultivariateNormal([0, 0], np.eye(2)), MultivariateNormal([0, 0, 0], np.eye(3)))


def test_constructor_copies_input_arrays():
    mean, cov = np.zeros(2), np.eye(2)
    p = MultivariateNormal(mean, cov)
    mean += 1
    cov *= 2
    assert howfar.kl(p, MultivariateNormal([0, 0], np.eye(2))) == 0
