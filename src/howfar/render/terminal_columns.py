"""The columns in the terminal report: those that differ with their bars, then the others in a line each."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.text import Text

from howfar.render import report_text
from howfar.render.messages import truncate_text
from howfar.render.report_text import OptionSyntax, ReportData
from howfar.render.terminal_buffer import TerminalBuffer, format_sparkline

SAMPLE_STYLES = {"A": "cyan", "B": "yellow"}
MAX_COLUMN_COUNT = 50
_MAX_BAR_COUNT, _MAX_BAR_WIDTH = 24, 4
_SPARKLINE_WIDTH = _MAX_BAR_COUNT + 2
# Of a table with more columns than the threshold, only the top-ranked insignificant ones are shown.
_WIDE_TABLE_THRESHOLD, _TOP_COLUMN_COUNT = 25, 10
_MAX_CATEGORY_COUNT, _MAX_CATEGORY_BAR_LENGTH, _MAX_LABEL_LENGTH = 3, 12, 24
_MAX_INSIGNIFICANT_LEVEL_COUNT = 5


def add_columns(buffer: TerminalBuffer, report: ReportData, syntax: OptionSyntax) -> None:
    """Add the columns that differ by descending distance, and then the others."""
    columns = report["columns"]
    significant, insignificant = report_text.partition_columns(columns)
    top_count = _TOP_COLUMN_COUNT if len(columns) > _WIDE_TABLE_THRESHOLD else _WIDE_TABLE_THRESHOLD
    sections = significant[:MAX_COLUMN_COUNT], insignificant[: max(top_count - len(significant), 0)]
    shown = [*sections[0], *sections[1]]
    decimals = report_text.choose_decimals(shown)
    max_name_width = buffer.width - _SPARKLINE_WIDTH - 3 * decimals - len(" <0. 0.–0. p = 0.00012 ")
    name_widths = (buffer.create_text(column["name"]).cell_len for column in shown)
    name_width = max((width for width in name_widths if width <= max_name_width), default=1)
    for title, section in zip(report_text.COLUMN_SECTION_TITLES, sections, strict=True):
        if section:
            buffer.add_heading(title)
        for column in section:
            statistics = _create_statistics(buffer, column, name_width, decimals)
            if column["different"]:
                _add_significant_column(buffer, column, statistics)
            else:
                _add_insignificant_column(buffer, column, statistics)
            if not any(finding["column"] == column["name"] for finding in report["findings"]):
                _add_unmatched_levels(buffer, column)
    if omitted_count := len(columns) - len(shown):
        omitted_significant_count = len(significant) - len(sections[0])
        summary = f"… and {omitted_count:,} more, of which {omitted_significant_count or 'none'} differ"
        buffer.add_line(f"{summary}; {syntax.complete_outputs} have them all.", "dim")


def _create_statistics(buffer: TerminalBuffer, column: ReportData, name_width: int, decimals: int) -> Text:
    """Return the name, distance, interval and p-value. A longer name is first added on its own line."""
    style = "bold" if column["different"] else ""
    name = buffer.create_text(column["name"], style)
    if name.cell_len > name_width:
        buffer.add_line(name)
        name = Text()
    name.pad_right(name_width - name.cell_len)
    fields = [
        name,
        buffer.create_text(report_text.format_column_distance(column, decimals).rjust(decimals + 3), style),
        buffer.create_text(report_text.format_interval(column, decimals), "dim"),
        buffer.create_text(report_text.format_p_value(column["p_adjusted"]), "dim"),
    ]
    return Text(" ").join(fields)


def _add_insignificant_column(buffer: TerminalBuffer, column: ReportData, statistics: Text) -> None:
    buffer.add_line(statistics)
    if change := report_text.get_informative_change(column):
        _add_indented_text(buffer, change, "dim")


def _add_significant_column(buffer: TerminalBuffer, column: ReportData, statistics: Text) -> None:
    """Add the statistics above the description, with sparklines on the right or category bars below."""
    is_ordered = column["bars"] and column["bars"]["ordered"]
    sparklines = _create_sparklines(buffer, column) if is_ordered else []
    is_side_by_side = bool(sparklines) and buffer.width >= 80
    text_width = buffer.width - _SPARKLINE_WIDTH - 1 if is_side_by_side else buffer.width
    change_lines = buffer.wrap_text(column["change"], "", text_width - 2)
    lines = [statistics, *(Text("  ") + line for line in change_lines if line)]
    if not is_side_by_side:
        lines, sparklines = [*lines, *(Text("  ") + sparkline for sparkline in sparklines)], []
    for line, sparkline in zip_longest(lines, sparklines, fillvalue=Text()):
        buffer.add_line(line + " " * (text_width + 1 - line.cell_len) + sparkline if sparkline else line)
    if column["bars"] and not is_ordered:
        for line in _create_category_bars(buffer, column):
            buffer.add_line(line)


def _add_unmatched_levels(buffer: TerminalBuffer, column: ReportData) -> None:
    levels = [*(column["new_levels"] or ()), *(column["lost_levels"] or ())]
    change = report_text.get_informative_change(column)
    unmentioned_count = sum(f"{level} is " not in change for level in levels)
    # With many rare categories, sampling alone leaves some in one table only.
    if unmentioned_count and (column["different"] or unmentioned_count <= _MAX_INSIGNIFICANT_LEVEL_COUNT):
        max_length = buffer.width - len("  gone:  and more")
        for sentence in report_text.describe_unmatched_levels(column, max_length):
            _add_indented_text(buffer, sentence, "" if column["different"] else "dim")


def _add_indented_text(buffer: TerminalBuffer, content: str, style: str) -> None:
    for line in buffer.wrap_text(content, style, buffer.width - 2):
        buffer.add_line(Text("  ") + line)


def _select_histograms(column: ReportData) -> tuple[list[str], Sequence[list[float]], str]:
    """Return the labels, and the proportions and letters of A and B or of the most distant two groups."""
    labels, histograms = report_text.get_labeled_bars(column["bars"])
    if len(histograms) == 2:
        return labels, histograms, "AB"
    return labels, [histograms[group_index] for group_index in column["pair"] or (0, -1)], "  "


def _create_sparklines(buffer: TerminalBuffer, column: ReportData) -> list[Text]:
    """Return two sparklines, and an axis with the labels of the first and last bars if they fit."""
    labels, histograms, letters = _select_histograms(column)
    max_proportion = max(map(max, histograms), default=0)
    if not max_proportion:
        return []
    labels = labels[:_MAX_BAR_COUNT]
    width = max(min(_MAX_BAR_COUNT // len(labels), _MAX_BAR_WIDTH), 1)
    lines = [
        buffer.create_text(
            f"{letter} {format_sparkline(histogram[:_MAX_BAR_COUNT], max_proportion, width)}", style
        )
        for letter, style, histogram in zip(letters, SAMPLE_STYLES.values(), histograms, strict=True)
    ]
    first = " ".join(filter(None, [column["display"]["axis_label"], labels[0]]))
    axis = f"{first} {labels[-1].rjust(width * len(labels) - len(first) - 1)}" if labels[1:] else first
    return [*lines, buffer.create_text(f"  {axis}", "dim")] if len(axis) <= _MAX_BAR_COUNT else lines


def _create_category_bars(buffer: TerminalBuffer, column: ReportData) -> Iterator[Text]:
    """Yield a line for each of the categories that changed most: its label, and a bar for each sample."""
    labels, histograms, letters = _select_histograms(column)
    rows = list(zip(labels, zip(*histograms, strict=True), strict=True))
    if histograms[0] == histograms[1]:
        return
    if len(rows) > _MAX_CATEGORY_COUNT + 1:
        rows.sort(key=lambda row: -abs(row[1][0] ** 0.5 - row[1][1] ** 0.5))
        is_category = column["display"]["level_kind"] == "category"
        rows = (list(column["levels"].items()) if is_category and column["levels"] else rows)[
            :_MAX_CATEGORY_COUNT
        ]
    max_proportion = max(max(proportions) for _, proportions in rows) or 1
    names = [buffer.create_text(truncate_text(label, _MAX_LABEL_LENGTH)) for label, _ in rows]
    # Each sample takes a bar and 12 cells: its letter, its percentage and the spaces.
    name_width = min(max(name.cell_len for name in names), _MAX_LABEL_LENGTH, buffer.width - 32)
    bar_width = min((buffer.width - 4 - name_width) // 2 - 12, _MAX_CATEGORY_BAR_LENGTH)
    for name, (_, proportions) in zip(names, rows, strict=True):
        name.truncate(name_width, overflow="crop", pad=True)
        line = Text("    ") + name
        for letter, style, proportion in zip(letters, SAMPLE_STYLES.values(), proportions, strict=True):
            bar = "▇" * max(round(bar_width * proportion / max_proportion), proportion > 0)
            cell = f" {letter} {f'{bar} {report_text.format_percent(proportion)}'.lstrip()}"
            line += buffer.create_text(cell.ljust(bar_width + 12), style)
        yield line
