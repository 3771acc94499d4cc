"""Newton directions under an L1 penalty, which is smooth only while no weight changes sign."""

import numpy as np

from fastsoftmax.kernels.algebra import combine, dot
from fastsoftmax.kernels.layout import Array
from fastsoftmax.objective import Objective
from fastsoftmax.solvers.curvature import Curvature
from fastsoftmax.solvers.search import Point

MOST_ROUNDS = 6


def keep_signs(
    objective: Objective, curvature: Curvature, here: Point, damping: float, most_steps: int, direction: Array
) -> None:
    """Mend a Newton direction whose step takes weights past zero.

    Stopping them there would spoil the step wherever features are correlated. So they are pinned at zero, and
    the others solved for again. The direction stays as it is if that finds no decrease.
    """
    x, step, bent, rest = here.parameters, direction.copy(), objective.zeros(), objective.zeros()
    reached, lowest = objective.zeros(), 0.0
    for _ in range(MOST_ROUNDS):
        here.advance(1.0, step, reached)
        crossed = np.count_nonzero((reached == 0) & (x + step != 0))
        combine(step, 1.0, reached, -1.0, x)
        curvature.multiply(step, damping, bent)
        change = dot(step, here.steepest) + dot(step, bent) / 2
        if change < lowest:
            direction[:], lowest = step, change
        if not crossed:
            break
        curvature.hold_still(reached, reached)
        combine(bent, -1.0, bent, -1.0, here.steepest)
        curvature.solve(bent, damping, most_steps, rest)
        combine(step, 1.0, step, 1.0, rest)
