"""A search along a line for a step that meets Wolfe's conditions, in the approximate form of Hager and Zhang.

The function is convex, so a falling slope proves a decrease even when rounding hides it in the values.
Python and compiled code both call `next_trial`, each around its own way to measure a point.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import serial

# Armijo's constant. Without that decrease, the slope may have turned up by OVERSHOOT of the first one.
SUFFICIENT_DECREASE, OVERSHOOT = 1e-4, 0.8
# After half of these, any decrease will do.
MOST_TRIALS = 30
# For so many trials a step grows by the first factor, and is cut by a secant.
GENTLE_TRIALS, GROWTH = 3, (3.0, 10.0)
# A slope that has turned up by more than this many times the first one is a wall.
WALL = 4.0
# The shares of a bracket where the next trial may lie.
SECANT_RANGE, WALL_RANGE = (0.1, 0.9), (1e-3, 0.95)


class Probe(NamedTuple):
    """What a trial step finds. Slopes are along the whole step. NaN means that the step is too long."""

    rise: float
    first_slope: float
    last_slope: float


class Trial(NamedTuple):
    """In units where the function starts falling at a rate of 1."""

    length: float
    rise: float
    falling: float  # the rate of fall there


class Search(NamedTuple):
    flatness: float  # a step is too short while it falls at a higher rate than this
    noise: float  # a rise below this may be rounding
    low: Trial
    high: Trial
    length: float  # to try next, unless it is accepted
    trials: int
    accepted: bool


@serial
def begin_search(flatness: float, noise: float) -> Search:
    return Search(flatness, noise, Trial(0.0, 0.0, 1.0), Trial(math.inf, math.nan, math.nan), 1.0, 0, False)


@serial
def _next_length(low: Trial, high: Trial, gentle: bool) -> float:
    if high.length == math.inf:
        return low.length * (GROWTH[0] if gentle else GROWTH[1])
    width, (least, most) = high.length - low.length, SECANT_RANGE
    turn = (high.falling - low.falling) * width
    if not (abs(high.rise + high.falling) < math.inf and turn < 0):
        return low.length + least * width
    share = low.falling / (low.falling - high.falling)  # a secant on the slope
    if high.falling < -WALL or not gentle:  # as when a far-out row crosses a boundary
        meeting = (high.rise - low.rise + high.falling * width) / turn  # of the two tangents
        share, (least, most) = meeting if low.length else meeting / 2, WALL_RANGE
    return low.length + width * min(most, max(least, share))


@serial
def next_trial(search: Search, found: Probe) -> Search:
    """Accept the length that was probed, or choose another."""
    flatness, noise, low, high, length, trials, _ = search
    rise, first, last = found
    here, trials = Trial(length, rise * length / -first, last / first), trials + 1
    if not (abs(rise + here.falling) < math.inf and rise <= noise):
        high = here
    elif here.falling > flatness and 2 * trials < MOST_TRIALS:
        low = here
    elif rise <= SUFFICIENT_DECREASE * first or here.falling > -OVERSHOOT:
        return Search(flatness, noise, low, high, length, trials, True)
    else:
        high = here
    return Search(flatness, noise, low, high, _next_length(low, high, trials < GENTLE_TRIALS), trials, False)
