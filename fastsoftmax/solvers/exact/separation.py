"""Finding unpenalised weights along which the loss falls for ever (Albert and Anderson, 1984)."""

import math

import numpy as np

from fastsoftmax.data.moves import count_signs
from fastsoftmax.kernels.fitting.algebra import combine
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.cholesky import multiply
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.base import Iterate
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.active_set import QuadraticModel, minimise
from fastsoftmax.solvers.exact.methods.base import Method
from fastsoftmax.solvers.exact.methods.newton_step import vector_over
from fastsoftmax.solvers.exact.plan import Verdict
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


def separates(objective: ScaledObjective, direction: Array, truth: ScaledObjective | None = None) -> bool:
    """Whether a direction widens some row's margin, and narrows none by more than rounding or a settling fit.

    An outlier's margin grows along any direction, so a gain counts only up to the size of typical moves.
    Those are measured on the `truth`, if the objective has rows pulled in. Such a row has lost its one-hot
    level, so the bias could seem to move it alone.
    """
    if objective.data.targets.smoothing:
        return False
    gain, loss = objective.margin_changes(direction)
    if not plan.is_escape(gain, loss):
        return False
    if not len(objective.far):
        return True
    near = aligned_copy(direction)
    weights = objective.layout.weights(near)
    typical = (np.ptp(weights[objective.far], axis=1) * objective.typical[objective.far]).max()
    weights[objective.far] = 0
    return loss <= plan.ESCAPE_LOSS * max(typical, *(truth or objective).margin_changes(near))


def is_undetermined(here: Point, direction: Array, allowed: float) -> bool:
    """Whether a direction moves ordinary rows' margins very far, and a long step along it costs nothing.

    That is a sign of separation, but no proof. With three or more classes the part without curvature can miss
    a real one: it treats alike two classes that overlap, which can narrow their margins over a third.
    """
    objective = here.objective
    if objective.data.targets.smoothing or objective.layout.classes < 3:
        return False
    near = aligned_copy(direction)
    objective.layout.weights(near)[objective.far] = 0
    gain = min(objective.margin_changes(each)[0] for each in (direction, near))
    if not gain > plan.SATURATING_MARGIN:
        return False
    combine(near, plan.FLAT_LEAP / gain, direction, 1.0, here.parameters)
    return objective.measure(near, here.penalty).objective <= here.value + allowed


def along_empty_cells(objective: ScaledObjective, penalty: Penalty) -> Array | None:
    """A direction that separates by single columns, if there is one. It serves for any number of parameters.

    Where a column has one sign, and is zero in all of a class's rows, that class's weight can fall for ever.
    """
    if not objective.certain:
        return None
    below, above = objective.data.total(count_signs)[0] > 0
    sides = (below.any(axis=1) * 1.0 - above.any(axis=1)) * objective.unpenalised(penalty)
    moves = sides[:, None] * (~(below | above) & (objective.shares > 0))
    if not moves.any():
        return None
    scales = np.sqrt(objective.spreads + (objective.spreads == 0))
    return objective.packed(moves / scales[:, None], np.zeros(objective.layout.classes))


class Separation:
    """What one fit has found so far."""

    escape: Array | None = None  # a direction in which the loss falls for ever
    is_proved = True  # or else that direction only leaves the loss as it is

    def __init__(self, penalty: Penalty, tol: float) -> None:
        self._penalty, self._tol, self._has_counted_cells = penalty, tol, False

    def look(self, method: Method, reached: Iterate, verdict: Verdict | None) -> Verdict | None:
        """After a step, return the verdict that holds. `reached` is the method's point on the true rows."""
        truth, here, (value, _, error) = reached.objective, method.here, reached.figures
        assert isinstance(truth, ScaledObjective)
        if error == 0 and value < self._tol and truth.certain:
            direction = here.unpenalised_part(here.parameters)
            is_alone = self._penalty.strength == 0 and truth.data.targets.offsets is None
            if is_alone or separates(here.objective, direction, truth):  # complete, so the infimum is 0
                self.escape = direction
                return Verdict.PROVED
        # Separation shows once little is left to gain.
        if self.escape is None and verdict is not Verdict.GIVES_WAY and method.gap < plan.BOUNDED * self._tol:
            self.escape = self._find_escape(method, truth, verdict is not None)
        return Verdict.JUDGED if self.escape is not None and method.has_little_left else verdict

    def _find_escape(self, method: Method, truth: ScaledObjective, has_ended: bool) -> Array | None:
        here, direction = method.here, method.runaway(has_ended)
        if direction is None:
            return None
        direction = here.unpenalised_part(direction)
        if separates(here.objective, direction, truth):
            return direction
        # A row that other columns saturate leaves a weight free to lie on either side of zero.
        if has_ended and separates(here.objective, opposite := aligned_copy(-direction), truth):
            return opposite
        if (has_ended or not method.only_descends) and not self._has_counted_cells:
            self._has_counted_cells = True
            if (by_cells := along_empty_cells(here.objective, self._penalty)) is not None:
                return by_cells
        if has_ended and is_undetermined(here, direction, self._tol * here.value):
            self.is_proved = False
            return direction
        return None


def _sparsest(objective: ScaledObjective, penalty: Penalty, vector: Array) -> Array:
    """Among directions that move the scores nearly alike, one with few weights: a lasso."""
    support = objective.whole_columns(np.flatnonzero(objective.unpenalised(penalty)))
    gram = objective.exact_hessian(objective.zeros(), support)
    slopes, lengths = -multiply(gram, vector[support.places]), np.sqrt(gram.diagonal())
    curvature = -float((vector[support.places] * slopes).sum())
    if curvature <= 0:  # it is lost in rounding
        return vector
    l1 = plan.NAMING_L1 * math.sqrt(curvature) * lengths * (support.columns < objective.layout.features)
    lasso = QuadraticModel(support, gram, slopes, 0 * lengths, l1, 0 * lengths, lengths, plan.NAMING_L1 * l1)
    return vector_over(objective, support, minimise(lasso, objective.layout.classes, plan.FLAT_PIVOT).step)


def at_fault(objective: ScaledObjective, penalty: Penalty, direction: Array) -> dict[int, Array]:
    """The features that move the scores most along a direction, most first, each with its classes."""
    if plan.has_few_parameters(objective) and objective.dtype == FLOAT64:
        direction = _sparsest(objective, penalty, direction)
    weights = objective.layout.weights(direction)
    middle = np.sort(weights, axis=1)[:, weights.shape[1] // 2, None]
    moves = abs(weights - middle) * np.sqrt(objective.reaches[:, None])
    large = moves > plan.NAMING_SHARE * moves.max(initial=0.0)
    return {
        int(j): np.flatnonzero(large[j]) for j in np.argsort(-moves.max(axis=1))[: large.any(axis=1).sum()]
    }
