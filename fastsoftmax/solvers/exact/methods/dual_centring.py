"""Dual ascent centres sparse X's commonest columns without storing their zeros. The bias makes up for it."""

from typing import Any

import numpy as np

from fastsoftmax.kernels.fitting.sparse_share import Centring
from fastsoftmax.kernels.operands.layout import Layout, aligned_copy
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.plan import dual
from fastsoftmax.support.arrays import Array


class CommonColumns:
    """Their means and correlations, from a sample. Dense X has none, for it is centred as it is read."""

    def __init__(self, objective: ScaledObjective) -> None:
        block, self.spreads = objective.data.first_block(), objective.spreads.copy()
        self.columns = np.flatnonzero(objective.layout.sparse & (objective.densities >= dual.COMMON_DENSITY))
        self.means = np.zeros(len(self.columns))
        if not len(self.columns):
            return
        count = min(block.count, dual.SAMPLE_ROWS)
        rows = block.row_numbers(np.arange(count) * block.count // count)
        self._sample, weights = block.centred(rows)[:, self.columns], block.weights_of(rows)
        self._shares = weights / weights.sum()
        if objective.fit_bias:
            spreads = self.spreads[self.columns]
            # A sample with an outlier can overstate a mean, which no column's own values allow to pass this.
            most = np.sqrt(spreads * objective.densities[self.columns])
            self.means = np.clip(self._shares @ self._sample, -most, most)
            self.spreads[self.columns] = np.maximum(spreads - self.means**2, dual.LEAST_SPREAD * spreads)

    def crowding(self, metric: Array) -> float:
        """The largest share of the centred rows' stiffness along one direction, by power iteration."""
        scales, value = 1 / np.sqrt(metric[self.columns]), 0.0
        vector = np.random.default_rng(0).standard_normal(len(self.columns))
        for _ in range(dual.POWER_STEPS if len(self.columns) else 0):
            vector *= scales / (_norm(vector) or 1.0)
            scores = (self._sample @ vector - (self.means * vector).sum()) * self._shares
            vector = (self._sample.T @ scores - self.means * scores.sum()) * scales
            value = _norm(vector)
        return value / (float((self.spreads / metric).sum()) or 1.0)

    def for_sweeps(self, slice_of: Array, slices: int, dtype: np.dtype[Any]) -> Centring:
        starts = np.searchsorted(slice_of[self.columns], np.arange(slices + 1))
        return Centring(starts, self.columns, -self.means.astype(dtype))

    def with_bias_moved(self, layout: Layout, parameters: Array, sign: int) -> Array:
        """A copy for centred rows if the sign is 1, and back if it is -1."""
        moved = aligned_copy(parameters)
        layout.bias(moved)[:] += sign * np.einsum("j,jc->c", self.means, layout.weights(moved)[self.columns])
        return moved

    def centre_slopes(self, layout: Layout, slopes: Array) -> None:
        layout.weights(slopes)[self.columns] -= np.outer(self.means, layout.bias(slopes))


def _norm(vector: Array) -> float:
    """BLAS's threads could change its last bits."""
    return float(np.sqrt(np.square(vector).sum()))
