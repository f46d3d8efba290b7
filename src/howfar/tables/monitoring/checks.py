"""The checks of a baseline: one for each metric, and a second one for some null rates."""

import numpy as np

from howfar.tables.monitoring.centers import compute_means
from howfar.tables.monitoring.metric_keys import (
    DEFECT,
    MAXIMUM,
    MINIMUM,
    MISSING,
    NOVELTY,
    NULL_EXCESS,
    SHARE,
    SPREAD,
    UNLISTED,
)
from howfar.tables.monitoring.metric_matrix import MetricLayout, MetricMatrix
from howfar.tables.profiles.table_profile import FORMAT

# A null rate follows another if their difference has at most this proportion of its standard deviation.
_MAX_COMPANION_RATIO = 0.5
# A smaller maximum may be one absent row. Less novelty, or fewer rows at an extreme, is no fault.
_KINDS_WITHOUT_LOWER_LIMIT = (MAXIMUM, NOVELTY, NULL_EXCESS, UNLISTED)
_KINDS_WITHOUT_UPPER_LIMIT = (MINIMUM, UNLISTED)
# The mean absolute deviation of an invariant, in sampling errors. Sampling alone would give 0.8.
_MAX_INVARIANT_VARIATION, _MAX_INVARIANT_SHARE_VARIATION = 0.5, 0.1


class Checks:
    """Arrays have one entry per check."""

    def __init__(self, layout: MetricLayout, matrix: MetricMatrix) -> None:
        missing = np.flatnonzero(layout.kinds == MISSING)
        companions = _find_companions(matrix.numbers[0][:, missing])
        self._followers, self._companions = missing[companions >= 0], missing[companions[companions >= 0]]
        self.ids = np.append(layout.ids, layout.ids[self._followers])
        kinds = np.append(layout.kinds, np.full(len(self._followers), NULL_EXCESS))
        self.signs = np.array(
            [-1.0 * ~np.isin(kinds, _KINDS_WITHOUT_LOWER_LIMIT), ~np.isin(kinds, _KINDS_WITHOUT_UPPER_LIMIT)]
        )
        """Of shape (2, check): -1 for the lower side and 1 for the upper, or 0 for a side without a limit."""
        keys = list(map(layout.index.keys.__getitem__, self.ids.tolist()))
        categories = {name for name, (type_name, *_) in layout.schema.items() if type_name == "category"}
        is_label = np.array([key.feature == FORMAT or key.column in categories for key in keys], bool)
        self.is_defect_rate = np.isin(kinds, (MISSING, DEFECT)) | (is_label & (kinds == NOVELTY))
        self.is_spread = kinds == SPREAD
        is_structural = (kinds == NULL_EXCESS) | [key.statistic in ("rows", "start") for key in keys]
        self._max_variations = np.select(
            [self.is_defect_rate | is_structural, is_label & (kinds == SHARE)],
            [_MAX_INVARIANT_VARIATION, _MAX_INVARIANT_SHARE_VARIATION],
            -1,
        )

    def find_invariants(self, mean_deviations: np.ndarray, mean_errors: np.ndarray) -> np.ndarray:
        """Mask the checks of what a pipeline holds constant, such as a null rate of 0 or a set of labels."""
        return mean_deviations <= self._max_variations * mean_errors.clip(1e-300)

    def append_null_excesses(self, matrix: MetricMatrix) -> MetricMatrix:
        """Check a null rate once more, relative to that of a column that is null in the same rows.

        A cancelled order lacks several values, so their null rates vary widely, but together.
        """
        excesses = matrix.numbers.take(self._followers, axis=2)
        excesses[0] -= matrix.numbers[0].take(self._companions, axis=1)
        return matrix._replace(numbers=np.concatenate([matrix.numbers, excesses], axis=2))

    def compute_offsets(self, values: np.ndarray) -> np.ndarray:
        """Return what converts the null excesses among one batch's `values` back to null rates."""
        return np.concatenate([np.zeros(len(values) - len(self._companions)), values[self._companions]])


def _find_companions(rates: np.ndarray) -> np.ndarray:
    """Return for each column of `rates` (batch, column) another that varies with it, or else -1."""
    deviations = np.nan_to_num(rates - compute_means(rates))
    products = deviations.T @ deviations
    squares = products.diagonal()
    differences = squares[:, None] + squares - 2 * products + np.diag(np.full(len(squares), np.inf))
    is_close = differences.min(axis=1, initial=np.inf) < _MAX_COMPANION_RATIO**2 * squares
    return np.where(is_close, differences.argmin(axis=1), -1) if len(squares) else np.empty(0, int)
