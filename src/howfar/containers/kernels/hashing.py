"""The loops of the hash that `containers.hashing` specifies. Each updates `states` in place."""

import numpy as np

from howfar.numerics.elementary import where
from howfar.numerics.lanes import is_any_lane, iterate_lanes
from howfar.runtime.jit import jitable, kernel

NULL_WORD = np.uint64(0xA0761D6478BD642F)

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_NAN_WORD = np.uint64(0x7FF8000000000000)
_ZERO, _HALF_WORD_BITS, _LOW_HALF = np.uint64(0), np.uint64(32), np.uint64(0xFFFFFFFF)
_MAX_INLINE_BYTES = 12


@jitable
def _absorb_word(state: np.uint64, word: np.uint64) -> np.uint64:
    """Return the state after one more word."""
    # Unlike the operators, the ufuncs wrap around without a warning when compilation is disabled.
    state = np.add(state, _INCREMENT) ^ word
    state = np.multiply(state ^ (state >> np.uint64(30)), _FIRST_MULTIPLIER)
    state = np.multiply(state ^ (state >> np.uint64(27)), _SECOND_MULTIPLIER)
    return state ^ (state >> np.uint64(31))


@kernel
def absorb_words(states: np.ndarray, words: np.ndarray) -> None:
    """Absorb one uint64 into each state."""
    for rows in iterate_lanes(len(states)):
        states[rows] = _absorb_word(states[rows], words[rows])


@kernel
def absorb_floats(states: np.ndarray, values: np.ndarray) -> None:
    """Absorb one float64 into each state."""
    for rows in iterate_lanes(len(states)):
        value = values[rows]
        word = where(value == value, np.float64(value + 0.0).view(np.uint64), _NAN_WORD)
        states[rows] = _absorb_word(states[rows], word)


@kernel
def absorb_strings(
    states: np.ndarray, views: np.ndarray, buffer_starts: np.ndarray, words: np.ndarray
) -> None:
    """Absorb one string into each state. The other arguments are the fields of `StringViews`."""
    for rows in iterate_lanes(len(states)):
        low, high = views[rows, 0], views[rows, 1]
        length = np.int64(low & _LOW_HALF)
        is_long = length > _MAX_INLINE_BYTES
        state = _absorb_word(_ZERO, np.uint64(length))
        if is_any_lane(~is_long):
            inline_state = _absorb_word(state, (low >> _HALF_WORD_BITS) | (high << _HALF_WORD_BITS))
            state = where(is_long, state, _absorb_word(inline_state, high >> _HALF_WORD_BITS))
        if is_any_lane(is_long):
            # The other lanes read the first word, which always exists.
            buffer_start = buffer_starts[where(is_long, high & _LOW_HALF, _ZERO)]
            start = where(is_long, buffer_start + np.int64(high >> _HALF_WORD_BITS), 0)
            last = where(is_long, start + length - 8, 0)
            while is_any_lane(start < last):
                is_active = start < last
                state = where(is_active, _absorb_word(state, words[where(is_active, start, 0)]), state)
                start = start + 8 * is_active
            # The last word overlaps the one before it, so that no byte past the string is read.
            state = where(is_long, _absorb_word(state, words[last] >> np.uint64(8 * (start - last))), state)
        states[rows] = _absorb_word(states[rows], state)
