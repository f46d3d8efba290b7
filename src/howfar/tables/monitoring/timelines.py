"""The series that the monitor's page draws for each column."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from howfar.render.timeline_chart import Timeline
from howfar.tables.monitoring.batches import Batch
from howfar.tables.monitoring.drift import Drift
from howfar.tables.monitoring.findings import MetricDisplay, Schema
from howfar.tables.monitoring.metric_keys import MetricKey

_MAX_BATCH_COUNT, _MAX_TIMELINE_COUNT = 400, 3


def build_timelines(batches: Sequence[Batch], drifts: Sequence[Drift]) -> dict[str | None, list[Timeline]]:
    """Return, for the whole table and each column, the timelines of its alarms, its drift and its level."""
    batches = batches[-_MAX_BATCH_COUNT:]
    limits = [batch.get_limits() for batch in batches]
    # Of the two checks of a null rate, the first has limits that do not depend on another column.
    positions = [{key: index for index, key in reversed(list(enumerate(own.keys)))} for own in limits]
    schema = {
        name: entry
        for batch in (batches[0], batches[-1])
        for name, entry in batch.get_metrics().schema.items()
    }
    metrics: dict[str | None, list[str]] = defaultdict(list)
    for batch in reversed(batches):
        for finding in batch.result.findings:
            metrics[finding.column] += filter(None, [finding.metric])
    drift_starts = {drift.metric: drift.since for drift in drifts}
    for drift in drifts:
        metrics[drift.column].append(drift.metric)
    for column, metric in _choose_level_metrics(batches[-1], schema).items():
        metrics[column].append(metric)
    names = [batch.result.name for batch in batches]

    def create_timeline(column: str | None, metric: str) -> Timeline:
        display, numbers = (
            MetricDisplay(MetricKey.parse_text(metric), schema),
            np.full((3, len(batches)), np.nan),
        )
        for index, (own, own_positions) in enumerate(zip(limits, positions, strict=True)):
            if metric in own_positions:
                numbers[:, index] = own.numbers[:, own_positions[metric]]
        is_outside = (numbers[0] < numbers[1]) | (numbers[0] > numbers[2])
        alarms = {}
        for index, batch in enumerate(batches):
            findings = [one for one in batch.result.findings if one.column == column]
            # A change of the schema has no metric, so it is marked on every timeline of its column.
            if marked := [one for one in findings if is_outside[index] or one.metric in (metric, None)]:
                alarms[index] = "; ".join(one.change for one in marked)
        drift_start = names.index(drift_starts[metric]) if drift_starts.get(metric) in names else None
        values, low, high = display.convert_values(numbers)
        return Timeline(display.title, names, values, low, high, alarms, drift_start, display.format_values)

    return {
        column: [create_timeline(column, metric) for metric in list(dict.fromkeys(own))[:_MAX_TIMELINE_COUNT]]
        for column, own in metrics.items()
    }


def _choose_level_metrics(batch: Batch, schema: Schema) -> dict[str | None, str]:
    """Choose for each column its median, its most frequent category, or else its null rate."""
    metrics = batch.get_metrics()
    chosen: dict[str | None, str] = {None: str(MetricKey("", "rows"))}
    chosen |= {name: str(MetricKey(name, "missing")) for name in schema}
    statistics = {"category": "share", "datetime": "mean", "id": "duplicates"}
    # Of a column's candidates, the largest is written last.
    keys = metrics.keys
    for key in map(keys.__getitem__, metrics.numbers[0].argsort()):
        if (
            key.column
            and key.feature != "format"
            and key.statistic == statistics.get(schema[key.column][0] or "", "median")
        ):
            chosen[key.column] = str(key)
    return chosen
