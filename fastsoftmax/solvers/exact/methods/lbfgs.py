"""L-BFGS: recent steps correct an approximate inverse Hessian, by the two-loop recursion (Nocedal, 1980)."""

from typing import Any

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY, dot, team_of
from fastsoftmax.kernels.fitting.two_loops import Ring, run_first_loop, run_second_loop
from fastsoftmax.kernels.operands.layout import aligned_zeros
from fastsoftmax.problem.hessian.preconditioner import Operator
from fastsoftmax.support.arrays import Array


class LBFGS:
    """A ring of (step, change of gradient) pairs, with one slot to spare."""

    def __init__(self, size: int, dtype: np.dtype[Any], most_pairs: int) -> None:
        self.slots = slots = 1 + most_pairs
        vectors = aligned_zeros((2 * slots + 2) * size, dtype).reshape(-1, size)
        self.ring = Ring(
            size, slots, vectors[:slots], vectors[slots:-2], *np.zeros((2, slots)), *vectors[-2:]
        )
        self.next = self.pairs = 0

    def spare(self) -> tuple[Array, Array]:
        """Room for the next step and change of gradient."""
        return self.ring.steps[self.next], self.ring.changes[self.next]

    def keep(self, product: float) -> None:
        """Keep what is in `spare`, given its two vectors' dot product."""
        if product > 0:
            self.ring.inverse_products[self.next] = 1 / product
            self.next, self.pairs = (self.next + 1) % self.slots, min(self.pairs + 1, self.slots - 1)

    def forget(self) -> None:
        self.pairs = 0

    def secant_scale(self, inverse: Operator) -> float:
        """The factor on an approximate inverse that best fits the last pair (Shanno and Phua, 1978)."""
        if not self.pairs:
            return 1.0
        ring, change = self.ring, self.ring.changes[self.next - 1]
        inverse(change, ring.solved)
        return float(1 / ring.inverse_products[self.next - 1]) / max(dot(change, ring.solved), TINY)

    def direction(self, gradient: Array, inverse: Operator, scale: float, out: Array) -> None:
        """out = -H gradient, where H is scale * inverse(vector, out), corrected by each pair in turn."""
        place = team_of(out), self.ring, self.next, self.pairs
        run_first_loop[out.dtype](*place, gradient)
        inverse(self.ring.remainder, self.ring.solved)
        run_second_loop[out.dtype](*place, scale, out)
