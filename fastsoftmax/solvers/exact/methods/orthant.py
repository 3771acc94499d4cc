"""The L1 part's kink, for L-BFGS: OWL-QN (Andrew and Gao, 2007), with a half-space for each group.

The penalty is smooth wherever a group is not zero. A step stays on the side where it starts.
"""

import numpy as np

from fastsoftmax.kernels.fitting.groups import run_group_dots
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


class Orthant:
    def __init__(self, here: Point, kinks: Array, curvatures: Array) -> None:
        """Each parameter has an L1 penalty in `kinks`, and about this curvature from the loss."""
        self._here, x, slopes = here, here.parameters, here.gradient
        lengths, self._is_smooth = self._lengths(x), kinks == 0
        self._at_zero = (lengths == 0) & ~self._is_smooth
        excess = np.maximum(self._lengths(slopes) - kinks, 0) * self._at_zero
        self._free = ~self._at_zero | (excess > 0)
        sides = np.where(self._at_zero, -slopes, x) * self._free
        sizes = self._lengths(sides)
        self._units = sides / np.where(sizes > 0, sizes, np.inf)
        self.pseudo_gradient = aligned_copy((slopes + kinks * self._units) * self._free)
        if here.penalty.grouped:  # across its direction, a group has the curvature kink / length too
            own = self._dots(curvatures, np.ones_like(x)) / here.objective.layout.classes * lengths + excess
            self._shrink = np.sqrt((own + self._is_smooth) / (own + self._is_smooth + kinks))

    def _dots(self, a: Array, b: Array) -> Array:
        """For each parameter, over its group."""
        if not self._here.penalty.grouped:
            return a * b
        run_group_dots[a.dtype](self._here.objective.layout, a, b, dots := np.empty_like(a))
        return dots

    def _lengths(self, vector: Array) -> Array:
        return np.sqrt(self._dots(vector, vector)) if self._here.penalty.grouped else abs(vector)

    def restricted(self, vector: Array) -> Array:
        """On both sides of the loss's preconditioner, this makes it one for the loss and the penalty."""
        if not self._here.penalty.grouped:
            return vector * self._free
        return self._shrink * vector + (1 - self._shrink) * self._dots(vector, self._units) * self._units

    def confine(self, moved: Array) -> None:
        """A group that would turn about stops at zero, and one leaves zero only straight downhill."""
        along = self._dots(moved, self._units)
        np.copyto(moved, along * self._units, where=self._at_zero)
        moved *= self._is_smooth | (along > 0)
        moved += 0.0  # -0.0 becomes 0.0
