"""How a block of scores is cut into vectors, in either of two directions.

A strip is a run of vectors that covers every class. With many classes the lanes run along one row. With
few, or in a training tile, each lane holds another row and each vector one class. A band is the strips of
at most a vector's worth of rows, so in both directions a number for each row, such as its peak, is one lane.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.simd.bundles import BUNDLE
from fastsoftmax.kernels.simd.vectors import ceil_div, itemsize, lanes, load, magnitude, minimum, splat, where

# Terms that are added plainly; the sums of such blocks are added with compensation.
SUM_BLOCK = 8
# Three bands are in hand at once, and should stay near the first-level cache.
BAND_BYTES = 16 << 10


class Strips(NamedTuple):
    along: bool  # whether the lanes run along one row
    rows: int
    classes: int
    vectors: int  # in a strip
    step: int  # elements from one vector to the next
    end: int  # elements from a strip's start to its end
    strip_rows: int
    band_rows: int


class Matrix(NamedTuple):
    data: Floats
    gap: int  # elements from one row to the next
    ahead: int  # elements from any entry to memory that is worth prefetching when that entry is reached


@inlined
def along_rows(like: Floats, rows: int, classes: int) -> Strips:
    width = lanes(like)
    band_rows = minimum(ceil_div(BAND_BYTES, classes * itemsize(like)), minimum(rows, width))
    return Strips(True, rows, classes, ceil_div(classes, width), width, classes, 1, band_rows)


@inlined
def across_rows(like: Floats, rows: int, classes: int, pitch: int) -> Strips:
    return Strips(False, rows, classes, classes, pitch, classes * pitch, lanes(like), lanes(like))


@inlined
def bundled_end(strips: Strips, like: Floats) -> int:
    """The offset at which a strip's whole bundles end."""
    return ((strips.classes // lanes(like) if strips.along else strips.classes) & -BUNDLE) * strips.step


@inlined
def for_strip(strips: Strips, by_row: Floats) -> Vector:
    """Each lane's number, for the strip whose first row has the first of these."""
    return splat(by_row, by_row[0]) if strips.along else load(by_row)


@inlined
def add_block(total: Vector, lost: Vector, block: Vector) -> tuple[Vector, Vector]:
    """Kahan's compensated sum, which here may reach infinity."""
    block += lost
    following = total + block
    return following, where(magnitude(following) < math.inf, block - (following - total), 0.0)
