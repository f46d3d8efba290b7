import math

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
from tests.gpu.reference import compute_density_measure

pytestmark = MARKS
for_each_measure = pytest.mark.parametrize("name", ["kl", "cross_entropy", "js", "hellinger"])


def create_loss(name, **options):
    return lambda a, b: getattr(howfar, name)(
        howfar.Categorical(logits=a), howfar.Categorical(logits=b), **options
    )


def create_reference(name):
    return lambda a, b: compute_density_measure(name, a.log_softmax(-1), b.log_softmax(-1))


@for_each_measure
@pytest.mark.parametrize("shapes", [((3, 5000), (3, 5000)), ((2, 150, 7), (7,))])
def test_loss_matches_float64_formula_with_both_gradients(name, shapes):
    a, b = (3 * draw_normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    assert_matches_reference(create_loss(name), create_reference(name), a, b, tolerance=1e-5)


@for_each_measure
def test_loss_keeps_relative_accuracy_for_nearly_equal_logits(name):
    a = 3 * draw_normal(3, 5000)
    b = a + 1e-3 * draw_normal(3, 5000, seed=1)
    assert_close(create_loss(name)(a, b), create_reference(name)(a.double(), b.double()), 1e-3, floor=0)
    assert_matches_reference(create_loss(name), create_reference(name), a, b, tolerance=2e-3)


@pytest.mark.parametrize("name", ["kl", "js", "hellinger"])
def test_loss_and_gradients_are_zero_for_equal_logits(name):
    a = draw_normal(3, 5000)
    assert not any(result.any() for result in evaluate_with_gradients(create_loss(name), a, a))


@for_each_measure
@pytest.mark.parametrize("mask", [-math.inf, -1e9, torch.finfo(torch.float32).min])
def test_loss_ignores_masked_logits_and_large_offsets(name, mask):
    a, b = draw_normal(3, 5000) + 1e4, draw_normal(3, 5000, seed=1) - 1e4
    a[:, :4500], b[:, :4500] = mask, mask
    value, *gradients = evaluate_with_gradients(create_loss(name), a, b)
    expected = evaluate_with_gradients(create_reference(name), a[:, 4500:], b[:, 4500:], dtype=torch.float64)
    assert_close(value, expected[0], 1e-5)
    for gradient, exact in zip(gradients, expected[1:], strict=True):
        assert not gradient[:, :4500].any()
        assert_close(gradient[:, 4500:], exact, 1e-5)


@for_each_measure
def test_loss_matches_host_for_outcomes_that_one_side_lacks(name):
    a = torch.tensor([[0.0, -math.inf, 1], [0, -300, 1], [0, -math.inf, -math.inf], [0, 1, 2]], device=DEVICE)
    b = torch.tensor([[0.0, 1, 2], [0, -math.inf, 1], [-math.inf, 0, 1], [0, -1e4, 1]], device=DEVICE)
    value, *gradients = evaluate_with_gradients(create_loss(name), a, b)
    expected = create_loss(name)(a.double().cpu().numpy(), b.double().cpu().numpy())
    torch.testing.assert_close(value.cpu(), torch.from_numpy(expected).float(), rtol=1e-5, atol=0)
    assert all(gradient.isfinite().all() for gradient in gradients)


@for_each_measure
def test_loss_accepts_probabilities_with_zeros_beside_logits(name):
    teacher, b = draw_normal(3, 50).softmax(-1), draw_normal(3, 50, seed=1)
    teacher[:, :2] = torch.tensor([0.0, 1e-42])
    teacher /= teacher.sum(-1, keepdim=True)
    log_teacher = teacher.double().log().clamp(min=-700)
    assert_matches_reference(
        lambda b: getattr(howfar, name)(teacher, howfar.Categorical(logits=b)),
        lambda b: compute_density_measure(name, log_teacher, b.log_softmax(-1)),
        b,
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_kl_reads_half_precision_slices(dtype):
    a, b = (draw_normal(2, 5, 5000, seed=seed, dtype=dtype) for seed in range(2))
    assert_matches_reference(
        lambda a, b: create_loss("kl")(a[:, :-1], b[:, 1:]),
        lambda a, b: create_reference("kl")(a[:, :-1], b[:, 1:]),
        *(a, b),
        tolerance=2 * torch.finfo(dtype).eps,
    )


def test_squared_hellinger_has_second_derivatives():
    def create_curvature(loss):
        return lambda a, b: torch.autograd.grad(loss(a, b).sum(), b, create_graph=True)[0] ** 2

    reference = create_curvature(lambda a, b: create_reference("hellinger")(a, b) ** 2)
    loss = create_curvature(create_loss("hellinger", squared=True))
    assert_matches_reference(loss, reference, draw_normal(3, 6), draw_normal(3, 6, seed=1))


@pytest.mark.parametrize(
    ("row", "message"),
    [([0, math.nan], r"logits\[1, 1\] is nan"), ([0, math.inf], "is inf"), ([-math.inf] * 2, "all -inf")],
)
def test_kl_names_invalid_logits(row, message):
    with pytest.raises(ValueError, match=message):
        create_loss("kl")(draw_normal(2, 2), torch.tensor([[0.0, 1], row], device=DEVICE))


@pytest.mark.parametrize(("row", "message"), [([0.5, 0.7], "sums to 1.2"), ([1.5, -0.5], "negative")])
def test_js_names_invalid_probabilities(row, message):
    with pytest.raises(ValueError, match=message):
        howfar.js(torch.tensor([row], device=DEVICE), torch.tensor([[0.5, 0.5]], device=DEVICE))


@requires_cuda
@for_each_measure
def test_loss_handles_over_2_31_elements_with_only_the_gradient_allocated(name):
    if torch.cuda.mem_get_info()[0] < 15e9:
        pytest.skip("needs 15 GB of GPU memory")
    a, b = (torch.randn(17_000, 128_256, device=DEVICE, dtype=torch.bfloat16) for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    value = create_loss(name)(a, b.requires_grad_())
    value.sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1.001 * b.nbytes
    last = b[-1].detach().double().requires_grad_()
    expected = create_reference(name)(a[-1].double(), last)
    assert_close(value[-1], expected, 1e-2)
    assert_close(b.grad[-1], torch.autograd.grad(expected, last)[0], 1e-2)
