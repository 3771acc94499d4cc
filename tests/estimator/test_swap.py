"""What must not change when scikit-learn's import is swapped for ours, and the way back."""

import dataclasses
import pickle
import subprocess
import sys

import judge
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_memory
from numpy.testing import assert_allclose, assert_array_equal
from reference import learnable
from scipy import sparse, special
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale

import fastsoftmax as fs
from fastsoftmax import LogisticRegression, LogisticRegressionCV
from fastsoftmax.estimator.release import RELEASE
from fastsoftmax.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, y = learnable()
NAMES = list("abcdefg")
CS = [0.01, 0.3, 10.0]
each_count = pytest.mark.parametrize("classes", [2, 3])


@pytest.mark.parametrize(
    "lasso",
    [
        *(
            kind(**options)
            for kind in (LogisticRegression, fs.SoftmaxRegression)
            for options in ({"l1_ratio": 1}, {"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 1})
        ),
        *(kind(Cs=[1.0], l1_ratios=[1]) for kind in (LogisticRegressionCV, fs.SoftmaxRegressionCV)),
    ],
    ids=str,
)
def test_select_from_model_keeps_every_feature_of_a_lasso(lasso):
    rows, labels = load_breast_cancer(return_X_y=True)
    selector = SelectFromModel(lasso).fit(scale(rows), labels)
    assert selector.get_support().sum() == 16
    restored = pickle.loads(pickle.dumps(selector.estimator_))
    assert_array_equal(SelectFromModel(restored, prefit=True).get_support(), restored.coef_[0] != 0)


@pytest.mark.parametrize(
    "estimator",
    [fs.SoftmaxRegression(l1_ratio=0.9), fs.SoftmaxRegressionCV(Cs=[1e-2], l1_ratios=[0, 1])],
    ids=str,
)
def test_select_from_model_cuts_other_penalties_at_the_mean(estimator):
    selector = SelectFromModel(estimator).fit(X, y)
    assert selector.threshold_ == pytest.approx(abs(selector.estimator_.coef_).sum(axis=0).mean())


def test_a_lasso_keeps_its_arguments_and_can_be_refitted_with_others():
    lasso = fs.SoftmaxRegression(l1_ratio=1).fit(X, y)
    assert repr(lasso) == repr(clone(lasso)) == "SoftmaxRegression(l1_ratio=1)"
    assert_allclose(lasso.set_params(l1_ratio=0).fit(X, y).coef_, fs.SoftmaxRegression().fit(X, y).coef_)
    search = fs.SoftmaxRegressionCV(Cs=[1], l1_ratios=[1]).fit(X, y)
    assert search.set_params(l1_ratios=[0.5]).fit(X, y).l1_ratio_ == 0.5


@pytest.mark.parametrize("labels", [(1, 2), ("ham", "spam"), (-1, 0)])
@pytest.mark.parametrize("scoring", ["recall", "f1", "average_precision", "neg_brier_score", "f1_macro"])
def test_the_last_class_is_the_positive_one(scoring, labels):
    positive, scorer = (y == 0).astype(int), metrics.get_scorer(scoring)
    named, Cs = np.array(labels)[positive], [1e-4, 1.0]
    search = fs.SoftmaxRegressionCV(Cs=Cs, cv=2, scoring=scoring).fit(X, named)
    expected = [
        [scorer(LogisticRegression(C=C).fit(X[train], positive[train]), X[test], positive[test]) for C in Cs]
        for train, test in StratifiedKFold(2).split(X, positive)
    ]
    assert_allclose(search.scores_[:, 0], expected, atol=1e-6)
    refitted = LogisticRegression(C=search.C_).fit(X, positive)
    assert search.score(X, named) == pytest.approx(scorer(refitted, X, positive))


def test_a_scorers_own_positive_class_stands():
    scorer = metrics.make_scorer(metrics.recall_score, pos_label=1)
    search = fs.SoftmaxRegressionCV(Cs=[1e-4], scoring=scorer).fit(X, 1 + (y == 0))
    assert (search.scores_ == 1).all()


@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
@pytest.mark.parametrize("value", ["1se", -2.5, [1, "x"]], ids=str)
def test_every_argument_refuses_nonsense_by_name(kind, value):
    for name in kind().get_params():
        with pytest.raises(
            (ValueError, TypeError), match=name.removesuffix("s") + "|unpack" * (name == "cv")
        ):
            kind(**{name: value}).fit(X, y)


def test_a_search_is_built_from_its_peers_arguments_and_has_its_layout():
    theirs = linear_model.LogisticRegressionCV(Cs=CS, scoring="neg_log_loss", tol=1e-10, max_iter=1000)
    peers_defaults = linear_model.LogisticRegressionCV(Cs=CS, scoring="neg_log_loss").get_params()
    for ours in LogisticRegressionCV(**peers_defaults), clone(LogisticRegressionCV(Cs=CS)):
        ours.fit(X, y)
        assert_allclose(ours.C_, theirs.fit(X, y).C_, strict=True)
        if isinstance(theirs.scores_, dict):
            assert_allclose(ours.scores_[1], theirs.scores_[1], rtol=0.01, strict=True)
        else:
            assert_allclose(ours.scores_, theirs.scores_, rtol=0.01, strict=True)


def test_an_estimator_is_built_from_its_peers_arguments():
    theirs = linear_model.LogisticRegression(tol=1e-10, max_iter=1000)
    for peer in theirs, clone(theirs).set_params(C=0.1):
        ours = LogisticRegression(**peer.get_params()).fit(X, y)
        assert_allclose(ours.coef_, peer.fit(X, y).coef_, atol=1e-5)


@each_count
@pytest.mark.parametrize("solver", ["auto", "newton-cd", "newton-cd-gram"])
def test_alpha_is_the_reciprocal_of_C(solver, classes):
    for alpha, C in (8, 0.125), (0, np.inf):
        ours = LogisticRegression(alpha=alpha, C="deprecated", solver=solver).fit(X[:, :2], y % classes)
        theirs = linear_model.LogisticRegression(C=C, tol=1e-10, max_iter=1000).fit(X[:, :2], y % classes)
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
        assert ours.solver_ == "exact"


def test_a_search_takes_alphas_and_reports_them_as_given():
    alphas = [49.0, 0.9, 0.0]  # 1 / (1 / 49) is not 49
    ours = fs.SoftmaxRegressionCV(alphas=alphas).fit(X[:, :2], y)
    by_C = fs.SoftmaxRegressionCV(Cs=[1 / 49, 1 / 0.9, np.inf]).fit(X[:, :2], y)
    assert_array_equal(ours.scores_, by_C.scores_)
    assert ours.alphas_.tolist() == alphas
    assert ours.alpha_ == alphas[ours.scores_.sum(axis=0).argmax()]
    assert_allclose([ours.C_, *ours.Cs_], [by_C.C_, *by_C.Cs_])
    assert_allclose([by_C.alpha_, *by_C.alphas_], [ours.alpha_, *alphas])
    assert_allclose(fs.SoftmaxRegressionCV(alphas=3).fit(X, y).alphas_, [1e4, 1, 1e-4])


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(C=2, alpha=2), LogisticRegressionCV(Cs=[1.0], alphas=3)], ids=str
)
def test_C_and_alpha_together_are_refused(estimator):
    with pytest.raises(ValueError, match=r"Cs?=.* and alphas?=.* are both set"):
        estimator.fit(X, y)


@pytest.mark.skipif(RELEASE < (1, 10), reason="its peer has no alphas")
@each_count
@pytest.mark.parametrize("legacy", ["deprecated", True])
@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize(
    "values", [{"alphas": [30, 1, 0.3]}, {"Cs": CS}, {"alphas": [9, 2], "l1_ratios": [0, 0.5]}]
)
def test_a_search_has_the_attributes_of_scikit_learn_1_10(values, refit, legacy, classes):
    options = {"cv": 3, "scoring": "neg_log_loss", "class_weight": {0: 3}, "tol": 1e-10, "max_iter": 1000}
    options |= {"refit": refit, "use_legacy_attributes": legacy, **values}
    ours = LogisticRegressionCV(**options).fit(X, y % classes)
    theirs = linear_model.LogisticRegressionCV(**options).fit(X, y % classes)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for name in "alpha_", "alphas_", "C_", "l1_ratio_", "scores_", "coefs_paths_", "coef_":
        found, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            found, expected = found[1], expected[1]
        assert np.shape(found) == np.shape(expected), name
        assert_allclose(found, expected, atol=1e-3, err_msg=name)


@each_count
def test_a_warm_start_takes_coefficients_that_were_set_by_hand(classes):
    cold, warm = (LogisticRegression(warm_start=True, fit_intercept=False) for _ in range(2))
    warm.coef_ = cold.fit(X, y % classes).coef_.squeeze().copy()
    assert warm.fit(X, y % classes).n_iter_ < cold.n_iter_
    assert_allclose(warm.coef_, cold.coef_, atol=1e-6)


def test_one_line_of_coefficients_may_be_flat():
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.arange(7.0), np.array([0.5]), np.array([3, 4])
    assert_allclose(model.predict_proba(X)[:, 1], special.expit(X @ model.coef_ + 0.5))


def test_one_sample_weight_stands_for_all():
    assert_allclose(LogisticRegression().fit(X, y, 3).coef_, LogisticRegression(C=3).fit(X, y).coef_)
    assert_allclose(
        LogisticRegressionCV(Cs=[1]).fit(X, y, 3.0).coef_, LogisticRegression(C=3).fit(X, y).coef_, atol=1e-7
    )


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_numbers_may_be_text(form):
    text = form(X.astype(str))
    assert_allclose(
        LogisticRegression().fit(text, y).predict_proba(text), LogisticRegression().fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("tol", [1e-4, 1e-6, 1e-9])
def test_a_small_tol_gives_as_many_digits(tol):
    rows, labels = load_digits(return_X_y=True)
    exact = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13).fit(rows / 16, labels).coef_
    assert (
        abs(LogisticRegression(tol=tol).fit(rows / 16, labels).coef_ - exact).max()
        < 10 * tol * abs(exact).max()
    )


@given(st.integers(0, 2**32), st.sampled_from([1, 3]), st.sampled_from([0, 0.002, 0.5]), st.booleans())
def test_sparse_rows_meet_any_form_of_coefficients(seed, lines, density, sparsified):
    random, model = np.random.default_rng(seed), LogisticRegression()
    rows = sparse.csr_array(random.random((2, 2000)) * (random.random((2, 2000)) < density))
    coef = (random.standard_normal((lines, 2000)) * (random.random((lines, 2000)) < 0.5)).astype(np.float32)
    model.coef_, model.intercept_, model.classes_ = coef, random.random(lines), np.arange(max(lines, 2))
    scores = (model.sparsify() if sparsified else model).decision_function(rows)
    assert_allclose(scores, (rows @ coef.T + model.intercept_).squeeze(), atol=1e-12)


@pytest.mark.parametrize("sparsified", [False, True])
@pytest.mark.parametrize("lines", [1, 3])
def test_one_sparse_row_rebuilds_no_weights(lines, sparsified):
    model, row = LogisticRegression(), sparse.csr_array(([1.0, 2.0], [5, 70_000], [0, 2]), (1, 1 << 20))
    model.coef_ = np.ones((lines, 1 << 20), "f4")
    model.intercept_ = 0.0
    model.classes_ = np.arange(max(lines, 2))
    (model.sparsify() if sparsified else model).predict_proba(row)
    with peak_memory() as peak:
        model.predict_proba(row)
    assert peak[0] < 1 << 20


@pytest.mark.parametrize(
    ("cell", "message"), [(np.nan, r"NaN in row 4, column 2 \('c'\)"), ("n/a", "column 'c' must hold real")]
)
def test_errors_about_a_frame_name_the_column(cell, message):
    clean = pd.DataFrame(X, columns=NAMES)
    dirty = clean.assign(c=[*X[:4, 2], cell, *X[5:, 2]])
    fitted, model = LogisticRegression().fit(clean, y), fs.train(clean, y)
    fits = [LogisticRegression().fit, LogisticRegressionCV(Cs=2).fit, fs.SoftmaxRegression(solver="sgd").fit]
    fits += [] if isinstance(cell, str) else [fs.train]  # text makes it a table
    for call in *fits, fitted.score, model.evaluate, lambda X, _: model.predict(X):
        with pytest.raises(ValueError, match=message):
            call(dirty, y)


def test_a_numeric_category_is_read_as_a_number_with_a_warning():
    frame = pd.DataFrame(X, columns=NAMES).assign(c=np.arange(len(y)) % 3 * 10)
    expected = LogisticRegression().fit(frame, y).predict_proba(frame)
    with pytest.warns(UserWarning, match=r"category columns \['c'\]") as caught:
        fitted = LogisticRegression().fit(frame.astype({"c": "category"}), y)
    assert_allclose(fitted.predict_proba(frame), expected)
    assert [each.filename for each in caught] == [__file__]


def test_too_old_a_scikit_learn_is_named():
    code = "import sklearn; sklearn.__version__ = '1.5.2'; from fastsoftmax import LogisticRegression"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "need scikit-learn 1.6 or later, but 1.5.2 is installed" in result.stderr


@each_count
@pytest.mark.parametrize(
    "fit",
    [
        LogisticRegression(C=0.3, class_weight="balanced").fit,
        LogisticRegressionCV(Cs=[0.3], l1_ratios=[0.5], fit_intercept=False).fit,
        lambda X, y: fs.train(X, y, C=0.1, l1_ratio=0.5, classes=np.unique(y)[::-1]),
    ],
)
def test_to_sklearn_gives_the_same_model_and_its_arguments(fit, classes):
    frame, labels = pd.DataFrame(X, columns=NAMES), np.array(["x", "y", "z"])[y % classes]
    ours = fit(frame, labels)
    plain, order = ours.to_sklearn(), np.argsort(getattr(ours, "classes", np.arange(classes)))
    assert type(plain) is linear_model.LogisticRegression
    assert b"fastsoftmax" not in pickle.dumps(plain)
    assert plain.feature_names_in_.tolist() == NAMES
    assert_array_equal(plain.predict(frame), ours.predict(frame))
    assert_allclose(plain.predict_proba(frame), ours.predict_proba(frame)[:, order])
    refitted = clone(plain).set_params(tol=1e-8, max_iter=10_000, random_state=0).fit(frame, labels)
    assert_allclose(refitted.predict_proba(frame), plain.predict_proba(frame), atol=2e-3)


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize(
    "options", [{}, {"C": 0.2, "l1_ratio": 1}, {"alpha": 3, "l1_ratio": 0.5}, {"alpha": 0}]
)
def test_to_sklearn_uses_nothing_that_is_deprecated(options):
    ours = LogisticRegression(**options).fit(X[:, :2], y)
    for plain in ours.to_sklearn(), ours.to_model().to_sklearn():
        refitted = clone(plain).set_params(tol=1e-8, max_iter=10_000, random_state=0).fit(X[:, :2], y)
        assert_allclose(refitted.coef_, ours.coef_, atol=1e-3)


@each_count
def test_to_model_can_be_saved(classes, tmp_path):
    frame = pd.DataFrame(X, columns=NAMES)
    estimator = LogisticRegression().fit(frame, y % classes)
    estimator.to_model().weights[:] = 0
    estimator.to_model().save(tmp_path / "model.npz")
    model = fs.load(tmp_path / "model.npz")
    assert (model.converged, model.feature_names) == (True, tuple(NAMES))
    assert_allclose(model.predict_proba(frame), estimator.predict_proba(frame))
    assert estimator.coef_.all()


@pytest.mark.parametrize("seed", [249, 161, 206])
def test_polishing_does_not_go_where_float32_cannot_follow(seed):
    random, classes = np.random.default_rng(seed), 2 + seed % 2
    rows = random.normal(size=(300, 5))
    labels = (rows @ random.normal(size=(5, classes)) + random.gumbel(size=(300, classes))).argmax(axis=1)
    rows[:, 1] += {249: 1e5, 161: 0, 206: 1e4}[seed]
    if seed == 206:
        rows[:, 2] = rows[:, 1] + 1e-2 * rows[:, 2]
    else:
        rows[3, 0] = {249: 1e12, 161: 1e20}[seed]
    rows = rows.astype(np.float32)
    penalty = {249: {"C": 1}, 161: {"C": np.inf}, 206: {"C": 1e4, "l1_ratio": 1}}[seed]

    def objective(**options):
        fit = LogisticRegression(**penalty, **options).fit(rows, labels)
        lines = np.column_stack([fit.coef_, fit.intercept_]).astype(float)
        point = (np.vstack([0 * lines, lines]) if classes == 2 else lines).T
        return judge.Objective(rows.astype(float), labels, **penalty)(point)

    assert objective(tol=1e-6) <= (1 + 1e-5) * objective()


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@each_count
def test_a_warning_names_the_caller_s_C(classes, l1_ratio):
    with pytest.warns(fs.ConvergenceWarning, match="at C=10 "):
        LogisticRegression(C=10, l1_ratio=l1_ratio, max_iter=1).fit(X, y % classes)


@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
def test_a_fit_that_fails_leaves_the_last_one_whole(kind):
    frame = pd.DataFrame(X, columns=NAMES)
    fit, spoiled = kind().fit(frame, y), frame[NAMES[::-1]].copy()
    before, spoiled.iloc[0, 0] = fit.predict(frame), np.nan
    with pytest.raises(ValueError, match="NaN"):
        fit.fit(spoiled, y + 1)
    assert_array_equal(fit.predict(frame), before)


def test_a_model_s_settings_describe_the_estimator_s_fit(tmp_path):
    fit = LogisticRegression(class_weight="balanced", tol=1e-4).fit(X, y, np.ones(len(y)))
    settings = fit.to_model().settings
    assert (settings["class_weight"], settings["sample_weight"]) == ("balanced", True)
    assert settings["solver"] == {"name": "Exact", "tol": 1e-4, "max_iter": 1000}
    LogisticRegression().partial_fit(X, y, np.unique(y)).to_model().save(tmp_path / "model.npz")
    assert fs.load(tmp_path / "model.npz").settings["solver"]["name"] == "Adam"
    averaged = LogisticRegressionCV(Cs=[0.01], refit=False).fit(X, y % 2)
    plain = averaged.to_model().to_sklearn()
    assert pytest.approx(0.01) == (plain.C if RELEASE < (1, 10) else 1 / plain.alpha)


@each_count
@pytest.mark.parametrize(
    "kind", [LogisticRegression, fs.SoftmaxRegression, LogisticRegressionCV, fs.SoftmaxRegressionCV]
)
def test_the_gap_is_that_of_the_last_fit(kind, classes, monkeypatch):
    real_fit, gaps = Trainer.fit, []

    def fit_with_a_new_gap(*arguments):
        gaps.append(1e-9 * (len(gaps) + 1))
        return dataclasses.replace(real_fit(*arguments), gap=gaps[-1])

    monkeypatch.setattr(Trainer, "fit", fit_with_a_new_gap)
    estimator = kind(n_jobs=1)
    assert not hasattr(estimator, "gap_")
    estimator = pickle.loads(pickle.dumps(estimator.fit(X, y % classes)))
    assert estimator.gap_ == estimator.to_model().gap == gaps[-1]


def test_a_model_that_is_no_proved_optimum_has_no_gap():
    assert LogisticRegression().fit(X, y).partial_fit(X, y).gap_ is None
    assert LogisticRegressionCV(Cs=2).fit(X, y).set_params(refit=False).fit(X, y).gap_ is None


def test_a_fold_without_weight_is_left_out_of_the_search():
    rows = np.arange(len(y))
    folds = [(rows[rows % 3 != fold], rows[rows % 3 == fold]) for fold in range(3)]
    fit = fs.SoftmaxRegressionCV(Cs=3, cv=folds).fit(X, y, sample_weight=rows % 3)
    assert np.isnan(fit.scores_).all(axis=(1, 2)).tolist() == [True, False, False]


def test_labels_and_weights_may_come_in_the_batches_of_X():
    torch = pytest.importorskip("torch")
    weights = np.linspace(0.5, 2, len(y))
    batches = [list(torch.tensor(each).split(70)) for each in (X, y, weights)]
    whole = LogisticRegression().fit(X, y, weights).score(X, y, weights)
    assert LogisticRegression().fit(*batches).score(*batches) == whole
    with pytest.raises(TypeError, match="sparse_coo"):
        fs.train(torch.tensor(X).to_sparse(), y)
