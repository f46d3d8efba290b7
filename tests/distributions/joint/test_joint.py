import math
from collections import Counter
from decimal import Decimal

import mpmath as mp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import howfar
from howfar import Joint

NAMES = ["state", "test"]
TABLE = {("sick", "+"): 0.009, ("sick", "-"): 0.001, ("well", "+"): 0.099, ("well", "-"): 0.891}
LIKELIHOOD = {"sick": {"+": 0.9, "-": 0.1}, "well": {"-": 0.9, "+": 0.1}}
PRIOR = {"well": 0.99, "sick": 0.01}
SCREENING = Joint(TABLE, NAMES)
COUNTS, LABELS = [[9, 1], [99, 891]], [["sick", "well"], ["+", "-"]]
ROWS = pd.DataFrame(
    [key for key, probability in TABLE.items() for _ in range(round(1000 * probability))], columns=NAMES
)

CONSTRUCTORS = {
    "array": lambda: Joint(COUNTS, NAMES, LABELS),
    "array, labels by name": lambda: Joint(COUNTS, labels=dict(zip(NAMES, LABELS, strict=True))),
    "pandas rows": lambda: Joint.from_frame(ROWS),
    "pandas categories": lambda: Joint.from_frame(ROWS.astype("category")),
    "Polars rows": lambda: Joint.from_frame(pl.from_pandas(ROWS)),
    "Polars categories": lambda: Joint.from_frame(pl.from_pandas(ROWS).cast(pl.Categorical).lazy()),
    "Arrow rows": lambda: Joint.from_frame(pa.Table.from_pandas(ROWS)),
    "chosen columns": lambda: Joint.from_frame(ROWS.assign(other=1).to_dict("list"), NAMES),
    "records": lambda: Joint.from_frame(ROWS.to_dict("records")),
    "structured array": lambda: Joint.from_frame(ROWS.to_records(index=False)),
    "weighted rows": lambda: Joint.from_frame(ROWS.value_counts().reset_index(), weights="count"),
    "value_counts": lambda: Joint(ROWS.value_counts()),
    "crosstab": lambda: Joint(pd.crosstab(ROWS["state"], ROWS["test"])),
    "pandas table": lambda: Joint(pd.DataFrame(COUNTS, *LABELS), NAMES),
    "conditional": lambda: Joint.from_conditional(PRIOR, LIKELIHOOD, NAMES),
    "conditional of Categoricals": lambda: Joint.from_conditional(
        howfar.Categorical(PRIOR),
        {state: howfar.Categorical(row) for state, row in LIKELIHOOD.items()},
        NAMES,
    ),
    "conditional of frames": lambda: Joint.from_conditional(
        pd.Series(PRIOR), pd.DataFrame(LIKELIHOOD).T, NAMES
    ),
    "conditional of a marginal": lambda: Joint.from_conditional(
        SCREENING.marginal("state"), LIKELIHOOD, "test"
    ),
}


@pytest.mark.parametrize("constructor", CONSTRUCTORS)
def test_every_constructor_gives_the_same_table(constructor):
    joint = CONSTRUCTORS[constructor]()
    assert joint.names == tuple(NAMES)
    assert joint.to_dict() == pytest.approx(TABLE, rel=1e-14, abs=0)


def test_given_and_marginal_follow_bayes_theorem():
    assert SCREENING.marginal("test").probability("+") == pytest.approx(0.108)
    assert SCREENING.given(test="+").marginal("state").probability("sick") == pytest.approx(1 / 12)
    assert SCREENING.probability("sick", "-") == SCREENING.probability(test="-", state="sick") == 0.001
    assert SCREENING.probability(("sick", "-")) == 0.001
    assert SCREENING.probability({"state": "sick"}) == pytest.approx(0.01)


def test_from_conditional_extends_a_joint_prior():
    retest_likelihood = {(state, test): LIKELIHOOD[state] for state, test in TABLE}
    extended = Joint.from_conditional(SCREENING, retest_likelihood, "retest")
    assert extended.given(test="+", retest="+").probability("sick") == pytest.approx(0.45)
    assert extended.mutual_information("test", "retest", given="state") == pytest.approx(0, abs=1e-30)
    assert Joint.from_conditional([1, 3], [[1, 0], [0.5, 0.5]]).given({1: 0}).to_dict() == {0: 0.4, 1: 0.6}


def test_list_of_labels_selects_their_union():
    dice = Joint(np.ones((6, 6)), ["a", "b"])
    assert dice.probability(a=[0, 1], b=range(3)) == pytest.approx(1 / 6)
    assert dice.given(a={0, 1}, b=2).to_dict() == {0: 0.5, 1: 0.5}


def test_label_with_zero_weight_has_probability_zero():
    certain = Joint.from_conditional({"sick": 0, "well": 1}, LIKELIHOOD, NAMES)
    assert certain.given(test="+").probability("sick") == 0


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_from_frame_merges_missing_values_into_one_label(frame):
    joint = Joint.from_frame(frame({"a": [1.0, None, math.nan, 1.0], "b": ["u", None, None, "v"]}))
    assert joint.to_dict() == {(1, "u"): 0.25, (1, "v"): 0.25, (None, None): 0.5}
    assert joint.given(a=math.nan).probability(None) == 1


@mp.workdps(700)
def sum_entropies(table, *signed_axes):
    """Return a signed sum of marginal entropies, computed in high precision."""
    total, result = sum(map(mp.mpf, table.ravel().tolist())), 0
    for sign, axes in signed_axes:
        probabilities = Counter()
        for index in np.ndindex(table.shape):
            probabilities[tuple(index[axis] for axis in axes)] += mp.mpf(float(table[index])) / total
        result -= sign * sum(
            probability * mp.log(probability) for probability in probabilities.values() if probability
        )
    return float(result) if abs(result) > mp.mpf(10) ** -600 else 0.0


def generate_hard_table(rng, case):
    noise = rng.random((3, 2, 4))
    independent = np.einsum("i,j,k", rng.random(3), rng.random(2), rng.random(4))
    return {
        "ordinary": noise,
        "sparse": noise * (rng.random(noise.shape) < 0.4),
        "nearly independent": independent * (1 + 1e-12 * noise),
        "nearly certain": np.where(noise == noise.max(), 1, 1e-13 * noise * (noise > 0.5)),
        "wide range": 10 ** (100 - 200 * noise),
    }[case]


@pytest.mark.parametrize("case", ["ordinary", "sparse", "nearly independent", "nearly certain", "wide range"])
def test_entropy_and_mutual_information_have_twelve_correct_digits(case):
    for seed in range(3):
        table = generate_hard_table(np.random.default_rng(seed), case)
        joint = Joint(table, ["a", "b", "c"])
        checks = [
            (howfar.entropy(joint), [(1, (0, 1, 2))]),
            (joint.entropy("a", "c"), [(1, (0, 2))]),
            (joint.conditional_entropy("a", "b"), [(1, (0, 1)), (-1, (1,))]),
            (joint.mutual_information("a", "c"), [(1, (0,)), (1, (2,)), (-1, (0, 2))]),
            (joint.mutual_information("a", "a"), [(1, (0,))]),
            (joint.mutual_information(["a", "b"], "c"), [(1, (0, 1)), (1, (2,)), (-1, (0, 1, 2))]),
            (
                joint.mutual_information("a", "b", given="c"),
                [(1, (0, 2)), (1, (1, 2)), (-1, (2,)), (-1, (0, 1, 2))],
            ),
        ]
        for actual, terms in checks:
            assert actual == pytest.approx(sum_entropies(table, *terms), rel=1e-12, abs=0)


@pytest.mark.parametrize("density", [1, 0.5])
def test_mutual_information_of_a_table_of_many_blocks_matches_entropies(density):
    rng = np.random.default_rng(0)
    table = rng.random((60, 40, 3)) * (rng.random((60, 40, 3)) < density)
    h_ac, h_bc, h_c, h_abc = (stats.entropy(table.sum(axes).ravel()) for axes in (1, 0, (0, 1), ()))
    actual = Joint(table).mutual_information(0, 1, given=2)
    assert actual == pytest.approx(h_ac + h_bc - h_c - h_abc, rel=1e-12, abs=0)


@pytest.mark.parametrize("convert", [np.asarray, pl.Series])
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.int8([5, -1, 5, 5]), {-1: 0.25, 5: 0.75}),
        (np.uint64([2**64 - 1, 0, 0, 0]), {2**64 - 1: 0.25, 0: 0.75}),
        (np.array([True, False, True, True]), {True: 0.75, False: 0.25}),
        (np.float32([0.0, -0.0, np.nan, -np.nan]), {0.0: 0.5, None: 0.5}),
        (np.arange(128) % 64 << 40, {index << 40: 1 / 64 for index in range(64)}),
    ],
)
def test_numeric_column_keeps_its_labels(convert, column, expected):
    assert list(Joint.from_frame({"a": convert(column)}).to_dict().items()) == list(expected.items())


def test_independent_or_determined_variables_give_exactly_zero():
    assert Joint(np.outer([1, 3, 7], [5, 6])).mutual_information(0, 1) == 0
    assert Joint(np.diag([0.1, 0.2, 0.7])).conditional_entropy(0, 1) == 0
    assert Joint(np.eye(4)).mutual_information(0, 1, base=2) == pytest.approx(2)


@pytest.mark.parametrize(
    "name", ["cross_entropy", "kl", "js", "psi", "hellinger", "bhattacharyya", "total_variation", "renyi"]
)
def test_measures_match_variables_by_name_and_cells_by_label(name):
    other = {("well", "?"): 1, ("well", "-"): 5, ("sick", "-"): 2, ("well", "+"): 1, ("sick", "+"): 3}
    swapped = Joint({key[::-1]: weight for key, weight in other.items()}, NAMES[::-1])
    measure = getattr(howfar, name)
    for options in [{"alpha": alpha} for alpha in (0, 0.3, 2, math.inf)] if name == "renyi" else [{}]:
        assert measure(SCREENING, swapped, **options) == pytest.approx(measure(TABLE, other, **options))
        assert measure(swapped, SCREENING, **options) == pytest.approx(measure(other, TABLE, **options))
        assert measure(SCREENING, other, **options) == pytest.approx(measure(TABLE, other, **options))


def test_single_variable_compares_with_dict_or_other_single_variable():
    assert howfar.kl(SCREENING, SCREENING.marginal("test", "state")) == 0
    assert howfar.total_variation(SCREENING.marginal("state"), {"sick": 1, "well": 1}) == pytest.approx(0.49)
    transitions = Joint([[1, 2], [0, 1]], ["before", "after"])
    assert howfar.total_variation(transitions.marginal("before"), transitions.marginal("after")) == 0.5
    assert howfar.total_variation(transitions.marginal("before"), [0.75, 0.25]) == 0


def test_from_frame_stores_only_observed_cells():
    rows = np.random.default_rng(0).integers(1000, size=(500, 30))
    joint = Joint.from_frame(pd.DataFrame(rows))
    assert howfar.entropy(joint) == pytest.approx(math.log(500))
    assert howfar.total_variation(joint, Joint.from_frame(pd.DataFrame(rows[250:]))) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: Joint(np.eye(2)[None], ["a", "b", "c"]).given(b=0, c=1),
            "b = 0 and c = 1 has probability 0",
        ),
        (lambda: SCREENING.given(test="?"), r"probability 0: 'test' has no label '\?'"),
        (lambda: SCREENING.given(test="+", state="sick"), "none remains"),
        (lambda: SCREENING.marginal("Test"), "Did you mean 'test'"),
        (lambda: SCREENING.probability("sick"), "one label for each of 'state' and 'test'"),
        (lambda: Joint(TABLE, ["a", "a"]), "once"),
        (lambda: Joint(TABLE, ["a", "b", "c"]), "needs 3 labels"),
        (lambda: Joint({("a", "b"): -1}), r"table\[\('a', 'b'\)\] is -1"),
        (lambda: Joint([[1, np.nan]]), r"table\[0, 1\] is nan"),
        (lambda: Joint([[0, 0]]), "All weights are 0"),
        (lambda: Joint(COUNTS, ["a"]), "2 axes.*names has 1"),
        (lambda: Joint(COUNTS, NAMES, [["u", "u"], None]), "2 distinct labels"),
        (lambda: Joint.from_frame(ROWS[:0]), "no rows"),
        (lambda: Joint.from_conditional(PRIOR, {"sick": LIKELIHOOD["sick"]}), "no row for 'well'"),
        (lambda: Joint.from_conditional(PRIOR, {"sick": {"+": 0.9}}), r"likelihood\['sick'\] sums to 0.9"),
        (lambda: Joint.from_conditional({"sick": -1}, LIKELIHOOD), r"prior\['sick'\] is -1"),
        (lambda: howfar.kl(SCREENING, Joint(TABLE, ["state", "x"])), "only q has 'x'.*marginal"),
    ],
)
def test_error_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_constructor_rejects_a_frame_of_observations():
    with pytest.raises(TypeError, match="from_frame"):
        Joint(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), ["a", "b"])


CONTINUOUS = np.random.default_rng(0).normal(size=300)


@pytest.mark.parametrize("create_frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "values",
    [
        CONTINUOUS,
        CONTINUOUS[:15],
        CONTINUOUS.astype(np.float32),
        CONTINUOUS.round(1),
        CONTINUOUS * 1e20,
        np.where(CONTINUOUS > 0, CONTINUOUS, np.nan),
        [Decimal(f"{value:.2f}") for value in CONTINUOUS],
        np.datetime64("2024-01-01", "ns") + (CONTINUOUS * 1e15).astype("m8[ns]"),
        (CONTINUOUS * 1e9).astype("m8[us]"),
    ],
    ids=["float64", "few", "float32", "rounded", "large", "missing", "decimal", "timestamp", "duration"],
)
def test_from_frame_rejects_a_continuous_column(create_frame, values):
    frame = create_frame({"group": np.arange(len(values)) % 2, "value": values})
    with pytest.raises(ValueError, match=r"frame\['value'\] must be discrete.*Bin .*howfar\.estimate"):
        Joint.from_frame(frame)
    assert Joint.from_frame(frame, "group").names == ("group",)


@pytest.mark.parametrize("weights", [np.ones(300), np.linspace(1, 900, 300)])
def test_from_frame_rejects_continuous_columns_with_row_weights(weights):
    with pytest.raises(ValueError, match="must be discrete"):
        Joint.from_frame({"a": CONTINUOUS, "b": CONTINUOUS[::-1], "weight": weights}, weights="weight")


@pytest.mark.parametrize(
    ("values", "label_count"),
    [
        (np.arange(1, 11) / 2, 10),
        (np.tile(np.arange(100) + 0.99, 10), 100),
        (np.append(np.arange(200.0), np.nan), 201),
        (pd.date_range("2024-01-01", periods=200), 200),
        (CONTINUOUS.astype(str), 300),
        (pd.Categorical(CONTINUOUS), 300),
        (pd.qcut(CONTINUOUS, 50), 50),
        (np.digitize(CONTINUOUS, [-1, 0, 1]), 4),
    ],
    ids=["ratings", "prices", "integers", "dates", "strings", "category", "qcut", "digitize"],
)
def test_from_frame_accepts_a_discrete_column(values, label_count):
    assert len(Joint.from_frame(pd.DataFrame({"value": values})).to_dict()) == label_count


def test_from_frame_accepts_weighted_rows_that_enumerate_cells():
    grid = np.linspace(0.01, 0.99, 99)
    cells = {
        "bias": np.tile(grid, 2),
        "is_heads": np.repeat([True, False], 99),
        "weight": [*grid, *(1 - grid)],
    }
    assert Joint.from_frame(cells, weights="weight").probability(is_heads=True) == pytest.approx(0.5)
    assert len(Joint.from_frame({"bias": grid, "weight": grid}, weights="weight").to_dict()) == 99
    counts = {"product": range(99), "price": grid, "count": [50] * 99}
    assert Joint.from_frame(counts, weights="count").entropy() == pytest.approx(math.log(99))
