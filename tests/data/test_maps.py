"""Memory maps whose files have shrunk, and more files than a process may hold open."""

import mmap
import os
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.data import sources

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot shrink on Windows")
X = np.random.default_rng(0).standard_normal((2000, 4))
y = X.argmax(axis=1)


def raw_map(path):
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offset=128).reshape(
            X.shape
        )


FORMS = {
    "map": lambda path: np.load(path, mmap_mode="r"),
    "array": lambda path: np.asarray(np.load(path, mmap_mode="r")),
    "view": lambda path: np.load(path, mmap_mode="r")[::-1].T.T,
    "strided": lambda path: np.lib.stride_tricks.as_strided(np.load(path, mmap_mode="r")),
    "frame": lambda path: pd.DataFrame(np.load(path, mmap_mode="r"), copy=False),
    "shards": lambda path: np.split(np.load(path, mmap_mode="r"), 2),
    "buffer": raw_map,
    "sparse": lambda path: sparse.csr_array(
        (np.load(path, mmap_mode="r").ravel(), np.arange(X.size) % 4, np.arange(0, X.size + 1, 4))
    ),
}


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "X.npy", X)
    return tmp_path / "X.npy"


def cut(path):
    """By one number. That reads as 0, so a missing check fails a test where SIGBUS would end them all."""
    os.truncate(path, path.stat().st_size - 8)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_map_of_a_file_that_has_shrunk_is_refused(path, form, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(sources, "BLOCK_BYTES", X.nbytes // 4)
    rows = form(path)
    model = fs.train(rows, y)
    cut(path)
    for call in (fs.train, model.evaluate, lambda rows, _: model.predict(rows)):
        with pytest.raises(ValueError, match=r"maps 64,128 bytes.*now has 64,120"):
            call(rows, y)


def test_a_file_that_shrinks_between_passes_is_refused(path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", X.nbytes // 4)
    with pytest.raises(ValueError, match="has shrunk"):
        fs.train(FORMS["map"](path), y, solver=fs.SGD(), callback=lambda _: cut(path))


def test_every_other_argument_is_checked_too(path):
    rows = np.asarray(np.load(path, mmap_mode="r+"))
    cut(path)
    calls = [
        ("y", lambda: fs.train(X, rows[:, 0])),
        ("sample_weight", lambda: fs.train(X, y, sample_weight=rows[:, 0])),
        ("offset", lambda: fs.train(X, y, offset=rows)),
        ("X", lambda: fs.LogisticRegression().fit(rows, y)),
        ("X", lambda: fs.loss_and_gradient(rows, y, np.eye(4))),
        ("z", lambda: fs.softmax(rows)),
        ("z", lambda: fs.cross_entropy(rows, y)),
        ("out", lambda: fs.softmax(X, out=rows)),
    ]
    for name, call in calls:
        with pytest.raises(ValueError, match=rf"^{name} maps"):
            call()


def test_a_map_of_a_file_s_end_or_of_no_file_is_taken(path):
    end = np.memmap(path, X.dtype, "r", 128 + X[:1500].nbytes, (500, 4))
    anonymous = np.ndarray((500, 4), buffer=mmap.mmap(-1, end.nbytes))
    anonymous[:] = end
    for each in (end, anonymous):
        assert_array_equal(fs.softmax(each), fs.softmax(X[1500:]))
    cut(path)
    with pytest.raises(ValueError, match="has shrunk"):
        fs.softmax(end)


def test_many_shards_fit_within_a_low_limit_on_open_files(tmp_path):
    import resource

    shards = [tmp_path / f"{number}.npy" for number in range(400)]
    for shard, rows in zip(shards, np.split(X, 400), strict=True):
        np.save(shard, rows)
    solver = fs.SGD(epochs=1, shuffle=False)
    expected, limits = fs.train(X, y, solver=solver), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        model = fs.train(shards, y, solver=solver, validation=(shards, y))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_allclose(model.weights, expected.weights, atol=1e-12)
