"""L-BFGS's memory of recent steps, which corrects an approximate inverse Hessian."""

import numpy as np

from fastsoftmax.kernels.operands.layout import Array, aligned_zeros
from fastsoftmax.kernels.solver.algebra import run_recursion, team_of
from fastsoftmax.objective import Objective

LEAST_PAIRS, MOST_PAIRS = 3, 12
# More than the least are kept only within this budget, and while they cost less than a pass.
BUDGET_BYTES = 128 << 20


class Memory:
    """A ring of (step, change of gradient) pairs."""

    def __init__(self, objective: Objective) -> None:
        size, dtype = objective.layout.size, objective.dtype
        affordable = min(
            BUDGET_BYTES / (2 * size * dtype.itemsize), objective.pass_work / (8 * objective.vector_work)
        )
        self._slots = 1 + int(min(max(affordable, LEAST_PAIRS), MOST_PAIRS))
        if size * dtype.itemsize < 1 << 18:  # in cache they cost next to nothing
            self._slots = 1 + MOST_PAIRS
        self._steps, self._changes = aligned_zeros(2 * self._slots * size, dtype).reshape(2, -1, size)
        self._inverse_products, self._factors = np.zeros((2, self._slots))
        self._next = self.pairs = 0
        self.work = 4 * self._slots * objective.vector_work

    def spare(self) -> tuple[Array, Array]:
        """Room for the next step and change of gradient."""
        return self._steps[self._next], self._changes[self._next]

    def keep(self, product: float) -> None:
        """Keep what is in `spare`, given its two vectors' dot product."""
        if product > 0:
            self._inverse_products[self._next] = 1 / product
            self._next, self.pairs = (self._next + 1) % self._slots, min(self.pairs + 1, self._slots - 1)

    def latest(self) -> tuple[Array, float]:
        """The last change of gradient, and its dot product with its step."""
        return self._changes[self._next - 1], float(1 / self._inverse_products[self._next - 1])

    def _loop(
        self, tests: Array, moves: Array, first: int, turn: int, source: Array, scale: float, out: Array
    ) -> None:
        run_recursion[out.dtype](
            team_of(out), len(out), tests, moves, self._slots, first % self._slots, turn, self.pairs,
            self._inverse_products, self._factors, source, scale, out,
        )  # fmt: skip

    def unwind(self, gradient: Array, out: Array) -> None:
        """The first loop: out = the part of minus the gradient that is left for the approximate inverse."""
        self._factors.fill(0)
        self._loop(self._steps, self._changes, self._next - 1, -1, gradient, -1.0, out)

    def rewind(self, solved: Array, scale: float, out: Array) -> None:
        """The second loop: out = the direction, given scale * solved for the approximate inverse's result."""
        self._factors *= -1
        self._loop(self._changes, self._steps, self._next - self.pairs, 1, solved, scale, out)
