"""A whole fit: the cheapest descent that suits it, a more careful one where that falters, and the outcome."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fastsoftmax.data.outliers import HUGE_DEVIATION
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective, Tamed, refine, tame
from fastsoftmax.solvers.base import Iterate, Outcome, Steps, Task
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.carried import Carried
from fastsoftmax.solvers.exact.certificate import relative_gap
from fastsoftmax.solvers.exact.compiled_descent import CompiledDescent, stepper_for
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.dual_ascent import DualAscent
from fastsoftmax.solvers.exact.newton_cg_descent import NewtonCGDescent
from fastsoftmax.solvers.exact.newton_descent import NewtonDescent
from fastsoftmax.solvers.exact.outcomes import Outcomes
from fastsoftmax.solvers.exact.row_space import RowSpace
from fastsoftmax.solvers.exact.sampled_descent import SampledDescent
from fastsoftmax.solvers.exact.schedule import Verdict, compiled, dual, wide
from fastsoftmax.solvers.exact.separation import (
    along_empty_cells,
    at_fault,
    flat_part,
    free_part,
    is_undetermined,
    separates,
)
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array

_CONVERGED = Verdict.PROVED, Verdict.JUDGED
_HANDOVERS = Verdict.NEEDS_NEWTON, Verdict.NEEDS_NEWTON_CG


def is_compiled(task: Task) -> bool:
    assert isinstance(task.objective, ScaledObjective)
    carried: Carried = task.carried
    return CompiledDescent not in carried.faltered and compiled.suits(task.objective, task.penalty)


def compiled_descent(task: Task, tol: float, trace: Trace) -> CompiledDescent:
    assert isinstance(task.objective, ScaledObjective)
    carried: Carried = task.carried
    carried.stepper = carried.stepper or stepper_for(task.objective, task.penalty)
    return CompiledDescent(carried.stepper, task, tol, trace)


def _next_fit(task: Task, tol: float, trace: Trace) -> "DualAscent | CompiledDescent | _Relay":
    """The quickest kind that suits the problem and has not faltered on it."""
    objective, penalty = task.objective, task.penalty
    assert isinstance(objective, ScaledObjective)
    carried: Carried = task.carried
    ascends = DualAscent not in carried.faltered and dual.suits(objective, penalty, tol)
    if ascends and dual.goes_first(objective, penalty):
        return DualAscent(task, tol, trace)
    if is_compiled(task):
        return compiled_descent(task, tol, trace)
    return (DualAscent if ascends else _Relay)(task, tol, trace)


def _start_among_rows(task: Task, tol: float, max_iter: int) -> Array:
    assert isinstance(task.objective, ScaledObjective)
    carried: Carried = task.carried
    carried.among_rows = carried.among_rows or (RowSpace(task.objective), Carried())
    space, own = carried.among_rows
    steps = descend(space.narrowed(task)._replace(carried=own), tol / 2, max_iter)
    return space.widened(deque(steps, maxlen=1).pop())


def descend(task: Task, asked_tol: float, max_iter: int) -> Steps:
    assert isinstance(task.objective, ScaledObjective)
    tol = max(asked_tol, schedule.LEAST_TOL[task.objective.model_dtype.itemsize])
    trace, outcomes = Trace(), Outcomes(task)
    carried: Carried = task.carried
    has_own_start = task.start.any() and carried.among_rows is None
    if not has_own_start and wide.suits(task.objective, task.penalty):
        task = task._replace(start=trace.timed("among rows", _start_among_rows, task, tol, max_iter))
    fit, verdict = _next_fit(task, tol, trace), None
    for _ in range(max_iter):
        if verdict is Verdict.NEEDS_CARE:
            carried.faltered.add(type(fit))
            fit = _next_fit(task._replace(start=task.objective.adopt(*fit.best[:2])), tol, trace)
        verdict = fit.iterate()
        yield fit.best
        if isinstance(fit, _Relay) and fit.may_hide_escape(verdict):
            is_penalised, escapes = task.penalty.strength > 0, carried.hidden_escapes
            if is_penalised not in escapes:
                escapes[is_penalised] = _hidden_escape(task._replace(objective=fit.truth), max_iter)
            fit.escape = escapes[is_penalised]
        if verdict is not None and verdict is not Verdict.NEEDS_CARE:
            break
    else:
        return outcomes.out_of_iterations(fit.truth, max_iter)
    # Complete separation leaves no objective for tol to be a share of.
    objective, (_, parameters, (value, *_), _) = fit.truth, fit.best
    allowed = schedule.ROUNDED * tol * (value if objective.bounds(task.penalty) or value > tol else 1.0)
    if isinstance(fit, _Relay) and fit.escape is not None:
        whole = objective.rounding_cost(parameters, task.penalty, 0.0, 0.0) <= allowed / schedule.ROUNDED / 2
        named = at_fault(fit.descent.here.objective, task.penalty, fit.escape)
        return outcomes.separable(objective, named, whole=whole, proved=fit.is_escape_proved)
    rounding = objective.rounding_cost(parameters, task.penalty, min(fit.bound, value), allowed)
    outcome = Outcome(True)
    if isinstance(fit, _Relay) and verdict is Verdict.STALLED:
        outcome = outcomes.stalled(objective, fit.descent.flat)
    elif tol > asked_tol:
        outcome = outcomes.tol_too_small(objective, asked_tol)
    elif rounding > allowed:
        outcome = outcomes.rounded_away(objective)
    # A huge value times a rounded weight can swamp the scores, and with them the measure of that rounding.
    is_measured = objective.model_dtype == FLOAT64 or not len(objective.huge_columns)
    if verdict is Verdict.JUDGED or not is_measured:
        return outcome
    return outcome._replace(gap=relative_gap(value, fit.bound, rounding))


def _hidden_escape(task: Task, max_iter: int) -> Array | None:
    """Separation depends on neither the rows' weights nor the penalised columns, but both can hide it.

    Rows of tiny weight have slopes below rounding, and so have rows that other columns saturate. So a second
    fit looks for it, with even weights, and with an L1 penalty that holds the other columns at zero.
    """
    objective = task.objective
    assert isinstance(objective, ScaledObjective)
    penalised, has_light_rows = ~objective.unpenalised(task.penalty), schedule.has_light_rows(objective)
    if not (has_light_rows or penalised.any()):
        return None
    plain = replace(objective, data=objective.data.evenly_weighted()) if has_light_rows else objective
    # No slope exceeds the root of its column's spread.
    steepest = np.sqrt(objective.spreads[penalised]) / objective.per_feature(1.0)[penalised]
    penalty = Penalty(task.penalty.C, 2 * float(steepest.max(initial=0.0)), 0.0)
    task = task._replace(objective=plain, penalty=penalty, start=plain.zeros(), carried=Carried())
    fit = _Relay(task, schedule.ESCAPE_TOL, Trace(), Verdict.NEEDS_NEWTON)
    for _ in range(max_iter):
        if fit.iterate() is not None or fit.escape is not None:
            break
    return None if fit.escape is None else objective.adopt(fit.truth, fit.escape)


class _Relay:
    """Hands over between the sampled Hessian, the exact one and its products, and keeps the best point."""

    descent: SampledDescent | NewtonDescent | NewtonCGDescent
    best: Iterate
    bound = math.inf  # on the best point's f - f*

    def __init__(self, task: Task, tol: float, trace: Trace, first: Verdict | None = None) -> None:
        self._carried: Carried = task.carried
        self._penalty, self._tol, self._trace = task.penalty, tol, trace
        objective = task.objective
        assert isinstance(objective, ScaledObjective)
        if objective.data.targets.sigmoid:
            objective = self._carried.two_lines = self._carried.two_lines or objective.relined(2)
        self.truth = objective  # what figures are measured on, and the model is made from
        self._tamed = Tamed(objective, [])  # what steps are taken on
        self.escape: Array | None = None  # a direction in which the loss falls for ever
        self.is_escape_proved = True  # or else it only leaves the loss as it is
        self._next: Callable[[], None] | None = None  # a handover, which waits for the next iteration
        self._bounded = objective.bounds(task.penalty)
        first = first or schedule.first_descent(objective, task.penalty)
        is_lasso = task.penalty.l1 and not task.penalty.l2  # whose bound needs float64's digits
        if first is not None or is_lasso or not objective.per_feature(1.0).all():
            self._refine()
        self._begin(self.truth.adopt(task.objective, task.start), first)
        self._keep(self._reached())

    def _refine(self) -> None:
        carried, timed = self._carried, self._trace.timed
        self.truth = carried.refined = carried.refined or timed("survey", refine, self.truth)
        self._tamed = carried.tamed = carried.tamed or timed("survey", tame, self.truth, tying=False)

    def _begin(self, start: Array, need: Verdict | None, gap: float = math.inf) -> None:
        objective, penalty = self._tamed.objective, self._penalty
        if need is Verdict.NEEDS_NEWTON:
            self.descent = NewtonDescent(objective, penalty, start, self._tol, self._trace)
            return
        curvature = self._carried.curvature
        if curvature is None or curvature.objective is not objective:
            curvature = self._carried.curvature = Curvature(objective, penalty)
        arguments = curvature, penalty, start, self._tol, self._trace
        self.descent = SampledDescent(*arguments) if need is None else NewtonCGDescent(*arguments, gap)

    def _hand_over(self, verdict: Verdict) -> None:
        before = self.truth
        start = self.best.parameters if self._tamed.objective is before else self.descent.here.parameters
        if before.dtype != FLOAT64:
            self._refine()
        start = aligned_copy(self.truth.adopt(before, start))
        self._begin(start, verdict, self.descent.gap)
        if self.truth is not before:  # float32's figures are not to be compared with float64's
            self._keep(self._reached())

    def _other_taming(self) -> Tamed | None:
        """If the fit stalls, first retry with the outliers' rows unscaled, for scaling can move the optimum.

        If it stalls again, tie the classes' weights.
        """
        if self._tamed.ties:
            return None
        if self._tamed.objective is not self.truth:
            return Tamed(self.truth, [])
        tied = tame(self.truth, tying=True)
        return tied if tied.ties else None

    def _retry_with(self, tamed: Tamed) -> None:
        self._tamed = tamed
        few = schedule.has_few_parameters(self.truth)
        self._begin(tamed.objective.zeros(), Verdict.NEEDS_NEWTON if few else Verdict.NEEDS_NEWTON_CG)

    def _taming_cost(self, value: float) -> float:
        """About what the weights cost that saturate pulled-in rows, and that the true rows would not need."""
        if self._tamed.objective is self.truth:
            return 0.0
        columns = self.truth.huge_columns
        slopes = 4 * value + self.truth.per_feature(self._penalty.l1)[columns] / self.truth.typical[columns]
        return float(slopes.sum()) * self.truth.layout.classes * schedule.SATURATING_MARGIN / HUGE_DEVIATION

    def _reached(self) -> Iterate:
        here = self.descent.here
        if self._tamed.objective is self.truth:
            return Iterate(self.truth, here.parameters, here.figures)
        parameters = self._tamed.untamed(here.parameters)
        return Iterate(self.truth, parameters, self.truth.measure(parameters, self._penalty))

    @property
    def _keeps_every_step(self) -> bool:
        """Steps only go down. But outliers blur the figures, and with no penalty weights may run away."""
        return not len(self.truth.far) and self._bounded and not isinstance(self.descent, NewtonCGDescent)

    def _keep(self, reached: Iterate) -> None:
        self.best = (
            reached
            if self._keeps_every_step
            else reached._replace(parameters=aligned_copy(reached.parameters))
        )

    def iterate(self) -> Verdict | None:
        """Take a step, and give a verdict if it is the last."""
        if self._next is not None:
            self._next()
        verdict, here, self._next = self.descent.iterate(), self.descent.here, None
        has_stalled = verdict is Verdict.STALLED
        reached, allowed = self._reached(), self._tol * here.value
        value = reached.figures.objective
        faithful = not self._tamed.ties and abs(value - here.value) <= schedule.TAMED_SHARE * allowed
        if verdict in _CONVERGED and not faithful:
            verdict = Verdict.STALLED
        if not self._bounded:
            verdict = self._look_for_separation(verdict, reached)
        margin = 0.0 if self._bounded else schedule.WORTH_KEEPING * allowed
        if verdict in _CONVERGED and self.escape is None:
            margin = -schedule.ROUNDING * value
        if self._keeps_every_step or value < self.best.figures.objective - margin:
            self._keep(reached)
        if faithful and self.descent.bound < math.inf:
            untamed = abs(value - here.value) / schedule.TAMED_SHARE + self._taming_cost(value)
            self.bound = self.descent.bound + untamed + max(self.best.figures.objective - value, 0.0)
        self._trace.log(self.descent.phase.value, self.best.figures.objective, self.descent.gap)
        if has_stalled and isinstance(self.descent, NewtonDescent) and self.escape is None:
            verdict = Verdict.NEEDS_NEWTON_CG  # products keep digits that a matrix has lost
        if verdict in _HANDOVERS:
            self._next = partial(self._hand_over, verdict)
        elif verdict is Verdict.STALLED and (other := self._other_taming()):
            self._next = partial(self._retry_with, other)
        return None if self._next else verdict

    def _look_for_separation(self, verdict: Verdict | None, reached: Iterate) -> Verdict | None:
        descent, here, (value, _, error) = self.descent, self.descent.here, reached.figures
        alone = self._penalty.strength == 0 and self.truth.data.targets.offsets is None
        if error == 0 and value < self._tol and self.truth.certain:
            direction = free_part(here, here.parameters)
            if alone or separates(here.objective, direction, self.truth):  # complete, so the infimum is 0
                self.escape = direction
                return Verdict.PROVED
        if self.escape is None and verdict not in _HANDOVERS:
            self.escape = self._trace.timed("separation", self._find_escape, verdict is not None)
        if self.escape is not None and isinstance(descent, NewtonCGDescent) and descent.has_little_left:
            return Verdict.JUDGED
        return verdict

    def may_hide_escape(self, verdict: Verdict | None) -> bool:
        """Whether little is left to gain, and no separation has shown."""
        is_near = verdict in _CONVERGED or self.descent.gap < schedule.BOUNDED * self._tol
        return is_near and not self._bounded and self.escape is None

    @cached_property
    def _empty_cells(self) -> Array | None:
        return along_empty_cells(self.descent.here.objective, self._penalty)

    def _find_escape(self, has_ended: bool) -> Array | None:
        """Separation shows once little is left to gain: in the last step, or where no curvature is left."""
        descent, objective = self.descent, self.descent.here.objective
        if not descent.gap < schedule.BOUNDED * self._tol:
            return None
        if has_ended:
            direction = (
                descent.flat_part() if isinstance(descent, NewtonCGDescent) else flat_part(descent.here)
            )
        elif isinstance(descent, SampledDescent):
            return None
        else:
            direction = descent.last_step()
        direction = free_part(descent.here, direction)
        if separates(objective, direction, self.truth):
            return direction
        if (has_ended or isinstance(descent, NewtonCGDescent)) and self._empty_cells is not None:
            return self._empty_cells
        if has_ended and is_undetermined(descent.here, direction, self._tol * descent.here.value):
            self.is_escape_proved = False
            return direction
        return None
