"""A registered measure together with the options of one call."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from howfar.all_pairs.candidate_filters import FilterFactory
from howfar.all_pairs.kernels.factored_measures import FactoredMeasure
from howfar.all_pairs.vector_algorithms import VectorAlgorithms
from howfar.backends.arrays import Array
from howfar.distributions.units import convert_from_nats
from howfar.measures.registry import MEASURE_REGISTRY, Measure
from howfar.runtime.errors import InvalidParameterError


@dataclass(slots=True)
class ConfiguredMeasure:
    """A callable `measure(p, q)` in nats, with the properties that hold for its options."""

    name: str
    function: Callable[..., Array]
    options: dict[str, Any]
    scale: float
    """The factor from nats to the requested base."""
    is_symmetric: bool
    has_zero_diagonal: bool
    takes_samples: bool
    """Whether a bare row is a sample rather than a probability vector."""
    factored_measure: FactoredMeasure | None = None
    create_filter: FilterFactory | None = None

    def __call__(self, p: Any, q: Any) -> Array:
        return self.function(p, q, **self.options)


def configure_measure(measure: Any, options: dict[str, Any]) -> ConfiguredMeasure:
    """Look up a measure by name or public function, validate `options`, and remove `base` from them."""
    if not options and type(measure) in (str, FunctionType):
        return _configure_defaults(measure)
    return _create_configured_measure(measure, options)


@functools.cache
def _configure_defaults(measure: Any) -> ConfiguredMeasure:
    return _create_configured_measure(measure, {})


def _create_configured_measure(measure: Any, options: dict[str, Any]) -> ConfiguredMeasure:
    try:
        entry = MEASURE_REGISTRY.get_measure(measure)
    except InvalidParameterError as error:
        if isinstance(measure, str):
            raise
        raise TypeError(str(error)) from None
    _validate_option_names(entry, options)
    scale = convert_from_nats(1.0, options.pop("base", None))
    algorithms = MEASURE_REGISTRY.get_implementation(entry.name, VectorAlgorithms, **options) or ()
    properties = entry.is_symmetric(**options), entry.zero_diagonal, entry.input_kind == "samples"
    return ConfiguredMeasure(entry.name, entry.function, options, scale, *properties, *algorithms)


def _validate_option_names(entry: Measure, options: dict[str, Any]) -> None:
    for option in options:
        if option == "axis":
            raise TypeError("axis= is not accepted: each row is one distribution. For columns pass p.T.")
        if option not in entry.required_by_option:
            accepted = ", ".join(entry.required_by_option) or "none"
            raise TypeError(f"{entry.name} has no option {option}=. It takes {accepted}.")
    for option, is_required in entry.required_by_option.items():
        if is_required and option not in options:
            raise TypeError(f"{entry.name} requires the option {option}=.")
