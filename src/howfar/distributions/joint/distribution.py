"""Joint probability tables of named, discrete variables."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from howfar.backends.arrays import Array
from howfar.containers.labels import Labels, normalize_labels
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import (
    DENSITY_PRIMITIVES,
    dispatch_formula,
    register_fallback,
    register_formula,
)
from howfar.distributions.joint import conversion, frames
from howfar.distributions.joint.information import sum_entropy_terms, sum_information_terms
from howfar.distributions.joint.sparse_table import SparseTable, align_table_weights
from howfar.distributions.units import convert_from_nats
from howfar.distributions.variables import VariableIndex, format_name_list, normalize_variable_names
from howfar.render.grid import format_grid

Names = Hashable | Iterable[Hashable]
_LABEL_COLLECTIONS = (list, set, frozenset, range, np.ndarray)
_MAX_UNSCALED_WEIGHT = 2.0**53


class Joint(Distribution):
    """The joint distribution of named, discrete variables, proportional to a table of weights.

    Measures match variables by name and cells by label. A joint is immutable: its methods return new ones.

    Parameters
    ----------
    table : dict, pandas Series, pandas crosstab or array_like
        Non-negative weights, keyed by tuples of labels or with one axis per variable.
    names : iterable of hashable, optional
        The variable names. The default is the names in a pandas index or in `labels`, or else 0, 1, ...
    labels : list or dict of lists, optional
        For an array, the labels along each axis, in order or by variable. The default is 0, 1, ...

    Raises
    ------
    ValueError
        If a weight is negative or not finite, all are 0, or `names` or `labels` do not match `table`.
    TypeError
        If `table` is a frame of observations, which `from_frame` reads.

    Examples
    --------
    >>> import howfar
    >>> joint = howfar.Joint({("rain", "wet"): 3, ("rain", "dry"): 1, ("sun", "dry"): 4}, ["sky", "road"])
    >>> joint.given(road="dry")
    sky   probability
    rain          0.2
    sun           0.8
    >>> round(joint.mutual_information("sky", "road", base=2), 4)
    0.5488
    """

    def __init__(self, table: Any, names: Iterable[Hashable] | None = None, labels: Any = None) -> None:
        self._set_table(
            *conversion.convert_table(table, () if names is None else VariableIndex(names).names, labels)
        )

    def _set_table(self, names: Sequence[Hashable], table: SparseTable) -> Self:
        max_weight = table.weights.max(initial=0)
        if not max_weight:
            raise ValueError("All weights are 0, but at least one must be positive.")
        if not 0.5 <= max_weight <= _MAX_UNSCALED_WEIGHT:
            # Scaling by a power of two is exact, and keeps every sum in range.
            table = table._replace(weights=table.weights * 2.0 ** min(-math.frexp(max_weight)[1], 1023))
        self._variables, self._table = VariableIndex(names), table.merge_duplicates()
        self._total_weight = float(self._table.weights.sum())
        return self

    @classmethod
    def from_frame(cls, frame: Any, columns: Names = None, *, weights: Hashable = None) -> Self:
        """Create the empirical joint distribution of the rows of a table.

        Parameters
        ----------
        frame : pandas, Polars, Arrow or Dask frame, dict of columns, or list of dicts
            One row per observation. A missing value has the label None.
        columns : hashable or iterable of hashable, optional
            The variables; by default all columns except `weights`.
        weights : hashable, optional
            The name of a column of row weights.

        Returns
        -------
        Joint

        Raises
        ------
        ValueError
            If `frame` is empty, a name is unknown, a weight is invalid, or a column is continuous: it has
            fractional values, and more than 10 distinct values plus one per 10 rows.
        TypeError
            If `frame` has no named columns.

        Examples
        --------
        >>> import howfar
        >>> howfar.Joint.from_frame({"sky": ["rain", "sun", "sun", "sun"]}).to_dict()
        {'rain': 0.25, 'sun': 0.75}
        """
        return cls.__new__(cls)._set_table(*frames.count_rows(frame, columns, weights))

    @classmethod
    def from_conditional(cls, prior: Any, likelihood: Any, names: Iterable[Hashable] | None = None) -> Self:
        """Create P(a, b) = P(a) P(b | a) from a prior and a likelihood.

        Parameters
        ----------
        prior : dict, pandas Series, vector, Categorical or Joint
            The weights of a. A `Joint` is extended by one variable.
        likelihood : dict of dicts, matrix or pandas DataFrame
            The probabilities of b, with one row per value of a. If `prior` has several variables, the keys
            are tuples of its labels.
        names : iterable of hashable, optional
            All variable names or, if `prior` is a `Joint`, only the new one. The default is 0, 1, ...

        Returns
        -------
        Joint

        Raises
        ------
        ValueError
            If a weight is invalid, a row is missing or does not sum to 1, or `names` does not match.

        Examples
        --------
        >>> import howfar
        >>> likelihood = {"sick": {"+": 0.9, "-": 0.1}, "well": {"+": 0.1, "-": 0.9}}
        >>> joint = howfar.Joint.from_conditional({"sick": 0.01, "well": 0.99}, likelihood, ["state", "test"])
        >>> round(joint.given(test="+").probability("sick"), 4)
        0.0833
        """
        prior_joint = prior if isinstance(prior, Joint) else cls(conversion.convert_vector(prior, "prior"))
        variable_count = len(prior_joint.names) + 1
        names = normalize_variable_names(range(variable_count) if names is None else names)
        if prior is prior_joint and len(names) == 1:
            names = (*prior_joint.names, *names)
        if len(names) != variable_count or (
            prior is prior_joint and variable_count > 2 and names[:-1] != prior_joint.names
        ):
            raise ValueError(
                f"names must list the prior's variables and one more; got {format_name_list(names)}."
            )
        return cls.__new__(cls)._set_table(names, conversion.extend_table(prior_joint._table, likelihood))

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the variables, in order."""
        return self._variables.names

    @property
    def labels(self) -> dict[Any, Labels]:
        """The labels of each variable."""
        return dict(zip(self.names, self._table.levels, strict=True))

    def to_dict(self) -> dict[Any, float]:
        """Return the probabilities of the cells whose probability is positive.

        Returns
        -------
        dict
            Keyed by tuples of labels, or by bare labels if there is one variable.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> joint.to_dict()
        {(0, 0): 0.375, (0, 1): 0.125, (1, 1): 0.5}
        """
        return dict(
            zip(self._table.list_keys(), (self._table.weights / self._total_weight).tolist(), strict=True)
        )

    def _create_marginal(self, variables: Sequence[int], table: SparseTable) -> Self:
        names = [self.names[i] for i in variables]
        return type(self).__new__(type(self))._set_table(names, table.select_variables(variables))

    def _find_variables(self, *name_lists: Names) -> list[int]:
        """Return the indices of the variables. Each argument is a name or a list of names."""
        return self._variables.find_indices(
            [name for names in name_lists for name in normalize_variable_names(names)]
        ).tolist()

    def marginal(self, *names: Names) -> Self:
        """Return the marginal distribution of some of the variables.

        Parameters
        ----------
        *names : hashable or iterable of hashable
            The variables, in the order of the result.

        Returns
        -------
        Joint

        Raises
        ------
        ValueError
            If a name is unknown or repeats.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> joint.marginal("b").to_dict()
        {0: 0.375, 1: 0.625}
        """
        return self._create_marginal(self._find_variables(*names), self._table)

    def given(self, values: Mapping[Any, Any] | None = None, /, **by_name: Any) -> Self:
        """Return the conditional distribution of the other variables, given labels for some.

        Parameters
        ----------
        values : mapping, optional
            A label for each conditioned variable. A list or set means any of its labels, and keeps that
            variable in the result.
        **by_name
            The same as keyword arguments.

        Returns
        -------
        Joint

        Raises
        ------
        ValueError
            If a name or label is unknown, the condition has probability 0, or no variable remains.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> joint.given(a=0).to_dict()
        {0: 0.75, 1: 0.25}
        """
        values = {**({} if values is None else values), **by_name}
        mask = self._match_cells(values, "The condition has probability 0")
        if not mask.any():
            condition = " and ".join(f"{name} = {value!r}" for name, value in values.items())
            raise ValueError(f"The condition {condition} has probability 0.")
        remaining = [
            i for i, name in enumerate(self.names) if isinstance(values.get(name, []), _LABEL_COLLECTIONS)
        ]
        if not remaining:
            raise ValueError(
                "The condition fixes every variable, so none remains. Use probability for its probability."
            )
        return self._create_marginal(remaining, self._table.filter_cells(mask))

    def probability(self, /, *labels: Any, **by_name: Any) -> float:
        """Return the probability of a cell or an event.

        Parameters
        ----------
        *labels
            One label per variable, in order; or one mapping, as for `given`.
        **by_name
            Labels, or lists of labels, for some of the variables.

        Returns
        -------
        float

        Raises
        ------
        ValueError
            If a name or label is unknown, or the number of labels is wrong.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> joint.probability(0, 1), joint.probability(b=1)
        (0.125, 0.625)
        """
        single_argument = labels[0] if len(labels) == 1 else None
        if isinstance(single_argument, Mapping):
            labels, by_name = (), {**single_argument, **by_name}
        elif isinstance(single_argument, tuple) and len(self.names) > 1:
            labels = single_argument
        if (len(labels), bool(by_name)) not in ((len(self.names), False), (0, True)):
            raise ValueError(
                f"Pass one label for each of {format_name_list(self.names)}, or pass labels by name."
            )
        mask = self._match_cells(by_name or dict(zip(self.names, labels, strict=True)), "Unknown outcome")
        return min(float(self._table.weights[mask].sum()) / self._total_weight, 1.0)

    def _match_cells(self, values: Mapping[Any, Any], error_prefix: str) -> np.ndarray:
        """Return a mask of the cells that have these labels."""
        mask = np.ones(len(self._table.weights), bool)
        for name, value in values.items():
            (variable,) = self._variables.find_indices([name])
            known_labels = self._table.levels[variable]
            is_allowed = np.zeros(len(known_labels), bool)
            for label in normalize_labels(value if isinstance(value, _LABEL_COLLECTIONS) else [value]):
                if label not in known_labels:
                    raise ValueError(
                        f"{error_prefix}: {name!r} has no label {label!r}, "
                        f"only {format_name_list(known_labels)}."
                    )
                is_allowed[known_labels.index(label)] = True
            mask &= is_allowed[self._table.codes[variable]]
        return mask

    def entropy(self, *names: Names, given: Names = None, base: float | None = None) -> float:
        """Return the entropy −Σ P(a, c) ln P(a | c), where a is `names` and c is `given`.

        Parameters
        ----------
        *names : hashable or iterable of hashable
            The variables a; by default all.
        given : hashable or iterable of hashable, optional
            The conditioning variables.
        base : float, optional
            The base of the logarithm. The default gives nats, and 2 gives bits.

        Returns
        -------
        float

        Raises
        ------
        ValueError
            If a name is unknown or repeats, or `base` is invalid.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> joint.entropy("a", base=2)
        1.0
        """
        c = [] if given is None else self._find_variables(given)
        a = self._find_variables(*names) if names else range(len(self.names))
        return convert_from_nats(sum_entropy_terms(self._table, a, c) / self._total_weight, base)

    def conditional_entropy(self, names: Names, given: Names, *, base: float | None = None) -> float:
        """Return the conditional entropy of `names` given `given`.

        Parameters
        ----------
        names, given : hashable or iterable of hashable
            The variables, and the conditioning variables.
        base : float, optional
            The base of the logarithm. The default gives nats, and 2 gives bits.

        Returns
        -------
        float

        Raises
        ------
        ValueError
            If a name is unknown or repeats, or `base` is invalid.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> round(joint.conditional_entropy("a", "b", base=2), 4)
        0.4512
        """
        return self.entropy(names, given=given, base=base)

    def mutual_information(
        self, first: Names, second: Names, *, given: Names = None, base: float | None = None
    ) -> float:
        """Return the mutual information Σ P(a, b, c) ln [P(a, b | c) / P(a | c) P(b | c)].

        Parameters
        ----------
        first, second : hashable or iterable of hashable
            The variables a and b.
        given : hashable or iterable of hashable, optional
            The conditioning variables c.
        base : float, optional
            The base of the logarithm. The default gives nats, and 2 gives bits.

        Returns
        -------
        float

        Raises
        ------
        ValueError
            If a name is unknown or repeats, or `base` is invalid.

        Examples
        --------
        >>> import howfar
        >>> joint = howfar.Joint([[3, 1], [0, 4]], ["a", "b"])
        >>> round(joint.mutual_information("a", "b", base=2), 4)
        0.5488
        """
        a, b, c = (
            self._find_variables(first),
            self._find_variables(second),
            [] if given is None else self._find_variables(given),
        )
        return convert_from_nats(sum_information_terms(self._table, a, b, c) / self._total_weight, base)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return ()

    def select(self, index: tuple[Any, ...]) -> Self:
        raise TypeError("A Joint is one distribution, not a batch. Compare the tables a pair at a time.")

    def __repr__(self) -> str:
        rows = [key if len(self.names) > 1 else (key,) for key in self._table.list_keys()]
        return format_grid(
            ["probability"], rows, self._table.weights[:, None] / self._total_weight, corner=self.names
        )


def _convert_to_categorical(value: Distribution) -> Distribution:
    if not isinstance(value, Joint):
        return value
    return Categorical(dict(zip(value._table.list_keys(), value._table.weights.tolist(), strict=True)))


def _evaluate_pair(name: str, p: Distribution, q: Distribution, **options: Any) -> Array:
    if not (isinstance(p, Joint) and isinstance(q, Joint)):
        return dispatch_formula(name, _convert_to_categorical(p), _convert_to_categorical(q), **options)
    # Two single variables, such as the marginals "before" and "after", match regardless of their names.
    order = [0]
    if len(p.names) + len(q.names) > 2:
        p._variables.validate_same_names(q._variables, "marginal")
        order = q._variables.find_indices(p.names).tolist()
    return dispatch_formula(
        name, *map(Categorical, align_table_weights(p._table, q._table.select_variables(order))), **options
    )


register_formula("entropy", Joint)(Joint.entropy)
register_fallback(_evaluate_pair, Joint, (*DENSITY_PRIMITIVES, "cross_entropy", "hellinger"))
