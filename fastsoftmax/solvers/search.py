"""Points of a descent, and the search along a line from one to the next."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine, team_of
from fastsoftmax.kernels.solver.l1 import run_advance, run_pseudo_gradient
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
            run_pseudo_gradient[x.dtype](
                team_of(x), objective.layout, objective.l1, x, self.gradient, self.steepest
            )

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


class _Trial(NamedTuple):
    """In units where the objective starts falling at a rate of 1."""

    length: float
    rise: float
    falling: float  # the rate of fall there


def _next_length(low: _Trial, high: _Trial, trials: int) -> float:
    if high.length == math.inf:
        return low.length * (3 if trials < 3 else 10)
    width = high.length - low.length
    if not math.isfinite(high.rise + high.falling):
        return low.length + 0.1 * width
    share = low.falling / (low.falling - high.falling)  # a secant on the slope
    if (
        high.falling < -4 or trials > 2
    ):  # a wall, such as a far-out row crossing a boundary: aim where the tangents meet
        meeting = (high.rise - low.rise + high.falling * width) / ((high.falling - low.falling) * width)
        return low.length + width * min(0.95, max(1e-3, meeting if low.length else meeting / 2))
    return low.length + width * min(0.9, max(0.1, share))


def search(
    here: Point, direction: Array, length: float, flatness: float, there: Point, room: tuple[Array, Array]
) -> Stride | None:
    """Move `there` along a direction from here, to where the slope is at most `flatness` times the first.

    `room` receives the step and the change of gradient. The objective is convex, so a falling slope proves a
    decrease even when rounding hides it. None means that no decrease was found.
    """
    (step, change), value = room, here.figures.objective
    noise = 4 * float(np.finfo(direction.dtype).eps) * value
    low, high = _Trial(0.0, 0.0, 1.0), _Trial(math.inf, math.nan, math.nan)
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
        found = _Trial(length, rise * length / -first if first < 0 else math.nan, ratio)
        patient = trial < MOST_TRIALS // 2
        if not math.isfinite(rise + ratio):
            high = found
        elif ratio > flatness and patient:
            low = found
        elif ratio >= 0 or rise <= SUFFICIENT_DECREASE * first or (rise <= noise and ratio > -0.8):
            return Stride(length, first, last, trial)
        else:
            high = found
        length = _next_length(low, high, trial)
    return None
