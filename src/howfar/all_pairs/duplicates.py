"""Detection of rows that cannot be neighbors because k identical rows precede them."""

import numpy as np

from howfar.distributions.categorical.weights import WeightRows

_SAMPLE_SIZE = 1024


def find_rows_to_keep(rows: WeightRows, max_copies: int) -> np.ndarray | None:
    """Return the sorted indices of the first `max_copies` of each distinct row; None if few rows repeat."""
    values = rows.values
    if not rows.is_exact or len(values) < 4 * _SAMPLE_SIZE:
        return None
    sample = _view_as_bytes(values[:: len(values) // _SAMPLE_SIZE])
    if len(np.unique(sample)) > 0.9 * len(sample):
        return None
    keys = _view_as_bytes(values)
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    is_redundant = np.zeros(len(order), bool)
    is_redundant[order[max_copies:]] = sorted_keys[max_copies:] == sorted_keys[:-max_copies]
    return np.flatnonzero(~is_redundant)


def _view_as_bytes(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(f"S{values.shape[1] * values.itemsize}").ravel()
