"""X as the sweeps of dual ascent read it."""

from typing import Any

import numpy as np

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
        # For each of X's rows that count, its row in `objective`. None stands for 0, 1, 2 and so on.
        self.places = truth.data.first_block().used
        self._starts: Array | None = None  # of each row's slices, in a copy
        self.objective = self._on_copy(truth, dtype) if self.is_copied else truth.for_any_order(dtype)

    def _on_copy(self, truth: ScaledObjective, dtype: np.dtype[Any]) -> ScaledObjective:
        """The copy is centred before it is rounded."""
        block = truth.data.first_block()
        positions = np.random.default_rng(0).permutation(block.count)
        self.places = np.empty(block.count, np.int64)
        self.places[positions] = np.arange(block.count)
        numbers = block.row_numbers(positions)
        targets = block.targets.of_rows(numbers)._replace(sigmoid=block.targets.sigmoid)
        return truth.on_centred(self._copy(block, numbers, truth.center, dtype), targets)

    def _copy(self, block: Block, numbers: Array, center: Array | None, dtype: np.dtype[Any]) -> Any:
        source, slices = block.X, self.slices
        self._starts = starts = np.zeros(len(numbers) * slices + 1, source.indptr.dtype)
        np.cumsum(np.diff(source.indptr)[numbers], out=starts[slices::slices])
        X = type(source)((len(numbers), source.shape[1]))
        X.indptr, X.indices = starts[::slices].copy(), np.empty(starts[-1], starts.dtype)
        X.data = np.empty(starts[-1], dtype)
        rows = rows_of(source, block.layout, Order(numbers, len(numbers), True))
        center = None if center is None else np.ascontiguousarray(center, np.float64)
        out = Sliced(slices, self.slice_of, center, starts, X.indices, X.data)
        work = (len(X.data) / len(numbers) + 1) * _SLICING_READS * costs.MEMORY_WORK
        for first, end in costs.spans(len(numbers), work):
            run_slice[dtype](team_for((end - first) * work), rows, out, first, end)
        return X

    def at(self, positions: Array) -> Rows:
        block = self.objective.data.first_block()
        rows = block.in_order(Order(block.row_numbers(positions), len(positions), True))
        return rows._replace(starts=self._starts) if self.is_copied else rows
