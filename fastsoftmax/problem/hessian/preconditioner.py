"""Approximate inverses of a Hessian plus a diagonal, the ridge. Vectors are laid out as parameters."""

from collections.abc import Callable

import numpy as np

from fastsoftmax.kernels.fitting.algebra import team_of
from fastsoftmax.kernels.fitting.scaling import FIRST_HALF, SECOND_HALF, WHOLE, Scaling, run_scale
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.problem.hessian.cholesky import Cholesky
from fastsoftmax.support.arrays import Array

# out = matrix @ vector, called as (vector, out).
Operator = Callable[[Array, Array], None]

# A variable with less curvature than this is left out, for float32 could not hold its scale.
_LEAST_DIAGONAL = 1e-36
# Added to a sampled matrix's diagonal, by the size of the dtype: a little more than its rounding.
_JITTER = {4: 2e-6, 8: 1e-12}


class Scaled:
    """Each class's features are centred under its own curvature, and scaled to a unit diagonal."""

    def __init__(self, layout: Layout, means: Array, diagonal: Array) -> None:
        """`diagonal` is that of the centred features. A zero there fixes its parameter."""
        if layout.classes == 1:  # one line or one column is the same vector, and a line is quicker
            layout = layout._replace(sparse=False, pitch=layout.bias_start)
        roots = (diagonal > _LEAST_DIAGONAL) / np.sqrt(np.maximum(diagonal, _LEAST_DIAGONAL))
        self._layout, self._scaling = layout, Scaling(means, roots)

    def apply(self, vector: Array, out: Array, halves: int = WHOLE) -> None:
        run_scale[out.dtype](team_of(out), self._layout, self._scaling, halves, vector, out)

    def decorrelated(self, factor: Cholesky, places: Array) -> Operator:
        """With the correlations of one matrix, which is the mean of the classes' blocks."""
        factor.inverse_scales[:] = factor.inverse_scales > 0

        def apply(vector: Array, out: Array) -> None:
            self.apply(vector, out, FIRST_HALF)
            self._layout.bias(out)[:] = 0  # the solve then centres the features too
            factor.solve_parts(places, out, out)
            self.apply(vector, out, SECOND_HALF)

        return apply


def factorised(room: Array, ridges: Array) -> Cholesky:
    """Sampled matrices in a `matrix_room`, each with more on its diagonal."""
    count, size, pitch = len(room), room.shape[1] - 2, room.shape[2]
    diagonals, jitter = room.reshape(count, -1)[:, : size * pitch : pitch + 1], _JITTER[room.itemsize]
    diagonals *= 1 + jitter
    diagonals += ridges
    return Cholesky(room, np.sqrt(diagonals) * (diagonals > _LEAST_DIAGONAL), jitter / 4, holds_flat=False)
