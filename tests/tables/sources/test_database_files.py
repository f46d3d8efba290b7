import contextlib
import datetime
import gzip
import sqlite3
import sys
import types

import duckdb
import pytest

import howfar
from howfar.cli import main
from howfar.tables.sources.opening import open_table, open_tables
from howfar.tables.sources.options import ReadOptions
from tests.tables.sources.helpers import create_orders, fetch_rows


def execute_script(engine, path, script):
    with contextlib.closing(engine.connect(str(path))) as connection:
        (connection.executescript if engine is sqlite3 else connection.execute)(script)
    return path


@pytest.fixture(params=[sqlite3, duckdb], ids=["SQLite", "DuckDB"])
def engine(request):
    return request.param


@pytest.fixture
def database(engine, tmp_path):
    script = "CREATE TABLE items (x INTEGER, shop TEXT); INSERT INTO items VALUES (1, 'a'), (2, 'b');"
    return execute_script(engine, tmp_path / "my #1 shop%.db", script)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_only_table_is_read_without_a_query(engine, is_streamed, tmp_path, reads_as_orders, streaming):
    orders, path = create_orders(), tmp_path / "a.db"
    with contextlib.closing(engine.connect(str(path))) as connection:
        if engine is duckdb:
            connection.from_arrow(orders.to_arrow()).create("orders")
        else:
            connection.execute(f"CREATE TABLE orders ({', '.join(orders.columns)})")
            rows = orders.cast(dict.fromkeys(["day", "stamp", "paid"], str)).rows()
            connection.executemany(f"INSERT INTO orders VALUES ({', '.join('?' * orders.width)})", rows)
            connection.commit()
    if is_streamed:
        streaming()
    assert reads_as_orders(path)
    assert open_table(path).notes == ["a.db: read its only table, 'orders'."]


def test_query_selects_rows_of_plain_compressed_and_listed_files(database, save):
    query = "SELECT x FROM items WHERE shop = 'b'; -- the second"
    compressed = save(gzip.compress(database.read_bytes()), "a.db.gz")
    assert fetch_rows(database, query) == fetch_rows(database, query.replace(";", "")) == [(2,)]
    assert fetch_rows([database, compressed], query) == [(2,), (2,)]


def test_several_tables_require_a_query(engine, database, capsys):
    execute_script(engine, database, 'CREATE TABLE "a ""b""" (y INTEGER)')
    assert main(["compare", str(database), str(database)]) == 2
    assert "'items'. Select the rows with --query 'SELECT * FROM name'." in capsys.readouterr().err
    execute_script(engine, database, 'DROP TABLE items; INSERT INTO "a ""b""" VALUES (7)')
    assert fetch_rows(database) == [(7,)]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM items",
        "DELETE FROM items RETURNING x",
        "SELECT 1; DROP TABLE items",
        "ATTACH '{}' AS other",
        "VACUUM INTO '{}'",
        "COPY items TO '{}'",
        "SELECT * FROM absent",
    ],
)
def test_invalid_or_writing_query_raises_and_changes_no_file(query, database, tmp_path):
    content = database.read_bytes()
    with pytest.raises(ValueError, match=r"The read-only query on my #1 shop%\.db failed"):
        fetch_rows(database, query.format(tmp_path / "output"))
    assert list(tmp_path.iterdir()) == [database] and database.read_bytes() == content


def test_database_that_is_open_for_writing_is_read(engine, database):
    with contextlib.closing(engine.connect(str(database))) as connection:
        if engine is sqlite3:
            connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("INSERT INTO items VALUES (3, 'c')")
        connection.commit()
        assert fetch_rows(database, "SELECT sum(x) FROM items") == [(6,)]
        connection.execute("DELETE FROM items")


def test_truncated_database_and_empty_result_raise(database, save):
    with pytest.raises(ValueError, match="returned no rows"):
        fetch_rows(database, "SELECT * FROM items WHERE x > 5")
    with pytest.raises(ValueError, match=r"a\.db"):
        fetch_rows(save(database.read_bytes()[:5000], "a.db"))


def test_sqlite_column_may_change_type_between_batches(tmp_path, streaming):
    streaming(128)
    values = "(NULL), (NULL), (1), (2), (2.5), (3), ('n/a'), (4)"
    path = execute_script(sqlite3, tmp_path / "a.db", f"CREATE TABLE t (x); INSERT INTO t VALUES {values}")
    rows = open_table(path).reduce_chunks(lambda chunk: chunk["0"].to_list(), list.__add__, [0])
    assert rows == [None, None, 1, 2, 2.5, 3, "n/a", "4"]


@pytest.mark.parametrize("engine", [duckdb])
def test_duckdb_types_are_read_as_their_values(database):
    expected = {
        "1.25::DECIMAL(4, 2)": 1.25,
        "1::HUGEINT": 1,
        "INTERVAL 90 MINUTE": 5400.0,
        "'infinity'::TIMESTAMP": datetime.datetime(9999, 12, 31),
        "'-infinity'::DATE": datetime.datetime(1, 1, 1),
        "'infinity'::TIMESTAMPTZ": datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC),
        "'101'::BIT": "101",
        "'a'::ENUM('a')": "a",
        "[1, 2]": [1, 2],
        "{'field': 3}": 3,
        "MAP {'a': 1}": "{a=1}",
        "NULL": None,
    }
    [row] = fetch_rows(database, "SELECT " + ", ".join(f"{expression} AS x" for expression in expected))
    assert dict(zip(expected, row, strict=True)) == expected


@pytest.mark.parametrize("engine", [duckdb])
def test_duckdb_file_without_duckdb_names_the_extra(database, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[sql\]"):
        open_table(database)


@pytest.mark.parametrize("engine", [sqlite3])
class TestQueryAssignment:
    FIRST, SECOND = "SELECT x FROM items WHERE x = 1", "SELECT x FROM items"

    def test_one_query_applies_to_the_databases_only(self, database):
        report = howfar.compare({"x": [1, 2, 3]}, database, query=self.FIRST, joint=False)
        assert (report.a["rows"], report.b["rows"]) == (3, 1)

    def test_pair_gives_each_table_its_query_and_name(self, database):
        tables = open_tables([database, database], ReadOptions(query=[self.FIRST, self.SECOND]), "AB")
        assert [table.load_chunks([0])[0].height for table in tables] == [1, 2]
        assert [table.name[-9:] for table in tables] == ["(query 1)", "(query 2)"]

    def test_query_without_a_database_raises(self, database):
        for sources, query in [([{"x": [1]}] * 2, self.FIRST), ([database, {"x": [1]}], (None, self.FIRST))]:
            with pytest.raises(ValueError, match="query= applies only to"):
                howfar.compare(*sources, query=query)

    @pytest.mark.parametrize("query", ["", 5, [], [FIRST, " "], [FIRST] * 3])
    def test_invalid_query_raises(self, query, database):
        with pytest.raises(ValueError, match=r"query must be|3 statements for 2 tables"):
            howfar.compare(database, database, query=query)

    def test_result_larger_than_temporary_space_raises(self, database, monkeypatch):
        monkeypatch.setattr("shutil.disk_usage", lambda path: types.SimpleNamespace(free=100))
        with pytest.raises(ValueError, match="TMPDIR"):
            open_table(database)
