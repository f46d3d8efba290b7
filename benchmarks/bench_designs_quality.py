"""`compare` on dependent and weighted rows, with no design declared: type I error, power and coverage."""

import functools

import numpy as np
from scipy import stats

import howfar
from benchmarks import design_cases
from benchmarks.harness import Measurement

RUN_COUNT = 200
_SHIFT = 5

SIMULATED_CASES = {
    **{
        f"{count:,} customers": functools.partial(design_cases.generate_customers, unit_count=count)
        for count in (20, 200, 2000)
    },
    **{
        f"AR(1) at {correlation}": functools.partial(design_cases.generate_stretches, correlation=correlation)
        for correlation in (0, 0.5, 0.95)
    },
    "selection bias with weights": functools.partial(design_cases.generate_biased_sample, bias=0.7),
}
REAL_CASES = {
    "Tate by artist": (design_cases.load_artworks, ["artist"]),
    # Flights without an aircraft were all canceled, so the table that received them would truly differ.
    "flights by aircraft": (lambda: design_cases.load_flights(1).drop_nulls("tailnum"), ["tailnum"]),
    "flights by day": (lambda: design_cases.load_flights(1), ["month", "day"]),
}


def _create_rate_measurement(name, outcomes):
    """The bound allows for the sampling error of a rate of 5%."""
    bound = stats.binom.ppf(0.99, len(outcomes), 0.05) / len(outcomes)
    return Measurement(name, np.mean(outcomes), f"of {len(outcomes):,}", at_most=bound)


def measure_false_alarms(name, run_count=RUN_COUNT):
    rng, alarms, misses = np.random.default_rng(0), [], []
    for _ in range(run_count):
        if name in REAL_CASES:
            load_table, names = REAL_CASES[name]
            a, b, options = design_cases.split_by_unit(rng, load_table(), *names)
        else:
            a, b, options = SIMULATED_CASES[name](rng)[0]
        report = howfar.compare(a, b, **options)
        alarms.append(report.different)
        misses += [column.low > 0 for column in report.columns]
    yield _create_rate_measurement(f"type I error rate, {name}", alarms)
    yield _create_rate_measurement(f"intervals that exclude a distance of 0, {name}", misses)


def measure_power(name, run_count=RUN_COUNT):
    """A constant column stands in for the test of whole rows in Holm's correction, at far less cost."""
    rng, hits, misses = np.random.default_rng(1), [], []
    for _ in range(run_count):
        (a, b, options), shift = SIMULATED_CASES[name](rng, shift=_SHIFT)
        column = howfar.compare(
            a.with_columns(constant=0), b.with_columns(constant=0), joint=False, **options
        )["x0"]
        hits.append(column.different)
        misses.append(not column.low <= np.sqrt(-np.expm1(-(shift**2) / 8)) <= column.high)
    yield Measurement(
        f"power at {_SHIFT} standard errors, {name}", np.mean(hits), f"of {run_count}", at_least=0.85
    )
    yield _create_rate_measurement(f"intervals that miss the true distance, {name}", misses)


def generate_cases():
    for name in (*SIMULATED_CASES, *REAL_CASES):
        yield from measure_false_alarms(name)
    for name in SIMULATED_CASES:
        yield from measure_power(name)
