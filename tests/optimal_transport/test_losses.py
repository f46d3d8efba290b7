import re
import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import howfar
from howfar import Categorical, Samples

rng = np.random.default_rng(0)
UNIVARIATE = rng.normal(size=5), rng.normal(1, size=4), rng.random(5) + 0.1, rng.random(4) + 0.1
CLOUD = rng.normal(size=(5, 2)), rng.normal(1, size=(4, 2)), *UNIVARIATE[2:]
# Optimizing would take most of the time.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def add_weight_arguments(measure):
    return lambda x, y, a, b: measure(Samples(x, a), Samples(y, b))


LOSSES = {
    "wasserstein": (lambda x, y: howfar.wasserstein(x, y), UNIVARIATE[:2]),
    "wasserstein of equal sizes": (lambda x, y: howfar.wasserstein(x[:4], y, 3), UNIVARIATE[:2]),
    "weighted wasserstein": (add_weight_arguments(lambda p, q: howfar.wasserstein(p, q, 2)), UNIVARIATE),
    "histograms": (
        lambda a, b: howfar.wasserstein(
            Categorical(a, support=UNIVARIATE[0]), Categorical(logits=b, support=UNIVARIATE[1])
        ),
        UNIVARIATE[2:],
    ),
    "energy": (add_weight_arguments(howfar.energy), UNIVARIATE),
    "ks": (add_weight_arguments(howfar.ks), UNIVARIATE),
    "sliced": (add_weight_arguments(lambda p, q: howfar.sliced_wasserstein(p, q, 7, rng=0)), CLOUD),
    "sinkhorn cost": (
        add_weight_arguments(lambda p, q: howfar.sinkhorn(p, q, 0.5, tolerance=1e-13).cost),
        CLOUD,
    ),
    "sinkhorn divergence": (
        lambda x, y, a, b, reg: (
            howfar.sinkhorn(Samples(y, b), Samples(x, a), reg, tolerance=1e-13).divergence
        ),
        (*CLOUD, np.array(1.5)),
    ),
    "sinkhorn batch": (
        lambda x, y: howfar.sinkhorn(x, y, 1.5, tolerance=1e-13).divergence.prod(),
        (np.stack([CLOUD[0][:3], CLOUD[0][2:]]), CLOUD[1]),
    ),
    "sinkhorn plan": (
        lambda x, y, reg: (howfar.sinkhorn(x, y, reg, tolerance=1e-13).plan[:2] ** 2).sum(),
        (*CLOUD[:2], np.array(0.7)),
    ),
}


@pytest.fixture(autouse=True)
def enable_jax_float64():
    with jax.enable_x64():
        yield


def assert_gradients_match_differences(loss, arrays, gradients):
    for k, gradient in enumerate(gradients):
        for index in np.ndindex(arrays[k].shape):
            endpoints = []
            for step in (1e-6, -1e-6):
                perturbed = [array.copy() for array in arrays]
                perturbed[k][index] += step
                endpoints.append(loss(*perturbed))
            assert float(gradient[index]) == pytest.approx(
                (endpoints[0] - endpoints[1]) / 2e-6, rel=1e-5, abs=1e-7
            )


def compute_torch_gradients(loss, arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    return torch.autograd.grad(loss(*tensors), tensors, materialize_grads=True)


@pytest.mark.parametrize("name", LOSSES)
def test_torch_gradients_match_finite_differences(name):
    assert_gradients_match_differences(*LOSSES[name], compute_torch_gradients(*LOSSES[name]))


@pytest.mark.parametrize("name", LOSSES)
def test_traced_jax_gradients_match_finite_differences_and_invalid_input_gives_nan(name):
    loss, arrays = LOSSES[name]
    batch = [jnp.stack([array, array]) for array in arrays]
    batch[0] = batch[0].at[1, 0].set(jnp.nan)
    values, gradients = jit(jax.vmap(jax.value_and_grad(loss, range(len(arrays)))))(*batch)
    assert float(values[0]) == pytest.approx(loss(*arrays), rel=1e-12, abs=0)
    assert np.isnan(values[1])
    assert_gradients_match_differences(loss, arrays, [np.asarray(gradient)[0] for gradient in gradients])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", LOSSES)
def test_result_has_input_dtype_and_near_its_precision(name, dtype):
    loss, arrays = LOSSES[name]
    tensors = [torch.tensor(array, dtype=dtype) for array in arrays]
    result = loss(*tensors)
    assert (result.dtype, result.shape) == (dtype, ())
    expected = loss(*(tensor.double().numpy() for tensor in tensors))
    assert float(result) == pytest.approx(expected, rel=50 * torch.finfo(dtype).eps, abs=0)


@pytest.mark.parametrize("name", ["weighted wasserstein", "energy", "sliced", "sinkhorn divergence"])
def test_equal_inputs_give_zero_value_and_gradient(name):
    loss, (x, _, a, _, *other_arguments) = LOSSES[name]
    arrays = x, x, a, a, *other_arguments
    assert loss(*map(torch.tensor, arrays)) == 0
    assert all(gradient.abs().max() < 1e-9 for gradient in compute_torch_gradients(loss, arrays))


@pytest.mark.parametrize("name", ["weighted wasserstein", "energy", "sinkhorn cost", "sinkhorn divergence"])
def test_zero_weight_has_one_sided_gradient(name):
    loss, (x, y, a, *other_arguments) = LOSSES[name]
    for one_hot in np.eye(len(a)):
        gradient = (
            compute_torch_gradients(loss, (x, y, a * (1 - one_hot), *other_arguments))[2].numpy() @ one_hot
        )
        increase = loss(x, y, a * (1 - one_hot) + 1e-7 * one_hot, *other_arguments) - loss(
            x, y, a * (1 - one_hot), *other_arguments
        )
        assert gradient == pytest.approx(increase / 1e-7, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", ["wasserstein", "energy", "sliced", "sinkhorn divergence"])
def test_torch_vmap_and_grad_compose(name):
    loss, arrays = LOSSES[name]
    batch = [torch.tensor(np.stack([array, array])) for array in arrays]
    gradients = torch.vmap(torch.func.grad(loss))(*batch)
    np.testing.assert_allclose(gradients[1], compute_torch_gradients(loss, arrays)[0], atol=1e-12)


def test_exact_transport_has_gradients_for_points():
    def compute_loss(x, y):
        return howfar.wasserstein(x, y, 2)

    assert_gradients_match_differences(
        compute_loss, CLOUD[:2], compute_torch_gradients(compute_loss, CLOUD[:2])
    )
    with pytest.raises(TypeError, match="Use sinkhorn"):
        jit(compute_loss)(*CLOUD[:2])


def test_non_convergence_raises_unless_traced():
    def compute_loss(x):
        return howfar.sinkhorn(x, CLOUD[1], 0.01, max_iterations=2).cost

    with pytest.raises(RuntimeError, match="did not converge"):
        jax.grad(compute_loss)(jnp.asarray(CLOUD[0]))
    assert np.isnan(jit(compute_loss)(CLOUD[0]))


def test_invalid_values_raise_when_not_traced():
    with pytest.raises(ValueError, match=r"q\[1\] is inf"):
        howfar.wasserstein(torch.ones(2), torch.tensor([0, np.inf]))


def test_tensor_batches_broadcast():
    x, y = rng.normal(size=(3, 1, 6)), rng.normal(size=(2, 4))
    for measure in (howfar.wasserstein, howfar.energy, howfar.ks):
        np.testing.assert_allclose(
            measure(torch.tensor(x), y, axis=-1), measure(x, y, axis=-1), rtol=1e-13, atol=0
        )


def test_integer_tensors_are_exact():
    assert howfar.wasserstein(torch.tensor([2**60, 2**60 + 2]), torch.tensor([2**60 + 1])) == 1


def test_large_float32_samples_are_within_a_thousand_epsilons():
    x, y, a = np.random.default_rng(1).random((3, 50_000), dtype=np.float32)
    with jax.enable_x64(False):
        for measure in (howfar.wasserstein, howfar.energy):
            actual = jit(lambda x, a, measure=measure: measure(Samples(x, a), y[1:] * 2))(x, a)
            assert actual.dtype == jnp.float32
            assert float(actual) == pytest.approx(measure(Samples(x, a), y[1:] * 2), rel=1e-4, abs=0)


def test_example_converges_with_wasserstein_only(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fit_without_overlap.py"))
    example["main"](tmp_path / "fit.png")
    endpoints = re.findall(r"to (\S+);", capsys.readouterr().out)
    assert [float(end) for end in endpoints] == pytest.approx([-3, 3], abs=0.01)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("dtype", "unit"), [(torch.float16, 300), (torch.float32, 1e20)])
def test_exact_transport_handles_tensors_whose_squares_overflow(dtype, unit):
    x, y = (torch.tensor(unit * points, dtype=dtype) for points in CLOUD[:2])
    actual = howfar.wasserstein(x, y, 2)
    assert actual.dtype == dtype
    assert actual.item() == pytest.approx(
        howfar.wasserstein(x.double().numpy(), y.double().numpy(), 2), rel=1e-3
    )


def test_axis_argument_works_under_torch_vmap():
    x = torch.arange(12.0).reshape(2, 3, 2)
    assert torch.vmap(lambda a: howfar.wasserstein(a, a + 1, axis=0))(x).tolist() == [[1, 1], [1, 1]]


def test_list_containing_a_tensor_keeps_its_gradient():
    point = torch.tensor(3.0, requires_grad=True)
    (howfar.wasserstein([point, 0], [1, 1]) + howfar.wasserstein([0, point], [1, 1])).backward()
    assert point.grad == 1


def test_autocast_does_not_affect_sliced_wasserstein():
    x, y = torch.randn(2, 20, 3, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu"):
        autocast_result = howfar.sliced_wasserstein(x, y, rng=0)
    assert autocast_result.dtype == torch.float32
    assert autocast_result == howfar.sliced_wasserstein(x, y, rng=0)


@pytest.mark.parametrize("create", [torch.tensor, jnp.array], ids=["torch", "jax"])
def test_sinkhorn_batch_of_tensors_matches_numpy(create):
    x, y = np.random.default_rng(2).normal(size=(2, 3, 10, 4))
    result, expected = howfar.sinkhorn(create(x), create(y), 1, tolerance=1e-9), howfar.sinkhorn(x, y, 1)
    assert result.iterations.tolist() == expected.iterations.tolist()
    for name in ("cost", "divergence", "plan"):
        assert type(getattr(result, name)) is type(create(x))
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), rtol=1e-12, atol=0)
