"""Assertions for test suites."""

from collections.abc import Mapping
from typing import Any

from howfar.runtime.errors import InvalidParameterError
from howfar.tables.comparison.compare import compare
from howfar.tables.sources.credentials import protect_credentials

__all__ = ["assert_tables_close"]


@protect_credentials
def assert_tables_close(
    a: Any, b: Any, max_distance: float | Mapping[str | None, float] = 0.1, **options: Any
) -> None:
    """Assert that two tables have the same columns, and distributions within `max_distance`.

    The order of the rows does not matter. A difference fails only if it is significant and its lower
    confidence bound exceeds `max_distance`, so a table of a few rows rarely fails.

    Parameters
    ----------
    a, b : path, URL or frame
        Any source that `howfar.compare` reads. `b` is None if `by` is given.
    max_distance : float or mapping, default 0.1
        A Hellinger distance from 0 to 1, or a mapping of columns to distances with the overall one
        under None.
    **options
        The other keyword arguments of `howfar.compare`, such as `ignore`, `alpha` and `query`.

    Raises
    ------
    AssertionError
        If a column is in one table only, or a column or the whole rows exceed their limit. The message
        lists each failure, followed by the report.
    ValueError
        If an argument is invalid, a table cannot be parsed, or no column can be checked.
    TypeError
        If an argument has an unsupported type, or `fail_above` is given.
    OSError
        If a table cannot be read.

    Examples
    --------
    >>> from howfar.testing import assert_tables_close
    >>> expected = {"size": ["S", "M"] * 50}
    >>> assert_tables_close(expected, {"size": ["M", "S"] * 80}, joint=False)
    >>> assert_tables_close(expected, {"size": ["S", "L"] * 50}, joint=False)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: The tables are not close:
      column size differs by at least 0..., above the limit of 0.1
    ...
    """
    __tracebackhide__ = True
    if "fail_above" in options:
        raise TypeError("assert_tables_close takes its limit as max_distance, not as fail_above.")
    # Without a limit, `compare` reports no failure, and the assertion would always pass.
    if max_distance is None or (isinstance(max_distance, Mapping) and not max_distance):
        raise InvalidParameterError("max_distance", "a Hellinger distance from 0 to 1", max_distance)
    try:
        report = compare(a, b, fail_above=max_distance, **options)
    except InvalidParameterError as error:
        if error.parameter == "fail_above":
            raise InvalidParameterError("max_distance", error.constraint, error.value) from None
        raise
    except ValueError as error:
        if "fail_above=" in str(error):
            raise ValueError(str(error).replace("fail_above=", "max_distance=")) from None
        raise
    if report.failures:
        failures = "".join(f"\n  {failure}" for failure in report.failures)
        raise AssertionError(f"The tables are not close:{failures}\n\n{report}")
