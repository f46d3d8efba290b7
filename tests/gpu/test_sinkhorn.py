import pytest
import torch

import howfar
from tests.gpu.device import (
    DEVICE,
    MARKS,
    assert_close,
    assert_matches_reference,
    draw_normal,
    evaluate_with_gradients,
    requires_cuda,
)
from tests.gpu.reference import compute_sinkhorn

pytestmark = MARKS


@pytest.fixture(autouse=True)
def _forbid_host_solver(request, monkeypatch):
    if "host" not in request.node.name:
        monkeypatch.delattr("howfar.optimal_transport.entropic._Solution")


def draw_problem(dimension):
    x, y = draw_normal(13, dimension), 0.7 * draw_normal(9, dimension, seed=1) + 0.5
    a, b = draw_normal(13, seed=2).abs() + 0.1, draw_normal(9, seed=3).abs() + 0.1
    a[2] = b[4] = 0
    return x, y, a, b, torch.tensor(0.5 * dimension, device=DEVICE)


def compute_quantity(name, x, y, a, b, reg, **options):
    return getattr(howfar.sinkhorn(howfar.Samples(x, a), howfar.Samples(y, b), reg, **options), name)


@pytest.mark.parametrize(
    ("name", "dimension"), [("divergence", 2), ("divergence", 70), ("cost", 20), ("plan", 2)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_quantity_matches_unrolled_iterations_with_all_gradients(name, dimension, dtype):
    assert_matches_reference(
        lambda *tensors: compute_quantity(name, *tensors),
        lambda *tensors: compute_sinkhorn(name, *tensors, iteration_count=100),
        *(tensor.to(dtype) for tensor in draw_problem(dimension)),
        tolerance=1e-4 if dtype is torch.float32 else 1e-10,
    )


def test_batch_broadcasts_and_matches_its_members():
    x, y = draw_normal(2, 1, 10, 4), draw_normal(2, 7, 4, seed=1)
    ones = torch.ones(10, dtype=torch.float64, device=DEVICE)

    def compute_members(x, y):
        values = [compute_sinkhorn("divergence", u[0], v, ones, ones[:7], 2.0, 100) for u in x for v in y]
        return torch.stack(values).reshape(2, 2)

    assert_matches_reference(lambda x, y: howfar.sinkhorn(x, y, 2.0).divergence, compute_members, x, y)


def test_divergence_is_zero_for_equal_clouds_and_ignores_a_common_offset():
    x, y = draw_normal(10, 3).round(decimals=1) * 10, draw_normal(8, 3, seed=1).round(decimals=1) * 10
    assert howfar.sinkhorn(x, x, 100.0).divergence == 0
    assert_close(howfar.sinkhorn(x + 1e6, y + 1e6, 100.0).divergence, howfar.sinkhorn(x, y, 100.0).divergence)


def test_loose_tolerance_bounds_error_of_marginals():
    x, y = draw_normal(20, 70), draw_normal(20, 70, seed=1)
    plan = howfar.sinkhorn(x, y, 8.0, tolerance=1e-3).plan
    assert (plan.sum(0) - 1 / 20).abs().sum() + (plan.sum(1) - 1 / 20).abs().sum() < 2e-3


@pytest.mark.parametrize("reg", [2e-3, 1e5])
def test_extreme_reg_matches_host(reg):
    x, y = draw_normal(6, 2), draw_normal(5, 2, seed=1)
    expected = howfar.sinkhorn(x.cpu().numpy(), y.cpu().numpy(), reg).divergence
    assert_close(howfar.sinkhorn(x, y, reg).divergence, torch.tensor(expected))


def test_unfinished_solve_raises_after_host_fallback():
    with pytest.raises(RuntimeError, match="max_iterations"):
        howfar.sinkhorn(draw_normal(10, 2), draw_normal(10, 2, seed=1), 0.05, max_iterations=4)


def test_divergence_refuses_second_derivative():
    x = draw_normal(5, 2).requires_grad_()
    (gradient,) = torch.autograd.grad(
        howfar.sinkhorn(x, x.detach() + 1, 3.0).divergence, x, create_graph=True
    )
    with pytest.raises(NotImplementedError, match="first derivatives"):
        gradient.sum().backward()


@requires_cuda
@pytest.mark.parametrize("dimension", [3, 64, 300])
def test_large_divergence_matches_float64_path_in_linear_memory(dimension):
    x, y = draw_normal(12_000, dimension), draw_normal(11_001, dimension, seed=1).abs()

    def compute_divergence(x, y):
        return howfar.sinkhorn(x, y, 0.03 * dimension, tolerance=1e-8 if x.itemsize == 8 else None).divergence

    torch.cuda.reset_peak_memory_stats()
    actual = evaluate_with_gradients(compute_divergence, x, y)
    assert torch.cuda.max_memory_allocated() < 0.9e9
    for computed, exact in zip(
        actual, evaluate_with_gradients(compute_divergence, x, y, dtype=torch.float64), strict=True
    ):
        assert_close(computed, exact, floor=0)
