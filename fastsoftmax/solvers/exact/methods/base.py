"""What the loop asks of a method."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.carried import Carried
from fastsoftmax.solvers.exact.plan import Verdict
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array


class Setting(NamedTuple):
    tol: float
    gap: float  # about how far the start is above the optimum, as a share of the objective
    carried: Carried
    trace: Trace


class Method:
    here: Point
    gap = math.inf  # as a share of the objective, and as far as is known
    bound = math.inf  # on f - f*, once that is proved
    only_descends = True
    flat_columns: frozenset[int] = frozenset()  # along which rounding hides where a slope ends
    has_little_left = False  # whether a fit that has no optimum to prove may end

    def __init__(self, objective: ScaledObjective, penalty: Penalty, start: Array, setting: Setting) -> None:
        """The start may be overwritten."""
        self._objective, self._penalty, self._tol, self._trace = (
            objective,
            penalty,
            setting.tol,
            setting.trace,
        )
        self._begin(start, setting)

    def _begin(self, start: Array, setting: Setting) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Find a direction, and move `here` along it."""
        raise NotImplementedError

    def certify(self) -> Verdict | None:
        """Update the gap and the bound, and give a verdict if this method has done what it can."""
        raise NotImplementedError

    def runaway(self, has_ended: bool) -> Array | None:
        """A direction along which the loss may fall for ever, if this method can tell."""
        return None
