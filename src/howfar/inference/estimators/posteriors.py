"""The Hellinger distance between two classes, from a classifier's posterior probabilities."""

from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy, convert_to_real_array, validate_elements

_SUM_TOLERANCE = 0.02


def posterior_hellinger(posteriors: Any, priors: Any = None) -> float:
    """Compute the Hellinger distance between two classes from their posterior probabilities.

    H² = 1 − mean √(η₀η₁) / √(π₀π₁), for posteriors η and priors π. Noise in the posteriors biases the
    result upward; `estimate` has no such bias.

    Parameters
    ----------
    posteriors : array_like of shape (n, 2)
        The class probabilities of each row. Each row must sum to 1, within 0.02.
    priors : array_like of shape (2,), optional
        Positive class weights, which are normalized. The default is the column means of `posteriors`.

    Returns
    -------
    float
        The distance, in [0, 1].

    Raises
    ------
    ValueError
        If a shape is wrong, a row is not a probability vector, or a class has a prior of 0.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.posterior_hellinger([[0.9, 0.1], [0.1, 0.9]]), 4)
    0.6325
    """
    probabilities = _validate_posteriors(posteriors)
    means = probabilities.mean(axis=1)
    proportions = means if priors is None else _validate_priors(priors)
    if not proportions.all():
        raise ValueError(f"posteriors[:, {np.argmin(proportions)}] is all 0, but both classes must occur.")
    if (probabilities == probabilities[:, :1]).all() and priors is None:
        return 0.0
    # 1 − BC as a sum of squares, to avoid cancellation. The second term is 0 if the priors are the means.
    roots = np.sqrt(probabilities / proportions[:, None])
    squared = np.mean((roots[0] - roots[1]) ** 2) / 2 + (1 - (means / proportions).mean())
    return float(np.sqrt(np.clip(squared, 0, 1)))


def _validate_posteriors(posteriors: Any) -> np.ndarray:
    """Return the normalized posteriors, with shape (2, n)."""
    values = convert_to_numpy(convert_to_real_array(posteriors, "posteriors"))
    if values.ndim != 2 or values.shape[1] != 2:
        raise ValueError(f"posteriors has shape {values.shape}, but it must be (n, 2): one column per class.")
    probabilities = np.array(values.T, dtype=np.float64, order="C")
    if not len(values):
        raise ValueError("posteriors has no rows.")
    is_in_range = (probabilities >= 0) & (probabilities <= 1 + _SUM_TOLERANCE)
    validate_elements(is_in_range.T, values, "posteriors", "probabilities must be in [0, 1].")
    sums = probabilities[0] + probabilities[1]
    validate_elements(np.abs(sums - 1) <= _SUM_TOLERANCE, sums, "The sum of posteriors", "it must be 1.")
    return probabilities / sums


def _validate_priors(priors: Any) -> np.ndarray:
    weights = convert_to_numpy(convert_to_real_array(priors, "priors")).astype(np.float64)
    if weights.shape != (2,):
        raise ValueError(f"priors has shape {weights.shape}, but it must be (2,): one number per class.")
    is_valid = (weights > 0) & (weights < np.inf)
    validate_elements(is_valid, weights, "priors", "priors must be positive and finite.")
    return weights / weights.sum()
