"""Solves with a dense matrix that is positive semi-definite, and may be singular."""

import numpy as np

from fastsoftmax.kernels.fitting.cholesky import BAND, run_factorise, run_solve
from fastsoftmax.kernels.operands.layout import aligned_zeros, lay_out
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array


def multiply(matrix: Array, vector: Array) -> Array:
    """Without BLAS, whose threads would change the bits."""
    return np.einsum("ij,j->i", matrix, vector)


class Cholesky:
    """A factor in which a variable is `flat` if the earlier ones leave under `least` of its scale squared."""

    def __init__(self, matrix: Array, scales: Array, least: float) -> None:
        size, self._scales = len(matrix), scales
        self._pitch = pitch = lay_out(size, 1, False, 8).pitch
        self._factor = aligned_zeros((size + 1) * pitch, FLOAT64).reshape(size + 1, pitch)
        self._inverse_scales = inverse = np.divide(1, scales, out=np.zeros(size), where=scales > 0)
        np.multiply(matrix * inverse, -inverse[:, None], out=self._factor[:size, :size])
        for first, end in costs.spans(-(-size // BAND), size**2 * BAND / 2):
            run_factorise[FLOAT64](team_for(size**3 / 6), self._factor, size, pitch, first, end, least)
        self._inverse_pivots, self._least = self._factor[size, :size], least
        self.flat = self._inverse_pivots == 0

    def lower(self) -> Array:
        """L, with L Lᵀ the matrix. A flat variable's column is zero."""
        size = len(self.flat)
        upper = np.triu(self._factor[:size, :size], 1)
        np.fill_diagonal(upper, ~self.flat / (self._inverse_pivots + self.flat))
        return upper.T * self._scales[:, None]

    def release(self, variables: Array) -> None:
        """Let some flat variables move, as if they had the least curvature."""
        self._inverse_pivots[variables] = self._least**-0.5

    def solve(self, vector: Array) -> Array:
        """matrix⁻¹ vector, with the flat variables at zero."""
        size, (given, result) = len(vector), aligned_zeros(2 * self._pitch, FLOAT64).reshape(2, -1)
        given[:size] = vector * self._inverse_scales
        run_solve[FLOAT64](self._factor, size, self._pitch, given, result)
        return result[:size] * self._inverse_scales
