"""A step of Newton's method on every row, over a list of parameters; under L1, proximal Newton.

See Lee, Sun and Saunders (2014). docs/exact.md derives the bound that a step proves.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.line_search import Probe
from fastsoftmax.kernels.fitting.supports import Support, support_of
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.cholesky import multiply
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import bound_after, score_rounding
from fastsoftmax.solvers.exact.methods.active_set import QuadraticModel, Solution, minimise
from fastsoftmax.solvers.exact.point import Point, line_search
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


class NewtonReport(NamedTuple):
    moved: bool  # whether `there` is the next point
    solution: Solution
    bound: float = math.inf  # proved, on f - f* for all parameters, both here and at the next point
    doubt: float = 0.0  # how much rounding may add to that


def working_set(here: Point) -> Support | None:
    """Every parameter that may move, or None if they are too many. Under L1 most zeros are left out."""
    objective, layout, l1 = here.objective, here.objective.layout, here.penalty.l1
    if not l1:
        return (
            objective.whole_columns(np.arange(layout.features))
            if plan.has_few_parameters(objective)
            else None
        )
    free = layout.weights(here.parameters) != 0
    free |= abs(layout.weights(here.gradient)) >= plan.NEARLY_FREE * objective.per_feature(l1)[:, None]
    free[objective.far[: plan.most_far_columns(objective)]] = True
    if np.count_nonzero(free) + objective.fit_bias * layout.classes > plan.MOST_LISTED:
        return None
    classes, columns = np.nonzero(np.vstack([free, np.full(layout.classes, objective.fit_bias)]).T)
    return support_of(layout, columns, classes)


def quadratic_model(here: Point, support: Support) -> QuadraticModel:
    objective, penalty = here.objective, here.penalty
    places = support.places
    factors = np.append(objective.per_feature(1.0), 0.0)[support.columns]
    x, l2 = here.parameters[places].astype(FLOAT64), penalty.l2 * factors
    scales = np.append(objective.typical, 1.0)[support.columns] * math.sqrt(here.value)
    noise = plan.slope_noise(objective, penalty)[support.columns]
    return QuadraticModel(
        support,
        objective.exact_hessian(here.parameters, support),
        here.gradient[places] - l2 * x,
        x,
        penalty.l1 * factors,
        l2,
        scales,
        noise * scales,
    )


def _level(here: Point, support: Support, step: Array) -> None:
    """Where no penalty sets a column's mean over the classes, keep it as it is. It changes no probability."""
    objective = here.objective
    layout = objective.layout
    means = np.bincount(support.columns, step, layout.features + 1) / layout.classes
    means[:-1] *= objective.unpenalised(here.penalty)
    means[objective.far] = 0  # it could round away the small differences that an outlier needs
    step -= means[support.columns]


def _probe(here: Point, there: Point, model: QuadraticModel, solution: Solution, length: float) -> Probe:
    """A straight line. Under L1 a weight may pass through zero within the step, and stops there beyond it."""
    there.parameters[:], places = here.parameters, model.support.places
    reached = model.x + length * solution.step
    stopped = (length > 1) & (model.l1 > 0) & (reached * (model.x + solution.step) <= 0)
    there.parameters[places] = reached * ~stopped
    there.measure()
    sides = np.sign(np.where(reached == 0, -solution.step, reached))
    slope = float(((there.gradient[places] + model.l1 * sides) * solution.step * ~stopped).sum())
    return Probe(there.value - here.value, -length * solution.decrease, length * slope)


def _forgiven_cost(model: QuadraticModel, step: Array, features: int) -> float:
    """What the slopes that count as rounding hide, if each weight may move as far as its column's largest."""
    x, columns = model.x + step, model.support.columns
    slopes = model.gradient + multiply(model.hessian, step) + model.l2 * x
    left = np.where(x != 0, abs(slopes + model.l1 * np.sign(x)), abs(slopes) - model.l1)
    reaches = np.zeros(columns.max(initial=0) + 1)
    np.maximum.at(reaches, columns, abs(x))
    costs = np.clip(left, 0, model.noise) * reaches[columns]
    return float(costs[columns < features].sum())  # the bias of a class without rows only stands for infinity


def newton_step(here: Point, there: Point, support: Support, allowed: float, trace: Trace) -> NewtonReport:
    """Move `there`. A short step that promises no more than is allowed gives a bound too."""
    objective = here.objective
    model = trace.timed("Hessian", quadratic_model, here, support)
    solution = trace.timed("solve", minimise, model, objective.layout.classes, plan.FLAT_PIVOT)
    trace.inner_steps += solution.rounds
    _level(here, support, solution.step)
    probe, noise = partial(_probe, here, there, model, solution), plan.value_noise(objective) * here.value
    if solution.decrease <= allowed and solution.exact:
        step = vector_over(objective, support, solution.step)
        if trace.timed("moves", objective.largest_move, here.parameters, step) <= plan.PROVING_MOVE:
            doubt = score_rounding(here, model.x, model.hessian.diagonal())
            if doubt > max(allowed, plan.SLOPE_NOISE * here.value):
                return NewtonReport(False, solution)
            moved, trace.length = trace.timed("pass", probe, 1.0).rise <= noise, 1.0
            bound = max(solution.decrease, 0.0)
            if support.length < objective.parameter_count:
                bound = trace.timed("proof", bound_after, here, step, bound, support)
            return NewtonReport(
                moved,
                solution,
                bound + _forgiven_cost(model, solution.step, objective.layout.features),
                doubt,
            )
    accepted = (
        trace.timed("pass", line_search, probe, plan.CLOSE_SEARCH, noise) if solution.decrease > 0 else None
    )
    trace.length = accepted.length if accepted else 0.0
    return NewtonReport(accepted is not None, solution)


def vector_over(objective: ScaledObjective, support: Support, values: Array) -> Array:
    vector = objective.zeros()
    vector[support.places] = values
    return vector


def flat_part(here: Point) -> Array:
    """Of the parameters that have no penalty, the part along which the loss has no curvature left."""
    objective = here.objective
    support = objective.whole_columns(np.flatnonzero(objective.unpenalised(here.penalty)))
    model, classes = quadratic_model(here, support), objective.layout.classes
    by_class, curvatures = model.x.reshape(classes, -1), model.hessian.diagonal().reshape(classes, -1)
    x = (by_class - np.take_along_axis(by_class, curvatures.argmax(axis=0)[None], 0)).ravel()
    curved = model._replace(gradient=multiply(model.hessian, x), noise=np.full(len(x), np.inf))
    return vector_over(objective, support, x + minimise(curved, classes, plan.ESCAPE_FLAT).step)
