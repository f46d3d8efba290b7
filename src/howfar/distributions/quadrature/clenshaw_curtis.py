"""Adaptive Clenshaw–Curtis quadrature, which evaluates all panels of an iteration in one call.

The rule has nodes on the endpoints of its panel, so it detects a jump or kink next to one.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.polynomial import chebyshev

MAX_ERROR = 1e-9
"""The largest error in a result."""
TARGET_ERROR = 1e-11
"""The error estimate at which refinement stops, unless rounding prevents reaching it."""

_SPLIT_FACTOR = 4
_EXTRA_PANEL_LIMIT = 20_000

Integrand: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps labels (m, 1) and coordinates (m, n) to values (rows, m, n): several functions at once."""


class QuadratureError(ArithmeticError):
    """Quadrature or summation could not reduce its error below `MAX_ERROR`."""


class QuadratureRule(NamedTuple):
    """A rule on [0, 1]. Each matrix multiplies the values at the nodes from the right."""

    nodes: np.ndarray
    last_terms: np.ndarray
    """Gives the last few Chebyshev coefficients, which estimate the error."""
    series: np.ndarray
    """Gives the Chebyshev coefficients of the integral from 0."""
    cumulative_weights: np.ndarray
    """Gives the integral from 0 to each node."""


@functools.cache
def create_rule(degree: int) -> QuadratureRule:
    x = -np.cos(np.pi * np.arange(degree + 1) / degree)
    coefficients = np.linalg.inv(chebyshev.chebvander(x, degree)).T
    series = chebyshev.chebint(coefficients, lbnd=-1, scl=0.5, axis=1)
    last_terms = coefficients[:, -max(1, degree // 8) :].copy()
    return QuadratureRule(0.5 + 0.5 * x, last_terms, series, series @ chebyshev.chebvander(x, degree + 1).T)


class Panels(NamedTuple):
    """Unordered intervals, each in the coordinate of its label, with values (rows, panels, nodes)."""

    label: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    values: np.ndarray

    @classmethod
    def from_integrand(
        cls, integrand: Integrand, label: np.ndarray, start: np.ndarray, stop: np.ndarray, degree: int = 32
    ) -> Self:
        nodes = create_rule(degree).nodes
        return cls(
            label, start, stop, integrand(label[:, None], start[:, None] + (stop - start)[:, None] * nodes)
        )

    @property
    def rule(self) -> QuadratureRule:
        return create_rule(self.values.shape[-1] - 1)

    @property
    def integrals(self) -> np.ndarray:
        return (self.values @ self.rule.cumulative_weights[:, -1]) * (self.stop - self.start)

    @property
    def errors(self) -> np.ndarray:
        return abs(self.values @ self.rule.last_terms).sum(axis=-1) * (self.stop - self.start)

    def split_selected(self, integrand: Integrand, is_selected: np.ndarray) -> "Panels":
        edges = np.linspace(self.start[is_selected], self.stop[is_selected], _SPLIT_FACTOR + 1)
        labels = np.tile(self.label[is_selected], _SPLIT_FACTOR)
        new = Panels.from_integrand(
            integrand, labels, edges[:-1].ravel(), edges[1:].ravel(), self.values.shape[-1] - 1
        )
        intervals = (
            np.concatenate([old[~is_selected], part]) for old, part in zip(self[:3], new[:3], strict=True)
        )
        return Panels(*intervals, np.concatenate([self.values[:, ~is_selected], new.values], axis=1))  # type: ignore[call-arg]


def refine_panels(
    integrand: Integrand, panels: Panels, find_panels_to_split: Callable[[Panels], np.ndarray]
) -> Panels:
    """Split panels until none is selected, none can be split, or their number reaches the limit."""
    max_panel_count = 4 * len(panels.label) + _EXTRA_PANEL_LIMIT
    while len(panels.label):
        is_splittable = panels.stop - panels.start > 4e-15 * np.maximum(abs(panels.start), 1.0)
        is_selected = find_panels_to_split(panels) & is_splittable
        if (
            not is_selected.any()
            or len(panels.label) + (_SPLIT_FACTOR - 1) * is_selected.sum() > max_panel_count
        ):
            break
        panels = panels.split_selected(integrand, is_selected)
    return panels


def find_inaccurate_panels(panels: Panels, tolerances: np.ndarray) -> np.ndarray:
    """Return a mask of the panels with an above-average error in a row that exceeds its tolerance."""
    errors = panels.errors
    exceeds_tolerance = errors.sum(axis=1) > tolerances
    allowance = np.maximum(tolerances / len(panels.label), 1e-4 * errors.max(axis=1))
    return (errors[exceeds_tolerance] > allowance[exceeds_tolerance, None]).any(axis=0)


def validate_accuracy(error: float, scale: float) -> None:
    """Raise unless `error` is at most `MAX_ERROR` × `scale`."""
    if not error <= MAX_ERROR * scale:
        raise QuadratureError(f"the relative error may be {error / scale if scale else np.inf:.1g}")
