import io
import re
import sys

import pytest
from rich.cells import cell_len

import howfar
from howfar.render.quoting import escape_control_characters
from howfar.render.report_text import format_distance, format_percent
from howfar.render.terminal import render_terminal_report
from tests.render.reports import DATA_DIRECTORY, MARKUP, REPORT_NAMES, get_report


def get_unwrapped_text(name):
    return " ".join(str(get_report(name)).split())


@pytest.mark.parametrize("name", REPORT_NAMES)
@pytest.mark.parametrize(
    ("width", "encoding"), [(80, "utf-8"), (80, "ascii"), (50, "cp1252"), (100, "utf-8")]
)
def test_lines_fit_width_and_encoding_without_control_characters(name, width, encoding):
    lines = render_terminal_report(get_report(name).to_dict(), width, encoding=encoding).split("\n")
    assert max(map(cell_len, lines)) <= width
    assert all(
        line == escape_control_characters(line) == line.encode(encoding).decode(encoding) for line in lines
    )


@pytest.mark.parametrize("name", ["markup", "markup groups"])
def test_color_adds_only_ansi_styles(name):
    colored = render_terminal_report(get_report(name).to_dict(), use_color=True)
    assert re.sub(r"\x1b\[[\d;]*m| ", "", colored) == str(get_report(name)).replace(" ", "")
    assert "\x1b[1;" in colored
    assert all(escape_control_characters(text) in colored for text in MARKUP[2:])


def test_significant_columns_are_ranked_before_the_others_and_before_model_details():
    flights = get_report("flights")
    lines = re.findall(r"^(\w+) +(\d\.\d+) \d\.\d+–\d\.\d+ p", str(flights), re.M)
    expected = sorted(flights.columns, key=lambda column: (not column.different, -column.hellinger))
    assert lines == [(column.name, f"{column.hellinger:.3f}") for column in expected]
    titles = ["Needs attention", "Columns that differ", "Columns with no significant", "Log loss"]
    for output in str(flights), flights.to_html():
        assert sorted(titles, key=output.index) == titles


def test_category_bars_and_sparkline_axis_are_labeled():
    text = str(get_report("flights"))
    assert re.search(r"^ +BWI +A ▇+ 1\.2% +B ▇+ 0\.4%$", text, re.M)
    assert re.search(r"A [▁-▇·]+\n  95th percentile 349 → 326 +B [▁-▇·]+\n +20 +360$", text, re.M)


def test_diffuse_change_and_correlation_are_described_in_units_of_columns():
    flights = get_report("flights")
    assert flights["sched_dep_time"].change.startswith("similar shape (median 1359 → 1400)")
    assert "where carrier is MQ, the middle 80% of flight is " in get_unwrapped_text("flights")
    assert "now move in opposite directions" in get_unwrapped_text("changed correlation")


@pytest.mark.parametrize(
    ("value", "decimals", "expected"),
    [(0, 2, "0.00"), (0.004, 2, "<0.01"), (0.004, 3, "0.004"), (1e-9, 3, "<0.001")],
)
def test_format_distance_never_rounds_positive_value_to_0(value, decimals, expected):
    assert format_distance(value, decimals) == expected


def test_flights_report_shows_scale_ignore_option_and_rules():
    flights, text = get_report("flights"), get_unwrapped_text("flights")
    assert "\nignore=['month']\n" in str(flights)
    assert "0.3 sd is about 0.11" in text
    assert "all 27,004 and 29,425 rows" in text
    assert f"of rows: {flights['dest'].new_levels[0]}" in text
    assert flights.where
    assert all(
        f"{format_percent(rule.share[0])} {format_percent(rule.share[1])} {rule}" in text
        for rule in flights.where
    )


def test_headline_names_columns_of_changed_correlation():
    assert re.search(
        "in how (x and y|y and x) go together, though no single", get_unwrapped_text("changed correlation")
    )


def test_ignoring_every_column_is_not_suggested():
    text = str(howfar.compare({"x": ["a"] * 50}, {"x": ["b"] * 50}))
    assert "x alone separates" in text
    assert "ignore" not in text


def test_shared_rows_are_reported_as_leakage():
    assert re.search(r"share 25 rows \(20% of B; 6.2% of A\).* leakage", get_unwrapped_text("overlapping"))


def test_no_difference_headline_states_upper_bound():
    same = howfar.compare(DATA_DIRECTORY / "penguins_2007.csv", DATA_DIRECTORY / "penguins_2007.csv")
    assert re.search(
        r"No difference found \(p = 1\) in 8 columns or in whole rows", " ".join(str(same).split())
    )
    assert f"above {max(column.high for column in same.columns):.2f}." in " ".join(str(same).split())


def test_wide_table_report_counts_omitted_columns():
    differing = sum(column.different for column in get_report("wide").columns)
    assert f"and 450 more, of which {differing - 50} differ" in get_unwrapped_text("wide")


def test_group_report_shows_matrix_or_distance_from_first_period():
    distances = get_report("species").distances[0]
    assert f"Adelie 50 · {distances[1]:.2f} {distances[2]:.2f}" in get_unwrapped_text("species")
    assert f"2024-01-31 12 rows {get_report('days').distances[0][-1]:.2f}" in get_unwrapped_text("days")


def test_large_matrix_is_split_or_summarized():
    first_lines = re.findall(r"^ ?1 +shop 0 +20 (.*)$", str(get_report("16 groups")), re.M)
    assert " ".join(first_lines).split()[1:] == [f"{d:.2f}" for d in get_report("16 groups").distances[0][1:]]
    _, *others = get_report("25 groups").distances[0]
    assert re.search(
        rf"shop 0 20 {min(others):.2f} shop \d+ {max(others):.2f} shop", get_unwrapped_text("25 groups")
    )


@pytest.mark.parametrize(
    ("proportion", "expected"),
    [(0, "0%"), (1e-7, "<0.01%"), (0.00123, "0.12%"), (0.08, "8%"), (0.9996, "99.96%"), (1, "100%")],
)
def test_format_percent_never_rounds_to_0_or_100(proportion, expected):
    assert format_percent(proportion) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii", "utf-8"])
@pytest.mark.parametrize("name", ["flights", "long names", "days"])
def test_print_succeeds_in_encoding_of_stdout(monkeypatch, name, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    print(get_report(name), flush=True)
    printed = sys.stdout.buffer.getvalue().decode(encoding)
    assert "are different" in printed and ("–" in printed) == (encoding == "utf-8")


@pytest.mark.parametrize("shift", [0, 50])
@pytest.mark.parametrize(
    ("names_a", "names_b", "expected"),
    [
        (["price"], ["cost"], "price is only in A, and cost is only in B (renamed?)."),
        (["price", "tax"], [], "price and tax are only in A."),
        ([], list("uvwyz"), "u, v, w and 2 more are only in B."),
    ],
)
def test_headline_names_unmatched_columns(names_a, names_b, expected, shift):
    values = [index % 7 + 0.5 for index in range(100)]
    a = dict.fromkeys(["x", *names_a], values)
    b = dict.fromkeys(names_b, values) | {"x": [value + shift for value in values]}
    report = howfar.compare(a, b, joint=False)
    headline = " ".join(str(report).split("\n\n")[1].split())
    assert expected in headline and all(name in str(report) for name in names_b)
    assert expected in re.search("<h1>.*</h1>", report.to_html())[0]
    assert "No difference found" not in str(report) + report.to_html()


def test_headline_names_failure_of_report_without_significant_difference():
    report = howfar.compare({"x": [1, 2] * 20}, {"x": [1, 2] * 20}, joint=False).to_dict()
    text = render_terminal_report(report | {"failures": ["whole rows differ in group W7"]})
    assert "A limit is exceeded: whole rows differ in group W7." in text and "No difference" not in text
