"""The course of one descent by L-BFGS."""

import math

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.line_search import Accepted
from fastsoftmax.solvers.exact.schedule import Verdict
from fastsoftmax.solvers.exact.schedule.budget import Budget


class Schedule:
    """The course of one descent: when it samples, how much it damps, and when it hands over."""

    def __init__(self, budget: Budget, tol: float, cold: bool) -> None:
        self._budget, self.tol = budget, tol
        self.stale = True  # whether the preconditioner is unfit for the next step
        free = 1 + np.count_nonzero(budget.objective.unpenalised(budget.penalty))  # the bias too
        self._can_list_free = free * budget.objective.layout.classes <= schedule.MOST_LISTED
        self._steps, self._spent_before = 0, budget.spent
        self.length = schedule.FIRST_LENGTH if cold else 1.0  # the first that the next step tries
        self._caution = 1.0
        self.fall = 1.0 if cold else schedule.WARM_FALL  # that the last step predicted, over the objective
        self._likely: list[float] = []  # about what a proof would have given, after each step
        self._tried_bound, self._overtime_from = math.inf, math.inf

    @property
    def damping(self) -> float:
        """As a share of the curvature. It keeps steps to where the sample holds, and fades with the gap."""
        return self._caution * math.sqrt(min(self.fall, 1.0))

    def note_step(self, step: Accepted | None, value: float) -> None:
        """Damp more after a step that failed or was cut short, and less after a timid one."""
        self.stale = step is None
        if step is None:
            self._caution = max(schedule.FAILED_CAUTION * self._caution, 1.0)
        else:
            self._steps += 1
            self.fall = -step.first_slope / 2 / max(value, TINY)
            if step.length < self.length:
                self._caution *= schedule.CAUTION_FACTOR
            elif step.last_slope / step.first_slope > schedule.TIMID:
                self._caution /= schedule.CAUTION_FACTOR
        self._caution, self.length = min(self._caution, schedule.MOST_CAUTION), 1.0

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
        return self._has_settled or self._is_slow or self._steps >= schedule.PATIENCE

    @property
    def _is_slow(self) -> bool:
        """Whether Newton-CG would by now have been the better choice."""
        objective = self._budget.objective
        if schedule.has_few_parameters(objective):
            return False
        if objective.pass_work > schedule.SMALL_PASS_WORK:
            return self._steps >= schedule.MOST_SAMPLED_STEPS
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
