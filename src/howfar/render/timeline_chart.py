"""A timeline of one metric in inline SVG: its values, its normal band, its alarms and any drift."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from howfar.render.charts import draw_axis
from howfar.render.markup import Content, Markup, create_tag

# The axis covers the normal values and this multiple of their range, so that one outlier cannot flatten them.
_MAX_MARGIN_RATIO = 2.0


class Timeline(NamedTuple):
    """Arrays have one entry per batch, with NaN where there is no value or no band."""

    title: str
    names: Sequence[str]
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    alarms: Mapping[int, str]
    """The description of each alarm, by the index of its batch."""
    drift_start: int | None
    format_values: Callable[[Sequence[float]], list[str]]


def draw_timeline(timeline: Timeline) -> Markup:
    bottom, top = _choose_axis_limits(timeline)
    count = len(timeline.names)
    x = 1000 * (np.arange(count) + 0.5) / count
    values, low, high = (100 * (top - one.clip(bottom, top)) / (top - bottom) for one in timeline[2:5])
    half_step = 500 / count

    def format_points(xs: np.ndarray, ys: np.ndarray) -> str:
        return "L".join(f"{one:.1f} {other:.1f}" for one, other in zip(xs, ys, strict=True))

    band, line = "", ""
    for run in _iterate_runs(~np.isnan(low + high)):
        edges = np.column_stack([x[run] - half_step, x[run] + half_step]).ravel()
        ys = np.concatenate([low[run].repeat(2), high[run].repeat(2)[::-1]])
        is_corner = np.append(True, ys[1:].round() != ys[:-1].round()) | np.append(
            ys[1:].round() != ys[:-1].round(), True
        )
        is_corner[len(edges) - 1 : len(edges) + 1] = True
        band += f"M{format_points(np.concatenate([edges, edges[::-1]])[is_corner], ys[is_corner].round())}Z"
    for run in _iterate_runs(~np.isnan(values)):
        line += f"M{format_points(x[run], values[run])}h0"
    shapes: list[Content] = [create_tag("path.band", d=band), create_tag("path.series", d=line)]
    if timeline.drift_start is not None:
        tooltip = create_tag("title", f"Drift since {timeline.names[timeline.drift_start]}")
        shapes.append(create_tag("path.drift", tooltip, d=f"M{x[timeline.drift_start]:.1f} 0V100"))
    for index, description in timeline.alarms.items():
        y = 50 if np.isnan(values[index]) else values[index]
        tooltip = create_tag("title", f"{timeline.names[index]}: {description}")
        shapes.append(create_tag("path.alarm", tooltip, d=f"M{x[index]:.1f} {y:.1f}h0"))
    description = f"{timeline.title} by batch; alarms: {len(timeline.alarms)}"
    svg = create_tag(
        "svg", shapes, viewBox="0 0 1000 100", preserveAspectRatio="none", role="img", aria_label=description
    )
    scale = create_tag(
        "span.scale", (create_tag("span", text) for text in timeline.format_values([top, bottom]))
    )
    axis = draw_axis(
        [timeline.names[index] for index in sorted({0, count // 2, count - 1})]
        if count > 4
        else timeline.names
    )
    return create_tag("div.timeline", create_tag("bdi.title", timeline.title), scale, svg, axis)


def _iterate_runs(mask: np.ndarray) -> Iterator[slice]:
    boundaries = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return map(slice, boundaries[0::2], boundaries[1::2])


def _choose_axis_limits(timeline: Timeline) -> tuple[float, float]:
    normal = np.delete(timeline.values, list(timeline.alarms))
    bands = [np.median(finite) for one in timeline[3:5] if len(finite := one[np.isfinite(one)])]
    core = np.append(normal[np.isfinite(normal)], bands)
    values = np.append(timeline.values[np.isfinite(timeline.values)], core)
    if not len(values):
        return 0.0, 1.0
    bottom, top = values.min(), values.max()
    if len(core) and (margin := _MAX_MARGIN_RATIO * np.ptp(core)):
        bottom, top = max(bottom, core.min() - margin), min(top, core.max() + margin)
    return float(bottom), float(top if top > bottom else bottom + max(abs(bottom), 1))
