"""The log loss of predicted probabilities."""

from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    can_inspect,
    convert_to_numpy,
    convert_to_real_array,
    convert_to_tensors,
    get_backend,
    get_namespace,
    is_abstract,
    is_on_accelerator,
    is_tensor,
    is_traced,
    read_checks_with,
    validate_elements,
)
from howfar.backends.deferred_checks import is_device_validation_enabled
from howfar.containers.adapters import is_data_frame
from howfar.containers.labels import Labels, normalize_labels
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.categorical.pairs import compute_mean_log_loss
from howfar.distributions.units import convert_from_nats
from howfar.measures.dispatch import convert_known_distribution, convert_result


def log_loss(labels: Any, probabilities: Any, *, classes: Any = None, base: float | None = None) -> Array:
    """Compute the mean of −ln(the predicted probability of the true label), without clipping.

    Parameters
    ----------
    labels : array_like of shape (row_count,)
        The true labels. With tensors and no `classes`, integer labels are column indices, as in torch.
    probabilities : array_like of shape (..., row_count, class_count), Categorical or Bernoulli
        The predictions; for logits pass `Categorical(logits=z)`. Leading axes are a batch. One number
        for each row is the probability of the second class.
    classes : sequence, optional
        The class of each column. The default is a frame's column names, or else the sorted labels.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, inf]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If a probability is invalid, the row counts differ, or a label cannot be assigned to a column.
    TypeError
        If `probabilities` is a distribution of another type.

    Examples
    --------
    >>> import howfar
    >>> howfar.log_loss(["cat", "dog"], [[0.5, 0.5], [0, 1]], base=2)
    0.5
    >>> howfar.log_loss([True, False], [1.0, 1.0])
    inf
    """
    distribution = convert_known_distribution(probabilities)
    if is_tensor(labels) and distribution is None:
        _, probabilities = convert_to_tensors(labels, convert_to_real_array(probabilities, "probabilities"))
    predicted = (
        _convert_predictions(probabilities) if distribution is None else _convert_to_categorical(distribution)
    )
    if predicted.is_tensor:
        predicted.validate()
    if is_traced(labels) and not is_abstract(labels):
        # Operations on a constant that jax.jit closes over would be traced, and could not be validated.
        labels = convert_to_numpy(labels)
    if is_tensor(labels) and labels.shape[1:] in ((), (1,)) and labels.ndim != 1:
        labels = labels.reshape(-1)
    may_be_indices = classes is None and predicted.is_tensor
    columns = _convert_to_column_indices(labels, predicted.size) if may_be_indices else None
    if columns is None:
        distinct_labels, codes = _encode_labels(labels)
        columns = _find_label_columns(distinct_labels, classes, predicted)[codes]
    row_count = predicted.batch_shape[-1] if predicted.batch_shape else 1
    if len(columns) != row_count or row_count == 0:
        raise ValueError(
            f"Got {len(columns)} labels and {row_count} rows of probabilities, "
            "but there must be one row for each label, and at least one."
        )
    return convert_from_nats(convert_result(compute_mean_log_loss(predicted, columns)), base)


def _convert_to_categorical(distribution: Distribution) -> Categorical:
    if isinstance(distribution, Categorical):
        return distribution
    from howfar.distributions.families.bernoulli import Bernoulli

    if isinstance(distribution, Bernoulli):
        return distribution.trial
    type_name = type(distribution).__name__
    raise TypeError(f"probabilities is a {type_name}, but it must be an array, a Categorical or a Bernoulli.")


def _convert_predictions(probabilities: Any) -> Categorical:
    values = convert_to_real_array(probabilities, "probabilities")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        return Categorical.from_probabilities(
            probabilities if is_data_frame(probabilities) else values, "probabilities"
        )
    (values,) = convert_to_tensors(values) if is_tensor(values) else (values.astype(np.float64),)
    values = validate_elements(
        (values >= 0) & (values <= 1), values, "probabilities", "it must be in [0, 1]."
    )
    return Categorical.from_probabilities(
        get_namespace(values).stack([1 - values, values], axis=-1), "probabilities"
    )


def _convert_to_column_indices(labels: Any, class_count: int) -> Array | None:
    """Return `labels` as column indices, or None if they are not. A traced invalid one becomes -1."""
    if not is_tensor(labels):
        labels = np.asarray(labels) if np.asarray(labels).dtype.kind in "iub" else None
    if labels is None or labels.ndim != 1:
        return None
    backend = get_backend(labels)
    xp = backend.namespace
    if labels.dtype == xp.int64 and can_inspect(labels) and len(labels):
        minimum, maximum = backend.compute_min_max(labels)
        return labels if int(minimum) >= 0 and int(maximum) < class_count else None
    columns = xp.astype(labels, xp.asarray(0).dtype)
    is_valid = (columns == labels) & (columns >= 0) & (columns < class_count)
    if is_traced(is_valid):
        return xp.where(is_valid, columns, -1)
    if not is_on_accelerator(labels):
        return columns if is_valid.all() else None
    # Other labels, such as 1 and 2 for two classes, are found by a synchronization, if validation is on.
    return (
        None
        if is_device_validation_enabled() and not read_checks_with(is_valid)
        else xp.where(is_valid, columns, -1)
    )


def _encode_labels(labels: Any) -> tuple[Labels, np.ndarray]:
    """Return the distinct labels, and the index among them of each label."""
    if is_abstract(labels):
        raise ValueError("Traced labels must be a vector of column indices, without classes=.")
    if is_tensor(labels) or hasattr(labels, "__array__"):
        labels = convert_to_numpy(labels)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if labels.ndim == 1 and labels.dtype.kind in "biufU":
            distinct_labels = np.unique(labels)
            return normalize_labels(distinct_labels.tolist()), np.searchsorted(distinct_labels, labels)
        labels = list(labels) if labels.dtype.kind in "Mm" else labels.tolist()
    code_by_label: dict[Any, int] = {}
    try:
        codes = [code_by_label.setdefault(label, len(code_by_label)) for label in labels]
    except TypeError:
        raise ValueError(
            "labels must be a sequence with one label for each row. For one-hot rows use cross_entropy."
        ) from None
    return normalize_labels(code_by_label), np.array(codes, dtype=np.intp)


def _find_label_columns(distinct_labels: Labels, classes: Any, predicted: Categorical) -> np.ndarray:
    if classes is None:
        classes = _infer_classes(distinct_labels, predicted)
    classes = normalize_labels(convert_to_numpy(classes).tolist() if is_tensor(classes) else classes)
    columns = {label: column for column, label in enumerate(classes)}
    if not len(columns) == len(classes) == predicted.size:
        raise ValueError(
            f"classes has {len(classes)} entries, {len(columns)} of them distinct, "
            f"but the probabilities have {predicted.size} classes."
        )
    for label in distinct_labels:
        if label not in columns:
            raise ValueError(f"labels contains {label!r:.60}, which is not among the classes.")
    return np.array([columns[label] for label in distinct_labels], dtype=np.intp)


def _infer_classes(distinct_labels: Labels, predicted: Categorical) -> Labels:
    if None in distinct_labels:
        raise ValueError("labels has a missing value. Drop those rows, or name None in classes=.")
    if predicted.labels is not None and set(distinct_labels) <= set(predicted.labels):
        return predicted.labels
    if not distinct_labels or (predicted.size == 2 and set(distinct_labels) <= {0, 1}):
        return tuple(range(predicted.size))
    if len(distinct_labels) != predicted.size:
        raise ValueError(
            f"labels has {len(distinct_labels)} distinct values, but the probabilities have {predicted.size} "
            "classes. Name the class of each column with classes=."
        )
    try:
        return tuple(sorted(distinct_labels))  # type: ignore[type-var]
    except TypeError:
        raise ValueError(
            "The labels cannot be sorted. Name the class of each column with classes=."
        ) from None
