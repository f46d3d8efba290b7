import datetime
import io

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from tests.tables.sources.helpers import (
    assert_same_table,
    create_workbook,
    read_columns,
    read_typed_tables,
    write_to_bytes,
)


def test_sheet_is_selected_by_name_or_number(save):
    path = save(create_workbook(first=[["x"], [1]], second=[["x"], [2]]), "a.xlsx")
    assert [read_typed_tables(path, sheet=sheet).tables[0].frame.item() for sheet in (None, "Second", 2)] == [
        1,
        2,
        2,
    ]
    assert "sheet=" in read_typed_tables(path).notes[0]
    with pytest.raises(ValueError, match=r"The sheets of a.xlsx are 'first', 'second'"):
        read_typed_tables(path, sheet="third")


def test_sheet_keeps_all_digits(save):
    values = [1.2345678901e-12, 0.1234567890123, 123456789012345.0, 2.5]
    path = save(create_workbook(sheet=[["x"], *([value] for value in values)]), "a.xlsx")
    assert read_typed_tables(path).tables[0].frame["x"].to_list() == values


def test_sheet_distinguishes_durations_from_old_dates(save):
    durations = [datetime.timedelta(hours=hours) for hours in (6, 36, 58 * 24 + 1, 400 * 24)]
    days = [datetime.datetime(year, 6, 1) for year in (1901, 1902, 1950, 2000)]
    frame = (
        read_typed_tables(
            save(create_workbook(sheet=[["duration", "day"], *zip(durations, days, strict=True)]), "a.xlsx")
        )
        .tables[0]
        .frame
    )
    assert frame["duration"].to_list() == [duration.total_seconds() for duration in durations]
    assert frame["day"].dt.replace_time_zone(None).to_list() == days


TEMPORAL_COLUMNS = {
    "hh:mm:ss": [datetime.time(0), datetime.time(6, 30), datetime.time(23, 59, 59)],
    "[h]:mm:ss": [datetime.timedelta(hours=hours) for hours in (-6, -30.5, 36, 2000 * 24)],
    "[mm]:ss": [datetime.timedelta(days=days) for days in (2, 60, 400)],
    "yyyy-mm-dd": [datetime.date(1900, 3, 1), datetime.date(1901, 6, 1), datetime.date(1902, 12, 31)],
    "mm-dd-yy": [datetime.date(1904, 1, 5), datetime.date(1905, 6, 1)],
}


@pytest.mark.parametrize("number_format", TEMPORAL_COLUMNS)
@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])
def test_temporal_cells_equal_their_source_values(number_format, epoch, save):
    workbook, values = openpyxl.Workbook(), TEMPORAL_COLUMNS[number_format]
    workbook.epoch = epoch
    for row_number, value in enumerate(["x", *values], 2):
        workbook.active.cell(row_number, 28, value).number_format = number_format
    assert_same_table(save(write_to_bytes(workbook.save), "a.xlsx"), {"x": values})


def test_dates_of_early_1900_equal_their_source_values(save):
    days = [datetime.datetime(1900, 1, 1) + datetime.timedelta(days) for days in range(0, 1000, 29)]
    assert_same_table(save(create_workbook(sheet=[["x"], *zip(days)]), "a.xlsx"), {"x": days})


def test_vertically_merged_cells_repeat_their_value(save):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        workbook.add_worksheet("empty")
        sheet = workbook.add_worksheet("sales")
        sheet.merge_range("B1:C2", "Sales")
        sheet.write_row("B4", ["region", "amount"])
        sheet.write_column("C5", [1, 2, 3, 4, 5, 6])
        sheet.merge_range("B5:B7", "north")
        sheet.merge_range("B9:B10", "south")
    columns, notes = read_columns(save(content.getvalue(), "a.xlsx"))
    assert columns == {"region": ["north"] * 3 + [None] + ["south"] * 2, "amount": [1, 2, 3, 4, 5, 6]}
    assert "2 merged ranges" in notes


def create_openpyxl_workbook(sheet):
    workbook = openpyxl.Workbook()
    for row in sheet:
        workbook.active.append(row)
    return write_to_bytes(workbook.save)


@pytest.mark.parametrize("create", [create_workbook, create_openpyxl_workbook])
def test_formula_without_cached_value_raises_unless_ignored(create, save):
    path = save(create(sheet=[["x", "double"], [1, "=2*A2"], [2, "=2*A3"]]), "a.xlsx")
    with pytest.raises(ValueError, match="column 'double': the formula in cell B2 has no cached value"):
        read_typed_tables(path)
    assert read_columns(path, ignore=["double"])[0] == {"x": [1, 2]}


@pytest.mark.parametrize("create", [create_workbook, create_openpyxl_workbook])
@pytest.mark.parametrize("total", ["=SUM(B2:B4)", "=B2+B3+B4"])
def test_total_row_needs_no_cached_value(create, total, save):
    rows = [["name", "x"], ["a", 1], ["b", 2], ["c", 3], ["Total", total]]
    assert read_columns(save(create(sheet=rows), "a.xlsx"))[0]["x"] == [1, 2, 3]


def test_unlabelled_total_row_is_skipped(save):
    frame = pl.DataFrame({"x": [1, 2], "y": [3, 4]})
    columns, notes = read_columns(save(write_to_bytes(frame.write_excel, column_totals=True), "a.xlsx"))
    assert columns == frame.to_dict(as_series=False)
    assert "skipped row 4" in notes


def test_formula_with_cached_value_is_read(save):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "x")
        sheet.write_formula("A2", "=1-1", value=0)
        sheet.write_formula("A3", "=1+1", value=2)
    assert read_columns(save(content.getvalue(), "a.xlsx"))[0] == {"x": [0, 2]}


@pytest.mark.parametrize("years", [(1850,), (1899, 1900), (1850, 1900, 2024)])
def test_dates_before_march_1900_are_exact_with_the_1904_epoch(years, save):
    days = [(1, 1), (2, 27), (2, 28), (3, 1), (12, 31)]
    values = [datetime.datetime(year, *day, hour) for year in years for day in days for hour in (0, 18)]
    workbook = openpyxl.Workbook()
    workbook.epoch = datetime.datetime(1904, 1, 1)
    for value in ["x", *values]:
        workbook.active.append([value])
    assert_same_table(save(write_to_bytes(workbook.save), "a.xlsx"), {"x": values})
