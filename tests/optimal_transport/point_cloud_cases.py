"""Generators of point clouds and weights that are difficult for solvers."""

import os

import numpy as np

# Otherwise POT imports every array library that it finds.
os.environ.update({f"POT_BACKEND_DISABLE_{name}": "1" for name in ("PYTORCH", "JAX")})
import ot as pot  # noqa: F401

CLOUDS = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "lattice": lambda rng, n, d: rng.integers(0, 15, (n, d)),
    "clusters": lambda rng, n, d: rng.normal(0, 100, (5, d))[rng.integers(0, 5, n)] + rng.random((n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "collinear": lambda rng, n, d: np.outer(rng.random(n), np.ones(d)),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "counts with zeros": lambda rng, n: np.append(rng.integers(0, 4, n - 1), 1),
    "log-normal": lambda rng, n: np.exp(rng.normal(0, 4, n)),
}


def normalize_weights(weights, n):
    return np.full(n, 1 / n) if weights is None else weights / weights.sum()
