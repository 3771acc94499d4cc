"""The course of one descent on a sampled Hessian."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.line_search import Accepted
from fastsoftmax.solvers.exact.schedule import Phase, Verdict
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
        free = 1 + np.count_nonzero(budget.objective.unpenalised(budget.penalty))  # the bias too
        self._can_list_free = free * budget.objective.layout.classes <= schedule.MOST_LISTED
        self._sampled, self._spent_before = False, budget.spent
        self._length, self._caution = schedule.FIRST_LENGTH if cold else 1.0, 1.0
        self.fall = 1.0 if cold else schedule.WARM_FALL  # that the last step predicted, over the objective
        self._likely: list[float] = []  # about what a proof would have given, after each step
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
        return self.phase is Phase.MAIN and budget.repays_solving

    def begin_step(self) -> bool:
        """Move on to the next phase if it is time, and say whether the step needs a new sample."""
        budget, values = self._budget, self._values
        if (
            self.phase is Phase.EARLY
            and len(values) > 3
            and not values[-3] - values[-1] > 2 * schedule.EARLY_FALL * values[-1]
        ):
            self.phase = Phase.MAIN
        if len(values) > (schedule.PATIENCE if budget.is_cheap else schedule.LONG_PATIENCE):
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
        self._likely.append(likely)
        worth = bool(
            likely <= min(schedule.SETTLED * self.tol, self._tried_bound / 2) and self._can_list_free
        )
        self._tried_bound = likely if worth else self._tried_bound
        return worth

    @property
    def _has_settled(self) -> bool:
        return self.stale or not self.fall > schedule.SETTLED * self.tol

    @property
    def needs_help(self) -> bool:
        """Whether steps have failed, have next to nothing left to gain, or have gone on for long."""
        return self._has_settled or self._is_slow or len(self._values) > schedule.PATIENCE

    @property
    def _is_slow(self) -> bool:
        """Whether Newton-CG would by now have been the better choice."""
        objective = self._budget.objective
        if schedule.has_few_parameters(objective):
            return False
        if objective.pass_work > schedule.SMALL_PASS_WORK:
            return len(self._values) > schedule.MOST_SAMPLED_STEPS
        return self._budget.spent - self._spent_before > schedule.NEWTON_CG_PASSES * objective.pass_work

    def outgrows_sample(self) -> bool:
        """Whether an exact Hessian will be needed in any case, and costs no more than the steps so far."""
        objective = self._budget.objective
        is_loose = schedule.LOOSE_BOUND * self.fall < self._likely[-1] < math.inf
        if not (is_loose and schedule.has_few_parameters(objective)) or self._budget.penalty.l1:
            return False
        work = schedule.hessian_work(objective, (objective.layout.features + 1) * objective.layout.classes)
        return work < max(self._budget.spent, schedule.AFFORDABLE_WORK)

    def successor(self, listed: int | None) -> Verdict | None:
        """The descent to hand over to, if it is time. `listed` is an exact Hessian's size, if one fits."""
        objective = self._budget.objective
        if listed is not None and schedule.affords_newton(objective, listed):
            return Verdict.NEEDS_NEWTON if self._gives_way(schedule.hessian_work(objective, listed)) else None
        work = schedule.NEWTON_CG_PASSES * objective.pass_work
        if not (self._has_settled or self._is_slow):
            return None
        if self._likely[-1] > schedule.LOOSE_BOUND * self.tol and not self._bound_is_falling:
            return Verdict.NEEDS_NEWTON_CG
        return Verdict.NEEDS_NEWTON_CG if self._gives_way(work, hopeful=self._bound_is_falling) else None

    @property
    def _bound_is_falling(self) -> bool:
        recent = self._likely[-schedule.BOUND_STEPS - 1 :]
        return min(recent) < recent[0] / 2

    def _gives_way(self, work: float, *, hopeful: bool = False) -> bool:
        """Cheap steps may still bring the penalty's bound within reach, for half the work of dearer ones."""
        budget = self._budget
        self._overtime_from = min(self._overtime_from, budget.spent)
        if self.stale or not self._likely[-1] < math.inf:
            return True
        overtime = budget.spent - self._overtime_from + schedule.ITERATION_WORK / 10
        is_spent = self.fall < schedule.LEAST_TOL[budget.objective.dtype.itemsize]
        return not hopeful and (is_spent or overtime > work / 2)
