"""`pairwise` and `nearest` compared with SciPy, numkong, fastjsd and the bare matrix product."""

import time
import tracemalloc
from functools import partial

import fastjsd
import numkong
import numpy as np
import pandas as pd
import polars as pl
import torch
from scipy import sparse, special, stats
from scipy.spatial.distance import cdist

import howfar
from benchmarks.harness import Measurement, SpeedComparison
from howfar.runtime.threads import map_threads

rng = np.random.default_rng(0)
PRODUCT_MEASURES = ("kl", "cross_entropy", "hellinger", "bhattacharyya")


def generate_rows(row_count, outcome_count, zero_proportion=0.0):
    weights = rng.exponential(size=(row_count, outcome_count))
    if zero_proportion:
        weights[rng.random(weights.shape) < zero_proportion] = 0
        weights[np.arange(row_count), rng.integers(outcome_count, size=row_count)] += 0.1
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def generate_nearly_equal_rows(row_count, outcome_count, spread):
    weights = generate_rows(1, outcome_count) * (1 + spread * rng.normal(size=(2, row_count, outcome_count)))
    return weights / weights.sum(axis=-1, keepdims=True)


def generate_word_counts(row_count, vocabulary_size, length):
    """Return word counts under Zipf's law."""
    words = (vocabulary_size ** rng.random(row_count * length)).astype(np.int32) - 1
    starts = np.arange(row_count + 1, dtype=np.int32) * length
    counts = sparse.csr_array(
        (np.ones(len(words), np.int32), words, starts), shape=(row_count, vocabulary_size)
    )
    counts.sum_duplicates()
    return counts


def run_numkong(p, q, metric="jensenshannon"):
    """Run numkong's single-threaded `cdist` on a slice of the rows in each of howfar's threads."""
    p, q = np.ascontiguousarray(p), np.ascontiguousarray(q)
    if min(len(p), len(q)) < 16:
        return numkong.cdist(p, q, metric)
    return map_threads(lambda batch: numkong.cdist(batch, q, metric), np.array_split(p, howfar.get_threads()))


def create_js_comparison(name, p, q, with_scipy=False, **targets):
    peers = {
        "numkong": lambda: run_numkong(p, q),
        "fastjsd": lambda: fastjsd.jsd_matrix(p, q, squared=True, base=np.e),
    }
    if with_scipy:
        peers["cdist"] = lambda: cdist(p, q, "jensenshannon")
    return SpeedComparison(f"js, {name}", lambda: howfar.pairwise(p, q), peers, **targets)


def create_comparison(measure, name, p, q, peers, target=1.0, **options):
    return SpeedComparison(
        f"{measure}, {name}", lambda: howfar.pairwise(p, q, measure, **options), peers, target
    )


def create_formula_comparison(measure, name, p, q, references, target, peers=None, **options):
    """Compare with bare formulas, against which the speedup must reach `target`."""
    call = partial(howfar.pairwise, p, q, measure, **options)
    return SpeedComparison(
        f"{measure}, {name}", call, peers or {}, 1, dict.fromkeys(references, target), references
    )


def create_product_comparison(measure, name, p, q, target=0.5, **options):
    return create_formula_comparison(measure, name, p, q, {"p @ q.T": lambda: p @ q.T}, target, **options)


def compute_naive_kl(p, q):
    """Use the usual matrix product, which loses near-duplicates to rounding."""
    return special.xlogy(p, p).sum(axis=1)[:, None] - p @ np.log(q).T


def generate_main_cases():
    for row_count, outcome_count in [(2000, 16), (1000, 256)]:
        p, q, name = (
            generate_rows(row_count, outcome_count),
            generate_rows(row_count, outcome_count),
            f"{row_count} x {row_count} x {outcome_count}",
        )
        yield create_js_comparison(name, p, q, with_scipy=True, target=3, peer_targets={"cdist": 20})
        yield from (create_product_comparison(measure, name, p, q) for measure in PRODUCT_MEASURES)
        yield create_product_comparison("psi", f"{name} (two products)", p, q, target=0.25)
        yield create_product_comparison("renyi", name, p, q, target=0.4, alpha=2)
        yield create_comparison(
            "total_variation", name, p, q, {"cdist": lambda p=p, q=q: cdist(p, q, "cityblock")}
        )
        peers = {"fastjsd": lambda p=p: fastjsd.jsd_matrix(p, squared=True)}
        yield create_comparison("js", f"{name}, one argument", p, None, peers, 3)

    a, b = rng.uniform(0.5, 20, (2, 2000, 10))

    def compute_log_beta(alpha):
        return special.gammaln(alpha).sum(axis=-1) - special.gammaln(alpha.sum(axis=-1))

    peers = {
        "gammaln": lambda: (
            (compute_log_beta(a)[:, None] + compute_log_beta(b)) / 2 - compute_log_beta((a[:, None] + b) / 2)
        )
    }
    yield create_comparison(
        "bhattacharyya", "Dirichlet 2000 x 2000 x 10", *map(howfar.Dirichlet, (a, b)), peers, 10
    )


def generate_shape_cases():
    for n, m, outcome_count in [
        (3, 3, 4),
        (30, 30, 8),
        (2000, 2000, 3),
        (5, 5, 1000),
        (40, 40, 100_000),
        (1, 500_000, 16),
        (8, 100_000, 64),
    ]:
        p, q, name = (
            generate_rows(n, outcome_count),
            generate_rows(m, outcome_count),
            f"shape {n} x {m} x {outcome_count}",
        )
        yield create_js_comparison(name, p, q, with_scipy=n * m < 1000)
        peers = {"numkong": partial(run_numkong, p, q, "kullbackleibler")}
        yield create_formula_comparison(
            "kl", name, p, q, {"NumPy": partial(compute_naive_kl, p, q)}, 0, peers
        )
    for zero_proportion, outcome_count in [(0.9, 256), (0.99, 2048)]:
        p, q, name = (
            generate_rows(1000, outcome_count, zero_proportion),
            generate_rows(1000, outcome_count, zero_proportion),
            f"{zero_proportion:.0%} zeros of {outcome_count}",
        )
        yield create_js_comparison(name, p, q)
        yield from (create_product_comparison(measure, name, p, q) for measure in ("kl", "hellinger"))
    for spread in (1e-3, 1e-9):
        p, q = generate_nearly_equal_rows(500, 64, spread)
        yield create_js_comparison(f"rows equal to {spread:g}", p, q, with_scipy=True)
        peers = {"rel_entr": lambda p=p, q=q: special.rel_entr(p[:, None], q).sum(axis=-1)}
        yield create_comparison("kl", f"rows equal to {spread:g}", p, q, peers)


def generate_container_cases():
    p, q = generate_rows(500, 32), generate_rows(500, 32)
    yield create_js_comparison("as float32", p.astype(np.float32), q.astype(np.float32))
    yield create_js_comparison("as strided", np.repeat(p, 2, axis=1)[:, ::2], np.asfortranarray(q))
    yield create_js_comparison("as lists", p.tolist(), q.tolist())
    yield create_js_comparison("as lists of arrays", list(p), list(q))
    yield create_js_comparison("as pandas", pd.DataFrame(p), pd.DataFrame(q))
    yield create_js_comparison("as Polars", pl.DataFrame(p), pl.DataFrame(q))
    yield create_js_comparison("as torch", torch.from_numpy(p), torch.from_numpy(q))

    counts = generate_word_counts(1000, 5000, 150)
    dense = counts.toarray().astype(np.float64)
    peers = {"fastjsd, dense": lambda: fastjsd.jsd_matrix(dense, dense, squared=True)}
    yield create_comparison("js", "sparse 1000 x 1000 x 5000", counts, counts, peers)
    large = generate_word_counts(4000, 100_000, 150)
    roots = (large / large.sum(axis=1)[:, None]).tocsr().sqrt()
    references = {"sparse product": lambda: (roots @ roots.T).toarray()}
    yield create_formula_comparison("hellinger", "sparse 4000 x 4000 x 100000", large, large, references, 1)


def generate_distribution_cases():
    mean, sd = rng.normal(size=1000), rng.uniform(0.5, 2, 1000)

    def compute_normal_kl():
        return np.log(sd / sd[:, None]) + (sd[:, None] ** 2 + (mean[:, None] - mean) ** 2) / (2 * sd**2) - 0.5

    normals = howfar.Normal(mean, sd)
    rows, columns = (
        torch.distributions.Normal(*map(torch.from_numpy, own))
        for own in ((mean[:, None], sd[:, None]), (mean, sd))
    )
    peers = {"torch": partial(torch.distributions.kl_divergence, rows, columns)}
    yield create_formula_comparison(
        "kl", "kind Normal 1000 x 1000", normals, normals, {"NumPy": compute_normal_kl}, 1, peers
    )
    samples = rng.normal(size=(60, 200))
    for name, batch in [("rows", samples), ("ragged", [row[: 100 + i] for i, row in enumerate(samples)])]:
        peers = {
            "SciPy": lambda batch=batch: [stats.wasserstein_distance(x, y) for x in batch for y in batch]
        }
        yield create_comparison("wasserstein", f"kind samples, {name}, 60 x 60", batch, batch, peers)


def generate_search_cases():
    queries, stored = generate_rows(200, 32), generate_rows(20_000, 32)
    for measure, matrix in [
        ("js", lambda: np.concatenate(run_numkong(queries, stored))),
        ("kl", lambda: compute_naive_kl(queries, stored)),
    ]:
        name = "matrix and argpartition"
        references = {name: lambda matrix=matrix: np.argpartition(matrix(), 10)[:, :10]}
        call = partial(howfar.nearest, queries, stored, 10, measure)
        yield SpeedComparison(f"nearest {measure}, 200 in 20000", call, {}, 1, {name: 1}, references)


def generate_large_search_cases():
    queries, stored = generate_rows(10_000, 16), generate_rows(1_000_000, 16)
    for measure in ("js", "kl", "hellinger"):
        howfar.nearest(queries[:300], stored[:5000], measure=measure)
        start = time.perf_counter()
        howfar.nearest(queries, stored, measure=measure)
        yield Measurement(f"nearest {measure}, 10000 in 1000000 x 16", time.perf_counter() - start, "s")
    tracemalloc.start()
    howfar.nearest(queries, stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Measurement(
        "nearest js, 10000 in 1000000 x 16, memory beyond the input", peak / 1e6, "MB", at_most=1000
    )


def generate_cases():
    for generate_cases in (
        generate_main_cases,
        generate_shape_cases,
        generate_container_cases,
        generate_distribution_cases,
        generate_search_cases,
        generate_large_search_cases,
    ):
        yield from generate_cases()
