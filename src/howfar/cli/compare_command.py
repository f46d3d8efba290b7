"""`howfar compare`."""

from collections.abc import Sequence

from howfar.cli.arguments import build_parser, parse_arguments
from howfar.cli.exit_status import SUCCESS, THRESHOLD_EXCEEDED
from howfar.cli.output import FLAG_SYNTAX, list_inputs, translate_notes, validate_output_paths, write_report


def run_command(argv: Sequence[str]) -> int:
    tables, output_paths, options = parse_arguments(argv)
    inputs = list_inputs([*tables, *filter(None, [options.get("holdout")])])
    output_paths = validate_output_paths(output_paths, inputs)

    from howfar.render.terminal import render_terminal_report
    from howfar.tables.comparison.compare import compare

    report = compare(tables[0], tables[1] if len(tables) == 2 else None, **options).to_dict()
    report = translate_notes(report, build_parser().flags)

    def render_page() -> str:
        from howfar.render.page import render_html_page

        return render_html_page(report, FLAG_SYNTAX)

    write_report(report, output_paths, render_page, render_terminal_report, report["failures"])
    return THRESHOLD_EXCEEDED if report["failures"] else SUCCESS
