import bz2
import gzip
import io
import lzma
import os
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest

from howfar.tables.sources.opening import open_table
from tests.tables.sources.helpers import (
    create_orders,
    create_workbook,
    format_csv,
    get_contents,
    read_columns,
    read_typed_tables,
    write_to_bytes,
)

ORDERS = create_orders()
CSV = format_csv(ORDERS).encode()


def create_zip(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


GRID = [ORDERS.columns, *ORDERS.rows()]
FILES = {
    "a.csv.gz": gzip.compress(CSV),
    "a.csv.bz2": bz2.compress(CSV),
    "a.csv.xz": lzma.compress(CSV),
    "a.zip": create_zip(**{"a.csv": CSV}),
    "a.parquet": write_to_bytes(ORDERS.write_parquet),
    "a.parquet.gz": gzip.compress(write_to_bytes(ORDERS.write_parquet)),
    "parquet-by-mistake.csv": write_to_bytes(ORDERS.write_parquet),
    "a.feather": write_to_bytes(ORDERS.write_ipc),
    "a.arrows": write_to_bytes(ORDERS.write_ipc_stream),
    "a.jsonl": write_to_bytes(ORDERS.write_ndjson),
    "a.json": write_to_bytes(ORDERS.write_json),
    "a.xlsx": create_workbook(orders=GRID),
    "with-title.xlsx": create_workbook(
        empty=[], orders=[["Orders"], [], *([None, *row] for row in GRID), [None, "Total", 5], [], ["Thanks"]]
    ),
    "[a] ü *.csv": CSV,
    "[a] ü %20#?*.parquet": write_to_bytes(ORDERS.write_parquet),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_reads_as_same_table(name, save, reads_as_orders):
    assert reads_as_orders(save(FILES[name], name))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet", "a.jsonl"])
def test_large_file_is_streamed_as_same_table(name, save, reads_as_orders, streaming):
    streaming()
    path = save(FILES[name], name)
    [table] = read_typed_tables(path).tables
    row_counts = table.reduce_chunks(lambda chunk: [chunk.height], list.__add__)
    assert not table.is_in_memory and len(row_counts) > 1 and sum(row_counts) == table.row_count == 120
    assert reads_as_orders(path)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx"])
def test_standard_input_accepts_any_format(name, monkeypatch, reads_as_orders):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FILES[name])))
    assert reads_as_orders("-")


def test_text_file_object_reads_as_table(reads_as_orders):
    assert reads_as_orders(io.StringIO(CSV.decode()))


def test_directory_parts_may_differ_in_format(save, tmp_path, reads_as_orders):
    save(format_csv(ORDERS[:50]), "parts/p0.csv")
    save(format_csv(ORDERS[:0]), "parts/p1.csv")
    save(b"", "parts/p2.csv")
    save(write_to_bytes(ORDERS[50:90, ::-1].write_parquet), "parts/p3.parquet")
    save(format_csv(ORDERS[90:], separator=";", decimal_comma=True), "parts/p4.csv")
    save("ok", "parts/_SUCCESS")
    save("Orders of 2024", "parts/README.txt")
    assert reads_as_orders(tmp_path / "parts")
    assert reads_as_orders(str(tmp_path / "parts/p*"))


def test_partition_directories_add_columns_and_parts_may_lack_columns(save, tmp_path):
    save("x,y\n1,a\n", "t/year=2023/p.csv")
    save("x\n2\n", "t/year=2024/p.csv")
    result = read_typed_tables(tmp_path / "t")
    assert result.tables[0].frame.to_dicts() == [
        {"x": 1, "y": "a", "year": 2023},
        {"x": 2, "y": None, "year": 2024},
    ]
    assert result.notes == ("Some parts of t lack 'y', which counts as missing there.",)
    assert read_typed_tables(tmp_path / "t", columns=["year"]).tables[0].frame.rows() == [(2023,), (2024,)]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_json_keys_may_appear_late_nest_and_change_type(is_streamed, save, streaming):
    if is_streamed:
        streaming(500)
    text = '{"n": 1, "user": null}\n' * 200 + '\n{"n": 1.5, "user": {"age": 30}, "tags": ["a"]}\n{"n": NaN}\n'
    columns, [rows] = get_contents(read_typed_tables(save(text, "a.jsonl")))
    assert [column.name for column in columns] == ["n", "user.age", "tags"]
    assert rows[-3:] == [(1, None, None), (1.5, 30, '["a"]'), (None, None, None)]


@pytest.mark.parametrize(
    "template",
    ['{"cart": {"sku%d": 1}}', '{"cart": [{"sku%d": 1}]}', '{"sku%d": NaN}'],
)
def test_json_with_too_many_sparse_keys_is_rejected(template, save):
    path = save("\n".join(template % index for index in range(10_000)), "a.jsonl")
    with pytest.raises(ValueError, match=r"a.jsonl has at least [\d,]{5,6} distinct keys.*limit is 2,000"):
        read_typed_tables(path)


def test_json_with_many_dense_keys_is_read(save):
    line = "{" + ", ".join(f'"k{index}": {index}' for index in range(2500)) + "}\n"
    assert read_columns(save(line * 2, "a.jsonl"), columns=["k2499"])[0] == {"k2499": [2499, 2499]}


def test_sparse_json_is_parsed_in_bounded_chunks(save, monkeypatch):
    monkeypatch.setattr("howfar.tables.sources.formats.json_lines._MAX_CHUNK_CELL_COUNT", 12)
    path = save("".join(f'{{"k{index % 3}": {index}}}\n\n' for index in range(6)), "a.jsonl")
    assert open_table(path).reduce_chunks(lambda chunk: [chunk.height], list.__add__, [0]) == [2, 2, 2]
    assert read_columns(path)[0]["k1"] == [None, 1, None, None, 4, None]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.feather"])
def test_file_truncated_after_opening_raises(name, save):
    path = save(FILES.get(name, CSV), name)
    table = open_table(path)
    os.truncate(path, CSV.rindex(b"\n", 0, 1000) + 1)
    with pytest.raises(ValueError, match=f"{name} was truncated while it was read"):
        table.load_chunks([0])


INVALID_FILES = {
    "empty.csv": (b"", "is empty"),
    "blank.csv": (b"\xef\xbb\xbf \n\n", "is empty"),
    "empty.csv.gz": (gzip.compress(b""), "is empty"),
    "header.csv": (b"a,b\n", "no rows"),
    "header.parquet": (write_to_bytes(ORDERS[:0].write_parquet), "no rows"),
    "header.xlsx": (create_workbook(sheet=GRID[:1]), "no rows"),
    "empty.xlsx": (create_workbook(sheet=[]), "is empty"),
    "empty.json": (b"[]", "is empty"),
    "nothing.parquet": (write_to_bytes(pl.DataFrame().write_parquet), "is empty"),
    "truncated.csv.gz": (FILES["a.csv.gz"][:-100], "truncated"),
    "truncated.zip": (FILES["a.zip"][:-100], "truncated"),
    "truncated.parquet": (FILES["a.parquet"][:-100], "truncated"),
    "truncated.feather": (FILES["a.feather"][:-100], "truncated"),
    "truncated.arrows": (FILES["a.arrows"][:-100], "truncated"),
    "a.orc": (b"ORC\n\x06\0\0", "format is ORC"),
    "truncated.xlsx": (FILES["a.xlsx"][:-100], "truncated"),
    "truncated.jsonl": (FILES["a.jsonl"][:-20], "line 120 .* truncated"),
    "truncated.json": (FILES["a.json"][:-20], "not one JSON array"),
    "columns.json": (b'{"x": [1, 2], "y": [3, 4]}', "one JSON object"),
    "pandas.json": (b'{"x": {"0": 1, "1": 2}}\n', "one JSON object"),
    "two.zip": (create_zip(a=CSV, b=CSV), "Extract it"),
    "noise.csv": (np.random.default_rng(0).bytes(5000), "is not"),
    "zeros.csv": (bytes(5000), "is not"),
    "frame.pkl": (pickle.dumps({"x": [1, 2]}), "not a table"),
    "page.csv": (b"<!doctype html>\n<html>404</html>", "not a table"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_raises_one_line_with_file_name(name, save):
    content, cause = INVALID_FILES[name]
    with pytest.raises(ValueError, match=f"^{name}.*{cause}") as error:
        read_typed_tables(save(content, name))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv", "no such file"), ("*.csv", "No file matches"), ("", "has no CSV")]
)
def test_missing_file_raises_file_not_found(name, message, tmp_path):
    with pytest.raises(FileNotFoundError, match=message):
        read_typed_tables(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [{"encoding": "klingon"}, {"separator": ";;"}, {"decimal": ";"}, {"date_order": "dym"}, {"header": -1}],
)
def test_invalid_option_raises_with_parameter_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        read_typed_tables(ORDERS, **options)
