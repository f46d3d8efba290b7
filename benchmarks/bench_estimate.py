"""The speed of `estimate` and `classifier_test`, beside cross-validated boosting in scikit-learn."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time

DATA_DIRECTORY = Path(__file__).parents[1] / "examples" / "data"


def _draw_trunk_samples(row_count, column_count):
    return np.split(howfar.datasets.trunk(row_count, column_count, seed=0)[0], 2)


def _cross_validate_boosting(*samples):
    rows = pd.concat(samples) if isinstance(samples[0], pd.DataFrame) else np.vstack(samples)
    labels = np.repeat(range(len(samples)), [len(sample) for sample in samples])
    return cross_val_predict(HistGradientBoostingClassifier(), rows, labels, cv=3, method="predict_proba")


def _create_comparison(name, call, samples, arrays=None):
    peer = {"scikit-learn's boosting": partial(_cross_validate_boosting, *(arrays or samples))}
    return SpeedComparison(f"{call.__name__}, {name}", partial(call, *samples, rng=0), peer)


def _measure_scaling():
    seconds = {}
    for row_count in (10_000, 100_000, 1_000_000):
        call = partial(howfar.estimate, *_draw_trunk_samples(row_count, 20), rng=0)
        seconds[row_count] = measure_best_time(call)
        yield Measurement(
            f"estimate, {row_count:,} x 20", seconds[row_count], "s", at_most=2 * row_count / 10_000
        )
    yield Measurement(
        "estimate, time for 1,000,000 rows over 100,000", seconds[10**6] / seconds[10**5], at_most=12
    )
    tracemalloc.start()
    call()
    yield Measurement(
        "estimate, peak memory at 1,000,000 x 20", tracemalloc.get_traced_memory()[1] / 1e6, "MB"
    )
    tracemalloc.stop()


def _load_flights():
    columns = ["dep_delay", "arr_delay", "carrier", "origin", "dest", "air_time", "distance", "hour"]
    months = [
        pd.read_csv(DATA_DIRECTORY / f"flights_{month}.csv.gz", usecols=columns) for month in ("jan", "jul")
    ]
    pooled = pd.concat(months).astype(dict.fromkeys(["carrier", "origin", "dest"], "category"))
    return pooled[: len(months[0])], pooled[len(months[0]) :]


def generate_cases():
    yield from _measure_scaling()
    arrays = _draw_trunk_samples(10_000, 20)
    containers = {
        "float64": np.asarray,
        "float32": np.float32,
        "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        "lists": np.ndarray.tolist,
        "pandas": pd.DataFrame,
        "Polars": pl.DataFrame,
        "torch": torch.from_numpy,
        "heavy ties": np.round,
    }
    for name, container in containers.items():
        yield _create_comparison(
            f"10,000 x 20, {name}", howfar.estimate, [container(sample) for sample in arrays], arrays
        )
    yield _create_comparison("100 x 2", howfar.estimate, _draw_trunk_samples(100, 2))
    yield _create_comparison("400 x 1,000", howfar.estimate, _draw_trunk_samples(400, 1000))
    yield _create_comparison("flights, with categories", howfar.estimate, _load_flights())
    yield _create_comparison("10,000 x 20", howfar.classifier_test, arrays)
    yield _create_comparison(
        "10,000 x 20, no difference", howfar.classifier_test, np.split(_draw_trunk_samples(20_000, 20)[0], 2)
    )
    yield _create_comparison(
        "10 samples of 500 x 20", howfar.classifier_test, np.split(np.vstack(arrays)[::2], 10)
    )
