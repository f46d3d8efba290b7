"""Detection of codes such as 00123 in delimited text, whose leading zeros an integer parser would drop."""

import numpy as np

from howfar.numerics.lanes import is_any_lane, iterate_lanes
from howfar.runtime.jit import jitable, kernel

_ZERO, _NINE, _SPACE, _NEWLINE, _QUOTE = b'09 \n"'


@jitable
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _NINE)


def has_leading_zero(block: bytes, separator: int) -> bool:
    """Return whether a field may start with 0 and another digit. `block` begins at the start of a line."""
    for text in np.frombuffer(b"\n\n" + block[:3], np.uint8), np.frombuffer(block, np.uint8):
        if _find_leading_zero(text[:-3], text[1:-2], text[2:-1], text[3:], np.uint8(separator)):
            return True
    return False


@kernel
def _find_leading_zero(
    second_previous: np.ndarray,
    previous: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    separator: np.uint8,
) -> bool:
    """The arrays hold four consecutive bytes."""
    is_found = False
    for lanes in iterate_lanes(len(first)):
        byte = previous[lanes]
        # The hour after a date does not start a field.
        is_indented = (byte <= _SPACE) & ~_is_digit(second_previous[lanes])
        is_field_start = (byte == separator) | (byte == _NEWLINE) | (byte == _QUOTE) | is_indented
        is_found |= is_any_lane(is_field_start & (first[lanes] == _ZERO) & _is_digit(second[lanes]))
    return is_found
