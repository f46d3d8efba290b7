"""Conditional entropy and mutual information of a joint table, times its total weight.

Each variable list may overlap the others. Sums of weights are rows (high, low) of about 30 digits.
"""

from collections.abc import Sequence

import numpy as np

from howfar.distributions.joint.kernels.information import (
    divide_sums,
    fill_entropy_terms,
    fill_information_terms,
)
from howfar.distributions.joint.sparse_table import NO_LOWS, SparseTable, sum_by_group
from howfar.runtime.threads import map_blocks

_SUM_NS, _TERM_NS = 3, 8


def _marginalize(table: SparseTable, variables: Sequence[int]) -> tuple[SparseTable, np.ndarray]:
    """Return one cell for each combination of `variables`, and the rounding errors of their weights."""
    if len(set(variables)) == len(table.levels):
        return table, NO_LOWS
    return table.merge_groups(*table.compute_groups(sorted(set(variables))))


def sum_entropy_terms(table: SparseTable, a: Sequence[int], c: Sequence[int]) -> float:
    """Return −Σ w(a, c) ln P(a | c), for a table without duplicates."""
    table, lows = _marginalize(table, [*a, *c])
    w_ac, terms = np.zeros((len(table.weights), 2)), np.empty(len(table.weights))
    w_ac[:, 0], w_ac[: len(lows), 1] = table.weights, lows
    strata, stratum_count = table.compute_groups(c)
    fill_entropy_terms(
        w_ac, sum_by_group(table.weights, lows, strata, stratum_count).take(strata, axis=0), terms
    )
    return float(terms.sum())


def sum_information_terms(table: SparseTable, a: Sequence[int], b: Sequence[int], c: Sequence[int]) -> float:
    """Return Σ w(a, c) KL(P(b | a, c), P(b | c)), for a table without duplicates."""
    table, lows = _marginalize(table, [*a, *b, *c])
    weights = table.weights
    groupings = [table.compute_groups(sorted({*variables, *c})) for variables in (a, b)]
    blocks = map_blocks(
        lambda start, stop: [sum_by_group(weights, lows, *own) for own in groupings[start:stop]],
        2,
        _SUM_NS * len(weights),
    )
    ((ac, ac_count), (bc, bc_count)), (w_ac, w_bc) = groupings, (sums for block in blocks for sums in block)
    row_strata, column_strata, stratum_count = np.zeros(ac_count, np.intp), np.zeros(bc_count, np.intp), 1
    if c:
        strata, stratum_count = table.compute_groups(c)
        row_strata[ac], column_strata[bc] = strata, strata
    w_c = sum_by_group(w_bc[:, 0].copy(), w_bc[:, 1].copy(), column_strata, stratum_count)
    p_bc, terms = w_bc.copy(), np.empty(len(weights))
    divide_sums(p_bc, w_c.take(column_strata, axis=0))

    def fill_block(start: int, stop: int) -> None:
        cells = slice(start, stop)
        fill_information_terms(weights[cells], lows[cells], ac[cells], bc[cells], w_ac, p_bc, terms[cells])

    map_blocks(fill_block, len(terms), _TERM_NS)
    total = float(terms.sum())
    (rows,) = w_ac[:, 0].nonzero()
    column_counts = np.bincount(column_strata[w_bc[:, 0] > 0], minlength=stratum_count)
    if column_counts[row_strata[rows]].sum() == len(weights):
        return total
    # Where P(b | a, c) is 0 the term is P(b | c). Those have no cell, so use the complement.
    column_lows = w_bc[:, 1].take(bc) if w_bc[:, 1].any() else NO_LOWS
    covered = sum_by_group(w_bc[:, 0].take(bc), column_lows, ac, ac_count)[rows]
    stratum_sums = w_c[row_strata[rows]]
    missing_masses = (stratum_sums - covered).sum(axis=1).clip(0) / stratum_sums[:, 0]
    return total + float((w_ac[rows, 0] * missing_masses).sum())
