"""The base class of all distribution types."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

Equivalents: TypeAlias = dict[str, Callable[..., "Distribution"]]

SCIPY_EQUIVALENTS: Equivalents = {}
TORCH_EQUIVALENTS: Equivalents = {}


class Distribution(ABC):
    """One distribution, or a batch of distributions of one type."""

    scipy_equivalents: ClassVar[Equivalents] = {}
    """Constructors, by the name of a `scipy.stats` family or class.

    A constructor's parameters have SciPy's names. One that omits `loc` or `scale` is used only where
    that parameter has its default value. It may return None to decline.
    """
    torch_equivalents: ClassVar[Equivalents] = {}
    """Constructors that take a torch distribution, by the name of its class.

    A key such as "Bernoulli(logits)" applies if the object was created from that parameter. A constructor
    must not read the alternative parameters, which torch derives with rounding and caches.
    """

    is_univariate = False
    """Whether it has `specify_density` and the other methods of `Univariate`, so that quadrature applies."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        SCIPY_EQUIVALENTS.update(vars(cls).get("scipy_equivalents", {}))
        TORCH_EQUIVALENTS.update(vars(cls).get("torch_equivalents", {}))

    @property
    @abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch; `()` for a single distribution."""

    @abstractmethod
    def select(self, index: tuple[Any, ...]) -> Self:
        """Return part of the batch. `index` is a NumPy index over the batch axes, and may add axes."""

    def get_member(self, index: tuple[int, ...]) -> Self:
        """Return the distribution at `index` of any shape to which the batch broadcasts."""
        shape = self.batch_shape
        own_index = tuple(i % size for i, size in zip(index[len(index) - len(shape) :], shape, strict=True))
        return self.select(own_index) if shape else self
