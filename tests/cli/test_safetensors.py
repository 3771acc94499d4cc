import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose
from reference import learnable
from safetensors.numpy import save, save_file

import fastsoftmax as fs
from fastsoftmax.tables import readers

X, y = learnable()
X = X.astype(bfloat16)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32])
def test_a_file_or_its_shards_train_as_the_array_does(run, report, dtype):
    Path("parts").mkdir()
    save_file({"hidden": X.astype(dtype), "labels": y}, "all.safetensors", {"layer": "12"})
    for number, rows in enumerate(np.array_split(np.arange(len(y)), 3)):
        save_file({"X": X[rows].astype(dtype), "mask": X[rows], "y": y[rows]}, f"parts/{number}.safetensors")
    expected = fs.train(X.astype(np.float32), y)
    for data in ["all.safetensors"], ["parts", "--labels", "parts"]:
        report("train", *data, "-o", "model.npz")
        assert_allclose(fs.load("model.npz").weights, expected.weights, atol=1e-2)
        assert report("evaluate", "model.npz", *data)["loss"] == pytest.approx(
            expected.history[-1].loss, 1e-3
        )
        assert (
            run("predict", "model.npz", data[0]).stdout.split()[1:]
            == expected.predict(X).astype(str).tolist()
        )


def test_faults_are_named(run):
    save_file({"first": X, "second": X}, "two.safetensors")
    assert "not clear which holds the features" in run("train", "two.safetensors").stderr
    save_file({"hidden": X, "ids": y}, "ids.safetensors")
    assert "has no labels" in run("train", "ids.safetensors").stderr
    Path("cut.safetensors").write_bytes(save({"X": X, "y": y})[:-1])
    assert "truncated" in run("train", "cut.safetensors").stderr
    fs.train(X, y).save("model.npz")
    save_file({"X": np.where(np.arange(len(y))[:, None] == 4, np.nan, X).astype(bfloat16)}, "nan.safetensors")
    assert "Row 5 of nan.safetensors has NaN" in run("predict", "model.npz", "nan.safetensors").stderr


sizes = st.lists(st.one_of(st.integers(-2, 30), st.sampled_from([2**62, 1.5, None])), max_size=3)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["F32", "BF16", "F8_E4M3", 7]), sizes, sizes)
def test_no_header_reads_outside_the_file(tmp_path, dtype, shape, offsets):
    header = json.dumps({"X": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}).encode()
    (path := tmp_path / "any.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(24))
    try:
        size = readers.read_data(path).X.nbytes
    except ValueError as error:
        size = 0 if path.name in str(error) else None
    assert size <= 24
