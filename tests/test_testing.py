import numpy as np
import pytest

import howfar


def create_table(seed, shift=0.0):
    rng = np.random.default_rng(seed)
    return {"price": rng.normal(shift, 1, 1000), "shop": rng.choice(["a", "b"], 1000)}


def test_assert_tables_close_accepts_samples_of_one_distribution():
    assert howfar.testing.assert_tables_close(create_table(0), create_table(1)) is None


def test_assert_tables_close_lists_every_failure():
    a, b = create_table(0), {**create_table(1, shift=1), "extra": np.ones(1000)}
    failures = howfar.compare(a, b, fail_above=0.1, joint=False).failures
    with pytest.raises(AssertionError) as caught:
        howfar.testing.assert_tables_close(a, b, joint=False)
    assert len(failures) == 2 and all(failure in str(caught.value) for failure in failures)


@pytest.mark.parametrize(
    "options", [{"max_distance": 0.5}, {"max_distance": {None: 0.1, "price": 0.5}}, {"ignore": ["price"]}]
)
def test_assert_tables_close_applies_limits_and_options(options):
    # The Hellinger distance of two unit normals that are 1 apart is 0.34.
    assert howfar.testing.assert_tables_close(create_table(0), create_table(1, shift=1), **options) is None


@pytest.mark.parametrize("max_distance", [None, {}, 2, "0.1"])
def test_invalid_max_distance_raises_value_error(max_distance):
    with pytest.raises(ValueError, match="max_distance must be"):
        howfar.testing.assert_tables_close(create_table(0), create_table(1), max_distance)


def test_assertion_that_checks_nothing_raises():
    with pytest.raises(ValueError, match="max_distance= checked nothing"):
        howfar.testing.assert_tables_close({"x": [None] * 9}, {"x": [None] * 9}, joint=False)
    with pytest.raises(TypeError, match="max_distance"):
        howfar.testing.assert_tables_close(create_table(0), create_table(1), fail_above=0.1)
