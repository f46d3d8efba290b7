"""The Kolmogorov–Smirnov p-values of dependent or weighted rows."""

import numpy as np

from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.inference.resampling.permutations import PermutationBatch, split_into_blocks

_ROW_BATCH_SIZE = 64
_PROBABILITIES = np.arange(1, 8) / 8


def compute_resampled_p_value(
    values: np.ndarray, design: SamplingDesign, permutations: int, rng: np.random.Generator, direction: int
) -> float:
    """Rank the largest cumulative sum of the contrast of two samples among those of the resamples."""
    order = np.argsort(values)
    is_run_end = np.append(values[order][1:] != values[order][:-1], True)
    blocks = split_into_blocks(len(values), _ROW_BATCH_SIZE)

    def compute_statistics(batch: PermutationBatch) -> np.ndarray:
        running_sums, maxima = np.zeros((2, batch.seeds.shape[1]))
        for rows, contrasts in zip(blocks, batch.generate_contrasts(0, blocks, np.float64), strict=True):
            contrasts[0] += running_sums
            running_sums = np.cumsum(contrasts, axis=0, out=contrasts)[-1]
            sums = contrasts[is_run_end[rows]]
            maxima = np.maximum(maxima, (direction * sums if direction else abs(sums)).max(axis=0, initial=0))
        # The last sum is 0 but for rounding, and it is the only one if all values are equal.
        return maxima.round(9)

    return design.select_rows(order).compute_p_value(compute_statistics, permutations, rng, 1e-8)


def compute_one_sample_p_value(
    values: np.ndarray, design: SamplingDesign, distance: float, direction: int
) -> float:
    """Refer `distance` to the number of independent rows whose CDF varies as much as this sample's.

    The variance is estimated, so the distance is first converted from Student's t to the normal scale.
    """
    from scipy.special import kolmogorov, ndtri, stdtr

    edges = np.quantile(values, _PROBABILITIES, weights=design.row_weights, method="inverted_cdf")
    sums = design.sum_scores(values <= edges[:, None])
    residuals, degrees_of_freedom = sums.compute_residuals(np.ones(len(edges)))
    variance = max((residuals**2).sum(axis=0).max(), 0.25 / design.effective_sizes[0])
    t_statistic = distance / np.sqrt(variance)
    scaled_distance = -ndtri(stdtr(degrees_of_freedom, -t_statistic)) / 2
    return float(np.exp(-2 * scaled_distance**2) if direction else kolmogorov(scaled_distance))
