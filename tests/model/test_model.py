"""Prediction and evaluation with a trained Model."""

import pickle

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, learnable

import fastsoftmax as fs

pytestmark = pytest.mark.usefixtures("each_route")
each_float = pytest.mark.parametrize("dtype", ref.FLOATS)
main_matrices = pytest.mark.parametrize("matrix", ref.MAIN_MATRICES)
each_method = pytest.mark.parametrize(
    "method", ["decision_function", "predict", "predict_proba", "predict_log_proba", "evaluate"]
)
NAMES = np.array(["ant", "bee", "cicada"])


def fit(X, y, **options):
    return fs.train(X, y, solver=fs.SGD(0.5, batch_size=32, epochs=2), **options)


@pytest.fixture(scope="module")
def model():
    X, y = learnable()
    return fit(X, NAMES[y])


def call(model, method, X):
    labels = [np.resize(NAMES, X.shape[0])] if method == "evaluate" else []
    return getattr(model, method)(X, *labels)


def check(model, X, y, dtype):
    z = ref.dense(X) @ model.weights + model.bias
    scores = model.decision_function(X)
    for result, expected in [
        (scores, z),
        (model.predict_proba(X), ref.softmax(z)),
        (model.predict_log_proba(X), ref.log_softmax(z)),
    ]:
        assert result.dtype == dtype
        assert_close(result, expected, dtype, (*X.shape, len(model.classes)))
    assert_array_equal(model.predict(X), model.classes[scores.argmax(axis=1)])
    evaluation = model.evaluate(X, model.classes[y])
    assert_close(evaluation.loss, ref.cross_entropy(z, y)[0], dtype)
    assert evaluation.error == pytest.approx(np.mean(scores.argmax(axis=1) != y))


@each_float
@pytest.mark.parametrize("matrix", ref.MATRICES)
def test_predictions_follow_the_weights_on_any_kind_of_matrix(dtype, matrix):
    X, y = learnable(dtype=dtype)
    check(fit(X, NAMES[y]), ref.MATRICES[matrix](X), y, dtype)


@each_float
@main_matrices
def test_predictions_follow_the_weights_at_every_tail(dtype, matrix):
    for shape in [*((71, 37 - k, k) for k in range(2, 36)), (5003, 33, 10), (301, 1031, 67)]:
        X, y = learnable(*shape, dtype)
        model = fit(X, y)
        for rows in (1, 17, len(X)):
            check(model, ref.MATRICES[matrix](X[:rows]), y[:rows], dtype)


@each_float
@pytest.mark.parametrize("given_type", ref.COMPUTED_IN)
def test_x_need_not_have_the_type_the_model_was_trained_on(dtype, given_type):
    X, y = learnable(dtype=dtype)
    model, X = fit(X, y), np.abs(2 * X).astype(given_type)
    assert_close(model.decision_function(X), ref.dense(X) @ model.weights + model.bias, np.float32)


def test_two_classes_have_two_columns_and_no_bias_is_zeros():
    X, y = learnable(classes=2)
    model = fit(X, y, fit_bias=False)
    assert model.weights.shape == (7, 2)
    assert model.decision_function(X).shape == (103, 2)
    assert_array_equal(model.bias, np.zeros(2), strict=True)
    assert model.feature_names is None


def test_log_probabilities_stay_finite_where_probabilities_underflow(model):
    X = 1e4 * learnable()[0]
    assert (model.predict_proba(X) == 0).any()
    assert_close(model.predict_log_proba(X), ref.log_softmax(X @ model.weights + model.bias), float)


def test_tied_scores_predict_the_first_class():
    X, y = learnable()
    model = fit(X, NAMES[y], fit_bias=False)
    assert_array_equal(model.predict(np.zeros((2, 7))), ["ant", "ant"])
    assert model.evaluate(np.zeros((4, 7)), ["ant", "bee", "bee", "cicada"]).error == 0.75


@each_float
@pytest.mark.parametrize("matrix", ref.MAIN_MATRICES)
@pytest.mark.parametrize("order", "CF")
def test_classes_with_equal_weights_tie(dtype, matrix, order):
    for classes in (3, 7, 37, 71):
        weights = np.asarray(np.repeat(ref.normal((100, 1), dtype), classes, axis=1), order=order)
        model = fs.Model(weights, np.zeros(classes, dtype), np.arange(classes))
        assert not model.predict(ref.MATRICES[matrix](ref.normal((23, 100), dtype, seed=1))).any()


@main_matrices
def test_no_rows_give_no_predictions(model, matrix):
    X = ref.MATRICES[matrix](np.empty((0, 7)))
    assert model.predict(X).shape == (0,)
    assert model.decision_function(X).shape == model.predict_proba(X).shape == (0, 3)


@pytest.mark.parametrize("kind", ["one-hot", "soft"])
def test_evaluate_takes_target_distributions(model, kind):
    X, targets = learnable()[0], ref.targets(kind, 103, 3)
    z, evaluation = X @ model.weights + model.bias, model.evaluate(X, targets)
    assert_allclose(evaluation.loss, ref.cross_entropy(z, targets)[0])
    assert_allclose(evaluation.error, np.mean(z.argmax(axis=1) != targets.argmax(axis=1)))


def test_evaluate_uses_the_models_classes_in_their_order():
    X, y = learnable()
    model = fit(X, NAMES[::-1][y], classes=NAMES[::-1])
    check(model, X[y == 2], y[y == 2], np.float64)


def test_a_model_survives_pickling(model):
    X, restored = learnable()[0], pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    assert_array_equal(restored.classes, NAMES)
    assert restored.history == model.history


@pytest.mark.parametrize(
    ("y", "message"), [(["ant", "wasp"], "wasp"), (["ant", "be"], r"\bbe\b"), (["ant"], r"\by\b")]
)
def test_evaluate_refuses_unknown_or_missing_labels(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.evaluate(np.ones((2, 7)), y)


@each_method
@main_matrices
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_feature_is_reported_by_row_and_column(model, method, matrix, value):
    X = learnable()[0]
    X[71, 6] = value
    with pytest.raises(ValueError, match=r"row 71\b.*column 6\b"):
        call(model, method, ref.MATRICES[matrix](X))


@each_method
@pytest.mark.parametrize("shape", [(4, 6), (4, 8), (4, 7, 1)], ids=str)
def test_x_of_the_wrong_shape_is_refused(model, method, shape):
    with pytest.raises(ValueError, match=r"\bX\b"):
        call(model, method, np.ones(shape))


@each_method
@pytest.mark.parametrize("damage", ref.CSR_DAMAGE, ids=str)
def test_broken_sparse_indices_are_refused(model, method, damage):
    with pytest.raises(ValueError, match=r"\bX\b"):
        call(model, method, ref.broken_csr(learnable()[0], *damage))
