"""Offsets, penalty factors and groups, by their optimality conditions in float64 NumPy."""

import itertools
import pickle

import numpy as np
import pytest
import soak
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import KFold

import fastsoftmax as fs
from fastsoftmax.data import sources

TIGHT = fs.Exact(tol=1e-11)


def problem(rows=300, features=8, classes=3, seed=0, density=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)) * (random.random((rows, features)) < density)
    X[:, 1] += 0.8 * X[:, 0]
    truth = random.normal(size=(features, classes)) * (np.arange(features) < 5)[:, None]
    offset, factors = random.normal(size=(rows, classes)), 10 ** random.uniform(-1, 1, features)
    factors[2] = 0
    y = (X @ truth + offset + random.gumbel(size=(rows, classes))).argmax(axis=1)
    return X, y, offset, factors


def imbalance(X, y, weights, bias, C, l1_ratio=0.0, offset=0.0, penalty_factor=1.0, grouped=False):
    """The largest entry of the shortest subgradient."""
    residuals = (special.softmax(X @ weights + bias + offset, axis=1) - np.eye(len(bias))[y]) / len(y)
    strength = (np.ones(len(weights)) * penalty_factor / (C * len(y)))[:, None]
    slopes, kinks = X.T @ residuals + (1 - l1_ratio) * strength * weights, l1_ratio * strength
    size = (lambda each: np.linalg.norm(each, axis=1, keepdims=True)) if grouped else abs
    pulled = slopes + kinks * weights / np.maximum(size(weights), 1e-300)
    left = np.where(size(weights) > 0, size(pulled), size(slopes) - kinks)
    return max(left.max(), abs(residuals.sum(axis=0)).max())


def chosen(names, offset, factors):
    every = {"offset": offset, "penalty_factor": factors, "grouped": True}
    return {name: every[name] for name in names}


CONTROLS = [
    names
    for count in (1, 3)
    for names in itertools.combinations(("offset", "penalty_factor", "grouped"), count)
]
each_control = pytest.mark.parametrize("names", CONTROLS, ids="+".join)
each_store = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


@each_control
@each_store
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("rows", "features", "classes"), [(300, 8, 2), (300, 8, 4), (400, 60, 70), (500, 900, 3)]
)
def test_a_fit_is_optimal(names, store, l1_ratio, rows, features, classes):
    X, y, offset, factors = problem(
        rows * (1 + 5 * (classes > 9)), features, classes, density=1 if features < 99 else 0.2
    )
    options = {"C": 0.1, "l1_ratio": l1_ratio, **chosen(names, offset, factors)}
    model = fs.train(store(X), y, solver=TIGHT, **options)
    assert model.converged
    assert imbalance(X, y, model.weights, model.bias, **options) < 1e-5
    if l1_ratio and "grouped" in names:
        assert set(np.count_nonzero(model.weights, axis=1)) <= {0, classes}


@given(
    st.integers(0, 10**6),
    st.integers(2, 5),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from(CONTROLS),
    st.floats(-2, 1),
)
@settings(max_examples=25, deadline=None, derandomize=True)
def test_any_small_fit_is_optimal(seed, classes, l1_ratio, names, log_C):
    X, y, offset, factors = problem(200, 6, classes, seed)
    options = {"C": 10**log_C, "l1_ratio": l1_ratio, **chosen(names, offset, factors)}
    model = fs.train(X, y, solver=TIGHT, classes=np.arange(classes), **options)
    assert imbalance(X, y, model.weights, model.bias, **options) < 1e-5


@pytest.mark.parametrize("seed", [*range(7), 11, 12, 17, 18, 19, 63, 91, 148])
def test_dirty_problems_are_solved_or_explained(seed):
    assert not {soak.FALSE, soak.UNRESOLVED} & {each.result for each in soak.examine(seed, controls=True)}


@pytest.mark.parametrize("seed", [542, 691])
def test_a_group_on_an_outlier_s_tail_is_not_called_converged(seed):
    assert soak.FALSE not in [each.result for each in soak.examine(seed, controls=True)]


@each_control
def test_streams_float32_and_threads_give_the_same_fit(names, tmp_path, monkeypatch):
    X, y, offset, factors = problem(2000)
    options = {"C": 0.01, "l1_ratio": 0.8, **chosen(names, offset + 1e6 * y[:, None], factors)}
    expected = fs.train(X, y, threads=1, **options)
    np.testing.assert_array_equal(fs.train(X, y, threads=3, **options).weights, expected.weights)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1 << 14)
    np.save(tmp_path / "X.npy", X)
    for each in (X.astype(np.float32), [tmp_path / "X.npy"]):
        assert fs.train(each, y, **options).history[-1].objective == pytest.approx(
            expected.history[-1].objective, rel=1e-5
        )


@each_control
@each_store
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0.6, 1])
def test_a_path_starts_where_the_first_weight_enters(names, store, classes, l1_ratio):
    X, y, offset, factors = problem(classes=classes)
    options, penalised = {"l1_ratio": l1_ratio, **chosen(names, offset, factors)}, np.arange(8) != 2
    penalised |= "penalty_factor" not in names
    models = fs.train_path(store(X), y, 6, solver=TIGHT, **options)
    assert not models[0].weights[penalised].any()
    assert fs.train(X, y, C=1.001 * models[0].settings["C"], solver=TIGHT, **options).weights[penalised].any()
    assert models[-1].weights.any(axis=1).all()
    for model in models:
        assert imbalance(X, y, model.weights, model.bias, model.settings["C"], **options) < 1e-5


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scales", [1, 1e4, np.geomspace(1e3, 1e-2, 8)])
def test_a_path_s_own_range_runs_from_nothing_to_nearly_everything(l1_ratio, scales):
    X, y, *_ = problem()
    losses = np.array([model.history[-1].loss for model in fs.train_path(X * scales, y, l1_ratio=l1_ratio)])
    null, least = special.entr(np.bincount(y) / len(y)).sum(), fs.train(X, y, C=np.inf).history[-1].loss
    gained = (null - losses) / (null - least)
    assert len(gained) == 50
    assert gained[0] < 0.15
    assert gained[-1] > 0.98
    assert np.mean((gained > 0.01) & (gained < 0.999)) > 0.6


def test_an_unpenalised_feature_that_separates_is_named():
    X, y, _, factors = problem()
    X[:, 2] = (y == 1) & (X[:, 2] > 0)
    for l1_ratio in (0, 1):
        with pytest.warns(fs.ConvergenceWarning, match="column 2 .*penalty_factor"):
            fs.train(X, y, penalty_factor=factors, l1_ratio=l1_ratio)


@each_store
@pytest.mark.parametrize("batch_size", [None, 30])
def test_gradient_descent_honours_factors_and_offsets(store, batch_size):
    X, y, offset, factors = problem()
    weights, bias, strength = np.zeros((8, 3)), np.zeros(3), factors[:, None] / (0.1 * 300) / 2
    for rows in np.split(np.arange(300), 300 // (batch_size or 300)) * 3:
        residuals = (
            special.softmax(X[rows] @ weights + bias + offset[rows], axis=1) - np.eye(3)[y[rows]]
        ) / len(rows)
        weights = weights - 0.2 * (X[rows].T @ residuals + strength * weights)
        bias = bias - 0.2 * residuals.sum(axis=0)
        weights = np.sign(weights) * np.maximum(abs(weights) - 0.2 * strength, 0)
    solver = fs.SGD(0.2, batch_size=batch_size, epochs=3, shuffle=False)
    model = fs.train(store(X), y, solver=solver, C=0.1, l1_ratio=0.5, penalty_factor=factors, offset=offset)
    np.testing.assert_allclose(model.weights, weights, atol=1e-12)


@pytest.mark.parametrize(
    "solver",
    [
        fs.SGD(0.1, batch_size=20, epochs=200, schedule="cosine"),
        fs.Adam(0.01, batch_size=50, epochs=300, schedule="cosine"),
    ],
)
def test_shuffled_batches_reach_the_same_optimum(solver):
    X, y, offset, factors = problem()
    options = {"C": 0.1, "penalty_factor": factors, "offset": offset}
    model = fs.train(X, y, solver=solver, **options)
    assert imbalance(X, y, model.weights, model.bias, **options) < 5e-3
    with pytest.raises(ValueError, match=f"{type(solver).__name__} cannot honour grouped"):
        fs.train(X, y, solver=solver, l1_ratio=1, grouped=True)


def test_predictions_need_and_use_the_offset(tmp_path):
    X, y, offset, _ = problem()
    fs.train(X, y, offset=offset, validation=(X, y, None, offset)).save(tmp_path / "model.npz")
    model = fs.load(tmp_path / "model.npz")
    scores = X @ model.weights + model.bias + offset
    np.testing.assert_allclose(model.decision_function(X, offset=offset), scores)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), special.softmax(scores, axis=1))
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), special.log_softmax(scores, axis=1))
    np.testing.assert_array_equal(model.predict(X, offset=offset), scores.argmax(axis=1))
    np.testing.assert_array_equal(model.predict(X, offset=0), (scores - offset).argmax(axis=1))
    for loss in (model.evaluate(X, y, offset=offset).loss, model.history[-1].validation_loss):
        assert loss == pytest.approx(log_loss(y, special.softmax(scores, axis=1)))
    for call in (lambda: model.predict(X), lambda: model.evaluate(X, y), model.to_sklearn):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": np.zeros((299, 3))}, "offset has shape"),
        ({"offset": np.zeros(300)}, "offset has shape"),
        ({"offset": np.full((300, 3), np.nan)}, "offset has nan in row 0"),
        ({"penalty_factor": np.ones(7)}, "penalty_factor has shape"),
        ({"penalty_factor": -np.ones(8)}, "penalty_factor has -1 for feature 0"),
    ],
)
def test_a_bad_control_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fs.train(*problem()[:2], **options)


def test_a_checkpoint_of_other_controls_is_refused(tmp_path):
    X, y, offset, factors = problem()
    for number, options in enumerate([{"offset": offset}, {"penalty_factor": factors}, {"grouped": True}]):
        fs.train(X, y, l1_ratio=1, checkpoint=tmp_path / str(number), **options)
        with pytest.raises(ValueError, match="from a fit with other"):
            fs.train(X, y, l1_ratio=1, checkpoint=tmp_path / str(number))


@each_store
@pytest.mark.parametrize("classes", [2, 3])
def test_the_estimator_takes_every_control(store, classes):
    X, y, offset, factors = problem(classes=classes)
    given = offset[:, 1] - offset[:, 0] if classes == 2 else offset
    options = {"C": 0.1, "l1_ratio": 0.5, "penalty_factor": factors, "grouped": True}
    fit = pickle.loads(
        pickle.dumps(fs.LogisticRegression(**options, tol=1e-6).fit(store(X), y, offset=given))
    )
    scores = X @ fit.coef_.T + fit.intercept_ + given.reshape(300, -1)
    if classes == 2:
        residuals, strength, w = special.expit(scores[:, 0]) - y, factors / 0.1 / 2, fit.coef_[0]
        slopes = X.T @ residuals + strength * w
        assert np.where(w != 0, abs(slopes + strength * np.sign(w)), abs(slopes) - strength).max() < 1e-3
        scores = np.column_stack([0 * scores, scores])
    else:
        assert imbalance(X, y, fit.coef_.T, fit.intercept_, offset=offset, **options) < 1e-5
    np.testing.assert_allclose(fit.predict_proba(X, offset=given), special.softmax(scores, axis=1))
    assert fit.score(X, y, offset=given) == np.mean(scores.argmax(axis=1) == y)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fit.predict(X)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "f1_macro"])
def test_a_search_scores_with_offsets_and_keeps_within_one_standard_error(scoring):
    X, y, offset, factors = problem()
    Cs, options = np.geomspace(10, 1e-3, 9), {"penalty_factor": factors, "grouped": True, "tol": 1e-6}
    search = fs.SoftmaxRegressionCV(
        Cs=Cs, l1_ratios=[1], cv=KFold(4), scoring=scoring, rule="one_se", **options
    )
    scores = np.empty((4, 9))
    for (fold, (seen, held)), (place, C) in itertools.product(enumerate(KFold(4).split(X)), enumerate(Cs)):
        fit = fs.SoftmaxRegression(C=C, l1_ratio=1, **options).fit(X[seen], y[seen], offset=offset[seen])
        p = fit.predict_proba(X[held], offset=offset[held])
        scores[fold, place] = (
            f1_score(y[held], p.argmax(axis=1), average="macro")
            if scoring == "f1_macro"
            else -log_loss(y[held], p)
        )
    np.testing.assert_allclose(search.fit(X, y, offset=offset).scores_[:, 0], scores, atol=1e-5)
    best = scores.mean(axis=0).argmax()
    close = scores.mean(axis=0) >= scores[:, best].mean() - scores[:, best].std(ddof=1) / 2
    assert min(Cs[close]) == search.C_
    assert Cs[best] != search.C_ or scoring == "f1_macro"
    assert imbalance(X, y, search.coef_.T, search.intercept_, search.C_, 1, offset, factors, True) < 1e-5
    assert np.isfinite(search.score(X, y, offset=offset))


def test_a_search_can_find_its_own_range():
    X, y, *_ = problem(classes=2)
    search = fs.SoftmaxRegressionCV(Cs=None, l1_ratios=[0.5]).fit(X, y)
    assert search.Cs_[0] == pytest.approx(0.5 / abs(X.T @ (y - y.mean())).max(), rel=1e-5)
