"""A user's scikit-learn classifier as a learner for cross-fitting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from howfar.containers.adapters import is_library_instance, is_table
from howfar.inference.pooling.pooled_samples import PooledSamples
from howfar.inference.resampling.cross_fitting import Learner, ProgressCallback
from howfar.runtime.extras import import_extra

_REQUIRED_METHODS = ("get_params", "fit", "predict")


def create_sklearn_learner(
    classifier: Any,
    samples: Sequence[Any],
    pooled: PooledSamples,
    order: np.ndarray,
    rng: np.random.Generator,
) -> Learner:
    """Return a learner that fits clones of `classifier`, with each unset `random_state` drawn from `rng`."""
    if isinstance(classifier, type) or not all(hasattr(classifier, method) for method in _REQUIRED_METHODS):
        raise TypeError(
            "classifier must be a scikit-learn classifier such as LogisticRegression(), with get_params, "
            f"fit and predict; got {classifier!r:.80}."
        )
    base = import_extra("sklearn.base", "forest", "classifier=")
    if base.is_regressor(classifier):
        raise TypeError(f"classifier must be a classifier, not a regressor; got {classifier!r:.80}.")
    parameters = classifier.get_params()
    unset_seeds = [
        name for name, value in parameters.items() if name.endswith("random_state") and value is None
    ]
    seeded = base.clone(classifier).set_params(**dict.fromkeys(unset_seeds, int(rng.integers(2**31))))
    # A column transformer selects and encodes columns itself, and a text vectorizer requires strings.
    encodes_input = any(
        hasattr(step, "transformers") or hasattr(step, "build_analyzer") for step in parameters.values()
    )
    rows, labels = _concatenate_samples(samples) if encodes_input else pooled.build_matrix(), pooled.labels
    take_rows = getattr(rows, "iloc", rows).__getitem__

    def fit_and_score(
        train_rows: np.ndarray, test_rows: np.ndarray, report_progress: ProgressCallback
    ) -> tuple[np.ndarray, np.ndarray]:
        train_rows, test_rows = order[train_rows], order[test_rows]
        fitted = base.clone(seeded).fit(take_rows(train_rows), labels[train_rows])
        report_progress(1)
        return _predict_log_scores(fitted, take_rows(test_rows)), np.zeros(len(pooled.values))

    return fit_and_score


def _concatenate_samples(samples: Sequence[Any]) -> Any:
    """Concatenate the rows: pandas objects with pandas, other tables with Polars, the rest with NumPy."""
    for class_name in ("DataFrame", "Series"):
        if all(is_library_instance(sample, "pandas", class_name) for sample in samples):
            import pandas as pd

            return pd.concat(samples, ignore_index=True)
    if all(map(is_table, samples)):
        import polars as pl

        from howfar.containers.polars_conversion import convert_to_polars

        return pl.concat(map(convert_to_polars, samples), how="diagonal_relaxed")
    return np.concatenate(samples)


def _predict_log_scores(fitted: Any, rows: Any) -> np.ndarray:
    """Return log probabilities up to a constant per row, with shape (row_count, class_count)."""
    if hasattr(fitted, "predict_proba"):
        probabilities = fitted.predict_proba(rows)
    elif hasattr(fitted, "decision_function"):
        margins = fitted.decision_function(rows)
        return np.column_stack([-margins / 2, margins / 2]) if margins.ndim == 1 else margins
    else:
        probabilities = fitted.predict(rows)[:, None] == fitted.classes_
    # A classifier may return NaN for uninformative features; fmax makes the classes equally likely.
    return np.log(np.fmax(probabilities.astype(np.float64), np.finfo(np.float64).tiny))
