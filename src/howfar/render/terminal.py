"""The terminal report."""

from collections.abc import Sequence

from rich.text import Text

from howfar.render import attribution_text, design_text, findings_text, report_text, synthetic_text
from howfar.render.messages import format_count, truncate_text
from howfar.render.report_text import PYTHON_SYNTAX, OptionSyntax, ReportData
from howfar.render.terminal_buffer import TerminalBuffer
from howfar.render.terminal_columns import MAX_COLUMN_COUNT, SAMPLE_STYLES, add_columns
from howfar.render.terminal_groups import add_group_distances

_MAX_SUBJECT_LENGTH, _MAX_HEADER_LENGTH = 24, 12
_MAX_SENTENCE_COUNT = 20


def render_terminal_report(
    report: ReportData,
    width: int = 80,
    use_color: bool = False,
    encoding: str = "utf-8",
    syntax: OptionSyntax = PYTHON_SYNTAX,
) -> str:
    """Render `Report.to_dict()` as lines of at most `width` cells that `encoding` can represent."""
    buffer = TerminalBuffer(width, use_color, encoding)
    (_add_group_report if "groups" in report else _add_pair_report)(buffer, report, syntax)
    add_section(buffer, "Notes", report["notes"], syntax)
    buffer.add_line()
    buffer.add_line(report_text.SCALE_CAPTION, "dim")
    return str(buffer)


def _add_pair_report(buffer: TerminalBuffer, report: ReportData, syntax: OptionSyntax) -> None:
    legend = [
        (buffer.create_text(label, style), table["name"], format_count(table["rows"], "row"))
        for (label, style), table in zip(SAMPLE_STYLES.items(), (report["a"], report["b"]), strict=True)
    ]
    buffer.add_grid(legend, "llr")
    _add_verdict(buffer, report, syntax)
    add_section(
        buffer, attribution_text.ATTRIBUTION_TITLE, attribution_text.describe_attribution(report), syntax
    )
    if report["synthetic"]:
        add_section(buffer, "Synthetic data", synthetic_text.describe_synthetic(report), syntax)
        buffer.add_grid(synthetic_text.format_fidelity_rows(report), "rrl")
    add_columns(buffer, report, syntax)
    balance = design_text.format_balance(report)[:MAX_COLUMN_COUNT]
    _add_paired_table(buffer, report, "Balance", "weighted mean of (standardized difference)", balance)
    rules = [(*map(report_text.format_percent, rule["share"]), rule["rule"]) for rule in report["where"]]
    _add_paired_table(buffer, report, "Where they differ", "share of rows in which", rules)
    _add_paired_table(
        buffer, report, "Correlations that changed", "", report_text.format_correlation_changes(report)
    )
    add_section(buffer, "Shared rows", report_text.describe_shared_rows(report), syntax)
    add_section(buffer, "Whole rows", report_text.describe_joint_test(report), syntax)


def _add_paired_table(
    buffer: TerminalBuffer, report: ReportData, title: str, header: str, rows: Sequence[Sequence[str]]
) -> None:
    """Add `rows` of (value in A, value in B, description)."""
    if rows:
        buffer.add_heading(title)
        sample_headers = [
            buffer.create_text(f"in {truncate_text(label, _MAX_HEADER_LENGTH)}", style)
            for label, style in zip(report["labels"], SAMPLE_STYLES.values(), strict=True)
        ]
        buffer.add_grid([(*sample_headers, buffer.create_text(header, "dim")), *rows], "rrl")


def _add_group_report(buffer: TerminalBuffer, report: ReportData, syntax: OptionSyntax) -> None:
    buffer.add_line(report_text.describe_grouping(report))
    _add_verdict(buffer, report, syntax)
    add_group_distances(buffer, report, syntax)
    add_columns(buffer, report, syntax)
    add_section(buffer, "Whole rows, by the classifier test", report_text.describe_joint_test(report), syntax)


def _add_verdict(buffer: TerminalBuffer, report: ReportData, syntax: OptionSyntax) -> None:
    conclusion, *details = report_text.format_headline(report)
    for sentence in design_text.describe_design(report):
        buffer.add_line(sentence, "dim" if report["design"]["type"] == "independent" else "")
    buffer.add_line()
    style = "bold red" if report_text.has_findings(report) else "bold green"
    buffer.add_line(buffer.create_text(conclusion, style) + buffer.create_text("".join(details)))
    if report["separating"]:
        sentence, names = report_text.describe_separating_columns(report)
        buffer.add_line(sentence)
        for line in syntax.format_ignore(names, buffer.width) if names else ():
            buffer.add_line(line, "bold")
    _add_findings(buffer, report, syntax)
    add_section(buffer, f"Failed {syntax.threshold_option}", report["failures"], syntax, "red")


def _add_findings(buffer: TerminalBuffer, report: ReportData, syntax: OptionSyntax) -> None:
    if findings := findings_text.format_findings(report):
        buffer.add_heading(findings_text.FINDINGS_TITLE)
        rows = [
            (buffer.create_text(truncate_text(subject, _MAX_SUBJECT_LENGTH), "bold red"), change)
            for subject, change in findings[:_MAX_SENTENCE_COUNT]
        ]
        buffer.add_grid(rows, "ll")
        _add_omitted_count(buffer, len(findings), syntax)


def add_section(
    buffer: TerminalBuffer, title: str, sentences: list[str], syntax: OptionSyntax, style: str = ""
) -> None:
    if sentences:
        buffer.add_heading(title)
    for sentence in sentences[:_MAX_SENTENCE_COUNT]:
        _add_hanging_paragraph(buffer, sentence, style)
    _add_omitted_count(buffer, len(sentences), syntax)


def _add_omitted_count(buffer: TerminalBuffer, count: int, syntax: OptionSyntax) -> None:
    if (omitted_count := count - _MAX_SENTENCE_COUNT) > 0:
        buffer.add_line(f"… and {omitted_count:,} more; {syntax.complete_outputs} have them all.", "dim")


def _add_hanging_paragraph(buffer: TerminalBuffer, content: str, style: str = "") -> None:
    for line_index, line in enumerate(buffer.wrap_text(content, style, buffer.width - 2)):
        buffer.add_line(Text("  " if line_index else "") + line)
