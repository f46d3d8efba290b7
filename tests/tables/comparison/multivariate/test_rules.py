import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.comparison.multivariate.rules import find_rules
from tests.tables.row_cases import (
    generate_noise_table,
    generate_segment_table,
    pool_rows,
    split_randomly,
)


def get_rules(a, b, **types):
    return howfar.compare(a, b, columns=a.columns, types=types).where


@pytest.fixture(scope="module")
def segment_tables():
    rng = np.random.default_rng(0)
    return generate_segment_table(rng, 20_000, 0.02), generate_segment_table(rng, 20_000, 0.08)


@pytest.mark.parametrize("noise_column_count", [3, 60])
def test_planted_segment_is_only_rule(noise_column_count):
    rng = np.random.default_rng(noise_column_count)
    (rule,) = get_rules(
        generate_segment_table(rng, 20_000, 0.02, noise_column_count),
        generate_segment_table(rng, 20_000, 0.08, noise_column_count),
    )
    assert rule.to_dict() == {
        "rule": "40 <= age < 50 and region is W",
        "columns": ["age", "region"],
        "share": pytest.approx([0.02, 0.08], abs=0.008),
    }


def test_segment_without_marginal_effect_is_found():
    rng = np.random.default_rng(1)
    a, b = generate_noise_table(rng, 4000, 10), generate_noise_table(rng, 4000, 10)
    b = b.with_columns(c0=pl.col("c0").abs() * pl.when(pl.col("c4").is_in(["p", "q"])).then(1).otherwise(-1))
    assert set(get_rules(a, b)[0].columns) == {"c0", "c4"}


def test_random_splits_give_no_rules():
    rng = np.random.default_rng(2)
    table = pl.concat([generate_noise_table(rng, 300, 6)] * 3)
    splits = (pool_rows(*split_randomly(rng, table, 600, 300)) for _ in range(50))
    rules = [
        find_rules(pooled, 0.05, seed, (), None, TableDesign().create_row_design([pooled.a, pooled.b]))
        for seed, pooled in enumerate(splits)
    ]
    assert sum(map(bool, rules)) <= 1


def test_rule_count_and_condition_count_are_bounded():
    rng = np.random.default_rng(3)
    rules = get_rules(
        generate_noise_table(rng, 5000, 4), generate_noise_table(rng, 5000, 4).select(pl.all() + 0.5)
    )
    assert len(rules) == 5
    assert all(1 <= len(rule.conditions) <= 3 for rule in rules)


def test_select_returns_same_rows_for_each_frame_type(segment_tables):
    a, b = segment_tables
    rule = get_rules(a, b)[0]
    expected = b.filter(pl.col("region") == "W", pl.col("age") >= 40, pl.col("age") < 50)
    assert rule.select(b).equals(expected)
    assert rule.select(b.lazy()).collect().equals(expected)
    assert pl.from_arrow(rule.select(b.to_arrow())).equals(expected)
    indexed = b.to_pandas().set_axis(np.arange(b.height) // 2).astype({"region": "category"})
    assert rule.select(indexed).equals(indexed.query("region == 'W' and 40 <= age < 50"))
    assert rule.select(b.clear()).is_empty()


def test_select_filters_dask_partitions(segment_tables):
    dd = pytest.importorskip("dask.dataframe")
    rule, b = get_rules(*segment_tables)[0], segment_tables[1].to_pandas()
    assert list(rule.select(dd.from_pandas(b, npartitions=3)).compute().index) == list(rule.select(b).index)


def test_select_applies_read_options_of_comparison():
    a, b = pl.DataFrame({"x": _NUMBERS}), pl.DataFrame({"x": _NUMBERS[:300] + [-999.0] * 100})
    (rule,) = howfar.compare(a, b, missing=["-999"]).where
    assert (str(rule), rule.select(b).height) == ("x is missing", 100)


def test_select_names_missing_column(segment_tables):
    with pytest.raises(ValueError, match="age"):
        get_rules(*segment_tables)[0].select(segment_tables[0].drop("age"))


_DAYS = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(400)]
_NUMBERS = np.random.default_rng(4).normal(size=400).tolist()


@pytest.mark.parametrize(
    ("a", "b", "column_type", "expected_pattern", "expected_count"),
    [
        (_NUMBERS, _NUMBERS[:300] + [None] * 100, "number", "x is missing", 100),
        (_NUMBERS, _NUMBERS[:300] + [0.0] * 100, "number", "x is 0", 100),
        (_NUMBERS, _NUMBERS[:300] + [float(np.float32(0.7))] * 100, "number", "x is 0.7", 100),
        ([1, 2, 3, 4] * 100, [1, 2, 3, 4] * 75 + [5, 6] * 50, "number", "x >= 5", 100),
        ([None] * 400, [None] * 300 + _NUMBERS[:100], "number", "x is not missing", 100),
        (["a"] * 400, ["a"] * 300 + ["missing"] * 100, "category", 'x is "missing"', 100),
        (["a"] * 400, ["a"] * 300 + list("bcdef") * 20, "category", "x is not a", 100),
        (
            ["ink wash"] * 400,
            ["ink wash"] * 300 + ["Oil wash"] * 100,
            "text",
            'x (lacks|has) the word "(ink|oil)"',
            100,
        ),
        (_DAYS[:50] * 8, _DAYS[:50] * 6 + _DAYS[60:80] * 5, "datetime", "x >= 2024-03-01", 100),
    ],
)
def test_each_condition_type_formats_and_selects_expected_rows(
    a, b, column_type, expected_pattern, expected_count
):
    b = pl.DataFrame({"x": b})
    rule = get_rules(pl.DataFrame({"x": a}, schema=b.schema), b, x=column_type)[0]
    assert re.fullmatch(expected_pattern, str(rule))
    assert rule.mask(b).sum() == rule.mask(b.to_pandas()).sum() == expected_count


def test_narrow_range_gets_bounds_finer_than_bins():
    rng = np.random.default_rng(5)
    a = pl.DataFrame({"x": rng.uniform(0, 1000, 20_000)})
    b = pl.DataFrame({"x": np.append(rng.uniform(0, 1000, 19_000), rng.uniform(613, 617, 1000))})
    assert list(map(str, get_rules(a, b))) == ["613 <= x < 617"]


def test_rules_select_infinite_and_huge_values():
    for extreme in ([np.inf] * 100, [-np.inf] * 100, np.linspace(1e308, 1.79e308, 100).tolist()):
        b = pl.DataFrame({"x": _NUMBERS[:300] + extreme})
        assert 95 <= get_rules(pl.DataFrame({"x": _NUMBERS}), b)[0].mask(b)[300:].sum() <= 100


@pytest.mark.parametrize(
    ("values_a", "values_b"),
    [
        (["Male"] * 390 + ["Female"] * 10, ["male"] * 300 + ["female"] * 100),
        (["no"] * 390 + ["yes"] * 10, [False] * 300 + [True] * 100),
        (["Low"] * 390 + ["None"] * 10, ["Low"] * 300 + ["None"] * 100),
        ([0.25] * 390 + [0.5] * 10, ["25%"] * 300 + ["50%"] * 100),
        ([0.25] * 390 + [0.1] * 10, np.float32([0.25] * 300 + [0.1] * 100)),
        (
            ["13/01/2024"] * 380 + ["01/02/2024"] * 10 + ["05/03/2024"] * 10,
            ["01/02/2024"] * 100 + ["13/01/2024"] * 300,
        ),
    ],
    ids=["case", "truth values", "null token", "percent", "float32", "date order"],
)
def test_mask_agrees_with_share_when_tables_are_formatted_differently(values_a, values_b):
    frames = pl.DataFrame({"x": values_a}), pl.DataFrame({"x": values_b})
    rule = get_rules(*frames)[0]
    assert [rule.mask(frame).mean() for frame in frames] == pytest.approx(rule.share, abs=0.05)
    selected = rule.select(frames[1])
    assert selected.height == 100 and rule.mask(selected).all()
