import numpy as np
import polars as pl
import pytest

import howfar


def create_table(seed, size=3000, correlation=0.7):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    return pl.DataFrame(
        {
            "x": x,
            "y": correlation * x + np.sqrt(1 - correlation**2) * rng.normal(size=size),
            "price": rng.lognormal(3, 1, size).round(2),
            "label": [f"item{index}" for index in rng.integers(0, size // 9, size)],
        }
    )


@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)])
def test_compare_with_profile_agrees_with_rows(sides):
    tables = [create_table(0), create_table(1).with_columns(pl.col("price") * 1.5)]
    expected = howfar.compare(*tables, joint=False)["price"]
    report = howfar.compare(
        *(howfar.build_profile(one) if side in sides else one for side, one in enumerate(tables))
    )
    assert [column.name for column in report.columns if column.different] == ["price"]
    assert report["price"].hellinger == pytest.approx(expected.hellinger, abs=0.01)
    assert report["price"].ks == pytest.approx(expected.ks, abs=report["price"].error["ks"])
    assert (report.shared_rows, report.where) == (None, ())
    assert "holds no rows" in report.notes[0]


def test_compare_with_merged_profile_keeps_type_i_error_rate():
    p_values = []
    for seed in range(0, 15, 3):
        parts = [howfar.build_profile(create_table(seed + index)) for index in (0, 1)]
        p_values.append(howfar.compare(howfar.merge_profiles(*parts), create_table(seed + 2)).p_value)
    assert min(p_values) > 0.01


def test_sketch_error_raises_no_alarm_at_large_size():
    rng = np.random.default_rng(0)
    # Ties below the resolution of the sketch make its interpolation as wrong as it can be.
    values = np.sort(rng.lognormal(0, 3, 3000))
    a, b = (howfar.build_profile({"x": rng.choice(values, 2_000_000)}) for _ in range(2))
    assert howfar.compare(a, b).p_value > 0.01


def test_compare_detects_changed_correlation_between_profiles():
    a, b = howfar.build_profile(create_table(0)), howfar.build_profile(create_table(1, correlation=0))
    report = howfar.compare(a, b, fail_above=0.1)
    [link] = report.joint["links"]
    assert link["columns"] == ["x", "y"]
    assert link["correlation"] == pytest.approx([0.7, 0], abs=0.06)
    assert report.failures[0].startswith("whole rows differ")
    assert "Correlations changed for x and y" in repr(report)
    assert "Correlations that changed" in report.to_html()
    assert not howfar.compare(a, b, joint=False).different


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.float32([0.1, 0.2, 0.7] * 100), [0.1, 0.2, 0.7] * 100),
        ([1, 2, 3] * 100, [1.0, 2.0, 3.0] * 100),
        ([True, False] * 100, [1, 0] * 100),
        (["Male", "Female"] * 100, ["male", "female"] * 100),
        (pl.Series(["1", "2"] * 100, dtype=pl.Categorical), [1, 2] * 100),
    ],
)
def test_compare_with_profile_matches_other_representation(a, b):
    assert howfar.compare(howfar.build_profile({"x": a}), {"X": b}).p_value > 0.5


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1.5, 2.5] * 50, ["a", "b"] * 50, "numbers in the table, words in table B"),
        (["1.5 kg"] * 50, ["1.5 lb"] * 50, "numbers in kg in the table, numbers in lb in table B"),
        ([1.5, 2.5] * 50, [None] * 100, "missing 0% → 100%"),
        (
            [f"k{row}" for row in range(300)],
            [f"k-{row}" for row in range(300)],
            "format: constant x [a9] → x-x [a9]",
        ),
    ],
)
def test_compare_with_profile_describes_change(a, b, expected):
    column = howfar.compare(howfar.build_profile({"x": a}), {"x": b})["x"]
    assert (column.different, column.change) == (True, expected)


@pytest.mark.parametrize(
    ("units", "expected"), [("mm", None), ("hh", None), ("DD", None), ("sh", "hours"), ("hD", "days")]
)
def test_compare_with_profile_reports_rounded_times_only_if_they_changed(units, expected):
    hours = 9000 * (np.random.default_rng(0).random((2, 1000)) + np.arange(2)[:, None])
    a, b = (
        {"when": (3600 * own).astype("datetime64[s]").astype(f"datetime64[{unit}]")}
        for own, unit in zip(hours, units, strict=True)
    )
    column = howfar.compare(howfar.build_profile(a), b, joint=False)["when"]
    assert column.different == bool(expected)
    assert not expected or column.change == f"rounded to {expected} in 0% → 100% of rows"


def test_compare_with_profile_lists_unmatched_and_ignored_columns():
    profile = howfar.build_profile({"x": [1.5], "y": [1.5], "z": [1.5]})
    report = howfar.compare(profile, {"x": [1.5], "w": [1.5]}, ignore=["z"])
    assert (report.only_in_a, report.only_in_b, report.ignored) == (("y",), ("w",), ("z",))


@pytest.mark.parametrize(
    "options", [{"cluster": "x"}, {"weights": "x"}, {"tolerance": 0.1}, {"types": {"x": "text"}}]
)
def test_compare_with_profile_rejects_option_that_needs_rows(options):
    with pytest.raises(ValueError, match="needs the rows"):
        howfar.compare(howfar.build_profile({"x": [1.5]}), {"x": [1.5]}, **options)
