"""The sentences on synthetic tables and copies that the terminal report and the page share."""

from howfar.render.messages import format_count, format_name_list
from howfar.render.report_text import ReportData, format_distance, format_p_value, format_percent

_MAX_FIDELITY_ROW_COUNT = 10


def describe_synthetic(report: ReportData) -> list[str]:
    """Describe memorization, coverage and fidelity."""
    synthetic, (a, b) = report["synthetic"], report["labels"]
    p_value, (low, high) = format_p_value(synthetic["memorization_p_value"]), synthetic["copied_interval"]
    memorization = f"No memorization found ({p_value})."
    if synthetic["memorized"]:
        memorization = (
            f"Memorization ({p_value}): about {format_percent(synthetic['copied_fraction'])} of {b}'s rows "
            f"({format_percent(low)}–{format_percent(high)}) are copies or near copies of {a}'s."
        )
    columns = synthetic["fidelity"]
    names = [column["name"] for column in columns if column["above_floor"]]
    fidelity = f"{format_name_list(names)} {'is' if len(names) == 1 else 'are'}" if names else "no column is"
    return [
        f"{memorization} {format_percent(synthetic['closer_to_training'])} of {b}'s rows are closer to {a} "
        f"than to the holdout, where {format_percent(synthetic['expected_closer_to_training'])} is expected.",
        f"Coverage: {format_percent(synthetic['coverage'])} of {a}'s rows have a row of {b} nearby, and "
        f"{format_percent(synthetic['holdout_coverage'])} have one of the holdout.",
        f"Fidelity: {fidelity} clearly farther from {a} in {b} than in "
        f"{synthetic['holdout']['name']} ({format_count(synthetic['holdout']['rows'], 'row')}).",
    ]


def format_fidelity_rows(report: ReportData) -> list[tuple[str, str, str]]:
    """Return a header, and (distance of B, distance of the holdout, name) for the most distant columns."""
    columns = report["synthetic"]["fidelity"][:_MAX_FIDELITY_ROW_COUNT]
    rows = [
        (format_distance(one["hellinger"]), format_distance(one["holdout_hellinger"]), one["name"])
        for one in columns
    ]
    a, b = report["labels"]
    return [(b, "holdout", f"distance from {a} in"), *rows]
