"""L-BFGS, proximal Newton and the smaller forms of an objective, against NumPy and the judge's solver."""

import logging
import math

import judge
import numpy as np
import problems
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import peak_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.solvers.exact import plan

pytestmark = pytest.mark.filterwarnings("error")
each_storage = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def table(rows, features, classes, seed=0, density=1.0):
    random = np.random.default_rng(seed)
    X = (random.standard_normal((rows, features)) + 1) * (random.random((rows, features)) < density)
    scores = X[:, :5] @ random.standard_normal((X[:, :5].shape[1], classes))
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def gap(model, X, y, **options):
    point = np.vstack([model.weights, model.bias]).astype(float)
    return judge.Objective(X, y, **options)(point) / judge.least_objective(X, y, options, [point]) - 1


def imbalance(model, X, y, C, l1_ratio):
    """The weights' largest violation of the optimality conditions, over the penalty."""
    residuals = special.softmax(X @ model.weights + model.bias, axis=1) - np.eye(len(model.bias))[y]
    slopes = C * (X.T @ residuals) + (1 - l1_ratio) * model.weights
    at_zero = np.maximum(abs(slopes) - l1_ratio, 0)
    return np.where(model.weights == 0, at_zero, abs(slopes + l1_ratio * np.sign(model.weights))).max()


@pytest.fixture
def log(caplog):
    with caplog.at_level(logging.DEBUG, "fastsoftmax"):
        yield lambda: [record.args for record in caplog.records]


@each_storage
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(("features", "classes"), [(1, 2), (16, 2), (70, 2), (7, 3), (15, 6)])
def test_clean_fits_stay_with_one_quick_method_and_their_bound_holds(
    log, store, dtype, l1_ratio, features, classes
):
    X, y = table(403, features, classes, density=0.5)
    X, weights = X.astype(dtype), np.random.default_rng(1).integers(0, 4, len(y)) + (np.arange(403) < 6)
    options = {"C": 0.5, "l1_ratio": l1_ratio, "sample_weight": weights}
    for tol in (1e-2, 1e-6):
        model = fs.train(store(X), y, solver=fs.Exact(tol=tol), **options)
        assert model.converged
        assert model.weights.dtype == dtype
        assert gap(model, X.astype(float), y, **options) <= log()[-1]["gap"] + 1e-11 <= 6 * tol
    assert {line["method"] for line in log()} == {"proximal Newton" if l1_ratio else "L-BFGS"}
    assert model.history[-1].error == pytest.approx(np.average(model.predict(X) != y, weights=weights))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.integers(8, 200),
    features=st.integers(1, 40),
    classes=st.integers(2, 5),
    seed=st.integers(0, 99),
    C=st.sampled_from([1e-4, 0.1, 10]),
    l1_ratio=st.sampled_from([0.0, 0.3, 1.0]),
    fit_bias=st.booleans(),
    store=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
)
def test_any_small_fit_meets_the_optimality_conditions(
    rows, features, classes, seed, C, l1_ratio, fit_bias, store
):
    X, y = table(rows, features, classes, seed, density=0.6)
    model = fs.train(store(X), y, C=C, l1_ratio=l1_ratio, fit_bias=fit_bias, solver=fs.Exact(tol=1e-11))
    assert model.converged
    assert imbalance(model, X, y, C, l1_ratio) < 1e-3
    assert fit_bias or not model.bias.any()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("steps", [3, 25])
def test_a_screened_path_misses_no_feature(classes, steps):
    X, y = table(60, 1500, classes)
    Cs = np.geomspace(0.03, 3, steps)
    for C, model in zip(Cs, fs.train_path(X, y, Cs, l1_ratio=1), strict=True):
        assert model.converged
        assert imbalance(model, X, y, C, 1.0) < 1e-3
    assert 10 < np.count_nonzero(model.weights.any(axis=1)) < 200


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_two_classes_of_text_however_the_matrix_is_stored(l1_ratio):
    X, y, *_ = problems.generate_text(3000, 8000, 2)
    X = X.astype(float)
    twice = sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    wide = X.copy()
    wide.indices, wide.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    for form in (X, twice, wide):
        model = fs.train(form, y, C=30, l1_ratio=l1_ratio, solver=fs.Exact(tol=1e-12))
        assert model.converged
        assert_array_equal(model.weights[:, 0], -model.weights[:, 1])
        assert imbalance(model, X, y, 30, l1_ratio) < 1e-3


def test_a_rare_column_and_a_sorted_label_survive_the_sampled_hessian():
    X, y = table(150_000, 6, 2)
    X[:, 5], order = np.arange(len(y)) < 3, np.argsort(y, kind="stable")
    model = fs.train(X[order], y[order], C=1000)
    assert model.converged
    assert gap(model, X, y, C=1000) < 1e-5


def test_short_newton_steps_go_on_while_they_shrink_the_gap():
    random = np.random.default_rng(10)
    y = random.integers(10, size=5000)
    causes = random.normal(size=(5000, 4)) + 3 * random.normal(size=(10, 4))[y]
    X = np.exp(0.15 * causes @ random.normal(size=(4, 100))) * random.normal(1, 0.3, (5000, 100))
    X *= 10 ** random.uniform(-2, 5, 100)
    model = fs.train(X, y, C=1e4)
    assert model.converged
    assert gap(model, X, y, C=1e4) <= model.gap + 1e-9


def test_a_careful_method_goes_on_where_a_quick_one_falters(log):
    X, y = table(500, 4, 2)
    X = X.astype(np.float32) * 1000  # float32's gradient is too rough for so weak a penalty's bound
    model = fs.train(X, y, C=1e6)
    assert log()[0]["method"] == "L-BFGS" != log()[-1]["method"]
    assert model.converged
    assert gap(model, X.astype(float), y, C=1e6) < 1e-5


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize(
    "problem",
    [
        (problems.generate, 20_000, 40, 2),
        (problems.generate, 3000, 30, 8),
        (problems.generate, 90, 3000, 3),
        (problems.generate_text, 9000, 30_000, 2),
        (problems.generate_text, 3000, 9000, 30),
    ],
    ids=lambda each: str(each[1:]),
)
def test_the_same_bits_at_any_thread_count(problem, l1_ratio):
    X, y, *_ = problem[0](*problem[1:])
    one, *others = (fs.train(X, y, l1_ratio=l1_ratio, threads=threads) for threads in (1, 2, 5))
    for other in others:
        assert_array_equal(other.weights, one.weights)
        assert_array_equal(other.bias, one.bias)


def test_a_sparse_gradient_that_is_dealt_in_several_rounds():
    X, y, *_ = problems.generate_text(30_000, 40_000, 3, words=40)
    weights = np.random.default_rng(0).standard_normal((40_000, 3)).astype(np.float32)
    with using_threads(5):
        _, gradient, bias = fs.loss_and_gradient(X, y, weights, np.zeros(3, np.float32))
    residuals = (special.softmax(X.astype(float) @ weights, axis=1) - np.eye(3)[y]) / len(y)
    assert_allclose(gradient, X.T @ residuals, atol=1e-6)
    assert_allclose(bias, residuals.sum(axis=0), atol=1e-6)


def hashed(classes, features=1 << 18):
    X, y, *_ = problems.generate_text(2000, 5000, classes)
    places = np.sort(np.random.default_rng(0).permutation(features)[:5000]).astype(np.int32)
    return X, sparse.csr_array((X.data, places[X.indices], X.indptr), (len(y), features)), y, places


@pytest.mark.parametrize("classes", [2, 30])
def test_empty_columns_get_zero_and_take_no_memory(classes):
    X, wide, y, places = hashed(classes)
    expected = fs.train(X, y)
    with peak_memory() as peak:
        model = fs.train(wide, y)
    assert peak[0] < 2 * model.weights.nbytes
    assert np.count_nonzero(model.weights) == np.count_nonzero(model.weights[places])
    assert_allclose(model.predict_proba(wide), expected.predict_proba(X), atol=2e-3)
    assert len(fs.train(wide, y, start=model).history) <= 2


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_checkpoint_of_a_smaller_form_has_every_class_and_column(tmp_path, l1_ratio):
    _, X, y, _ = hashed(2)
    X, path = sparse.hstack([X, np.linspace(5, 6, 2000, dtype=np.float32)[:, None]], "csr"), tmp_path / "fit"
    options = {"C": 10, "l1_ratio": l1_ratio}
    first = fs.train(X, y, checkpoint=path, callback=lambda record: record.step == 4, **options)
    with np.load(path) as file:
        assert_array_equal(file["weights"], first.weights)
    model = fs.train(X, y, checkpoint=path, **options)
    assert model.history[4].objective < first.history[-1].objective
    assert model.history[-1].objective == pytest.approx(
        fs.train(X, y, **options).history[-1].objective, rel=1e-5
    )


def test_messages_count_the_empty_columns():
    X, y = table(200, 3, 2)
    X[:, 2] = (y == 1) & (X[:, 2] > 1)
    wide = sparse.hstack([sparse.csr_array((200, 9000)), X], "csr")
    with pytest.warns(fs.ConvergenceWarning, match="by column 9002 "):
        fs.train(wide, y, C=math.inf)
    for value, message in [(np.nan, "NaN in row 0, column 9000"), (1e200, "column 9000 has values")]:
        wide.data[0] = value
        with pytest.raises(ValueError, match=message):
            fs.train(wide, y)


def test_steps_that_creep_under_a_loose_bound_hand_over_early(log, reference_data):
    with np.load(reference_data("hard_many") / "slow_wide_l1.npz") as file:
        model = fs.train(file["X"], file["y"], l1_ratio=1)
    assert model.converged
    assert 0 < sum(line["method"] == "proximal Newton" for line in log()) < 4 * plan.PATIENCE


@each_storage
@pytest.mark.parametrize(("l1_ratio", "grouped"), [(0.0, False), (0.5, False), (1.0, False), (1.0, True)])
@pytest.mark.parametrize(("features", "classes"), [(260, 2), (90, 3)])
@pytest.mark.parametrize("least_factor", [0.0, 0.3])
def test_factors_and_soft_targets_keep_a_fit_quick(
    log, monkeypatch, store, l1_ratio, grouped, features, classes, least_factor
):
    monkeypatch.setattr(plan, "_suits_dual", lambda *_: False)
    X, y = table(150, features, classes, density=0.3)
    targets, factors = 0.9 * np.eye(classes)[y] + 0.1 / classes, np.linspace(3, 0.3, features)
    options = {
        "C": 0.2,
        "l1_ratio": l1_ratio,
        "grouped": grouped,
        "penalty_factor": np.append(least_factor, factors[1:]),
    }
    model = fs.train(store(X), targets, **options)
    repeated = X.repeat(classes, axis=0), np.tile(np.arange(classes), len(y))
    assert gap(model, *repeated, sample_weight=targets.ravel(), **options) <= model.gap + 1e-11 <= 1e-5
    assert log()[0]["method"] == ("proximal Newton" if l1_ratio else "L-BFGS")
    assert [line["method"] for line in log()[: len(model.history)]] == [log()[0]["method"]] * len(
        model.history
    )
