import json
import math
import pickle
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howfar
from howfar.inference.contingency.p_values import apply_holm_correction

DATA_DIRECTORY = Path(__file__).parents[3] / "examples" / "data"
PENGUINS = DATA_DIRECTORY / "penguins_2007.csv", DATA_DIRECTORY / "penguins_2009.csv"


@pytest.fixture(scope="module")
def penguins():
    return howfar.compare(*PENGUINS)


def generate_shifted_table(shift, seed, row_count=1000):
    x, y, z = np.random.default_rng(seed).normal(size=(3, row_count))
    return pl.DataFrame({"x": x + shift, "y": y, "z": z})


def test_json_has_every_documented_key(penguins):
    data = json.loads(json.dumps(penguins.to_dict(), allow_nan=False))
    assert data == penguins.to_dict()
    assert (data["schema"], data["a"], data["b"]["rows"]) == (
        1,
        {"name": "penguins_2007.csv", "rows": 110},
        120,
    )
    assert data.keys() >= {"different", "p_value", "only_in_a", "only_in_b", "where", "failures", "notes"}
    assert data["joint"].keys() >= {"different", "hellinger", "low", "p_value", "log_loss", "rows_used"}
    statistics = "cells hellinger low high p_value p_adjusted missing ks wasserstein js psi"
    expected_keys = (
        f"name type counted different {statistics} change quantiles levels new_levels lost_levels".split()
    )
    assert all(column.keys() >= set(expected_keys) for column in data["columns"])


def test_columns_are_ranked_and_separating_column_is_excluded_from_joint_test(penguins):
    assert [column.name for column in penguins.columns[:2]] == ["year", "flipper_length_mm"]
    assert penguins.different and penguins.separating == ("year",)
    assert penguins.joint["hellinger"] < 0.6 and "year" not in penguins.joint["columns"]


def test_holm_correction_covers_columns_and_joint_test(penguins):
    adjusted = apply_holm_correction(
        [*(column.p_value for column in penguins.columns), penguins.joint["p_value"]]
    )
    assert [column.p_adjusted for column in penguins.columns] == adjusted[:-1]
    assert penguins.p_value == min(adjusted)
    assert not howfar.compare(*PENGUINS, ignore="year", alpha=1e-9, joint=False).different


def test_files_and_frames_give_equal_reports(penguins):
    frames = [pl.read_csv(path, null_values="NA") for path in PENGUINS]
    without_names = {"a": None, "b": None}
    for convert in pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow, pl.DataFrame.lazy:
        assert (
            howfar.compare(*map(convert, frames)).to_dict() | without_names
            == penguins.to_dict() | without_names
        )


def test_report_is_invariant_to_row_and_column_order():
    a, b = generate_shifted_table(0, 0), generate_shifted_table(0.4, 1)
    assert howfar.compare(a.reverse(), b.reverse()[["z", "x", "y"]]) == howfar.compare(a, b)


def test_flights_rank_real_change_above_noisy_column():
    report = howfar.compare(
        DATA_DIRECTORY / "flights_jan.csv.gz",
        DATA_DIRECTORY / "flights_jul.csv.gz",
        joint=False,
        independent=True,
    )
    assert report["dep_delay"].hellinger > 2 * report["tailnum"].hellinger
    assert report["dep_delay"].change == "90th percentile 40 → 79"
    assert report.separating == ("month",) and not report["time_hour"].values_counted
    assert (report.joint, report.where, report.shared_rows) == (None, (), None)


def test_changed_correlation_alone_is_different():
    a = generate_shifted_table(0, 0).with_columns(y=pl.col("x") + pl.col("y"))
    report = howfar.compare(a, a.with_columns(pl.col("y").shuffle(0)), fail_above=0.1)
    assert report.different and not any(column.different for column in report.columns)
    assert set(report.joint["columns"]) == {"x", "y"}
    assert [failure.split(" by ")[0] for failure in report.failures] == ["whole rows differ"]


def test_equal_distributions_have_shared_rows_but_no_rules():
    table = generate_shifted_table(0, 0)
    report = howfar.compare(table.head(600), table.tail(500))
    assert not report.different and report.where == ()
    assert report.shared_rows["rows"] == [100, 100]


def test_tables_of_only_keys_are_not_different_and_get_note():
    report = howfar.compare({"id": np.arange(100)}, {"id": np.arange(100, 200)})
    assert (report.different, report.p_value, report.joint) == (False, 1, None)
    assert "columns=" in report.notes[0]


@pytest.mark.parametrize(
    "threshold, failure_count",
    [(None, 0), (0.1, 1), (0.5, 0), ({"x": 0.1}, 1), ({"y": 0}, 0), ({None: 0.1, "X": 0.5}, 0)],
)
def test_column_fails_when_lower_bound_exceeds_threshold(threshold, failure_count):
    report = howfar.compare(
        generate_shifted_table(0, 0), generate_shifted_table(1, 1), fail_above=threshold, joint=False
    )
    assert len(report.failures) == failure_count and all("column x" in failure for failure in report.failures)


def test_looser_column_threshold_loosens_joint_threshold():
    assert (
        howfar.compare(
            generate_shifted_table(0, 0), generate_shifted_table(1, 1), fail_above={None: 0.1, "x": 0.5}
        ).failures
        == ()
    )


def test_threshold_on_ignored_column_gets_note():
    report = howfar.compare(*PENGUINS, ignore="year", fail_above={None: 0.9, "year": 0.1}, joint=False)
    assert report.failures == () and "its limit has no effect" in report.notes[-1]


def test_unmatched_column_fails_unless_ignored():
    a, b = generate_shifted_table(0, 0), generate_shifted_table(0, 1).drop("z")
    report = howfar.compare(a, b, fail_above=0.9, joint=False)
    assert report.only_in_a == ("z",) and report.failures == ("column z is only in table A",)
    assert howfar.compare(a, b, fail_above=0.9, ignore=["z"], joint=False).failures == ()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"alpha": 5}, "^alpha must be a real number in the open interval"),
        ({"alpha": float("nan")}, "^alpha must be a real number in the open interval"),
        ({"rng": -1}, "^rng must be .*; got -1"),
        ({"fail_above": 10}, "from 0 to 1"),
        ({"fail_above": {"yaer": 0.1}}, "Did you mean 'year'"),
        ({"ignore": ["yaer"]}, "Did you mean 'year'"),
        ({"show_values": "false"}, "^show_values must be True or False"),
        ({"tolerance": -1}, "^tolerance must be"),
        ({"by": "year"}, "two tables, or one table and by="),
    ],
)
def test_invalid_argument_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        howfar.compare(*PENGUINS, **options)


def test_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match="'colums'"):
        howfar.compare(*PENGUINS, colums=["year"])


def test_to_frame_has_one_row_per_column(penguins):
    table = penguins.to_frame("polars")
    assert table["hellinger"].to_list() == [column.hellinger for column in penguins.columns]
    assert table.filter(name="sex")["missing_a"].item() == 7 / 110
    assert isinstance(penguins.to_frame(), pd.DataFrame)


def test_to_html_rejects_input_path(tmp_path):
    path = tmp_path / "a.csv"
    generate_shifted_table(0, 0).write_csv(path)
    report = howfar.compare(path, path, joint=False)
    with pytest.raises((ValueError, OSError), match=r"a\.csv"):
        report.to_html(path)
    assert report.to_html(tmp_path / "page.html") == (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("row_count", [200, 1500])
def test_subsample_is_not_different_from_its_table(row_count):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"shop": (rng.zipf(1.2, 2000) % 5000).astype(str), "cents": rng.integers(0, 10**8, 2000)}
    ).with_columns("shop " + pl.col("shop"))
    report = howfar.compare(table, table.head(row_count), types={"shop": "category"})
    assert not report.different and max(report["shop"].hellinger, report.joint["hellinger"]) < 0.1
    assert report.shared_rows["rows"] == [row_count, row_count]


def test_truncated_subsample_has_expected_joint_distance():
    table = generate_shifted_table(0, 0)
    report = howfar.compare(table, table.filter(pl.col("x") > pl.col("x").median()))
    assert report.joint["hellinger"] == pytest.approx(math.sqrt(1 - math.sqrt(0.5)), abs=0.1)


@pytest.mark.parametrize(
    "options", [{"by": ["x", "y"]}, {"by": pd.Series([1, 2])}, {"by": "x", "types": ["x"]}]
)
def test_argument_of_wrong_type_raises_type_error(options):
    with pytest.raises(TypeError, match=f"^{list(options)[-1]} must"):
        howfar.compare(generate_shifted_table(0, 0), **options)


def test_to_dict_serializes_every_field_except_inputs(penguins):
    for report in penguins, howfar.compare(PENGUINS[0], by="species", joint=False):
        data = report.to_dict()
        assert data.keys() ^ {field.name for field in fields(report)} == {
            "schema",
            "inputs",
            "findings",
            "duplicate_counts",
        }
        column_fields = {field.name for field in fields(report.columns[0])}
        assert data["columns"][0].keys() == column_fields - {"candidate_findings"}


def test_report_with_rules_is_picklable():
    b = generate_shifted_table(1, 1)
    report = howfar.compare(generate_shifted_table(0, 0), b)
    copy = pickle.loads(pickle.dumps(report))
    assert copy == report and copy.where[0].select(b).equals(report.where[0].select(b))


def test_tolerance_merges_close_numbers():
    a = pl.DataFrame({"price": np.tile([9.99, 19.99, 49.5], 100)})
    b = a * (1 + 1e-5)
    assert howfar.compare(a, b, joint=False).different
    assert howfar.compare(a, b, joint=False, tolerance=1e-3)["price"].hellinger == 0


def test_report_does_not_depend_on_polars_hashing_or_sampling(monkeypatch):
    # The results of these methods change between Polars releases.
    paths = DATA_DIRECTORY / "tate_1990s.csv.gz", DATA_DIRECTORY / "tate_2000s.csv.gz"
    expected = howfar.compare(*paths).to_dict()
    for polars_class in pl.DataFrame, pl.Series, pl.Expr:
        for method in "hash", "hash_rows", "sample", "shuffle":
            monkeypatch.setattr(polars_class, method, None, raising=False)
    assert howfar.compare(*paths).to_dict() == expected
