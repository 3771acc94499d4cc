"""Exact against known optima and a float64 Newton reference."""

import functools
import gc
import warnings
import weakref

import newton
import numpy as np
import problems
import pytest
import reference as ref
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from problems import generate, generate_text
from reference import learnable
from scipy import sparse
from stores import assert_same_bits
from threadpoolctl import threadpool_limits

import fastsoftmax as fs

# A fit that warns fails its test, unless the test expects the warning.
pytestmark = pytest.mark.filterwarnings("error")
each_float = pytest.mark.parametrize("dtype", ref.FLOATS)
each_storage = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def unscaled(problem):
    generator, features = np.random.default_rng(0), problem.X.shape[1]
    offsets, scales = generator.normal(0, 100, features), 10 ** generator.uniform(-3, 3, features)
    return problem._replace(X=(problem.X + offsets) * scales)


# All but the first have thousands of parameters, too many for a solver to factor their Hessian cheaply.
SHAPES = {
    "small": lambda: generate(400, 6, 4, separation=2),
    "ill-conditioned": lambda: generate(3000, 200, 10, C=100, separation=2, decay=1.5),
    "unscaled": lambda: unscaled(generate(3000, 150, 12, separation=2)),
    "wide": lambda: generate(120, 600, 4, C=10),
    "sparse": lambda: generate_text(1000, 400, 6),
    "many classes": lambda: generate(2400, 16, 120, C=10, separation=5),
    "two classes": lambda: generate(2000, 1000, 2, separation=1),
}
each_shape = pytest.mark.parametrize("shape", SHAPES)


@functools.cache
def solved(shape):
    """Return the problem with its optimum, which Newton's method finds in a few steps from a fit."""
    problem = SHAPES[shape]()
    X, y, C = problem[:3]
    return problem._replace(optimum=newton.solve(X, y, C=C, start=fit_honestly(X, y, C=C)).objective)


def gap(model, X, y, optimum, **options):
    return problems.objective(X, y, model.weights, model.bias, **options) / optimum - 1


def fit_honestly(X, y, **options):
    """Return a finite model, which comes with a warning if and only if it has not converged."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fs.train(X, y, **options)
    assert [each.category for each in caught] == ([] if model.converged else [fs.ConvergenceWarning])
    assert np.isfinite(model.weights).all()
    assert np.isfinite(model.bias).all()
    return model


def assert_optimal(model, X, y, fit_bias=True, **options):
    optimum = newton.solve(X, y, fit_bias=fit_bias, **options).objective
    assert model.converged
    assert -1e-8 <= gap(model, X, y, optimum, **options) <= 1e-5


@pytest.mark.parametrize(
    "name",
    [name if name == "iris" else pytest.param(name, marks=pytest.mark.data) for name in problems.REFERENCE],
)
def test_defaults_reach_the_known_optimum(name):
    try:
        X, y, C, optimum, _ = problems.REFERENCE[name]()
    except FileNotFoundError as error:
        pytest.skip(str(error))
    model = fs.train(X, y, C=C)
    assert model.converged
    assert model.weights.dtype == model.bias.dtype == X.dtype
    assert -1e-7 <= gap(model, X, y, optimum, C=C) <= 1e-5


def test_the_newton_reference_reaches_the_known_optimum():
    X, y, C, optimum, _ = problems.REFERENCE["iris"]()
    assert newton.solve(X, y, C=C).objective == pytest.approx(optimum, rel=1e-8)


@pytest.mark.data
def test_coefficients_match_stata(reference_data):
    table = np.loadtxt(reference_data("anes96") / "anes96.tsv", skiprows=1)
    X, y = np.column_stack([np.log(table[:, 0] + 0.1), table[:, [2, 6, 7, 8]]]), table[:, 5].astype(int)
    stata = np.loadtxt(reference_data("anes96") / "stata_mlogit.csv", delimiter=",", skiprows=1, usecols=2)
    model = fs.train(X, y, C=inf, solver=fs.Exact(tol=1e-13))
    coefficients = np.vstack([model.weights, model.bias]).T
    assert_allclose(coefficients[1:] - coefficients[0], stata.reshape(6, 6), rtol=0, atol=1e-5)
    assert model.evaluate(X, y).loss * len(y) == pytest.approx(1461.922747, abs=1e-5)


@st.composite
def awkward_problems(draw, dtype, decades):
    """Return X, y and options. Scales and offsets reach 10 ** decades."""
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, features, classes = draw(st.integers(20, 300)), draw(st.integers(1, 20)), draw(st.integers(2, 9))
    X = generator.standard_normal((rows, features))
    X *= generator.random(X.shape) < draw(st.sampled_from([1, 0.5, 0.1]))
    scores = X @ generator.standard_normal((features, classes))
    y = np.argmax(scores + generator.gumbel(size=scores.shape), axis=1)
    if draw(st.booleans()):  # The last class keeps one row.
        y[y == classes - 1] = 0
    y[:classes] = np.arange(classes)
    if draw(st.booleans()):
        X += generator.uniform(-1, 1, features) * 10.0 ** draw(st.integers(0, decades))
    X *= 10 ** (generator.uniform(-1, 1, features) * draw(st.integers(0, decades)))
    extras = {"constant": np.full(rows, 7.3), "zero": np.zeros(rows), "duplicate": X[:, 0]}
    chosen = draw(st.lists(st.sampled_from(list(extras)), max_size=3))
    X = np.column_stack([X, *(extras[name] for name in chosen)]).astype(dtype)
    options = {"C": 10.0 ** draw(st.integers(-3, 2))}
    if draw(st.booleans()):
        weights = 10 ** generator.uniform(-1, 1, rows)
        weights[classes::5] = 0
        options["sample_weight"] = weights * 10.0 ** draw(st.integers(-2, 1))
    return (sparse.csr_array(X) if draw(st.booleans()) else X), y, options


@settings(max_examples=120)
@given(awkward_problems(np.float64, 3) | awkward_problems(np.float32, 2))
def test_defaults_reach_the_optimum_of_awkward_problems(problem):
    X, y, options = problem
    assert_optimal(fs.train(X, y, **options), X, y, **options)


@settings(max_examples=120)
@given(
    awkward_problems(np.float64, 4) | awkward_problems(np.float32, 4),
    st.sampled_from([1e-2, 1e-4, 1e-6, 1e-9]),
    st.sampled_from([1000, 3, 10]),
)
def test_converged_is_honest_on_awkward_problems(problem, tol, max_iter):
    X, y, options = problem
    model = fit_honestly(X, y, solver=fs.Exact(tol=tol, max_iter=max_iter), **options)
    optimum = newton.solve(X, y, **options).objective
    assert not model.converged or gap(model, X, y, optimum, **options) <= 10 * tol


@each_shape
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6, 1e-9])
def test_converged_is_honest_on_every_shape(shape, tol):
    X, y, C, optimum, _ = solved(shape)
    model = fit_honestly(X, y, C=C, solver=fs.Exact(tol=tol))
    # Only float32's rounding excuses a miss, and only of a tolerance tighter than the default.
    assert model.converged or (X.dtype == np.float32 and tol < 1e-6)
    assert -1e-10 <= gap(model, X, y, optimum, C=C) <= (10 * tol if model.converged else 1e-5)


LABELS = learnable()[1]
SOFT = ref.targets("soft", len(LABELS), 3)
WEIGHTS = ref.sample_weights(len(LABELS))
# What train gets, and what the reference gets where that differs.
OPTIONS = {
    "no penalty": ({"C": inf}, None),
    "strong penalty": ({"C": 1e-6}, None),
    "no bias": ({"fit_bias": False}, None),
    "neither bias nor penalty": ({"fit_bias": False, "C": inf}, None),
    "sample weights": ({"sample_weight": WEIGHTS}, None),
    "soft targets": ({"y": SOFT}, None),
    "smoothing": ({"label_smoothing": 0.3}, {"y": 0.7 * np.eye(3)[LABELS] + 0.1}),
    "class and sample weights": (
        {"class_weight": {0: 5.0, 1: 1.0, 2: 0.5}, "sample_weight": WEIGHTS},
        {"sample_weight": WEIGHTS * np.array([5, 1, 0.5])[LABELS]},
    ),
    "balanced": (
        {"class_weight": "balanced"},
        {"sample_weight": len(LABELS) / 3 / np.bincount(LABELS)[LABELS]},
    ),
    "classes in another order": ({"classes": [2, 1, 0]}, {"y": 2 - LABELS}),
    "a distant start": ({"start": fs.Model(ref.normal((7, 3), scale=30), np.ones(3), np.arange(3))}, {}),
}


@each_float
@each_storage
@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_reaches_its_optimum(name, store, dtype):
    options, meaning = OPTIONS[name]
    data = {"X": store(learnable()[0].astype(dtype)), "y": LABELS}
    model = fs.train(**data | options)
    assert model.weights.dtype == model.bias.dtype == dtype
    assert options.get("fit_bias", True) or not model.bias.any()
    assert_optimal(model, **data | (options if meaning is None else meaning))


@each_storage
@pytest.mark.parametrize("fit_bias", [True, False])
def test_options_combine_on_thousands_of_parameters(store, fit_bias):
    X, y, C, *_ = generate(900, 100, 20)
    options = {"C": C, "sample_weight": ref.sample_weights(len(y))}
    model = fs.train(store(X), y, label_smoothing=0.1, fit_bias=fit_bias, **options)
    targets = 0.9 * np.eye(20)[y] + 0.1 / 20
    optimum = newton.solve(X, targets, fit_bias=fit_bias, start=model, **options).objective
    assert model.converged
    assert gap(model, X, targets, optimum, **options) <= 1e-5


def test_the_history_counts_iterations_and_ends_at_the_model():
    X, y = learnable()
    seen = []
    model = fs.train(X, y, validation=(X[:40], y[:40]), callback=seen.append)
    last = model.history[-1]
    assert seen == model.history
    assert [record.step for record in seen] == list(range(1, len(seen) + 1))
    assert last.objective == pytest.approx(problems.objective(X, y, model.weights, model.bias))
    assert (last.loss, last.error) == pytest.approx(model.evaluate(X, y))
    assert (last.validation_loss, last.validation_error) == pytest.approx(model.evaluate(X[:40], y[:40]))


@each_shape
def test_running_out_of_iterations_warns_and_keeps_the_progress(shape):
    X, y, C, *_ = solved(shape)
    with pytest.warns(fs.ConvergenceWarning, match="max_iter"):
        model = fs.train(X, y, C=C, solver=fs.Exact(max_iter=1))
    assert not model.converged
    assert len(model.history) == 1
    assert problems.objective(X, y, model.weights, model.bias, C=C) < np.log(len(model.classes))


@each_float
@pytest.mark.parametrize("shape", [(60, 3, 3), (60, 600, 5)], ids=["narrow", "wide"])
def test_separable_data_without_a_penalty_warns_and_is_separated(shape, dtype):
    X, y, *_ = generate(*shape, separation=30)
    with pytest.warns(fs.ConvergenceWarning, match=r"\bC\b"):
        model = fs.train(X.astype(dtype), y, C=inf)
    assert not model.converged
    assert np.isfinite(model.weights).all()
    assert_array_equal(model.predict(X), y)


def test_a_tolerance_beyond_float32_warns_and_returns_the_best_model():
    X, y, C, optimum, _ = solved("ill-conditioned")
    with pytest.warns(fs.ConvergenceWarning, match="float64"):
        model = fs.train(X, y, C=C, solver=fs.Exact(tol=1e-14))
    assert not model.converged
    assert gap(model, X, y, optimum, C=C) <= 1e-5


@pytest.mark.parametrize("shape", ["small", "wide", "sparse", "many classes"])
def test_a_class_without_rows_gets_a_tiny_probability(shape):
    X, y, C, optimum, _ = solved(shape)
    model = fit_honestly(X, y, C=C, classes=np.arange(y.max() + 2))
    assert model.predict_proba(X)[:, -1].max() < 1e-3
    # As that class's bias falls, the objective tends to the optimum without the class.
    assert gap(model, X, y, optimum, C=C) <= 1e-5


@each_shape
def test_bits_do_not_depend_on_our_threads_or_on_those_of_blas(shape):
    X, y, C, *_ = solved(shape)
    models = []
    for threads, blas_threads in [(1, 1), (2, 1), (5, 1), (2, 2)]:
        with threadpool_limits(blas_threads, "blas"):
            models.append(fs.train(X, y, C=C, threads=threads))
    for model in models[1:]:
        assert_same_bits(model, models[0])


def test_a_callback_stops_the_fit_without_a_warning():
    X, y, C, *_ = solved("ill-conditioned")
    model = fs.train(X, y, C=C, callback=lambda record: record.step == 2)
    assert not model.converged
    assert len(model.history) == 2
    assert gap(model, X, y, model.history[-1].objective, C=C) == pytest.approx(0, abs=1e-5)


@each_shape
def test_a_start_at_the_optimum_ends_at_once_and_is_left_unchanged(shape):
    X, y, C, optimum, _ = solved(shape)
    start = fit_honestly(X, y, C=C, solver=fs.Exact(tol=1e-9))
    before = fs.Model(start.weights.copy(), start.bias.copy(), start.classes)
    model = fs.train(X, y, C=C, start=start)
    assert model.converged
    assert len(model.history) <= 4  # usually 1, but the start's rounding to float32 can blur the proof
    assert gap(model, X, y, optimum, C=C) <= 1e-5
    assert_same_bits(start, before)


@pytest.mark.parametrize(("name", "value"), [("tol", -1e-3), ("tol", nan), ("max_iter", 0)])
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        fs.Exact(**{name: value})


def test_a_finished_fit_lets_go_of_x_without_a_collection():
    X, y, *_ = problems.generate(300, 8, 3)
    fs.train(X, y)  # compiling leaves cycles of its own
    X = X.copy()
    watched = weakref.ref(X)
    gc.disable()
    try:
        fs.train(X, y)
        del X
        assert watched() is None
    finally:
        gc.enable()
