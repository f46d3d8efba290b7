"""`ScoreSums` of independent weighted rows, for scores that are constant within bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howfar.inference.resampling.designs.score_sums import (
    MIN_DEGREES_OF_FREEDOM,
    Residuals,
    ScoreSums,
    compute_t_p_values,
    pool_arrays,
)


@dataclass(frozen=True, eq=False)
class WeightedSums(ScoreSums):
    """Each row is a unit, but the variance needs only the sum of the squared weights in each bin."""

    bin_weights: np.ndarray
    """Shape (sample_count, bin_count). The weights are scaled as by `scale_weights`."""
    square_weights: np.ndarray
    bin_scores: np.ndarray
    """Shape (bin_count, score_count)."""

    @classmethod
    def from_bins(cls, weights: np.ndarray, square_weights: np.ndarray) -> "WeightedSums":
        """Return the sums of the bins' indicators."""
        sizes = weights.sum(axis=1, keepdims=True)
        return cls(sizes, weights[:, None], weights, square_weights, np.eye(weights.shape[1]))

    def _pool_arrays(self, split: Sequence[list[int]]) -> Self:
        weights, squares = (pool_arrays(array, split) for array in (self.bin_weights, self.square_weights))
        return replace(super()._pool_arrays(split), bin_weights=weights, square_weights=squares)

    def combine_scores(self, coefficients: np.ndarray) -> ScoreSums:
        return replace(self, sums=self.sums @ coefficients, bin_scores=self.bin_scores @ coefficients)

    def compute_residuals(self, guide: np.ndarray | None = None) -> Residuals:
        scales = np.sqrt(self.square_weights) / self.totals[:, None]
        residuals = scales[..., None] * (self.bin_scores - self.means[:, None])
        # Unequal weights make a variance less precise than the effective size suggests.
        return Residuals(np.concatenate(residuals), max(self.totals.min() / 2, MIN_DEGREES_OF_FREEDOM))

    def compute_p_values(self) -> np.ndarray:
        """Use the larger of the observed variance and the one under the null hypothesis.

        A sample that lacks the few heavy rows of a tail has a deviant mean and a small observed variance.
        """
        proportions = self.bin_weights.sum(axis=0) / self.totals.sum()
        typical = np.divide(
            self.square_weights,
            self.bin_weights,
            out=np.zeros_like(self.bin_weights),
            where=self.bin_weights > 0,
        )
        typical = np.where(typical > 0, typical, typical.max(axis=1, keepdims=True))
        deviations = self.bin_scores - proportions @ self.bin_scores
        null_variances = (1 / self.totals @ typical * proportions) @ deviations**2
        residuals, degrees_of_freedom = self.compute_residuals()
        return compute_t_p_values(
            self.differences, np.maximum(null_variances, (residuals**2).sum(axis=0)), degrees_of_freedom
        )
