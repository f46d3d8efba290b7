import json

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.cli.command import run_command


def draw_table(seed, row_count=1500, shift=0.0, reversed_region=None, noise=0.5):
    """The model predicts x, so its squared loss has mean (x² − 1)²/4 + noise² where nothing is reversed."""
    rng = np.random.default_rng(seed)
    x, regions = rng.normal(shift, size=row_count), rng.choice(list("abcdefghij"), row_count)
    y = np.where(regions == reversed_region, -x, x) + (x**2 - 1) / 2 + noise * rng.normal(size=row_count)
    return pl.DataFrame(
        {"x": x, "other": rng.normal(size=row_count), "region": regions, "y": y, "loss": (y - x) ** 2}
    )


def compute_mean_loss(shift, noise=0.5):
    return (shift**4 + 4 * shift**2 + 2) / 4 + noise**2


def test_shift_of_inputs_is_not_attributed_to_relation():
    a, b = (draw_table(seed, shift=seed).drop("loss") for seed in (0, 1))
    assert any("y" in link["columns"] for link in howfar.compare(a, b).joint["links"])
    report = howfar.compare(a, b, target="y")
    assert not any("y" in link["columns"] for link in report.joint["links"])
    assert report.attribution["covariate_shift"]["columns"] == ["x"]
    assert report.attribution["conditional_shift"]["different"] is False
    assert "The relation of y to the inputs shows no change" in repr(report)


@pytest.mark.parametrize("is_categorical", [False, True])
def test_reversed_relation_is_found_and_located(is_categorical):
    a, b = (table.drop("loss") for table in (draw_table(0, 2500), draw_table(1, 2500, reversed_region="c")))
    if is_categorical:
        a, b = (table.with_columns(y=np.where(table["y"] > 0, "churned", "stayed")) for table in (a, b))
    report = howfar.compare(a, b, target="y", joint=False)
    covariate, conditional = report.attribution["covariate_shift"], report.attribution["conditional_shift"]
    assert conditional["different"] and not covariate["different"]
    assert "region is c" in conditional["where"][0]["rule"]
    assert "region is c" in report.to_html()


def test_loss_is_split_into_known_parts():
    report = howfar.compare(
        draw_table(0, 4000), draw_table(1, 4000, 0.5, noise=1), loss="loss", target="y", joint=False
    )
    loss = report.attribution["loss"]
    assert loss["covariate"] + loss["conditional"] == pytest.approx(loss["total"], abs=1e-12)
    for key, expected in ("covariate", compute_mean_loss(0.5) - compute_mean_loss(0)), ("conditional", 0.75):
        low, high = loss[f"{key}_interval"]
        assert low < expected < high < low + 0.3
    assert report.attribution["conditional_shift"]["different"]


@pytest.mark.parametrize("has_null_columns", [False, True])
def test_command_gives_expected_loss_of_unlabeled_table(tmp_path, capsys, has_null_columns):
    b = draw_table(1, 3000, 0.5).drop("y", "loss")
    draw_table(0, 3000).write_csv(tmp_path / "a.csv")
    (b.with_columns(y=None, loss=None) if has_null_columns else b).write_csv(tmp_path / "b.csv")
    paths = [str(tmp_path / name) for name in ("a.csv", "b.csv", "report.json")]
    assert run_command(["compare", *paths[:2], "--target", "y", "--loss", "loss", "--json", paths[2]]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    low, high = report["attribution"]["loss"]["expected_interval"]
    assert low < compute_mean_loss(0.5) < high < low + 0.4
    assert report["attribution"]["loss"]["total"] is None and not report["only_in_a"]
    assert "B has no labels" in capsys.readouterr().out


def test_rows_outside_overlap_are_counted_and_not_tested():
    b = draw_table(1).with_columns(
        region=pl.col("region").replace(list("abc"), ["new"] * 3),
        y=pl.col("y") + 5 * pl.col("region").is_in(list("abc")),
    )
    attribution = howfar.compare(draw_table(0), b, ignore=["loss"], target="y", joint=False).attribution
    assert attribution["outside_overlap"] == pytest.approx([0.3, 0.3], abs=0.04)
    assert attribution["conditional_shift"]["different"] is False


@pytest.mark.parametrize(
    ("options", "reason"), [({"shift": 20}, "hardly overlap"), ({"row_count": 12}, "at least 30 rows")]
)
def test_unsupported_attribution_gives_statement_and_no_number(options, reason):
    report = howfar.compare(draw_table(0), draw_table(1, **options), target="y", loss="loss", joint=False)
    conditional, loss = report.attribution["conditional_shift"], report.attribution["loss"]
    assert conditional["p_value"] is conditional["different"] is loss["conditional"] is None
    assert reason in conditional["untested"] and "was not tested" in repr(report)


def test_attribution_of_two_groups_uses_weights():
    rows = pl.concat([draw_table(seed).with_columns(half=pl.lit(name)) for seed, name in enumerate("pq")])
    weights = np.where(rows["half"] == "q", np.exp(rows["x"].to_numpy() / 2), 1)
    report = howfar.compare(
        rows.with_columns(w=weights), by="half", weights="w", target="y", loss="loss", joint=False
    )
    assert report.attribution["covariate_shift"]["different"]
    assert report.attribution["conditional_shift"]["different"] is False
    low, high = report.attribution["loss"]["conditional_interval"]
    assert low < 0 < high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "constant"}, "is constant"),
        ({"target": "yy"}, "target="),
        ({"target": "y", "ignore": ["y"]}, "must be a compared column"),
        ({"target": "y", "columns": ["y"]}, "require an input column"),
        ({"loss": "region"}, "must hold numbers"),
        ({"target": "y", "by": "region", "b": None}, "two tables or groups"),
    ],
)
def test_compare_rejects_invalid_target_or_loss(options, message):
    a, b = (draw_table(seed, 100).with_columns(constant=1) for seed in (0, 1))
    with pytest.raises(ValueError, match=message):
        howfar.compare(**{"a": a, "b": b, "joint": False} | options)


@pytest.mark.parametrize(
    ("row_count", "shift", "has_note"), [(20, 1, True), (5000, 0, False), (5000, 1, False)]
)
def test_passing_gate_says_when_tables_are_too_small(row_count, shift, has_note):
    x, y = np.random.default_rng(2).normal(size=(2, row_count))
    report = howfar.compare({"x": x}, {"x": y + shift}, fail_above=0.25, joint=False)
    assert bool(report.failures) == (row_count * shift == 5000)
    assert ("too small to rule out" in repr(report)) == has_note
