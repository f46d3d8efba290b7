"""`Samples`, the measures, the hypothesis tests and `compare` accept the same containers."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import howfar
from tests.containers.container_cases import CONTAINER_FACTORIES, SERIES_FACTORIES, TABLE_FACTORIES

X, Y = np.random.default_rng(0).normal([[[0, 5]], [[2, 5]]], size=(2, 40, 2))


@pytest.fixture(params=CONTAINER_FACTORIES)
def container_name(request):
    return request.param


@pytest.fixture
def containers(container_name):
    """X and Y. Where columns have names, those of Y are in reverse order."""
    create_container = CONTAINER_FACTORIES[container_name]
    y_columns = [("a", Y[:, 0]), ("b", Y[:, 1])][:: -1 if container_name in TABLE_FACTORIES else 1]
    return create_container({"a": X[:, 0], "b": X[:, 1]}), create_container(dict(y_columns))


@pytest.fixture
def arrays(container_name):
    return (X[:, 0], Y[:, 0]) if container_name in SERIES_FACTORIES else (X, Y)


def test_samples_accepts_container(container_name, containers, arrays):
    sample = howfar.Samples(containers[0])
    np.testing.assert_array_equal(sample.values, arrays[0])
    assert sample.columns == (("a", "b") if container_name in TABLE_FACTORIES else ())


def test_energy_accepts_container(containers, arrays):
    assert float(howfar.energy(*containers)) == pytest.approx(howfar.energy(*arrays), rel=1e-9, abs=0)


@pytest.mark.parametrize("test", [howfar.energy_test, howfar.two_sample_test, howfar.classifier_test])
def test_hypothesis_tests_accept_container(test, containers, arrays):
    assert test(*containers, rng=0).statistic == test(*arrays, rng=0).statistic


def test_ks_test_accepts_single_column_container(container_name):
    x, y = (CONTAINER_FACTORIES[container_name]({"a": values[:, 0]}) for values in (X, Y))
    assert howfar.ks_test(x, y).statistic == pytest.approx(ks_2samp(X[:, 0], Y[:, 0]).statistic, abs=1e-12)


def test_compare_accepts_container(containers, arrays):
    actual, expected = (
        sorted(column["hellinger"] for column in howfar.compare(*pair, joint=False).to_dict()["columns"])
        for pair in (containers, arrays)
    )
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-12)
    assert actual[-1] > 0.3


@pytest.mark.parametrize("name", TABLE_FACTORIES)
def test_joint_from_frame_accepts_table(name):
    table = TABLE_FACTORIES[name]({"a": np.arange(40) % 2, "b": np.arange(40) % 4})
    assert howfar.Joint.from_frame(table).mutual_information("a", "b") == pytest.approx(np.log(2), abs=1e-12)
