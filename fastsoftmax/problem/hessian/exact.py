"""The Hessian of every row, in float64, as a matrix over a list of parameters."""

import itertools
from typing import NamedTuple

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.cholesky import BAND
from fastsoftmax.kernels.fitting.gram import GramJob, Listing, run_gram
from fastsoftmax.kernels.operands.layout import Layout, aligned_copy, aligned_zeros, lay_out
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array

# The room for the matrices of threads' slots, in elements.
_SLOT_ROOM, _MOST_SLOTS = 1 << 22, 16
# A sparse row's product is scattered, and costs this many dense ones.
_SCATTER_WORK = 24
# So many rows show how full some columns are. So many values are copied at once.
_GLANCE_ROWS, _COPIED_VALUES = 64, 1 << 22


class Listed(NamedTuple):
    """Some parameters, in order of class. The bias is the column after the last feature."""

    columns: Array
    classes: Array

    def places(self, layout: Layout) -> Array:
        """In a vector of parameters."""
        down, across = (layout.pitch, 1) if layout.sparse else (1, layout.pitch)
        weights = self.columns * down + self.classes * across
        return np.where(self.columns == layout.features, layout.bias_start + self.classes, weights)


def whole_columns(columns: Array, classes: int) -> Listed:
    by_class, places = np.divmod(np.arange(classes * len(columns)), max(len(columns), 1))
    return Listed(columns[places], by_class)


def _dense_work(size: int) -> float:
    return size * (size + 4 * costs.MEMORY_WORK)


def row_work(layout: Layout, size: int, stored: float) -> float:
    """About the work of one row, which stores so many values, in a Hessian of so many parameters."""
    if layout.sparse and size > layout.classes:
        return min(_SCATTER_WORK * ((stored + 1) * layout.classes) ** 2, _dense_work(size))
    return _dense_work(size)


def _listing(layout: Layout, listed: Listed) -> Listing:
    size, firsts, nexts = len(listed.columns), None, None
    starts = np.searchsorted(listed.classes, np.arange(layout.classes + 1))
    if layout.sparse:
        firsts, nexts = np.full(layout.features + 1, -1), np.empty(size, np.int64)
        for first, end in itertools.pairwise(starts.tolist()):
            nexts[first:end] = firsts[listed.columns[first:end]]
            firsts[listed.columns[first:end]] = np.arange(first, end)
    has_weights = bool(listed.columns.min() < layout.features)
    whole = not (np.bincount(listed.columns) % layout.classes).any()
    return Listing(size, lay_out(size, 1, False, 8).pitch, *listed, starts, firsts, nexts, has_weights, whole)


def _dense_columns(block: Block, listed: Listed) -> Array | None:
    """The listed columns of sparse rows, if they are so full that a dense copy is quicker."""
    layout = block.layout
    if not layout.sparse or listed.columns.min() == layout.features:
        return None
    counts = np.bincount(listed.columns, minlength=layout.features + 1)
    sample = block.copied(block.row_numbers(np.arange(0, block.count, -(-block.count // _GLANCE_ROWS))))
    touched = counts[sample.indices].sum() / sample.shape[0] + counts[-1]
    is_full = _SCATTER_WORK * touched**2 > _dense_work(len(listed.columns))
    return np.flatnonzero(counts[:-1]) if is_full else None


def _block_hessian(
    block: Block, parameters: Array, listed: Listed, scale: float, cushion: float
) -> tuple[Array]:
    layout, parameters, copied = block.layout, aligned_copy(parameters), _dense_columns(block, listed)
    if copied is not None:
        layout = lay_out(len(copied), layout.classes, False, 8)
        listed = listed._replace(columns=np.searchsorted(copied, listed.columns))
    listing = _listing(layout, listed)
    size, pitch = listing.length, listing.pitch
    work = row_work(layout, size, len(block.X.data) / block.X.shape[0] if layout.sparse else 0)
    slots = max(1, min(_MOST_SLOTS, _SLOT_ROOM // (2 * size * pitch), block.count // (4 * BAND)))
    sums = aligned_zeros(slots * 2 * size * pitch, FLOAT64)
    copy_work = 0 if copied is None else (block.row_size + len(copied)) * costs.CALL_WORK / _COPIED_VALUES
    for first, end in block.score_spans(max(work + block.row_work, copy_work)):
        probabilities = block.probabilities(parameters, first, end, cushion).astype(FLOAT64, copy=False)
        numbers = block.row_numbers(np.arange(first, end))
        job = GramJob(first, end, probabilities, scale * block.weights_of(numbers), slots, sums)
        rows = block.rows
        if copied is not None:
            rows = Block(block.centred(numbers)[:, copied].toarray(), layout).rows
            job = job._replace(first=0, end=end - first)
        run_gram[FLOAT64](team_for((end - first) * work), rows, listing, job)
    within, across = sums.reshape(slots, 2, size, pitch).sum(axis=0)[:, :, :size]
    if layout.sparse and listing.has_weights:
        return (within,)
    same = listed.classes[:, None] == listed.classes
    upper = np.where(same, within, -across)
    hessian = np.where(np.arange(size)[:, None] <= np.arange(size), upper, upper.T)
    if listing.whole:  # each row of diag(p) - p pᵀ sums to zero
        classes = np.arange(block.layout.classes)
        blocks = hessian.reshape(len(classes), size // len(classes), len(classes), -1)
        blocks[classes, :, classes] = -blocks.sum(axis=2)
    return (hessian,)


def exact_hessian(data: Dataset, parameters: Array, listed: Listed, cushion: float = 0.0) -> Array:
    """Of the mean loss. To list weights, parameters must be float64."""
    if not len(listed.columns):
        return np.zeros((0, 0))
    assert parameters.dtype == FLOAT64 or listed.columns.min() == data.layout.features
    return data.total(_block_hessian, parameters, listed, 1 / data.total_weight, cushion)[0]
