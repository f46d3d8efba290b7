import itertools

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import howfar
from howfar import Samples


def compute_reference_median(*clouds):
    distances = pdist(np.vstack(clouds))
    return np.median(distances[distances > 0])


def compute_reference(x, y, kernel, a=None, b=None):
    a, b = (np.ones(len(z)) / len(z) if w is None else w / w.sum() for z, w in ((x, a), (y, b)))
    return np.sqrt(
        a @ kernel(cdist(x, x)) @ a + b @ kernel(cdist(y, y)) @ b - 2 * a @ kernel(cdist(x, y)) @ b
    )


def create_gaussian_kernel(sigma):
    return lambda distance: np.exp(-0.5 * (distance / sigma) ** 2)


@mp.workdps(60)
def compute_exact_reference(x, y, kernel):
    points = [(mp.matrix(row), mp.mpf(sign) / len(z)) for z, sign in ((x, 1), (y, -1)) for row in z.tolist()]
    return float(
        mp.sqrt(sum(v * w * kernel(mp.norm(s - t)) for (s, v), (t, w) in itertools.product(points, points)))
    )


@pytest.mark.parametrize("dimensions", [2, 7, 40])
@pytest.mark.parametrize("weighted", [False, True])
def test_energy_and_mmd_match_their_definitions(dimensions, weighted):
    rng = np.random.default_rng(dimensions)
    x, y = rng.normal(size=(300, dimensions)), rng.normal(0.2, size=(270, dimensions))
    a, b = (rng.random(300), rng.random(270)) if weighted else (None, None)
    p, q = Samples(x, a), Samples(y, b)
    assert howfar.energy(p, q) == pytest.approx(compute_reference(x, y, np.negative, a, b), rel=1e-11, abs=0)
    assert howfar.mmd(p, q) == pytest.approx(
        compute_reference(x, y, create_gaussian_kernel(compute_reference_median(x, y)), a, b),
        rel=1e-11,
        abs=0,
    )
    assert howfar.mmd(p, q, bandwidth=0.7) == pytest.approx(
        compute_reference(x, y, create_gaussian_kernel(0.7), a, b), rel=1e-11, abs=0
    )


def test_mmd_of_univariate_batches_matches_its_definition():
    x, y = np.random.default_rng(0).normal(size=(2, 3, 40, 1))
    expected = [
        compute_reference(p, q, create_gaussian_kernel(compute_reference_median(p, q)))
        for p, q in zip(x, y, strict=True)
    ]
    np.testing.assert_allclose(howfar.mmd(x[..., 0], y[..., 0], axis=1), expected, rtol=1e-11, atol=0)


@pytest.mark.parametrize("step", [1e-3, 1e-8])
def test_nearly_equal_clouds_have_twelve_correct_digits(step):
    x, noise = np.random.default_rng(1).normal(size=(2, 9, 3))
    y = x + step * noise
    assert howfar.energy(x, y) == pytest.approx(compute_exact_reference(x, y, lambda d: -d), rel=1e-12, abs=0)
    assert howfar.mmd(x, y, bandwidth=2) == pytest.approx(
        compute_exact_reference(x, y, lambda d: mp.exp(-(d**2) / 8)), rel=1e-12, abs=0
    )


@pytest.mark.parametrize("measure", [howfar.energy, howfar.mmd])
def test_equal_distributions_have_distance_exactly_zero(measure):
    rng = np.random.default_rng(2)
    x, counts = rng.normal(size=(50, 3)), rng.integers(4, size=50)
    assert measure(x, rng.permutation(x)) == measure(x, np.tile(x, (3, 1))) == 0
    assert measure(Samples(x, counts), x.repeat(counts, axis=0)) == 0
    assert measure(np.ones((4, 2)), np.ones((3, 2))) == 0


def test_result_is_invariant_to_scale_offset_and_container():
    x, y = np.random.default_rng(3).integers(100, size=(2, 30, 3))
    energy, mmd = howfar.energy(x, y), howfar.mmd(x, y)
    for unit in (1e-200, 1e200):
        assert howfar.energy(x * unit, y * unit) == pytest.approx(energy * unit**0.5, rel=1e-12, abs=0)
        assert howfar.mmd(x * unit, y * unit) == pytest.approx(mmd, rel=1e-12, abs=0)
    for convert in (
        lambda z: z + 2**60,
        lambda z: z + 1e9,
        np.float32,
        np.uint8,
        pd.DataFrame,
        np.ndarray.tolist,
    ):
        assert howfar.energy(convert(x), convert(y)) == pytest.approx(energy, rel=1e-12, abs=0)


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, np.inf])
def test_mmd_rejects_invalid_bandwidth(bandwidth):
    with pytest.raises(ValueError, match="bandwidth"):
        howfar.mmd([0, 1], [2, 3], bandwidth=bandwidth)
