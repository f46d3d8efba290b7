import functools
import os
import signal

import numpy as np
import polars as pl
import pytest
from scipy import stats

import howfar
from howfar.tables.accumulators import factory
from howfar.tables.sources import table
from tests.tables.column_cases import compare_single_column


def generate_orders(row_count, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    words = np.char.add("w", rng.zipf(1.4, (row_count, 5)).astype(str))
    return pl.DataFrame(
        {
            "id": np.arange(row_count) + seed * row_count,
            "price": pl.Series(rng.lognormal(shift, 1, row_count)).scatter(range(0, row_count, 9), None),
            "items": rng.poisson(3, row_count),
            "shop": np.char.add("shop number ", (rng.zipf(1.3, row_count) % 500).astype(str)),
            "when": np.datetime64("2024-01-01", "us") + rng.integers(0, 10**13, row_count),
            "note": [" ".join(row) for row in words],
        }
    )


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for seed, path in enumerate(paths):
        generate_orders(3000, seed, 0.4 * seed).write_parquet(path, row_group_size=700)
    return paths


@pytest.fixture
def low_memory_limits(monkeypatch):
    """Lowers the limits, so that a few thousand values are bucketed."""
    monkeypatch.setattr(factory, "MAX_EXACT_ROW_COUNT", 0)
    monkeypatch.setattr(factory, "_TOTAL_BUCKET_COUNT", 2048)
    monkeypatch.setattr(factory, "_MIN_BUCKET_COUNT", 1024)
    monkeypatch.setattr(factory, "_MAX_TOTAL_CATEGORY_COUNT", 1000)


def compare_streamed(monkeypatch, *tables, **options):
    with monkeypatch.context() as patch:
        patch.setattr(table, "MAX_MEMORY_BYTES", 0)
        patch.setattr(table, "CHUNK_BYTES", 30_000)
        return howfar.compare(*tables, **options).to_dict()


@pytest.mark.parametrize("rounded", [False, True])
def test_streamed_report_equals_in_memory_report(files, monkeypatch, request, rounded):
    if rounded:
        request.getfixturevalue("low_memory_limits")
    assert compare_streamed(monkeypatch, *files) == howfar.compare(*files).to_dict()


def test_streamed_group_report_equals_in_memory_report(files, monkeypatch):
    options = {"by": "when:month", "joint": False}
    assert compare_streamed(monkeypatch, files[0], **options) == howfar.compare(files[0], **options).to_dict()


SHAPES = {
    "normal": lambda z: z,
    "heavy tails": lambda z: np.sinh(4 * z),
    "a narrow cluster beside wide outliers": lambda z: np.where(abs(z) > 1.5, z**31, 1 + z * 1e-9),
    "large integers": lambda z: (2**60 + z * 1e12).astype(int),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_bucketed_statistics_are_within_stated_error_bounds(shape, request):
    a, b = SHAPES[shape](np.random.default_rng(0).normal([[0], [0.2]], 1, (2, 30_000)))
    exact = compare_single_column(a, b)
    request.getfixturevalue("low_memory_limits")
    rounded = compare_single_column(a, b)
    assert abs(rounded.ks - stats.ks_2samp(a, b).statistic) <= rounded.error["ks"] < 0.07
    assert abs(rounded.wasserstein - exact.wasserstein) <= rounded.error["wasserstein"]
    assert rounded.hellinger == pytest.approx(exact.hellinger, abs=0.005)


def test_frequent_category_is_found_beyond_category_limit(low_memory_limits):
    a, b = np.char.add("user ", np.random.default_rng(0).integers(0, 50_000, (2, 30_000)).astype(str))
    assert not compare_single_column(a, b, types={"x": "category"}).different
    b[:300] = "robot"
    column = compare_single_column(a, b, types={"x": "category"})
    assert column.different and column.levels["robot"] == [0, 0.01]


def test_dask_report_equals_streamed_report_after_worker_is_killed(
    files, monkeypatch, low_memory_limits, tmp_path
):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    load_log = tmp_path / "loads"

    def load_partition(path, start):
        with load_log.open("a") as log:
            log.write(".")
            # The eleventh load is after type inference, in the pass that summarizes the columns.
            should_exit = log.tell() == 11
        if should_exit:
            os.kill(os.getpid(), signal.SIGKILL)
        return pl.read_parquet(path).slice(start, 1000).to_pandas()

    meta = generate_orders(9, 0).to_pandas()[:0]
    frames = [
        dd.from_map(functools.partial(load_partition, path), range(0, 3000, 1000), meta=meta)
        for path in files
    ]
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, local_directory=tmp_path
    )
    with cluster, Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        actual = howfar.compare(*frames).to_dict()
        assert workers - set(client.run(os.getpid, on_error="ignore").values())
    without_names = {"a": None, "b": None}
    assert actual | without_names == compare_streamed(monkeypatch, *files) | without_names
