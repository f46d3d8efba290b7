"""The honest forest compared with treeple and scikit-learn: fit plus out-of-bag posteriors, 100 trees."""

import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from treeple import HonestForestClassifier as TreepleForest
from treeple.datasets import make_trunk_classification
from treeple.stats import build_oob_forest

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time

SIZES = ((1000, 1), (10_000, 20), (50_000, 20))


def fit_howfar(X, y):
    return howfar.HonestForestClassifier(random_state=0).fit(X, y).oob_decision_function_


def fit_treeple(X, y):
    """treeple's trees return counts. Pooling them is more accurate than averaging their proportions."""
    settings = {"max_samples": 1.6, "max_features": 0.3, "bootstrap": True, "stratify": True}
    forest = TreepleForest(n_estimators=100, n_jobs=-1, random_state=0, **settings)
    counts = np.nansum(build_oob_forest(forest, X, y)[1], axis=0)
    return counts / counts.sum(axis=1, keepdims=True)


def _fit_scikit_learn(X, y):
    """On small inputs it is faster without threads."""
    job_count = -1 if X.size > 10_000 else 1
    return RandomForestClassifier(oob_score=True, n_jobs=job_count, random_state=0).fit(X, y)


def _compute_rms_error(posteriors, X):
    means = np.arange(1, X.shape[1] + 1) ** -0.5
    return np.sqrt(np.mean((posteriors[:, 1] - expit(X @ means - means @ means / 2)) ** 2))


def _compare_with_peers(row_count, column_count):
    """The peers take too long to be run more than once."""
    X, y = howfar.datasets.trunk(row_count, column_count, seed=0)
    name = f"forest, {row_count:,} x {column_count}"
    seconds = measure_best_time(lambda: fit_howfar(X, y))
    peer_result, treeple_seconds = _time_fit(fit_treeple, X, y)
    yield Measurement(name, seconds, "s")
    yield Measurement(f"{name}, speed over treeple's", treeple_seconds / seconds, "x", at_least=10)
    yield Measurement(
        f"{name}, speed over scikit-learn's", _time_fit(_fit_scikit_learn, X, y)[1] / seconds, "x", at_least=3
    )
    yield Measurement(
        f"{name}, RMS error of posteriors (bound: treeple's)",
        _compute_rms_error(fit_howfar(X, y), X),
        at_most=_compute_rms_error(peer_result, X),
    )


def _time_fit(fit, X, y):
    start = time.perf_counter()
    return fit(X, y), time.perf_counter() - start


def _compare_input_types():
    rng = np.random.default_rng(0)
    X, y = howfar.datasets.trunk(5000, 20, seed=0)
    inputs = {
        "100 x 4": (X[::50, :4], y[::50]),
        "float32": (X.astype(np.float32), y),
        "pandas": (pd.DataFrame(X), y),
        "20% missing": (np.where(rng.random(X.shape) < 0.2, np.nan, X), y),
        "heavy ties": (X.round(), y),
        "20 classes": (X, (X[:, :3] @ [3, 2, 1]).round().clip(-10, 9)),
        "500 x 1,000": howfar.datasets.trunk(500, 1000, 10, seed=0),
    }
    for name, data in inputs.items():
        yield SpeedComparison(
            f"forest, {name}", partial(fit_howfar, *data), {"scikit-learn": partial(_fit_scikit_learn, *data)}
        )
    forest, peer = howfar.HonestForestClassifier(random_state=0).fit(X, y), _fit_scikit_learn(X, y)
    for rows in (X[:1], np.tile(X, (10, 1))):
        peers = {"scikit-learn": partial(peer.predict_proba, rows)}
        yield SpeedComparison(
            f"forest, predict_proba of {len(rows):,} rows", partial(forest.predict_proba, rows), peers
        )


def _compare_utilities():
    eta = np.random.default_rng(0).random(100_000)
    posteriors = np.column_stack([1 - eta, eta])

    def compute_without_validation():
        return np.sqrt(1 - np.sqrt(posteriors.prod(axis=1)).mean() / np.sqrt(posteriors.mean(axis=0).prod()))

    yield SpeedComparison(
        "posterior_hellinger",
        lambda: howfar.posterior_hellinger(posteriors),
        {},
        peer_targets={"NumPy": 1},
        references={"NumPy": compute_without_validation},
    )
    peers = {"treeple": lambda: make_trunk_classification(10_000, 20, 20, mu_0=0, mu_1=1, seed=0)}
    yield SpeedComparison(
        "datasets.trunk, 10,000 x 20", lambda: howfar.datasets.trunk(10_000, 20, seed=0), peers
    )


def generate_cases():
    fit_treeple(*howfar.datasets.trunk(100, seed=0))
    for size in SIZES:
        yield from _compare_with_peers(*size)
    yield from _compare_input_types()
    yield from _compare_utilities()
