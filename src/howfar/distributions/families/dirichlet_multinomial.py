"""The Dirichlet-multinomial distribution. Its measures are finite sums over the counts of each outcome.

The probability of the counts k is proportional to Π w_i(k_i), with w_i(k) = Π_{j<k} (alpha_i + j)/(1 + j).
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array, cast_like, convert_to_numpy, detach, get_namespace, is_abstract
from howfar.distributions.dispatch import (
    ADDITIVE_PRIMITIVES,
    UnsupportedMeasureError,
    get_disjoint_value,
    register_delegate,
)
from howfar.distributions.families.base import (
    COUNT,
    POSITIVE,
    Family,
    cast_to_widest_float,
    ignore_float_errors,
    promote_arrays,
)
from howfar.numerics.elementary import exp, expm1, log, log1p, where
from howfar.numerics.ratios import compute_accurate_log_ratio
from howfar.numerics.remainders import compute_expm1_remainder

_MAX_TERM_COUNT = 30_000_000


class DirichletMultinomial(Family):
    """The counts of each outcome in `n` draws, whose probabilities are drawn once from `Dirichlet(alpha)`.

    Two such distributions with different `n` have disjoint supports.

    Parameters
    ----------
    n : int, array_like or tensor
        The number of draws. It broadcasts with the batch of `alpha`.
    alpha : array_like or tensor, shape (..., k)
        The concentrations of k ≥ 2 outcomes, from 1e-300 to 1e300. Leading axes are a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.entropy(howfar.DirichletMultinomial(7, [1, 1]), base=2), 12)
    3.0
    """

    domains: ClassVar = {"n": COUNT, "alpha": POSITIVE}
    event_ranks: ClassVar = {"alpha": 1}
    scipy_equivalents: ClassVar = {
        "dirichlet_multinomial_frozen": lambda alpha, n: DirichletMultinomial(n, alpha)
    }
    n: Array
    alpha: Array

    def __init__(self, n: Array, alpha: Array) -> None:
        super().__init__(n, alpha)


def _accumulate_logs(a: Array, b: Array, difference: Array, n: int) -> Array:
    """Return ln Π_{j<k} (a + j)/(b + j) for k from 0 to n, on a new last axis."""
    xp = get_namespace(a)
    a, b, difference, j = promote_arrays(
        a[..., None], b[..., None], difference[..., None], np.arange(n, dtype=np.float64)
    )
    logs = compute_accurate_log_ratio(a + j, b + j, difference + 0 * j)
    return xp.cumulative_sum(logs, axis=-1, include_initial=True)


def _compute_log_weights(alpha: Array, n: int) -> Array:
    return _accumulate_logs(alpha, 1 + 0 * alpha, alpha - 1, n)


def _sum_suffixes(values: Array) -> Array:
    """Return for each outcome the sum over the later ones."""
    xp = get_namespace(values)
    return xp.flip(
        xp.cumulative_sum(xp.flip(values, axis=-1), axis=-1, include_initial=True)[..., :-1], axis=-1
    )


def _sum_others(values: Array) -> Array:
    xp = get_namespace(values)
    return xp.cumulative_sum(values, axis=-1, include_initial=True)[..., :-1] + _sum_suffixes(values)


def _compute_log_sum(logs: Array) -> Array:
    peak = detach(get_namespace(logs).max(logs, axis=-1))
    return peak + log(exp(logs - peak[..., None]).sum(-1))


def _compute_marginal_mean(a: Array, terms: Array, n: int) -> Array:
    """Return Σ_i E terms[i, k_i] under the concentrations `a` (m, K), for `terms` (m, K, n + 1)."""
    logs = _compute_log_weights(a, n) + get_namespace(a).flip(
        _compute_log_weights(_sum_others(a), n), axis=-1
    )
    masses = exp(logs - get_namespace(a).max(detach(logs), axis=-1, keepdims=True))
    return ((masses * terms).sum(-1) / masses.sum(-1)).sum(-1)


def _compute_entropy(n: int, a: Array) -> Array:
    return _compute_log_weights(a.sum(-1), n)[..., -1] - _compute_marginal_mean(
        a, _compute_log_weights(a, n), n
    )


def _compute_kl(n: int, a: Array, b: Array) -> Array:
    total_term = _accumulate_logs(a.sum(-1), b.sum(-1), (a - b).sum(-1), n)[..., -1]
    value = _compute_marginal_mean(a, _accumulate_logs(a, b, a - b, n), n) - total_term
    return where(value < 0, 0.0, value)


def _compute_log_affinity(n: int, a: Array, b: Array, alpha: float = math.inf) -> Array:
    """Apply the chain rule from the last outcome to the first, for every number of remaining draws.

    At alpha = inf, return the largest log ratio instead.
    """
    xp, counts = get_namespace(a), np.arange(n + 1)
    a_rest, b_rest, rest_difference = _sum_suffixes(a), _sum_suffixes(b), _sum_suffixes(a - b)
    later = None
    for i in reversed(range(a.shape[-1] - 1)):
        totals = counts[:, None] if i else counts[-1:, None]
        is_possible, remaining = counts <= totals, np.maximum(totals - counts, 0)
        parts = [
            (x[:, i], rest[:, i], x[:, i] + rest[:, i])
            for x, rest in ((a, a_rest), (b, b_rest), (a - b, rest_difference))
        ]
        own, rest, total = (
            _accumulate_logs(x, y, difference, n) for x, y, difference in zip(*parts, strict=True)
        )
        log_ratio = own[:, None] + rest[:, remaining] - total[:, totals]
        is_possible = promote_arrays(is_possible.astype(np.float64), a)[0] > 0
        log_ratio = where(is_possible, log_ratio, 0.0)
        following = 0.0 * log_ratio if later is None else later[:, remaining]
        if alpha == math.inf:
            later = xp.max(where(is_possible, log_ratio + following, -math.inf), axis=-1)
            continue
        logs = (
            _compute_log_weights(parts[0][0], n)[:, None] + _compute_log_weights(parts[0][1], n)[:, remaining]
        )
        logs = where(is_possible, logs, -math.inf)
        logs = logs - _compute_log_sum(logs)[..., None]
        power = (alpha - 1) * log_ratio
        direct = _compute_log_sum(logs + power + following)
        # Near 0, the affinity minus 1 is a sum of terms of equal sign.
        is_close = (abs(log_ratio) < 1) & (abs(power) < 30)
        close_ratio, masses = where(is_close, log_ratio, 0.0), exp(logs)
        is_near = (abs(direct) < 0.5)[..., None]
        blend = exp(where(is_near, logs + power, 0.0))
        series = masses * (
            compute_expm1_remainder((alpha - 1) * close_ratio)
            + (alpha - 1) * compute_expm1_remainder(-close_ratio)
        )
        remainders = where(
            is_close, series, (blend - masses) + (alpha - 1) * (exp(logs - log_ratio) - masses)
        )
        is_large = following > 1
        carried = where(
            is_large,
            exp(where(is_near, logs + power + following, 0.0)) - blend,
            blend * expm1(where(is_large, 0.0, following)),
        )
        later = where(is_near[..., 0], log1p(where(is_near, remainders + carried, 0.0).sum(-1)), direct)
    assert later is not None
    return later[:, 0] if alpha else 0.0 * later[:, 0]


_FORMULAS: dict[str, Callable[..., Array]] = {
    "entropy": _compute_entropy,
    "kl": _compute_kl,
    "log_affinity": _compute_log_affinity,
    "max_log_ratio": _compute_log_affinity,
}


def _evaluate_by_count(name: str, *distributions: DirichletMultinomial, **options: Any) -> Array:
    """Evaluate the members that share `n` together, in blocks that bound the memory."""
    outcome_counts = [each.alpha.shape[-1] for each in distributions]
    if outcome_counts[0] != outcome_counts[-1]:
        raise ValueError(
            f"p and q must have the same number of outcomes; got {outcome_counts[0]} and {outcome_counts[1]}."
        )
    if any(is_abstract(each.n) for each in distributions):
        raise UnsupportedMeasureError(
            "The n of a DirichletMultinomial cannot be traced. Pass it as a number."
        )
    size, shape = outcome_counts[0], np.broadcast_shapes(*(each.batch_shape for each in distributions))
    all_counts = [np.broadcast_to(convert_to_numpy(each.n), shape).ravel() for each in distributions]
    counts = np.where(all_counts[0] == all_counts[-1], all_counts[0], -1)
    alphas = promote_arrays(*(each.alpha for each in distributions))
    xp, like = get_namespace(*alphas), alphas[0]
    alphas = tuple(xp.broadcast_to(cast_to_widest_float(x), (*shape, size)).reshape(-1, size) for x in alphas)
    parts, order = [alphas[0][:0, 0]], np.argsort(counts, kind="stable")
    for n in np.unique(counts).astype(int).tolist():
        rows = np.flatnonzero(counts == n)
        term_count = (n + 1) * (size if name in ("entropy", "kl") or size == 2 else max(size, 4 * (n + 1)))
        if term_count > _MAX_TERM_COUNT:
            raise UnsupportedMeasureError(
                f"This measure of DirichletMultinomial with n={n} and {size} outcomes needs over "
                f"{_MAX_TERM_COUNT:,} terms at once. Use estimate_divergence."
            )
        if n < 0:
            parts.append(0.0 * alphas[0][rows, 0] + get_disjoint_value(name, **options))
            continue
        for block in np.array_split(rows, min(len(rows), 1 + len(rows) * term_count // 2**20)):
            with ignore_float_errors(like):
                parts.append(_FORMULAS[name](n, *(x[block] for x in alphas), **options))
    return cast_like(xp.concat(parts)[np.argsort(order)].reshape(shape), like)


register_delegate(_evaluate_by_count, ["entropy"], DirichletMultinomial)
register_delegate(_evaluate_by_count, ADDITIVE_PRIMITIVES, DirichletMultinomial, DirichletMultinomial)
