"""An approximate inverse of a Hessian: block Jacobi, with a block for each class.

A class's features are centred under its own curvature, which uncouples them from its bias. They are then
scaled to a unit diagonal and, if there are factors, decorrelated.
"""

import functools
from typing import Any

import numpy as np

from fastsoftmax.kernels.fitting.algebra import team_of
from fastsoftmax.kernels.fitting.correlations import Factors, decorrelate
from fastsoftmax.kernels.fitting.l1 import run_mask
from fastsoftmax.kernels.fitting.scaling import (
    FIRST_HALF,
    SECOND_HALF,
    WHOLE,
    Ridge,
    Scaling,
    run_prepare,
    run_scale,
)
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros
from fastsoftmax.problem.hessian.sampled import Picking, SampledHessian
from fastsoftmax.support.arrays import Array


class Preconditioner:
    def __init__(self, layout: Layout, dtype: np.dtype[Any], fit_bias: bool) -> None:
        if layout.classes == 1:  # one line or one column is the same vector, and a line is quicker
            layout = layout._replace(sparse=False, pitch=layout.bias_start)
        self.layout, self._fit_bias = layout, fit_bias
        self.whole = self._scaling = Scaling(
            aligned_zeros(layout.size, dtype), aligned_zeros(layout.size, dtype)
        )
        self._factors = Factors()

    def assume(self, spreads: Array, by_class: Array, ridge: Ridge) -> None:
        """Scale for centred features with these mean squares, where every row has the same curvature."""
        self.whole.means.fill(0)
        self.layout.bias(self.whole.means)[:] = by_class
        self.recentre(spreads, ridge)

    def recentre(self, spreads: Array, ridge: Ridge) -> None:
        """The same, once `whole.means` holds Σ curvature * (x, 1) for each class."""
        (sums, squares), layout = self.whole, self.layout
        np.multiply.outer(spreads, layout.bias(sums), out=layout.weights(squares), casting="same_kind")
        layout.bias(squares)[:] = layout.bias(sums)
        self._scale_by_moments(ridge, centred=True)

    def rescale(self, hessian: SampledHessian, ridge: Ridge) -> None:
        """Scale for hessian + ridge. This lifts a restriction, and leaves the factors as they are."""
        for squared, sums in enumerate(self.whole):
            sums.fill(0)
            hessian.add_moments(bool(squared), sums)
        self._scale_by_moments(ridge, centred=False)

    def _scale_by_moments(self, ridge: Ridge, *, centred: bool) -> None:
        layout, roots = self.layout, self.whole.roots
        bias, totals = roots[layout.bias_start :], layout.bias(roots) + ridge.damping
        bias[:] = 0
        if self._fit_bias:
            np.divide(1, totals, out=bias[: len(totals)], where=totals > 0)
        run_prepare[bias.dtype](team_of(roots), layout, ridge, centred, bias, self.whole)
        np.sqrt(bias, out=bias)
        self._scaling, self._ridge = self.whole, ridge

    def factorise(self, hessian: SampledHessian, picking: Picking, jitter: float) -> None:
        """Decorrelate as well, from now on. `jitter` is a share of the diagonal that is added to it."""
        self._factors = Factors()  # free the old ones first
        if picking.blocks:
            self._factors = hessian.factorise(self.whole, picking, self._ridge, jitter)

    def independence(self) -> float:
        """About the share of a feature's spread that the others do not explain, by the factors' pivots."""
        features, (matrices, blocks, _) = self.layout.features, self._factors
        if not blocks:
            return 1.0
        inverses = matrices.reshape(blocks, features + 1, -1)[:, features, :features]
        return 1 / max(float(np.square(inverses).mean()), 1.0) if features else 1.0

    def restrict(self, a: Array, b: Array) -> None:
        """Give zero in the weights where both a and b are zero. There must be no factors."""
        if self._scaling is self.whole:
            self._scaling = Scaling(self.whole.means, aligned_zeros(len(a), a.dtype))
        run_mask[a.dtype](team_of(a), self.layout, a, b, self.whole.roots, self._scaling.roots)

    def apply(self, vector: Array, out: Array, level: bool) -> None:
        """out = the approximate inverse times a vector. With `level`, each feature's weights sum to zero."""
        scale = functools.partial(run_scale[out.dtype], team_of(out), self.layout, self._scaling)
        if self._factors.blocks:
            scale(FIRST_HALF, level, vector, out)
            decorrelate(self.layout, self._factors, out)
        scale(SECOND_HALF if self._factors.blocks else WHOLE, level, vector, out)
