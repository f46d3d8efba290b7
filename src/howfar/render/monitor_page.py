"""The monitor's report as an HTML fragment without scripts or links."""

from collections.abc import Iterator, Mapping, Sequence

from howfar.render import monitor_text
from howfar.render.markup import Content, Markup, create_collapsible_list, create_tag
from howfar.render.monitor_text import TABLE_LABEL
from howfar.render.page import wrap_fragment
from howfar.render.report_text import ReportData
from howfar.render.timeline_chart import Timeline, draw_timeline

_MAX_EXPANDED_BATCH_COUNT = 5
_LEGEND = {"series": "each batch", "band": "normal band", "alarm": "alarm", "drift": "start of a drift"}


def render_monitor_fragment(report: ReportData, timelines: Mapping[str | None, Sequence[Timeline]]) -> str:
    """Render `MonitorReport.to_dict()` with the timelines of each column, in their order."""
    return wrap_fragment(_render_sections(report, timelines), report["notes"], "monitor.css")


def _render_sections(
    report: ReportData, timelines: Mapping[str | None, Sequence[Timeline]]
) -> Iterator[Content]:
    conclusion, details = monitor_text.format_headline(report)
    yield create_tag("h1", create_tag("strong", conclusion), details)
    alarms = [_render_batch(report, batch) for batch in reversed(report["batches"]) if batch["findings"]]
    if alarms:
        yield create_tag("h2", "Alarms, latest first"), alarms[:_MAX_EXPANDED_BATCH_COUNT]
    if older := alarms[_MAX_EXPANDED_BATCH_COUNT:]:
        yield create_tag("details", create_tag("summary.expand", f"Show {len(older):,} more"), older)
    if report["drift"]:
        items = [
            _render_item(drift["column"], monitor_text.describe_drift(report, drift))
            for drift in report["drift"]
        ]
        yield create_tag("h2", "Slow drift (no alarm)"), create_collapsible_list("ul", items)
    yield create_tag("h2", "Timelines")
    yield create_tag(
        "div.legend", (create_tag("span", create_tag(f"i.{name}"), text) for name, text in _LEGEND.items())
    )
    columns = [
        create_tag(
            "section.timelines",
            create_tag("bdi.name", column or TABLE_LABEL),
            create_tag("div", map(draw_timeline, own)),
        )
        for column, own in timelines.items()
        if own
    ]
    yield create_collapsible_list("div", columns)


def _render_item(column: str | None, description: str) -> Markup:
    return create_tag("li", create_tag("b", create_tag("bdi", column or TABLE_LABEL)), " ", description)


def _render_batch(report: ReportData, batch: ReportData) -> Markup:
    items = [
        _render_item(finding["column"], monitor_text.describe_finding(finding))
        for finding in batch["findings"]
    ]
    title = (
        create_tag("b", create_tag("bdi", monitor_text.format_batch_name(report, batch["name"]))),
        " ",
        create_tag("span.muted", monitor_text.describe_batch(batch)),
    )
    return create_tag("div.callout", title, create_collapsible_list("ul", items))
