import math
import pickle

import numpy as np
import pandas as pd
import pytest

import howfar
from howfar import Categorical


def approximate_kl(p, q):
    """Return the KL divergence between unlabeled weights, for an approximate comparison."""
    return pytest.approx(howfar.kl(Categorical(p), Categorical(q)), rel=1e-12, abs=0)


@pytest.mark.parametrize("convert", [dict, Categorical, lambda counts: Categorical(pd.Series(counts))])
def test_labels_align_on_their_union(convert):
    assert howfar.kl(convert({"b": 1, "a": 3}), convert({"a": 1, "c": 2, "b": 5})) == approximate_kl(
        [3, 1, 0], [1, 5, 2]
    )
    assert howfar.kl(convert({"a": 3, "z": 1}), convert({"a": 1})) == math.inf


def test_series_align_by_label_not_index():
    assert howfar.kl(pd.Series({1: 0.75, 0: 0.25}), pd.Series([0.25, 0.75])) == 0


def test_prior_is_added_after_alignment():
    p, q = Categorical({"a": 3}, prior=0.5), Categorical({"b": 2}, prior=1)
    assert howfar.kl(p, q) == approximate_kl([3.5, 0.5], [1, 3])


def test_all_missing_value_labels_are_equal():
    counts = pd.Series([1.0, np.nan, np.nan]).value_counts(dropna=False)
    assert howfar.kl(Categorical(counts), {None: 2, 1: 1}) == 0


def test_labeled_logits_align():
    p, q = Categorical(logits={"a": 0.0, "b": math.log(3)}), Categorical(logits={"c": 0, "b": 0, "a": 0})
    assert howfar.kl(p, q) == approximate_kl([1, 3, 0], [1, 1, 1])


def test_supports_align_and_repeated_positions_are_summed():
    p, q = Categorical([1, 1, 2], support=[5, 7, 5]), Categorical([1, 1, 2], support=[7.0, 5.0, 0.0])
    assert howfar.kl(p, q) == approximate_kl([3, 1, 0], [1, 1, 2])
    assert howfar.entropy(p) == pytest.approx(howfar.entropy([0.75, 0.25]))
    assert p.probability(5) == 0.75


def test_probabilities_do_not_overflow_for_extreme_weights():
    np.testing.assert_allclose(Categorical([1.5e308, 0.5e308]).probabilities, [0.75, 0.25])
    np.testing.assert_allclose(Categorical(logits=[1e4, -np.inf, 1e4]).probabilities, [0.5, 0, 0.5])


def test_repr_is_unchanged_by_pickling():
    p = Categorical({"cat": 3, "dog": 5}, prior=0.5)
    assert repr(pickle.loads(pickle.dumps(p))) == "Categorical({'cat': 3, 'dog': 5}, prior=0.5)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [[1, 2], [0, 0]]}, r"weights\[1, :\] is all zeros"),
        ({"weights": [1, -2]}, r"weights\[1\] is -2"),
        ({"weights": {}}, "no outcomes"),
        ({"weights": pd.Series([1, 2], index=["a", "a"])}, "'a' more than once"),
        ({"weights": [1, 2], "prior": -1}, "prior is -1"),
        ({"weights": [1, 2], "support": [1, 2, 3]}, "2 outcomes"),
        ({"weights": [1, 2], "support": [1, np.nan]}, r"support\[1\] is nan"),
        ({"logits": [-np.inf, -np.inf]}, "all -inf"),
        ({"logits": [0, np.inf]}, r"logits\[1\] is inf"),
        ({"logits": [0, 1], "prior": 1}, "cannot be combined with logits"),
    ],
)
def test_error_names_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        Categorical(**arguments)
