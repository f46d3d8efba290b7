import datetime
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.containers.hashing import hash_values
from howfar.tables.schema.statistics import DistinctSketch
from tests.tables.sources.helpers import (
    collect_rows,
    create_orders,
    get_contents,
    read_typed_column,
    read_typed_tables,
)

DATA_DIRECTORY = Path(__file__).parents[3] / "examples" / "data"
RNG = np.random.default_rng(0)


def create_utc_time(*fields):
    return datetime.datetime(*fields, tzinfo=datetime.UTC)


def test_infer_schema_infers_types_of_example_tables():
    def infer_types(*names):
        return {
            column.name: column.type
            for column in read_typed_tables(*(DATA_DIRECTORY / name for name in names)).columns
        }

    flights = infer_types("flights_jan.csv.gz", "flights_jul.csv.gz")
    assert {name: type_name for name, type_name in flights.items() if type_name != "number"} == {
        **dict.fromkeys(["carrier", "tailnum", "origin", "dest"], "category"),
        "time_hour": "datetime",
    }
    tate = infer_types("tate_1990s.csv.gz", "tate_2000s.csv.gz")
    assert [tate[name] for name in ["id", "artist", "title", "year"]] == ["id", "category", "text", "number"]


def test_infer_schema_keeps_values_of_clean_table():
    frame = create_orders()
    result = read_typed_tables(frame)
    types = "id datetime datetime category category category text number number"
    assert [column.type for column in result.columns] == types.split()
    names = ["city", "zip", "comment", "items", "amount"]
    assert result.tables[0].frame[names].equals(frame[names])


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,234.5", "12,34,567", "1'000", "2 000"], [1234.5, 1234567, 1000, 2000]),
        (["1.234,5", "1.234", ",5"], [1234.5, 1234, 0.5]),
        (["−1.5", "(2)", "3-", "+4", "５", " 6 ", "1E3", "-Inf"], [-1.5, -2, -3, 4, 5, 6, 1000, -np.inf]),
        (["12 kg", "3.5kg", "4"], [12, 3.5, 4]),
        (["-€5", "€ 6,50", "7 €"], [-5, 6.5, 7]),
        (["-1 days +23:59:59.999999999", "-04:30:00", "P1DT0H0M1.5S", "-PT3S"], [-1e-9, -16200, 86401.5, -3]),
        (["9:30", "1:05:30 PM", "12:00 am", "2 days 00:00:01.5"], [34200, 47130, 0, 172801.5]),
        (["9007199254740993", "NA", "-1"], [2**53 + 1, None, -1]),
    ],
)
def test_infer_schema_parses_number_formats(texts, values):
    assert read_typed_column(texts) == ("number", [values], "")


def test_infer_schema_converts_percentages_beside_proportions():
    assert read_typed_column(["12.3%", "50%"], [0.123, 0.5])[1] == [[0.123, 0.5]] * 2


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T15:05:00Z",
        "2024-01-31 16:05+01:00",
        "2024-01-31T09:35:00.000-0530",
        "2024-01-31 15:05:00 UTC",
        "2024-01-31T16:05:00+01:00[Europe/Paris]",
        "2024-01-31 10:05:00 EST",
        "20240131T150500Z",
        "31.01.2024 15:05",
        "1/31/24 3:05 PM",
        "January 31st, 2024 at 3:05pm",
        "Wed, 31 Jan 2024 15:05:00 GMT",
        "Wed Jan 31 15:05:00 +0000 2024",
        "31/Jan/2024:08:05:00 -0700",
        "31JAN2024:15:05:00",
        "2024年1月31日 15:05",
    ],
)
def test_infer_schema_parses_datetime_formats(text):
    assert read_typed_column([text])[:2] == ("datetime", [[create_utc_time(2024, 1, 31, 15, 5)]])


def test_infer_schema_parses_period_as_its_first_day():
    assert read_typed_column(["2024Q2", "2024-04-01/2024-04-07"])[1] == [[create_utc_time(2024, 4, 1)] * 2]
    assert read_typed_column(["2024-03"], ["Mar 2024"])[1] == [[create_utc_time(2024, 3, 1)]] * 2


def test_infer_schema_parses_iso_weeks():
    weeks = {"2020-W53": (2020, 53, 1), "2025W01": (2025, 1, 1), "2024-w05-3": (2024, 5, 3)}
    expected = [create_utc_time(*date.fromisocalendar(*week).timetuple()[:3]) for week in weeks.values()]
    assert read_typed_column(list(weeks))[:2] == ("datetime", [expected])
    # The year 2023 has 52 weeks.
    assert read_typed_column(["2023-W53"])[0] == "category"


def test_infer_schema_parses_minority_date_formats():
    texts = ["2024-01-31"] * 200 + ["1 Feb 2024", "2024-02-01 12:00", "soon"]
    _, [values], notes = read_typed_column(texts)
    assert values[-4:] == [
        create_utc_time(2024, 1, 31),
        create_utc_time(2024, 2, 1),
        create_utc_time(2024, 2, 1, 12),
        None,
    ]
    assert "1 unparsable value among its dates" in notes


def test_infer_schema_keeps_nanoseconds_and_distant_years():
    [table] = read_typed_tables({"x": ["2024-01-31T00:00:00.000000001"], "y": ["9999-12-31"]}).tables
    assert table.frame["x"].dt.nanosecond().item() == 1
    assert table.frame["y"].item() == create_utc_time(9999, 12, 31)


def test_infer_schema_notes_naive_times_beside_zoned_times():
    assert "taken to be in UTC" in read_typed_column(["2024-01-31 10:00"], ["2024-01-31 10:00Z"])[2]


@pytest.mark.parametrize("number", [45322, 20240131, 1706659200, 1706659200000])
def test_infer_schema_decodes_numbers_beside_dates(number):
    assert read_typed_column(["2024-01-31"], [number])[:2] == (
        "datetime",
        [[create_utc_time(2024, 1, 31)]] * 2,
    )


def test_infer_schema_infers_date_order_per_table():
    _, values, _ = read_typed_column(["01/02/2024", "13/02/2024"], ["02/01/2024", "02/13/2024"])
    assert values == [[create_utc_time(2024, 2, 1), create_utc_time(2024, 2, 13)]] * 2


def test_infer_schema_resolves_ambiguous_formats_by_options(save):
    path = save("x;day\n1.234;01/02/2024\n")
    assert read_typed_tables(path, decimal=",", date_order="dmy").tables[0].frame.row(0) == (
        1234,
        create_utc_time(2024, 2, 1),
    )
    assert read_typed_tables(path, decimal=".", date_order="mdy").tables[0].frame.row(0) == (
        1.234,
        create_utc_time(2024, 1, 2),
    )


def test_infer_schema_rejects_dates_in_both_orders():
    with pytest.raises(ValueError, match="written both ways"):
        read_typed_column(["13/01/2024"] * 100 + ["01/13/2024", "01/02/2024"])


def test_infer_schema_parses_dotted_database_timestamps():
    _, (first, second), _ = read_typed_column(
        ["2023-06-15-18.05.34.000000"], ["15-JUN-23 06.05.34.000000 PM"]
    )
    assert first == second == [create_utc_time(2023, 6, 15, 18, 5, 34)]


def test_infer_schema_reports_mismatch_of_numbers_and_words():
    result = read_typed_tables({"x": ["1", "2", "NA"]}, {"x": ["low", "high", "NA"]})
    assert result.columns[0].mismatch == "numbers in A, words in B"
    assert get_contents(result)[1] == [
        [("(a number)",), ("(a number)",), (None,)],
        [("low",), ("high",), (None,)],
    ]


def test_infer_schema_gives_null_column_the_type_of_other_table():
    for values, type_name in [([1.5], "number"), (["2024-01-31"], "datetime"), (["a"], "category")]:
        for nulls in ([None], ["NA"], [np.nan]):
            actual, (first, _), notes = read_typed_column(nulls, values)
            assert (actual, first, notes) == (type_name, [None], "")


@pytest.mark.parametrize(
    "words",
    [
        ["00123", "90210"],
        ["1", "2", "3", "4+"],
        ["1.2.3", "1.10.0"],
        ["None", "Mild"],
        ["NA", "US", "DE"],
        ["+", "-"],
        ["Aa", "aa", "AA"],
        ["M", "F"],
        ["yes", "no"],
        ["May", "June"],
        ["1-5", "6-10"],
    ],
)
def test_infer_schema_leaves_categories_unchanged(words):
    assert read_typed_column(words * 20, words * 20)[:2] == ("category", [words * 20] * 2)


def test_infer_schema_applies_numeric_null_token_to_categories():
    [table] = read_typed_tables({"carrier": ["UA", "AA", "NA"], "delay": ["1", "2", "NA"]}).tables
    assert table.frame.row(2) == (None, None)


def test_infer_schema_notes_codes_without_leading_zeros_in_one_table():
    assert "types={'x': 'number'}" in read_typed_column(["00123", "90210"], [123, 90210])[2]


@pytest.mark.parametrize(
    ("name", "values", "type_name"),
    [
        ("row", range(200), "id"),
        ("userId", RNG.choice(10**9, 200), "id"),
        ("ref", [f"{n:x}-{n}" for n in RNG.choice(10**9, 200)], "id"),
        ("order_id", [str(10**20 + n) for n in range(200)], "id"),
        ("income", RNG.choice(10**6, 200), "number"),
        ("paid", RNG.choice(10**6, 200), "number"),
        ("shop_id", RNG.choice(50, 200), "number"),
        ("id", np.arange(200.0), "id"),
        ("id", np.arange(200) + 0.5, "number"),
        ("score", range(10), "number"),
        ("name", [f"Ann {n} Lee" for n in range(200)], "text"),
        ("town", ["New York", "San Juan"] * 100, "category"),
    ],
)
def test_infer_schema_distinguishes_keys_numbers_categories_and_text(name, values, type_name):
    assert read_typed_tables({name: values[::2]}, {name: values[1::2]}).columns[0].type == type_name


def test_infer_schema_applies_requested_type():
    assert read_typed_column([1, 2], types={"x": "category"})[:2] == ("category", [["1", "2"]])
    assert read_typed_column(["007", "x"], types={"x": "number"})[:2] == ("number", [[7, None]])
    assert read_typed_column([20240131], types={"x": "datetime"})[1] == [[create_utc_time(2024, 1, 31)]]
    with pytest.raises(ValueError, match="no value of 'x' can be parsed as a number"):
        read_typed_column(["a"], types={"x": "number"})


def test_infer_schema_matches_and_selects_normalized_column_names():
    first, second = {"Body Mass": [1], "a": [1], "b": [1]}, {"c": [1], "b": [1], "body_mass": [2]}
    result = read_typed_tables(first, second, ignore=["B"])
    assert [column.name for column in result.columns] == ["Body Mass"]
    assert result.only_in == (("a",), ("c",))
    with pytest.raises(ValueError, match=r"columns= names 'bodymas'.*Did you mean 'Body Mass'"):
        read_typed_tables(first, second, columns=["bodymas"])
    with pytest.raises(ValueError, match="no column in common: A has 'x'; B has 'y'"):
        read_typed_tables({"x": [1]}, {"y": [1]})


@pytest.mark.parametrize("seed", range(12))
def test_infer_schema_does_not_depend_on_row_order_or_chunks(seed, save, streaming):
    rng = np.random.default_rng(seed)
    pools = [
        ["1", "22", "333", "NA"],
        ["1.5", "1.250", "2", "1e3"],
        ["1,5", "2", "1.000"],
        ["00123", "07"],
        ["13/02/2024", "01/02/2024"],
        ["2024-01-31", "2024-01-31 10:00"],
        ["red", "Red ", "None"],
    ]
    frame = pl.DataFrame(
        {
            f"x{index}": [
                *rng.choice(pools[majority], 300 - minority_count),
                *rng.choice(pools[other], minority_count),
            ]
            for index, (majority, other, minority_count) in enumerate(
                zip(*rng.integers(7, size=(2, 6)), [1, 3, 9] * 2, strict=True)
            )
        }
    ).with_row_index()
    expected = read_typed_tables(save(frame.write_csv()))
    streaming(4000)
    actual = read_typed_tables(save(frame.sample(fraction=1, shuffle=True, seed=seed).write_csv()))
    assert (actual.columns, actual.notes) == (expected.columns, expected.notes)
    assert collect_rows(actual.tables[0]).sort("index").equals(expected.tables[0].frame.sort("index"))


@pytest.mark.parametrize("distinct", [10, 16_000, 300_000])
def test_distinct_sketch_estimates_count_and_merges_exactly(distinct):
    hashes = hash_values(pl.Series(np.arange(2 * distinct) % distinct))
    single, merged = (
        DistinctSketch.from_hashes(hashes),
        DistinctSketch.from_hashes(hashes[:7]) | DistinctSketch.from_hashes(hashes[7:]),
    )
    assert merged.distinct_count == single.distinct_count == pytest.approx(distinct, rel=0.03)


@pytest.mark.parametrize("values", [[0.5, 1.5, 2.5], [date(2024, 1, day) for day in (1, 2, 3)]])
@pytest.mark.parametrize("lists", [[[0.5, 1.5]] * 2, [[0.5, 1.5], None] * 30, [None] * 3])
def test_compare_finds_lists_in_place_of_numbers_or_dates(values, lists):
    a, b = {"x": values * 100}, pl.DataFrame({"x": lists}, {"x": pl.List(pl.Float64)})
    assert howfar.compare(a, b, joint=False).different
