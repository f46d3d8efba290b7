"""Formatting of names, values and counts for one line of a message."""

from collections.abc import Iterable, Sequence

_MAX_VALUE_LENGTH, _MAX_NAME_LENGTH = 40, 60


def truncate_text(text: str, max_length: int) -> str:
    """Cut `text` to `max_length` characters, the last of them an ellipsis."""
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def quote_value(value: str) -> str:
    """Return the repr of `value`, truncated."""
    return repr(truncate_text(value, _MAX_VALUE_LENGTH))


def format_quoted_list(values: Iterable[str], max_count: int = 4) -> str:
    """Return `'a', 'b' and 7 more`, quoting at most `max_count` values."""
    values = list(values)
    suffix = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(map(quote_value, values[:max_count])) + suffix


def format_name_list(names: Sequence[str], max_count: int = 8) -> str:
    """Return `a, b and c`, or `a, b and 7 more` if two or more names exceed `max_count`."""
    items = [truncate_text(name, _MAX_NAME_LENGTH) for name in names[: max_count + 1]]
    if len(names) > len(items):
        items[-1] = f"{len(names) - max_count:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Return `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def get_first_line(error: BaseException) -> str:
    """Return the first line of a dependency's error, which omits advice on that dependency's options."""
    return str(error).strip().partition("\n")[0][:160].rstrip(".")
