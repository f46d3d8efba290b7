"""The properties of an xlsx sheet that fastexcel omits: merged cells, formulas and number formats."""

import functools
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

# A sheet may have millions of cells, so it is searched with patterns rather than parsed.
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c ([^>]*+)>\s*<(?:\w+:)?f\b[^>]*+>([^<]*)(?:</(?:\w+:)?f>\s*)?(?:<(?:\w+:)?v>([^<]*))?"
)
_CELL_REFERENCE = re.compile(rb'\br="([A-Z]+)(\d+)"')
_BUILT_IN_TIME_FORMAT_IDS = {"18", "19", "20", "21", "45", "46", "47"}


class Formula(NamedTuple):
    """A cell with a formula. Indices start at 0 in the cell A1."""

    row_index: int
    column_index: int
    has_cached_value: bool
    is_column_total: bool


class SheetXml:
    """The XML of one sheet. It is empty for another type of workbook, such as xls."""

    def __init__(self, content: bytes, sheet_name: str) -> None:
        self._sheet = self._workbook = self._styles = b""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                self._workbook = archive.read("xl/workbook.xml")
                self._sheet = archive.read(self._find_sheet_path(archive, sheet_name))
                self._styles = archive.read("xl/styles.xml")
        except (zipfile.BadZipFile, KeyError):
            return

    def _find_sheet_path(self, archive: zipfile.ZipFile, sheet_name: str) -> str:
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
        relation_ids = {
            sheet.get("name"): value
            for sheet in ElementTree.fromstring(self._workbook).iterfind(".//{*}sheet")
            for attribute, value in sheet.items()
            if attribute.endswith("}id")
        }
        return posixpath.join("/xl", targets[relation_ids[sheet_name]]).lstrip("/")

    @functools.cached_property
    def has_1904_epoch(self) -> bool:
        """Whether dates are stored as days since 1904-01-01."""
        return bool(re.search(rb"""date1904=["'](1|true)""", self._workbook))

    def iterate_vertical_merges(self) -> Iterator[tuple[int, range]]:
        """Yield the first column index and the row indices of each merged range of several rows."""
        for letters, first_row, last_row in _MERGED_RANGE.findall(self._sheet):
            if first_row != last_row:
                yield _parse_column_letters(letters), range(int(first_row) - 1, int(last_row))

    def find_formulas(self) -> list[Formula]:
        """Return the cells that have a formula."""
        cells = _FORMULA_CELL.findall(self._sheet) if b"f>" in self._sheet else []
        # XlsxWriter stores 0 as the value of every formula, and requests a recalculation.
        has_placeholders = b'fullCalcOnLoad="1"' in self._workbook and all(cell[2] == b"0" for cell in cells)
        formulas = []
        for attributes, expression, value in cells:
            if reference := _CELL_REFERENCE.search(attributes):
                letters, row_number = reference.groups()
                has_value = bool(value or b't="str"' in attributes) and not has_placeholders
                total_prefixes = (b"SUBTOTAL(", b"SUM(" + letters, b"SUM($" + letters)
                is_total = expression.startswith(total_prefixes)
                formulas.append(
                    Formula(int(row_number) - 1, _parse_column_letters(letters), has_value, is_total)
                )
        return formulas

    def has_date_format(self, row_index: int, column_index: int) -> bool:
        """Return whether a cell that fastexcel reads as a datetime is displayed with a year."""
        offset = self._sheet.find(f' r="{format_cell_reference(row_index, column_index)}"'.encode())
        tag = self._sheet[self._sheet.rfind(b"<", 0, offset) : self._sheet.find(b">", offset)]
        if offset < 0 or not self._styles or not (style := re.search(rb' s="(\d+)"', tag)):
            return False
        styles = ElementTree.fromstring(self._styles)
        format_id = styles.findall("{*}cellXfs/{*}xf")[int(style[1])].get("numFmtId")
        for number_format in styles.iterfind("{*}numFmts/{*}numFmt"):
            if number_format.get("numFmtId") == format_id:
                code = re.sub(r'"[^"]*"|\\.|\[[^]]*]', "", number_format.get("formatCode", ""))
                return "y" in code.lower()
        return format_id not in _BUILT_IN_TIME_FORMAT_IDS


def format_cell_reference(row_index: int, column_index: int) -> str:
    """Return a reference such as AB12."""
    letters, number = "", column_index + 1
    while number:
        number, remainder = divmod(number - 1, 26)
        letters = chr(ord("A") + remainder) + letters
    return f"{letters}{row_index + 1}"


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
