"""Tables for the benchmarks of `compare`."""

import numpy as np
import polars as pl


def create_mixed_table(row_count: int, column_count: int, seed: int, shift: float = 0.0) -> pl.DataFrame:
    """Cycle through measurements, prices, counts, categories and full-precision floats."""
    rng = np.random.default_rng(seed)
    labels = pl.Series([f"level {index}" for index in range(30)])
    generators = [
        lambda: rng.normal(shift, 1, row_count).round(6),
        lambda: rng.lognormal(3, 1, row_count).round(2),
        lambda: rng.poisson(20, row_count),
        lambda: labels.gather(rng.integers(0, len(labels), row_count)),
        lambda: rng.normal(size=row_count),
    ]
    return pl.DataFrame({f"c{index}": generators[index % len(generators)]() for index in range(column_count)})
