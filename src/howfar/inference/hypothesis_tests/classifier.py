"""The classifier test of two or more samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.inference.estimators.classifier_evaluation import evaluate_classifier
from howfar.inference.pooling.pooled_samples import name_samples
from howfar.inference.resampling.designs.arguments import warn_of_limitation


@dataclass(frozen=True, eq=False)
class ClassifierTest:
    """The result of `classifier_test`. Every sample has equal weight, regardless of its size.

    Attributes
    ----------
    statistic : float
        `baseline_log_loss − log_loss`.
    pvalue : float
        The p-value of the null hypothesis that all samples share one distribution.
    log_loss : float
        The held-out log loss, in nats.
    baseline_log_loss : float
        The log loss of a uniform prediction: ln of the number of samples.
    confusion : ndarray of shape (sample_count, sample_count)
        Entry (i, j) is the mean probability of sample j over the rows of sample i.
    columns : tuple
        The columns that the built-in model used, in descending order of importance.
    note : str or None
        Set if the samples have too few independent units for any test to reject at the 5% level.

    Examples
    --------
    >>> import howfar
    >>> result = howfar.classifier_test(range(9), range(9))
    >>> result.pvalue, result.columns
    (1.0, ())
    """

    statistic: float
    pvalue: float
    log_loss: float
    baseline_log_loss: float
    confusion: np.ndarray
    columns: tuple[Any, ...]
    note: str | None = None

    def __str__(self) -> str:
        return (
            f"classifier test: p = {self.pvalue:.3g}; held-out log loss {self.log_loss:.4f}, against "
            f"{self.baseline_log_loss:.4f} for knowing nothing\n"
            "confusion (a row for each sample; samples that are alike have like rows):\n"
            f"{np.array2string(self.confusion, precision=2, floatmode='fixed', suppress_small=True)}"
        ) + (f"\n{self.note}" if self.note else "")


def classifier_test(
    x: Any,
    y: Any,
    *more: Any,
    classifier: Any = None,
    clusters: Any = None,
    serial: bool = False,
    rng: Any = None,
) -> ClassifierTest:
    """Test whether samples share one distribution, by whether a classifier can discriminate between them.

    Labels are permuted only among held-out rows, so the p-value is valid for any classifier.

    Parameters
    ----------
    x, y, *more : array_like or table
        Samples with one row per observation, and at least 5 rows each. Columns may contain numbers,
        dates, categories, free text and missing values. Tables are matched by column name.
        `Samples(values, weights)` gives the rows sampling weights.
    classifier : scikit-learn classifier, optional
        Cloned and used instead of the built-in model. It receives a numeric matrix with categories
        one-hot encoded, unless it contains a `ColumnTransformer` or a text vectorizer, which receives
        the original values. Its class weights and priors are removed from its predictions.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample. Rows with equal labels may be dependent,
        also across samples.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, optional
        The seed or generator for the folds, the permutations and any unset `random_state`.

    Returns
    -------
    ClassifierTest
        With `statistic`, `pvalue`, `log_loss`, `baseline_log_loss`, `confusion` and `columns`.

    Raises
    ------
    ValueError
        If a sample has too few rows, or the columns or `clusters` do not match.
    TypeError
        If `classifier` is not a classifier instance, or a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 300, 4))
    >>> result = howfar.classifier_test(a, b, c + 4, rng=0)
    >>> result.pvalue < 1e-6
    True
    >>> result.confusion[0].round(1)  # Rows of a are confused with b, and never with c.
    array([0.5, 0.5, 0. ])
    """
    evaluation = evaluate_classifier(
        name_samples(x, y, more), rng, classifier, tokenize_text=True, clusters=clusters, serial=serial
    )
    log_loss, baseline = evaluation.log_loss, evaluation.baseline_log_loss
    return ClassifierTest(
        baseline - log_loss,
        evaluation.pvalue,
        log_loss,
        baseline,
        evaluation.confusion,
        evaluation.columns,
        warn_of_limitation(evaluation.design),
    )
