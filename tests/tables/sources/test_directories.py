"""Partitioned directories, glob patterns and table formats."""

import sys

import polars as pl
import pyarrow.dataset
import pytest

from howfar.tables.sources.files import list_source_files
from howfar.tables.sources.opening import open_table
from tests.tables.sources.helpers import read_columns, write_to_bytes


def create_parquet(*values):
    return write_to_bytes(pl.DataFrame({"x": values}).write_parquet)


@pytest.mark.parametrize("pattern", ["out", "out/*", "out/**", "out/**/*.parquet"])
def test_hidden_directory_is_skipped_and_named(pattern, save, tmp_path):
    save(create_parquet(1), "out/part-0.parquet")
    save(create_parquet(2), "out/part-1.parquet")
    save(create_parquet(9), "out/_temporary/0/part-2.parquet")
    columns, notes = read_columns(tmp_path / pattern)
    assert columns == pyarrow.dataset.dataset(tmp_path / "out").to_table().to_pydict() == {"x": [1, 2]}
    assert "'_temporary/'" in notes


def test_pattern_may_select_hidden_names_explicitly(save, tmp_path):
    save(create_parquet(9), "out/_temporary/part.parquet")
    assert read_columns(tmp_path / "out/_*")[0] == {"x": [9]}


def test_symlinked_partition_is_read_and_cycle_is_named(save, tmp_path):
    save(create_parquet(1), "out/day=1/part.parquet")
    (tmp_path / "out/day=2").symlink_to(save(create_parquet(2), "archive/part.parquet").parent)
    expected = pyarrow.dataset.dataset(tmp_path / "out", partitioning="hive").to_table().to_pydict()
    (tmp_path / "out/day=1/loop").symlink_to(tmp_path / "out")
    columns, notes = read_columns(tmp_path / "out")
    assert columns == expected == {"x": [1, 2], "day": [1, 2]}
    assert "loop" in notes


@pytest.mark.parametrize("pattern", ["out", "out/*", "out/*/*.parquet"])
def test_partition_name_may_start_with_underscore(pattern, save, tmp_path):
    save(create_parquet(1), "out/_day=5/part.parquet")
    assert read_columns(tmp_path / pattern)[0] == {"x": [1], "_day": [5]}


@pytest.mark.parametrize("pattern", ["out", "out/*"])
def test_ambiguous_files_are_parts_only_if_their_columns_match(pattern, save, tmp_path):
    save(create_parquet(1), "out/000000_0")
    save("x\n2\n", "out/000001_0")
    save(create_parquet(3), "out/a.parquet")
    save('{"x": 4}\n{"x": 5}\n', "out/b.json")
    skipped = {"README.txt": "Daily export", "meta.json": '{"files": [1]}', "report.json": '{\n "x": 1\n}'}
    for name, content in (skipped | {"logo.png": b"\x89PNG\r\n\0\0\0\0\0\0", "empty.csv": ""}).items():
        save(content, f"out/{name}")
    columns, notes = read_columns(tmp_path / pattern)
    assert columns == {"x": [1, 2, 3, 4, 5]}
    assert all(repr(name) in notes for name in [*skipped, "logo.png", "empty.csv"])
    assert tmp_path / "out/report.json" not in list_source_files(tmp_path / pattern)


@pytest.mark.parametrize(
    ("name", "content"), [("000000_0", create_parquet(1)[:-9]), ("b.json", b'{"x": 4}\n{"x"')]
)
def test_truncated_part_with_ambiguous_name_raises(name, content, save, tmp_path):
    save(create_parquet(3), "out/a.parquet")
    save(content, f"out/{name}")
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        open_table(tmp_path / "out")


@pytest.fixture
def delta_directory(tmp_path):
    """A partitioned Delta table after an overwrite, an append and a delete."""
    import deltalake

    directory = tmp_path / "my table"
    for mode, values in [("error", [1, 2]), ("overwrite", [3, 4]), ("append", [5, 6])]:
        frame = pl.DataFrame({"x": values, "shop": ["a", "b"]})
        deltalake.write_deltalake(directory, frame, mode=mode, partition_by=["shop"])
    deltalake.DeltaTable(directory).delete("x = 4")
    return directory


@pytest.mark.parametrize("is_streamed", [False, True])
def test_delta_table_yields_only_live_rows(is_streamed, delta_directory, streaming):
    if is_streamed:
        streaming(1)
    columns, _ = read_columns(delta_directory)
    assert sorted(zip(columns["x"], columns["shop"], strict=True)) == [(3, "a"), (5, "a"), (6, "b")]


@pytest.mark.parametrize("pattern", ["*", "**/*.parquet", "shop=a", ".."])
def test_data_files_of_delta_table_are_rejected(pattern, delta_directory):
    with pytest.raises(ValueError, match="my table is a table in the Delta format"):
        open_table(delta_directory / pattern)


def test_delta_table_without_deltalake_names_the_extra(delta_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[delta\]"):
        open_table(delta_directory)


def test_corrupted_delta_log_raises_value_error(save, tmp_path):
    save("{", "table/_delta_log/00000000000000000000.json")
    with pytest.raises(ValueError, match="The Delta table table cannot be read"):
        open_table(tmp_path / "table")


@pytest.mark.parametrize("pattern", ["table", "table/data", "table/data/*.parquet"])
def test_iceberg_table_is_rejected_by_name(pattern, save, tmp_path):
    save(create_parquet(1), "table/data/part.parquet")
    save("{}", "table/metadata/00001-a.metadata.json")
    with pytest.raises(ValueError, match="Iceberg format"):
        open_table(tmp_path / pattern)
