"""The error and coverage of `estimate`, and the type I error and power of `classifier_test`."""

import numpy as np
from scipy.stats import binom, binomtest
from sklearn.ensemble import HistGradientBoostingClassifier

import howfar
from benchmarks.harness import Measurement
from benchmarks.known_pairs import PAIRS, compute_true_distances, create_normal, create_trunk_pair
from howfar.inference.estimators.classifier_evaluation import evaluate_classifier

NULL_CASES = {
    "250 against 250 x 5": lambda rng: rng.normal(size=(2, 250, 5)),
    "900 against 100": lambda rng: np.split(rng.normal(size=(1000, 5)), [900]),
    "one pool of 30 rows": lambda rng: rng.normal(size=(30, 5))[rng.integers(30, size=(2, 250))],
    "constant columns": lambda rng: rng.normal(size=(2, 250, 5)) * [1, 0, 0, 1, 0],
    "few-valued columns": lambda rng: rng.poisson([0.02, 0.5, 2], size=(2, 250, 3)),
    "three samples of 20 x 2": lambda rng: rng.normal(size=(3, 20, 2)),
}
ALTERNATIVES = {
    "a shift of all 20 columns": (create_normal(20), create_normal(20, 0.16)),
    "a shift of 1 column in 50": (create_normal(50), create_normal(50, np.eye(50)[0] * 0.6)),
    "a change of variance": (create_normal(10), create_normal(10, variance=1.4)),
    "a change of correlation": (create_normal(10), create_normal(10, correlation=0.25)),
}


def _draw_samples(p, q, sizes, run_count):
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        yield p.draw_rows(sizes[0], rng), q.draw_rows(sizes[1], rng), rng


def _evaluate_classifiers(p, q, sizes, run_count):
    """One fit serves all five measures, where `estimate` would fit again for each."""
    return [evaluate_classifier({"x": x, "y": y}, rng) for x, y, rng in _draw_samples(p, q, sizes, run_count)]


def _compute_rms_error(evaluations, expected):
    return np.sqrt(
        np.mean([(evaluation.estimate_measure("hellinger") - expected) ** 2 for evaluation in evaluations])
    )


def _measure_trunk_accuracy():
    targets = {(1000, 1): 0.028, (10_000, 1): 0.009, (1000, 20): 0.046, (10_000, 20): 0.016}
    for (row_count, column_count), target in targets.items():
        name, expected = (
            f"trunk, {row_count:,} x {column_count}",
            compute_true_distances(*create_trunk_pair(column_count)),
        )
        evaluations = _evaluate_classifiers(
            *create_trunk_pair(column_count), (row_count // 2,) * 2, 200 if column_count == 1 else 80
        )
        yield Measurement(
            f"{name}: RMS error of Hellinger",
            _compute_rms_error(evaluations, expected["hellinger"]),
            at_most=target,
        )
        for measure, value in expected.items():
            lower_bounds = np.array([evaluation.compute_lower_bound(measure) for evaluation in evaluations])
            yield Measurement(
                f"{name}: share of {measure} bounds below the truth",
                np.mean(lower_bounds <= value),
                at_least=0.95,
            )
            if (row_count, column_count) == (10_000, 1):
                limit = 0.04 if measure == "hellinger" else None
                yield Measurement(
                    f"{name}: mean gap from the {measure} bound to {value:.3f}",
                    value - lower_bounds.mean(),
                    at_most=limit,
                )


def _measure_pair_accuracy():
    for name, pair in PAIRS.items():
        expected = compute_true_distances(*pair)["hellinger"]
        error = _compute_rms_error(_evaluate_classifiers(*pair, (5000, 5000), 5), expected)
        yield Measurement(f"{name}, 10,000 rows: RMS error of Hellinger, which is {expected:.3f}", error)
    error = _compute_rms_error(
        _evaluate_classifiers(*create_trunk_pair(1), (9000, 1000), 30),
        compute_true_distances(*create_trunk_pair(1))["hellinger"],
    )
    yield Measurement("trunk, 9,000 against 1,000 x 1: RMS error of Hellinger", error)


def _measure_null_bias():
    for sizes, column_count in (((500, 500), 1), ((500, 500), 20), ((900, 100), 5)):
        name = f"no difference, {sizes[0]} against {sizes[1]} x {column_count}"
        evaluations = _evaluate_classifiers(
            create_normal(column_count), create_normal(column_count), sizes, 100
        )
        for measure in ("hellinger", "total_variation"):
            yield Measurement(
                f"{name}: mean {measure}",
                np.mean([evaluation.estimate_measure(measure) for evaluation in evaluations]),
                at_most=0.03,
            )
        yield Measurement(
            f"{name}: share of bounds at 0",
            np.mean([not evaluation.compute_lower_bound("hellinger") for evaluation in evaluations]),
            at_least=0.95,
        )


def _measure_type_i_error(run_count=300):
    """A test that is at exactly 5% stays within this limit with probability 0.99."""
    limit = binom.ppf(0.99, run_count, 0.05) / run_count
    for name, draw in NULL_CASES.items():
        pvalues = np.array(
            [
                howfar.classifier_test(*draw(rng), rng=rng).pvalue
                for rng in np.random.default_rng(0).spawn(run_count)
            ]
        )
        yield Measurement(
            f"classifier_test, {name}: type I error rate at 5%", np.mean(pvalues <= 0.05), at_most=limit
        )


def _compute_boosting_p_value(x, y):
    """The usual classifier test: train on half of the rows, and test the accuracy on the rest."""
    rows, labels = np.vstack([x, y]), np.repeat([0, 1], [len(x), len(y)])
    model = HistGradientBoostingClassifier().fit(rows[::2], labels[::2])
    correct_count = np.sum(model.predict(rows[1::2]) == labels[1::2])
    return binomtest(correct_count, len(rows) // 2, alternative="greater").pvalue


def _measure_power(run_count=40):
    for name, pair in ALTERNATIVES.items():
        pvalues = [
            (howfar.classifier_test(x, y, rng=rng).pvalue, _compute_boosting_p_value(x, y))
            for x, y, rng in _draw_samples(*pair, (250, 250), run_count)
        ]
        power, baseline_power = np.mean(np.array(pvalues) <= 0.05, axis=0)
        yield Measurement(
            f"classifier_test, {name}: power (bound: a boosted test's)", power, at_least=baseline_power
        )


def generate_cases():
    for measure_group in (
        _measure_trunk_accuracy,
        _measure_pair_accuracy,
        _measure_null_bias,
        _measure_type_i_error,
        _measure_power,
    ):
        yield from measure_group()
