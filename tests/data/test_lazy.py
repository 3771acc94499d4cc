"""Rows that are taken from a lazy Dask frame keep their labels, or are refused."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

random = np.random.default_rng(0)
FEATURES = [f"x{number}" for number in range(8)]
TABLE = pd.DataFrame(random.standard_normal((800, 8)), columns=FEATURES).assign(
    y=lambda table: 1.0 * (table["x0"] > 0), key=random.integers(20, size=800), id=random.permutation(800)
)
KEYS = pd.DataFrame({"key": range(20)})
REORDERINGS = {
    "drop_duplicates": lambda frame: frame.drop_duplicates("id"),
    "sort": lambda frame: frame.sort_values("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(TABLE[["id"]], npartitions=3), on="id"),
    "broadcast merge": lambda frame: frame.merge(dd.from_pandas(KEYS, npartitions=2), broadcast=True),
    "merge and more steps": lambda frame: dd.from_pandas(KEYS, npartitions=1).merge(frame).dropna().fillna(0),
    "groupby": lambda frame: frame.groupby("id").mean(),
}
HARMLESS = {
    "nothing": lambda frame: frame,
    "filter": lambda frame: frame[frame["key"] > 2].dropna(),
    "sample": lambda frame: frame.sample(frac=0.9, random_state=0),
    "repartition": lambda frame: dd.concat([frame, frame]).repartition(npartitions=3),
    "scale": lambda frame: frame.assign(x1=(frame["x1"] - frame["x1"].mean()) / frame["x1"].std()),
}
each_reordering = pytest.mark.parametrize("reorder", REORDERINGS.values(), ids=REORDERINGS)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """Dask joins Parquet files into fewer partitions the fewer columns it reads."""
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(TABLE, npartitions=6).to_parquet(folder)
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def model():
    return fs.train(TABLE[FEATURES], TABLE["y"], C=100)


def assert_rows_keep_their_labels(frame):
    table = frame.compute()
    expected = fs.train(table[FEATURES], table["y"])
    for X in (frame[FEATURES], frame[FEATURES].to_dask_array()):
        assert_allclose(fs.train(X, frame["y"]).weights, expected.weights, atol=0.02)
        assert_array_equal(np.asarray(expected.predict(X)), expected.predict(table[FEATURES]))


@each_reordering
def test_whatever_comes_from_a_reordered_frame_is_refused(frame, model, reorder):
    frame, X, y = reorder(frame), TABLE[FEATURES], TABLE["y"]
    calls = [
        ("X", lambda: fs.train(frame[FEATURES], y)),
        ("X", lambda: fs.train(2 * frame[FEATURES].to_dask_array(), y)),
        ("X", lambda: model.predict(frame[FEATURES])),
        ("X", lambda: model.predict_proba(frame[FEATURES].values)),
        ("y", lambda: fs.train(X, frame["y"])),
        ("y", lambda: model.evaluate(X, frame["y"].to_dask_array())),
        ("y", lambda: fs.LogisticRegression().fit(X, frame["y"])),
        ("sample_weight", lambda: fs.train(X, y, sample_weight=frame["x1"].abs())),
        ("offset", lambda: model.predict(X, offset=frame["x1"])),
    ]
    for name, call in calls:
        with pytest.raises(ValueError, match=rf"^{name} comes from a lazy Dask frame.*frame\.persist\(\)"):
            call()


@pytest.mark.parametrize("method", ["tasks", "disk", "p2p"])
@pytest.mark.parametrize("name", ["shuffle", "merge"])
def test_every_method_of_shuffling_is_seen(frame, model, method, name):
    with dask.config.set({"dataframe.shuffle.method": method}), pytest.raises(ValueError, match="lazy Dask"):
        model.predict(REORDERINGS[name](frame)[FEATURES].to_dask_array())


@each_reordering
def test_the_advice_to_persist_works(frame, reorder):
    assert_rows_keep_their_labels(reorder(frame).persist())


def test_the_advice_to_write_the_frame_works(frame, tmp_path):
    frame.drop_duplicates("id").to_parquet(tmp_path)
    assert_rows_keep_their_labels(dd.read_parquet(tmp_path))


@pytest.mark.parametrize("step", HARMLESS.values(), ids=HARMLESS)
def test_steps_that_keep_one_order_stay_lazy(frame, step):
    assert_rows_keep_their_labels(step(frame))


def test_an_array_may_be_permuted_by_an_index(model):
    order = random.permutation(800)
    X, y = (da.from_array(TABLE[each].to_numpy(), chunks=300)[order] for each in (FEATURES, "y"))
    assert model.evaluate(X, y) == pytest.approx(model.evaluate(TABLE[FEATURES], TABLE["y"]))


def test_a_frame_that_is_different_each_time_is_refused_until_it_is_persisted(frame):
    frame = frame.map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(ValueError, match=r"X comes back different.*persist"):
        fs.train(frame[FEATURES], TABLE["y"])
    assert_rows_keep_their_labels(frame.persist())
