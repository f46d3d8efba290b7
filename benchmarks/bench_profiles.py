"""Profiles: size, rank error, type I error rate and power, and the time to build one beside whylogs."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

import howfar
from benchmarks.harness import Measurement, compute_max_rate, measure_best_time
from benchmarks.monitor_cases import load_flight_days
from howfar.tables.profiles.quantile_sketch import ESTIMATE
from howfar.tables.profiles.storage import serialize_profile

_SAMPLERS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "prices": lambda rng, size: rng.lognormal(3, 1, size).round(2),
    "counts": lambda rng, size: rng.zipf(1.3, size),
}
# whylogs needs NumPy 1, so it runs in the interpreter that WHYLOGS_PYTHON names. PyArrow needs NumPy 2.
_WHYLOGS_SCRIPT = """
import sys, time, pandas, whylogs
frame = pandas.read_csv(sys.argv[1], parse_dates=sys.argv[2:])
whylogs.log(frame.head(100))
start = time.perf_counter()
whylogs.log(frame).view()
print(time.perf_counter() - start)
"""


def _compute_rank_error(profile, values):
    values = np.sort(values)
    points = np.unique(values[:: len(values) // 50_000])
    estimates = profile.columns[0].sketches["values"].compute_ranks(points)[ESTIMATE, 1::2]
    return np.abs(estimates - values.searchsorted(points, "right")).max() / len(values)


def generate_accuracy_cases():
    rng, errors, bounds, sizes = np.random.default_rng(0), [], [], []
    for sample_values in _SAMPLERS.values():
        # The scale changes through the year, so that the parts have different knots.
        days = [sample_values(rng, 3000) * (1 + day // 100) for day in range(365)]
        values, parts = np.concatenate(days), [howfar.build_profile({"x": day}) for day in days]
        profiles = (
            howfar.build_profile({"x": values}),
            howfar.merge_profiles(*parts),
            functools.reduce(howfar.merge_profiles, parts),
        )
        errors.append([_compute_rank_error(profile, values) for profile in profiles])
        bounds.append([profile.columns[0].sketches["values"].rank_error for profile in profiles])
        sizes += [len(serialize_profile(profile)[1][1]) for profile in profiles]
    titles = {"of 1.1 million rows": 0.001, "of 365 merged at once": 0.002, "of 365 merged one by one": 0.002}
    for label, values in ("rank error", errors), ("stored bound", bounds):
        for (title, limit), value in zip(titles.items(), np.max(values, axis=0), strict=True):
            yield Measurement(f"largest {label} {title}", value, at_most=limit)
    yield Measurement("largest numeric column", max(sizes) / 1000, "KB", at_most=12)


def _create_table(rng, row_count, correlation=0.6):
    columns = {name: sample_values(rng, row_count) for name, sample_values in _SAMPLERS.items()}
    columns["related"] = correlation * columns["normal"] + np.sqrt(1 - correlation**2) * rng.normal(
        size=row_count
    )
    labels = pl.Series(rng.zipf(1.2, row_count) % 3000).cast(pl.String)
    return pl.DataFrame(columns).with_columns(label="item " + labels)


def generate_error_rate_cases():
    rng = np.random.default_rng(0)
    for row_count, part_count, run_count in (
        (300, 1, 200),
        (20_000, 1, 100),
        (20_000, 10, 140),
        (1_000_000, 1, 20),
    ):
        alarms = []
        for run in range(run_count):
            parts = [
                howfar.build_profile(_create_table(rng, row_count // part_count)) for _ in range(part_count)
            ]
            other = _create_table(rng, row_count)
            report = howfar.compare(
                howfar.merge_profiles(*parts), howfar.build_profile(other) if run % 2 else other
            )
            alarms.append(report.different)
        title = f"type I errors at {row_count:,} rows in {part_count} parts, of {run_count} runs"
        yield Measurement(title, 100 * np.mean(alarms), "%", at_most=100 * compute_max_rate(0.05, run_count))
    pairs = (
        (howfar.build_profile(_create_table(rng, 2000)), _create_table(rng, 2000, 0.45)) for _ in range(40)
    )
    found = [bool(howfar.compare(*pair).joint["links"]) for pair in pairs]
    yield Measurement("correlation 0.6 → 0.45 found at 2,000 rows, of 40 runs", 100 * np.mean(found), "%")


def _create_clustered_table(rng, index):
    customers = np.arange(200).repeat(rng.poisson(9, 200) + 1)
    levels, plans = rng.normal(size=200)[customers], rng.choice(list("abcd"), 200)[customers]
    return {"customer_id": 200 * index + customers, "x": rng.normal(levels), "plan": plans}


def _create_serial_table(rng, index):
    x, y = lfilter([1], [1, -0.9], rng.normal(size=(2, 2100)))[:, 100:]
    return {"when": (2000 * index + np.arange(2000)).astype("datetime64[h]"), "x": x, "is_high": y > 1}


def generate_design_cases():
    rng, run_count = np.random.default_rng(0), 200
    for title, create_table in (
        ("200 clusters", _create_clustered_table),
        ("AR(1), 0.9", _create_serial_table),
    ):
        pairs = (
            [howfar.build_profile(create_table(rng, index)) for index in (0, 1)] for _ in range(run_count)
        )
        percentage = 100 * np.mean([howfar.compare(*pair).different for pair in pairs])
        limit = 100 * compute_max_rate(0.05, run_count)
        yield Measurement(f"type I errors with {title}, of {run_count} runs", percentage, "%", at_most=limit)


def generate_speed_cases():
    rng = np.random.default_rng(0)
    tables = {
        "the flights": pl.concat(load_flight_days().values()),
        "1,000,000 x 10 floats": pl.DataFrame(rng.normal(size=(1_000_000, 10))),
    }
    for title, table in tables.items():
        with tempfile.TemporaryDirectory() as directory:
            table.write_csv(path := Path(directory, "table.csv"))
            command = [os.environ.get("WHYLOGS_PYTHON", sys.executable), "-c", _WHYLOGS_SCRIPT, path]
            command += table.select(pl.selectors.datetime()).columns
            output = subprocess.check_output(
                command, env=os.environ | {"WHYLOGS_NO_ANALYTICS": "1"}, text=True
            )
        seconds = measure_best_time(functools.partial(howfar.build_profile, table.to_pandas()))
        peer_seconds = float(output.split()[-1])
        yield Measurement(
            f"profile {title}: {seconds:.2f} s against {peer_seconds:.2f} s of whylogs",
            peer_seconds / seconds,
            "x",
            at_least=10,
        )


def generate_cases():
    yield from generate_accuracy_cases()
    yield from generate_error_rate_cases()
    yield from generate_design_cases()
    yield from generate_speed_cases()
