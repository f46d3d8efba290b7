import numpy as np

from howfar.inference.models.binning import compute_bin_codes, compute_bin_edges


def bin_values(column):
    column = np.array(column, float)
    return compute_bin_codes(column, compute_bin_edges(column))


def test_binning_gives_each_of_few_values_its_own_bin():
    column = [np.nan, -np.inf, -1.7e308, 0, 5e-324, 1, np.nextafter(1, 2), 1.7e308, np.inf]
    assert bin_values(column).tolist() == list(range(9))


def test_binning_is_monotone_and_depends_only_on_rank():
    column = np.sort(np.random.default_rng(0).normal(size=20_000))
    codes = bin_values(column)
    assert (codes[0], codes[-1]) == (1, 255)
    assert np.diff(codes.astype(int)).min() == 0
    assert np.array_equal(codes, bin_values(np.exp(9 * column)))


def test_split_at_gaps_separates_clusters():
    rng = np.random.default_rng(0)
    clusters = np.sort(rng.integers(20, size=5000))
    column = clusters + rng.uniform(0, 0.3, 5000)
    codes = compute_bin_codes(column, compute_bin_edges(column, split_at_gaps=True))
    assert len(set(zip(codes, clusters, strict=True))) == len(set(codes)) > 240
