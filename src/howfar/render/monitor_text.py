"""The sentences that the monitor's terminal report and its page share."""

import re

from howfar.render.report_text import ReportData, format_p_value

TABLE_LABEL = "(whole table)"
"""Stands for the column of a finding on the row count or on duplicate rows."""

_NUMBER = re.compile(r"-?[\d.]+")


def format_headline(report: ReportData) -> tuple[str, str]:
    """Return the conclusion on the last batch, and the details."""
    batches = report["batches"]
    last = batches[-1]
    name = format_batch_name(report, last["name"])
    checked_count, alarm_count = (sum(batch[key] for batch in batches) for key in ("checked", "alarm"))
    if not last["checked"]:
        return (
            f"{name} was not checked",
            f": the history is too short, at {_count_batches(len(batches))}.",
        )
    totals = f"{alarm_count:,} of {_count_batches(checked_count, 'checked ')} raised an alarm."
    conclusion = (
        "Alarm on {}" if last["alarm"] else "{} is the new normal" if last["accepted"] else "No alarm on {}"
    )
    return conclusion.format(name), f" ({format_p_value(last['p_value'])}). {totals}"


def format_batch_name(report: ReportData, name: str) -> str:
    """Put the column of `by=` before a name that is only a number, as in "day 31"."""
    return f"{report['by']} {name}" if report["by"] and _NUMBER.fullmatch(name) else name


def _count_batches(count: int, adjective: str = "") -> str:
    return f"{count:,} {adjective}batch{'es' * (count != 1)}"


def describe_batch(batch: ReportData) -> str:
    return f"{format_p_value(batch['p_value'])}{', accepted' * batch['accepted']}"


def describe_finding(finding: ReportData) -> str:
    return f"{finding['change']} (usually {finding['usual']})"


def describe_drift(report: ReportData, drift: ReportData) -> str:
    return f"{drift['change']}, since {format_batch_name(report, drift['since'])}"
