import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from reference import normal
from scipy import special

import fastsoftmax as fs


def outputs(X):
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    return session.run(["label", "probabilities"], {"X": X})


@pytest.mark.parametrize(("dtype", "flags"), [("f4", []), ("f8", []), ("f8", ["--dtype", "float32"])])
@pytest.mark.parametrize(
    "classes",
    [
        [3, -1],
        [False, True],
        [0.5, 2.0, 7.0],
        ["007", "é", "=x"],
        np.array([4, 9], object),
        np.uint8([1, 2, 3]),
    ],
    ids=str,
)
def test_onnx_runtime_gives_the_models_answers(run, classes, dtype, flags):
    weights, bias, X = normal((5, len(classes)), dtype), np.arange(len(classes), dtype=dtype), normal((40, 5))
    fs.Model(weights, bias, np.array(classes)).save("model.npz")
    assert run("export", "model.npz", "-o", "model.onnx", *flags).exit_code == 0
    labels, probabilities = outputs(X.astype("f4" if flags else dtype))
    assert labels.tolist() == np.array(classes)[(X @ weights + bias).argmax(axis=1)].tolist()
    assert_allclose(probabilities, special.softmax(X @ weights + bias, axis=1), atol=1e-6)


def test_the_graph_names_its_columns(run, model):
    run("export", "model.npz", "-o", "model.onnx")
    notes = {each.key: json.loads(each.value) for each in onnx.load("model.onnx").metadata_props}
    assert notes == {"classes": ["007", "7", "N.A."], "feature_names": ["a", "b", "c"]}


def test_it_does_not_write_over_the_model(run, model):
    before = Path("model.npz").read_bytes()
    assert "is an input" in run("export", "model.npz", "-o", "model.npz").stderr
    assert Path("model.npz").read_bytes() == before
