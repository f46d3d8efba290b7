"""Reading and type inference, beside readers that do the same job and readers that only read.

The same job is to detect the dialect and the header, and to infer each type from all rows. A bare read is
told the dialect, and either takes its types from the first rows or leaves dates and keys as strings. Its
target only bounds the overhead.
"""

import functools
import gzip
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import Measurement, SpeedComparison
from howfar.tables.schema.typed_tables import infer_schema
from howfar.tables.sources.opening import open_table

DATA_DIRECTORY = Path(__file__).parents[1] / "examples" / "data"
_STREAMING_SCRIPT = """
import sys, time
from howfar.tables.schema.typed_tables import infer_schema
from howfar.tables.sources.opening import open_table
start = time.perf_counter()
[table] = infer_schema([open_table(sys.argv[1])]).tables
assert not table.is_in_memory and table.reduce_chunks(len, int.__add__) == table.row_count
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - start, int(peak) / 1000)
"""


def create_mixed_table(row_count: int, column_count: int, seed: int) -> pl.DataFrame:
    """Of every five columns, three are floats, one is counts, and one has 5 to 625 categories."""
    rng = np.random.default_rng(seed)

    def create_column(index: int) -> np.ndarray | pl.Series:
        if index % 5 == 3:
            return rng.poisson(10 ** (1 + index % 4), row_count)
        if index % 5 == 4:
            levels = pl.Series([f"level {level}" for level in range(5 ** (1 + index % 4))])
            return levels.gather(rng.integers(0, len(levels), row_count))
        return rng.normal(index, 1, row_count).round([2, 6, 15][index % 5])

    return pl.DataFrame({f"c{index}": create_column(index) for index in range(column_count)})


def _read_and_infer(*sources: object) -> object:
    return infer_schema([open_table(source) for source in sources])


def _read_with_duckdb(path: Path) -> pl.DataFrame:
    """Like howfar, it detects the dialect and the header, and infers types from all rows."""
    return duckdb.read_csv(str(path), sample_size=-1, na_values=["", "NA"]).pl()


def _create_comparison(
    name: str, sources: list, bare_reads: dict[str, Callable], target: float = 1
) -> SpeedComparison:
    """`target` is the minimum speedup over the bare reads. DuckDB is the peer for delimited text."""
    references = {reader: lambda read=read: list(map(read, sources)) for reader, read in bare_reads.items()}
    is_delimited = isinstance(sources[0], Path) and sources[0].suffix in (".csv", ".gz")
    return SpeedComparison(
        f"read and type {name}",
        functools.partial(_read_and_infer, *sources),
        {"DuckDB": lambda: list(map(_read_with_duckdb, sources))} if is_delimited else {},
        peer_targets=dict.fromkeys(references, target),
        references=references,
    )


def _measure_streaming(name: str, path: Path) -> Iterator[Measurement]:
    """Time type inference and one typed pass in a subprocess. Linux only."""
    process = subprocess.run(
        [sys.executable, "-c", _STREAMING_SCRIPT, path], capture_output=True, text=True, check=True
    )
    seconds, megabytes = map(float, process.stdout.split())
    yield Measurement(f"stream {name}, two passes", seconds, "s")
    yield Measurement(f"stream {name}, peak memory", megabytes, "MB", at_most=1500)


def generate_cases() -> Iterator[SpeedComparison | Measurement]:
    polars = {"Polars": functools.partial(pl.read_csv, null_values="NA")}
    penguins = [DATA_DIRECTORY / "penguins_2007.csv", DATA_DIRECTORY / "penguins_2009.csv"]
    flights = [DATA_DIRECTORY / "flights_jan.csv.gz", DATA_DIRECTORY / "flights_jul.csv.gz"]
    yield _create_comparison("the penguins", penguins, {"pandas": pd.read_csv}, target=1 / 20)
    yield _create_comparison("the flights", flights, {"pandas": pd.read_csv})
    with tempfile.TemporaryDirectory() as directory:

        def save_frames(suffix: str, write: Callable, frames: list) -> list[Path]:
            paths = [Path(directory, f"{index}.{suffix}") for index in range(len(frames))]
            for frame, path in zip(frames, paths, strict=True):
                write(frame, path)
            return paths

        large = [create_mixed_table(10**6, 20, seed) for seed in (0, 1)]
        medium = [frame[:100_000] for frame in large]
        parquet = save_frames("parquet", pl.DataFrame.write_parquet, large)
        csv = save_frames("csv", pl.DataFrame.write_csv, large)
        yield _create_comparison("two CSVs of 1e6 x 20", csv, polars, target=1 / 1.3)
        yield _create_comparison(
            "two Parquet files of 1e6 x 20", parquet, {"Polars": pl.read_parquet}, target=1 / 2
        )
        frames = [frame.to_pandas() for frame in medium]
        yield _create_comparison(
            "two pandas frames of 1e5 x 20", frames, {"Polars": pl.from_pandas}, target=1 / 2
        )

        paths = save_frames(
            "gz", lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode(), 1)), medium
        )
        yield _create_comparison("two gzipped CSVs of 1e5 x 20", paths, {"pandas": pd.read_csv})
        european = {"separator": ";", "decimal_comma": True}
        paths = save_frames("eu.csv", functools.partial(pl.DataFrame.write_csv, **european), medium)
        read = functools.partial(pd.read_csv, sep=";", decimal=",")
        yield _create_comparison("two CSVs of 1e5 x 20 with decimal commas", paths, {"pandas": read})
        paths = save_frames("jsonl", pl.DataFrame.write_ndjson, medium)
        read = functools.partial(pl.read_ndjson, infer_schema_length=None)
        yield _create_comparison("two JSON Lines files of 1e5 x 20", paths, {"Polars": read}, target=1 / 1.3)
        paths = save_frames(
            "wide.csv", pl.DataFrame.write_csv, [create_mixed_table(5000, 2000, seed) for seed in (0, 1)]
        )
        yield _create_comparison("two CSVs of 5,000 x 2,000", paths, {"pandas": pd.read_csv})

        Path(directory, "parts").mkdir()
        for index in range(8):
            Path(directory, "parts", f"{index}.csv").symlink_to(csv[index % 2])
        yield from _measure_streaming("CSV of 8e6 x 20", Path(directory, "parts"))
        pl.concat(large * 5).write_parquet(parquet[0])
        yield from _measure_streaming("Parquet of 1e7 x 20", parquet[0])
