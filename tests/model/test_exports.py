"""Encoded models in scikit-learn and ONNX Runtime give our probabilities."""

import pickle
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from raw_tables import raw_table

import fastsoftmax as fs

pytestmark = pytest.mark.filterwarnings(
    "ignore:Far outside", "ignore:Gaps filled", "ignore:Cells with a level"
)
FRAME, Y = raw_table()
NEW = raw_table(12, seed=1)[0].assign(
    soil=["peat", None, "NA", "?", " clay", unicodedata.normalize("NFD", "grès"), *["loam"] * 6],
    age=[9999, np.nan, 9000, -50, *range(8)],
    plot=[7, np.nan, 99, *[12.0] * 9],
    note=["", None, "NA", "unknown words", "CAFÉ, rough! na", "北京 leaf दिन", *["bark bark leaf"] * 6],
)
COLUMNS = [list(FRAME), ["note"], ["soil"], ["age", "height"], ["height", "wet"]]


def model_of(columns, y=Y, **choices):
    encoding = fs.Encoding(text={"note"} & {*columns}, category={"plot"} & {*columns}, **choices)
    return fs.train(FRAME[columns], y, encoding=encoding, C=10)


def in_onnx_runtime(model, frame, path, dtype=np.float64):
    model.to_onnx(path, dtype=dtype)
    onnx.checker.check_model(path, full_check=True)
    session, inputs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), {}
    for each in session.get_inputs():
        column = frame[each.name.rstrip("_")].to_frame()
        inputs[each.name] = (
            column.astype(object).fillna("").map(str).to_numpy()
            if "string" in each.type
            else column.to_numpy(dtype)
        )
    return session.run(["label", "probabilities"], inputs)


@pytest.mark.parametrize("y", [Y, Y == "oak"], ids=["three", "two"])
@pytest.mark.parametrize("columns", COLUMNS, ids=str)
def test_a_pipeline_needs_nothing_of_ours(columns, y):
    model = model_of(columns, y)
    stored = pickle.dumps(model.to_sklearn())
    assert b"fastsoftmax" not in stored
    for frame in (
        FRAME,
        NEW[NEW.columns[::-1]],
        NEW.convert_dtypes(),
        NEW.astype({"soil": "category"}),
        NEW[1:2],
    ):
        assert_allclose(pickle.loads(stored).predict_proba(frame), model.predict_proba(frame), atol=1e-10)
    assert_array_equal(pickle.loads(stored).predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", COLUMNS, ids=str)
def test_a_graph_takes_the_raw_columns(tmp_path, columns, dtype):
    model = model_of(columns)
    for frame in FRAME, NEW, NEW[:1]:
        labels, probabilities = in_onnx_runtime(model, frame, tmp_path / "m.onnx", dtype)
        assert_allclose(probabilities, model.predict_proba(frame), atol=1e-5)
        assert_array_equal(labels, model.predict(frame))


@pytest.mark.parametrize("cell", [None, "-999.9", np.float32(-999.9), -400.0, 7000.0])
def test_both_exports_agree_on_codes_at_either_end(tmp_path, cell):
    frame = FRAME[["age"]].mask(FRAME[["age"]] < 3, -999.9).mask(FRAME[["age"]] == 10)
    model, new = fs.train(frame, Y, encoding=fs.Encoding()), pd.DataFrame({"age": [cell]})
    assert model.feature_names == ("age", "age is missing", "age is -999.9", "age is 9999")
    assert_allclose(model.to_sklearn().predict_proba(new), model.predict_proba(new))
    assert_allclose(in_onnx_runtime(model, new, tmp_path / "m.onnx")[1], model.predict_proba(new))


def test_a_graph_fills_gaps_that_training_never_had(tmp_path):
    model = fs.train(FRAME[["plot", "wet"]], Y, encoding=fs.Encoding())
    model.to_onnx(tmp_path / "m.onnx")
    [found] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"X": [[np.nan, 1.0]]})
    assert_allclose(found, model.predict_proba([[FRAME["plot"].mean(), 1.0]]))


def test_columns_may_have_the_names_of_outputs_or_none(tmp_path):
    named = FRAME[["soil", "height"]].set_axis(["label", "/MatMul_3"], axis=1)
    model = fs.train(named, Y)
    assert_allclose(in_onnx_runtime(model, named, tmp_path / "m.onnx")[1], model.predict_proba(named))
    numbered = named.set_axis([0, 1], axis=1)
    assert_allclose(fs.train(numbered, Y).to_sklearn().predict_proba(numbered), model.predict_proba(named))


def test_text_whose_terms_onnx_would_miss_is_refused(tmp_path):
    model = fs.train(pd.Series(["καλός δρόμος", "κακός καιρός"]), [0, 1])
    with pytest.raises(ValueError, match="lowers the letter Σ"):
        model.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
