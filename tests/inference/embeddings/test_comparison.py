import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist

import howfar
from howfar.inference.embeddings import comparison, reductions


def compute_neighbor_reference(x, y, k):
    x_radii, y_radii = (np.sort(cdist(points, points), axis=1)[:, k] for points in (x, y))
    distances = cdist(x, y)
    is_inside = distances < x_radii[:, None]
    recall = (distances < y_radii).any(axis=1).mean()
    return is_inside.any(axis=0).mean(), recall, is_inside.sum() / (k * len(y)), is_inside.any(axis=1).mean()


def compute_kid_reference(x, y):
    xx, yy, xy = ((u @ v.T / x.shape[1] + 1) ** 3 for u, v in ((x, x), (y, y), (x, y)))
    return sum(gram[~np.eye(len(gram), dtype=bool)].mean() for gram in (xx, yy)) - 2 * xy.mean()


def create_pair(case):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(330, 24)), 1.1 * rng.normal(size=(250, 24)) + 0.1
    return {
        "gaussian": (x, y),
        "offset": (x + 50, y + 50),
        "copy": (x, np.concatenate([x[:200], y[:50]])),
        "duplicates": (x[rng.integers(60, size=330)], x[rng.integers(80, size=250)]),
        "integers": (np.round(x), np.round(y)),
        "separated clusters": (x + 1e3 * (x[:, :1] > 0), y + 1e3 * (y[:, :1] > 0)),
    }[case]


@pytest.mark.parametrize("float32_threshold", [0, np.inf])
@pytest.mark.parametrize(
    "case", ["gaussian", "offset", "copy", "duplicates", "integers", "separated clusters"]
)
def test_neighbor_measures_and_kid_match_dense_reference(case, float32_threshold, monkeypatch):
    monkeypatch.setattr(comparison, "_FLOAT32_OPERATION_THRESHOLD", float32_threshold)
    monkeypatch.setattr(reductions, "_BLOCK_ROW_COUNT", 88)
    x, y = create_pair(case)
    result = howfar.compare_embeddings(x, y, k=4, permutations=9, rng=0)
    assert (result.precision, result.recall, result.density, result.coverage) == compute_neighbor_reference(
        x, y, 4
    )
    assert result.kid == pytest.approx(compute_kid_reference(x, y), rel=2e-6, abs=1e-8)


@pytest.mark.parametrize("sizes", [(200, 150), (10, 12), (10, 200)])
def test_frechet_plugin_matches_matrix_square_root(sizes):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(size, 20)) @ rng.normal(size=(20, 20)) + 3 for size in sizes)
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.sum((x.mean(axis=0) - y.mean(axis=0)) ** 2) + np.trace(a + b - 2 * sqrtm(a @ b).real)
    assert howfar.compare_embeddings(x, y, rng=0).frechet_plugin == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("row_count", [60, 250, 500])
@pytest.mark.parametrize("scale", [1.0, 1.5])
def test_frechet_has_under_a_tenth_of_the_plugin_bias(row_count, scale):
    rng = np.random.default_rng(0)
    deviations = np.arange(1, 97) ** -0.25
    expected = (scale - 1) ** 2 * np.sum(deviations**2)
    pairs = rng.normal(size=(4, 2, row_count, 96)) * deviations
    results = [howfar.compare_embeddings(x, scale * y, permutations=1, rng=rng) for x, y in pairs]
    plugin_bias = np.mean([result.frechet_plugin for result in results]) - expected
    assert np.mean([result.frechet for result in results]) == pytest.approx(expected, abs=plugin_bias / 10)
    assert sum(low <= expected <= high for low, high in (result.frechet_interval for result in results)) >= 3


@pytest.mark.parametrize("change", ["mean", "scale", "correlation", "new cluster"])
def test_p_value_is_small_for_each_type_of_change(change):
    x, y = np.random.default_rng(0).normal(size=(2, 600, 16))
    if change == "mean":
        y += 0.15
    elif change == "scale":
        y *= 1.1
    elif change == "correlation":
        y[:, 8:] = 0.6 * y[:, :8] + 0.8 * y[:, 8:]
    else:
        y[:30] = 0.3 * y[:30] + 1
    assert howfar.compare_embeddings(x, y, rng=0).pvalue <= 0.005


def test_p_value_is_uniform_under_the_null_hypothesis():
    rng = np.random.default_rng(0)
    p_values = []
    for rows in rng.standard_t(3, size=(200, 60, 5)):
        samples = (
            reductions.CenteredPoints.create(part, rows.mean(0), 1.0, float) for part in np.split(rows, [20])
        )
        p_values.append(comparison.compute_embedding_p_value(*samples, 99, rng))
    assert np.mean(np.less_equal(p_values, 0.05)) <= 0.08
    assert 0.44 < np.mean(p_values) < 0.57


def test_constant_samples_have_zero_distance():
    result = howfar.compare_embeddings(np.ones((20, 3)), np.ones((30, 3)))
    assert (result.frechet, result.frechet_plugin, result.kid, result.pvalue) == (0, 0, 0, 1)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_measures_scale_with_the_unit(scale):
    x, y = create_pair("gaussian")
    expected, result = (howfar.compare_embeddings(x * unit, y * unit, rng=0) for unit in (1, scale))
    assert (result.density, result.pvalue) == (expected.density, expected.pvalue)
    assert result.frechet == pytest.approx(expected.frechet * scale**2, rel=1e-9, abs=0)


def test_containers_give_the_same_result():
    import torch

    x, y = (points[:40] for points in create_pair("gaussian"))
    expected = np.hstack(dataclasses.astuple(howfar.compare_embeddings(x, y, rng=0)))
    for container in (
        x.tolist(),
        pd.DataFrame(x),
        pd.Series(list(x)),
        pl.Series(x),
        pl.Series(x.tolist()),
        torch.tensor(x, requires_grad=True),
    ):
        result = np.hstack(dataclasses.astuple(howfar.compare_embeddings(container, y, rng=0)))
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("generated", "options", "message"),
    [
        (np.ones((20, 4)), {}, "real has 3 dimensions and generated has 4"),
        (np.ones(20), {}, r"generated must have shape \(rows, dimensions\)"),
        (np.ones((10, 3)), {"k": 10}, "more than k=10; got 10"),
        (np.full((20, 3), np.nan), {}, r"generated\[0, 0\] is nan"),
        (np.ones((20, 3)), {"k": 0}, "k must be at least 1"),
        (np.ones((20, 3)), {"confidence": 95}, "confidence must be a real number in the open interval"),
    ],
)
def test_invalid_input_raises(generated, options, message):
    with pytest.raises(ValueError, match=message):
        howfar.compare_embeddings(np.ones((20, 3)), generated, **options)
