"""The probability that a cumulative count leaves a band: the p-value of a two-sample KS test.

`probabilities[i + 1]` is the probability of an earlier crossing, given that the current count is i.
Each update is a weighted mean of such probabilities, so there is no cancellation at any magnitude.
"""

import numpy as np

from howfar.runtime.jit import jitable, kernel

# For a longer run of ties, one hypergeometric sum is faster than one step per observation.
MAX_STEPPED_RUN_LENGTH = 400
_RELATIVE_TOLERANCE = 1e-18


@jitable
def _average_crossing_probability(
    probabilities: np.ndarray,
    low: int,
    high: int,
    count: int,
    elapsed: float,
    interval: float,
) -> float:
    """Average over the hypergeometric part of `count` that arrived in `elapsed` and not in `interval`."""
    min_count, max_count = max(0, count - int(interval)), min(count, int(elapsed))
    start = min(max(int(count * (elapsed / (elapsed + interval)) + 0.5), min_count), max_count)
    total, crossed = 1.0, probabilities[start + 1] if low <= start <= high else 1.0
    for direction in (1, -1):
        i, weight = start, 1.0
        while min_count <= i + direction <= max_count and weight > _RELATIVE_TOLERANCE * crossed:
            j = min(i, i + direction)
            numerator = (count - j) * (elapsed - j)
            denominator = (j + 1) * (interval - (count - j - 1))
            weight *= numerator / denominator if direction == 1 else denominator / numerator
            i += direction
            total += weight
            crossed += weight * (probabilities[i + 1] if low <= i <= high else 1.0)
    return crossed / total


@kernel(reorder=True)
def propagate_crossing_probabilities(
    probabilities: np.ndarray, times: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> None:
    """Advance `probabilities[0]` from `times[0]` to `times[-1]`; `probabilities[1]` is scratch space.

    The band at `times[k]` is from `lows[k]` to `highs[k]`, inclusive. That at `times[0]` is already applied.
    """
    current, one = 0, np.uint32(1)
    for k in range(1, len(times)):
        low, high, interval = lows[k - 1], highs[k - 1], times[k] - times[k - 1]
        if interval > MAX_STEPPED_RUN_LENGTH:
            for i in range(lows[k], highs[k] + 1):
                probabilities[1 - current, i + 1] = _average_crossing_probability(
                    probabilities[current], low, high, i, times[k - 1], interval
                )
            current = 1 - current
            continue
        for remaining in range(int(interval) - 1, -1, -1):
            probabilities[current, low] = probabilities[current, high + 2] = 1.0
            # Only counts that can still reach the next band matter.
            low, high = max(low, lows[k] - remaining), min(high + 1, highs[k])
            time = times[k] - remaining
            inverse_time = 1 / time
            for i in range(np.uint64(low), np.uint64(high + 1)):
                count = np.float64(np.int32(i))
                from_increment, from_same_count = (
                    count * probabilities[current, i],
                    (time - count) * probabilities[current, i + one],
                )
                probabilities[1 - current, i + one] = (from_increment + from_same_count) * inverse_time
            current = 1 - current
        for i in range(max(high + 1, lows[k]), highs[k] + 1):
            probabilities[current, i + 1] = 1.0
    for i in range(lows[-1], highs[-1] + 1):
        probabilities[0, i + 1] = probabilities[current, i + 1]
