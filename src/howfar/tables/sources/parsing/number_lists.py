"""Lists of numbers in one cell: [1.5, 2] and (1.5, 2) and [1.5 2. ] and 40.1,40.2."""

import polars as pl

_NUMBER = r"(?:[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|[+-]?inf(?:inity)?|nan|null|none)"
_ITEMS = rf"{_NUMBER}(?:(?: ?[,;|] ?| ){_NUMBER})*"
_LIST_PATTERN = rf"(?i-u)^(?:[\[({{] ?(?:{_ITEMS},? ?)?[\])}}]|{_ITEMS})$"
_DECIMAL_PATTERN = r"(?:^|[^0-9A-Za-z_.])[0-9]+\.[0-9]+(?:$|[^.0-9])"


def is_number_list(texts: pl.Series) -> pl.Series:
    """Return whether each normalized text is a list of numbers. A phone number like 555 123 4567 is not."""
    is_list = texts.str.contains(_LIST_PATTERN)
    return is_list & ~texts.str.contains(r"^[0-9 +-]*$") if is_list.any() else is_list


def has_decimal_number(texts: pl.Series) -> pl.Series:
    """Return whether each text contains a decimal number, as 12.5x30 does and 10.0.0.1 does not."""
    return texts.str.contains(_DECIMAL_PATTERN)


def normalize_number_lists(texts: pl.Series) -> pl.Series:
    """Rewrite each list of numbers in the form 1.5,2,nan. Other texts are unchanged."""
    item = pl.element().cast(pl.Float64, strict=False).fill_nan(None).cast(pl.String)
    items = texts.str.extract_all(f"(?i-u){_NUMBER}").list.eval(item.str.strip_suffix(".0").fill_null("nan"))
    return items.list.join(",").zip_with(is_number_list(texts).fill_null(False), texts)
