"""Coverage, width and speed of `compute_interval`, and the error rate of `check_equivalence`."""

import numpy as np
from scipy import special, stats

import howfar
from benchmarks.harness import Measurement, SpeedComparison, compute_max_rate

RUN_COUNT = 300
# Pairs of SciPy distributions, and the size of each sample.
PAIRS = {
    **{f"normal, shift {shift}": (stats.norm(), stats.norm(shift), 500) for shift in (0, 0.05, 0.2, 0.5)},
    "normal, shift 0.5, 20 rows": (stats.norm(), stats.norm(0.5), 20),
    "normal, scale 2": (stats.norm(), stats.norm(0, 2), 500),
    "exponential, scale 2": (stats.expon(), stats.expon(scale=2), 100),
    "lognormal, equal": (stats.lognorm(1), stats.lognorm(1), 200),
    "lognormal, scale 2": (stats.lognorm(1), stats.lognorm(1, scale=2), 200),
    "Bernoulli, 0.02 and 0.06": (stats.bernoulli(0.02), stats.bernoulli(0.06), 100),
    "Poisson, 3 and 4": (stats.poisson(3), stats.poisson(4), 200),
}


def _measure_errors(name, draw, measure, distance, run_count, **options):
    rng = np.random.default_rng(0)
    miss_count = equivalent_count = 0
    for _ in range(run_count):
        x, y = draw(rng)
        interval = howfar.compute_interval(x, y, measure, rng=rng, **options)
        miss_count += not interval.low <= distance <= interval.high
        equivalent_count += (
            distance > 0 and howfar.check_equivalence(x, y, distance, measure, **options).equivalent
        )
    max_rate = compute_max_rate(0.05, run_count)
    yield Measurement(f"coverage, {measure}, {name}", 1 - miss_count / run_count, at_least=1 - max_rate)
    if distance:
        yield Measurement(
            f"equivalent at the margin, {measure}, {name}", equivalent_count / run_count, at_most=max_rate
        )


def _measure_univariate_errors():
    for name, (p, q, size) in PAIRS.items():

        def draw(rng, p=p, q=q, size=size):
            return p.rvs(size, random_state=rng), q.rvs(size, random_state=rng)

        for measure in ("wasserstein", "ks", "energy"):
            distance = round(getattr(howfar, measure)(p, q), 10)
            yield from _measure_errors(name, draw, measure, distance, RUN_COUNT)


def _compute_mean_norm(shift, dimensions):
    """Return E‖X − Y‖ for standard normal vectors whose means are `shift` apart."""
    return 2 * special.poch(dimensions / 2, 0.5) * special.hyp1f1(-0.5, dimensions / 2, -(shift**2) / 4)


def _measure_multivariate_errors():
    for dimensions in (3, 50):
        for shift in (0, 0.3, 1.5):

            def draw(rng, dimensions=dimensions, shift=shift):
                x, y = rng.normal(size=(2, 150, dimensions))
                return x, y + shift / np.sqrt(dimensions)

            name, variance = f"{dimensions} dimensions, shift {shift}", 2 * dimensions
            energy = np.sqrt(2 * (_compute_mean_norm(shift, dimensions) - _compute_mean_norm(0, dimensions)))
            yield from _measure_errors(name, draw, "energy", energy, RUN_COUNT)
            squared = (
                -2 * (1 + 2 / variance) ** (-dimensions / 2) * np.expm1(-(shift**2) / 2 / (variance + 2))
            )
            yield from _measure_errors(
                name, draw, "mmd", np.sqrt(abs(squared)), RUN_COUNT, bandwidth=variance**0.5
            )


def _run_bootstrap(x, y, resample_count):
    options = {"n_resamples": resample_count, "method": "percentile", "vectorized": False, "rng": 0}
    return stats.bootstrap((x, y), stats.wasserstein_distance, **options).confidence_interval


def _compare_with_bootstrap():
    rng = np.random.default_rng(0)
    for name in ("normal, shift 0.5", "normal, scale 2", "exponential, scale 2", "lognormal, scale 2"):
        ratios = []
        for _ in range(10):
            x, y = (distribution.rvs(500, random_state=rng) for distribution in PAIRS[name][:2])
            interval = howfar.compute_interval(x, y)
            ratios.append((interval.high - interval.low) / np.ptp(_run_bootstrap(x, y, 999)))
        yield Measurement(f"width over the bootstrap's, {name}", float(np.mean(ratios)), at_most=1.5)
    yield SpeedComparison(
        "Wasserstein interval, 500 rows",
        lambda: howfar.compute_interval(x, y),
        {f"bootstrap of {count}": lambda count=count: _run_bootstrap(x, y, count) for count in (999, 9999)},
        target=10,
    )


def generate_cases():
    yield from _compare_with_bootstrap()
    yield from _measure_univariate_errors()
    yield from _measure_multivariate_errors()
