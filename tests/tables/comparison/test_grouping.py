import json

import numpy as np
import polars as pl
import pytest

import howfar


def generate_shops(shifts, group_size=300):
    rng = np.random.default_rng(0)
    shop = np.repeat(np.arange(len(shifts)), group_size)
    price, noise = rng.normal(size=(2, len(shop)))
    return pl.DataFrame({"shop": shop, "price": price + np.take(shifts, shop), "noise": noise})


def test_two_groups_give_same_report_as_two_tables():
    table = generate_shops([0, 1])
    separate = howfar.compare(*table.partition_by("shop", include_key=False)).to_dict()
    grouped = howfar.compare(table, by="shop").to_dict()
    assert grouped == separate | {"a": {"name": "0", "rows": 300}, "b": {"name": "1", "rows": 300}}


def test_more_groups_give_distance_matrix_and_classifier_test():
    report = howfar.compare(generate_shops([0, 0, 1, 3]), by="shop", fail_above=0.2)
    expected = np.sqrt(1 - np.exp(-(np.subtract.outer([0, 0, 1, 3], [0, 0, 1, 3]) ** 2) / 8))
    np.testing.assert_allclose(report.distances, expected, atol=0.09)
    assert [(column.name, column.different) for column in report.columns] == [
        ("price", True),
        ("noise", False),
    ]
    assert report.classifier["different"] and report.classifier["columns"] == ["price"]
    assert len(report.failures) >= 1 and json.dumps(report.to_dict(), allow_nan=False)


def test_identically_distributed_groups_are_not_different():
    assert not howfar.compare(generate_shops([0] * 5), by="shop").different


def test_gradual_drift_across_groups_is_significant():
    report = howfar.compare(generate_shops(np.linspace(0, 0.6, 30), group_size=40), by="shop", joint=False)
    assert report["price"].p_value < 1e-3 and not report["noise"].different


def test_group_distances_use_only_significant_columns():
    table = generate_shops([0, 0, 0, 2], group_size=50)
    noise = {
        f"noise {index}": column for index, column in enumerate(np.random.default_rng(1).random((20, 200)))
    }
    wide = howfar.compare(table.with_columns(**noise), by="shop", joint=False)
    assert wide.distances == howfar.compare(table, by="shop", columns=["price"], joint=False).distances


def test_groups_differing_only_in_correlation_are_different():
    table = generate_shops([0, 0, 0]).with_columns(
        noise=pl.col("noise") / 3 + pl.col("price") * pl.when(shop=2).then(-1).otherwise(1)
    )
    report = howfar.compare(table, by="shop")
    assert report.different and set(report.classifier["columns"]) == {"price", "noise"}


def test_null_forms_group_and_tiny_group_is_excluded_from_classifier():
    table = generate_shops([0, 0, 0]).with_columns(shop=pl.Series(["b"] * 450 + [None] * 448 + ["a"] * 2))
    report = howfar.compare(table, by="shop")
    assert [tuple(group.values()) for group in report.groups] == [("a", 2), ("b", 450), ("(missing)", 448)]
    assert report.classifier["rows_used"] == [0, 450, 448]


@pytest.mark.parametrize(
    "period, first, count",
    [("day", "2023-12-01", 91), ("week", "2023-W48", 14), ("month", "2023-12", 3)],
)
def test_periods_report_distance_from_first(period, first, count):
    days = np.repeat(np.arange(91), 20)
    price = np.random.default_rng(0).normal(size=len(days)) + days / 20
    table = {"when": np.datetime64("2023-12-01") + days, "price": price}
    report = howfar.compare(table, by=f"when:{period}", joint=False)
    assert (report.groups[0]["name"], len(report.groups)) == (first, count)
    assert [entry["hellinger"] for entry in report.from_first] == report.distances[0]
    assert report.from_first[0]["hellinger"] == 0 and report.from_first[-1]["hellinger"] > 0.7


def test_key_column_need_not_be_selected():
    for options in {"columns": ["price"]}, {"ignore": ["shop", "noise"]}:
        report = howfar.compare(generate_shops([0, 1]), by="Shop", joint=False, **options)
        assert [column.name for column in report.columns] == ["price"]


@pytest.mark.parametrize(
    "groups, by, message",
    [
        (101, "shop", "more than 100 groups"),
        (1, "shop", "one group"),
        (3, "shop:month", "needs dates"),
        (3, "shop:fortnight", "not a period"),
        (3, "shopp", "Did you mean 'shop'"),
    ],
)
def test_invalid_grouping_raises_value_error(groups, by, message):
    with pytest.raises(ValueError, match=message):
        howfar.compare(generate_shops([0] * groups, group_size=3), by=by)


def test_unparsable_key_values_form_groups():
    table = generate_shops([0] * 5, group_size=100)
    table = table.with_columns(shop=pl.Series([*"123"] * 160 + ["Crew"] * 10 + [None] * 10))
    groups = howfar.compare(table, by="shop", types={"shop": "number"}, joint=False).groups
    assert [tuple(group.values()) for group in groups] == [
        ("1", 160),
        ("2", 160),
        ("3", 160),
        ("Crew", 10),
        ("(missing)", 10),
    ]
