"""Principal axes by randomized subspace iteration."""

import numpy as np


def find_principal_axes(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` approximate principal axes (d, count) of centered `rows`, the largest first."""
    basis = rng.standard_normal((rows.shape[1], min(count, *rows.shape))).astype(rows.dtype)
    for _ in range(3):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    scores = rows @ basis
    return basis @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]
