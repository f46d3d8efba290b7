"""Tables of independent, identically distributed batches, on which every alarm is false."""

import numpy as np
import polars as pl


def _create_labels(codes):
    return "label " + pl.Series(codes).cast(pl.String)


def _insert_nulls(values, rates, rng):
    return np.where(rng.random(len(values)) < rates, np.nan, values)


def _create_mixed_columns(batches, rng):
    size = len(batches)
    return {
        "normal": rng.normal(size=size),
        "lognormal": rng.lognormal(0, 2, size),
        "count": rng.poisson(2, size),
        "label": _create_labels(rng.zipf(1.7, size).clip(max=60)),
    }


def _create_heavy_tails(batches, rng):
    size, levels = len(batches), rng.standard_t(4, batches.max() + 1)[batches]
    return {
        "cauchy": rng.standard_cauchy(size),
        "pareto": rng.pareto(0.8, size),
        "mostly zero": rng.lognormal(3, 2, size) * (rng.random(size) < 0.02),
        "varying level": rng.normal(levels),
    }


def _create_rare_events(batches, rng):
    """Labels and nulls that occur from once in a hundred batches to ten times in each."""
    size = len(batches)
    rates = np.geomspace(0.01, 10, 8) * (batches.max() + 1) / size
    columns = {
        f"nullable {index}": _insert_nulls(rng.normal(size=size), rate, rng)
        for index, rate in enumerate(rates)
    }
    for index, rate in enumerate(rates):
        codes = np.where(rng.random(size) < rate, rng.integers(3, 10_000, size), rng.integers(0, 3, size))
        columns[f"label {index}"] = _create_labels(codes)
    return columns | {"long tail": _create_labels(rng.zipf(1.3, size) % 5000)}


def _create_many_columns(batches, rng):
    """Each column has its own level and null rate in each batch."""
    shape = 100, batches.max() + 1
    levels, rates = rng.normal(0, 0.3, shape), rng.beta(2, 100, shape)
    return {
        f"x{index}": _insert_nulls(
            rng.gamma(1 + index % 5, np.exp(levels[index, batches])), rates[index, batches], rng
        )
        for index in range(len(levels))
    }


# Each simulation: a function for the columns, the median row count, and the deviation of its logarithm.
SIMULATIONS = {
    "sampling error only": (_create_mixed_columns, 500, 0.05),
    "heavy tails": (_create_heavy_tails, 500, 0.05),
    "rare labels and nulls": (_create_rare_events, 500, 0.05),
    "rare labels and nulls in 40 rows": (_create_rare_events, 40, 0.1),
    "10 rows": (_create_mixed_columns, 10, 0.3),
    "uneven sizes": (_create_mixed_columns, 100, 1.2),
    "100 columns": (_create_many_columns, 200, 0.05),
}


def create_simulated_table(name, batch_count, rng):
    """Return a table whose batches are the values of its column `batch`."""
    create_columns, row_count, deviation = SIMULATIONS[name]
    row_counts = np.ceil(row_count * rng.lognormal(0, deviation, batch_count)).astype(int)
    batches = np.arange(batch_count).repeat(row_counts)
    return pl.DataFrame({"batch": batches, **create_columns(batches, rng)})
