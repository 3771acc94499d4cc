"""Fits that resume from a checkpoint. Run as a script, this file starts a fit and dies in the middle."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import stores
from stores import ROWS, assert_as_good, assert_optimal, assert_same_bits

import fastsoftmax
import fastsoftmax as fs
from fastsoftmax.data import sources

X, y = stores.problem()
SMALL_BLOCKS = {"BLOCK_BYTES": 150 * X[0].nbytes, "BUFFER_BYTES": 400 * X[0].nbytes}
SOLVERS = {
    "Exact": fs.Exact(),
    "SGD": fs.SGD(batch_size=64, epochs=6, momentum=0.9, schedule="cosine"),
    "Adam": fs.Adam(0.01, batch_size=64, epochs=6),
}
LAST_STEP = 3

each_solver = pytest.mark.parametrize("name", SOLVERS)


class Crash(Exception):
    pass


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, size in SMALL_BLOCKS.items():
        monkeypatch.setattr(sources, name, size)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.state"


def crash(X, y, step=1, **options):
    def callback(record):
        if record.step == step:
            raise Crash

    with pytest.raises(Crash):
        fs.train(X, y, callback=callback, **options)


def resume(X, y, **options):
    """Return the model, having checked that it took up the saved history and did not start again."""
    new = []
    model = fs.train(X, y, callback=new.append, **options)
    assert 0 < len(new) < len(model.history)
    assert model.history[-len(new) :] == new
    assert [record.step for record in model.history] == list(range(1, len(model.history) + 1))
    assert (np.diff([record.seconds for record in model.history]) >= 0).all()
    return model


def assert_as_if_unbroken(model, stored, name):
    if name == "Exact":
        assert_optimal(model, X, y)
    else:
        expected = fs.train(stored, y, solver=SOLVERS[name])
        assert_same_bits(model, expected)
        assert [record.loss for record in model.history] == [record.loss for record in expected.history]


@each_solver
def test_a_killed_process_resumes(name, path, tmp_path):
    shards = stores.npy_shards(X, tmp_path)
    child = subprocess.run(
        [sys.executable, __file__, name, path, *shards],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert child.returncode == -signal.SIGKILL, child.stderr
    assert_as_if_unbroken(resume(shards, y, solver=SOLVERS[name], checkpoint=path), shards, name)


@each_solver
@pytest.mark.parametrize("kind", ["memory", "memmap", "npz shards", "dask"])
def test_a_fit_that_raised_resumes(name, kind, path, tmp_path):
    stored = X if kind == "memory" else stores.STORES[kind](X, tmp_path)
    options = {"solver": SOLVERS[name], "checkpoint": path}
    crash(stored, y, **options)
    assert_as_if_unbroken(resume(stored, y, **options), stored, name)


def test_an_l1_fit_resumes(path):
    options = {"C": 0.02, "l1_ratio": 1.0}
    crash(X, y, checkpoint=path, **options)
    assert_as_good(resume(X, y, checkpoint=path, **options), fs.train(X, y, **options), X, y, **options)


def test_threads_and_the_type_of_the_path_may_change(path):
    crash(X, y, solver=SOLVERS["SGD"], checkpoint=path, threads=1)
    assert_as_if_unbroken(resume(X, y, solver=SOLVERS["SGD"], checkpoint=str(path), threads=2), X, "SGD")


@each_solver
def test_saving_changes_nothing_and_leaves_one_file(name, path):
    solver = SOLVERS[name]
    assert_same_bits(fs.train(X, y, solver=solver, checkpoint=path), fs.train(X, y, solver=solver))
    assert list(path.parent.iterdir()) == [path]


def test_a_converged_fit_needs_one_iteration_at_most_to_confirm_it(path):
    first, new = fs.train(X, y, checkpoint=path), []
    again = fs.train(X, y, checkpoint=path, callback=new.append)
    assert len(new) <= 1
    assert again.history == first.history + new
    assert_optimal(again, X, y)


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_finished_epochs_are_not_done_again(name, path):
    first, new = fs.train(X, y, solver=SOLVERS[name], checkpoint=path), []
    again = fs.train(X, y, solver=SOLVERS[name], checkpoint=path, callback=new.append)
    assert new == []
    assert (again.history, again.converged) == (first.history, first.converged)
    assert_same_bits(again, first)


def test_a_path_keeps_a_checkpoint_for_each_C_and_resumes(path):
    Cs, firsts = [0.01, 0.1, 1.0], []

    def crash_in_the_second_fit(record):
        firsts.append(record.step == 1)
        if sum(firsts) == 2:
            raise Crash

    with pytest.raises(Crash):
        fs.train_path(X, y, Cs, checkpoint=path, callback=crash_in_the_second_fit)
    new = []
    for C, model in zip(Cs, fs.train_path(X, y, Cs, checkpoint=path, callback=new.append), strict=True):
        assert_optimal(model, X, y, C=C)
    assert [record.step for record in new].count(1) == 1
    assert sorted(file.name for file in path.parent.iterdir()) == [f"{path.name}.{i}" for i in range(3)]


CHANGES = {
    "values": {"X": 2 * X},
    "order of rows": {"X": X[::-1].copy()},
    "rows": {"X": X[:-1], "y": y[:-1]},
    "features": {"X": X[:, 1:].copy()},
    "labels": {"y": np.roll(y, 1)},
    "names of classes": {"y": y + 1},
    "sample_weight": {"sample_weight": ref.sample_weights(ROWS)},
    "class_weight": {"class_weight": {0: 2.0}},
    "C": {"C": 2.0},
    "l1_ratio": {"l1_ratio": 0.5},
    "fit_bias": {"fit_bias": False},
    "label_smoothing": {"label_smoothing": 0.1},
    "solver": {"solver": fs.Exact()},
    "learning_rate": {"solver": fs.SGD(0.2)},
    "seed": {"solver": fs.SGD(seed=1)},
}


@pytest.mark.parametrize("change", CHANGES)
def test_other_data_or_settings_are_refused(change, path):
    arguments = {"X": X, "y": y, "solver": fs.SGD(), "checkpoint": path}
    crash(**arguments)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=r"(?i)checkpoint"):
        fs.train(**arguments | CHANGES[change])
    assert path.read_bytes() == saved


def test_a_shard_with_other_values_is_refused(path, tmp_path):
    shards = stores.npy_shards(X, tmp_path)
    crash(shards, y, checkpoint=path)
    np.save(shards[2], 2 * np.load(shards[2]))
    with pytest.raises(ValueError, match=r"(?i)checkpoint"):
        fs.train(shards, y, checkpoint=path)


@pytest.mark.parametrize("content", ["truncated", "text", "model"])
def test_another_file_is_refused_and_kept(content, path):
    model = fs.train(X, y, checkpoint=path)
    if content == "model":
        model.save(other := path.with_name("model.npz"))
        other.replace(path)
    else:
        path.write_bytes(path.read_bytes()[:-100] if content == "truncated" else b"some notes")
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=path.name):
        fs.train(X, y, checkpoint=path)
    assert path.read_bytes() == saved


def test_a_missing_folder_is_reported_by_the_first_step(tmp_path):
    records = []
    with pytest.raises(OSError, match="absent"):
        fs.train(X, y, checkpoint=tmp_path / "absent" / "fit.state", callback=records.append)
    assert records == []


@each_solver
def test_a_checkpoint_survives_a_shard_that_is_lost_during_the_fit(name, path, tmp_path):
    shards, options = stores.npz_shards(X, tmp_path), {"solver": SOLVERS[name], "checkpoint": path}
    lost = Path(shards[2])
    content = lost.read_bytes()
    with pytest.raises((ValueError, OSError), match=lost.name):
        fs.train(shards, y, callback=lambda record: lost.unlink(missing_ok=True), **options)
    lost.write_bytes(content)
    assert_as_if_unbroken(resume(shards, y, **options), shards, name)


if __name__ == "__main__":

    def die(record):
        if record.step == LAST_STEP:
            os.kill(os.getpid(), signal.SIGKILL)

    vars(sources).update(SMALL_BLOCKS)
    fs.train(sys.argv[3:], y, solver=SOLVERS[sys.argv[1]], checkpoint=sys.argv[2], callback=die)


def test_a_checkpoint_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rows, labels = np.arange(20.0)[:, None], np.arange(20) % 3
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(RuntimeWarning, match="my.checkpoint could not be written .No space") as caught:
        model = fastsoftmax.train(rows, labels, checkpoint=tmp_path / "my.checkpoint")
    np.testing.assert_array_equal(model.weights, fastsoftmax.train(rows, labels).weights)
    assert (len(caught), list(tmp_path.iterdir())) == (1, [])
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        model.save(tmp_path / "model.npz")
