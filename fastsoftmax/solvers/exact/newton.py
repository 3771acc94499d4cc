"""A step of Newton's method on every row, over a list of parameters; under L1, proximal Newton.

See Lee, Sun and Saunders (2014). docs/exact.md derives the bound that a step proves.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.dense import multiply
from fastsoftmax.problem.hessian.exact import Listed, whole_columns
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.active_set import QuadraticModel, Solution, minimise
from fastsoftmax.solvers.exact.certificate import bound_beside, score_rounding
from fastsoftmax.solvers.exact.groups import minimise_groups
from fastsoftmax.solvers.exact.line_search import Probe, line_search
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.schedule import newton_cg
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


class NewtonReport(NamedTuple):
    moved: bool  # whether `there` is the next point
    solution: Solution
    bound: float = math.inf  # proved, on f - f* for all parameters, both here and at the next point
    doubt: float = 0.0  # how much rounding may add to that


def _columns(objective: ScaledObjective, features: Array) -> Array:
    return np.append(features, objective.layout.features) if objective.fit_bias else features


def _unbounded_features(objective: ScaledObjective, far: Array) -> Array:
    free = np.flatnonzero(objective.per_feature(1.0) == 0)
    return np.append(far, np.setdiff1d(free, far))[: schedule.most_far_columns(objective)]


def unbounded_block(objective: ScaledObjective) -> Listed:
    """What the penalty hardly bounds: the bias, far columns, and those with a factor of 0."""
    features = np.sort(_unbounded_features(objective, objective.far))
    return whole_columns(_columns(objective, features), objective.layout.classes)


def stiff_columns(objective: ScaledObjective, curvatures: Array) -> Array:
    """Much the same columns; and as many as are cheap of those with most curvature for their penalty."""
    if objective.layout.classes > schedule.MOST_LISTED:
        return np.arange(0)
    cheap = newton_cg.cheap_block_columns(objective)
    softness = objective.per_feature(1.0) / np.maximum(curvatures, schedule.LEAST_CURVATURE)
    unbounded = _unbounded_features(objective, objective.far[: max(cheap, newton_cg.LEAST_FAR_COLUMNS)])
    return _columns(objective, np.union1d(unbounded, np.argsort(softness, kind="stable")[:cheap]))


def free_parameters(objective: ScaledObjective, penalty: Penalty) -> Listed:
    """Those without a penalty."""
    return whole_columns(
        _columns(objective, np.flatnonzero(objective.unpenalised(penalty))), objective.layout.classes
    )


def all_parameters(objective: ScaledObjective) -> Listed:
    return whole_columns(_columns(objective, np.arange(objective.layout.features)), objective.layout.classes)


def working_set(here: Point) -> Listed | None:
    """Every parameter that may move, or None if they are too many. Under L1 most zeros are left out."""
    objective, layout, l1 = here.objective, here.objective.layout, here.penalty.l1
    if not l1:
        return all_parameters(objective) if schedule.has_few_parameters(objective) else None
    free = layout.weights(here.parameters) != 0
    if np.count_nonzero(free) > schedule.MOST_LISTED:
        return None
    if here.penalty.grouped:
        free |= free.any(axis=1, keepdims=True)
        slopes = objective.feature_lengths(here.gradient)[:, None]
    else:
        slopes = abs(layout.weights(here.gradient))
    free |= slopes >= schedule.NEARLY_FREE * objective.per_feature(l1)[:, None]
    free[objective.far[: schedule.most_far_columns(objective)]] = True
    classes, columns = np.nonzero(np.vstack([free, np.full(layout.classes, objective.fit_bias)]).T)
    return Listed(columns.copy(), classes.copy()) if len(columns) <= schedule.MOST_LISTED else None


def quadratic_model(here: Point, listed: Listed) -> QuadraticModel:
    objective, penalty = here.objective, here.penalty
    places = listed.places(objective.layout)
    factors = np.append(objective.per_feature(1.0), 0.0)[listed.columns]
    x, l2 = here.parameters[places].astype(FLOAT64), penalty.l2 * factors
    scales = np.append(objective.typical, 1.0)[listed.columns] * math.sqrt(here.value)
    noise = schedule.slope_noise(objective, penalty)[listed.columns]
    return QuadraticModel(
        listed,
        objective.exact_hessian(here.parameters, listed),
        here.gradient[places] - l2 * x,
        x,
        penalty.l1 * factors,
        l2,
        scales,
        noise * scales,
    )


def _level(here: Point, listed: Listed, step: Array) -> None:
    """Where no penalty sets a column's mean over the classes, keep it as it is. It changes no probability."""
    objective = here.objective
    layout = objective.layout
    means = np.bincount(listed.columns, step, layout.features + 1) / layout.classes
    means[:-1] *= objective.unpenalised(here.penalty)
    means[objective.far] = 0  # it could round away the small differences that an outlier needs
    step -= means[listed.columns]


def _by_group(here: Point, values: Array) -> Array:
    """For each listed parameter, the sum over its group, which may be itself alone."""
    classes = here.objective.layout.classes
    return np.tile(values.reshape(classes, -1).sum(axis=0), classes) if here.penalty.grouped else values


def _probe(
    here: Point, there: Point, model: QuadraticModel, solution: Solution, places: Array, length: float
) -> Probe:
    """A straight line. Under L1 a weight may pass through zero within the step, and stops there beyond it."""
    there.parameters[:] = here.parameters
    reached = model.x + length * solution.step
    stopped = (length > 1) & (model.l1 > 0) & (_by_group(here, reached * (model.x + solution.step)) <= 0)
    there.parameters[places] = reached * ~stopped
    there.measure()
    sides = np.where(_by_group(here, abs(reached)) == 0, -solution.step, reached)
    sides = (
        sides / np.maximum(np.sqrt(_by_group(here, sides**2)), TINY)
        if here.penalty.grouped
        else np.sign(sides)
    )
    slope = float(((there.gradient[places] + model.l1 * sides) * solution.step * ~stopped).sum())
    return Probe(there.value - here.value, -length * solution.decrease, length * slope)


def _forgiven_cost(model: QuadraticModel, step: Array, features: int) -> float:
    """What the slopes that count as rounding hide, if each weight may move as far as its column's largest."""
    x, columns = model.x + step, model.listed.columns
    slopes = model.gradient + multiply(model.hessian, step) + model.l2 * x
    left = np.where(x != 0, abs(slopes + model.l1 * np.sign(x)), abs(slopes) - model.l1)
    reaches = np.zeros(columns.max(initial=0) + 1)
    np.maximum.at(reaches, columns, abs(x))
    costs = np.clip(left, 0, model.noise) * reaches[columns]
    return float(costs[columns < features].sum())  # the bias of a class without rows only stands for infinity


def newton_iteration(here: Point, there: Point, listed: Listed, allowed: float, trace: Trace) -> NewtonReport:
    """Move `there`. A short step that promises no more than is allowed gives a bound too."""
    objective = here.objective
    model = trace.timed("Hessian", quadratic_model, here, listed)
    solve = (
        partial(minimise_groups, groups=schedule.GROUPS, value=here.value)
        if here.penalty.grouped
        else minimise
    )
    solution = trace.timed("solve", solve, model, objective.layout.classes, schedule.ACTIVE_SET)
    trace.inner_steps += solution.rounds
    _level(here, listed, solution.step)
    places = listed.places(objective.layout)
    probe = partial(_probe, here, there, model, solution, places)
    rules = schedule.search_rules(schedule.CLOSE_SEARCH, here.value, objective.dtype)
    if solution.decrease <= allowed and solution.exact:
        step = objective.zeros()
        step[places] = solution.step
        move = trace.timed("moves", objective.largest_move, here.parameters, step)
        if move <= schedule.PROVING_MOVE:
            doubt = score_rounding(here, model.x, model.hessian.diagonal())
            if doubt > max(allowed, schedule.SLOPE_NOISE * here.value):
                return NewtonReport(False, solution)
            moved, trace.length = trace.timed("pass", probe, 1.0).rise <= rules.noise, 1.0
            bound = trace.timed("proof", bound_beside, here, listed, step, max(solution.decrease, 0.0))
            forgiven = (
                0.0
                if here.penalty.grouped
                else _forgiven_cost(model, solution.step, objective.layout.features)
            )
            return NewtonReport(moved, solution, bound + forgiven, doubt)
    if solution.exact and abs(solution.decrease) < schedule.UNMEASURABLE * here.value:
        moved, trace.length = trace.timed("pass", probe, 1.0).rise <= rules.noise, 1.0
        return NewtonReport(moved, solution)
    accepted = trace.timed("pass", line_search, probe, 1.0, rules) if solution.decrease > 0 else None
    trace.length = accepted.length if accepted else 0.0
    return NewtonReport(accepted is not None, solution)
