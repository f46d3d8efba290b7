"""Format values and proportions briefly, but with enough digits to distinguish them."""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from howfar.render.messages import truncate_text
from howfar.tables.schema.plans import ColumnSchema

_MAX_LABEL_LENGTH = 24
_SECONDS_PER_DAY = 86_400
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)


class NumberFormatter:
    """Formats plain numbers."""

    ticks_per_unit = 1
    """The number of stored units in the unit of the Wasserstein distance."""

    def format_exact(self, values: Sequence[float]) -> list[str]:
        return [repr(value + 0).removesuffix(".0") for value in values]

    def format_short(self, values: Sequence[float]) -> list[str]:
        """Use three significant digits, or as many as keep distinct values distinct."""
        for digit_count in range(3, 17):
            rounded = [_round_significant(value, digit_count) for value in values]
            if len(set(rounded)) == len(set(values)):
                return self.format_exact(rounded)
        return self.format_exact(values)

    def convert_to_json(self, values: Sequence[float]) -> list[float | str | None]:
        return [value if math.isfinite(value) else None for value in values]

    def get_rounding_grids(self) -> dict[str, float]:
        """Return the name and step of each grid that values may have been rounded to, coarsest first."""
        return {f"multiples of {step}": step for step in (1000, 100, 10, 5, 1, 0.5, 0.1, 0.01, 0.001)}

    def choose_bin_width(self, min_width: float) -> float:
        """Return a round width of at least `min_width`."""
        power = 10 ** math.floor(math.log10(min_width))
        return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= min_width)


def _round_significant(value: float, digit_count: int) -> float:
    if isinstance(value, int):
        return value
    return round(value) if 10**digit_count <= abs(value) < 1e15 else float(f"{value:.{digit_count}g}")


class DurationFormatter(NumberFormatter):
    """Formats seconds, as H:MM:SS from one minute up, which also suits times of day."""

    def format_exact(self, values: Sequence[float]) -> list[str]:
        return [
            _format_clock_time(value) if 60 <= abs(value) < 1e12 else f"{text} s"
            for value, text in zip(values, super().format_exact(values), strict=True)
        ]

    def choose_bin_width(self, min_width: float) -> float:
        return _round_up_seconds(min_width) if min_width >= 1 else super().choose_bin_width(min_width)


def _format_clock_time(seconds: float) -> str:
    text = str(timedelta(seconds=abs(float(seconds)))).removesuffix(", 0:00:00").replace(",", "")
    return "-" * (seconds < 0) + (text.rstrip("0") if "." in text else text)


def _round_up_seconds(seconds: float) -> int:
    full_days = _SECONDS_PER_DAY * math.ceil(seconds / _SECONDS_PER_DAY)
    return next((step for step in _ROUND_SECONDS if step >= seconds), full_days)


class DatetimeFormatter(NumberFormatter):
    """Formats ticks since the Unix epoch as ISO 8601 in UTC."""

    def __init__(self, time_unit: str) -> None:
        self._time_unit = time_unit
        self.ticks_per_unit = {"ms": 10**3, "us": 10**6, "ns": 10**9}[time_unit]

    def _format_times(self, values: Sequence[float], units: Sequence[str], is_exact: bool) -> list[str]:
        """Use the first of `units` that keeps the values exact or, unless `is_exact`, distinct."""
        times = np.array([round(value) for value in values], np.int64).view(f"datetime64[{self._time_unit}]")
        for unit in units:
            truncated = times.astype(f"datetime64[{unit}]")
            if (truncated == times).all() if is_exact else len(set(truncated)) == len(set(times)):
                break
        return np.datetime_as_string(truncated).tolist()

    def format_exact(self, values: Sequence[float]) -> list[str]:
        return self._format_times(values, ("D", "s", "ms", "us", "ns"), is_exact=True)

    def format_short(self, values: Sequence[float]) -> list[str]:
        return self._format_times(values, ("D", "m", "s", "ms", "us", "ns"), is_exact=False)

    def convert_to_json(self, values: Sequence[float]) -> list[float | str | None]:
        return list(self.format_exact(values))

    def get_rounding_grids(self) -> dict[str, float]:
        seconds = {"days": _SECONDS_PER_DAY, "hours": 3600, "minutes": 60}
        return {name: step * self.ticks_per_unit for name, step in seconds.items()}

    def choose_bin_width(self, min_width: float) -> float:
        seconds = min_width / self.ticks_per_unit
        if seconds < 1:
            return super().choose_bin_width(min_width)
        return self.ticks_per_unit * _round_up_seconds(seconds)


def create_formatter(column: ColumnSchema) -> NumberFormatter:
    """Return the formatter for the physical values of an ordered column."""
    if isinstance(column.dtype, pl.Datetime):
        return DatetimeFormatter(column.dtype.time_unit)
    return DurationFormatter() if column.unit == "seconds" else NumberFormatter()


def format_percentages(*proportions: float) -> list[str]:
    """Use enough digits to distinguish the proportions from each other, from 0% and from 100%."""
    for digit_count in range(2, 10):
        rounded = [float(f"{100 * proportion:.{digit_count}g}") for proportion in proportions]
        if len({0, 100, *rounded}) == len({0, 1, *proportions}):
            break
    return [np.format_float_positional(value, trim="-") + "%" for value in rounded]


def truncate_label(label: str) -> str:
    """Shorten a long label, and quote a blank one."""
    return truncate_text(label, _MAX_LABEL_LENGTH) if label.strip() else f'"{label}"'


def join_with_arrow(texts: Sequence[str]) -> str:
    return " → ".join(texts)
