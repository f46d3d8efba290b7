"""Bounds on the energy distance and the MMD, which are norms ‖μ‖ of a difference of mean embeddings.

The squared plug-in value is ‖μ‖² + 2⟨μ, Z⟩ + ‖Z‖², for an error Z with covariance Σ. Its mean is
‖μ‖² + tr Σ and its variance 4 μᵀΣμ + 2 tr Σ². The interval holds each ‖μ‖ under which it is plausible.
"""

import math
from dataclasses import dataclass

import numpy as np

from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.inference.intervals.base import ConfidenceBounds, compute_critical_value
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.inference.resampling.permutations import split_into_blocks

# Per sample: the rows that estimate the spectrum of Σ, and those that estimate its trace and μᵀΣμ.
_SPECTRUM_ROW_COUNT, _MOMENT_ROW_COUNT = 200, 2000
# Each of the latter is compared with all pooled rows, so large samples use fewer.
_MAX_MOMENT_PAIR_COUNT = 100_000_000
_LANDMARK_COUNT = 16
_BLOCK_ELEMENT_COUNT = 200_000
_POWER_ITERATION_COUNT = 30


@dataclass(frozen=True)
class KernelBounds(ConfidenceBounds):
    """The moments are in units of `unit`, to the power that each has of the distance."""

    distance: float
    unit: float
    trace_range: tuple[float, float]
    """Bounds on tr Σ."""
    frobenius_norm: float
    max_eigenvalue: float
    directional_variance: float
    """An upper estimate of μᵀΣμ / ‖μ‖²."""
    degrees_of_freedom: float

    @classmethod
    def from_points(
        cls, distance: float, points: np.ndarray, design: SamplingDesign, bandwidth: float | None, seed: int
    ) -> "KernelBounds":
        """`points` are the pooled rows, not all equal. `bandwidth=None` selects the energy distance."""
        rng, sizes = np.random.default_rng(seed), design.effective_sizes
        matrix = SquaredDistanceMatrix.from_points(points)
        decay_rate = 0.0 if bandwidth is None else matrix.compute_decay_rate(bandwidth)

        def compute_kernel(rows: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
            block = SquaredDistanceMatrix(matrix.x[rows], matrix.x[columns])
            return block.compute_similarities(slice(None), slice(None), decay_rate)

        def multiply_kernel(rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            block = SquaredDistanceMatrix(matrix.x[rows], matrix.x)
            blocks = split_into_blocks(len(points), _BLOCK_ELEMENT_COUNT // len(rows) + 1)
            return np.sum(
                [block.compute_similarities(slice(None), b, decay_rate) @ vectors[b] for b in blocks], 0
            )

        subsamples = [_draw_rows(design, label, rng) for label in (0, 1)]
        averages = design.row_weights[:, None] * (design.labels[:, None] == [0, 1]) / sizes
        # The mean similarity of each subsampled row to either sample. A row's similarity to itself is 0.
        means = [multiply_kernel(rows, averages) for rows in subsamples]
        witnesses = [own[:, 0] - own[:, 1] for own in means]
        trace = sum(-own[:, label].mean() / (sizes[label] - 1) for label, own in enumerate(means))
        witness_variance = sum(own.var() / (size - 1) for own, size in zip(witnesses, sizes, strict=True))
        # As in `CdfDifference`, allow for one more row at the extreme of the pooled range.
        witness_variance += (np.ptp(np.concatenate(witnesses)) ** 2 / sizes**2).sum()
        parts = [rows[:_SPECTRUM_ROW_COUNT] for rows in subsamples]
        rows = np.concatenate(parts)
        gram = _center_and_scale(compute_kernel(rows, rows), list(map(len, parts)), sizes)
        frobenius_norm, unit = (
            float(np.linalg.norm(gram)),
            math.sqrt(matrix.unit) if bandwidth is None else 1.0,
        )
        squared = (distance / unit) ** 2
        max_eigenvalue = max(
            _compute_max_eigenvalue(gram, rng), witness_variance / max(squared, trace, 1e-300)
        )
        # The observed direction is the true one plus noise, which may hide a direction of larger variance.
        variance = (witness_variance + frobenius_norm**2) / max(squared - trace, 1e-300)
        effects, degrees_of_freedom = np.ones(1), float(sizes.min() - 1)
        if not design.is_independent:
            scores = compute_kernel(rng.choice(rows, _LANDMARK_COUNT), slice(None))
            effects = design.estimate_design_effect(scores)
            degrees_of_freedom = design.sum_scores(scores).compute_residuals().degrees_of_freedom
        effect = float(effects.max())
        return cls(
            distance,
            unit,
            (trace * min(float(effects.min()), 1), trace * effect),
            effect * frobenius_norm,
            effect * max_eigenvalue,
            effect * min(variance, max_eigenvalue),
            degrees_of_freedom,
        )

    def compute_lower_bound(self, error_rate: float) -> float:
        # ‖Z‖² is skewed to the right, at most as much as its largest component allows.
        skewness = math.sqrt(8) * min(self.max_eigenvalue / max(self.frobenius_norm, 1e-300), 1)
        z_score = compute_critical_value(error_rate, self.degrees_of_freedom)
        excess = skewness * max(z_score**2 - 1, 0) / 6 * math.sqrt(2) * self.frobenius_norm
        return self._solve_for_norm((self.distance / self.unit) ** 2 - self.trace_range[1] - excess, -z_score)

    def compute_upper_bound(self, error_rate: float) -> float:
        unbiased = max((self.distance / self.unit) ** 2 - self.trace_range[0], 0)
        return self._solve_for_norm(unbiased, compute_critical_value(error_rate, self.degrees_of_freedom))

    def _solve_for_norm(self, estimate: float, z_score: float) -> float:
        """Solve d² = estimate + z √(4 d² directional_variance + 2 tr Σ²) for d; 0 if it has no solution."""
        center = 2 * z_score**2 * self.directional_variance
        radius = math.sqrt(
            center**2 + 2 * center * max(estimate, 0) + 2 * (z_score * self.frobenius_norm) ** 2
        )
        return self.unit * math.sqrt(max(estimate + center + math.copysign(radius, z_score), 0))


def _draw_rows(design: SamplingDesign, label: int, rng: np.random.Generator) -> np.ndarray:
    """Return rows in random order that follow the weighted distribution of one sample."""
    rows = np.flatnonzero(design.labels == label)
    count = min(max(_MAX_MOMENT_PAIR_COUNT // len(design.labels), _SPECTRUM_ROW_COUNT), _MOMENT_ROW_COUNT)
    if design.weights is None:
        return rng.choice(rows, min(len(rows), count), replace=False)
    return rng.choice(rows, count, p=design.weights[rows] / design.weights[rows].sum())


def _center_and_scale(gram: np.ndarray, counts: list[int], sizes: np.ndarray) -> np.ndarray:
    """Convert the kernel matrix of two subsamples to a matrix whose eigenvalues estimate those of Σ."""
    for rows, count, size in zip((slice(counts[0]), slice(counts[0], None)), counts, sizes, strict=True):
        for view in gram[rows], gram.T[rows]:
            view -= view.mean(axis=0)
            view /= math.sqrt((count - 1) * size)
    return gram


def _compute_max_eigenvalue(matrix: np.ndarray, rng: np.random.Generator) -> float:
    vector = rng.standard_normal(len(matrix))
    for _ in range(_POWER_ITERATION_COUNT):
        vector = matrix @ (vector / (np.linalg.norm(vector) + 1e-300))
    return float(np.linalg.norm(vector))
