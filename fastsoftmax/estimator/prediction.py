"""Predictions from `coef_` and `intercept_` as they stand, with no rebuilding of the weights."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels import log_softmax, softmax
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.predict import PROBABILITIES, SCORES
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.model.model import Model
from fastsoftmax.support.arrays import Array

# Looking up one of a sparse `coef_`'s entries takes as long as filling in about this many.
_LOOKUP_COST = 32


def as_lines(coef: Any, intercept: ArrayLike) -> tuple[Any, Array]:
    """A 2-D `coef_`, and an intercept for each of its lines."""
    coef = coef if is_sparse(coef) else np.asarray(coef)
    coef, intercept = coef.reshape(1, -1) if coef.ndim == 1 else coef, np.asarray(intercept)
    return coef, intercept if intercept.ndim else np.full(coef.shape[0], intercept)


def _entries(coef: Any, columns: Array) -> Array:
    """coef[:, columns] for a canonical CSR matrix, by bisection. SciPy would walk every column."""
    found, columns = np.zeros((coef.shape[0], len(columns)), coef.dtype), columns.astype(coef.indices.dtype)
    for line, (first, end) in zip(found, itertools.pairwise(coef.indptr.tolist()), strict=True):
        if end > first:
            places = first + coef.indices[first : end - 1].searchsorted(columns)
            np.copyto(line, coef.data[places], where=coef.indices[places] == columns)
    return found


def _densified(coef: Any, X: Any) -> tuple[Array, Any]:
    """A sparse `coef_` as an array. For a few sparse rows, both get one column for each stored value."""
    if is_sparse(X) and X.shape[1] == coef.shape[1] and coef.format == "csr" and coef.has_canonical_format:
        X = checks.features(X)
        values = X.data[: X.indptr[-1]]
        if 0 < len(values) * _LOOKUP_COST < X.shape[1] and np.isfinite(values).all():
            places = np.arange(len(values), dtype=X.indices.dtype)
            narrow = type(X)((values, places, X.indptr), (X.shape[0], len(values)))
            return _entries(coef, X.indices[: len(values)]), narrow
    return coef.toarray(), X


def predict(coef: Any, intercept: Array, classes: Array, form: int | None, X: Any) -> Array:
    """Numbers in one of the forms of `drivers.predict`, or for None labels. One line has 1-D scores.

    The result is a NumPy array even for a Dask X, as scikit-learn's tools expect.
    """
    if is_sparse(coef):
        coef, X = _densified(coef, X)
    if len(coef) != 1 or len(classes) != 2:
        result = np.asarray(Model(coef.T, intercept, classes)._predict(X, form))
        return result[:, 1] - result[:, 0] if form == SCORES and len(coef) == 2 else result
    log_odds = np.asarray(Model(coef.T, intercept, classes[1:])._predict(X, SCORES))[:, 0]
    if form is None:
        return np.asarray(classes)[(log_odds > 0).view(np.uint8)]
    if form == SCORES:
        return log_odds
    scores = np.zeros((len(log_odds), 2), log_odds.dtype)
    scores[:, 1] = log_odds
    return (softmax if form == PROBABILITIES else log_softmax)(scores, out=scores)
