"""Alternative hypotheses, difficult null hypotheses, and five baseline tests."""

import numpy as np
from scipy import stats

import howfar

ROW_COUNT = 250


def _draw_normals(rng, column_count, row_count=ROW_COUNT):
    return rng.normal(size=(2, row_count, column_count))


def draw_dense_shift(rng, size, column_count=20):
    x, y = _draw_normals(rng, column_count)
    return x, y + size * rng.choice([-1, 1], column_count)


def draw_sparse_shift(rng, size, column_count=50):
    x, y = _draw_normals(rng, column_count)
    y[:, 0] += size
    return x, y


def draw_variance_change(rng, size, column_count=20):
    x, y = _draw_normals(rng, column_count)
    return x, y * (1 + size)


def draw_correlation_change(rng, size, column_count=10):
    x, y = _draw_normals(rng, column_count)
    y[:, 1] = size * y[:, 0] + np.sqrt(1 - size**2) * y[:, 1]
    return x, y


def draw_blobs(rng, size, grid_size=2):
    x, y = draw_correlation_change(rng, size, column_count=2)
    centers = 10 * rng.integers(grid_size, size=(2, ROW_COUNT, 2))
    return x + centers[0], y + centers[1]


def draw_heavy_tails(rng, size, column_count=10):
    """Student's t with the variance of the normal, and 2 + 1/size degrees of freedom."""
    degrees_of_freedom = 2 + 1 / size
    return rng.normal(size=(ROW_COUNT, column_count)), rng.standard_t(
        degrees_of_freedom, (ROW_COUNT, column_count)
    ) * np.sqrt(1 - 2 / degrees_of_freedom)


def draw_new_cluster(rng, size, column_count=10):
    x, y = _draw_normals(rng, column_count)
    y[rng.random(ROW_COUNT) < 0.05, 0] += size
    return x, y


def draw_small_scale_shift(rng, size, column_count=10):
    x, y = draw_sparse_shift(rng, size, column_count)
    scales = [0.01] + [100] * (column_count - 1)
    return x * scales, y * scales


DIFFERENCES = {
    "a small shift of all columns": (draw_dense_shift, 0.0916),
    "a shift of 1 column in 50": (draw_sparse_shift, 0.447),
    "a change of variance": (draw_variance_change, 0.12),
    "a change of correlation alone": (draw_correlation_change, 0.815),
    "blobs that change shape": (draw_blobs, 0.85),
    "heavier tails": (draw_heavy_tails, 0.47),
    "a new cluster of 5%": (draw_new_cluster, 9.5),
    "a shift in a small-scale column": (draw_small_scale_shift, 0.372),
}
"""Each with the effect size at which the best baseline has power near 0.8."""


def _draw_from_pool(rng):
    pool = rng.normal(size=(12, 4))
    return pool[rng.integers(12, size=120)], pool[rng.integers(12, size=80)]


def _split_rows(rows, first_size):
    return rows[:first_size], rows[first_size:]


NULL_CASES = {
    "normal": lambda rng: _draw_normals(rng, 5, row_count=100),
    "900 rows against 100": lambda rng: _split_rows(rng.lognormal(size=(1000, 3)), 900),
    "one small pool of rows": _draw_from_pool,
    "constant columns": lambda rng: _draw_normals(rng, 4, row_count=60) * [1, 0, 0, 0] + 7,
    "few-valued columns": lambda rng: _split_rows(
        rng.binomial([1, 1, 2, 4], [0.5, 0.02, 0.3, 0.1], (150, 4)), 100
    ),
    "six rows each": lambda rng: _draw_normals(rng, 2, row_count=6),
}


def compute_ks_bonferroni_p_value(x, y, rng):
    return min(1.0, x.shape[1] * stats.ks_2samp(x, y, method="asymp").pvalue.min())


def compute_hotelling_p_value(x, y, rng):
    (n, d), m = x.shape, len(y)
    pooled = ((n - 1) * np.cov(x.T) + (m - 1) * np.cov(y.T)) / (n + m - 2)
    mean_difference = x.mean(axis=0) - y.mean(axis=0)
    t_squared = n * m / (n + m) * mean_difference @ np.linalg.solve(np.atleast_2d(pooled), mean_difference)
    return stats.f.sf(t_squared * (n + m - d - 1) / (d * (n + m - 2)), d, n + m - d - 1)


def compute_boosting_p_value(x, y, rng):
    """Boosted trees fitted to half of the rows, and a rank test of their scores on the other half."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    (x_train, x_test), (y_train, y_test) = (np.array_split(rng.permutation(sample), 2) for sample in (x, y))
    model = HistGradientBoostingClassifier(max_iter=40, max_bins=32, min_samples_leaf=10, max_leaf_nodes=8)
    model.fit(np.vstack([x_train, y_train]), np.repeat([0, 1], [len(x_train), len(y_train)]))
    scores = model.decision_function(x_test), model.decision_function(y_test)
    return stats.mannwhitneyu(*scores, alternative="less").pvalue


BASELINES = {
    "energy": lambda x, y, rng: howfar.energy_test(x, y, permutations=199, rng=rng).pvalue,
    "MMD": lambda x, y, rng: howfar.mmd_test(x, y, permutations=199, rng=rng).pvalue,
    "KS with Bonferroni": compute_ks_bonferroni_p_value,
    "Hotelling": compute_hotelling_p_value,
    "boosted classifier": compute_boosting_p_value,
}
