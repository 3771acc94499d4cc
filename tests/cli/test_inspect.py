import dataclasses
import re

import numpy as np
import pytest

from fastsoftmax import Model
from fastsoftmax.training.trainer import Trainer


def test_settings_convergence_and_strongest_features(run, report, model):
    found = report("inspect", "model.npz", "--top", 1)
    assert (found["settings"], found["converged"]) == (model.settings, True)
    assert [[each["feature"] for each in kind["strongest"]] for kind in found["classes"]] == [
        ["a"],
        ["b"],
        ["c"],
    ]
    text = run("inspect", "model.npz").stdout
    assert re.search(r"^solver +name=Exact, tol=1e-06", text, re.MULTILINE)
    assert re.search(r"^007 +\S+ +a \(\+", text, re.MULTILINE)


def test_control_characters_are_spelled_out(run):
    classes = np.array(["\x1b]0;title\x07", "[bold]b\n"])
    Model(np.eye(2), np.zeros(2), classes, feature_names=("\x9b2J", "\u202eb")).save("model.npz")
    np.savez("data.npz", X=np.eye(2), y=classes[::-1])
    for arguments in (["inspect", "model.npz"], ["evaluate", "model.npz", "data.npz"]):
        text = run(*arguments).stdout
        assert text.replace("\n", "").isprintable()
        assert r"\x1b]0;title\x07" in text
        assert r"[bold]b\n" in text


def test_a_solver_that_does_not_check_convergence_is_not_said_to_have_failed(run, table):
    run("train", "table.csv", "--epochs", 1, "-o", "model.npz")
    assert "not checked by this solver" in run("inspect", "model.npz").stdout


@pytest.mark.parametrize(("gap", "line"), [(3.71e-9, ["at most 3.8e-09"]), (0.0, ["at most 0"]), (None, [])])
def test_a_proved_gap_is_shown_rounded_up(run, report, model, monkeypatch, gap, line):
    fit = Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda *given: dataclasses.replace(fit(*given), gap=gap))
    for command in (["train", "table.csv", "--standardize", "-o", "new.npz"], ["inspect", "new.npz"]):
        assert re.findall(r"^gap +(.*)", run(*command).stdout, re.MULTILINE) == line
        assert report(*command)["gap"] == gap
