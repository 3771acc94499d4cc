"""A point of a descent, and the line from it to the next."""

import math

from fastsoftmax.kernels.fitting.algebra import combine, team_of
from fastsoftmax.kernels.fitting.l1 import run_advance, run_pseudo_gradient
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.objective import Figures, Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.groups import Sides
from fastsoftmax.solvers.exact.line_search import Probe
from fastsoftmax.support.arrays import Array


class Point:
    """Parameters, with what `measure` last found there."""

    figures: Figures
    sides: Sides  # under a grouped penalty

    def __init__(self, objective: ScaledObjective, penalty: Penalty, parameters: Array) -> None:
        self.objective, self.penalty, self.parameters = objective, penalty, parameters
        self.gradient = objective.zeros()  # of all but the L1 penalty
        self.pseudo_gradient = objective.zeros() if penalty.l1 else self.gradient  # the shortest subgradient

    @property
    def value(self) -> float:
        return self.figures.objective

    def measure(self) -> None:
        self.figures = self.objective.measure(self.parameters, self.penalty, self.gradient)
        objective, x, l1 = self.objective, self.parameters, self.penalty.l1
        if l1 and self.penalty.grouped:
            self.sides = Sides(objective, l1, x, self.gradient, self.pseudo_gradient)
        elif l1:
            run_pseudo_gradient[x.dtype](
                team_of(x),
                objective.layout,
                l1,
                objective.factor_vector,
                x,
                self.gradient,
                self.pseudo_gradient,
            )

    def loss_slopes(self) -> Array:
        """The gradient of the loss alone."""
        objective, slopes = self.objective, aligned_copy(self.gradient)
        ridges = objective.per_feature(self.penalty.l2)
        objective.feature_combine(slopes, None, slopes, -ridges, self.parameters)
        return slopes

    def advance(self, length: float, direction: Array, out: Array) -> None:
        """out = parameters + length * direction. Under L1 it stays in the orthant, as in OWL-QN."""
        x = self.parameters
        if self.penalty.l1 and not self.penalty.grouped:
            run_advance[x.dtype](
                team_of(x),
                self.objective.layout,
                self.objective.factor_vector,
                x,
                self.pseudo_gradient,
                length,
                direction,
                out,
            )
        else:
            combine(out, length, direction, 1.0, x)
        if self.penalty.grouped:
            self.sides.confine(out)

    def probe(
        self, direction: Array, there: "Point", room: tuple[Array, Array], length: float
    ) -> Probe | None:
        """Move `there` along a direction from here. `room` receives the step and the change of gradient."""
        step, change = room
        self.advance(length, direction, there.parameters)
        first = combine(step, 1.0, there.parameters, -1.0, self.parameters, self.pseudo_gradient)
        if first < 0:
            there.measure()
            last = first + combine(change, 1.0, there.gradient, -1.0, self.gradient, step)
            if self.penalty.grouped:
                last += self.sides.add_turn(there.sides, change, step)
            return Probe(there.value - self.value, first, last)
        if not self.penalty.l1 and math.isfinite(first):
            return None
        # Overflow, or so many weights stopped at zero that it is uphill.
        return Probe(math.nan, math.nan, math.nan)


def starting_point(objective: ScaledObjective, penalty: Penalty, start: Array) -> tuple[Point, bool]:
    """A measured point, and whether it has zero weights. A worse start is saturated, and is dropped."""
    point, cold = Point(objective, penalty, start), not start.any()
    objective.prepare_start(start, penalty)
    point.measure()
    if cold or point.value <= objective.saturated_value:
        return point, cold
    start.fill(0)
    return starting_point(objective, penalty, start)
