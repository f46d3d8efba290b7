import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import howfar


def fit_forest(X, y, **parameters):
    return howfar.HonestForestClassifier(**{"random_state": 0, **parameters}).fit(X, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_forest_passes_sklearn_estimator_checks(monkeypatch):
    # With array-api-compat installed, scikit-learn 1.6 cannot import its checks without this.
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    from sklearn.utils.estimator_checks import check_estimator

    # As for scikit-learn's own forests: a bootstrap draws a weighted row and its copies differently.
    expected = {"check_sample_weight_equivalence_on_dense_data": "weights are not row counts"}
    results = check_estimator(
        howfar.HonestForestClassifier(n_estimators=20), expected_failed_checks=expected, on_fail=None
    )
    assert len(results) > 40
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_forest_is_reproducible_across_threads_and_pickling():
    X, y = howfar.datasets.trunk(3000, 6, seed=0)
    try:
        forests = [howfar.set_threads(count) or fit_forest(X, y) for count in (1, 3)]
    finally:
        howfar.set_threads(None)
    first, second = forests[0], pickle.loads(pickle.dumps(forests[1]))
    assert np.array_equal(first.oob_decision_function_, second.oob_decision_function_)
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))
    assert not np.array_equal(first.predict_proba(X), fit_forest(X, y, random_state=1).predict_proba(X))


@pytest.mark.parametrize(("column_count", "max_error"), [(1, 0.05), (20, 0.21)])
def test_out_of_bag_posteriors_approximate_true_posteriors(column_count, max_error):
    X, y = howfar.datasets.trunk(1000, column_count, seed=0)
    means = np.arange(1, column_count + 1) ** -0.5
    errors = fit_forest(X, y).oob_decision_function_[:, 1] - expit(X @ means - means @ means / 2)
    assert np.sqrt(np.mean(errors**2)) < max_error


def test_forest_predicts_priors_for_noise():
    X, y = np.random.default_rng(0).normal(size=(1000, 5)), np.repeat([0, 1], [900, 100])
    posteriors = fit_forest(X, y).oob_decision_function_
    assert posteriors.mean(axis=0) == pytest.approx([0.9, 0.1], abs=0.005)
    assert howfar.posterior_hellinger(posteriors) < 0.05


def test_forest_predicts_priors_for_constant_columns():
    forest = fit_forest(np.ones((100, 2)), np.repeat([0, 1], [75, 25]))
    assert forest.predict_proba([[1, 5]])[0] == pytest.approx([0.75, 0.25], abs=1e-3)


def test_forest_splits_on_missing_values():
    X, y = howfar.datasets.trunk(600, 2, 0, seed=0)
    X[y == 1, 0] = np.nan
    forest = fit_forest(X, y)
    assert forest.predict([[np.nan, 0], [-9, 0], [9, np.nan]]).tolist() == [1, 0, 0]
    assert forest.oob_score_ > 0.99


def test_forest_classifies_string_labels_and_ranks_features():
    rng = np.random.default_rng(0)
    labels = rng.integers(12, size=1200)
    frame = pd.DataFrame({"noise": rng.normal(size=1200), "signal": labels + rng.normal(0, 0.1, 1200)})
    names = np.array(list("abcdefghijkl"))[labels]
    forest = fit_forest(frame, names, max_features=None)
    assert forest.oob_decision_function_.sum(axis=1) == pytest.approx(np.ones(1200))
    assert np.mean(forest.classes_[forest.oob_decision_function_.argmax(axis=1)] == names) > 0.99
    assert forest.feature_importances_[1] > 0.95


def test_forest_warns_and_uses_priors_for_rows_never_out_of_bag():
    X, y = howfar.datasets.trunk(200, seed=0)
    with pytest.warns(UserWarning, match="were drawn by every tree"):
        posteriors = fit_forest(X, y, n_estimators=1).oob_decision_function_
    assert np.mean(posteriors == 0.5) == pytest.approx(1 - np.exp(-1.6), abs=0.1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 0),
        ("max_samples", -1.0),
        ("max_samples", 11.0),
        ("max_features", 3),
        ("max_features", "all"),
    ],
)
def test_fit_rejects_invalid_parameters(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*; got {value!r}"):
        fit_forest(*howfar.datasets.trunk(50, 2, seed=0), **{name: value})


def test_sample_weight_undoes_label_dependent_selection():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8000, 2)), rng.integers(2, size=8000)
    probabilities = np.where((X[:, 0] > 0) == y, 1, 0.3)
    is_kept = rng.random(len(y)) < probabilities
    forest, points = howfar.HonestForestClassifier(random_state=0), [[-1, 0], [1, 0]]
    assert np.ptp(forest.fit(X[is_kept], y[is_kept]).predict_proba(points)[:, 1]) > 0.4
    forest.fit(X[is_kept], y[is_kept], sample_weight=1 / probabilities[is_kept])
    assert forest.predict_proba(points)[:, 1] == pytest.approx([0.5, 0.5], abs=0.06)


def test_constant_sample_weight_changes_nothing_and_zero_weight_drops_row():
    X, y = howfar.datasets.trunk(400, 3, seed=0)
    is_kept = np.arange(400) % 4 > 0
    expected = howfar.HonestForestClassifier(random_state=0).fit(X[is_kept], y[is_kept]).predict_proba(X)
    forest = howfar.HonestForestClassifier(random_state=0).fit(X, y, sample_weight=7.0 * is_kept)
    np.testing.assert_array_equal(forest.predict_proba(X), expected)
    np.testing.assert_array_equal(forest.oob_decision_function_[~is_kept], expected[~is_kept])
    with pytest.raises(ValueError, match="sample_weight must be non-negative"):
        forest.fit(X, y, sample_weight=-np.ones(400))
