"""The page's ranked list of columns: one row per column, which expands to its other statistics."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from howfar.render import charts, report_text
from howfar.render.markup import MAX_EXPANDED_ITEM_COUNT, Content, Markup, create_collapsible_list, create_tag
from howfar.render.page_embeddings import draw_embedding_points, render_embedding_groups
from howfar.render.report_text import ReportData, format_percent

_MAX_INLINE_LEVEL_COUNT = 4
_MAX_INLINE_GROUP_COUNT = 6
# Above this product of columns and samples, all proportions and quantiles would take megabytes.
_MAX_DETAILED_HISTOGRAM_COUNT = 500
_STATISTIC_LABELS = {"ks": "KS", "js": "JS", "psi": "PSI", "wasserstein": "Wasserstein"}


class _ListLayout(NamedTuple):
    """The settings that all rows of the list share."""

    group_names: list[str]
    axis_max: float
    decimals: int
    is_detailed: bool
    thresholds: dict[str, float]


def render_columns(report: ReportData, legend: Content) -> Iterator[Content]:
    """Yield the list of columns with its heading."""
    columns = report["columns"]
    # A separating column would compress all others into one end of the axis.
    axis_max = choose_axis_max(
        [
            *(
                column["high"]
                for column in columns
                if column["different"] and column["name"] not in report["separating"]
            ),
            *(
                column["hellinger"] if report["different"] else column["high"]
                for column in columns
                if not column["different"]
            ),
            *report["thresholds"].values(),
        ]
    )
    group_names = [group["name"] for group in report.get("groups", [])]
    is_detailed = len(columns) * max(len(group_names), 2) <= _MAX_DETAILED_HISTOGRAM_COUNT
    layout = _ListLayout(
        group_names, axis_max, report_text.choose_decimals(columns), is_detailed, report["thresholds"]
    )
    titles = create_tag("span", "distance"), create_tag("span", "what moved")
    header = create_tag("div.line.header", create_tag("span"), draw_distance_axis(axis_max), titles, legend)
    caption: Content = create_tag("p.muted", report_text.SCALE_CAPTION, _describe_thresholds(report))
    sections, expanded_count = report_text.partition_columns(columns), MAX_EXPANDED_ITEM_COUNT
    for title, section in zip(report_text.COLUMN_SECTION_TITLES, sections, strict=True):
        if section:
            yield create_tag("h2", title, " ", create_tag("span.muted", "Open a line for more figures."))
            yield caption, header
            rows = [_render_column(column, layout) for column in section]
            yield create_collapsible_list("div", rows, expanded_count)
            caption, expanded_count = None, max(expanded_count - len(rows), 0)


def _describe_thresholds(report: ReportData) -> Content:
    if not (thresholds := set(report["thresholds"].values())):
        return None
    limit = f"the limit of {min(thresholds):g}" if len(thresholds) == 1 else "each column's limit"
    rule = (
        "which applies to each group"
        if "groups" in report
        else "which the whole interval must exceed to fail"
    )
    return " ", create_tag("span.exceeded", f"The dashed line is {limit}, {rule}.")


def choose_axis_max(distances: Iterable[float]) -> float:
    """Round the largest of `distances` up to a positive multiple of 0.1."""
    return max(math.ceil(10 * max(distances, default=1)), 1) / 10


def draw_distance_axis(axis_max: float) -> Markup:
    return charts.draw_axis(["0", f"{axis_max / 2:g}", f"{axis_max:g}"])


def _render_column(column: ReportData, layout: _ListLayout) -> Markup:
    cells = [
        create_tag("span", create_tag("bdi.name", column["name"]), create_tag("small", column["type"])),
        _render_test_result(column, layout),
    ]
    if (column["embedding"] or {}).get("points"):
        cells.append(draw_embedding_points(column))
    # The one format of a key makes a chart of two full bars.
    elif column["bars"] and (column["values_counted"] or column["bars"]["labels"][1:]):
        cells.append((_draw_group_chart if layout.group_names else _draw_pair_chart)(column, layout))
    summary = create_tag("summary.line.significant" if column["different"] else "summary.line", cells)
    details = create_tag(
        "div.details",
        _render_statistics(column, layout),
        column["embedding"] and render_embedding_groups(column),
        _render_distribution(column, layout),
    )
    return create_tag("details.column", summary, details)


def _render_test_result(column: ReportData, layout: _ListLayout) -> Iterator[Content]:
    distance = report_text.format_column_distance(column, layout.decimals)
    interval = report_text.format_interval(column, layout.decimals)
    conclusion = create_tag("b.flag", "differs") if column["different"] else "not significant"
    p_value = report_text.format_p_value(column["p_adjusted"])
    threshold = layout.thresholds.get(column["name"])
    verdict = [conclusion, " · ", p_value]
    if threshold is not None and column["different"] and column["low"] > threshold:
        verdict += [" · ", create_tag("b.exceeded", "above the limit")]
    yield charts.draw_interval(column["hellinger"], column["low"], column["high"], layout.axis_max, threshold)
    yield create_tag("span", create_tag("b", distance), create_tag("small", interval))
    yield create_tag("span", report_text.get_informative_change(column), create_tag("small", verdict))


def _draw_value_axis(column: ReportData) -> Markup:
    labels, _ = report_text.get_labeled_bars(column["bars"])
    return charts.draw_bar_axis(labels, column["display"]["axis_label"])


def _draw_pair_chart(column: ReportData, layout: _ListLayout) -> Markup:
    """Draw both histograms, or the categories: all of them if few, else those that changed most."""
    labels, proportions = column["bars"]["labels"], column["bars"]["shares"]
    if column["bars"]["ordered"]:
        tooltips = labels if layout.is_detailed else ()
        return charts.draw_histogram(
            proportions, _draw_value_axis(column), f"{column['name']} in A and B", tooltips
        )
    if len(labels) > _MAX_INLINE_LEVEL_COUNT and column["levels"]:
        labels, proportions = list(column["levels"]), list(zip(*column["levels"].values(), strict=True))
    inline = slice(_MAX_INLINE_LEVEL_COUNT)
    return charts.draw_paired_bars(labels[inline], [sample[inline] for sample in proportions])


def _draw_group_chart(column: ReportData, layout: _ListLayout) -> Markup:
    """Draw evenly spaced groups from the first to the last, and the most distant pair."""
    names, step_count = layout.group_names, _MAX_INLINE_GROUP_COUNT - 1
    evenly_spaced = (step * (len(names) - 1) // step_count for step in range(step_count + 1))
    indices = sorted({*evenly_spaced, *(column["pair"] or ())})
    _, proportions = report_text.get_labeled_bars(column["bars"])
    return charts.draw_ridgeline(
        [names[index] for index in indices],
        [proportions[index] for index in indices],
        _draw_value_axis(column),
    )


def _render_statistics(column: ReportData, layout: _ListLayout) -> Markup:
    statistics = [
        f"{label} {column[key]:.3g}" for key, label in _STATISTIC_LABELS.items() if column[key] is not None
    ]
    if (unit := column["display"]["wasserstein_unit"]) and column["wasserstein"] is not None:
        statistics[-1] += f" {unit}"
    null_rates = column["missing"]
    if not any(null_rates):
        statistics.append("none missing")
    elif layout.group_names:
        statistics.append(f"missing up to {format_percent(max(null_rates))}")
    else:
        statistics.append(f"missing {report_text.format_proportion_change(*null_rates)}")
    lines = [" · ".join(statistics), *report_text.describe_unmatched_levels(column, max_length=300)]
    return create_tag("div", (create_tag("p", line) for line in lines))


def _render_distribution(column: ReportData, layout: _ListLayout) -> Content:
    """Render what the inline chart omits: every group, the quantiles, more categories, or the words."""
    bars = column["bars"]
    if layout.group_names:
        if bars and layout.is_detailed:
            return charts.draw_heatmap(layout.group_names, bars["labels"], bars["shares"], format_percent)
        return None
    if not (layout.is_detailed or column["different"]):
        return None
    if column["quantiles"]:
        return create_tag("p.muted", "Quantiles"), _render_quantiles(column["quantiles"])
    if (
        bars
        and not bars["ordered"]
        and not column["embedding"]
        and len(bars["labels"]) > _MAX_INLINE_LEVEL_COUNT
    ):
        return charts.draw_paired_bars(bars["labels"], bars["shares"])
    if column["display"]["level_kind"] == "word" and (words := column["levels"]):
        return charts.draw_paired_bars(list(words), list(zip(*words.values(), strict=True)))
    return None


def _render_quantiles(quantiles: dict[str, Sequence[float | str | None]]) -> Markup:
    def render_cell(value: float | str | None) -> Markup:
        return create_tag("td", "–" if value is None else value if isinstance(value, str) else f"{value:.7g}")

    rows = [list(map(render_cell, values)) for values in zip(*quantiles.values(), strict=True)]
    return charts.create_table("AB", [format_percent(float(probability)) for probability in quantiles], rows)
