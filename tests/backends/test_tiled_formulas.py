"""The array formulas that serve a GPU without Triton, run on the CPU in several blocks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import howfar
from howfar.backends.jax_backend import JaxBackend
from tests.gpu.device import assert_close, evaluate_with_gradients
from tests.gpu.reference import compute_kernel_norm, compute_median_distance, compute_sinkhorn

X, Y = (torch.randn(count, 7, generator=torch.Generator().manual_seed(count)) for count in (23, 17))
ONES = torch.ones(23, dtype=torch.float64)
CASES = {
    "energy": (howfar.energy, compute_kernel_norm),
    "mmd": (
        howfar.mmd,
        lambda x, y: compute_kernel_norm(x, y, bandwidth=compute_median_distance(torch.cat([X, Y]))),
    ),
    **{
        name: (
            lambda x, y, name=name: getattr(howfar.sinkhorn(x, y, 3.0), name),
            lambda x, y, name=name: compute_sinkhorn(name, x, y, ONES, ONES[:17], 3.0, 100),
        )
        for name in ("divergence", "cost")
    },
}


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    for module in ("geometry.tensor_cloud", "optimal_transport.streamed_plan"):
        monkeypatch.setattr(f"howfar.{module}.BLOCK_ELEMENT_COUNT", 200)
    monkeypatch.setattr("howfar.measures.point_cloud_formula._MAX_SORTED_POINT_COUNT", 0)
    monkeypatch.setattr("howfar.optimal_transport.entropic.MAX_TENSOR_PAIR_COUNT", 0)
    monkeypatch.setattr(JaxBackend, "is_on_accelerator", lambda self, x: True)


@pytest.mark.parametrize("name", CASES)
def test_torch_blocks_match_dense_formula(name):
    loss, reference = CASES[name]
    expected = evaluate_with_gradients(reference, X, Y, dtype=torch.float64)
    for actual, exact in zip(evaluate_with_gradients(loss, X, Y), expected, strict=True):
        assert_close(actual, exact)


@pytest.mark.parametrize("name", ["mmd", "divergence", "cost"])
def test_jax_blocks_match_dense_formula_under_jit(name):
    loss, reference = CASES[name]
    value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(jnp.asarray(X), jnp.asarray(Y))
    expected = evaluate_with_gradients(reference, X, Y, dtype=torch.float64)
    for actual, exact in zip((value, *gradients), expected, strict=True):
        assert_close(torch.tensor(np.asarray(actual)), exact)


def test_histogram_median_is_exact_in_float64():
    from howfar.geometry.tensor_cloud import TensorCloud

    points = torch.cat([X, Y]).double()
    median = TensorCloud(points[:, :3]).compute_median_distance(torch.ones(40, dtype=torch.bool))
    assert median.item() == pytest.approx(compute_median_distance(points[:, :3]), rel=1e-14, abs=0)
