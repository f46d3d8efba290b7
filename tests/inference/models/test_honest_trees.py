import numpy as np
import pytest

from howfar.inference.models.honest_forest.kernels.splitting import ESTIMATION, OUT_OF_BAG, STRUCTURE
from howfar.inference.models.honest_forest.trees import grow_trees, plan_bootstrap


@pytest.fixture(scope="module")
def fitted_trees():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 1500, p=[0.7, 0.25, 0.05]).astype(np.uint32)
    codes = (rng.integers(1, 200, (4, 1500)) + 20 * labels).astype(np.uint8)
    trees, roles = grow_trees(codes, labels, plan_bootstrap(labels, 1.6), 4, np.arange(20))
    return codes, labels, trees, roles


def find_leaf(row, nodes):
    column, low, high, left = nodes[node := 0]
    while left:
        column, low, high, left = nodes[node := left + (not low <= row[column] <= high)]
    return node


def compute_impurity(labels):
    return len(labels) - np.sum(np.bincount(labels) ** 2) / max(len(labels), 1)


def test_bootstrap_is_stratified_and_split_evenly(fitted_trees):
    _, labels, _, roles = fitted_trees
    for label in range(3):
        class_roles = roles[:, labels == label]
        assert np.mean(class_roles == OUT_OF_BAG) == pytest.approx(np.exp(-1.6), abs=0.02)
        assert (
            np.abs((class_roles == STRUCTURE).sum(axis=1) - (class_roles == ESTIMATION).sum(axis=1)).max()
            <= 1
        )


def test_structure_rows_give_pure_leaves_and_estimation_rows_give_counts(fitted_trees):
    codes, labels, trees, roles = fitted_trees
    leaves = np.array([find_leaf(row, trees.nodes) for row in codes.T])
    counts = {role: np.zeros((trees.roots[1], 3)) for role in (STRUCTURE, ESTIMATION)}
    for role, table in counts.items():
        np.add.at(table, (leaves[roles[0] == role], labels[roles[0] == role]), 1)
    assert np.count_nonzero(counts[STRUCTURE], axis=1).max() == 1
    assert np.array_equal(counts[ESTIMATION], trees.values[: trees.roots[1]])


def test_root_split_minimizes_gini_impurity(fitted_trees):
    codes, labels, trees, roles = fitted_trees
    codes, labels = codes[:, roles[0] == STRUCTURE], labels[roles[0] == STRUCTURE]

    def compute_split_impurity(column, high):
        return compute_impurity(labels[codes[column] <= high]) + compute_impurity(
            labels[codes[column] > high]
        )

    min_impurity = min(compute_split_impurity(column, high) for column in range(4) for high in range(255))
    assert compute_split_impurity(trees.nodes[0, 0], trees.nodes[0, 2]) == pytest.approx(min_impurity)


def test_sum_posteriors_uses_only_out_of_bag_trees(fitted_trees):
    codes, labels, trees, roles = fitted_trees
    trees = trees.smooth_leaves(np.bincount(labels) / len(labels), 16.0)
    sums = trees.sum_posteriors(codes, roles)
    for row in range(0, 1500, 50):
        roots = trees.roots[roles[:, row] == OUT_OF_BAG]
        leaves = [root + find_leaf(codes[:, row], trees.nodes[root:]) for root in roots]
        np.testing.assert_allclose(sums[row], trees.values[leaves].sum(axis=0), rtol=1e-5, atol=0)
