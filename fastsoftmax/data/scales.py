"""Where the features lie and how far they spread, so that a solver need not care."""

from typing import Any

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.features import run_lengths, run_squares, run_streaks
from fastsoftmax.kernels.operands.layout import aligned_zeros, lay_out, padded
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array

# Any point among the rows will do as a centre, so a sample's mean serves.
_SAMPLE_ROWS, _SAMPLE_ELEMENTS = 512, 1 << 22
_NEARLY_CONSTANT = 0.01
# Most sparse matrices show within these rows that they have no full column.
_GLANCE_ROWS = 64
# Squares are summed in slots, each for at least so many values a feature, and so many more.
_MOST_SLOTS, _SLOT_DEPTH, _SLOT_VALUES = 32, 64, 1 << 15


def find_center(data: Dataset) -> Array:
    """A typical row, in float64. In sparse X it is zero but in the columns that every row stores once."""
    centers = np.array(list(data.each(_center_of)))
    if len(centers) == 1:
        return centers[0]
    return np.median(centers, axis=0) * (centers.all(axis=0) if data.layout.sparse else 1)


def _center_of(block: Block) -> Array:
    X, count = block.X, min(block.count, _SAMPLE_ROWS, max(8, int(_SAMPLE_ELEMENTS / (block.row_size + 1))))
    rows = block.spaced_rows(count)
    center = np.zeros(X.shape[1])
    columns: Any = np.s_[:]
    if block.layout.sparse:
        full = _stored_once_in_every_row(block)
        sample, columns = X[rows][:, full].toarray() if len(full) else np.zeros((count, 0)), full
    else:
        sample = computable(X if count == len(X) else X[rows])
    # The mean is kept among ordinary values. An outlier would drag it off, and subtracting it would then
    # round the other rows' digits away. This also gives a constant column exactly.
    few = np.sort(sample[:: max(1, count // 15)], axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        center[columns] = np.clip(
            sample.mean(axis=0, dtype=np.float64), few[len(few) // 8], few[-1 - len(few) // 8]
        )
    return center


def lie_far_out(block: Block) -> bool:
    """Whether two columns are nearly constant, so that without centring float32 cannot tell them apart."""
    sample = block.copied(block.row_numbers(np.arange(0, block.count, -(-block.count // 16))))
    if block.layout.sparse:
        sample = sample[:, np.unique(sample[[0]].indices)].toarray()
    low, middle, high = np.quantile(sample.astype(np.float64), [0.25, 0.5, 0.75], axis=0)
    return int(np.count_nonzero((high > low) & (high - low < _NEARLY_CONSTANT * abs(middle)))) > 1


def _stored_once_in_every_row(block: Block) -> Array:
    count, streaks = block.X.shape[0], np.zeros(block.layout.features, np.int64)
    rows, glance = block.in_order(Order(None, count)), min(count, _GLANCE_ROWS)
    run_streaks[FLOAT64](rows, 0, glance, streaks)
    if streaks.max(initial=0) == glance:
        for first, end in costs.spans(count - glance, block.row_size * costs.MEMORY_WORK):
            run_streaks[FLOAT64](rows, glance + first, glance + end, streaks)
    return np.flatnonzero(streaks == count)


def sum_squares(block: Block, dtype: np.dtype[Any], scale: float) -> tuple[Array, Any]:
    """For each feature, scale * Σ weight (x - centre)², and how many rows store it."""
    features, work = block.layout.features, block.row_size * costs.MEMORY_WORK
    pitch = lay_out(features, 1, False, 4).pitch
    slots = int(min(block.count * block.row_size / (_SLOT_DEPTH * pitch + _SLOT_VALUES), _MOST_SLOTS)) or 1
    sums = aligned_zeros(3 * slots * pitch, FLOAT64).reshape(slots, 3, pitch)
    for first, end in costs.spans(block.count, work):
        team = team_for((end - first) * work)
        run_squares[dtype](team, block.rows, block.targets.weights, scale, first, end, slots, pitch, sums)
    total, stored = (sums[:, :2].sum(axis=0) if slots > 1 else sums[0, :2])[:, :features]
    if not np.isfinite(total).all():
        block.refuse_non_finite()
    return total, stored if block.layout.sparse else block.count


def row_lengths(block: Block, order: Order, metric: Array, dtype: np.dtype[Any]) -> Array:
    """1 + Σ metric (x - centre)² for some rows, padded with zeros."""
    lengths, work = aligned_zeros(order.length + 16, dtype), block.row_size * costs.MEMORY_WORK
    rows, metric = block.in_order(order), padded(metric, dtype)
    for first, end in costs.spans(order.length, work):
        run_lengths[dtype](team_for((end - first) * work), rows, first, end, metric, lengths)
    return lengths
