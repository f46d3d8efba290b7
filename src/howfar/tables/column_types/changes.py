"""Descriptions of changes in proportions and in categories."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable, SampleSizes
from howfar.tables.accumulators.summaries import CategorySummary, SamplePair
from howfar.tables.column_types.formatters import format_percentages, join_with_arrow, truncate_label

_DESCRIBED_CATEGORY_COUNT, _LISTED_CATEGORY_COUNT, _MAX_NEW_CATEGORY_COUNT = 2, 10, 100


class ChangeDescription(NamedTuple):
    size: float
    """The arcsine effect size of the change, which is comparable between all kinds of change."""
    text: str
    is_narrow: bool = False
    """Whether it concerns one value with a small proportion of the rows."""

    def add_prefix(self, feature_name: str) -> "ChangeDescription":
        return self._replace(text=f"{feature_name}: {self.text}")


def compute_effect_size(first: Any, second: Any) -> Any:
    """Return the difference of two proportions after the variance-stabilizing arcsine transform."""
    return np.abs(np.arcsin(np.sqrt(first)) - np.arcsin(np.sqrt(second)))


def describe_rate_change(template: str, rates: Iterable[float]) -> ChangeDescription | None:
    """Fill the `{}` in `template` with the change between two rates; return None if they are equal."""
    before, after = rates
    if before == after:
        return None
    change = join_with_arrow(format_percentages(before, after))
    return ChangeDescription(compute_effect_size(before, after), template.format(change))


def _rank_changed_categories(table: ContingencyTable, sizes: SampleSizes) -> np.ndarray:
    """Return the changed categories by decreasing deviance, so that rare ones do not rank first."""
    indices = np.flatnonzero(table.a * sizes[1] != table.b * sizes[0])
    return indices[np.argsort(-table.select_bins(indices).compute_deviances(sizes).round(9), kind="stable")]


def describe_category_change(
    categories: CategorySummary, pair: SamplePair, *, is_word: bool = False
) -> ChangeDescription | None:
    """Describe the two categories, or words, with the strongest evidence of a change."""
    table, sizes = categories.get_table(([pair[0]], [pair[1]]))
    indices = _rank_changed_categories(table, sizes)[:_DESCRIBED_CATEGORY_COUNT]
    if not len(indices):
        return None
    proportions = np.array(table.select_bins(indices)) / np.array(sizes)[:, None]
    labels = [
        f'"{label}"' if is_word or ", " in label else label
        for label in map(truncate_label, categories.get_labels(indices))
    ]
    size = compute_effect_size(*proportions).max()
    if not is_word and np.array_equal(np.sort(proportions), [[0, 1], [0, 1]]):
        constants = [labels[index] for index in proportions.argmax(axis=1)]
        return ChangeDescription(size, f"constant {join_with_arrow(constants)}")
    # Two redacted categories can have the same description.
    return ChangeDescription(size, ", ".join(dict.fromkeys(map(_describe_proportions, labels, *proportions))))


def _describe_proportions(label: str, before: float, after: float) -> str:
    percentages = format_percentages(before, after)
    if before and after:
        return f"{label} {join_with_arrow(percentages)}"
    return f"{label} is new ({percentages[1]})" if after else f"{label} is gone ({percentages[0]})"


def build_category_details(categories: CategorySummary) -> dict[str, Any]:
    """Return the JSON entries for the most changed categories, and for those in only one of two samples."""
    table, sizes = categories.get_table(([0], [1]))
    indices = categories.drop_redacted(_rank_changed_categories(table, sizes))[:_LISTED_CATEGORY_COUNT]
    proportions = np.array(table.select_bins(indices)).T / np.maximum(sizes, 1)

    def list_absent_labels(counts: np.ndarray) -> list[str]:
        absent_indices = categories.drop_redacted(np.flatnonzero(counts == 0))
        return categories.get_labels(absent_indices[:_MAX_NEW_CATEGORY_COUNT])

    return {
        "levels": dict(zip(categories.get_labels(indices), proportions.tolist(), strict=True)),
        "new_levels": list_absent_labels(table.a),
        "lost_levels": list_absent_labels(table.b),
    }
