"""The arguments of `howfar compare`, its help text, and the options that all commands share."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from howfar import __version__
from howfar.cli.flags import split_names

_USAGE = """%(prog)s compare A B [options]
       %(prog)s compare TABLE --by COLUMN [options]
       %(prog)s profile TABLE... -o FILE      (see howfar profile --help)
       %(prog)s monitor BATCH --history DIR   (see howfar monitor --help)"""

_DESCRIPTION = """\
Report whether two tables differ, by how much, and where.

A table is a CSV, TSV, Parquet, xlsx, JSON Lines or .npy file (compressed or
not), a directory or a quoted glob of such files, an s3:// or https:// URL,
- for standard input, or a SQLite or DuckDB file or postgresql:// URL with
--query. A profile can stand in for either table."""

_EPILOG = """\
examples:
  howfar compare train.csv test.csv
  howfar compare jan.csv jul.csv --ignore month --html report.html
  howfar compare 'old/*.parquet' new/ --fail-above 0.2 --fail-above price=0.05
  howfar compare a.csv b.xlsx --type zip=category --json - | jq .different
  howfar compare sales.csv --by sold_at:month

exit status:
  0  the comparison ran, whatever it found
  1  --fail-above was given, and a column is in one table only, or a column or
     the whole rows differ (under --by, in any group) with a distance whose
     lower bound is above H, or with --holdout B has memorized rows of A
  2  an error, or --fail-above had no column to check"""


class CommandParser(argparse.ArgumentParser):
    """A parser that raises ValueError instead of exiting, and records the flag of each parameter."""

    def __init__(self, usage: str, description: str, epilog: str, help_command: str = "howfar") -> None:
        super().__init__(
            prog="howfar",
            usage=usage,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An omitted option takes the default of the library function.
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        self.flags: dict[str, str] = {}
        self._advice = f"See {help_command} --help."
        self.add_argument("positionals", nargs="*", help=argparse.SUPPRESS)

    def add_section(self, title: str) -> Callable[..., None]:
        """Add a section to the help, and return the function that adds an option to it."""
        group = self.add_argument_group(title)

        def add_option(flag: str, **settings: Any) -> None:
            self.flags[group.add_argument(flag, **settings).dest] = flag

        return add_option

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. {self._advice}")

    def parse_options(self, argv: Sequence[str], command: str) -> tuple[list[str], dict[str, Any]]:
        """Return the positional arguments after `command`, and the options by parameter name."""
        namespace, unknown = self.parse_known_intermixed_args(_attach_negative_numbers(argv))
        if unknown:
            flag = unknown[0].partition("=")[0]
            matches = difflib.get_close_matches(flag, ["--version", "--help", *self.flags.values()], 1)
            raise ValueError(
                f"There is no option {flag}. " + (f"Did you mean {matches[0]}?" if matches else self._advice)
            )
        options = vars(namespace)
        first, *positionals = options.pop("positionals", [""])
        if first != command:
            raise ValueError("The command must come first, as in: howfar compare A B. See howfar --help.")
        return positionals, options

    def add_column_options(self, title: str, columns_help: str = "only these columns") -> Callable[..., None]:
        add_option = self.add_section(title)
        add_option("--columns", action="extend", type=_parse_names, metavar="a,b", help=columns_help)
        add_option(
            "--ignore",
            action="extend",
            type=_parse_names,
            metavar="a,b",
            help="""exclude these; a name with a comma is '"a, b"'""",
        )
        add_option(
            "--type",
            dest="types",
            action=_MergeMappingAction,
            type=_parse_types,
            metavar="NAME=TYPE",
            help="number, category, datetime, text, id or embedding",
        )
        return add_option

    def add_output_options(self) -> Callable[..., None]:
        add_option = self.add_section("output")
        add_option("--json", metavar="FILE", help="write the report as JSON; - for standard output")
        add_option("--html", metavar="FILE", help="write it as one self-contained page")
        return add_option

    def add_reading_options(self) -> None:
        add_option = self.add_section("reading files (each is detected from the file unless given)")
        add_option("--encoding", metavar="NAME", help="such as cp1250")
        add_option("--separator", metavar="CHAR", help="such as ';' or tab")
        add_option("--decimal", metavar="CHAR", help="'.' or ','; disambiguates 1,234")
        add_option("--date-order", metavar="ORDER", help="dmy or mdy; disambiguates 01/02/2024")
        add_option("--header", metavar="LINE", help="the header's line number, a name in it, or 0 for none")
        add_option("--sheet", metavar="NAME", help="the sheet of a workbook")
        add_option(
            "--missing",
            action="extend",
            type=_parse_names,
            metavar="a,b",
            help="more null tokens, such as -999,unknown",
        )
        add_option(
            "--query",
            action="append",
            metavar="SQL",
            help="the rows to read from a database; give it twice for one query per table",
        )


class _MergeMappingAction(argparse.Action):
    """Merges the mappings of a repeated option into one dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, {**getattr(namespace, self.dest, {}), **values})


def parse_arguments(argv: Sequence[str]) -> tuple[list[str], dict[str, str], dict[str, Any]]:
    """Return the table paths, the output path of each format, and the keyword arguments of `compare`."""
    tables, options = build_parser().parse_options(argv, "compare")
    if len(tables) > 2:
        raise ValueError(
            f"compare takes two tables, but got {len(tables)}. Put a glob in quotes to read it as one table, "
            "and join column names with commas."
        )
    if len(tables) != (1 if "by" in options else 2):
        raise ValueError("compare takes two tables, or one table and --by COLUMN. See howfar --help.")
    if [*tables, options.get("holdout")].count("-") > 1:
        raise ValueError("Only one of the tables can come from standard input.")
    output_paths: dict[str, str] = {name: options.pop(name) for name in ("json", "html") if name in options}
    return tables, output_paths, options


def build_parser() -> CommandParser:
    parser = CommandParser(_USAGE, _DESCRIPTION, _EPILOG)
    parser.add_argument("--version", action="version", version=f"howfar {__version__}")

    add_option = parser.add_column_options("what to compare", "only these columns, each by its values")
    add_option(
        "--by",
        metavar="COLUMN",
        help="compare the groups of one table; add :day, :week, :month or :year to a date",
    )
    add_option(
        "--tolerance",
        type=parse_number,
        metavar="X",
        help="numbers within this relative difference are equal",
    )
    add_option(
        "--text-model",
        metavar="NAME",
        help="compare free text by meaning: default, a hub name or a directory",
    )
    add_option("--target", metavar="COLUMN", help="test the inputs and their relation to it separately")
    add_option("--loss", metavar="COLUMN", help="split the change of a model's mean loss between those two")
    add_option("--holdout", metavar="TABLE", help="unseen real rows, if B is synthetic and was trained on A")
    add_option("--no-joint", dest="joint", action="store_false", help="skip whole rows and rules")

    add_option = parser.add_section("the sampling design (detected by default)")
    add_option("--cluster", metavar="COLUMN", help="rows that share a value are one sampling unit")
    add_option("--time", metavar="COLUMN", help="rows are serially dependent in this order")
    add_option("--independent", action="store_true", help="treat rows as independent; detect nothing")
    add_option("--weights", metavar="COLUMN", help="sampling or propensity weights")

    add_option = parser.add_section("the verdict")
    add_option(
        "--fail-above",
        action=_MergeMappingAction,
        type=_parse_thresholds,
        metavar="[NAME=]H",
        help="exit with 1 above this distance (0 to 1), overall or for one column; may be repeated",
    )
    add_option("--alpha", type=parse_number, metavar="P", help="the type I error rate (default 0.05)")
    add_option(
        "--seed", dest="rng", type=_parse_seed, metavar="N", help="for sampling and the model (default 0)"
    )

    add_option = parser.add_output_options()
    add_option("--names", type=_parse_names, metavar="A,B", help="what the report calls the two tables")
    add_option("--show-values", action="store_true", help="also quote values that could identify a person")

    parser.add_reading_options()
    return parser


def _attach_negative_numbers(argv: Sequence[str]) -> list[str]:
    """Rewrite `--missing -999,unknown` with `=`, since argparse would parse the value as a flag."""
    arguments: list[str] = []
    for argument in argv:
        if arguments[-1:] == ["--missing"] and not argument.startswith("--"):
            arguments[-1] += f"={argument}"
        else:
            arguments.append(argument)
    return arguments


def _parse_names(text: str) -> list[str]:
    if names := split_names(text):
        return names
    raise argparse.ArgumentTypeError("it is empty; give one or more names, joined by commas")


def _split_assignments(text: str) -> list[tuple[str, str, str]]:
    """Return each (name, "=", value) of `a=1,b=2`, or that of one assignment whose name has a comma."""
    fields = split_names(text)
    is_list = len(fields) > 1 and all("=" in field for field in fields)
    return [field.rpartition("=") for field in (fields if is_list else [text])]


def _parse_types(text: str) -> dict[str, str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=TYPE, as in zip=category")
    return {name: type_name.strip() for name, _, type_name in _split_assignments(text)}


def _parse_thresholds(text: str) -> dict[str | None, float]:
    return {name if sign else None: parse_number(value) for name, sign, value in _split_assignments(text)}


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.05") from None


def _parse_seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a non-negative integer")
    return int(text)
