import csv
import io

import numpy as np
import polars as pl
import pytest

from tests.tables.sources.helpers import collect_rows, create_orders, format_csv, read_typed_tables

ORDERS = create_orders()
CLEAN = format_csv(ORDERS)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
EUROPEAN = format_csv(ORDERS, separator=";", decimal_comma=True)


def reformat_column(name, format_value, **options):
    texts = [None if value is None else format_value(value) for value in ORDERS[name]]
    return format_csv(ORDERS.with_columns(pl.Series(name, texts)), **options)


def swap_decimal_marks(text):
    return text.translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "clean": CLEAN,
    "tabs": format_csv(ORDERS, separator="\t"),
    "pipes": format_csv(ORDERS, separator="|"),
    "semicolons and decimal commas": EUROPEAN,
    "decimal commas in quotes": format_csv(ORDERS, decimal_comma=True),
    "all quoted": format_csv(ORDERS, quote_style="always"),
    "spaces after separators": format_csv(ORDERS, separator="\t", quote_style="non_numeric").replace(
        "\t", ", "
    ),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": format_csv(ORDERS, separator="\t", line_terminator="\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": EUROPEAN.encode("cp1252"),
    "Windows line endings": CLEAN.replace("\n", "\r\n"),
    "old Mac line endings": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line ending": CLEAN.rstrip(),
    "title": "Orders\n\n" + CLEAN,
    "title with commas": "Orders, May, 2024\nAll shops, all days\n" + EUROPEAN,
    "padded title": "Orders,,,,,,,,\n,,,,,,,,\n" + CLEAN,
    "comments": "# Exported: 2024-05-02\n# By: a, b\n" + CLEAN,
    "forty lines of details": "".join(f"setting {n},{n}\n" for n in range(40)) + "\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "group names": ",When,,Where,,,,What,\n" + CLEAN,
    "units": HEADER + ",,,,,,,pcs,EUR\n" + BODY,
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "blank rows": HEADER
    + "  \n"
    + "".join(LINES[:9])
    + ",,,,,,,,\n"
    + "".join(LINES[9:])
    + ",,,,,,,,\n" * 30,
    "total": CLEAN + "Total,,,,,,,301234,61234.5\n",
    "footer": CLEAN + "\nPrinted on Monday\nPage 1 of 1\n",
    "footnote": CLEAN + "Source: the tills\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "concatenated files": HEADER + "".join(LINES[:50]) + HEADER + "".join(LINES[50:]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "last empty fields omitted": CLEAN.replace(",\n", "\n"),
    "margin": "".join("," + line for line in [HEADER, *LINES]),
    "row numbers": "," + HEADER + "".join(f"{n},{line}" for n, line in enumerate(LINES)),
    "row numbers of R": HEADER + "".join(f'"{n + 1}",{line}' for n, line in enumerate(LINES)),
    "headers as words": HEADER.upper().replace("_", " ").replace(",", " , ") + BODY,
    "columns reversed": format_csv(ORDERS[ORDERS.columns[::-1]]),
    **{
        f"missing as {token}": format_csv(ORDERS, null_value=token)
        for token in ["NA", "NULL", "#N/A", "-", "nan", "None"]
    },
    "thousands commas": reformat_column("amount", "{:,.2f}".format),
    "thousands commas in integers": reformat_column("items", "{:,}".format),
    "thousands points": reformat_column(
        "items", lambda n: swap_decimal_marks(f"{n:,}"), separator=";", decimal_comma=True
    ),
    "thousands spaces": reformat_column(
        "amount", lambda x: f"{x:_}".replace("_", "\u202f").replace(".", ",")
    ),
    "currency": reformat_column("amount", lambda x: f"(${-x:,})" if x < 0 else f"${x:,}"),
    "trailing minus": reformat_column("amount", lambda x: f"{-x}-" if x < 0 else str(x)),
    "exponents": reformat_column("amount", "{:.6E}".format),
    "integers as floats": reformat_column("order_id", "{}.0".format),
    "codes as formulas": reformat_column("zip", '="{}"'.format),
    "upper case": reformat_column("city", str.upper),
    "curly quotes": reformat_column("comment", lambda text: text.replace("'", "’")),
    **{
        f"boolean as {yes}": reformat_column("paid", [no, yes].__getitem__)
        for no, yes in ["01", "NY", ("FALSE", "TRUE")]
    },
    **{
        f"day as {pattern}": reformat_column("day", f"{{:{pattern}}}".format)
        for pattern in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%d-%b-%y", "%A, %B %d, %Y"]
    },
    **{
        f"time as {pattern}": reformat_column("stamp", f"{{:{pattern}}}".format)
        for pattern in ["%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f+00:00", "%c"]
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variant_reads_as_clean_table(variant, save, reads_as_orders):
    assert reads_as_orders(save(VARIANTS[variant]))


@pytest.mark.parametrize(
    "variant",
    [
        "UTF-16",
        "Windows-1252",
        "old Mac line endings",
        "total",
        "footer",
        "concatenated files",
        "day as %d/%m/%Y",
    ],
)
def test_streamed_csv_variant_reads_as_clean_table(variant, save, reads_as_orders, streaming):
    streaming()
    assert reads_as_orders(save(VARIANTS[variant]))


@pytest.mark.parametrize(("line_ending", "encoding"), [("\r", "utf-8"), ("\r\n", "utf-16"), ("\n", "cp1252")])
def test_streaming_allows_block_boundary_at_any_byte(line_ending, encoding, save, streaming):
    path = save(line_ending.join(["x,y", *["1,ab"] * 60, "2,é", ""]).encode(encoding))
    for chunk_bytes in range(298, 312, 1 + (encoding == "utf-16")):
        streaming(chunk_bytes)
        assert collect_rows(read_typed_tables(path).tables[0]).rows() == [(1, "ab")] * 60 + [(2, "é")]


def test_streaming_works_without_temporary_space(save, reads_as_orders, streaming, monkeypatch):
    streaming()
    monkeypatch.setattr("howfar.tables.sources.spool._MAX_FREE_SPACE_PROPORTION", 0)
    assert reads_as_orders(save(CLEAN))
    monkeypatch.setattr("tempfile.tempdir", str(save("", "a file")))
    assert reads_as_orders(save(CLEAN))


def test_space_separated_file_gets_note(save):
    assert "separator='space'" in read_typed_tables(save("x y\n1 2\n3 4\n")).notes[0]


def test_notes_name_skipped_lines_without_quoting_them(save):
    text = "Orders\n\n" + CLEAN + "Total,,,,,,,301234,61234.5\n\nPrinted on Monday\n"
    notes = " ".join(read_typed_tables(save(text.encode("cp1252"))).notes)
    assert all(word in notes for word in ["Windows-1252", "above line 3", "'Total'", "footer of 1 line"])
    assert "Orders" not in notes and "Monday" not in notes
    assert read_typed_tables(save(CLEAN)).notes == ()


@pytest.mark.parametrize("seed", range(20))
def test_random_grid_with_special_characters_round_trips(seed, save, streaming):
    rng = np.random.default_rng(seed)
    fragments = ["a", "b,c", "d;e", "f|g", 'h "i"', "j\nk", "l's", "é", "m\\", "x^2"]
    names = [f"name{index}" for index in range(rng.integers(1, 6))]
    rows = [["".join(rng.choice(fragments, 2)) for _ in names] for _ in range(rng.choice([3, 30, 300]))]
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(list(",;\t")) if len(names) > 1 else ",").writerows([names, *rows])
    if seed % 2:
        streaming(1000)
    [table] = read_typed_tables(
        save(text.getvalue().encode(rng.choice(["utf-8", "utf-16", "cp1252"])))
    ).tables
    assert collect_rows(table).columns == names
    assert collect_rows(table).rows() == [tuple(cell.replace("\n", " ") for cell in row) for row in rows]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("price\n" + "1,5\n2,25\n" * 20, {}, {"price": [1.5, 2.25] * 20}),
        ('price\n"$1,200"\n$300\n', {}, {"price": [1200, 300]}),
        ("x\n1\n\n3\n", {}, {"x": [1, None, 3]}),
        ("Heights\n\nx\n1\n2\n", {}, {"x": [1, 2]}),
        ("Sizes, in cm\n\nx,y\n1,2\n3,4\n", {}, {"x": [1, 3], "y": [2, 4]}),
        ("Sizes\n\nx;y\n1,5;2,5\n3,5;4,5\n", {}, {"x": [1.5, 3.5], "y": [2.5, 4.5]}),
        ("colour\n#ff0000\n#00ff00\n", {}, {"colour": ["#ff0000", "#00ff00"]}),
        ("# of items,y\n1,a\n", {}, {"# of items": [1], "y": ["a"]}),
        ("name,2019,2020\na,1,2\n", {}, {"name": ["a"], "2019": [1], "2020": [2]}),
        ("x,x,\n1,2,a\n", {}, {"x": [1], "x (2)": [2], "column 3": ["a"]}),
        ("1.5,2\n2.5,3\n", {}, {"column 1": [1.5, 2.5], "column 2": [2, 3]}),
        ("1,2\n2,3\n", {"header": 0}, {"column 1": [1, 2], "column 2": [2, 3]}),
        ("a,b\nx,y\n1,2\n", {"header": 2}, {"x": [1], "y": [2]}),
        ("a,b\nx,y\n1,2\n", {"header": "Y"}, {"x": [1], "y": [2]}),
        ("x y\n1 2\n10   3\n", {"separator": "space"}, {"x": [1, 10], "y": [2, 3]}),
        ("x,y\n1,2\n", {"separator": ";"}, {"x": [1], "y": [2]}),
        ("| x | y |\n|---|--:|\n| a | 2 |\n", {}, {"x": ["a"], "y": [2]}),
        ('x\ty\n5" nail\t1\n6" nail\t2\n', {}, {"x": ['5" nail', '6" nail'], "y": [1, 2]}),
        ("tags,y\n" + "a|b|c,1\n" * 30, {}, {"tags": ["a|b|c"] * 30, "y": [1] * 30}),
        ("x,y\n" + "1,2\n,\n" * 20, {}, {"x": [1, None] * 20, "y": [2, None] * 20}),
        ("x,y\nTotal,1\nPart,2\nTotal,3\n", {}, {"x": ["Total", "Part", "Total"], "y": [1, 2, 3]}),
        (
            "x,y\n1,-999\n2.5,unknown\n-999.0,3\n",
            {"missing": [-999, "unknown"]},
            {"x": [1, 2.5, None], "y": [None, None, 3]},
        ),
        ("x\nŁódź\n".encode("cp1250"), {"encoding": "cp1250"}, {"x": ["Łódź"]}),
        ("x\nŁódź\n", {"encoding": "cp1250"}, {"x": ["Łódź"]}),
        ("x\n東京\n".encode("shift_jis"), {"encoding": "shift-jis"}, {"x": ["東京"]}),
        ("x\nabc\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, {"x": ["abc"]}),
        ("x\n32 ℃ № 71 ✅\n", {}, {"x": ["32 ℃ № 71 ✅"]}),
    ],
)
def test_small_file_reads_as_expected_columns(text, options, expected, save):
    assert read_typed_tables(save(text), **options).tables[0].frame.to_dict(as_series=False) == expected


@pytest.mark.parametrize("is_streamed", [False, True])
def test_late_values_determine_column_type(is_streamed, save, streaming):
    if is_streamed:
        streaming(500_000)
    text = "count,zip,size,town\n" + "1,90210,2.5,Rome\n" * 100_000 + "1.5,00123,n/a,Köln\n"
    frame = collect_rows(read_typed_tables(save(text.encode("cp1252"))).tables[0])
    assert frame[[0, -1]].rows() == [(1, "90210", 2.5, "Rome"), (1.5, "00123", None, "Köln")]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_numbers_typed_as_category_keep_their_text(is_streamed, save, streaming):
    if is_streamed:
        streaming()
    result = read_typed_tables(save("version,n\n" + "1.1,1\n1.10,2\n" * 9), types={"version": "category"})
    assert set(collect_rows(result.tables[0])["version"]) == {"1.1", "1.10"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 fields where the header has 2"),
        ("a,b,c\n1,2,3\n3,4\n6,7,8\n", "line 3 has 2 fields where the header has 3"),
        ("Title\n\n" + CLEAN * 3 + "1,2,3,4,5,6,7,8,9,10\n", "line 366 has 10 fields"),
        (CLEAN + "121,2024-01-0", "line 122 has 2 fields .* truncated"),
        ('a,b\n1,"x"\n2,"y', "line 3 opens a quote that is never closed"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "line 2 opens a quote that is never closed"),
        ("a;b\n1;2\n3;4;5\n6;7\n", "separator="),
        ("a;b\n1.234;x\n2.500;y\n", "'1.234' could have decimals or thousands.*decimal"),
        ("a\tb\n1,234\tx\n", "'1,234' could have decimals or thousands.*decimal"),
        ("a,b\n01/02/2024,x\n", "'01/02/2024' could have the day or the month first.*date.order"),
        (CLEAN.encode("utf-16-le"), "encoding="),
    ],
    ids=lambda value: str(value)[-20:],
)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_malformed_or_ambiguous_file_raises_with_cause(text, message, is_streamed, save, streaming):
    if is_streamed:
        streaming()
    with pytest.raises(ValueError, match=f"^a.csv.*{message}"):
        read_typed_tables(save(text))
