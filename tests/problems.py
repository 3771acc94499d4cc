"""Problems for the solvers' tests and benchmarks, and their objective in plain float64 NumPy."""

import csv
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
BLOCK_ROWS = 1024


class Problem(NamedTuple):
    """Labels are 0..classes-1. `optimum` is the least objective at this C, under L2 and with a bias."""

    X: Any
    y: np.ndarray
    C: float
    optimum: float | None = None
    test: tuple[Any, np.ndarray] | None = None


def objective(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    *,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    grouped: bool = False,
    sample_weight: np.ndarray | None = None,
) -> float:
    """Return mean loss plus penalty. X is dense or CSR; y is class indices or (rows, classes) targets."""
    weights, bias = np.ascontiguousarray(weights, float), np.asarray(bias, float)
    shares = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    loss = 0.0
    for first in range(0, len(y), BLOCK_ROWS):
        rows = slice(first, first + BLOCK_ROWS)
        log_p = special.log_softmax(X[rows].astype(float) @ weights + bias, axis=1)
        hits = log_p[np.arange(len(log_p)), y[rows]] if y.ndim == 1 else (y[rows] * log_p).sum(axis=1)
        loss -= shares[rows] @ hits
    sizes = np.linalg.norm(weights, axis=1) if grouped else np.abs(weights)
    penalty = (1 - l1_ratio) / 2 * np.square(weights).sum() + l1_ratio * sizes.sum()
    return float((loss + penalty / C) / shares.sum())


def generate(
    rows: int, features: int, classes: int, *, C: float = 1.0, separation: float = 3.0, decay: float = 0.5
) -> Problem:
    """Return overlapping float32 Gaussian classes with correlated, off-centre features, like embeddings.

    Class means lie about `separation` standard deviations from the centre. The spread along the i-th
    principal axis falls as i ** -decay.
    """
    generator = np.random.default_rng(0)
    spread = np.arange(1, features + 1) ** -decay
    axes = np.linalg.qr(generator.standard_normal((features, features)))[0]
    mixing = axes * (spread / np.sqrt(np.mean(spread**2)))
    means = generator.standard_normal((classes, features)) * separation / np.sqrt(features)
    centre = generator.standard_normal(features) / 2

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        X, y = np.empty((count, features), np.float32), generator.permutation(count) % classes
        for first in range(0, count, BLOCK_ROWS):
            block = means[y[first : first + BLOCK_ROWS]]
            X[first : first + BLOCK_ROWS] = generator.normal(block) @ mixing.T + centre
        return X, y

    return Problem(*draw(rows), C, test=draw(max(rows // 10, 1000)))


def generate_text(rows: int, features: int, classes: int, *, C: float = 10.0, words: int = 20) -> Problem:
    """Return float32 CSR rows of unit length: Zipf-distributed words, a third of them the class's own."""
    generator = np.random.default_rng(0)

    def draw(count: int) -> tuple[Any, np.ndarray]:
        y = generator.permutation(count) % classes
        ranks = (features ** generator.random((count, words))).astype(int) - 1
        topical = generator.random(ranks.shape) < 1 / 3
        columns = (ranks + topical * y[:, None] * (features // classes)) % features
        places = np.arange(count, dtype=np.int32).repeat(words), columns.ravel().astype(np.int32)
        X = sparse.csr_array((np.ones(ranks.size, np.float32), places), shape=(count, features))
        X.data /= np.sqrt((X * X).sum(axis=1)).repeat(np.diff(X.indptr))
        return X, y

    return Problem(*draw(rows), C, test=draw(1000))


def data_path(name: str) -> Path:
    """Return a file or folder of reference data, or raise FileNotFoundError saying where to put it."""
    folder = os.environ.get("FASTSOFTMAX_DATA")
    if folder and (Path(folder) / name).exists():
        return Path(folder) / name
    if name == "fashion" and DEBIAN_FASHION.is_dir():
        return DEBIAN_FASHION
    raise FileNotFoundError(f"set FASTSOFTMAX_DATA to a folder that holds {name}")


def hard_case(name: str) -> tuple[Any, np.ndarray, dict[str, Any], float]:
    """Return X, y, `train`'s options, and an objective that is known to be reachable."""
    with np.load(data_path(f"{name}.npz")) as file:
        case = dict(file)
    options = {key: case[key].item() for key in ("C", "l1_ratio", "grouped") if key in case}
    if "X" not in case:
        case["X"] = sparse.csr_array((case["data"], case["indices"], case["indptr"]), case["shape"])
    return case["X"], case["y"], options, case["reachable"].item()


def _table(name: str) -> np.ndarray:
    with data_path(name).open(newline="", encoding="utf-8") as file:
        return np.array(list(csv.reader(file))[1:])


def _images(name: str, optimum: float) -> Problem:
    # The benchmark's peers import this module, and must not share a process with Numba.
    from fastsoftmax.tables.readers import read_data, read_test_split

    train, test = read_data(data_path(name)), read_test_split(data_path(name))
    return Problem(train.X, train.y.astype(int), 1.0, optimum, test and (test.X, test.y))


def _clinc() -> Problem:
    with np.load(data_path("clinc150_minilm.npz")) as file:
        test = file["X_test"].astype(np.float32), file["y_test"]
        return Problem(file["X"].astype(np.float32), file["y"].astype(int), 100.0, 0.0478352283, test)


def _banking() -> Problem:
    from sklearn.feature_extraction.text import TfidfVectorizer

    train, test = _table("banking77/train.csv"), _table("banking77/test.csv")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), dtype=np.float32)
    X = vectorizer.fit_transform(train[:, 0])
    classes, y = np.unique(train[:, 1], return_inverse=True)
    held_out = vectorizer.transform(test[:, 0]), np.searchsorted(classes, test[:, 1])
    return Problem(X, y, 10.0, 0.5120061962, held_out)


def _bean() -> Problem:
    table = _table("dry_bean/dry_bean.csv")
    y = np.unique(table[:, -1], return_inverse=True)[1]
    return Problem(table[:, :-1].astype(float), y, 1.0, 0.2224185218)


def _iris() -> Problem:
    from sklearn.datasets import load_iris

    return Problem(*load_iris(return_X_y=True), 1.0, 28.8863166 / 150)


# Each optimum comes from Newton's method in float64, run to a decrement below 1e-11.
REFERENCE: dict[str, Callable[[], Problem]] = {
    "iris": _iris,
    "bean": _bean,
    "banking": _banking,
    "clinc": _clinc,
    "mnist": lambda: _images("mnist", 0.2321176946),
    "fashion": lambda: _images("fashion", 0.3498928046),
}
