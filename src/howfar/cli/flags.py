"""Translation of the library's `parameter=value` notation into flags that can be pasted into a shell."""

import ast
import csv
import io
import re
import shlex
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from howfar.render.quoting import is_safe_character

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"""{_STRING}|[\[{{(](?:{_STRING}|[^'"\]}})])*[\]}})]|-?\d[\d.]*?(?:e[-+]?\d+)?|True|False|[A-Z]+"""
# The first alternative consumes quoted data, in which nothing may be translated.
_KEYWORD_ARGUMENT = re.compile(
    rf"(?<!\w)(?:{_STRING})|(?<![^\s(])(?P<parameter>\w+)=(?P<value>{_VALUE})?(?=[.,;:)]*(?:\s|$))"
)


def translate_parameters(message: str, flags: Mapping[str, str]) -> str:
    """Replace each `parameter=` or `parameter=literal` in `message` with its entry in `flags`."""

    def translate_match(match: re.Match[str]) -> str:
        flag = flags.get(match["parameter"])
        return _format_flag(flag, match["value"]) if flag else match[0]

    return _KEYWORD_ARGUMENT.sub(translate_match, message)


def _format_flag(flag: str, literal: str | None) -> str:
    if literal in (None, "True", "False"):
        return flag
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError):
        # A placeholder, as in by=COLUMN.
        return f"{flag} {literal}"
    if isinstance(value, dict):
        arguments = [str(item) if key is None else f"{key}={item}" for key, item in value.items()]
    else:
        arguments = [join_names(value) if isinstance(value, list | tuple) else str(value)]
    return " ".join(line for argument in arguments for line in format_shell_option(flag, argument))


def split_names(text: str) -> list[str]:
    """Split `a,b` as a CSV row, so that double quotes keep a comma inside a name."""
    rows = csv.reader(io.StringIO(text), skipinitialspace=True)
    return [name for row in rows for name in row if name]


def join_names(names: Sequence[object]) -> str:
    """Return the inverse of `split_names`."""
    row = io.StringIO()
    csv.writer(row).writerow(names)
    return row.getvalue().removesuffix("\r\n")


def format_shell_option(flag: str, argument: str, width: int | None = None) -> list[str]:
    """Return `flag` and `argument` quoted for a POSIX shell, in continuation lines of `width` cells."""
    lines, prefix, pending = [], flag + ("=" if argument.startswith("-") else " "), ""
    for character in argument:
        if width and pending and cell_len(prefix + _quote_shell_word(pending + character)) >= width:
            lines.append(prefix + _quote_shell_word(pending) + "\\")
            prefix, pending = "", ""
        pending += character
    return [*lines, prefix + _quote_shell_word(pending)]


def _quote_shell_word(text: str) -> str:
    if all(map(is_safe_character, text)):
        return shlex.quote(text)
    escaped = (
        character
        if is_safe_character(character) and character not in "\\'"
        else "".join(f"\\x{byte:02x}" for byte in character.encode())
        for character in text
    )
    return f"$'{''.join(escaped)}'"
