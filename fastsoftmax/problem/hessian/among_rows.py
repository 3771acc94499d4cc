"""An inverse of the Hessian for few rows and many features, by Woodbury's identity.

A row's Hessian has a term for each class but its likeliest, the anchor: u = (x, 1) in that class's weights,
and minus that in the anchor's. With those as the lines of U, the Hessian is Uᵀ W U. For a diagonal D,

    (Uᵀ W U + D)⁻¹ = D⁻¹ - D⁻¹ Uᵀ (W⁻¹ + U D⁻¹ Uᵀ)⁻¹ U D⁻¹

and a row's W⁻¹ is (diag(1 / p) + 1 / the anchor's p) / its weight.
"""

from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.problem.hessian.cholesky import Cholesky
from fastsoftmax.problem.hessian.curvatures import Place, runs
from fastsoftmax.problem.hessian.product import times
from fastsoftmax.support.arrays import Array

# A term that adds under this share to the diagonal D is left out.
_LEAST_LEVERAGE = 1e-2
# The matrix is positive definite, so only rounding gives a pivot under this share of its diagonal.
_LEAST_PIVOT = 1e-15
# Sparse rows that store this share of their values are multiplied sooner as dense ones.
_DENSE_SHARE = 0.1


class RankedTerms(NamedTuple):
    """Those worth keeping, of most leverage first."""

    X: Any  # centred
    weights: Array  # these three are for each row
    probabilities: Array
    anchors: Array
    rows: Array  # and these for each term
    classes: Array
    leverages: Array  # what it adds to the Hessian, over D


def rank_terms(data: Dataset, parameters: Array, cushion: float, diagonal: Array) -> RankedTerms:
    """For rows in memory. `diagonal` is D: (features + 1, classes), or one column for all the classes."""
    block = data.first_block()
    numbers = block.row_numbers(np.arange(block.count))
    X, weights = block.centred(numbers), block.weights_of(numbers) / data.total_weight
    if is_sparse(X) and X.nnz > _DENSE_SHARE * X.shape[0] * X.shape[1]:
        X = X.toarray()
    p = np.vstack([run.lines.T for run in runs(block, Place(parameters, 1.0, cushion), 0.0)])
    p /= p.sum(axis=1, keepdims=True)
    everyone, anchors = np.arange(len(p)), p.argmax(axis=1)
    lengths = np.broadcast_to(times(X * X, 1 / diagonal[:-1]) + 1 / diagonal[-1], p.shape)
    leverages = weights[:, None] * p * (lengths + lengths[everyone, anchors, None])
    leverages[everyone, anchors] = 0
    ranked = np.argsort(-leverages, axis=None, kind="stable")[: np.count_nonzero(leverages > _LEAST_LEVERAGE)]
    return RankedTerms(X, weights, p, anchors, *np.divmod(ranked, p.shape[1]), leverages.flat[ranked])


class RowsInverse:
    """Of D and the first `count` terms, in float64."""

    def __init__(self, layout: Layout, terms: RankedTerms, count: int, diagonal: Array) -> None:
        self._layout, self._inverse = layout, 1 / diagonal
        self._X, weights, p, anchors, rows, classes, _ = terms
        X, rows, classes = self._X, rows[:count], classes[:count]
        self._rows, self._classes, self._anchors = rows, classes, anchors[rows]
        matrix = (rows[:, None] == rows) / (weights[rows] * p[rows, self._anchors])
        matrix[np.diag_indices_from(matrix)] += 1 / (weights[rows] * p[rows, classes])
        for c in range(p.shape[1]):
            if c < diagonal.shape[1]:
                gram = times(X * self._inverse[:-1, c], X.T) + self._inverse[-1, c]
            own = np.flatnonzero((classes == c) | (self._anchors == c))
            signs = np.where(classes[own] == c, 1.0, -1.0)
            matrix[np.ix_(own, own)] += gram[np.ix_(rows[own], rows[own])] * signs * signs[:, None]
        self._factor = Cholesky.of(matrix, np.sqrt(matrix.diagonal()), _LEAST_PIVOT)

    def apply(self, vector: Array, out: Array) -> None:
        layout, inverse, rows = self._layout, self._inverse, self._rows
        weights, bias = layout.weights(vector) * inverse[:-1], layout.bias(vector) * inverse[-1]
        moves = times(self._X, weights) + bias
        solved = self._factor.solve(moves[rows, self._classes] - moves[rows, self._anchors])
        residuals = np.zeros(moves.shape)
        residuals[rows, self._classes] = solved
        np.subtract.at(residuals, (rows, self._anchors), solved)
        layout.weights(out)[:] = weights - times(self._X.T, residuals) * inverse[:-1]
        layout.bias(out)[:] = bias - residuals.sum(axis=0) * inverse[-1]
