"""The rank of a covariance matrix, and the affine subspace that supports a singular normal."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from howfar.distributions.gaussian.triangular import solve_from_right

EPSILON = 2.0**-52
MEAN_ROUNDING = 16 * EPSILON
"""The relative error allowed in a mean, when deciding whether it lies on a support."""
_CLEAR_RANK_THRESHOLD = 1e-4


def compute_rank_tolerance(dimension: int, epsilon: float = EPSILON) -> float:
    """Return the proportion of a variance that rounding may leave unexplained in a singular matrix."""
    return max(32 * dimension * EPSILON, 4 * math.sqrt(dimension) * epsilon)


def compute_entry_tolerance(rank_tolerance: float) -> float:
    """Return the relative error that is tolerated in the entries of a computed covariance."""
    return max(1e-9, 100 * rank_tolerance)


def convert_to_correlation(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation matrix, with zeros for a constant variable, and the standard deviations."""
    sd = np.sqrt(cov.diagonal())
    scale = np.where(sd > 0, sd, 1.0)
    return cov / scale / scale[:, None], sd


@dataclass(frozen=True)
class Support:
    """A covariance as FFᵀ, where F has one column for each dimension of the support."""

    root: np.ndarray
    free: np.ndarray
    """Variables that determine all others; `root[free]` is lower triangular."""
    sd: np.ndarray
    rank_tolerance: float

    @classmethod
    def from_covariance(cls, cov: np.ndarray, rank_tolerance: float) -> "Support":
        """Factorize `cov` (d, d) by pivoted Cholesky decomposition."""
        # On the correlations, so that the rank does not depend on the units.
        correlation, sd = convert_to_correlation(cov)
        factor, pivots, rank, _ = lapack.dpstrf(correlation.T, tol=rank_tolerance, lower=1)
        root, indices = np.empty((len(cov), rank)), np.arange(len(cov))
        root[pivots - 1] = np.where(indices[:, None] >= indices[:rank], factor[:, :rank], 0.0)
        return cls(root * sd[:, None], pivots[:rank] - 1, sd, rank_tolerance)

    @property
    def rank(self) -> int:
        return len(self.free)

    @cached_property
    def dependent(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.free, minlength=len(self.sd)) == 0)

    @cached_property
    def relations(self) -> np.ndarray:
        """R, with a row for each dependent variable, such that R (x − mean) = 0 on the support."""
        relations = np.zeros((len(self.dependent), len(self.sd)))
        relations[np.arange(len(self.dependent)), self.dependent] = 1.0
        if self.rank and len(self.dependent):
            relations[:, self.free] = -solve_from_right(self.root[self.dependent], self.root[self.free])
        return relations

    @property
    def truncation_sd(self) -> np.ndarray:
        """A standard deviation for each variable that covers the variance dropped by the rank decision.

        It is 0 if the rank is well separated. If the pivots decay gradually, as in a smooth process, the
        dropped variance is real.
        """
        truncation_sd = np.zeros(len(self.sd))
        last_pivot = self.root[self.free[-1], -1] / self.sd[self.free[-1]] if self.rank else 1.0
        if last_pivot < max(_CLEAR_RANK_THRESHOLD, 10 * math.sqrt(self.rank_tolerance)):
            truncation_sd[self.dependent] = 2 * math.sqrt(self.rank_tolerance) * self.sd[self.dependent]
        return truncation_sd

    def find_violated_relations(self, offsets: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return a mask of the relations that each offset from the mean violates, beyond its `errors`."""
        magnitudes = np.abs(offsets)
        tolerance = (compute_entry_tolerance(self.rank_tolerance) * magnitudes + errors) @ np.abs(
            self.relations
        ).T
        # A coefficient that should be 0 has a rounding error.
        max_z_score = (magnitudes[..., self.free] / self.sd[self.free]).max(axis=-1, initial=0, keepdims=True)
        tolerance += 16 * self.rank_tolerance * max_z_score * self.sd[self.dependent]
        return np.abs(offsets @ self.relations.T) > tolerance

    def find_involved_variables(self, is_violated: np.ndarray) -> np.ndarray:
        """Return a mask of the variables that occur in the violated relations."""
        terms = np.abs(self.relations[is_violated]) * self.sd
        is_involved = (
            terms > compute_entry_tolerance(self.rank_tolerance) * self.sd[self.dependent[is_violated], None]
        ).any(axis=0)
        is_involved[self.dependent[is_violated]] = True
        return is_involved

    def is_parallel_to(self, other: "Support") -> bool:
        """Return whether both covariances have the same range."""
        if self.rank != other.rank:
            return False
        return not self.find_violated_relations(
            other.root.T, compute_entry_tolerance(other.rank_tolerance) * other.sd
        ).any()
