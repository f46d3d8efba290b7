"""The error, type I error and speed of `estimate_mutual_information`."""

from functools import partial

import numpy as np
from scipy import spatial, special
from sklearn.feature_selection import mutual_info_regression

import howfar
from benchmarks.harness import Measurement, SpeedComparison, compute_max_rate
from benchmarks.information_tasks import create_tasks

RUN_COUNT = 100
# Functions of three standard normal columns, which x and y share. Their own noise has sd 0.1.
CONFOUNDERS = {
    "linear": lambda z: z.sum(axis=1),
    "sine of the sum": lambda z: np.sin(z.sum(axis=1)),
    "product and kink": lambda z: z[:, 0] * z[:, 1] + abs(z[:, 2]),
    "norm": lambda z: np.linalg.norm(z, axis=1),
    "step": lambda z: 2.0 * (z[:, 0] > 0.3) * (z[:, 1] > 0),
    "maximum": lambda z: z.max(axis=1),
}


def estimate_by_ksg(x, y, neighbor_count=10):
    """The first estimator of Kraskov, Stögbauer and Grassberger, on standardized columns."""
    x, y = (own / own.std(axis=0) for own in (x, y))
    points = np.hstack([x, y])
    radii = spatial.distance.cdist(points, points, "chebyshev")
    radii = np.partition(radii, neighbor_count, axis=1)[:, [neighbor_count]]
    counts = [(spatial.distance.cdist(own, own, "chebyshev") < radii).sum(axis=1) for own in (x, y)]
    return special.digamma([neighbor_count, len(x)]).sum() - special.digamma(counts).sum(axis=0).mean()


def _measure_errors():
    rng, errors = np.random.default_rng(0), {}
    for name, draw in create_tasks().items():
        x, y, expected = draw(rng, 3000)
        errors[name] = abs(
            np.array([howfar.estimate_mutual_information(x, y).value, estimate_by_ksg(x, y)]) - expected
        )
    howfar_error, ksg = np.mean(list(errors.values()), axis=0)
    yield Measurement(
        f"mean absolute error, {len(errors)} tasks",
        howfar_error,
        f"nats (KSG: {ksg:.3f})",
        at_most=round(ksg / 3, 3),
    )
    worst = max(errors, key=lambda name: errors[name][0])
    yield Measurement(f"largest error, {worst}", errors[worst][0], "nats")


def _measure_independent_variables():
    rng = np.random.default_rng(0)
    for dimensions in (1, 25):
        results = [
            howfar.estimate_mutual_information(*rng.normal(size=(2, 3000, dimensions)))
            for _ in range(RUN_COUNT)
        ]
        yield Measurement(
            f"largest value if independent, {dimensions} dimensions", max(map(float, results)), at_most=0.02
        )
        rate = float(np.mean([result.pvalue <= 0.05 for result in results]))
        yield Measurement(
            f"type I error rate, {dimensions} dimensions", rate, at_most=compute_max_rate(0.05, RUN_COUNT)
        )


def measure_conditional_test(names=tuple(CONFOUNDERS)):
    for name in names:
        rng = np.random.default_rng(0)
        for slope, run_count in (0, RUN_COUNT), (0.2, RUN_COUNT // 4):
            rejection_count = 0
            for _ in range(run_count):
                z, (a, b) = rng.normal(size=(1000, 3)), 0.1 * rng.normal(size=(2, 1000))
                x, y = CONFOUNDERS[name](z) + np.array([a, b + slope * a])
                rejection_count += howfar.estimate_mutual_information(x, y, given=z).pvalue <= 0.05
            label, bound = (
                ("power", None) if slope else ("type I error rate", compute_max_rate(0.05, run_count))
            )
            yield Measurement(f"conditional {label}, {name}", rejection_count / run_count, at_most=bound)


def generate_cases():
    for row_count in (3000, 100_000):
        x, y = np.random.default_rng(0).normal(size=(2, row_count)).cumsum(axis=0)
        peers = {"mutual_info_regression": partial(mutual_info_regression, x[:, None], y)}
        yield SpeedComparison(
            f"one column, {row_count:,} rows",
            partial(howfar.estimate_mutual_information, x, y),
            peers,
            target=3,
        )
    yield from _measure_errors()
    yield from _measure_independent_variables()
    yield from measure_conditional_test()
