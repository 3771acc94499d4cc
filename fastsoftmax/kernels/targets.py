"""What the rows should have predicted, and how it reaches a tile."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.layout import Array
from fastsoftmax.kernels.machine.compiler import Doubles, Floats, Labels, serial
from fastsoftmax.kernels.machine.vectors import (
    ceil_div,
    first_lanes,
    lane_numbers,
    lanes,
    load_beside,
    null,
    present,
    round_up,
    splat,
    store,
    where,
)
from fastsoftmax.kernels.packing import NO_SOURCE, Order, Source, copy_block, pack_rows, row_number, source_of


class Targets(NamedTuple):
    """One entry for each row of the data. No label, however wrong, can lead a kernel out of bounds."""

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
    width, numbers = lanes(weights), lane_numbers(weights)
    for v in range(ceil_div(count, width)):
        store(labels + v * width, splat(numbers, -1))
        store(weights + v * width, where(first_lanes(weights, count - v * width), splat(weights, 1.0), 0.0))
    whole = 0 if present(order.rows) or not present(targets.labels) else count // width
    for v in range(whole):
        store(labels + v * width, load_beside(weights, targets.labels + first + v * width))
    for r in range(whole * width, count if present(targets.labels) else 0):
        labels[r] = targets.labels[row_number(order, first + r)]
    for r in range(count if present(targets.weights) else 0):
        weights[r] = targets.weights[row_number(order, first + r)] / targets.weight_unit


@serial
def gather_soft_targets(
    targets: Targets, order: Order, first: int, count: int, spare: Floats, tile: Floats, pitch: int
) -> None:
    """Copy rows' soft targets into a tile with one line for each class, by way of `spare`."""
    classes = targets.soft.columns
    padded = round_up(classes, lanes(tile))
    pack_rows(targets.soft, order, first, count, null(tile), spare, padded)
    copy_block(spare, padded, 1, tile, 1, pitch, count, classes)
