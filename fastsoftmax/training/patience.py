"""Early stopping: the step with the least validation loss, and whether it is too long ago."""

from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.model.model import Record
from fastsoftmax.solvers.base import Iterate


class Patience:
    """Without a number of `steps`, it keeps nothing and never runs out."""

    def __init__(self, steps: int | None) -> None:
        self._steps = steps
        self.best: Iterate | None = None
        self.best_step = 0

    def see(self, iterate: Iterate, history: list[Record]) -> None:
        """The iterate is that of the last record."""
        if self._steps is None:
            return
        loss, least = history[-1].validation_loss, history[self.best_step - 1].validation_loss
        if self.best is None or (loss is not None and least is not None and loss < least):
            self.best = iterate._replace(parameters=aligned_copy(iterate.parameters))
            self.best_step = len(history)

    def has_run_out(self, history: list[Record]) -> bool:
        return (
            self._steps is not None and self.best is not None and len(history) - self.best_step >= self._steps
        )
