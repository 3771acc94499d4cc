"""Pickles and checkpoints that earlier releases wrote still load, predict and resume."""

import io
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose

import fastsoftmax as fs

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("stored-v*"))
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # from another scikit-learn


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def unpickled(folder, name):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


def answer(folder, name):
    with np.load(folder / "answers.npz") as answers:
        return answers[name]


@pytest.mark.parametrize("name", ["model", "estimator", "search", "stream"])
def test_a_pickle_predicts_as_it_did(folder, name):
    X = stored.X_SMALL if name == "stream" else stored.X
    assert_allclose(unpickled(folder, name).predict_proba(X), answer(folder, name), atol=1e-11)


def test_a_pickled_model_is_whole(folder):
    model = unpickled(folder, "model")
    assert model.converged
    assert (model.gap is None) == (folder.name < "stored-v3")
    assert model.classes.tolist() == ["ash", "elm", "oak"]
    assert model.settings["solver"] == {"name": "Exact", "tol": 1e-6, "max_iter": 1000}
    assert model.history[-1].loss == pytest.approx(model.evaluate(stored.X, stored.y).loss)


@pytest.mark.parametrize("name", ["estimator", "search"])
def test_a_pickled_estimator_fits_again(folder, name):
    refitted = unpickled(folder, name).fit(stored.X, stored.y)
    assert_allclose(refitted.predict_proba(stored.X), answer(folder, name), atol=2e-3)


@pytest.mark.parametrize("name", ["estimator", "search", "stream"])
def test_a_pickled_estimator_has_the_arguments_and_the_gap_that_it_was_stored_without(folder, name):
    estimator = unpickled(folder, name)
    assert estimator.get_params().keys() == type(estimator)().get_params().keys()
    assert estimator.gap_ == estimator.to_model().gap
    assert (estimator.gap_ is None) == (name == "stream" or folder.name < "stored-v3")


def test_pickled_solvers_equal_new_ones(folder):
    assert unpickled(folder, "solvers") == stored.SOLVERS


def test_a_pickled_stream_goes_on_with_its_momentum(folder):
    estimator = unpickled(folder, "stream").partial_fit(stored.X_SMALL, stored.y)
    assert_allclose(estimator.coef_, answer(folder, "stream-continued"), atol=1e-10)


@pytest.mark.parametrize("name", stored.CHECKPOINTED)
def test_a_checkpoint_resumes(folder, name, tmp_path):
    call, steps = stored.CHECKPOINTED[name], []
    copy = shutil.copy(folder / f"{name}.checkpoint", tmp_path)
    model = fs.train(**call, checkpoint=copy, callback=steps.append)
    assert steps[0].step == 3
    assert name == "adam" or steps[0].objective < model.history[1].objective
    finished = answer(folder, f"{name}-finished")
    assert_allclose(model.predict_proba(call["X"]), finished, atol=1e-10 if name == "adam" else 2e-3)


def test_pickled_kernels_are_found_under_their_first_modules():
    for module, kernel in [("scores", fs.softmax), ("gradients", fs.sgd_update)]:
        assert pickle.loads(f"cfastsoftmax.kernels.{module}\n{kernel.__name__}\n.".encode()) is kernel


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_pickled_encoder_and_summary_are_whole(folder):
    with np.load(folder / "table-answers.npz") as answers:
        assert_allclose(unpickled(folder, "table").predict_proba(stored.TABLE), answers["table"], atol=1e-6)
        assert_allclose(unpickled(folder, "summary").standard_errors, answers["summary"])


@pytest.mark.parametrize("path", ["stored-v1/stream", "stored-v2/summary"])
def test_a_pickle_loads_before_the_package_is_imported(path):
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    printed = subprocess.check_output([sys.executable, "-c", code, FOLDERS[0].parent / f"{path}.pickle"])
    assert printed.strip() in (b"SoftmaxRegression", b"Summary")


@pytest.mark.parametrize("name", ["model", "estimator", "search", "stream", "solvers", "table"])
def test_a_new_pickle_has_only_public_names(name):
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps(unpickled(FOLDERS[1], name)))).load()
    assert {module for module in modules if not module.startswith("numpy")} == {"fastsoftmax"}
