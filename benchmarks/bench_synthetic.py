"""`compare(..., holdout=)` on flights: its power, type I error and memory, and its time against SDMetrics."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

import howfar
from benchmarks.bench_embeddings import measure_peak_megabytes
from benchmarks.bench_frames import create_mixed_table
from benchmarks.harness import Measurement, SpeedComparison

_FLIGHTS = Path(__file__).parents[1] / "examples/data/flights_jan.csv.gz"
_RUN_COUNT = 40


def sample_copula(table, rng):
    """Draw from a Gaussian copula with the empirical margins of `table`, which is an honest generator."""
    ranks = table.select(pl.all().rank("random", seed=int(rng.integers(2**31)))).to_numpy()
    correlation = np.corrcoef(ndtri(ranks / (table.height + 1)).T)
    levels = ndtr(rng.multivariate_normal(np.zeros(table.width), correlation, table.height))
    return pl.DataFrame(
        [column.sort()[(own * table.height).astype(int)] for column, own in zip(table, levels.T, strict=True)]
    )


def perturb_rows(table, rng):
    """Add noise of 2% of a standard deviation to every number."""
    return pl.DataFrame(
        [
            (column + rng.normal(0, 0.02 * column.std(), len(column))).round().cast(column.dtype)
            if column.dtype.is_numeric()
            else column
            for column in table
        ]
    )


def generate_quality_cases(row_count, holdout_count):
    flights, rng = pl.read_csv(_FLIGHTS, null_values="NA").drop_nulls(), np.random.default_rng(0)
    results = {"unseen real rows": [], "Gaussian copula": [], "copula with 10% perturbed copies": []}
    for run in range(_RUN_COUNT):
        rows = flights.sample(2 * row_count + holdout_count, shuffle=True, seed=run)
        a, unseen, holdout = rows.iter_slices(row_count)
        copula, count = sample_copula(a, rng), row_count // 10
        leaky = pl.concat([perturb_rows(a, rng)[:count], copula[count:]])
        for own, b in zip(results.values(), (unseen, copula, leaky), strict=True):
            own.append(howfar.compare(a, b, holdout=holdout, joint=False, independent=True).synthetic)
    for name, own in results.items():
        bounds = {"at_least": 0.9} if "copies" in name else {"at_most": 0.05}
        label = f"{name}, {row_count:,} rows, holdout {holdout_count:,}"
        yield Measurement(f"{label}: memorization", np.mean([one["memorized"] for one in own]), **bounds)
        yield Measurement("  mean copied_fraction", np.mean([one["copied_fraction"] for one in own]))


def run_sdmetrics(a, b, holdout):
    from sdmetrics.reports.single_table import QualityReport
    from sdmetrics.single_table import DCROverfittingProtection

    types = {
        name: {"sdtype": "numerical" if dtype.is_numeric() else "categorical"}
        for name, dtype in a.schema.items()
    }
    a, b, holdout = (table.to_pandas() for table in (a, b, holdout))
    QualityReport().generate(a, b, {"columns": types}, verbose=False)
    return DCROverfittingProtection.compute_breakdown(
        a, b, holdout, {"tables": {"t": {"columns": types}}}, "t"
    )


def generate_scale_cases():
    a, b, holdout = (create_mixed_table(20_000, 10, seed) for seed in range(3))
    peers = {"SDMetrics": lambda: run_sdmetrics(a, b, holdout)}
    yield SpeedComparison(
        "holdout=, 20,000 × 10", lambda: howfar.compare(a, b, holdout=holdout), peers, target=10
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{seed}.csv") for seed in range(3)]
        for seed, path in enumerate(paths):
            create_mixed_table(200_000, 20, seed).write_csv(path)
        peak = measure_peak_megabytes("howfar.compare(*sys.argv[1:3], holdout=sys.argv[3])", *paths)
    yield Measurement("holdout=, 200,000 × 20: peak", peak, "MB", at_most=2000)


def generate_cases():
    yield from generate_quality_cases(2000, 2000)
    yield from generate_quality_cases(2000, 500)
    yield from generate_scale_cases()
