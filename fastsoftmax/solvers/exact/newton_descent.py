"""Newton's method on every row and every parameter that may move, in float64, until a bound is proved."""

import math
from collections.abc import Iterable

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import TINY
from fastsoftmax.objective import Penalty
from fastsoftmax.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.newton import newton_iteration, working_set
from fastsoftmax.solvers.exact.point import Point, starting_point
from fastsoftmax.solvers.exact.schedule import NewtonWatch, Phase, Verdict
from fastsoftmax.solvers.exact.trace import Trace


class NewtonDescent:
    phase = Phase.NEWTON

    def __init__(
        self, objective: ScaledObjective, penalty: Penalty, start: Array, tol: float, trace: Trace
    ) -> None:
        self._tol, self._trace = tol, trace
        self.here, _ = trace.timed("pass", starting_point, objective, penalty, start)
        self._there = Point(objective, penalty, objective.zeros())
        self._watch = NewtonWatch(self.here.value, tol)
        self.gap = math.inf
        self.flat: Iterable[int] = ()

    def iterate(self) -> Verdict | None:
        if (listed := working_set(self.here)) is None:
            return Verdict.TOO_MANY
        self._trace.methods.append("exact Newton")
        report = newton_iteration(self.here, self._there, listed, self._tol, self._trace)
        if report.moved:
            self.here, self._there = self._there, self.here
        self.gap, self.flat = (
            (report.bound if report.bound < math.inf else report.decrease) / max(self.here.value, TINY),
            report.flat,
        )
        if report.bound <= schedule.BOUNDED * self._tol * self.here.value:
            return Verdict.PROVED
        return Verdict.STALLED if self._watch.has_stalled(report.moved, self.here.value) else None
