import numpy as np
import polars as pl
import pytest

import howfar
from benchmarks.design_cases import generate_biased_sample, generate_customers


def create_biased_pair(shift=0, seed=0):
    return generate_biased_sample(np.random.default_rng(seed), 0.7, shift)[0][:2]


def test_weights_undo_selection_bias():
    a, b = create_biased_pair()
    assert howfar.compare(a.drop("weight"), b, joint=False)["x0"].low > 0.15
    report = howfar.compare(a, b, weights="weight", fail_above=0.02)
    assert (report.different, report.where, report.failures, report.only_in_a) == (False, (), (), ())


def test_report_is_a_balance_table():
    a, b = create_biased_pair(shift=15)
    report = howfar.compare(a, b, weights="weight")
    x, y, weights = a["x0"].to_numpy(), b["x0"].to_numpy(), a["weight"].to_numpy()
    mean = np.average(x, weights=weights)
    deviation = np.sqrt((np.average((x - mean) ** 2, weights=weights) + y.var()) / 2)
    column = report["x0"]
    assert report.design["effective_sample_size"] == pytest.approx(
        [weights.sum() ** 2 / (weights @ weights), 2000]
    )
    assert column.means == pytest.approx([mean, y.mean()])
    assert column.standardized_mean_difference == pytest.approx((y.mean() - mean) / deviation)
    assert column.ks == pytest.approx(howfar.ks(howfar.Samples(x, weights), y))
    assert column.wasserstein == pytest.approx(howfar.wasserstein(howfar.Samples(x, weights), y))
    assert column.quantiles["0.5"][0] == pytest.approx(
        np.quantile(x, 0.5, weights=weights, method="inverted_cdf"), abs=0.01
    )
    rule = report.where[0]
    assert rule.share[0] == pytest.approx(np.average(rule.mask(a), weights=weights), abs=0.05)
    assert "Balance" in str(report)
    assert "Balance" in report.to_html()


def test_constant_weights_change_nothing():
    a, b = create_biased_pair()
    weighted = howfar.compare(a.with_columns(weight=3.5), b.with_columns(weight=2), weights="weight")
    assert weighted.to_dict() == howfar.compare(a.drop("weight"), b).to_dict()


def test_weights_reach_every_column_type():
    rng = np.random.default_rng(1)
    is_rare = rng.random(6000) < np.repeat([0.5, 0.1], 3000)
    table = pl.DataFrame(
        {
            "id": np.arange(6000),
            "stratum": np.where(is_rare, "rare", "common"),
            "amount": np.where(is_rare, np.nan, rng.normal(size=6000)),
            "mixed": np.where(
                is_rare & (rng.random(6000) < 0.05), "refused", rng.integers(99, size=6000).astype(str)
            ),
            "note": [
                f"a {'long overdue' if rare else 'new'} claim number {rng.integers(10**6)}"
                for rare in is_rare
            ],
            "items": [[1.5] * (3 * int(rare)) for rare in is_rare],
            "weight": np.where(is_rare, 0.2, 1.8),
        }
    )
    a, b = table[:3000], table[3000:].drop("weight")
    report = howfar.compare(a, b, weights="weight")
    assert not report.different
    assert report["amount"].missing == pytest.approx([0.1, 0.1], abs=0.015)
    assert report["stratum"].levels["rare"] == pytest.approx([0.1, 0.1], abs=0.015)
    assert max(column.hellinger for column in report.columns) < 0.05


def test_zero_weight_excludes_rows():
    a, b = create_biased_pair()
    corrupt = a.head(500).with_columns(x1=pl.lit(99.0), weight=pl.lit(0.0))
    assert not howfar.compare(pl.concat([a, corrupt]), b, weights="weight").different


@pytest.mark.parametrize("value", [-1.0, None, float("inf")])
def test_invalid_weight_raises(value):
    a, b = create_biased_pair()
    with pytest.raises(ValueError, match="finite and non-negative numbers, but 1 in table A"):
        howfar.compare(a.with_columns(a["weight"].scatter(5, value)), b, weights="weight")


@pytest.mark.parametrize("reader", ["stream", "dask"])
def test_chunked_report_equals_in_memory_report(reader, tmp_path, streaming):
    rng = np.random.default_rng(2)
    tables = [
        table.with_columns(weight=rng.exponential(size=table.height))
        for table in generate_customers(rng, 200, 6)[0][:2]
    ]
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for table, path in zip(tables, paths, strict=True):
        table.write_parquet(path, row_group_size=400)
    expected = howfar.compare(*paths, weights="weight")
    streaming(20_000)
    if reader == "dask":
        dask_frames = pytest.importorskip("dask.dataframe")
        paths = [dask_frames.from_pandas(table.to_pandas(), npartitions=3) for table in tables]
    report = howfar.compare(*paths, weights="weight")
    assert (report.design["type"], report["x0"].different) == ("clustered", True)
    assert report.joint["p_value"] == pytest.approx(expected.joint["p_value"])
    for column in expected.columns:
        for name in ("hellinger", "low", "high", "p_value"):
            assert getattr(report[column.name], name) == pytest.approx(
                getattr(column, name), rel=1e-6, abs=1e-9
            )


def test_texts_without_words_are_weighted():
    texts = [f"red apple {index}" if index % 2 else ":-)" * (1 + index % 5) for index in range(200)]
    a = {"note": [*texts, None], "weight": [1, 3] * 100 + [1]}
    column = howfar.compare(a, {"note": texts}, weights="weight", types={"note": "text"}, joint=False)["note"]
    assert column.levels["apple"] == pytest.approx([0.75, 0.5])
