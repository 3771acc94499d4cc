"""Each row's gradient x (p - t)ᵀ has the norm ‖x‖ ‖p - t‖, so it can be measured and clipped unformed."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.operands.matrices import Strided
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.simd.bundles import BUNDLE, bundled, load_each, sum_of
from fastsoftmax.kernels.simd.elementary import negligible
from fastsoftmax.kernels.simd.vectors import (
    all_lanes,
    any_lane,
    clear,
    first_lane,
    first_lanes,
    fma,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    on_stack,
    rarely,
    splat,
    sqrt,
    store,
    where,
)

# The elements that are summed in the working precision.
_RUN = 1024


class Clipping(NamedTuple):
    limit: float = math.inf  # on the norm of each row's gradient
    constant: float = 0.0  # the bias's feature: 1, or 0 if there is no bias
    norms: Floats = None  # gets each row's norm, before clipping


@inlined
def no_clipping(like: Floats) -> Clipping:
    return Clipping(math.inf, 0.0, null(like))


@inlined
def is_wanted(clipping: Clipping) -> bool:
    return clipping.limit < math.inf or present(clipping.norms)


@outlined
def _rescaled_length(values: Floats, step: int, count: int, constant: float) -> float:
    """For numbers whose squares would overflow or vanish."""
    largest = constant
    for i in range(count):
        largest = maximum(float(magnitude(values[i * step])) + 0.0, largest)
    if not 0 < largest < math.inf:
        largest = 1.0
    total = (constant / largest) * (constant / largest)
    for i in range(count):
        total += (values[i * step] / largest) * (values[i * step] / largest)
    return largest * sqrt(total)


@inlined
def _squares(values: Floats, count: int) -> float:
    width, total = lanes(values), 0.0
    for first in range(0, count, _RUN):
        j, end, sums = first, minimum(first + _RUN, count), bundled(splat(values, 0.0))
        while j + BUNDLE * width <= end:
            bundle = load_each(sums, values + j, width, width, 0.0)
            j, sums = j + BUNDLE * width, fma(bundle, bundle, sums)
        part = sum_of(sums)
        while j < end:
            vector = load(values + j, end - j)
            j, part = j + width, fma(vector, vector, part)
        total += lane_sum(part)
    return total


@inlined
def length_of(values: Floats, step: int, count: int, constant: float) -> float:
    """√(Σ value² + constant²), for a constant of 0 or 1."""
    total = constant
    if step == 1:
        total += _squares(values, count)
    else:
        for i in range(count):
            total += values[i * step] * values[i * step]
    if rarely(not first_lane(negligible(values)) < total < math.inf):
        return _rescaled_length(values, step, count, constant)
    return sqrt(total)


@inlined
def _residual_lengths(residuals: Strided, by_class: bool, rows: int, classes: int) -> Vector:
    total = splat(residuals.data, 0.0)
    if by_class and classes <= _RUN:
        for c in range(classes):
            residual = load(residuals.data + c * residuals.across)
            total = fma(residual, residual, total)
        doubtful = (total <= negligible(total)) | (total == math.inf)
        if not any_lane(doubtful & first_lanes(total, rows)):
            return sqrt(total)
    room = on_stack(residuals.data)
    store(room, total)
    for r in range(rows):
        room[r] = length_of(residuals.data + r * residuals.down, residuals.across, classes, 0.0)
    return load(room)


@inlined
def clip_rows(
    lengths: Floats, residuals: Strided, by_class: bool, rows: int, classes: int, limit: float
) -> None:
    """For up to a vector of rows: turn the lengths of x into the gradients' norms, and shorten the residuals.

    Residuals have contiguous rows, or `by_class` a whole vector for each class.
    """
    residual_lengths, width = _residual_lengths(residuals, by_class, rows, classes), lanes(lengths)
    norms = where(residual_lengths == 0.0, 0.0, load(lengths) * residual_lengths)
    store(lengths, norms)
    if all_lanes(norms <= limit):
        return
    # A row whose scores have overflowed has no norm. It adds nothing, rather than spoil the whole sum.
    factors = where(norms <= limit, 1.0, where(norms > limit, limit / norms, 0.0))
    if by_class:
        for c in range(classes):
            place = residuals.data + c * residuals.across
            store(place, where(factors == 0.0, 0.0, load(place) * factors))
        return
    room = on_stack(lengths)
    store(room, factors)
    for r in range(rows):
        row = residuals.data + r * residuals.down
        if not room[r]:
            clear(row, classes)
        for j in range(0, classes - width + 1, width):
            store(row + j, load(row + j) * room[r])
        for j in range(classes & -width, classes):
            row[j] *= room[r]
