import inspect
import shlex
import subprocess
from dataclasses import fields

import pytest
from rich.cells import cell_len

import howfar
from howfar.cli.arguments import build_parser, parse_arguments
from howfar.cli.flags import format_shell_option, join_names, split_names, translate_parameters
from howfar.render.quoting import escape_control_characters
from howfar.tables.sources.options import ReadOptions


@pytest.mark.parametrize(
    "names",
    [
        ["month"],
        ["unit price", "it's", 'a "b", c'],
        ["$(echo x)", "`echo y`;*", "tab\tand\x1b[31m", "two\nlines", "back\\slash"],
        ["-x", "y"],
        [f"東京の列 {number}" for number in range(30)],
    ],
)
def test_format_shell_option_round_trips_through_bash(names):
    lines = format_shell_option("--ignore", join_names(names), 80)
    assert all(cell_len(line) <= 80 and line == escape_control_characters(line) for line in lines)
    echoed = subprocess.run(["bash", "-c", "printf %s " + "\n".join(lines)], capture_output=True).stdout
    assert split_names(echoed.decode().removeprefix("--ignore").removeprefix("=")) == names


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass encoding=.", "Pass --encoding."),
        ("header= is 3", "--header is 3"),
        ("Pass decimal='.' or decimal=','.", "Pass --decimal . or --decimal ,."),
        ("the file's header (header=0) and B's", "the file's header (--header 0) and B's"),
        ("Pass header=12.", "Pass --header 12."),
        ("tolerance=1e-06, or tolerance=0.5.", "--tolerance 1e-06, or --tolerance 0.5."),
        ("types={'zip': 'category'} keeps it", "--type zip=category keeps it"),
        ("missing=['-999', 'n/a'] does", "--missing=-999,n/a does"),
        ("joint=False or show_values=True", "--no-joint or --show-values"),
        ("one table and by=COLUMN.", "one table and --by COLUMN."),
    ],
)
def test_translate_parameters_replaces_keyword_arguments(message, expected):
    assert translate_parameters(message, build_parser().flags) == expected


@pytest.mark.parametrize(
    "message",
    [
        "got 'a header=1 b'.",
        'got "it\'s by= x"',
        "data/sheet=1 is empty",
        "sheet=1/part.csv is empty",
        "year=2024 ",
    ],
)
def test_translate_parameters_leaves_data_unchanged(message):
    assert translate_parameters(message, build_parser().flags) == message


@pytest.mark.parametrize(
    "options",
    [
        {"types": {"a, b": "text", "it's": "id"}},
        {"ignore": ["-x", "a]b", 'q"']},
        {"fail_above": {None: 0.2, "x": 0.1}},
    ],
)
def test_translated_argument_parses_to_original_value(options):
    [(parameter, value)] = options.items()
    flags = translate_parameters(f"{parameter}={value!r}", build_parser().flags)
    assert parse_arguments(["compare", "a", "b", *shlex.split(flags)])[2] == options


def test_every_parameter_of_compare_has_flag():
    parameters = {
        *inspect.signature(howfar.compare).parameters,
        *(field.name for field in fields(ReadOptions)),
    }
    assert parameters - build_parser().flags.keys() == {"a", "b", "reading"}
