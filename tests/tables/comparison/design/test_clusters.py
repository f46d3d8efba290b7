import numpy as np
import polars as pl
import pytest

import howfar
from benchmarks.design_cases import create_frame, generate_customers, load_artworks, split_by_unit
from howfar.cli.command import run_command
from howfar.tables.comparison.design import cluster_units


def create_customers(unit_count=200, shift=0, seed=0):
    return generate_customers(np.random.default_rng(seed), unit_count, shift)[0][:2]


def test_split_by_customer_is_detected_and_passes_the_gate():
    a, b = create_customers(60)
    report = howfar.compare(a, b, fail_above=0.05)
    design = {
        key: report.design[key] for key in ("type", "column", "detected", "unit_count", "shared_unit_count")
    }
    assert design == {
        "type": "clustered",
        "column": "customer",
        "detected": True,
        "unit_count": [30, 30],
        "shared_unit_count": 0,
    }
    assert (report.different, report.failures, report.where) == (False, (), ())
    assert "clustered by customer" in str(report).splitlines()[2]
    assert howfar.compare(a, b, fail_above=0.05, independent=True, joint=False).failures


def test_type_i_error_and_power_on_customers():
    rng = np.random.default_rng(1)
    alarms, hits = (
        sum(
            howfar.compare(*generate_customers(rng, 40, shift)[0][:2], joint=False).different
            for _ in range(15)
        )
        for shift in (0, 5)
    )
    assert alarms <= 2
    assert hits >= 13


def test_interval_covers_true_distance_and_rule_names_shifted_column():
    (a, b, _), shift = generate_customers(np.random.default_rng(2), 400, 10)
    report = howfar.compare(a, b, fail_above=0.1)
    assert report["x0"].low < np.sqrt(1 - np.exp(-(shift**2) / 8)) < report["x0"].high
    assert [column.name for column in report.columns if column.different] == ["x0"]
    assert report.failures[0].startswith("column x0")
    assert "x0" in report.where[0].columns


def test_artists_are_detected_without_a_key_name():
    report = howfar.compare(
        *split_by_unit(np.random.default_rng(0), load_artworks(), "artist")[:2], joint=False
    )
    assert (report.design["column"], report.different, report["artist"].type) == ("artist", False, "category")


def test_split_by_row_gives_the_independent_report():
    table = pl.concat(create_customers()).sample(fraction=1, shuffle=True, seed=0)
    detected, declared = (
        howfar.compare(table[::2], table[1::2], independent=flag).to_dict() for flag in (False, True)
    )
    assert detected.pop("design")["type"] == declared.pop("design")["type"] == "independent"
    assert detected == declared


@pytest.mark.parametrize("recode", [lambda code: f"State of {code}", lambda code: code * 4])
def test_recoded_category_is_a_finding_and_hides_no_other(recode):
    rng = np.random.default_rng(3)
    codes = np.array([first + second for first in "ABCDE" for second in "VWXYZ"])
    effects, states = rng.normal(size=25), rng.integers(25, size=(2, 3000))
    a = {"state": codes[states[0]], "x": effects[states[0]] + rng.normal(size=3000)}
    b = {"state": list(map(recode, codes[states[1]])), "x": effects[states[1]] + rng.normal(0.2, size=3000)}
    report = howfar.compare(a, b, joint=False)
    assert report.design["type"] == "independent"
    assert report["state"].different
    assert report["x"].different
    assert howfar.compare(a, b, joint=False, cluster="state")["state"].different


@pytest.mark.parametrize(("is_resembling", "expected"), [(True, "plot"), (False, None)])
def test_integer_labels_are_clusters_only_if_their_rows_resemble(is_resembling, expected):
    rng = np.random.default_rng(4)
    plots = rng.permutation(40).repeat(30)
    table = create_frame(
        rng.normal(size=(1200, 2)) + is_resembling * rng.normal(size=(40, 2))[plots], plot=plots
    )
    assert howfar.compare(table[:600], table[600:], joint=False).design["column"] == expected


def test_shared_units_are_reported_as_leakage():
    a, b = create_customers()
    leaked = a.filter(pl.col("customer").is_in(a["customer"].unique().sort().head(7).implode()))
    report = howfar.compare(a, pl.concat([b, leaked]), cluster="customer", ignore=["customer"])
    assert (report.design["shared_unit_count"], report.design["unit_count"], report.different) == (
        7,
        [100, 107],
        False,
    )
    assert "7 units are in both tables" in str(report)
    assert "customer" not in [column.name for column in report.columns]


def test_null_keys_are_a_finding():
    a, b = create_customers()
    b = b.with_columns(pl.when(pl.int_range(pl.len()) % 3 > 0).then("customer").alias("customer"))
    report = howfar.compare(a, b, joint=False, cluster="customer")
    assert [column.name for column in report.columns if column.different] == ["customer"]


def test_more_units_than_slots(monkeypatch):
    monkeypatch.setattr(cluster_units, "_TOTAL_SLOT_COUNT", 128)
    report = howfar.compare(*create_customers(600, shift=6), joint=False)
    assert report.design["unit_count"] == [300, 300]
    assert [column.name for column in report.columns if column.different] == ["x0"]


def test_groups_of_whole_customers():
    table = pl.concat(create_customers(120))
    table = table.with_columns(region=pl.col("customer").str.slice(1).cast(int) % 4)
    report = howfar.compare(table, by="region", fail_above=0.1)
    assert (report.design["unit_count"], report.different, report.failures) == ([30] * 4, False, ())
    shifted = table.with_columns(pl.col("x1") + 3 * (pl.col("region") == 2))
    assert (
        howfar.compare(shifted, by="region", fail_above=0.1, joint=False)
        .failures[0]
        .startswith("column x1 differs in group 2")
    )


def test_too_few_units_are_noted():
    a, b = create_customers(4, shift=50)
    report = howfar.compare(a, b, cluster="customer")
    assert not report.different
    assert report.notes[0].startswith("Too few units to reject")


def test_command_takes_design_flags(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    for table, path in zip(create_customers(60), paths, strict=True):
        table.write_csv(path)
    arguments = ["compare", *paths, "--no-joint", "--fail-above", "0.05"]
    assert [
        run_command([*arguments, *flags]) for flags in ([], ["--cluster", "customer"], ["--independent"])
    ] == [
        0,
        0,
        1,
    ]
    assert run_command([*arguments, "--cluster", "customer", "--independent"]) == 2
    assert "at most one of --cluster, --time and --independent" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "custmer"}, "customer"),
        ({"cluster": "extra"}, "table B lacks it"),
        ({"time": "customer"}, "must hold dates or numbers"),
        ({"cluster": "x0", "weights": "x0"}, "cannot also be"),
        ({"independent": "no"}, "True or False"),
    ],
)
def test_invalid_design_raises(options, message):
    a, b = create_customers(20)
    with pytest.raises(ValueError, match=message):
        howfar.compare(a.with_columns(extra=1), b, **options)
