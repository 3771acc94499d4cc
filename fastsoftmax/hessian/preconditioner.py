"""An approximate inverse of a Hessian: block Jacobi, with a block for each class.

A class's features are centred under its own curvature, which uncouples them from its bias. They are then
scaled to a unit diagonal and, if there are factors, decorrelated.
"""

import functools
from typing import Any

import numpy as np

from fastsoftmax.hessian.operator import Hessian, Picking
from fastsoftmax.kernels.operands.layout import Array, Layout, aligned_zeros
from fastsoftmax.kernels.solver.algebra import team_of
from fastsoftmax.kernels.solver.correlations import Factors, decorrelate
from fastsoftmax.kernels.solver.l1 import run_mask
from fastsoftmax.kernels.solver.scaling import (
    FIRST_HALF,
    SECOND_HALF,
    WHOLE,
    Ridge,
    Scaling,
    run_prepare,
    run_scale,
)


class Preconditioner:
    def __init__(self, layout: Layout, dtype: np.dtype[Any], fit_bias: bool) -> None:
        self._layout, self._fit_bias = layout, fit_bias
        self._whole = self._scaling = Scaling(
            aligned_zeros(layout.size, dtype), aligned_zeros(layout.size, dtype)
        )
        self._factors = Factors()

    def assume(self, spreads: Array, by_class: Array, ridge: Ridge) -> None:
        """Scale for centred features with these mean squares, where every row has the same curvature."""
        means, squares = self._whole
        means.fill(0)
        np.multiply.outer(spreads, by_class, out=self._layout.weights(squares), casting="same_kind")
        self._layout.bias(squares)[:] = by_class
        self._scale_by_moments(ridge)

    def rescale(self, hessian: Hessian, ridge: Ridge) -> None:
        """Scale for hessian + ridge. This lifts a restriction, and leaves the factors as they are."""
        for squared, sums in enumerate(self._whole):
            sums.fill(0)
            hessian.add_moments(bool(squared), sums)
        self._scale_by_moments(ridge)

    def _scale_by_moments(self, ridge: Ridge) -> None:
        layout, roots = self._layout, self._whole.roots
        bias, totals = roots[layout.bias_start :], layout.bias(roots) + ridge.damping
        bias[:] = 0
        if self._fit_bias:
            np.divide(1, totals, out=bias[: len(totals)], where=totals > 0)
        run_prepare[bias.dtype](team_of(roots), layout, ridge, bias, self._whole)
        np.sqrt(bias, out=bias)
        self._scaling, self._ridge = self._whole, ridge

    def factorise(self, hessian: Hessian, picking: Picking, jitter: float) -> None:
        """Decorrelate as well, from now on. `jitter` is a share of the diagonal that is added to it."""
        self._factors = Factors()  # free the old ones first
        self._factors = hessian.factorise(self._scaling, picking, self._ridge, jitter)

    def independence(self) -> float:
        """About the share of a feature's spread that the others do not explain, by the factors' pivots."""
        features, (matrices, blocks, _) = self._layout.features, self._factors
        inverses = matrices.reshape(blocks, features + 1, -1)[:, features, :features]
        return 1 / max(float(np.square(inverses).mean()), 1.0) if features else 1.0

    def restrict(self, a: Array, b: Array) -> None:
        """Give zero in the weights where both a and b are zero. Any factors must then be built anew."""
        if self._scaling is self._whole:
            self._scaling = Scaling(self._whole.means, aligned_zeros(len(a), a.dtype))
        run_mask[a.dtype](team_of(a), self._layout, a, b, self._whole.roots, self._scaling.roots)

    def apply(self, vector: Array, out: Array, level: bool) -> None:
        """out = the approximate inverse times a vector. With `level`, each feature's weights sum to zero."""
        scale = functools.partial(run_scale[out.dtype], team_of(out), self._layout, self._scaling)
        if self._factors.blocks:
            scale(FIRST_HALF, level, vector, out)
            decorrelate(self._layout, self._factors, out)
        scale(SECOND_HALF if self._factors.blocks else WHOLE, level, vector, out)
