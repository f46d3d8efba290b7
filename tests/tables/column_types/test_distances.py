import itertools

import numpy as np
import polars as pl

from howfar.tables.column_types.distances import estimate_pair_distances
from howfar.tables.column_types.registry import get_column_type, infer_column_types
from howfar.tables.comparison.grouping import GroupSamples
from howfar.tables.profiles.column_summaries import summarize_columns
from howfar.tables.sources.opening import open_table


def create_groups():
    """Groups of unequal size: disjoint, partly null or unparsable, and one a subsample of another."""
    rng, row_count = np.random.default_rng(0), 2000
    groups = rng.choice(5, row_count, p=[0.4, 0.3, 0.2, 0.097, 0.003])
    noise = rng.random(row_count)
    table = pl.DataFrame(
        {
            "group": groups,
            "shifted": rng.normal(groups / 3),
            "interleaved": np.arange(row_count) // 100 * 10 + groups % 2 + noise,
            "sparse": pl.Series(
                np.where((groups == 2) | (noise < groups / 9), np.nan, rng.poisson(3, row_count))
            ),
            "unparsable": np.where(noise < groups / 50, "error", noise.round(3).astype(str)),
            "skewed": [f"level {value % 300}" for value in rng.zipf(1.3, row_count)],
            "rare": [f"r{value}" for value in rng.integers(0, 400, row_count) + 300 * (groups // 2)],
            "user_id": [f"U{value:06}" for value in rng.integers(0, 9000, row_count)],
        }
    )
    subsample = table.filter(group=0).head(300).with_columns(group=pl.lit(5, pl.Int64))
    return pl.concat([table, subsample, table.head(700).with_columns(group=pl.lit(6, pl.Int64))])


def test_batch_of_pairs_gives_the_distance_of_each_pair_alone():
    typed = infer_column_types([open_table(create_groups())])
    key, *columns = typed.columns
    samples = GroupSamples(typed.tables[0], key, None, show_values=True)
    pairs = list(itertools.combinations(range(len(samples.names)), 2))
    for summary in summarize_columns(samples, columns, lambda summary: summary, ())[0]:
        column_type = get_column_type(summary.column)
        expected = [column_type.compute_distance(summary, ([i], [j]))[1][:3] for i, j in pairs]
        actual = estimate_pair_distances(summary, np.array(pairs))
        np.testing.assert_allclose(actual**2, np.square(expected), atol=1e-12, err_msg=summary.column.name)
