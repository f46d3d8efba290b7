"""Headers, preambles, units, footers and unnamed columns."""

import numpy as np
import pandas as pd
import pytest

from howfar.tables.sources.opening import open_table
from tests.tables.sources.helpers import create_workbook, read_columns, read_typed_tables

TREES = [[5.1, 3.5, "oak"], [4.9, 3.0, "elm"], [6.2, 2.9, "oak"], [5.5, 4.2, "elm"]] * 5
HEADER = ["height", "girth", "species"]
COLUMNS = dict(zip(HEADER, map(list, zip(*TREES, strict=True)), strict=True))


def format_rows(rows):
    return "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "rows",
    [
        TREES,
        [[5.1, 3.5, "yew"], *TREES],
        [[5.1, None, None], *TREES],
        [["oak", 1.5], ["elm", 2.5], ["ash", 0.5]],
        [[39, "clerk", 77516], [50, "manager", 83311], [38, "clerk", 215646]],
        [["Ann", 34], ["Bob", 51], ["Cy", 28]],
        [["2024-01-05", "north", 3], ["2024-01-06", "south", 4], ["2024-01-07", "east", 1]],
        [[7, 3, 12], [4, 9, 1], [8, 2, 5]],
        [["x", "s"], ["b", "s"], ["x", "y"], ["b", "y"]],
        [["u2780", "gold"], ["u14", "silver"], ["u8143", "bronze"]],
        [["ann@example.com", "gold"], ["bob@example.com", "silver"]],
    ],
    ids=lambda rows: str(rows[0]),
)
@pytest.mark.parametrize("title", ["", "Survey\n\n"])
def test_headerless_file_keeps_all_rows(rows, title, save):
    columns, notes = read_columns(save(title + format_rows(rows)))
    assert list(columns) == [f"column {number + 1}" for number in range(len(rows[0]))]
    assert len(columns["column 1"]) == len(rows)
    assert "has no header" in notes


def test_row_of_words_below_sparse_rows_is_not_the_header(save):
    rows = [["a", "b", "c"], ["p", 3, None], [None, 1, "q"], ["r", "Crew", "s"], *[["t", 2, "u"]] * 9]
    assert open_table(save(format_rows(rows))).column_names == ("a", "b", "c")


def test_headerless_files_are_matched_by_position(save):
    result = read_typed_tables(save(format_rows(TREES)), save(format_rows(TREES[1:]), "b.csv"))
    assert [column.name for column in result.columns] == ["column 1", "column 2", "column 3"]
    assert [table.row_count for table in result.tables] == [20, 19]


@pytest.mark.parametrize(
    "header",
    [
        ["country", 2019, 2020, 2021],
        ["country", 2021, 2020, 2019],
        ["gene", 0.25, 0.5, 0.75],
        ["country", "1/22/20", "1/23/20", "1/24/20"],
        ["shop", 1, 2, 3],
        ["label", 0, 1, 2],
        ["well", 600, 450, 280],
        ["name", "total", 10, 5],
    ],
    ids=str,
)
def test_header_with_numeric_names_is_recognized(header, save):
    values = np.random.default_rng(0).normal(5, 2, (12, 3)).round(3)
    rows = [[f"row{index}", *row] for index, row in enumerate(values.tolist())]
    assert open_table(save(format_rows([header, *rows]))).column_names == tuple(map(str, header))


@pytest.mark.parametrize("seed", range(30))
def test_random_table_has_same_rows_with_and_without_header(seed, save):
    rng = np.random.default_rng(seed)
    generators = [
        lambda: rng.integers(10, 1000, 40),
        lambda: rng.choice(["oak", "elm", "ash"], 40),
        lambda: rng.normal(0, 10, 40).round(2),
        lambda: np.datetime64("2024-01-01") + rng.integers(0, 300, 40),
    ]
    indices = rng.permutation([1, rng.choice([0, 2, 3]), *rng.integers(0, 4, rng.integers(0, 4))])
    frame = pd.DataFrame({f"name{number}": generators[index]() for number, index in enumerate(indices)})
    with_header, _ = read_columns(save(frame.to_csv(index=False)))
    without_header, _ = read_columns(save(frame.to_csv(index=False, header=False)))
    assert list(with_header) == list(frame.columns)
    assert list(with_header.values()) == list(without_header.values())
    assert len(with_header["name0"]) == 40


@pytest.mark.parametrize("unnamed_index", [0, 1, 2])
@pytest.mark.parametrize("mode", ["csv", "streamed", "xlsx"])
def test_unnamed_column_with_late_values_is_kept(unnamed_index, mode, save, streaming):
    rows = [["x", "y"], *([index, "a"] for index in range(310))]
    for number, row in enumerate(rows):
        row.insert(unnamed_index, "late" if number > 300 else None)
    if mode == "streamed":
        streaming(500)
    path = save(create_workbook(sheet=rows), "a.xlsx") if mode == "xlsx" else save(format_rows(rows))
    assert read_columns(path)[0][f"column {unnamed_index + 1}"] == [None] * 300 + ["late"] * 10


def test_skipped_empty_column_and_rows_are_noted(save):
    rows = [[*row, None] for row in [HEADER, *TREES[:9], [None] * 3, *TREES[9:]]]
    columns, notes = read_columns(save(format_rows(rows)))
    assert columns == COLUMNS
    assert "skipped 'column 4'" in notes and "skipped 1 empty row" in notes


FOOTERS = [
    [["Note: heights are in metres"], ["and were measured in May"]],
    [["Heights are provisional."], ["Ask Ann Smith for details."]],
    [["Source: survey", " 2024"], ["Ann Smith", " forestry office"]],
    [["Note:", "Ann Smith measured these"]],
]


def test_footnote_with_as_many_fields_as_the_table_is_skipped(save):
    columns, _ = read_columns(save("height,age\n1.5,3\n2.5,4\n3.5,5\n\nSource: ACME, 2024\n"))
    assert columns == {"height": [1.5, 2.5, 3.5], "age": [3, 4, 5]}


@pytest.mark.parametrize("footer", FOOTERS, ids=lambda footer: footer[0][0])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_multiline_footer_is_skipped_without_quoting_it(footer, is_reversed, save):
    rows = [row[::-1] if is_reversed else row for row in [HEADER, *TREES]]
    columns, notes = read_columns(save(format_rows(rows + footer)))
    assert columns == COLUMNS
    assert f"footer of {len(footer)} line" in notes and "Smith" not in notes


@pytest.mark.parametrize("footer", [FOOTERS[0], FOOTERS[1], FOOTERS[3], [["Note: one line\nand another"]]])
def test_multiline_footer_is_skipped_in_sheet_and_its_export(footer, save):
    rows = [HEADER, *TREES, *(row + [None] * (3 - len(row)) for row in footer)]
    assert read_columns(save(create_workbook(sheet=rows), "a.xlsx"))[0] == COLUMNS
    assert read_columns(save(pd.DataFrame(rows).to_csv(index=False, header=False)))[0] == COLUMNS


@pytest.mark.parametrize("last_row", [["Rio de Janeiro", None, None], ["a much longer name here", 1, None]])
def test_sparse_last_row_is_kept(last_row, save):
    rows = [["city", "x", "y"], ["Rome", 1, 2], ["Oslo", 3, 4], last_row]
    assert read_columns(save(format_rows(rows)))[0]["city"] == ["Rome", "Oslo", last_row[0]]


@pytest.mark.parametrize(
    "preamble",
    [
        [["Tree survey", None, "Draft"], [None, "Ann Smith", "May"], []],
        [["Tree survey"], [None, "checked", "by Ann Smith"]],
        [["Survey", "Ann Smith", "Draft"], []],
        [["Survey", None, None, None, None, "Draft"], [None, None, None, None, "Ann Smith", None, "May"]],
        [["Plot", 17, "north"], [None, "Ann Smith"], []],
    ],
    ids=str,
)
def test_scattered_notes_above_header_are_skipped(preamble, save):
    columns, notes = read_columns(save(create_workbook(sheet=[*preamble, HEADER, *TREES]), "a.xlsx"))
    assert columns == COLUMNS
    assert f"above line {len(preamble) + 1}" in notes and "Smith" not in notes


@pytest.mark.parametrize("units", [["-", None, "-"], [None, None, "-"], ["m", "-", None], ["-", "-", "-"]])
def test_units_row_is_skipped(units, save):
    columns, notes = read_columns(save(format_rows([HEADER, units, *TREES])))
    assert columns == COLUMNS
    assert "skipped line 2" in notes


@pytest.mark.parametrize("first_row", [["-", "-"], ["<0.5", None]])
def test_first_data_row_is_not_mistaken_for_units(first_row, save):
    path = save(format_rows([["x", "y"], first_row, [1.5, 2], ["-", 3], [2.5, 4]]))
    assert read_typed_tables(path).tables[0].row_count == 4
