import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsoftmax import Model


def cells(result):
    assert result.exit_code == 0, result.stderr
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode(), newline="")))


def test_columns_are_matched_by_name_over_many_batches(run, table, model, monkeypatch):
    monkeypatch.setattr("fastsoftmax.cli.scoring._BATCH_SCORES", 21)
    table.assign(note="text")[["c", "note", "a", "b"]].to_csv("new.csv", index=False)
    assert run("predict", "model.npz", "new.csv", "-o", "out.csv").stdout == ""
    assert Path("out.csv").read_text().split() == ["label", *model.predict(table[[*"abc"]])]


def test_probabilities_and_the_top_k(run, table, model):
    expected = model.predict_proba(table[[*"abc"]])
    header, *rows = cells(run("predict", "model.npz", "table.csv", "--probabilities"))
    assert header == ["label", "probability_007", "probability_7", "probability_N.A."]
    assert_allclose(np.array(rows)[:, 1:].astype(float), expected)
    header, *rows = cells(run("predict", "model.npz", "table.csv", "--top", 2))
    assert header == ["label_1", "probability_1", "label_2", "probability_2"]
    assert_allclose(np.array(rows)[:, 1::2].astype(float), -np.sort(-expected)[:, :2])
    assert (np.array(rows)[:, ::2] == model.classes[np.argsort(-expected)[:, :2]]).all()
    assert len(cells(run("predict", "model.npz", "table.csv", "--top", 9))[0]) == 6


@pytest.mark.parametrize(
    ("label", "cell"),
    [(label, f"'{label}") for label in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]]
    + [(label, label) for label in ["-1", "+1", "-2.5e-3", "007", "NA", 'a,"b"', "a\nb", "a\r=1", "é"]],
)
def test_a_label_stays_text_and_never_becomes_a_formula(run, label, cell):
    Model(np.eye(2), np.zeros(2), np.array([label, "other"])).save("model.npz")
    np.save("X.npy", np.eye(2))
    assert cells(run("predict", "model.npz", "X.npy")) == [["label"], [cell], ["other"]]
    lines = run("predict", "model.npz", "X.npy", "--json").stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"label": label}, {"label": "other"}]


def test_a_bad_row_is_named_and_leaves_the_old_output(run, model, monkeypatch):
    monkeypatch.setattr("fastsoftmax.cli.scoring._BATCH_SCORES", 3)
    np.save("X.npy", [[0, 0, 0], [0, 0, 0], [0, np.nan, 0]])
    Path("out.csv").write_text("old")
    result = run("predict", "model.npz", "X.npy", "-o", "out.csv")
    assert (result.exit_code, Path("out.csv").read_text()) == (1, "old")
    assert "Row 3 of X.npy" in result.stderr


@pytest.mark.parametrize("output", ["model.npz", "table.csv", "link.csv"])
def test_an_input_is_never_overwritten(run, model, output):
    Path("link.csv").symlink_to("table.csv")
    assert "is an input" in run("predict", "model.npz", "table.csv", "-o", output).stderr


def test_classes_of_bytes_are_text_in_json(run, model):
    model.classes = model.classes.astype("S")
    model.save("model.npz")
    assert '{"label": "007"}' in run("predict", "model.npz", "table.csv", "--json").stdout
