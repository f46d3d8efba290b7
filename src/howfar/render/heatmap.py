"""A heat map of a covariance or correlation matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from howfar.render.quoting import escape_control_characters
from howfar.runtime.extras import import_extra

_MAX_ANNOTATED_SIZE = 10
_MAX_TICK_COUNT = 30


def plot_heatmap(
    matrix: np.ndarray, names: Sequence[Any], title: str | None, quantity: str, ax: Any = None
) -> Any:
    """Draw `matrix` on `ax`, or on a new figure, with 0 in white and NaN in grey. Return the axes."""
    pyplot = import_extra("matplotlib.pyplot", "plot", "Belief.plot")
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    max_magnitude = np.nanmax(np.abs(matrix), initial=0) or 1.0
    colormap = pyplot.get_cmap("RdBu_r").with_extremes(bad="lightgrey")
    image = ax.imshow(matrix, cmap=colormap, vmin=-max_magnitude, vmax=max_magnitude, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=quantity)

    ticks = range(0, len(names), -(-len(names) // _MAX_TICK_COUNT))
    labels = [escape_control_characters(str(names[i])) for i in ticks]
    # Without parse_math=False, a name with dollar signs would be parsed as TeX.
    ax.set_xticks(ticks, labels, rotation=90 * (sum(map(len, labels)) > 30), parse_math=False)
    ax.set_yticks(ticks, labels, parse_math=False)
    ax.set_title(
        escape_control_characters(f"{title}: {quantity}") if title else quantity.capitalize(),
        parse_math=False,
    )
    if len(names) <= _MAX_ANNOTATED_SIZE:
        for row, column in np.argwhere(~np.isnan(matrix)):
            value = matrix[row, column]
            text_color = "white" if abs(value) > 0.6 * max_magnitude else "black"
            ax.text(column, row, f"{value:.3g}", ha="center", va="center", color=text_color, fontsize="small")
    return ax
