"""Distances and the KS test between univariate samples, compared with SciPy and POT."""

from functools import partial

import numpy as np
import ot
import pandas as pd
import polars as pl
import torch
from scipy import stats

import howfar
from benchmarks.harness import SpeedComparison
from howfar import Categorical, Samples

rng = np.random.default_rng(0)
INTERFACES = {
    "lists": np.ndarray.tolist,
    "float32": lambda x: x.astype(np.float32),
    "strided": lambda x: np.repeat(x, 2)[::2],
    "pandas": pd.Series,
    "Polars": pl.Series,
    "tied integers": lambda x: np.rint(3 * x).astype(int),
    "sorted": np.sort,
}


def _generate_pair(n, m=None):
    return rng.normal(size=n), rng.normal(0.1, 1.2, size=m or n)


def _generate_measure_cases(label, x, y, wasserstein=1, ks=1):
    yield SpeedComparison(
        f"wasserstein, {label}",
        partial(howfar.wasserstein, x, y),
        {"SciPy": partial(stats.wasserstein_distance, x, y)},
        wasserstein,
    )
    yield SpeedComparison(
        f"ks, {label}", partial(howfar.ks, x, y), {"SciPy": partial(stats.ks_2samp, x, y)}, ks
    )
    yield SpeedComparison(
        f"energy, {label}", partial(howfar.energy, x, y), {"SciPy": partial(stats.energy_distance, x, y)}
    )


def _generate_size_cases():
    yield from _generate_measure_cases("5 against 5", *_generate_pair(5))
    yield from _generate_measure_cases("100 against 100", *_generate_pair(100), wasserstein=2, ks=10)
    yield from _generate_measure_cases("30 against 1e6", *_generate_pair(30, 10**6))
    x, y = _generate_pair(10**6)
    yield from _generate_measure_cases("1e6 against 1e6", x, y, wasserstein=15, ks=5)
    for order, metric in [(1, "euclidean"), (2, "sqeuclidean"), (3, "minkowski")]:
        peers = {"POT": partial(ot.emd2_1d, x, y, metric=metric, p=order)}
        yield SpeedComparison(
            f"wasserstein of order {order}, 1e6 against 1e6",
            partial(howfar.wasserstein, x, y, order),
            peers,
            3,
        )
    x, y = _generate_pair(10**7)
    peers = {"SciPy": partial(stats.ks_2samp, x, y)}
    yield SpeedComparison("ks, 1e7 against 1e7", partial(howfar.ks, x, y), peers, 5)


def _generate_weighted_cases(n):
    (x, y), (a, b) = _generate_pair(n), rng.dirichlet(np.ones(n), 2)
    yield SpeedComparison(
        f"wasserstein, weighted, {n:,}",
        lambda: howfar.wasserstein(Samples(x, a), Samples(y, b)),
        {"SciPy": partial(stats.wasserstein_distance, x, y, a, b), "POT": partial(ot.emd2_1d, x, y, a, b)},
    )
    bins = np.arange(n)
    yield SpeedComparison(
        f"wasserstein, histograms of {n:,} bins",
        lambda: howfar.wasserstein(Categorical(a, support=bins), Categorical(b, support=bins)),
        {"SciPy": partial(stats.wasserstein_distance, bins, bins, a, b)},
    )


def _generate_batch_cases():
    x, y = rng.normal(size=(2, 200, 2_000))
    peers = {"POT": partial(ot.wasserstein_1d, x, y)}
    yield SpeedComparison(
        "wasserstein, 2,000 columns of 200", partial(howfar.wasserstein, x, y, axis=0), peers
    )


def _generate_test_cases():
    for n, m, decimals in [
        (100, 100, 9),
        (100, 130, 0),
        (5_000, 3_000, 9),
        (10**6, 10**6, 9),
        (10**6, 10**5, 1),
    ]:
        x, y = rng.normal(size=n).round(decimals), rng.normal(size=m).round(decimals)
        peers = {"SciPy": partial(stats.ks_2samp, x, y)}
        yield SpeedComparison(
            f"ks_test, {n:,} against {m:,}, {decimals} decimals", partial(howfar.ks_test, x, y), peers
        )
    for n in (100, 100_000):
        for distribution in (stats.norm(), stats.poisson(4), stats.geom(0.1), stats.zipf(2.5)):
            x = distribution.rvs(n, random_state=rng)
            peers = {"SciPy": partial(stats.kstest, x, distribution.cdf)}
            yield SpeedComparison(
                f"ks_test, {n:,} against {distribution.dist.name}",
                partial(howfar.ks_test, x, distribution),
                peers,
            )


def _generate_loss_cases(n):
    x, y = (torch.tensor(values, dtype=torch.float32, requires_grad=True) for values in _generate_pair(n))
    yield SpeedComparison(
        f"wasserstein with its gradient, torch, {n:,}",
        lambda: howfar.wasserstein(x, y).backward(),
        {"POT": lambda: ot.wasserstein_1d(x, y).backward()},
    )


def generate_cases():
    yield from _generate_size_cases()
    for n in (100, 100_000):
        for label, convert in INTERFACES.items():
            yield from _generate_measure_cases(f"{label}, {n:,}", *map(convert, _generate_pair(n)))
        yield from _generate_weighted_cases(n)
        yield from _generate_loss_cases(n)
    yield from _generate_batch_cases()
    yield from _generate_test_cases()
