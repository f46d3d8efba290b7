"""Histograms of labeled rows: of their values, and of a classifier's posterior probabilities."""

from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy, convert_to_real_array
from howfar.render.quoting import escape_control_characters
from howfar.runtime.extras import import_extra

_MIN_BIN_COUNT, _MAX_BIN_COUNT = 10, 60


def plot_samples(values: Any, labels: Any, ax: Any = None) -> Any:
    """Draw one density histogram of `values` per class, on shared bins.

    Parameters
    ----------
    values : array_like of shape (n,) or (n, 1)
        One feature. Non-finite values are omitted.
    labels : array_like of shape (n,)
        The class of each row.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If `values` has several columns, or `labels` has another length.
    ImportError
        If `ax` is None and Matplotlib (the `plot` extra) is not installed.

    Examples
    --------
    >>> import howfar
    >>> X, y = howfar.datasets.trunk(200, n_dim=1, seed=0)
    >>> howfar.plot_samples(X, y).get_xlabel()
    'value'
    """
    column = convert_to_numpy(convert_to_real_array(values, "values")).astype(np.float64)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise ValueError(f"values must be one column, such as X[:, 0]; got shape {column.shape}.")
    return _plot_histograms(column.ravel(), np.asarray(labels), "value", None, ax)


def plot_posteriors(posteriors: Any, labels: Any, ax: Any = None) -> Any:
    """Draw one density histogram per class of the posterior probability of the second class.

    The less the two histograms overlap, the farther apart the classes are.

    Parameters
    ----------
    posteriors : array_like of shape (n, 2)
        The probability of each class, with the classes in sorted order.
    labels : array_like of shape (n,)
        The class of each row, with two distinct values.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If there are not two classes and two columns, or the lengths differ.
    ImportError
        If `ax` is None and Matplotlib (the `plot` extra) is not installed.

    Examples
    --------
    >>> import howfar
    >>> howfar.plot_posteriors([[0.9, 0.1], [0.2, 0.8]], ["old", "new"]).get_xlabel()
    'posterior probability of old'
    """
    probabilities, labels = (
        convert_to_numpy(convert_to_real_array(posteriors, "posteriors")),
        np.asarray(labels),
    )
    classes = np.unique(labels)
    if probabilities.shape[1:] != (2,) or len(classes) != 2:
        raise ValueError(
            "posteriors must have shape (n, 2), and labels two classes; "
            f"got shape {probabilities.shape} and {len(classes)} classes."
        )
    axis_label = f"posterior probability of {_format_class_name(classes[1])}"
    return _plot_histograms(probabilities[:, 1], labels, axis_label, (0, 1), ax)


def _format_class_name(label: Any) -> str:
    return escape_control_characters(label) if isinstance(label, str) else f"class {label}"


def _plot_histograms(
    values: np.ndarray, labels: np.ndarray, axis_label: str, value_range: tuple[float, float] | None, ax: Any
) -> Any:
    if labels.shape != values.shape:
        raise ValueError(f"labels must have shape {values.shape}, one per row; got shape {labels.shape}.")
    if ax is None:
        ax = import_extra("matplotlib.pyplot", "plot", "Plotting").subplots(layout="constrained")[1]
    is_finite = np.isfinite(values)
    values, labels = values[is_finite], labels[is_finite]
    bin_count = int(np.clip(len(values) ** 0.5, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    edges = np.histogram_bin_edges(values, bin_count, value_range)
    classes = np.unique(labels)
    patches = [
        ax.stairs(np.histogram(values[labels == label], edges, density=True)[0], edges, fill=True, alpha=0.55)
        for label in classes
    ]
    # Without parse_math=False, a label with dollar signs would be parsed as TeX.
    for text in ax.legend(patches, map(_format_class_name, classes), frameon=False).get_texts():
        text.set_parse_math(False)
    ax.set_xlabel(axis_label, parse_math=False)
    ax.set_ylabel("density")
    return ax
