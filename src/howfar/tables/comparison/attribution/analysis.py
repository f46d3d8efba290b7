"""Builds the report's `attribution`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.dependence.covariance_test import compute_covariance_p_value
from howfar.inference.dependence.loss_decomposition import (
    LossDecomposition,
    MeanEstimate,
    estimate_mean_change,
    predict_losses,
)
from howfar.inference.dependence.residuals import Columns, compute_residual_pair
from howfar.inference.estimators.density_ratio import MAX_UNCOVERED_FRACTION
from howfar.inference.models.conditional_mean import Regressors
from howfar.inference.pooling.pooled_samples import pool_samples
from howfar.runtime.threads import limit_blas_threads
from howfar.tables.accumulators.passes import run_accumulators
from howfar.tables.accumulators.sampling import HashHistogram, sample_rows, sort_column_names
from howfar.tables.comparison.attribution.input_rows import MIN_ROW_COUNT, InputRows
from howfar.tables.comparison.attribution.options import AttributionOptions
from howfar.tables.comparison.attribution.relation_rules import find_relation_rules
from howfar.tables.comparison.multivariate.binned_features import PooledRows, extract_features
from howfar.tables.comparison.multivariate.joint_test import (
    encode_rows,
    get_important_columns,
    get_max_sample_size,
)
from howfar.tables.comparison.report import Report
from howfar.tables.comparison.report_builders import ComparisonContext
from howfar.tables.schema.plans import ColumnSchema

_MAX_ROW_COUNT = 20_000
_TARGET_TYPES = ("number", "category", "datetime")
# With more of B outside the rows of A, an expected loss would be mostly extrapolation.
_MAX_EXTRAPOLATED_FRACTION = 0.25
_LOSS_KEYS = ("total", "covariate", "conditional", "expected")
_NO_OVERLAP = "the inputs of the tables hardly overlap"
_TOO_FEW_ROWS = f"it requires at least {MIN_ROW_COUNT} rows with a value in each table"


def add_attribution(report: Report, context: ComparisonContext, options: AttributionOptions) -> Report:
    """Return `report` with `attribution`, and without the correlations that the inputs alone explain."""
    if len(context.samples.names) != 2:
        raise ValueError(
            f"target= and loss= require two tables or groups; got {len(context.samples.names)} groups."
        )
    target, inputs = _find_target(context, options), _find_inputs(context, options)
    sample = _sample_input_rows(context, inputs, target, options.loss)
    covariate, outside = _test_inputs(report, sample)
    with limit_blas_threads():
        conditional = _describe_untested(
            "there is no target" if options.target is None else "B has no labels"
        )
        if target:
            conditional = _test_relation(sample, target, context)
        loss = None if options.loss is None else _decompose_loss(sample, options.loss)
    attribution = {
        "target": options.target,
        "covariate_shift": covariate,
        "conditional_shift": conditional,
        "outside_overlap": outside,
        "rows_used": np.bincount(sample.design.labels).tolist(),
        "loss": loss,
    }
    joint = report.joint
    if joint and conditional["different"] is False:
        outcomes = {options.target, options.loss}
        joint = joint | {"links": [link for link in joint["links"] if outcomes.isdisjoint(link["columns"])]}
    return replace(report, attribution=attribution, joint=joint)


def _find_target(context: ComparisonContext, options: AttributionOptions) -> ColumnSchema | None:
    name = options.target
    if name is None or name in options.absent_from_b:
        return None
    target = next((column for column in context.typed.columns if column.name == name), None)
    if (
        target is None
        or name in context.design.column_names
        or name not in [own.name for own in context.columns]
    ):
        raise ValueError(f"target={name!r} must be a compared column, and not part of the sampling design.")
    if target.type not in _TARGET_TYPES:
        raise ValueError(
            f"target={name!r} must hold numbers or categories, but its type is {target.type}. "
            f"If that is wrong, give types={ {name: 'number'}!r} or types={ {name: 'category'}!r}."
        )
    return target


def _find_inputs(context: ComparisonContext, options: AttributionOptions) -> list[ColumnSchema]:
    """Unlike the joint test, keep a column that separates the tables: without it, the rest is confounded."""
    names = {column.name for column in context.columns if column.values_counted}
    names -= {options.target, options.loss, *context.design.column_names}
    if not names:
        raise ValueError(
            "target= and loss= require an input column that is neither a key nor an advancing time."
        )
    schemas = {schema.name: schema for schema in context.typed.columns}
    return [schemas[name] for name in sort_column_names(names)]


def _sample_input_rows(
    context: ComparisonContext, inputs: Sequence[ColumnSchema], target: ColumnSchema | None, loss: str | None
) -> InputRows:
    names = {name for column in [*inputs, target] if column for name in column.stored_names}
    histogram = HashHistogram.from_samples(
        context.samples, {*names, *context.design.column_names, *filter(None, [loss])}
    )
    [bucket_counts] = run_accumulators(context.samples, [histogram])
    max_row_count = min(get_max_sample_size(inputs), _MAX_ROW_COUNT)
    frames = sample_rows(context.samples, histogram, bucket_counts, max_row_count, context.seed)
    return InputRows(pl.concat(frames), inputs, context.design.create_row_design(frames), context.seed)


def _describe_untested(reason: str) -> dict[str, Any]:
    return {"different": None, "p_value": None, "untested": reason, "where": []}


def _test_inputs(report: Report, sample: InputRows) -> tuple[dict[str, Any], list[float] | None]:
    """Combine the inputs' own tests with a classifier. Also return each table's share outside the overlap."""
    columns = [report[schema.name] for schema in sample.inputs]
    p_value = len(columns) * min(column.p_value or 1.0 for column in columns)
    changed = [
        column.name for column in sorted(columns, key=lambda own: -(own.hellinger or 0)) if column.different
    ]
    outside = None
    if min(sample.count_rows(np.ones(sample.rows.height, bool))) >= MIN_ROW_COUNT:
        p_value, outside = (
            2 * min(p_value, sample.evaluation.pvalue),
            sample.average_by_table(sample.is_outside),
        )
        changed = changed or get_important_columns(sample.evaluation, sample.features)
    is_different = bool(p_value <= report.alpha)
    return {
        "different": is_different,
        "p_value": min(float(p_value), 1.0),
        "columns": changed * is_different,
    }, outside


def _test_relation(sample: InputRows, target: ColumnSchema, context: ComparisonContext) -> dict[str, Any]:
    """Test whether the table is independent of the target given the inputs, where both tables have rows."""
    values = sample.rows.get_column(target.name)
    if values.drop_nulls().n_unique() < 2:
        raise ValueError(f"target={target.name!r} is constant, so it has no relation to the inputs.")
    is_labeled = values.is_not_null().to_numpy()
    if min(counts := sample.count_rows(is_labeled)) < MIN_ROW_COUNT:
        return _describe_untested(_TOO_FEW_ROWS if counts[1] else "B has no labels")
    sample = sample.select_rows(is_labeled)
    is_tested = ~sample.is_outside & sample.is_usable
    if (
        min(sample.average_by_table(sample.is_outside)) > MAX_UNCOVERED_FRACTION
        or min(sample.count_rows(~sample.is_outside)) < MIN_ROW_COUNT // 2
    ):
        return _describe_untested(_NO_OVERLAP)
    if min(sample.count_rows(is_tested)) < MIN_ROW_COUNT // 2:
        return _describe_untested("too few independent rows lie where the inputs overlap")
    tested, rng = sample.select_rows(is_tested), np.random.default_rng(context.seed)
    # The tested rows already follow the weighted distributions.
    design = replace(tested.design, weights=None)
    if design.describe_limitation():
        return _describe_untested("the tables have too few independent units")
    encoded = encode_rows(tested.rows, extract_features(tested.rows, [target])[:1])
    targets = pool_samples({"target": encoded}, 0, tokenize_text=False)
    pair = compute_residual_pair(
        Columns(design.labels[None].astype(np.float64), np.ones(1, bool)),
        Columns(targets.values, targets.is_category),
        Columns(sample.pooled.values[:, is_tested], sample.pooled.is_category),
        rng,
    )
    if not pair.first.main_count:
        return _describe_untested(_NO_OVERLAP)
    p_value, rules = compute_covariance_p_value(pair, design, rng), []
    if p_value <= context.alpha:
        a, b = tested.split_by_table(tested.rows).values()
        rules = find_relation_rules(
            PooledRows(a, b, sample.inputs, context.show_values), pair, design, context.alpha, rng
        )
    return {"different": p_value <= context.alpha, "p_value": p_value, "untested": None, "where": rules}


def _decompose_loss(sample: InputRows, name: str) -> dict[str, Any]:
    """Return `loss`. A number that the rows cannot support is None, and `untested` gives the reason."""
    column = sample.rows.get_column(name)
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise ValueError(f"loss={name!r} must hold numbers; got the type {column.dtype}.")
    losses = column.cast(pl.Float64).to_numpy()
    if np.isinf(losses).any():
        raise ValueError(f"loss={name!r} has infinite values, so its mean cannot be split. Clip them.")
    counts = sample.count_rows(has_loss := ~np.isnan(losses))
    result: dict[str, Any] = {"column": name, "mean": [None, None], "untested": None}
    result |= {key + suffix: None for key in _LOSS_KEYS for suffix in ("", "_interval")}

    def store_estimate(key: str, estimate: MeanEstimate, offset: float = 0.0) -> None:
        result[key], *result[f"{key}_interval"] = (own + offset for own in estimate)

    is_labeled = counts[1] >= MIN_ROW_COUNT
    is_kept = has_loss if is_labeled else has_loss | (sample.design.labels == 1)
    if min(sample.count_rows(is_kept)) < MIN_ROW_COUNT:
        return result | {"untested": _TOO_FEW_ROWS}
    sample, losses = sample.select_rows(is_kept), losses[is_kept]
    design, means = sample.design, sample.average_by_table(np.nan_to_num(losses))
    result["mean"] = [means[0], means[1] if is_labeled else None]
    if is_labeled:
        store_estimate("total", estimate_mean_change(losses, design))
    is_covered = ~(sample.is_outside & (sample.log_ratios > 0))
    uncovered = sample.average_by_table(~is_covered)[1]
    if uncovered > (MAX_UNCOVERED_FRACTION if is_labeled else _MAX_EXTRAPOLATED_FRACTION):
        return result | {"untested": f"{uncovered:.0%} of B lies where A has almost no rows"}
    regressors, rng = (
        Regressors(sample.pooled.values, sample.pooled.is_category),
        np.random.default_rng(sample.seed),
    )
    predictions = predict_losses(regressors, losses, design, sample.is_usable, rng)
    decomposition = LossDecomposition(losses, predictions, sample.log_ratios, is_covered, design)
    if is_labeled:
        for key, estimate in zip(("covariate", "conditional"), decomposition.estimate_parts(), strict=True):
            store_estimate(key, estimate)
    else:
        store_estimate("expected", expected := decomposition.estimate_expected_loss())
        store_estimate("covariate", expected, -means[0])
    return result
