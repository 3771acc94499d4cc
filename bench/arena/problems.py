"""The arena's problems. Those in HELD_OUT are run only to report on them, never to tune the solver."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.preprocessing import scale

from tests.problems import REFERENCE, generate, generate_text

from ..everyday.problems import Case, Data, letter, odd_against_even, read, stored


def _file(name: str) -> Data:
    path = Path(os.environ.get("FASTSOFTMAX_ARENA", ""), f"{name}.npz")
    if not path.exists():
        raise FileNotFoundError(f"set FASTSOFTMAX_ARENA to a folder that holds {path.name}")
    return read(path)


def _reference(name: str) -> Data:
    return REFERENCE[name]()[:2]


def _standardised(name: str) -> Data:
    X, y = stored(name)
    return scale(X.astype(np.float32)), y


def _labels(scores: np.ndarray, random: np.random.Generator, skew: float = 0.0) -> np.ndarray:
    """Drawn from the scores' softmax, with class k made (k + 1) ** skew times rarer."""
    noisy = scores + random.gumbel(size=scores.shape) - skew * np.log1p(np.arange(scores.shape[1]))
    return np.unique(noisy.argmax(axis=1), return_inverse=True)[1]


def _embeddings(*shape: int, skew: float = 0.0, dtype: type = np.float32, **options: float) -> Data:
    X, y = generate(*shape, **options)[:2]
    kept = np.random.default_rng(1).random(len(y)) < (y + 1.0) ** -skew
    return X[kept].astype(dtype), np.unique(y[kept], return_inverse=True)[1]


def _text(*shape: int, words: int = 20, counts: bool = False) -> Data:
    X, y = generate_text(*shape, words=words)[:2]
    if counts:
        X.data = np.round(X.data / np.minimum.reduceat(X.data, X.indptr[:-1]).repeat(np.diff(X.indptr)))
    return X, y


def _one_hot(rows: int, levels: tuple[int, ...], classes: int, skew: float) -> Data:
    random = np.random.default_rng(2)
    codes = [(count * random.random(rows) ** 3).astype(np.int32) for count in levels]
    columns = np.column_stack(codes) + np.cumsum((0, *levels[:-1]), dtype=np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * len(levels)
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (rows, sum(levels)))
    return X, _labels(X @ random.normal(0, 0.5, (X.shape[1], classes)), random, skew)


def _mixed_units(rows: int, features: int, classes: int) -> Data:
    """A column-major table whose columns' sizes span four decades."""
    random = np.random.default_rng(3)
    X = random.standard_normal((rows, features)) + random.standard_normal((rows, 1))
    y = _labels(X @ random.normal(0, 2 / np.sqrt(features), (features, classes)), random, 1.0)
    return np.asfortranarray((X + 3) * 10 ** random.uniform(-2, 2, features)), y


def _random_relu(width: int) -> Data:
    X, y = letter()
    return np.maximum(X @ np.random.default_rng(4).standard_normal((X.shape[1], width)) / 4, 0).astype(
        np.float32
    ), y


def _fingerprints(rows: int, bits: int, classes: int) -> Data:
    """Binary rows that are noisy copies of a few hundred scaffolds."""
    random = np.random.default_rng(5)
    scaffolds = random.random((300, bits)) < 0.04
    X = (scaffolds[random.integers(300, size=rows)] ^ (random.random((rows, bits)) < 0.01)).astype(np.float32)
    return sparse.csr_array(X), _labels(X @ random.normal(0, 0.3, (bits, classes)), random, 2.0)


def _case(name: str, C: float, l1_ratio: float = 0.0) -> Case:
    return Case(partial(_reference if name in REFERENCE else _file, name), C, l1_ratio)


TUNED = {
    "spike": _case("spike", 0.2),
    "letter_poly": _case("letter_poly", 1),
    "wordnet_person": _case("wordnet_person", 10),
    "banking": _case("banking", 10),
    "mnist": _case("mnist", 1),
    "fashion": _case("fashion", 1),
    "clinc": _case("clinc", 100),
    "embeddings, weak penalty": Case(partial(_embeddings, 8000, 128, 30, separation=4), 1e4),
    "embeddings, steep spectrum": Case(partial(_embeddings, 10_000, 300, 12, decay=1.0), 10),
    "omics": _case("omics", 1),
    "letter_nystroem": _case("letter_nystroem", 100),
    "resnet": _case("resnet", 1),
    "wordnet_odd": _case("wordnet_odd", 1000),
    "wordnet_counts": _case("wordnet_counts", 1),
    "wordnet": _case("wordnet", 10),
    "hypernyms": _case("hypernyms", 10),
    "clicks": _case("clicks", 1),
    "cells": _case("cells", 1),
    "cells_scaled": _case("cells_scaled", 1),
    "next_token_small": Case(partial(stored, "next_token_small")),
    "next_token_small, standardised": Case(partial(_standardised, "next_token_small")),
    "banking, L1": _case("banking", 10, 1),
    "banking, odd against even, L1": Case(partial(odd_against_even, "banking"), 3, 1),
    "wordnet_person, L1": _case("wordnet_person", 3, 1),
    "clicks, L1": _case("clicks", 0.3, 1),
}
QUICK = list(TUNED)[:14]

HELD_OUT = {
    "embeddings": Case(partial(_embeddings, 10_000, 256, 40)),
    "embeddings, strong penalty": Case(partial(_embeddings, 20_000, 512, 20), 1e-3),
    "ReLU features, weak penalty": Case(partial(_random_relu, 120), 1e4),
    "embeddings, long tail": Case(partial(_embeddings, 100_000, 192, 200, skew=0.7, dtype=np.float64), 0.1),
    "embeddings, few rows a class": Case(partial(_embeddings, 4000, 400, 50, decay=0.9), 5),
    "embeddings, two classes": Case(partial(_embeddings, 20_000, 1024, 2, separation=1.5), 0.1),
    "embeddings, wide": Case(partial(_embeddings, 600, 2048, 6, dtype=np.float64)),
    "embeddings, elastic net": Case(partial(_embeddings, 5000, 256, 20), 0.1, 0.5),
    "embeddings, L1": Case(partial(_embeddings, 5000, 256, 20), 0.1, 1),
    "text": Case(partial(_text, 30_000, 40_000, 20, words=6), 10),
    "text, many classes": Case(partial(_text, 15_000, 8000, 300, words=12), 3),
    "text, counts": Case(partial(_text, 20_000, 20_000, 8, words=80, counts=True), 0.01),
    "text, weak penalty": Case(partial(_text, 100_000, 100_000, 2, words=5), 1000),
    "text, elastic net": Case(partial(_text, 20_000, 20_000, 10, words=8), 3, 0.5),
    "text, L1": Case(partial(_text, 60_000, 50_000, 2, words=8), 3, 1),
    "one-hot, rare class": Case(partial(_one_hot, 300_000, (5, 20, 300, 3000, 40_000), 2, 5)),
    "one-hot, ten classes": Case(partial(_one_hot, 60_000, (3, 10, 50, 400, 5000), 10, 1), 0.3),
    "mixed units": Case(partial(_mixed_units, 10_000, 300, 12)),
    "random ReLU features": Case(partial(_random_relu, 300)),
    "fingerprints": Case(partial(_fingerprints, 20_000, 2048, 5)),
    "fingerprints, L1": Case(partial(_fingerprints, 20_000, 2048, 2), 0.3, 1),
}
