"""A linear probe: choose C by cross-validation on frozen embeddings, then score a test set.

Give an .npz file with X and y, and optionally X_test and y_test. Without one it generates embeddings.
"""

import argparse

import numpy as np
from sklearn.model_selection import train_test_split

from fastsoftmax import SoftmaxRegressionCV


def generate(rows=3000, features=64, classes=10):
    """Unit vectors scattered around one direction for each class."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    X = rng.normal(rng.standard_normal((classes, features))[y], 2.5).astype(np.float32)
    return {"X": X / np.linalg.norm(X, axis=1, keepdims=True), "y": y}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="an .npz file of embeddings and labels")
    file = parser.parse_args().file
    data = generate() if file is None else dict(np.load(file))
    if not {"X", "y"} <= data.keys():
        parser.error(f"{file} must hold arrays named X and y, but has {', '.join(data)}")
    X, y = data["X"], data["y"]
    if {"X_test", "y_test"} <= data.keys():
        X_test, y_test = data["X_test"], data["y_test"]
    else:
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)

    probe = SoftmaxRegressionCV(Cs=np.logspace(-2, 4, 7), scoring="neg_log_loss").fit(X, y)

    print(f"{'C':>8}  held-out log loss")
    for C, score in zip(probe.Cs_, probe.scores_.mean(axis=(0, 1)), strict=True):
        print(f"{C:8g}  {-score:.4f}")
    print(f"C = {probe.C_:g}, test accuracy {np.mean(probe.predict(X_test) == y_test):.2%}")


if __name__ == "__main__":
    main()
