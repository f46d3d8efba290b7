import polars as pl
import pytest

from howfar.containers.tokenizer import contains_word, tokenize_texts

TOKENS = {
    "Bake a CAKE, twice!": ["bake", "a", "cake", "twice"],
    "Größe 42_b": ["größe", "42_b"],
    "東京tower行き": ["東", "京", "tower", "行", "き"],
    "ask J.Doe@example.com.": ["ask", "j.doe@example.com"],
    "pancake @home": ["pancake", "home"],
    "...": [],
    None: None,
}


def test_tokenize_texts_splits_words_cjk_characters_and_addresses():
    assert tokenize_texts(pl.Series(list(TOKENS))).to_list() == list(TOKENS.values())


@pytest.mark.parametrize("word", ["cake", "a", "京", "tower", "doe", "j.doe@example.com", "absent"])
def test_contains_word_agrees_with_tokens(word):
    expected = [None if tokens is None else word in tokens for tokens in TOKENS.values()]
    assert contains_word(pl.Series(list(TOKENS)), word).to_list() == expected
