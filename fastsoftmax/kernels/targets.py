"""What the rows should have predicted, and how it reaches a tile."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.layout import Array
from fastsoftmax.kernels.machine.compiler import Doubles, Floats, Labels, serial
from fastsoftmax.kernels.machine.vectors import lanes, null, present, round_up
from fastsoftmax.kernels.packing import NO_SOURCE, Order, Source, copy_block, pack_rows, row_number, source_of


class Targets(NamedTuple):
    """One entry for each row of the data. Labels are only ever compared, never used as addresses."""

    labels: Labels = None  # for soft targets, null or each row's likeliest class
    soft: Source = NO_SOURCE
    weights: Doubles = None
    smoothing: float = 0.0
    weight_unit: float = 1.0  # kernels count weights in this unit, which keeps them in float32's range

    def of_rows(self, rows: slice | Array) -> "Targets":
        labels, soft, weights = (
            None if each is None else each[rows] for each in (self.labels, self.soft.data, self.weights)
        )
        return targets_of(labels, soft, weights, self.smoothing)


def targets_of(labels: Array | None, soft: Array | None, weights: Array | None, smoothing: float) -> Targets:
    unit = 1.0 if weights is None else 2.0 ** (math.frexp(weights.max(initial=0.0))[1] - 1)
    return Targets(labels, NO_SOURCE if soft is None else source_of(soft), weights, smoothing, unit)


@serial
def gather_targets(
    targets: Targets, order: Order, first: int, count: int, labels: Labels, weights: Floats
) -> None:
    """Copy rows' labels and weights. Rows of weight 0 fill up the last vector."""
    for r in range(count):
        row = row_number(order, first + r)
        labels[r] = targets.labels[row] if present(targets.labels) else -1
        weights[r] = targets.weights[row] / targets.weight_unit if present(targets.weights) else 1.0
    for r in range(count, round_up(count, lanes(weights))):
        labels[r], weights[r] = -1, 0.0


@serial
def gather_soft_targets(
    targets: Targets, order: Order, first: int, count: int, spare: Floats, tile: Floats, pitch: int
) -> None:
    """Copy rows' soft targets into a tile with one line for each class, by way of `spare`."""
    classes = targets.soft.columns
    padded = round_up(classes, lanes(tile))
    pack_rows(targets.soft, order, first, count, null(tile), spare, padded)
    copy_block(spare, padded, 1, tile, 1, pitch, count, classes)
