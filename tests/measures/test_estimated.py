"""`estimate_divergence` against exact values, which it cannot use for a mixture of one component."""

import math

import numpy as np
import pytest
from scipy import stats

import howfar

PAIRS = {
    "normal": lambda t: howfar.MultivariateNormal([0, t / 2, 1], np.eye(3) + 0.3 * t),
    "Dirichlet": lambda t: howfar.Dirichlet([1e-3, t, 3]),
    "von Mises-Fisher": lambda t: howfar.VonMisesFisher([1, t, 3, 0], 4 * t),
    "von Mises-Fisher on a circle": lambda t: howfar.VonMisesFisher([1, t], 4 * t),
    "Wishart": lambda t: howfar.Wishart(3 + t, [[1, 0.2 * t], [0.2 * t, 1]]),
    "multinomial": lambda t: howfar.Multinomial(4, [2, 1 + t, 3]),
    "Dirichlet-multinomial": lambda t: howfar.DirichletMultinomial(5, [1, 1 + t, 3]),
}


def assert_within_error(result, expected, tolerance):
    assert abs(result.value - expected) <= result.error <= tolerance
    assert result.point_count > 0


@pytest.mark.parametrize("name", PAIRS)
def test_estimate_of_each_family_matches_closed_form(name):
    p, q = PAIRS[name](1), PAIRS[name](2)
    result = howfar.estimate_divergence(howfar.Mixture([p]), q, tolerance=0.01, rng=0)
    assert_within_error(result, howfar.kl(p, q), 0.01)


@pytest.mark.parametrize(
    "measure", ["kl", "cross_entropy", "psi", "js", "total_variation", "hellinger", "bhattacharyya"]
)
def test_each_measure_matches_quadrature_along_the_only_differing_axis(measure):
    parameters = ([0, 3, 50], [1, 2, 1]), ([1, 49.5], [5, 1])
    p, q = (
        howfar.Mixture(howfar.MultivariateNormal(np.outer(m, [0.6, 0.8]), np.eye(2)), w)
        for m, w in parameters
    )
    expected = getattr(howfar, measure)(*(howfar.Mixture(howfar.Normal(m, 1), w) for m, w in parameters))
    expected += howfar.entropy(howfar.Normal(0, 1)) * (measure == "cross_entropy")
    assert_within_error(howfar.estimate_divergence(p, q, measure, rng=1), expected, 1e-3)
    if measure != "cross_entropy":
        equal = howfar.estimate_divergence(p, p, measure)
        assert (equal.value, equal.error) == (0, 0)


def test_seed_fixes_result_and_batches_broadcast():
    p, q = (
        howfar.MultivariateNormal([[0, 1], [0, 2]], np.eye(2)),
        howfar.MultivariateNormal([0, 0], np.eye(2)),
    )
    first, second = (howfar.estimate_divergence(p, q, howfar.total_variation, rng=5) for _ in range(2))
    assert (first.value == second.value).all()
    assert (abs(first.value - (2 * stats.norm.cdf([0.5, 1]) - 1)) <= first.error).all()


def test_exact_method_is_used_where_it_exists():
    result = howfar.estimate_divergence(stats.norm(1), howfar.Normal(0, 1))
    assert (str(result), result.point_count) == ("kl 0.5 ± 1e-09", 0)


def test_mass_outside_support_gives_infinite_kl():
    p, q = howfar.Mixture([howfar.Multinomial(3, [1, 1, 1])]), howfar.Multinomial(3, [1, 1, 0])
    assert howfar.estimate_divergence(p, q).value == math.inf


def test_foreign_distributions_are_sampled_by_their_own_methods():
    torch = pytest.importorskip("torch")
    distributions, normal = torch.distributions, howfar.MultivariateNormal([0, 1], np.eye(2))
    t = stats.multivariate_t([0, 0], df=1e7)
    assert_within_error(howfar.estimate_divergence(t, normal, tolerance=0.01, rng=0), 0.5, 0.01)
    base = distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    flow = distributions.TransformedDistribution(
        base, distributions.AffineTransform(torch.tensor([1.0, 1]), 1)
    )
    state = torch.get_rng_state()
    assert_within_error(howfar.estimate_divergence(flow, normal, tolerance=0.01, rng=0), 0.5, 0.01)
    assert (torch.get_rng_state() == state).all()
    product = distributions.Independent(distributions.Laplace(torch.zeros(2), 1.0), 1)
    expected = howfar.kl(howfar.Laplace(0, 1), howfar.Normal([0, 1], 1)).sum()
    assert_within_error(howfar.estimate_divergence(product, normal, tolerance=0.01, rng=0), expected, 0.01)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"tolerance": 1e-13}, ArithmeticError, "Pass a larger tolerance"),
        ({"tolerance": 0}, ValueError, "tolerance must be"),
        ({"measure": "wasserstein"}, ValueError, "measure must be one of"),
        ({"q": [0.5, 0.5]}, TypeError, "q must be a distribution"),
        ({"q": howfar.Samples([1, 2])}, TypeError, "For two samples use estimate"),
        ({"q": howfar.Dirichlet([1, 1, 1])}, ValueError, "real of shape .* and proportions"),
        ({"q": howfar.MultivariateNormal([0, 0, 0], np.ones((3, 3)))}, TypeError, "singular"),
    ],
)
def test_invalid_call_raises_specific_error(arguments, error, message):
    with pytest.raises(error, match=message):
        howfar.estimate_divergence(
            **{"p": PAIRS["normal"](1), "q": PAIRS["normal"](2), "measure": "js"} | arguments
        )
