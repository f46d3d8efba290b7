"""Descriptions of what is unusual in a batch, in each column's own units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from howfar.render.messages import format_name_list
from howfar.tables.column_types.formatters import (
    DatetimeFormatter,
    DurationFormatter,
    NumberFormatter,
    join_with_arrow,
    truncate_label,
)
from howfar.tables.monitoring.baseline import Judgement
from howfar.tables.monitoring.metric_keys import MetricKey
from howfar.tables.monitoring.metrics import EXCEPT_MODE, MINUTES_PER_DAY, QUANTILES
from howfar.tables.monitoring.novelty import NovelLabels, Novelties
from howfar.tables.profiles.features import TIME_OF_DAY
from howfar.tables.profiles.table_profile import DUPLICATES, FORMAT, UNPARSABLE

Schema = Mapping[str, Sequence[str | None]]
"""As `BatchMetrics.schema`."""

_TITLES = {
    "mode": "rows at the most frequent value",
    "at minimum": "rows at the minimum",
    "at maximum": "rows at the maximum",
    "mean": "mean time of day (UTC)",
    "start": "earliest time of day (UTC)",
    "spread": "width of the central 90%",
    "novelty": "unusual values",
}
_TYPES = {
    "rows": "row_count",
    "missing": "missing",
    UNPARSABLE: "format",
    DUPLICATES: "duplicates",
    **dict.fromkeys(("minimum", "maximum", "at minimum", "at maximum"), "range"),
}
_PREFERRED_STATISTICS = ("median", "novelty")
_LOGARITHMS = ("rows", "spread")
_MAX_TIME_MICROSECONDS = 9e18


@dataclass(frozen=True)
class Finding:
    """One reason for an alarm.

    Attributes
    ----------
    column : str or None
        None for the row count and for duplicate rows.
    type : str
        "distribution", "missing", "new_category", "lost_category", "range", "format", "duplicates",
        "row_count" or "schema".
    change : str
        From the expected value to this batch's.
    usual : str
        The range in the baseline.
    p_value : float
        Adjusted for all checks of the batch.
    """

    column: str | None
    type: str
    change: str
    usual: str
    p_value: float
    metric: str | None = None
    """The key of the metric, for the timeline."""


class MetricDisplay:
    """The title and the units of one metric."""

    def __init__(self, key: MetricKey, schema: Schema) -> None:
        self._key = key
        self._is_value = key.statistic in QUANTILES or key.statistic in ("minimum", "maximum")
        self.is_proportion = not (
            self._is_value or key.statistic in _LOGARITHMS or key.feature == TIME_OF_DAY
        )
        self._type, _, unit = schema.get(key.column, (None, None, None))
        self._formatter = NumberFormatter()
        if key.feature == "values" and self._type == "datetime":
            self._formatter = DatetimeFormatter("us")
        elif key.feature in ("values", EXCEPT_MODE) and unit == "seconds":
            self._formatter = DurationFormatter()

    @property
    def title(self) -> str:
        column, statistic, feature, label = self._key
        if statistic == DUPLICATES:
            return "repeated values" if column else "duplicate rows"
        title = _TITLES.get(statistic, statistic)
        if statistic == "share":
            title = truncate_label(label)
            if feature == "words":
                return f'the word "{title}"'
            title = f"rows equal to {title}" if self._type != "category" and feature != FORMAT else title
        return title if feature in ("values", TIME_OF_DAY) else f"{feature}: {title}"

    def convert_values(self, values: np.ndarray) -> np.ndarray:
        """Undo the metric's transform."""
        if self.is_proportion:
            return np.sin(np.clip(values, 0, math.pi / 2)) ** 2
        return np.exp(np.minimum(values, 700)) if self._key.statistic in _LOGARITHMS else np.asarray(values)

    def format_values(self, values: Sequence[float]) -> list[str]:
        """Format converted values."""
        if self.is_proportion:
            return list(map(_format_percentage, values))
        if self._key.statistic == "rows":
            return [f"{value:,.0f}" for value in values]
        if self._key.feature == TIME_OF_DAY:
            return ["{:02}:{:02}".format(*divmod(round(value) % MINUTES_PER_DAY, 60)) for value in values]
        if isinstance(self._formatter, DatetimeFormatter):
            return self._formatter.format_short(
                np.clip(values, -_MAX_TIME_MICROSECONDS, _MAX_TIME_MICROSECONDS).tolist()
            )
        # Three digits of the difference are enough, and leave out the noise of a mean.
        spread = max(values) - min(values)
        digit_count = 3 - math.floor(math.log10(spread)) if spread else 15
        return self._formatter.format_short([float(f"{round(value, digit_count):.15g}") for value in values])

    def describe_change(self, before: float, after: float) -> str:
        """Describe the change between two values of the metric."""
        texts = self.format_values(self.convert_values(np.array([before, after])).tolist())
        return f"{self.title}{':' * self.title.startswith('rows equal')} {join_with_arrow(texts)}"

    def describe_range(self, low: float, high: float) -> str:
        texts = self.format_values(self.convert_values(np.array([low, high])).tolist())
        return " to ".join(dict.fromkeys(texts))


def _format_percentage(proportion: float) -> str:
    percentage = round(100 * proportion, 4)
    digit_count = 2 if percentage < 99 else 6
    return np.format_float_positional(percentage, digit_count, fractional=False, trim="-") + "%"


def describe_schema_changes(schema: Schema, earlier: Sequence[Schema]) -> Iterator[Finding]:
    """Yield the differences of `schema` from all of the `earlier` ones."""
    if schema in earlier:
        return
    for name in earlier[-1]:
        if name not in schema and all(name in one for one in earlier):
            yield Finding(name, "schema", "the column is gone", "present", 0.0)
    for name, (_, *contents) in schema.items():
        known = {tuple(one[name][1:]) for one in earlier if name in one}
        if not known:
            yield Finding(name, "schema", "the column is new", "absent", 0.0)
            continue
        usual = sorted({_describe_contents(*one) for one in known if one[0]})
        if contents[0] and usual and tuple(contents) not in known:
            change = join_with_arrow([usual[0], _describe_contents(*contents)])
            yield Finding(name, "schema", change, " or ".join(usual), 0.0)


def _describe_contents(value_kind: str | None, unit: str | None) -> str:
    return f"{value_kind} in {unit}" if unit else str(value_kind)


def describe_findings(judgement: Judgement, novelties: Novelties, alpha: float) -> list[Finding]:
    """Describe the checks that alarm at `alpha`, strongest first, with one finding per column and type."""
    findings: dict[tuple[str, str], Finding] = {}
    keys, schema = novelties.metrics.index.keys, novelties.metrics.schema
    strengths = judgement.ratios / judgement.compute_critical_ratios(alpha)
    checks, distinct_losses = np.flatnonzero(strengths >= 1 - 1e-9), {}
    for check in checks[np.argsort(-strengths[checks], kind="stable")]:
        p_value = judgement.compute_p_value(judgement.groups[check], float(judgement.ratios[check]))
        if p_value > alpha:
            continue
        key = keys[judgement.checks.ids[check]]
        value, center = judgement.values[check], judgement.centers[check]
        if key.statistic == DUPLICATES:
            distinct_losses[key.column] = abs(math.log(abs(math.cos(center) / math.cos(value))))
        labels = novelties.list_labels(judgement.checks.ids[check]) if key.statistic == "novelty" else ()
        finding_type = _classify_finding(key, value, schema, labels)
        previous = findings.get((key.column, finding_type))
        # The median or a new value describes a change better than a stronger deviation of a share does.
        if previous and (key.statistic not in _PREFERRED_STATISTICS or _is_preferred(previous)):
            continue
        if labels:
            change, usual = _describe_novelty(key, labels, schema)
        else:
            display = MetricDisplay(key, schema)
            change = display.describe_change(center, value)
            usual = display.describe_range(*center + judgement.usual_deviations[:, check])
        p_value = previous.p_value if previous else p_value
        findings[key.column, finding_type] = Finding(
            key.column or None, finding_type, change, usual, p_value, str(key)
        )
    return _order_by_cause(list(findings.values()), distinct_losses)


def _order_by_cause(findings: list[Finding], distinct_losses: Mapping[str, float]) -> list[Finding]:
    """Put a finding after those that can cause it, and omit the repeated values that whole rows explain.

    `distinct_losses` are the logarithmic changes in the proportion of distinct values, and for "" of rows.
    """
    has_row_count = any(one.type == "row_count" for one in findings)
    # Repeated rows change that proportion equally in every column.
    max_loss = math.inf if has_row_count else 2 * distinct_losses.get("", 0)
    explained = {(name, "duplicates") for name, loss in distinct_losses.items() if name and loss < max_loss}
    findings = [one for one in findings if (one.column, one.type) not in explained]
    # Rows become equal when a column loses its variation. A repeated load also raises the row count.
    return sorted(findings, key=lambda one: not has_row_count and one.column is None)


def _is_preferred(finding: Finding) -> bool:
    return MetricKey.parse_text(finding.metric or "").statistic in _PREFERRED_STATISTICS


def _classify_finding(key: MetricKey, value: float, schema: Schema, labels: NovelLabels) -> str:
    if key.column and (key.feature == FORMAT or (schema[key.column][0], key.feature) == ("id", "length")):
        return "format"
    if key.column and schema[key.column][0] == "category" and key.feature == "values":
        if key.statistic == "share" and value == 0:
            return "lost_category"
        if labels and not labels[0][1]:
            return "new_category"
    return _TYPES.get(key.statistic, "distribution")


def _describe_novelty(key: MetricKey, labels: NovelLabels, schema: Schema) -> tuple[str, str]:
    label, earlier, share = labels[0]
    display = MetricDisplay(key._replace(statistic="share", label=label), schema)
    new = [(label, share) for label, earlier, share in labels if not earlier]
    if earlier:
        usual = display.describe_range(earlier, earlier)
        return f"{display.title} {usual} or less → {display.describe_range(share, share)}", f"at most {usual}"
    total = _format_percentage(sum(math.sin(share) ** 2 for _, share in new))
    names = format_name_list([truncate_label(label) for label, _ in new], 3)
    prefix = "" if key.feature == "values" else f"{key.feature}: "
    return f"{prefix}{names} {'is' if len(new) == 1 else 'are'} new ({total})", "0%"
