"""Everyday problems. Those in HELD_OUT are run only to report on them, never to tune the solver."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import scale

from tests.problems import REFERENCE, data_path, generate, generate_text

Data = tuple[Any, np.ndarray]


class Case(NamedTuple):
    """C and l1_ratio are scikit-learn's."""

    load: Callable[[], Data]
    C: float = 1.0
    l1_ratio: float = 0.0


def read(path: Path) -> Data:
    with np.load(path) as file:
        y = np.unique(file["y"], return_inverse=True)[1]
        if "X" in file:
            return file["X"], y
        return sparse.csr_matrix((file["data"], file["indices"], file["indptr"]), file["shape"]), y


def stored(name: str) -> Data:
    return read(data_path(f"everyday/{name}.npz"))


adult, sms, letter, khan = (partial(stored, name) for name in ("adult", "sms", "letter", "khan"))


def cancer() -> Data:
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return scale(X), y


def digits() -> Data:
    X, y = datasets.load_digits(return_X_y=True)
    return X / 16, y


def clinc() -> Data:
    return REFERENCE["clinc"]()[:2]


def _dense_adult() -> Data:
    X, y = adult()
    return X.toarray(), y


def odd_against_even(name: str) -> Data:
    X, y = REFERENCE[name]()[:2]
    return X, y % 2


def _tall(rows: int, features: int) -> Data:
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features), np.float32)
    return X, (X @ (0.3 * random.standard_normal(features)) + random.logistic(size=rows) > 0).astype(int)


def _few_shot(name: str, shots: int, classes: int) -> Data:
    X, y = REFERENCE[name]()[:2]
    rows = np.concatenate([np.flatnonzero(y == c)[:shots] for c in range(classes)])
    return X[rows], y[rows]


def _test_images(name: str, count: int) -> Data:
    X, y = REFERENCE[name]().test
    return X[:count].astype(np.float64), y[:count].astype(int)


def _shirts() -> Data:
    X, y = REFERENCE["fashion"]()[:2]
    return X[(y == 0) | (y == 6)], y[(y == 0) | (y == 6)] // 6


def _beans(classes: int) -> Data:
    X, y = REFERENCE["bean"]()[:2]
    return scale(X), y % classes


def _wine() -> Data:
    X, y = datasets.load_wine(return_X_y=True)
    return scale(X), y


def _generated(*shape: int) -> Data:
    X, y = generate(*shape)[:2]
    return X.astype(np.float64), y


FITS = {
    "sms": Case(sms, 10),
    "sms, L1": Case(sms, 10, 1),
    "adult": Case(adult),
    "adult, L1": Case(adult, 0.1, 1),
    "cancer": Case(cancer),
    "tall": Case(partial(_tall, 2_000_000, 28)),
    "adult, dense": Case(_dense_adult),
    "clinc, odd against even": Case(partial(odd_against_even, "clinc"), 10),
    "few-shot": Case(partial(_few_shot, "clinc", 8, 20), 100),
    "khan": Case(khan),
    "digits": Case(digits),
    "letter": Case(letter),
}
PATHS = {
    "khan": khan,
    "digits": digits,
    "4,000 MNIST images": partial(_test_images, "mnist", 4000),
    "letter": letter,
}
SEARCHES = {
    "cancer": cancer,
    "digits": digits,
    "sms": sms,
    "adult": adult,
    "clinc": clinc,
    "banking, odd against even": partial(odd_against_even, "banking"),
}

HELD_OUT_FITS = {
    "banking, odd against even": Case(partial(odd_against_even, "banking"), 3),
    "generated text": Case(lambda: generate_text(50_000, 200_000, 2, words=60)[:2]),
    "T-shirts against shirts": Case(_shirts, 0.1),
    "T-shirts against shirts, L1": Case(_shirts, 0.1, 1),
    "beans, odd against even": Case(partial(_beans, 2)),
    "wine": Case(_wine),
    "few-shot Fashion-MNIST": Case(partial(_few_shot, "fashion", 20, 10)),
}
HELD_OUT_PATHS = {
    "2,000 Fashion-MNIST images": partial(_test_images, "fashion", 2000),
    "generated, wide": partial(_generated, 200, 2000, 2),
    "sms": sms,
}
HELD_OUT_SEARCHES = {
    "wine": _wine,
    "generated text": lambda: generate_text(6000, 15_000, 5, words=15)[:2],
    "generated embeddings": lambda: generate(4000, 200, 12)[:2],
    "few-shot Fashion-MNIST": partial(_few_shot, "fashion", 20, 10),
}
