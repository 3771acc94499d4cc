"""Dual ascent centres sparse X's commonest columns without storing their zeros. The bias makes up for it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastsoftmax.kernels.fitting.sparse_share import Centring
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.plan import dual
from fastsoftmax.support.arrays import Array


class CommonColumns:
    """Their means and correlations, from a sample. Dense X has none, for it is centred as it is read."""

    def __init__(self, objective: ScaledObjective) -> None:
        block, self.spreads = objective.data.first_block(), objective.spreads.copy()
        self.columns = np.flatnonzero(objective.layout.sparse & (objective.densities >= dual.COMMON_DENSITY))
        self.means, self._fit_bias = np.zeros(len(self.columns)), objective.fit_bias
        if not len(self.columns):
            return
        rows = block.spaced_rows(min(block.count, dual.SAMPLE_ROWS))
        self._sample, weights = block.centred(rows)[:, self.columns], block.weights_of(rows)
        self._shares = weights / weights.sum()
        if objective.fit_bias:
            spreads = self.spreads[self.columns]
            # An outlier in the sample can overstate a mean. The true one is at most this, by Cauchy-Schwarz.
            most = np.sqrt(spreads * objective.densities[self.columns])
            self.means = np.clip(self._shares @ self._sample, -most, most)
            self.spreads[self.columns] = np.maximum(spreads - self.means**2, dual.LEAST_SPREAD * spreads)

    def crowding(self, metric: Array) -> float:
        """The largest share of the centred rows' stiffness along one direction, which may be the bias."""
        largest = max(self._top_eigenvalue(metric), self._fit_bias / metric[-1])
        return float(largest / ((self.spreads / metric[:-1]).sum() or 1.0))

    def _top_eigenvalue(self, metric: Array) -> float:
        """Of the columns' covariance over a metric, roughly, by power iteration."""
        if not len(self.columns):
            return 0.0
        scales, value = 1 / np.sqrt(metric[self.columns]), 0.0
        vector = np.random.default_rng(0).standard_normal(len(self.columns))
        for _ in range(dual.POWER_STEPS):
            vector *= scales / (_norm(vector) or 1.0)
            scores = (self._sample @ vector - (self.means * vector).sum()) * self._shares
            vector = (self._sample.T @ scores - self.means * scores.sum()) * scales
            value = _norm(vector)
        return value

    def for_sweeps(self, slice_of: Array, slices: int, dtype: np.dtype[Any]) -> Centring:
        starts = np.searchsorted(slice_of[self.columns], np.arange(slices + 1))
        return Centring(starts, self.columns, -self.means.astype(dtype))

    def _mean_scores(self, layout: Layout, parameters: Array) -> Array:
        return np.einsum("j,jc->c", self.means, layout.weights(parameters)[self.columns])

    def centre(self, layout: Layout, parameters: Array) -> None:
        layout.bias(parameters)[:] += self._mean_scores(layout, parameters)

    @contextlib.contextmanager
    def uncentred(self, layout: Layout, parameters: Array) -> Iterator[Array]:
        """For a while, the parameters have the bias for the rows as they are."""
        bias = layout.bias(parameters)
        centred = bias.copy()
        bias -= self._mean_scores(layout, parameters)
        try:
            yield parameters
        finally:
            bias[:] = centred

    def centre_slopes(self, layout: Layout, slopes: Array) -> None:
        layout.weights(slopes)[self.columns] -= np.outer(self.means, layout.bias(slopes))


def _norm(vector: Array) -> float:
    """BLAS's threads could change its last bits."""
    return float(np.sqrt(np.square(vector).sum()))
