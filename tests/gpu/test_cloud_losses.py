import pytest
import torch

import howfar
from tests.gpu.device import (
    DEVICE,
    IS_INTERPRETED,
    MARKS,
    assert_close,
    assert_matches_reference,
    draw_normal,
    evaluate_with_gradients,
    requires_cuda,
)
from tests.gpu.reference import compute_kernel_norm, compute_median_distance

pytestmark = MARKS


def draw_clouds(dimension, sizes=(23, 17)):
    return draw_normal(sizes[0], dimension), 1.2 * draw_normal(sizes[1], dimension, seed=1) + 0.3


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few hundred points span several blocks, splits and tiles."""
    from howfar.geometry.kernels import triton_similarities

    for name, value in {
        "_BLOCK_HEIGHT": 256,
        "_BLOCK_WIDTH": 256,
        "_SPLIT_WIDTH": 128,
        "_DIRECT_TILE": (32, 1),
        "_MAX_DIRECT_SPLIT_COUNT": 2,
    }.items():
        monkeypatch.setattr(triton_similarities, name, value)


@pytest.mark.parametrize("dimension", [2, 20])
def test_losses_match_float64_formula_with_all_gradients(dimension):
    x, y = draw_clouds(dimension)
    a, b, bandwidth = (
        draw_normal(23, seed=2).abs(),
        draw_normal(17, seed=3).abs(),
        torch.tensor(2.0, device=DEVICE),
    )
    a[3] = 0

    def weigh(x, y, a, b):
        return howfar.Samples(x, a), howfar.Samples(y, b)

    assert_matches_reference(lambda *t: howfar.energy(*weigh(*t)), compute_kernel_norm, x, y, a, b)
    assert_matches_reference(
        lambda *t: howfar.mmd(*weigh(*t[:4]), bandwidth=t[4]), compute_kernel_norm, x, y, a, b, bandwidth
    )


@pytest.mark.parametrize(("dimension", "sizes"), [(3, (70, 45)), (150, (270, 140))])
def test_energy_has_gradient_for_second_cloud_across_blocks(dimension, sizes, small_blocks):
    x, y = draw_clouds(dimension, sizes)
    assert_matches_reference(lambda y: howfar.energy(x, y), lambda y: compute_kernel_norm(x.double(), y), y)


@pytest.mark.parametrize("dimension", [3, 20])
@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0.0), (1e20, 0.0), (1.0, 1e4)])
def test_energy_handles_any_scale_and_close_pairs(dimension, scale, offset):
    x, y = draw_clouds(dimension)
    y[0], y[1], x[2] = x[0], x[1] + 1e-3, x[3]
    assert_matches_reference(
        howfar.energy, compute_kernel_norm, x * scale + offset, y * scale + offset, floor=0
    )


@pytest.mark.parametrize("dimension", [3, 20])
@pytest.mark.parametrize("bandwidth", [None, 3.0, 1e3])
def test_losses_keep_accuracy_for_nearly_equal_clouds(dimension, bandwidth):
    x = draw_normal(20, dimension)
    y = x + 1e-4 * draw_normal(20, dimension, seed=1)
    loss = howfar.energy if bandwidth is None else lambda x, y: howfar.mmd(x, y, bandwidth=bandwidth)
    assert_matches_reference(loss, lambda x, y: compute_kernel_norm(x, y, bandwidth=bandwidth), x, y, floor=0)
    assert not any(result.any() for result in evaluate_with_gradients(loss, x, torch.cat([x, x]).flip(0)))


@pytest.mark.parametrize("dimension", [3, 20])
@pytest.mark.parametrize("layout", ["normal", "ties", "clusters"])
def test_mmd_finds_median_bandwidth_as_a_constant(dimension, layout):
    x, y = draw_clouds(dimension, (21, 15))
    if layout == "ties":
        x, y = (x > 0).float(), (y > 0).float()
    if layout == "clusters":
        # Exactly half of the pairs are within a cluster, so the two middle distances are far apart.
        y = y + 50
    bandwidth = compute_median_distance(torch.cat([x, y]))
    assert_matches_reference(howfar.mmd, lambda x, y: compute_kernel_norm(x, y, bandwidth=bandwidth), x, y)


def test_median_bandwidth_ignores_points_without_weight():
    x, y = draw_clouds(3)
    weights = (torch.arange(23, device=DEVICE) < 10).float()
    assert_close(
        howfar.mmd(howfar.Samples(x * (100 - 99 * weights[:, None]), weights), y), howfar.mmd(x[:10], y), 1e-5
    )


def test_energy_returns_dtype_of_half_precision_input():
    x, y = (points.bfloat16() for points in draw_clouds(20))
    assert_matches_reference(howfar.energy, compute_kernel_norm, x, y, tolerance=1e-2)


def test_energy_names_non_finite_point():
    x, y = draw_clouds(20)
    y[4, 2] = torch.nan
    with pytest.raises(ValueError, match=r"q\[4, 2\] is nan"):
        howfar.energy(x, y)


@pytest.mark.parametrize(
    ("test_name", "shape"), [("energy_test", (40, 20)), ("energy_test", (40,)), ("mmd_test", (40, 2))]
)
@pytest.mark.parametrize("uses_float64", [False, True])
def test_distance_test_gives_host_p_value_for_same_seed(test_name, shape, uses_float64, monkeypatch):
    from howfar.inference.hypothesis_tests import device_distance_tests

    monkeypatch.setattr(device_distance_tests, "_MAX_FLOAT64_ROW_COUNT", 1000 * uses_float64)
    samples = [draw_normal(*shape, seed=seed)[: 40 - 5 * seed] + 0.1 * seed for seed in range(3)]
    options = {"permutations": 31 if IS_INTERPRETED else 999, "rng": 0}
    actual = getattr(howfar, test_name)(*samples, **options)
    expected = getattr(howfar, test_name)(*(sample.cpu().numpy() for sample in samples), **options)
    assert actual.pvalue == pytest.approx(expected.pvalue, abs=0.0011)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-4, abs=0)


@pytest.mark.parametrize("uses_float32", [False, True])
def test_compare_embeddings_matches_host_for_same_seed(uses_float32, monkeypatch):
    monkeypatch.setattr("howfar.inference.embeddings.reductions._DEVICE_BLOCK_ROW_COUNT", 50)
    monkeypatch.setattr(
        "howfar.inference.embeddings.comparison._FLOAT32_OPERATION_THRESHOLD", 0 if uses_float32 else 1e10
    )
    x, y = draw_normal(70, 9), draw_normal(60, 9, seed=1)
    actual = howfar.compare_embeddings(x, y, permutations=31, rng=0)
    expected = howfar.compare_embeddings(x.cpu().numpy(), y.cpu().numpy(), permutations=31, rng=0)
    for name, value in vars(expected).items():
        assert getattr(actual, name) == pytest.approx(value, rel=1e-5, abs=1e-6), name


@requires_cuda
@pytest.mark.parametrize("dimension", [3, 6, 64, 512])
def test_large_losses_match_float64_path_in_linear_memory(dimension):
    x, y = draw_clouds(dimension, (12_000, 11_001))
    torch.cuda.reset_peak_memory_stats()
    actual = evaluate_with_gradients(howfar.mmd, x, y) + evaluate_with_gradients(howfar.energy, x, y)
    assert torch.cuda.max_memory_allocated() < 1.5e9
    if dimension < 512:
        expected = [
            r
            for loss in (howfar.mmd, howfar.energy)
            for r in evaluate_with_gradients(loss, x, y, dtype=torch.float64)
        ]
    else:
        expected = [
            torch.tensor(loss(x.cpu().numpy(), y.cpu().numpy())) for loss in (howfar.mmd, howfar.energy)
        ]
        actual = actual[::3]
    for computed, exact in zip(actual, expected, strict=True):
        assert_close(computed, exact, floor=0)
