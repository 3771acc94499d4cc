"""Dual ascent reaches the optimum and proves it, with every kind of row, target and penalty."""

import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import generate
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.plan import dual

ROWS, FEATURES = 300, 37


class Methods(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        self.seen.append(record.args["method"])


def fit(X, y, *, ascent=True, **options):
    """A model, and the method of each iteration. Problems this small would otherwise get other methods."""
    logger, methods = logging.getLogger("fastsoftmax.exact"), Methods()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logger, "handlers", [methods])
        patch.setattr(logger, "isEnabledFor", lambda _: True)
        if ascent:
            patch.setattr(plan, "_has_cheap_hessian", lambda *_: False)
            patch.setattr(plan, "_is_small", lambda *_: False)
            patch.setattr(plan, "_l1_routes", lambda *_: [plan.Route.DUAL])
            patch.setattr(plan, "_is_easy", lambda *_: False)
            patch.setattr(plan, "MOST_SIGMOID_FEATURES", 0)
            patch.setattr(dual.Metric, "favours_factors", lambda *_: False)
        return fs.train(X, y, progress=False, **options), methods.seen


def problem(classes, seed=0, rows=ROWS):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, FEATURES)) * (random.random((rows, FEATURES)) < 0.4)
    X[:, 0] = 5 + random.standard_normal(rows)
    X = X.astype(np.float16).astype(np.float64)
    y = (
        X[:, 1:] @ random.standard_normal((FEATURES - 1, classes)) / 3 + random.gumbel(size=(rows, classes))
    ).argmax(1)
    y[:classes] = np.arange(classes)
    return X, y


def objective(
    X,
    y,
    weights,
    bias,
    C,
    l1_ratio=0,
    grouped=False,
    sample_weight=None,
    label_smoothing=0,
    offset=0,
    penalty_factor=1,
):
    weights, shares = weights.astype(float), np.ones(len(y)) if sample_weight is None else sample_weight
    targets = (np.eye(len(bias))[y] if y.ndim == 1 else y) * (1 - label_smoothing) + label_smoothing / len(
        bias
    )
    loss = -shares @ (targets * special.log_softmax(X @ weights + bias + offset, axis=1)).sum(axis=1)
    sizes = np.linalg.norm(weights, axis=1) if grouped else abs(weights).sum(axis=1)
    costs = l1_ratio * sizes + (1 - l1_ratio) / 2 * np.square(weights).sum(axis=1)
    return (loss + (penalty_factor * costs).sum() / C) / shares.sum()


def assert_proved(X, y, stored=None, **options):
    """The bound is checked against Newton's method in float64, and both are measured by NumPy."""
    model, methods = fit(X if stored is None else stored, y, **options)
    best, others = fit(X, y, ascent=False, solver=fs.Exact(tol=1e-11), **options)
    options.pop("fit_bias", None)
    value, least = (objective(X, y, each.weights, each.bias, **options) for each in (model, best))
    assert set(methods) == {"dual ascent"}
    assert "dual ascent" not in others
    assert model.converged
    assert value / least - 1 <= model.gap <= 1e-5
    return model, best


STORES = {
    "float64": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "column-major": np.asfortranarray,
    "sparse": sparse.csr_array,
    "sparse float32": lambda X: sparse.csr_array(X.astype(np.float32)),
    "wide indices": lambda X: sparse.csr_array(
        ((rows := sparse.csr_array(X)).data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)),
        X.shape,
    ),
}


@pytest.mark.parametrize("classes", [2, 3, 19])
@pytest.mark.parametrize("store", STORES)
def test_every_form_of_X_is_proved(store, classes):
    X, y = problem(classes)
    stored = STORES[store](X)
    assert_proved(X, y, stored, C=1.0)
    np.testing.assert_array_equal(stored.toarray() if sparse.issparse(stored) else stored, X)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("store", ["float32", "sparse"])
@pytest.mark.parametrize("control", ["weights", "soft", "smoothing", "offset", "factors", "no bias"])
def test_every_kind_of_target_is_proved(control, store, classes):
    (X, y), random = problem(classes), np.random.default_rng(1)
    options = {
        "weights": {"sample_weight": random.lognormal(size=ROWS) * (np.arange(ROWS) % 7 != 6)},
        "smoothing": {"label_smoothing": 0.1},
        "offset": {"offset": random.standard_normal((ROWS, classes)) + 50},
        "factors": {"penalty_factor": random.lognormal(size=FEATURES)},
        "no bias": {"fit_bias": False},
    }.get(control, {})
    if control == "soft":
        y = special.softmax(3 * np.eye(classes)[y] + random.standard_normal((ROWS, classes)), axis=1)
    assert_proved(X, y, STORES[store](X), C=1.0, **options)


@pytest.mark.parametrize(
    ("store", "classes", "l1_ratio", "grouped"),
    [
        *[(store, classes, 0.5, False) for store in ("float32", "sparse") for classes in (2, 3, 19)],
        *[(store, 19, 0.5, True) for store in ("float32", "sparse")],
        ("sparse", 2, 1.0, False),
        ("float32", 2, 1.0, False),
        ("float64", 5, 1.0, True),
    ],
)
def test_l1_gives_the_optimum_with_exact_zeros(store, classes, l1_ratio, grouped):
    X, y = problem(classes)
    model, best = assert_proved(
        X, y, STORES[store](X), C=0.04 if grouped else 0.1, l1_ratio=l1_ratio, grouped=grouped
    )
    assert (best.weights == 0).any()
    assert np.mean((model.weights == 0) == (best.weights == 0)) > 0.97


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(2, 20), st.integers(40, 200), st.floats(-2, 3), st.floats(-4, -1))
def test_the_bound_holds_at_any_tol(seed, classes, rows, log_C, log_tol):
    (X, y), C = problem(classes, seed, rows), 10**log_C
    model, methods = fit(X, y, C=C, solver=fs.Exact(tol=10**log_tol / 10))
    best = fit(X, y, ascent=False, C=C, solver=fs.Exact(tol=1e-11))[0]
    value, least = (objective(X, y, each.weights, each.bias, C=C) for each in (model, best))
    assert methods[0] == "dual ascent"
    assert value / least - 1 <= model.gap + 1e-11 <= 10**log_tol * 2


@pytest.mark.parametrize("store", ["float32", "sparse"])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_threads_change_no_bit(store, l1_ratio, monkeypatch):
    monkeypatch.setattr("fastsoftmax.kernels.runtime.costs.THREAD_WORK", 1000)
    X, y = problem(40, rows=2500)
    (one, methods), (three, _) = (
        fit(STORES[store](X), y, l1_ratio=l1_ratio, threads=each) for each in (1, 3)
    )
    assert set(methods) == {"dual ascent"}
    np.testing.assert_array_equal(one.weights, three.weights)
    assert one.gap == three.gap


@pytest.mark.parametrize(
    ("store", "features", "classes"),
    [
        (np.asarray, 1700, 2),
        (np.asarray, 3301, 13),
        (sparse.csr_array, 50, 45),
        *((sparse.csr_array, 700, each) for each in (2, 3, 12, 65)),
        (sparse.csr_array, 2700, 7),
        *((sparse.csr_array, 50, each) for each in (72, 130)),
    ],
)
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5, "grouped": True}], ids=str)
def test_any_cut_of_the_weights_into_shares_gives_the_same_bits(store, features, classes, options):
    random = np.random.default_rng(0)
    X, y = (
        random.standard_normal((700, features)) * (random.random((700, features)) < 0.2),
        np.arange(700) % classes,
    )
    solver = fs.Exact(tol=1e-6 if classes % 2 else 1e-8, max_iter=2)  # the tighter one steps in float64
    with pytest.warns(fs.ConvergenceWarning):
        fits = [fit(store(X), y, C=1, solver=solver, threads=each, **options) for each in (1, 2, 3, 7, 20)]
    for model, methods in fits:
        assert set(methods) == {"dual ascent"}
        assert model.weights.any()
        np.testing.assert_array_equal(model.weights, fits[0][0].weights)


def words(classes, seed=0, rows=4000):
    """Unsorted counts with repeated columns, some empty rows, and a few words that nearly every row has."""
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 90, rows)
    columns = (600 * random.random(lengths.sum()) ** 4).astype(np.int32)
    starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
    X = sparse.csr_array((np.full(len(columns), 0.125), columns, starts), (rows, 600))
    return X, (X @ random.standard_normal((600, classes)) + random.gumbel(size=(rows, classes))).argmax(1)


@pytest.mark.parametrize("classes", [2, 3, 7, 12, 21])
@pytest.mark.parametrize("is_copied", [True, False])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"fit_bias": False}], ids=str)
def test_sparse_rows_with_common_words_are_proved(classes, is_copied, options, monkeypatch):
    monkeypatch.setattr(dual, "copies_rows", lambda *_: is_copied)
    X, y = words(classes)
    before = X.indices.copy()
    assert_proved(X.toarray(), y, X, C=1.0, **options)
    np.testing.assert_array_equal(X.indices, before)


@pytest.mark.parametrize(
    ("store", "is_copied"), [(sparse.csr_array, True), (sparse.csr_array, False), (np.asarray, False)]
)
def test_a_column_far_from_zero_keeps_its_digits(store, is_copied, monkeypatch):
    monkeypatch.setattr(dual, "copies_rows", lambda *_: is_copied)
    X, y = problem(3)
    X[:, 0] += 1e9
    model, methods = fit(store(X), y)
    X[:, 0] -= 1e9
    assert set(methods) == {"dual ascent"}
    assert model.converged
    np.testing.assert_allclose(model.weights, fit(X, y, ascent=False)[0].weights, atol=1e-2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_constant_column_may_be_beyond_float32(store):
    X, y = problem(3)
    X[:, 0] = 1e40
    model = fit(store(X), y)[0]
    assert model.converged
    np.testing.assert_allclose(model.weights[1:], fit(X[:, 1:], y, ascent=False)[0].weights, atol=1e-2)


def test_a_sparse_start_at_the_optimum_keeps_its_bias_through_the_centring():
    X, y = words(4)
    first = fit(X, y, solver=fs.Exact(tol=1e-9))[0]
    again, methods = fit(X, y, start=first)
    assert again.converged
    assert methods == ["dual ascent"]
    np.testing.assert_allclose(again.bias - again.bias.mean(), first.bias - first.bias.mean(), atol=1e-4)


def test_sparse_columns_that_move_together_keep_the_batch_small(monkeypatch):
    batches, first_metric = [], dual.first_metric
    monkeypatch.setattr(
        dual, "first_metric", lambda *given: batches.append(first_metric(*given)) or batches[-1]
    )
    random = np.random.default_rng(0)
    X, y = sparse.random_array((20_000, 600), density=0.05, format="csr", rng=0), np.arange(20_000) % 2
    copies = sparse.csr_array(np.repeat(random.random((20_000, 1)) < 0.5, 40, axis=1) / 2)
    assert fit(X, y)[0].converged
    assert fit(sparse.hstack([X, copies], "csr"), y)[0].converged
    assert batches[0][1] > 2 * batches[1][1]


def test_a_class_without_rows_does_not_block_the_proof():
    X, y = problem(4)
    model, methods = fit(X, y, classes=range(5))
    best = fit(X, y, ascent=False)[0]
    assert set(methods) == {"dual ascent"}
    np.testing.assert_allclose(model.predict_proba(X)[:, :4], best.predict_proba(X), atol=5e-3)


def test_a_start_at_the_optimum_is_proved_at_once():
    X, y = problem(5)
    model, methods = fit(X, y, start=fit(X, y, ascent=False, solver=fs.Exact(tol=1e-10))[0])
    assert model.converged
    assert methods == ["dual ascent"]


def test_nearly_equal_columns_are_handed_over_to_newton():
    X, y = problem(3)
    X[:, 2] = 1e6 * np.random.default_rng(0).standard_normal(ROWS)
    X[:, 3] = X[:, 2] + y
    model, methods = fit(X, y)
    best = fit(X, y, ascent=False)[0]
    assert methods[0] == "dual ascent" != methods[-1]
    assert objective(X, y, model.weights, model.bias, C=1) <= objective(
        X, y, best.weights, best.bias, C=1
    ) * (1 + 1e-5)


@pytest.mark.parametrize(("budget", "first"), [(1 << 30, True), (0, False)])
def test_residuals_past_the_budget_are_not_kept(budget, first, monkeypatch):
    monkeypatch.setattr(plan, "DUAL_BYTES", budget)
    X, y = problem(90)
    assert (fit(X.astype(np.float32), y)[1][0] == "dual ascent") == first


@pytest.mark.parametrize("units", [167, 503])
def test_soft_targets_whose_sum_rounds_up_leave_the_bound_true(units):
    random = np.random.default_rng(0)
    X = (random.standard_normal((500, 400)) * (random.random((500, 400)) < 0.1)).astype(np.float32)
    y = (X @ random.standard_normal((400, 70)) / 3 + random.gumbel(size=(500, 70))).argmax(axis=1)
    y[:70] = np.arange(70)
    targets = np.eye(70)[y]
    targets[np.arange(500), (y + 1) % 70] = units * 2.0**-24
    model, methods = fit(X, targets, C=3000)
    best = fit(X.astype(float), targets, C=3000, solver=fs.Exact(tol=1e-11))[0]
    value, least = (objective(X, targets, each.weights, each.bias, C=3000) for each in (model, best))
    assert methods[0] == "dual ascent"
    assert value / least - 1 <= model.gap <= 1e-5


@pytest.mark.parametrize(("C", "stays"), [(1e-3, True), (10, False)])
def test_many_ill_fitted_rows_go_to_newton_unless_the_penalty_is_strong(C, stays):
    X, y = generate(10_000, 300, 12, decay=1.0)[:2]
    model, methods = fit(X, y, ascent=False, C=C)
    assert model.converged
    assert methods[0] == "dual ascent"
    assert ("dual ascent" in methods[1:]) == stays
