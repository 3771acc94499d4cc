"""Where the features lie and how far they spread, so that a solver need not care."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.parameters import pack
from fastsoftmax.kernels.operands.layout import Array, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.solver.hessian_products import Entries, run_gather, run_scatter

# Any point among the rows will do as a centre, so a sample's mean serves.
_SAMPLE_ROWS, _SAMPLE_ELEMENTS = 512, 1 << 22
_NEARLY_CONSTANT = 0.01
# Rows whose squares are summed in the working precision.
_RUN_ROWS = 1 << 16


def find_center(data: Dataset) -> Array:
    """A typical row, in float64. In sparse X it is zero but in the columns that every row stores once."""
    centers = np.array(list(data.each(_center_of)))
    if len(centers) == 1:
        return centers[0]
    return np.median(centers, axis=0) * (centers.all(axis=0) if data.layout.sparse else 1)


def _center_of(block: Block) -> Array:
    X, count = block.X, min(block.count, _SAMPLE_ROWS, max(8, int(_SAMPLE_ELEMENTS / (block.row_size + 1))))
    rows = block.row_numbers(np.arange(count) * block.count // count)
    center, columns = np.zeros(X.shape[1]), np.s_[:]
    if block.layout.sparse:
        full = _stored_once_in_every_row(X, rows)
        sample, columns = X[rows][:, full].toarray() if len(full) else np.zeros((count, 0)), full
    else:
        sample = X[rows]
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
    sample = block.X[block.row_numbers(np.arange(0, block.count, -(-block.count // 16)))]
    if block.layout.sparse:
        sample = sample[:, np.unique(sample[[0]].indices)].toarray()
    low, middle, high = np.quantile(sample.astype(np.float64), [0.25, 0.5, 0.75], axis=0)
    return int(np.count_nonzero((high > low) & (high - low < _NEARLY_CONSTANT * abs(middle)))) > 1


def _stored_once_in_every_row(X: Any, sample: Array) -> Any:
    full = X.indices[X.indptr[sample[0]] : X.indptr[sample[0] + 1]]
    for row in sample[1 :: max(1, len(sample) // 16)]:
        full = np.intersect1d(full, X.indices[X.indptr[row] : X.indptr[row + 1]])
    wanted = np.zeros(X.shape[1], bool)
    wanted[full] = True
    for first in range(0, X.shape[0] if len(full) else 0, _SAMPLE_ROWS):
        starts = X.indptr[first : first + _SAMPLE_ROWS + 1]
        indices = X.indices[starts[0] : starts[-1]]
        hits, rows = np.flatnonzero(wanted[indices]), len(starts) - 1
        cells = (
            np.searchsorted(full, indices[hits]) * rows
            + np.searchsorted(starts - starts[0], hits, "right")
            - 1
        )
        once = (np.bincount(cells, minlength=len(full) * rows).reshape(len(full), rows) == 1).all(axis=1)
        wanted[full[~once]], full = False, full[once]
    return np.flatnonzero(wanted)


def _runs(block: Block, dtype: np.dtype[Any]) -> Iterator[tuple[int, Rows, Entries]]:
    """The block's rows in runs, as the entries of a model with one class, each with a team."""
    layout = lay_out(block.layout.features, 1, block.layout.sparse, dtype.itemsize)
    for first in range(0, block.count, _RUN_ROWS):
        count = min(_RUN_ROWS, block.count - first)
        order = Order(block.row_numbers(np.arange(first, first + count)), count)
        team = team_for(count * block.row_size * costs.MEMORY_WORK)
        yield (
            team,
            block.rows._replace(order=order, layout=layout),
            Entries(np.arange(count + 1), np.zeros(count, np.int32)),
        )


def _count_stored(X: Any) -> Array:
    """The values that a CSR matrix stores in each column."""
    counts, step = np.zeros(X.shape[1], np.intp), max(_SAMPLE_ELEMENTS, X.shape[1])
    for first in range(0, X.indptr[-1], step):  # bincount copies its input
        counts += np.bincount(X.indices[first : min(first + step, X.indptr[-1])], minlength=len(counts))
    return counts


def sum_squares(block: Block, dtype: np.dtype[Any], scale: float) -> tuple[Array, Any]:
    """For each feature, scale * Σ weight (x - centre)², and how many rows store it."""
    total, weights = np.zeros(block.layout.features), block.targets.weights
    for team, rows, entries in _runs(block, dtype):
        sums = aligned_zeros(rows.layout.size, dtype)
        factors = np.ones(rows.order.length) if weights is None else weights[rows.order.rows]
        run_scatter[dtype](team, rows, entries, factors * scale, True, sums)
        total += rows.layout.weights(sums)[:, 0]
    if not np.isfinite(total).all():
        block.refuse_non_finite()
    return total, _count_stored(block.X) if block.layout.sparse else block.X.shape[0]


def row_lengths(block: Block, dtype: np.dtype[Any], metric: Array) -> Array:
    """1 + Σ metric (x - centre)² for each position."""
    lengths = []
    for team, rows, entries in _runs(block, dtype):
        lengths.append(np.empty(rows.order.length))
        run_gather[dtype](
            team, rows, entries, pack(rows.layout, metric[:, None], np.ones(1), dtype), True, lengths[-1]
        )
    return np.concatenate(lengths)
