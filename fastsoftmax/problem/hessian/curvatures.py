"""The rows' curvature in their scores, a run of rows at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsoftmax.data.spacing import spread_evenly
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.roots import Roots, empty_roots, run_roots
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array

# A run has at most this many scores, and as many values of X if they are copied.
RUN_VALUES = 1 << 21


class Place(NamedTuple):
    """Where curvature is taken."""

    parameters: Array
    scale: float  # 1 over the rows' total weight
    cushion: float  # see `cushioned_odds`


class Run(NamedTuple):
    rows: Rows
    roots: Roots

    @property
    def numbers(self) -> Array:
        """Of the rows, in their block."""
        order = self.rows.order
        return np.arange(order.length) if order.rows is None else order.rows

    @property
    def lines(self) -> Array:
        """The roots as (classes, rows)."""
        return self.roots.lines[:, : self.rows.order.length]


def other_roots(roots: Array) -> Array:
    """For each class, the sum of the others' roots. Subtraction would lose its digits where p is nearly 1."""
    others, passed = np.zeros_like(roots), np.empty_like(roots[0])
    for way in (np.s_[:], np.s_[::-1]):
        passed.fill(0)
        for own, other in zip(roots[way], others[way], strict=True):
            other += passed
            passed += own
    return others


def runs(
    block: Block, place: Place, row_work: float, *, copied: bool = False, share: float = 1.0
) -> Iterator[Run]:
    """Each is short enough for one call that does so much work on a row.

    With a `share`, the rows are only that many of all, from all over.
    """
    # Parameters that have crossed a network need not start on a cache line.
    parameters, classes = aligned_copy(place.parameters), max(block.layout.classes, 2)
    count, numbers = math.ceil(block.count * share), block.used
    if count < block.count:  # with no period that a sorted table could share
        edges = np.arange(count + 1) * block.count // count
        numbers = block.row_numbers(edges[:-1] + (spread_evenly(0, count) * np.diff(edges)).astype(np.int64))
    values = classes + (block.row_size if copied else 0)
    for first, end in costs.spans(
        count, max(row_work + block.row_work, costs.CALL_WORK * values / RUN_VALUES)
    ):
        rows = block.rows
        if end - first < block.count:
            chosen = np.arange(first, end) if numbers is None else numbers[first:end]
            rows = block.in_order(Order(chosen, end - first, count < block.count))
        roots = empty_roots(block.layout, end - first, parameters.dtype)
        team = team_for((end - first) * block.row_work)
        run_roots[parameters.dtype](team, rows, block.targets, parameters, place.scale, place.cushion, roots)
        yield Run(rows, roots)
