import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.monitoring import row_stacks
from howfar.tables.monitoring.reading import BatchReader
from howfar.tables.monitoring.stacks import QuantileStack
from howfar.tables.profiles.building import ColumnSelection
from howfar.tables.profiles.quantile_sketch import QuantileSketch
from howfar.tables.sources.options import ReadOptions
from tests.tables.monitoring.batches import create_batch, create_broken_batch


def create_irregular_table(row_counts):
    """Every kind of column, in shuffled rows. Batch 1 is null, and batch 2 unparsable, where possible."""
    rng, batches = np.random.default_rng(0), np.arange(len(row_counts)).repeat(row_counts)
    size = len(batches)
    table = pl.DataFrame(
        {
            "float": np.where(rng.random(size) < 0.02, np.inf, rng.normal(size=size)),
            "close floats": 1 + 1e-9 * rng.integers(0, 4, size) + rng.integers(0, 3, size) / 7,
            "integer": rng.zipf(1.2, size) % 900 - 300,
            "mostly zero": rng.normal(size=size) * (rng.random(size) < 0.1),
            "shop_id": rng.integers(0, 40, size),
            "when": np.datetime64("2024-01-31", "ms") + ((batches + rng.random(size)) * 864e5).astype(int),
            "month": np.minimum(batches, 1) + 1,
            "flag": rng.random(size) < 0.1,
            "label": [f"a{one}@b.org" if one == 2 else f"a-{one}" for one in rng.zipf(1.2, size) % 700],
            "key": [f"{row:016x}" for row in rng.integers(0, 20 * size, size)],
            "note": [f"the word w{one} is here" for one in rng.zipf(1.5, size)],
            "dirty": np.where((batches == 2) | (rng.random(size) < 0.01), "n.c.", rng.integers(0, 9, size)),
        }
    )
    table = table.with_columns(pl.when(pl.Series((batches != 1) & (rng.random(size) > 0.03))).then(pl.all()))
    return pl.concat([table.with_columns(batch=batches)[rows] for rows in (rng.permutation(size), slice(20))])


@pytest.mark.parametrize("row_counts", [(900, 3, 1, 1, 300, 1000), (5000, 2)])
def test_metrics_from_rows_equal_metrics_from_profiles(row_counts, monkeypatch):
    monkeypatch.setattr(row_stacks, "_BLOCK_ROW_COUNT", 903)
    table, results = create_irregular_table(row_counts), []
    selection = ColumnSelection(None, [], {"label": "category", "key": "id", "note": "text"})
    for is_stored in False, True:
        inputs = BatchReader(ReadOptions(), selection, is_stored).read_groups(table, "batch")
        assert [one.profile is not None for one in inputs] == [is_stored] * len(row_counts)
        results.append(
            [
                (name, metrics.schema, rest, dict(zip(metrics.keys, metrics.numbers.T.tolist(), strict=True)))
                for name, _, (metrics, *rest), _ in inputs
            ]
        )
    assert results[0] == results[1]


def test_stacked_quantiles_equal_order_statistics():
    rng, probabilities = np.random.default_rng(0), np.linspace(0, 1, 21)
    samples = [rng.poisson(30, size) for size in (1, 2, 500, 41)]
    stack = QuantileStack.from_sketches(np.arange(4), list(map(QuantileSketch.from_values, samples)))
    expected = [np.quantile(sample, probabilities, method="nearest") for sample in samples]
    np.testing.assert_array_equal(stack.locate_quantiles(probabilities)[0], expected)


def test_replay_gives_same_verdicts_as_one_run_per_batch(tmp_path):
    days = [(create_broken_batch if day == 19 else create_batch)(day) for day in range(23)]
    expected = howfar.monitor_batches(pl.concat(days), by="sold_at:day")
    howfar.monitor_batches(pl.concat(days[:18]), by="sold_at:day", history=tmp_path)
    for day, batch in zip(days[18:], expected.batches[18:], strict=True):
        report = howfar.monitor_batches(day, history=tmp_path, name=batch.name)
    assert report.batches == expected.batches
    assert [batch.alarm for batch in report.batches[18:]] == [False, True, False, False, False]
