"""What moved in an embedding column: its width, its defective rows, its model, and its groups."""

from typing import Any

import numpy as np

from howfar.inference.contingency.counts import NO_BINS
from howfar.inference.contingency.p_values import compute_subset_p_value
from howfar.render.report_text import format_percent
from howfar.tables.accumulators.summaries import CategorySummary, SamplePair
from howfar.tables.column_types.changes import ChangeDescription, compute_effect_size, describe_rate_change
from howfar.tables.column_types.embedding.codebook import GROUP_PREFIX, WIDTH_PREFIX
from howfar.tables.column_types.embedding.fitting import EmbeddingModel

_SIGNIFICANCE_LEVEL, _NEIGHBORHOOD_LEVEL = 0.05, 0.025
_DESCRIBED_GROUP_COUNT, _LISTED_GROUP_COUNT, _EXAMPLE_COUNT, _POINT_COUNT = 2, 10, 3, 400
_LARGE_DISTANCE_THRESHOLD, _DISJOINT_DISTANCE_THRESHOLD = 0.5, 0.8
_MIN_COVARIANCE_ROW_COUNT, _MIN_COVARIANCE_COSINE = 200, 0.6


def _get_proportions(groups: CategorySummary, pair: SamplePair) -> np.ndarray:
    return groups.counts[list(pair)] / np.maximum(groups.sizes[list(pair), None], 1)


def _find_widths(groups: CategorySummary, pair: SamplePair, width: int) -> list[int]:
    """Return the most common width in each sample."""
    widths = np.array(
        [
            int(label.removeprefix(WIDTH_PREFIX)) if label.startswith(WIDTH_PREFIX) else width
            for label in groups.labels
        ],
        int,
    )
    return [
        int(np.bincount(widths, own, width + 1).argmax()) or width for own in _get_proportions(groups, pair)
    ]


def describe_defects(groups: CategorySummary, pair: SamplePair, width: int) -> ChangeDescription | None:
    """Describe a change of width, or a significant one in the rate of rows that are no finite vector."""
    before, after = _find_widths(groups, pair, width)
    if before != after:
        return ChangeDescription(np.pi / 2, f"width {before} → {after}, as after a change of model")
    changes = [
        describe_rate_change(f"{group['name']} in {{}} of rows", group["share"])
        for group in find_changed_groups({"group": groups}, pair, None)
        if not group["name"].startswith(GROUP_PREFIX)
    ]
    return max(filter(None, changes), default=None)


def describe_model_change(
    groups: CategorySummary, pair: SamplePair, model: EmbeddingModel | None
) -> ChangeDescription | None:
    """Describe samples that share almost no group, or that differ much and vary along other directions."""
    distance = groups.compute_distance(([pair[0]], [pair[1]]), NO_BINS)
    if distance is None or distance.low < _LARGE_DISTANCE_THRESHOLD:
        return None
    if distance.low >= _DISJOINT_DISTANCE_THRESHOLD:
        return ChangeDescription(np.pi / 2, "the vectors hardly overlap, as after a change of model")
    samples = [codes.components for _, codes in model.examples] if model else []
    if len(samples) != 2 or min(map(len, samples)) < _MIN_COVARIANCE_ROW_COUNT:
        return None
    first, second = (np.cov(components.T).ravel() for components in samples)
    if first @ second >= _MIN_COVARIANCE_COSINE * np.linalg.norm(first) * np.linalg.norm(second):
        return None
    return ChangeDescription(np.pi / 2, "the vectors vary along other directions, as after a change of model")


def find_changed_groups(
    features: dict[str, Any], pair: SamplePair, model: EmbeddingModel | None
) -> list[dict[str, Any]]:
    """Return the groups whose proportion changed significantly, with the strongest evidence first."""
    groups, split = features["group"], ([pair[0]], [pair[1]])
    table, sizes = groups.get_table(split)
    if not min(sizes):
        return []
    proportions, changed = _get_proportions(groups, pair), list[dict[str, Any]]()
    for index in np.argsort(-table.compute_deviances(sizes), kind="stable")[:_LISTED_GROUP_COUNT].tolist():
        name = groups.labels[index]
        test_count = table.bin_count if name.startswith(GROUP_PREFIX) else 1
        p_value = compute_subset_p_value(table.a[index], table.b[index], sizes) or 1
        # If a neighborhood has changed, the group with the strongest evidence needs no correction.
        if not changed and p_value <= _NEIGHBORHOOD_LEVEL and "neighborhood" in features:
            is_located = (features["neighborhood"].compute_p_value(split) or 1) <= _NEIGHBORHOOD_LEVEL
            test_count = 1 if is_located else test_count
        if p_value * test_count <= _SIGNIFICANCE_LEVEL:
            changed.append(
                {
                    "name": name,
                    "share": proportions[:, index].tolist(),
                    "rows": _find_example_rows(model, name),
                }
            )
    return changed


def _find_example_rows(model: EmbeddingModel | None, name: str) -> list[list[int]]:
    """Return, for each of two tables, the numbers of the rows nearest to the center of a group."""
    if model is None or len(model.examples) != 2 or not name.startswith(GROUP_PREFIX):
        return [[], []]
    center, rows = model.codebook.centers[int(name.removeprefix(GROUP_PREFIX)) - 1], []
    for row_numbers, codes in model.examples:
        members = np.flatnonzero((codes.groups == name).to_numpy())
        order = np.argsort(np.linalg.norm(codes.components[members] - center, axis=1), kind="stable")
        rows.append(list(dict.fromkeys(row_numbers[members[order]].tolist()))[:_EXAMPLE_COUNT])
    return rows


def describe_groups(
    features: dict[str, Any], pair: SamplePair, model: EmbeddingModel | None
) -> ChangeDescription | None:
    """Describe the groups that grew or shrank most, each with rows of the table that has more of it."""
    changed, clauses = find_changed_groups(features, pair, model)[:_DESCRIBED_GROUP_COUNT], []
    for group in changed:
        before, after = group["share"]
        is_growing = after > before
        rows = group["rows"][is_growing]
        examples = (
            f" (row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))} of {'AB'[is_growing]})" if rows else ""
        )
        verb = "grew" if is_growing else "shrank"
        clauses.append(f"{group['name']} {verb} {format_percent(before)} → {format_percent(after)}{examples}")
    if not clauses:
        return None
    return ChangeDescription(
        max(compute_effect_size(*group["share"]) for group in changed), ", ".join(clauses)
    )


def build_embedding_details(
    features: dict[str, Any], model: EmbeddingModel | None, width: int
) -> dict[str, Any]:
    """Return the JSON entry `embedding` for two samples."""
    changed = find_changed_groups(features, (0, 1), model)
    has_points = model is not None and len(model.examples) == 2
    return {
        "width": _find_widths(features["group"], (0, 1), width),
        "groups": changed,
        "points": _project_examples(model, changed) if model and has_points else None,
    }


def _project_examples(model: EmbeddingModel, changed: list[dict[str, Any]]) -> list[list[list[float]]]:
    """Return rows of each table in the unit square, on principal axes that favor the changed groups."""
    samples = [codes.components[:_POINT_COUNT] for _, codes in model.examples]
    pooled = np.concatenate(samples)
    if not len(pooled):
        return [[], []]
    scatter = pooled.T @ pooled / len(pooled)
    for rank, group in enumerate(changed):
        if group["name"].startswith(GROUP_PREFIX):
            center = model.codebook.centers[int(group["name"].removeprefix(GROUP_PREFIX)) - 1]
            scatter += np.outer(center, center) / 2**rank
    axes = np.linalg.eigh(scatter)[1].take([-1, -2], axis=1, mode="wrap")
    low, span = (pooled @ axes).min(axis=0), np.ptp(pooled @ axes, axis=0)
    return [((points @ axes - low) / np.where(span > 0, span, 1)).round(3).tolist() for points in samples]
