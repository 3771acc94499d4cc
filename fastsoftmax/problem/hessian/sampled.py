"""A sample of the terms of the loss's Hessian, from which a preconditioner is built."""

import functools
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.correlations import Factors, Terms, factorise_blocks
from fastsoftmax.kernels.fitting.moments import Entries, run_moments
from fastsoftmax.kernels.fitting.scaling import Ridge, Scaling
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array

# One entry's multiply-add waits on the cache, and costs about this many of a pass's.
_ENTRY_WORK = 4


class Drawn(NamedTuple):
    """Kept rows, and their entries."""

    rows: Array
    importance: Array  # for each unit of the row's weight
    sizes: Array
    classes: Array
    curvatures: Array


class Picking(NamedTuple):
    """The entries that correlations are built from."""

    blocks: int  # 1 for all classes together, or else one for each
    rows: int  # about how many for each block
    slack: float  # a sample with at most this many times `rows` entries is taken whole


class Picked(NamedTuple):
    """The entries that correlations are built from. Block b has those from starts[b] up to starts[b + 1]."""

    starts: Array
    rows: Array
    classes: Array
    curvatures: Array


def moments_work(row_size: float, entries: float, rows: float) -> float:
    """Of both moments."""
    per_entry = row_size * _ENTRY_WORK + 8 * costs.EXP_WORK
    per_row = row_size * costs.MEMORY_WORK + 16 * costs.EXP_WORK
    return 2 * (entries * per_entry + rows * per_row)


class SampledHessian:
    """Each class's block of the Hessian, from some rows and some classes of each.

    They are scaled up by their chances of being kept (Horvitz and Thompson, 1952). With everything kept, the
    blocks are exact.
    """

    def __init__(self, block: Block, drawn: Drawn, rate: float) -> None:
        self.block, self.row_numbers, self.rate = block, drawn.rows, rate
        self.entries = Entries(starts_of(drawn.sizes), drawn.classes)
        self.curvatures = drawn.curvatures  # each entry's place on the diagonal of its row's Hessian
        self.size, self._importance = len(drawn.curvatures), drawn.importance
        self.work = moments_work(block.row_size, self.size, len(drawn.rows))

    @functools.cached_property
    def _spans(self) -> list[tuple[Rows, Entries]]:
        """The rows in runs that are short enough for Ctrl-C to be noticed soon."""
        count, spans = len(self.row_numbers), []
        for first, end in costs.spans(count, self.work / 2 / max(count, 1)):
            rows = self.block.in_order(Order(self.row_numbers[first:end], end - first, True))
            spans.append((rows, self.entries._replace(starts=self.entries.starts[first:])))
        return spans

    def add_moments(self, squared: bool, out: Array) -> None:
        """Add Σ curvature * x, or x², into each class's weights, and Σ curvature into its bias."""
        for rows, entries in self._spans:
            run_moments[out.dtype](team_for(self.work / 2), rows, entries, self.curvatures, squared, out)

    @property
    def by_class(self) -> Array:
        """The curvature in each class's bias."""
        return np.bincount(self.entries.classes, self.curvatures, self.block.layout.classes)

    def _pick(self, picking: Picking) -> Picked:
        """For each block, entries drawn by their curvature."""
        blocks, rows_each, slack = picking
        layout, classes, curvatures = self.block.layout, self.entries.classes, self.curvatures
        places = np.repeat(np.arange(len(self.row_numbers)), np.diff(self.entries.starts))
        if blocks > 1:
            order = np.argsort(classes.astype(np.min_scalar_type(blocks)), kind="stable")
            classes, places, curvatures = classes[order], places[order], curvatures[order]
        owners, curvatures = classes % blocks, curvatures * (blocks / layout.classes)
        if self.size > slack * rows_each:
            chances = _chances(owners, curvatures * self._importance[places], blocks, rows_each)
            kept = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0.0))
            owners, classes, places = owners[kept], classes[kept], places[kept]
            curvatures = curvatures[kept] / chances[kept]
        return Picked(
            np.searchsorted(owners, np.arange(blocks + 1)), self.row_numbers[places], classes, curvatures
        )

    def factorise(self, scaling: Scaling, picking: Picking, ridge: Ridge, jitter: float) -> Factors:
        """Factorise the block of each class, or their mean."""
        picked = self._pick(picking)
        terms = Terms(picked.starts, picked.classes, np.sqrt(picked.curvatures), scaling, ridge, jitter)
        return factorise_blocks(self.block.in_order(Order(picked.rows, len(picked.rows), True)), terms)


def _chances(owners: Array, sizes: Array, blocks: int, each: int) -> Array:
    """Chances in proportion to size, but at most 1, that add up to about `each` for every owner."""
    chances, counts = np.zeros(len(sizes)), np.bincount(owners, minlength=blocks)
    for _ in range(3):
        sure = chances >= 1
        left = each - np.bincount(owners, sure, blocks)
        rates = left / np.maximum(np.bincount(owners, np.where(sure, 0, sizes), blocks), TINY)
        chances = np.where(sure, 1, np.minimum(sizes * rates[owners], 1))
    return np.where(counts[owners] > each, chances, 1)


def starts_of(sizes: Array) -> Array:
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts
