"""An inverse of the Hessian for few rows and many features, by Woodbury's identity.

A row's Hessian has a term for each class but its likeliest, the anchor: u = (x, 1) in that class's weights,
and minus that in the anchor's. With those as the lines of U, the Hessian is Uᵀ W U. For a diagonal D,

    (Uᵀ W U + D)⁻¹ = D⁻¹ - D⁻¹ Uᵀ (W⁻¹ + U D⁻¹ Uᵀ)⁻¹ U D⁻¹

and a row's W⁻¹ is (diag(1 / p) + 1 / the anchor's p) / its weight.
"""

from typing import Any

import numpy as np

from fastsoftmax.hessian.dense import Cholesky
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.multiply import product
from fastsoftmax.kernels.drivers.predict import PROBABILITIES
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.operands.rows import is_sparse

# A term that adds under this share to the diagonal D is left out.
_LEAST_LEVERAGE = 1e-2
# The matrix is positive definite, so only rounding gives a pivot under this share of its diagonal.
_LEAST_PIVOT = 1e-15


def _times(a: Any, b: Any) -> Array:
    if not is_sparse(a):
        return product(a, b)
    return (a @ b).toarray() if is_sparse(b) else a @ b


class RowsInverse:
    """For one block in float64. Of the terms that weigh most against D, it keeps at most `most_terms`."""

    def __init__(self, block: Block, parameters: Array, scale: float, diagonal: Array, most_terms: int) -> None:
        """`diagonal` is D: (features + 1, classes), or (features + 1, 1) if it is the same for all classes."""
        self._layout, self._inverse = block.layout, 1 / diagonal
        numbers = block.row_numbers(np.arange(block.count))
        self._X = X = block.centred(numbers)
        p, weights = block.numbers(parameters, 0, block.count, PROBABILITIES), scale * block.weights_of(numbers)
        everyone, anchors = np.arange(len(p)), p.argmax(axis=1)

        lengths = _times(X * X, self._inverse[:-1]) + self._inverse[-1]
        lengths = np.broadcast_to(lengths, p.shape)
        leverages = weights[:, None] * p * (lengths + lengths[everyone, anchors, None])
        leverages[everyone, anchors] = 0
        ranked = np.argsort(-leverages, axis=None, kind="stable")[:most_terms]
        rows, classes = np.divmod(np.sort(ranked[leverages.flat[ranked] > _LEAST_LEVERAGE]), p.shape[1])
        self._rows, self._classes, self._anchors = rows, classes, anchors[rows]

        matrix = (rows[:, None] == rows) / (weights * p[everyone, anchors])[rows]
        matrix[np.diag_indices_from(matrix)] += 1 / (weights[rows] * p[rows, classes])
        for c in range(p.shape[1]):
            if c < diagonal.shape[1]:
                gram = _times(X * self._inverse[:-1, c], X.T) + self._inverse[-1, c]
            terms = np.flatnonzero((classes == c) | (self._anchors == c))
            signs = np.where(classes[terms] == c, 1.0, -1.0)
            matrix[np.ix_(terms, terms)] += gram[np.ix_(rows[terms], rows[terms])] * signs * signs[:, None]
        self._factor = Cholesky(matrix, np.sqrt(matrix.diagonal()), _LEAST_PIVOT)

    def apply(self, vector: Array, out: Array) -> None:
        layout, inverse, rows = self._layout, self._inverse, self._rows
        weights, bias = layout.weights(vector) * inverse[:-1], layout.bias(vector) * inverse[-1]
        moves = _times(self._X, weights) + bias
        solved = self._factor.solve(moves[rows, self._classes] - moves[rows, self._anchors])
        residuals = np.zeros(moves.shape)
        residuals[rows, self._classes] = solved
        np.subtract.at(residuals, (rows, self._anchors), solved)
        layout.weights(out)[:] = weights - _times(self._X.T, residuals) * inverse[:-1]
        layout.bias(out)[:] = bias - residuals.sum(axis=0) * inverse[-1]
