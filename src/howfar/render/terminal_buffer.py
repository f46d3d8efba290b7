"""A buffer of terminal lines, laid out by Rich, in which data is never interpreted as markup."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from howfar.render.quoting import escape_control_characters

_MIN_WIDTH = 40
# The full block is omitted, since it would touch the line above.
_BAR_GLYPHS = "▁▂▃▄▅▆▇"
_ASCII_FALLBACKS = {
    **dict(zip(_BAR_GLYPHS, ".:-=+*#", strict=True)),
    **{"→": "->", "–": "-", "−": "-", "…": "...", "±": "+/-", "≥": ">=", "≤": "<=", "·": "_", "×": "x"},
}


def format_sparkline(proportions: Sequence[float], max_proportion: float, bar_width: int) -> str:
    """Draw one bar of `bar_width` characters per proportion, and dots for a proportion of 0."""
    glyphs = (
        _BAR_GLYPHS[round(proportion / max_proportion * (len(_BAR_GLYPHS) - 1))] if proportion else "·"
        for proportion in proportions
    )
    return "".join(glyph * bar_width for glyph in glyphs)


class TerminalBuffer:
    """Collects the lines of a report. Characters outside `encoding` are replaced before layout."""

    def __init__(self, width: int, use_color: bool, encoding: str):
        self.width = max(width, _MIN_WIDTH)
        self._encoding = encoding
        symbols = "".join(_ASCII_FALLBACKS)
        self._fallbacks = str.maketrans(
            {} if self._escape_unencodable(symbols) == symbols else _ASCII_FALLBACKS
        )
        self._stream = io.StringIO()
        self._console = Console(
            file=self._stream,
            width=self.width,
            # Unless both dimensions are given, Rich uses a width of 80 on a dumb terminal.
            height=25,
            color_system="standard" if use_color else None,
            force_terminal=use_color,
            force_jupyter=False,
            legacy_windows=False,
        )

    def _escape_unencodable(self, text: str) -> str:
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def create_text(self, content: str, style: str = "") -> Text:
        """Return `content` escaped, encodable and styled."""
        escaped = self._escape_unencodable(escape_control_characters(content).translate(self._fallbacks))
        return Text.assemble((escaped, style), overflow="fold")

    def add_line(self, content: str | Text = "", style: str = "") -> None:
        self._console.print(self.create_text(content, style) if isinstance(content, str) else content)

    def add_heading(self, title: str) -> None:
        self.add_line()
        self.add_line(title, "bold underline")

    def add_grid(self, rows: Sequence[Sequence[str | Text]], alignments: str) -> None:
        """Add a table. `alignments` has one letter per column: l (left), r (right) or n (left, no wrap)."""
        columns = (
            Column(justify="right" if alignment == "r" else "left", no_wrap=alignment == "n", overflow="fold")
            for alignment in alignments
        )
        table = Table.grid(*columns, padding=(0, 2))
        for row in rows:
            table.add_row(*(self.create_text(cell) if isinstance(cell, str) else cell for cell in row))
        self._console.print(table)

    def wrap_text(self, content: str, style: str, width: int) -> list[Text]:
        return list(self.create_text(content, style).wrap(self._console, width, overflow="fold"))

    def __str__(self) -> str:
        return "\n".join(line.rstrip() for line in self._stream.getvalue().splitlines())
