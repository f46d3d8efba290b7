"""Compile the kernels that cost the tests most. It needs no extra, so it can run while those install."""

import numpy as np
from scipy.sparse import csr_array

import howfar
from howfar.measures.registry import MEASURE_REGISTRY

p, q = np.random.default_rng(0).dirichlet(np.ones(20), (2, 50))
for measure in MEASURE_REGISTRY.list_measures():
    if measure.input_kind == "probabilities":
        for options in measure.example_options:
            for first, second in (p, q), (p[:2], q[:2]), (csr_array(p), csr_array(q)):
                howfar.pairwise(first, second, measure.function, **options)
            howfar.nearest(p, q, 2, measure.function, **options)
            measure.function(p, p + 1e-9 * q, **options)
            for family in howfar.Normal, howfar.Gamma, howfar.Beta:
                measure.function(family(p[0, :2], 1), family(q[0, :2], 2), **options)
