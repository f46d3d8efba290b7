"""The interface through which a distribution is sampled and its density evaluated, on the host."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Draws(NamedTuple):
    """Points with shape (n, *event_shape)."""

    values: np.ndarray
    logs: np.ndarray | None = None
    """The logarithms of proportions, or of the pivots of a matrix, which the values may round to 0."""


class Sampler(NamedTuple):
    """One distribution, as a map from the unit cube together with its log-density."""

    space: str
    """The kind of outcome. Densities in different spaces are not comparable."""
    event_shape: tuple[int, ...]
    level_count: int
    draw_points: Callable[[np.ndarray, np.random.Generator], Draws]
    """Maps levels (n, level_count) in (0, 1) to points. It may take further randomness from the generator."""
    compute_log_density: Callable[[Draws], np.ndarray]
    components: tuple[tuple[float, "Sampler"], ...] = ()
    """For a mixture, its weighted components."""


def mix_samplers(weights: np.ndarray, samplers: list[Sampler]) -> Sampler:
    """Return the mixture with positive `weights` that sum to 1. Its first level selects the component."""
    components = tuple(
        (weight * inner_weight, inner)
        for weight, sampler in zip(weights, samplers, strict=True)
        for inner_weight, inner in sampler.components or [(1.0, sampler)]
    )
    if len(spaces := {sampler[:2] for sampler in samplers}) > 1:
        raise ValueError(f"components must have the same kind and shape of outcome; got {sorted(spaces)}.")
    thresholds = np.cumsum([weight for weight, _ in components])[:-1]

    def draw_points(levels: np.ndarray, rng: np.random.Generator) -> Draws:
        choices = np.searchsorted(thresholds, levels[:, 0])
        order = np.argsort(choices, kind="stable")
        chosen, starts = np.unique(choices[order], return_index=True)
        parts = [
            components[i][1].draw_points(levels[rows, 1 : 1 + components[i][1].level_count], rng)
            for i, rows in zip(chosen, np.split(order, starts[1:]), strict=True)
        ]
        ranks = np.argsort(order)
        logs = [part.logs for part in parts if part.logs is not None]
        values = np.concatenate([part.values for part in parts])[ranks]
        return Draws(values, np.concatenate(logs)[ranks] if len(logs) == len(parts) else None)

    def compute_log_density(draws: Draws) -> np.ndarray:
        total = None
        for start in range(0, len(components), 32):
            logs = np.array(
                [
                    math.log(weight) + each.compute_log_density(draws)
                    for weight, each in components[start : start + 32]
                ]
            )
            peak = logs.max(axis=0)
            # Clipping avoids the slow path of exp at underflow, and replaces the NaN of −inf − −inf.
            block = peak + np.log(np.exp(np.fmax(logs - peak, -60.0)).sum(axis=0))
            total = block if total is None else np.logaddexp(total, block)
        assert total is not None
        return total

    level_count = 1 + max(each.level_count for _, each in components)
    return Sampler(*samplers[0][:2], level_count, draw_points, compute_log_density, components)
