"""A preconditioner from the Hessian at a recent point, which is renewed as `plan.pacing` says."""

from functools import cached_property, partial

import numpy as np

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.problem.hessian.curvatures import Place
from fastsoftmax.problem.hessian.matrix import class_hessians, sampled_hessian
from fastsoftmax.problem.hessian.preconditioner import Operator, Scaled, factorised
from fastsoftmax.problem.hessian.product import curvature_sums
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.plan import pacing
from fastsoftmax.solvers.exact.plan.pacing import Pacing, Shape
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array

# A variance is a difference of two sums, which rounding makes unreliable below this share of them.
_LEAST_VARIANCE = 1e-5


class Curvature:
    """A path keeps it from fit to fit."""

    inverse: Operator
    diagonal: Array  # of the last scaling

    def __init__(self, objective: ScaledObjective) -> None:
        self.objective, self.pacing = objective, Pacing(objective)

    def begin_fit(self, penalty: Penalty, trace: Trace, *, is_cold: bool) -> None:
        self._penalty, self.trace, self._is_cold = self.objective.own_penalty(penalty), trace, is_cold
        self.pacing.begin_fit(penalty)

    def renew(self, here: Point, share_left: float) -> Shape | None:
        """For L-BFGS, if it is time. Return the shape that was built."""
        objective, shape = self.objective, self.pacing.for_step(here.value, share_left)
        if shape is not None:
            damping = pacing.damping(objective, self._penalty, shape, here.value)
            by_feature = objective.per_feature(self._penalty.l2) + damping * objective.reaches
            objective.layout.bias(ridge := objective.vector_of(by_feature[:, None]))[:] = damping
            self.trace.timed("precondition", self._build, shape, here, ridge, None, 0.0)
        self._is_cold = False
        return shape

    def renew_for_solve(self, here: Point, ridge: Array, moments: tuple[Array, ...], cushion: float) -> None:
        """For conjugate gradients, which know the Hessian's moments."""
        if (shape := self.pacing.for_solve()) is not None:
            self.trace.timed("precondition", self._build, shape, here, ridge, moments, cushion)

    @cached_property
    def _support(self) -> Support:
        return self.objective.whole_columns(np.arange(self.objective.layout.features))

    def _build(
        self, shape: Shape, here: Point, ridge: Array, moments: tuple[Array, ...] | None, cushion: float
    ) -> None:
        objective, layout, data = self.objective, self.objective.layout, self.objective.data
        vars(self).pop("inverse", None)  # the old factors must go before the new ones come
        if shape is Shape.SCALING:
            self.inverse = self._scaled(here, ridge, moments).apply
            return
        support, sample = self._support, pacing.sample(objective, shape)
        place = Place(here.parameters, 1 / data.total_weight, cushion)
        if shape is Shape.WHOLE:
            room, places = sampled_hessian(data, place, support, sample), support.places[None]
        else:
            room = class_hessians(
                data, place, support.columns[: support.starts[1]], sample, shared=shape is Shape.SHARED
            )
            places = support.places.reshape(layout.classes, -1)
        factor = factorised(room, ridge[places].mean(axis=0) if shape is Shape.SHARED else ridge[places])
        self.inverse = partial(factor.solve_parts, places)
        if shape is Shape.SHARED:
            self.inverse = self._scaled(here, ridge, moments).decorrelated(factor, places)

    def _scaled(self, here: Point, ridge: Array, moments: tuple[Array, ...] | None) -> Scaled:
        """Without the moments, each class is taken to see a feature's whole spread."""
        objective, layout, diagonal = self.objective, self.objective.layout, self.objective.zeros()
        if moments is not None:
            sums = moments[0]
        elif self._is_cold and not layout.sparse:  # every row has the same curvature, and they are centred
            layout.bias(sums := objective.zeros())[:] = objective.first_curvatures
        else:
            sums = curvature_sums(objective.data, here.parameters)
        means, totals = objective.zeros(), layout.bias(sums) + layout.bias(ridge)
        if objective.fit_bias:
            np.divide(layout.weights(sums), totals, out=layout.weights(means))
        if moments is None:
            np.multiply.outer(objective.spreads, totals, out=layout.weights(diagonal), casting="same_kind")
        else:
            np.maximum(moments[1] - means * sums, _LEAST_VARIANCE * moments[1], out=diagonal)
        diagonal += ridge
        layout.bias(diagonal)[:] = totals * objective.fit_bias
        self.diagonal = diagonal
        return Scaled(layout, means, diagonal)
