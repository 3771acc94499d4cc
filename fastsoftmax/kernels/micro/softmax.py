"""The softmax:

    peak = max z        term = exp(z - peak)        p = term / Σ term

Here are its steps for one vector, and `softmax_row`, which takes one row through them in turn.
`softmax_block.py` overlaps the same steps for many rows.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.micro.strips import SUM_BLOCK, add_block
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, Vector, inlined
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.simd.bundles import highest_of, load_flags, sum_but_highest
from fastsoftmax.kernels.simd.elementary import (
    FAR_PEAK,
    UNIT,
    difference_error,
    inverse_error,
    log1p,
    product_error,
    scaled_exp,
    shifted_exp,
)
from fastsoftmax.kernels.simd.vectors import (
    any_lane,
    fma,
    lane_max,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    rarely,
    splat,
    store,
    store_in_pieces,
    where,
)


class SoftmaxOptions(NamedTuple):
    """The result is gains * softmax(scores * inverse_temperature), or the logarithm of that softmax."""

    logarithm: bool
    inverse_temperature: float
    inverse_error: float  # what rounding took from 1 / temperature
    gains: Floats  # for each row, or null for 1
    flush: bool  # whether negligible terms become 0


class TermSums(NamedTuple):
    """Lane by lane, times UNIT. Kept apart, a peak's 1 cannot swallow a small remainder."""

    rest: Vector
    top: Vector  # the highest of what was added


class RowSums(NamedTuple):
    rest: Vector  # times UNIT
    ties: Vector  # the terms of 1 that were kept apart


class Normaliser(NamedTuple):
    """A row's result is term * factor + offset; for a logarithm, with the exponent in the term's place."""

    factor: Vector
    offset: Vector
    peak: Vector
    logsumexp: Vector
    log_total: Vector  # of the sum of exp(score - peak), or 0 if that is 0
    shortfall: Vector  # of a peak's probability from 1, without cancellation


@inlined
def softmax_options(like: Floats, logarithm: bool, temperature: float) -> SoftmaxOptions:
    inverse = 1 / temperature
    return SoftmaxOptions(logarithm, inverse, inverse_error(temperature, inverse), null(like), False)


@inlined
def peak_from(highest: Vector) -> Vector:
    """A row that is all -inf has its peak at 0, so that its terms are 0."""
    return where(highest == -math.inf, 0.0, highest)


@inlined
def is_unusual(peak: Vector, options: SoftmaxOptions) -> bool:
    return options.inverse_temperature != 1.0 or any_lane(magnitude(peak) > FAR_PEAK)


@inlined
def exponentiate(
    score: Vector, peak: Vector, options: SoftmaxOptions, unusual: bool
) -> tuple[Vector, Vector]:
    """x = (z - peak) / temperature, and the term exp(x) * UNIT, which does not suffer from x's rounding."""
    x = score - peak
    if rarely(unusual):
        inverse, tied = options.inverse_temperature, score == peak  # at a peak of +inf, x is NaN
        if inverse != 1.0:
            scaled = x * inverse
            error = difference_error(score, peak, x) * inverse + x * options.inverse_error
            error += product_error(x, inverse, scaled)
            x = where(tied, 0.0, scaled)
            return x, scaled_exp(x, where(tied, 0.0, error))
        x, far = where(tied, 0.0, x), magnitude(peak) > FAR_PEAK
        score, peak = where(far, x, score), where(far, 0.0, peak)  # near such a peak, x is exact
    return x, shifted_exp(score, peak)


@inlined
def add_terms(sums: TermSums, term: Vector) -> TermSums:
    return TermSums(sums.rest + sum_but_highest(term, sums.top), highest_of(term, sums.top))


@inlined
def count_ties(sums: TermSums) -> RowSums:
    ties = where(sums.top >= UNIT, splat(sums.top, 1.0), 0.0)
    return RowSums(sums.rest + fma(ties, -UNIT, sums.top), ties)


@inlined
def normaliser_of(sums: RowSums, peak: Vector, logarithm: bool, whole: bool) -> Normaliser:
    """Unless it is to be `whole`, as for a logarithm, it has only the factor and the offset."""
    zero, total = splat(peak, 0.0), fma(sums.ties, UNIT, sums.rest)
    factor = 1.0 / maximum(UNIT, total)  # the terms of a row that is all -inf are 0 whatever the factor
    if not whole:
        return Normaliser(factor, zero, peak, zero, zero, zero)
    others = fma(sums.rest, 1 / UNIT, maximum(sums.ties - 1.0, 0.0))
    log_total = log1p(others)
    logsumexp, shortfall = where(total == 0.0, -math.inf, peak + log_total), others * UNIT * factor
    if logarithm:
        return Normaliser(zero + 1.0, -log_total, peak, logsumexp, log_total, shortfall)
    return Normaliser(factor, zero, peak, logsumexp, log_total, shortfall)


@inlined
def _read(scores: Floats, flags: Bytes, classes: int, j: int, count: int) -> Vector:
    score = load(scores + j, count, -math.inf)
    return where(load_flags(score, flags + j, flags + classes), score, -math.inf) if present(flags) else score


@inlined
def _row(
    scores: Floats, flags: Bytes, out: Floats, classes: int, end: int, options: SoftmaxOptions, whole: bool
) -> Normaliser:
    """The last vector starts at `end`. It stays in a register, for a partial store is slow to read back."""
    width, zero, logarithm = lanes(scores), splat(scores, 0.0), options.logarithm
    last = _read(scores, flags, classes, end, classes - end)
    highest = last
    for j in range(0, end, width):
        highest = maximum(_read(scores, flags, classes, j, width), highest)
    peak = peak_from(splat(zero, lane_max(highest)))
    unusual = is_unusual(peak, options)

    last_exponent, last_term = exponentiate(last, peak, options, unusual)
    (rest, top), lost = TermSums(zero, last_term), zero
    for block in range(0, end, SUM_BLOCK * width):
        sums = TermSums(zero, top)
        for j in range(block, minimum(block + SUM_BLOCK * width, end), width):
            score = _read(scores, flags, classes, j, width)
            exponent, term = exponentiate(score, peak, options, unusual)
            sums = add_terms(sums, term)
            if present(out):
                store(out + j, exponent if logarithm else term)
        rest, lost = add_block(rest, lost, sums.rest)
        top = sums.top

    if end or whole:
        rest, ties = count_ties(TermSums(rest, top))
        totals = RowSums(splat(zero, lane_sum(rest)), splat(zero, lane_sum(ties)))
    else:  # the terms of one vector are too few to lose much
        totals = RowSums(splat(zero, lane_sum(last_term)), -zero)
    found = normaliser_of(totals, peak, logarithm, whole)
    factor, offset = found.factor, found.offset
    if present(out):
        for j in range(0, end, width):
            store(out + j, fma(load(out + j), factor, offset))
        store_in_pieces(
            out + end, fma(last_exponent if logarithm else last_term, factor, offset), classes - end
        )
    return found


@inlined
def softmax_row(
    scores: Floats, flags: Bytes, out: Floats, classes: int, options: SoftmaxOptions, whole: bool
) -> Normaliser:
    """Write a row's result to `out`, which may be the scores or null.

    Unless `flags` is null, a score whose flag is 0 counts as -inf.
    """
    if classes <= lanes(scores):  # with a constant, it gets code without loops
        return _row(scores, flags, out, classes, 0, options, whole)
    return _row(scores, flags, out, classes, (classes - 1) & -lanes(scores), options, whole)
