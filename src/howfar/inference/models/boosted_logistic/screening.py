"""Selection and shrinkage of a group's terms, by empirical Bayes on score tests."""

from dataclasses import dataclass

import numpy as np

from howfar.inference.models.boosted_logistic.terms import TermGroup

# Prior log odds against a group having one nonzero term, and against all of its terms being nonzero.
_SPARSE_LOG_ODDS, _DENSE_LOG_ODDS = 1.5, 2.0
_RELIABILITY_THRESHOLD = 0.05


@dataclass(frozen=True)
class ScreeningResult:
    """One entry per term of a group."""

    importances: np.ndarray
    """The chi-squared that the term is expected to explain."""
    penalties: np.ndarray
    """The ridge penalty on its coefficients; inf for an excluded term."""


def _compute_log_bayes_factor(statistic: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """For a chi-squared statistic, under the normal prior on the effects that maximizes the likelihood."""
    ratio = np.maximum(statistic / degrees, 1)
    return degrees * (ratio - 1 - np.log(ratio)) / 2


def screen_terms(
    group: TermGroup, gradients: np.ndarray, curvatures: np.ndarray, min_reliability: float
) -> ScreeningResult:
    """Keep a term that is significant among the candidates, and the others as far as they are jointly so.

    Reliability is the proportion of a term's unpenalized estimate that remains after shrinkage.
    """
    offsets = group.terms.offsets[:-1]
    # Adding 1 keeps a level with only one or two rows from appearing significant.
    statistic = np.add.reduceat(gradients**2 / (curvatures + 1), offsets)
    degrees = np.add.reduceat(curvatures / (curvatures + 1), offsets) + 1e-9
    information = np.add.reduceat(curvatures**2 / (curvatures + 1), offsets) / degrees
    # With less than one degree of freedom, a prior fitted to the statistic overstates the Bayes factor.
    padding = np.maximum(1 - degrees, 0)
    statistic, degrees = statistic + padding, degrees + padding
    log_odds = (
        _compute_log_bayes_factor(statistic, degrees) - np.log(group.candidate_count) - _SPARSE_LOG_ODDS
    )
    inclusion = (1 + np.tanh(log_odds / 2)) / 2
    term_reliability = 1 - degrees / np.maximum(statistic, degrees)
    group_reliability = _compute_group_reliability(
        (1 - inclusion) @ statistic, (1 - inclusion) @ degrees + 1e-9
    )
    if group.candidate_count > len(offsets):
        group_reliability = 0.0
    reliability = inclusion * term_reliability + (1 - inclusion) * group_reliability
    reliability = np.maximum(np.where(reliability < _RELIABILITY_THRESHOLD, 0, reliability), min_reliability)
    with np.errstate(divide="ignore"):
        penalties = (information + 1e-3) * (1 - reliability) / reliability
    return ScreeningResult(reliability * np.maximum(statistic - degrees, 0), penalties)


def _compute_group_reliability(statistic: np.ndarray, degrees: np.ndarray) -> float:
    probability = (1 + np.tanh((_compute_log_bayes_factor(statistic, degrees) - _DENSE_LOG_ODDS) / 2)) / 2
    return float(probability * (1 - degrees / max(statistic, degrees)))
