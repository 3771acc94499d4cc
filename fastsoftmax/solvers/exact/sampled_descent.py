"""L-BFGS around a sampled Hessian. Where that is cheap to solve, it is a subsampled Newton method."""

import math
from functools import partial

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.solver.algebra import TINY
from fastsoftmax.objective import Penalty
from fastsoftmax.solvers.exact import l1, schedule
from fastsoftmax.solvers.exact.certificate import estimate_gap, likely_bound
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.lbfgs import LBFGS
from fastsoftmax.solvers.exact.line_search import Accepted, line_search
from fastsoftmax.solvers.exact.newton import NewtonReport, newton_iteration, unbounded_block, working_set
from fastsoftmax.solvers.exact.point import Point, starting_point
from fastsoftmax.solvers.exact.schedule import Phase, Verdict
from fastsoftmax.solvers.exact.schedule.course import Schedule
from fastsoftmax.solvers.exact.trace import Trace


class SampledDescent:
    flat = ()

    def __init__(
        self,
        curvature: Curvature,
        penalty: Penalty,
        start: Array,
        tol: float,
        trace: Trace,
        may_hand_over: bool,
    ) -> None:
        objective, self._curvature, self._penalty = curvature.objective, curvature, penalty
        self._objective, self._budget, self._may_hand_over = objective, curvature.budget, may_hand_over
        self._budget.penalty = penalty
        self.trace = curvature.trace = trace
        self._memory = LBFGS(objective.layout.size, objective.dtype, schedule.lbfgs_pairs(objective))
        self.here, cold = trace.timed("pass", starting_point, objective, penalty, start)
        self._there, self._direction = Point(objective, penalty, objective.zeros()), objective.zeros()
        self.schedule = Schedule(self._budget, tol, self.here.value, cold)
        self.schedule.stale = not (cold and curvature.assume_zero_weights(self.here.value))
        self.gap = math.inf  # relative, and as far as is known

    @property
    def phase(self) -> Phase:
        return self.schedule.phase

    def iterate(self) -> Verdict | None:
        """Take a step, and give a verdict if this descent is over."""
        self._step()
        course, objective, settled = self.schedule, self._objective, True
        self.gap = course.fall
        likely = likely_bound(self.here) / max(self.here.value, TINY) if course.wants_bound else math.inf
        if course.tries_bound(likely) or len(objective.far):
            report = self._newton_on_block()
            if report.bound <= schedule.BOUNDED * course.tol * self.here.value:
                self.gap = report.bound / max(self.here.value, TINY)
                return Verdict.PROVED
            settled = report.settled or not len(objective.far)
        if course.outgrows_sample(likely):
            return Verdict.NEEDS_NEWTON
        if course.falters or course.wants_estimate:
            listed = working_set(self.here) if self._may_hand_over else None
            if listed is not None and course.affords_newton(len(listed.columns)):
                return Verdict.NEEDS_NEWTON if course.gives_way(len(listed.columns), likely) else None
        if course.stalls >= schedule.STALLS_IN_FLOAT32 and objective.dtype != FLOAT64:
            return Verdict.NEEDS_FLOAT64
        return self._estimate(settled) if course.wants_estimate else None

    def _newton_on_block(self) -> NewtonReport:
        """An exact step on the parameters that the penalty does not bound."""
        self.trace.methods.append("exact Newton on a block")
        listed = unbounded_block(self._objective)
        report = newton_iteration(self.here, self._there, listed, self.schedule.tol, self.trace)
        if report.moved:
            self.here, self._there = self._there, self.here
        return report

    def _estimate(self, settled: bool) -> Verdict | None:
        """Estimate the gap. If it is too large, take the Newton step that the estimate has found."""
        course, here, penalty = self.schedule, self.here, self._penalty
        bounded = self._objective.bounds(penalty)
        self.trace.methods.append("estimate")
        allowed = schedule.ESTIMATED * course.tol * here.value
        self._budget.sample_everything_if_affordable()
        estimate = estimate_gap(self._curvature, here, allowed, self._direction)
        self.gap = estimate.gap / max(here.value, TINY)
        # An outlier's curvature dwarfs that of a valley beside it, which only the steps' own falls show.
        if estimate.steady and settled and (not len(self._objective.far) or course.has_levelled_off(allowed)):
            return Verdict.ESTIMATED
        if estimate.small:  # some rows' curvature is still fading, and may hide a slope beneath it
            course.drifts += 1
        else:
            course.note_large_gap(self.gap)
        if not (
            bounded or penalty.l1 or self.gap < 1
        ):  # more than there is to gain: the sample has missed a row
            self._curvature.solve(course.damping, -here.gradient, self._direction)
        if penalty.l1 and not self._budget.suits_coordinates:
            l1.keep_signs(self._curvature, here, course.damping, self._direction)
        step = self._move(1.0, schedule.CLOSE_SEARCH if estimate.small else schedule.LOOSE_SEARCH)
        if step is None or step.length < schedule.SHORT_STEP:
            self._budget.enlarge()
        if not bounded and estimate.small and (step is None or course.drifts > schedule.MOST_DRIFTS):
            return Verdict.FADING
        if course.stalls > schedule.MOST_STALLS or course.drifts > schedule.MOST_DRIFTS:
            return Verdict.STALLED if self._objective.dtype == FLOAT64 else Verdict.NEEDS_FLOAT64
        return None

    def _step(self) -> None:
        course = self.schedule
        if course.begin_step():
            self._curvature.refresh(self.here, course.damping)
            if not course.trusts_old_pairs:
                self._memory.forget()
        plan = course.plan()
        self.trace.methods.append("sampled Newton" if plan.newton else "L-BFGS")
        self._find_direction(plan.newton)
        step = self._move(plan.length, schedule.LOOSE_SEARCH)
        if step is None:
            self._memory.forget()
        course.end_step(plan, step)

    def _find_direction(self, newton: bool) -> None:
        curvature, here, memory, damping = self._curvature, self.here, self._memory, self.schedule.damping
        if newton and self._penalty.l1:
            l1.newton_step(curvature, here, damping, self._direction)
        elif newton:
            solve = partial(curvature.solve, damping, closely=self.schedule.careful)
            memory.direction(here.gradient, solve, 1.0, self._direction)
        else:
            if self._penalty.l1:
                curvature.settle_at(here)
            scale = min(memory.secant_scale(curvature.precondition), schedule.MOST_SCALE)
            memory.direction(here.pseudo_gradient, curvature.precondition, scale, self._direction)

    def _move(self, length: float, flatness: float) -> Accepted | None:
        objective, memory = self._objective, self._memory
        probe = partial(self.here.probe, self._direction, self._there, memory.spare())
        rules = schedule.search_rules(flatness, self.here.value, objective.dtype)
        step = self.trace.timed("pass", line_search, probe, length, rules)
        if step is not None:
            self.here, self._there, self.trace.length = self._there, self.here, step.length
            memory.keep(step.last_slope - step.first_slope)
            self._budget.spend(step.trials * objective.pass_work + 4 * memory.slots * objective.vector_work)
            self.schedule.note_move(step, self.here.value)
        return step
