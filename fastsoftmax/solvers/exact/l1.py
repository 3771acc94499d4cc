"""Newton directions under an L1 penalty, which is smooth only while no weight changes sign.

Sparse rows get coordinate descent on the quadratic model, as in newGLMNET (Yuan, Ho and Lin, 2012). Dense
rows get a projected Newton method (Bertsekas, 1982).
"""

from collections.abc import Iterator

import numpy as np

from fastsoftmax.hessian.sampled import SampledHessian
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine, dot
from fastsoftmax.kernels.solver.coordinate_descent import Quadratic
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.point import Point


def descend_coordinates(
    curvature: Curvature, here: Point, damping: float, direction: Array
) -> Iterator[tuple[float, float]]:
    """Improve a step that takes no weight past zero. Yield the model's fall so far, and in the last round."""
    layout, x, gradient = here.objective.layout, here.parameters, here.gradient
    factors = 1.0 if here.objective.factor_vector is None else here.objective.factor_vector
    listed = np.flatnonzero(
        ((x != 0) | (abs(gradient) > schedule.NEARLY_FREE * here.penalty.l1 * factors))[: layout.bias_start]
    )
    factors = here.objective.per_feature(1.0)[listed // layout.pitch]
    ridge, now, slopes = curvature.budget.ridge(damping), x[listed].astype(np.float64), gradient[listed]
    sides, biases = (
        np.sign(np.where(now != 0, now, -slopes) * (factors > 0)),
        layout.classes * here.objective.fit_bias,
    )
    model = Quadratic(
        len(listed) + biases,
        np.append(slopes + sides * here.penalty.l1 * factors, layout.bias(gradient)[:biases]),
        np.append(
            ridge.spreads[listed // layout.pitch] * np.float64(ridge.damping) + ridge.penalty * factors,
            [ridge.damping] * biases,
        ),
        np.append(np.where(sides > 0, -now, -np.inf), [-np.inf] * biases),
        np.append(np.where(sides < 0, -now, np.inf), [np.inf] * biases),
    )
    listed = np.append(listed, layout.bias_start + np.arange(biases))
    step = np.zeros(model.length)
    total = 0.0
    direction.fill(0)
    assert isinstance(curvature.hessian, SampledHessian)
    for fall in curvature.hessian.sweeps(listed, model, step, schedule.SWEEPS_PER_ROUND):
        direction[listed], total = step, total + fall
        curvature.trace.inner_steps += 1
        curvature.budget.spend(curvature.budget.product_work)
        yield total, fall


def newton_step(curvature: Curvature, here: Point, damping: float, direction: Array) -> None:
    """Find a Newton step that takes no weight past zero."""
    if curvature.budget.suits_coordinates:
        for rounds, (total, last) in enumerate(descend_coordinates(curvature, here, damping, direction), 1):
            if rounds * last <= schedule.DIMINISHED * total or rounds >= schedule.MOST_CHEAP_ROUNDS:
                return
    curvature.settle_at(here)
    downhill = here.objective.zeros()
    combine(downhill, -1.0, here.pseudo_gradient)
    curvature.solve(damping, downhill, direction)
    keep_signs(curvature, here, damping, direction)


def _first_crossing(here: Point, step: Array, direction: Array, crossing: Array) -> float:
    """How far the direction goes on from a step before one of these weights, or its group, reaches zero."""
    if not here.penalty.grouped:
        return float(np.min(-(here.parameters[crossing] + step[crossing]) / direction[crossing], initial=1.0))
    dots, units = here.objective.feature_dots, here.sides.units
    lengths, rates = here.sides.lengths + dots(step, units), dots(direction, units)
    return float(np.min(-lengths[rates < 0] / rates[rates < 0], initial=1.0))


def keep_signs(curvature: Curvature, here: Point, damping: float, direction: Array) -> None:
    """Turn a Newton direction into a step that takes no weight past zero.

    Merely stopping weights at zero spoils a step wherever features are correlated. So each round moves as
    far as the quadratic model allows, pins the weights that have reached zero, and solves for the rest again.
    """
    x, cheap = here.parameters, curvature.budget.is_cheap
    step, trial, reached, product, slopes = (here.objective.zeros() for _ in range(5))
    lowest = 0.0
    for rounds_left in reversed(range(schedule.MOST_CHEAP_ROUNDS if cheap else schedule.MOST_ROUNDS)):
        combine(trial, 1.0, step, 1.0, direction)
        here.advance(1.0, trial, reached)
        crossing = np.flatnonzero((reached == 0) & (direction != 0))
        # Up to the first crossing the model is sure to fall.
        safe = _first_crossing(here, step, direction, crossing)
        lengths = [length for length in schedule.ORTHANT_LENGTHS if length > safe]
        for length in [*lengths, max(safe, 0.0) * schedule.PAST_ZERO]:
            combine(trial, 1.0, step, min(length, 1.0), direction)
            here.advance(1.0, trial, reached)
            combine(trial, 1.0, reached, -1.0, x)
            curvature.multiply(damping, trial, product)
            change = dot(trial, here.pseudo_gradient) + dot(trial, product) / 2
            if change < lowest:
                break
        step, trial, lowest = trial, step, min(change, lowest)
        if not len(crossing) or not rounds_left:
            break
        # A weight at zero that the direction takes downhill is still free.
        combine(trial, 1.0, direction)
        trial[crossing] = 0
        curvature.restrict(reached, trial)
        combine(slopes, -1.0, product, -1.0, here.pseudo_gradient)
        curvature.solve(damping, slopes, direction)
    direction[:] = step
