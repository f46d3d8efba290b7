"""The tokenizer for free text."""

import polars as pl

# Chinese and Japanese have no spaces between words, so each character is a token.
_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD_CHARACTER = rf"[\w&&[^{_CJK}]]"
_WORD_PATTERN = rf"[{_CJK}]|{_WORD_CHARACTER}+"
# Without these characters a token is a run of word characters, which is faster to find.
_SPECIAL_CHARACTER = rf"[@{_CJK}]"
EMAIL_PATTERN = r"[\w.%+'-]+@[\w-]+(?:\.[\w-]+)*"


def tokenize_texts(texts: pl.Series) -> pl.Series:
    """Return the lowercase words of each string, as a List(String) series. Null stays null.

    An email address is one token, so that its parts are not mistaken for ordinary words.
    """
    if not texts.str.contains(_SPECIAL_CHARACTER).any():
        return texts.str.to_lowercase().str.extract_all(r"\w+")
    pattern = (
        f"{EMAIL_PATTERN}|{_WORD_PATTERN}" if texts.str.contains("@", literal=True).any() else _WORD_PATTERN
    )
    return texts.str.to_lowercase().str.extract_all(pattern)


def contains_word(texts: pl.Series, word: str) -> pl.Series:
    """Return whether `word` is among the tokens of each string. Null stays null."""
    is_match = texts.str.to_lowercase().str.contains(rf"\b{pl.escape_regex(word)}\b")
    indices = texts.str.contains(_SPECIAL_CHARACTER).arg_true()
    if indices.is_empty():
        return is_match
    return is_match.scatter(indices, tokenize_texts(texts.gather(indices)).list.contains(word))
