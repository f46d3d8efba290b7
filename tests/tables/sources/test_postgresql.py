import datetime
import os

import adbc_driver_postgresql.dbapi as driver
import pytest

import howfar
from howfar.cli import main
from howfar.tables.sources.opening import open_table
from howfar.tables.sources.options import ReadOptions
from howfar.testing import assert_tables_close
from tests.tables.monitoring.sources import assert_profile_and_monitor_read_orders
from tests.tables.sources.helpers import create_orders, fetch_rows, read_columns
from tests.tables.sources.servers import (
    ENCODED_PASSWORD,
    PASSWORD,
    assert_no_password,
    reserve_closed_port,
    run_postgresql,
)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The host, port and database of a server with the table `orders`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        patch.setenv("PGPASSFILE", str(tmp_path_factory.mktemp("postgresql") / "absent"))
        with run_postgresql() as port:
            address = f"127.0.0.1:{port}/postgres"
            url = f"postgresql://reader:{ENCODED_PASSWORD}@{address}"
            with driver.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
                cursor.adbc_ingest("orders", create_orders().to_arrow())
                cursor.execute("CREATE SEQUENCE counter")
                cursor.execute("CREATE TYPE mood AS ENUM ('calm')")
            yield address


@pytest.fixture
def url(address):
    return f"postgresql://reader:{ENCODED_PASSWORD}@{address}"


@pytest.mark.parametrize("suffix", ["", ";", " -- all rows", "; -- all rows\n"])
def test_query_returns_the_stored_table(suffix, url, reads_as_orders):
    assert reads_as_orders(url, query=f"SELECT * FROM orders{suffix}")


def test_profile_and_monitor_read_query_and_store_no_password(url, tmp_path):
    output = assert_profile_and_monitor_read_orders(url, tmp_path, query="SELECT * FROM orders")
    assert PASSWORD not in output and ENCODED_PASSWORD not in output


def test_url_forms_and_pgpassword_authenticate(address, monkeypatch):
    for url in (
        f"postgres://reader:{ENCODED_PASSWORD}@{address}",
        f"postgresql+psycopg://reader:{ENCODED_PASSWORD}@{address}",
        f"postgresql://{address}?user=reader&password={ENCODED_PASSWORD}&connect_timeout=5",
    ):
        assert open_table(url, ReadOptions(query="SELECT 1")).name == f"postgresql://{address}"
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert fetch_rows(f"postgresql://reader@{address}", "SELECT 1") == [(1,)]


def test_postgresql_types_are_read_as_their_values(url):
    utc = datetime.UTC
    expected = {
        "1.234::numeric(4, 3)": 1.234,
        "'Infinity'::numeric": float("inf"),
        "9007199254740993::numeric": 9007199254740993,
        "123456789012345678901234567890": "123456789012345678901234567890",
        "NULL::numeric": None,
        "5::information_schema.cardinal_number": 5,
        "'ab'::char(4)": "ab",
        "NULL": None,
        "'[1]'::json": "[1]",
        "12.5::money": 12.5,
        "'1 day 00:00:01.5'::interval": 86401.5,
        "'01:30'::time": datetime.timedelta(minutes=90),
        "'2024-01-01 05:30+05:30'::timestamptz": datetime.datetime(2024, 1, 1, tzinfo=utc),
        "'infinity'::timestamptz": datetime.datetime(9999, 12, 31, tzinfo=utc),
        "'infinity'::timestamp": datetime.datetime(9999, 12, 31),
        "'-infinity'::date": datetime.datetime(1, 1, 1),
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'192.0.2.0/24'::cidr": "192.0.2.0/24",
        "'calm'::mood": "calm",
        "'{\"a\": 1}'::jsonb": '{"a": 1}',
        "ARRAY[[1, 2], [3, NULL]]": "[[1,2],[3,null]]",
        "int4range(1, 5)": "[1,5)",
        "ROW(1, 'a')": "(1,a)",
        "'ab'::bytea": "ab",
        "';--x'": ";--x",
    }
    [row] = fetch_rows(url, f"SELECT {', '.join(expected)}")
    assert dict(zip(expected, row, strict=True)) == expected


def test_duplicate_and_quoted_column_names_are_kept(url):
    table = open_table(url, ReadOptions(query='SELECT 1 AS x, 2.5 AS x, 3 AS "^a ""b""$"'))
    assert table.column_names == ("x", "x (2)", '^a "b"$')


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "DELETE FROM orders RETURNING *",
        "WITH deleted AS (DELETE FROM orders RETURNING *) SELECT * FROM deleted",
        "COMMIT; DROP TABLE orders",
        "SELECT nextval('counter')",
    ],
)
def test_query_cannot_write(query, url):
    with pytest.raises(ValueError, match="read-only query"):
        fetch_rows(url, query)
    assert fetch_rows(url, "SELECT count(*), bool_or(is_called) FROM orders, counter") == [(120, "false")]


def test_large_query_runs_once_and_is_read_in_chunks(url, streaming):
    streaming(4_000_000)
    table = open_table(url, ReadOptions(query="SELECT random() FROM generate_series(1, 3000000)"))
    assert table.load_chunks([0]) is None
    passes = [table.reduce_chunks(lambda chunk: [chunk["0"].sum()], list.__add__, [0]) for _ in range(2)]
    assert passes[0] == passes[1] and len(passes[0]) > 1


@pytest.mark.parametrize(
    ("template", "query", "error_type", "message"),
    [
        ("reader:{password}@{address}", None, ValueError, "Select the rows with query="),
        ("reader:{password}@{address}", "SELECT * FROM absent", ValueError, '"absent" does not exist'),
        ("reader:{password}@{address}", "SELECT 1 WHERE false", ValueError, "returned no rows"),
        ("reader:{password}@{address}", "SELECT 1 / (items - items) FROM orders", ValueError, "by zero"),
        ("reader:{password}x@{address}", "SELECT 1", ConnectionError, "password authentication failed"),
        ("reader:{password}@{address}x", "SELECT 1", ConnectionError, '"postgresx" does not exist'),
        ("reader:{password}@127.0.0.1:{closed_port}/x", "SELECT 1", ConnectionError, "refused"),
        ("{address}?password=s3cr&Xq7=1", "SELECT 1", ConnectionError, "invalid URI query parameter"),
    ],
)
def test_error_names_the_cause_without_the_password(template, query, error_type, message, address):
    with reserve_closed_port() as closed_port:
        url = "postgresql://" + template.format(
            password=ENCODED_PASSWORD, address=address, closed_port=closed_port
        )
        for function in (howfar.compare, assert_tables_close):
            with pytest.raises(error_type, match=message) as caught:
                function(url, {"x": [1]}, query=query)
            assert_no_password(caught.value)


@pytest.mark.parametrize(
    "template",
    [
        "u:s3cr@Xq7@{}",
        "u:s3cr/Xq7@{}",
        "u:s3cr%Xq7@{}",
        "u:s3cr Xq7@{}",
        "{}?password=s3cr&Xq7",
        "{}?password=s3cr@Xq7",
    ],
)
def test_unescaped_password_is_rejected_before_connecting(template, monkeypatch):
    monkeypatch.setattr(driver, "connect", lambda url: pytest.fail("connected"))
    with pytest.raises(ValueError, match="Percent-encode") as caught:
        howfar.compare("postgresql://" + template.format("127.0.0.1/x"), {"x": [1]}, query="SELECT 1")
    assert_no_password(caught.value)


def test_command_compares_two_queries_and_writes_no_password(url, address, tmp_path, capsys):
    queries = ["--query", "SELECT paid FROM orders WHERE paid", "--query", "SELECT paid FROM orders"]
    outputs = ["--json", str(tmp_path / "a.json"), "--html", str(tmp_path / "a.html")]
    assert main(["compare", url, url, *queries, *outputs, "--no-joint", "--fail-above", "0.1"]) == 1
    documents = [*capsys.readouterr(), *(path.read_text() for path in tmp_path.iterdir())]
    assert f"postgresql://{address} (query 2)" in (tmp_path / "a.json").read_text()
    assert not any("Xq7" in document for document in documents)


def test_numeric_column_ignores_the_decimal_option(url):
    assert read_columns(url, query="SELECT 1.234 AS x", decimal=",")[0] == {"x": [1.234]}
