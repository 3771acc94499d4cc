"""More digits of the coefficients than the gap alone gives.

A gap of 1e-6 fixes only three or four digits of them. But whoever passes scikit-learn a small `tol` gets
about as many digits as it has, and its checks require a weighted row and a repeated one to agree in seven.
"""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.base import Iterate, Solver, Steps, Task
from fastsoftmax.solvers.exact import Exact, plan
from fastsoftmax.solvers.exact.carried import Carried
from fastsoftmax.solvers.exact.course import Course
from fastsoftmax.solvers.exact.loop import iterations
from fastsoftmax.solvers.exact.plan import LEAST_TOL, Route, Verdict
from fastsoftmax.solvers.exact.trace import Trace

Result = TypeVar("Result")

# A problem of up to this many rows × features × classes is always polished, for that costs next to nothing.
_TINY_SIZE = 10_000
# Even the least gap fixes only half the digits of the weights. Each restart takes one more step, and gains
# about one more digit. A restart may take _RESTART_STEPS iterations.
_RESTARTS, _RESTART_STEPS = 2, 20
# Where the last digits are costly to prove, polishing ends after this many steps in a row that gain nothing.
_IDLE_POLISH_STEPS = 3
# The least gap that is asked of a bound that rests on the gradient, and so can be far smaller than the
# objective's rounding. Under L1 the bound is of first order, and cannot be so small.
_LEAST_BOUND, _LEAST_L1_BOUND = {4: LEAST_TOL[4], 8: 1e-21}, 1e-12


def _with_last(
    steps: Generator[Iterate, None, Result],
) -> Generator[Iterate, None, tuple[Result, Iterate, int]]:
    """The same steps, whose result comes with the last of them, and their number."""
    step, taken = next(steps), 1
    while True:
        yield step
        try:
            step, taken = next(steps), taken + 1
        except StopIteration as end:
            return end.value, step, taken


def _polish(task: Task, last: Iterate, gap: float, steps: int) -> Generator[Iterate, None, None]:
    """Go on towards a smaller gap, for as long as rounding allows."""
    size = task.objective.model_dtype.itemsize

    def resumed() -> Task:
        return task._replace(start=aligned_copy(task.objective.adopt(*last[:2])))

    assert isinstance(task.objective, ScaledObjective)
    route = next(
        each for each in plan.routes(task.objective, task.penalty, gap) if each not in task.carried.faltered
    )
    if task.objective.bounds(task.penalty) and route is (Route.PROXIMAL if task.penalty.l1 else Route.LBFGS):
        tol = max(gap, _LEAST_L1_BOUND if task.penalty.l1 else _LEAST_BOUND[size])
        verdict, last, _ = yield from _with_last(
            iterations(Course(resumed(), [route], tol, Trace()), plan.MOST_QUICK_STEPS)
        )
        if verdict is Verdict.PROVED:
            return
    runs = [steps]
    if gap < LEAST_TOL[size] and size == 8:
        runs += [_RESTART_STEPS] * _RESTARTS
    for most in runs:
        solver = Exact(tol=max(gap, LEAST_TOL[size]), max_iter=most)
        _, last, _ = yield from _with_last(
            solver._minimise(resumed()._replace(carried=Carried(faltered={Route.PROXIMAL})))
        )


def _is_dear_to_prove(task: Task) -> bool:
    """L1's bound is of first order, so with many parameters a tiny gap is far dearer to prove than reach."""
    assert isinstance(task.objective, ScaledObjective)
    return bool(task.penalty.l1) and not plan.has_few_parameters(task.objective)


def _while_gaining(steps: Iterator[Iterate], start: Iterate, gap: float) -> Iterator[Iterate]:
    """Until a few steps in a row have each gained under this share of the objective."""
    least, idle = start.figures.objective, 0
    for step in steps:
        yield step
        idle = 0 if step.figures.objective < (1 - gap) * least else idle + 1
        least = min(least, step.figures.objective)
        if idle >= _IDLE_POLISH_STEPS:
            return


@dataclass(frozen=True)
class Polished(Exact):
    """Exact, and then more steps, within `max_iter`. Only the first part decides whether it has converged."""

    tol_given: bool = False

    @property
    def _described(self) -> Solver:
        return Exact(tol=self.tol, max_iter=self.max_iter)

    def _goal(self, task: Task) -> float | None:
        """The gap to go on to."""
        if self.tol_given:
            return self.tol**2
        objective = task.objective
        size = objective.rows * objective.layout.features * len(task.names.classes)
        return 0.0 if size <= _TINY_SIZE and objective.model_dtype.itemsize == 8 else None

    def _minimise(self, task: Task) -> Steps:
        steps, gap = super()._minimise(task), self._goal(task)
        return steps if gap is None else self._polished(task, steps, gap)

    def _polished(self, task: Task, steps: Steps, gap: float) -> Steps:
        outcome, last, taken = yield from _with_last(steps)
        if outcome.converged and (left := self.max_iter - taken - 1) > 0:
            converged = last._replace(parameters=aligned_copy(last.parameters))
            most = left if self.tol_given else _RESTART_STEPS
            further: Iterator[Iterate] = itertools.islice(_polish(task, converged, gap, most), left)
            if _is_dear_to_prove(task):
                further = _while_gaining(further, converged, gap)
            for last in further:
                yield last
            if (cost := self._cost(task, last, converged)) is None:
                yield converged
            elif outcome.gap is not None:
                outcome = outcome._replace(gap=outcome.gap + max(cost, 0.0) * (1 + outcome.gap))
        return outcome

    def _cost(self, task: Task, polished: Iterate, converged: Iterate) -> float | None:
        """The share of the objective that the polished model may lose, or None if that is too much.

        A point that is nearer the optimum may need more digits than the model's dtype has.
        """
        assert isinstance(polished.objective, ScaledObjective)
        value = converged.figures.objective
        tol = max(self.tol, LEAST_TOL[task.objective.model_dtype.itemsize])
        slack = max(plan.ROUNDED * tol, plan.ROUNDING) * value
        noise = plan.value_noise(converged.objective) * value
        rise = polished.figures.objective - value
        if rise > tol * value + noise:
            return None
        rounding = polished.objective.rounding_cost(
            polished.parameters, task.penalty, polished.figures.objective, slack, slack
        )
        return (max(rise, 0.0) + rounding) / value if rounding <= slack else None
