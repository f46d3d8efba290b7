"""The sentences and formatted numbers that the terminal report and the page share, as plain text."""

import pprint
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from howfar.render.design_text import describe_outlying_periods
from howfar.render.findings_text import describe_distant_groups
from howfar.render.messages import format_count, format_name_list, truncate_text

ReportData: TypeAlias = dict[str, Any]
"""The result of `Report.to_dict()`, or one of the dicts nested in it."""

SCALE_CAPTION = (
    "Distance is Hellinger's, from 0 (the same) to 1 (no overlap), with its 95% interval. "
    "A shift of 0.3 sd is about 0.11, and one of 1 sd about 0.34. "
    "Each p is adjusted for the number of tests."
)
GROUP_DISTANCE_CAPTION = "Each is that of the column in which the two groups differ most."
COLUMN_SECTION_TITLES = "Columns that differ, by distance", "Columns with no significant difference"

_MAX_IGNORE_SUGGESTION_COUNT = 20
_MAX_LISTED_LEVEL_COUNT = 10


class OptionSyntax(NamedTuple):
    """How a report refers to options. The command supplies an instance that writes flags."""

    format_ignore: Callable[[Sequence[str], int | None], list[str]]
    """Maps column names and a maximum width to the lines of the option that excludes those columns."""
    threshold_option: str
    complete_outputs: str
    """The outputs that hold what the terminal report omits."""


def _format_ignore_keyword(names: Sequence[str], width: int | None) -> list[str]:
    literal = pprint.pformat(names, width=width - len("ignore="), compact=True) if width else repr(names)
    return f"ignore={literal}".split("\n")


PYTHON_SYNTAX = OptionSyntax(_format_ignore_keyword, "fail_above", "to_html() and to_dict()")


def format_distance(value: float, decimals: int = 2) -> str:
    """Format with `decimals` digits, or as "<0.01" if a positive `value` would round to 0."""
    return f"<{10**-decimals:.{decimals}f}" if 0 < value < 0.5 * 10**-decimals else f"{value:.{decimals}f}"


def format_column_distance(column: ReportData, decimals: int) -> str:
    # The bias correction can truncate the estimate of a significant difference to 0.
    if column["different"] and not column["hellinger"]:
        return f"<{max(column['high'], 10**-decimals):.{decimals}f}"
    return format_distance(column["hellinger"], decimals)


def choose_decimals(columns: Sequence[ReportData]) -> int:
    """Return 2, or 3 if a significant distance or a confidence interval is too small for two decimals."""
    return 2 + any(
        0 < column["high"] - column["low"] < 0.01 or (column["different"] and 0 < column["hellinger"] < 0.01)
        for column in columns
    )


def format_interval(column: ReportData, decimals: int) -> str:
    low, high = column["low"], column["high"]
    return f"{low:.{decimals}f}–{max(high, 10**-decimals) if high else 0:.{decimals}f}"


def partition_columns(columns: Sequence[ReportData]) -> tuple[list[ReportData], list[ReportData]]:
    """Return the significant columns and the others, each in the given order."""
    return [one for one in columns if one["different"]], [one for one in columns if not one["different"]]


def get_informative_change(column: ReportData) -> str:
    """Return the column's `change`, or "" if it would only describe sampling noise."""
    is_noise = not any(column[key] for key in ("different", "low", "new_levels")) and column["values_counted"]
    return "" if is_noise and min(column["missing"]) < 1 else column["change"]


def format_p_value(value: float) -> str:
    return "p < 0.0001" if value < 1e-4 else f"p = {value:.2g}"


def format_percent(proportion: float) -> str:
    """Format with two significant digits, but never round to 0% or 100%."""
    if 0 < min(proportion, 1 - proportion) < 1e-4:
        return "<0.01%" if proportion < 0.5 else ">99.99%"
    return f"{100 * proportion:.{4 if proportion > 0.99 else 2}g}%"


def format_proportion_change(before: float, after: float) -> str:
    return f"{format_percent(before)} → {format_percent(after)}"


def get_labeled_bars(bars: ReportData) -> tuple[list[str], list[list[float]]]:
    """Return the labels and proportions without the "(other)" bar, which would dominate the scale."""
    bar_count = len(bars["labels"]) - (not bars["ordered"] and bars["labels"][1:][-1:] == ["(other)"])
    return bars["labels"][:bar_count], [proportions[:bar_count] for proportions in bars["shares"]]


def describe_unmatched_levels(column: ReportData, max_length: int) -> list[str]:
    """List the most frequent categories that only one table has, in `max_length` characters per table."""
    lines = []
    for title, key in ("new", "new_levels"), ("gone", "lost_levels"):
        if column["display"]["level_kind"] == "category" and (levels := column[key]):
            fitting_count = sum(end <= max_length for end in accumulate(len(level) + 2 for level in levels))
            listed_count = min(max(fitting_count, 1), _MAX_LISTED_LEVEL_COUNT)
            names = [truncate_text(level, max_length) for level in levels[:listed_count]]
            separator = "; " if any("," in name for name in names) else ", "
            lines.append(f"{title}: {separator.join(names)}{' and more' * (len(levels) > len(names))}")
    return lines


def _get_sample_noun(report: ReportData) -> str:
    return "groups" if "groups" in report else "tables"


def _get_joint_result(report: ReportData) -> ReportData | None:
    return report["classifier" if "groups" in report else "joint"]


def has_findings(report: ReportData) -> bool:
    """Return whether the report has a significant difference, a failure, an unmatched column or a copy."""
    return any(
        report[key] for key in ("different", "failures", "findings", "only_in_a", "only_in_b")
    ) or bool(_describe_copy(report))


def format_headline(report: ReportData) -> tuple[str, str, str]:
    """Return the headline in three parts: the conclusion, the p-value, and the details."""
    conclusion, p_value, details = _format_verdict(report)
    details += describe_outlying_periods(report) + describe_distant_groups(report)
    if not (copy := _describe_copy(report)):
        return conclusion, p_value, details
    if report["different"] or _describe_column_mismatch(report):
        return conclusion, p_value, f"{details} Also, {copy[0]}: {copy[1]}."
    verdict = "" if report["failures"] else f" {conclusion}{p_value}{details}"
    return f"{copy[0]}:", "", f" {copy[1]}.{verdict}"


def _describe_copy(report: ReportData) -> tuple[str, str] | None:
    """Return the finding that B copies A, and its extent."""
    synthetic, copy, (a, b) = report["synthetic"], report["copy"], report["labels"]
    if copy and copy["exact"]:
        return f"{b} is largely a copy of {a}", f"{format_percent(copy['fraction'])} of its rows are in {a}"
    if synthetic and synthetic["memorized"]:
        fraction = synthetic["copied_fraction"]
    elif copy:
        fraction = copy["fraction"]
    else:
        return None
    finding = f"{b} is largely a copy of {a}" if fraction >= 0.5 else f"{b} has memorized part of {a}"
    return finding, f"about {format_percent(fraction)} of its rows are copies or near copies of rows of {a}"


def _format_verdict(report: ReportData) -> tuple[str, str, str]:
    columns = report["columns"]
    p_value, tested = f" ({format_p_value(report['p_value'])})", format_count(len(columns), "column")
    mismatch = _describe_column_mismatch(report)
    if report["different"]:
        details = f" {_locate_difference(report, columns)}." + (f" Also, {mismatch}." if mismatch else "")
        noun = f"{report['period']}s" if report.get("period") else _get_sample_noun(report)
        return f"The {noun} are different", p_value, details
    if mismatch:
        details = f" No significant change{p_value} in the {tested} in common."
        return "The columns do not match:", "", f" {mismatch}.{details}"
    is_serial = report["design"]["type"] == "serial"
    if report["failures"]:
        caveat = f" The difference is within the variation between periods{p_value}." * is_serial
        return "A limit is exceeded:", "", f" {report['failures'][0]}.{caveat}"
    if report["findings"]:
        subject = format_count(len(report["findings"]), "change")
        verb = "needs" if len(report["findings"]) == 1 else "need"
        overall = "beyond the variation between periods" if is_serial else "overall"
        return f"{subject} {verb} attention,", "", f" though no difference is significant {overall}{p_value}."
    upper_bound = max(column["high"] for column in columns)
    caveat = f"no column's distance is above {format_distance(upper_bound, choose_decimals(columns))}"
    if upper_bound >= 0.9:
        caveat = "these rows are too few to rule out even a large one"
    joint = " or in whole rows" if _get_joint_result(report) else ""
    return (
        "No difference found",
        p_value,
        f"{' beyond the variation between periods' * is_serial} in {tested}{joint}; {caveat}.",
    )


def _locate_difference(report: ReportData, columns: Sequence[ReportData]) -> str:
    if changed := [column["name"] for column in columns if column["different"]]:
        examples = "most of all " * (len(changed) > 3) + format_name_list(changed[:3])
        return f"in {len(changed):,} of {format_count(len(columns), 'column')}: {examples}"
    if correlations := (_get_joint_result(report) or {}).get("links"):
        return (
            f"in how {format_name_list(correlations[0]['columns'])} go together, though no single column is"
        )
    return "as whole rows, though no single column is"


def _describe_column_mismatch(report: ReportData) -> str:
    unmatched = report["only_in_a"], report["only_in_b"]
    clauses = [
        f"{format_name_list(names, 3)} {'is' if len(names) == 1 else 'are'} only in {table}"
        for table, names in zip(report["labels"], unmatched, strict=True)
        if names
    ]
    return ", and ".join(clauses) + " (renamed?)" * (len(unmatched[0]) == len(unmatched[1]) > 0)


def describe_separating_columns(report: ReportData) -> tuple[str, list[str]]:
    """Return a sentence on the columns that alone separate the samples, and those to suggest ignoring."""
    names = report["separating"]
    verb, pronoun = ("alone separates", "it") if len(names) == 1 else ("each separate", "them")
    sentence = f"{format_name_list(names)} {verb} the {_get_sample_noun(report)}."
    if len(names) > _MAX_IGNORE_SUGGESTION_COUNT or len(names) == sum(
        column["values_counted"] for column in report["columns"]
    ):
        return sentence, []
    return f"{sentence} To compare without {pronoun}, add:", names


def describe_grouping(report: ReportData) -> str:
    key = f"{report['by']} ({report['period']})" if report["period"] else report["by"]
    table = report["table"]
    return f"{table['name']}: {format_count(table['rows'], 'row')} in {len(report['groups'])} groups by {key}"


def describe_joint_test(report: ReportData) -> list[str]:
    """Describe the joint test of two tables, or the classifier test of groups, conclusion first."""
    result, separating = _get_joint_result(report), report["separating"]
    if not result:
        return []
    if result["log_loss"] is None:
        # Between profiles, only correlations are tested.
        change = (
            f"changed for {format_name_list(result['columns'])}" if result["different"] else "show no change"
        )
        return [f"Correlations {change} ({format_p_value(result['p_adjusted'])})."]
    subject = f"Without {format_name_list(separating, 3)}, rows" if separating else "Rows"
    conclusion = "differ" if result["different"] else "show no difference"
    if not result["different"] and any(
        column["different"] and column["name"] not in separating for column in report["columns"]
    ):
        conclusion = "show nothing beyond the single columns"
    distance = f": distance {format_distance(result['hellinger'])}" if "hellinger" in result else ""
    if result["different"] and result.get("hellinger", 1) < 0.005:
        distance = ", though too slightly for the classifier to measure"
    bound = f", at least {format_distance(result['low'])}" if result.get("low", 0) >= 0.005 else ""
    lines = [f"{subject} {conclusion} ({format_p_value(result['p_adjusted'])}){distance}{bound}."]
    if result["different"] and result["columns"]:
        lines.append(f"Columns responsible: {format_name_list(result['columns'])}.")
    losses = f"Log loss {result['log_loss']:.3f}, against {result['baseline_log_loss']:.3f} by guessing"
    return [*lines, f"{losses}, on {_describe_sample_sizes(report, result['rows_used'])}."]


def format_correlation_changes(report: ReportData) -> list[tuple[str, ...]]:
    """Return (correlation in A, correlation in B, description) for each changed correlation."""
    return [
        (*(f"{round(correlation, 2) + 0.0:.2f}" for correlation in change["correlation"]), change["change"])
        for change in (report["joint"]["links"] if report["joint"] else [])
    ]


def _describe_sample_sizes(report: ReportData, sizes: list[int]) -> str:
    total_row_count = sum(sample["rows"] for sample in report.get("groups") or [report["a"], report["b"]])
    counts = " and ".join(f"{size:,}" for size in sizes) if len(sizes) == 2 else f"{sum(sizes):,}"
    return f"{'a sample of' if sum(sizes) < total_row_count else 'all'} {counts} rows"


def describe_shared_rows(report: ReportData) -> list[str]:
    shared = report["shared_rows"]
    if not shared:
        return []
    subject = "In the compared columns they share" if report["ignored"] else "The tables share"
    lines = [_describe_shared_count(shared, report, subject)]
    without_ids = shared["apart_from_ids"]
    if without_ids and without_ids["rows"] != shared["rows"] and not without_ids["by_chance"]:
        lines.append(_describe_shared_count(without_ids, report, "Apart from identifiers they share"))
    if (copy := report["copy"]) and not copy["exact"]:
        a, b = report["labels"]
        lines.append(
            f"But about {format_percent(copy['fraction'])} of {b}'s rows are near copies of rows of {a}."
        )
    if any(counts and counts["rows"][1] and not counts["by_chance"] for counts in (shared, without_ids)):
        lines.append("Between training and test data, that is leakage.")
    return lines


def _describe_shared_count(shared: ReportData, report: ReportData, subject: str) -> str:
    (count_a, count_b), margin = shared["rows"], shared["margin"]
    if not count_b:
        return f"{subject} no rows" + (f", or at most {margin:,}." if margin else ".")
    percent_a = format_percent(count_a / report["a"]["rows"])
    percent_b = format_percent(count_b / report["b"]["rows"])
    a, b = report["labels"]
    clause_a = f"{percent_a} of {a}" if count_a == count_b else f"equal to {count_a:,} of {a}, or {percent_a}"
    error = f" Estimated, to ±{margin:,} rows." if margin else ""
    caveat = " Rows repeat as often within each table, so this may be chance." if shared["by_chance"] else ""
    return f"{subject} {format_count(count_b, 'row')} ({percent_b} of {b}; {clause_a}).{error}{caveat}"
