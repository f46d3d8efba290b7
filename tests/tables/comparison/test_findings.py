import json
import re

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.cli import main

ROW_INDEX = pl.int_range(pl.len())


def generate_orders(seed, row_count=2000):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "order_id": np.arange(row_count) + seed * 10**5,
            "price": rng.lognormal(6, 1, row_count).round(2),
            "airport": rng.choice(["EWR", "JFK", "LGA", "HPN"], row_count, p=[0.4, 0.3, 0.28, 0.02]),
            "weight": rng.normal(size=row_count),
        }
    )


def replace_rows(name, step, value):
    return pl.when(ROW_INDEX % step == 0).then(pl.lit(value)).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("expression", "column", "finding_type", "pattern"),
    [
        (replace_rows("price", 200, -500), "price", "range", r"0\.5% of rows are far below .* down to -500"),
        (
            replace_rows("weight", 2000, 9999),
            "weight",
            "range",
            r"0\.05% of rows are far above .* up to 9999",
        ),
        (replace_rows("weight", 50, None), "weight", "missing", "missing 0% → 2%"),
        (replace_rows("airport", 100, "SWF"), "airport", "new_category", "1 new category in 1% of rows: SWF"),
        (pl.col("airport").replace("HPN", "EWR"), "airport", "lost_category", "1 lost category .*: HPN"),
        (pl.col("order_id") // 2, "order_id", "duplicates", "duplicate keys in 0% → 100% of rows.*"),
        (replace_rows("price", 50, "error"), "price", "unparsable", "not a number in 0% → 2% of rows: error"),
        (pl.lit("heavy").alias("weight"), "weight", "type", "numbers in table A, words in table B"),
    ],
)
def test_incident_is_the_only_finding_and_precedes_the_columns(expression, column, finding_type, pattern):
    report = howfar.compare(generate_orders(1), generate_orders(2).with_columns(expression), joint=False)
    [finding] = report.findings
    assert (finding["column"], finding["type"]) == (column, finding_type)
    assert re.fullmatch(pattern, finding["change"])
    assert report.to_dict()["findings"] == [finding]
    for output in " ".join(str(report).split()), report.to_html():
        assert output.index("Needs attention") < output.index(finding["change"]) < output.index("Columns ")
        assert "No difference found" not in output


def test_duplicate_rows_are_found_without_a_key():
    a, b = (generate_orders(seed, 400).drop("order_id") for seed in (1, 2))
    [finding] = howfar.compare(a, pl.concat([b, b[:100]])).findings
    assert finding == {"column": None, "type": "duplicates", "change": "0% → 20% of rows repeat another row"}


@pytest.mark.parametrize("sizes", [(1000, 1000), (100, 1900), (1900, 100), None], ids=str)
def test_random_splits_seldom_have_findings(sizes):
    rng, report_count = np.random.default_rng(0), 0
    for _ in range(12):
        table = pl.DataFrame(
            {
                "skewed": rng.lognormal(0, 2, 2000),
                "heavy": rng.standard_t(2, 2000),
                "sparse": rng.poisson(0.01, 2000),
                "nulls": np.where(rng.random(2000) < 0.005, np.nan, 1.5),
                "tail": [f"c{value}" for value in rng.zipf(1.5, 2000) % 300],
            }
        )
        if sizes:
            report = howfar.compare(table[: sizes[0]], table[sizes[0] :], joint=False)
        else:
            weeks = table.with_columns(when=pl.date(2024, 1, 1) + pl.duration(weeks=ROW_INDEX % 6))
            report = howfar.compare(weeks, by="when:week", joint=False)
        report_count += bool(report.findings)
    assert report_count <= 1


def test_findings_count_identifying_categories_without_quoting_them():
    a = {"owner": ["sales", "support"] * 100}
    b = {"owner": ["sales", "support", "ann@example.com", "legal"] * 50}
    report = howfar.compare(a, b, joint=False)
    assert report.findings[0]["change"] == "2 new categories in 50% of rows: legal and 1 more"
    assert "ann@" not in str(report) + report.to_html() + json.dumps(report.to_dict())


def test_headline_names_the_period_that_stands_out():
    days = np.arange(70).repeat(20)
    price = np.where(days // 7 == 6, np.nan, np.random.default_rng(0).normal(size=len(days)))
    table = {"when": np.datetime64("2024-01-01") + days, "price": price}
    report = howfar.compare(table, by="when:week", joint=False, independent=True)
    text = " ".join(str(report).split())
    assert "The weeks are different" in text
    assert "2024-W07 stands out from the others, most of all in price." in text
    assert report.findings[0]["change"] == "missing 100% in group 2024-W07, and 0% elsewhere"


WEEK_INDEX = ROW_INDEX // 500


def generate_weeks(seed=1):
    return generate_orders(seed, 5000).with_columns(when=pl.date(2024, 1, 1) + pl.duration(weeks=WEEK_INDEX))


@pytest.mark.parametrize(
    ("weeks", "expression", "pattern"),
    [
        ([1], replace_rows("price", 100, -500), r"in 2024-W02, 1% of rows are far below .* down to -500"),
        (range(3, 10), replace_rows("weight", 50, 99), "in 2024-W04, .* and 4 more, 2% .* up to 99"),
        ([6], replace_rows("airport", 50, "SWF"), "in 2024-W07, 1 new category in 2% of rows: SWF"),
        ([7, 8, 9], replace_rows("airport", 50, "SWF"), "from 2024-W08 on, 1 new category .*: SWF"),
        (range(5, 10), pl.col("airport").replace("HPN", "EWR"), "from 2024-W06 on, 1 lost category .*: HPN"),
        ([4], replace_rows("price", 50, "error"), "not a number in 2% of rows in group 2024-W05, .*: error"),
    ],
)
def test_incident_among_periods_is_the_only_finding_and_names_them(weeks, expression, pattern):
    name = expression.meta.output_name()
    table = generate_weeks().with_columns(pl.when(WEEK_INDEX.is_in(weeks)).then(expression).otherwise(name))
    [finding] = howfar.compare(table, by="when:week", joint=False).findings
    assert finding["column"] == name and re.fullmatch(pattern, finding["change"])


def test_groups_that_are_not_periods_may_have_their_own_categories():
    table = generate_weeks().select(shop=WEEK_INDEX % 3, city=(WEEK_INDEX % 3).cast(pl.String) + "x")
    assert not howfar.compare(table, by="shop", joint=False).findings


def test_page_draws_each_threshold():
    report = howfar.compare(
        generate_orders(1), generate_orders(2), ["price", "weight"], joint=False, fail_above={"price": 0.05}
    )
    assert report.thresholds == {"price": 0.05}
    assert re.findall(r'class="hf-limit" style="left:([\d.]+)%"', report.to_html()) == ["50.0"]


def test_names_replace_the_file_names_and_the_letters(tmp_path, capsys):
    paths = [str(tmp_path / "first.csv"), str(tmp_path / "second.csv")]
    generate_orders(1, 50).write_csv(paths[0])
    generate_orders(2, 50).drop("weight").write_csv(paths[1])
    assert main(["compare", *paths, "--names", "train,today", "--no-joint", "--fail-above", "0.5"]) == 1
    output = capsys.readouterr().out
    assert "column weight is only in train" in output and "B  today" in output and ".csv" not in output
    report = howfar.compare(*paths, names=["train", "today"], joint=False)
    assert (report.a["name"], report.b["name"]) == report.labels == ("train", "today")


@pytest.mark.parametrize("names", ["ab", ["a"], ["a", "a"], ["a", " "], ["a", 1], ["a", "b", "c"]])
def test_invalid_names_are_rejected(names):
    with pytest.raises(ValueError, match="names must be two different"):
        howfar.compare({"x": [1]}, {"x": [2]}, names=names)
