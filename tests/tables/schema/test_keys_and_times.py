import datetime

import numpy as np
import polars as pl
import pytest

import howfar
from tests.tables.sources.helpers import read_typed_column, read_typed_tables

RNG = np.random.default_rng(0)
JANUARY = np.datetime64("2024-01-01", "s") + RNG.integers(0, 31 * 86400, 300)
FEBRUARY = np.datetime64("2024-02-01", "s") + RNG.integers(0, 29 * 86400, 300)


def infer_column(name, *tables):
    return read_typed_tables(*({name: values} for values in tables)).columns[0]


def format_codes(numbers, prefix="u"):
    return [f"{prefix}{number}" for number in numbers]


def format_pairs(center, template="{:.4f},{:.4f}"):
    return [template.format(*pair) for pair in RNG.normal(center, 0.1, (300, 2))]


def encode_compact_dates(times):
    return pl.Series(times.astype("datetime64[ms]")).dt.strftime("%Y%m%d").cast(pl.Int64)


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("user_id", range(500), [None] * 500),
        ("user_id", range(500), [7] * 500),
        ("user_id", range(500), [*range(500, 1000)] * 2),
        ("userID", range(500), np.arange(500.0, 1000)),
        ("user_id", [None, *np.arange(500.0)], [None, *np.arange(500.0, 1000)]),
        ("order_id", format_codes(range(100), "ORD "), format_codes(range(100, 200), "ORD ")),
        ("session_id", np.arange(10).repeat(60), np.arange(10, 20).repeat(60)),
        ("batch_id", [17] * 90, [18] * 70),
        ("patient_id", format_codes(range(8)) * 30, format_codes(range(4, 12)) * 30),
        ("ssn", np.arange(300) * 9973 + 10**8, np.arange(300) * 9967 + 10**8),
        ("card_number", np.arange(30).repeat(20) * 9973 + 10**15, np.arange(30) * 9973 + 10**15),
        ("ref", format_codes(range(20_000)), ["abc"] * 500),
        ("ref", format_codes(range(500)), ["not known"] * 500),
        ("email", format_codes(range(500), "a.b@c"), format_codes(range(500), "a.b@c") * 2),
        ("order_id", np.arange(300).repeat(3), np.arange(300, 600).repeat(3)),
        ("order_id", np.arange(40).repeat(12), np.arange(40, 80).repeat(12)),
        ("invoice", format_codes(np.arange(100).repeat(3)), format_codes(np.arange(100, 200).repeat(3))),
        ("customer_number", RNG.choice(10**8, 300), RNG.choice(10**8, 300)),
        ("customer_id", RNG.zipf(1.3, 5000) % 300, RNG.zipf(1.3, 5000) % 300),
        ("ticket", range(1000, 1100), range(5000, 5100)),
        ("Unnamed: 0", range(950, 1010), range(1010, 1055)),
        ("index", range(5), range(5, 10)),
        ("column 1", range(100), range(100, 200)),
        ("x", range(7000, 7400), range(7400, 7800)),
        ("host", [f"10.0.{n}.1" for n in range(100)], [f"10.1.{n}.1" for n in range(100)]),
        ("phone", [f"555-123-{n}" for n in range(100)], [f"555-124-{n}" for n in range(100)]),
        ("event_id", JANUARY.astype(int), FEBRUARY.astype(int)),
        ("hash_id", pl.Series(range(2**63, 2**63 + 50), dtype=pl.UInt64), range(50)),
    ],
)
def test_infer_schema_detects_key_in_either_table_order(name, a, b):
    assert infer_column(name, a, b).type == infer_column(name, b, a).type == "id"


def test_infer_schema_detects_repeated_key_in_single_table():
    assert infer_column("order_id", np.arange(300).repeat(3)).type == "id"


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("price_index", RNG.integers(0, 10**6, 300), RNG.integers(5 * 10**6, 9 * 10**6, 300)),
        ("heat_index", range(100, 200), range(1000, 1100)),
        ("price", range(100, 200), range(1000, 1100)),
        ("price", range(1000), range(1000, 2000)),
        ("x", range(100, 200), range(200, 300)),
        ("x", range(1000), range(5000, 6000)),
        ("x", *np.arange(2**63, 2**63 + 600, dtype=np.uint64).reshape(2, -1)),
        ("key_count", RNG.choice(10**4, 100, replace=False), 10**5 + RNG.choice(10**4, 100, replace=False)),
        ("store_id", RNG.integers(0, 50, 400), RNG.integers(0, 50, 400) // 5),
        ("store_id", RNG.integers(0, 5, 400), RNG.integers(5, 10, 400)),
        ("order_status_id", [1, 2] * 200, [3, 4] * 200),
        ("phone", [0, 1] * 200, [1] * 400),
        ("steps_per_user", np.arange(300) * 997, np.arange(300) * 997 + 10**6),
        ("x", [202401] * 50, [202402] * 50),
        ("period", range(202401, 202451), range(202501, 202551)),
        ("location", format_pairs(40), format_pairs(10)),
        ("location", format_pairs(40, "POINT({:.4f} {:.4f})"), format_pairs(10, "POINT({:.4f} {:.4f})")),
        ("size", format_pairs(40, "{:.3f}x{:.3f}"), format_pairs(10, "{:.3f}x{:.3f}")),
        ("vector", RNG.normal(0, 1, (300, 8)).tolist(), RNG.normal(5, 1, (300, 8)).tolist()),
        ("revenue", JANUARY.astype(int), FEBRUARY.astype(int)),
        ("x", RNG.integers(10**9, 11 * 10**8, 300), RNG.integers(16 * 10**8, 17 * 10**8, 300)),
        ("x", RNG.integers(20_240_000, 20_241_000, 300), RNG.integers(20_250_000, 20_251_000, 300)),
        ("ts", JANUARY.astype(int), FEBRUARY.astype(int) * 1000),
    ],
)
def test_compare_counts_column_that_is_neither_key_nor_time(name, a, b):
    report = howfar.compare({name: a}, {name: b}, joint=False)
    assert report[name].type not in ("id", "datetime")
    assert report.different


def test_infer_schema_keeps_category_when_small_sample_is_distinct():
    population = np.array(format_codes(range(3000)))
    assert infer_column("aircraft", RNG.choice(population, 20_000), population[:30]).type == "category"


def test_infer_schema_keeps_unparsable_values_of_integer_key():
    [table] = read_typed_tables({"id": [*map(str, range(50)), "tmp", None]}).tables
    assert table.frame["id"].to_list()[-3:] == ["49", "tmp", None]


def test_infer_schema_normalizes_number_lists():
    rows = [RNG.normal(size=2 + index % 3).round(2).tolist() for index in range(50)]
    rows[0] = [1.0, 2e-7, None]
    numpy_style = [str(np.array(row, dtype=float)) for row in rows]
    typed = read_typed_tables({"x": rows}, {"x": numpy_style})
    first, second = (table.frame["x"].to_list() for table in typed.tables)
    assert typed.columns[0].is_number_list
    assert first == second and first[0] == "1,2e-7,nan"


@pytest.mark.parametrize("name", ["x", "created_at"])
@pytest.mark.parametrize("ticks_per_second", [1, 10**3, 10**6, 10**9])
def test_infer_schema_decodes_unix_times_in_both_tables(name, ticks_per_second):
    typed = read_typed_tables(
        *({name: month.astype(int) * ticks_per_second} for month in (JANUARY, FEBRUARY))
    )
    assert typed.columns[0].type == "datetime"
    assert typed.tables[1].frame[name].dt.epoch("s").to_list() == FEBRUARY.astype(int).tolist()
    assert "seconds since 1970" in typed.notes[0]


def test_infer_schema_decodes_compact_dates_in_both_tables():
    type_name, (_, days), _ = read_typed_column(encode_compact_dates(JANUARY), encode_compact_dates(FEBRUARY))
    assert type_name == "datetime"
    assert [day.date() for day in days] == FEBRUARY.astype("datetime64[D]").tolist()


@pytest.mark.parametrize(("digit_format", "unit"), [("%Y%m", "M"), ("%Y%m%d%H%M%S", "s")])
def test_infer_schema_decodes_compact_months_and_times(digit_format, unit):
    months = [pl.Series(times.astype("datetime64[ms]")) for times in (JANUARY, FEBRUARY)]
    typed = read_typed_tables(*({"period": one.dt.strftime(digit_format).cast(pl.Int64)} for one in months))
    expected = FEBRUARY.astype(f"datetime64[{unit}]").astype("datetime64[s]").astype(int)
    assert typed.tables[1].frame["period"].dt.epoch("s").to_list() == expected.tolist()


def test_compare_counts_position_of_birth_dates():
    a, b = ({"birth_date": times.astype("datetime64[ms]")} for times in (JANUARY, FEBRUARY))
    assert howfar.compare(a, b, joint=False, fail_above=0.2).failures


@pytest.mark.parametrize("zero_count", [10, 300])
def test_infer_schema_decodes_zero_among_unix_times_as_epoch(zero_count):
    broken = np.r_[np.zeros(zero_count, int), FEBRUARY.astype(int)[zero_count:]]
    type_name, (_, times), _ = read_typed_column(JANUARY.astype(int), broken)
    assert (type_name, times[0]) == ("datetime", datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC))


def test_infer_schema_keeps_zero_among_compact_dates_as_unparsable():
    typed = read_typed_tables({"day": [20240131, 0, 99991231]}, {"day": [20240201]})
    first, zero, last = typed.tables[0].frame.rows()
    assert (first[0].day, zero, last[0].year) == (31, (None, "(a number)"), 9999)
