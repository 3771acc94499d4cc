"""SoftmaxRegression beside LogisticRegression."""

import math
import pickle
import subprocess
import sys
import warnings

import numpy as np
import problems
import pytest
import sklearn
from memory import peak_memory
from numpy.testing import assert_allclose, assert_array_equal
from reference import learnable
from scipy import sparse, special
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsoftmax as fs
from fastsoftmax import SoftmaxRegression

X, y = learnable()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*l1_ratio:UserWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"C": 0.3},
        {"penalty": None},
        {"penalty": "l1", "C": 0.2},
        {"penalty": "elasticnet", "l1_ratio": 0.4, "C": 0.2},
        {"fit_intercept": False, "class_weight": {0: 3.0}},
    ],
    ids=str,
)
def test_the_model_is_scikit_learns(classes, options):
    if not options.keys() <= LogisticRegression().get_params().keys():
        pytest.skip("scikit-learn 1.10 has no penalty argument")
    labels, weights = np.random.default_rng(0).integers(classes, size=len(y)), np.linspace(0.5, 2, len(y))
    labels[::2] = y[::2] % classes
    solver = "saga" if options.get("penalty") else "newton-cg"
    theirs = LogisticRegression(solver=solver, tol=1e-12, max_iter=20_000, random_state=0, **options)
    ours = SoftmaxRegression(**theirs.get_params())
    for each in ours, theirs:
        each.fit(X, labels, sample_weight=weights)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert ours.n_iter_.shape == (1,)
    for name in "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4, strict=True)
    for name in "decision_function", "predict_proba", "predict_log_proba", "predict":
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"dual": True},
        {"multi_class": "ovr"},
        {"intercept_scaling": 5},
        {"solver": "newton"},
        {"C": -1},
        {"penalty": "l3"},
        {"l1_ratio": 2},
        {"max_iter": 0},
        {"tol": 1e-3, "solver": "sgd"},
        {"l1_ratio": None, "penalty": "elasticnet"},
        {"fit_intercept": "no"},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SoftmaxRegression(**options).fit(X, y)


def test_a_named_penalty_says_what_it_overrules():
    with pytest.warns(UserWarning, match="overrules l1_ratio"):
        model = SoftmaxRegression("l2", l1_ratio=0.5).fit(X, y)
    assert_array_equal(model.coef_, SoftmaxRegression().fit(X, y).coef_)


@pytest.mark.parametrize("category", [ConvergenceWarning, fs.ConvergenceWarning])
def test_either_librarys_filter_matches_the_warning(category):
    with pytest.warns(category, match="max_iter=1 "):
        SoftmaxRegression(max_iter=1).fit(X, y)
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", category)
        assert SoftmaxRegression(max_iter=1).fit(X, y).n_iter_ == [1]


@pytest.mark.parametrize("classes", [2, 3])
def test_predictions_follow_edited_coefficients(classes):
    model = SoftmaxRegression().fit(X, y % classes)
    model.predict(X)
    model.coef_[0, :3] = 5
    model.intercept_ = model.intercept_ + 1
    expected = (X @ model.coef_.T + model.intercept_).squeeze()
    assert_allclose(model.decision_function(X), expected)
    assert_allclose(model.sparsify().decision_function(X), expected)


def test_coefficients_can_be_set_without_a_fit():
    model = SoftmaxRegression()
    model.coef_, model.intercept_, model.classes_ = np.ones((1, 7)), 0.5, np.array(["no", "yes"])
    assert_allclose(model.predict_proba(X)[:, 1], special.expit(X.sum(axis=1) + 0.5))


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.float32])
def test_X_is_neither_copied_nor_widened(dtype):
    big, labels, *_ = problems.generate(20_000, 300, 3)
    big, model = np.asfortranarray(abs(big).astype(dtype)), SoftmaxRegression(solver="adam", max_iter=1)
    model.fit(big, labels).predict(big)
    with peak_memory() as peak:
        model.fit(big, labels).predict(big)
    assert peak[0] < big.nbytes / 2
    assert model.coef_.dtype == np.float32


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_and_string_labels(library):
    frames, names = pytest.importorskip(library), list("abcdefg")
    frame, labels = frames.DataFrame(dict(zip(names, X.T, strict=True))), np.array(["x", "y", "z"])
    model = pickle.loads(pickle.dumps(SoftmaxRegression().fit(frame, frames.Series(labels[y]))))
    assert_array_equal(model.predict(frame), labels[SoftmaxRegression().fit(X, y).predict(X)])
    if not hasattr(LogisticRegression().fit(frame, y), "feature_names_in_"):
        pytest.skip(f"this scikit-learn cannot read the column names of this {library}")
    assert model.feature_names_in_.tolist() == names
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[names[::-1]])


def test_a_warm_start_has_less_to_do():
    model = SoftmaxRegression(warm_start=True)
    assert model.fit(X, y).n_iter_ > model.fit(X, y).n_iter_
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X, y % 2)
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X[:, 1:], y)
    assert model.n_features_in_ == X.shape[1]


def test_random_state_and_max_iter_steer_sgd():
    fits = [SoftmaxRegression(solver=fs.SGD(batch_size=8), max_iter=3, random_state=s) for s in (0, 0, 1)]
    first, same, other = (each.fit(X, y).coef_ for each in fits)
    assert_array_equal(first, same)
    assert (first != other).any()
    assert fits[0].n_iter_ == [3]


def test_it_works_inside_meta_estimators():
    pipeline = make_pipeline(StandardScaler(), SoftmaxRegression())
    search = GridSearchCV(pipeline, {"softmaxregression__C": [1e-5, 1.0]}, n_jobs=2, error_score="raise")
    assert search.fit(X, y).best_params_ == {"softmaxregression__C": 1.0}
    calibrated = CalibratedClassifierCV(SoftmaxRegression()).fit(X, y)
    assert calibrated.score(X, y) == CalibratedClassifierCV(LogisticRegression()).fit(X, y).score(X, y)


def test_sample_weights_are_routed():
    weights = np.linspace(0, 2, len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(SoftmaxRegression().set_fit_request(sample_weight=True))
        routed = clone(pipeline).fit(X, y, sample_weight=weights)[-1]
    assert_array_equal(routed.coef_, SoftmaxRegression().fit(X, y, weights).coef_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "solver",
    [fs.SGD(momentum=0.9, batch_size=10, shuffle=False), fs.Adam(0.05, batch_size=10, shuffle=False)],
)
def test_partial_fits_add_up_to_an_epoch(solver, classes, form):
    labels, model = y % classes, SoftmaxRegression(solver=solver, C=math.inf, max_iter=1)
    whole = clone(model).fit(form(X), labels)
    for rows in np.split(np.arange(len(y)), [10, 50]):
        model = pickle.loads(pickle.dumps(model.partial_fit(form(X[rows]), labels[rows], range(classes))))
    assert_allclose(model.coef_, whole.coef_, atol=1e-10)


def test_partial_fit_has_the_penalty_of_all_the_rows_so_far():
    model = SoftmaxRegression(C=0.001, solver=fs.SGD(0.02, batch_size=None))
    for _ in range(200):
        model.partial_fit(X, y, classes=[0, 1, 2])
    optimum = SoftmaxRegression(C=0.001).fit(X, y, sample_weight=np.full(len(y), 200)).coef_
    assert np.linalg.norm(model.coef_) > 0.5 * np.linalg.norm(optimum)
    weights, bias = model.coef_.T.copy(), model.intercept_.copy()
    gradient = fs.loss_and_gradient(X[:9], y[:9], weights, bias)[1] + weights / (0.001 * (200 * len(y) + 9))
    assert_allclose(model.partial_fit(X[:9], y[:9]).coef_.T, weights - 0.02 * gradient)


def test_partial_fit_learns_with_the_default_solver_from_batches_that_lack_classes():
    model = SoftmaxRegression()
    for row in np.tile(np.arange(len(y)), 2):
        model.partial_fit(X[row : row + 1], y[row : row + 1], classes=[2, 1, 0])
    assert model.score(X, y) > SoftmaxRegression().fit(X, y).score(X, y) - 0.1


def test_partial_fit_refuses_what_a_stream_cannot_give():
    for options, classes, message in [
        ({}, None, "first call"),
        ({}, [0, 1], "label 2"),
        ({"class_weight": "balanced"}, [0, 1, 2], "balanced"),
        ({"solver": fs.SGD(schedule="cosine")}, [0, 1, 2], "schedule"),
    ]:
        with pytest.raises(ValueError, match=message):
            SoftmaxRegression(**options).partial_fit(X, y, classes)


def test_the_package_imports_without_scikit_learn():
    code = "import sys; sys.modules['sklearn'] = None; from fastsoftmax import *; print(train.__name__)\n"
    code += "from fastsoftmax import SoftmaxRegression"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "train\n"
    assert 'pip install ".[sklearn]"' in result.stderr
