"""Density measures between two samples, with a lower confidence bound that is valid for any model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from howfar.inference.estimators.classifier_evaluation import evaluate_classifier
from howfar.inference.estimators.variational_bounds import VariationalBound
from howfar.inference.resampling.designs.arguments import warn_of_limitation
from howfar.measures.registry import MEASURE_REGISTRY


@dataclass(frozen=True, eq=False)
class Estimate:
    """The result of `estimate`. `float(result)` is its `value`.

    Attributes
    ----------
    measure : str
        The name of the measure.
    value : float
        The point estimate.
    low : float
        A 95% lower confidence bound.
    columns : tuple
        The columns that the model used, in descending order of importance.
    sizes : tuple of int
        The row counts of `x` and `y`.
    posteriors : ndarray of shape (sum(sizes), 2)
        For the rows of `x` and then of `y`, the held-out probabilities of `x` and of `y`.
    note : str or None
        Set if the samples have too few independent units for any test to reject at the 5% level.

    Examples
    --------
    >>> import howfar
    >>> print(howfar.estimate(range(9), range(9)))
    hellinger ≈ 0 (at least 0 with 95% confidence)
    """

    measure: str
    value: float
    low: float
    columns: tuple[Any, ...]
    sizes: tuple[int, ...]
    posteriors: np.ndarray = field(repr=False)
    note: str | None = None

    def __str__(self) -> str:
        text = f"{self.measure} ≈ {self.value:.3g} (at least {self.low:.3g} with 95% confidence)"
        return f"{text}\n{self.note}" if self.note else text

    def __float__(self) -> float:
        return self.value

    def plot(self, ax: Any = None) -> Any:
        """Plot a histogram of the posteriors of each sample's rows.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, as in `plot_posteriors`.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        ImportError
            If Matplotlib is required and not installed.

        Examples
        --------
        >>> import howfar
        >>> from matplotlib.figure import Figure
        >>> ax = howfar.estimate(range(50), range(25, 75), rng=0).plot(Figure().subplots())
        """
        from howfar.render.sample_plots import plot_posteriors

        return plot_posteriors(self.posteriors, np.repeat(["x", "y"], self.sizes), ax)


def estimate(
    x: Any, y: Any, measure: Any = "hellinger", *, clusters: Any = None, serial: bool = False, rng: Any = None
) -> Estimate:
    """Estimate a distance between the distributions of two samples, with a lower confidence bound.

    A cross-fitted classifier gives each row a score z ≈ ln(q/p), and then, for example,
    H² ≈ 1 − √(mean_x e^(z/2) · mean_y e^(−z/2)). Model error biases the estimate toward 0.

    Parameters
    ----------
    x, y : array_like or table
        Samples with one row per observation, and at least 5 rows each. Columns may contain numbers,
        dates, categories, free text and missing values. Tables are matched by column name.
        `Samples(values, weights)` gives the rows sampling weights.
    measure : {"hellinger", "bhattacharyya", "js", "total_variation", "kl"} or callable
        The measure, by name or as the howfar function. "kl" is KL(x ‖ y). Logarithms are natural.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample. Rows with equal labels may be dependent,
        also across samples.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, optional
        The seed or generator for the folds and the model.

    Returns
    -------
    Estimate
        With `value`, `low`, `columns` and `posteriors`.

    Raises
    ------
    ValueError
        If `measure` is unknown, a sample has too few rows, or the columns or `clusters` do not match.
    TypeError
        If a sample is sparse or a parametric distribution, or a column has an unsupported dtype.

    Examples
    --------
    >>> import howfar
    >>> X, label = howfar.datasets.trunk(10_000, n_dim=1, n_informative=1, mu_0=0, mu_1=1, seed=0)
    >>> result = howfar.estimate(X[label == 0], X[label == 1], rng=0)
    >>> result.low < 0.3428 and abs(result.value - 0.3428) < 0.02
    True
    """
    name = MEASURE_REGISTRY.get_measure(measure, VariationalBound).name
    evaluation = evaluate_classifier(
        {"x": x, "y": y}, rng, tokenize_text=True, clusters=clusters, serial=serial
    )
    value, lower_bound = evaluation.estimate_measure(name), evaluation.compute_lower_bound(name)
    weighted = evaluation.posteriors * evaluation.sizes
    posteriors = weighted / weighted.sum(axis=1, keepdims=True)
    note = warn_of_limitation(evaluation.design)
    return Estimate(name, value, lower_bound, evaluation.columns, evaluation.sizes, posteriors, note)
