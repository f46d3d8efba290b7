import json
from operator import attrgetter

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.tables.schema.privacy import find_identifying_values
from tests.tables.column_cases import compare_single_column

CODES = [f"code {index}" for index in range(300)]
SENTENCES = [f"the order {index} was late again today" for index in range(300)]

# A, B, and a value of B that must not be quoted.
IDENTIFYING_VALUES = {
    "frequent address": (["a", "b"] * 150, ["a", "jdoe@example.com"] * 150, "jdoe"),
    "constant address": (["x@example.com"] * 50, ["jdoe@example.com"] * 50, "jdoe"),
    "address in a label": (["a", "b"] * 150, ["a", "J <jdoe@example.com>"] * 150, "jdoe"),
    "address in text": (SENTENCES, [f"{text} jdoe@example.com" for text in SENTENCES], "jdoe"),
    "rare category": (CODES * 10, ["jdoe"] * 9 + CODES[:11], "jdoe"),
    "rare word": (SENTENCES * 5, [f"{text} jdoe" for text in SENTENCES[:9]] + SENTENCES[9:14], "jdoe"),
    "rare unparsable": ([f"{index}.5" for index in range(3000)], ["jdoe"] * 9 + ["1.5"] * 12, "jdoe"),
}


@pytest.mark.parametrize("case", IDENTIFYING_VALUES)
def test_identifying_value_is_counted_but_quoted_only_with_show_values(case):
    a, b, value = IDENTIFYING_VALUES[case]
    redacted, shown = (howfar.compare({"x": a}, {"x": b}, show_values=flag) for flag in (False, True))
    assert value not in json.dumps(redacted.to_dict()) + repr(redacted.where)
    assert value in json.dumps(shown.to_dict())
    get_statistics = attrgetter("hellinger", "low", "p_value")
    assert get_statistics(redacted["x"]) == get_statistics(shown["x"])
    assert redacted.different and redacted.p_value == shown.p_value
    assert redacted["x"].redacted_count > 0 == shown["x"].redacted_count


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("x", range(50), [f"jdoe{index}" for index in range(50)]),
        ("x", SENTENCES[:12], [f"call jdoe{index} about it" for index in range(12)]),
        ("patient_id", ["a", "b"] * 100, ["a", "jdoe"] * 100),
    ],
)
def test_compare_redacts_keys_and_text_with_few_distinct_values(name, a, b):
    assert "jdoe" not in json.dumps(howfar.compare({name: a}, {name: b}).to_dict())


def test_find_identifying_values_applies_both_thresholds():
    values, counts = ["a", "b", "c@example.com", "@home"], [9, 10, 1000, 1000]
    assert find_identifying_values(values, counts, 201).tolist() == [True, False, True, False]
    assert find_identifying_values(values, counts, 200).tolist() == [False, False, True, False]
    assert find_identifying_values(values, counts, 4, is_key=True).all()


def test_compare_quotes_new_category_of_ordinary_column():
    assert compare_single_column(["a", "b"] * 100, ["a", "b"] * 100 + ["c"]).new_levels == ["c"]
    assert compare_single_column(CODES * 10, CODES * 10 + ["c"] * 10 + ["d"] * 9).new_levels == ["c"]


def test_compare_redacts_rare_number_in_description():
    a = np.random.default_rng(0).integers(10**6, 10**7, 5000) + 0.5
    column = compare_single_column(a, np.append(a[:12], [np.median(a)] * 9))
    assert column.change.startswith("(redacted) in 0% → 43%")


def test_redacted_rule_still_selects_its_rows():
    b = pl.DataFrame({"x": ["a", "a", "a", "jdoe@example.com"] * 100})
    rule = howfar.compare({"x": ["a", "b"] * 200}, b).where
    [rule] = (one for one in rule if str(one) == "x is (redacted)")
    assert rule.select(b)["x"].to_list() == ["jdoe@example.com"] * 100
