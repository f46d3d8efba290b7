"""A small numeric table as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from howfar.render.quoting import escape_control_characters

_MAX_ROW_COUNT = 24


def format_grid(
    header: Sequence[str], labels: Sequence[Sequence[Any]], numbers: np.ndarray, corner: Sequence[Any] = ("",)
) -> str:
    """Format `numbers` (n, k) under `header`, with row `labels` under `corner`. Long tables are elided."""
    half_count = _MAX_ROW_COUNT // 2
    omitted_count = len(labels) - _MAX_ROW_COUNT
    indices = [*range(half_count), *range(-half_count, 0)] if omitted_count > 1 else range(len(labels))
    rows = [[*corner, *header]] + [[*labels[i], *(f"{x + 0.0:.6g}" for x in numbers[i])] for i in indices]
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.ljust] * len(corner) + [str.rjust] * len(header)
    lines = [
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True))
        for row in cells
    ]
    if omitted_count > 1:
        lines.insert(half_count + 1, f"... {omitted_count:,} more")
    return "\n".join(lines)
