"""Gradients through quadrature, against closed forms and against differences with another step."""

import math
from functools import partial

import numpy as np
import pytest

import howfar
from howfar.distributions.quadrature.evaluation import evaluate_measure

torch = pytest.importorskip("torch")


def compute_gradient(function, values):
    tensor = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(tensor).sum(), tensor)[0].numpy()


@pytest.mark.parametrize(
    ("name", "options", "create_pair", "values"),
    [
        ("kl", {}, lambda x: (howfar.Normal(x[0], x[1]), howfar.Normal(1e6, 2e-3)), [1e6 + 1e-3, 1e-3]),
        ("kl", {}, lambda x: (howfar.Normal(x[0], x[1]), howfar.Normal(1e8, 2e8)), [0, 1e8]),
        ("kl", {}, lambda x: (howfar.Gamma(x[0], x[1]), howfar.Gamma(1e8, 1.0)), [1.0001e8, 1]),
        ("kl", {}, lambda x: (howfar.Poisson(x[0]), howfar.Poisson(x[1])), [1e4, 1.01e4]),
        ("kl", {}, lambda x: (howfar.Pareto(x[0], x[1]), howfar.Pareto(2, 1)), [3, 1.5]),
        ("js", {}, lambda x: (howfar.Uniform(x[0], x[1]), howfar.Uniform(0, 2)), [-1, 1]),
        ("wasserstein", {"order": 2}, lambda x: (howfar.Normal(x[0], x[1]), howfar.Normal(3, 1)), [0, 1e-3]),
        ("entropy", {}, lambda x: (howfar.Weibull(x[0], x[1]),), [0.5, 2]),
    ],
)
def test_gradient_through_quadrature_matches_closed_form(name, options, create_pair, values):
    actual = compute_gradient(lambda x: evaluate_measure(name, create_pair(x), options), values)
    expected = compute_gradient(lambda x: getattr(howfar, name)(*create_pair(x), **options), values)
    assert actual == pytest.approx(expected, rel=1e-6, abs=0)


def assert_matches_differences(function, values, step=1e-5):
    values = np.array(values, dtype=float)
    expected = [
        np.sum(function(values + step * e) - function(values - step * e)) / (2 * step)
        for e in np.eye(len(values))
    ]
    assert compute_gradient(function, values) == pytest.approx(np.array(expected), rel=1e-5, abs=1e-7)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (
            lambda x: howfar.hellinger(howfar.StudentT(x[0], x[1:3, None]), howfar.Logistic([0, 1], x[3])),
            [4, 0, 1, 2],
        ),
        (
            lambda x: howfar.ks(howfar.Mixture(howfar.Normal(x[:2], x[2]), x[3:]), howfar.Gumbel(0, 1)),
            [0, 3, 1, 1, 2],
        ),
        (
            lambda x: howfar.js(
                howfar.Mixture([howfar.Laplace(x[0], 1), howfar.Gamma(2, x[1])]), howfar.Normal(0, 1)
            ),
            [1, 2],
        ),
        (lambda x: howfar.kl(howfar.NegativeBinomial(x[0], x[1]), howfar.NegativeBinomial(3, 0.5)), [3, 0.3]),
        (lambda x: howfar.kl(howfar.Categorical(x[:3]), howfar.Poisson(x[3])), [1, 2, 3, 2]),
    ],
)
def test_gradient_reaches_batches_mixtures_and_counts(function, values):
    assert_matches_differences(function, values)


@pytest.mark.parametrize(
    "measure",
    [
        howfar.wasserstein,
        partial(howfar.wasserstein, order=2.5),
        howfar.energy,
        howfar.ks,
        partial(howfar.mmd, bandwidth=1),
    ],
)
def test_gradient_reaches_sample_values_and_weights(measure):
    assert_matches_differences(
        lambda x: measure(howfar.Samples(x[:3], x[3:6]), howfar.Gumbel(x[6], 1)), [2, -1, 0.3, 1, 2, 4, 0.1]
    )


def test_gradient_is_zero_at_equality_and_one_sided_at_a_bound():
    assert not compute_gradient(
        lambda x: howfar.total_variation(howfar.Gumbel(*x), howfar.Gumbel(0, 1)), [0, 1]
    ).any()
    gradient = compute_gradient(lambda x: howfar.ks(howfar.Poisson(x[0]), howfar.Poisson(2)), [0.0])
    assert gradient == pytest.approx([-1], abs=1e-6)


def test_jax_differentiates_quadrature_under_jit():
    jax = pytest.importorskip("jax")
    gradient = jax.jit(
        jax.grad(lambda mean: howfar.total_variation(howfar.Normal(mean, 1), howfar.Normal(0, 1)))
    )(2.0)
    assert gradient.item() == pytest.approx(math.exp(-0.5) / math.sqrt(math.tau), rel=1e-5, abs=0)
