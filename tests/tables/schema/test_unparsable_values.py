import pickle

import numpy as np
import polars as pl
import pytest

from howfar.tables.schema.typed_tables import infer_schema
from howfar.tables.sources.opening import open_table
from howfar.tables.sources.options import ReadOptions
from tests.tables.sources.helpers import collect_rows, read_typed_column, read_typed_tables

WEIGHTS = [str(weight) for weight in np.random.default_rng(0).normal(70, 9, 300).round(3)]


def read_rows(*columns, **options):
    typed = read_typed_tables(*({"x": column} for column in columns), **options)
    return [collect_rows(table).rows() for table in typed.tables]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.5", "2.5", "<0.5"], [(1.5, None), (2.5, None), (None, "<0.5")]),
        (["250.0", "401.9", " V58.6"], [(250, None), (401.9, None), (None, "V58.6")]),
        (["1", "2", "3", "Crew", "NA"], [(1, None), (2, None), (3, None), (None, "Crew"), (None, None)]),
        (["1.5 kg", "2 kg", "3 lbs"], [(1.5, None), (2, None), (None, "(a number in lb)")]),
        (["1.5", "2.5", "2024-01-31"], [(1.5, None), (2.5, None), (None, "(a date)")]),
    ],
)
def test_infer_schema_stores_unparsable_values_beside_numbers(texts, expected):
    assert read_rows(texts * 20, texts[:2]) == [expected * 20, expected[:2]]


def test_infer_schema_treats_unparsable_value_in_missing_option_as_null():
    assert read_rows(["1.5", "2.5", "refused"], missing=["refused"]) == [[(1.5,), (2.5,), (None,)]]


@pytest.mark.parametrize(("first", "second"), [("kg", "lb"), ("€", "$"), ("ms", "s")])
def test_infer_schema_reports_mismatch_of_explicit_units(first, second):
    typed = read_typed_tables({"x": [f"20.1 {first}"] * 30}, {"x": [f"20.1 {second}"] * 30})
    assert typed.columns[0].mismatch == f"{first} in A, {second} in B"
    assert typed.tables[1].frame["x"].unique().to_list() == [f"(a number in {second})"]


@pytest.mark.parametrize("other", ["20.1 lbs", "20.1"])
def test_infer_schema_accepts_synonym_or_absence_of_unit(other):
    assert read_rows(["20.1 lb"], [other]) == [[(20.1,)]] * 2


def test_infer_schema_uses_one_unit_for_tables_with_mixed_units():
    first, second = read_rows(["1.5 kg"] * 60 + ["2.5 lb"] * 40, ["1.5 kg"] * 45 + ["2.5 lb"] * 55)
    assert set(first) == set(second) == {(1.5, None), (None, "(a number in lb)")}


@pytest.mark.parametrize("chunk_bytes", [None, 500])
def test_infer_schema_notes_changed_spelling_of_version(save, streaming, chunk_bytes):
    if chunk_bytes:
        streaming(chunk_bytes)
    paths = [save("n,version\n" + "1,3.9\n" * 500 + f"2,{last}\n", f"{last}.csv") for last in ("3.1", "3.10")]
    [note] = read_typed_tables(*paths).notes
    assert "spelling changes from '3.1' in" in note and "to '3.10' in" in note


def test_infer_schema_does_not_note_trailing_zero_of_integer():
    assert read_typed_column(["3", "3.5"], ["3.0", "3.5"])[2] == ""


@pytest.mark.parametrize("dtype", [pl.UInt64, pl.String, pl.Decimal(38, 0)])
def test_infer_schema_keeps_unsigned_64_bit_integers_exact(dtype):
    a, b = [2**63 + 1, 2**64 - 1, 5] * 2, [2**63 + 2, 2**64 - 2, 5] * 2
    columns = (pl.Series(values, dtype=pl.UInt64).cast(dtype) for values in (a, b))
    assert read_typed_column(*columns) == ("number", [a, b], "")


def test_infer_schema_keeps_close_integers_beyond_64_bits_distinct():
    a, b = [str(10**25 + 1)] * 5, [str(10**25 + 2)] * 5
    assert read_typed_column(a, b)[:2] == ("category", [a, b])


def test_notes_quote_common_unparsable_value_but_no_identifying_one():
    sources = {"x": WEIGHTS + ["refused"] * 10 + ["Ann Lee"] + ["ann@example.org"] * 12}, {"x": WEIGHTS}
    [note] = read_typed_tables(*sources).notes
    assert "23 unparsable values among its numbers ('refused')" in note
    tables = [open_table(source, ReadOptions(), "table") for source in sources]
    assert "'Ann Lee'" in infer_schema(tables, show_values=True).notes[0]


def test_notes_quote_no_rare_label_that_was_merged():
    names = [f"Name{number}" for number in range(300)] * 2
    type_name, (first, second), notes = read_typed_column(names, [name.upper() for name in names])
    assert (type_name, first) == ("category", second)
    assert "300 values matched" in notes and "NAME" not in notes


@pytest.mark.parametrize("table_index", [0, 1])
def test_parse_table_reproduces_values_of_comparison(table_index):
    sources = [
        {"sex": ["Female", "Male"] * 3, "rate": ["12%", "50%"] * 3, "day": ["01/02/2024", "13/02/2024"] * 3},
        {"sex": ["female", "male"] * 3, "rate": [0.12, 0.5] * 3, "day": ["01/02/2024", "02/13/2024"] * 3},
    ]
    typed = read_typed_tables(*sources)
    parsers = pickle.loads(pickle.dumps(typed.parsers))
    table = open_table(pl.DataFrame(sources[table_index]).head(2), ReadOptions(), "rows")
    assert parsers.parse_table(table, ["sex", "rate", "day"]).equals(typed.tables[table_index].frame.head(2))
