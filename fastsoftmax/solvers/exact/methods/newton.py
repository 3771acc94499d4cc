"""Newton's method on every row and every parameter that may move, in float64, until a bound is proved."""

import math

from fastsoftmax.kernels.fitting.algebra import TINY, combine
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.base import Method, Setting
from fastsoftmax.solvers.exact.methods.newton_step import NewtonReport, flat_part, newton_step, working_set
from fastsoftmax.solvers.exact.plan import NewtonWatch, Verdict
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


class Newton(Method):
    _report: NewtonReport | None = None  # of the last step, unless it had too many parameters

    def _begin(self, start: Array, setting: Setting) -> None:
        self.here, self.gap = Point(self._objective, self._penalty, start), setting.gap
        self.here.measure_start()
        self._there, self._watch = self.here.another(), NewtonWatch(self.here.value, self._tol)

    def step(self) -> None:
        support, self._report = working_set(self.here), None
        if support is None or not plan.affords_newton(self._objective, support.length):
            return
        self._allowed = plan.BOUNDED * self._tol * self.here.value
        self._report = moved, solution, *_ = newton_step(
            self.here, self._there, support, self._allowed, self._trace
        )
        if moved:
            self.here, self._there = self._there, self.here
        self.flat_columns = frozenset(support.columns[solution.sloping].tolist())

    def certify(self) -> Verdict | None:
        if self._report is None:
            return Verdict.GIVES_WAY
        moved, solution, bound, doubt = self._report
        self.gap = (bound if bound < math.inf else solution.decrease) / max(self.here.value, TINY)
        if self._cancels():
            return Verdict.GIVES_WAY
        if bound <= self._allowed:
            self.bound = bound + doubt
            return Verdict.PROVED
        return Verdict.STALLED if self._watch.has_stalled(moved, self.here.value, self.gap) else None

    def _cancels(self) -> bool:
        """Whether nearly equal columns have large, opposite weights. Their matrix then has too few digits."""
        sizes = (
            abs(self._objective.layout.weights(self.here.parameters)).max(axis=1) * self._objective.typical
        )
        return bool(sizes.sum() > plan.MOST_CANCELLING)

    def runaway(self, has_ended: bool) -> Array | None:
        """The last step; or at the end, what has no curvature left."""
        if has_ended:
            return flat_part(self.here)
        step = self._objective.zeros()
        combine(step, 1.0, self.here.parameters, -1.0, self._there.parameters)
        return step
