"""Data frames of every library give what their numbers give as arrays."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.data.matrices import open_rows

random = np.random.default_rng(0)
X = random.standard_normal((300, 3))
y = (X + random.gumbel(size=X.shape)).argmax(axis=1)
TABLE = pd.DataFrame(X, columns=[*"abc"])
TURNED = TABLE[[*"cab"]]
KINDS = {
    "pandas": lambda table: table,
    "Polars": pl.from_pandas,
    "Arrow table": pa.table,
    "Arrow batch": lambda table: pa.RecordBatch.from_pandas(table, preserve_index=False),
    "Dask": lambda table: dd.from_pandas(table, npartitions=2),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@each_kind
def test_columns_are_matched_by_name(kind):
    model = fs.train(kind(TABLE), y, C=np.inf)
    assert model.feature_names == ("a", "b", "c")
    assert_allclose(model.decision_function(kind(TURNED)), X @ model.weights + model.bias, atol=1e-12)
    assert_array_equal(model.predict(kind(TURNED)), model.predict(X))
    assert model.evaluate(kind(TURNED), y) == pytest.approx(model.evaluate(X, y))
    assert_allclose(model.summary(kind(TURNED), y).z, model.summary(X, y).z)


@each_kind
def test_validation_and_a_start_are_matched_by_name(kind):
    first = fs.train(kind(TABLE), y, validation=(kind(TURNED), y))
    assert first.history[-1].validation_loss == pytest.approx(first.evaluate(X, y).loss)
    options = {"start": first, "solver": fs.SGD(epochs=1)}
    second = fs.train(kind(TURNED), y, validation=(kind(TURNED), y), **options)
    assert second.feature_names == ("a", "b", "c")
    assert_allclose(second.weights, fs.train(X, y, **options).weights, atol=1e-12)
    assert second.history[-1].validation_loss == pytest.approx(second.evaluate(X, y).loss)


@each_kind
def test_penalty_factors_follow_their_features(kind):
    expected = fs.train(X, y, penalty_factor=[1, 1000, 30])
    named = fs.train(kind(TABLE), y, penalty_factor=pd.Series({"c": 30, "a": 1, "b": 1000}))
    assert_allclose(named.weights, expected.weights, atol=1e-3)
    listed = fs.train(kind(TURNED), y, penalty_factor=[30, 1, 1000], start=fs.train(TABLE, y))
    assert_allclose(listed.weights, expected.weights, atol=5e-3)
    with pytest.raises(ValueError, match=r"penalty_factor has \['d'\] where.*\['c'\]"):
        fs.train(kind(TABLE), y, penalty_factor=pd.Series({"a": 1, "b": 1, "d": 1}))


@each_kind
def test_faults_name_their_column(kind):
    model = fs.train(TABLE, y)
    with pytest.raises(ValueError, match=r"X has \['d'\] where the model has the features \['a'\]"):
        model.predict(kind(TURNED.rename(columns={"a": "d"})))
    with pytest.raises(ValueError, match=r"column 'b' must hold real numbers"):
        model.predict(kind(TURNED.assign(b="text")))
    for call in (model.predict, lambda table: model.evaluate(table, y)):
        with pytest.raises(ValueError, match=r"NaN in row 0, column 0 \('a'\)"):
            call(kind(TURNED.assign(a=np.nan)))


@each_kind
def test_targets_and_offsets_are_matched_to_the_classes_by_name(kind):
    classes, offset = ["ash", "elm", "oak"], X[::-1]
    targets = np.eye(3)[y]
    named_targets, named_offset = (
        kind(pd.DataFrame(each, columns=classes)[["oak", "ash", "elm"]]) for each in (targets, offset)
    )
    model = fs.train(X, named_targets, classes=classes, offset=named_offset)
    assert_allclose(model.weights, fs.train(X, targets, offset=offset).weights, atol=1e-6)
    assert_array_equal(model.predict(X, offset=named_offset), model.predict(X, offset=offset))


@pytest.mark.parametrize(
    "labels", [["a", 0, 1], [1990, 2000, 2010], [2, 0, 1], [("a", 1), ("a", 2), ("b", 1)], [0.5, 1.5, 2.5]]
)
def test_names_need_not_be_text(labels):
    table = pd.DataFrame(X, columns=labels)
    model = fs.train(table, y)
    assert_array_equal(model.predict(table.iloc[:, [1, 2, 0]]), model.predict(X))
    with pytest.raises(ValueError, match="where the model has"):
        model.predict(table.set_axis([*labels[:2], 7], axis=1))


def test_columns_that_are_only_counted_have_no_names_but_must_stay_in_order():
    model, named = fs.train(pd.DataFrame(X, columns=[1, 2, 3]), y), fs.train(TABLE, y)
    assert model.feature_names is None
    for each in (model, named):
        assert_array_equal(each.predict(pd.DataFrame(X)), each.predict(X))
        with pytest.raises(ValueError, match="out of order"):
            each.predict(pd.DataFrame(X)[[2, 0, 1]])


def test_a_repeated_name_is_taken_only_in_the_same_order():
    table = pd.DataFrame(X, columns=[*"aab"])
    model = fs.train(table, y)
    assert_array_equal(model.predict(table), model.predict(X))
    with pytest.raises(ValueError, match="'a' more than once"):
        model.predict(table.iloc[:, [2, 0, 1]])


@pytest.mark.filterwarnings("error")
def test_a_lazy_polars_frame_is_refused_until_it_is_collected():
    model, lazy = fs.train(TABLE, y), pl.from_pandas(TURNED).lazy()
    for call in (model.predict, lambda table: fs.train(table, y)):
        with pytest.raises(TypeError, match=r"frame\.collect\(\)"):
            call(lazy)
    assert_array_equal(model.predict(lazy.collect()), model.predict(X))


def sparse_table(dtype=np.float64):
    values = sparse.random(300, 40, density=0.05, random_state=0).toarray() * 10
    values = values.astype(dtype)
    return pd.DataFrame(values).add_prefix("x").astype(pd.SparseDtype(dtype, dtype(0)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8, np.bool_])
def test_sparse_columns_give_a_sparse_matrix_in_the_precision_of_the_dense_one(dtype):
    table = sparse_table(dtype)
    dense = table.sparse.to_dense().to_numpy()
    assert_array_equal(open_rows(table).toarray(), dense, strict=True)


def test_dense_columns_and_other_fill_values_may_stand_beside_sparse_ones():
    ones = np.where(X[:, 1] > 1, 0.0, 1.0)
    table = sparse_table().assign(
        dense=X[:, 0],
        ones=pd.arrays.SparseArray(ones, fill_value=1.0),
        full=pd.arrays.SparseArray(X[:, 2]),
        blocks=pd.arrays.SparseArray(1 - ones, fill_value=0.0, kind="block"),
        nullable=pd.array(y, "Int64"),
    )
    dense = np.column_stack([sparse_table().sparse.to_dense(), X[:, 0], ones, X[:, 2], 1 - ones, y])
    assert_array_equal(open_rows(table).toarray(), dense)
    model = fs.train(table, y)
    assert_allclose(
        model.predict_proba(table.iloc[:, ::-1]), fs.train(dense, y).predict_proba(dense), atol=5e-3
    )


def test_a_fill_value_of_nan_is_not_taken_for_zero():
    table = sparse_table().assign(gaps=pd.arrays.SparseArray(np.where(np.arange(300) == 7, np.nan, 1.0)))
    with pytest.raises(ValueError, match=r"NaN in row 7, column 40 \('gaps'\)"):
        fs.train(table, y)


def test_a_frame_that_is_mostly_dense_stays_dense():
    table = TABLE.assign(d=sparse_table()["x0"])
    assert_array_equal(open_rows(table), np.column_stack([X, table["d"]]), strict=True)


def test_a_fit_on_sparse_columns_takes_far_less_memory_than_their_dense_matrix():
    rows, levels = 40_000, 500
    table = pd.get_dummies(np.arange(rows) % levels, prefix="level", sparse=True, dtype=float)
    table["size"] = np.arange(rows) % 7
    labels, solver = np.arange(rows) % 2, fs.SGD(epochs=1)
    fs.train(table[:levels], labels[:levels], solver=solver).predict(table[:levels])
    tracemalloc.start()
    try:
        fs.train(table, labels, solver=solver).predict(table)
        assert tracemalloc.get_traced_memory()[1] < rows * levels * 8 / 10
    finally:
        tracemalloc.stop()


@each_kind
def test_the_estimators_refuse_another_order_as_scikit_learn_does(kind):
    estimator = fs.LogisticRegression().fit(kind(TABLE), y)
    assert estimator.feature_names_in_.tolist() == [*"abc"]
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(kind(TURNED))


@pytest.mark.filterwarnings("error")
def test_the_estimators_keep_sparse_columns_sparse_beside_dense_ones():
    table = sparse_table().assign(dense=X[:, 0], full=pd.arrays.SparseArray(X[:, 1]))
    dense = np.column_stack([sparse_table().sparse.to_dense(), X[:, :2]])
    found, expected = (fs.LogisticRegression().fit(each, y).predict_proba(each) for each in (table, dense))
    assert_allclose(found, expected, atol=5e-3)


def test_the_estimators_refuse_a_lazy_frame_that_is_reordered():
    lazy = dd.from_pandas(TABLE, npartitions=2).shuffle("a")
    for rows in (lazy, lazy.to_dask_array()):
        with pytest.raises(ValueError, match="lazy Dask frame"):
            fs.LogisticRegression().fit(rows, y)
