import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import howfar
from howfar.inference.pooling.pooled_samples import pool_samples

HYPOTHESIS_TESTS = [howfar.classifier_test, howfar.two_sample_test, howfar.energy_test, howfar.mmd_test]


def fill_template(template, start=0, count=300):
    return [template.format(number) for number in range(start, start + count)]


def draw_sentences(rng, row_count, first_word=0, vocabulary_size=2000, exponent=1.0):
    """Draw sentences of eight words, with frequencies that follow Zipf's law."""
    weights = np.arange(1, vocabulary_size + 1) ** -exponent
    words = first_word + rng.choice(vocabulary_size, (row_count, 8), p=weights / weights.sum())
    return [" ".join(f"w{word}" for word in row) for row in words]


@pytest.mark.parametrize(
    "templates",
    [("bake cake {}", "debug code {}"), ("烤蛋糕{}", "调试代码{}"), ("/shop/cart/{}", "/help/faq/{}")],
)
@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, lambda texts: {"prompt": texts}])
def test_estimate_is_near_one_for_texts_with_different_words(templates, container):
    result = howfar.estimate(*(container(fill_template(template)) for template in templates), rng=0)
    assert result.value > 0.95
    assert result.low > 0.8
    assert result.columns in ((0,), ("prompt",))


@pytest.mark.parametrize("test", HYPOTHESIS_TESTS)
@pytest.mark.parametrize("count", [15, 300])
def test_hypothesis_tests_reject_texts_with_different_words(test, count):
    x, y = fill_template("bake cake {}", count=count), fill_template("debug code {}", count=count)
    assert test(x, y, rng=0).pvalue < 0.01


@pytest.mark.parametrize("test", HYPOTHESIS_TESTS)
def test_hypothesis_tests_control_type_i_error_on_text(test):
    options = {} if test is howfar.classifier_test else {"permutations": 39}
    p_values = [
        test(draw_sentences(rng, 40), draw_sentences(rng, 60), rng=rng, **options).pvalue
        for rng in np.random.default_rng(0).spawn(30)
    ]
    assert np.count_nonzero(np.array(p_values) <= 0.05) <= 4
    assert np.mean(p_values) > 0.35


@pytest.mark.parametrize("template", ["bake cake {}", "user-{}", "u{}"])
def test_estimate_ignores_serial_numbers_in_text(template):
    assert howfar.estimate(fill_template(template), fill_template(template, start=5000), rng=0).value == 0


def test_estimate_separates_large_disjoint_vocabularies():
    rng = np.random.default_rng(0)
    x, y = (draw_sentences(rng, 1000, first_word, 1000, exponent=0) for first_word in (0, 1000))
    assert howfar.estimate(x, y, rng=0).value > 0.9


def test_estimate_measures_new_word_in_some_rows():
    rng = np.random.default_rng(0)
    x, y = draw_sentences(rng, 2000), draw_sentences(rng, 2000)
    y[:400] = [f"{sentence} refund" for sentence in y[:400]]
    assert howfar.estimate(x, y, rng=0).value == pytest.approx(np.sqrt(1 - np.sqrt(0.8)), abs=0.04)


def test_results_name_text_column_once_and_only_if_it_changed():
    rng = np.random.default_rng(0)

    def draw_table(first_word, mean):
        return {"note": [None, *draw_sentences(rng, 399, first_word)], "price": rng.normal(mean, 1, 400)}

    reference, new_words, new_prices = draw_table(0, 0), draw_table(5, 0), draw_table(0, 1)
    assert howfar.estimate(reference, new_words, rng=0).columns == ("note",)
    assert howfar.estimate(reference, new_prices, rng=0).columns == ("price",)
    result = howfar.two_sample_test(reference, new_words, rng=0)
    assert (result.kind, result.columns) == ("frequencies", ("note",))


def test_text_features_do_not_depend_on_sample_assignment():
    sentences = np.array(draw_sentences(np.random.default_rng(0), 400))
    order = np.random.default_rng(1).permutation(400)
    original = pool_samples({"x": sentences[:100], "y": sentences[100:]}, 2)
    permuted = pool_samples({"x": sentences[order[:300]], "y": sentences[order[300:]]}, 2)
    assert len(original.values) > 130
    np.testing.assert_array_equal(original.values[:, order], permuted.values)


def test_pool_samples_adds_no_features_for_repeated_multiword_levels():
    assert len(pool_samples({"x": ["New York"] * 9, "y": ["San Jose", None] * 4}, 2).values) == 1


@pytest.mark.parametrize("steps", [[], [TfidfVectorizer()]])
@pytest.mark.parametrize("container", [list, pd.Series, pl.Series])
def test_classifier_test_passes_text_to_sklearn_classifier(steps, container):
    x, y = container(fill_template("bake cake {}")), container(fill_template("debug code {}"))
    result = howfar.classifier_test(x, y, classifier=make_pipeline(*steps, LogisticRegression()), rng=0)
    assert result.log_loss < 0.1
