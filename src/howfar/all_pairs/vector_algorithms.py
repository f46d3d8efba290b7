"""The optional algorithms that accelerate `pairwise` and `nearest` on probability vectors."""

from typing import NamedTuple

import numpy as np

from howfar.all_pairs import candidate_filters
from howfar.all_pairs.candidate_filters import FilterFactory, configure_affinity_filter, configure_log_filter
from howfar.all_pairs.kernels import factored_measures as factored
from howfar.all_pairs.kernels.factored_measures import FactoredMeasure
from howfar.measures.density import validate_alpha
from howfar.measures.registry import MEASURE_REGISTRY


class VectorAlgorithms(NamedTuple):
    """Without these, a measure is computed by broadcasting its public function over tiles."""

    factored_measure: FactoredMeasure | None = None
    """The measure as a sum of per-row features, for dense and sparse tiles."""
    create_filter: FilterFactory | None = None
    """A lower bound with which `nearest` skips distant rows."""


def _select_hellinger_algorithms(squared: bool = False) -> VectorAlgorithms:
    factored_measure, power = (factored.SQUARED_HELLINGER, 1) if squared else (factored.HELLINGER, 2)
    return VectorAlgorithms(factored_measure, configure_affinity_filter(lambda distance: 1 - distance**power))


def _select_renyi_algorithms(alpha: float) -> VectorAlgorithms:
    return VectorAlgorithms(factored.create_renyi_measure(validate_alpha(alpha)))


for _name, _factored_measure, _create_filter in (
    ("bhattacharyya", factored.BHATTACHARYYA, configure_affinity_filter(lambda distance: np.exp(-distance))),
    ("cross_entropy", factored.CROSS_ENTROPY, configure_log_filter(factored.CROSS_ENTROPY)),
    ("js", factored.JS, candidate_filters.create_js_filter),
    ("kl", factored.KL, configure_log_filter(factored.KL)),
    ("psi", factored.PSI, None),
    ("total_variation", factored.TOTAL_VARIATION, None),
):
    MEASURE_REGISTRY.register_implementation(
        _name, VectorAlgorithms, VectorAlgorithms(_factored_measure, _create_filter)
    )
MEASURE_REGISTRY.register_implementation("hellinger", VectorAlgorithms, _select_hellinger_algorithms)
MEASURE_REGISTRY.register_implementation("renyi", VectorAlgorithms, _select_renyi_algorithms)
