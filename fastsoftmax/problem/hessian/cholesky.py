"""Solves with dense matrices that are positive semi-definite, and may be singular."""

from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastsoftmax.kernels.fitting.cholesky import BAND, Factors, run_factorise
from fastsoftmax.kernels.fitting.substitution import run_solve
from fastsoftmax.kernels.operands.layout import aligned_zeros, lay_out
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array

# A solve waits on the cache, and costs this much for each entry of a matrix.
SOLVE_WORK = 8


def multiply(matrix: Array, vector: Array) -> Array:
    """Without BLAS, whose threads would change the bits."""
    return np.einsum("ij,j->i", matrix, vector)


def matrix_room(count: int, size: int, dtype: DTypeLike) -> Array:
    """Zero matrices, with the padding and the two more lines that their factors need."""
    pitch = lay_out(size, 1, False, np.dtype(dtype).itemsize).pitch
    return aligned_zeros(count * (size + 2) * pitch, dtype).reshape(count, size + 2, pitch)


class Cholesky:
    """Factors in which a variable is flat if the earlier ones leave under `least` of its scale squared."""

    def __init__(self, room: Array, scales: Array, least: float, *, holds_flat: bool = True) -> None:
        """Factorise a `matrix_room` in place. A flat variable is held at zero, or else solved for alone."""
        count, size, pitch = len(room), room.shape[1] - 2, room.shape[2]
        self._room, self._factors, self._least = room, Factors(room, count, size, pitch), least
        self._inverse_pivots, self.inverse_scales = room[:, size, :size], room[:, size + 1, :size]
        np.divide(1, scales, out=self.inverse_scales, where=scales > 0, casting="same_kind")
        team = team_for(count * size**3 / 6)
        for first, end in costs.spans(-(-size // BAND), count * size**2 * BAND / 2):
            run_factorise[room.dtype](team, self._factors, first, end, least, float(not holds_flat))
        self.flat = self._inverse_pivots[0] == 0  # in the first matrix

    @classmethod
    def of(cls, matrix: Array, scales: Array, least: float) -> Self:
        """One factor, in float64."""
        room = matrix_room(1, len(matrix), FLOAT64)
        room[0, :-2, : len(matrix)] = matrix
        return cls(room, scales, least)

    def lower(self) -> Array:
        """L, with L Lᵀ the first matrix. A flat variable's column is zero."""
        upper, inverses = np.triu(self._room[0, :-2, : len(self.flat)], 1), self.inverse_scales[0]
        np.fill_diagonal(upper, ~self.flat / (self._inverse_pivots[0] + self.flat))
        return upper.T / np.where(inverses > 0, inverses, np.inf)[:, None]

    def release(self, variables: Array) -> None:
        """Let some flat variables move, as if they had the least curvature."""
        self._inverse_pivots[0, variables] = self._least**-0.5

    def solve_parts(self, places: Array, vector: Array, out: Array) -> None:
        """Each line of `places` is a part of the vectors, and takes the next matrix, or the only one."""
        assert vector.dtype == out.dtype == self._room.dtype
        team = team_for(SOLVE_WORK * places.size * self._factors.size)
        run_solve[self._room.dtype](team, self._factors, len(places), places, vector, out)

    def solve(self, vector: Array) -> Array:
        """The first matrix's inverse times a vector."""
        result = np.array(vector, self._room.dtype)
        self.solve_parts(np.arange(len(result))[None], result, result)
        return result
