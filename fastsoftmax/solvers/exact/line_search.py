"""A search along a line for a step that meets Wolfe's conditions, in the approximate form of Hager and Zhang.

The function is convex, so a falling slope proves a decrease even when rounding hides it in the values.
"""

import math
from collections.abc import Callable
from typing import NamedTuple


class Probe(NamedTuple):
    """What a trial step finds. Slopes are along the whole step. NaN means that the step is too long."""

    rise: float
    first_slope: float
    last_slope: float


class SearchRules(NamedTuple):
    """Slopes are shares of the first one."""

    flatness: float  # a step is too short while the slope is above this
    sufficient_decrease: float  # Armijo's constant
    noise: float  # a rise below this may be rounding
    overshoot: float  # without that decrease, the slope may have turned up by this much
    most_trials: int
    hasty_trials: int  # from this trial on, any decrease will do
    gentle_trials: int  # until this trial a step grows by the first factor, and is cut by a secant
    growth: tuple[float, float]
    wall: float  # a slope that has turned up by more than this is a wall
    secant_range: tuple[float, float]  # the shares of a bracket where the next trial may lie
    wall_range: tuple[float, float]


class Accepted(NamedTuple):
    length: float
    first_slope: float
    last_slope: float
    trials: int


class _Trial(NamedTuple):
    """In units where the function starts falling at a rate of 1."""

    length: float
    rise: float
    falling: float  # the rate of fall there


def _next_length(low: _Trial, high: _Trial, trials: int, rules: SearchRules) -> float:
    gentle = trials < rules.gentle_trials
    if high.length == math.inf:
        return low.length * rules.growth[not gentle]
    width, (least, most) = high.length - low.length, rules.secant_range
    turn = (high.falling - low.falling) * width
    if not (math.isfinite(high.rise + high.falling) and turn < 0):
        return low.length + least * width
    share = low.falling / (low.falling - high.falling)  # a secant on the slope
    if high.falling < -rules.wall or not gentle:  # as when a far-out row crosses a boundary
        meeting = (high.rise - low.rise + high.falling * width) / turn  # of the two tangents
        share, (least, most) = meeting if low.length else meeting / 2, rules.wall_range
    return low.length + width * min(most, max(least, share))


def line_search(probe: Callable[[float], Probe | None], length: float, rules: SearchRules) -> Accepted | None:
    """Try lengths, from the given one. The last that was probed is the one accepted.

    None means that no decrease was found, and `probe` returns it if the line does not lead down.
    """
    low, high = _Trial(0.0, 0.0, 1.0), _Trial(math.inf, math.nan, math.nan)
    for trial in range(1, rules.most_trials + 1):
        if (found := probe(length)) is None:
            return None
        rise, first, last = found
        here = _Trial(length, rise * length / -first, last / first)
        lower = rise <= rules.sufficient_decrease * first or here.falling > -rules.overshoot
        if not (math.isfinite(rise + here.falling) and rise <= rules.noise):
            high = here
        elif here.falling > rules.flatness and trial < rules.hasty_trials:
            low = here
        elif lower:
            return Accepted(length, first, last, trial)
        else:
            high = here
        length = _next_length(low, high, trial, rules)
    return None
