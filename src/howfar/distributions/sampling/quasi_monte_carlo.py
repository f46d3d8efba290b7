"""Means under (p + q)/2 by randomized quasi-Monte Carlo, stratified by component.

Under that proposal both density ratios are at most 2, so no integrand has the heavy tail of p/q.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.stats import qmc

from howfar.distributions.sampling.sampler import Sampler

_REPLICATE_COUNT = 32
# Student's t at 99.9%, two-sided. The excess over 99% covers skew, and stopping at a low variance.
_ERROR_FACTOR = 3.63
# A region of this many points' probability is missed in under 1% of runs.
_MISSED_POINT_COUNT = 5.0
_MAX_STRATUM_COUNT = 32
_MIN_POINT_COUNT = 2**14
_ELEMENTS_PER_BLOCK = 2**17
_BITS = 30

Term: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps ln(p/q) and ln q at points to the integrand."""


class MeanEstimate(NamedTuple):
    mean: float
    error: float
    """The half-width of an interval with at least 99% coverage."""
    point_count: int


def _list_strata(sampler: Sampler) -> list[tuple[float, Sampler]]:
    components = sampler.components if 0 < len(sampler.components) <= _MAX_STRATUM_COUNT else [(1.0, sampler)]
    return [(0.5 * weight, each) for weight, each in components]


def generate_estimates(
    p: Sampler, q: Sampler, compute_term: Term, rng: np.random.Generator
) -> Iterator[MeanEstimate]:
    """Yield estimates of the mean of the term, each from twice as many points as the one before."""
    strata = _list_strata(p) + _list_strata(q)
    width = max(1, *(sampler.level_count for _, sampler in strata))
    sobol_width = min(width, 1000)
    engines = [qmc.Sobol(sobol_width, bits=_BITS, rng=child) for child in rng.spawn(_REPLICATE_COUNT)]
    # A digital shift for each stratum keeps their errors from adding up.
    shifts = rng.integers(2**_BITS, size=(len(strata), _REPLICATE_COUNT, 1, width), dtype=np.int32)
    point_size = max(width, math.prod(p.event_shape))
    block_size = 2 ** max(2, int(math.log2(_ELEMENTS_PER_BLOCK / (_REPLICATE_COUNT * point_size))))
    sums, count, max_term = np.zeros(_REPLICATE_COUNT), 0, 0.0
    target = 2 ** max(5, math.ceil(math.log2(_MIN_POINT_COUNT / (_REPLICATE_COUNT * len(strata)))))
    while True:
        while count < target:
            size = min(block_size, target - count)
            digits = (np.array([engine.random(size) for engine in engines]) * 2**_BITS).astype(np.int32)
            padding = rng.integers(
                2**_BITS, size=(_REPLICATE_COUNT, size, width - sobol_width), dtype=np.int32
            )
            digits = np.concatenate([digits, padding], axis=-1)
            for (weight, sampler), shift in zip(strata, shifts, strict=True):
                levels = ((digits ^ shift).reshape(-1, width)[:, : sampler.level_count] + 0.5) * 2.0**-_BITS
                draws = sampler.draw_points(levels, rng)
                log_q = q.compute_log_density(draws)
                terms = compute_term(p.compute_log_density(draws) - log_q, log_q)
                sums += weight * terms.reshape(_REPLICATE_COUNT, size).sum(axis=1)
                max_term = max(max_term, float(abs(terms).max()))
            count += size
        # The stratum with the most weight is sampled most sparsely.
        density = _REPLICATE_COUNT * count / max(weight for weight, _ in strata)
        error = _ERROR_FACTOR * sums.std(ddof=1) / (count * math.sqrt(_REPLICATE_COUNT))
        error = max(float(error), _MISSED_POINT_COUNT * min(max_term, 1.0) / density)
        yield MeanEstimate(float(sums.mean() / count), error, _REPLICATE_COUNT * count * len(strata))
        target *= 2
