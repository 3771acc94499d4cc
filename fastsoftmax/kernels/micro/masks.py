"""Scores that `where=` leaves out, which count as -inf."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, Indices, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices
from fastsoftmax.kernels.simd.bundles import load_flags
from fastsoftmax.kernels.simd.shuffles import byte_is_set, gather_words
from fastsoftmax.kernels.simd.vectors import (
    lanes,
    load,
    minimum,
    replace_lanes,
    splat,
    store,
    where,
)

# The flags in one word of `gather_words`.
_WORD = 4


class Mask(NamedTuple):
    """Booleans that are broadcast against the scores, and read where they lie. Steps are in bytes."""

    flags: Bytes  # null if every score counts
    class_step: int
    reach: int  # from the first flag to the end of the one that lies highest in memory
    axes: Indices  # the length and step of each other axis, from the last to the first; at least two
    axis_count: int


NO_MASK = Mask(None, 1, 0, None, 0)


@inlined
def no_mask() -> Mask:
    """NO_MASK, for compiled code."""
    return Mask(as_bytes(0), 1, 0, as_indices(0), 0)


@outlined
def locate_rows(mask: Mask, first: int, count: int, starts: Indices) -> None:
    """Find where some rows' flags start. Rows are numbered in C order."""
    axes, r = mask.axes, 0
    length, step, outer_length, outer_step = axes[0], axes[1], axes[2], axes[3]
    while r < count:
        number, start = (first + r) // (length * outer_length), 0
        for axis in range(2, mask.axis_count):
            number, start = number // axes[2 * axis], start + number % axes[2 * axis] * axes[2 * axis + 1]
        inner, outer = (first + r) % length, (first + r) // length % outer_length
        while (
            r < count and outer < outer_length
        ):  # the last two axes are counted through, for dividing is slow
            run, place = minimum(length - inner, count - r), start + inner * step + outer * outer_step
            for i in range(run):
                starts[r + i] = place + i * step
            r, inner, outer = r + run, 0, outer + 1


@outlined
def copy_masked(
    mask: Mask, starts: Indices, scores: Floats, gap: int, rows: int, classes: int, out: Floats, pitch: int
) -> None:
    """Copy rows into whole vectors. Their scores and flags must be contiguous."""
    width, end = lanes(out), mask.flags + mask.reach
    for r in range(rows):
        for j in range(0, classes, width):
            score = load(scores + r * gap + j, classes - j)
            store(
                out + r * pitch + j,
                where(load_flags(score, mask.flags + starts[r] + j, end), score, -math.inf),
            )


@inlined
def _mask_by_words(flags: Bytes, starts: Indices, classes: int, tile: Floats, pitch: int) -> None:
    """For a whole vector of rows whose flags are contiguous. The last word may overlap the one before."""
    for c in range(0, classes, _WORD):
        first = minimum(c, classes - _WORD)
        words = gather_words(tile, flags + first, starts)
        for i in range(_WORD):
            place = tile + (first + i) * pitch
            replace_lanes(place, byte_is_set(words, i), -math.inf)


@inlined
def _mask_lanes(mask: Mask, starts: Indices, rows: int, classes: int, tile: Floats, pitch: int) -> None:
    """For up to a vector of rows."""
    hidden, alike, adjacent = splat(tile, -math.inf), True, True
    for r in range(rows):
        alike &= starts[r] == starts[0]
        adjacent &= starts[r] == starts[0] + r
    for c in range(classes):
        flags, place = mask.flags + c * mask.class_step, tile + c * pitch
        if adjacent:
            replace_lanes(place, load_flags(hidden, flags + starts[0], mask.flags + mask.reach), hidden)
        elif alike:
            store(place, load(place) if flags[starts[0]] else hidden)
        else:
            for r in range(rows):
                place[r] = where(flags[starts[r]] != 0, place[r], -math.inf)


@outlined
def mask_by_class(mask: Mask, starts: Indices, rows: int, classes: int, tile: Floats, pitch: int) -> None:
    """Apply any mask to a tile with a line for each class."""
    for r in range(0, rows, lanes(tile)):
        if mask.class_step == 1 and classes >= _WORD and r + lanes(tile) <= rows:
            _mask_by_words(mask.flags, starts + r, classes, tile + r, pitch)
        else:
            _mask_lanes(mask, starts + r, minimum(lanes(tile), rows - r), classes, tile + r, pitch)
