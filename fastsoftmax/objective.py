"""The function that solvers minimise: mean loss plus penalty, of one flat vector of parameters."""

from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels import checks
from fastsoftmax.kernels.blocks import Block
from fastsoftmax.kernels.epochs import Batches
from fastsoftmax.kernels.layout import Array, aligned_zeros, lay_out
from fastsoftmax.kernels.targets import Targets
from fastsoftmax.kernels.updates import Rule


class Figures(NamedTuple):
    objective: float
    loss: float
    error: float


class Objective:
    """Σ sᵢ lossᵢ / S + ‖weights‖² / (2 C S), with s the sample weights and S their sum."""

    def __init__(self, X: Any, targets: Targets, classes: int, C: float, fit_bias: bool) -> None:
        self.dtype = checks.working_dtype(X.dtype)
        self.layout = lay_out(X.shape[1], classes, checks.is_sparse(X), self.dtype.itemsize)
        self._block = Block(X, self.layout, targets)
        self.rows, self.fit_bias = self._block.count, fit_bias
        self.total_weight = self.rows if targets.weights is None else float(targets.weights.sum())
        self.l2 = 1 / (C * self.total_weight)

    def zeros(self) -> Array:
        return aligned_zeros(self.layout.size, self.dtype)

    def _figures(self, parameters: Array, loss: float, errors: float) -> Figures:
        weights = parameters[: self.layout.bias_start]
        penalty = (
            self.l2 / 2 * float(np.einsum("i,i", weights, weights, dtype=np.float64)) if self.l2 else 0.0
        )
        return Figures(
            loss / self.total_weight + penalty, loss / self.total_weight, errors / self.total_weight
        )

    def measure(self, parameters: Array) -> Figures:
        return self._figures(parameters, *self._block.sums(parameters)[:2])

    def descend(
        self, parameters: Array, batch_size: int, rates: Array, steps_before: int, rule: Rule,
        random: np.random.Generator | None,
    ) -> Figures:  # fmt: skip
        """Take an epoch of steps in place, shuffled unless `random` is None. Return its running figures."""
        batches = Batches(
            0, self.rows, batch_size, rates, steps_before, self.total_weight / self.rows, self.fit_bias
        )
        shuffle = None if random is None else random.permutation(self.rows)
        sums = self._block.descend(parameters, batches, rule._replace(decay=self.l2), shuffle)
        return self._figures(parameters, sums.loss, sums.errors)
