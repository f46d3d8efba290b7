"""Wrappers that give quadrature the density of any univariate SciPy distribution."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from howfar.backends.arrays import convert_to_real_array, format_element_name
from howfar.distributions.adapters import scipy_internals
from howfar.distributions.adapters.discovery import SCIPY_EQUIVALENTS
from howfar.distributions.adapters.scipy_corrections import CIRCULAR_DENSITIES, get_family_name
from howfar.distributions.adapters.scipy_densities import specify_continuous_density, specify_standard_density
from howfar.distributions.dispatch import register_fallback, register_formula
from howfar.distributions.families.base import (
    broadcast_batch_shapes,
    convert_to_host,
    format_parameter,
    get_shape,
)
from howfar.distributions.families.univariate import Univariate, compute_by_quadrature
from howfar.distributions.quadrature.specification import DensitySpecification, specify_lattice_density


def get_parameter_names(constructor: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of the positional parameters of a function. `inspect.signature` is far slower."""
    return constructor.__code__.co_varnames[: constructor.__code__.co_argcount]


def create_equivalent(family: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    """Return the howfar family that is declared for a SciPy family with these parameters, or None."""
    constructor = SCIPY_EQUIVALENTS.get(get_family_name(family))
    if constructor is None:
        return None
    options, parameter_names = {}, get_parameter_names(constructor)
    for name, value, default in (("loc", loc, 0), ("scale", scale, 1)):
        if name in parameter_names:
            options[name] = value
        elif type(value) is not float or value != default:
            return None
    try:
        return constructor(*shapes, **options)
    except ValueError:
        # SciPy accepts some limits, such as df=inf, and otherwise reports invalid values itself.
        return None


class ScipyFamily(Univariate):
    """A family of `scipy.stats` with its parameters."""

    def __init__(self, family: Any, shapes: tuple[Any, ...], loc: Any, scale: Any) -> None:
        self.family, self.discrete = family, isinstance(family, stats.rv_discrete)
        self._shape_names = [name.strip() for name in (family.shapes or "").split(",") if name]
        self._values = {"loc": loc, "scale": scale}
        for name, shape in zip(self._shape_names, shapes, strict=True):
            self._values[name] = convert_to_host(convert_to_real_array(shape, name))
        self._batch_shape = broadcast_batch_shapes({name: get_shape(x) for name, x in self._values.items()})
        is_invalid = np.isnan(family.support(*(self._values[name] for name in self._shape_names))[0])
        if is_invalid.any():
            name = format_element_name(repr(self), tuple(np.argwhere(is_invalid)[0]))
            raise ValueError(f"{name} has parameters that SciPy does not allow.")

    @property
    def parameters(self) -> dict[str, Any]:
        return self._values

    def replace_parameters(self, parameters: dict[str, Any], batch_shape: tuple[int, ...]) -> Any:
        return super().replace_parameters({"_values": parameters}, batch_shape)

    def specify_density(self) -> DensitySpecification:
        shapes = [self._values[name] for name in self._shape_names]
        # howfar's own densities are more accurate than SciPy's.
        equivalent = create_equivalent(self.family, shapes, 0.0, 1.0)
        density = (
            equivalent.specify_density() if equivalent else specify_standard_density(self.family, shapes)
        )
        return density.apply_location_scale(self._values["loc"], self._values["scale"])

    def __repr__(self) -> str:
        names = (*self._shape_names, "loc") if self.discrete else (*self._shape_names, "loc", "scale")
        arguments = ", ".join(f"{name}={format_parameter(self._values[name])}" for name in names)
        return f"{type(self.family).__name__.removesuffix('_gen')}({arguments})"


class ScipyVariable(Univariate):
    """One random variable of SciPy's newer interface, such as a `Mixture`."""

    def __init__(self, variable: Any) -> None:
        super().__init__()
        self._variable, self.discrete = variable, scipy_internals.is_discrete_variable(variable)
        if np.ndim(variable.support()[0]):
            raise TypeError(
                f"{variable} is a batch. Pass one at a time, or a frozen distribution with arrays."
            )
        if np.isnan(variable.support()[0]):
            raise ValueError(f"{variable} has parameters that SciPy does not allow.")

    def specify_density(self) -> DensitySpecification:
        variable = self._variable
        low, high = map(float, variable.support())
        components = getattr(variable, "components", ())
        quartiles = [tuple(x.icdf(np.array([0.25, 0.5, 0.75])).tolist()) for x in (variable, *components)]
        if self.discrete:
            first, median, third = quartiles[0]
            return specify_lattice_density(variable.logpmf, low, high, median, third - first)
        return replace(
            specify_continuous_density(variable.logpdf, low, high, *quartiles),
            kinks=tuple(float(x) for each in components for x in (*each.support(), each.median())),
            has_exact_zeros=any(low < each.support()[0] or each.support()[1] < high for each in components),
        )

    def __repr__(self) -> str:
        return " ".join(str(self._variable).split())


@register_formula("wasserstein", ScipyFamily, ScipyFamily)
def _compute_shift_distance(p: ScipyFamily, q: ScipyFamily, order: float) -> Any:
    """Return |Δloc| for two distributions that differ only in `loc`, however heavy their tails."""
    first, second, name = p.parameters, q.parameters, get_family_name(p.family)
    # A family without a name holds data or code that its parameters do not show.
    if not name or name != get_family_name(q.family) or name in (*CIRCULAR_DENSITIES, "vonmises"):
        return NotImplemented
    if p.batch_shape or q.batch_shape or (p.family.a, p.family.b) != (q.family.a, q.family.b):
        return NotImplemented
    return abs(first["loc"] - second["loc"]) if first | {"loc": 0} == second | {"loc": 0} else NotImplemented


# Unlike the log affinity, this is accurate even if the densities underflow where they overlap.
register_fallback(compute_by_quadrature, ScipyFamily, ("hellinger",))
register_fallback(compute_by_quadrature, ScipyVariable, ("hellinger",))
