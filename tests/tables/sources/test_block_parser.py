import polars as pl
import pytest

from howfar.tables.sources.formats.block_parser import BlockParser

LINES = b"12;2024-01-05 08:00;0\n" * 100_000


def parse_block(block):
    parser = BlockParser(";", ["a", "b", "c"], {0: pl.Int64, 2: pl.Int64}, "NA")
    return parser.parse_block(block, bytes.decode)


def test_parse_block_parses_integers_in_large_block():
    expected = [(12, "2024-01-05 08:00", 0), (None, None, 100)]
    assert parse_block(LINES + b"NA;;100\n")[[0, -1]].rows() == expected


@pytest.mark.parametrize("line", [b"007;;1\n", b"1;;007\n", b'"007";;1\n', b" 007;;1\n", b"1;;  007\n"])
@pytest.mark.parametrize("is_first", [True, False])
def test_parse_block_keeps_leading_zeros_of_single_code(line, is_first):
    row = parse_block(line + LINES if is_first else LINES + line).row(0 if is_first else -1)
    assert "007" in [cell.strip() for cell in row if cell]
