"""A whole fit: step, certify, and escalate to a more careful method where one falters."""

from collections import deque
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.base import Iterate, Steps, Task
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.carried import Carried
from fastsoftmax.solvers.exact.course import Course
from fastsoftmax.solvers.exact.outcomes import outcome_of
from fastsoftmax.solvers.exact.plan import Verdict
from fastsoftmax.solvers.exact.row_space import RowSpace
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


def iterations(course: Course, max_iter: int) -> Generator[Iterate, None, Verdict | None]:
    """The loop. It returns None if it runs out of iterations."""
    for _ in range(max_iter):
        course.method.step()  # find a direction, and search along it
        verdict = course.judge(course.method.certify())
        yield course.best
        if course.may_hide_separation(verdict):
            course.separation.escape = _hidden_escape(course, max_iter)
        if verdict is not None and not course.escalate(verdict):
            return verdict
    return None


def descend(task: Task, asked_tol: float, max_iter: int) -> Steps:
    objective, carried, trace = task.objective, task.carried, Trace()
    assert isinstance(objective, ScaledObjective)
    tol = max(asked_tol, plan.LEAST_TOL[objective.model_dtype.itemsize])
    has_own_start = task.start.any() and carried.among_rows is None
    if not has_own_start and plan.starts_among_rows(objective, task.penalty):
        task = task._replace(start=trace.timed("among rows", _start_among_rows, task, tol, max_iter))
    routes = [route for route in plan.routes(objective, task.penalty, tol) if route not in carried.faltered]
    course = Course(task, routes, tol, trace)
    verdict = yield from iterations(course, max_iter)
    return outcome_of(course, verdict, asked_tol, max_iter)


def _start_among_rows(task: Task, tol: float, max_iter: int) -> Array:
    assert isinstance(task.objective, ScaledObjective)
    carried: Carried = task.carried
    carried.among_rows = carried.among_rows or (RowSpace(task.objective), Carried())
    space, own = carried.among_rows
    steps = descend(space.narrowed(task)._replace(carried=own), tol / 2, max_iter)
    return space.widened(deque(steps, maxlen=1).pop())


def _hidden_escape(course: Course, max_iter: int) -> Array | None:
    escapes, is_penalised = course.task.carried.hidden_escapes, course.task.penalty.strength > 0
    if is_penalised not in escapes:
        escapes[is_penalised] = _second_look(course.task, course.truth, max_iter)
    return escapes[is_penalised]


def _second_look(task: Task, objective: ScaledObjective, max_iter: int) -> Array | None:
    """Separation depends on neither the rows' weights nor the penalised columns, but both can hide it.

    Rows of tiny weight have slopes below rounding, and so have rows that other columns saturate. So a second
    fit looks for it, with even weights, and with an L1 penalty that holds the other columns at zero.
    """
    penalised, has_light_rows = ~objective.unpenalised(task.penalty), plan.has_light_rows(objective)
    if not (has_light_rows or penalised.any()):
        return None
    plain = replace(objective, data=objective.data.evenly_weighted()) if has_light_rows else objective
    # No slope exceeds the root of its column's spread.
    steepest = np.sqrt(objective.spreads[penalised]) / objective.per_feature(1.0)[penalised]
    penalty = Penalty(task.penalty.C, 2 * float(steepest.max(initial=0.0)), 0.0)
    carried = Carried(hidden_escapes={penalty.strength > 0: None})  # it needs no third look
    task = task._replace(objective=plain, penalty=penalty, start=plain.zeros(), carried=carried)
    course = Course(task, [plan.Route.NEWTON, plan.Route.NEWTON_CG], plan.ESCAPE_TOL, Trace())
    for _ in iterations(course, max_iter):
        if course.separation.escape is not None:
            return objective.adopt(course.truth, course.separation.escape)
    return None
