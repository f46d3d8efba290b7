"""`howfar monitor`."""

from collections.abc import Sequence
from dataclasses import replace

from howfar.cli.arguments import CommandParser, parse_number
from howfar.cli.exit_status import SUCCESS, THRESHOLD_EXCEEDED
from howfar.cli.output import list_inputs, translate_notes, validate_output_paths, write_report

_USAGE = """%(prog)s monitor BATCH --history DIR [--name NAME] [--accept] [options]
       %(prog)s monitor TABLE --by COLUMN[:PERIOD] [options]
       %(prog)s monitor DIR --by-file [options]"""

_DESCRIPTION = """\
Judge each batch against the normal variation of the batches before it.
Checking starts with the 15th batch."""

_EPILOG = """\
examples:
  howfar monitor flights.csv --by departed_at:day --html monitor.html
  howfar monitor today.csv --history history/ --name 2024-03-01
  howfar monitor today.csv --history history/ --name 2024-03-01 --accept

exit status:
  0  the last batch raised no alarm
  1  the last batch raised an alarm
  2  an error"""


def build_parser() -> CommandParser:
    parser = CommandParser(_USAGE, _DESCRIPTION, _EPILOG, "howfar monitor")
    add_option = parser.add_section("the batches")
    add_option(
        "--by", metavar="COLUMN", help="one batch per value; add :hour, :day, :week or :month to a date"
    )
    add_option("--by-file", action="store_true", help="one batch per file of a directory or glob, by name")
    add_option("--history", metavar="DIR", help="check against the profiles there, and record the batches")
    add_option("--name", metavar="NAME", help="the batch's name; it replaces an earlier batch of that name")
    add_option("--accept", action="store_true", help="make the last batch's findings the new normal")
    add_option(
        "--alpha", type=parse_number, metavar="P", help="the false alarm rate per batch (default 0.01)"
    )
    parser.add_column_options("what to check")
    parser.add_output_options()
    parser.add_reading_options()
    return parser


def run_command(argv: Sequence[str]) -> int:
    parser = build_parser()
    tables, options = parser.parse_options(argv, "monitor")
    if not tables:
        raise ValueError("monitor takes a table. See howfar monitor --help.")
    if len(tables) > 1 and "by" not in options and not options.pop("by_file", False):
        raise ValueError(
            f"monitor got {len(tables)} tables. Add --by-file to make each a batch, or put a glob in "
            "quotes to read it as one table."
        )
    output_paths: dict[str, str] = {name: options.pop(name) for name in ("json", "html") if name in options}
    output_paths = validate_output_paths(output_paths, list_inputs(tables))

    from howfar.render.monitor_terminal import render_monitor_terminal
    from howfar.render.monitor_text import TABLE_LABEL, describe_finding
    from howfar.tables.monitoring.monitor import monitor_batches

    report = monitor_batches(tables if len(tables) > 1 else tables[0], **options)
    data = translate_notes(report.to_dict(), parser.flags)
    findings = data["batches"][-1]["findings"] if report.alarm else []
    failures = [f"{finding['column'] or TABLE_LABEL}: {describe_finding(finding)}" for finding in findings]
    render_page = replace(report, notes=tuple(data["notes"])).to_html
    write_report(data, output_paths, render_page, render_monitor_terminal, failures)
    return THRESHOLD_EXCEEDED if report.alarm else SUCCESS
