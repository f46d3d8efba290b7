"""PostgreSQL, HTTP and S3 servers that the tests start on 127.0.0.1."""

import contextlib
import glob
import hashlib
import http.server
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import traceback
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

PASSWORD = "s3cr@t/Xq7 z"
ENCODED_PASSWORD = quote(PASSWORD, safe="")
S3_ACCESS_KEY = "dummy-access-key"


def assert_no_password(error):
    """Assert that no message, chained error or local variable of howfar's frames contains the password."""
    report = traceback.TracebackException.from_exception(error, capture_locals=True)
    frames = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
    text = repr([error, error.__context__, error.__cause__, [frame.locals for frame in frames]])
    assert frames
    assert "Xq7" not in text and "s3cr" not in text


@contextlib.contextmanager
def reserve_closed_port():
    """Yield a port that refuses connections."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@contextlib.contextmanager
def run_postgresql():
    """Yield the port of a new server whose superuser `reader` has `PASSWORD`."""
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
    if not initdb:
        pytest.skip("PostgreSQL is not installed: found no initdb (on Debian: apt-get install postgresql)")
    # PostgreSQL refuses to run as root, and pytest's temporary directory is private.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments):
            command = [Path(initdb).resolve().with_name(name), "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        authentication = ["--username=reader", "--pwfile=password", "--auth=scram-sha-256"]
        run_program("initdb", *authentication, "--encoding=UTF8", "--no-locale", "--no-sync")
        with reserve_closed_port() as port:
            settings = f"-h 127.0.0.1 -p {port} -k '' -F"
        run_program("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            yield port
        finally:
            run_program("pg_ctl", "stop", "--mode=immediate")


class HttpHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.objects`, whose values are bytes, a status, or a function of the handler."""

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        self.send_object(unquote(urlsplit(self.path).path[1:]))

    do_HEAD = do_GET

    def send_object(self, key):
        value = self.server.objects.get(key, 404)
        if callable(value):
            value(self)
        else:
            self.send_content(*((b"", value) if isinstance(value, int) else (value, 200)))

    def send_content(self, content, status=200, **headers):
        self.send_response(status)
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        for name, value in {"Content-Length": len(content), "ETag": etag, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class S3Handler(HttpHandler):
    """Adds ListObjectsV2 and access keys. The keys of `server.objects` start with the bucket."""

    def send_object(self, key):
        bucket, _, object_key = key.partition("/")
        if S3_ACCESS_KEY not in self.headers.get("Authorization", ""):
            self.send_error_code(403, "AccessDenied")
        elif not object_key:
            self.send_listing(bucket, parse_qs(urlsplit(self.path).query))
        elif key in self.server.objects:
            super().send_object(key)
        else:
            self.send_error_code(404, "NoSuchKey")

    def send_error_code(self, status, code):
        self.send_content(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode(), status)

    def send_listing(self, bucket, parameters):
        prefix, entries = parameters.get("prefix", [""])[0], {}
        for key, content in sorted(self.server.objects.items()):
            if key.startswith(f"{bucket}/{prefix}"):
                name, slash, _ = key.removeprefix(f"{bucket}/{prefix}").partition("/")
                if slash and "delimiter" in parameters:
                    entry = f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
                else:
                    entry = (
                        f"<Contents><Key>{escape(key.partition('/')[2])}</Key><Size>{len(content)}</Size>"
                        "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                    )
                entries[entry] = None
        body = f"<IsTruncated>false</IsTruncated><KeyCount>{len(entries)}</KeyCount>{''.join(entries)}"
        self.send_content(f"<ListBucketResult>{body}</ListBucketResult>".encode())


@contextlib.contextmanager
def run_http_server(handler, tls_context=None):
    """Yield a server with the attributes `url`, `objects` and `requests`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        server.objects, server.requests = {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
