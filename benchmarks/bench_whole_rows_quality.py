"""Type I error, power and attribution of `compare` with the joint test."""

import math
from pathlib import Path

import numpy as np
import polars as pl

import howfar
from benchmarks.harness import Measurement
from tests.tables.row_cases import (
    generate_correlated_table,
    generate_dependent_table,
    generate_noise_table,
    generate_segment_table,
    split_randomly,
)

_DATA_DIRECTORY = Path(__file__).parents[1] / "examples" / "data"


def _simulate_reports(generate, run_count):
    return [howfar.compare(*generate(np.random.default_rng(seed)), rng=seed) for seed in range(run_count)]


def _create_rate_measurement(name, outcomes, **bounds):
    return Measurement(f"{name} ({len(outcomes)} runs)", 100 * np.mean(outcomes), "%", **bounds)


def _measure_type_i_error():
    flights = pl.read_csv(_DATA_DIRECTORY / "flights_jan.csv.gz", null_values="NA")
    penguins = pl.read_csv(_DATA_DIRECTORY / "penguins_2007.csv", null_values="NA")
    splits = {
        "penguins, 30 against 30": (penguins, 30, 30, 200),
        "penguins four times over, 220 against 220": (pl.concat([penguins] * 4), 220, 220, 100),
        "flights, 2,000 against 50": (flights, 2000, 50, 60),
        "flights, 1,000 against 1,000": (flights, 1000, 1000, 60),
    }
    for name, (*split, run_count) in splits.items():
        reports = _simulate_reports(lambda rng, split=split: split_randomly(rng, *split), run_count)
        max_rate = round(5 + 200 * math.sqrt(0.05 * 0.95 / run_count), 1)
        yield _create_rate_measurement(
            f"type I error rate, {name}", [report.different for report in reports], at_most=max_rate
        )
        yield _create_rate_measurement(
            "  whole rows alone", [r.joint["p_value"] <= 0.05 for r in reports], at_most=max_rate
        )
        yield _create_rate_measurement(
            "  with a rule", [bool(report.where) for report in reports], at_most=max_rate
        )


def _generate_category_pairs(rng, offset):
    x = rng.integers(4, size=1000)
    y = np.where(rng.random(1000) < 0.25, (x + offset) % 4, rng.integers(4, size=1000))
    return generate_noise_table(rng, 1000, 18).with_columns(
        x=np.array(list("abcd"))[x], y=np.array(list("abcd"))[y]
    )


def _generate_u_shaped_table(rng, sign):
    """y depends on |x| only, so they are uncorrelated."""
    table = generate_correlated_table(rng, 1000, 0, 18)
    magnitude = sign * (table["x"].abs().rank() / 1000 - 0.5)
    return table.with_columns(y=pl.col("y") + magnitude)


def _measure_power():
    changes = {
        "correlation 0 to 0.3": lambda rng, sample_index: generate_correlated_table(
            rng, 1000, 0.3 * sample_index, 18
        ),
        "correlation 0.95 to 0.9": lambda rng, sample_index: generate_correlated_table(
            rng, 1000, 0.95 - 0.05 * sample_index, 18
        ),
        "means of three categories reversed": lambda rng, sample_index: generate_dependent_table(
            rng, 1000, [0, 0.2, 0.4][:: 1 - 2 * sample_index], 18
        ).rename({"plan": "x", "spend": "y"}),
        "two categories paired otherwise": _generate_category_pairs,
        "a U turned over": lambda rng, sample_index: _generate_u_shaped_table(rng, 1 - 2 * sample_index),
    }
    for name, generate in changes.items():
        reports = _simulate_reports(lambda rng, generate=generate: (generate(rng, 0), generate(rng, 1)), 20)
        yield _create_rate_measurement(
            f"found, {name}, 1,000 rows x 20", [r.joint["different"] for r in reports], at_least=85
        )
        yield _create_rate_measurement(
            "  just its columns named", [set(r.joint["columns"]) == {"x", "y"} for r in reports], at_least=80
        )


def _measure_rule_accuracy():
    reports = _simulate_reports(
        lambda rng: [generate_segment_table(rng, 20_000, proportion, 8) for proportion in (0.02, 0.08)], 20
    )
    rules = [report.where[0] for report in reports]
    yield _create_rate_measurement(
        "planted segment is the first rule", [set(r.columns) == {"age", "region"} for r in rules], at_least=95
    )
    error = np.abs(np.array([rule.share for rule in rules]) - [0.02, 0.08]).mean()
    yield Measurement("  mean error of its shares", 100 * error, "points", at_most=0.5)


def _simulate_group_thresholds(group_size, shift_last, run_count):
    """Return the failures of 52 groups under `fail_above=0.2`, where the last group's x is shifted."""
    group = np.arange(52).repeat(group_size)
    tables = (
        generate_correlated_table(np.random.default_rng(seed), len(group), 0.5, 3)
        for seed in range(run_count)
    )
    tables = (table.with_columns(pl.col("x") + shift_last * (group == 51), week=group) for table in tables)
    return [howfar.compare(table, by="week", fail_above=0.2).failures for table in tables]


def _measure_group_thresholds():
    # With a correlation of 0.5, shifting x by 0.495 gives whole rows a Hellinger distance of 0.2.
    for name, shift in ("52 equal groups", 0), ("one of 52 groups at distance 0.2", 0.495):
        failures = _simulate_group_thresholds(100, shift, 40)
        yield _create_rate_measurement(f"failed at 0.2, {name}", list(map(bool, failures)), at_most=5)
    failures = _simulate_group_thresholds(100, 2, 20)
    named = [bool(run) and all("in group 51 " in failure for failure in run) for run in failures]
    yield _create_rate_measurement("only the group shifted by 2 sd is named", named, at_least=95)


def generate_cases():
    yield from _measure_group_thresholds()
    yield from _measure_type_i_error()
    yield from _measure_power()
    yield from _measure_rule_accuracy()
