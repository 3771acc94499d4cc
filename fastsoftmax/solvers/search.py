"""Points of a descent, and the search along a line from one to the next."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.algebra import combine, team_of
from fastsoftmax.kernels.layout import Array
from fastsoftmax.kernels.orthants import run_advance, run_steepest
from fastsoftmax.objective import Figures, Objective

MOST_TRIALS = 30
SUFFICIENT_DECREASE = 1e-4


class Point:
    """Parameters, with what `measure` last found there."""

    figures: Figures

    def __init__(self, objective: Objective, parameters: Array) -> None:
        self._objective, self.parameters, self.gradient = objective, parameters, objective.zeros()
        # `gradient` leaves out the L1 penalty, and this has it.
        self.steepest = objective.zeros() if objective.l1 else self.gradient

    def measure(self) -> None:
        objective, x = self._objective, self.parameters
        self.figures = objective.measure(x, self.gradient)
        if objective.l1:
            run_steepest[x.dtype](team_of(x), objective.layout, objective.l1, x, self.gradient, self.steepest)

    def advance(self, length: float, direction: Array, out: Array) -> None:
        x = self.parameters
        if self._objective.l1:
            run_advance[x.dtype](team_of(x), self._objective.layout, x, self.steepest, length, direction, out)
        else:
            combine(out, length, direction, 1.0, x)


class Stride(NamedTuple):
    """An accepted step. Slopes are along the whole step."""

    length: float
    first_slope: float
    last_slope: float
    trials: int


def search(
    here: Point, direction: Array, length: float, flatness: float, there: Point, room: tuple[Array, Array]
) -> Stride | None:
    """Move `there` along a direction from here, to where the slope is at most `flatness` times the first.

    `room` receives the step and the change of gradient. The objective is convex, so a falling slope proves a
    decrease even when rounding hides it. None means that no decrease was found.
    """
    (step, change), value = room, here.figures.objective
    noise = 4 * float(np.finfo(direction.dtype).eps) * value
    low, high, low_ratio, high_ratio = 0.0, math.inf, 1.0, -1.0
    for trial in range(1, MOST_TRIALS + 1):
        here.advance(length, direction, there.parameters)
        first = combine(step, 1.0, there.parameters, -1.0, here.parameters, here.steepest)
        if first < 0:
            there.measure()
            last = first + combine(change, 1.0, there.gradient, -1.0, here.gradient, step)
            ratio, rise = last / first, there.figures.objective - value
        elif here.steepest is here.gradient and math.isfinite(first):
            return None
        else:  # overflow, or so many weights stopped at zero that the step is uphill
            last = ratio = rise = math.nan
        if not math.isfinite(rise + ratio):
            high, high_ratio = length, -3.0
        elif ratio > flatness and high == math.inf and trial < MOST_TRIALS // 3:
            low, low_ratio = length, ratio
        elif ratio >= 0 or rise <= SUFFICIENT_DECREASE * first or (rise <= noise and ratio > -0.8):
            return Stride(length, first, last, trial)
        else:
            high, high_ratio = length, ratio
        if high == math.inf:
            length *= 3
        else:  # a secant on the slope, kept off the ends
            length = low + (high - low) * min(0.9, max(0.1, low_ratio / (low_ratio - high_ratio)))
    return None
