import contextlib
import doctest
import inspect
import re
import shlex
from pathlib import Path

import pytest

import howfar
from howfar.cli import main
from howfar.measures.registry import MEASURE_REGISTRY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@parametrize_pages
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    # An example registers a measure, which other tests must not see.
    MEASURE_REGISTRY.list_measures()
    monkeypatch.setattr(MEASURE_REGISTRY, "_measures", dict(MEASURE_REGISTRY._measures))
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for block in find_code_blocks(page, "(?:python|pycon)"):
        if ">>>" in block:
            examples = doctest.DocTestParser().get_doctest(block, {}, page.name, str(page), 0)
            examples.globs = namespace
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            assert runner.run(examples, clear_globs=False).failed == 0
        else:
            exec(compile(block, page.name, "exec"), namespace)
    for block in find_code_blocks(page, "(?:sh|bash|console)"):
        for command in re.findall(
            r"^(?:\$ )?howfar (.*examples/data[^|>\n]*)$", block.replace("\\\n", ""), re.M
        ):
            assert main(shlex.split(command, comments=True)) in (0, 1)


@parametrize_pages
def test_relative_links_and_their_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("command", ["compare", "profile", "monitor"])
def test_reference_lists_every_flag(command, capsys):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)) - {"--version"}
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("reference.md", "files.md"))
    assert flags and flags <= set(re.findall(r"`(--[a-z-]+)", pages))


def test_reference_lists_every_public_name_and_parameter():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for name in set(dir(howfar)) - {"datasets", "Report"}:
        documented = " ".join(re.findall(rf"`{name}\(([^`]*)\)`", reference))
        assert f"`{name}(" in reference
        for parameter in inspect.signature(getattr(howfar, name)).parameters:
            assert parameter in documented, f"{name}: {parameter}"
