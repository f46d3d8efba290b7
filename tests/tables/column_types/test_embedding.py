import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howfar
from howfar.cli.command import run_command
from howfar.tables.sources import table
from tests.tables.column_cases import (
    assert_column_fails,
    assert_no_difference,
    compare_many_columns,
    run_gate,
)

TOPICS = np.random.default_rng(0).normal(size=(21, 48))


def generate_embeddings(seed, row_count=600, new_count=0):
    """Return unit vectors around 20 topics, with another topic in the last `new_count` rows."""
    rng = np.random.default_rng(seed)
    topics = np.append(rng.integers(20, size=row_count - new_count), [20] * new_count).astype(int)
    vectors = TOPICS[topics] + 0.8 * rng.normal(size=(row_count, 48))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


A, B = generate_embeddings(1), generate_embeddings(2, new_count=60)


def compare_vectors(a, b, **options):
    return howfar.compare({"v": a}, {"v": b}, **{"joint": False} | options)


def test_new_topic_is_described_with_its_rows_and_drawn():
    report = compare_vectors(A, B, joint=True)
    column, group = report["v"], report["v"].embedding["groups"][0]
    assert column.type == "embedding" and column.different and 0 < column.low < column.hellinger < column.high
    assert group["share"][1] - group["share"][0] == pytest.approx(0.1, abs=0.03)
    assert min(group["rows"][1]) > 540 and f"{group['name']} grew" in column.change
    assert f"rows {group['rows'][1][0]}, " in column.change
    assert report.joint["different"] and np.shape(column.embedding["points"]) == (2, 400, 2)
    assert (
        "hf-scatter" in report.to_html() and pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()
    )
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("b", "expected"),
    [
        (np.hstack([A, A]).tolist(), "width 48 → 96"),
        (B[:400].tolist() + B[400:, :24].tolist(), "width 24 in 0% → 33% of rows"),
        (3 * generate_embeddings(2), "norm: "),
        (generate_embeddings(2)[:, ::-1], "change of model"),
        (B[:400].tolist() + [[np.nan] * 48] * 200, "not finite in 0% → 33% of rows"),
        (B[:400].tolist() + [[]] * 200, "not a vector in 0% → 33% of rows"),
        (B[:400].tolist() + [None] * 200, "missing 0% → 33%"),
        ([None] * 200, "missing 0% → 100%"),
    ],
    ids=["width", "some widths", "norm", "model", "nan", "empty", "null", "all null"],
)
def test_gate_fails_and_names_the_cause(b, expected):
    report = run_gate("v", A, b, joint=True)
    assert_column_fails(report, "v")
    assert expected in report["v"].change and "<h1>" in report.to_html()


def test_small_shift_of_all_rows_is_found():
    shift = np.linalg.svd(TOPICS)[2][-1] * 0.05
    shifted = generate_embeddings(2) + shift
    column = compare_vectors(A, shifted / np.linalg.norm(shifted, axis=1, keepdims=True))["v"]
    assert column.p_value < 1e-3 and column.change.startswith("the mean vector moved")


@pytest.mark.parametrize("sizes", [(250, 250), (30, 450)])
def test_false_alarm_rate_is_controlled(sizes):
    a, b = ([generate_embeddings([side, run], size) for run in range(20)] for side, size in enumerate(sizes))
    assert sum(column.p_value <= 0.05 for column in compare_many_columns(a, b)) <= 2


@pytest.mark.parametrize("distinct_count", [1, 5, 600])
def test_storage_precision_is_no_difference(distinct_count):
    a = np.resize(A[:distinct_count], A.shape)
    assert_no_difference(run_gate("v", a, a.astype(np.float16).astype(np.float64), joint=True))


def test_formats_and_streaming_give_the_same_result(tmp_path, monkeypatch):
    expected = compare_vectors(A, B)["v"]
    frame = pl.DataFrame({"v": B})
    frame.write_parquet(tmp_path / "b.parquet")
    frame.write_ndjson(tmp_path / "b.jsonl")
    pd.DataFrame({"v": B.tolist(), "other": 1}).to_csv(tmp_path / "b.csv", index=False)
    pd.DataFrame({"v": list(B), "other": 1}).to_csv(tmp_path / "numpy.csv", index=False)
    for source in (pd.DataFrame({"v": list(B)}), *tmp_path.iterdir()):
        column = howfar.compare({"v": A}, source, joint=False)["v"]
        assert column.type == "embedding" and column.different
        assert column == expected or str(source).endswith("numpy.csv")
    monkeypatch.setattr(table, "MAX_MEMORY_BYTES", 1000)
    monkeypatch.setattr(table, "CHUNK_BYTES", 12_000)
    assert howfar.compare({"v": A}, tmp_path / "b.parquet")["v"].embedding == expected.embedding
    monkeypatch.setattr(table, "CHUNK_BYTES", 200_000)
    assert howfar.compare({"v": A}, tmp_path / "b.csv", joint=False)["v"] == expected


def test_lists_of_codes_and_ragged_lists_are_not_embeddings():
    assert compare_vectors([[1920, 1080], [800, 600]] * 50, [[800, 600]] * 100)["v"].type == "category"
    ragged = [row[: 5 + index % 9] for index, row in enumerate(A.tolist())]
    assert compare_vectors(ragged, ragged)["v"].type == "list"
    assert compare_vectors(ragged, ragged, types={"v": "embedding"})["v"].type == "embedding"
    with pytest.raises(ValueError, match="no value of 'v' is a list of numbers"):
        compare_vectors(["a", "b"], ["a", "b"], types={"v": "embedding"})


def generate_clustered_table(seed, new_count=0):
    centers = generate_embeddings(seed, 60, new_count).repeat(12, axis=0)
    vectors = centers + np.random.default_rng(seed).normal(0, 0.02, centers.shape)
    return pl.DataFrame({"user": np.arange(60).repeat(12) + 100 * seed, "v": vectors})


def test_p_value_respects_clusters():
    a, b = generate_clustered_table(1), generate_clustered_table(2)
    assert howfar.compare(a, b, joint=False, independent=True)["v"].p_value < 1e-6
    assert howfar.compare(a, b, cluster="user")["v"].p_value > 0.05
    assert howfar.compare(a, generate_clustered_table(2, 30), joint=False, cluster="user")["v"].different


def test_profile_finds_a_new_topic_and_names_a_new_width():
    profile = howfar.build_profile({"v": A})
    assert howfar.compare(profile, {"v": generate_embeddings(2, new_count=120)})["v"].different
    assert not howfar.compare(profile, {"v": generate_embeddings(5)}).different
    assert howfar.compare(profile, {"v": B[:, :20]})["v"].change == "width: constant 48 → 20"


def test_holdout_finds_copied_embeddings():
    noise = np.random.default_rng(0).normal(0, 0.005, (60, 48))
    report = compare_vectors(
        A, np.vstack([A[:60] + noise, generate_embeddings(7, 540)]), holdout={"v": generate_embeddings(8)}
    )
    assert report.synthetic["memorized"] and report.synthetic["copied_fraction"] == pytest.approx(
        0.1, abs=0.02
    )


def test_embeddings_cannot_form_groups_or_clusters():
    frame = {"v": A[:50], "x": range(50)}
    for options in ({"by": "v"}, {"b": frame, "cluster": "v"}):
        with pytest.raises(ValueError, match="'v' holds embeddings"):
            howfar.compare(frame, **options)


def test_groups_of_one_table_are_compared():
    frame = pl.DataFrame(
        {"v": np.concatenate([A, generate_embeddings(3), B]), "day": np.repeat([*"abc"], 600)}
    )
    report = howfar.compare(frame, by="day")
    assert report["v"].different and 2 in report["v"].pair and "<h1>" in report.to_html()


def test_text_model_respects_clusters_and_nulls():
    tables = [generate_clustered_table(*arguments) for arguments in ((1,), (2,), (3, 30))]
    vectors = pl.concat(tables)["v"].to_numpy()
    names = np.random.default_rng(0).permutation(len(vectors))
    lookup = {f"the text with number {name}": vector for name, vector in zip(names, vectors, strict=True)}
    texts = [None if index % 9 == 0 else text for index, text in enumerate(lookup)]
    a, b, changed = pl.concat(tables).with_columns(v=pl.Series(texts)).iter_slices(720)
    options = {"joint": False, "text_model": lambda texts: [lookup[text] for text in texts]}
    assert howfar.compare(a, b, independent=True, **options)["v"].p_value < 1e-6
    assert howfar.compare(a, b, cluster="user", **options)["v"].p_value > 0.05
    column = howfar.compare(a, changed, cluster="user", **options)["v"]
    assert column.different and min(column.embedding["groups"][0]["rows"][1]) > 360


def test_command_finds_a_new_topic_with_the_real_model(tmp_path, capsys):
    rng = np.random.default_rng(0)
    pets, foods = (
        ["dog", "cat", "puppy", "kitten"],
        ["pizza", "pasta", "soup", "salad", "curry", "stew", "pie"],
    )
    for name, food_count in (("a", 0), ("b", 40)):
        nouns = [*rng.choice(pets, 150 - food_count), *rng.choice(foods, food_count)]
        texts = [f"I really liked the {noun} from order {rng.integers(9999)}" for noun in nouns]
        pl.DataFrame({"review": texts}).write_csv(tmp_path / f"{name}.csv")
    paths = [str(tmp_path / f"{name}.csv") for name in "ab"]
    assert run_command(["compare", *paths, "--text-model", "default", "--json", "-"]) == 0
    [column] = json.loads(capsys.readouterr().out)["columns"]
    assert (
        column["type"] == "text" and column["different"] and column["change"].startswith("by meaning: group")
    )
    assert min(column["embedding"]["groups"][0]["rows"][1]) > 110
    assert run_command(["compare", *paths, "--text-model", str(tmp_path / "missing")]) == 2
    assert "is not a directory" in capsys.readouterr().err
