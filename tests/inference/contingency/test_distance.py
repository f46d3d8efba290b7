import math

import numpy as np
import pytest

from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.distance import estimate_distance


def test_lower_bound_equals_low_at_default_error_rate():
    estimate = estimate_distance(ContingencyTable(np.array([60.0, 30, 10]), np.array([20.0, 30, 50])))
    assert 0 < estimate.low == pytest.approx(estimate.compute_lower_bound(0.025), rel=1e-12, abs=0)


@pytest.mark.parametrize("error_rate", [0.1, 0.01])
def test_lower_bound_exceeds_true_distance_at_about_error_rate(error_rate):
    rng = np.random.default_rng(0)
    p, q = np.array([[0.5, 0.3, 0.2], [0.3, 0.3, 0.4]])
    tables = zip(*(rng.multinomial(300, own, 2000).astype(float) for own in (p, q)), strict=True)
    bounds = [estimate_distance(ContingencyTable(*table)).compute_lower_bound(error_rate) for table in tables]
    assert (
        error_rate / 3 < np.mean(np.greater(bounds, math.sqrt(1 - np.sqrt(p * q).sum()))) < 1.5 * error_rate
    )
