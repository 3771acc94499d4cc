"""What the trainer asks of a solver."""

from collections.abc import Generator
from typing import NamedTuple

from fastsoftmax.kernels.layout import Array
from fastsoftmax.objective import Figures, Objective


class ConvergenceWarning(UserWarning):
    """A fit ended before it reached the optimum. The message says what to change."""


class Outcome(NamedTuple):
    converged: bool
    warning: str | None = None


Steps = Generator[tuple[Figures, Array], None, Outcome]


class Solver:
    def _minimise(self, objective: Objective, parameters: Array) -> Steps:
        """Yield the figures and parameters after each step, from a start that may be overwritten."""
        raise NotImplementedError
