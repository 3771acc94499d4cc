"""The solver that docs/architecture.md shows, wherever a solver can go; and Exact's log."""

import logging
import re
from dataclasses import FrozenInstanceError
from pathlib import Path

import newton
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import learnable
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.data.labels import encode_targets
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import survey

X, y = learnable()
C = 0.05


@pytest.fixture(scope="module")
def solver():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
    namespace = {"__name__": __name__}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["HeavyBall"]()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: [X[:50], X[50:]]])
def test_the_documented_solver_reaches_the_optimum(solver, form):
    model = fs.train_path(form(X), y, [C / 2, C], solver=solver, validation=(X, y))[1]
    assert model.converged
    assert model.settings["solver"]["name"] == "HeavyBall"
    assert problems.objective(X, y, model.weights, model.bias, C=C) == pytest.approx(
        newton.solve(X, y, C=C).objective
    )


def test_it_resumes_from_a_checkpoint(solver, tmp_path):
    options = {"C": C, "solver": solver, "checkpoint": tmp_path / "fit"}
    fs.train(X, y, **options, callback=lambda record: record.step == 5)
    assert_array_equal(fs.train(X, y, **options).weights, fs.train(X, y, C=C, solver=solver).weights)


def test_it_serves_the_estimators(solver):
    expected = newton.solve(X, y, C=C).weights.T
    assert_allclose(
        fs.SoftmaxRegression(C=C, solver=solver, random_state=0).fit(X, y).coef_, expected, atol=1e-4
    )
    assert_allclose(fs.SoftmaxRegressionCV(Cs=[C], solver=solver).fit(X, y).coef_, expected, atol=1e-4)
    with pytest.warns(fs.ConvergenceWarning):
        assert fs.SoftmaxRegression(solver=solver, max_iter=2).fit(X, y).n_iter_ == 2


def test_an_objective_cannot_be_changed():
    plain = objective_of(X + 100, encode_targets(y, len(y), None)[1], 3, True)
    scaled = survey(plain)
    assert plain.center is plain.data.center is None
    with pytest.raises(FrozenInstanceError):
        scaled.fit_bias = False


@pytest.mark.parametrize(("options", "part"), [({"l1_ratio": 1}, "step"), ({"label_smoothing": 0.1}, "pass")])
def test_exact_logs_each_iteration(caplog, options, part):
    with caplog.at_level(logging.DEBUG, "fastsoftmax"):
        model = fs.train(X, y, **options)
    lines = [record.args for record in caplog.records]
    assert [(line["iteration"], line["objective"]) for line in lines] == [
        (each.step, each.objective) for each in model.history
    ]
    assert all(line["method"] and line["seconds"][part] > 0 for line in lines[:-1])
    assert lines[0]["length"] > 0
    assert lines[0]["gap"] > 1e-3 > 1e-5 > lines[-1]["gap"]
    assert (sum(line["inner_steps"] for line in lines) > 0) == ("l1_ratio" in options)
    assert "iteration 1: " in caplog.text
