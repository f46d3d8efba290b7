import pytest

from tests.tables.sources.helpers import create_orders, get_contents, read_typed_tables


@pytest.fixture
def save(tmp_path):
    """Return a function that writes text or bytes to a temporary file and returns its path."""

    def save_file(content, name="a.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_file


@pytest.fixture(scope="session")
def reads_as_orders():
    """Return a predicate: does a source have the same types and rows as `create_orders()`?"""
    other = create_orders(seed=1)
    expected = get_contents(read_typed_tables(other, create_orders()))
    return lambda source, **options: get_contents(read_typed_tables(other, source, **options)) == expected


@pytest.fixture
def streaming(monkeypatch):
    """Return a function that makes every file exceed the memory limit."""

    def enable_streaming(chunk_bytes=3000):
        monkeypatch.setattr("howfar.tables.sources.table.MAX_MEMORY_BYTES", 0)
        monkeypatch.setattr("howfar.tables.sources.table.CHUNK_BYTES", chunk_bytes)

    return enable_streaming
