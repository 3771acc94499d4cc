"""The course of one descent on a sampled Hessian."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.solver.algebra import TINY
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.line_search import Accepted
from fastsoftmax.solvers.exact.schedule import Phase
from fastsoftmax.solvers.exact.schedule.budget import Budget


class StepPlan(NamedTuple):
    """How to take a step."""

    newton: bool
    length: float  # the first to try


class Schedule:
    """The course of one descent: its phase, its damping, and when it hands over."""

    def __init__(self, budget: Budget, tol: float, value: float, cold: bool) -> None:
        self._budget, self.tol, self._values = budget, tol, [value]
        self.phase = Phase.EARLY if cold else Phase.MAIN
        self.stale = True  # whether the preconditioner is unfit for the next step
        self._sampled = False
        self._length, self._caution = schedule.FIRST_LENGTH if cold else 1.0, 1.0
        self.fall = 1.0 if cold else schedule.WARM_FALL  # that the last step predicted, over the objective
        self._tried_bound, self._overtime_from = math.inf, math.inf

    @property
    def damping(self) -> float:
        """As a share of the curvature. It keeps steps to where the sample holds, and fades with the gap."""
        return self._caution * math.sqrt(min(self.fall, 1.0))

    @property
    def careful(self) -> bool:
        return self.phase is Phase.CAREFUL

    def _wants_newton(self) -> bool:
        budget = self._budget
        # Under L1, a step through correlations is of no use unless it keeps the signs.
        if self.careful or (budget.penalty.l1 and (budget.blocks or len(self._values) > schedule.PATIENCE)):
            return True
        return self.phase is Phase.MAIN and (budget.repays_solving or budget.suits_coordinates)

    def begin_step(self) -> bool:
        """Move on to the next phase if it is time, and say whether the step needs a new sample."""
        budget, values = self._budget, self._values
        if (
            self.phase is Phase.EARLY
            and len(values) > 3
            and not values[-3] - values[-1] > 2 * schedule.EARLY_FALL * values[-1]
        ):
            self.phase = Phase.MAIN
        patience: float = schedule.PATIENCE if budget.is_cheap else schedule.LONG_PATIENCE
        if budget.rotates:
            patience = schedule.PATIENCE if self.fall < schedule.ROTATED_FALL else math.inf
        if len(values) > patience:
            self.phase = Phase.CAREFUL
        due = budget.is_sample_due(values[-1])
        if self._wants_newton():
            due = due or bool(budget.penalty.l1) or self.careful or not self._sampled
        elif self.phase is Phase.EARLY and (budget.repays_solving or budget.is_cheap):
            due = False  # Newton's steps will draw their own
        if self.careful and len(values) % schedule.GROWTH_PERIOD == 0:
            budget.enlarge()
        self._sampled |= self.stale or due
        return self.stale or due

    @property
    def trusts_old_pairs(self) -> bool:
        """After a new sample. L-BFGS's pairs tell of older curvature, which only a rough inverse needs."""
        return not (self._budget.repays_solving or self.careful)

    def plan(self) -> StepPlan:
        length, self._length = self._length, 1.0
        return StepPlan(self._wants_newton(), length)

    def note_move(self, step: Accepted, value: float) -> None:
        self._values.append(value)
        self.fall = -step.first_slope / 2 / max(value, TINY)

    def end_step(self, plan: StepPlan, step: Accepted | None) -> None:
        """Damp more after a step that failed, was cut short or overshot, and less after a timid one."""
        self.stale = step is None
        if step is None:
            self._caution = min(max(schedule.FAILED_CAUTION * self._caution, 1.0), schedule.MOST_CAUTION)
        elif plan.newton or not (self._budget.repays_solving or self._budget.is_cheap):
            slope, (least, most) = step.last_slope / step.first_slope, schedule.CAUTION_RISE
            if step.length < plan.length or (plan.newton and slope < schedule.OVERSHOT and not self.careful):
                rise = min(max(schedule.CUT_SHARE * plan.length / step.length, least), most)
                self._caution = min(self._caution * rise, schedule.MOST_CAUTION)
            elif slope > schedule.TIMID:
                self._caution /= schedule.CAREFUL_CAUTION_FALL if self.careful else schedule.CAUTION_FALL

    @property
    def wants_bound(self) -> bool:
        return self.fall < schedule.BOUND_FALL * self.tol

    def tries_bound(self, likely: float) -> bool:
        """Whether a bound of about this size is worth proving. After a failure it must first halve."""
        worth = (
            likely <= min(schedule.SETTLED * self.tol, self._tried_bound / 2)
            and self._budget.objective.layout.classes <= schedule.MOST_LISTED
        )
        self._tried_bound = likely if worth else self._tried_bound
        return worth

    @property
    def falters(self) -> bool:
        return self.stale or len(self._values) > schedule.PATIENCE

    def outgrows_sample(self, likely: float) -> bool:
        """Whether an exact Hessian will be needed in any case, and costs no more than the steps so far."""
        objective, near = (
            self._budget.objective,
            self.wants_bound and schedule.LOOSE_BOUND * self.fall < likely < math.inf,
        )
        if not (near and schedule.has_few_parameters(objective)) or self._budget.penalty.l1:
            return False
        work = schedule.hessian_work(objective, (objective.layout.features + 1) * objective.layout.classes)
        return work < max(self._budget.spent, schedule.AFFORDABLE_WORK)

    def affords_newton(self, size: int) -> bool:
        """With few parameters it always does. Under L1 a short list will do, if it is cheap."""
        objective = self._budget.objective
        work = schedule.hessian_work(objective, size)
        return schedule.has_few_parameters(objective) or schedule.is_affordable(objective, work)

    def gives_way(self, work: float, likely: float) -> bool:
        """Cheap steps may still bring the penalty's bound within reach, for half the work of dearer ones."""
        budget = self._budget
        self._overtime_from = min(self._overtime_from, budget.spent)
        overtime = budget.spent - self._overtime_from + schedule.ITERATION_WORK / 10
        spent = self.stale or self.fall < schedule.LEAST_TOL[budget.objective.dtype.itemsize]
        return spent or not likely < math.inf or overtime > work / 2

    @property
    def is_lost(self) -> bool:
        return len(self._values) > schedule.LONG_PATIENCE + schedule.PATIENCE

    @property
    def has_settled(self) -> bool:
        return self.stale or not self.fall > schedule.SETTLED * self.tol
