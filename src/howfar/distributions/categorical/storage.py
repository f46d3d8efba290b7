"""The weights or logits that a `Categorical` was given, and the keys of their outcomes."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from howfar.backends.arrays import (
    Array,
    cast_like,
    convert_to_tensors,
    has_any_tensor,
    is_on_accelerator,
    is_tensor,
    is_traced,
    move_axis,
)
from howfar.containers.adapters import is_data_frame
from howfar.containers.labels import Labels, normalize_labels, split_labels
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.tensors import TensorOperand
from howfar.distributions.categorical.validation import (
    is_default_prior,
    normalize_axis,
    validate_logits,
    validate_weights,
)
from howfar.distributions.categorical.weights import (
    SUM_TOLERANCE,
    WeightRows,
    convert_counts,
    convert_logits,
    convert_to_rows,
)


class CategoricalStorage(Distribution):
    """The state of a `Categorical`, and its conversions for the kernels and for tensors."""

    raw_values: Array
    """The weights or logits, with the outcomes on the last axis. Unchecked until `validate`."""
    is_positional: bool
    """Whether the outcomes may be matched by index with those of an array."""
    labels: Labels | None = None
    support: Array | None = None
    prior: Array = 0
    is_logits = False
    is_plain_array = False
    """Whether each row must sum to 1."""
    _is_valid = False

    def _read_values(self, values: Any, name: str, axis: int) -> None:
        is_float64 = type(values) is np.ndarray and values.dtype == np.float64
        raw_values, labels = (values, None) if is_float64 else split_labels(values, name)
        if raw_values.ndim == 0:
            raise ValueError(f"{name} must be a vector of outcomes; got the single number {raw_values}.")
        self._name, self._axis = name, -1
        self.is_positional = labels is None or is_data_frame(values)
        if axis != -1:
            self._axis = normalize_axis(axis, raw_values.ndim, name)
            raw_values = move_axis(raw_values, axis, -1)
            if self._axis != -1 and labels is not None:
                labels = normalize_labels(values.index.tolist()) if hasattr(values, "index") else None
        if raw_values.shape[-1] == 0:
            raise ValueError(f"{name} has no outcomes.")
        self.raw_values, self.labels = raw_values, labels

    def validate(self) -> None:
        """Raise ValueError for invalid values, or replace them with NaN if they are traced."""
        if not self._is_valid:
            if self.is_logits:
                self.raw_values = validate_logits(self.raw_values, self._name, self._axis, self.labels)
            else:
                self.raw_values = validate_weights(
                    self.raw_values, self._name, self._axis, self.labels, self.prior, self.is_plain_array
                )
            # A check on an accelerator is only queued, and may yet fail.
            self._is_valid = not is_on_accelerator(self.raw_values) or is_traced(self.raw_values)

    def replace_fields(self, **fields: Any) -> Self:
        """Return a shallow copy with these attributes replaced."""
        result = copy.copy(self)
        vars(result).pop("rows", None)
        vars(result).update(fields)
        return result

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.raw_values.shape[:-1])

    def select(self, index: tuple[Any, ...]) -> Self:
        self.validate()
        return self.replace_fields(raw_values=self.raw_values[(*index, ...)])

    def move_outcome_axis(self, axis: int) -> Self:
        """Return the same values, reinterpreted with the outcomes on `axis`."""
        raw_values = move_axis(self.raw_values, -1, self._axis)
        if raw_values.ndim == 1 or axis % raw_values.ndim == self._axis % raw_values.ndim:
            return self
        has_prior_vector = getattr(self.prior, "ndim", 0) > 0
        if self.labels is not None or self.support is not None or self._axis != -1 or has_prior_vector:
            raise ValueError(
                f"axis is {axis}, but this Categorical has its outcomes on another axis. Omit axis=."
            )
        result = self.replace_fields(_is_valid=False)
        result._read_values(raw_values, self._name, axis)
        result.validate()
        return result

    @property
    def size(self) -> int:
        """The number of outcomes."""
        return self.raw_values.shape[-1]

    @property
    def is_tensor(self) -> bool:
        return has_any_tensor(self.raw_values, self.prior)

    @property
    def weights(self) -> Array:
        """The weights with the prior added; for logits, the probabilities or a multiple of them."""
        self.validate()
        if self.is_tensor:
            operand = self.create_tensor_operand()
            weights = operand.compute_probabilities().probability if self.is_logits else operand.values
            return cast_like(weights, operand.values)
        if self.is_logits:
            return self.rows.values.reshape(self.raw_values.shape)
        has_prior = not is_default_prior(self.prior) and np.any(self.prior)
        return self.raw_values + np.asarray(self.prior, np.float64) if has_prior else self.raw_values

    def get_outcome_keys(self) -> Labels:
        """Return the label, support position or index of each outcome."""
        if self.labels is not None:
            return self.labels
        if self.support is None:
            return tuple(range(self.raw_values.shape[-1]))
        positions = self.support if getattr(self.support.dtype, "kind", "") == "M" else self.support.tolist()
        return tuple(positions) if self.support.ndim == 1 else tuple(map(tuple, positions))

    @cached_property
    def rows(self) -> WeightRows:
        """The flattened batch, for the kernels."""
        if self.is_plain_array:
            return WeightRows(convert_to_rows(self.raw_values), None, SUM_TOLERANCE)
        if self.is_logits:
            return convert_logits(self.raw_values)
        return convert_counts(self.raw_values, self.prior)

    def create_tensor_operand(self, *others: Array) -> TensorOperand:
        """Return the values plus the prior as a tensor, in their common library and dtype with `others`."""
        raw_values = convert_to_tensors(self.raw_values, *filter(is_tensor, (self.prior, *others)))[0]
        if not is_default_prior(self.prior):
            raw_values = sum(convert_to_tensors(raw_values, self.prior))
        return TensorOperand(raw_values, self.is_logits, self.is_plain_array)
