"""Removal of the passwords and tokens in URLs from names, messages and tracebacks."""

import functools
import re
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SCHEME = re.compile(r"([a-z][a-z0-9+:_-]+)://", re.IGNORECASE)
# A password may contain unescaped delimiters, so it ends at the last @. `Path` reduces // to /.
_USER_INFORMATION = re.compile(r"(?<=\w\w)(:/+)[^/@]*?(?::.*)?@", re.DOTALL)
_QUERY_STRING = re.compile(r"(?<=\w\w)(:/[^\s?]*)\?[^\s=]*=[^\s'\"]*")
_PASSWORD_SETTING = re.compile(r"(password|pwd)\s*=\s*('(?:[^'\\]|\\.)*'|\S+)", re.IGNORECASE)


def get_url_scheme(source: str) -> str | None:
    """Return the scheme of a URL in lower case, or None for a local path."""
    match = _SCHEME.match(source)
    return match[1].lower() if match else None


def redact_credentials(text: str) -> str:
    """Remove the user information and the query string of each URL in `text`, and any `password=` value."""
    # The query string goes first, since it may contain @.
    text = _USER_INFORMATION.sub(r"\1", _QUERY_STRING.sub(_remove_query_string, text))
    return _PASSWORD_SETTING.sub(r"\1=***", text)


def _remove_query_string(match: re.Match[str]) -> str:
    # In user:p?a=ss@host, the apparent query string is a part of the password.
    is_ambiguous = "@" in match[0][len(match[1]) :] and "@" not in match[1] and ":" in match[1][1:]
    return "://..." if is_ambiguous else match[1]


def protect_credentials(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate `function` so that, if an argument has credentials, its tracebacks have no local variables.

    pytest and error trackers print the arguments and local variables of each frame.
    """

    @functools.wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        __tracebackhide__ = True
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if _has_credentials([*args, *kwargs.values()]):
                del args, kwargs
                # The errors of drivers, which this one replaces, may quote the URL.
                error.__cause__ = error.__context__ = None
                traceback.clear_frames(error.__traceback__)
            raise

    return call_function


def _has_credentials(value: object) -> bool:
    if isinstance(value, list | tuple | set):
        return any(map(_has_credentials, value))
    return isinstance(value, str) and redact_credentials(value) != value
