import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import howfar
from howfar import Categorical
from howfar.all_pairs import candidate_filters, neighbors, tiling
from howfar.all_pairs.duplicates import find_rows_to_keep
from tests.all_pairs.cases import (
    assert_close,
    compute_by_broadcasting,
    each_density_measure,
    generate_edge_case_rows,
    generate_random_rows,
    generate_word_counts,
    normalize_rows,
)


@pytest.fixture
def small_partitions(monkeypatch):
    """Create many partitions and tiles from few rows."""
    monkeypatch.setattr(tiling, "_MAX_TILE_SIZE", 2000)
    monkeypatch.setattr(neighbors, "_PARTITION_ELEMENT_COUNT", 16_000)


def assert_smallest_entries(matrix, result):
    indices, distances = result
    assert_close(distances, np.sort(matrix)[:, : indices.shape[1]])
    assert_close(np.take_along_axis(matrix, indices, axis=1), distances)
    assert (np.diff(np.sort(indices)) > 0).all()


@each_density_measure
@pytest.mark.parametrize("outcome_count", [4, 40])
def test_nearest_is_exact(name, options, outcome_count, small_partitions):
    stored = generate_edge_case_rows(1200, outcome_count)
    queries = np.concatenate([stored[:45], generate_random_rows(15, outcome_count, 1)])
    matrix = compute_by_broadcasting(name, options, queries, stored)
    assert_smallest_entries(matrix, howfar.nearest(queries, stored, 5, name, **options))


@each_density_measure
def test_nearest_on_sparse_rows_matches_pairwise(name, options, small_partitions):
    queries, stored = (
        sparse.csr_array(generate_word_counts(40, 30)),
        sparse.csr_array(generate_word_counts(900, 30)),
    )
    result = howfar.nearest(queries, stored, 7, name, **options)
    matrix = howfar.pairwise(queries, stored, name, **options)
    assert_smallest_entries(matrix, result)


@pytest.mark.parametrize("name", ["js", "kl", "hellinger", "total_variation"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_nearest_breaks_ties_by_lowest_index(name, convert, small_partitions):
    distinct, queries = generate_random_rows(30, 14), generate_random_rows(50, 14, 1)
    row_ids = np.random.default_rng(0).integers(30, size=3000)
    indices, _ = howfar.nearest(convert(queries), convert(distinct[row_ids]), 10, name)
    nearest_ids = compute_by_broadcasting(name, {}, queries, distinct).argmin(axis=1)
    assert indices.tolist() == [np.flatnonzero(row_ids == row_id)[:10].tolist() for row_id in nearest_ids]


def test_skipping_duplicate_rows_preserves_result():
    distinct, queries = normalize_rows(generate_word_counts(40, 6)), generate_random_rows(40, 6)
    stored = distinct[np.random.default_rng(0).integers(40, size=5000)]
    assert len(find_rows_to_keep(Categorical(stored).rows, 200)) < 5000
    expected = np.argsort(compute_by_broadcasting("js", {}, queries, stored), kind="stable")
    for k in (3, 200):
        assert np.array_equal(howfar.nearest(queries, stored, k)[0], expected[:, :k])


def test_nearest_orders_infinite_distances_by_index(small_partitions):
    stored = np.tile([1.0, 0, 0], (3000, 1))
    stored[1500] = 1 / 3
    indices, distances = howfar.nearest(generate_random_rows(40, 3), stored, 3, "kl")
    assert (indices == [1500, 0, 1]).all() and np.isinf(distances[:, 1:]).all()


@pytest.mark.parametrize("name", ["js", "kl", "bhattacharyya"])
def test_nearest_separates_rows_equal_in_float32(name, small_partitions):
    rows = generate_random_rows(1500, 30)
    rows[::25] = normalize_rows(rows[0] * (1 + 1e-8 * np.random.default_rng(0).normal(size=(60, 30))))
    assert_smallest_entries(
        compute_by_broadcasting(name, {}, rows[::25], rows), howfar.nearest(rows[::25], rows, 4, name)
    )


def test_filter_keeps_rows_whose_sum_overflows(small_partitions):
    queries, stored = generate_random_rows(40, 5), generate_random_rows(1500, 5, 1)
    stored[700:740] = 1e308 * queries
    indices, _ = howfar.nearest(queries, Categorical(stored), 1, "kl")
    assert indices.ravel().tolist() == list(range(700, 740))


def test_js_lower_bound_holds_for_every_ratio():
    x = np.concatenate([np.linspace(0.01, 40, 100_000), np.geomspace(40, 700, 100)])
    p, q = 1 / (1 + np.exp(-x)), 1 / (1 + np.exp(x))
    term = (p * np.log(2 * p) + q * np.log(2 * q)) / 2
    bound = candidate_filters.JS_FACTOR * (0.5 - np.sqrt(p * q) * np.cos(candidate_filters.JS_FREQUENCY * x))
    assert (bound < term).all() and (bound > 0.92 * term).all()


def test_nearest_without_q_excludes_query_row():
    rows = generate_random_rows(200, 6)
    rows[1:8] = rows[0]
    matrix = compute_by_broadcasting("js", {}, rows, rows) + np.diag(np.full(200, np.inf))
    indices, distances = howfar.nearest(rows, k=3)
    assert np.array_equal(indices, np.argsort(matrix, kind="stable")[:, :3])
    assert_close(distances, np.sort(matrix)[:, :3])


@pytest.mark.parametrize("query_count", [0, 1, 2, 5])
def test_nearest_returns_all_rows_for_few_queries(query_count, small_partitions):
    p, q = generate_random_rows(query_count, 6), generate_random_rows(2500, 6, 1)
    assert_smallest_entries(compute_by_broadcasting("js", {}, p, q), howfar.nearest(p, q, 2500))


def test_nearest_ranks_negative_distances():
    p, q = howfar.Normal(np.linspace(0, 0.1, 30), 0.01), howfar.Normal(np.linspace(0, 0.1, 90), 0.02)
    assert_smallest_entries(
        compute_by_broadcasting("cross_entropy", {}, p, q), howfar.nearest(p, q, 4, "cross_entropy")
    )


def test_nearest_uses_less_memory_than_matrix():
    queries, stored = generate_random_rows(1000, 8), generate_random_rows(100_000, 8, 1)
    howfar.nearest(queries[:40], stored[:30_000])
    tracemalloc.start()
    howfar.nearest(queries, stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 + 10e6 * howfar.get_threads()
