"""The trees of an honest forest, grown and evaluated on bin codes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howfar.inference.models.honest_forest.kernels.leaves import (
    add_leaf_counts,
    add_posteriors,
    convert_counts_to_posteriors,
)
from howfar.inference.models.honest_forest.kernels.splitting import (
    ESTIMATION,
    STRUCTURE,
    draw_roles,
    grow_nodes,
)
from howfar.inference.resampling.designs.base import compute_inclusion_probabilities
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import map_blocks, map_threads

_ROW_BATCH_SIZE = 500_000
_NS_PER_LEAF = 60


@dataclass(frozen=True)
class BootstrapPlan:
    """Stratum s is `rows[offsets[s]:offsets[s + 1]]`, and each tree draws `draw_counts[s]` of them."""

    rows: np.ndarray
    offsets: np.ndarray
    draw_counts: np.ndarray


def plan_bootstrap(strata: np.ndarray, draws_per_row: float) -> BootstrapPlan:
    """Group the rows by stratum, with a number of draws proportional to the size of each."""
    sizes = np.bincount(strata)
    draw_counts = np.maximum(np.rint(sizes * draws_per_row), 1).astype(np.int64)
    return BootstrapPlan(
        np.argsort(strata, kind="stable").astype(np.uint32), np.append(0, np.cumsum(sizes)), draw_counts
    )


@dataclass(frozen=True)
class HonestTrees:
    """The nodes of all trees, concatenated."""

    nodes: np.ndarray
    values: np.ndarray
    """Shape (node_count, class_count): class counts or, after `smooth_leaves`, weighted posteriors."""
    roots: np.ndarray
    gains: np.ndarray
    """The decrease in Gini impurity from each column's splits."""

    def smooth_leaves(self, priors: np.ndarray, resolution: float) -> Self:
        """Return the trees with posteriors, shrinking the splits of fewer than about `resolution` rows."""
        values = self.values.copy()
        for tree in map(slice, self.roots, [*self.roots[1:], None]):
            convert_counts_to_posteriors(self.nodes[tree], priors, resolution, values[tree])
        return replace(self, values=values)

    def sum_posteriors(self, codes: np.ndarray, roles: np.ndarray | None = None) -> np.ndarray:
        """Return each row's sum over all trees or, given `roles`, over its out-of-bag trees."""
        sums = np.zeros((codes.shape[1], self.values.shape[1]))
        role_matrix = np.empty((0, 0), np.uint8) if roles is None else roles

        def add_block(start: int, stop: int) -> None:
            add_posteriors(codes, self.nodes, self.values, self.roots, role_matrix, start, stop, sums)

        # Few, long blocks keep each tree in the cache while many rows pass through it.
        map_blocks(add_block, len(sums), _NS_PER_LEAF * len(self.roots) / 4)
        return sums


def grow_trees(
    codes: np.ndarray,
    labels: np.ndarray,
    bootstrap: BootstrapPlan,
    max_features: int,
    seeds: np.ndarray,
    weights: np.ndarray | None = None,
) -> tuple[HonestTrees, np.ndarray]:
    """Grow one tree per seed. Return the trees, and the roles with shape (tree_count, row_count).

    The splits come from rows kept in proportion to their `weights`, and the leaves from weighted counts.
    """
    leaf_weights = np.ones(len(labels)) if weights is None else weights
    probabilities = None if weights is None else compute_inclusion_probabilities(weights)
    class_count = int(labels.max()) + 1
    roles = np.zeros((len(seeds), len(labels)), np.uint8)

    def grow_tree(tree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        state = np.array([seeds[tree]], np.uint64)
        draw_roles(bootstrap.rows, bootstrap.offsets, bootstrap.draw_counts, state, roles[tree])
        structure_rows, estimation_rows = (
            np.flatnonzero(roles[tree] == role).astype(np.uint32) for role in (STRUCTURE, ESTIMATION)
        )
        if probabilities is not None:
            draws = np.random.default_rng(seeds[tree]).random(len(structure_rows))
            structure_rows = structure_rows[draws < probabilities[structure_rows]]
        nodes, gains = _grow_nodes(codes, labels, class_count, max_features, structure_rows, state)
        counts = np.zeros((len(nodes), class_count), np.float32)
        for start in range(0, len(estimation_rows), _ROW_BATCH_SIZE):
            add_leaf_counts(
                codes, labels, leaf_weights, estimation_rows[start : start + _ROW_BATCH_SIZE], nodes, counts
            )
        advance(1)
        return nodes, counts, gains

    with track_progress("Growing trees", len(seeds)) as advance:
        nodes, counts, gains = zip(*map_threads(grow_tree, range(len(seeds))), strict=True)
    roots = np.cumsum([0, *map(len, nodes[:-1])])
    return HonestTrees(np.concatenate(nodes), np.concatenate(counts), roots, np.sum(gains, axis=0)), roles


def _grow_nodes(
    codes: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    max_features: int,
    rows: np.ndarray,
    state: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    nodes, spans = np.zeros((2 * len(rows) + 1, 4), np.uint32), np.zeros((2 * len(rows) + 1, 2), np.int64)
    gains = np.zeros(len(codes))
    spans[0, 1] = len(rows)
    node, node_count = 0, 1
    while node < node_count:
        node, node_count = grow_nodes(
            codes, labels, class_count, max_features, rows, state, nodes, spans, gains, node, node_count
        )
    return nodes[:node_count].copy(), gains
