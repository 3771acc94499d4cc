"""L-BFGS: recent steps correct an approximate inverse Hessian, by the two-loop recursion (Nocedal, 1980)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastsoftmax.kernels.operands.layout import Array, aligned_zeros
from fastsoftmax.kernels.solver.algebra import TINY, dot, run_recursion, team_of


class LBFGS:
    """A ring of (step, change of gradient) pairs, with one slot to spare."""

    def __init__(self, size: int, dtype: np.dtype[Any], most_pairs: int) -> None:
        self.slots = 1 + most_pairs
        self._steps, self._changes = aligned_zeros(2 * self.slots * size, dtype).reshape(2, -1, size)
        self._remainder, self._solved = aligned_zeros(size, dtype), aligned_zeros(size, dtype)
        self._inverse_products, self._factors = np.zeros((2, self.slots))
        self._next = self._pairs = 0

    def spare(self) -> tuple[Array, Array]:
        """Room for the next step and change of gradient."""
        return self._steps[self._next], self._changes[self._next]

    def keep(self, product: float) -> None:
        """Keep what is in `spare`, given its two vectors' dot product."""
        if product > 0:
            self._inverse_products[self._next] = 1 / product
            self._next, self._pairs = (self._next + 1) % self.slots, min(self._pairs + 1, self.slots - 1)

    def forget(self) -> None:
        self._pairs = 0

    def secant_scale(self, inverse: Callable[[Array, Array], None]) -> float:
        """The factor on an approximate inverse that best fits the last pair (Shanno and Phua, 1978)."""
        if not self._pairs:
            return 1.0
        change = self._changes[self._next - 1]
        inverse(change, self._solved)
        return float(1 / self._inverse_products[self._next - 1]) / max(dot(change, self._solved), TINY)

    def direction(
        self, gradient: Array, inverse: Callable[[Array, Array], None], scale: float, out: Array
    ) -> None:
        """out = -H gradient, where H is scale * inverse(vector, out), corrected by each pair in turn."""
        self._factors.fill(0)
        self._loop(self._steps, self._changes, self._next - 1, -1, gradient, -1.0, self._remainder)
        inverse(self._remainder, self._solved)
        self._factors *= -1
        self._loop(self._changes, self._steps, self._next - self._pairs, 1, self._solved, scale, out)

    def _loop(
        self, tests: Array, moves: Array, first: int, turn: int, source: Array, scale: float, out: Array
    ) -> None:
        run_recursion[out.dtype](
            team_of(out), len(out), tests, moves, self.slots, first % self.slots, turn, self._pairs,
            self._inverse_products, self._factors, source, scale, out,
        )  # fmt: skip
