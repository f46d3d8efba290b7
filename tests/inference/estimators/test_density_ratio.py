import numpy as np
import pandas as pd
import pytest

import howfar


def test_weights_are_close_to_true_ratio_of_shifted_normals():
    x, y = np.random.default_rng(0).normal(size=(2, 2000, 3))
    result = howfar.estimate_density_ratio(x, y[:1000] + np.array([0.5, 0, 0]), rng=0)
    assert np.sqrt(np.mean((result.weights - np.exp(x[:, 0] / 2 - 1 / 8)) ** 2)) < 0.2
    assert result.weights.mean() == pytest.approx(1, abs=1e-12)
    assert result.effective_sample_size == pytest.approx(2000 * np.exp(-0.25), rel=0.1, abs=0)
    assert result.columns[0] == 0 and result.note is None


def test_weights_balance_categories_and_nulls_of_frames():
    rng = np.random.default_rng(0)

    def draw_frame(rate):
        ages = np.where(rng.random(3000) < rate, np.nan, rng.normal(size=3000))
        return pd.DataFrame({"plan": np.where(rng.random(3000) < rate, "pro", "free"), "age": ages})

    x = draw_frame(0.2)
    weights = howfar.estimate_density_ratio(x, draw_frame(0.5), rng=0).weights
    assert weights @ np.column_stack([x.plan == "pro", x.age.isna()]) / 3000 == pytest.approx(0.5, abs=0.04)


def test_estimate_density_ratio_reports_lack_of_overlap_and_of_rows():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    with pytest.raises(ValueError, match="do not overlap"):
        howfar.estimate_density_ratio(x, y + 10, rng=0)
    with pytest.warns(UserWarning, match="of y lies where x has almost no rows"):
        result = howfar.estimate_density_ratio(x, y + 10 * (np.arange(500) < 200), rng=0)
    assert result.uncovered_fraction == pytest.approx(0.4, abs=0.1)
    with pytest.raises(ValueError, match="at least 20 rows"):
        howfar.estimate_density_ratio(x[:10], y)
