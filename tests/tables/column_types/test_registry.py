"""Properties that every registered column type must have."""

import json
import pickle
from operator import attrgetter

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.column_types import registry
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.text import LengthFeature
from tests.tables.column_cases import compare_many_columns, compare_single_column

# Random values for each type that the schema can parse. A new type is tested with those of its `parser_type`.
GENERATORS = {
    "number": lambda rng, size: rng.normal(size=size),
    "category": lambda rng, size: np.char.add("level ", rng.geometric(0.2, size).astype(str)),
    "datetime": lambda rng, size: rng.integers(17 * 10**14, 18 * 10**14, size).astype("datetime64[us]"),
    "text": lambda rng, size: [" ".join(f"w{word}" for word in row) for row in rng.zipf(1.3, (size, 6))],
    "id": lambda rng, size: np.char.add("u", rng.integers(0, 10**9, size).astype(str)),
    "list": lambda rng, size: [rng.normal(size=width).tolist() for width in rng.integers(3, 5, size)],
    "embedding": lambda rng, size: rng.normal(size=(size, 24)).tolist(),
}
get_statistics = attrgetter("hellinger", "low", "high", "p_value")


class InitialType(ColumnType):
    """An extension type, which compares strings by their first character."""

    name, parser_type = "initial", "text"

    def create_accumulators(self, column, factory):
        return {"initial": factory.create_category_accumulator()}

    def derive_values(self, column, values):
        return {"initial": values.str.head(1)}

    def extract_features(self, column, rows, show_values):
        return [LengthFeature(column)]


@pytest.fixture(params=[*registry.COLUMN_TYPES, InitialType()], ids=attrgetter("name"))
def column_type(request, monkeypatch):
    if request.param not in registry.COLUMN_TYPES:
        monkeypatch.setattr(registry, "COLUMN_TYPES", [*registry.COLUMN_TYPES, request.param])
    return request.param


def generate_values(column_type, size, seed):
    return pl.Series(
        GENERATORS[column_type.parser_type or column_type.name](np.random.default_rng(seed), size)
    )


def build_types(column_type, names=("x",)):
    return dict.fromkeys(names, column_type.name) if column_type.parser_type else None


def test_equal_columns_have_distance_zero(column_type):
    values = generate_values(column_type, 300, 0)
    column = compare_single_column(values, values, types=build_types(column_type))
    assert (column.type, column.hellinger, column.different) == (column_type.name, 0, False)


def test_statistics_do_not_depend_on_row_order_or_table_order(column_type):
    a, b = generate_values(column_type, 300, 0), generate_values(column_type, 120, 1)
    expected = compare_single_column(a, b, types=build_types(column_type))
    swapped = compare_single_column(b.reverse(), a.reverse(), types=build_types(column_type))
    assert get_statistics(swapped) == pytest.approx(get_statistics(expected))


def test_statistics_do_not_depend_on_chunk_boundaries(column_type, monkeypatch):
    a, b = generate_values(column_type, 300, 0), generate_values(column_type, 120, 1)
    expected = compare_single_column(a, b, types=build_types(column_type))
    monkeypatch.setattr(type(column_type), "max_chunk_bytes", 600)
    assert compare_single_column(a, b, types=build_types(column_type)) == expected


@pytest.mark.parametrize("null_count", [150, 300])
def test_gate_fails_increase_in_null_rate(column_type, null_count):
    a, b = generate_values(column_type, 300, 0), generate_values(column_type, 300, 1)
    b = b[null_count:].extend_constant(None, null_count)
    report = howfar.compare(a.to_frame("x"), b.to_frame("x"), types=build_types(column_type), fail_above=0.2)
    assert report["x"].change.startswith("missing 0% → ") and report.failures[0].startswith("column x")
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["columns"][0]["missing"][0] == 0
    assert "missing 0%" in str(report) and "missing 0%" in report.to_html()


def test_random_splits_keep_type_one_error_rate(column_type):
    a, b = ([generate_values(column_type, size, [size, seed]) for seed in range(40)] for size in (150, 50))
    columns = compare_many_columns(a, b, types=build_types(column_type, map(str, range(40))))
    assert sum(column.p_value <= 0.05 for column in columns) <= 5


def test_random_groups_do_not_differ(column_type):
    table = pl.DataFrame({"x": generate_values(column_type, 400, 0), "group": list("aabbbcde") * 50})
    report = howfar.compare(table, by="group", types=build_types(column_type), joint=False)
    assert not report.different and len(report["x"].bars["shares"]) == 5


def test_column_type_is_picklable(column_type):
    assert pickle.loads(pickle.dumps(column_type)).name == column_type.name


def test_compare_rejects_unknown_type_and_lists_registered_ones():
    with pytest.raises(ValueError, match=r"^types must be .*number, category, datetime, text, id.*'integer'"):
        howfar.compare({"x": [1]}, {"x": [2]}, types={"x": "integer"})


@pytest.mark.parametrize("spellings", [("Female", "female"), ("female", "Female"), ("FEMALE", "female")])
def test_rule_mask_agrees_with_share_when_spellings_differ(spellings):
    a = pl.DataFrame({"sex": [spellings[0]] * 500 + ["male"] * 400 + ["other"] * 100})
    b = pl.DataFrame({"sex": [spellings[1]] * 100 + ["male"] * 750 + ["other"] * 150})
    rule = howfar.compare(a, b).where[0]
    assert str(rule).lower() == "sex is female"
    assert [rule.mask(a).mean(), rule.mask(b).mean()] == [0.5, 0.1] == pytest.approx(rule.share, abs=0.05)
