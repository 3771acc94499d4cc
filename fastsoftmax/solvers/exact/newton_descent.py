"""Newton's method on every row and every parameter that may move, in float64, until a bound is proved."""

import math
from collections.abc import Iterable
from functools import partial

from fastsoftmax.kernels.fitting.algebra import TINY, combine
from fastsoftmax.problem.hessian.exact import Listed
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.active_set import Face
from fastsoftmax.solvers.exact.lbfgs import LBFGS
from fastsoftmax.solvers.exact.line_search import line_search
from fastsoftmax.solvers.exact.newton import newton_iteration, working_set
from fastsoftmax.solvers.exact.point import Point, starting_point
from fastsoftmax.solvers.exact.schedule import NewtonWatch, Phase, Verdict
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


class NewtonDescent:
    phase = Phase.NEWTON

    def __init__(
        self, objective: ScaledObjective, penalty: Penalty, start: Array, tol: float, trace: Trace
    ) -> None:
        self._tol, self._trace = tol, trace
        self.here, _ = trace.timed("pass", starting_point, objective, penalty, start)
        self._there = Point(objective, penalty, objective.zeros())
        self._watch = NewtonWatch(self.here.value, tol)
        self.gap = self.bound = math.inf
        self.flat: Iterable[int] = ()  # columns along which rounding hides where a slope ends

    def iterate(self) -> Verdict | None:
        listed = working_set(self.here)
        if listed is None or not schedule.affords_newton(self.here.objective, len(listed.columns)):
            return Verdict.NEEDS_NEWTON_CG
        self._trace.methods.append("exact Newton")
        allowed = schedule.BOUNDED * self._tol * self.here.value
        moved, solution, bound, doubt = newton_iteration(self.here, self._there, listed, allowed, self._trace)
        if moved:
            self.here, self._there = self._there, self.here
        self.gap = (bound if bound < math.inf else solution.decrease) / max(self.here.value, TINY)
        if self._cancels():
            return Verdict.NEEDS_NEWTON_CG
        if bound <= allowed:
            self.bound = bound + doubt
            return Verdict.PROVED
        if solution.face is not None:
            self.flat = () if solution.exact else listed.columns[solution.face.flat]
            if moved and (steps := schedule.quasi_newton_steps(self.here.objective, self.here.penalty)):
                self._trace.methods.append("L-BFGS")
                self._trace.timed("L-BFGS", self._reuse, solution.face, listed, steps)
        return Verdict.STALLED if self._watch.has_stalled(moved, self.here.value) else None

    def _cancels(self) -> bool:
        """Whether nearly equal columns have large, opposite weights. Their matrix then has too few digits."""
        objective = self.here.objective
        sizes = abs(objective.layout.weights(self.here.parameters)).max(axis=1) * objective.typical
        return bool(sizes.sum() > schedule.MOST_CANCELLING)

    def _reuse(self, face: Face, listed: Listed, steps: int) -> None:
        """Go on by L-BFGS, with a factorised Hessian as its first guess."""
        objective = self.here.objective
        places, direction = listed.places(objective.layout), objective.zeros()
        memory = LBFGS(objective.layout.size, objective.dtype, steps)

        def inverse(vector: Array, out: Array) -> None:
            out[places] = face.solve(vector[places])

        for _ in range(steps):
            memory.direction(self.here.gradient, inverse, 1.0, direction)
            probe = partial(self.here.probe, direction, self._there, memory.spare())
            step = line_search(
                probe, 1.0, schedule.search_rules(schedule.LOOSE_SEARCH, self.here.value, objective.dtype)
            )
            if step is None:
                return
            self.here, self._there = self._there, self.here
            memory.keep(step.last_slope - step.first_slope)
            self._trace.inner_steps += 1
            if -step.first_slope < schedule.QUASI_FALL * self._tol * self.here.value:
                return

    def last_step(self) -> Array:
        step = self.here.objective.zeros()
        combine(step, 1.0, self.here.parameters, -1.0, self._there.parameters)
        return step
