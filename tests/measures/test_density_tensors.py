import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import howfar
from howfar import Categorical
from tests.measures.reference import DEFINITIONS, call_measure

jax.config.update("jax_enable_x64", True)

MEASURES = [(name,) for name in DEFINITIONS if name != "renyi"]
MEASURES += [("renyi", alpha) for alpha in (0.3, 1 + 1e-6, 3, math.inf)]
each_measure = pytest.mark.parametrize("measure", MEASURES, ids=str)
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
Z, W = np.random.default_rng(0).normal(size=(2, 2, 4))


def bind_to_logits(measure):
    return lambda z, w: call_measure(measure, Categorical(logits=z), Categorical(logits=w))


def bind_to_weights(measure):
    return lambda p, q: call_measure(measure, Categorical(p), Categorical(q))


def compute_torch_gradients(function, *arrays, device="cpu"):
    leaves = [torch.tensor(array, requires_grad=True, device=device) for array in arrays]
    function(*leaves).sum().backward()
    return [np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.cpu().numpy() for leaf in leaves]


def compute_finite_differences(function, arrays, argument_index, step=1e-6):
    def evaluate_shifted(index, offset):
        copies = [array.copy() for array in arrays]
        copies[argument_index][index] += offset
        return np.sum(function(*copies))

    derivatives = [
        (evaluate_shifted(i, step) - evaluate_shifted(i, -step)) / (2 * step)
        for i in np.ndindex(arrays[argument_index].shape)
    ]
    return np.reshape(derivatives, arrays[argument_index].shape)


@each_measure
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_keep_library_dtype_and_device(measure, dtype, device):
    masked = np.where(np.arange(4) == 1, -np.inf, Z)
    pairs = [
        (Z, W),
        (Z, Z),
        (Z, Z + 1e-4 * W),
        (masked, W),
        (W, masked),
        (masked, masked),
        (1e4 * Z, 1e4 * W),
    ]
    z, w = (torch.tensor(np.stack(side), dtype=dtype, device=device) for side in zip(*pairs, strict=True))
    tolerance = 1000 * torch.finfo(dtype).eps
    for function, p, q in [
        (bind_to_logits(measure), z, w),
        (bind_to_weights(measure), z.softmax(-1), w.softmax(-1)),
    ]:
        actual = function(p, q)
        assert (actual.dtype, actual.device, actual.shape) == (dtype, z.device, (7, 2))
        expected = function(p.cpu().double().numpy(), q.cpu().double().numpy())
        np.testing.assert_allclose(actual.cpu(), expected, rtol=tolerance, atol=tolerance)
        assert (actual >= 0).all()


@each_measure
@pytest.mark.parametrize("device", DEVICES)
def test_gradients_match_finite_differences(measure, device):
    def compute_loss(z, w, p, q):
        return bind_to_logits(measure)(z, w) + bind_to_weights(measure)(p, q)

    arrays = [Z, W, np.exp(W), np.exp(2 * Z)]
    jax_values = jax.jit(jax.grad(lambda *x: jax.vmap(compute_loss)(*x).sum(), argnums=range(4)))(*arrays)
    for argument_index, torch_gradient in enumerate(
        compute_torch_gradients(compute_loss, *arrays, device=device)
    ):
        expected = compute_finite_differences(compute_loss, arrays, argument_index)
        np.testing.assert_allclose(torch_gradient, expected, rtol=1e-5, atol=1e-8)
        np.testing.assert_allclose(jax_values[argument_index], expected, rtol=1e-5, atol=1e-8)


@each_measure
def test_gradients_are_finite_at_zeros_equality_and_large_logits(measure):
    masked = np.where(np.arange(4) == 1, -np.inf, Z)
    for z, w in [(Z, Z), (masked, masked), (masked, masked[::-1].copy()), (1e4 * Z, 1e4 * W)]:
        assert np.isfinite(compute_torch_gradients(bind_to_logits(measure), z, w)).all()
    for p, q in [(np.exp(Z), np.exp(Z)), (np.exp(masked), np.exp(masked[::-1]))]:
        assert np.isfinite(compute_torch_gradients(bind_to_weights(measure), p, q)).all()


@pytest.mark.parametrize("name", ["kl", "cross_entropy", "js", "total_variation"])
def test_gradient_for_q_is_correct_where_p_is_zero(name):
    arrays = [np.array([0.0, 0.25, 0.75]), np.array([0.2, 0.5, 0.3])]
    gradient = compute_torch_gradients(getattr(howfar, name), *arrays)[1]
    np.testing.assert_allclose(
        gradient, compute_finite_differences(getattr(howfar, name), arrays, 1), rtol=1e-6, atol=0
    )


def test_invalid_values_raise_unless_traced():
    rows = jnp.array([[0.5, 0.5], [-0.5, 1.5], [3.0, 1.0]], dtype=jnp.float32)
    with pytest.raises(ValueError, match=r"p\[1, 0\] is -0.5"):
        howfar.js(rows, [0.5, 0.5])
    with pytest.raises(ValueError, match=r"q\[1, 0\] is -0.5"):
        howfar.js([0.5, 0.5], torch.tensor(np.array(rows)))
    traced = jax.jit(lambda p: howfar.js(p, [0.5, 0.5]))(rows)
    assert traced.dtype == jnp.float32
    np.testing.assert_array_equal(traced, [0, np.nan, np.nan])


def test_log_loss_and_gradient_match_torch():
    labels = torch.tensor([3, 0])
    actual = compute_torch_gradients(lambda z: howfar.log_loss(labels, Categorical(logits=z)), Z)
    np.testing.assert_allclose(
        actual, compute_torch_gradients(lambda z: torch.nn.CrossEntropyLoss()(z, labels), Z)
    )
    probabilities = torch.tensor([1.0, 0.25], requires_grad=True)
    value = howfar.log_loss(torch.tensor([1.0, 0.0]), probabilities)
    value.backward()
    assert value.item() == pytest.approx(-math.log(0.75) / 2)
    np.testing.assert_allclose(probabilities.grad, [-0.5, 0.5 / 0.75], rtol=1e-6, atol=0)
    assert howfar.log_loss(["b", "a"], torch.eye(2)) == math.inf


def test_log_loss_runs_under_jit():
    compute_loss = jax.jit(
        jax.value_and_grad(lambda z, labels: howfar.log_loss(labels, Categorical(logits=z)))
    )
    value, gradient = compute_loss(Z, jnp.array([3, 0]))

    def compute_with_numpy(z):
        return howfar.log_loss([3, 0], Categorical(logits=z), classes=range(4))

    assert value == pytest.approx(compute_with_numpy(Z), rel=1e-13, abs=0)
    np.testing.assert_allclose(
        gradient, compute_finite_differences(compute_with_numpy, [Z], 0), rtol=1e-6, atol=0
    )
    assert np.isnan(compute_loss(Z, jnp.array([4, 0]))[0])


def test_numpy_call_imports_neither_torch_nor_jax():
    script = (
        "import sys, howfar; howfar.kl([.5, .5], [.1, .9]); assert not {'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["kl", "cross_entropy", "js"])
def test_fused_kernels_match_array_formula(name):
    def compute_loss(z, weights):
        p, q = Categorical(logits=z), Categorical(weights)
        return (getattr(howfar, name)(p, q) + 2 * getattr(howfar, name)(q, p)).sum()

    rng = np.random.default_rng(1)
    # Several tiles, and an operand that is broadcast.
    arrays = [30 * rng.normal(size=(2, 40, 37)), rng.random((40, 37))]
    expected, value = torch.func.grad_and_value(compute_loss, (0, 1))(*map(torch.tensor, arrays))
    assert compute_loss(*map(torch.tensor, arrays)).item() == pytest.approx(value.item(), rel=1e-13, abs=0)
    for actual, reference in zip(compute_torch_gradients(compute_loss, *arrays), expected, strict=True):
        np.testing.assert_allclose(actual, reference, rtol=1e-9, atol=1e-12)
    leaves = [torch.tensor(array, requires_grad=True) for array in (Z, np.exp(W[0]))]
    assert torch.autograd.gradgradcheck(compute_loss, leaves, fast_mode=True)


@pytest.mark.parametrize("name", ["kl", "cross_entropy", "js"])
@pytest.mark.parametrize("offset", [0, -60, 100, -1e4])
def test_float32_kernels_match_float64_formula_at_any_logit_offset(name, offset):
    def compute_loss(z, w, p, q):
        operands = Categorical(logits=z), Categorical(logits=w), Categorical(p), Categorical(q)
        values = [getattr(howfar, name)(operands[i], operands[j]) for i, j in [(0, 1), (2, 1), (2, 3)]]
        return sum(values).sum() + howfar.log_loss([7, 0, 2000], operands[0])

    # The rows are longer than a tile. Each operand has zeros, where the second of its pair is 0 or not.
    logits = 4 * np.random.default_rng(2).normal(size=(2, 3, 2100))
    logits[0, :, 1:3] = logits[1, :, 1] = -np.inf
    leaves = [
        torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in (*logits + offset, *np.exp(logits))
    ]
    gradients, expected = torch.func.grad_and_value(compute_loss, (0, 1, 2, 3))(*(x.double() for x in leaves))
    value = compute_loss(*leaves)
    assert value.item() == pytest.approx(expected.item(), rel=3e-7, abs=0)
    for actual, reference in zip(torch.autograd.grad(value, leaves), gradients, strict=True):
        torch.testing.assert_close(actual[:, 3:].double(), reference[:, 3:], rtol=1e-5, atol=1e-7)
        assert actual.isfinite().all()


def test_retained_graph_and_batched_cotangents_give_equal_gradients():
    z = torch.tensor(Z, requires_grad=True)
    for value in (
        howfar.kl(Categorical(logits=W), Categorical(logits=z)),
        howfar.kl(howfar.Normal(z[:, 0], 1), howfar.Normal(0, 2)),
    ):
        cotangents = torch.tensor([[2.0, 3.0]] * 2, dtype=z.dtype)
        (batched,) = torch.autograd.grad(value, z, cotangents, retain_graph=True, is_grads_batched=True)
        for retain_graph in (True, False):
            (single,) = torch.autograd.grad(value, z, cotangents[0], retain_graph=retain_graph)
            torch.testing.assert_close(single, batched[1], rtol=1e-12, atol=0)


def test_second_derivatives_count_shared_operand_once():
    z = torch.tensor(Z, requires_grad=True)
    value = howfar.kl(Categorical(logits=z), Categorical(logits=2 * z)).sum()
    (expected,) = torch.autograd.grad(value, z, retain_graph=True)
    np.testing.assert_allclose(torch.autograd.grad(value, z, create_graph=True)[0].detach(), expected)


def test_kl_accepts_target_from_inference_mode():
    with torch.inference_mode():
        teacher = torch.tensor(W).softmax(-1)
    (gradient,) = compute_torch_gradients(lambda z: howfar.kl(teacher, Categorical(logits=z)), Z)
    np.testing.assert_allclose(gradient, torch.tensor(Z).softmax(-1) - teacher)


def test_jitted_loss_accepts_closed_over_jax_arrays():
    def compute_loss(z, target, support, labels):
        categoricals = Categorical(logits=z, support=support), Categorical(target, support=support)
        normals = howfar.Normal(target, target), howfar.Normal(z, 1)
        log_losses = howfar.log_loss(labels, Categorical(logits=z[None]), classes=[5, 6, 7, 8])
        measures = howfar.kl(target, Categorical(logits=z)), howfar.wasserstein(target, z)
        return sum(measures) + howfar.kl(*normals).sum() + log_losses + howfar.kl(*categoricals)

    constants = np.array([0.1, 0.2, 0.3, 0.4]), np.arange(4.0), np.array([6])
    jax_values = [jnp.array(array) for array in constants]
    assert jax.jit(lambda z: compute_loss(z, *jax_values))(Z[0]) == pytest.approx(
        compute_loss(Z[0], *constants), rel=1e-13, abs=0
    )


def test_unequal_traced_supports_give_nan():
    measure = jax.jit(lambda a, b: howfar.kl(Categorical([1, 3], support=a), Categorical([1, 1], support=b)))
    support = np.array([0.0, 1.0])
    assert measure(support, support) == pytest.approx(0.25 * math.log(0.5) + 0.75 * math.log(1.5))
    assert np.isnan(measure(support, support + 1))


def test_torch_vmap_gives_nan_for_invalid_rows():
    rows, labels = torch.tensor([[1.0, 0.0], [2.0, 1.0]]), torch.tensor([1, 2])
    np.testing.assert_allclose(torch.vmap(lambda p: howfar.kl(p, [0.5, 0.5], base=2))(rows), [1, np.nan])
    log_losses = torch.vmap(lambda label, z: howfar.log_loss(label, Categorical(logits=z)))(labels, rows)
    np.testing.assert_allclose(log_losses, [math.log(1 + math.e), np.nan], rtol=1e-6, atol=0)


def test_list_of_tensors_keeps_gradients():
    for create_list in (lambda p: [p, 0.5], lambda p: [[0.5, p]]):
        (gradient,) = compute_torch_gradients(
            lambda p, create_list=create_list: howfar.entropy(Categorical(create_list(p))), 0.25
        )
        assert gradient == pytest.approx(math.log(2) * 0.5 / 0.75**2, rel=1e-6, abs=0)


def test_narrow_dtypes_handle_large_weights_and_small_constants():
    assert howfar.total_variation(Categorical(torch.tensor([3e38, 3e38])), [0.25, 0.75]) == 0.25
    actual = howfar.kl(torch.tensor([1.0, 0.0], dtype=torch.float16), [1e-9, 1])
    assert actual.dtype == torch.float16
    assert actual.item() == pytest.approx(math.log(1e9), rel=1e-3)


def test_log_loss_accepts_torch_distributions():
    distributions, labels, z = torch.distributions, torch.tensor([1, 0]), torch.tensor(Z)
    for predicted in (distributions.Categorical(logits=z), distributions.Bernoulli(logits=1e4 * z[:, 0])):
        expected = -predicted.log_prob(labels.double()).mean()
        assert howfar.log_loss(labels, predicted).item() == pytest.approx(expected.item(), rel=1e-13, abs=0)
    with pytest.raises(TypeError, match="is a Normal"):
        howfar.log_loss(labels, distributions.Normal(z, 1))
