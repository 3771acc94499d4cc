"""X as the sweeps of dual ascent read it."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.slicing import Sliced, run_slice
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.operands.rows import Rows, rows_of
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.plan import dual
from fastsoftmax.support.arrays import Array

# Counting and placing a value costs as much as reading this many.
_SLICING_READS = 8


class SweptRows:
    """Sparse X is copied if there is room: shuffled, and with each row in slices that threads can own."""

    def __init__(self, truth: ScaledObjective, dtype: np.dtype[Any]) -> None:
        self.slices = dual.count_slices(truth, dtype.itemsize)
        self.is_copied = dual.copies_rows(truth, dtype.itemsize, self.slices)
        if truth.layout.sparse and not self.is_copied:
            self.slices = 1
        # Slices are ranges of columns that store about equally many values.
        middles = (np.cumsum(truth.densities) - truth.densities / 2) / (truth.densities.sum() or 1)
        self.slice_of = np.minimum(middles * self.slices, self.slices - 1).astype(np.uint8)
        self.places = truth.data.first_block().used  # here, of X's rows that count; None if they are in order
        if self.is_copied:
            block, targets = truth.data.first_block(), truth.data.targets
            positions, self.places = (
                np.random.default_rng(0).permutation(block.count),
                np.empty(block.count, np.int64),
            )
            self.places[positions], numbers = np.arange(block.count), block.row_numbers(positions)
            X, self._starts = self._copy(block, numbers, dtype)
            targets = targets.of_rows(numbers)._replace(sigmoid=targets.sigmoid)
            truth = replace(truth, data=Dataset(X, targets, truth.layout))
        self.objective = truth.for_any_order(dtype)

    def _copy(self, block: Block, numbers: Array, dtype: np.dtype[Any]) -> tuple[Any, Array]:
        """A CSR matrix, and where each of its rows' slices starts."""
        source, slices = block.X, self.slices
        starts = np.zeros(len(numbers) * slices + 1, source.indptr.dtype)
        np.cumsum(np.diff(source.indptr)[numbers], out=starts[slices::slices])
        X = type(source)((len(numbers), source.shape[1]))
        X.indptr, X.indices = starts[::slices].copy(), np.empty(starts[-1], starts.dtype)
        X.data = np.empty(starts[-1], dtype)
        rows = rows_of(source, block.layout, Order(numbers, len(numbers), True))
        out = Sliced(slices, self.slice_of, starts, X.indices, X.data)
        work = (len(X.data) / len(numbers) + 1) * _SLICING_READS * costs.MEMORY_WORK
        for first, end in costs.spans(len(numbers), work):
            run_slice[dtype](team_for((end - first) * work), rows, out, first, end)
        return X, starts

    def at(self, positions: Array) -> Rows:
        block = self.objective.data.first_block()
        rows = block.in_order(Order(block.row_numbers(positions), len(positions), True))
        return rows._replace(starts=self._starts) if self.is_copied else rows
