"""L-BFGS around a sampled Hessian. Where that is cheap to solve, it is a subsampled Newton method."""

import math
from functools import partial

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import TINY
from fastsoftmax.objective import Penalty, ScaledObjective
from fastsoftmax.solvers.base import Iterate, Outcome, Steps, Task
from fastsoftmax.solvers.exact import l1, outcomes, schedule
from fastsoftmax.solvers.exact.certificate import estimate_gap, penalty_bound
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.lbfgs import LBFGS
from fastsoftmax.solvers.exact.line_search import Accepted, line_search
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.schedule import Schedule
from fastsoftmax.solvers.exact.trace import Trace


def descend(task: Task, asked_tol: float, max_iter: int) -> Steps:
    objective, penalty = task.objective, task.penalty
    assert isinstance(objective, ScaledObjective)
    tol = max(asked_tol, schedule.LEAST_TOL[objective.model_dtype.itemsize])
    if "curvature" not in task.carried:
        task.carried["curvature"] = Curvature(objective, penalty)
    descent = Descent(task.carried["curvature"], penalty, task.start, tol)
    for _ in range(max_iter):
        if descent.schedule.stalls >= schedule.STALLS_IN_FLOAT32 and objective.dtype.itemsize == 4:
            objective, parameters = objective.widened(descent.here.parameters)
            task.carried["curvature"] = Curvature(objective, penalty)
            descent = Descent(task.carried["curvature"], penalty, parameters, tol)
        outcome, here = descent.iterate(), descent.here
        descent.trace.log(descent.schedule.phase.value, here.value, descent.gap)
        yield Iterate(objective, here.parameters, here.figures)
        if outcome is not None:
            break
    else:
        return outcomes.out_of_iterations(penalty, max_iter)
    if outcome.converged and tol > asked_tol:
        return outcomes.out_of_digits(objective, penalty, f"tol={asked_tol:g} is too small to check")
    allowed = schedule.ROUNDED * tol * here.value
    if outcome.converged and not objective.survives_rounding(here.parameters, penalty, allowed):
        return outcomes.rounded_away(penalty)
    return outcome


class Descent:
    """The points, and the steps between them."""

    def __init__(self, curvature: Curvature, penalty: Penalty, start: Array, tol: float) -> None:
        objective, self._curvature, self._penalty = curvature.objective, curvature, penalty
        self._objective, self._budget = objective, curvature.budget
        self._budget.penalty = penalty
        self.trace = curvature.trace = Trace()
        self._memory = LBFGS(objective.layout.size, objective.dtype, schedule.lbfgs_pairs(objective))
        self.here, self._there = (
            Point(objective, penalty, start),
            Point(objective, penalty, objective.zeros()),
        )
        self._direction = objective.zeros()
        cold = not start.any()
        self._begin()
        if not cold and not self.here.value <= math.log(objective.layout.classes):
            start.fill(0)  # a start that is worse than none is saturated, and slow to leave
            cold = True
            self._begin()
        self.schedule = Schedule(self._budget, tol, self.here.value, cold)
        self.schedule.stale = not (cold and curvature.assume_zero_weights(self.here.value))
        self.gap = math.inf  # relative, and as far as is known

    def _begin(self) -> None:
        self._objective.prepare_start(self.here.parameters, self._penalty)
        self.trace.timed("pass", self.here.measure)

    def iterate(self) -> Outcome | None:
        """Take a step, and give the outcome if it is the last."""
        self._step()
        course, here, penalty, tol = self.schedule, self.here, self._penalty, self.schedule.tol
        self.gap = course.fall
        if (
            not penalty.strength
            and here.figures.error == 0
            and self._objective.certain
            and here.figures.loss < tol
        ):
            return outcomes.separable(penalty)
        if (
            course.wants_bound
            and penalty_bound(here, here.pseudo_gradient) <= schedule.BOUNDED * tol * here.value
        ):
            self.trace.methods.append("bound")
            return Outcome(True)
        return self._estimate() if course.wants_estimate else None

    def _estimate(self) -> Outcome | None:
        """Estimate the gap. If it is too large, take the Newton step that the estimate has found."""
        course, here, penalty = self.schedule, self.here, self._penalty
        self.trace.methods.append("estimate")
        allowed = schedule.ESTIMATED * course.tol * here.value
        estimate = estimate_gap(self._curvature, here, allowed, self._direction)
        self.gap = estimate.gap / max(here.value, TINY)
        if estimate.steady:
            return Outcome(True)
        if estimate.small:  # some rows' curvature is still fading, and may hide a slope beneath it
            course.drifts += 1
        else:
            course.note_large_gap(self.gap)
        if penalty.l1 and not self._budget.suits_coordinates:
            l1.keep_signs(self._curvature, here, course.damping, self._direction)
        step = self._move(1.0, schedule.CLOSE_SEARCH if estimate.small else schedule.LOOSE_SEARCH)
        if step is None or step.length < schedule.SHORT_STEP:
            self._budget.enlarge()
        if estimate.small and (step is None or course.drifts > schedule.MOST_DRIFTS):
            return Outcome(True) if penalty.strength else outcomes.separable(penalty)
        if course.stalls > schedule.MOST_STALLS:
            return outcomes.out_of_digits(self._objective, penalty, "the objective has stopped falling")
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
                curvature.restrict(here.parameters, here.pseudo_gradient)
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
