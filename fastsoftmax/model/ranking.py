"""Each row's likeliest classes, found a bounded batch of rows at a time."""

import functools
from typing import Any

import numpy as np

from fastsoftmax.data.sources import Source
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES
from fastsoftmax.kernels.drivers.routes import predict_rows
from fastsoftmax.support.arrays import Array

# A batch has about so many scores and copied values of X, but enough rows to repay a pass over the weights.
_BATCH_VALUES, _LEAST_ROWS = 1 << 20, 64


def rows_at_once(classes: int, row_size: float) -> int:
    return max(_LEAST_ROWS, int(_BATCH_VALUES / (classes + row_size)))


def top_classes(log_probabilities: Array, k: int) -> tuple[Array, Array]:
    """The k likeliest classes' places and probabilities, in order. A tie goes to the first class."""
    scores = np.fmax(log_probabilities, -np.inf)  # which a NaN becomes
    bar = np.partition(scores, -k, axis=1)[:, -k, None]
    chosen = scores >= bar
    if len(tied := np.flatnonzero(np.count_nonzero(chosen, axis=1) > k)):
        above, level = scores[tied] > bar[tied], scores[tied] == bar[tied]
        chosen[tied] = above | (level & (level.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
    places = (np.flatnonzero(chosen) % scores.shape[1]).reshape(-1, k)
    order = np.argsort(-np.take_along_axis(scores, places, axis=1), axis=1, kind="stable")
    places = np.take_along_axis(places, order, axis=1)
    return places, np.exp(np.take_along_axis(log_probabilities, places, axis=1))


def _top_of_block(
    weights: Array, bias: Array, dtype: np.dtype[Any], k: int, X: Any, origin: int
) -> tuple[Array, Array]:
    rows, step = X.shape[0], rows_at_once(len(bias), 0)
    places, shares = np.empty((rows, k), np.intp), np.empty((rows, k), dtype)
    for first in range(0, rows, step):
        some = slice(first, first + step)
        scores = predict_rows(X[some], weights, bias, dtype, LOG_PROBABILITIES, origin + first)
        places[some], shares[some] = top_classes(scores, k)
    return places, shares


def top_of_rows(X: Any, weights: Array, bias: Array, dtype: np.dtype[Any], k: int) -> tuple[Array, Array]:
    """`top_classes` for a checked matrix or a source."""
    task = functools.partial(_top_of_block, weights, bias, dtype, k)
    if not isinstance(X, Source):
        return task(X, 0)
    spans = X.spans()
    parts = [
        task(np.empty((0, len(weights))), 0),
        *X.apply(task, X.attach(spans, [first for first, _ in spans])),
    ]
    return np.concatenate([places for places, _ in parts]), np.concatenate([shares for _, shares in parts])
