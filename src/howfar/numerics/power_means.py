"""Roots and power means of arrays and tensors, with finite gradients at 0."""

import math

from howfar.backends.arrays import Array, detach, get_namespace


def compute_safe_root(power: Array, order: float) -> Array:
    """Return power^(1/order), with gradient 0 at 0, where a distance has its minimum."""
    xp = get_namespace(power)
    is_zero = power == 0
    return xp.where(is_zero, 0.0, xp.where(is_zero, 1.0, power) ** (1 / order))


def compute_power_mean(lengths: Array, masses: Array, order: float) -> Array:
    """Return (Σ mass × length^order)^(1/order) along the last axis. `masses` broadcast and sum to 1."""
    xp = get_namespace(lengths)
    if order == 1:
        return xp.sum(masses * lengths, axis=-1)
    # The second term propagates the NaN that marks invalid traced input.
    max_length = xp.max(lengths * (masses != 0) + 0 * masses, axis=-1)
    if order == math.inf:
        return max_length
    # In units of the maximum length the powers neither overflow nor all underflow.
    unit = detach(xp.where(max_length == 0, 1.0, max_length))
    ratios = lengths / unit[..., None]
    # A length with zero mass may exceed the maximum.
    ratios = xp.where(ratios > 1e30 ** (1 / order), 0.0, ratios)
    return unit * compute_safe_root(xp.sum(masses * ratios**order, axis=-1), order)
