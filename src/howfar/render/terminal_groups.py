"""The distances between groups in the terminal report."""

from howfar.render.messages import format_count
from howfar.render.report_text import GROUP_DISTANCE_CAPTION, OptionSyntax, ReportData, format_distance
from howfar.render.terminal_buffer import TerminalBuffer

_MAX_MATRIX_SIZE = 24
_MATRIX_MARGIN_WIDTH, _MATRIX_CELL_WIDTH = 20, 5
_MAX_BAR_LENGTH = 20


def add_group_distances(buffer: TerminalBuffer, report: ReportData, syntax: OptionSyntax) -> None:
    """Add each period's distance from the first, and the distance matrix or a summary of it."""
    matrix_fits = len(report["groups"]) <= _MAX_MATRIX_SIZE
    if report["from_first"]:
        _add_period_distances(buffer, report)
    if matrix_fits:
        _add_distance_matrix(buffer, report)
    elif not report["from_first"]:
        _add_nearest_and_farthest(buffer, report)
    buffer.add_line(GROUP_DISTANCE_CAPTION, "dim")
    if not matrix_fits:
        buffer.add_line(f"{syntax.complete_outputs} have the whole matrix.", "dim")


def _add_period_distances(buffer: TerminalBuffer, report: ReportData) -> None:
    buffer.add_heading(f"Distance from {report['groups'][0]['name']}")
    max_distance = max(period["hellinger"] for period in report["from_first"]) or 1
    rows = []
    for period, group in zip(report["from_first"], report["groups"], strict=True):
        distance, column = period["hellinger"], period["column"] or ""
        bar_length = round(_MAX_BAR_LENGTH * distance / max_distance)
        bar = buffer.create_text("▇" * bar_length, "cyan" if column else "dim")
        rows.append(
            (period["name"], format_count(group["rows"], "row"), format_distance(distance), bar, column)
        )
    buffer.add_grid(rows, "nrrll")


def _add_distance_matrix(buffer: TerminalBuffer, report: ReportData) -> None:
    """Add the matrix, split into blocks of columns that fit the width."""
    buffer.add_heading("Distances between groups")
    groups, max_block_size = report["groups"], (buffer.width - _MATRIX_MARGIN_WIDTH) // _MATRIX_CELL_WIDTH
    block_count = -(-len(groups) // max_block_size)
    for block_index in range(block_count):
        block = range(
            block_index * len(groups) // block_count, (block_index + 1) * len(groups) // block_count
        )
        header = " ".join(f"{j + 1:>4}" for j in block)
        rows = [[buffer.create_text(cell, "dim") for cell in ("", "", "rows", header)]]
        for i, (group, distances) in enumerate(zip(groups, report["distances"], strict=True)):
            entries = " ".join(
                "   ·" if i == j else format_distance(distances[j]).replace("<0", "<") for j in block
            )
            cells = map(buffer.create_text, (group["name"], f"{group['rows']:,}", entries))
            rows.append([buffer.create_text(str(i + 1), "dim"), *cells])
        buffer.add_grid(rows, "rlrn")


def _add_nearest_and_farthest(buffer: TerminalBuffer, report: ReportData) -> None:
    buffer.add_heading("Distances between groups")
    groups = report["groups"]
    rows: list[list[str]] = [["", "rows", "", "nearest", "", "furthest"]]
    for i, (group, distances) in enumerate(zip(groups, report["distances"], strict=True)):
        others = sorted((j for j in range(len(groups)) if j != i), key=distances.__getitem__)
        rows.append([group["name"], f"{group['rows']:,}"])
        for j in others[0], others[-1]:
            rows[-1] += [format_distance(distances[j]), groups[j]["name"]]
    buffer.add_grid(rows, "lrrlrl")
