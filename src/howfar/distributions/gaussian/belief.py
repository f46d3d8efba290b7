"""Bayes linear beliefs: means and covariances of named variables."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy, convert_to_real_array
from howfar.distributions.gaussian import kinematics
from howfar.distributions.gaussian.batches import Moments
from howfar.distributions.gaussian.covariance import factorize_covariance
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.gaussian.singular import bound_mean_error, get_support
from howfar.distributions.gaussian.support import (
    MEAN_ROUNDING,
    Support,
    compute_rank_tolerance,
    convert_to_correlation,
)
from howfar.distributions.variables import VariableIndex, format_name_list
from howfar.render.grid import format_grid
from howfar.render.quoting import escape_control_characters
from howfar.runtime.errors import InvalidParameterError

_MAX_PRINTED_DIMENSION = 8


def _read_observation(value: Any, name: Any) -> float:
    array = convert_to_numpy(convert_to_real_array(value, f"The value of {name!r}"))
    if array.ndim or not math.isfinite(array):
        raise ValueError(f"The value of {name!r} is {array}, but it must be a single finite number.")
    return float(array)


class Belief(MultivariateNormal):
    """The means and covariances of named variables. Measures treat it as the normal with these moments.

    Variables are matched by name, in any order. A belief is immutable: its methods return new ones.

    Parameters
    ----------
    names : iterable of hashable
        The distinct names of the d variables.
    mean : array_like of shape (d,), dict or pandas Series
        A dict or Series is read by label.
    cov : array_like of shape (d, d), dict of dicts or pandas DataFrame
        Symmetric and positive semi-definite; it may be singular. A dict or frame is read by label.
    name : str, optional
        The title in the printed form and in plots.

    Raises
    ------
    ValueError
        If a name repeats, the shapes or labels do not match `names`, or the moments are invalid.
    TypeError
        If `names` is a set, or the moments are not real numbers.

    Examples
    --------
    >>> import howfar
    >>> prior = howfar.Belief(["x", "y"], [1, 2], [[1, 0.5], [0.5, 1]], name="Prior")
    >>> prior.observe({"x": 2})
    Prior, adjusted
       mean        sd  cov x  cov y
    x     2         0      0      0
    y   2.5  0.866025      0   0.75
    """

    def __init__(self, names: Iterable[Hashable], mean: Any, cov: Any, name: str | None = None) -> None:
        self._variables, self.name = VariableIndex(names), name
        mean = np.atleast_1d(
            convert_to_numpy(convert_to_real_array(self._order_by_label(mean, "mean"), "mean"))
        )
        cov = np.atleast_2d(convert_to_numpy(convert_to_real_array(self._order_by_label(cov, "cov"), "cov")))
        size = len(self.names)
        if mean.shape != (size,) or cov.shape != (size, size):
            raise ValueError(
                f"For {size} names, mean must have shape ({size},) and cov ({size}, {size}); "
                f"got {mean.shape} and {cov.shape}."
            )
        self._set_moments(mean, cov, self.names)

    def _order_by_label(self, values: Any, parameter: str) -> Any:
        """Order a dict, Series or frame by `names`, unless it has the default labels 0, 1, ..."""
        if not hasattr(values, "keys"):
            return values
        labels = list(values.keys())
        if (
            not isinstance(values, Mapping)
            and labels == list(range(len(labels)))
            and set(labels) != set(self.names)
        ):
            return values
        if len(self._variables.find_indices(labels)) < len(self.names):
            missing = [name for name in self.names if name not in labels]
            raise ValueError(f"{parameter} has no entry for {format_name_list(missing)}.")
        return [self._order_by_label(values[name], parameter) for name in self.names]

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the variables, in order."""
        return self._variables.names

    def subset(self, names: Iterable[Hashable]) -> "Belief":
        """Return the marginal belief about some of the variables.

        Parameters
        ----------
        names : iterable of hashable
            The variables, in the order of the result.

        Returns
        -------
        Belief

        Raises
        ------
        ValueError
            If a name is unknown or repeats.

        Examples
        --------
        >>> import howfar
        >>> prior = howfar.Belief(["x", "y"], [1, 2], [[1, 0.5], [0.5, 1]])
        >>> prior.subset(["y"]).mean
        array([2.])
        """
        indices = self._variables.find_indices(names)
        names, error = [self.names[i] for i in indices], bound_mean_error(self._moments)[indices]
        return self._create_derived(
            VariableIndex(names), self.mean[indices], error, self.cov[np.ix_(indices, indices)], self.name
        )

    def _create_derived(
        self, variables: VariableIndex, mean: np.ndarray, error: np.ndarray, cov: np.ndarray, name: str | None
    ) -> "Belief":
        """Create a belief computed from this one, which inherits its rounding tolerance."""
        belief = Belief.__new__(Belief)
        belief._variables, belief.name, belief._epsilon = variables, name, self._epsilon
        belief._moments = Moments(mean, factorize_covariance(cov, self._epsilon, variables.names), error)
        return belief

    def observe(self, data: Mapping[Any, float]) -> "Belief":
        """Return the Bayes linear adjustment by observed values.

        With D the observed variables, W their covariance and K = V[:, D] W⁺, the mean becomes
        m + K(d − m_D) and the covariance V − KWKᵀ.

        Parameters
        ----------
        data : mapping or pandas Series
            The observed value of each variable in D.

        Returns
        -------
        Belief
            Over the same variables. The observed ones have variance 0.

        Raises
        ------
        ValueError
            If a name is unknown, or a value is not finite or is outside the support of this belief.
        TypeError
            If `data` is not a mapping.

        Examples
        --------
        >>> import howfar
        >>> prior = howfar.Belief(["x", "y"], [1, 2], [[1, 0.5], [0.5, 1]])
        >>> prior.observe({"x": 2}).mean
        array([2. , 2.5])
        """
        if not hasattr(data, "keys"):
            raise TypeError(f"data must be a mapping from names to values; got {type(data).__name__}.")
        names = list(data.keys())
        if not names:
            return self
        values, count = np.array([_read_observation(data[name], name) for name in names]), len(names)
        support = Support(
            np.empty((count, 0)), np.empty(0, int), np.zeros(count), compute_rank_tolerance(count)
        )
        indices = self._variables.find_indices(names)
        return self._apply_updates(
            [kinematics.BeliefUpdate(indices, values, MEAN_ROUNDING * abs(values), support)], 0.0
        )

    def adjust(self, info: "Belief", *more: "Belief") -> "Belief":
        """Return the adjustment by new beliefs about some of the variables (Bayes linear kinematics).

        For one source (m′, W′), the mean becomes m + K(m′ − m_D) and the covariance V − K(W − W′)Kᵀ.
        Several sources each add their gain in precision over the prior, so their order does not matter.

        Parameters
        ----------
        info, *more : Belief
            The sources, each over a subset of the variables.

        Returns
        -------
        Belief
            Over the same variables.

        Raises
        ------
        ValueError
            If a name is unknown, a source is outside the support of this belief, or the sources contradict
            each other or together leave no precision.
        TypeError
            If a source is not a Belief.

        Examples
        --------
        >>> import howfar
        >>> prior = howfar.Belief(["x", "y"], [1, 2], [[1, 0.5], [0.5, 1]])
        >>> prior.adjust(howfar.Belief(["x"], [3], [[0.5]])).mean
        array([3., 3.])
        """
        sources = [self._convert_to_update(belief) for belief in (info, *more)]
        return self._apply_updates(sources, None if more else info.cov)

    def _apply_updates(self, sources: Sequence[kinematics.BeliefUpdate], source_cov: Any) -> "Belief":
        """Return the adjusted belief. `source_cov` is the covariance of a single source, or else None."""
        prior_mean, prior_cov, support = (
            self._moments.mean,
            self._moments.cov.matrix,
            get_support(self._moments.cov),
        )
        prior = kinematics.FactoredBelief(prior_mean, bound_mean_error(self._moments), support.root)
        try:
            mean, error, root = kinematics.adjust_belief(prior, support.truncation_sd, sources)
        except kinematics.AdjustmentError as failure:
            raise ValueError(
                failure.reason.format(format_name_list([self.names[i] for i in failure.variables]))
            ) from None
        cov = root @ root.T
        # Elements that the update does not affect are copied, so they stay exact.
        variables = np.concatenate([source.variables for source in sources])
        (unaffected,) = (~prior_cov[variables].any(axis=0)).nonzero()
        if len(unaffected):
            mean[unaffected] = prior_mean[unaffected]
            cov[unaffected], cov[:, unaffected] = prior_cov[unaffected], prior_cov[:, unaffected]
        if source_cov is not None:
            cov[variables[:, None], variables] = source_cov
        name = self.name and f"{str(self.name).removesuffix(', adjusted')}, adjusted"
        return self._create_derived(self._variables, mean, error, cov, name)

    def _convert_to_update(self, belief: "Belief") -> kinematics.BeliefUpdate:
        if not isinstance(belief, Belief):
            raise TypeError(
                f"Each argument of adjust must be a Belief; got {type(belief).__name__}. "
                "For data use observe, and for a list of sources write adjust(*sources)."
            )
        indices = self._variables.find_indices(belief.names)
        return kinematics.BeliefUpdate(
            indices, belief.mean, bound_mean_error(belief._moments), get_support(belief._moments.cov)
        )

    def resolution(self, adjusted: "Belief") -> dict[Any, float]:
        """Return the proportion of each variable's variance that an adjustment removed: 1 − after/before.

        Parameters
        ----------
        adjusted : Belief
            Over some or all of the variables.

        Returns
        -------
        dict
            By name. A value is negative if the variance increased, and 0 if it is 0 in both beliefs.

        Raises
        ------
        ValueError
            If `adjusted` has an unknown variable.
        TypeError
            If `adjusted` is not a Belief.

        Examples
        --------
        >>> import howfar
        >>> prior = howfar.Belief(["x", "y"], [1, 2], [[1, 0.5], [0.5, 1]])
        >>> round(prior.resolution(prior.observe({"x": 2}))["y"], 12)
        0.25
        """
        if not isinstance(adjusted, Belief):
            raise TypeError(f"adjusted must be a Belief; got {type(adjusted).__name__}.")
        indices = self._variables.find_indices(adjusted.names)
        before, after = self.cov.diagonal()[indices], adjusted.cov.diagonal()
        with np.errstate(all="ignore"):
            proportions = np.where(before == after, 0.0, (before - after) / before)
        return {self.names[indices[i]]: float(proportions[i]) for i in np.argsort(indices)}

    @property
    def correlation(self) -> np.ndarray:
        """The correlation matrix, with NaN for a variable of variance 0."""
        correlation, sd = convert_to_correlation(self.cov)
        np.fill_diagonal(correlation, 1.0)
        return np.where(np.outer(sd > 0, sd > 0), correlation.clip(-1, 1), np.nan)

    def plot(self, kind: str = "covariance", *, ax: Any = None) -> Any:
        """Draw a heat map of the covariance or correlation matrix.

        Parameters
        ----------
        kind : {"covariance", "correlation"}, default "covariance"
            The matrix to draw.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        ValueError
            If `kind` is invalid.
        ModuleNotFoundError
            If the `plot` extra is not installed.

        Examples
        --------
        >>> import howfar
        >>> from matplotlib.figure import Figure
        >>> prior = howfar.Belief(["x", "y"], [1, 2], [[1, 0.5], [0.5, 1]])
        >>> len(prior.plot("correlation", ax=Figure().subplots()).images)
        1
        """
        from howfar.render.heatmap import plot_heatmap

        if kind not in ("covariance", "correlation"):
            raise InvalidParameterError("kind", "'covariance' or 'correlation'", kind)
        matrix = self.cov if kind == "covariance" else self.correlation
        return plot_heatmap(matrix, self.names, title=self.name, quantity=kind, ax=ax)

    def _align_moments(self, p: MultivariateNormal) -> Moments:
        if not isinstance(p, Belief) or p.names == self.names:
            return super()._align_moments(p)
        p._variables.validate_same_names(self._variables, "subset")
        return self.subset(p.names)._moments

    def __repr__(self) -> str:
        header, columns = ["mean", "sd"], [self.mean, np.sqrt(self.cov.diagonal())]
        if self.dimension <= _MAX_PRINTED_DIMENSION:
            header += [f"cov {name}" for name in self.names]
            columns += list(self.cov)
        table = format_grid(header, [(name,) for name in self.names], np.column_stack(columns))
        return f"{escape_control_characters(str(self.name or 'Belief'))}\n{table}"
