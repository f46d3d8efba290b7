"""The size limit on the results of `pairwise` and `nearest`."""

import os

MAX_ELEMENT_COUNT = 2_000_000_000


def _get_physical_memory_bytes() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return float("inf")


_ELEMENT_LIMIT = int(min(MAX_ELEMENT_COUNT, 0.8 * _get_physical_memory_bytes() / 8))


def validate_result_size(element_count: int, description: str, advice: str) -> None:
    """Raise ValueError if `element_count` 8-byte elements exceed the limit."""
    if element_count > _ELEMENT_LIMIT:
        reason = "" if _ELEMENT_LIMIT == MAX_ELEMENT_COUNT else " with this machine's memory"
        raise ValueError(
            f"{description} and take {element_count * 8 / 1e9:,.1f} GB, but the limit{reason} is "
            f"{_ELEMENT_LIMIT * 8 / 1e9:.1f} GB. {advice}"
        )
