"""The manual's Python blocks and the examples run as they are written."""

import logging
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import problems
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

pytestmark = pytest.mark.filterwarnings("error::fastsoftmax.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    logging.getLogger("fastsoftmax.exact").setLevel(logging.NOTSET)  # a page turns it on


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_blocks_run_in_order(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    if "import torch" in text:
        pytest.importorskip("torch")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "an indented block would not be run"
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(1))  # a traceback then has the page's line numbers
        exec(compile(padding + block[1], str(page), "exec"), namespace)


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_an_example_runs_without_arguments(name, run_example):
    assert run_example(name)


def test_the_linear_probe_reads_a_file(run_example):
    problem = problems.generate(200, 8, 3, separation=6.0)
    np.savez("features.npz", X=problem.X, y=problem.y, X_test=problem.test[0], y_test=problem.test[1])
    assert (
        float(re.search(r"test accuracy ([\d.]+)%", run_example("linear_probe.py", "features.npz"))[1]) > 90
    )
