"""Scores that `where=` leaves out, which count as -inf."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, Indices, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices
from fastsoftmax.kernels.simd.bundles import load_flags
from fastsoftmax.kernels.simd.vectors import ceil_div, lanes, load, minimum, splat, store, where


class Mask(NamedTuple):
    """Booleans that are broadcast against the scores, and read where they lie. Steps are in bytes."""

    flags: Bytes  # null if every score counts
    class_step: int
    reach: int  # from the first flag to the end of the one that lies highest in memory
    axes: Indices  # the length and step of each other axis, from the last to the first; at least one
    axis_count: int


NO_MASK = Mask(None, 1, 0, None, 0)


@inlined
def no_mask() -> Mask:
    """NO_MASK, for compiled code."""
    return Mask(as_bytes(0), 1, 0, as_indices(0), 0)


@outlined
def locate_rows(mask: Mask, first: int, count: int, starts: Indices) -> None:
    """Find where some rows' flags start. Rows are numbered in C order."""
    r, length, step = 0, mask.axes[0], mask.axes[1]
    while r < count:
        number, start = first + r, 0
        for axis in range(mask.axis_count):
            start += number % mask.axes[2 * axis] * mask.axes[2 * axis + 1]
            number //= mask.axes[2 * axis]
        run = minimum(length - (first + r) % length, count - r)
        for i in range(run):
            starts[r + i] = start + i * step
        r += run


@outlined
def copy_masked(
    mask: Mask, starts: Indices, scores: Floats, gap: int, rows: int, classes: int, out: Floats, pitch: int
) -> None:
    """Copy rows into whole vectors. Their scores and flags must be contiguous."""
    width, end = lanes(out), mask.flags + mask.reach
    for r in range(rows):
        row, flags, copy = scores + r * gap, mask.flags + starts[r], out + r * pitch
        for v in range(ceil_div(classes, width)):
            score = load(row + v * width, classes - v * width, -math.inf)
            store(copy + v * width, where(load_flags(score, flags + v * width, end), score, -math.inf))


@outlined
def mask_by_class(mask: Mask, starts: Indices, rows: int, classes: int, tile: Floats, pitch: int) -> None:
    """Apply any mask to a tile with a line for each class."""
    width, end, hidden = lanes(tile), mask.flags + mask.reach, splat(tile, -math.inf)
    for first in range(0, rows, width):
        count, alike, adjacent = minimum(width, rows - first), True, True
        for i in range(count):
            alike &= starts[first + i] == starts[first]
            adjacent &= starts[first + i] == starts[first] + i
        for c in range(classes):
            flags, place = mask.flags + c * mask.class_step, tile + c * pitch + first
            if adjacent:
                store(place, where(load_flags(hidden, flags + starts[first], end), load(place), hidden))
            elif alike:
                store(place, load(place) if flags[starts[first]] else hidden)
            else:
                for i in range(count):
                    place[i] = where(flags[starts[first + i]] != 0, place[i], -math.inf)
