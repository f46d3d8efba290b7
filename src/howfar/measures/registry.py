"""The registry of measures between two distributions.

A measure declares its properties once, beside its public function. `pairwise`, `nearest` and the
property tests read them here. Higher packages attach their own implementations to its name.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, TypeVar

from howfar.backends.arrays import Array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import dispatch_formula
from howfar.runtime.errors import InvalidParameterError

Function = TypeVar("Function", bound=Callable[..., Array])
Interface = TypeVar("Interface")


@dataclass(frozen=True, eq=False)
class Measure:
    """The declaration of one measure. The property tests verify each declared property."""

    name: str
    function: Callable[..., Array]
    """The public function, `function(p, q, **options)`."""
    required_by_option: dict[str, bool]
    """Whether each option of `function` lacks a default. `axis` is not an option."""
    input_kind: Literal["probabilities", "samples"]
    """How a bare array is interpreted."""
    symmetric: bool | Callable[..., bool]
    """Whether swapping p and q preserves the value; a function of the options if it depends on them."""
    zero_diagonal: bool = True
    """Whether the value is exactly 0 for p = q."""
    derivation: Callable[..., Array] | None = None
    """`derivation(p, q, **options)` from other formulas, for types that have none under `name`."""
    example_options: tuple[dict[str, Any], ...] = ({},)
    """The options with which the property tests call `function`."""

    def is_symmetric(self, **options: Any) -> bool:
        """Return whether the measure is symmetric with these options."""
        return self.symmetric(**options) if callable(self.symmetric) else self.symmetric

    def evaluate_pair(self, p: Distribution, q: Distribution, **options: Any) -> Array:
        """Return the value in nats, or `NotImplemented` if no formula or derivation applies."""
        value = dispatch_formula(self.name, p, q, **options)
        if value is NotImplemented and self.derivation is not None:
            return self.derivation(p, q, **options)
        return value


class MeasureRegistry:
    """Measures by name, and their implementations by name and interface."""

    def __init__(self) -> None:
        self._measures: dict[str, Measure] = {}
        self._implementations: dict[tuple[str, type], Any] = {}

    def register_measure(self, name: str, **properties: Any) -> Callable[[Function], Function]:
        """Return a decorator that registers a public function. `properties` are fields of `Measure`."""

        def register_function(function: Function) -> Function:
            required_by_option = {
                option: parameter.default is parameter.empty
                for option, parameter in inspect.signature(function).parameters.items()
                if option not in ("p", "q", "axis")
            }
            self._measures[name] = Measure(name, function, required_by_option, **properties)
            return function

        return register_function

    def register_implementation(
        self, name: str, interface: type[Interface], implementation: Interface | Callable[..., Interface]
    ) -> None:
        """Attach an instance of `interface` to a measure, or a function from its options to one."""
        self._implementations[name, interface] = implementation

    def get_measure(self, measure: Any, interface: type | None = None) -> Measure:
        """Return the declaration for a name or a public function, or raise `InvalidParameterError`.

        With `interface`, accept only the measures that have an implementation of it.
        """
        if isinstance(measure, str):
            if measure not in self._measures:
                _import_measure_modules(measure)
            entry = self._measures.get(measure)
        else:
            entry = next((entry for entry in self._measures.values() if entry.function is measure), None)
        if entry is None or (interface is not None and (entry.name, interface) not in self._implementations):
            names = ", ".join(known.name for known in self.list_measures(interface))
            raise InvalidParameterError(
                "measure", f"one of {names}, by name or as the howfar function", measure
            )
        return entry

    def get_implementation(self, name: str, interface: type[Interface], **options: Any) -> Interface | None:
        """Return the implementation of `interface` for a measure with these options, if it has one."""
        registered = self._implementations.get((name, interface))
        return (
            registered if registered is None or isinstance(registered, interface) else registered(**options)
        )

    def list_measures(self, interface: type | None = None) -> list[Measure]:
        """Return all measures, or those with an implementation of `interface`, sorted by name."""
        _import_measure_modules()
        return [
            self._measures[name]
            for name in sorted(self._measures)
            if interface is None or (name, interface) in self._implementations
        ]


def _import_measure_modules(name: str | None = None) -> None:
    """Import the module of one public measure, or of all. Importing it runs its registrations."""
    for public_name, module in import_module("howfar")._MODULE_BY_NAME.items():
        if module.startswith("measures.") and name in (None, public_name):
            import_module(f"howfar.{module}")


MEASURE_REGISTRY = MeasureRegistry()
