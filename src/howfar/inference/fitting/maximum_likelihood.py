"""Maximum-likelihood fits of any univariate family, from its `domains` and its density alone."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.distributions.families.base import Domain
from howfar.distributions.families.laplace import Laplace
from howfar.distributions.families.normal import Normal
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError
from howfar.distributions.quadrature.pointwise import evaluate_log_density
from howfar.distributions.quadrature.specification import DensitySpecification

_START_VALUE_COUNT = 64
_MAX_UNGROUPED_COUNT = 20_000
_MAX_EVALUATIONS_PER_PARAMETER, _MAX_RUN_COUNT = 100, 6


def _convert_to_parameter(coordinate: float, domain: Domain) -> float:
    """Map the real line onto `domain`."""
    if domain.low < 0:
        return coordinate
    value = math.exp(min(max(coordinate, -690), 690))
    return value if domain.high > 1 else min(value / (1 + value), domain.high)


def _list_start_coordinates(values: np.ndarray, domain: Domain) -> list[float]:
    """Return guesses that suit a location, a scale, a shape or a probability."""
    median = float(np.median(values))
    spread = float(np.mean(abs(values - median))) or 1.0
    if domain.low < 0:
        log_median = math.log(median) if median > 0 else 0.0
        return [median, log_median, float(np.angle(np.exp(1j * values).sum()))]
    log_spread, log_size = math.log(spread), math.log(abs(median) or spread)
    log_ratio = log_size - log_spread
    if domain.high <= 1:
        return [0.0, -log_size]
    return [
        1.0,
        log_size,
        log_spread,
        log_ratio,
        -log_ratio,
        2 * log_ratio,
        log_spread - log_ratio,
        log_size + 2 * log_ratio,
    ]


def _group_values(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and sizes of groups that each span a thousandth of the tail beyond them.

    That changes a fit by about a millionth of the spread, far less than its standard error.
    """
    count = len(sorted_values)
    ranks = np.exp(np.arange(0, math.log(count / 2), 1e-3)).astype(np.intp)
    starts = np.unique(np.concatenate([[0], ranks, count - ranks]))
    sizes = np.diff(starts, append=count)
    return np.add.reduceat(sorted_values / sizes.repeat(sizes), starts), sizes


def create_example_parameters(family: type[Univariate], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Return distinct, ascending, valid values for the parameters that are not `fixed`."""
    names = enumerate(family.domains.items())
    return {name: _convert_to_parameter(index + 0.5, domain) for index, (name, domain) in names} | dict(fixed)


@dataclass(frozen=True)
class FamilyModel:
    """A family as a function of unconstrained coordinates, one for each parameter that is not `fixed`."""

    family: type[Univariate]
    fixed: Mapping[str, Any]

    @property
    def domains(self) -> dict[str, Domain]:
        return {name: domain for name, domain in self.family.domains.items() if name not in self.fixed}

    def create_distribution(self, coordinates: np.ndarray) -> Univariate:
        pairs = zip(self.domains.items(), coordinates.tolist(), strict=True)
        return self.family(
            **self.fixed, **{name: _convert_to_parameter(own, domain) for (name, domain), own in pairs}
        )

    def specify_density(self, coordinates: np.ndarray) -> DensitySpecification:
        return self.create_distribution(coordinates).specify_density()

    def compute_loss(self, coordinates: np.ndarray, values: np.ndarray, counts: np.ndarray) -> float:
        """Return the mean negative log likelihood; inf for parameters that the family cannot represent."""
        try:
            loss = -float(
                evaluate_log_density(self.specify_density(coordinates), values) @ counts / counts.sum()
            )
        except (ValueError, ArithmeticError, QuadratureError):
            return math.inf
        return loss if math.isfinite(loss) else math.inf

    def fit_sample(self, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates of the fit, and steps in them that change the distribution moderately."""
        if self.family is Normal and not self.fixed:
            unit = abs(sorted_values).max()
            mean, deviation = unit * np.mean(sorted_values / unit), unit * np.std(sorted_values / unit)
            return np.array([mean, math.log(deviation)]), np.array([deviation, 1.0])
        subsample = sorted_values[
            np.linspace(0, len(sorted_values) - 1, _START_VALUE_COUNT).round().astype(np.intp)
        ]
        counts = np.ones(len(subsample))
        guesses = itertools.product(
            *(_list_start_coordinates(subsample[1:-1], own) for own in self.domains.values())
        )
        coordinates = min(
            map(np.array, guesses), key=lambda guess: self.compute_loss(guess, subsample, counts)
        )
        # The simplex can collapse early, so it is restarted with steps that suit the better fit.
        for values, tolerance in (subsample, 1e-2), (sorted_values, 1e-6):
            steps = self._choose_steps(coordinates, subsample)
            coordinates = self.refine_fit(coordinates, steps, values, tolerance)
        if self.family is Laplace and "loc" not in self.fixed:
            # The likelihood is constant between the two middle values, and the bootstrap takes their mean.
            coordinates[0] = np.median(sorted_values)
        return coordinates, self._choose_steps(coordinates, subsample)

    def refine_fit(
        self, start: np.ndarray, steps: np.ndarray, values: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """Use the Nelder–Mead method, since a likelihood such as Laplace's has kinks."""
        from scipy.optimize import minimize

        if not len(start):
            return start
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) > _MAX_UNGROUPED_COUNT and not self.family.discrete:
            distinct, counts = _group_values(values)
        options = {
            "xatol": tolerance,
            "fatol": tolerance**2 * 10,
            "maxfev": _MAX_EVALUATIONS_PER_PARAMETER * len(start),
        }
        offset, travel = np.zeros(len(start)), np.zeros(len(start))
        for _ in range(_MAX_RUN_COUNT):
            edges = 0.3 * np.eye(len(start))
            if abs(travel).max() > 0.3:
                # A simplex can crawl along a narrow valley, so the next one is stretched along it.
                edges[abs(travel).argmax()] = travel
            result = minimize(
                lambda offset: self.compute_loss(start + steps * offset, distinct, counts),
                offset,
                method="Nelder-Mead",
                options=options | {"initial_simplex": np.vstack([offset, offset + edges])},
            )
            offset, travel = result.x, result.x - offset
            if result.success:
                break
        return start + steps * offset

    def _choose_steps(self, coordinates: np.ndarray, values: np.ndarray) -> np.ndarray:
        counts = np.ones(len(values))
        loss = self.compute_loss(coordinates, values, counts)
        # A real parameter has the unit of the values or, as for the lognormal family, of their logarithms.
        spread = max(self.specify_density(coordinates).spread, 1.0 if values[0] > 0 else 0.0)
        steps = np.array([spread if domain.low < 0 else 1.0 for domain in self.domains.values()])
        for index, axis in enumerate(np.eye(len(steps))):
            while steps[index] > 1e-300:
                sides = [
                    self.compute_loss(coordinates + sign * steps * axis, values, counts) for sign in (-1, 1)
                ]
                if not sum(sides) - 2 * loss > 2:
                    break
                steps[index] /= 4
        return steps
