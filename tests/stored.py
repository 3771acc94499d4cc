"""The data and calls behind the pickles and checkpoints in fixtures/.

`python tests/stored.py FOLDER` writes a set of them with the installed release.
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fastsoftmax as fs

# Eighths are exact, and 16 float64 features are laid out alike at every vector width.
_MIXED = np.arange(120 * 16).reshape(120, 16) ** 2 % 8191
X = _MIXED % 37 / 8 + np.arange(16) * 10.0 * (np.arange(16) % 5 == 0)
y = np.array(["ash", "elm", "oak"])[(X[:, 1:4] + _MIXED[:, 4:7] % 23 / 8).argmax(axis=1)]
X_SMALL = X - X.min(axis=0)

TABLE = pd.DataFrame(
    {
        "height": np.where(_MIXED[:, 5] % 9 == 0, np.nan, X[:, 1]),
        "soil": np.array(["clay", "loam", "sand"])[(X[:, 2] > 2) + _MIXED[:, 6] % 2],
        "note": np.array(["grey bark", "rough bark", "lobed leaf"])[(X[:, 3] > 2) + _MIXED[:, 7] % 2],
    }
)

SOLVERS = [fs.Exact(tol=1e-8, max_iter=50), fs.SGD(0.05, momentum=0.5, epochs=3), fs.Adam(0.01, seed=4)]
# Each is stopped after its second step.
CHECKPOINTED = {
    "exact": {"X": X, "y": y},
    "exact-started": {"X": X, "y": y, "start": fs.Model(np.eye(16, 3, -1) / 4, np.zeros(3), np.unique(y))},
    "adam": {"X": X_SMALL, "y": y, "solver": fs.Adam(0.01, batch_size=16, epochs=5)},
}


def streamed(calls):
    estimator = fs.SoftmaxRegression(random_state=0)
    for _ in range(calls):
        estimator.partial_fit(X_SMALL, y, classes=np.unique(y))
    return estimator


def table_model():
    """One that encodes gaps, a category and free text."""
    with tempfile.TemporaryDirectory() as folder:
        TABLE.assign(tree=y).to_csv(f"{folder}/trees.csv", index=False)
        arguments = ["train", f"{folder}/trees.csv", "--text", "note", "-o", f"{folder}/model.npz"]
        subprocess.run([sys.executable, "-m", "fastsoftmax", *arguments], check=True)
        return fs.load(f"{folder}/model.npz")


def write_table(folder):
    model, summary = table_model(), fs.train(X[:, 1:3], y, C=np.inf).summary(X[:, 1:3], y)
    (folder / "table.pickle").write_bytes(pickle.dumps(model))
    (folder / "summary.pickle").write_bytes(pickle.dumps(summary))
    answers = {"table": model.predict_proba(TABLE), "summary": summary.standard_errors}
    np.savez_compressed(folder / "table-answers.npz", **answers)


def write(folder):
    write_table(folder)
    fitted = {
        "model": fs.train(X, y),
        "estimator": fs.SoftmaxRegression(C=0.5, solver=fs.Exact(tol=1e-9)).fit(X, y),
        "search": fs.SoftmaxRegressionCV(Cs=3, cv=3).fit(X, y),
        "stream": streamed(2),
    }
    for name, each in (fitted | {"solvers": SOLVERS}).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(each))
    answers = {name: each.predict_proba(X_SMALL if name == "stream" else X) for name, each in fitted.items()}
    answers["stream-continued"] = streamed(3).coef_
    for name, call in CHECKPOINTED.items():
        fs.train(**call, checkpoint=folder / f"{name}.checkpoint", callback=lambda record: record.step == 2)
        answers[f"{name}-finished"] = fs.train(**call).predict_proba(call["X"])
    np.savez_compressed(folder / "answers.npz", **answers)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
