"""Simulated data with known distances."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from howfar.runtime.errors import InvalidParameterError


def trunk(
    n_samples: int,
    n_dim: int = 1,
    n_informative: int | None = None,
    mu_0: float = 0.0,
    mu_1: float = 1.0,
    seed: Any = None,
    *,
    rng: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw Trunk's two classes of unit-variance normal vectors.

    In class k, column i = 1 … `n_informative` has mean mu_k/√i, and the other columns have mean 0. The
    Bhattacharyya distance between the classes is (mu_1 − mu_0)² Σ 1/(8i).

    Parameters
    ----------
    n_samples : int
        The number of rows, at least 2. If it is odd, class 1 has the extra row.
    n_dim : int, default=1
        The number of columns.
    n_informative : int, optional
        The number of columns whose mean depends on the class. The default is `n_dim`.
    mu_0, mu_1 : float, default=0 and 1
        The mean of the first column in each class.
    seed, rng : int or numpy.random.Generator, optional
        The seed or generator. They are synonyms; pass at most one.

    Returns
    -------
    X : ndarray of shape (n_samples, n_dim)
        The rows.
    y : ndarray of shape (n_samples,)
        The class labels: all 0s, then all 1s.

    Raises
    ------
    ValueError
        If a count is out of range, or a mean is not finite.
    TypeError
        If both `seed` and `rng` are given.

    Examples
    --------
    >>> import howfar
    >>> X, y = howfar.datasets.trunk(1000, n_dim=3, n_informative=2, mu_0=0, mu_1=1, seed=0)
    >>> X.shape, int(y.sum())
    ((1000, 3), 500)
    """
    n_informative = n_dim if n_informative is None else n_informative
    counts = (("n_samples", n_samples, 2), ("n_dim", n_dim, 1), ("n_informative", n_informative, 0))
    for name, count, minimum in counts:
        if not isinstance(count, Integral) or count < minimum:
            raise InvalidParameterError(name, f"an integer of at least {minimum}", count)
    if n_informative > n_dim:
        raise InvalidParameterError("n_informative", f"at most n_dim = {n_dim}", n_informative)
    for name, mean in (("mu_0", mu_0), ("mu_1", mu_1)):
        if not math.isfinite(mean):
            raise InvalidParameterError(name, "finite", mean)
    if seed is not None and rng is not None:
        raise TypeError(f"seed and rng are synonyms, so pass only one; got seed={seed!r} and rng={rng!r}.")
    X = np.random.default_rng(rng if seed is None else seed).standard_normal((n_samples, n_dim))
    decay = np.arange(1, n_informative + 1) ** -0.5
    first_class_size = n_samples // 2
    X[:first_class_size, :n_informative] += mu_0 * decay
    X[first_class_size:, :n_informative] += mu_1 * decay
    return X, np.repeat([0, 1], [first_class_size, n_samples - first_class_size])
