"""String normalization: white space, letter case, null tokens, and the tokens for true and false."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import polars as pl

NULL_TOKENS = frozenset(
    r"NA na N/A n/a N/a N.A. n.a. #N/A #NA <NA> NaN nan NAN -nan -NaN NaT NULL null Null (null) \N "  # noqa: SIM905
    "<null> <NULL> #NULL! None none NONE nil Nil NIL - -- --- ? .".split()
) | {""}

_BOOLEAN_PAIRS = [
    ("true", "false"),
    ("yes", "no"),
    ("t", "f"),
    ("y", "n"),
    ("1", "0"),
    ("on", "off"),
    ("wahr", "falsch"),
    ("ja", "nein"),
    ("vrai", "faux"),
    ("oui", "non"),
    ("verdadero", "falso"),
]
_BOOLEAN_OF_TOKEN = {
    token: boolean for pair in _BOOLEAN_PAIRS for token, boolean in zip(pair, _BOOLEAN_PAIRS[0], strict=True)
}
_UNNORMALIZED = r'^ | $|  |[^ -~]|^="'
# The formula that keeps a spreadsheet from dropping the zeros of 00123.
_FORMULA = r'^="(.*)"$'
_TYPOGRAPHY = {"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "-"}
_INVISIBLE = r"[\x00\u{200b}\u{feff}]"
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)[.,][0-9]+")
_LIST_ITEM = re.compile(r"""[\[\]]|"[^"]*"|'[^']*'|[^\s,\[\]]+""")
_TWO_CAPITALS = re.compile("[A-Z]{2}")

CategoryCounts = Mapping[str, int]


def normalize_strings(texts: pl.Series) -> pl.Series:
    """Compose accents, replace typographic quotes and dashes, and collapse and strip white space."""
    rows = texts.str.contains(_UNNORMALIZED).arg_true()
    if rows.is_empty():
        return texts
    changed = texts.gather(rows).str.normalize("NFC").str.replace_all(_INVISIBLE, "")
    changed = changed.str.replace_many(_TYPOGRAPHY).str.replace(_FORMULA, "${1}")
    return texts.clone().scatter(rows, changed.str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars(" "))


def find_category_tokens(
    tables: Sequence[CategoryCounts], null_tokens: Sequence[Collection[str]]
) -> set[str]:
    """Return the null tokens that are categories here: None beside Mild, - beside +, NA beside US.

    A token that only some tables hold is how those tables write null.
    """
    categories = {category for table in tables for category in table}
    plausible = {"None", "none", "NONE"} if categories else set()
    if "+" in categories:
        plausible |= {"-", "--"}
    if len(categories) > 1 and all(map(_TWO_CAPITALS.fullmatch, categories)):
        plausible.add("NA")
    return {token for token in plausible if all(token in tokens for tokens in null_tokens)}


def find_canonical_labels(tables: Sequence[CategoryCounts]) -> dict[str, str]:
    """Map categories that differ only in how they were typed or saved to one common label.

    Variants stay distinct if every table holds several of them, as with the genotypes Aa and aa.
    """
    keys = {label: _compute_comparison_key(label) for label in dict.fromkeys(itertools.chain(*tables))}
    if _are_booleans([set(map(keys.__getitem__, table)) for table in tables]):
        return {
            label: _BOOLEAN_OF_TOKEN[key] for label, key in keys.items() if label != _BOOLEAN_OF_TOKEN[key]
        }
    if len(set(keys.values())) == len(keys):
        return {}
    pooled = sum(map(Counter, tables), Counter[str]())
    variants_by_key = defaultdict(list)
    for label, key in keys.items():
        variants_by_key[key].append(label)
    replacements: dict[str, str] = {}
    for variants in variants_by_key.values():
        if len(variants) > 1 and not all(sum(label in table for label in variants) > 1 for table in tables):
            # Neither the order of the tables nor their sizes should select the label, so case ranks first.
            canonical = min(variants, key=lambda label: (label.isupper(), -pooled[label], len(label), label))
            replacements |= {label: canonical for label in variants if label != canonical}
    return replacements


def _compute_comparison_key(label: str) -> str:
    if label.isascii() and (label[:1].isalpha() or label.isalnum()):
        return label.lower().removesuffix(".")
    if _DECIMAL.fullmatch(label):
        return label.replace(",", ".").rstrip("0").removesuffix(".")
    if label.startswith("[") and label.endswith("]"):
        # JSON, Python and NumPy quote and separate the items of a list differently.
        items = [item if item in "[]" else item.strip("'\"") for item in _LIST_ITEM.findall(label)]
        return "\t".join(item if item in "[]" else _compute_comparison_key(item) for item in items)
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _are_booleans(keys: Sequence[set[str]]) -> bool:
    """Return whether all keys are Boolean tokens, unless one pair other than true/false covers them."""
    pooled = set().union(*keys)
    if not pooled <= _BOOLEAN_OF_TOKEN.keys() or any(pooled <= set(pair) for pair in _BOOLEAN_PAIRS[1:]):
        return False
    # The letters F, N and T in one table are more likely a code.
    return not any(table & {"t", "f"} and table & {"y", "n"} and len(table) < 4 for table in keys)


def is_boolean_token(label: str) -> bool:
    """Return whether `label` is a token for true or false."""
    return _compute_comparison_key(label) in _BOOLEAN_OF_TOKEN
