"""Labels of NumPy's StringDType, and numbers that are no labels."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.dtypes import StringDType
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

random = np.random.default_rng(0)
X = random.standard_normal((600, 3))
CODES = (X + random.gumbel(size=X.shape)).argmax(axis=1)
# In sorted order. NumPy keeps a string of over 15 bytes outside the array.
NAMES = ["a label of well over fifteen bytes", "another one that is just as long", "short"]
LABELS = np.array([NAMES[code] for code in CODES], StringDType())


def test_string_dtype_labels_give_the_model_of_their_codes(tmp_path):
    model, expected = fs.train(X, LABELS), fs.train(X, CODES)
    assert_array_equal(model.classes, np.array(NAMES, StringDType()), strict=True)
    assert_array_equal(model.weights, expected.weights)
    assert model.evaluate(X, LABELS) == expected.evaluate(X, CODES)
    model.save(tmp_path / "model.npz")
    for each in (model, fs.load(tmp_path / "model.npz"), model.to_sklearn()):
        assert each.predict(X).tolist() == [NAMES[code] for code in expected.predict(X)]
    assert model.to_sklearn().score(X, LABELS.tolist()) == np.mean(expected.predict(X) == CODES)


def test_string_dtype_labels_work_with_every_option_that_names_a_class():
    order, weights = [2, 0, 1], np.arange(600) % 3
    classes = np.array([NAMES[code] for code in order], StringDType())
    options = {"sample_weight": weights, "C": np.inf}
    model = fs.train(X, LABELS, classes=classes, class_weight={NAMES[1]: 3}, **options)
    assert_array_equal(
        model.weights, fs.train(X, CODES, classes=order, class_weight={1: 3}, **options).weights
    )
    found = fs.train(X, LABELS, C=np.inf).summary(X, LABELS, reference=NAMES[1])
    assert_allclose(found.z, fs.train(X, CODES, C=np.inf).summary(X, CODES, reference=1).z)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_string_is_refused_unless_its_row_has_no_weight(missing):
    y = np.array([*LABELS.tolist()[:-1], missing], StringDType(na_object=missing))
    with pytest.raises(ValueError, match="in row 599"):
        fs.train(X, y)
    assert fs.train(X, y, sample_weight=np.arange(600) < 599).classes.tolist() == NAMES


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_the_estimators_take_string_dtype_labels(name):
    estimator, expected = (getattr(fs, name)().fit(X, y) for y in (LABELS, CODES))
    assert estimator.classes_.tolist() == NAMES
    assert_array_equal(estimator.coef_, expected.coef_)
    assert estimator.score(X, LABELS) == expected.score(X, CODES)


def test_partial_fit_takes_string_dtype_classes():
    estimator, expected = (fs.LogisticRegression(random_state=0) for _ in range(2))
    for _ in range(2):
        estimator.partial_fit(X, LABELS, classes=np.array(NAMES, StringDType()))
        expected.partial_fit(X, CODES, classes=[0, 1, 2])
    assert_array_equal(estimator.coef_, expected.coef_)
    assert estimator.score(X, LABELS) == expected.score(X, CODES)


MEASURED = {
    "measurements": X[:, 0],
    "rounded": X[:, 0].round(1).astype(np.float32),
    "proportions of four trials": random.binomial(4, 0.5, 600) / 4,
    "a column": X[:, :1],
    "a list": X[:, 0].tolist(),
    "objects": X[:, 0].astype(object),
    "decimals": [Decimal(f"{each:.1f}") for each in X[:, 0]],
    "a nullable series": pd.Series(X[:, 0], dtype="Float64"),
    "a few rows": X[:8, 0],
}


@pytest.mark.parametrize("y", MEASURED.values(), ids=MEASURED)
def test_measurements_are_refused(y):
    with pytest.raises(ValueError, match=r"measurements or proportions.*soft targets"):
        fs.train(X[: len(y)], y)


def test_proportions_work_as_the_soft_targets_that_are_advised():
    y = 1 / (1 + np.exp(-X @ [1, -2, 0.5]))
    assert_allclose(fs.train(X, np.column_stack([1 - y, y]), C=1e6).predict_proba(X)[:, 1], y, atol=1e-3)


@pytest.mark.parametrize(
    "classes", [np.arange(40.0), np.arange(11) / 2, np.array([0.1, 0.9]), np.array([-1.5, 0.5, 2.5])]
)
def test_whole_numbers_and_a_few_fractions_are_classes(classes):
    assert_array_equal(fs.train(X, np.resize(classes, 600)).classes, classes)


def test_any_numbers_are_classes_once_they_are_named():
    y = np.array([0.1, 0.2, 0.3])[CODES]
    model = fs.train(X, y, classes=np.unique(y))
    assert_array_equal(model.weights, fs.train(X, CODES).weights)
    assert model.evaluate(X, y).error == np.mean(model.predict(X) != y)
    assert_array_equal(fs.train(X, y, start=model).classes, [0.1, 0.2, 0.3])


def test_fractions_in_rows_of_no_weight_do_not_count():
    y = np.where(np.arange(600) < 300, CODES, X[:, 0])
    assert fs.train(X, y, sample_weight=np.arange(600) < 300).classes.tolist() == [0, 1, 2]
