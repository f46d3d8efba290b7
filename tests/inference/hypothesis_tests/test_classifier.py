import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import howfar

NULL_CASES = {
    "900 against 100": lambda rng: np.split(rng.normal(size=(1000, 1)), [900]),
    "one small pool": lambda rng: rng.normal(size=(12, 2))[rng.integers(12, size=(2, 60))],
    "constant columns": lambda rng: rng.normal(size=(2, 40, 3)) * [0, 1, 0],
    "few values": lambda rng: rng.poisson([0.05, 1], size=(2, 60, 2)),
    "three tiny samples": lambda rng: rng.normal(size=(3, 8, 2)),
}


def count_rejections(draw, run_count, classifier=None, alpha=0.05):
    rngs = np.random.default_rng(0).spawn(run_count)
    return sum(
        howfar.classifier_test(*draw(rng), classifier=classifier, rng=rng).pvalue <= alpha for rng in rngs
    )


@pytest.mark.parametrize("name", NULL_CASES)
def test_classifier_test_controls_type_i_error(name):
    assert count_rejections(NULL_CASES[name], 80) <= 8


def test_classifier_test_does_not_leak_labels_through_index_dependent_rounding():
    def draw_mostly_equal_rows(rng):
        return np.split(np.c_[rng.random((330, 8)) < 0.02, np.ones(330)], [30])

    assert count_rejections(draw_mostly_equal_rows, 100, alpha=0.01) <= 2


def test_classifier_test_controls_type_i_error_with_overfitting_classifier():
    assert count_rejections(NULL_CASES["one small pool"], 60, DecisionTreeClassifier()) <= 7


@pytest.mark.parametrize("classifier", [None, KNeighborsClassifier(1)])
def test_classifier_test_returns_baseline_loss_for_identical_samples(classifier):
    rows = np.random.default_rng(0).normal(size=(100, 3))
    result = howfar.classifier_test(rows, rows[::-1], classifier=classifier)
    assert result.pvalue == 1
    assert result.log_loss == pytest.approx(result.baseline_log_loss) == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    "classifier", [None, LogisticRegression(), LogisticRegression(class_weight="balanced")]
)
def test_classifier_test_weights_imbalanced_samples_equally(classifier):
    x, y = np.split(np.random.default_rng(0).normal(size=(5000, 1)), [4500])
    assert howfar.classifier_test(x, y, classifier=classifier, rng=0).confusion == pytest.approx(
        0.5, abs=0.02
    )
    shifted = howfar.classifier_test(x, y + 1, classifier=classifier, rng=0)
    # The optimal log loss is ln 2 minus the Jensen-Shannon divergence.
    assert shifted.log_loss == pytest.approx(np.log(2) - 0.1114, abs=0.025)
    assert shifted.statistic == shifted.baseline_log_loss - shifted.log_loss
    assert shifted.pvalue < 1e-9


PRIOR_SHIFTING_CLASSIFIERS = {
    "class_weight": LogisticRegression(class_weight={0: 1, 1: 9}),
    "partial class_weight": LogisticRegression(class_weight={0: 50}),
    "pipeline": make_pipeline(StandardScaler(), LogisticRegression(class_weight={0: 1, 1: 3})),
    "grid search": GridSearchCV(LogisticRegression(), {"class_weight": ["balanced"]}, cv=2),
    "recalibrated": CalibratedClassifierCV(LogisticRegression(class_weight="balanced"), cv=2),
    "priors": GaussianNB(priors=[0.2, 0.8]),
    "balanced_subsample": RandomForestClassifier(10, max_depth=1, class_weight="balanced_subsample"),
}


@pytest.mark.parametrize("name", PRIOR_SHIFTING_CLASSIFIERS)
def test_classifier_test_removes_class_weights_and_priors(name):
    x, y = (norm.ppf((np.arange(size) + 0.5) / size) + mean for size, mean in ((900, 0), (100, 0.7)))
    optimal_loss = (np.logaddexp(0, 0.7 * (x - 0.35)).mean() + np.logaddexp(0, -0.7 * (y - 0.35)).mean()) / 2
    result = howfar.classifier_test(x, y, classifier=PRIOR_SHIFTING_CLASSIFIERS[name], rng=0)
    assert result.log_loss == pytest.approx(optimal_loss, abs=0.03)
    assert result.confusion.mean(axis=0) == pytest.approx(0.5, abs=0.03)


def test_classifier_test_removes_class_weights_of_three_samples():
    samples = np.split(np.random.default_rng(0).normal(size=1400), [900, 1000])
    classifier = LogisticRegression(class_weight={0: 1, 1: 2, 2: 30})
    result = howfar.classifier_test(*samples, classifier=classifier, rng=0)
    assert result.confusion == pytest.approx(1 / 3, abs=0.01)


def test_classifier_test_controls_type_i_error_with_class_weights():
    classifier = LogisticRegression(class_weight={0: 1, 1: 3})
    assert count_rejections(NULL_CASES["900 against 100"], 60, classifier) <= 7


@pytest.mark.parametrize("classifier", [None, LogisticRegression()])
def test_confusion_matrix_groups_samples_with_equal_distributions(classifier):
    rng = np.random.default_rng(0)
    samples = [rng.normal(mean, 1, (size, 3)) for mean, size in ((0, 600), (5, 150), (0, 200), (5, 400))]
    result = howfar.classifier_test(*samples, classifier=classifier, rng=0)
    np.testing.assert_allclose(result.confusion, np.tile(np.eye(2) / 2, (2, 2)), atol=0.05)
    assert result.baseline_log_loss == np.log(4)
    assert f"held-out log loss {result.log_loss:.4f}" in str(result)


def test_classifier_test_detects_large_shift_with_twelve_rows():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 2))
    assert howfar.classifier_test(x, y + 5, rng=0).pvalue < 0.01


@pytest.mark.parametrize("classifier", [RidgeClassifier(), ExtraTreeClassifier()])
def test_classifier_test_clones_and_seeds_classifier(classifier):
    x, y = np.split(howfar.datasets.trunk(400, 2, mu_1=3, seed=0)[0], 2)
    first, second = (howfar.classifier_test(x, y, classifier=classifier, rng=0) for _ in range(2))
    assert first.pvalue < 0.001
    assert first.log_loss == second.log_loss
    assert not hasattr(classifier, "classes_")


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("has_transformer", [False, True])
def test_classifier_test_passes_categorical_frames_to_pipeline(frame_type, has_transformer):
    if has_transformer and frame_type is not pd.DataFrame:
        # In earlier versions, ColumnTransformer cannot read Polars 2 frames.
        pytest.importorskip("sklearn", minversion="1.9")
    x = frame_type({"size": np.arange(200) % 3, "color": ["red"] * 150 + ["blue"] * 50})
    y = frame_type({"color": ["red"] * 50 + ["blue"] * 150, "size": np.arange(200) % 3})
    steps = [make_column_transformer((OneHotEncoder(), ["color"]))] * has_transformer
    result = howfar.classifier_test(x, y, classifier=make_pipeline(*steps, LogisticRegression()), rng=0)
    assert result.log_loss == pytest.approx(howfar.entropy([0.25, 0.75]), abs=0.02)


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (LogisticRegression, "such as LogisticRegression"),
        ("svm", "got 'svm'"),
        (LinearRegression(), "a regressor"),
    ],
)
def test_classifier_test_rejects_non_classifier(classifier, message):
    with pytest.raises(TypeError, match=message):
        howfar.classifier_test(range(9), range(9), classifier=classifier)


def test_classifier_test_names_invalid_third_sample():
    with pytest.raises(ValueError, match="x has 1 and sample 3 has 2"):
        howfar.classifier_test(range(9), range(9), np.ones((9, 2)))
