"""The format of a key or a label, as a fixed function of the value, so that it can be stored.

Unlike the formats of `column_types.key_formats`, which two tables define together, it needs no other value.
"""

import functools
import re
import string
from collections.abc import Iterable, Sequence

import numpy as np

from howfar.tables.accumulators.keys import KeyCounts
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.segments import reduce_segments

# Values have few distinct shapes, in which one character stands for each class of ASCII characters.
_SHAPE_TABLE = str.maketrans(
    string.ascii_letters + string.digits, "a" * 6 + "z" * 20 + "A" * 6 + "Z" * 20 + "9" * 10
)
_WORD = re.compile(r"(?:[^\W_]|[^\x00-\x7f])+")
_LONG_HEXADECIMAL = re.compile(r"[aA9-]{16,}")
_MAX_SKELETON_LENGTH = 24
# Among sampled keys, weights are capped at this multiple of the median, or one frequent key would dominate.
_MAX_WEIGHT_RATIO = 10
_NUMBER_FORMATS = {
    *("x [9]", "-x [9]", "x.x [9]", "-x.x [9]", "x,x [9]"),
    *(f"x [9] length={length}" for length in range(16, 21)),
}
_MIN_NUMBER_PROPORTION = 0.9


def create_format_sketch(keys: KeyCounts) -> CategorySketch:
    """Count the rows of each format, divided by the design effect of repeated values."""
    weights = keys.counts[: len(keys.examples)].astype(float)
    if len(weights) < len(keys.counts):
        weights = weights.clip(max=_MAX_WEIGHT_RATIO * np.median(weights))
    formats, codes = encode_formats(keys.examples.to_list())
    totals = np.bincount(codes, weights) / compute_design_effects(weights, np.array([0, len(weights)]))
    counts = {label: count for label, count in zip(formats, map(round, totals), strict=True) if count}
    return CategorySketch(counts, sum(counts.values()), len(counts)).compact_sketch()


def encode_formats(values: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct formats, and the index of each value's format."""
    # Normalized strings contain no line break, and one call is much faster than one per value.
    shapes = "\n".join(values).translate(_SHAPE_TABLE).split("\n")
    formats: dict[str, int] = {}
    codes = {shape: formats.setdefault(_compute_format(shape), len(formats)) for shape in set(shapes)}
    return list(formats), np.fromiter(map(codes.__getitem__, shapes), np.uint32, len(values))


def compute_design_effects(counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return for each segment of distinct values' row `counts` how many rows are one observation."""
    return reduce_segments(np.add, counts * counts, offsets) / reduce_segments(np.add, counts, offsets)


def has_number_format(counts: Iterable[tuple[str, int]], total: int) -> bool:
    """Return whether values whose formats have these `counts` are written as numbers."""
    return sum(count for label, count in counts if label in _NUMBER_FORMATS) > _MIN_NUMBER_PROPORTION * total


@functools.lru_cache(maxsize=4096)
def _compute_format(shape: str) -> str:
    """Return the punctuation and the character classes: that of "INV-0042" is "x-x [A9]"."""
    tests = {"A": str.isupper, "a": str.islower, "9": str.isdigit}
    classes = "".join(name for name, is_member in tests.items() if any(map(is_member, set(shape))))
    skeleton = _WORD.sub("x", shape)[:_MAX_SKELETON_LENGTH]
    # A counter gains digits, but a hash has one length.
    return f"{skeleton} [{classes}]" + f" length={len(shape)}" * bool(_LONG_HEXADECIMAL.fullmatch(shape))
