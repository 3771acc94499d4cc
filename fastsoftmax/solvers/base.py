"""What the trainer asks of a solver."""

import itertools
import sys
import traceback
import warnings
from collections.abc import Generator
from typing import Any, NamedTuple

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.objective import Figures, Objective


class ConvergenceWarning(UserWarning):
    """A fit ended before it reached the optimum. The message says what to change."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith("fastsoftmax."), frames
    )
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)


class Outcome(NamedTuple):
    converged: bool
    warning: str | None = None


Steps = Generator[tuple[Figures, Array], None, Outcome]
# What a solver needs, besides the parameters, to take up a run: vectors of parameters, and JSON's values.
State = dict[str, Any]


class Solver:
    def _minimise(self, objective: Objective, parameters: Array, state: State) -> Steps:
        """Yield the figures and parameters after each step, from a start that may be overwritten.

        The solver continues from `state` unless that is empty, and has it up to date at every yield.
        """
        raise NotImplementedError
