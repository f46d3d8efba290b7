"""`compare` without the joint test: against reading alone and Evidently, per frame type, and streamed."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time
from benchmarks.table_cases import create_mixed_table

# The stated limit is for 50 million rows per table, which take 5 GB of disk and some minutes.
_STREAMED_ROW_COUNT = int(os.environ.get("HOWFAR_STREAMED_ROWS", 8_000_000))
_PEAK_MEMORY_SCRIPT = """
import sys, howfar
howfar.compare(*sys.argv[1:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def _create_table_pair(row_count, column_count):
    return create_mixed_table(row_count, column_count, 0), create_mixed_table(
        row_count, column_count, 1, shift=0.05
    )


def _create_column_comparison(a, b, **options):
    return lambda: howfar.compare(a, b, joint=False, **options)


def _run_evidently(a, b):
    os.environ["DO_NOT_TRACK"] = "1"
    from evidently import Report
    from evidently.presets import DataDriftPreset

    return Report([DataDriftPreset()]).run(b, a)


def _run_scipy_tests(a, b):
    """The baseline without howfar: KS and Wasserstein for numbers, chi-square for the rest."""
    for name in a:
        if a[name].dtype.kind in "if":
            stats.ks_2samp(a[name], b[name], method="asymp"), stats.wasserstein_distance(a[name], b[name])
        else:
            stats.chi2_contingency(a[name].value_counts().align(b[name].value_counts(), fill_value=0))


def _generate_frame_cases():
    for row_count in 100, 10_000, 100_000:
        frames = _create_table_pair(row_count, 20)
        pandas_frames = [frame.to_pandas() for frame in frames]
        peers = {"Evidently": lambda pair=pandas_frames: _run_evidently(*pair)}
        loop = (
            {"SciPy per column": lambda pair=pandas_frames: _run_scipy_tests(*pair)}
            if row_count > 100
            else {}
        )
        # The loop is no library's own function: it infers no types, and gives no intervals or descriptions.
        baseline = {"references": loop, "peer_targets": dict.fromkeys(loop, 1)}
        yield SpeedComparison(
            f"pandas, {row_count:,} x 20", _create_column_comparison(*pandas_frames), peers, **baseline
        )
    yield SpeedComparison("Polars, 100,000 x 20", _create_column_comparison(*frames), {}, **baseline)
    arrow_tables = [frame.to_arrow() for frame in frames]
    yield SpeedComparison("Arrow, 100,000 x 20", _create_column_comparison(*arrow_tables), {}, **baseline)

    codes = np.random.default_rng(0).integers(0, 1_000_000, (2, 2_000_000))
    users = [pl.DataFrame({"user": "u" + pl.Series(sample).cast(pl.String)}).to_pandas() for sample in codes]
    yield SpeedComparison(
        "a million categories",
        _create_column_comparison(*users),
        {"SciPy per column": lambda: _run_scipy_tests(*users)},
    )


def _create_groups(group_count):
    groups = np.random.default_rng(0).integers(0, group_count, 100_000)
    return create_mixed_table(100_000, 10, 0).with_columns(group=groups)


def _create_weeks(week_count):
    """The days differ, so a serial design is detected."""
    rng = np.random.default_rng(0)
    days = rng.integers(0, 7 * week_count, 100_000)
    first_monday = 4
    return create_mixed_table(100_000, 10, 0).with_columns(
        pl.col("c0") + rng.normal(0, 0.3, 7 * week_count)[days],
        when=pl.Series(first_monday + days).cast(pl.Date),
    )


_GROUP_CASES = [
    ("groups, joint=False", _create_groups, {"by": "group", "joint": False}),
    ("groups", _create_groups, {"by": "group"}),
    ("weeks with a gate", _create_weeks, {"by": "when:week", "fail_above": 0.2}),
]


def _generate_shape_cases():
    yield Measurement(
        "2,000 columns x 5,000 rows",
        measure_best_time(_create_column_comparison(*_create_table_pair(5000, 2000))),
        "s",
    )
    for name, create_table, options in _GROUP_CASES:
        few, many = (
            measure_best_time(functools.partial(howfar.compare, create_table(count), **options))
            for count in (12, 100)
        )
        yield Measurement(
            f"100,000 x 10, {name}, 100 in {many:.3g} s over 12 in {few:.3g} s", many / few, "x", at_most=10
        )
    small, large = (
        measure_best_time(_create_column_comparison(*_create_table_pair(row_count, 5)))
        for row_count in (1_000_000, 10_000_000)
    )
    yield Measurement("frames of 1e7 x 5 over 1e6 x 5", large / small, "x", at_most=11)


def _generate_csv_cases(directory):
    import pandas as pd

    files = directory / "a.csv", directory / "b.csv"
    for frame, path in zip(_create_table_pair(1_000_000, 20), files, strict=True):
        frame.write_csv(path)
    run_howfar = _create_column_comparison(*files)
    yield SpeedComparison(
        "two CSVs of 1e6 x 20", run_howfar, {"Polars' read": lambda: list(map(pl.read_csv, files))}, 1 / 3
    )
    start = time.perf_counter()
    _run_evidently(*map(pd.read_csv, files))
    peer_seconds = time.perf_counter() - start
    yield Measurement(
        f"the same, beside Evidently's {peer_seconds:.3g} s",
        peer_seconds / measure_best_time(run_howfar),
        "x",
        at_least=20,
    )


def _generate_streaming_cases(directory):
    import pyarrow.parquet as pq

    files = directory / "a.parquet", directory / "b.parquet"
    for sample_index, path in enumerate(files):
        with pq.ParquetWriter(path, create_mixed_table(1, 10, 0).to_arrow().schema) as writer:
            for start in range(0, _STREAMED_ROW_COUNT, 1_000_000):
                writer.write_table(
                    create_mixed_table(1_000_000, 10, start + sample_index, 0.01 * sample_index).to_arrow()
                )
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *files]))
    name = f"two Parquet files of {_STREAMED_ROW_COUNT:,} x 10, everything on"
    yield Measurement(name, time.perf_counter() - start, "s")
    yield Measurement(f"{name}, peak memory", kilobytes * 1024 / 1e9, "GB", at_most=2)


def generate_cases():
    yield from _generate_frame_cases()
    yield from _generate_shape_cases()
    with tempfile.TemporaryDirectory() as name:
        yield from _generate_csv_cases(Path(name))
        yield from _generate_streaming_cases(Path(name))
