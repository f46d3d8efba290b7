"""The arguments `target` and `loss` of `compare`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from howfar.containers.column_names import match_column_names, resolve_column_name
from howfar.tables.sources.table import SourceTable


@dataclass(frozen=True)
class AttributionOptions:
    target: str | None = None
    loss: str | None = None
    absent_from_b: tuple[str, ...] = ()
    """Those of the two that B lacks, as it does before its labels arrive."""

    @classmethod
    def from_arguments(cls, target: Any, loss: Any, tables: Sequence[SourceTable]) -> "AttributionOptions":
        """Resolve the names to those that the report uses."""
        if target is None and loss is None:
            return cls()
        indices, resolved = match_column_names([table.column_names for table in tables]), {}
        for parameter, name in ("target", target), ("loss", loss):
            if isinstance(name, bool) or not isinstance(name, Hashable):
                raise TypeError(f"{parameter} must be one column name; got a {type(name).__name__}.")
            if name is not None:
                resolved[parameter] = name = resolve_column_name(name, tuple(indices), f"{parameter}=")
                if indices[name][0] is None:
                    raise ValueError(
                        f"{parameter}={name!r} must be in the first table, but {tables[0].name} lacks it."
                    )
        absent = tuple(name for name in resolved.values() if None in indices[name])
        return cls(resolved.get("target"), resolved.get("loss"), absent)

    @property
    def is_requested(self) -> bool:
        return self.target is not None or self.loss is not None
