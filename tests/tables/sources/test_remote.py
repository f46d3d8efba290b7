import base64
import gc
import os
import shutil
import ssl
import subprocess
import sys
import time

import polars as pl
import pytest

import howfar
from howfar.tables.sources.opening import open_table
from howfar.tables.sources.source_file import zstd
from tests.tables.monitoring.sources import assert_profile_and_monitor_read_orders
from tests.tables.sources.helpers import create_orders, format_csv, read_columns, write_to_bytes
from tests.tables.sources.servers import (
    ENCODED_PASSWORD,
    PASSWORD,
    S3_ACCESS_KEY,
    HttpHandler,
    S3Handler,
    assert_no_password,
    reserve_closed_port,
    run_http_server,
)

ORDERS = create_orders()
FILES = {
    "a.csv": format_csv(ORDERS, separator=";").encode("cp1252"),
    "zürich [1].jsonl.zst": zstd.compress(ORDERS.write_ndjson().encode()),
    "export": write_to_bytes(ORDERS.write_parquet),
}


@pytest.fixture(autouse=True)
def s3_server(monkeypatch, tmp_path):
    """Confine every test to 127.0.0.1: no proxy, no instance metadata, and no credentials but dummy ones."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setattr("fsspec.config.conf", {})
    with run_http_server(S3Handler) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.fixture
def server():
    with run_http_server(HttpHandler) as server:
        yield server


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    return directory


@pytest.mark.parametrize("name", FILES)
def test_http_file_is_downloaded_once(name, server, reads_as_orders, streaming):
    streaming()
    server.objects[name] = FILES[name]
    assert reads_as_orders(f"{server.url}/{name}")
    assert len(server.requests) == 1


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_profile_and_monitor_read_url_and_store_no_password(scheme, server, s3_server, tmp_path):
    server.objects["export"] = s3_server.objects["bucket/export"] = FILES["export"]
    url = server.url.replace("//", f"//reader:{ENCODED_PASSWORD}@") if scheme == "http" else "s3://bucket"
    output = assert_profile_and_monitor_read_orders(f"{url}/export", tmp_path)
    assert PASSWORD not in output and ENCODED_PASSWORD not in output


def test_http_credentials_are_sent_verbatim_but_not_reported(server):
    server.objects["a.csv"] = b"x\n1\n2\n"
    url = server.url.replace("//", f"//reader:{ENCODED_PASSWORD}@") + "/a.csv?signature=Xq7%2F%3a"
    report = howfar.compare(url, {"x": [1, 2]}, joint=False)
    [(_, path, headers)] = server.requests
    assert path == "/a.csv?signature=Xq7%2F%3a"
    assert base64.b64decode(headers["Authorization"].split()[1]).decode() == f"reader:{PASSWORD}"
    assert (report.a["name"], report.inputs) == (f"{server.url}/a.csv", ())
    assert "Xq7" not in f"{report}{report.to_dict()}{report.to_html()}"


def test_http_redirect_is_followed(server):
    server.objects["a.csv"] = b"x\n1\n"
    server.objects["latest"] = lambda handler: handler.send_content(b"", 302, Location="/a.csv")
    assert read_columns(f"{server.url}/latest")[0] == {"x": [1]}


@pytest.mark.parametrize(
    ("response", "error_type", "message"),
    [
        (404, FileNotFoundError, "HTTP 404"),
        (403, PermissionError, "HTTP 403"),
        (500, ConnectionError, "HTTP 500"),
        (b"<!doctype html><p>Sign in", ValueError, "Its format is HTML"),
        (
            lambda handler: handler.send_content(b"x\n1\n", **{"Content-Length": 99}),
            ConnectionError,
            "payload",
        ),
        (lambda handler: handler.send_content(b"", 302, Location=handler.path), ConnectionError, "redirects"),
        (lambda handler: time.sleep(1), TimeoutError, "no response"),
    ],
)
def test_http_error_names_the_cause_without_credentials(
    response, error_type, message, server, temporary_directory, monkeypatch
):
    if error_type is TimeoutError:
        monkeypatch.setattr("howfar.tables.sources.remote.http._TIMEOUT_SECONDS", 0.1)
    server.objects["a.csv"] = response
    with pytest.raises(error_type, match=message) as caught:
        howfar.compare(server.url.replace("//", "//reader:s3cr@") + "/a.csv?token=Xq7", {"x": [1]})
    assert_no_password(caught.value)
    assert not list(temporary_directory.iterdir())


def test_refused_connection_raises_connection_error():
    with reserve_closed_port() as port, pytest.raises(ConnectionError, match="Cannot download"):
        open_table(f"http://127.0.0.1:{port}/a.csv")


@pytest.mark.parametrize(
    "url", ["https://u:s3cr/Xq7@127.0.0.1/a", "s3://u:s3cr/Xq7@bucket/a", "mysql://u:s3cr@127.0.0.1/a"]
)
def test_invalid_url_is_rejected_without_its_password(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ValueError, match="URL") as caught:
        howfar.compare(url, {"x": [1]})
    assert_no_password(caught.value)


@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl to create a certificate")
def test_https_requires_a_trusted_certificate(tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"openssl {request} {subject}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with run_http_server(HttpHandler, context) as server:
        server.objects["a.csv"] = b"x\n1\n"
        with pytest.raises(ConnectionError, match="certificate verify failed"):
            open_table(f"{server.url}/a.csv")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        assert read_columns(f"{server.url}/a.csv")[0] == {"x": [1]}


def test_download_is_deleted_with_its_table(server, temporary_directory):
    server.objects["a.csv"] = b"x\n1\n"
    table = open_table([f"{server.url}/a.csv"] * 2)
    gc.collect()
    assert sum(map(len, table.load_chunks([0]))) == 2
    del table
    gc.collect()
    assert not list(temporary_directory.iterdir())


def test_url_without_its_dependency_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[remote\]"):
        open_table(f"{server.url}/a.csv")


@pytest.mark.parametrize("name", FILES)
def test_s3_object_is_read(name, s3_server, reads_as_orders):
    s3_server.objects[f"bucket/{name}"] = FILES[name]
    assert reads_as_orders(f"s3://bucket/{name}")


@pytest.mark.parametrize("key", ["", "sales", "sales/", "sales/*/*.csv", "sales/year=*", "**/*.csv"])
def test_s3_prefix_or_pattern_is_read_like_a_directory(key, s3_server):
    s3_server.objects |= {
        "bucket/sales/": b"",
        "bucket/sales/year=2023/part [0].csv": b"x\n1\n",
        "bucket/sales/year=2024/part.csv": b"x\n2\n",
        "bucket/sales/_temporary/part.csv": b"x\n3\n",
        "bucket/sales/chart.png": b"image",
    }
    assert read_columns(f"s3://bucket/{key}")[0] == {"x": [1, 2], "year": [2023, 2024]}
    assert not any("png" in path or "_temporary/part" in path for _, path, _ in s3_server.requests)


def test_s3_delta_table_yields_only_live_rows(s3_server, tmp_path):
    import deltalake

    directory = tmp_path / "bucket" / "sales"
    for value in (1, 2):
        frame = pl.DataFrame({"x": [value], "shop": ["a"]})
        deltalake.write_deltalake(directory, frame, mode="overwrite", partition_by=["shop"])
    files = filter(os.path.isfile, directory.rglob("*"))
    s3_server.objects |= {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in files}
    assert read_columns("s3://bucket/sales")[0] == {"x": [2], "shop": ["a"]}
    for key in ("", "sales/shop=a", "sales/*/*.parquet"):
        with pytest.raises(ValueError, match=r"^s3://bucket/sales is a table in the Delta format"):
            open_table(f"s3://bucket/{key}")


def test_s3_errors_name_the_cause(s3_server, monkeypatch, temporary_directory):
    s3_server.objects |= {"bucket/images/a.png": b"image", "bucket/odd/../../../a.csv": b"x\n1\n"}
    for key, error_type, message in [
        ("absent.csv", FileNotFoundError, "s3://bucket/absent.csv: no such bucket, object or prefix"),
        ("images", FileNotFoundError, "The directory s3://bucket/images has no CSV"),
        ("odd", ValueError, "not a valid file name"),
    ]:
        with pytest.raises(error_type, match=message):
            open_table(f"s3://bucket/{key}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "another-dummy-key")
    with pytest.raises(PermissionError, match="AWS_PROFILE"):
        open_table("s3://bucket/images/a.png")
    assert not list(temporary_directory.iterdir())
