"""Speed and memory of energy and MMD of point clouds, and of the two-sample tests."""

import subprocess
import sys
from functools import partial

import dcor
import numpy as np
import pandas as pd
import polars as pl
import torch
from geomloss import SamplesLoss
from hyppo.ksample import MMD
from scipy.spatial.distance import cdist, pdist

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time

_SUBPROCESS_SCRIPT = """
import time, numpy as np, howfar
x, y = np.random.default_rng(0).normal(size=(2, {row_count}, {column_count}))
howfar.{test}(x[:500], y[:500])
start = time.perf_counter()
howfar.{test}(x, y)
seconds = time.perf_counter() - start
# ru_maxrss would start from the parent's peak.
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, int(peak) / 1e3)
"""


def _draw_point_clouds(row_count, column_count):
    return np.random.default_rng(0).normal(size=(2, row_count, column_count))


def _compute_scipy_energy(x, y):
    return np.sqrt(
        2 * cdist(x, y).mean() - 2 * pdist(x).sum() / len(x) ** 2 - 2 * pdist(y).sum() / len(y) ** 2
    )


def _compute_scipy_mmd(x, y):
    blocks = pdist(x), pdist(y), cdist(x, y).ravel()
    sigma = np.median(np.concatenate(blocks))
    xx, yy, xy = (np.expm1(-0.5 * (block / sigma) ** 2).sum() for block in blocks)
    return np.sqrt(2 * xx / len(x) ** 2 + 2 * yy / len(y) ** 2 - 2 * xy / len(x) / len(y))


def _run_numpy_mmd_test(x, y, permutations=999):
    pooled = np.vstack([x, y])
    kernel = np.exp(-0.5 * (cdist(pooled, pooled) / np.median(pdist(pooled))) ** 2)
    signs = np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)])
    contrasts = np.vstack(
        [signs, np.random.default_rng(0).permuted(np.tile(signs, (permutations, 1)), axis=1)]
    )
    statistics = np.einsum("ij,ij->i", contrasts @ kernel, contrasts)
    return np.mean(statistics >= statistics[0])


def _compute_torch_energy(x, y):
    return (2 * torch.cdist(x, y).mean() - torch.cdist(x, x).mean() - torch.cdist(y, y).mean()).sqrt()


def _compute_torch_mmd(x, y, bandwidth):
    xx, yy, xy = (
        torch.exp(-0.5 * (torch.cdist(*pair) / bandwidth) ** 2) for pair in ((x, x), (y, y), (x, y))
    )
    return (xx.mean() + yy.mean() - 2 * xy.mean()).sqrt()


def _create_backward_pass(loss, x, y, **options):
    return lambda: torch.autograd.grad(loss(x, y, **options), x)


def _compute_hyppo_mmd(x, y):
    return MMD(bias=True).statistic(x, y)


def _compare_measures():
    inputs = {f"{n} x {d}": _draw_point_clouds(n, d) for n, d in ((20, 3), (200, 3), (2000, 10), (2000, 200))}
    for name, (x, y) in inputs.items():
        peers = {"dcor": partial(dcor.energy_distance, x, y)}
        references = {"cdist": partial(_compute_scipy_energy, x, y)}
        yield SpeedComparison(f"energy, {name}", partial(howfar.energy, x, y), peers, references=references)
        peers, references = (
            {"hyppo": partial(_compute_hyppo_mmd, x, y)},
            {"cdist": partial(_compute_scipy_mmd, x, y)},
        )
        yield SpeedComparison(f"mmd, {name}", partial(howfar.mmd, x, y), peers, references=references)
    for name, convert in {"lists": np.ndarray.tolist, "float32": np.float32, "pandas": pd.DataFrame}.items():
        x, y = map(convert, _draw_point_clouds(500, 5))
        yield SpeedComparison(
            f"energy, 500 x 5, {name}",
            partial(howfar.energy, x, y),
            {"dcor": lambda x=x, y=y: dcor.energy_distance(np.asarray(x), np.asarray(y))},
            references={"cdist": partial(_compute_scipy_energy, x, y)},
        )


def _compare_losses():
    for row_count, column_count in ((128, 8), (1000, 10), (1000, 128)):
        x, y = (torch.tensor(z, dtype=torch.float32) for z in _draw_point_clouds(row_count, column_count))
        x.requires_grad_()
        bandwidth = column_count**0.5
        for loss, formula, peer_name, options in [
            (howfar.energy, _compute_torch_energy, "energy", {}),
            (howfar.mmd, _compute_torch_mmd, "gaussian", {"bandwidth": bandwidth}),
        ]:
            peer = SamplesLoss(peer_name, blur=bandwidth, backend="tensorized")
            yield SpeedComparison(
                f"{loss.__name__} forward and backward, {row_count} x {column_count}",
                _create_backward_pass(loss, x, y, **options),
                {"GeomLoss": _create_backward_pass(peer, x, y)},
                references={"torch.cdist": _create_backward_pass(formula, x, y, **options)},
            )


def _compare_tests():
    for row_count, column_count, target in ((20, 2, 1), (1000, 10, 100)):
        x, y = _draw_point_clouds(row_count, column_count)
        peer = partial(dcor.homogeneity.energy_test, x, y, num_resamples=999)
        yield SpeedComparison(
            f"energy_test, {row_count} x {column_count}",
            partial(howfar.energy_test, x, y),
            {"dcor": peer},
            target,
        )
        peer = partial(_run_numpy_mmd_test, x, y)
        yield SpeedComparison(
            f"mmd_test, {row_count} x {column_count}",
            partial(howfar.mmd_test, x, y),
            {},
            1,
            {"NumPy product": 1},
            {"NumPy product": peer},
        )
    for name, convert in {"arrays": np.asarray, "pandas": pd.DataFrame, "Polars": pl.DataFrame}.items():
        seconds = measure_best_time(
            partial(howfar.two_sample_test, *map(convert, _draw_point_clouds(250, 20)))
        )
        yield Measurement(f"two_sample_test, 250 x 20, {name}", seconds, "s", at_most=0.2)


def _measure_large_inputs():
    for test, limit in (("two_sample_test", 30), ("energy_test", None)):
        script = _SUBPROCESS_SCRIPT.format(test=test, row_count=100_000, column_count=20)
        seconds, megabytes = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
        yield Measurement(f"{test}, 100,000 x 20", seconds, "s", at_most=limit)
        yield Measurement(f"{test}, 100,000 x 20, peak memory", megabytes, "MB", at_most=2000)


def generate_cases():
    yield from _compare_measures()
    yield from _compare_losses()
    yield from _compare_tests()
    yield from _measure_large_inputs()
