import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import howfar
from howfar import Categorical
from howfar.all_pairs import configured_measure, tiling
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
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiling, "_MAX_TILE_SIZE", 700)


@each_density_measure
@pytest.mark.parametrize("outcome_count", [3, 40])
def test_pairwise_matches_single_pair_values(name, options, outcome_count, small_tiles):
    p = generate_edge_case_rows(75, outcome_count)
    q = np.concatenate([p[::-1], generate_random_rows(8, outcome_count, 1)])
    assert_close(howfar.pairwise(p, q, name, **options), compute_by_broadcasting(name, options, p, q))


@each_density_measure
@pytest.mark.parametrize(
    "rows", [generate_edge_case_rows(75, 40), generate_random_rows(9, 5)], ids=["edge cases", "small"]
)
def test_pairwise_without_q_has_declared_symmetry_and_diagonal(name, options, rows, small_tiles):
    measure = configured_measure.configure_measure(name, dict(options))
    expected, actual = (
        compute_by_broadcasting(name, options, rows, rows),
        howfar.pairwise(rows, measure=name, **options),
    )
    assert_close(actual, expected)
    assert (expected.diagonal() == 0).all() == measure.has_zero_diagonal
    assert np.array_equal(actual, actual.T) or not measure.is_symmetric


def test_pairwise_js_matches_scipy_and_mpmath():
    p, q = generate_random_rows(130, 40), generate_random_rows(150, 40, 1)
    assert_close(howfar.pairwise(p, q), cdist(p, q, "jensenshannon") ** 2)
    rows = generate_edge_case_rows(50, 40)
    matrix = howfar.pairwise(rows)
    with mpmath.workdps(60):
        for i in range(12):
            a, b = ([mpmath.mpf(x) / mpmath.fsum(row) for x in row] for row in rows[[i, 20 + i]].tolist())
            terms = (z * mpmath.log(2 * z / (x + y)) for x, y in zip(a, b, strict=True) for z in (x, y) if z)
            assert_close(matrix[i, 20 + i], np.float64(mpmath.fsum(terms) / 2))


@pytest.mark.parametrize("name", ["js", "kl", "hellinger"])
@pytest.mark.parametrize("spread", [3e-2, 1e-4, 1e-9, 1e-12])
def test_pairwise_is_accurate_for_nearly_equal_rows(name, spread):
    rows = normalize_rows(
        generate_random_rows(1, 20) * (1 + spread * np.random.default_rng(0).normal(size=(200, 20)))
    )
    assert_close(howfar.pairwise(rows, measure=name), compute_by_broadcasting(name, {}, rows, rows))


@pytest.mark.parametrize("name", ["js", "kl"])
def test_pairwise_is_accurate_for_long_uniform_rows(name):
    rows = np.ones((8, 100_000))
    for i in range(8):
        rows[i, : 3**i * 20] = 2
    rows = normalize_rows(rows)
    assert_close(howfar.pairwise(rows, measure=name), compute_by_broadcasting(name, {}, rows, rows))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9000), (9000, 1), (2, 9000), (9000, 5), (0, 4), (4, 0)])
def test_pairwise_accepts_narrow_and_empty_shapes(shape):
    p, q = generate_random_rows(shape[0], 6), generate_random_rows(shape[1], 6, 1)
    assert_close(howfar.pairwise(p, q, "kl"), compute_by_broadcasting("kl", {}, p, q))


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        list,
        iter,
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows.astype(np.float32),
        lambda rows: Categorical((rows * 64).astype(int)),
        lambda rows: pd.Series(list(rows)),
        lambda rows: list(sparse.csr_array(rows)),
        pd.DataFrame,
        pl.DataFrame,
    ],
)
def test_pairwise_gives_same_matrix_for_every_row_container(convert):
    rows = np.random.default_rng(0).multinomial(64, np.full(8, 1 / 8), 60) / 64
    assert_close(
        howfar.pairwise(convert(rows), convert(rows[:50])), compute_by_broadcasting("js", {}, rows, rows[:50])
    )


def test_pairwise_aligns_frames_by_column_name():
    p = pd.DataFrame(generate_random_rows(50, 3), columns=["a", "b", "c"])
    q = pd.DataFrame(generate_random_rows(50, 2, 1), columns=["c", "a"])
    assert_close(
        howfar.pairwise(p, q),
        compute_by_broadcasting("js", {}, p.to_numpy(), q.assign(b=0.0)[["a", "b", "c"]].to_numpy()),
    )


def test_pairwise_accepts_priors_and_extreme_logits():
    smoothed = Categorical(generate_word_counts(40, 30), prior=0.5)
    assert_close(
        howfar.pairwise(smoothed, measure="kl"), compute_by_broadcasting("kl", {}, smoothed, smoothed)
    )
    logits = np.random.default_rng(0).normal(size=(40, 10))
    logits[:5, 0], logits[5:8, 1] = -1e4, -np.inf
    batch = Categorical(logits=logits)
    assert_close(howfar.pairwise(batch, measure="kl"), compute_by_broadcasting("kl", {}, batch, batch))


@each_density_measure
def test_pairwise_on_sparse_counts_matches_dense(name, options, small_tiles):
    p, q = generate_word_counts(50, 30), generate_word_counts(60, 30, 1)
    expected = compute_by_broadcasting(name, options, Categorical(p), Categorical(q))
    assert_close(howfar.pairwise(sparse.csr_array(p), sparse.csr_matrix(q), name, **options), expected)
    expected = compute_by_broadcasting(name, options, Categorical(p), Categorical(p))
    assert_close(howfar.pairwise(sparse.coo_array(p), measure=name, **options), expected)


def test_pairwise_accepts_noncanonical_sparse_rows_without_modifying_them():
    # Unsorted, repeated and explicitly zero entries, in more columns than a dense row could have.
    data, columns = np.array([1, 2, 1, 0, 5, 5, 7]), np.array([2**40, 3, 2**40, 9, 3, 2**40, 9])
    counts = sparse.csr_array((data.copy(), columns.copy(), [0, 4, 6, 7]), shape=(3, 2**41))
    assert howfar.pairwise(counts, measure="total_variation").tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]
    assert np.array_equal(counts.data, data) and np.array_equal(counts.indices, columns)


def test_pairwise_compares_sparse_with_dense_rows():
    counts, topics = generate_word_counts(20, 12), generate_random_rows(5, 12)
    expected = compute_by_broadcasting("kl", {}, Categorical(counts), Categorical(topics))
    assert_close(howfar.pairwise(sparse.csc_array(counts), topics, "kl"), expected)


def test_mostly_zero_dense_rows_use_sparse_kernel(monkeypatch):
    monkeypatch.setattr(tiling, "_SPARSE_THRESHOLD_NS", 0)
    counts = np.pad(generate_word_counts(150, 30), [(0, 0), (0, 300)])
    batch = Categorical(counts)
    assert tiling.should_convert_to_sparse(configured_measure.configure_measure("js", {}), batch, batch)
    expected = compute_by_broadcasting("js", {}, batch, batch)
    assert_close(howfar.pairwise(batch), expected)
    assert_close(howfar.nearest(batch, batch, 150)[1], np.sort(expected))


def test_pairwise_accepts_measure_as_function():
    rows = generate_random_rows(5, 4)
    assert np.array_equal(howfar.pairwise(rows, rows, howfar.kl), howfar.pairwise(rows, rows, "kl"))


def _compute_matrix(name):
    return howfar.pairwise(generate_edge_case_rows(400, 40), measure=name)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["js", "kl"])
def test_pairwise_is_identical_across_threads_and_forks(name):
    expected = _compute_matrix(name)
    with ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(actual, expected) for actual in pool.map(_compute_matrix, [name] * 8))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(
            pool.apply(howfar.pairwise, (generate_edge_case_rows(400, 40), None, name)), expected
        )
    howfar.set_threads(1)
    try:
        assert np.array_equal(_compute_matrix(name), expected)
    finally:
        howfar.set_threads(None)


def test_pairwise_of_a_few_long_rows_matches_scipy():
    p, q = generate_random_rows(4, 3000), generate_random_rows(5, 3000, 1)
    assert_close(howfar.pairwise(p, q), cdist(p, q, "jensenshannon") ** 2)
