"""torch's registered KL pairs, and the distributions that other libraries build from simpler ones."""

import math

import numpy as np
import pytest
from scipy import stats

import howfar

torch = pytest.importorskip("torch")
distributions = torch.distributions

# A private registry, which fails here if torch moves it.
REGISTERED_PAIRS = [(p.__name__, q.__name__) for p, q in distributions.kl._KL_REGISTRY]


def create_torch_distribution(name, x, is_first):
    """Create a batch of two from `x` (4, 2) in (0.2, 0.8), with nested supports where possible."""
    if name in (
        "Bernoulli",
        "Categorical",
        "OneHotCategorical",
        "ContinuousBernoulli",
        "Geometric",
        "Exponential",
        "HalfNormal",
        "Poisson",
        "Dirichlet",
    ):
        return getattr(distributions, name)(x[0])
    constructors = {
        "Binomial": lambda: distributions.Binomial(5, x[0]),
        "ExponentialFamily": lambda: distributions.Wishart(3 + x[0, 0], x[1].diag() + 0.1),
        "Independent": lambda: distributions.Independent(distributions.Laplace(x[0], x[1]), 1),
        "LowRankMultivariateNormal": lambda: distributions.LowRankMultivariateNormal(x[0], x[1:3], x[3]),
        "MultivariateNormal": lambda: distributions.MultivariateNormal(x[0], x[1].diag() + 0.1),
        "Pareto": lambda: distributions.Pareto(x[0] / 10 + is_first, 2 + x[1]),
        "TransformedDistribution": lambda: distributions.TransformedDistribution(
            distributions.Gumbel(x[0], x[1]), distributions.SigmoidTransform()
        ),
        "Uniform": lambda: (
            distributions.Uniform(x[0] / 2, 0.5 + x[1] / 2)
            if is_first
            else distributions.Uniform(-x[0], 1 + x[1])
        ),
    }
    return constructors.get(name, lambda: getattr(distributions, name)(x[0], x[1]))()


@pytest.mark.parametrize(("p_name", "q_name"), REGISTERED_PAIRS)
def test_registered_kl_pair_matches_torch_with_gradients(p_name, q_name):
    x = torch.tensor(np.random.default_rng(0).uniform(0.2, 0.8, (2, 4, 2)), requires_grad=True)
    p, q = create_torch_distribution(p_name, x[0], True), create_torch_distribution(q_name, x[1], False)
    actual, expected = howfar.kl(p, q), distributions.kl_divergence(p, q)
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=0)
    # torch's generic formula detaches the parameters of p.
    if expected.isfinite().all() and p_name != "ExponentialFamily":
        gradients = (
            torch.autograd.grad(value.sum(), x, retain_graph=True)[0] for value in (actual, expected)
        )
        torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-8)


def convert_to_double(*values):
    return [torch.tensor(value, dtype=torch.float64) for value in values]


@pytest.mark.parametrize(
    ("create", "equivalent"),
    [
        (lambda: distributions.Kumaraswamy(*convert_to_double(1, 0.2)), howfar.Beta(1, 0.2)),
        (lambda: distributions.Kumaraswamy(*convert_to_double(0.3, 1)), howfar.Beta(0.3, 1)),
        (lambda: distributions.RelaxedBernoulli(*convert_to_double(1, 0.5)), howfar.Uniform(0, 1)),
        (
            lambda: transform_distribution(
                "Logistic", distributions.AffineTransform(0, 0.5), distributions.TanhTransform()
            ),
            howfar.Uniform(-1, 1),
        ),
        (
            lambda: transform_distribution("Logistic", distributions.SoftplusTransform()),
            howfar.Exponential(1),
        ),
        (
            lambda: transform_distribution(
                "Normal", distributions.AffineTransform(1, -2), distributions.ExpTransform()
            ),
            howfar.LogNormal(1, 2),
        ),
        (
            lambda: transform_distribution(
                "Normal", distributions.AbsTransform(), distributions.PowerTransform(*convert_to_double(2))
            ),
            howfar.Gamma(0.5, 2),
        ),
        (lambda: distributions.GeneralizedPareto(*convert_to_double(1, 0.25, 0.25)), howfar.Pareto(4, 1)),
    ],
)
def test_transformed_distribution_equals_its_known_equivalent(create, equivalent):
    assert howfar.total_variation(create(), equivalent).item() < 1e-9
    assert howfar.entropy(create()).item() == pytest.approx(howfar.entropy(equivalent), rel=1e-9, abs=1e-9)


def transform_distribution(name, *transforms):
    standard = {
        "Normal": distributions.Normal(*convert_to_double(0, 1)),
        "Logistic": distributions.relaxed_bernoulli.LogitRelaxedBernoulli(*convert_to_double(1, 0.5)),
    }
    return distributions.TransformedDistribution(standard[name], list(transforms))


def test_gradient_reaches_parameters_of_transforms():
    loc = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    base = distributions.Laplace(*convert_to_double(0, 1))
    p = distributions.TransformedDistribution(base, distributions.AffineTransform(loc, -2.0))
    gradients = (
        torch.autograd.grad(howfar.kl(each, base).sum(), loc)[0] for each in (p, howfar.Laplace(loc, 2))
    )
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=0)


def test_shared_multivariate_transform_preserves_divergence():
    p, q = (distributions.LogisticNormal(torch.tensor([0.0, mean]), torch.ones(2)) for mean in (0, 2))
    assert howfar.kl(p, q).item() == 2


@pytest.mark.parametrize("d", [70, 200_000])
def test_low_rank_normal_matches_torch_without_a_dense_matrix(d):
    rng = np.random.default_rng(0)
    leaves = [
        torch.tensor(rng.uniform(0.5, 1, shape), requires_grad=True)
        for shape in ((2, d), (d, 3), (2, d), (d, 2))
    ]
    p, q = (
        distributions.LowRankMultivariateNormal(leaves[0][i], leaves[1 + 2 * i], leaves[2][i])
        for i in range(2)
    )
    actual, expected = howfar.kl(p, q) + howfar.entropy(p), distributions.kl_divergence(p, q) + p.entropy()
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, leaves) for each in (actual, expected)), rtol=1e-6, atol=1e-7
    )
    assert howfar.kl(p, p).item() == howfar.hellinger(p, p).item() == 0
    if d < 100:
        dense = distributions.MultivariateNormal(p.loc, p.covariance_matrix)
        torch.testing.assert_close(howfar.renyi(p, q, 0.3), howfar.renyi(dense, q, 0.3), rtol=1e-10, atol=0)
        diagonal = distributions.Independent(distributions.Normal(p.loc, p.cov_diag.sqrt()), 1)
        expected = distributions.kl_divergence(distributions.MultivariateNormal(p.loc, p.cov_diag.diag()), q)
        torch.testing.assert_close(howfar.kl(diagonal, q), expected, rtol=1e-10, atol=0)


def test_mixture_same_family_has_gradients_on_a_line_and_gaussian_measures_in_a_plane():
    logits, means = (x.requires_grad_() for x in convert_to_double([0, 0], [[0, 1], [90, 1]]))
    selector = distributions.Categorical(logits=logits)
    p = distributions.MixtureSameFamily(selector, distributions.Normal(means[:, 0], 1))
    howfar.kl(p, howfar.Mixture(howfar.Normal([1, 90], 1))).backward()
    torch.testing.assert_close([logits.grad, means.grad[:, 0]], convert_to_double([1 / 8, -1 / 8], [-0.5, 0]))
    p = distributions.MixtureSameFamily(
        selector, distributions.Independent(distributions.Normal(means, 1), 1)
    )
    q = howfar.Mixture(howfar.MultivariateNormal([[0, 0], [90, 0]], np.eye(2)))
    assert howfar.compute_mixture_wasserstein(p, q).item() == pytest.approx(1)
    assert howfar.estimate_divergence(p, q, rng=0).value == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_sklearn_mixture_has_the_density_that_it_scores(covariance_type):
    mixture = pytest.importorskip("sklearn.mixture")
    from howfar.distributions.adapters import adapt_distribution
    from howfar.distributions.sampling.families import create_sampler
    from howfar.distributions.sampling.sampler import Draws

    model, x = (
        mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0),
        np.random.default_rng(0).normal(size=(60, 3)),
    )
    with pytest.raises(ValueError, match="not fitted"):
        howfar.energy(model, model)
    actual = create_sampler(adapt_distribution(model.fit(x))).compute_log_density(Draws(x))
    assert actual == pytest.approx(model.score_samples(x), rel=1e-10, abs=0)


def test_gaussian_kde_matches_its_own_integrals():
    rng = np.random.default_rng(0)
    kde = stats.gaussian_kde(rng.normal(size=300), weights=rng.random(300))
    grid = np.linspace(-8, 8, 801)
    assert howfar.entropy(kde) == pytest.approx(-0.02 * kde(grid) @ kde.logpdf(grid), rel=1e-9, abs=0)
    plane, normal = stats.gaussian_kde(rng.normal(size=(2, 40))), stats.multivariate_normal([0, 0])
    second_moment = (plane.dataset**2).sum(axis=0).mean() + plane.covariance.trace()
    result = howfar.estimate_divergence(plane, normal, "cross_entropy", 0.01, rng=0)
    assert abs(result.value - (math.log(math.tau) + second_moment / 2)) <= result.error
