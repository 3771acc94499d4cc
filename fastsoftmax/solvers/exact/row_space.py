"""The same L2 problem in as many features as it has rows, for its optimum lies in the rows' span.

With X Xᵀ = L Lᵀ, weights v for L have the scores and the length of the weights Xᵀ (X Xᵀ)⁻¹ L v for X.
The product is rounded, so this only finds a start.
"""

import numpy as np

from fastsoftmax.kernels.drivers.multiply import product
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT32
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.problem.hessian.cholesky import Cholesky
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import ScaledObjective, prepare
from fastsoftmax.solvers.base import Iterate, Task
from fastsoftmax.support.arrays import Array

_RUN_VALUES = 1 << 19
# A smaller share of a diagonal is the rounding of float32.
_LEAST_PIVOT = 2e-6


class RowSpace:
    """The small form of an objective whose rows are dense and in memory. A path keeps it and its last fit."""

    def __init__(self, objective: ScaledObjective) -> None:
        self._whole, block = objective, objective.data.first_block()
        self._rows = np.s_[:] if block.used is None else block.used
        gram = np.zeros((block.count, block.count))
        for columns in self._runs():
            part = self._centred(columns)
            gram += product(part, part.T)
        self._factor = Cholesky.of(gram, np.sqrt(gram.diagonal()), _LEAST_PIVOT)
        self._lower = self._factor.lower()
        X = np.zeros((block.X.shape[0], block.count))
        X[self._rows] = self._lower
        targets, classes = block.targets._replace(sigmoid=False), len(objective.shares)
        self._small = prepare(objective_of(X, targets, classes, objective.fit_bias))
        self._start = self._small.zeros()

    def _runs(self) -> list[slice]:
        step = max(_RUN_VALUES // self._whole.rows, 1)
        return [np.s_[first : first + step] for first in range(0, self._whole.layout.features, step)]

    def _centred(self, columns: slice) -> Array:
        part, center = computable(self._whole.data.X[self._rows, columns]), self._whole.center
        out = np.empty(part.shape, FLOAT32)
        return np.subtract(part, 0.0 if center is None else center[columns], out=out, casting="same_kind")

    def narrowed(self, task: Task) -> Task:
        return task._replace(objective=self._small, start=self._start)

    def widened(self, fitted: Iterate) -> Array:
        """The whole objective's parameters, from the end of the narrowed task."""
        self._start, whole = aligned_copy(self._small.adopt(*fitted[:2])), self._whole
        small_weights, bias = fitted.objective.model_of(fitted.parameters)
        scores = product(self._lower, small_weights)
        mixes = np.array([self._factor.solve(each) for each in scores.T], FLOAT32)
        weights = np.hstack([product(mixes, self._centred(columns)) for columns in self._runs()]).T
        center = np.zeros(len(weights)) if whole.center is None else whole.center
        return whole.packed(weights, bias - np.einsum("j,jc->c", center, weights))
