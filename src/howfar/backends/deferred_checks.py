"""Validation of tensors on an accelerator, with at most one synchronization for each call.

Reading a value makes the host wait for the device. So a check on an accelerator only queues its mask,
and each public call reads all queued masks together before it returns.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from howfar.backends.compilation import is_compiling
from howfar.runtime.errors import InvalidParameterError

Result = TypeVar("Result")


class _Check(NamedTuple):
    is_valid: Any
    stack: Callable[..., Any]
    raise_error: Callable[[], object]


# By thread. Unlike threading.local, an empty dict costs a call on the host almost nothing to test.
_queued_checks: dict[int, list[_Check]] = {}
_holding_threads: set[int] = set()
_is_enabled = True


def set_device_validation(enabled: bool) -> None:
    """Turn the validation of values on a GPU or other accelerator on or off, for the whole process.

    Validation makes the host wait for the device once in each call. Without it, invalid values give an
    unspecified result, usually NaN, in place of an error. Shapes, options and values on the host are
    always validated.

    Parameters
    ----------
    enabled : bool
        The default setting is True.

    Returns
    -------
    None

    Raises
    ------
    ValueError
        If `enabled` is not a bool.

    Examples
    --------
    >>> import howfar
    >>> howfar.set_device_validation(False)
    >>> howfar.set_device_validation(True)
    """
    global _is_enabled
    if not isinstance(enabled, bool):
        raise InvalidParameterError("enabled", "True or False", enabled)
    _is_enabled = enabled


def is_device_validation_enabled() -> bool:
    """Return the setting of `set_device_validation`."""
    return _is_enabled


def queue_check(is_valid: Any, xp: Any, raise_error: Callable[[], object]) -> None:
    """Have `read_checks` call `raise_error` unless the mask `is_valid` holds everywhere."""
    if _is_enabled:
        check = _Check(is_valid.all() if is_valid.ndim else is_valid, xp.stack, raise_error)
        _queued_checks.setdefault(threading.get_ident(), []).append(check)


def read_checks(even_if_held: bool = False) -> None:
    """Raise the error of the first failed check that this thread has queued."""
    if (
        _queued_checks
        and not is_compiling()
        and (even_if_held or threading.get_ident() not in _holding_threads)
    ):
        checks = _queued_checks.pop(threading.get_ident(), None)
        if checks:
            flags = [check.is_valid for check in checks]
            results = checks[0].stack(flags).tolist() if len(flags) > 1 else [bool(flags[0])]
            for check, is_valid in zip(checks, results, strict=True):
                if not is_valid:
                    check.raise_error()


def call_holding_checks(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`; the public calls inside it leave their checks to the caller's `read_checks`."""
    if is_compiling():
        return function(*arguments)
    thread = threading.get_ident()
    is_outermost = thread not in _holding_threads
    _holding_threads.add(thread)
    try:
        return function(*arguments)
    except BaseException:
        _queued_checks.pop(thread, None)
        raise
    finally:
        if is_outermost:
            _holding_threads.discard(thread)
