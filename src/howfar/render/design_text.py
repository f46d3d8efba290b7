"""The sentences on the sampling design of a report, as plain text."""

from typing import Any

from howfar.render.messages import format_count, format_name_list

_MAX_HEADLINE_COLUMN_COUNT, _MAX_NAMED_PERIOD_COUNT = 2, 6


def _format_counts(counts: list[float]) -> str:
    if len(counts) > 2:
        return f"{min(counts):,.0f} to {max(counts):,.0f}"
    return " and ".join(f"{count:,.0f}" for count in counts)


def describe_design(report: dict[str, Any]) -> list[str]:
    """Say which design was used and why, and report shared units and effective sample sizes."""
    design = report["design"]
    basis = f"detected: {design['reason']}" if design["detected"] else design["reason"]
    if design["type"] == "clustered":
        counts = _format_counts(design["unit_count"])
        lines = [f"Rows are clustered by {design['column']}, in {counts} units ({basis})."]
        if count := design["shared_unit_count"]:
            leakage = "both tables. Between training and test data, that is leakage."
            where = "several groups." if "groups" in report else leakage
            lines.append(f"{format_count(count, 'unit')} {'is' if count == 1 else 'are'} in {where}")
    elif design["type"] == "serial":
        lines = [
            f"Rows are serially dependent in {design['column']} ({basis}). "
            "A difference must exceed the variation between periods."
        ]
    else:
        lines = [f"Rows are treated as independent ({design['reason']})."]
    if design["weights"]:
        sizes = _format_counts(design["effective_sample_size"])
        lines.append(f"Rows are weighted by {design['weights']}; the effective sample sizes are {sizes}.")
    return lines


def describe_outlying_periods(report: dict[str, Any]) -> str:
    """Return the end of the headline: the periods in which a column is far outside its usual range."""
    entries = report["design"]["outlying_periods"]
    sentences = [
        f" In {report['labels'][entry['sample']]}, {entry['column']} stands out on "
        f"{format_name_list(entry['periods'], _MAX_NAMED_PERIOD_COUNT)} ({entry['change']})."
        for entry in entries[:_MAX_HEADLINE_COLUMN_COUNT]
    ]
    if others := [entry["column"] for entry in entries[_MAX_HEADLINE_COLUMN_COUNT:]]:
        sentences.append(
            f" Some periods also stand out in {format_name_list(list(dict.fromkeys(others)), 3)}."
        )
    return "".join(sentences)


def format_balance(report: dict[str, Any]) -> list[tuple[str, ...]]:
    """Return (mean in A, mean in B, description) for each weighted numeric column, least balanced first."""
    columns = [column for column in report["columns"] if column["standardized_mean_difference"] is not None]
    columns.sort(key=lambda column: -abs(column["standardized_mean_difference"]))
    return [
        (
            *(f"{mean:.4g}" for mean in column["means"]),
            f"{column['name']} ({column['standardized_mean_difference']:+.2f})",
        )
        for column in columns
    ]
