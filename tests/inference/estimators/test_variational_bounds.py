import numpy as np
import pytest
from scipy.stats import norm

from howfar.inference.estimators.variational_bounds import get_variational_bound
from tests.inference.estimators.test_estimate import TRUE_VALUES


@pytest.mark.parametrize("measure", TRUE_VALUES)
def test_estimate_measure_is_maximized_by_true_log_ratio(measure):
    x = norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    estimate_measure = get_variational_bound(measure).estimate_measure
    assert estimate_measure(x - 0.5, x + 0.5) == pytest.approx(TRUE_VALUES[measure], abs=2e-4)
    assert estimate_measure(np.sin(2 * x), np.sin(2 * x + 2)) < TRUE_VALUES[measure]


@pytest.mark.parametrize("measure", TRUE_VALUES)
@pytest.mark.parametrize("sizes", [(200, 200), (400, 10)])
def test_lower_bound_holds_for_overconfident_scores(measure, sizes):
    # The score is extreme for a rare event that most samples do not contain.
    rng = np.random.default_rng(0)

    def draw_fold():
        return tuple(np.where(rng.random(size) < 0.03, 9.0, -9.0) for size in sizes)

    assert (
        np.mean(
            [
                get_variational_bound(measure).compute_lower_bound([draw_fold(), draw_fold()], 0.05) > 0
                for _ in range(100)
            ]
        )
        <= 0.05
    )


@pytest.mark.parametrize("measure", TRUE_VALUES)
def test_lower_bound_decreases_with_error_rate(measure):
    x = norm.ppf((np.arange(2000) + 0.5) / 2000)
    bound = get_variational_bound(measure)
    strict, default = (bound.compute_lower_bound([(x - 0.5, x + 0.5)], rate) for rate in (0.001, 0.05))
    assert 0 < strict < default < TRUE_VALUES[measure]
