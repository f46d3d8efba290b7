from functools import partial

import jax
import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

import howfar
from howfar import Samples

MEASURES = {"energy": howfar.energy, "mmd": howfar.mmd, "mmd at 0.8": partial(howfar.mmd, bandwidth=0.8)}
RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(7, 3)), RNG.normal(size=(6, 3)), RNG.random(7) + 0.1


def freeze_bandwidth(name, x, y):
    """Return the measure with the default bandwidth fixed at its value for `x` and `y`."""
    return (
        partial(howfar.mmd, bandwidth=np.median(pdist(np.vstack([x, y]))))
        if name == "mmd"
        else MEASURES[name]
    )


@pytest.mark.parametrize("name", MEASURES)
def test_torch_values_and_gradients_match_references(name):
    def compute_loss(x, y, weights, measure=MEASURES[name]):
        return measure(Samples(x, weights), y)

    tensors = [torch.tensor(array, requires_grad=True) for array in (X, Y, WEIGHTS)]
    assert compute_loss(*tensors).item() == pytest.approx(compute_loss(X, Y, WEIGHTS), rel=1e-13, abs=0)
    frozen_loss = partial(compute_loss, measure=freeze_bandwidth(name, X, Y))
    assert torch.autograd.gradcheck(frozen_loss, tensors, fast_mode=True)
    gradients = [torch.autograd.grad(function(*tensors), tensors) for function in (compute_loss, frozen_loss)]
    torch.testing.assert_close(*gradients)
    for dtype in (torch.float32, torch.bfloat16):
        actual = compute_loss(tensors[0].to(dtype), Y, WEIGHTS)
        assert actual.dtype == dtype
        assert actual.item() == pytest.approx(
            compute_loss(X, Y, WEIGHTS), rel=10 * torch.finfo(dtype).eps, abs=0
        )


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("weights", [None, np.r_[0, WEIGHTS[1:]]])
def test_cpu_kernel_gradient_matches_array_formula(name, weights):
    def compute_loss(x, y):
        return MEASURES[name](Samples(x, weights), y)

    y = np.vstack([5 * Y, X[:2], X[2:4] + 1e-13])
    leaves = [torch.tensor(array, requires_grad=True) for array in (X, y)]
    expected = torch.func.grad(compute_loss, (0, 1))(*leaves)
    torch.testing.assert_close(torch.autograd.grad(compute_loss(*leaves), leaves), expected)


@pytest.mark.parametrize("name", ["energy", "mmd"])
@pytest.mark.parametrize("index", [0, 1])
def test_float32_gradient_of_one_cloud_is_accurate_across_tiles(name, index):
    x, y = np.split(RNG.normal(size=(600, 40)).astype(np.float32) + 100, [270])
    y[:3], y[3:6], y[-1] = x[:3], x[3:6] + 1e-4, 1e4
    measure, clouds = freeze_bandwidth(name, x, y), [torch.tensor(x), torch.tensor(y)]
    expected = torch.func.grad(measure, index)(*(cloud.double() for cloud in clouds)).float()
    clouds[index].requires_grad_()
    value = measure(*clouds)
    assert value.item() == pytest.approx(measure(x, y), rel=1e-5, abs=0)
    (actual,) = torch.autograd.grad(value, clouds[index])
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())


def test_mmd_has_gradient_for_bandwidth():
    bandwidth = torch.tensor(0.9, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda sigma: howfar.mmd(X, Y, bandwidth=sigma), [bandwidth])


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("step", [0, 1e-5])
def test_nearly_equal_clouds_have_accurate_value_and_finite_gradient(name, step):
    x = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    y = (X + step * RNG.normal(size=X.shape)).astype(np.float32)[::-1]
    value = MEASURES[name](x, y)
    value.backward()
    assert value.item() == pytest.approx(MEASURES[name](X.astype(np.float32), y), rel=1e-4, abs=0)
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("name", ["energy", "mmd"])
def test_jax_gradients_under_jit_and_vmap_match_finite_differences(name):
    measure, direction = MEASURES[name], RNG.normal(size=Y.shape)
    nearly_equal = Y + 1e-7 * direction
    with jax.enable_x64():
        traced = jax.jit(jax.vmap(jax.value_and_grad(lambda x: measure(x, Y))))
        values, gradients = map(np.asarray, traced(np.array([X[:6], Y, Y[::-1], nearly_equal, Y * np.nan])))
    frozen = freeze_bandwidth(name, X[:6], Y)
    expected_derivative = (frozen(X[:6] + 1e-6 * direction, Y) - frozen(X[:6] - 1e-6 * direction, Y)) / 2e-6
    assert (gradients[0] * direction).sum() == pytest.approx(expected_derivative, rel=1e-6, abs=0)
    assert values[1] == 0
    np.testing.assert_allclose(
        values[:4], [measure(X[:6], Y), 0, 0, measure(nearly_equal, Y)], rtol=0, atol=2e-13
    )
    assert np.isfinite(gradients[:4]).all()
    assert np.isnan(values[4])


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("shared_row_count", [0, 3])
def test_high_dimensions_are_accurate_at_any_scale_under_autocast(name, shared_row_count):
    x, y = 0.2 * RNG.normal(size=(2, 30, 40)).astype(np.float32)
    y[:shared_row_count] = x[:shared_row_count] + 1e-3
    points = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    measure = freeze_bandwidth(name, x, y)
    assert torch.autograd.gradcheck(lambda z: measure(z, y), [points], fast_mode=True)
    for unit, offset in ((1, 1000), (1e-25, 0), (1e25, 0)) if name != "mmd at 0.8" else [(1, 0)]:
        p, q = x * unit + offset, y * unit + offset
        with torch.autocast("cpu"):
            assert MEASURES[name](torch.tensor(p), q).item() == pytest.approx(
                MEASURES[name](p, q), rel=1e-5, abs=0
            )


def test_mmd_under_torch_vmap_matches_numpy():
    actual = torch.vmap(lambda x: howfar.mmd(x, Y))(torch.tensor(np.array([X[:6], Y[::-1]])))
    np.testing.assert_allclose(actual, [howfar.mmd(X[:6], Y), 0], rtol=1e-13, atol=0)


@pytest.mark.parametrize(
    "weights", [None, torch.ones(2, requires_grad=True)], ids=["cpu_kernel", "array_formula"]
)
def test_mmd_gradient_is_continuous_at_a_tie_for_the_median(weights):
    def compute_gradient(offset):
        # The distances from 0 to 3 and from 4 to 7 compete for one of the two middle ranks.
        x = torch.tensor([0.0, 3.0 + offset], dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(howfar.mmd(Samples(x, weights), [4.0, 7.0]), x)

    torch.testing.assert_close(compute_gradient(1e-9), compute_gradient(-1e-9), rtol=0, atol=1e-7)
