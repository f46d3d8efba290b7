"""An honest random forest, as a scikit-learn classifier."""

import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from howfar.inference.models.binning import compute_bin_codes, compute_bin_edges
from howfar.inference.models.honest_forest.calibration import calibrate_forest
from howfar.inference.models.honest_forest.kernels.splitting import OUT_OF_BAG
from howfar.inference.models.honest_forest.trees import grow_trees, plan_bootstrap
from howfar.inference.resampling.designs.base import scale_weights
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.extras import import_extra
from howfar.runtime.first_run import KernelPlan, shorten_first_run
from howfar.runtime.threads import map_blocks

_base, _validation, _multiclass = (
    import_extra(f"sklearn.{module}", "forest", "HonestForestClassifier")
    for module in ("base", "utils.validation", "utils.multiclass")
)

_VALIDATION_OPTIONS = {"dtype": (np.float64, np.float32), "ensure_all_finite": "allow-nan"}
# At this ratio only one row in 20,000 is out of bag.
_MAX_DRAWS_PER_ROW = 10
_MAX_FEATURES_RULES = {"sqrt": math.sqrt, "log2": math.log2}

_KERNELS = "howfar.inference.models.honest_forest.kernels"
KERNEL_PLAN = KernelPlan(
    interpreter_costs={},
    signatures={
        f"{_KERNELS}.leaves:add_leaf_counts": "uint8[2] uint32[1] float64[1] uint32[1] uint32[2] float32[2]",
        f"{_KERNELS}.leaves:convert_counts_to_posteriors": "uint32[2] float64[1] float64 float32[2]",
        f"{_KERNELS}.leaves:add_posteriors": (
            "uint8[2] uint32[2] float32[2] int64[1] uint8[2] int64 int64 float64[2]"
        ),
    },
    first_kernel=f"{_KERNELS}.splitting:draw_roles",
)


class HonestForestClassifier(_base.ClassifierMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """A random forest whose leaf values are estimated from rows that did not choose the splits.

    Each tree draws a bootstrap sample. Half of its distinct rows grow the tree to purity by the Gini
    criterion, and the other half estimate the leaves. Splits with few estimation rows and no significant
    effect are shrunk. The shrinkage and the scale of the log odds are calibrated on the out-of-bag rows.
    Columns are binned into at most 255 quantile bins, and NaN is a missing value.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : float, int or None, default=1.6
        The draws per tree: a float is a multiple of the row count (at most 10), and an int is a count.
    max_features : float, int, {"sqrt", "log2"} or None, default=0.3
        The columns tried at each split: a proportion, a count, a rule, or None for all.
    stratify : bool, default=True
        Whether to draw from each class in proportion to its size.
    random_state : int, RandomState or Generator, optional
        A seed gives the same forest with any number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Each training row's posteriors, from the trees for which it was out of bag.
    oob_score_ : float
        The accuracy of those posteriors.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's proportion of the impurity decrease.

    Raises
    ------
    ImportError
        If scikit-learn is not installed. Parameters are validated by `fit`.

    Examples
    --------
    >>> import howfar
    >>> X, y = howfar.datasets.trunk(1000, n_dim=1, n_informative=1, mu_0=0, mu_1=1, seed=0)
    >>> forest = howfar.HonestForestClassifier(random_state=0).fit(X, y)
    >>> 0.3 < howfar.posterior_hellinger(forest.oob_decision_function_) < 0.4
    True
    """

    def __init__(
        self,
        n_estimators: int = 100,
        max_samples: float | None = 1.6,
        max_features: float | str | None = 0.3,
        stratify: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.stratify = stratify
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @shorten_first_run(KERNEL_PLAN)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees, and compute the out-of-bag posteriors.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Numeric features. NaN is a missing value.
        y : array_like of shape (n_samples,)
            Class labels.
        sample_weight : array_like of shape (n_samples,), optional
            Non-negative sampling weights. Only their ratios matter, so a weight of 2 is not two rows.

        Returns
        -------
        HonestForestClassifier
            This estimator.

        Raises
        ------
        ValueError
            If a parameter is out of range, `X` has an infinite value, `y` is not a vector of labels, or
            `sample_weight` is invalid.

        Examples
        --------
        >>> import howfar
        >>> howfar.HonestForestClassifier(random_state=0).fit(*howfar.datasets.trunk(200, seed=0)).classes_
        array([0, 1])
        """
        X, y = _validation.validate_data(self, X, y, **_VALIDATION_OPTIONS)
        _multiclass.check_classification_targets(y)
        seeds, draws_per_row, max_features = (
            self._draw_seeds(),
            self._resolve_max_samples(len(X)),
            self._resolve_max_features(X.shape[1]),
        )
        weights = _validate_sample_weight(sample_weight, len(X))
        # A row of weight 0 affects nothing, and is out of bag for every tree.
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self.classes_, labels = np.unique(y[rows], return_inverse=True)
        labels, weights = labels.astype(np.uint32), weights[rows]
        self._edges = np.array(
            [compute_bin_edges(column.astype(np.float64), split_at_gaps=True) for column in X[rows].T]
        )
        codes = self._bin_features(X[rows])
        bootstrap = plan_bootstrap(labels if self.stratify else np.zeros_like(labels), draws_per_row)
        trees, roles = grow_trees(
            codes, labels, bootstrap, max_features, seeds, weights if np.ptp(weights) else None
        )
        _warn_if_never_out_of_bag(roles)
        self._forest = calibrate_forest(trees, codes, labels, roles, weights)
        self.feature_importances_ = trees.gains / (trees.gains.sum() or 1)
        posteriors = self._forest.predict_posteriors(codes, roles)
        self.oob_score_ = float(np.average(posteriors.argmax(axis=1) == labels, weights=weights))
        if len(labels) < len(X):
            self.oob_decision_function_ = self._forest.predict_posteriors(self._bin_features(X))
            self.oob_decision_function_[rows] = posteriors
        else:
            self.oob_decision_function_ = posteriors
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the posterior probability of each class.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Numeric features, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` has an infinite value, or other columns than in `fit`.

        Examples
        --------
        >>> import howfar
        >>> forest = howfar.HonestForestClassifier(random_state=0).fit(*howfar.datasets.trunk(200, seed=0))
        >>> forest.predict_proba([[0.5]]).shape
        (1, 2)
        """
        _validation.check_is_fitted(self)
        X = _validation.validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        return self._forest.predict_posteriors(self._bin_features(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the natural logarithm of each posterior probability.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Numeric features, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` has an infinite value, or other columns than in `fit`.

        Examples
        --------
        >>> import howfar
        >>> forest = howfar.HonestForestClassifier(random_state=0).fit(*howfar.datasets.trunk(200, seed=0))
        >>> bool(forest.predict_log_proba([[0.5]]).max() < 0)
        True
        """
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Numeric features, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Elements of `classes_`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` has an infinite value, or other columns than in `fit`.

        Examples
        --------
        >>> import howfar
        >>> forest = howfar.HonestForestClassifier(random_state=0).fit(*howfar.datasets.trunk(200, seed=0))
        >>> forest.predict([[-2], [3]])
        array([0, 1])
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _bin_features(self, X: np.ndarray) -> np.ndarray:
        codes = np.empty(X.shape[::-1], np.uint8)

        def bin_columns(start: int, stop: int) -> None:
            for index in range(start, stop):
                codes[index] = compute_bin_codes(X[:, index], self._edges[index])

        map_blocks(bin_columns, len(codes), 15 * len(X))
        return codes

    def _draw_seeds(self) -> np.ndarray:
        count, source = self.n_estimators, self.random_state
        if not isinstance(count, Integral) or count < 1:
            raise InvalidParameterError("n_estimators", "an integer of at least 1", count)
        if not isinstance(source, np.random.Generator):
            source = np.random.default_rng(_validation.check_random_state(source).randint(2**31, size=4))
        return source.integers(2**63, size=count)

    def _resolve_max_samples(self, row_count: int) -> float:
        value = 1.0 if self.max_samples is None else self.max_samples
        ratio = value / row_count if isinstance(value, Integral) else value
        if not isinstance(ratio, Real) or not 0 < float(ratio) <= _MAX_DRAWS_PER_ROW:
            constraint = f"positive and at most {_MAX_DRAWS_PER_ROW} times the row count"
            advice = "A float is a multiple of the row count, and an int is a number of draws."
            raise InvalidParameterError("max_samples", constraint, value, advice)
        return float(ratio)

    def _resolve_max_features(self, column_count: int) -> int:
        value: Any = 1.0 if self.max_features is None else self.max_features
        if isinstance(value, str) and value in _MAX_FEATURES_RULES:
            return max(1, int(_MAX_FEATURES_RULES[value](column_count)))
        if isinstance(value, Integral) and 1 <= int(value) <= column_count:
            return int(value)
        if isinstance(value, Real) and 0 < float(value) <= 1:
            return max(1, int(float(value) * column_count))
        constraint = f"a proportion in (0, 1], an integer from 1 to {column_count}, 'sqrt', 'log2' or None"
        raise InvalidParameterError("max_features", constraint, value)


def _validate_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return the weights, scaled to sum to their effective sample size."""
    if sample_weight is None:
        return np.ones(row_count)
    weights = _validation.check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight must have shape ({row_count},); got {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise InvalidParameterError("sample_weight", "non-negative, and not all zero", weights)
    return scale_weights(weights, np.zeros(row_count, np.intp))


def _warn_if_never_out_of_bag(roles: np.ndarray) -> None:
    count = np.count_nonzero(roles.min(axis=0) != OUT_OF_BAG)
    if count:
        warnings.warn(
            f"{count} of {roles.shape[1]} rows were drawn by every tree, so their out-of-bag posteriors "
            "are the class priors. Increase n_estimators or decrease max_samples.",
            stacklevel=4,
        )
