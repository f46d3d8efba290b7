import numpy as np
import pytest
from matplotlib.figure import Figure

import howfar


@pytest.fixture
def ax():
    return Figure().subplots()


def test_plot_samples_draws_one_density_per_class_on_shared_bins(ax):
    howfar.plot_samples([0, 0, 1, np.nan, 10, np.inf], [0, 0, 0, 0, 1, 1], ax)
    (first, edges, _), (second, same_edges, _) = (shape.get_data() for shape in ax.patches)
    assert edges.tolist() == same_edges.tolist() == list(range(11))
    np.testing.assert_allclose([first[:2], second[-2:]], [[2 / 3, 1 / 3], [0, 1]])


def test_plot_posteriors_spans_unit_interval(ax):
    howfar.plot_posteriors([[0.75, 0.25], [0.35, 0.65]], [0, 1], ax)
    assert [shape.get_data().values.argmax() for shape in ax.patches] == [2, 6]
    assert ax.get_xlabel() == "posterior probability of class 1"


def test_plot_posteriors_does_not_parse_labels_as_tex(ax):
    howfar.plot_posteriors([[1, 0], [0, 1]], ["_hidden", r"a$\bad{$"], ax)
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_hidden", r"a$\bad{$"]


def test_plots_reject_invalid_shapes(ax):
    with pytest.raises(ValueError, match="must be one column"):
        howfar.plot_samples(np.eye(2), [0, 1], ax)
    with pytest.raises(ValueError, match="labels must have shape \\(3,\\)"):
        howfar.plot_samples([1, 2, 3], [0, 1], ax)
    with pytest.raises(ValueError, match="and 3 classes"):
        howfar.plot_posteriors(np.eye(3), [0, 1, 2], ax)
