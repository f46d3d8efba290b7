import functools
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from howfar.tables.accumulators.passes import run_accumulators
from howfar.tables.accumulators.sampling import HashHistogram, sample_rows


def draw_sample(table, max_row_count, seed=0, chunk_size=10**6):
    def reduce_chunks(summarize, merge, columns):
        return [functools.reduce(merge, (summarize(0, rows) for rows in table.iter_slices(chunk_size)))]

    samples = SimpleNamespace(row_counts=(table.height,), is_in_memory=False, reduce_chunks=reduce_chunks)
    histogram = HashHistogram.from_samples(samples, table.columns)
    [sizes] = run_accumulators(samples, [histogram])
    return sample_rows(samples, histogram, sizes, max_row_count, seed)[0]


def test_sample_rows_depends_on_seed_but_not_on_row_order_or_chunks():
    table = pl.DataFrame({"x": np.arange(5000) % 3000, "name": ["a rather long label", "b"] * 2500})
    assert draw_sample(table, 500).equals(
        draw_sample(table.reverse()[["name", "x"]], 500, chunk_size=333)[["x", "name"]]
    )
    assert not draw_sample(table, 500).equals(draw_sample(table, 500, seed=1))


def test_sample_rows_returns_all_rows_of_small_table():
    table = pl.DataFrame({"x": [1, 1, 1, 2, None, 3]})
    assert draw_sample(table, 500).sort("x").equals(table.sort("x"))


def test_sample_rows_draws_repeated_row_in_proportion():
    table = pl.DataFrame({"x": np.maximum(np.arange(20_000), 6000)})
    drawn = draw_sample(table, 2000, chunk_size=1500)["x"]
    assert (drawn == 6000).mean() == pytest.approx(0.3, abs=0.03)
    assert drawn.filter(drawn > 6000).is_unique().all()
