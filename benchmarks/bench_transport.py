"""Exact, entropic and sliced transport between point clouds, compared with POT."""

import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import ot
import torch

import howfar
from benchmarks.harness import Measurement, SpeedComparison
from howfar import Samples

METRICS = {1: "euclidean", 2: "sqeuclidean"}


def _generate_normal_clouds(n, m, d):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)), rng.normal(0.5, size=(m, d))


def _generate_clustered_clouds(n, m, d):
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 10, (8, d))
    proportions = rng.dirichlet(np.full(8, 5), 2)
    samples = zip((n, m), proportions, strict=True)
    return [
        centers[rng.choice(8, size, p=proportion)] + rng.normal(size=(size, d))
        for size, proportion in samples
    ]


def _create_exact_case(label, x, y, order, target=1, weighted=False):
    rng = np.random.default_rng(1)
    a, b = (rng.dirichlet(np.ones(len(z))) if weighted else ot.unif(len(z)) for z in (x, y))
    return SpeedComparison(
        f"transport of order {order}, {label}",
        lambda: howfar.transport(Samples(x, a), Samples(y, b), order),
        {"POT": lambda: ot.emd2(a, b, ot.dist(x, y, METRICS[order]), numItermax=10**9)},
        target,
    )


def _generate_exact_cases():
    for n in (10, 100, 200, 1_000):
        yield _create_exact_case(f"{n:,} points in 2-D", *_generate_normal_clouds(n, n, 2), 2)
    yield _create_exact_case("20 weighted in 3-D", *_generate_normal_clouds(20, 20, 3), 1, weighted=True)
    yield _create_exact_case("1,000 points in 300-D", *_generate_normal_clouds(1_000, 1_000, 300), 2)
    yield _create_exact_case("20 against 5,000 in 3-D", *_generate_normal_clouds(20, 5_000, 3), 1)
    for order in (1, 2):
        yield _create_exact_case("5,000 points in 2-D", *_generate_normal_clouds(5_000, 5_000, 2), order, 4)
        yield _create_exact_case(
            "5,000 points in 10-D", *_generate_normal_clouds(5_000, 5_000, 10), order, 10
        )
    yield _create_exact_case("5,000 clustered in 2-D", *_generate_clustered_clouds(5_000, 5_000, 2), 1, 3)
    yield _create_exact_case(
        "5,000 weighted in 10-D", *_generate_normal_clouds(5_000, 5_000, 10), 2, 3, weighted=True
    )
    yield _create_exact_case("5,000 against 3,001 in 2-D", *_generate_normal_clouds(5_000, 3_001, 2), 2, 3)


def _run_pot_sinkhorn(x, y, reg, method):
    """Run at most 3,000 iterations, since convergence can take 15 minutes."""
    costs = ot.dist(x, y)
    with warnings.catch_warnings(action="ignore"):
        plan = ot.sinkhorn(
            ot.unif(len(x)), ot.unif(len(y)), costs, reg, method, numItermax=3_000, stopThr=1e-9
        )
    return np.vdot(plan, costs)


def _generate_entropic_cases():
    # The plain iteration is POT's fastest method wherever it converges.
    for n, d, proportion, target in [(10, 2, 0.05, 1), (100, 2, 0.05, 1)] + [
        (2_000, d, proportion, target) for d in (2, 10) for proportion, target in [(0.05, 2), (0.005, 10)]
    ]:
        x, y = _generate_normal_clouds(n, n, d)
        reg = proportion * ot.dist(x, y).mean()
        howfar_call, peer = (
            partial(howfar.sinkhorn, x, y, reg),
            partial(_run_pot_sinkhorn, x, y, reg, "sinkhorn"),
        )
        yield SpeedComparison(
            f"sinkhorn, {n:,} points in {d}-D, reg {proportion} of the mean cost",
            howfar_call,
            {"POT": peer},
            target,
        )


def _generate_sliced_cases():
    for n, d, target in [(10, 2, 1), (1_000, 10, 1), (2_000, 500, 1), (100_000, 10, 30)]:
        x, y = _generate_normal_clouds(n, n, d)
        peer = {"POT": partial(ot.sliced_wasserstein_distance, x, y, n_projections=200, seed=0)}
        yield SpeedComparison(
            f"sliced, {n:,} points in {d}-D", partial(howfar.sliced_wasserstein, x, y, rng=0), peer, target
        )


def _generate_loss_cases():
    x, y = (
        torch.tensor(z, dtype=torch.float32, requires_grad=True)
        for z in _generate_normal_clouds(500, 500, 10)
    )
    yield SpeedComparison(
        "sliced with its gradient, torch, 500 points",
        lambda: howfar.sliced_wasserstein(x, y, rng=0).backward(),
        {"POT": lambda: ot.sliced_wasserstein_distance(x, y, n_projections=200, seed=0).backward()},
    )
    yield SpeedComparison(
        "sinkhorn divergence with its gradient, torch, 500 points",
        lambda: howfar.sinkhorn(x, y, 1.0).divergence.backward(),
        {"POT": lambda: ot.bregman.empirical_sinkhorn_divergence(x, y, 1.0, stopThr=1e-6).backward()},
    )


def _measure_time_and_memory(name, call, at_most):
    tracemalloc.start()
    start = time.perf_counter()
    call()
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Measurement(f"{name}, time", seconds, "s")
    yield Measurement(f"{name}, peak memory", peak / 1e6, "MB", at_most=at_most)


def _generate_memory_cases():
    yield from _measure_time_and_memory(
        "transport, 20,000 in 2-D",
        partial(howfar.transport, *_generate_normal_clouds(20_000, 20_000, 2)),
        1_000,
    )
    x, y = _generate_normal_clouds(2_000, 2_000, 2)
    reg = 0.001 * ot.dist(x, y).mean()
    yield from _measure_time_and_memory(
        "sinkhorn, 2,000, reg 0.001 of the mean cost", partial(howfar.sinkhorn, x, y, reg), 100
    )
    x, y = _generate_normal_clouds(100_000, 100_000, 10)
    for count in (20, 500):
        yield from _measure_time_and_memory(
            f"sliced, {count} projections", partial(howfar.sliced_wasserstein, x, y, count), 100
        )


def generate_cases():
    yield from _generate_exact_cases()
    yield from _generate_entropic_cases()
    yield from _generate_sliced_cases()
    yield from _generate_loss_cases()
    yield from _generate_memory_cases()
