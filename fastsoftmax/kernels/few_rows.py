"""Scores for so few rows that packing the weights would take longer than using them where they lie."""

from typing import Any

import numpy as np

from fastsoftmax.kernels.layout import Array
from fastsoftmax.kernels.machine.compiler import Floats, Indices, entry, inlined
from fastsoftmax.kernels.machine.vectors import (
    ceil_div,
    doubled,
    fma,
    lane_sum,
    lanes,
    load,
    minimum,
    present,
    splat,
    store,
)

# Packing costs about as much as this many rows, and setting up a tiled pass as this many multiply-adds.
FEW_ROWS, FEW_PRODUCTS = 4, 100_000
GROUP = 12


@inlined
def _add_lines(x: Floats, features: int, weights: Floats, step: int, classes: int, out: Floats) -> None:
    """For weights with a line for each feature. A group at a time, so that few sums wait on a store."""
    for group in range(ceil_div(features, GROUP)):
        j = GROUP * group
        for v in range(ceil_div(classes, lanes(out))):
            c, total = v * lanes(out), splat(out, 0.0)
            for i in range(j, minimum(j + GROUP, features)):
                total = fma(load(weights + i * step + c, classes - c), x[i], total)
            store(out + c, load(out + c, classes - c) + total, classes - c)


@inlined
def _dot(x: Floats, line: Floats, size: int) -> float:
    total = splat(x, 0.0)
    for v in range(ceil_div(size, lanes(x))):
        j = v * lanes(x)
        total = fma(load(x + j, size - j), load(line + j, size - j), total)
    return lane_sum(total)


@entry
def _run_few_rows(
    rows: int, values: Floats, starts: Indices, columns: Indices, features: int, weights: Floats,
    feature_step: int, class_step: int, bias: Floats, classes: int, out: Floats,
) -> bool:  # fmt: skip
    """out = x weights + bias, for dense rows if `starts` is null. Return whether x is finite."""
    flaws, by_vectors = 0.0, class_step == 1 and classes > 8
    for r in range(rows):
        scores, x = out + r * classes, values + r * features
        for c in range(classes):
            scores[c] = bias[c]
        if present(starts):
            for stored in range(starts[r], starts[r + 1]):
                line = weights + columns[stored] * feature_step
                if by_vectors:
                    _add_lines(values + stored, 1, line, 0, classes, scores)
                for c in range(0 if by_vectors else classes):
                    scores[c] += values[stored] * line[c * class_step]
        elif feature_step == 1:
            for c in range(classes):
                scores[c] += _dot(doubled(x), doubled(weights + c * class_step), features)
        else:
            _add_lines(x, features, weights, feature_step, classes, scores)
        flaws += scores[0] * 0.0
    return flaws == 0


def few_scores(X: Any, weights: Array, bias: Array) -> Array | None:
    """X @ weights + bias, for checked X of the weights' width. None if the tiled pass should do it."""
    dtype, flags, (rows, features), classes = weights.dtype, weights.flags, X.shape, len(bias)
    dense = type(X) is np.ndarray
    stored = X.size if dense else len(X.data)
    short = stored <= FEW_ROWS * features and rows <= max(FEW_ROWS, FEW_PRODUCTS // classes)
    few = short or (stored + 8 * rows) * max(classes, 16) <= FEW_PRODUCTS
    if not (few and flags.forc and flags.aligned):
        return None
    # Copies this small cost less than finding out whether they are needed.
    values, bias = (X if dense else X.data).astype(dtype, "C"), bias.astype(dtype)
    indices = (None, None) if dense else (X.indptr.astype(np.int64), X.indices.astype(np.int64))
    steps, out = (classes, 1) if flags.c_contiguous else (1, features), np.empty((rows, classes), dtype)
    finite = _run_few_rows[dtype](rows, values, *indices, features, weights, *steps, bias, classes, out)
    return out if finite else None
