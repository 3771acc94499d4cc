"""Patience, and a callback that ends a path."""

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

X, y = problems.generate(400, 60, 3)[:2]
# So few rows are soon overfitted.
ROWS = {"X": X[:50], "y": y[:50], "validation": (X[50:], y[50:]), "C": 1e4}
SOLVER = fs.Adam(0.02, batch_size=10, epochs=200)


@pytest.mark.parametrize("solver", [SOLVER, "exact"])
@pytest.mark.parametrize("patience", [3, 1000])
def test_patience_returns_the_weights_with_the_least_validation_loss(solver, patience):
    losses = [record.validation_loss for record in fs.train(**ROWS, solver=solver).history]
    model = fs.train(**ROWS, solver=solver, patience=patience)
    best = int(np.argmin(losses[: len(model.history)]))
    assert (
        best + 1 == model.settings["best_step"] < len(model.history) == min(best + 1 + patience, len(losses))
    )
    assert model.evaluate(*ROWS["validation"]).loss == pytest.approx(losses[best], rel=1e-5)
    assert not model.converged


@pytest.mark.parametrize("late", [2, 5])
def test_a_checkpoint_keeps_the_best_weights(tmp_path, late):
    whole = fs.train(**ROWS, solver=SOLVER, patience=5)
    options = {"solver": SOLVER, "patience": 5, "checkpoint": tmp_path / "fit"}
    fs.train(**ROWS, **options, callback=lambda record: record.step == whole.settings["best_step"] + late)
    resumed = fs.train(**ROWS, **options)
    assert_array_equal(resumed.weights, whole.weights)
    assert len(resumed.history) == len(whole.history)


def test_patience_needs_validation():
    with pytest.raises(ValueError, match="patience needs validation"):
        fs.train(X, y, patience=2)


def test_a_callback_knows_each_fits_c_and_can_end_a_path(tmp_path):
    models = fs.train_path(X, y, [10, 0.01, 1, 0.1], callback=lambda record: record.C >= 1)
    assert [model.settings["C"] for model in models] == [0.01, 1, 0.1]
    assert [model.converged for model in models] == [True, False, True]
    models[0].save(tmp_path / "model.npz")
    assert {record.C for record in fs.load(tmp_path / "model.npz").history} == {0.01}


@pytest.mark.parametrize(("name", "solver"), [("exact", fs.Exact()), ("sgd", fs.SGD()), ("adam", fs.Adam())])
def test_a_solver_may_be_named(name, solver):
    assert_allclose(fs.train(X, y, solver=name).weights, fs.train(X, y, solver=solver).weights)
