"""SoftmaxRegressionCV beside a plain loop over folds."""

import numpy as np
import problems
import pytest
import sklearn
from memory import peak_memory
from numpy.testing import assert_allclose
from reference import learnable
from scipy import sparse, special
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import f1_score, get_scorer, log_loss, make_scorer
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, cross_val_score

import fastsoftmax as fs
from fastsoftmax import SGD, SoftmaxRegression, SoftmaxRegressionCV

X, y = learnable()
CS = [1.0, 0.02, 30.0]


def margin(estimator, X, y, sample_weight=None):
    return np.average((X @ estimator.coef_.T).max(axis=1), weights=sample_weight)


@pytest.mark.parametrize(("classes", "form"), [(2, np.asarray), (3, sparse.csr_array)])
@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "neg_log_loss",
        "balanced_accuracy",
        make_scorer(f1_score, average="macro", pos_label=None),
        margin,
    ],
)
def test_scores_are_those_of_separate_fits(scoring, classes, form):
    data, labels, weights = form(X), np.array(["a", "b", "c"])[y % classes], np.linspace(0.5, 2, len(y))
    search = SoftmaxRegressionCV(Cs=CS, cv=3, scoring=scoring, tol=1e-12).fit(data, labels, weights)
    scorer, expected = get_scorer(scoring or "accuracy"), np.empty((3, 1, 3))
    for fold, (seen, held) in enumerate(StratifiedKFold(3).split(X, labels)):
        for place, C in enumerate(CS):
            model = SoftmaxRegression(C=C, tol=1e-12).fit(data[seen], labels[seen], weights[seen])
            expected[fold, 0, place] = scorer(model, data[held], labels[held], sample_weight=weights[held])
    assert_allclose(search.scores_, expected, atol=1e-4)
    assert CS[expected.sum(axis=0).argmax()] == search.C_
    best = SoftmaxRegression(C=search.C_, tol=1e-12).fit(data, labels, weights)
    assert_allclose(search.coef_, best.coef_, atol=1e-4)
    assert search.score(data, labels) == pytest.approx(scorer(best, data, labels), abs=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("penalty", [{}, {"penalty": "elasticnet", "l1_ratios": np.array([0.2, 0.8])}])
def test_the_legacy_layout_is_scikit_learns(refit, penalty):
    options = {"Cs": [0.1, 1.0], "cv": 3, "scoring": "neg_log_loss", "refit": refit, "tol": 1e-10, **penalty}
    if "use_legacy_attributes" in LogisticRegressionCV().get_params():
        options["use_legacy_attributes"] = True
    known = {name: options[name] for name in options.keys() & LogisticRegressionCV().get_params().keys()}
    theirs = LogisticRegressionCV(solver="saga", max_iter=5000, random_state=0, **known).fit(X, y == 0)
    ours = SoftmaxRegressionCV(**options | {"use_legacy_attributes": True}).fit(X, y == 0)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for name in "C_", "Cs_", "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3, strict=True)
    for name in "scores_", "coefs_paths_":
        assert_allclose(getattr(ours, name)[True], getattr(theirs, name)[True], atol=1e-3, strict=True)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "top_k_accuracy"])
def test_a_class_may_be_missing_from_either_side_of_a_fold(scoring):
    labels = np.r_[3, y[1:]]
    search = SoftmaxRegressionCV(Cs=CS, cv=KFold(3), scoring=scoring).fit(X, labels)
    assert np.isfinite(search.scores_).all()
    assert_allclose(
        search.predict_proba(X), SoftmaxRegression(C=search.C_).fit(X, labels).predict_proba(X), atol=0.01
    )


def test_groups_are_routed_to_the_splitter():
    groups = np.arange(len(y)) % 4
    search = SoftmaxRegressionCV(Cs=CS, cv=GroupKFold(2))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search.fit(X, y, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        accuracy = search.fit(X, y, groups=groups).score(X, y)
    listed = SoftmaxRegressionCV(Cs=CS, cv=list(GroupKFold(2).split(X, y, groups))).fit(X, y)
    assert_allclose(search.scores_, listed.scores_)
    assert accuracy == listed.score(X, y)


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_no_fold_copies_X(scoring):
    big, labels, *_ = problems.generate(20_000, 300, 3)
    search = SoftmaxRegressionCV(Cs=[1.0], cv=2, scoring=scoring, solver="adam", max_iter=1)
    search.fit(big, labels)  # a smaller fit would leave some kernels to load
    with peak_memory() as peak:
        search.fit(big, labels)
    assert peak[0] < big.nbytes / 4


@pytest.mark.parametrize(
    "options",
    [{"Cs": 0}, {"Cs": [-1]}, {"l1_ratios": 0.5}, {"penalty": None}, {"cv": []}, {"scoring": "best"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SoftmaxRegressionCV(**options).fit(X, y)


@pytest.mark.parametrize("common", [1, 3])
def test_averaging_keeps_a_class_that_one_fold_lacks(common):
    rows, labels = X.copy(), y % common
    rows[0], labels[0] = 10, common
    search = SoftmaxRegressionCV(Cs=[10.0], cv=KFold(3), refit=False).fit(rows, labels)
    assert search.predict(rows[:1]) == common


@pytest.mark.skipif(sklearn.__version__.startswith("1.6"), reason="its Brier score takes no labels")
def test_the_brier_score_takes_two_named_classes():
    search = SoftmaxRegressionCV(Cs=CS, cv=2, scoring="neg_brier_score")
    assert_allclose(search.fit(X, np.array(["no", "yes"])[y % 2]).scores_, search.fit(X, y % 2).scores_)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", ["sgd", "adam", SGD(batch_size=16, momentum=0.5, schedule="cosine")])
def test_every_C_and_the_refit_get_the_same_epochs(solver, classes):
    labels, options = y % classes, {"solver": solver, "random_state": 3}
    search = SoftmaxRegressionCV(cv=3, scoring="neg_log_loss", **options).fit(X, labels)
    expected = [
        cross_val_score(SoftmaxRegression(C=C, **options), X, labels, cv=3, scoring="neg_log_loss")
        for C in np.logspace(-4, 4, 10)
    ]
    assert_allclose(search.scores_[:, 0].T, expected, rtol=1e-9)
    assert_allclose(search.coef_, SoftmaxRegression(C=search.C_, **options).fit(X, labels).coef_)


@pytest.mark.parametrize("kind", [SoftmaxRegressionCV, fs.LogisticRegressionCV])
def test_the_default_search_learns_a_rare_class(kind):
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 10))
    truth = special.expit(rows[:, 0] - 4.4)
    labels = random.random(3000) < truth
    search = kind(use_legacy_attributes=False).fit(rows, labels)
    assert log_loss(labels, search.predict_proba(rows)) < 1.02 * log_loss(labels, truth)
    assert search.score(rows, labels) == np.mean(search.predict(rows) == labels)
    assert kind(scoring=None, use_legacy_attributes=False).fit(rows, labels).C_ == 1e-4


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 9, 2: 0.5}])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "f1_macro"])
def test_class_weights_count_in_the_scores(scoring, class_weight, weighted, routing):
    given = np.linspace(0.5, 2, len(y)) if weighted else None
    totals = np.bincount(y, given)
    factors = totals.mean() / totals if class_weight == "balanced" else np.array([9, 1, 0.5])
    weights = factors[y] * (given if weighted else 1)
    options = {"Cs": CS[:2], "cv": 3, "class_weight": class_weight, "tol": 1e-12}
    with sklearn.config_context(enable_metadata_routing=routing):
        scorer = (
            get_scorer(scoring).set_score_request(sample_weight=True) if routing and weighted else scoring
        )
        search = SoftmaxRegressionCV(scoring=scorer, **options).fit(X, y, given)
    for scores, (seen, held) in zip(search.scores_[:, 0], StratifiedKFold(3).split(X, y), strict=True):
        fits = [SoftmaxRegression(C=C, tol=1e-12).fit(X[seen], y[seen], weights[seen]) for C in CS[:2]]
        expected = [get_scorer(scoring)(fit, X[held], y[held], sample_weight=weights[held]) for fit in fits]
        assert_allclose(scores, expected, atol=1e-6)


def test_a_scorer_that_takes_no_weights_gets_no_class_weights():
    def hits(y, predicted):
        return np.mean(y == predicted)

    def scores(scoring):
        return SoftmaxRegressionCV(Cs=CS, scoring=scoring, class_weight={0: 9}).fit(X, y).scores_[:, 0].T

    expected = [cross_val_score(SoftmaxRegression(C=C, class_weight={0: 9}), X, y) for C in CS]
    assert_allclose(scores(make_scorer(hits)), expected)
    assert_allclose(scores(lambda fit, X, y: hits(y, fit.predict(X))), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(scores(get_scorer("accuracy").set_score_request(sample_weight=False)), expected)
