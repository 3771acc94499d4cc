"""Without a penalty: finding a direction in which the loss falls for ever (Albert and Anderson, 1984)."""

import math

import numpy as np

from fastsoftmax.hessian.dense import multiply
from fastsoftmax.hessian.exact import Listed
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.solver.algebra import combine
from fastsoftmax.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.active_set import QuadraticModel, minimise
from fastsoftmax.solvers.exact.newton import all_parameters, quadratic_model
from fastsoftmax.solvers.exact.point import Point


def _vector(objective: ScaledObjective, listed: Listed, values: Array) -> Array:
    vector = objective.zeros()
    vector[listed.places(objective.layout)] = values
    return vector


def escape_direction(here: Point, allowed: float) -> Array | None:
    """At the infimum of few parameters: the part of them that could grow without end, if there is one.

    Such a direction has no curvature left. Unlike that of redundant columns it changes some scores, and unlike
    that of nearly equal columns it does not raise the loss.
    """
    objective, listed = here.objective, all_parameters(here.objective)
    model, classes = quadratic_model(here, listed), objective.layout.classes
    by_class = model.x.reshape(classes, -1)
    x = (
        by_class
        - by_class[model.hessian.diagonal().reshape(classes, -1).argmax(axis=0), range(by_class.shape[1])]
    ).ravel()
    curved = model._replace(gradient=multiply(model.hessian, x), noise=np.full(len(x), np.inf))
    flat = (
        x + minimise(curved, classes, schedule.ACTIVE_SET._replace(flat=schedule.ESCAPE_FLAT)).step
    ).reshape(classes, -1)
    flat[objective.absent] = flat[objective.shares.argmax()]  # their bias is low by design
    direction = _vector(objective, listed, flat.ravel())
    if objective.largest_move(objective.zeros(), direction) < schedule.ESCAPE_MOVE:
        return None
    further = objective.zeros()
    combine(further, 1.0, here.parameters, 1.0, direction)
    if not objective.measure(further, here.penalty).objective <= here.value + allowed:
        return None
    return _vector(objective, listed, _sparsest(objective, model, flat.ravel()))


def _sparsest(objective: ScaledObjective, model: QuadraticModel, direction: Array) -> Array:
    """Among directions that move the scores nearly alike, one with few weights: a lasso."""
    gram = objective.exact_hessian(objective.zeros(), model.listed)
    lengths = np.sqrt(gram.diagonal())
    size = math.sqrt(float((direction * multiply(gram, direction)).sum()))
    l1 = schedule.NAMING_L1 * size * lengths * (model.listed.columns < objective.layout.features)
    lasso = QuadraticModel(
        model.listed,
        gram,
        -multiply(gram, direction),
        0 * lengths,
        l1,
        0 * lengths,
        lengths,
        schedule.NAMING_L1 * l1,
    )
    return minimise(lasso, objective.layout.classes, schedule.ACTIVE_SET).step


def at_fault(objective: ScaledObjective, direction: Array) -> dict[int, Array]:
    """The features that move the scores most along a direction, most first, each with its classes."""
    weights = objective.layout.weights(direction)
    middle = np.sort(weights, axis=1)[:, weights.shape[1] // 2, None]
    moves = abs(weights - middle) * np.sqrt(objective.reaches[: len(weights), None], dtype=FLOAT64)
    large = moves > schedule.NAMING_SHARE * moves.max(initial=0.0)
    return {
        int(j): np.flatnonzero(large[j]) for j in np.argsort(-moves.max(axis=1))[: large.any(axis=1).sum()]
    }
