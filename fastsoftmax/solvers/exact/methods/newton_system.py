"""Newton's equations for every parameter, with the Hessian of every row, in float64.

Adding the same to a feature's weight for every class changes no probability, so the penalty alone sets that
level, in closed form. Conjugate gradients find the rest, with each column's parameters measured against those
of its most curved class, the reference.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastsoftmax.kernels.fitting.algebra import combine
from fastsoftmax.kernels.fitting.supports import places_of
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.hessian.preconditioner import Operator
from fastsoftmax.problem.hessian.product import hessian_moments
from fastsoftmax.solvers.exact.methods.barrier import PenaltyModel
from fastsoftmax.solvers.exact.methods.conjugate_gradients import Progress, conjugate_gradients
from fastsoftmax.solvers.exact.methods.curvature import Curvature
from fastsoftmax.solvers.exact.plan import newton_cg
from fastsoftmax.solvers.exact.plan.newton_cg import Restraint
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


class NewtonSystem:
    """(Hessian + the penalty's curvature + damping) step = -(the loss's slopes + the penalty's)."""

    def __init__(
        self, here: Point, penalty: PenaltyModel, restraint: Restraint, curvature: Curvature
    ) -> None:
        objective, layout = here.objective, here.objective.layout
        self.here, self.penalty, self.loss_slopes = here, penalty, here.loss_slopes()
        self.cushion, self.curvature, self._objective = restraint.cushion, curvature, objective
        self.bias_damping = restraint.damping * here.value
        self.damping = self.bias_damping * np.where(objective.typical > 0, objective.typical, 1) ** 2
        self._own, self.ones = objective.vector_of(penalty.diagonal), objective.vector_of(1.0)
        self._pair = [objective.vector_of(each) for each in penalty.pair]
        totals = objective.feature_dots(self._own, self.ones)
        self.level_inverses = 1 / np.where(totals > 0, totals, np.inf)  # of the penalty's curvature there
        self._level = penalty.slopes.sum(axis=1) * self.level_inverses
        self.ridge = objective.vector_of(penalty.diagonal + self.damping[:, None])

        timed = curvature.trace.timed
        self.moments = _, self.diagonal = timed(
            "Hessian", hessian_moments, objective.data, here.parameters, self.cushion
        )
        classes = (layout.weights(self.diagonal) + penalty.diagonal).argmax(axis=1)
        classes = np.append(classes, layout.bias(self.diagonal).argmax())
        self.references = places_of(layout, np.arange(layout.features + 1), classes)

    def _mean(self, step: Array) -> Array:
        """Each feature's, weighted by the penalty's curvature."""
        return self._objective.feature_dots(self._own, step) * self.level_inverses

    def levelled(self, step: Array) -> Array:
        """A copy of a step, at its best level."""
        result = aligned_copy(step)
        self._objective.feature_combine(result, None, result, -self._mean(step) - self._level, self.ones)
        return result

    def penalty_slopes(self, step: Array) -> Array:
        """Those of the penalty's model, after a step at its best level."""
        slopes, levelled = self._objective.vector_of(self.penalty.slopes), self.levelled(step)
        slopes += self._own * levelled
        self._add_turn(levelled, slopes)
        return slopes

    def _add_turn(self, step: Array, out: Array) -> None:
        """The part of a grouped penalty's curvature that is not diagonal."""
        for a, b in zip(self._pair, reversed(self._pair), strict=True):
            self._objective.feature_combine(out, None, out, self._objective.feature_dots(b, step) / -2, a)

    def damped(self, step: Array) -> float:
        """The damping's part of a step's curvature."""
        return float((self.damping * self._objective.feature_dots(step, step)).sum())

    def balance(self, slopes: Array) -> None:
        """Give each reference minus the sum of its column's other slopes, which it has but for rounding."""
        slopes[self.references] = 0
        slopes[self.references[:-1]] = -self._objective.feature_dots(slopes, self.ones)
        slopes[self.references[-1]] = -self._objective.layout.bias(slopes).sum()

    def _multiply(self, room: Array, step: Array, out: Array) -> None:
        objective, trace = self._objective, self.curvature.trace
        trace.timed("product", objective.hessian_product, self.here.parameters, step, out, self.cushion)
        out += np.multiply(self.ridge, step, out=room)
        objective.feature_combine(out, None, out, -self._mean(step), self._own)
        self._add_turn(step, out)
        self.balance(out)
        trace.inner_steps += 1
        self.curvature.pacing.spend_step(newton_cg.PRODUCT_PASSES)

    def solving(self, loss_slopes: Array, precondition: Operator, out: Array) -> Iterator[Progress]:
        """Improve a step, whose level is then still to be found."""
        target, spare, *room = (self._objective.zeros() for _ in range(6))
        combine(target, -1.0, loss_slopes, -1.0, self.penalty_slopes(target))
        self.balance(target)
        multiply = partial(self._multiply, spare)
        return conjugate_gradients(multiply, precondition, target, out, room, newton_cg.LEAST_DAMPING)
