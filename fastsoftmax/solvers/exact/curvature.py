"""A preconditioner from a sample of the Hessian, kept up to date as the budget says."""

from functools import partial

import numpy as np

from fastsoftmax.kernels.fitting.scaling import Ridge
from fastsoftmax.problem.hessian.preconditioner import Preconditioner
from fastsoftmax.problem.hessian.sampled import SampledHessian
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.conjugate_gradients import Operator
from fastsoftmax.solvers.exact.groups import Bend
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.schedule.budget import Budget
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


class Curvature:
    """The Hessian's approximate inverse at some recent point. A path keeps it from fit to fit."""

    hessian: SampledHessian

    def __init__(self, objective: ScaledObjective, penalty: Penalty) -> None:
        self.objective, self.budget, self.trace = objective, Budget(objective, penalty), Trace()
        self._preconditioner = Preconditioner(objective.layout, objective.dtype, objective.fit_bias)
        self._bend: Bend | None = None

    def assume_zero_weights(self, value: float) -> bool:
        """Precondition by the curvature at zero weights, which needs no sample, if that will do."""
        objective, by_class = self.objective, self.objective.first_curvatures
        if enough := self.budget.spares_first_sample(by_class, value):
            self._preconditioner.assume(objective.spreads, by_class, self.budget.first_ridge())
        return enough

    def refresh(self, here: Point, damping: float) -> None:
        """Draw a new sample, and from it a preconditioner unless the old factors are to stay."""
        budget, timed = self.budget, self.trace.timed
        self._draw(here)
        blocks = budget.blocks_due(self.hessian.size)
        if here.penalty.l1 and budget.blocks:  # Newton-CG has left them, and they do not respect zeros
            self._factorise(0)
        if blocks or not budget.blocks:
            timed("scale", self._preconditioner.rescale, self.hessian, budget.scaling_ridge(damping, blocks))
        if blocks:
            self._factorise(blocks)

    def smooth_inverse(self, here: Point, own: Array, damping: float, cushion: float) -> Operator:
        """From a new sample: an approximate inverse of the Hessian plus a diagonal, to serve a whole solve.

        `own` is that diagonal. Under a plain L2 penalty the usual ridge stands in, so old factors serve.
        """
        budget = self.budget
        budget.sample_everything()
        self._draw(here, cushion)
        is_plain = not here.penalty.l1 and self.objective.factors is None
        blocks = budget.smooth_blocks(self.hessian.size, is_plain)
        if is_plain:
            ridge = budget.scaling_ridge(damping, blocks)
        else:
            ridge = Ridge(0.0, max(damping, schedule.LEAST_CURVATURE), self.objective.reaches, None, own)
        if blocks or not (is_plain and budget.blocks):
            self.trace.timed("scale", self._preconditioner.rescale, self.hessian, ridge)
            self._factorise(blocks)
        return partial(self._preconditioner.apply, level=False)

    def _draw(self, here: Point, cushion: float = 0.0) -> None:
        vars(self).pop("hessian", None)  # its copied rows must go before the next come
        quota = self.budget.quota()._replace(cushion=cushion)
        self.hessian = self.trace.timed("sample", self.objective.sample_hessian, here.parameters, quota)
        self.budget.note_sample(self.hessian, here.value)

    def _factorise(self, blocks: int) -> None:
        picking, jitter = self.budget.picking(blocks), schedule.JITTER[self.objective.dtype.itemsize]
        self.trace.timed("factorise", self._preconditioner.factorise, self.hessian, picking, jitter)
        self.budget.note_factors(blocks, self._preconditioner.independence())

    def settle_at(self, here: Point) -> None:
        """Take up the L1 part's face at a point, and a grouped one's curvature."""
        self._preconditioner.restrict(here.parameters, here.pseudo_gradient)
        if here.penalty.grouped:
            objective, roots = self.objective, self._preconditioner.whole.roots
            with np.errstate(divide="ignore"):
                diagonal = np.where(roots > 0, 1 / roots, 0)
            own = objective.feature_dots(diagonal, diagonal) / objective.layout.classes
            self._bend = Bend(objective, here.penalty.l1, here.sides, own)

    def precondition(self, vector: Array, out: Array) -> None:
        penalty, bend = self.budget.penalty, self._bend if self.budget.penalty.grouped else None
        if bend:
            vector = bend.shrunk(vector, self.objective.zeros())
        self.trace.timed(
            "precondition", self._preconditioner.apply, vector, out, penalty.grouped or not penalty.l1
        )
        if bend:
            bend.shrunk(out, out)
        self.budget.spend(self.budget.preconditioner_work)
