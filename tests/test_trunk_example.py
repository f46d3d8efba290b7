import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest


def test_trunk_example_prints_accurate_distances_and_saves_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["trunk.py", str(tmp_path / "plots.png")])
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "trunk.py"))
    plt.close("all")
    numbers = re.findall(r"\d\.\d{3,}", capsys.readouterr().out)
    expected, forest, estimate, low, norm, exact_norm = map(float, numbers[:6])
    assert (expected, exact_norm) == (0.3428, 7.665)
    assert [forest, estimate] == pytest.approx([expected, expected], abs=0.04)
    assert low < expected
    assert norm == pytest.approx(forest * 500**0.5, abs=0.01)
    assert plt.imread(tmp_path / "plots.png").std() > 0.1
