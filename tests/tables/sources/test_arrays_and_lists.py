"""Zstandard, .npy files, Arrow datasets and lists of paths."""

import gzip

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from howfar.tables.sources.opening import open_table
from tests.tables.sources.helpers import (
    assert_same_table,
    create_orders,
    format_csv,
    read_columns,
    write_to_bytes,
)

ORDERS = create_orders()
MATRIX = np.random.default_rng(0).normal(size=(100, 3))
ARRAYS = {
    "vector": MATRIX[:, 0],
    "matrix": MATRIX,
    "column-major": np.asfortranarray(MATRIX),
    "big-endian": MATRIX.astype(">f4"),
    "strings": np.array([["zürich", "a"], ["oslo", "b"]] * 50),
    "structured": np.array([(day, "2024-01-02", "a") for day in range(99)], "i2, M8[D], U3"),
}


def compress_zstandard(content):
    """Compress with pyarrow, which is independent of the reader."""
    return pa.compress(content, "zstd", asbytes=True)


def write_npy(array, **options):
    return write_to_bytes(lambda stream: np.save(stream, array, **options))


@pytest.mark.parametrize(
    "content", [format_csv(ORDERS).encode(), write_to_bytes(ORDERS.write_parquet)], ids=["CSV", "Parquet"]
)
def test_zstandard_frames_are_decompressed(content, save, reads_as_orders):
    frames = compress_zstandard(content[:500]) + compress_zstandard(content[500:])
    assert reads_as_orders(save(frames, "parts/a.csv.zst").parent)
    assert reads_as_orders(save(b"\x50\x2a\x4d\x18\0\0\0\0" + frames, "skippable"))
    for corrupted in (frames[:-10], frames[:6] + bytes(50)):
        with pytest.raises(ValueError, match="truncated or corrupted"):
            read_columns(save(corrupted, "a.csv.zst"))


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_file_equals_its_array(name, save, streaming):
    assert_same_table(save(gzip.compress(write_npy(ARRAYS[name])), "a.npy.gz"), ARRAYS[name])
    streaming(500)
    assert_same_table(save(write_npy(ARRAYS[name]), "parts/a.npy").parent, ARRAYS[name])


def test_npy_field_with_a_shape_is_a_column_of_lists(save):
    array = np.array([([1.5, 2.0],), ([3.0, 4.0],)], [("vector", "f8", 2)])
    assert_same_table(save(write_npy(array), "a.npy"), pl.DataFrame({"vector": array["vector"]}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", write_npy(np.array([{}, 1], object), allow_pickle=True), "contains Python objects"),
        ("a.npy", write_npy(np.array([(1,)], [("x", object)]), allow_pickle=True), "contains Python objects"),
        ("a.npy", write_npy(MATRIX)[:-1], "truncated or corrupted"),
        ("a.npy", write_npy(MATRIX)[:40], "truncated or corrupted"),
        ("a.npy", write_npy(MATRIX).replace(b"(100, 3)", b"(100, 3 "), "truncated or corrupted"),
        ("a.npy", write_npy(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        ("a.npy", write_npy(np.float64(1)), r"shape \(\)"),
        ("a.npy", write_npy(np.zeros((0, 2))), "is empty"),
        ("a.npy", write_npy(np.zeros((2, 0))), "is empty"),
        ("a.npz", write_to_bytes(np.savez, x=MATRIX), "archive of NumPy arrays"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_invalid_npy_file_raises_without_unpickling(name, content, message, save, monkeypatch):
    monkeypatch.setattr("pickle.load", lambda *args, **kwargs: pytest.fail("unpickled"))
    with pytest.raises(ValueError, match=message):
        read_columns(save(content, name))


@pytest.fixture
def dataset(tmp_path):
    table = pa.table({"x": [1, 2, 3, 4], "user": [{"age": 30}] * 4, "shop": ["a", "a", "b", "b"]})
    ds.write_dataset(table, tmp_path, format="parquet", partitioning=["shop"], partitioning_flavor="hive")
    return ds.dataset(tmp_path, partitioning="hive")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_arrow_dataset_keeps_its_partitions_and_filter(is_streamed, dataset, streaming):
    if is_streamed:
        streaming(1)
    expected = {"x": [2, 3, 4], "user.age": [30] * 3, "shop": ["a", "b", "b"]}
    filtered = dataset.filter(ds.field("x") > 1)
    single_use_scanner = ds.Scanner.from_batches(filtered.scanner().to_reader())
    for source in (filtered, ds.dataset(filtered.to_table()), filtered.scanner(), single_use_scanner):
        assert read_columns(source)[0] == expected
    assert list(map(str, open_table(dataset).paths)) == dataset.files


def test_arrow_dataset_with_a_corrupted_file_raises(dataset, save):
    save("x", "shop=b/part-0.parquet")
    with pytest.raises(ValueError, match="Arrow dataset that cannot be read"):
        read_columns(dataset)


def test_list_concatenates_files_directories_and_patterns(save, tmp_path):
    save("x\n2\n", "directory/a.csv"), save("", "directory/_SUCCESS"), save('{"x": 3}\n', "b.jsonl")
    sources = [save("X\n1\n", "z.csv"), str(tmp_path / "directory"), tmp_path / "*.jsonl", save("", "e.csv")]
    columns, notes = read_columns(sources)
    assert columns == {"X": [1, 2, 3]}
    assert "e.csv" in notes and "_SUCCESS" in notes
    table = open_table(sources)
    assert table.name == "z.csv and 3 other sources"
    assert {path.name for path in table.paths} == {"z.csv", "a.csv", "b.jsonl", "e.csv"}


@pytest.mark.parametrize("collection", [list, tuple, set, lambda paths: (path for path in paths)])
def test_listed_files_get_partition_columns(collection, save):
    paths = [save(f"x\n{index}\n", f"run=1/year={2023 + index}/a.csv") for index in range(2)]
    assert read_columns(collection(paths))[0] == {"x": [0, 1], "year": [2023, 2024]}


def test_list_with_a_missing_file_or_delta_data_files_raises(save, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        open_table([save("x\n1\n"), tmp_path / "absent.csv"])
    save("{}", "table/_delta_log/0.json")
    with pytest.raises(ValueError, match="Delta format"):
        open_table([save("x\n1\n", f"table/{name}.csv") for name in "ab"])
