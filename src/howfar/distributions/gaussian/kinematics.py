"""Bayes linear adjustment, computed on covariance factors so that rounding does not change the rank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howfar.distributions.gaussian.support import (
    MEAN_ROUNDING,
    Support,
    compute_entry_tolerance,
    compute_rank_tolerance,
)
from howfar.distributions.gaussian.triangular import (
    compute_cholesky,
    compute_thin_qr,
    solve_from_right,
    solve_triangular,
)


class FactoredBelief(NamedTuple):
    """A mean with a bound on its rounding error, and a covariance as `root @ root.T`."""

    mean: np.ndarray
    error: np.ndarray
    root: np.ndarray

    def select_variables(self, variables: np.ndarray) -> "FactoredBelief":
        return FactoredBelief(self.mean[variables], self.error[variables], self.root.take(variables, axis=0))


class BeliefUpdate(NamedTuple):
    """A new belief about the prior's `variables`. An observation is a belief with variance 0."""

    variables: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    support: Support


class AdjustmentError(Exception):
    """The sources are inconsistent. `reason` has a `{}` placeholder for the names of the `variables`."""

    def __init__(self, reason: str, variables: np.ndarray) -> None:
        self.reason, self.variables = reason, variables


def adjust_belief(
    prior: FactoredBelief, truncation_sd: np.ndarray, sources: Sequence[BeliefUpdate]
) -> FactoredBelief:
    """Return the prior adjusted by all sources, in any order. See `Support.truncation_sd`."""
    tolerant_prior = prior._replace(error=prior.error + 8 * truncation_sd)
    supports = [_validate_support(tolerant_prior.select_variables(s.variables), s) for s in sources]
    free: np.ndarray | None = supports[0].free
    if np.count_nonzero(truncation_sd):
        # Without this variance, a few close observations would appear to determine every variable.
        prior = prior._replace(root=np.hstack([prior.root, np.diag(truncation_sd)[:, truncation_sd > 0]]))
        free = None
    if len(sources) == 1:
        ((variables, mean, error, support),) = sources
        return _revise_belief(prior, variables, FactoredBelief(mean, error, support.root), free)
    variables = np.unique(np.concatenate([source.variables for source in sources]))
    # A canonical order makes the rounding errors independent of the argument order.
    ordered = sorted(
        sources, key=lambda s: (s.variables.tobytes(), s.mean.tobytes(), s.support.root.tobytes())
    )
    return _revise_belief(prior, variables, _combine_sources(prior, variables, ordered))


def _compute_support(root: np.ndarray) -> Support:
    return Support.from_covariance(root @ root.T, compute_rank_tolerance(len(root)))


def _compute_row_norms(root: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(root, root))


def _validate_support(prior: FactoredBelief, source: BeliefUpdate) -> Support:
    """Return the support of `prior`, which must contain that of `source`."""
    support, updated = _compute_support(prior.root), source.support
    if support.rank == len(prior.mean):
        return support
    violated = support.find_violated_relations(source.mean - prior.mean, source.error + prior.error)
    violated |= support.find_violated_relations(
        updated.root.T, compute_entry_tolerance(updated.rank_tolerance) * updated.sd
    ).any(axis=0)
    if violated.any():
        raise AdjustmentError(
            "The values for {} are outside the support of the prior: it has no variance in that direction. "
            "Correct the values, or add variance to the prior.",
            source.variables[support.find_involved_variables(violated)],
        )
    return support


def _propagate_update(
    prior: FactoredBelief, marginal: FactoredBelief, updated: FactoredBelief, free: np.ndarray | None = None
) -> FactoredBelief:
    """Return the prior after linear functions of its variables change from `marginal` to `updated`.

    `free` is that of the support of `marginal`, if it is known.
    """
    free = _compute_support(marginal.root).free if free is None else free
    if not len(free):
        return prior
    marginal, updated = marginal.select_variables(free), updated.select_variables(free)
    basis, upper = compute_thin_qr(marginal.root.T)
    explained = prior.root @ basis
    gain = solve_from_right(explained, upper.T)
    sd, marginal_sd, updated_sd = map(_compute_row_norms, (prior.root, marginal.root, updated.root))
    rank_tolerance, gain_magnitudes = compute_rank_tolerance(len(sd)), np.abs(gain)

    def bound_rounding_error(magnitudes: np.ndarray) -> np.ndarray:
        """Bound the rounding error of `gain` times a vector with elements of these magnitudes."""
        return (
            4
            * rank_tolerance
            * (gain_magnitudes.dot(magnitudes) + sd * max((magnitudes / marginal_sd).tolist()))
        )

    # Rows that cancel to rounding error must be exactly 0, or rescaling would later count them as rank.
    residual, propagated = prior.root - explained @ basis.T, gain @ updated.root
    residual[_compute_row_norms(residual) <= rank_tolerance**0.5 * sd] = 0
    propagated[_compute_row_norms(propagated) <= bound_rounding_error(updated_sd)] = 0
    offset = updated.mean - marginal.mean
    error = (
        prior.error
        + gain_magnitudes.dot(marginal.error + updated.error)
        + bound_rounding_error(np.abs(offset))
    )
    return FactoredBelief(prior.mean + gain @ offset, error, np.concatenate([residual, propagated], axis=1))


def _revise_belief(
    prior: FactoredBelief, variables: np.ndarray, updated: FactoredBelief, free: np.ndarray | None = None
) -> FactoredBelief:
    """Return m + K(m′ − m_D) and V − K(W − W′)Kᵀ, with K = V[:, D] W⁺."""
    revised = _propagate_update(prior, prior.select_variables(variables), updated, free)
    mean, error, root = map(np.copy, prior) if revised is prior else revised
    mean[variables], error[variables] = updated.mean, updated.error
    root[variables[~updated.root.any(axis=1)]] = 0
    return FactoredBelief(mean, error, root)


def _condition_on_exact_relations(prior: FactoredBelief, sources: Sequence[BeliefUpdate]) -> FactoredBelief:
    """Return the prior conditioned on every linear relation that has variance 0 in a source."""
    rows, offsets, errors = [], [], []
    for source in sources:
        relations, marginal = source.support.relations, prior.select_variables(source.variables)
        row = relations @ marginal.root
        tolerance = compute_entry_tolerance(source.support.rank_tolerance)
        row[
            _compute_row_norms(row) <= tolerance * (np.abs(relations) @ _compute_row_norms(marginal.root))
        ] = 0
        rows.append(row)
        offsets.append(relations @ (marginal.mean - source.mean))
        errors.append(np.abs(relations) @ (marginal.error + source.error))
    marginal = FactoredBelief(np.concatenate(offsets), np.concatenate(errors), np.vstack(rows))
    zeros = np.zeros(len(marginal.mean))
    return _propagate_update(prior, marginal, FactoredBelief(zeros, zeros, np.empty((len(zeros), 0))))


def _combine_sources(
    full_prior: FactoredBelief, variables: np.ndarray, sources: Sequence[BeliefUpdate]
) -> FactoredBelief:
    """Return one belief about `variables` that is equivalent to all the sources."""
    prior = full_prior.select_variables(variables)
    sources = [source._replace(variables=np.searchsorted(variables, source.variables)) for source in sources]
    conditioned = _condition_on_exact_relations(prior, sources)
    for source in sources:
        indices, support = source.variables, source.support
        violated = support.find_violated_relations(
            conditioned.mean[indices] - source.mean, conditioned.error[indices] + source.error
        )
        if violated.any():
            reason = "The sources have exact values of {} that contradict each other or the prior."
            raise AdjustmentError(reason, variables[indices[support.find_involved_variables(violated)]])
    combined = (
        _add_precisions(prior, conditioned, sources, variables) if conditioned.root.any() else conditioned
    )
    mean = combined.mean.copy()
    for source in sources:
        is_exact = source.support.sd == 0
        mean[source.variables[is_exact]] = source.mean[is_exact]
    return combined._replace(mean=mean)


def _add_precisions(
    prior: FactoredBelief, conditioned: FactoredBelief, sources: Sequence[BeliefUpdate], variables: np.ndarray
) -> FactoredBelief:
    """Multiply the density `conditioned` by each source's density ratio to the prior, on its support."""
    support = _compute_support(conditioned.root)
    embedding = np.eye(len(conditioned.mean))[:, support.free]
    embedding[support.dependent] = -support.relations[:, support.free]

    def compute_information(indices: np.ndarray, mean: np.ndarray, normal: Support) -> np.ndarray:
        """Return a normal's precision matrix, with precision times mean as an extra column."""
        free = indices[normal.free]
        whitened = solve_triangular(
            normal.root[normal.free],
            np.column_stack([embedding[free], mean[normal.free] - conditioned.mean[free]]),
        )
        return whitened[:, :-1].T @ whitened

    base_precision = compute_information(np.arange(len(conditioned.mean)), conditioned.mean, support)
    prior_precision = np.zeros_like(base_precision)
    source_precision = np.zeros_like(base_precision)
    for source in sources:
        marginal = prior.select_variables(source.variables)
        source_precision += compute_information(source.variables, source.mean, source.support)
        prior_precision += compute_information(
            source.variables, marginal.mean, _compute_support(marginal.root)
        )
    total = (base_precision - prior_precision) + source_precision
    root, is_definite = compute_cholesky(total[:, :-1])
    if not is_definite or (root.diagonal() ** 2 <= support.rank_tolerance * prior_precision.diagonal()).any():
        scale = np.sqrt((base_precision + source_precision).diagonal())
        direction = np.abs(np.linalg.eigh(total[:, :-1] / scale / scale[:, None])[1][:, 0])
        raise AdjustmentError(
            "The sources cannot be combined: together they remove all the precision of {}, "
            "since their variance exceeds the prior's. Call adjust once for each source instead.",
            variables[np.sort(support.free[direction > 0.1 * direction.max()])],
        )
    posterior_root = solve_triangular(root, embedding.T).T
    step = posterior_root @ solve_triangular(root, total[:, -1])
    return FactoredBelief(
        conditioned.mean + step, conditioned.error + MEAN_ROUNDING * np.abs(step), posterior_root
    )
