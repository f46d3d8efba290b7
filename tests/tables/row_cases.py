"""Pairs of tables with a known difference in their joint distribution, for tests and benchmarks."""

import numpy as np
import polars as pl

from howfar.tables.comparison.multivariate.binned_features import PooledRows
from howfar.tables.schema.plans import ColumnSchema


def pool_rows(a, b, **types):
    """Pool two frames without type inference: strings are categories unless `types` says otherwise."""
    columns = [
        ColumnSchema(name, types.get(name, "category" if dtype == pl.String else "number"), dtype)
        for name, dtype in a.schema.items()
    ]
    return PooledRows(a, b, columns)


def generate_noise_table(rng, row_count, column_count):
    """Independent columns, every fifth of them a category."""
    return pl.DataFrame(
        {
            f"c{index}": rng.choice(list("pqrs"), row_count) if index % 5 == 4 else rng.normal(size=row_count)
            for index in range(column_count)
        }
    )


def generate_correlated_table(rng, row_count, correlation, noise_column_count=0):
    """Standard normal x and y."""
    x, residual = rng.normal(size=(2, row_count))
    y = correlation * x + np.sqrt(1 - correlation**2) * residual
    return pl.DataFrame(
        {"x": x, **generate_noise_table(rng, row_count, noise_column_count).to_dict(), "y": y}
    )


def generate_dependent_table(rng, row_count, means, noise_column_count=0):
    """Each plan has its own mean spend. Reordering `means` changes neither marginal."""
    plan = rng.integers(len(means), size=row_count)
    spend = np.take(means, plan) + rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "plan": [f"plan{code}" for code in plan],
            **generate_noise_table(rng, row_count, noise_column_count).to_dict(),
            "spend": spend,
        }
    )


def generate_segment_table(rng, row_count, proportion, noise_column_count=3):
    """Rows with region W and age from 40 to 50 make up `proportion`, which is at least 2%."""
    region, age = rng.choice(list("NESWC"), row_count), rng.uniform(0, 100, row_count)
    in_segment = rng.random(row_count) < (proportion - 0.02) / 0.98
    region[in_segment], age[in_segment] = "W", rng.uniform(40, 50, in_segment.sum())
    return pl.DataFrame(
        {"region": region, **generate_noise_table(rng, row_count, noise_column_count).to_dict(), "age": age}
    )


def split_randomly(rng, table, size_a, size_b):
    indices = rng.choice(table.height, size_a + size_b, replace=False)
    return table[indices[:size_a]], table[indices[size_a:]]
