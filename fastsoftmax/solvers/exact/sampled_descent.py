"""L-BFGS, preconditioned by a sample of the Hessian. Under L1 it is OWL-QN (Andrew and Gao, 2007)."""

import math
from functools import partial

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.certificate import likely_bound
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.lbfgs import LBFGS
from fastsoftmax.solvers.exact.line_search import Accepted, line_search
from fastsoftmax.solvers.exact.newton import newton_iteration, unbounded_block, working_set
from fastsoftmax.solvers.exact.point import Point, starting_point
from fastsoftmax.solvers.exact.schedule import Phase, Verdict
from fastsoftmax.solvers.exact.schedule.course import Schedule
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


class SampledDescent:
    phase = Phase.SAMPLED
    flat = ()

    def __init__(
        self,
        curvature: Curvature,
        penalty: Penalty,
        start: Array,
        tol: float,
        trace: Trace,
    ) -> None:
        objective, self._curvature, self._penalty = curvature.objective, curvature, penalty
        self._objective, self._budget, self._block = objective, curvature.budget, unbounded_block(objective)
        self._budget.penalty = penalty
        self.trace = curvature.trace = trace
        self._memory = LBFGS(objective.layout.size, objective.dtype, schedule.lbfgs_pairs(objective))
        self.here, cold = trace.timed("pass", starting_point, objective, penalty, start)
        self._there, self._direction = Point(objective, penalty, objective.zeros()), objective.zeros()
        self.schedule = Schedule(self._budget, tol, cold)
        self.schedule.stale = not (cold and curvature.assume_zero_weights(self.here.value))
        self.gap = math.inf  # relative, and as far as is known
        self.bound = math.inf  # on f - f*, once that is proved

    def iterate(self) -> Verdict | None:
        """Take a step, and give a verdict if this descent is over."""
        self._step()
        course = self.schedule
        self.gap = course.fall
        likely = math.inf
        if course.wants_bound:
            likely = likely_bound(self.here, self._block) / max(self.here.value, TINY)
        if course.tries_bound(likely) and self._prove():
            return Verdict.PROVED
        if course.outgrows_sample():
            return Verdict.NEEDS_NEWTON
        if not course.needs_help:
            return None
        listed = working_set(self.here)
        return course.successor(None if listed is None else len(listed.columns))

    def _prove(self) -> bool:
        """Take an exact step on the parameters that the penalty does not bound, and see what that proves."""
        self.trace.methods.append("exact Newton on a block")
        allowed = schedule.BOUNDED * self.schedule.tol * self.here.value
        moved, _, bound, doubt = newton_iteration(self.here, self._there, self._block, allowed, self.trace)
        if moved:
            self.here, self._there = self._there, self.here
        if bound <= allowed:
            self.bound, self.gap = bound + doubt, bound / max(self.here.value, TINY)
        return bound <= allowed

    def _step(self) -> None:
        course, curvature, here, memory = self.schedule, self._curvature, self.here, self._memory
        self.trace.methods.append("L-BFGS")
        if course.stale or self._budget.is_sample_due(here.value):
            curvature.refresh(here, course.damping)
        if self._penalty.l1:
            curvature.settle_at(here)
        scale = min(memory.secant_scale(curvature.precondition), schedule.MOST_SCALE)
        memory.direction(here.pseudo_gradient, curvature.precondition, scale, self._direction)
        step = self._move()
        course.note_step(step, self.here.value)

    def _move(self) -> Accepted | None:
        objective, memory = self._objective, self._memory
        probe = partial(self.here.probe, self._direction, self._there, memory.spare())
        rules = schedule.search_rules(schedule.LOOSE_SEARCH, self.here.value, objective.dtype)
        step = self.trace.timed("pass", line_search, probe, self.schedule.length, rules)
        if step is None:
            memory.forget()
            return None
        self.here, self._there, self.trace.length = self._there, self.here, step.length
        memory.keep(step.last_slope - step.first_slope)
        self._budget.spend(step.trials * objective.pass_work + 4 * memory.slots * objective.vector_work)
        return step
