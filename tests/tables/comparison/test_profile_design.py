from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import howfar


def create_clustered_table(seed, shift=0):
    """Half of the variance of x, and all of that of the plan, lies between 100 customers of 12 rows each."""
    rng, customers = np.random.default_rng(seed), np.arange(100).repeat(12)
    plans = rng.choice(["basic", "plus", "team"], 100)[customers]
    x = rng.normal(rng.normal(shift, 1, 100)[customers])
    return pl.DataFrame({"customer_id": 100 * seed + customers, "x": x, "plan": plans}).with_columns(
        note=pl.format("the {} plan of row {} is paid", "plan", pl.int_range(pl.len()))
    )


def create_serial_table(seed, shift=0, correlation=0.95):
    rng = np.random.default_rng(seed)
    x = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=2000))
    times = np.datetime64("2024-01-01", "ms") + 3_600_000 * (2000 * seed + np.arange(2000))
    return pl.DataFrame({"when": times, "x": x + shift})[rng.permutation(2000)]


@pytest.mark.parametrize(
    ("create_table", "design"),
    [(create_clustered_table, ["clustered", "customer_id"]), (create_serial_table, ["serial", "when"])],
)
def test_compare_with_profile_allows_for_dependent_rows(create_table, design, tmp_path):
    howfar.save_profile(howfar.build_profile(create_table(0)), path := tmp_path / "a.howfar")
    other = howfar.build_profile(create_table(1))
    assert howfar.compare(path, other, independent=True).different
    report = howfar.compare(path, other)
    assert not report.different
    assert [report.design["type"], report.design["column"]] == design
    assert howfar.compare(path, create_table(1, shift=1.3))["x"].different


def test_design_effect_of_clusters_matches_formula():
    table = pl.concat(map(create_clustered_table, range(6)))
    merged = howfar.merge_profiles(*map(howfar.build_profile, table.iter_slices(3600)))
    effects = merged.sketches["design effects of customer_id"].effects
    # 1 + (12 - 1) times the intraclass correlation.
    assert [effects["x"], effects["plan"]] == pytest.approx([6.5, 12], rel=0.15)


def test_independent_rows_have_no_design_effect():
    profile = howfar.build_profile(create_serial_table(0, correlation=0))
    assert profile.sketches["design effects of when"].effects == {}


def test_profile_without_design_effects_adopts_those_of_table():
    profile = replace(howfar.build_profile(create_clustered_table(0)), sketches={})
    report = howfar.compare(profile, create_clustered_table(1))
    assert not report.different
    assert "in 100 and 100 units" in repr(report)


def test_gate_judges_serial_rows_as_they_are():
    broken = create_serial_table(1).sort("when")
    broken = broken.with_columns(pl.col("x") + 50 * (pl.int_range(pl.len()) < 150))
    report = howfar.compare(howfar.build_profile(create_serial_table(0)), broken, fail_above=0.1)
    assert report.design["type"] == "serial"
    assert report.failures[0].startswith("column x differs")
