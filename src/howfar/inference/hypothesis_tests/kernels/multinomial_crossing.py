"""The probability that the empirical CDF of n draws leaves a band around the true CDF.

The counts between CDF levels are independent Poisson variables, conditioned on their total. Each step is then
a convolution, and the result is a sum over the first crossings, whose terms are all positive.
"""

import math

import numpy as np

from howfar.distributions.families.counts import compute_poisson_surprisal
from howfar.runtime.jit import jitable, kernel


@kernel
def _compute_poisson_mass(count: int, rate: float) -> float:
    return math.exp(-compute_poisson_surprisal(float(count), rate, count - rate))


@jitable
def _fill_poisson_masses(rate: float, cutoff: float, masses: np.ndarray) -> tuple[int, int]:
    """Return the ends of the range of counts with a probability above `cutoff`, and store those reversed.

    The probability of the count k is `masses[-1 - k]`.
    """
    n = len(masses) - 1
    first = last = min(int(rate), n)
    masses[n - first] = _compute_poisson_mass(first, rate)
    while first and masses[n - first] > cutoff:
        masses[n - first + 1] = masses[n - first] * (first / rate)
        first -= 1
    while last < n and masses[n - last] > cutoff:
        last += 1
        masses[n - last] = masses[n - last + 1] * (rate / last)
    return first, last


@kernel(reorder=True)
def sum_first_crossings(
    levels: np.ndarray, lows: np.ndarray, highs: np.ndarray, cutoff: float, workspace: np.ndarray
) -> float:
    """Return the probability that the count up to some of `levels` is outside its `lows` to `highs`.

    `levels` ascend within (0, 1), and `workspace` has shape (3, n + 1). Probabilities below `cutoff`
    are dropped, which can only decrease the result.
    """
    n = workspace.shape[1] - 1
    current, following, steps = workspace[0], workspace[1], workspace[2]
    current[0], low, high, previous_level, total = 1.0, 0, 0, 0.0, 0.0
    for k in range(len(levels)):
        first, last = _fill_poisson_masses(n * (levels[k] - previous_level), cutoff, steps)
        start, stop = low + first, min(high + last, n)
        for i in range(start, stop + 1):
            mass, offset = 0.0, np.uint64(n - i)
            for j in range(np.uint64(max(low, i - last)), np.uint64(min(high, i - first) + 1)):
                mass += current[j] * steps[offset + j]
            following[i] = mass
        low, high, remaining_rate = max(lows[k], start), min(highs[k], stop), n * (1 - levels[k])
        # Weigh each count outside the band by the probability that the remaining draws complete the total.
        end = min(lows[k] - 1, stop)
        weight = _compute_poisson_mass(n - end, remaining_rate)
        for i in range(end, start - 1, -1):
            total += following[i] * weight
            weight *= remaining_rate / (n - i + 1)
        end = min(max(highs[k] + 1, start), n)
        weight = _compute_poisson_mass(n - end, remaining_rate)
        for i in range(end, stop + 1 if highs[k] < n else end):
            total += following[i] * weight
            weight *= (n - i) / remaining_rate
        while low <= high and following[low] < cutoff:
            low += 1
        while low <= high and following[high] < cutoff:
            high -= 1
        if low > high:
            break
        current, following, previous_level = following, current, levels[k]
    return total / _compute_poisson_mass(n, float(n))
