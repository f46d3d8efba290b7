"""The per-column tests of `compare`: type I error rate, power against the KS test, bias and coverage."""

import math
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import howfar
from benchmarks.harness import Measurement
from howfar.inference.contingency.counts import NO_BINS
from howfar.tables.accumulators.keys import KeyAccumulator
from howfar.tables.accumulators.sorted_values import SortedValues
from howfar.tables.accumulators.summaries import CategorySummary, OrderedSummary
from howfar.tables.column_types.key_duplicates import summarize_duplicates

_FLIGHTS_PATH = Path(__file__).parents[1] / "examples" / "data" / "flights_jan.csv.gz"
_SPLIT = [0], [1]
_SIZES = (30, 30), (2000, 50), (1000, 1000)
_DISTRIBUTIONS = {
    "normal": stats.norm,
    "Laplace": stats.laplace,
    "Cauchy": stats.cauchy,
    "exponential": stats.expon,
}


def _summarize_numbers(a, b):
    """Build the summary that `compare` builds, directly, since there are many runs."""
    return OrderedSummary((SortedValues(np.sort(a)), SortedValues(np.sort(b))))


def _summarize_categories(a, b):
    counts = np.array([np.bincount(codes, minlength=3000) for codes in (a, b)], dtype=float)
    counts = counts.compress(counts.any(axis=0), axis=1)
    return CategorySummary(pl.Series(), counts, counts.sum(axis=1))


def _summarize_keys(a, b):
    keys = [KeyAccumulator(len(own), 1).summarize_values(pl.Series(own)) for own in (a, b)]
    return summarize_duplicates(keys, np.array([len(a), len(b)], dtype=float))


def _report_rejection_rate(name, p_values, alpha):
    """The bound allows for the sampling error of the rate."""
    run_count = len(p_values)
    rate, bound = (
        np.mean(np.less_equal(p_values, alpha)),
        stats.binom.ppf(0.995, run_count, alpha) / run_count,
    )
    return Measurement(f"type I error rate at {alpha:g}, {name}", rate, f"of {run_count:,}", at_most=bound)


def _measure_type_one_error(rng, run_count=8000):
    null_cases = {
        "continuous": (_summarize_numbers, rng.standard_cauchy),
        "ties": (_summarize_numbers, lambda size: rng.poisson(2, size)),
        "eight categories": (_summarize_categories, lambda size: rng.geometric(0.4, size) % 8),
        "3,000 rare categories": (_summarize_categories, lambda size: (3000 ** rng.random(size)).astype(int)),
        "repeating keys": (_summarize_keys, lambda size: (3000 ** rng.random(size)).astype(int)),
    }
    all_p_values = []
    for name, (summarize, generate) in null_cases.items():
        for size_a, size_b in _SIZES:
            summaries = (summarize(generate(size_a), generate(size_b)) for _ in range(run_count))
            p_values = [summary.compute_p_value(_SPLIT) or 1 for summary in summaries]
            all_p_values += p_values
            yield _report_rejection_rate(f"{name}, {size_a} v {size_b}", p_values, 0.05)
    for alpha in 1e-3, 2.5e-5:
        yield _report_rejection_rate("all of the above", all_p_values, alpha)


def _measure_flight_splits(rng):
    flights = pl.read_csv(_FLIGHTS_PATH, null_values="NA", infer_schema_length=None)
    for size_a, size_b, run_count, joint in (
        (30, 30, 150, True),
        (2000, 50, 100, True),
        (13_502, 13_502, 60, False),
    ):
        orders = (rng.permutation(flights.height) for _ in range(run_count))
        reports = (
            howfar.compare(flights[one[:size_a]], flights[one[-size_b:]], joint=joint) for one in orders
        )
        name = f"verdicts on splits of the flights, {size_a} v {size_b}{', with whole rows' * joint}"
        yield _report_rejection_rate(name, [report.p_value for report in reports], 0.05)


def _measure_power(rng, run_count=1500):
    for name, distribution in _DISTRIBUTIONS.items():
        for size_a, size_b in _SIZES:
            a, b = (distribution.rvs(size=(run_count, size), random_state=rng) for size in (size_a, size_b))
            b += 2 * math.sqrt(1 / size_a + 1 / size_b) * (distribution.ppf(0.7) - distribution.ppf(0.3))
            p_values = [summary.compute_p_value(_SPLIT) for summary in map(_summarize_numbers, a, b)]
            is_rejected, is_rejected_by_ks = np.less_equal(
                [p_values, stats.ks_2samp(a, b, axis=1).pvalue], 0.05
            )
            margin = 2 * math.sqrt(np.sum(is_rejected != is_rejected_by_ks)) / run_count
            label = f"shifts found, {name}, {size_a} v {size_b} (KS: {is_rejected_by_ks.mean():.3f})"
            yield Measurement(label, is_rejected.mean(), at_least=round(is_rejected_by_ks.mean() - margin, 3))


def _measure_coverage(rng, run_count=1000):
    for shift in 0, 0.3, 1, 3:
        expected = math.sqrt(-math.expm1(-(shift**2) / 8))
        for size_a, size_b in _SIZES:
            samples = ((rng.normal(size=size_a), rng.normal(shift, 1, size_b)) for _ in range(run_count))
            estimates = [_summarize_numbers(*pair).compute_distance(_SPLIT, NO_BINS)[:3] for pair in samples]
            value, low, high = np.array(estimates).T
            name = f"shift of {shift} sd, {size_a} v {size_b}"
            yield Measurement(f"mean distance, {name} (true: {expected:.3f})", value.mean())
            yield Measurement(
                f"coverage, {name}", np.mean((low <= expected) & (expected <= high)), at_least=0.93
            )


def generate_cases():
    benchmarks = [_measure_type_one_error, _measure_flight_splits, _measure_power, _measure_coverage]
    for seed, measure in enumerate(benchmarks):
        yield from measure(np.random.default_rng(seed))
