"""Mixtures: `estimate_divergence` against plain Monte Carlo in torch, its coverage, and MW2 against POT."""

import time
from functools import partial

import numpy as np
import torch
from ot.gmm import gmm_ot_loss
from torch import distributions

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time

_TOLERANCE, _NORMAL_99 = 1e-3, 2.576


def _draw_parameters(rng, count, d):
    factors = rng.normal(size=(count, d, d))
    return (
        rng.normal(size=(count, d)),
        factors @ factors.mT / d + 0.5 * np.eye(d),
        rng.dirichlet(np.full(count, 5)),
    )


def _create_mixture(means, covariances, weights):
    return howfar.Mixture(howfar.MultivariateNormal(means, covariances), weights)


def _project_monte_carlo_seconds(first, second, point_count=20_000):
    """Time torch in float32 on some points, and scale to those that a 99% error of the tolerance needs."""
    p, q = (
        distributions.MixtureSameFamily(
            distributions.Categorical(w),
            distributions.MultivariateNormal(m, c, validate_args=False),
            validate_args=False,
        )
        for m, c, w in ([torch.tensor(x, dtype=torch.float32) for x in each] for each in (first, second))
    )

    def draw_log_ratios():
        x = p.sample((point_count,))
        return p.log_prob(x) - q.log_prob(x)

    return (
        measure_best_time(draw_log_ratios)
        / point_count
        * (_NORMAL_99 * draw_log_ratios().std().item() / _TOLERANCE) ** 2
    )


def benchmark_estimates(rng):
    for d in (2, 10):
        first, second = _draw_parameters(rng, 5, d), _draw_parameters(rng, 5, d)
        start = time.perf_counter()
        howfar.estimate_divergence(
            _create_mixture(*first), _create_mixture(*second), tolerance=_TOLERANCE, rng=0
        )
        seconds = time.perf_counter() - start
        yield Measurement(f"kl to 1e-3, 5 Gaussians in {d} dimensions", seconds, "s")
        yield Measurement(
            "  torch's projected time over that",
            _project_monte_carlo_seconds(first, second) / seconds,
            "x",
            at_least=10,
        )


def benchmark_coverage(rng, run_count=300):
    """Mixtures that differ along one oblique axis have the divergence of their projections on it."""
    covered = 0
    for run in range(run_count):
        measure, axis = (
            ("kl", "js", "total_variation", "hellinger")[run % 4],
            rng.normal(size=rng.choice([2, 5])),
        )
        pair = [(rng.normal(size=3) * rng.choice([0.3, 2, 6]), rng.random(3)) for _ in range(2)]
        expected = getattr(howfar, measure)(*(howfar.Mixture(howfar.Normal(m, 1), w) for m, w in pair))
        p, q = (
            _create_mixture(np.outer(m, axis / np.linalg.norm(axis)), np.eye(len(axis)), w) for m, w in pair
        )
        result = howfar.estimate_divergence(p, q, measure, _TOLERANCE * max(1, expected), rng=rng)
        covered += abs(result.value - expected) <= result.error
    yield Measurement(f"coverage of .error, {run_count} runs", 100 * covered / run_count, "%", at_least=99)


def benchmark_mixture_wasserstein(rng):
    for count, d in ((5, 2), (5, 10), (20, 10), (100, 2), (100, 3), (10, 64)):
        first, second = _draw_parameters(rng, count, d), _draw_parameters(rng, count, d)
        ours = partial(howfar.compute_mixture_wasserstein, _create_mixture(*first), _create_mixture(*second))
        peer = partial(gmm_ot_loss, *(x for pair in zip(first, second, strict=True) for x in pair))
        yield SpeedComparison(f"MW2, {count} components in {d} dimensions", ours, {"POT": peer}, 2)


def generate_cases():
    for group in (benchmark_mixture_wasserstein, benchmark_estimates, benchmark_coverage):
        yield from group(np.random.default_rng(0))
