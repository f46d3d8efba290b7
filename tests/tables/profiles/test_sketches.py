import functools
import itertools

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.profiles.alignment import _compute_taut_string
from howfar.tables.profiles.quantile_sketch import QuantileSketch
from howfar.tables.profiles.storage import serialize_profile
from howfar.tables.sources import table as source_table

SAMPLERS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "prices": lambda rng, size: rng.lognormal(3, 1, size).round(2),
    "counts": lambda rng, size: rng.zipf(1.3, size),
    "extreme": lambda rng, size: rng.integers(-(2**63), 2**63 - 1, size),
    "infinite": lambda rng, size: np.where(rng.random(size) < 0.1, -np.inf, 1e300 * rng.normal(size=size)),
}


def compute_rank_error(sketch, values):
    """Return the largest error of the estimated CDF, after checking that the bounds contain the true one."""
    points, counts = np.unique(values, return_counts=True)
    expected = np.column_stack([counts.cumsum() - counts, counts.cumsum()]).ravel()
    lower, estimate, upper = sketch.compute_ranks(points)
    assert (lower <= expected).all()
    assert (expected <= upper).all()
    return np.abs(estimate - expected).max() / len(values)


@pytest.mark.parametrize("name", SAMPLERS)
def test_profile_of_numbers_meets_size_and_rank_error_limits(name):
    values = SAMPLERS[name](np.random.default_rng(0), 100_000)
    profile = howfar.build_profile({"x": values})
    assert compute_rank_error(profile.columns[0].sketches["values"], values) <= 0.001
    assert len(serialize_profile(profile)[1][1]) <= 12_000


@pytest.mark.parametrize("name", ["prices"])
def test_merge_of_365_sketches_meets_rank_error_limit(name):
    rng = np.random.default_rng(0)
    parts = [SAMPLERS[name](rng, 600) * (1 + day // 100) for day in range(365)]
    sketches = [QuantileSketch.from_values(part).compact_sketch() for part in parts]
    merged = QuantileSketch.merge_sketches(sketches).compact_sketch()
    assert compute_rank_error(merged, np.concatenate(parts)) <= 0.002


def test_running_merge_keeps_valid_bounds():
    parts = [np.random.default_rng(seed).normal(seed / 10, 1, 3000) for seed in range(20)]
    merged = functools.reduce(howfar.merge_profiles, (howfar.build_profile({"x": part}) for part in parts))
    assert compute_rank_error(merged.columns[0].sketches["values"], np.concatenate(parts)) <= 0.002


def test_merge_profiles_gives_same_bytes_in_every_order():
    rng = np.random.default_rng(0)
    tables = [
        {
            "x": rng.normal(size=size),
            "y": rng.poisson(3, size),
            "label": [f"a {one}" for one in rng.zipf(1.3, size)],
        }
        for size in (50, 2000, 3000)
    ]
    profiles = [howfar.build_profile(table, types={"label": "category"}) for table in tables]
    results = {
        tuple(serialize_profile(howfar.merge_profiles(*order))) for order in itertools.permutations(profiles)
    }
    assert len(results) == 1


def test_merged_moments_equal_those_of_all_rows():
    rng = np.random.default_rng(0)
    parts = [pl.DataFrame(rng.normal(mean, 1, (200, 2))) for mean in (0, 3)]
    merged = howfar.merge_profiles(*map(howfar.build_profile, parts)).sketches["correlations"]
    x, y = np.arcsinh(pl.concat(parts).to_numpy()).T - merged.centers[:, None]
    assert merged.sums[3, 1, 0, 1] == pytest.approx(np.sum(x**3 * y), rel=1e-10, abs=0)


def test_merge_profiles_counts_absent_column_as_null():
    merged = howfar.merge_profiles(
        howfar.build_profile({"x": [1.5], "y": [2.5]}), howfar.build_profile({"x": [3.5, 4.5]})
    )
    assert [(column.name, column.null_count) for column in merged.columns] == [("x", 0), ("y", 2)]


def test_merge_profiles_rejects_incompatible_types_and_arguments():
    numbers, words = howfar.build_profile({"x": [1.5]}), howfar.build_profile({"x": ["a"]})
    with pytest.raises(ValueError, match="'x' holds numbers"):
        howfar.merge_profiles(numbers, words)
    with pytest.raises(TypeError, match="got a list"):
        howfar.merge_profiles([numbers])


@pytest.mark.parametrize("source", ["stream", "dask"])
def test_chunked_profile_matches_rows(source, tmp_path, monkeypatch):
    rng, size = np.random.default_rng(0), 30_000
    table = pl.DataFrame(
        {
            "x": np.sort(rng.normal(size=size)),
            "label": rng.choice(["a", "b"], size),
            "order_id": np.arange(size) // 2,
        }
    )
    if source == "dask":
        chunked = pytest.importorskip("dask.dataframe").from_pandas(table.to_pandas(), npartitions=4)
    else:
        for index, chunk in enumerate(table.iter_slices(8000)):
            chunk.write_parquet(tmp_path / f"{index}.parquet")
        monkeypatch.setattr(source_table, "MAX_MEMORY_BYTES", 1)
        chunked = tmp_path
    x, label, key = howfar.build_profile(chunked).columns
    assert compute_rank_error(x.sketches["values"], table["x"].to_numpy()) <= 0.001
    assert label.sketches["values"].counts == dict(table["label"].value_counts().rows())
    assert key.sketches["duplicates"].repeat_count == size / 2


@pytest.mark.parametrize(("last_count", "max_pass_count"), [(7, 1), (7.5, 2)])
def test_dask_profile_takes_one_pass_unless_later_rows_change_a_type(last_count, max_pass_count):
    dask, rng, reads = pytest.importorskip("dask"), np.random.default_rng(0), []
    table = pl.DataFrame(
        {
            "order_id": np.arange(3000),
            "x": rng.normal(size=3000),
            "count": [*rng.poisson(3, 2999).astype(float), last_count],
            "label": rng.choice(["a", "b", "c"], 3000),
            "when": np.datetime64("2024-01-01", "ms") + 1000 * rng.integers(0, 10**6, 3000),
        }
    ).to_pandas()

    def read_partition(start):
        reads.append(start)
        return table[start : start + 1000]

    frame = pytest.importorskip("dask.dataframe").from_map(read_partition, [0, 1000, 2000], meta=table[:0])
    with dask.config.set(scheduler="synchronous"):
        profile = howfar.build_profile(frame)
    # Dask may run the last partition first, whose types then fit all rows.
    assert 3 <= len(reads) <= 3 * max_pass_count
    expected = howfar.build_profile(table)
    assert [one.type for one in profile.columns] == [one.type for one in expected.columns]
    assert serialize_profile(profile)[3:5] == serialize_profile(expected)[3:5]


def test_taut_string_has_least_sum_of_squared_slopes():
    from scipy.optimize import lsq_linear

    rng = np.random.default_rng(0)
    lower = rng.normal(size=30).cumsum()
    path = _compute_taut_string(np.arange(32.0), np.pad(lower, 1), np.pad(lower + 1, 1))
    differences = np.diff(np.eye(32), axis=0)[:, 1:-1]
    expected = lsq_linear(differences, np.zeros(31), (lower, lower + 1), method="bvls").x
    np.testing.assert_allclose(path[1:-1], expected, rtol=0, atol=1e-9)
