"""`compare`: opens and types the tables, tests each column, and builds the report."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from howfar.containers.column_names import resolve_column_name
from howfar.containers.fork_safety import make_fork_safe
from howfar.runtime.errors import InvalidParameterError, validate_open_unit_interval
from howfar.runtime.first_run import shorten_first_run
from howfar.tables.accumulators.passes import SampleSet, TableSamples
from howfar.tables.comparison.attribution.options import AttributionOptions
from howfar.tables.comparison.column_models import fit_column_models
from howfar.tables.comparison.design.analysis import DesignAnalysis
from howfar.tables.comparison.design.options import DesignOptions
from howfar.tables.comparison.grouping import GroupKey, GroupSamples
from howfar.tables.comparison.kernel_plan import KERNEL_PLAN
from howfar.tables.comparison.multivariate.row_summary import RowAccumulator
from howfar.tables.comparison.report import Report
from howfar.tables.comparison.report_builders import ComparisonContext, build_gated_report, build_report
from howfar.tables.comparison.thresholds import FailureThresholds
from howfar.tables.profiles.column_summaries import summarize_columns
from howfar.tables.profiles.container import is_profile_file
from howfar.tables.profiles.table_profile import TableProfile
from howfar.tables.sources.credentials import protect_credentials
from howfar.tables.sources.opening import open_table, open_tables
from howfar.tables.sources.options import ReadOptions


@protect_credentials
@make_fork_safe
@shorten_first_run(KERNEL_PLAN)
def compare(
    a: Any,
    b: Any = None,
    columns: Iterable[object] | None = None,
    ignore: Iterable[object] | None = None,
    types: Mapping[object, str] | None = None,
    alpha: float = 0.05,
    rng: Any = 0,
    joint: bool = True,
    *,
    by: object = None,
    fail_above: float | Mapping[str | None, float] | None = None,
    tolerance: float | None = None,
    show_values: bool = False,
    names: Sequence[str] | None = None,
    cluster: object = None,
    time: object = None,
    independent: bool = False,
    weights: object = None,
    target: object = None,
    loss: object = None,
    text_model: Any = None,
    holdout: Any = None,
    **reading: Any,
) -> Report:
    """Test whether two tables differ, and report by how much and where.

    Parameters
    ----------
    a, b : path, URL or frame
        A file (CSV, TSV, Parquet, xlsx, JSON Lines, .npy, SQLite, DuckDB), a directory, glob or list of
        files, a postgresql://, s3:// or https:// URL, or a pandas, Polars, Arrow or Dask frame. A table
        that does not fit in memory is streamed. A profile, or its file, can stand in for either.
    columns : iterable of str, optional
        Compare only these columns, each by its values, even if it is a key or an advancing time.
    ignore : iterable of str, optional
        Exclude these columns.
    types : mapping, optional
        The type of any column: "number", "category", "datetime", "text", "id" or "embedding".
    alpha : float, default 0.05
        The bound on the type I error rate of the whole report.
    rng : int or numpy.random.Generator, default 0
        The seed of the row sample and the classifier. The statistics of columns do not depend on it.
    joint : bool, default True
        Whether to also test whole rows, search for rules and count shared rows.
    by : str, optional
        Instead of `b`: compare the groups of `a` by this column, or by the periods of a date column,
        as in "when:month".
    fail_above : float or mapping, optional
        A Hellinger distance, or a mapping of columns to distances with the overall one under None.
        Each significant difference whose lower confidence bound exceeds it is listed in `failures`.
    tolerance : float, optional
        Numbers within this relative difference are the same value.
    show_values : bool, default False
        Whether to also quote values that could identify a person: keys, email addresses, and rare
        categories and words.
    names : pair of str, optional
        What the report calls the two tables, in place of their file names and of "A" and "B".
    cluster : str, optional
        A column whose equal values mark the rows of one sampling unit, such as a customer.
    time : str, optional
        A column of dates or numbers, in whose order the rows are serially dependent.
    independent : bool, default False
        Whether to treat the rows as independent. Without `cluster`, `time` and `independent`, the
        design is detected.
    weights : str, optional
        A column of sampling or propensity weights. A table without it has equal weights.
    target : str, optional
        A column y of numbers or categories. The report's `attribution` then tests separately whether the
        other columns changed, P(x), and whether their relation to it did, P(y | x).
    loss : str, optional
        A column with a model's loss on each row. The change of its mean is split into those two parts.
        If B has no such values yet, the report gives the expected loss under B's inputs.
    text_model : str, path or callable, optional
        Also compare a sample of each text column by meaning, with this `model` of `embed_text`.
    holdout : path, URL or frame, optional
        Real rows that a generator has not seen, if `b` is its output and `a` its training data. The
        report's `synthetic` then gives fidelity, coverage and memorization, which fails `fail_above`.
    **reading
        Overrides for the detected file format: `encoding`, `separator`, `decimal`, `date_order`,
        `header`, `sheet` and `missing`. `query` is the SELECT statement for a database, or a pair with
        one for each table.

    Returns
    -------
    Report

    Raises
    ------
    ValueError
        If an argument is invalid, a table cannot be parsed, the tables have no column in common, or
        `fail_above` has no column to check.
    TypeError
        If an argument has an unsupported type.
    OSError
        If a file cannot be read.

    Examples
    --------
    >>> import howfar
    >>> a = {"price": [1.5, 2.5, 3.5, 4.5] * 50, "shop": ["north", "south"] * 100}
    >>> b = {"price": [1.5, 2.5, 9.5, 9.5] * 50, "shop": ["north", "south"] * 100}
    >>> report = howfar.compare(a, b, joint=False)
    >>> report.different, [column.name for column in report.columns if column.different]
    (True, ['price'])
    >>> report["price"].change
    '9.5 in 0% → 50% of rows'
    """
    _validate_arguments(b, types, alpha, by, show_values)
    labels = _validate_names(names, by)
    design_options = DesignOptions(cluster, time, independent, weights)
    thresholds = FailureThresholds.from_argument(fail_above)
    seed, read_options = _create_seed(rng), ReadOptions.from_keywords(reading, "compare")
    columns, ignore = _convert_to_list(columns), _convert_to_list(ignore) or []
    value_options: dict[str, Any] = {"tolerance": tolerance, "show_values": show_values}
    if any(isinstance(table, TableProfile) or is_profile_file(table) for table in (a, b, holdout)):
        from howfar.tables.comparison.profile_comparison import compare_profiles, reject_row_options
        from howfar.tables.profiles.building import ColumnSelection

        reject_row_options(
            by=by,
            tolerance=tolerance,
            cluster=cluster,
            time=time,
            weights=weights,
            target=target,
            loss=loss,
            holdout=holdout,
            text_model=text_model,
        )
        selection = ColumnSelection(columns, ignore, types or {})
        report = compare_profiles(
            [a, b], selection, read_options, thresholds, float(alpha), joint, show_values, independent
        )
        return _add_display_options(report, labels, thresholds)
    if holdout is not None and by is not None:
        raise ValueError("holdout= needs two tables, so it cannot be combined with by=.")
    if text_model is not None:
        from howfar.containers.text_embedding import load_text_encoder

        text_model = load_text_encoder(text_model, "text_model")

    samples: SampleSet
    if by is None:
        sources = {"table A": a, "table B": b} | ({} if holdout is None else {"the holdout": holdout})
        tables = open_tables(list(sources.values()), read_options, list(sources))
        for table, label in zip(tables, labels, strict=False):
            table.name = label
        design_options = design_options.resolve_columns(tables[:2])
        attribution = AttributionOptions.from_arguments(target, loss, tables[:2])
        ignore = [*ignore, *attribution.absent_from_b]
        typed, compared = design_options.infer_types(
            tables[:2], columns, ignore, types, loss=attribution.loss, **value_options
        )
        samples = TableSamples(typed.tables)
    else:
        tables = [open_table(a, read_options)]
        column_names = tables[0].column_names
        key = GroupKey.parse_argument(by, column_names)
        included = None if columns is None else [*columns, key.column]
        excluded = [
            name for name in ignore if resolve_column_name(name, column_names, "ignore=") != key.column
        ]
        design_options = design_options.resolve_columns(tables, key.column)
        attribution = AttributionOptions.from_arguments(target, loss, tables)
        typed, compared = design_options.infer_types(
            tables, included, excluded, types, loss=attribution.loss, **value_options
        )
        schemas = {column.name: column for column in compared}
        key_schema, compared = schemas.pop(key.column), list(schemas.values())
        if not compared:
            raise ValueError(f"No column is left to compare beside {key.column!r}, which forms the groups.")
        samples = GroupSamples(typed.tables[0], key_schema, key.period, show_values)
    thresholds = thresholds.resolve_columns(typed.resolve_column_name)
    typed, compared = fit_column_models(typed, compared, samples, text_model, seed)
    analysis = DesignAnalysis(samples, design_options, typed.columns, thresholds, float(alpha), show_values)
    row_accumulators = [RowAccumulator.from_samples(samples, compared)] if joint else []
    comparisons, row_summaries = summarize_columns(
        samples, compared, analysis.compare_summary, row_accumulators
    )
    result, gate = analysis.apply_design(comparisons)
    context = ComparisonContext(
        samples,
        typed,
        replace(read_options, query=None),
        result.comparisons,
        design=result.design,
        ignored=tuple(dict.fromkeys(typed.resolve_column_name(name, "ignore=") for name in ignore)),
        inputs=tuple(str(path.absolute()) for table in tables for path in table.paths),
        thresholds=thresholds,
        alpha=float(alpha),
        seed=seed,
        show_values=show_values,
        row_summary=row_accumulators[0].create_summary(samples, row_summaries[0]) if joint else None,
    )
    report = build_gated_report(context, gate) if gate else build_report(context, result.group_failures)
    report = _add_display_options(report, labels, thresholds)
    if attribution.is_requested:
        from howfar.tables.comparison.attribution.analysis import add_attribution

        report = add_attribution(report, context, attribution)
    if holdout is not None:
        from howfar.tables.comparison.synthetic.holdout import add_synthetic_findings

        typed, _ = design_options.infer_types(tables, columns, ignore, types, **value_options)
        report = add_synthetic_findings(report, typed, thresholds.has_thresholds, seed)
    return report


def _add_display_options(report: Report, labels: tuple[str, ...], thresholds: FailureThresholds) -> Report:
    by_column = {column.name: thresholds.get_column_threshold(column.name) for column in report.columns}
    report = replace(
        report, thresholds={name: float(value) for name, value in by_column.items() if value is not None}
    )
    if not (labels and report.a and report.b):
        return report
    return replace(report, labels=labels, a=report.a | {"name": labels[0]}, b=report.b | {"name": labels[1]})


def _validate_names(names: Any, by: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    if by is not None:
        raise ValueError("names= needs two tables, so it cannot be combined with by=.")
    labels = tuple(names) if isinstance(names, list | tuple) else ()
    is_valid = all(isinstance(label, str) and label.strip() for label in labels)
    if not (is_valid and len(labels) == len(set(labels)) == 2):
        raise InvalidParameterError("names", "two different, non-empty strings", names)
    return labels


def _validate_arguments(b: Any, types: Any, alpha: Any, by: Any, show_values: Any) -> None:
    validate_open_unit_interval(alpha, "alpha")
    if (b is None) == (by is None):
        raise ValueError("compare takes two tables, or one table and by=COLUMN.")
    if not isinstance(by, Hashable):
        raise TypeError(f"by must be one column name; got a {type(by).__name__}. Put the groups in a column.")
    if not isinstance(types, Mapping | None):
        raise TypeError(f"types must map columns to types, as {{'zip': 'category'}} does; got {types!r}.")
    # A string such as "false" from a configuration file is truthy, and would disclose the values.
    if show_values not in (True, False):
        raise InvalidParameterError("show_values", "True or False", show_values)


def _convert_to_list(names: Iterable[object] | None) -> list[object] | None:
    return None if names is None else [names] if isinstance(names, str | int) else list(names)


def _create_seed(rng: Any) -> int:
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise InvalidParameterError("rng", "a non-negative integer or a Generator", rng) from None
