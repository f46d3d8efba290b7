"""The format of a key: what stays constant while its value changes and its counter gains digits."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.inference.contingency.counts import NO_BINS, ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate
from howfar.tables.accumulators.keys import KeyCounts
from howfar.tables.accumulators.summaries import CategorySummary, SampleSplit

_ASCII_CLASSES = {"A": "A-Z", "a": "a-z", "9": "0-9"}
_UNICODE_CLASSES = {"A": r"\p{Lu}\p{Lt}", "a": r"\p{Ll}\p{Lm}\p{Lo}\p{M}", "9": r"\p{N}"}
# A sample has a fixed width if this proportion of its keys has the same length.
_MIN_FIXED_WIDTH_PROPORTION = 0.95
# About half of all random 8-digit hexadecimal strings alternate twice between digits and letters.
_ALTERNATION_PATTERN, _MIN_ALTERNATING_PROPORTION = r"[0-9][A-Za-z].*[0-9][A-Za-z]", 0.25
_ZERO_PADDED_PATTERN = r"(^|[^0-9])0[0-9]+$"
_WIDTH_SAMPLE_SIZE = 256
# Among sampled keys, weights are capped at this multiple of the median, or one frequent key would dominate.
_MAX_WEIGHT_RATIO = 10


class FormatSummary(CategorySummary):
    """Effective row counts by format. They are not on the scale of the null counts, which are omitted."""

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        return super().compute_distance(split, NO_BINS) if np.all(self.get_table(split)[1]) else None


def summarize_formats(samples: Sequence[KeyCounts]) -> FormatSummary:
    """Count the rows of each format, divided by the design effect of repeated keys."""
    weights = [keys.counts[: len(keys.examples)].astype(float) for keys in samples]
    for keys, own in zip(samples, weights, strict=True):
        if len(own) < len(keys.counts):
            own.clip(max=_MAX_WEIGHT_RATIO * np.median(own), out=own)
    design_effect = min((own @ own / own.sum() for own in weights if len(own)), default=1)
    labels, codes = _compute_formats([keys.examples for keys in samples])
    by_sample = np.split(codes, np.cumsum([len(own) for own in weights[:-1]]))
    counts = np.array([np.bincount(*pair, len(labels)) for pair in zip(by_sample, weights, strict=True)])
    order = np.argsort(-counts.sum(axis=0), kind="stable")
    counts = (counts[:, order] / design_effect).round()
    return FormatSummary(labels.gather(order), counts, counts.sum(axis=1))


def _compute_formats(samples: Sequence[pl.Series]) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct formats, and the index of each key's format.

    A format is the punctuation and the character classes: that of "INV-0042" is "x-x [A9]".
    """
    keys = pl.concat(samples)
    # Unpadded integers, the most common keys, have a single format.
    if not keys.str.contains(r"[^0-9]|^0[0-9]").any():
        return pl.Series(["x [9]"]), np.zeros(len(keys), np.intp)
    # Unicode classes are slow to compile, and most key columns have neither those nor punctuation.
    is_alphanumeric = not keys.str.contains(r"[^0-9A-Za-z]").any()
    is_ascii = is_alphanumeric or keys.str.len_bytes().sum() == keys.str.len_chars().sum()
    patterns = _ASCII_CLASSES if is_ascii else _UNICODE_CLASSES
    # A hexadecimal counter has letters in some ranges and none in others.
    classes = (
        {"hex": np.ones(len(keys), bool)}
        if _is_hexadecimal(keys)
        else {name: keys.str.contains(f"[{pattern}]").to_numpy() for name, pattern in patterns.items()}
    )
    width_label, has_wrong_width = _check_width(samples, keys)
    signatures = np.dot(2 ** np.arange(len(classes) + 1), [*classes.values(), has_wrong_width]).astype(
        np.uint64
    )
    skeletons = None if is_alphanumeric else keys.str.replace_all(f"[{''.join(patterns.values())}]+", "x")
    if skeletons is not None:
        signatures ^= hash_values(skeletons)
    _, indices, codes = np.unique(signatures, return_index=True, return_inverse=True)
    labels = []
    for index in indices.tolist():
        skeleton = "x" if skeletons is None else skeletons[index]
        class_names = "".join(name for name, mask in classes.items() if mask[index])
        labels.append(f"{skeleton} [{class_names}]{width_label if has_wrong_width[index] else ''}")
    return pl.Series(labels, dtype=pl.String), codes


def _is_hexadecimal(keys: pl.Series) -> bool:
    if not keys.str.contains(r"[0-9][A-Fa-f]").any():
        return False
    return any(keys.str.contains(pattern).all() for pattern in (r"^[0-9a-f-]+$", r"^[0-9A-F-]+$"))


def _check_width(samples: Sequence[pl.Series], all_keys: pl.Series) -> tuple[str, np.ndarray]:
    """Return a label and a mask for keys that contradict the fixed width of a hash or a padded counter.

    Length is otherwise no part of the format, since a counter gains digits as it grows.
    """
    hash_widths, padded_widths = [], []
    for keys in samples:
        keys = keys.head(_WIDTH_SAMPLE_SIZE)
        width_counts = np.bincount(keys.str.len_chars().to_numpy(), minlength=1)
        if width_counts.max() > _MIN_FIXED_WIDTH_PROPORTION * len(keys):
            if keys.str.contains(_ALTERNATION_PATTERN).sum() >= _MIN_ALTERNATING_PROPORTION * len(keys):
                hash_widths.append(int(width_counts.argmax()))
            elif keys.str.contains(_ZERO_PADDED_PATTERN).any():
                padded_widths.append(int(width_counts.argmax()))
    lengths = all_keys.str.len_chars().to_numpy()
    if hash_widths:
        return f" length!={max(hash_widths)}", lengths != max(hash_widths)
    width = max(padded_widths, default=0)
    return f" length<{width}", lengths < width
