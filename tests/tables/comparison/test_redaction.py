"""End-to-end checks that no output quotes an identifying value. Each such value contains `zq`."""

import json
import re

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.cli import main

ROW_COUNT = 1000


def get_all_outputs(report):
    """Return every rendering of `report`, as one lowercase string."""
    frame = report.to_frame("polars").write_csv()
    outputs = [report, json.dumps(report.to_dict()), report.to_html(), frame, report.columns, report.where]
    return " ".join(map(str, outputs)).lower()


def find_leaks(report):
    return re.findall(".{0,40}zq.{0,20}", get_all_outputs(report))[:3]


def draw_strings(rng, template, distinct_count, row_count=ROW_COUNT):
    return [template.format(code) for code in rng.integers(distinct_count, size=row_count)]


# Each maps a generator and the table index to a column. Frequent values drive rules and correlations.
COLUMN_GENERATORS = {
    "emails": lambda rng, is_b: draw_strings(rng, "zq{}@example.com", 3000),
    "frequent emails": lambda rng, is_b: draw_strings(rng, "zq{}@example.com", 3 + is_b),
    "constant email": lambda rng, is_b: [f"zq{is_b}@example.com"] * ROW_COUNT,
    "emails in two cases": lambda rng, is_b: draw_strings(rng, "ZQ{}@a.org" if is_b else "zq{}@a.org", 20),
    "email among categories": lambda rng, is_b: ["none given"] * 900 + ["zq@a.org" if is_b else "n"] * 100,
    "emails among numbers": lambda rng, is_b: [
        *map(str, rng.normal(size=970)),
        *draw_strings(rng, "zq{}@a.org", 2 + is_b, 30),
    ],
    "emails among dates": lambda rng, is_b: (
        ["2024-01-05"] * 980 + draw_strings(rng, "zq{}@a.org", 2 + is_b, 20)
    ),
    "emails against numbers": lambda rng, is_b: draw_strings(rng, "zq{}@a.org" if is_b else "{}", 50),
    "keys": lambda rng, is_b: [f"zq{index + is_b * ROW_COUNT}" for index in range(ROW_COUNT)],
    "keys against constant": lambda rng, is_b: [
        "abc" if is_b else f"zq{index}" for index in range(ROW_COUNT)
    ],
    "rare categories": lambda rng, is_b: ["common"] * 300 + draw_strings(rng, f"zq{is_b}x{{}}", 400, 700),
    "rare words": lambda rng, is_b: draw_strings(
        rng, f"a {'new' if is_b else 'old'} letter for zq{{}} was sent today", 10**5
    ),
    "emails in text": lambda rng, is_b: draw_strings(
        rng, f"please write to zq{is_b}@a.org about order {{}} today", 10**5
    ),
}


def generate_table(case, is_b):
    rng = np.random.default_rng(is_b)
    values = pl.Series(COLUMN_GENERATORS[case](rng, is_b))
    # The amount depends on the value in opposite ways, so that changed correlations name the column.
    amount = (values.rank("dense").to_numpy() % 2.0) * (1 - 2 * is_b) * 3 + rng.normal(size=ROW_COUNT)
    return pl.DataFrame({"contact": values, "amount": amount})


@pytest.mark.parametrize("case", COLUMN_GENERATORS)
def test_no_output_quotes_identifying_value(case):
    a, b = generate_table(case, 0), generate_table(case, 1)
    assert not find_leaks(howfar.compare(a, b, fail_above={None: 0.1}))
    assert not find_leaks(howfar.compare(a, b, columns=a.columns))
    stacked = pl.concat([a, b]).with_columns(batch=pl.row_index() // 500)
    assert not find_leaks(howfar.compare(stacked, by="batch", fail_above=0.1))


@pytest.mark.parametrize("case", ["emails", "frequent emails", "rare categories", "rare words"])
def test_show_values_quotes_identifying_values(case):
    a, b = generate_table(case, 0), generate_table(case, 1)
    redacted, shown = (howfar.compare(a, b, show_values=show_values) for show_values in (False, True))
    assert "zq" in get_all_outputs(shown)
    assert "show_values=True" in redacted.notes[-1] and "show_values" not in str(shown)
    assert (redacted.p_value, redacted["contact"].hellinger) == (shown.p_value, shown["contact"].hellinger)
    assert redacted.joint["p_value"] == shown.joint["p_value"]


def test_numeric_keys_are_not_quoted():
    a, b = (
        {"account_id": np.arange(ROW_COUNT) * 7 + start, "x": [0.5, 1.5] * 500}
        for start in (8675300000, 8675390000)
    )
    outputs = get_all_outputs(howfar.compare(a, b)).replace(",", "")
    assert "86753" not in outputs


def test_ordinary_categories_and_quantiles_are_quoted():
    a = {"plan": ["free", "pro"] * 500, "amount": np.arange(ROW_COUNT) / 4 + 0.1}
    report = howfar.compare(a, a | {"plan": ["free", "pro"] * 499 + ["trial"] * 2}, joint=False)
    assert report["plan"].new_levels == ["trial"] and "trial" in str(report)
    assert report["amount"].quantiles["0.5"][0] == pytest.approx(np.median(a["amount"]), abs=0.25)
    assert report.notes == ()


@pytest.mark.parametrize("group_count", [2, 4])
@pytest.mark.parametrize(("template", "types"), [("zq{}@example.com", None), ("zq{}", {"owner": "id"})])
def test_identifying_group_names_are_numbered(template, types, group_count):
    group = np.arange(group_count).repeat(100)
    x = np.random.default_rng(0).normal(size=len(group)) + 2 * (group == 1)
    table = {"owner": list(map(template.format, group)), "x": x}
    report = howfar.compare(table, by="owner", types=types, fail_above=0.2)
    assert not find_leaks(report) and "#2" in str(report) and "owner" in report.notes[-1]
    assert template.format(1) in str(howfar.compare(table, by="owner", types=types, show_values=True))


@pytest.mark.parametrize("show_values", [False, True])
def test_command_outputs_quote_emails_only_with_show_values(tmp_path, monkeypatch, capsys, show_values):
    monkeypatch.chdir(tmp_path)
    for is_b, path in enumerate(["a.csv", "b.csv"]):
        generate_table("emails", is_b).write_csv(path)
    arguments = "compare a.csv b.csv --json r.json --html r.html" + " --show-values" * show_values
    assert main(arguments.split()) == 0
    terminal = "".join(capsys.readouterr())
    outputs = [terminal, *((tmp_path / name).read_text("utf-8") for name in ("r.json", "r.html"))]
    assert ["@example.com" in output for output in outputs] == [show_values] * 3
    assert ("--show-values" in terminal) != show_values


def test_small_group_of_free_text_is_numbered():
    table = {"note": ["no remarks"] * 97 + ["call zq today"] * 3, "x": np.arange(100) % 7}
    report = howfar.compare(table, by="note", types={"note": "text"}, joint=False)
    assert (report.a["name"], report.b["name"]) == ("#1", "no remarks")


@pytest.mark.parametrize(
    ("last_line", "options"),
    [
        ("", "a.csv --type contact=number"),
        ("", "a.csv --type contact=datetime"),
        ("", "--by contact"),
        ("zq@a.org,1,2,3\n", "a.csv"),
        ('"zq@a.org,1\nzq@b.org,2\n', "a.csv"),
    ],
)
def test_error_messages_quote_no_email(tmp_path, monkeypatch, capsys, last_line, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(generate_table("emails", 0).write_csv() + last_line)
    assert main(["compare", "a.csv", *options.split()]) == 2
    assert "zq" not in capsys.readouterr().err
