import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import howfar
from tests.measures.reference import compute_exact_softmax, compute_reference, normalize_exactly

ROWS = np.random.default_rng(0).dirichlet(np.ones(3), 40)
CODES = np.arange(40) * 7 % 3


@pytest.mark.parametrize(
    "encode",
    [
        lambda codes: codes,
        lambda codes: (codes + 1).tolist(),
        lambda codes: codes * 0.5 - 3,
        lambda codes: codes[:, None],
        lambda codes: np.array(["ant", "bee", "cow"])[codes],
        lambda codes: [(code, "x") for code in codes.tolist()],
        lambda codes: np.datetime64("2020-01-01") + codes,
        lambda codes: pd.Series(np.array(list("abc"))[codes], index=range(40, 0, -1), dtype="category"),
        lambda codes: pl.Series(np.array(list("abc"))[codes]),
    ],
)
def test_log_loss_matches_scikit_learn_for_any_label_type(encode):
    assert howfar.log_loss(encode(CODES), ROWS) == pytest.approx(
        metrics.log_loss(CODES, ROWS), rel=1e-13, abs=0
    )


def test_log_loss_orders_columns_by_classes_or_frame_names():
    expected = -(math.log(0.7) + math.log(0.5)) / 2
    rows = [[0.7, 0.2, 0.1], [0.25, 0.25, 0.5]]
    assert howfar.log_loss(["z", None], rows, classes=["z", 3, None]) == pytest.approx(expected)
    assert howfar.log_loss(["z", "a"], pd.DataFrame(rows, columns=list("zma"))) == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[1, 1], [True, True], [1.0, 1.0]])
def test_log_loss_reads_single_column_as_probability_of_one(labels):
    assert howfar.log_loss(labels, [0.25, 0.25], base=2) == pytest.approx(2)
    assert howfar.log_loss([0, 0], [[0.75], [0.75]], base=2) == pytest.approx(2)


def test_log_loss_does_not_clip():
    assert howfar.log_loss([1, 0], [1.0, 0.0]) == 0
    assert howfar.log_loss(["no", "yes"], [1.0, 0.5]) == math.inf
    assert howfar.log_loss([0, 1], np.eye(2, dtype=np.float32)) == 0


@pytest.mark.parametrize("probability", [5e-324, 1e-300, 1e-17, 1e-9, 0.3, 1 - 1e-9, 1 - 2**-53])
def test_binary_log_loss_keeps_relative_accuracy(probability):
    assert howfar.log_loss([1], [probability]) == pytest.approx(-math.log(probability), rel=1e-13, abs=0)
    assert howfar.log_loss([0], [probability]) == pytest.approx(-math.log1p(-probability), rel=1e-13, abs=0)


def test_log_loss_is_accurate_for_confident_rows_and_logits():
    row, logits, one_hot = [1e-20, 1.0, 3e-20], [-1e4, 40.0, 2.0], normalize_exactly([0, 1, 0])
    actual = howfar.log_loss([1], [row], classes=range(3))
    assert actual == pytest.approx(
        compute_reference("cross_entropy", one_hot, normalize_exactly(row)), rel=1e-13, abs=0
    )
    actual = howfar.log_loss([1], howfar.Categorical(logits=[logits]), classes=range(3))
    assert actual == pytest.approx(
        compute_reference("cross_entropy", one_hot, compute_exact_softmax(logits)), rel=1e-13, abs=0
    )
    assert howfar.log_loss([0], howfar.Categorical(logits=[logits]), classes=range(3)) == 10040


def test_log_loss_treats_leading_axes_as_batch():
    expected = [metrics.log_loss(CODES, rows) for rows in (ROWS, ROWS[::-1])]
    np.testing.assert_allclose(
        howfar.log_loss(CODES, np.stack([ROWS, ROWS[::-1]])), expected, rtol=1e-13, atol=0
    )


@pytest.mark.parametrize(
    ("labels", "rows", "classes", "message"),
    [
        ([0, 1], ROWS[:2], None, "2 distinct values.*3 classes.*classes="),
        (["a", "a"], [0.5, 0.5], None, "classes="),
        ([0, 1, 1], [0.5, 0.5], None, "3 labels and 2 rows"),
        ([], [], None, "at least one"),
        ([0, np.nan], [0.5, 0.5], None, "missing"),
        ([0, "a"], [0.5, 0.5], None, "cannot be sorted"),
        ([0, 5], [0.5, 0.5], [0, 1], "5, which is not among"),
        ([0, 1], [0.5, 0.5], [0, 0], "1 of them distinct"),
        ([0, 1], [0.5, 1.5], None, r"probabilities\[1\] is 1.5"),
        ([0, 1], [[0.5, 0.5], [np.nan, 1]], None, r"probabilities\[1, 0\] is nan"),
        ([0, 1], [[0.5, 0.5], [2, 1]], None, r"probabilities\[1, :\] sums to 3"),
        (np.eye(2), np.eye(2), None, "cross_entropy"),
    ],
)
def test_log_loss_error_names_invalid_input(labels, rows, classes, message):
    with pytest.raises(ValueError, match=message):
        howfar.log_loss(labels, rows, classes=classes)
