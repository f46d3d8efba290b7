"""Removal of the class priors from a classifier's held-out scores."""

import numpy as np

# Keeps an intercept near 0 where the data do not determine it, as for separated classes.
_INTERCEPT_PENALTY = 0.01


def remove_class_priors(scores: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """Convert log posteriors of shape (row_count, class_count) to log densities, up to a constant per row.

    Class weights, resampling and explicit priors each add an intercept per class, which the classifier's
    parameters do not determine in general. So fit the maximum-likelihood intercepts, with which the
    posteriors sum to `class_counts`, and then subtract the log of those counts. The fit uses the counts
    and not the labels, so the labels remain exchangeable under the null hypothesis.
    """
    from scipy.optimize import minimize

    def compute_loss_and_gradient(intercepts: np.ndarray) -> tuple[float, np.ndarray]:
        log_totals = np.logaddexp.reduce(scores + intercepts, axis=1, keepdims=True)
        penalty_gradient = _INTERCEPT_PENALTY * intercepts
        loss = log_totals.sum() - (class_counts - penalty_gradient / 2) @ intercepts
        return loss, np.exp(scores + intercepts - log_totals).sum(axis=0) - class_counts + penalty_gradient

    result = minimize(compute_loss_and_gradient, np.zeros(len(class_counts)), jac=True, method="L-BFGS-B")
    return scores + result.x - np.log(class_counts)
