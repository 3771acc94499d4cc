"""What the rows should have predicted."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.operands.matrices import NO_MATRIX, StoredMatrix, stored_matrix
from fastsoftmax.kernels.runtime.compiler import Doubles, Labels
from fastsoftmax.support.arrays import Array


class Targets(NamedTuple):
    """One entry for each row of the data. No label, however wrong, can lead a kernel out of bounds."""

    labels: Labels = None  # for soft targets, null or each row's likeliest class
    soft: StoredMatrix = NO_MATRIX
    weights: Doubles = None
    smoothing: float = 0.0
    weight_unit: float = 1.0  # kernels count weights in this unit, which keeps them in float32's range
    sigmoid: bool = False  # whether two classes with plain labels share one line of scores
    offsets: Doubles = None  # C-contiguous (rows, classes), added to the scores

    def used_rows(self) -> Array | None:
        """The rows of weight above 0, or None if that is all of them."""
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)

    def of_rows(self, rows: slice | Array) -> "Targets":
        parts = self.labels, self.soft.data, self.weights, self.offsets
        labels, soft, weights, offsets = (None if each is None else each[rows] for each in parts)
        return targets_of(labels, soft, weights, self.smoothing, offsets)


def unit_of(weights: Array) -> float:
    """The power of two that brings the largest weight between 1 and 2."""
    return 2.0 ** (math.frexp(weights.max(initial=0.0))[1] - 1)


def targets_of(
    labels: Array | None,
    soft: Array | None,
    weights: Array | None,
    smoothing: float,
    offsets: Array | None = None,
) -> Targets:
    unit = 1.0 if weights is None else unit_of(weights)
    stored = NO_MATRIX if soft is None else stored_matrix(soft)
    return Targets(labels, stored, weights, smoothing, unit, False, offsets)
