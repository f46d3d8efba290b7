import hashlib
import uuid

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.accumulators import factory
from howfar.tables.accumulators.keys import KeyAccumulator
from tests.tables.column_cases import (
    assert_column_fails,
    assert_no_difference,
    compare_many_columns,
    compare_single_column,
    run_gate,
)


def format_keys(template, start, stop):
    return [template.format(number) for number in range(start, stop)]


def generate_digests(start, stop):
    return [hashlib.md5(str(number).encode()).hexdigest() for number in range(start, stop)]


def generate_uuids(start, stop):
    return [str(uuid.UUID(digest)) for digest in generate_digests(start, stop)]


def generate_order_lines(start, stop):
    return np.arange(start, stop).repeat(np.random.default_rng(start).geometric(0.4, stop - start))


BROKEN_KEYS = {
    "all null": (np.arange(500), [None] * 500, "missing 0% → 100%"),
    "half null": (np.arange(200), [*range(200, 300), *[None] * 100], "missing 0% → 50%"),
    "constant": (format_keys("u{}", 0, 20_000), ["abc"] * 500, ""),
    "default in a third": (np.arange(600), [*range(600, 1000), *[0] * 200], "duplicate"),
    "loaded twice": (np.arange(500), np.tile(np.arange(500, 1000), 2), "duplicate keys in 0% → 100%"),
    "same batch twice": (np.arange(500), np.tile(np.arange(500), 2), "duplicate keys in 0% → 100%"),
    "strings twice": (generate_uuids(0, 300), generate_uuids(300, 600) * 2, "1 → 2 rows per key"),
    "a fifth twice": (np.arange(500), [*range(500, 1000), *range(500, 600)], "duplicate"),
    "lines twice": (np.arange(300).repeat(3), np.arange(300, 600).repeat(6), "3 → 6 rows per key"),
    "many lines twice": (np.arange(60).repeat(20), np.arange(60, 120).repeat(40), "20 → 40 rows per key"),
    "random lines twice": (generate_order_lines(0, 400), np.tile(generate_order_lines(400, 800), 2), "dupl"),
    "separator": (format_keys("u{}", 0, 500), format_keys("u-{}", 500, 1000), "format"),
    "letter case": (format_keys("inv-{}", 0, 500), format_keys("INV-{}", 500, 1000), "format"),
    "dashes removed": (generate_uuids(0, 300), generate_digests(300, 600), "format"),
    "truncated": (generate_digests(0, 300), [key[:12] for key in generate_digests(300, 600)], "format"),
    "padding lost": (format_keys("u{:06}", 0, 500), format_keys("u{}", 500, 1000), "format"),
}
HEALTHY_KEYS = {
    "integers": (np.arange(500), np.arange(500, 1000)),
    "counter gains a digit": (format_keys("u{}", 100, 1000), format_keys("u{}", 1000, 1900)),
    "counter outgrows padding": (format_keys("u{:03}", 0, 1000), format_keys("u{:03}", 1000, 2000)),
    "date in prefix": (format_keys("2024-jan-{}", 0, 500), format_keys("2024-feb-{}", 0, 400)),
    "hexadecimal counter": (format_keys("{:04x}", 0x9000, 0x9800), format_keys("{:04x}", 0xA000, 0xA800)),
    "uuids": (generate_uuids(0, 2000), generate_uuids(2000, 2100)),
    "three lines": (np.arange(300).repeat(3), np.arange(300, 600).repeat(3)),
    "three lines, smaller batch": (np.arange(900).repeat(3), np.arange(900, 1000).repeat(3)),
    "random lines": (generate_order_lines(0, 1000), generate_order_lines(1000, 1300)),
    "order cut by the batch": (np.arange(600).repeat(3)[:1000], np.arange(600).repeat(3)[1000:]),
    "subsample": (
        generate_order_lines(0, 2000),
        np.random.default_rng(0).permutation(generate_order_lines(0, 2000))[:700],
    ),
}


@pytest.mark.parametrize("case", BROKEN_KEYS)
def test_gate_fails_broken_key_and_names_the_cause(case):
    a, b, expected = BROKEN_KEYS[case]
    report = run_gate("user_id", a, b)
    assert_column_fails(report, "user_id")
    assert expected in report["user_id"].change
    assert report.separating == () and "--ignore" not in str(report)


@pytest.mark.parametrize("case", HEALTHY_KEYS)
def test_gate_passes_consecutive_batches_of_healthy_key(case):
    report = run_gate("order_id", *HEALTHY_KEYS[case], joint=True)
    assert_no_difference(report)
    column = report["order_id"]
    assert (column.type, column.counted, column.values_counted) == ("id", True, False)


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("price_index", np.arange(0, 10**6, 2000), np.arange(5 * 10**6, 9 * 10**6, 8000)),
        ("price", np.arange(100, 200), np.arange(1000, 1100)),
        ("position", format_keys("40.{0},40.2{0}", 0, 500), format_keys("10.{0},10.2{0}", 0, 500)),
    ],
)
def test_gate_fails_shift_of_distinct_values_that_are_not_keys(name, a, b):
    assert_column_fails(run_gate(name, a, b), name)


@pytest.mark.parametrize("template", ["INV-{}", "{}"])
def test_compare_counts_values_of_requested_key_without_quoting_them(template):
    a, b = format_keys(template, 7700, 7900), format_keys(template, 7900, 8100)
    column = compare_single_column(a, b, columns=["x"], types={"x": "id"})
    assert column.values_counted and column.different and column.hellinger > 0.95
    assert not any(number in f"{column.change}{column.bars['labels']}" for number in ("77", "78", "79", "80"))
    shown = compare_single_column(a, b, columns=["x"], types={"x": "id"}, show_values=True)
    assert shown.change.startswith("number: median 7800")


@pytest.mark.parametrize("sizes", [(60, 60), (2000, 50), (600, 400)])
@pytest.mark.parametrize("distribution", ["few duplicates", "order lines", "zipf"])
def test_random_split_of_repeating_keys_keeps_type_one_error_rate(distribution, sizes):
    rng = np.random.default_rng(0)
    shape = (60, sum(sizes))
    keys = {
        "few duplicates": rng.integers(0, 10 * shape[1], shape),
        "order lines": rng.permuted(np.broadcast_to(np.arange(shape[1]) // 3, shape), axis=1),
        "zipf": rng.zipf(1.3, shape),
    }[distribution]
    types = dict.fromkeys(map(str, range(len(keys))), "id")
    columns = compare_many_columns(keys[:, : sizes[0]], keys[:, sizes[0] :], types=types)
    assert sum(column.p_value <= 0.05 for column in columns) <= 5


def test_gate_names_group_with_duplicate_keys():
    keys = np.arange(2000)
    keys[1200:1600] = np.tile(np.arange(1200, 1400), 2)
    table = {"user_id": keys, "batch": np.repeat(list("abcde"), 400), "size": ["S", "M"] * 1000}
    report = howfar.compare(table, by="batch", fail_above=0.2, joint=False)
    assert "duplicate keys" in report["user_id"].change
    assert len(report.failures) == 1 and "group d" in report.failures[0]


@pytest.mark.parametrize("max_hash_count", [50, 1000])
def test_key_accumulator_does_not_depend_on_chunk_boundaries(max_hash_count):
    keys = pl.Series(np.random.default_rng(0).integers(0, 400, 1000)).cast(pl.String)
    accumulator = KeyAccumulator(max_hash_count, 20)
    expected, merged = accumulator.summarize_values(keys), accumulator.summarize_values(keys[:0])
    for start in range(0, 1000, 130):
        merged = accumulator.merge_summaries(merged, accumulator.summarize_values(keys.slice(start, 130)))
    assert [list(part) for part in merged[:3]] == [list(part) for part in expected[:3]]
    assert merged.is_complete == expected.is_complete == (max_hash_count == 1000)
    assert merged.counts[:20].tolist() == [(keys == key).sum() for key in merged.examples]


@pytest.mark.parametrize(
    ("b", "is_different"),
    [
        (np.arange(30_000, 50_000), False),
        (np.tile(np.arange(30_000, 45_000), 2), True),
        (np.append(np.arange(30_000, 50_000), [7] * 10_000), True),
    ],
)
def test_sketch_of_large_key_finds_duplicates_and_heavy_hitters(b, is_different, monkeypatch):
    monkeypatch.setattr(factory, "MAX_EXACT_ROW_COUNT", 0)
    monkeypatch.setattr(factory, "_TOTAL_BUCKET_COUNT", 0)
    monkeypatch.setattr(factory, "_MIN_BUCKET_COUNT", 1024)
    column = compare_single_column(np.arange(30_000), b, types={"x": "id"})
    assert (column.different, column.low > 0.2) == (is_different, is_different)
