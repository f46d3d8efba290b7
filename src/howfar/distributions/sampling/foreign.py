"""Samplers for SciPy and torch distributions that have no howfar equivalent, from their own methods."""

import sys
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, convert_to_numpy
from howfar.distributions.dispatch import UnsupportedMeasureError
from howfar.distributions.families.base import convert_to_host
from howfar.distributions.sampling.sampler import Draws, Sampler

_SPACE_BY_TORCH_SUPPORT = {"_Simplex": "proportions", "_PositiveDefinite": "matrices"}


def create_foreign_sampler(distribution: Any, rng: np.random.Generator) -> Sampler:
    """Return a plain Monte Carlo sampler, or raise `UnsupportedMeasureError`."""
    if hasattr(distribution, "log_prob"):
        return _create_torch_sampler(distribution)
    log_density = getattr(distribution, "logpdf", None) or getattr(distribution, "logpmf", None)
    if log_density is None or not hasattr(distribution, "rvs") or callable(distribution):
        raise UnsupportedMeasureError(
            f"p and q must be frozen, with rvs and logpdf; got {type(distribution).__name__}."
        )
    shape, is_wishart = (
        distribution.rvs(size=2, random_state=rng).shape[1:],
        "wishart" in type(distribution).__name__,
    )
    return Sampler(
        *("matrices" if is_wishart else "real" if hasattr(distribution, "logpdf") else "counts", shape, 0),
        lambda levels, rng: Draws(distribution.rvs(size=len(levels), random_state=rng)),
        # SciPy's Wishart densities take the points on the last axis.
        lambda draws: log_density(np.moveaxis(draws.values, 0, -1) if is_wishart else draws.values),
    )


def _create_torch_sampler(distribution: Any) -> Sampler:
    if distribution.batch_shape:
        raise UnsupportedMeasureError(
            f"A {type(distribution).__name__} must be passed one at a time; "
            f"got batch shape {tuple(distribution.batch_shape)}."
        )
    torch = sys.modules["torch"]

    def draw_tensor(count: int, seed: int) -> Array:
        # The caller's random state stays as it was.
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(seed)
            return distribution.sample((count,))

    like, support = draw_tensor(1, 0), distribution.support

    def compute_log_density(draws: Draws) -> np.ndarray:
        points, logs = like.new_tensor(draws.values), np.full(len(draws.values), -np.inf)
        is_inside = support.check(points).reshape(len(points), -1).all(1)
        if is_inside.any():
            logs[convert_to_numpy(is_inside)] = convert_to_numpy(distribution.log_prob(points[is_inside]))
        return logs

    space = "counts" if support.is_discrete else _SPACE_BY_TORCH_SUPPORT.get(type(support).__name__, "real")
    return Sampler(
        *(space, tuple(distribution.event_shape), 0),
        lambda levels, rng: Draws(convert_to_host(draw_tensor(len(levels), int(rng.integers(2**63))))),
        compute_log_density,
    )
