import datetime
import math
import struct

import numpy as np
import polars as pl
import pytest
from scipy import stats

from howfar.containers.hashing import hash_rows, hash_values

MASK = 2**64 - 1


def hash_words(words):
    """The specification in the module's docstring, in Python integers."""
    state = 0
    for word in words:
        state = ((state + 0x9E3779B97F4A7C15) & MASK) ^ word
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & MASK
        state = (state ^ state >> 27) * 0x94D049BB133111EB & MASK
        state ^= state >> 31
    return state


def encode_word(value):
    if value is None:
        return 0xA0761D6478BD642F
    if isinstance(value, float):
        return 0x7FF8000000000000 if math.isnan(value) else int.from_bytes(struct.pack(">d", value + 0.0))
    if isinstance(value, str):
        data = value.encode()
        words = [
            int.from_bytes(data[start : start + 8], "little") for start in range(0, max(len(data), 16), 8)
        ]
        return hash_words([len(data), *words])
    return value & MASK


def compute_expected_hashes(frame):
    return [hash_words(map(encode_word, row)) for row in frame.rows()]


def test_hash_of_zero_is_first_output_of_splitmix64():
    assert hash_values(pl.Series([0])).tolist() == [0xE220A8397B1DCDAF]


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([0, -1, None, 2**63 - 1, -(2**63)]),
        pl.Series([2**64 - 1, None, 3], dtype=pl.UInt64),
        pl.Series([-3, None], dtype=pl.Int8),
        pl.Series([True, None, False]),
        pl.Series([0.0, -0.0, math.nan, -math.nan, None, math.inf, 5e-324]),
        pl.Series([0.1, None], dtype=pl.Float32),
        pl.Series(["", None, "é" * 7, "\0", *("x" * n + "y" for n in range(40))]),
        pl.Series(["b", None, "a" * 20], dtype=pl.Categorical),
        pl.Series([None, None]),
        pl.Series([], dtype=pl.String),
    ],
    ids=lambda column: str(column.dtype),
)
def test_hash_values_follows_specification(column):
    assert hash_values(column).tolist() == compute_expected_hashes(column.to_frame())


def test_hash_values_uses_physical_integer_of_datetime():
    times = pl.Series([datetime.datetime(1970, 1, 1, 0, 0, 1), None], dtype=pl.Datetime("us", "UTC"))
    assert hash_values(times).tolist() == hash_values(pl.Series([10**6, None])).tolist()


def test_hash_rows_does_not_depend_on_memory_layout():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abé "), length)) for length in rng.integers(0, 60, 3000)]
    frame = pl.DataFrame({"text": texts, "x": rng.normal(size=3000), "n": rng.integers(5, size=3000)})
    frame = frame.with_columns(pl.when(pl.col("n") > 0).then(pl.all()).name.keep())
    layouts = [
        frame,
        frame[1001:1500],
        pl.concat([frame[2000:], frame[:0], frame[3:700]], rechunk=False),
        frame[rng.permutation(3000)[:500]],
        frame.with_columns(pl.col("text").str.slice(3, 11)),
        pl.from_arrow(frame.to_arrow()),
    ]
    for layout in layouts:
        assert hash_rows(layout).tolist() == compute_expected_hashes(layout)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.String])
def test_hash_rows_is_uniform_without_collisions_on_a_lattice(dtype):
    indices = np.arange(2**16)
    hashes = hash_rows(pl.DataFrame({"x": indices // 256, "y": indices % 256}).cast(dtype))
    assert len(np.unique(hashes)) == len(indices)
    for shift in (0, 56):
        counts = np.bincount((hashes >> np.uint64(shift)).astype(np.uint8))
        assert stats.chisquare(counts).pvalue > 0.001
