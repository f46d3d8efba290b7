"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import an optional `module`, or raise an error that names the `extra` that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{needed_by} requires {module.partition('.')[0]}, which is not installed. "
            f'Install it with: pip install ".[{extra}]" (in a clone of howfar).',
            name=error.name,
        ) from None
