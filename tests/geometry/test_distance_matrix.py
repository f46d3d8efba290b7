import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from howfar.geometry import median_distance
from howfar.geometry.distance_matrix import SquaredDistanceMatrix


@pytest.mark.parametrize("dimensions", [1, 3, 20, 40])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_every_access_method_matches_scipy_for_offset_near_duplicates(dimensions, is_symmetric):
    rng = np.random.default_rng(dimensions)
    x = rng.normal(1e6, size=(300, dimensions))
    y = x if is_symmetric else x[:200] + rng.normal(0, 1e-6, (200, dimensions))
    uncached = SquaredDistanceMatrix.from_points(x, None if is_symmetric else y)
    expected = cdist(x, y, "sqeuclidean") / uncached.unit**2
    rows, columns, indices = slice(5, 90, 2), slice(3, 150, 3), np.arange(100)
    for matrix in (uncached, uncached.cache_if_expensive()):
        for actual, reference in [
            (matrix.compute_dense(), expected),
            (matrix.transpose().compute_dense(), expected.T),
            (matrix.compute_block(rows, columns), expected[rows, columns]),
            (matrix.select_submatrix(rows, columns).compute_dense(), expected[rows, columns]),
            (matrix.compute_elements(indices, indices), expected[indices, indices]),
        ]:
            np.testing.assert_allclose(actual, reference, rtol=1e-12, atol=0)


@pytest.mark.parametrize("level_count", [2, 5, 10**9])
@pytest.mark.parametrize("max_stored_count", [50, 10**6])
def test_median_distance_is_exact_in_bounded_memory(level_count, max_stored_count, monkeypatch):
    monkeypatch.setattr(median_distance, "_MAX_STORED_COUNT", max_stored_count)
    points = np.random.default_rng(level_count).integers(level_count, size=(400, 2)).astype(float)
    distances = pdist(points)
    expected = np.median(distances[distances > 0])
    assert median_distance.compute_median_distance(points) == pytest.approx(expected, rel=1e-15, abs=0)
