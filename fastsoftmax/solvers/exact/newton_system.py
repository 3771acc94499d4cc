"""Newton's equations for every parameter, with the Hessian of every row, in float64.

Adding the same to a feature's weight for every class changes no probability, so the penalty alone sets that
level. It is solved for in closed form. Conjugate gradients find the rest, with each feature's weights measured
against those of its most curved class, the reference.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fastsoftmax.hessian.among_rows import RowsInverse, rank_terms
from fastsoftmax.hessian.dense import Cholesky
from fastsoftmax.hessian.exact import Listed, whole_columns
from fastsoftmax.hessian.full import hessian_diagonal
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.barrier import PenaltyModel
from fastsoftmax.solvers.exact.conjugate_gradients import Progress, conjugate_gradients
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.newton import stiff_block
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.schedule import newton_cg
from fastsoftmax.solvers.exact.schedule.newton_cg import Restraint


class NewtonSystem:
    """(Hessian + the penalty's curvature + damping) step = -(gradient + the penalty's slopes).

    The preconditioner is the sum of two inverses: an exact one on a block of the stiffest columns, and a
    rough one on all of them.
    """

    def __init__(self, here: Point, penalty: PenaltyModel, restraint: Restraint, curvature: Curvature) -> None:
        objective, layout = here.objective, here.objective.layout
        self.here, self._layout, self._curvature = here, layout, curvature
        self._trace, self._cushion = curvature.trace, restraint.cushion
        self.penalty, self._bias_damping = penalty, restraint.damping * here.value
        squares = np.square(objective.typical)[:, None]
        self._damping = self._bias_damping * np.where(squares > 0, squares, 1)
        diagonal = np.broadcast_to(penalty.diagonal, penalty.slopes.shape)
        totals = diagonal.sum(axis=1, keepdims=True)
        self._level_shares = np.divide(diagonal, totals, out=np.full(diagonal.shape, 1 / layout.classes), where=totals > 0)
        self._level = penalty.slopes.sum(axis=1, keepdims=True) / np.where(totals > 0, totals, np.inf)

        self.diagonal = self._trace.timed("Hessian", hessian_diagonal, objective.data, here.parameters, self._cushion)
        classes = np.append((layout.weights(self.diagonal) + diagonal).argmax(axis=1), 0)
        classes[-1] = layout.bias(self.diagonal).argmax()
        self._references = Listed(np.arange(layout.features + 1), classes).places(layout)

        self.loss_slopes = here.loss_slopes()
        self.block = stiff_block(objective, layout.weights(self.diagonal).max(axis=1))
        self._block_places, self._block_factor = self._trace.timed("Hessian", self._factorise_block)
        self._rough_inverse = self._choose_rough_inverse()

    def _factorise_block(self) -> tuple[Array, Cholesky]:
        """Over the block's parameters but the references."""
        layout, (_, diagonal, pair), columns = self._layout, self.penalty, self.block
        listed, classes = whole_columns(columns, layout.classes), np.arange(layout.classes)
        matrix = self.here.objective.exact_hessian(self.here.parameters, listed, self._cushion)
        features = columns[columns < layout.features]
        own = np.broadcast_to(diagonal, self._level_shares.shape)[features, :, None]
        blocks = own * (np.eye(layout.classes) - self._level_shares[features, None, :])
        blocks += self._damping[features, :, None] * np.eye(layout.classes)
        if pair is not None:
            outer = pair[0][features, :, None] * pair[1][features, None, :]
            blocks -= (outer + outer.transpose(0, 2, 1)) / 2
        within = np.arange(len(features))
        matrix.reshape(len(classes), len(columns), len(classes), len(columns))[:, within, :, within] += blocks
        places = listed.places(layout)
        kept = np.flatnonzero(places != self._references[listed.columns])
        matrix = matrix[np.ix_(kept, kept)]
        sizes = matrix.diagonal() + self._bias_damping * (listed.columns[kept] == layout.features)
        np.fill_diagonal(matrix, sizes * (1 + schedule.JITTER[8]))
        return places[kept], Cholesky(matrix, np.sqrt(np.maximum(sizes, 0)), schedule.JITTER[8] / 4)

    def _choose_rough_inverse(self) -> Callable[[Array, Array], None]:
        here, layout, objective = self.here, self._layout, self.here.objective
        own = self.penalty.diagonal + self._damping
        if newton_cg.has_few_rows(objective):
            losses = np.vstack([layout.weights(self.diagonal), layout.bias(self.diagonal)])
            diagonal = np.vstack([own, np.full(own.shape[1], self._bias_damping)])
            diagonal += newton_cg.LEAST_DIAGONAL_SHARE * losses.max(axis=1, keepdims=True)
            terms = rank_terms(objective.data, here.parameters, self._cushion, diagonal)
            if count := newton_cg.terms_to_keep(terms.leverages):
                return self._trace.timed("factorise", RowsInverse, layout, terms, count, diagonal).apply
        layout.weights(vector := objective.zeros())[:] = own
        self._curvature.rebuild(here, vector, self._bias_damping, self._cushion)
        return self._curvature.precondition_smooth

    def _levelled(self, weights: Array) -> Array:
        """Less the level at which the penalty's curvature is least."""
        return weights - np.einsum("jc,jc->j", weights, self._level_shares)[:, None]

    def balance(self, slopes: Array) -> None:
        """Give each reference minus the sum of its column's other slopes, which it has but for rounding."""
        layout = self._layout
        slopes[self._references] = 0
        slopes[self._references[:-1]] = -np.einsum("jc->j", layout.weights(slopes))
        slopes[self._references[-1]] = -layout.bias(slopes).sum()

    def penalty_slopes(self, step: Array) -> Array:
        """Those of the penalty's model, after a step whose level is still to be found."""
        return self.penalty.slopes + self.penalty.times(self.weights_of(step))

    def weights_of(self, step: Array) -> Array:
        """A step's weights, at their best level."""
        return self._levelled(self._layout.weights(step)) - self._level

    def damped(self, step: Array) -> float:
        """The damping's share of a step's curvature."""
        weights = self._layout.weights(step)
        return float(np.einsum("j,jc,jc->", self._damping[:, 0], weights, weights))

    def _multiply(self, step: Array, out: Array) -> None:
        here, layout = self.here, self._layout
        weights = layout.weights(step)
        self._trace.timed("product", here.objective.hessian_product, here.parameters, step, out, self._cushion)
        layout.weights(out)[:] += self.penalty.times(self._levelled(weights)) + self._damping * weights
        self.balance(out)
        self._trace.inner_steps += 1
        self._curvature.budget.spend(schedule.PRODUCT_PASSES * here.objective.pass_work)

    def add_block_step(self, residual: Array, step: Array) -> None:
        """Add the step on the block alone that removes its part of a residual."""
        step[self._block_places] += self._block_factor.solve(residual[self._block_places])

    def _precondition(self, residual: Array, out: Array) -> None:
        layout, objective = self._layout, self.here.objective
        self._trace.timed("precondition", self._rough_inverse, residual, out)
        references = out[self._references]
        layout.weights(out)[:] -= references[:-1, None]
        layout.bias(out)[:] -= references[-1]
        self.add_block_step(residual, out)
        layout.bias(out)[objective.absent if objective.fit_bias else slice(None)] = 0

    def solving(self, loss_slopes: Array, out: Array) -> Iterator[Progress]:
        """Improve a step, whose level `weights_of` then finds."""
        target = self.here.objective.zeros()
        own = self.penalty_slopes(target)
        combine(target, -1.0, loss_slopes)
        self._layout.weights(target)[:] -= own
        self.balance(target)
        room = [self.here.objective.zeros() for _ in range(4)]
        return conjugate_gradients(self._multiply, self._precondition, target, out, room, newton_cg.LEAST_DAMPING)
