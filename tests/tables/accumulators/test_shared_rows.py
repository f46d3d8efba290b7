from collections import Counter
from functools import reduce

import numpy as np
import polars as pl
import pytest

from howfar.containers.hashing import hash_rows
from howfar.tables.accumulators import shared_rows
from howfar.tables.accumulators.shared_rows import compute_fingerprints, count_shared_rows, merge_fingerprints


def summarize_frame(frame, chunk_size=10**9, key_names=()):
    return reduce(
        merge_fingerprints,
        (compute_fingerprints(part, hash_rows(part), key_names) for part in frame.iter_slices(chunk_size)),
    )


def create_low_cardinality_frame(rng, row_count):
    return pl.DataFrame(
        {
            "n": rng.choice(np.array([None, 0.0, -0.0, *range(1, 20)]), row_count).tolist(),
            "m": rng.integers(6, size=row_count),
            "s": rng.choice(np.array(["a", "b", "", None]), row_count).tolist(),
        },
        schema_overrides={"n": pl.Float64},
        strict=False,
    )


@pytest.mark.parametrize("chunk_size", [7, 1000])
def test_count_shared_rows_matches_counter_reference(chunk_size):
    rng = np.random.default_rng(0)
    a, b = create_low_cardinality_frame(rng, 300), create_low_cardinality_frame(rng, 200)
    in_a, in_b = Counter(a.rows()), Counter(b.rows())
    shared = count_shared_rows(summarize_frame(a, chunk_size), summarize_frame(b, chunk_size))
    assert shared["rows"] == [
        sum(counts[row] for row in in_a.keys() & in_b.keys()) for counts in (in_a, in_b)
    ]
    assert shared["margin"] == 0
    assert shared["by_chance"]


def test_count_shared_rows_distinguishes_swapped_values():
    a = pl.DataFrame({"x": [1, 3, 5], "y": [2, 3, None]})
    b = pl.DataFrame({"x": [2, 4, None], "y": [1, 4, 5]})
    assert count_shared_rows(summarize_frame(a), summarize_frame(b))["rows"] == [0, 0]


def test_count_shared_rows_finds_copies_under_new_keys():
    values = np.random.default_rng(0).normal(size=1000)
    a = pl.DataFrame({"id": range(600), "x": values[:600]})
    b = pl.DataFrame({"id": range(600, 1050), "x": values[550:]})
    shared = count_shared_rows(summarize_frame(a, key_names=["id"]), summarize_frame(b, key_names=["id"]))
    assert shared["rows"] == [0, 0]
    assert shared["apart_from_ids"] == {"rows": [50, 50], "margin": 0, "by_chance": False}


def test_count_shared_rows_has_bounded_memory_and_valid_margin_past_limit(monkeypatch):
    monkeypatch.setattr(shared_rows, "MAX_HASH_COUNT", 1000)
    covered_count = 0
    for seed in range(40):
        table = pl.DataFrame({"x": np.random.default_rng(seed).normal(size=27_000)})
        a, b = table[:20_000], table[17_000:]
        streamed = summarize_frame(a, 900)
        assert sum(len(hashes) for hashes, _ in streamed.hash_counts[0].runs) <= 1500
        shared = count_shared_rows(streamed, summarize_frame(b, 4000))
        assert shared == count_shared_rows(summarize_frame(a), summarize_frame(b))
        assert 0 < shared["margin"] < 700
        covered_count += abs(shared["rows"][1] - 3000) <= shared["margin"]
    assert covered_count >= 36


def test_count_shared_rows_detects_leakage_beside_one_common_row():
    a, b = ({"x": np.r_[np.zeros(300), np.arange(700) + start + 0.5]} for start in (0, 600))
    shared = count_shared_rows(summarize_frame(pl.DataFrame(a)), summarize_frame(pl.DataFrame(b)))
    assert shared["rows"] == [400, 400] and not shared["by_chance"]
