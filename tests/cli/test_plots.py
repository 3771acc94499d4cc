import sys
from pathlib import Path

import numpy as np
import pytest

from fastsoftmax import Model


def words(path):
    """Matplotlib writes each text of an SVG as a comment beside its outline."""
    return {part.partition(" -->")[0] for part in Path(path).read_text().split("<!-- ")[1:]}


@pytest.mark.parametrize(("flags", "curves"), [([], {"train"}), (["--holdout", 0.2], {"train", "test"})])
def test_learning_curves_show_the_sets_that_exist(run, table, flags, curves):
    assert run("train", "table.csv", "--plot", "curves.svg", *flags).exit_code == 0
    assert words("curves.svg") & {"train", "test"} == curves


def test_pixel_weights_are_an_image_for_each_class(run, folder):
    run("train", folder, "-o", "model.npz")
    assert run("inspect", "model.npz", "--plot", "weights.svg").exit_code == 0
    assert Path("weights.svg").read_text().count('id="axes_') == 4 + 1  # and the colour bar


@pytest.mark.parametrize("command", [["inspect", "model.npz"], ["evaluate", "model.npz", "data.npz"]])
@pytest.mark.parametrize("count", [2, 50])
def test_dollar_signs_are_not_mathematics(run, command, count):
    classes = np.array([r"$\nonsense{$", *map(str, range(1, count))])
    Model(np.eye(count), np.zeros(count), classes).save("model.npz")
    np.savez("data.npz", X=np.eye(count), y=classes[::-1])
    assert run(*command, "--plot", "picture.svg").exit_code == 0
    assert classes[0] in words("picture.svg")


def test_a_missing_extra_is_named_before_the_data_is_read(run, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = run("train", "table.csv", "--plot", "curves.png")
    [line] = result.stderr.splitlines()
    assert (result.exit_code, "[plot]" in line) == (1, True)
