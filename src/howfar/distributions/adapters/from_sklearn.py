"""The fitted Gaussian mixtures of scikit-learn."""

from typing import Any

import numpy as np

from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.mixtures.mixture import FiniteMixture


def adapt_sklearn_mixture(model: Any) -> FiniteMixture:
    """Convert a `GaussianMixture` or a `BayesianGaussianMixture`, with any `covariance_type`."""
    if not hasattr(model, "covariances_"):
        raise ValueError(f"The {type(model).__name__} is not fitted. Call its fit method first.")
    covariances = model.covariances_
    if model.covariance_type in ("diag", "spherical"):
        covariances = covariances.reshape(len(covariances), 1, -1) * np.eye(model.means_.shape[1])
    return FiniteMixture(MultivariateNormal(model.means_, covariances), model.weights_)
