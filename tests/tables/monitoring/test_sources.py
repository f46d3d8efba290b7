"""Local sources. PostgreSQL and URLs are tested beside their servers, in tests/tables/sources."""

import contextlib
import sqlite3

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import howfar
from howfar.cli import main
from tests.tables.monitoring.sources import assert_profile_and_monitor_read_orders
from tests.tables.sources.helpers import create_orders

ORDERS = create_orders()["city", "items", "amount"]


def write_database(engine, directory):
    with contextlib.closing(engine.connect(str(path := directory / "shop.db"))) as connection:
        connection.execute("CREATE TABLE orders (city TEXT, items INTEGER, amount DOUBLE)")
        connection.execute("CREATE TABLE other (x INTEGER)")
        connection.execute(
            f"INSERT INTO orders VALUES {', '.join(['(?, ?, ?)'] * ORDERS.height)}", sum(ORDERS.rows(), ())
        )
        connection.commit()
    return path


def write_zstandard(directory):
    (path := directory / "a.csv.zst").write_bytes(pa.compress(ORDERS.write_csv().encode(), "zstd"))
    return path


def write_npy(directory):
    dtype = [("city", "U9"), ("items", int), ("amount", float)]
    np.save(path := directory / "a.npy", np.array(ORDERS.fill_null(np.nan).rows(), dtype))
    return path


def write_parts(directory):
    paths = [str(directory / f"{index}.parquet") for index in range(3)]
    for path, part in zip(paths, ORDERS.iter_slices(40), strict=True):
        part.write_parquet(path)
    return paths


@pytest.mark.parametrize("engine", [sqlite3, duckdb], ids=["SQLite", "DuckDB"])
def test_profile_and_monitor_read_query(engine, tmp_path, capsys):
    path, query = str(write_database(engine, tmp_path)), "SELECT * FROM orders"
    assert_profile_and_monitor_read_orders(path, tmp_path, query=query)
    assert main(["profile", path, "--query", query, "-o", str(tmp_path / "b.howfar")]) == 0
    assert main(["monitor", path, "--query", query, "--by", "city"]) == 0
    assert "120 rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    "write_source",
    [write_zstandard, write_npy, write_parts, lambda directory: ds.dataset(write_parts(directory))],
    ids=["Zstandard", "npy", "list of paths", "Arrow dataset"],
)
def test_profile_and_monitor_read_files(write_source, tmp_path):
    assert_profile_and_monitor_read_orders(write_source(tmp_path), tmp_path)


def test_list_of_paths_without_by_is_one_batch_per_path(tmp_path):
    report = howfar.monitor_batches(write_parts(tmp_path))
    assert [(batch.name, batch.rows) for batch in report.batches] == [
        (f"{index}.parquet", 40) for index in range(3)
    ]
