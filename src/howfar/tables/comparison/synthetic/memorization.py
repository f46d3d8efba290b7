"""Whether synthetic rows are copies of training rows, with the holdout as the control.

A synthetic row matches its nearest real row if that is much nearer than the second nearest. The matches
do not depend on which real rows were trained on, so without memorization they fall on the training rows
and the holdout in proportion.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from howfar.tables.comparison.synthetic.row_points import compute_distance_ratios, find_neighbors

# The largest ratios of the nearest to the second nearest distance that count as a match.
_RATIO_THRESHOLDS = (0.05, 0.2, 0.4, 0.6, 0.8, 1.0)
# Any fitted model is a little nearer to its training data. These odds of a match are not yet memorization.
_TOLERATED_ODDS_RATIO = 1.3
_MIN_P_VALUE = 1e-300


class Memorization(NamedTuple):
    copied_fraction: float
    interval: tuple[float, float]
    p_value: float
    closer_fraction: float
    """The fraction of synthetic rows whose nearest real row is a training row."""


def measure_memorization(
    synthetic: np.ndarray, real: np.ndarray, training_counts: np.ndarray, holdout_counts: np.ndarray
) -> Memorization:
    """`real` holds distinct points, which occur `training_counts` and `holdout_counts` times."""
    counts = training_counts + holdout_counts
    shares, overall_share = training_counts / counts, training_counts.sum() / counts.sum()
    if len(real) < 2:
        return Memorization(0.0, (0.0, 1.0), 1.0, float(overall_share))
    neighbors = find_neighbors(synthetic, real, 2)
    (nearest, second), ratios = neighbors.indices.T, compute_distance_ratios(neighbors.distances)
    # Where the holdout is distributed unlike the training rows, the second neighbors show it too.
    local_share = shares[second].mean() - 2 * np.sqrt(0.25 / len(np.unique(second)))
    odds = max(overall_share, local_share) / (1 - max(overall_share, local_share))
    # A row that both tables hold is no evidence. All copies of another row are training rows at these odds.
    is_exclusive = (training_counts == 0) | (holdout_counts == 0)
    exclusive_odds = np.exp(np.minimum(counts * np.log(odds), 30))
    probabilities = exclusive_odds / (1 + exclusive_odds)
    excesses = is_exclusive * (shares - probabilities)
    excess_per_copy = max(training_counts @ excesses / training_counts.sum(), 1e-9)

    p_values, estimates, errors = [], [], []
    for threshold in _RATIO_THRESHOLDS:
        matched, match_counts = np.unique(
            nearest[(ratios <= threshold) & is_exclusive[nearest]], return_counts=True
        )
        # Each real row counts once, since the synthetic rows around one real row are not independent.
        tolerated = 1 - 1 / (1 + _TOLERATED_ODDS_RATIO * exclusive_odds[matched])
        training_count = int(shares[matched].sum())
        p_values.append(bdtrc(training_count - 1, len(matched), tolerated.mean()) if training_count else 1.0)
        scale = len(synthetic) * excess_per_copy
        estimates.append(match_counts @ excesses[matched] / scale)
        errors.append(np.sqrt(match_counts**2 @ (probabilities * (1 - probabilities))[matched] + 1) / scale)
    # The strictest threshold that misses no significant number of copies gives the least noisy estimate.
    lower_bounds = np.array(estimates) - 2 * np.sqrt(
        np.maximum(np.square(errors) - np.square(errors)[:, None], 0)
    )
    index = next(
        index for index, estimate in enumerate(estimates) if estimate >= lower_bounds[index, index:].max()
    )
    estimate, low, high = np.clip(estimates[index] + np.array([0, -2, 2]) * errors[index], 0, 1).tolist()
    p_value = min(max(len(p_values) * float(min(p_values)), _MIN_P_VALUE), 1.0)
    return Memorization(estimate, (low, high), p_value, float(shares[nearest].mean()))
