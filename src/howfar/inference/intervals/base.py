"""The interface of one-sided confidence bounds on a distance."""

from abc import ABC, abstractmethod


class ConfidenceBounds(ABC):
    """Each bound is on the wrong side of the true distance with probability at most `error_rate`."""

    @abstractmethod
    def compute_lower_bound(self, error_rate: float) -> float: ...

    @abstractmethod
    def compute_upper_bound(self, error_rate: float) -> float: ...


def compute_critical_value(error_rate: float, degrees_of_freedom: float, skewness: float = 0.0) -> float:
    """Return the quantile of a studentized mean, with the Cornish–Fisher term for the mean's `skewness`."""
    from scipy.special import ndtri, stdtrit

    correction = max(skewness, 0) * (2 * ndtri(error_rate) ** 2 + 1) / 6
    return float(correction - stdtrit(degrees_of_freedom, error_rate))
