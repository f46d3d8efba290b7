"""The torch adapter reads the given parameters, not those that torch derives and caches."""

import math

import mpmath as mp
import numpy as np
import pytest

import howfar
from howfar.distributions.adapters.from_torch import find_given_alternative
from tests.distributions.gaussian import reference

torch = pytest.importorskip("torch")
distributions = torch.distributions

MATRIX_PARAMETERS = ("covariance_matrix", "scale_tril", "precision_matrix")


def approx_float32(expected):
    return pytest.approx(expected, rel=1e-6, abs=0)


def create_normal(**parameters):
    matrix = next(iter(parameters.values()))
    return distributions.MultivariateNormal(torch.zeros(matrix.shape[-1], dtype=matrix.dtype), **parameters)


@pytest.mark.parametrize("given", ["probs", "logits"])
@pytest.mark.parametrize(
    "name",
    [
        "Bernoulli",
        "Binomial",
        "Categorical",
        "Geometric",
        "Multinomial",
        "NegativeBinomial",
        "OneHotCategorical",
    ],
)
def test_given_parameter_is_found_after_torch_caches_the_other(name, given):
    """A failure here means that torch changed the private attributes of its distributions."""
    counts = [3] if "nomial" in name else []
    distribution = getattr(distributions, name)(*counts, **{given: torch.tensor([0.25, 0.75])})
    expected = "logits" if given == "logits" else None

    assert distribution.probs.shape == distribution.logits.shape
    assert find_given_alternative(distribution) == expected
    # `expand` copies both parameters without recording which was given.
    assert find_given_alternative(distribution.expand((3, 2))) == "logits"


@pytest.mark.parametrize("given", MATRIX_PARAMETERS)
def test_multivariate_normal_reflects_in_place_update(given):
    matrix = torch.tensor([[2.0, 0.0], [0.0, 3.0]], requires_grad=True)
    p, q = create_normal(**{given: matrix}), create_normal(scale_tril=torch.eye(2))
    assert all(getattr(p, name).shape == (2, 2) for name in MATRIX_PARAMETERS)  # Fills torch's caches.
    for _ in range(2):
        value = howfar.kl(p, q)
        expected = distributions.kl_divergence(create_normal(**{given: matrix}), q)
        torch.testing.assert_close(value, expected)
        gradient = torch.autograd.grad(value, matrix)[0]
        torch.testing.assert_close(gradient, torch.autograd.grad(expected, matrix)[0])
        with torch.no_grad():
            matrix -= 0.1 * gradient


def test_ill_conditioned_float32_parameters_give_finite_kl():
    standard = create_normal(covariance_matrix=torch.eye(2))
    by_root = create_normal(scale_tril=torch.tensor([[1, 0], [1, 3e-4]]))
    by_precision = create_normal(precision_matrix=torch.tensor([[4e6 + 1, -4e6], [-4e6, 4e6]]))
    low_rank = distributions.LowRankMultivariateNormal(
        torch.zeros(2), torch.ones(2, 1), torch.full((2,), 1e-9)
    )
    for p, determinant in ((by_root, 9e-8), (by_precision, 1 / 4e6), (low_rank, 2e-9)):
        value = howfar.kl(p, standard)
        assert value.dtype == torch.float32
        assert value.item() == approx_float32(-0.5 * math.log(determinant))


@pytest.mark.parametrize("alpha", [0.3, 0.5, 1, 1.5, math.inf])
@pytest.mark.parametrize("pivot", [0.5, 1e-12])
def test_divergences_by_scale_tril_are_invariant_under_ill_conditioned_map(alpha, pivot):
    transform = torch.tensor([[1, 0], [1, pivot]], dtype=torch.float64)
    scales = torch.tensor([[1.0, 0.5], [2.0, 4.0]], dtype=torch.float64)
    p, q = (create_normal(scale_tril=transform * each) for each in scales)
    expected = reference.compute_renyi(*(([0, 0], np.diag(each**2)) for each in scales.numpy()), alpha)
    assert howfar.renyi(p, q, alpha).item() == pytest.approx(
        expected, rel=1e-3 if pivot < 0.1 else 1e-12, abs=0
    )


@pytest.mark.parametrize("alpha", [0.3, 1, 1.1, math.inf])
def test_batched_scale_tril_has_correct_gradients(alpha):
    generator = torch.Generator().manual_seed(0)
    mean, entries = (
        torch.rand(shape, dtype=torch.float64, generator=generator) for shape in ((2, 3), (2, 3, 3))
    )
    q = howfar.MultivariateNormal(np.ones(3), 30 * np.eye(3))

    def compute_divergence(mean, entries):
        return howfar.renyi(distributions.MultivariateNormal(mean, scale_tril=entries.tril()), q, alpha)

    root = entries.tril().numpy()
    expected = howfar.renyi(howfar.MultivariateNormal(mean.numpy(), root @ root.mT), q, alpha)
    assert compute_divergence(mean, entries).numpy() == pytest.approx(expected, rel=1e-10, abs=0)
    assert torch.autograd.gradcheck(compute_divergence, [mean.requires_grad_(), entries.requires_grad_()])


def test_unvalidated_scale_tril_may_be_singular_or_have_negative_diagonal():
    for root in (torch.tensor([[1.0, 0], [1, 0]]), torch.tensor([[-1.0, 0], [1, 2]])):
        p = create_normal(scale_tril=root, validate_args=False)
        expected = howfar.entropy(howfar.MultivariateNormal([0, 0], (root @ root.T).numpy()))
        assert howfar.entropy(p).item() == approx_float32(expected)


@mp.workdps(50)
def test_negative_binomial_by_logits_is_close_to_poisson():
    n, odds = mp.mpf(10**8), mp.exp(-17)
    rate = float(n * odds)
    affinity = mp.fsum(
        mp.sqrt(
            mp.binomial(n + k - 1, k)
            * odds**k
            / (1 + odds) ** (n + k)
            * mp.exp(-rate)
            * mp.mpf(rate) ** k
            / mp.factorial(k)
        )
        for k in range(90)
    )
    value = howfar.hellinger(
        distributions.NegativeBinomial(1e8, logits=torch.tensor(-17.0)), howfar.Poisson(rate)
    )
    assert value.item() == approx_float32(float(mp.sqrt(1 - affinity)))


@pytest.mark.parametrize("given", ["probs", "logits"])
def test_negative_binomial_and_geometric_agree_with_torch_log_prob(given):
    parameter = {given: torch.tensor([0.2, 0.7], dtype=torch.float64)}
    for p in (distributions.NegativeBinomial(2.5, **parameter), distributions.Geometric(**parameter)):
        log_masses = p.log_prob(torch.arange(400.0, dtype=torch.float64)[:, None])
        torch.testing.assert_close(
            howfar.entropy(p), -(log_masses.exp() * log_masses).sum(0), rtol=1e-9, atol=0
        )


def test_large_float32_logits_keep_the_rare_outcome():
    logit, rare = torch.tensor(20.0), math.exp(-20)
    assert howfar.entropy(distributions.Geometric(logits=logit)).item() == approx_float32(21 * rare)
    for each in (logit, -logit):
        entropy = howfar.entropy(distributions.Binomial(3, logits=each))
        assert entropy.item() == approx_float32(3 * rare * (21 - math.log(3)))
    p, q = distributions.Bernoulli(logits=logit), distributions.Bernoulli(logits=logit + 1)
    assert howfar.wasserstein(p, q).item() == approx_float32(rare * (1 - math.exp(-1)))


def test_quadrature_accepts_logits_whose_probabilities_underflow():
    one, logit = howfar.Bernoulli(1), torch.tensor(1000.0)
    assert howfar.kl(one, distributions.Binomial(3, logits=logit)).item() == approx_float32(
        2000 - math.log(3)
    )
    assert howfar.kl(one, distributions.Geometric(logits=logit)).item() == approx_float32(1000)
    categorical = distributions.Categorical(logits=torch.tensor([0.0, -1000, 0]))
    assert howfar.kl(howfar.Binomial(1, 1), categorical).item() == approx_float32(1000 + math.log(2))


def test_log_normal_median_may_exceed_float32_range():
    p = distributions.LogNormal(torch.tensor(100.0), torch.tensor(1.0))
    torch.testing.assert_close(howfar.entropy(p), p.entropy())
