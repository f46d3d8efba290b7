"""Decoding of the pandas extension types Period and Interval, without importing pandas.

Parquet and Arrow store only their ordinals and bounds. The decoded values equal those that pandas writes
to a CSV file.
"""

import json
from typing import Any

import numpy as np
import polars as pl

# Each frequency has a current alias and one from before pandas 2.2.
_NUMPY_UNITS = {"H": "h", "min": "m", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}


def decode_extension(column: pl.Series) -> pl.Series:
    """Convert a column with an extension dtype to a built-in dtype."""
    dtype: Any = column.dtype
    storage = column.ext.storage()
    if dtype.ext_name() == "pandas.period":
        return decode_periods(storage, json.loads(dtype.ext_metadata())["freq"])
    if dtype.ext_name() == "pandas.interval":
        opening, closing = tuple(_BRACKETS[json.loads(dtype.ext_metadata())["closed"]])
        intervals = [
            bounds and f"{opening}{bounds['left']}, {bounds['right']}{closing}" for bounds in storage
        ]
        return pl.Series(intervals, dtype=pl.String)
    return storage


def decode_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Convert period ordinals to start times, or to the labels 2024, 2024Q1 and 2024-01-01/2024-01-07."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in ("Y", "A"):
        return ordinals + 1970
    if unit == "Q":
        return (ordinals // 4 + 1970).cast(pl.String) + "Q" + (ordinals % 4 + 1).cast(pl.String)
    if unit == "W":
        last_days = 7 * ordinals + _WEEKDAYS.index(anchor or "SUN") - 4
        first, last = (days.cast(pl.Date).cast(pl.String) for days in (last_days - 6, last_days))
        return first + "/" + last
    values = ordinals.fill_null(0).to_numpy()
    if unit == "B":
        times = np.busday_offset(np.datetime64("1970-01-01"), values)
    else:
        times = values.view(f"M8[{_NUMPY_UNITS.get(unit, unit)}]")
    starts = pl.Series(times.astype("M8[ns]" if unit in ("ns", "N") else "M8[us]"))
    return starts.scatter(ordinals.is_null().arg_true(), None)
