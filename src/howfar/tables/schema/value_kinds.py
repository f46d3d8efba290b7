"""Whether a column holds numbers, dates or words, inferred from all tables together."""

from collections.abc import Sequence

from howfar.tables.schema.encoded_times import are_encoded_times, find_time_encoding
from howfar.tables.schema.name_hints import is_key_name
from howfar.tables.schema.statistics import MAX_EXAMPLE_COUNT, TypeStatistics, merge_all
from howfar.tables.schema.vector_plans import are_embeddings
from howfar.tables.sources.parsing import dates, numbers
from howfar.tables.sources.parsing.strings import is_boolean_token

_KIND_OF_TYPE = {"number": "numbers", "datetime": "dates", "embedding": "embeddings"}
_MAX_UNPARSABLE_PROPORTION = 0.05


def find_main_unit(column: TypeStatistics) -> str | None:
    """Return the unit that most numbers have, if there is one."""
    number_count = column.count_formats(numbers.FORMATS) if column.unit_counts else 0
    return next((unit for unit, count in column.unit_counts.items() if 2 * count > number_count), None)


def find_pooled_unit(columns: Sequence[TypeStatistics]) -> str | None:
    """Return the most common of the tables' main units, which is the unit of the column."""
    units = sorted(filter(None, map(find_main_unit, columns)))
    return max(units, key=lambda unit: sum(column.unit_counts[unit] for column in columns), default=None)


def count_numbers(column: TypeStatistics, unit: str | None) -> int:
    """Return how many values are numbers, either in `unit` or without a unit."""
    return column.count_formats(numbers.FORMATS) - column.unit_counts.total() + column.unit_counts[unit or ""]


def _count_parsable(kind: str, column: TypeStatistics) -> int:
    return (
        column.count_formats(dates.FORMATS)
        if kind == "dates"
        else count_numbers(column, find_main_unit(column))
    )


def find_dominant_kind(column: TypeStatistics) -> str | None:
    """Return the kind of at least 90% of one table's values, if there is one."""
    min_count = 0.9 * column.value_count
    for kind in ("numbers", "dates"):
        if _count_parsable(kind, column) >= min_count:
            return kind
    return "words" if column.format_counts["string"] >= min_count else None


def validate_requested_kind(name: str, type_name: str, columns: Sequence[TypeStatistics]) -> str:
    """Return the kind of the type that the user requested, or raise ValueError if no value has that kind."""
    kind = _KIND_OF_TYPE.get(type_name, "words")
    columns = [column for column in columns if column.value_count]
    if kind in ("words", "embeddings") or not columns:
        return kind
    if not any(_count_parsable(kind, column) or find_time_encoding(column) for column in columns):
        raise ValueError(
            f"types={ {name: type_name}!r} does not fit: no value of {name!r} can be parsed as a {type_name}."
        )
    return kind


def infer_kind(name: str, columns: Sequence[TypeStatistics]) -> str:
    """Return numbers, dates, embeddings, words, labels (numbers that are categories) or mismatch."""
    columns = [column for column in columns if column.value_count]
    if not columns:
        return "words"
    if are_embeddings(columns):
        return "embeddings"
    kinds = [find_dominant_kind(column) for column in columns]
    if set(kinds) == {"numbers"} and any("categorical" in column.flags for column in columns):
        return "labels"
    if ("dates" not in kinds and _are_codes(name, columns)) or (
        "words" in kinds and all(map(_may_be_booleans, columns))
    ):
        return "words"
    if set(kinds) == {"numbers"} and are_encoded_times(name, columns):
        return "dates"
    if "dates" in kinds and all(
        kind == "dates" or (kind == "numbers" and find_time_encoding(column))
        for kind, column in zip(kinds, columns, strict=True)
    ):
        return "dates"
    units = set(map(find_main_unit, columns)) - {None}
    if None not in kinds and (len(set(kinds)) > 1 or (kinds[0] == "numbers" and len(units) > 1)):
        return "mismatch"
    return next((kind for kind in ("numbers", "dates") if _is_mostly_parsable(kind, columns)), "words")


def _are_codes(name: str, columns: Sequence[TypeStatistics]) -> bool:
    """Return whether digits have leading zeros, or are too long to be compared exactly as numbers."""
    if not all(column.get_range().is_integer for column in columns):
        return False
    pooled = merge_all(column.get_range() for column in columns)
    is_too_long = not pooled.is_within(-(2**63), 2**63 - 1) and not pooled.is_within(0, 2**64 - 1)
    if is_too_long and any(column.has_integer_format for column in columns):
        # Floats keep the order of values that spread widely, but would merge close ones.
        return is_key_name(name) or pooled.width < 1e-6 * abs(pooled.high)
    # A single zero, as in 07, may be just one table's padding.
    is_padded = all(column.format_counts["padded"] > 0.01 * column.value_count for column in columns)
    return is_padded or any(column.format_counts["code"] for column in columns)


def _may_be_booleans(column: TypeStatistics) -> bool:
    if find_dominant_kind(column) == "numbers":
        return column.get_range().is_integer and column.get_range().is_within(0, 1)
    return column.text_counts is not None and all(map(is_boolean_token, column.text_counts))


def _is_mostly_parsable(kind: str, columns: Sequence[TypeStatistics]) -> bool:
    value_count = sum(column.value_count for column in columns)
    unparsable_count = value_count - sum(_count_parsable(kind, column) for column in columns)
    if unparsable_count <= max(_MAX_UNPARSABLE_PROPORTION * value_count, min(3, value_count / 5)):
        return True
    if 2 * unparsable_count >= value_count:
        return False
    pooled = merge_all(column.get_range() for column in columns)
    if kind == "numbers" and not pooled.is_integer:
        return True
    # A word such as "refused" may be common among numbers; but with "4+", 1, 2 and 3 are categories.
    examples = [column.examples.get("string", ()) for column in columns]
    words = set().union(*examples)
    string_count = sum(column.format_counts["string"] for column in columns)
    has_few_words = unparsable_count == string_count and len(words) < MAX_EXAMPLE_COUNT
    is_one_word = max(map(len, examples)) <= 1 and not any(map(str.isdigit, "".join(words)))
    return has_few_words and (kind == "dates" or pooled.width > 20 or is_one_word)
