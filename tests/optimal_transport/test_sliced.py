import tracemalloc

import numpy as np
import pytest

import howfar
from howfar import Samples
from tests.optimal_transport.point_cloud_cases import WEIGHTS, normalize_weights, pot


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("dimensions", "order"), [(2, 1), (5, 2), (30, 3)])
def test_explicit_directions_match_pot(dimensions, order, weights):
    rng = np.random.default_rng(0)
    x, y, directions = (
        rng.normal(size=(60, dimensions)),
        rng.normal(1, size=(45, dimensions)),
        rng.normal(size=(150, dimensions)),
    )
    a, b = WEIGHTS[weights](rng, 60), WEIGHTS[weights](rng, 45)
    unit_vectors = directions.T / np.linalg.norm(directions, axis=1)
    expected = pot.sliced_wasserstein_distance(
        x, y, normalize_weights(a, 60), normalize_weights(b, 45), p=order, projections=unit_vectors
    )
    actual = howfar.sliced_wasserstein(Samples(x, a), Samples(y, b), directions, order)
    assert actual == pytest.approx(expected, rel=1e-10, abs=0)


def test_translation_gives_its_norm_over_root_of_dimensions():
    x = np.random.default_rng(1).normal(size=(10, 4))
    assert howfar.sliced_wasserstein(x, x + 3, 20_000, rng=0) == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("dimensions", [3, 30])
def test_equal_clouds_give_zero_and_common_offset_has_no_effect(dimensions):
    x, y = np.random.default_rng(2).integers(0, 9, (2, 103, dimensions))
    assert howfar.sliced_wasserstein(x, x[::-1]) == 0
    translated = howfar.sliced_wasserstein(x + 1e12, y + 1e12, rng=0)
    assert translated == pytest.approx(
        howfar.sliced_wasserstein(x, y, rng=np.random.default_rng(0)), rel=1e-12, abs=0
    )


def test_memory_is_independent_of_projection_count():
    x, y = np.random.default_rng(3).normal(size=(2, 5_000, 3))
    howfar.sliced_wasserstein(x, y, 1)
    tracemalloc.start()
    howfar.sliced_wasserstein(x, y, 2_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 * howfar.get_threads()


@pytest.mark.parametrize(
    ("projections", "error"),
    [(0, ValueError), (2.5, TypeError), ([[0, 0]], ValueError), ([[1, 0, 0]], ValueError)],
)
def test_error_names_invalid_projections(projections, error):
    with pytest.raises(error, match="projections"):
        howfar.sliced_wasserstein([[0, 0]], [[1, 1]], projections)
