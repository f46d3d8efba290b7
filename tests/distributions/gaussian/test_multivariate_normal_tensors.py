import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import howfar
from howfar import MultivariateNormal
from tests.distributions.gaussian.reference import draw_covariance

MEASURES = {
    "cross_entropy": howfar.cross_entropy,
    "kl": howfar.kl,
    "squared hellinger": lambda p, q: howfar.hellinger(p, q, squared=True),
    "renyi 1.1": lambda p, q: howfar.renyi(p, q, 1.1),
    "renyi inf": lambda p, q: howfar.renyi(p, q, math.inf),
    "wasserstein2": lambda p, q: howfar.wasserstein(p, q, order=2),
}
RNG = np.random.default_rng(0)
MEAN, ROOT = RNG.normal(size=3), np.linalg.cholesky(draw_covariance(RNG, 3))
TARGETS = {
    "far": (RNG.normal(size=3), 3 * np.eye(3)),
    "near": (MEAN + 1e-3, ROOT @ ROOT.T + 1e-2 * np.eye(3)),
}


def create_loss(name, target):
    return lambda mean, root: MEASURES[name](
        MultivariateNormal(mean, root @ root.mT), MultivariateNormal(*target)
    )


def compute_directional_derivative(function, point, direction, step=1e-7):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("target", TARGETS)
def test_torch_values_and_gradients_are_correct(name, target):
    function = create_loss(name, TARGETS[target])
    parameters = [torch.tensor(array, requires_grad=True) for array in (MEAN, ROOT)]
    assert function(*parameters).item() == pytest.approx(function(MEAN, ROOT), rel=1e-12, abs=0)
    assert torch.autograd.gradcheck(function, parameters, eps=1e-7, fast_mode=True)
    single = function(*(parameter.float() for parameter in parameters))
    assert single.dtype == torch.float32
    assert single.item() == pytest.approx(function(MEAN, ROOT), rel=1e-4, abs=0)


@pytest.mark.parametrize("name", ["kl", "squared hellinger", "wasserstein2"])
def test_jax_gradients_are_correct_under_jit_and_vmap(name):
    function, direction = create_loss(name, TARGETS["near"]), RNG.normal(size=(3, 3))
    equal = np.linalg.cholesky(TARGETS["near"][1])
    means = np.array([MEAN, TARGETS["near"][0], MEAN])
    with jax.enable_x64():
        traced = jax.jit(jax.vmap(jax.value_and_grad(function, argnums=1)))
        values, gradients = map(np.asarray, traced(means, jnp.array([ROOT, equal, ROOT * np.nan])))
    assert values[0] == pytest.approx(function(MEAN, ROOT), rel=1e-12, abs=0)
    assert (gradients[0] * direction).sum() == pytest.approx(
        compute_directional_derivative(lambda r: function(MEAN, r), ROOT, direction), rel=1e-5, abs=0
    )
    assert values[1] < 1e-14
    assert np.isfinite(gradients[1]).all()
    assert np.isnan(values[2])


@pytest.mark.parametrize("name", ["kl", "squared hellinger", "renyi 1.1", "wasserstein2"])
def test_gradient_is_zero_at_equal_normals(name):
    mean, root = torch.zeros(3, requires_grad=True), torch.eye(3, requires_grad=True)
    value = create_loss(name, (np.zeros(3), np.eye(3)))(mean, root)
    value.backward()
    assert value == 0
    assert not mean.grad.any()
    assert not root.grad.any()


def test_singular_wasserstein_has_correct_gradient():
    function = create_loss("wasserstein2", TARGETS["far"])
    parameters = [torch.tensor(array, requires_grad=True) for array in (MEAN, ROOT[:, :2])]
    assert torch.autograd.gradcheck(function, parameters, fast_mode=True)


def test_batched_torch_distributions_match_torch():
    means = torch.tensor(RNG.normal(size=(2, 4, 3)))
    p = torch.distributions.MultivariateNormal(means[0], scale_tril=torch.tensor(ROOT))
    q = torch.distributions.MultivariateNormal(
        means[1], torch.tensor(np.array([draw_covariance(RNG, 3)] * 4))
    )
    torch.testing.assert_close(howfar.kl(p, q), torch.distributions.kl_divergence(p, q))
    torch.testing.assert_close(howfar.entropy(q), q.entropy())


def test_indefinite_tensor_raises_when_not_traced():
    with pytest.raises(ValueError, match="not positive semi-definite"):
        MultivariateNormal(torch.zeros(2), torch.tensor([[1.0, 2], [2, 1]]))


@pytest.mark.parametrize("case", ["zero variance", "subnormal variance", "one-pass formula"])
def test_float32_sample_covariance_with_fewer_rows_than_columns_is_accepted(case):
    rng = np.random.default_rng(0)
    data = (
        rng.normal(size=(342, 384)) / np.arange(1, 385) ** 1.5 @ np.linalg.qr(rng.normal(size=(384, 384)))[0]
    )
    # Sentence embeddings have inactive units with values near 1e-33.
    data[:, :3] *= {"zero variance": 1e-32, "subnormal variance": 1e-20}.get(case, 1)
    data = torch.tensor(
        data + (case == "one-pass formula") * 0.25 * rng.normal(size=384), dtype=torch.float32
    )
    mean = data.mean(0)
    cov = (
        (data.T @ data / 342 - mean[:, None] * mean)
        if case == "one-pass formula"
        else torch.cov(data.T, correction=0)
    )
    p, q = MultivariateNormal(mean, cov), MultivariateNormal(np.zeros(384), np.eye(384) / 384)
    exact = MultivariateNormal(mean.double(), torch.cov(data.double().T, correction=0))
    assert howfar.kl(p, p) == 0
    assert howfar.wasserstein(p, q, 2).item() == pytest.approx(
        howfar.wasserstein(exact, q, 2).item(), rel=1e-3, abs=0
    )


def test_long_batch_of_constant_tensors_matches_torch():
    rng = np.random.default_rng(0)
    roots = torch.tensor(np.eye(3) + np.tril(rng.normal(0, 0.3, (2, 1000, 3, 3)), -1))
    means = torch.tensor(rng.normal(size=(2, 1000, 3)))
    p, q = (torch.distributions.MultivariateNormal(means[i], scale_tril=roots[i]) for i in range(2))
    torch.testing.assert_close(howfar.kl(p, q), torch.distributions.kl_divergence(p, q), rtol=1e-11, atol=0)
