"""Newton directions under an L1 penalty, which is smooth only while no weight changes sign."""

from collections.abc import Iterator

import numpy as np

from fastsoftmax.data.sketch import Sketch
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine, dot
from fastsoftmax.kernels.solver.coordinate_descent import Quadratic
from fastsoftmax.objective import Objective
from fastsoftmax.solvers.curvature import Curvature
from fastsoftmax.solvers.search import Point

MOST_ROUNDS, MOST_CHEAP_ROUNDS = 4, 30
MOST_HALVINGS = 4
# Coordinate descent lists the weights at zero whose slope is at least this share of the penalty's.
NEARLY_FREE = 0.9
MOST_LISTED_VALUES = 1 << 26


def suits_coordinates(objective: Objective, curvature: Curvature) -> bool:
    """Sparse data has thousands of weights on the edge of zero, and each touches few rows."""
    few = curvature.entries * objective.stored_per_row < MOST_LISTED_VALUES
    return bool(objective.l1) and objective.layout.sparse and not curvature.factors.blocks and few


def descend_coordinates(
    objective: Objective, curvature: Curvature, here: Point, damping: float, direction: Array
) -> Iterator[tuple[float, float]]:
    """Improve a step that takes no weight past zero. Yield the model's fall so far, and in the last round."""
    layout, x, gradient = objective.layout, here.parameters, here.gradient
    listed = np.flatnonzero(((x != 0) | (abs(gradient) > NEARLY_FREE * objective.l1))[: layout.bias_start])
    ridge, now, slopes = curvature.ridge(damping), x[listed].astype(np.float64), gradient[listed]
    sides, biases = np.sign(np.where(now != 0, now, -slopes)), layout.classes * objective.fit_bias
    model = Quadratic(
        len(listed) + biases,
        np.append(slopes + sides * objective.l1, layout.bias(gradient)[:biases]),
        np.append(
            ridge.spreads[listed // layout.pitch] * np.float64(ridge.damping) + ridge.penalty,
            [ridge.damping] * biases,
        ),
        np.append(np.where(sides > 0, -now, -np.inf), [-np.inf] * biases),
        np.append(np.where(sides < 0, -now, np.inf), [np.inf] * biases),
    )
    listed = np.append(listed, layout.bias_start + np.arange(biases))
    step = np.zeros(model.length)
    total = 0.0
    direction.fill(0)
    assert isinstance(curvature.sketch, Sketch)
    for fall in curvature.sketch.sweeps(listed, model, step):
        direction[listed], total = step, total + fall
        yield total, fall


def newton_step(
    objective: Objective, curvature: Curvature, here: Point, damping: float, direction: Array
) -> None:
    """Find a Newton step that takes no weight past zero."""
    if suits_coordinates(objective, curvature):
        for rounds, (total, last) in enumerate(
            descend_coordinates(objective, curvature, here, damping, direction), 1
        ):
            if rounds * last <= 0.1 * total or rounds >= MOST_CHEAP_ROUNDS:
                return
    curvature.hold_still(here.parameters, here.steepest)
    downhill = objective.zeros()
    combine(downhill, -1.0, here.steepest)
    curvature.solve(downhill, damping, direction)
    keep_signs(objective, curvature, here, damping, direction)


def keep_signs(
    objective: Objective, curvature: Curvature, here: Point, damping: float, direction: Array
) -> None:
    """Turn a Newton direction into a step that takes no weight past zero.

    Merely stopping weights at zero spoils a step wherever features are correlated. So each round moves as
    far as the quadratic model allows, pins the weights that have reached zero, and solves for the rest again.
    """
    x, cheap = here.parameters, curvature.is_cheap
    step, trial, reached, bent, slopes = (objective.zeros() for _ in range(5))
    lowest = 0.0
    for rounds_left in reversed(range(MOST_CHEAP_ROUNDS if cheap else MOST_ROUNDS)):
        combine(trial, 1.0, step, 1.0, direction)
        here.advance(1.0, trial, reached)
        crossing = np.flatnonzero((reached == 0) & (direction != 0))
        # Up to the first crossing the model is sure to fall. A little further, rounding cannot miss it.
        safe = float(np.min(-(x[crossing] + step[crossing]) / direction[crossing], initial=1.0))
        lengths = [length for length in 0.25 ** np.arange(MOST_HALVINGS) if length > safe]
        for length in [*lengths, max(safe, 0.0) * (1 + 1e-5)]:
            combine(trial, 1.0, step, min(length, 1.0), direction)
            here.advance(1.0, trial, reached)
            combine(trial, 1.0, reached, -1.0, x)
            curvature.multiply(trial, damping, bent)
            change = dot(trial, here.steepest) + dot(trial, bent) / 2
            if change < lowest:
                break
        step, trial, lowest = trial, step, min(change, lowest)
        if not len(crossing) or not rounds_left:
            break
        # A weight at zero that the direction takes downhill is still free.
        combine(trial, 1.0, direction)
        trial[crossing] = 0
        curvature.hold_still(reached, trial)
        combine(slopes, -1.0, bent, -1.0, here.steepest)
        curvature.solve(slopes, damping, direction)
    direction[:] = step
