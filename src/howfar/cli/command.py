"""Runs a command, and converts any error to one line and an exit status."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from howfar.cli.exit_status import ERROR, SUCCESS
from howfar.cli.flags import translate_parameters
from howfar.cli.output import print_error, print_output, write_stream
from howfar.runtime.errors import InvalidParameterError


def run_command(argv: Sequence[str]) -> int:
    """Run the command and return its exit status. Only KeyboardInterrupt propagates."""
    # Each module has `build_parser` and `run_command`. That of `compare` also gives the general help.
    name = argv[0] if argv and argv[0] in ("profile", "monitor") else "compare"
    command = import_module(f"howfar.cli.{name}_command")
    try:
        if not argv:
            write_stream(sys.stderr, command.build_parser().format_help())
            return ERROR
        try:
            return command.run_command(argv)
        except SystemExit:
            # argparse has printed the help or the version.
            print_output("")
            return SUCCESS
    except KeyboardInterrupt:
        raise
    # A Polars panic does not derive from Exception.
    except BaseException as error:
        if os.environ.get("HOWFAR_TRACEBACK"):
            raise
        print_error(_redact_arguments(_describe_error(error, command), argv))
        return ERROR


def _redact_arguments(message: str, argv: Sequence[str]) -> str:
    """Remove credentials from the arguments that `message` quotes, such as a URL in the wrong position."""
    from howfar.tables.sources.credentials import redact_credentials

    for argument in argv:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        for text in (value, repr(value)[1:-1]):
            message = message.replace(text, redact_credentials(text))
    return message


def _describe_error(error: BaseException, command: ModuleType) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Try fewer columns with --columns, or --no-joint."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    flags = command.build_parser().flags
    if isinstance(error, InvalidParameterError):
        return translate_parameters(error.format_message(flags.get(error.parameter, error.parameter)), flags)
    if isinstance(error, ValueError | OSError | ImportError):
        return translate_parameters(str(error), flags)
    return (
        f"Stopped by an unexpected {type(error).__name__}: {' '.join(str(error).split())[:300]} "
        "(HOWFAR_TRACEBACK=1 prints the traceback)."
    )
