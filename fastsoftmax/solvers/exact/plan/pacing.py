"""Which shape a preconditioner has, and when it is renewed.

A dearer shape is built once as much work has been done without it, so it at most doubles a fit's cost.
"""

import enum
import math

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.problem.hessian.cholesky import SOLVE_WORK
from fastsoftmax.problem.hessian.matrix import Sample, rows_drawn_from, term_work
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan

# A sample has this many terms for each line of its matrix, or up to CHEAP_TERMS if they cost under one step.
TERMS_EACH, CHEAP_TERMS = 12, 8192
# A solve with factors may cost this many steps without them.
MOST_SOLVE_STEPS = 3
# A preconditioner serves for WAIT times its own work. It is then renewed if the objective is under CHANGED
# of what it was.
WAIT, CHANGED = 2.5, 0.97
# Factors may cost FIRST_STEPS at once. Conjugate gradients take many passes, so theirs may cost SOLVE_PASSES.
FIRST_STEPS, SOLVE_PASSES = 3, 50
# With no penalty, factors get this share of the curvature, or weights that a sample misses would run away.
UNPENALISED_RIDGE = 1e-3


class Shape(enum.IntEnum):
    SCALING = enum.auto()  # of each class's features
    SHARED = enum.auto()  # that, around one factor of their correlations
    BY_CLASS = enum.auto()  # a factor for each class
    WHOLE = enum.auto()  # one factor of the whole Hessian


# New factors of these shapes know the curvature better than L-BFGS's old pairs, which would overrule them.
REPLACE_PAIRS = Shape.BY_CLASS, Shape.WHOLE


def _matrices(objective: ScaledObjective, shape: Shape) -> tuple[int, int]:
    """How many, and of what size."""
    if shape is Shape.WHOLE:
        return 1, objective.parameter_count
    return objective.layout.classes if shape is Shape.BY_CLASS else 1, objective.layout.features + 1


def _step_work(objective: ScaledObjective) -> float:
    """A pass, and L-BFGS's sweeps over its vectors."""
    return objective.pass_work + 20 * objective.vector_work


def _term_work(objective: ScaledObjective) -> float:
    return term_work(objective.layout.features, objective.stored_per_row, objective.layout.sparse)


def _terms(objective: ScaledObjective, shape: Shape) -> float:
    count, size = _matrices(objective, shape)
    return max(TERMS_EACH * size, min(_step_work(objective) / (count * _term_work(objective)), CHEAP_TERMS))


def sample(objective: ScaledObjective, shape: Shape) -> Sample:
    return Sample(float(_terms(objective, shape)), plan.leverage_metric(objective))


def damping(objective: ScaledObjective, penalty: Penalty, shape: Shape, value: float) -> float:
    """What L-BFGS's preconditioner adds to each class's curvature."""
    share = UNPENALISED_RIDGE if shape > Shape.SCALING and not objective.bounds(penalty) else 0.0
    return share * min(value, 1.0) / len(objective.shares) + plan.LEAST_CURVATURE


class Pacing:
    """It lasts for a path, but each fit may choose a dearer shape."""

    def __init__(self, objective: ScaledObjective) -> None:
        self._objective, self._step_work = objective, _step_work(objective)
        shapes = [Shape.WHOLE] + ([Shape.BY_CLASS, Shape.SHARED] if objective.layout.classes > 1 else [])
        self._costs = {shape: self._factor_work(shape) for shape in shapes if self._fits(shape)}
        self._costs[Shape.SCALING] = self._step_work + 30 * objective.vector_work
        if Shape.SHARED in self._costs:
            self._costs[Shape.SHARED] += self._costs[Shape.SCALING]
        self._shape: Shape | None = None
        self._since = 0.0  # work, since the last renewal

    def _solve_work(self, shape: Shape | None) -> float:
        if shape is None or shape is Shape.SCALING:
            return 0.0
        # A step solves twice: for its direction, and for that direction's scale.
        return 2 * SOLVE_WORK * self._objective.parameter_count * _matrices(self._objective, shape)[1]

    def _fits(self, shape: Shape) -> bool:
        count, size = _matrices(self._objective, shape)
        # Blocks of rows are summed in float64.
        itemsize = self._objective.dtype.itemsize if self._objective.data.in_memory else 8
        has_room = count * (size + 16) ** 2 * itemsize < plan.FACTOR_BYTES
        return has_room and self._solve_work(shape) < MOST_SOLVE_STEPS * self._step_work

    def _factor_work(self, shape: Shape) -> float:
        objective, (count, size) = self._objective, _matrices(self._objective, shape)
        classes, terms = len(objective.shares), count * _terms(objective, shape)
        rows = rows_drawn_from(objective.rows, terms)
        choices = rows * (classes * (classes - 1) / 2 if shape is Shape.WHOLE else classes)
        scoring = objective.pass_work * rows / objective.rows
        drawing = 60 * costs.PYTHON_WORK + scoring + costs.MEMORY_WORK * choices
        return drawing + min(terms, choices) * _term_work(objective) + count * size**2 * (size / 4 + 64)

    def begin_fit(self, penalty: Penalty) -> None:
        self._has_kinks, self._spent, self._value = penalty.l1 > 0, 0.0, math.inf

    def spend_step(self, passes: float) -> None:
        work = self._step_work + (passes - 1) * self._objective.pass_work + self._solve_work(self._shape)
        self._spent, self._since = self._spent + work, self._since + work

    def _choose(self, shape: Shape) -> Shape:
        self._shape, self._since = shape, 0.0
        return shape

    def for_step(self, value: float, share_left: float) -> Shape | None:
        """The shape to build now, if any. About `share_left` of the work so far is still to come."""
        best = self._shape or Shape.SCALING
        if self._has_kinks:  # factors would have to change whenever a weight reaches or leaves zero
            best = Shape.SCALING
        else:
            credit = (self._spent + FIRST_STEPS * self._step_work) * min(share_left, 1.0)
            best = max(shape for shape, work in self._costs.items() if work < credit or shape is best)
        is_stale = self._since >= WAIT * self._costs[best] and value < CHANGED * self._value
        if best is self._shape and not is_stale:
            return None
        self._value = value
        return self._choose(best)

    def for_solve(self) -> Shape | None:
        """The same before conjugate gradients. Only a plain L2 penalty lets factors be shared."""
        is_plain = not self._has_kinks and self._objective.factors is None
        shapes = [Shape.BY_CLASS, Shape.SHARED] if is_plain else [Shape.BY_CLASS]
        credit = max(SOLVE_PASSES * self._step_work, self._since)
        shape = next((each for each in shapes if self._costs.get(each, math.inf) < credit), Shape.SCALING)
        keeps_old = is_plain and shape < min(self._shape or Shape.SCALING, Shape.BY_CLASS)
        return None if keeps_old else self._choose(shape)
