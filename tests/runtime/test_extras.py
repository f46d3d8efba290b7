import subprocess
import sys

WITHOUT_EXTRAS = """
import pydoc, sys
from importlib.machinery import PathFinder

EXTRAS = {"dask", "jax", "matplotlib", "pandas", "pyarrow", "sklearn", "torch"}

class FinderWithoutExtras(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in EXTRAS else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = FinderWithoutExtras
import howfar
from howfar import *

assert "Kullback" in pydoc.render_doc(howfar)
for call in (lambda: howfar.HonestForestClassifier(), lambda: Belief(["x"], [0], [[1]]).plot()):
    try:
        call()
    except ImportError as error:
        print(error)
"""


def test_base_install_supports_help_and_names_the_missing_extra():
    forest, plot = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS], text=True).splitlines()
    assert 'pip install ".[forest]"' in forest
    assert 'pip install ".[plot]"' in plot
