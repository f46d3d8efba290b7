"""`howfar compare` as a user runs it: a fresh process, from reading the files to writing the page.

Evidently does the same job in a fresh process too. Since importing it takes seconds, the flights are
also timed inside one process, where neither pays its startup time.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import howfar
from benchmarks.harness import Measurement, SpeedComparison

_DATA_DIRECTORY = Path(__file__).parents[1] / "examples" / "data"
_PENGUINS = _DATA_DIRECTORY / "penguins_2007.csv", _DATA_DIRECTORY / "penguins_2009.csv"
_FLIGHTS = _DATA_DIRECTORY / "flights_jan.csv.gz", _DATA_DIRECTORY / "flights_jul.csv.gz"
_TATE = _DATA_DIRECTORY / "tate_1990s.csv.gz", _DATA_DIRECTORY / "tate_2000s.csv.gz"


def run_evidently(a, b, page):
    os.environ["DO_NOT_TRACK"] = "1"
    import pandas as pd
    from evidently import Report
    from evidently.presets import DataDriftPreset

    Report([DataDriftPreset()]).run(pd.read_csv(b), pd.read_csv(a)).save_html(str(page))


def _time_process(*arguments, repeat_count=1, **environment):
    """Return the minimum wall time of a new Python process with these arguments."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
        times.append(time.perf_counter() - start)
    return min(times)


def _time_full_report(files, directory, repeat_count=2):
    outputs = "--html", directory / "report.html", "--json", directory / "report.json"
    return _time_process("-m", "howfar", "compare", *files, *outputs, repeat_count=repeat_count)


def _time_evidently(files, directory):
    script = "import sys, benchmarks.bench_command as b; b.run_evidently(*sys.argv[1:])"
    return _time_process("-c", script, *files, directory / "evidently.html")


def _time_first_runs(name, files, directory):
    """Time three runs that share an initially empty kernel cache."""
    arguments = "-m", "howfar", "compare", *files, "--html", directory / "report.html"
    seconds = [_time_process(*arguments, NUMBA_CACHE_DIR=str(directory / name)) for _ in range(3)]
    for ordinal, value in zip(("first", "second", "third"), seconds, strict=True):
        yield Measurement(f"{name}, {ordinal} run", value, "s")
    peer_seconds = _time_evidently(files, directory)
    title = f"{name}, first run, beside Evidently's {peer_seconds:.3g} s"
    yield Measurement(title, peer_seconds / seconds[0], "x", at_least=2)


def _compare_with_evidently(name, files, directory, target):
    howfar_seconds = _time_full_report(files, directory)
    peer_seconds = _time_evidently(files, directory)
    yield Measurement(f"{name}, everything on", howfar_seconds, "s")
    yield Measurement(
        f"{name}, beside Evidently's {peer_seconds:.3g} s",
        peer_seconds / howfar_seconds,
        "x",
        at_least=target,
    )


def write_tables(directory, row_count, column_count):
    """Floats, integers and categories, with nulls; two columns of the second table are shifted."""
    for shift in (0, 1):
        rng = np.random.default_rng(shift)
        generators = (
            lambda rng=rng: rng.normal(size=row_count).round(6),
            lambda rng=rng: pl.Series(rng.lognormal(size=row_count).round(2)).scatter(
                range(0, row_count, 50), None
            ),
            lambda rng=rng: rng.normal(50, 10, row_count).round(3),
            lambda rng=rng: rng.poisson(30, row_count),
            lambda rng=rng: "level " + pl.Series(rng.zipf(1.5, row_count) % 200).cast(pl.String),
        )
        table = pl.DataFrame(
            {f"c{index}": generators[index % len(generators)]() for index in range(column_count)}
        )
        table = table.with_columns(pl.col("c0") + 0.25 * shift, pl.col("c3") + shift)
        table.write_csv(path := directory / f"{row_count}x{column_count}-{shift}.csv")
        yield path


def generate_cases():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        yield Measurement(
            "import howfar", _time_process("-c", "import howfar", repeat_count=5), "s", at_most=0.3
        )
        yield Measurement(
            "howfar --help", _time_process("-m", "howfar", "--help", repeat_count=3), "s", at_most=0.3
        )
        yield from _time_first_runs("penguins", _PENGUINS, directory)
        yield from _time_first_runs("flights", _FLIGHTS, directory)
        yield from _time_first_runs("Tate", _TATE, directory)
        yield from _time_first_runs("10,000 x 10", list(write_tables(directory, 10_000, 10)), directory)
        penguins = "-m", "howfar", "compare", *_PENGUINS
        yield Measurement("penguins, later runs", _time_process(*penguins, repeat_count=4), "s", at_most=1.5)

        yield from _compare_with_evidently("flights", _FLIGHTS, directory, target=3)
        yield Measurement(
            "flights, the page", (directory / "report.html").stat().st_size / 1e6, "MB", at_most=1
        )
        yield SpeedComparison(
            "flights, in one process",
            lambda: howfar.compare(*_FLIGHTS).to_html(directory / "report.html"),
            {"Evidently": lambda: run_evidently(*_FLIGHTS, directory / "evidently.html")},
        )

        wide_files = list(write_tables(directory, 5000, 2000))
        yield Measurement(
            "2,000 columns x 5,000 rows, everything on",
            _time_full_report(wide_files, directory),
            "s",
            at_most=20,
        )
        small_files, large_files = (
            list(write_tables(directory, row_count, 20)) for row_count in (100_000, 1_000_000)
        )
        growth = _time_full_report(large_files, directory) / _time_full_report(small_files, directory)
        yield Measurement("1e6 x 20 over 1e5 x 20, everything on", growth, "x", at_most=11)
        yield from _compare_with_evidently("1e6 x 20", large_files, directory, target=30)
