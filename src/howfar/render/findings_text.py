"""The sentences on what calls for action: the findings, and the period or group that stands out."""

from statistics import median
from typing import Any

from howfar.render.messages import format_name_list

FINDINGS_TITLE = "Needs attention"

_MAX_UNMATCHED_NAME_COUNT = 50
# A group stands out if its median distance from the others is this many times the typical one.
_MIN_OUTLIER_RATIO = 2
_MAX_NAMED_GROUP_COUNT = 3


def format_findings(report: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the subject and the description of each schema change, and then of each finding."""
    unmatched = [
        (f"only in {label}", f"{format_name_list(names, _MAX_UNMATCHED_NAME_COUNT)} (not compared)")
        for label, names in zip(report["labels"], (report["only_in_a"], report["only_in_b"]), strict=True)
        if names
    ]
    return unmatched + [
        ("whole rows" if finding["column"] is None else finding["column"], finding["change"])
        for finding in report["findings"]
    ]


def describe_distant_groups(report: dict[str, Any]) -> str:
    """Return the end of the headline: the groups that stand out, or else the two most distant ones."""
    if "groups" not in report or not report["different"]:
        return ""
    names, distances = [group["name"] for group in report["groups"]], report["distances"]
    medians = [median(row[:index] + row[index + 1 :]) for index, row in enumerate(distances)]
    threshold = max(_MIN_OUTLIER_RATIO * median(medians), max(medians) / _MIN_OUTLIER_RATIO)
    indices = sorted(range(len(names)), key=lambda index: -medians[index])
    # A name such as "7" says nothing without its column, whereas that of a period does.
    prefix = "" if report["period"] else f"{report['by']} "
    if outliers := [index for index in indices if medians[index] > threshold]:
        subject = format_name_list([names[index] for index in outliers], _MAX_NAMED_GROUP_COUNT)
        columns = [
            column["name"]
            for column in report["columns"]
            if column["different"] and outliers[0] in (column["pair"] or ())
        ]
        verb = "stands" if len(outliers) == 1 else "stand"
        cause = f", most of all in {format_name_list(columns[:1])}" if columns else ""
        return f" {prefix}{subject} {verb} out from the others{cause}."
    distance, first, second = max(
        (distance, i, j) for i, row in enumerate(distances) for j, distance in enumerate(row) if i < j
    )
    pair = format_name_list([names[first], names[second]])
    return f" The most distant are {prefix}{pair}." if distance else ""
