"""Finding unpenalised weights along which the loss falls for ever (Albert and Anderson, 1984)."""

import math

import numpy as np

from fastsoftmax.data.moves import count_signs
from fastsoftmax.kernels.fitting.algebra import combine
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.dense import multiply
from fastsoftmax.problem.hessian.exact import Listed
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.active_set import QuadraticModel, minimise
from fastsoftmax.solvers.exact.newton import free_parameters, quadratic_model
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


def _vector(objective: ScaledObjective, listed: Listed, values: Array) -> Array:
    vector = objective.zeros()
    vector[listed.places(objective.layout)] = values
    return vector


def free_part(here: Point, vector: Array) -> Array:
    """A copy, with zero in the weights that have a penalty."""
    part = aligned_copy(vector)
    here.objective.layout.weights(part)[~here.objective.unpenalised(here.penalty)] = 0
    return part


def separates(objective: ScaledObjective, direction: Array, truth: ScaledObjective | None = None) -> bool:
    """Whether a direction widens some row's margin, and narrows none by more than rounding or a settling fit.

    An outlier's margin grows along any direction, so a gain counts only up to the size of typical moves.
    Those are measured on the `truth`, if the objective has rows pulled in. Such a row has lost its one-hot
    level, so the bias could seem to move it alone.
    """
    if objective.data.targets.smoothing:
        return False
    gain, loss = objective.margin_changes(direction)
    if not schedule.is_escape(gain, loss):
        return False
    if not len(objective.far):
        return True
    near = aligned_copy(direction)
    weights = objective.layout.weights(near)
    typical = (np.ptp(weights[objective.far], axis=1) * objective.typical[objective.far]).max()
    weights[objective.far] = 0
    return loss <= schedule.ESCAPE_LOSS * max(typical, *(truth or objective).margin_changes(near))


def is_undetermined(here: Point, direction: Array, allowed: float) -> bool:
    """Whether a direction moves ordinary rows' margins very far, and a long step along it costs nothing.

    That is a sign of separation, but no proof. With three or more classes the part without curvature can miss
    a real one: it treats alike two classes that overlap, which can narrow their margins over a third.
    """
    objective = here.objective
    if objective.data.targets.smoothing or objective.layout.classes < 3:
        return False
    near = aligned_copy(direction)
    objective.layout.weights(near)[objective.far] = 0
    gain = min(objective.margin_changes(each)[0] for each in (direction, near))
    if not gain > schedule.SATURATING_MARGIN:
        return False
    combine(near, schedule.FLAT_LEAP / gain, direction, 1.0, here.parameters)
    return objective.measure(near, here.penalty).objective <= here.value + allowed


def flat_part(here: Point) -> Array:
    """Of few parameters, the part along which the loss has no curvature left. Separation ends there."""
    objective, listed = here.objective, free_parameters(here.objective, here.penalty)
    model, classes = quadratic_model(here, listed), objective.layout.classes
    by_class, curvatures = model.x.reshape(classes, -1), model.hessian.diagonal().reshape(classes, -1)
    x = (by_class - np.take_along_axis(by_class, curvatures.argmax(axis=0)[None], 0)).ravel()
    curved = model._replace(gradient=multiply(model.hessian, x), noise=np.full(len(x), np.inf))
    rules = schedule.ACTIVE_SET._replace(flat=schedule.ESCAPE_FLAT)
    return _vector(objective, listed, x + minimise(curved, classes, rules).step)


def along_empty_cells(objective: ScaledObjective, penalty: Penalty) -> Array | None:
    """A direction that separates by single columns, if there is one. It serves for any number of parameters.

    Where a column has one sign, and is zero in all of a class's rows, that class's weight can fall for ever.
    """
    if not objective.certain:
        return None
    below, above = objective.data.total(count_signs)[0] > 0
    sides = (below.any(axis=1) * 1.0 - above.any(axis=1)) * objective.unpenalised(penalty)
    moves = sides[:, None] * (~(below | above) & (objective.shares > 0))
    if not moves.any():
        return None
    scales = np.sqrt(objective.spreads + (objective.spreads == 0))
    return objective.packed(moves / scales[:, None], np.zeros(objective.layout.classes))


def _sparsest(objective: ScaledObjective, penalty: Penalty, vector: Array) -> Array:
    """Among directions that move the scores nearly alike, one with few weights: a lasso."""
    listed = free_parameters(objective, penalty)
    direction = vector[listed.places(objective.layout)]
    gram = objective.exact_hessian(objective.zeros(), listed)
    lengths = np.sqrt(gram.diagonal())
    size = math.sqrt(float((direction * multiply(gram, direction)).sum()))
    l1 = schedule.NAMING_L1 * size * lengths * (listed.columns < objective.layout.features)
    lasso = QuadraticModel(
        listed,
        gram,
        -multiply(gram, direction),
        0 * lengths,
        l1,
        0 * lengths,
        lengths,
        schedule.NAMING_L1 * l1,
    )
    return _vector(objective, listed, minimise(lasso, objective.layout.classes, schedule.ACTIVE_SET).step)


def at_fault(objective: ScaledObjective, penalty: Penalty, direction: Array) -> dict[int, Array]:
    """The features that move the scores most along a direction, most first, each with its classes."""
    if schedule.has_few_parameters(objective) and objective.dtype == FLOAT64:
        direction = _sparsest(objective, penalty, direction)
    weights = objective.layout.weights(direction)
    middle = np.sort(weights, axis=1)[:, weights.shape[1] // 2, None]
    moves = abs(weights - middle) * np.sqrt(objective.reaches[: len(weights), None], dtype=FLOAT64)
    large = moves > schedule.NAMING_SHARE * moves.max(initial=0.0)
    return {
        int(j): np.flatnonzero(large[j]) for j in np.argsort(-moves.max(axis=1))[: large.any(axis=1).sum()]
    }
