"""SciPy's and torch's distributions as arguments."""

import math

import numpy as np
import pytest
from scipy import stats

import howfar
from howfar.distributions.adapters import adapt_distribution


@pytest.mark.parametrize(
    "frozen",
    [
        *(
            stats.norm(1, 2),
            stats.uniform(1, 2),
            stats.expon(scale=2),
            stats.expon(1, 2),
            stats.chi2(3, scale=2),
        ),
        *(stats.gamma(a=[2, 3], scale=2), stats.gamma(2, [0, 1]), stats.beta(2, 3, 1, 4), stats.arcsine()),
        *(
            stats.bernoulli(0.3),
            stats.binom(9, 0.3),
            stats.poisson(4),
            stats.poisson(4, 2.5),
            stats.randint(3, 9),
        ),
        *(
            stats.dirichlet([1, 2, 3]),
            stats.multinomial(5, [0.2, 0.3, 0.5]),
            stats.multivariate_normal([0, 1], [1, 2]),
        ),
        *(stats.norm, stats.Normal(mu=1, sigma=[2, 3]), stats.Uniform(a=1, b=4), stats.vonmises(2)),
        *(stats.gengamma(4.4, 3.1), stats.gengamma(4.4, -3.1), stats.wrapcauchy(0.3, 1)),
        *(stats.lognorm(0.5, 1, 2), stats.triang(0.3), stats.weibull_min(0.5), stats.truncnorm(-1, 2)),
        *(stats.rv_discrete(values=([1, 5], [0.25, 0.75])), stats.make_distribution(stats.rayleigh)() * 2),
    ],
    ids=lambda frozen: " ".join(repr(adapt_distribution(frozen)).split())[:40],
)
def test_scipy_entropy_matches_scipy(frozen):
    assert howfar.entropy(frozen) == pytest.approx(frozen.entropy(), rel=1e-9, abs=0)
    assert not np.any(howfar.hellinger(frozen, frozen))


def test_scipy_families_use_closed_forms():
    nearly = 1 + 2.0**-40
    assert howfar.kl(stats.chi2(4), stats.gamma(2, scale=2 * nearly)) == pytest.approx(
        2.0**-80, rel=1e-11, abs=0
    )
    assert howfar.kl(stats.poisson_binom([0.5, 0.5]), howfar.Binomial(2, 0.5)) == pytest.approx(0, abs=1e-15)


def test_pairwise_does_not_stack_different_scipy_families():
    members = [stats.cauchy(), stats.laplace(), stats.Normal() * 2, stats.Normal() * 3]
    for some in (members[:2], members[2:]):
        assert howfar.pairwise(some, measure="js")[0, 1] == howfar.js(*some) > 0.01


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (stats.gamma, TypeError, r"Freeze it: gamma\(a\)"),
        (stats.invwishart(3, np.eye(2)), TypeError, "invwishart"),
        (stats.t([1, -1]), ValueError, r"\[1\] has parameters"),
        (stats.norm(0, -1), ValueError, "scale is -1"),
    ],
)
def test_unsupported_scipy_object_raises_specific_error(value, error, message):
    with pytest.raises(error, match=message):
        howfar.entropy(value)


def generate_torch_pairs():
    torch = pytest.importorskip("torch")
    distributions = torch.distributions
    a, b, c, d = torch.rand(4, 2, 3, dtype=torch.float64, generator=torch.manual_seed(0)) * 0.8 + 0.1
    for name in ("Normal", "Gamma", "Beta", "Laplace", "LogNormal", "Gumbel"):
        yield getattr(distributions, name)(a, b), getattr(distributions, name)(c, d)
    for name in (
        "Exponential",
        "Poisson",
        "Dirichlet",
        "Bernoulli",
        "Categorical",
        "Geometric",
        "HalfNormal",
    ):
        yield getattr(distributions, name)(a), getattr(distributions, name)(c)
    yield distributions.OneHotCategorical(logits=a), distributions.OneHotCategorical(c)
    yield distributions.Binomial(4, logits=a), distributions.Binomial(4, c)
    yield distributions.Uniform(-a, b), distributions.Uniform(-1 - c, 1 + d)
    yield (
        distributions.Independent(distributions.Normal(a, b), 1),
        distributions.Independent(distributions.Normal(c[0], d[0]), 1),
    )
    yield (
        distributions.MultivariateNormal(a, b.diag_embed()),
        distributions.LowRankMultivariateNormal(c, a[..., None], d),
    )


def test_torch_kl_matches_torch():
    torch = pytest.importorskip("torch")
    for p, q in generate_torch_pairs():
        torch.testing.assert_close(
            howfar.kl(p, q), torch.distributions.kl_divergence(p, q), rtol=1e-9, atol=0
        )


def test_torch_bernoulli_uses_logits_when_probability_underflows():
    torch = pytest.importorskip("torch")
    logits = torch.tensor([-1e4], requires_grad=True)
    p, q = (torch.distributions.Bernoulli(logits=z) for z in (-logits.detach(), logits))
    assert q.probs.item() == 0
    value = howfar.kl(p, q)
    value.backward()
    assert (value.item(), logits.grad.item()) == (1e4, -1)


def test_independent_normals_match_multivariate_normal():
    torch = pytest.importorskip("torch")
    distributions = torch.distributions
    p, q = (
        distributions.Independent(distributions.Normal(torch.tensor(m), torch.tensor(s)), 1)
        for m, s in (([0.0, 0], 1.0), ([3.0, 0], [1.0, 5]))
    )
    assert howfar.wasserstein(p, q, 2).item() == pytest.approx(5)
    assert howfar.entropy(p).item() == pytest.approx(math.log(2 * math.pi * math.e))
    with pytest.raises(TypeError, match="LKJCholesky"):
        howfar.entropy(distributions.LKJCholesky(3, 1.0))
