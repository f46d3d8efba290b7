"""The page's charts, in HTML and inline SVG. They scale to their container, and their labels are text."""

from collections.abc import Callable, Sequence

from howfar.render.markup import Content, Markup, create_tag
from howfar.render.report_text import format_proportion_change

Proportions = Sequence[Sequence[float]]
"""Proportions indexed by [sample][bar]."""

_MAX_DISCRETE_BAR_COUNT = 5
"""Up to this many bars are drawn separately, each above its own label."""


def draw_histogram(
    proportions: Proportions, axis: Markup, description: str, tooltips: Sequence[str] = ()
) -> Markup:
    """Draw A filled and B outlined on one ordered axis, with an optional tooltip per bar."""
    max_proportion = max(map(max, proportions))
    titles = (
        create_tag("title", f"{tooltip}: {format_proportion_change(a, b)}")
        for tooltip, a, b in zip(tooltips, *proportions, strict=False)
    )
    shapes = (
        _draw_steps("area", proportions[0], max_proportion),
        _draw_steps("outline", proportions[1], max_proportion),
        (create_tag("rect", title, x=str(x), width="1", height="100") for x, title in enumerate(titles)),
    )
    return create_tag("span.chart", _create_svg(shapes, len(proportions[0]), description), axis)


def draw_ridgeline(names: Sequence[str], proportions: Proportions, axis: Markup) -> Markup:
    """Draw one small histogram per name, stacked vertically."""
    rows = (
        (_create_label(name), _create_svg(_draw_steps("area", heights, max(heights)), len(heights), name))
        for name, heights in zip(names, proportions, strict=True)
    )
    return create_tag("span.ridges", rows, create_tag("span"), axis)


def _draw_steps(css_class: str, heights: Sequence[float], max_height: float) -> Markup:
    # A minimum height keeps every nonzero bar visible.
    tops = [100 - max(round(100 * height / max_height), 2) if height else 100 for height in heights]
    if len(tops) <= _MAX_DISCRETE_BAR_COUNT:
        path = "".join(f"M{x}.2 100V{top}h.6V100" for x, top in enumerate(tops) if top < 100)
    else:
        path = f"M0 100{''.join(f'V{top}h1' for top in tops)}V100"
    return create_tag(f"path.{css_class}", d=path)


def _create_svg(shapes: Content, bar_count: int, description: str) -> Markup:
    view_box = f"0 0 {bar_count} 100"
    return create_tag(
        "svg", shapes, viewBox=view_box, preserveAspectRatio="none", role="img", aria_label=description
    )


def _create_label(text: str) -> Markup:
    """Return a one-line label that CSS truncates, with the complete text as its tooltip."""
    return create_tag("bdi.label", text, title=text)


def draw_axis(labels: Sequence[str]) -> Markup:
    """Draw `labels` evenly spaced from one end of the axis to the other."""
    return create_tag("span.axis", (create_tag("span", text) for text in labels))


def draw_bar_axis(labels: Sequence[str], title: str = "") -> Markup:
    """Draw every label of a few bars, or else the first and last with `title` between them."""
    if len(labels) <= _MAX_DISCRETE_BAR_COUNT:
        return create_tag("span.axis.centered", map(_create_label, labels))
    return draw_axis([labels[0], title, labels[-1]])


def draw_paired_bars(labels: Sequence[str], proportions: Proportions, selector: str = "span.pairs") -> Markup:
    """Draw one row per label: A's filled bar, B's outlined bar, and both proportions."""
    max_proportion = max(map(max, proportions)) or 1

    def draw_bar(sample: str, proportion: float) -> Content:
        width = 100 * proportion / max_proportion
        return create_tag(f"i.{sample}", style=f"width:{width:.0f}%") if proportion else None

    rows = (
        (
            _create_label(label),
            create_tag("span.bars", draw_bar("a", a), draw_bar("b", b)),
            create_tag("span.muted", format_proportion_change(a, b)),
        )
        for label, a, b in zip(labels, *proportions, strict=True)
    )
    return create_tag(selector, rows)


def draw_interval(
    value: float, low: float, high: float, axis_max: float, threshold: float | None = None
) -> Markup:
    """Draw `value` and its interval on an axis from 0 to `axis_max`; a larger value becomes an arrow."""
    center, left, right = (100 * min(number / axis_max, 1) for number in (value, low, high))
    band = create_tag("i", style=f"left:{left:.1f}%;width:{right - left:.1f}%")
    marker = create_tag("b.overflow" if value > axis_max else "b", style=f"left:{center:.1f}%")
    limit = None
    if threshold is not None:
        limit = create_tag(
            "span.limit", style=f"left:{100 * threshold / axis_max:.1f}%", title=f"limit {threshold:g}"
        )
    return create_tag("span.track", limit, band, marker, aria_hidden="true")


def create_table(
    row_names: Sequence[str], column_names: Sequence[str], cells: Sequence[Sequence[Markup]]
) -> Markup:
    """Build a table that scrolls horizontally when it overflows."""
    column_headers = (create_tag("th", _create_label(name), scope="col") for name in column_names)
    rows = (
        create_tag("tr", create_tag("th", _create_label(name), scope="row"), row)
        for name, row in zip(row_names, cells, strict=True)
    )
    header = create_tag("thead", create_tag("tr", create_tag("td"), column_headers))
    return create_tag("div.scroll", create_tag("table", header, create_tag("tbody", rows)), tabindex="0")


def draw_heatmap(
    row_names: Sequence[str],
    column_names: Sequence[str],
    values: Proportions,
    format_value: Callable[[float], str],
) -> Markup:
    """Build a table of `values`, each shaded in proportion to its size."""
    max_value = max(map(max, values)) or 1
    cells = [
        [
            create_tag("td", format_value(value), style=f"--heat:{45 * value / max_value:.0f}%")
            for value in row
        ]
        for row in values
    ]
    return create_table(row_names, column_names, cells)
