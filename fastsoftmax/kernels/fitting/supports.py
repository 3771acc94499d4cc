"""A list of some parameters, over which a Hessian is a matrix."""

from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Indices
from fastsoftmax.support.arrays import Array


class Support(NamedTuple):
    """By class, and then by column. The bias is the column after the last feature."""

    length: int
    starts: Indices  # where each class's parameters start, and then the length; a sigmoid's second has none
    columns: Indices
    places: Indices  # in a vector of parameters

    @property
    def classes(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


def places_of(layout: Layout, columns: Array, classes: Array) -> Array:
    down, across = (layout.pitch, 1) if layout.sparse else (1, layout.pitch)
    return np.where(
        columns == layout.features, layout.bias_start + classes, columns * down + classes * across
    )


def support_of(layout: Layout, columns: Array, classes: Array) -> Support:
    starts = np.searchsorted(classes, np.arange(max(layout.classes, 2) + 1))
    return Support(
        len(columns), starts, np.ascontiguousarray(columns, np.int64), places_of(layout, columns, classes)
    )


def whole_columns(layout: Layout, columns: Array) -> Support:
    """Every class's parameters in some columns, which are in rising order."""
    classes, places = np.divmod(np.arange(layout.classes * len(columns)), max(len(columns), 1))
    return support_of(layout, columns[places], classes)
