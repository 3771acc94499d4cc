"""SGD and Adam against plain NumPy loops."""

import numpy as np
import pytest
import reference as ref
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_all_close, learnable

import fastsoftmax as fs
from fastsoftmax import SGD, Adam

each_float = pytest.mark.parametrize("dtype", ref.FLOATS)
each_solver = pytest.mark.parametrize("method", [SGD, Adam])
main_matrices = pytest.mark.parametrize("matrix", ref.MAIN_MATRICES)

# No batch is a multiple of the 3 classes: a gradient that cancels to zero makes Adam's first step noise.
RUNS = {
    "one sample at a time": (SGD, {"batch_size": 1}),
    "one sample with momentum": (SGD, {"batch_size": 1, "momentum": 0.5}),
    "short last batch": (SGD, {"batch_size": 16}),
    "last batch of one": (SGD, {"batch_size": 17}),
    "full batch": (SGD, {"batch_size": None}),
    "batch larger than the data": (SGD, {"batch_size": 1000}),
    "momentum": (SGD, {"batch_size": 16, "momentum": 0.9}),
    "cosine": (SGD, {"batch_size": 16, "schedule": "cosine"}),
    "step": (SGD, {"batch_size": 16, "schedule": "step"}),
    "step on its boundaries": (SGD, {"batch_size": 26, "schedule": "step"}),
    "cosine with momentum": (SGD, {"batch_size": None, "schedule": "cosine", "momentum": 0.9}),
    "adam": (Adam, {"batch_size": 16}),
    "adam, one sample": (Adam, {"batch_size": 1}),
    "adam, full batch": (Adam, {"batch_size": None}),
    "adam, cosine": (Adam, {"batch_size": 16, "schedule": "cosine"}),
}
OBJECTIVES = {
    "default": {},
    "no penalty": {"C": inf},
    "strong penalty": {"C": 0.01},
    "no bias": {"fit_bias": False},
    "sample weights": {"sample_weight": ref.sample_weights(103), "C": 0.1},
    "smoothing": {"label_smoothing": 0.2},
}


def check(X, y, dtype, method, settings, **options):
    settings = {"epochs": 3} | settings
    model = fs.train(X, y, solver=method(0.03, shuffle=False, **settings), **options)
    expected = ref.descend(X, y, 0.03, adam=method is Adam, **settings, **options)
    assert model.weights.dtype == model.bias.dtype == dtype
    assert_all_close((model.weights, model.bias), expected[:2], dtype, (X.shape, options), roundings=256)
    return model, expected


@each_float
@main_matrices
@pytest.mark.parametrize("run", RUNS)
def test_every_solver_takes_the_reference_steps_on_every_objective(dtype, matrix, run):
    X, y = learnable(dtype=dtype)
    for options in OBJECTIVES.values():
        check(ref.MATRICES[matrix](X), y, dtype, *RUNS[run], **options)


@each_float
@main_matrices
@pytest.mark.parametrize("batch_size", [1, 5, 70])
def test_every_tail_of_features_and_classes_is_trained(dtype, matrix, batch_size):
    widths = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65]
    for features, classes in [(1, 2), *zip(widths, widths[::-1], strict=True), (33, 10), (40, 40)]:
        X, y = learnable(75, features, classes, dtype)
        check(ref.MATRICES[matrix](X), y, dtype, SGD, {"batch_size": batch_size, "epochs": 1})


@each_float
@main_matrices
@pytest.mark.parametrize(
    ("shape", "batch_size"),
    [((5003, 33, 10), 2500), ((5003, 33, 10), None), ((601, 1031, 10), 256), ((601, 259, 257), 256)],
    ids=str,
)
def test_large_batches_take_the_reference_steps(dtype, matrix, shape, batch_size):
    X, y = learnable(*shape, dtype)
    check(ref.MATRICES[matrix](X), y, dtype, SGD, {"batch_size": batch_size, "momentum": 0.5, "epochs": 2})


@each_solver
@pytest.mark.parametrize("batch_size", [1, 16, None])
def test_soft_targets_take_the_reference_steps(method, batch_size):
    X, y = learnable()[0], ref.targets("soft", 103, 4)
    check(X, y, np.float64, method, {"batch_size": batch_size}, label_smoothing=0.1)


@main_matrices
@pytest.mark.parametrize("run", ["one sample at a time", "short last batch", "full batch", "adam"])
@pytest.mark.parametrize("objective", ["no penalty", "sample weights"])
def test_history_holds_the_running_loss_and_error(matrix, run, objective):
    X, y = learnable()
    model, expected = check(ref.MATRICES[matrix](X), y, np.float64, *RUNS[run], **OBJECTIVES[objective])
    assert_allclose([record.loss for record in model.history], expected.losses, rtol=1e-10)
    # The first epoch starts with tied scores, where any class may count as the prediction.
    assert_allclose([record.error for record in model.history][1:], expected.errors[1:], rtol=1e-10)


def test_the_textbook_form_with_samples_in_rows_is_one_call():
    X, y = learnable(100)
    labels, theta = y + 1, np.zeros((7, 3))
    for first in [*range(0, 100, 20)] * 2:
        batch, one_hot = X[first : first + 20], np.eye(3)[labels[first : first + 20] - 1]
        theta -= 0.2 * batch.T @ (ref.softmax(batch @ theta) - one_hot) / 20
    model = fs.train(
        X, labels, solver=SGD(0.2, batch_size=20, epochs=2, shuffle=False), C=inf, fit_bias=False
    )
    assert_allclose(model.weights, theta, atol=1e-12)
    assert_array_equal(model.classes, [1, 2, 3])


def test_the_textbook_form_with_samples_in_columns_is_one_call():
    rows, y = learnable()
    X, Y, W, b = rows.T.copy(), np.eye(3)[y].T.copy(), np.zeros((3, 7)), np.zeros(3)
    for x, target in zip(X.T, Y.T, strict=True):
        residual = ref.softmax(W @ x + b) - target
        W -= 0.1 * np.outer(residual, x)
        b -= 0.1 * residual
    model = fs.train(X.T, Y.T, solver=SGD(0.1, batch_size=1, epochs=1, shuffle=False), C=inf)
    assert_all_close((model.weights.T, model.bias), (W, b), float)


@each_solver
def test_the_seed_alone_decides_the_shuffle(method):
    X, y = learnable()
    first, again, other, unshuffled = (
        fs.train(X, y, solver=method(batch_size=16, epochs=2, **settings)).weights
        for settings in ({"seed": 7}, {"seed": 7}, {"seed": 8}, {"seed": 7, "shuffle": False})
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert not np.allclose(first, unshuffled)


@main_matrices
@pytest.mark.parametrize("kind", ["hard", "soft"])
@pytest.mark.parametrize("batch_size", [1, 10, None])
def test_a_shuffled_epoch_visits_each_row_once_with_its_own_target_and_weight(matrix, kind, batch_size):
    # Each row has a feature of its own, so the order cannot matter. The 40 weighted rows fill every batch.
    X, y, share = ref.MATRICES[matrix](np.eye(50)), ref.targets(kind, 50, 3), ref.sample_weights(50)
    options = {"C": inf, "fit_bias": False, "sample_weight": share}
    model = fs.train(X, y, solver=SGD(0.5, batch_size=batch_size, epochs=2), **options)
    expected = ref.descend(X, y, 0.5, batch_size=batch_size, epochs=2, **options)
    assert_allclose(model.weights, expected.weights, atol=1e-12)


@pytest.mark.parametrize("matrix", ref.MATRICES)
def test_a_shuffled_fit_is_the_same_on_every_kind_of_matrix(matrix):
    X, y = learnable()
    solver = SGD(batch_size=16, epochs=2, momentum=0.5)
    model, expected = (fs.train(rows, y, solver=solver) for rows in (ref.MATRICES[matrix](X), X))
    assert_all_close((model.weights, model.bias), (expected.weights, expected.bias), float)


@pytest.mark.filterwarnings("error")
@each_solver
def test_a_fit_learns_but_neither_claims_convergence_nor_warns(method):
    X, y = learnable(1000)
    model = fs.train(X, y, solver=method(0.1, batch_size=32))
    assert model.evaluate(X, y).error < 0.2
    assert model.converged is False


@each_float
@main_matrices
@pytest.mark.parametrize("batch_size", [1, 16])
def test_divergence_names_the_learning_rate(dtype, matrix, batch_size):
    X, y = learnable(dtype=dtype)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        fs.train(ref.MATRICES[matrix](X), y, solver=SGD(1e6, batch_size=batch_size, epochs=20), C=1e-3)


@each_float
@main_matrices
@pytest.mark.parametrize("C", [1e-4, 1e-8, 1e-14])
@pytest.mark.parametrize(
    "solver",
    [
        SGD(0.5, batch_size=None, epochs=200),
        SGD(0.2, batch_size=None, epochs=300, momentum=0.9),
        Adam(0.03, batch_size=None, epochs=400),
    ],
    ids=["sgd", "momentum", "adam"],
)
def test_a_strong_penalty_is_descended_to_its_optimum(solver, C, matrix, dtype):
    X, y = learnable(dtype=dtype)
    model = fs.train(ref.MATRICES[matrix](X), y, solver=solver, C=C)
    # At the optimum, the weights are C times the loss's steepest descent, and the bias has no slope.
    residuals = np.eye(3)[y] - ref.softmax(X @ model.weights.astype(float) + model.bias)
    assert_allclose(model.weights / C, X.T @ residuals, atol=0.05)
    assert_allclose(residuals.mean(axis=0), 0, atol=1e-3)


@each_float
@each_solver
@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("C", [1e-9, 1e-30, 1e-300])
def test_a_strong_penalty_does_not_slow_the_bias_or_the_features_without_one(
    C, l1_ratio, batch_size, method, dtype
):
    X, y = learnable(dtype=dtype)
    solver = method(0.03, batch_size=batch_size, epochs=3)
    model = fs.train(X, y, solver=solver, C=C, l1_ratio=l1_ratio, penalty_factor=[0, 0, 1, 1, 1, 1, 50])
    alone = fs.train(X[:, :2], y, solver=solver, C=inf)
    assert_allclose(model.weights[:2], alone.weights, atol=1e-4)
    assert_allclose(model.bias, alone.bias, atol=1e-4)
    assert_allclose(model.weights[2:], 0, atol=1e-6)


def test_the_public_update_follows_its_formula_at_any_decay():
    fs.sgd_update(parameters := np.ones(3), np.zeros(3), 0.5, weight_decay=6)
    assert_array_equal(parameters, -2)


BAD_SETTINGS = [("learning_rate", value) for value in (0, -0.1, nan, inf)]
BAD_SETTINGS += [("batch_size", 0), ("batch_size", -1), ("epochs", -1), ("schedule", "linear")]


@pytest.mark.parametrize(
    ("method", "setting", "value"),
    [(method, *case) for method in (SGD, Adam) for case in BAD_SETTINGS]
    + [(SGD, "momentum", -0.1), (SGD, "momentum", 1.5)],
)
def test_a_bad_setting_is_refused_by_name(method, setting, value):
    with pytest.raises(ValueError, match=setting):
        fs.train(*learnable(), solver=method(**{setting: value}))
