"""The monitor's terminal report."""

from howfar.render import monitor_text
from howfar.render.monitor_text import TABLE_LABEL
from howfar.render.report_text import PYTHON_SYNTAX, OptionSyntax, ReportData
from howfar.render.terminal import add_section
from howfar.render.terminal_buffer import TerminalBuffer

_MAX_BATCH_COUNT, _MAX_LAST_FINDING_COUNT, _MAX_EARLIER_FINDING_COUNT, _MAX_DRIFT_COUNT = 10, 20, 3, 20


def render_monitor_terminal(
    report: ReportData,
    width: int = 80,
    use_color: bool = False,
    encoding: str = "utf-8",
    syntax: OptionSyntax = PYTHON_SYNTAX,
) -> str:
    """Render `MonitorReport.to_dict()` as lines of at most `width` cells."""
    buffer = TerminalBuffer(width, use_color, encoding)

    def add_rows(rows: list[tuple[str, str]], max_count: int) -> None:
        buffer.add_grid(rows[:max_count], "ll")
        add_omission(len(rows) - max_count)

    def add_findings(batch: ReportData, max_count: int) -> None:
        add_rows(
            [(one["column"] or TABLE_LABEL, monitor_text.describe_finding(one)) for one in batch["findings"]],
            max_count,
        )

    def add_omission(count: int) -> None:
        if count > 0:
            buffer.add_line(f"… and {count:,} more; {syntax.complete_outputs} have them all.", "dim")

    conclusion, details = monitor_text.format_headline(report)
    *earlier, last = report["batches"]
    style = "bold red" if last["alarm"] else "bold green" if last["checked"] else "bold"
    buffer.add_line(buffer.create_text(conclusion, style) + buffer.create_text(details))
    if last["findings"]:
        buffer.add_line()
        add_findings(last, _MAX_LAST_FINDING_COUNT)
    if alarms := [batch for batch in reversed(earlier) if batch["findings"]]:
        buffer.add_heading("Earlier alarms")
    for batch in alarms[:_MAX_BATCH_COUNT]:
        buffer.add_line(
            buffer.create_text(monitor_text.format_batch_name(report, batch["name"]), "bold")
            + buffer.create_text(f" {monitor_text.describe_batch(batch)}", "dim")
        )
        add_findings(batch, _MAX_EARLIER_FINDING_COUNT)
    add_omission(len(alarms) - _MAX_BATCH_COUNT)
    if report["drift"]:
        buffer.add_heading("Slow drift (no alarm)")
        add_rows(
            [
                (one["column"] or TABLE_LABEL, monitor_text.describe_drift(report, one))
                for one in report["drift"]
            ],
            _MAX_DRIFT_COUNT,
        )
    add_section(buffer, "Notes", report["notes"], syntax)
    return str(buffer)
