import numpy as np
import pytest
import torch

import howfar
from tests.gpu.device import DEVICE, IS_INTERPRETED, MARKS, draw_normal, requires_cuda

pytestmark = MARKS
MEASURES = [
    (name, {})
    for name in ("js", "kl", "cross_entropy", "psi", "hellinger", "bhattacharyya", "total_variation")
]
MEASURES += [("hellinger", {"squared": True}), ("renyi", {"alpha": 2, "base": 2})]


def assert_matches_host(actual, expected, tolerance=2e-4, floor=0.0):
    assert actual.device.type == DEVICE
    np.testing.assert_allclose(actual.double().cpu().numpy(), expected, rtol=tolerance, atol=floor)


@pytest.mark.parametrize(("name", "options"), MEASURES)
def test_pairwise_matches_host_for_duplicates_and_zeros(name, options):
    p, q = (draw_normal(count, 40, seed=count).softmax(-1) for count in (5, 9))
    q[0], q[1] = p[0], p[1] * (1 + 1e-4 * draw_normal(40))
    p[2, :20] = q[2, 20:] = q[3, :20] = 0
    p, q = (torch.cat([rows[:1], rows[1:] / rows[1:].sum(-1, keepdim=True)]) for rows in (p, q))
    expected = howfar.pairwise(p.cpu().numpy(), q.cpu().numpy(), name, **options)
    assert_matches_host(howfar.pairwise(p, q, name, **options), expected, floor=1e-6 * (name == "renyi"))


@pytest.mark.parametrize("name", ["kl", "bhattacharyya", "js"])
def test_pairwise_matches_host_for_extreme_logits(name):
    logits = draw_normal(5, 6) * torch.tensor([[1], [30], [100], [1], [1]], device=DEVICE)
    logits[3, 0], logits[4, 1] = -1e4, -torch.inf
    expected = howfar.pairwise(howfar.Categorical(logits=logits.cpu().numpy()), measure=name)
    assert_matches_host(howfar.pairwise(howfar.Categorical(logits=logits), measure=name), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["js", "kl"])
def test_nearest_matches_host_with_ties_and_infinities(name, dtype, monkeypatch):
    monkeypatch.setattr("howfar.all_pairs.device_matrix._SEARCH_ENTRY_COUNT", 16 * 37)
    monkeypatch.setattr("howfar.all_pairs.device_matrix.BLOCK_ELEMENT_COUNT", 2000)
    rows = draw_normal(37, 8, dtype=dtype).softmax(-1)
    if name == "js" or not IS_INTERPRETED:
        # The interpreter's matrix product rounds equal columns differently.
        rows[[5, 20, 30]] = rows[11].clone()
    rows[7] = torch.eye(8)[0]
    for queries, k in (((rows[:9], rows), 37), ((rows,), 2)):
        indices, values = howfar.nearest(*queries, k=k, measure=name)
        expected = howfar.nearest(*(x.cpu().numpy() for x in queries), k=k, measure=name)
        assert indices.tolist() == expected[0].tolist()
        assert_matches_host(values, expected[1], floor=1e-12)


def test_pairwise_keeps_samples_and_families_on_device():
    values = draw_normal(4, 9)
    assert_matches_host(
        howfar.pairwise(values, measure="wasserstein"),
        howfar.pairwise(values.cpu().numpy(), measure="wasserstein"),
    )
    expected = howfar.pairwise(howfar.Normal(values[0].cpu().numpy(), 2.0), measure="kl")
    assert_matches_host(howfar.pairwise(howfar.Normal(values[0], 2.0), measure="kl"), expected, floor=1e-7)


def test_pairwise_returns_dtype_of_half_precision_input():
    p = draw_normal(3, 8).softmax(-1).bfloat16()
    actual = howfar.pairwise(p)
    assert actual.dtype is torch.bfloat16
    assert_matches_host(actual, howfar.pairwise(p.float().cpu().numpy()), 1e-2)


@pytest.mark.parametrize("function", [howfar.pairwise, lambda p: howfar.nearest(p, k=1)])
def test_all_pairs_names_invalid_row(function):
    with pytest.raises(ValueError, match=r"p\[1, :\] sums to 0.5"):
        function(torch.tensor([[0.5, 0.5], [0.25, 0.25]], device=DEVICE))


@requires_cuda
@pytest.mark.parametrize("name", ["js", "kl", "hellinger"])
@pytest.mark.parametrize(("row_count", "outcome_count"), [(47_001, 24), (700, 5001)])
def test_large_pairwise_matches_host_in_last_rows(name, row_count, outcome_count):
    p = (draw_normal(row_count, outcome_count) * draw_normal(row_count, 1, seed=1)).softmax(-1)
    expected = howfar.pairwise(p[-20:].cpu().numpy(), p.cpu().numpy(), name)
    assert_matches_host(howfar.pairwise(p, measure=name)[-20:], expected, 1e-3)
