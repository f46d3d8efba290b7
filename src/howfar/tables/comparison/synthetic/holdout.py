"""The report's `synthetic`: B is synthetic, A is its training data, and the holdout is unseen real data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.embeddings.reductions import CenteredPoints, reduce_between, reduce_within
from howfar.render.messages import format_name_list, format_quoted_list
from howfar.render.report_text import format_percent
from howfar.tables.accumulators.passes import TableSamples, run_accumulators
from howfar.tables.accumulators.sampling import HashHistogram, sample_rows
from howfar.tables.column_types.embedding.fitting import fit_embedding_columns
from howfar.tables.comparison.columns import ColumnResult, compare_column
from howfar.tables.comparison.multivariate.binned_features import count_features, extract_features
from howfar.tables.comparison.report import Report
from howfar.tables.comparison.synthetic.memorization import measure_memorization
from howfar.tables.comparison.synthetic.row_points import encode_rows, find_distinct_rows
from howfar.tables.comparison.verdict import compute_verdict
from howfar.tables.profiles.column_summaries import summarize_columns
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables

_MIN_ROW_COUNT = 10
# Per real table.
_MAX_ROW_COUNT, _MAX_VALUE_COUNT = 300_000, 12_000_000
_MAX_QUERY_COUNT, _MIN_QUERY_COUNT, _MAX_PAIR_COUNT = 20_000, 5_000, 4e9
_COVERAGE_ROW_COUNT, _COVERAGE_NEIGHBOR_COUNT = 3000, 5
# Breaks the ties between equal rows, in standard deviations.
_JITTER = 1e-4


def add_synthetic_findings(report: Report, typed: TypedTables, is_gated: bool, seed: int) -> Report:
    """Return `report` with `synthetic`. `typed` holds A, B and the holdout. Memorization fails a gate."""
    training, _, holdout = typed.tables
    if missing := sorted(
        {column.name for column in report.columns} - {column.name for column in typed.columns}
    ):
        raise ValueError(
            f"holdout= needs every compared column, but {holdout.name} lacks {format_quoted_list(missing)}. "
            "Exclude such columns with ignore=."
        )
    for table in typed.tables:
        if table.row_count < _MIN_ROW_COUNT:
            raise ValueError(
                f"holdout= needs {_MIN_ROW_COUNT} rows in each table; {table.name} has {table.row_count}."
            )
    names = {column.name for column in report.columns}
    schemas = [column for column in fit_embedding_columns(typed).columns if column.name in names]
    real = TableSamples([training, holdout])
    results, _ = summarize_columns(real, schemas, lambda one: compare_column(real.names, one).result, ())
    floors = {column.name: column for column in compute_verdict(results, None, report.alpha).columns}
    # Keys and advancing times are generated anew, and would hide a copy.
    columns = [one for one in schemas if floors[one.name].values_counted and one.type != "id"]
    if not columns:
        raise ValueError("holdout= needs a column that is neither a key nor an advancing time.")
    synthetic = {
        "holdout": {"name": holdout.name, "rows": holdout.row_count},
        "fidelity": [_describe_fidelity(column, floors[column.name]) for column in report.columns],
        **_compare_rows(TableSamples(typed.tables), columns, seed),
    }
    synthetic["memorized"] = synthetic["memorization_p_value"] <= report.alpha
    failures, notes, (a, b) = [], [], report.labels
    if synthetic["memorized"] and is_gated:
        copied = format_percent(synthetic["copied_fraction"])
        failures.append(f"{b} has memorized {a}: about {copied} of its rows are copies")
    if changed := [name for name, column in floors.items() if column.different]:
        notes.append(
            f"The holdout differs from {a} in {format_name_list(changed)}. Unless it is a random split of "
            "the same data, it is a loose floor, and memorization is harder to detect."
        )
    return replace(
        report, synthetic=synthetic, failures=(*failures, *report.failures), notes=(*report.notes, *notes)
    )


def _describe_fidelity(column: ColumnResult, floor: ColumnResult) -> dict[str, Any]:
    return {
        "name": column.name,
        "hellinger": column.hellinger,
        "holdout_hellinger": floor.hellinger,
        "above_floor": column.different and (column.low or 0) > (floor.high or 0),
    }


def _compare_rows(samples: TableSamples, columns: Sequence[ColumnSchema], seed: int) -> dict[str, Any]:
    histogram = HashHistogram.from_samples(samples, [name for one in columns for name in one.stored_names])
    [bucket_sizes] = run_accumulators(samples, [histogram])
    max_row_count = min(_MAX_ROW_COUNT, max(_MAX_VALUE_COUNT // count_features(columns), _MIN_QUERY_COUNT))
    training, synthetic, holdout = sample_rows(samples, histogram, bucket_sizes, max_row_count, seed)
    real_count = training.height + holdout.height
    synthetic = synthetic.head(
        min(max(int(_MAX_PAIR_COUNT / real_count), _MIN_QUERY_COUNT), _MAX_QUERY_COUNT)
    )
    rows = pl.concat([training, holdout, synthetic])
    points = encode_rows(rows, extract_features(rows, columns))
    distinct, inverse = find_distinct_rows(rows.head(real_count))
    counts = (np.bincount(part, minlength=len(distinct)) for part in np.split(inverse, [training.height]))
    memorization = measure_memorization(points[real_count:], points[distinct], *counts)
    # A copy is found only if its original is among the sampled rows.
    scale = samples.row_counts[0] / training.height
    training_points, holdout_points, synthetic_points = np.split(points, [training.height, real_count])
    return {
        "copied_fraction": min(round(memorization.copied_fraction * scale, 6), 1.0),
        "copied_interval": [min(bound * scale, 1.0) for bound in memorization.interval],
        "memorization_p_value": memorization.p_value,
        "closer_to_training": memorization.closer_fraction,
        "expected_closer_to_training": training.height / real_count,
        "coverage": _compute_coverage(training_points, synthetic_points, seed),
        "holdout_coverage": _compute_coverage(training_points, holdout_points, seed),
        "rows_used": [training.height, synthetic.height, holdout.height],
    }


def _compute_coverage(real: np.ndarray, other: np.ndarray, seed: int) -> float:
    """Return the fraction of real rows with another row among their 5 nearest, at equal sample sizes."""
    size, rng, k = (
        min(len(real), len(other), _COVERAGE_ROW_COUNT),
        np.random.default_rng(seed),
        _COVERAGE_NEIGHBOR_COUNT,
    )
    jittered = (points[:size] + rng.normal(0, _JITTER, (size, real.shape[1])) for points in (real, other))
    x, y = (CenteredPoints.create(points, np.zeros(real.shape[1]), 1.0, np.float64) for points in jittered)
    balls, *_ = reduce_between(x, y, reduce_within(x, k)[0], np.zeros(size), k)
    return float(np.mean(balls.point_counts > 0))
