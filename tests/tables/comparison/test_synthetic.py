import json

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.cli.command import run_command
from howfar.tables.comparison.synthetic.row_points import find_neighbors


def generate_table(seed, row_count=1000):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, row_count)
    return pl.DataFrame(
        {
            "id": [f"{seed}-{index:05}" for index in range(row_count)],
            "age": age,
            "price": np.round(rng.lognormal(5 + age / 100, 0.5), 2),
            "score": pl.Series(rng.normal(size=row_count)).set(pl.Series(rng.random(row_count) < 0.1), None),
            "weight": rng.normal(70, 10, row_count),
            "city": rng.choice([f"city {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"], row_count),
            "member": rng.random(row_count) < 0.3,
        }
    )


A, HOLDOUT, HONEST = generate_table(1), generate_table(2), generate_table(3)
PERTURBED = A.with_columns(pl.col("price") + 1, id=HONEST["id"])


@pytest.mark.parametrize("holdout_count", [250, 1000])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 1.0])
def test_perturbed_copies_are_counted_and_fail_the_gate(fraction, holdout_count):
    count = round(1000 * fraction)
    b = pl.concat([PERTURBED[:count], HONEST[count:]])
    options = {"fail_above": 0.5, "joint": False, "names": ("real", "fake")}
    report = howfar.compare(A, b, holdout=HOLDOUT[:holdout_count], **options)
    assert report.synthetic["memorization_p_value"] < 1e-4
    assert report.synthetic["copied_fraction"] == pytest.approx(fraction, abs=0.04)
    assert "fake has memorized real" in report.failures[0]
    assert "near copies of real's" in " ".join(str(report).split())


@pytest.mark.parametrize("columns", [None, ["age", "member"], ["price"], ["member"]])
def test_honest_generator_is_not_accused(columns):
    report = howfar.compare(A, HONEST, columns, holdout=HOLDOUT, fail_above=0.2)
    synthetic = report.synthetic
    assert not synthetic["memorized"] and not report.failures and report.copy is None
    assert synthetic["coverage"] == pytest.approx(0.97, abs=0.03) and synthetic["copied_interval"][0] < 0.02
    assert "No memorization found" in report.to_html()


def test_shifted_holdout_does_not_accuse_and_is_noted():
    holdout = HOLDOUT.with_columns(pl.col("weight") + 15)
    report = howfar.compare(A, HONEST, holdout=holdout, joint=False)
    assert not report.synthetic["memorized"] and "holdout differs from A in weight" in report.notes[-1]


def test_mode_collapse_lowers_coverage_and_fidelity():
    collapsed = generate_table(3, 3000).filter(pl.col("age") < 35)
    synthetic = howfar.compare(A, collapsed, holdout=HOLDOUT, joint=False).synthetic
    assert synthetic["coverage"] < 0.7 < 0.9 < synthetic["holdout_coverage"] and not synthetic["memorized"]
    age = synthetic["fidelity"][0]
    assert age["name"] == "age" and age["above_floor"] and age["holdout_hellinger"] < 0.1 < age["hellinger"]


@pytest.mark.parametrize(
    ("b", "is_exact"), [(A, True), (A.with_columns(id=HONEST["id"]), True), (PERTURBED, False)]
)
def test_headline_reports_a_copy_without_holdout(b, is_exact):
    report = howfar.compare(A, b)
    assert report.synthetic is None and report.copy == {
        "fraction": pytest.approx(1, abs=0.05),
        "exact": is_exact,
    }
    assert "B is largely a copy of A" in str(report) and not report.failures


def test_invalid_holdout_raises():
    with pytest.raises(ValueError, match="the holdout lacks 'age'"):
        howfar.compare(A, HONEST, holdout=HOLDOUT.drop("age"), joint=False)
    with pytest.raises(ValueError, match="the holdout has 3"):
        howfar.compare(A, HONEST, holdout=HOLDOUT[:3], joint=False)
    with pytest.raises(ValueError, match="cannot be combined with by="):
        howfar.compare(A, by="member", holdout=HOLDOUT)


def test_command_fails_the_gate_and_protects_the_holdout(tmp_path, capsys):
    a, b, holdout = (str(tmp_path / f"{name}.csv") for name in ("a", "b", "holdout"))
    for frame, path in ((A, a), (PERTURBED, b), (HOLDOUT, holdout)):
        frame.write_csv(path)
    arguments = ["compare", a, b, "--holdout", holdout, "--no-joint", "--json"]
    assert run_command([*arguments, "-"]) == 0
    assert json.loads(capsys.readouterr().out)["synthetic"]["copied_fraction"] > 0.95
    assert run_command([*arguments, "-", "--fail-above", "0.3"]) == 1
    assert run_command([*arguments, holdout]) == 2


def test_neighbors_match_brute_force():
    queries, references = (
        np.random.default_rng(size).normal(size=(size, 9)).astype("f4") for size in (200, 4001)
    )
    expected = np.sort(np.linalg.norm(queries[:, None] - references, axis=2), axis=1)[:, :3]
    np.testing.assert_allclose(find_neighbors(queries, references, 3).distances, expected, rtol=0, atol=1e-5)
