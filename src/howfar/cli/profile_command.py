"""`howfar profile`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from howfar.cli.arguments import CommandParser
from howfar.cli.exit_status import SUCCESS
from howfar.cli.flags import translate_parameters
from howfar.cli.output import list_inputs, print_output
from howfar.render.output import validate_output_path
from howfar.render.quoting import escape_control_characters, get_stdout_encoding

_DESCRIPTION = """\
Summarize tables in one small file that holds no rows and no identifying values.
It stands in for a table in compare and monitor. Several tables or profiles are
merged, and FILE may be one of the profiles."""

_EPILOG = """\
examples:
  howfar profile train.parquet -o train.howfar
  howfar compare train.howfar today.csv
  howfar profile days/*.howfar -o year.howfar"""


def build_parser() -> CommandParser:
    parser = CommandParser(
        "%(prog)s profile TABLE... -o FILE [options]", _DESCRIPTION, _EPILOG, "howfar profile"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="the profile to write, such as train.howfar")
    parser.add_column_options("what to summarize")
    parser.add_reading_options()
    return parser


def run_command(argv: Sequence[str]) -> int:
    parser = build_parser()
    tables, options = parser.parse_options(argv, "profile")
    path = options.pop("output", "")
    if not tables or path in ("", "-"):
        raise ValueError("profile takes one or more tables and -o FILE. See howfar profile --help.")

    from howfar.tables.profiles.building import ColumnSelection, build_merged_profile
    from howfar.tables.profiles.container import is_profile_file
    from howfar.tables.profiles.storage import save_profile
    from howfar.tables.sources.options import ReadOptions

    # Merging into a running total replaces an input, which loses nothing.
    validate_output_path(
        os.path.expanduser(path), list_inputs([one for one in tables if not is_profile_file(one)])
    )
    selection = ColumnSelection.from_arguments(
        *(options.pop(name, None) for name in ("columns", "ignore", "types"))
    )
    profile = build_merged_profile(tables, selection, ReadOptions(**options))
    save_profile(replace(profile, paths=()), path)
    lines = [
        repr(profile),
        *(translate_parameters(note, parser.flags) for note in profile.notes),
        f"Wrote {path}.",
    ]
    text, encoding = "".join(f"{escape_control_characters(line)}\n" for line in lines), get_stdout_encoding()
    print_output(text.encode(encoding, "backslashreplace").decode(encoding))
    return SUCCESS
