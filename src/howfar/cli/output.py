"""Writing of a report to its files and to the standard streams, for every command."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from howfar.cli.flags import format_shell_option, join_names, translate_parameters
from howfar.render.output import is_same_file, validate_output_path, write_file_atomically
from howfar.render.quoting import escape_control_characters, get_stdout_encoding
from howfar.render.report_text import OptionSyntax, ReportData

_STDIN_DESCRIPTOR, _STDOUT_DESCRIPTOR = 0, 1
_MAX_WIDTH = 100
FLAG_SYNTAX = OptionSyntax(
    format_ignore=lambda names, width: format_shell_option("--ignore", join_names(names), width),
    threshold_option="--fail-above",
    complete_outputs="--html and --json",
)


def list_inputs(tables: Sequence[str]) -> list[Path | int]:
    """Return the files and the descriptor that `tables` are read from."""
    from howfar.tables.sources.files import list_source_files

    return [
        path
        for table in tables
        for path in ([_STDIN_DESCRIPTOR] if table == "-" else list_source_files(table))
    ]


def validate_output_paths(output_paths: dict[str, str], inputs: Sequence[Path | int]) -> dict[str, str]:
    """Reject unwritable outputs and inputs before any work, and map aliases of standard output to `-`."""
    output_paths = {name: "-" if _is_stdout(path) else path for name, path in output_paths.items()}
    for output_format, path in output_paths.items():
        if not path:
            raise ValueError(f"--{output_format} needs the name of a file, or - for standard output.")
        if path != "-":
            validate_output_path(path, inputs)
    if len(output_paths) > len(set(map(os.path.realpath, output_paths.values()))):
        raise ValueError(
            f"--json and --html would both write to {output_paths['json']}. Give each its own file."
        )
    return output_paths


def _is_stdout(path: str) -> bool:
    return path.startswith("/dev/") and path != os.devnull and is_same_file(path, _STDOUT_DESCRIPTOR)


def translate_notes(report: ReportData, flags: Mapping[str, str]) -> ReportData:
    return report | {"notes": [translate_parameters(note, flags) for note in report["notes"]]}


def write_report(
    report: ReportData,
    output_paths: Mapping[str, str],
    render_page: Callable[[], str],
    render_terminal: Callable[[ReportData, int, bool, str, OptionSyntax], str],
    failures: Sequence[str],
) -> None:
    """Write the files, then print the report. If a document is printed instead, `failures` go to stderr."""
    documents = {
        path: json.dumps(report, indent=1, allow_nan=False) + "\n" if name == "json" else render_page()
        for name, path in output_paths.items()
    }
    stdout_document = documents.pop("-", None)
    for path, document in documents.items():
        write_file_atomically(path, document)
    if stdout_document is None:
        is_terminal = bool(sys.stdout and sys.stdout.isatty())
        width = min(shutil.get_terminal_size().columns, _MAX_WIDTH) if is_terminal else 80
        use_color = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        print_output(render_terminal(report, width, use_color, get_stdout_encoding(), FLAG_SYNTAX) + "\n")
    else:
        # HTML character references are valid in any stream encoding, and the JSON is ASCII.
        print_output(stdout_document.encode("ascii", "xmlcharrefreplace").decode())
        for failure in failures:
            print_error(failure)


def print_output(text: str) -> None:
    try:
        write_stream(sys.stdout, text)
    except BrokenPipeError:
        pass  # The reader, such as `head`, closed the pipe on purpose.
    except OSError as error:
        raise OSError(f"Cannot write to standard output: {error.strerror}.") from None


def print_error(message: str) -> None:
    with contextlib.suppress(OSError):
        write_stream(sys.stderr, f"howfar: {escape_control_characters(message)}\n")


def write_stream(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Otherwise Python flushes again at exit, and prints that error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
