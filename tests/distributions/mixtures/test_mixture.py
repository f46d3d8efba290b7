"""Mixtures against independent integrals, and against identities for components that do not overlap."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import integrate, special, stats

import howfar


def approx_quadrature(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12)


def integrate_line(function, points=(-1, 0, 1, 2, 4)):
    return integrate.quad(function, -60, 60, points=points, epsabs=1e-12, epsrel=1e-12, limit=300)[0]


def test_mixture_of_different_families_matches_scipy_integrals():
    p = howfar.Mixture([stats.norm(-1, 0.5), howfar.Laplace(2, 1), howfar.Uniform(0, 1)], [2, 1, 1])
    q = howfar.Mixture(howfar.Normal([0, 4], [2, 1]))

    def p_pdf(x):
        return math.exp(-2 * (x + 1) ** 2) / math.sqrt(math.tau) + math.exp(-abs(x - 2)) / 8 + (0 < x < 1) / 4

    def q_log_pdf(x):
        return np.logaddexp(-x * x / 8 - math.log(2), -((x - 4) ** 2) / 2) - math.log(8 * math.pi) / 2

    def compute_cdf_difference(x):
        laplace = math.exp(x - 2) / 2 if x < 2 else 1 - math.exp(2 - x) / 2
        p_cdf = special.ndtr(2 * (x + 1)) / 2 + (laplace + min(max(x, 0), 1)) / 4
        return p_cdf - (special.ndtr(x / 2) + special.ndtr(x - 4)) / 2

    assert howfar.entropy(p) == approx_quadrature(integrate_line(lambda x: special.entr(p_pdf(x))))
    assert howfar.kl(p, q) == approx_quadrature(
        integrate_line(lambda x: p_pdf(x) * (math.log(p_pdf(x)) - q_log_pdf(x)))
    )
    assert howfar.wasserstein(p, q) == approx_quadrature(
        integrate_line(lambda x: abs(compute_cdf_difference(x)))
    )
    assert howfar.energy(p, q) ** 2 == approx_quadrature(
        2 * integrate_line(lambda x: compute_cdf_difference(x) ** 2)
    )


@pytest.mark.parametrize("is_stacked", [True, False])
@pytest.mark.parametrize(("distance", "sd"), [(1e3, 1e-3), (1e9, 2.0**-20)])
def test_narrow_distant_components_contribute_separately(distance, sd, is_stacked):
    means, weights = distance * np.array([-1, 0, 3]), np.array([0.2, 0.5, 0.3])
    first, second = (
        howfar.Normal(means, sd),
        howfar.Normal(means + sd * np.array([1, 0, -2]), [sd, 2 * sd, sd]),
    )
    p, q = (
        howfar.Mixture(each if is_stacked else [each.select((i,)) for i in range(3)], weights)
        for each in (first, second)
    )
    for measure in (
        *(
            howfar.kl,
            howfar.js,
            howfar.total_variation,
            howfar.wasserstein,
            partial(howfar.hellinger, squared=True),
        ),
        lambda p, q: howfar.wasserstein(p, q, 2) ** 2,
    ):
        assert measure(p, q) == pytest.approx(weights @ measure(first, second), rel=1e-9, abs=0)
    assert howfar.ks(p, q) == approx_quadrature(max(weights * howfar.ks(first, second)))
    assert howfar.energy(p, q) ** 2 == pytest.approx(
        weights**2 @ howfar.energy(first, second) ** 2, rel=1e-9, abs=0
    )
    assert howfar.wasserstein(p, howfar.Mixture(first, [3, 4, 3])) == approx_quadrature(0.1 * distance)


def test_gaps_poles_and_zero_weights_are_exact():
    apart = howfar.Mixture(howfar.Uniform([0, 2], [1, 3]))
    assert howfar.kl(apart, howfar.Uniform(0, 3)) == approx_quadrature(math.log(1.5))
    assert howfar.kl(howfar.Uniform(0, 3), apart) == math.inf
    poles = howfar.Mixture([howfar.Beta(0.05, 0.1), howfar.Uniform(-2, -1), howfar.Cauchy(0, 1)], [1, 1, 0])
    assert howfar.entropy(poles) == approx_quadrature(
        math.log(2) + howfar.entropy(howfar.Beta(0.05, 0.1)) / 2
    )


def test_discrete_mixture_matches_probability_vectors():
    k = np.arange(6000)
    p, q = howfar.Mixture(howfar.Poisson([0, 3, 5000]), [1, 2, 1]), howfar.Geometric(0.01)
    masses = stats.poisson([[0], [3], [5000]]).pmf(k).T @ [0.25, 0.5, 0.25]
    assert howfar.kl(p, q) == approx_quadrature(special.rel_entr(masses, stats.geom(0.01, -1).pmf(k)).sum())


def test_circular_mixture_does_not_depend_on_the_cut():
    def compute_measures(shift):
        p, q = (
            howfar.Mixture(howfar.VonMises(np.array([3, -2]) + shift, [40, 2])),
            howfar.VonMises(shift - 3, 3),
        )
        return [howfar.kl(p, q), howfar.js(q, p), howfar.wasserstein(p, q, 2)]

    assert compute_measures(0) == approx_quadrature(compute_measures(8.5))


def test_batch_of_mixtures_matches_members():
    means, weights = np.array([[[0.0, 2]], [[1, 5]]]), np.array([[1.0, 1], [1, 3], [0, 1]])
    batch, q = howfar.Mixture(howfar.Normal(means, 1), weights), howfar.Normal(1, 2)
    expected = [[howfar.kl(howfar.Mixture(howfar.Normal(m[0], 1), w), q) for w in weights] for m in means]
    assert howfar.kl(batch, q) == approx_quadrature(np.array(expected))
    row = batch.select((1,))
    assert howfar.pairwise(row, [q], measure="kl")[:, 0] == approx_quadrature(expected[1])


def create_gaussian_mixture(rng, count, d):
    factors = rng.normal(size=(count, d, d))
    return howfar.Mixture(
        howfar.MultivariateNormal(rng.normal(size=(count, d)), factors @ factors.mT / d + 0.1 * np.eye(d)),
        rng.random(count),
    )


def test_gaussian_energy_and_mmd_match_quadrature_along_a_line():
    axis, pairs = (
        np.array([0.6, 0, 0.8]),
        [([0, 3], [1, 0.01], [1, 2]), ([1, -2, 40], [0.5, 2, 1], [3, 3, 1])],
    )
    p, q = (
        howfar.Mixture(
            howfar.MultivariateNormal(np.outer(m, axis), np.square(s)[:, None, None] * np.outer(axis, axis)),
            w,
        )
        for m, s, w in pairs
    )
    # A skew-normal of skew 0 is normal, but takes no Gaussian formula.
    on_line = [
        howfar.Mixture([stats.skewnorm(0, *each) for each in zip(m, s, strict=True)], w) for m, s, w in pairs
    ]
    for measure in (howfar.energy, partial(howfar.mmd, bandwidth=0.7)):
        assert measure(p, q) == approx_quadrature(measure(*on_line))
        assert measure(p, p) == 0


def test_energy_of_isotropic_normals_matches_chi_mean():
    p, q = (howfar.MultivariateNormal(np.zeros(7), variance * np.eye(7)) for variance in (1, 9))
    expected = stats.chi(7).mean() * (2 * math.sqrt(10) - math.sqrt(2) - math.sqrt(18))
    assert howfar.energy(p, q) ** 2 == pytest.approx(expected, rel=1e-12, abs=0)


def test_mmd_by_quadrature_matches_characteristic_functions_and_samples():
    expected = (
        2
        * integrate.quad(
            lambda t: (math.exp(-t) - 1 / (1 + t * t)) ** 2 * stats.norm.pdf(t), 0, 40, epsabs=1e-14
        )[0]
    )
    assert howfar.mmd(howfar.Cauchy(0, 1), howfar.Laplace(0, 1), bandwidth=1) ** 2 == approx_quadrature(
        expected
    )
    x, k = [0.5, 2, 2, 7], np.arange(40)
    expected = howfar.mmd(x, howfar.Samples(k, stats.poisson(3).pmf(k)), bandwidth=2)
    assert howfar.mmd(x, howfar.Poisson(3), bandwidth=2) == approx_quadrature(expected)


@pytest.mark.parametrize(("count", "d"), [(1, 2), (5, 1), (7, 4), (160, 2)])
def test_mixture_wasserstein_matches_pot(count, d):
    gmm = pytest.importorskip("ot.gmm")
    rng = np.random.default_rng(0)
    factors, means, weights = (
        rng.normal(size=(2, count, d, d + 1)),
        rng.normal(size=(2, count, d)),
        rng.dirichlet(np.ones(count), 2),
    )
    covariances = factors @ factors.mT
    p, q = (
        howfar.Mixture(howfar.MultivariateNormal(m, c), w)
        for m, c, w in zip(means, covariances, weights, strict=True)
    )
    expected = gmm.gmm_ot_loss(*means, *covariances, *weights)
    assert howfar.compute_mixture_wasserstein(p, q) ** 2 == pytest.approx(expected, rel=1e-10, abs=0)
    assert howfar.compute_mixture_wasserstein(p, p) == 0


def test_mixture_wasserstein_resolves_small_shifts_of_distant_or_singular_components():
    means, singular = np.array([[0, 0], [1e9, 0], [0, 3e-3], [5, 5]]), np.ones((2, 2))
    p = howfar.Mixture(howfar.MultivariateNormal(means, singular), [1, 1, 1, 0])
    q = howfar.Mixture(howfar.MultivariateNormal(means[2::-1] + np.array([0, 1e-3]), singular))
    assert howfar.compute_mixture_wasserstein(p, q) == approx_quadrature(1e-3)


@pytest.mark.parametrize("d", [1, 3, 7])
def test_mixture_wasserstein_of_single_components_is_their_wasserstein_at_any_conditioning(d):
    rng = np.random.default_rng(d)
    for _ in range(10):
        factors = rng.normal(size=(2, d, d + 1)) * 10 ** (rng.uniform(-6, 0, (d, 1)) + rng.uniform(-60, 60))
        p, q = (howfar.MultivariateNormal(np.zeros(d), each @ each.T) for each in factors)
        assert howfar.compute_mixture_wasserstein(p, q) == pytest.approx(
            howfar.wasserstein(p, q, 2), rel=1e-12, abs=0
        )


def test_gaussian_mixture_distances_have_correct_gradients():
    torch = pytest.importorskip("torch")
    q = create_gaussian_mixture(np.random.default_rng(1), 3, 2)

    def sum_distances(means, factors, weights):
        p = howfar.Mixture(howfar.MultivariateNormal(means, factors @ factors.mT), weights)
        return (
            howfar.energy(p, q)
            + 2 * howfar.mmd(p, q, bandwidth=1.5)
            + 3 * howfar.compute_mixture_wasserstein(p, q)
        )

    values = [[0.0, 1], [2, -1]], np.array([np.eye(2), [[1, 0.3], [0, 2]]]), [0.3, 0.7]
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values]
    assert sum_distances(*tensors).item() == approx_quadrature(sum_distances(*map(np.array, values)))
    assert torch.autograd.gradcheck(sum_distances, tensors, fast_mode=True)
    assert sum_distances(*(each.float() for each in tensors)).dtype == torch.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: howfar.Mixture([]), ValueError, "must not be empty"),
        (lambda p: howfar.Mixture(howfar.Normal(0, 1)), ValueError, "a list or a batch"),
        (lambda p: howfar.Mixture([p, [0.5, 0.5]]), TypeError, r"components\[1\] must be a parametric"),
        (lambda p: howfar.Mixture([howfar.Poisson(1), howfar.Normal(0, 1)]), ValueError, "all discrete"),
        (
            lambda p: howfar.Mixture([howfar.Belief(["x", "y"], [0, 0], np.eye(2))]),
            TypeError,
            "named variables",
        ),
        (lambda p: howfar.Mixture([p, p], [1]), ValueError, "each of the 2 components"),
        (lambda p: howfar.Mixture([p, p], [1, -1]), ValueError, r"weights\[1\] is -1"),
        (lambda p: howfar.Mixture([p, p], [0, 0]), ValueError, "sum of weights is 0"),
        (lambda p: howfar.kl(p, p), TypeError, "Mixture and Mixture.*estimate_divergence"),
        (lambda p: howfar.entropy(p), TypeError, "no exact"),
        (lambda p: howfar.wasserstein(p, p, 2), TypeError, "no exact"),
        (lambda p: howfar.mmd(p, p), TypeError, "needs bandwidth="),
        (
            lambda p: howfar.energy(p, howfar.MultivariateNormal(np.zeros(3), np.eye(3))),
            ValueError,
            "got 2 and 3",
        ),
        (
            lambda p: howfar.compute_mixture_wasserstein(p, howfar.Laplace(0, 1)),
            TypeError,
            "q must be a normal",
        ),
    ],
)
def test_invalid_or_unsupported_call_raises_specific_error(call, error, message):
    with pytest.raises(error, match=message):
        call(create_gaussian_mixture(np.random.default_rng(0), 2, 2))


def test_beliefs_are_matched_by_name():
    p, q = (
        howfar.Belief(["x", "y"], [0, 5], np.diag([1, 4])),
        howfar.Belief(["y", "x"], [5, 0], np.diag([4, 1])),
    )
    assert howfar.energy(p, q) == howfar.compute_mixture_wasserstein(p, q) == 0
    assert howfar.estimate_divergence(p, q, "js").value == 0
