"""A 64-bit hash of values and rows that is the same under every version of Polars.

The hash selects row samples and sketches, so any change to this specification changes reports.

Arithmetic is modulo 2**64, and `mix` is the output function of SplitMix64. A sequence of words is hashed by
starting from `state = 0` and taking `state = mix((state + 0x9E3779B97F4A7C15) ^ word)` for each word. A row
is the sequence of its values, with one word for each:

- null: 0xA0761D6478BD642F
- integer, boolean or temporal value: its physical integer, in two's complement
- float: its IEEE 754 binary64 bits, with 0.0 for -0.0 and 0x7FF8000000000000 for every NaN
- string: the hash of its UTF-8 length followed by its bytes as little-endian words, which are padded with
  zeros to a multiple of 8 bytes and to at least 16
- list of floats: its length plus the sum of `hash(i) | 1` times the binary32 bits of element i, with 0.0
  for -0.0 and 0x7FC00000 for every NaN or null

It is not a cryptographic hash, and it does not conceal a value from someone who can guess it.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from howfar.containers.kernels.hashing import NULL_WORD, absorb_floats, absorb_strings, absorb_words
from howfar.containers.string_views import iterate_string_views
from howfar.containers.vectors import iterate_vector_blocks


def hash_rows(columns: Iterable[pl.Series]) -> np.ndarray:
    """Return the uint64 hash of each row of one or more columns. Their order matters; their names do not."""
    columns = list(columns)
    states = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        start = 0
        # Chunk by chunk, NumPy reads Polars' memory without a copy.
        for chunk in column.get_chunks() if column.n_chunks() > 1 else [column]:
            if row_count := len(chunk):
                _absorb_chunk(states[start : start + row_count], chunk)
                start += row_count
    return states


def hash_values(column: pl.Series) -> np.ndarray:
    """Return the uint64 hash of each value, which is that of the row that holds only this value."""
    return hash_rows([column])


def _absorb_chunk(states: np.ndarray, chunk: pl.Series) -> None:
    dtype = chunk.dtype
    null_rows = chunk.is_null().to_numpy() if chunk.has_nulls() else None
    null_states = None if null_rows is None else states[null_rows]
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Null):
        strings = chunk if dtype == pl.String else chunk.cast(pl.String)
        for start, views in iterate_string_views(strings if null_rows is None else strings.fill_null("")):
            absorb_strings(states[start : start + len(views.views)], *views)
    elif dtype == pl.List:
        absorb_words(states, _make_read_only(_compute_list_words(chunk)))
    elif dtype.is_float():
        absorb_floats(states, _make_read_only(chunk.to_numpy().astype(np.float64, copy=False)))
    else:
        integers = chunk.to_physical() if dtype.is_temporal() else chunk
        words = (integers if null_rows is None else integers.fill_null(strategy="zero")).to_numpy()
        absorb_words(states, _make_read_only(words.astype(np.int64, copy=False).view(np.uint64)))
    if null_states is not None:
        absorb_words(null_states, _make_read_only(np.full(len(null_states), NULL_WORD)))
        states[null_rows] = null_states


def _compute_list_words(lists: pl.Series) -> np.ndarray:
    words = np.zeros(len(lists), np.uint64)
    for rows, block in iterate_vector_blocks(lists):
        bits = np.where(np.isnan(block), np.nan, block + 0).astype(np.float32, copy=False).view(np.uint32)
        multipliers = hash_values(pl.Series(np.arange(block.shape[1]))) | np.uint64(1)
        words[rows] = np.einsum("ij,j->i", bits, multipliers) + np.uint64(block.shape[1])
    return words


def _make_read_only(array: np.ndarray) -> np.ndarray:
    # Numba would compile a second version of the kernel for writable arrays.
    array.flags.writeable = False
    return array
