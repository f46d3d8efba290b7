"""Rules that say where the relation to the target changed: found on half of the rows, tested on the rest.

Where the relation is unchanged, the product of the table's and the target's residuals has mean 0. Among rows
that are kept with a probability proportional to its magnitude, it is then positive as often as negative.
So the search for segments in which two tables differ also applies to its two signs.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from howfar.inference.dependence.covariance_test import (
    compute_product_p_values,
    get_product_factors,
    project_on_leading_directions,
)
from howfar.inference.dependence.residuals import ResidualPair
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.tables.comparison.multivariate.binned_features import PooledRows
from howfar.tables.comparison.multivariate.conditions import Between, Condition, Equals, evaluate_conditions
from howfar.tables.comparison.multivariate.rules import convert_to_conditions
from howfar.tables.comparison.multivariate.segment_search import SegmentSearch

_MAX_ATTEMPT_COUNT = 3
# Rows whose product is above this quantile in magnitude are always kept.
_MAGNITUDE_QUANTILE = 0.9


def find_relation_rules(
    pooled: PooledRows, pair: ResidualPair, design: SamplingDesign, alpha: float, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Return the entries of `where`. `pair` holds the residuals of the table label and of the target."""
    is_held_out = design.assign_folds(2, rng) == 0
    if not pooled.binned_features or is_held_out.all():
        return []
    projected = project_on_leading_directions(pair, np.flatnonzero(~is_held_out))
    products = (projected.first.scores * projected.second.scores)[:, 0]
    factors = dict(zip(("level", "slope"), get_product_factors(pair), strict=True))
    is_remaining, rules = np.ones(len(products), bool), []
    for _ in range(_MAX_ATTEMPT_COUNT):
        candidates = [
            (*candidate, kind)
            for kind, factor in factors.items()
            for candidate in _search_segment(pooled, products * factor, is_remaining & ~is_held_out, rng)
        ]
        if not candidates:
            break
        z_score, conditions, kind = max(candidates, key=lambda candidate: abs(candidate[0]))
        in_segment = evaluate_conditions(conditions, pooled.rows)
        weights = factors[kind] * (in_segment & is_remaining & is_held_out)
        p_value = _MAX_ATTEMPT_COUNT * compute_product_p_values(projected, design, weights).item()
        if p_value > alpha or z_score * (products @ weights) < 0:
            break
        rules.append(
            {
                "rule": " and ".join(map(str, conditions)),
                "columns": list(dict.fromkeys(condition.feature.column for condition in conditions)),
                "share": [float(in_segment[design.labels == label].mean()) for label in (0, 1)],
                "p_value": p_value,
            }
        )
        is_remaining &= ~in_segment
    return rules


def _search_segment(
    pooled: PooledRows, products: np.ndarray, is_available: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[float, tuple[Condition, ...]]]:
    """Yield the best segment, and its complement if that is a rule, with the z-scores of their products."""
    if not is_available.any():
        return
    threshold = np.quantile(abs(products[is_available]), _MAGNITUDE_QUANTILE)
    is_searched = is_available & (rng.random(len(products)) * threshold < abs(products))
    search = SegmentSearch(pooled.binned_features, products > 0, np.flatnonzero(is_searched), ())
    if segment := search.find_next_segment():
        found = convert_to_conditions(segment, search, pooled.rows, is_searched)
        for conditions in found, *_generate_complement(found):
            own = products[is_available & evaluate_conditions(conditions, pooled.rows)]
            yield float(own.sum() / math.sqrt(own @ own + 1e-300)), conditions


def _generate_complement(conditions: tuple[Condition, ...]) -> Iterator[tuple[Condition, ...]]:
    match conditions:
        case [Equals() as condition]:
            yield (replace(condition, negated=not condition.negated),)
        case [Between(feature, low, high)] if high == math.inf:
            yield (Between(feature, -math.inf, low),)
        case [Between(feature, low, high)] if low == -math.inf:
            yield (Between(feature, high, math.inf),)
