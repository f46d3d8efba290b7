"""The JSON format of a report. Keys may be added, but a released key is never renamed or removed."""

from collections.abc import Sequence
from typing import Any

SCHEMA_VERSION = 1

_COLUMN_KEYS = (
    *("name", "type", "counted", "different", "cells", "hellinger", "low", "high", "p_value", "p_adjusted"),
    *("missing", "ks", "wasserstein", "js", "psi", "change", "quantiles", "levels", "new_levels"),
    *("lost_levels", "error", "bars", "pair", "values_counted", "redacted_count", "display"),
    *("means", "standardized_mean_difference", "embedding"),
)
REPORT_KEYS = (
    *("a", "b", "different", "p_value", "alpha", "columns", "only_in_a", "only_in_b", "separating"),
    *("ignored", "joint", "where", "shared_rows", "failures", "notes", "design", "synthetic", "copy"),
    *("attribution", "findings", "labels", "thresholds"),
)
GROUP_REPORT_KEYS = (*REPORT_KEYS, "table", "by", "period", "groups", "distances", "from_first", "classifier")


def serialize_report(report: Any, keys: Sequence[str]) -> dict[str, Any]:
    """Return the attributes `keys` of a `Report` as JSON types that share no state with it."""
    entries = {key: getattr(report, key) for key in keys}
    entries["columns"] = [{key: getattr(column, key) for key in _COLUMN_KEYS} for column in report.columns]
    entries["where"] = [rule.to_dict() for rule in report.where]
    return _copy_as_json({"schema": SCHEMA_VERSION, **entries})


def _copy_as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_as_json(item) for key, item in value.items()}
    return [_copy_as_json(item) for item in value] if isinstance(value, list | tuple) else value
