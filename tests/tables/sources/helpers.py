"""A small table with a column of every type, and functions that read tables."""

import datetime
import io

import numpy as np
import polars as pl
import xlsxwriter

from howfar.containers.fork_safety import make_fork_safe
from howfar.tables.schema.typed_tables import infer_schema
from howfar.tables.sources.opening import open_table, open_tables
from howfar.tables.sources.options import ReadOptions


def create_orders(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    start = datetime.datetime(2024, 1, 1)
    words = ["the", "café", "was", "good,", '"late"', "parcel", "it's", "never", "again;"]
    return pl.DataFrame(
        {
            "order_id": np.arange(row_count) + 1000 * seed + 1,
            "day": [start.date() + datetime.timedelta(int(days)) for days in rng.integers(0, 300, row_count)],
            "stamp": [start + datetime.timedelta(seconds=int(s)) for s in rng.integers(0, 3e7, row_count)],
            "city": rng.choice(["Zürich", "São Paulo", "New York"], row_count),
            "zip": rng.choice(["00123", "02134", "90210"], row_count),
            "paid": rng.random(row_count) < 0.6,
            "comment": [" ".join(rng.choice(words, rng.integers(3, 9))) for _ in range(row_count)],
            "items": rng.integers(1, 5000, row_count),
            "amount": pl.Series(rng.normal(500, 900, row_count).round(2)).scatter(
                range(3, row_count, 17), None
            ),
        }
    )


def format_csv(frame, **options):
    return frame.write_csv(datetime_format="%Y-%m-%dT%H:%M:%S", **options)


def read_typed_tables(*sources, columns=None, ignore=None, types=None, **options):
    tables = open_tables(sources, ReadOptions(**options), "AB"[: len(sources)])
    return infer_schema(tables, columns, ignore, types)


def collect_rows(table):
    return table.reduce_chunks(lambda chunk: chunk, lambda first, second: pl.concat([first, second]))


def fetch_rows(source, query=None):
    """Return the rows of a source before type inference."""
    table = open_table(source, ReadOptions(query=query))
    return table.reduce_chunks(pl.DataFrame.rows, list.__add__, range(len(table.column_names)))


def get_contents(result):
    """Return the schemas and rows of typed tables, which is all that a comparison uses."""
    return result.columns, [collect_rows(table).rows() for table in result.tables]


@make_fork_safe
def read_contents_fork_safe(*sources):
    return get_contents(read_typed_tables(*sources))


def read_typed_column(*samples, **options):
    """Return the inferred type, the values per table and the notes, for one list of values per table."""
    result = read_typed_tables(*({"x": sample} for sample in samples), **options)
    values = [collect_rows(table)["x"].to_list() for table in result.tables]
    return result.columns[0].type, values, " ".join(result.notes)


def read_columns(source, **options):
    """Return the typed values of one table by column name, and its notes as one string."""
    result = read_typed_tables(source, **options)
    return collect_rows(result.tables[0]).to_dict(as_series=False), " ".join(result.notes)


def assert_same_table(first, second):
    """Assert that two sources have the same column names and, typed together, the same rows."""
    tables = [open_table(first), open_table(second)]
    assert tables[0].column_names == tables[1].column_names
    _, (first_rows, second_rows) = get_contents(infer_schema(tables))
    assert first_rows == second_rows


def write_to_bytes(write, **options):
    content = io.BytesIO()
    write(content, **options)
    return content.getvalue()


def create_workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return content.getvalue()
