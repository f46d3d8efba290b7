"""The closed forms on torch tensors and JAX arrays."""

import math
from functools import partial

import numpy as np
import pytest

import howfar
from tests.distributions.families import reference
from tests.distributions.families.cases import FAMILIES, draw_parameters, has_closed_form

torch = pytest.importorskip("torch")

PAIRS = {
    "Normal": ([0.3, 1.2], [-0.4, 1.7]),
    "Gamma": ([2.5, 1.2], [1.4, 1.7]),
    "Exponential": ([1.2], [1.7]),
    "Beta": ([2.5, 0.7], [1.4, 0.6]),
    "Dirichlet": ([2.5, 0.7, 9.0], [1.4, 0.6, 3.0]),
    "Poisson": ([2.5], [3.4]),
    "Bernoulli": ([0.3], [0.6]),
    "Binomial": ([0.3], [0.6]),
    "Multinomial": ([1.0, 2.0, 4.0], [2.0, 2.5, 1.0]),
    "Uniform": ([0.3, 1.2], [-0.4, 1.7]),
    "ContinuousBernoulli": ([0.1], [0.6]),
    "DirichletMultinomial": ([2.5, 0.7, 9.0], [1.4, 0.6, 3.0]),
    "Geometric": ([0.6], [0.3]),
    "HalfNormal": ([1.2], [1.7]),
    "InverseGamma": ([2.5, 1.7], [1.4, 1.2]),
    "Laplace": ([0.3, 1.2], [-0.4, 1.7]),
    "LogNormal": ([0.3, 1.2], [-0.4, 1.7]),
    "Pareto": ([2.5, 1.7], [1.4, 1.2]),
    "VonMises": ([0.3, 1.2], [-0.4, 1.7]),
    "VonMisesFisher": ([0.3, 1.0, 2.0, 1.2], [-0.4, 1.0, 0.5, 9.0]),
    "Wishart": ([5.0, 1.0, 0.2, 0.2, 1.5], [3.0, 3.0, 1.0, 1.0, 4.0]),
}

# The first has sums whose length depends on n. The others only pass their parameters to another's formula.
_NOT_COMPILED = (
    "DirichletMultinomial",
    "HalfNormal",
    "InverseGamma",
    "NegativeBinomial",
    "VonMises",
    "Weibull",
)


def create_distribution(family, parameters):
    if family.endswith(("Binomial", "Multinomial")):
        return getattr(howfar, family)(5, parameters[..., 0] if family == "Binomial" else parameters)
    return reference.create_distribution(family, parameters)


def compute_measures(family, p, q):
    p, q = create_distribution(family, p), create_distribution(family, q)
    values = [howfar.entropy(p), howfar.cross_entropy(p, q), howfar.kl(p, q), howfar.hellinger(p, q)]
    values += [howfar.renyi(p, q, 1.5), howfar.renyi(p, q, math.inf)]
    if family in ("Normal", "Uniform", "Exponential", "Bernoulli"):
        values += [howfar.wasserstein(p, q), howfar.wasserstein(p, q, 2)]
    return values + ([howfar.js(p, q)] if family in ("Uniform", "Bernoulli") else [])


def compute_finite_differences(function, x, step=1e-6):
    return np.array([(function(x + step * e) - function(x - step * e)) / (2 * step) for e in np.eye(len(x))])


def compute_loss(family, parameters):
    """Combine all measures in one number, whose gradient is correct only if each gradient is."""
    p, q = parameters[..., : parameters.shape[-1] // 2], parameters[..., parameters.shape[-1] // 2 :]
    return sum(math.sqrt(i + 2) * value for i, value in enumerate(compute_measures(family, p, q)))


@pytest.mark.parametrize("family", PAIRS)
def test_torch_gradients_match_finite_differences(family):
    parameters = np.concatenate(PAIRS[family])
    tensor = torch.tensor(parameters, requires_grad=True)
    value = compute_loss(family, tensor)
    value.backward()
    assert value.item() == pytest.approx(compute_loss(family, parameters), rel=1e-13, abs=0)
    assert tensor.grad.numpy() == pytest.approx(
        compute_finite_differences(partial(compute_loss, family), parameters), abs=1e-7
    )


@pytest.mark.parametrize("family", ["Normal", "Gamma", "Exponential", "Dirichlet", "Poisson", "Bernoulli"])
def test_kernel_gradients_match_autograd_of_formula(family):
    def sum_divergences(p, q):
        p, q = create_distribution(family, p), create_distribution(family, q)
        return (howfar.kl(p, q) + howfar.renyi(p, q, 0.3)).sum()

    p, q = (torch.tensor(side, dtype=torch.float64) for side in PAIRS[family])
    leaves = [side.requires_grad_() for side in (torch.stack([p, 0.5 * p, 1e-3 * q]), q)]
    expected = torch.func.grad(sum_divergences, (0, 1))(*leaves)
    torch.testing.assert_close(
        torch.autograd.grad(sum_divergences(*leaves), leaves), expected, rtol=1e-10, atol=0
    )
    assert torch.autograd.gradgradcheck(sum_divergences, [p.requires_grad_(), q], fast_mode=True)


@pytest.mark.parametrize("family", [family for family in PAIRS if family not in ("Uniform", "Pareto")])
def test_gradients_vanish_at_equality(family):
    p = torch.tensor(PAIRS[family][0], requires_grad=True)
    for measure in (howfar.kl, howfar.hellinger, partial(howfar.renyi, alpha=2)):
        value = measure(create_distribution(family, p), create_distribution(family, p.detach()))
        assert value.item() == 0
        assert torch.autograd.grad(value, p)[0].abs().max() < 1e-6


@pytest.mark.parametrize("family", ["Normal", "Gamma", "Dirichlet", "Poisson"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensor_results_are_within_1000_ulps(family, dtype):
    rng = np.random.default_rng(0)
    pairs = np.array([reference.draw_pair(family, rng) for _ in range(300)])
    pairs = pairs[(abs(np.log10(pairs)) < 7).all(axis=(1, 2))]
    tensor = torch.tensor(pairs, dtype=dtype, requires_grad=True)
    exact, bound = tensor.detach().double().numpy(), 1000 * torch.finfo(dtype).eps
    for measure in (howfar.kl, howfar.bhattacharyya, howfar.cross_entropy):
        actual = measure(create_distribution(family, tensor[:, 0]), create_distribution(family, tensor[:, 1]))
        assert actual.dtype == dtype
        expected = measure(create_distribution(family, exact[:, 0]), create_distribution(family, exact[:, 1]))
        assert actual.detach().numpy() == pytest.approx(expected, rel=bound, abs=bound)
        assert torch.autograd.grad(actual.sum(), tensor)[0].isfinite().all()


@pytest.mark.parametrize("family", PAIRS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensor_dtype_is_preserved_with_numpy_operand(family, dtype):
    p, q = PAIRS[family]
    values = compute_measures(family, torch.tensor(p, dtype=dtype), np.array(q))
    assert {(value.dtype, value.shape) for value in values} == {(dtype, ())}


def test_quadrature_accepts_tensors():
    mean = torch.tensor([0.0, 1.0], requires_grad=True)
    actual = howfar.js(howfar.Normal(mean.detach(), 1), howfar.Normal(0, 1))
    assert actual.dtype == torch.float32
    assert actual.tolist() == pytest.approx([0, howfar.js(howfar.Normal(1, 1), howfar.Normal(0, 1))])


@pytest.mark.parametrize("family", ["Normal", "Dirichlet", "Poisson", "Binomial", "Uniform"])
def test_jax_traces_differentiates_and_marks_invalid_values(family):
    jax = pytest.importorskip("jax")
    p, q = map(np.array, PAIRS[family])

    def compute_kl(p):
        return howfar.kl(create_distribution(family, p), create_distribution(family, q))

    with jax.enable_x64():
        compiler_options = {"xla_backend_optimization_level": 0}
        compiled = jax.jit(jax.vmap(jax.value_and_grad(compute_kl)), compiler_options=compiler_options)
        values, gradients = compiled(jax.numpy.array([p, p - math.inf]))
    assert values[0].item() == pytest.approx(compute_kl(p), rel=1e-13, abs=0)
    assert np.asarray(gradients[0]) == pytest.approx(compute_finite_differences(compute_kl, p), abs=1e-7)
    assert np.isnan(values[1].item())


@pytest.mark.parametrize("family_type", FAMILIES)
def test_every_family_is_differentiable_and_compiles_to_one_graph(family_type):
    rng = np.random.default_rng(0)
    first, second = (list(map(torch.tensor, draw_parameters(family_type, rng, (2,)))) for _ in range(2))
    if "n" in family_type.domains and family_type is not howfar.Binomial:
        first[0] = second[0] = 6.0
    for tensor in first["n" in family_type.domains :]:
        tensor.requires_grad_()

    def compute_kl(*parameters):
        return howfar.kl(family_type(*parameters), family_type(*second))

    assert torch.autograd.gradcheck(
        lambda *parameters: howfar.hellinger(family_type(*parameters), family_type(*second)),
        first,
        fast_mode=True,
    )
    if not has_closed_form(family_type, "kl") or family_type.__name__ in _NOT_COMPILED:
        return
    torch.compiler.reset()
    compiled = torch.compile(compute_kl, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*first), compute_kl(*first), rtol=1e-10, atol=0)


@pytest.mark.parametrize(
    "create",
    [
        lambda x: howfar.Exponential(x),
        lambda x: torch.distributions.Binomial(3, logits=x, validate_args=False),
        lambda x: torch.distributions.MultivariateNormal(
            x, scale_tril=x.diag().expand(3, 2, 2), validate_args=False
        ),
        lambda x: howfar.MultivariateNormal(x, x.diag()),
    ],
)
def test_renyi_of_adapted_and_multivariate_distributions_compiles_to_one_graph(create):
    def compute_renyi(x):
        return howfar.renyi(create(x), create(1.5 * x), 1.5)

    x = torch.tensor([0.5, 2.0], dtype=torch.float64)
    torch.compiler.reset()
    compiled = torch.compile(compute_renyi, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x), compute_renyi(x), rtol=1e-10, atol=0)


def test_overflowing_results_with_gradients_are_infinite():
    huge = torch.tensor(1e200, dtype=torch.float64, requires_grad=True)
    assert howfar.cross_entropy(howfar.Exponential(huge), howfar.Exponential(1e-200)) == math.inf
    assert howfar.renyi(howfar.Beta(1.2, 1.9), howfar.Beta(huge, 1e-300), 2) == math.inf


@pytest.mark.parametrize(("dtype", "magnitude"), [(torch.float32, 1e25), (torch.float64, 1e200)])
def test_traced_gamma_kl_is_finite_when_scale_ratio_overflows(dtype, magnitude):
    def compute_kl(x):
        return howfar.kl(howfar.Gamma(1 / x, x), howfar.Gamma(x / x, 1 / x))

    actual = torch.vmap(compute_kl)(torch.tensor([magnitude], dtype=dtype))
    assert actual.item() == pytest.approx(2 * magnitude, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "name",
    ["Cauchy", "ContinuousBernoulli", "Geometric", "Gumbel", "Laplace", "Pareto", "Uniform", "Weibull"],
)
def test_kl_kernel_derivatives_match_autograd_of_formula(name):
    family_type, rng = getattr(howfar, name), np.random.default_rng(0)
    p, q = (torch.tensor(np.array(draw_parameters(family_type, rng, (20,)))) for _ in range(2))

    def sum_kl(p, q):
        return howfar.kl(family_type(*p), family_type(*q)).sum()

    expected = torch.func.grad(sum_kl, (0, 1))(p, q)
    actual = torch.autograd.grad(sum_kl(p.requires_grad_(), q.requires_grad_()), (p, q))
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", [(512,), (3, 2, 30_001)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kernel_gradients_match_torch_for_broadcast_and_strided_parameters(shape, dtype):
    rng = np.random.default_rng(1)
    shapes = (*shape, 2), shape[-1:], (*shape[:-1], 1), ()
    leaves = [torch.tensor(rng.uniform(0.5, 2, each), dtype=dtype, requires_grad=True) for each in shapes]
    cotangent, results = torch.tensor(rng.random(shape), dtype=dtype), []
    for kl, create in [
        (howfar.kl, howfar.Normal),
        (torch.distributions.kl_divergence, torch.distributions.Normal),
    ]:
        value = kl(create(leaves[0][..., 1], leaves[1]), create(leaves[2].detach(), leaves[3]))
        results.append((value, *torch.autograd.grad(value, [*leaves[:2], leaves[3]], cotangent)))
    tolerance = 200 * torch.finfo(dtype).eps
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def test_infinite_derivative_at_a_bound_leaves_the_other_gradients_correct():
    p, q = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ([0.0, 2], [3.0, 4]))
    howfar.kl(howfar.Poisson(p), howfar.Poisson(q)).sum().backward()
    assert q.grad.tolist() == pytest.approx([1, 0.5], rel=1e-14, abs=0)
    assert p.grad.isfinite().all()
    assert p.grad[1].item() == pytest.approx(-math.log(2), rel=1e-14, abs=0)


@pytest.mark.parametrize("name", ["Bernoulli", "ContinuousBernoulli"])
def test_kl_gradients_for_logits_match_autograd_of_formula(name):
    def sum_kl(logits):
        return howfar.kl(*(getattr(torch.distributions, name)(logits=x) for x in logits)).sum()

    logits = torch.tensor([[0.0, 0.3, -2, 30, 1], [1.0, 0.31, 3, -40, 0]], dtype=torch.float64)
    expected, expected_value = torch.func.grad_and_value(sum_kl)(logits)
    value = sum_kl(logits.requires_grad_())
    torch.testing.assert_close((value, *torch.autograd.grad(value, logits)), (expected_value, expected))
