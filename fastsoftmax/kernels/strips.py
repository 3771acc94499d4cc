"""Softmax and cross-entropy on a strip of scores, in either of two directions.

A strip is a run of vectors that covers every class. With many classes the lanes run along one row. With
few, or in a training tile, each lane holds another row and each vector one class. The code is the same,
but for a last step across the lanes in the first case.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.machine.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.machine.elementary import UNIT, difference_error, log1p, product_error, scaled_exp
from fastsoftmax.kernels.machine.vectors import (
    ceil_div,
    lane_max,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    null,
    prefetch_vector,
    present,
    rarely,
    splat,
    store,
    where,
)

# Terms that are added plainly; the sums of such blocks are added with compensation.
SUM_BLOCK = 8


class Strip(NamedTuple):
    classes: int
    vectors: int
    step: int  # elements from one vector to the next
    end: int  # elements from the strip's start to its end
    along: bool  # whether the lanes run along one row
    ahead: int  # elements from the scores, and from the output, to memory that is worth prefetching
    out_ahead: int


class Mass(NamedTuple):
    """The sum of exp(score - peak), in two parts so that a peak's 1 does not swallow a small remainder."""

    total: Vector  # 0 where every score is -inf
    others: Vector  # total - 1, or 0 there


class StripTargets(NamedTuple):
    label: Vector  # int32
    soft: Floats  # a strip of target probabilities, or null to use the label
    weight: Vector
    smoothing: float


@inlined
def along_row(like: Floats, classes: int, ahead: int) -> Strip:
    return Strip(classes, ceil_div(classes, lanes(like)), lanes(like), classes, True, ahead, 0)


@inlined
def across_rows(classes: int, pitch: int, ahead: int, out_ahead: int) -> Strip:
    return Strip(classes, classes, pitch, classes * pitch, False, ahead, out_ahead)


@inlined
def _row_sum(strip: Strip, vector: Vector) -> Vector:
    return splat(vector, lane_sum(vector)) if strip.along else vector


@inlined
def _add_block(total: Vector, lost: Vector, block: Vector) -> tuple[Vector, Vector]:
    """Kahan's compensated sum, which here may reach infinity."""
    block += lost
    following = total + block
    return following, where(following < math.inf, block - (following - total), 0.0)


@inlined
def find_peak(strip: Strip, scores: Floats) -> Vector:
    """The highest score, or 0 if all are -inf."""
    peak = splat(scores, -math.inf)
    for i in range(strip.vectors):
        j = i * strip.step
        peak = maximum(load(scores + j, strip.end - j, -math.inf), peak)
    if strip.along:
        peak = splat(peak, lane_max(peak))
    return where(peak == -math.inf, 0.0, peak)


@inlined
def _below_peak(score: Vector, peak: Vector) -> Vector:
    """score - peak, where scores of +inf are all at the peak."""
    return where(score == peak, 0.0, score - peak)


@inlined
def _exponentiate(strip: Strip, scores: Floats, peak: Vector, coldness: float, out: Floats) -> Mass:
    """Sum exp((score - peak) * coldness). Unless out is null, store each term there, times UNIT."""
    zero = splat(scores, 0.0)
    rest, lost, ties = zero, zero, zero
    for block in range(ceil_div(strip.vectors, SUM_BLOCK)):
        part = zero
        for i in range(block * SUM_BLOCK, minimum(block * SUM_BLOCK + SUM_BLOCK, strip.vectors)):
            j = i * strip.step
            prefetch_vector(scores + j + strip.ahead)
            score = load(scores + j, strip.end - j, -math.inf)
            x = score - peak
            error = difference_error(score, peak, x)
            if rarely(coldness != 1.0):
                scaled = x * coldness
                x, error = scaled, product_error(x, coldness, scaled) + error * coldness
            term, at_peak = scaled_exp(x, error), score == peak
            part, ties = where(at_peak, part, part + term), where(at_peak, ties + 1.0, ties)
            if present(out):
                prefetch_vector(out + j + strip.out_ahead)
                store(out + j, where(at_peak, UNIT, term), strip.end - j)
        rest, lost = _add_block(rest, lost, part)
    rest, ties = _row_sum(strip, rest) * (1 / UNIT), _row_sum(strip, ties)
    return Mass(rest + ties, rest + maximum(ties - 1.0, 0.0))


@inlined
def _normaliser(mass: Mass) -> Vector:
    """The factor that turns stored terms into probabilities."""
    return where(mass.total == 0.0, 0.0, (1 / UNIT) / mass.total)


@inlined
def store_terms(strip: Strip, scores: Floats, peak: Vector, coldness: float, out: Floats) -> Vector:
    """Write softmax(scores * coldness) to out but for a factor, and return that. Out may be scores."""
    return _normaliser(_exponentiate(strip, scores, peak, coldness, out))


@inlined
def rescale(strip: Strip, terms: Floats, factor: Vector) -> None:
    for i in range(strip.vectors):
        j = i * strip.step
        store(terms + j, load(terms + j, strip.end - j) * factor, strip.end - j)


@inlined
def log_softmax(strip: Strip, scores: Floats, peak: Vector, coldness: float, out: Floats) -> Vector:
    """Write log_softmax(scores * coldness) to out, unless it is null. Return logsumexp(scores)."""
    mass = _exponentiate(strip, scores, peak, coldness, null(out))
    log_total = log1p(mass.others)
    if present(out):
        for i in range(strip.vectors):
            j = i * strip.step
            score = load(scores + j, strip.end - j)
            store(out + j, _below_peak(score, peak) * coldness - log_total, strip.end - j)
    return where(mass.total == 0.0, -math.inf, peak + log_total)


@inlined
def _target(strip: Strip, targets: StripTargets, i: int) -> Vector:
    """The strip's i-th vector of smoothed targets. Lanes past the last class get 0."""
    j, zero = i * strip.step, splat(targets.weight, 0.0)
    classes = lane_numbers(zero) + j if strip.along else splat(targets.label, i)
    if present(targets.soft):
        target = load(targets.soft + j, strip.end - j)
    else:
        target = where(classes == targets.label, 1.0, zero)
    if rarely(targets.smoothing != 0):
        smoothed = target * (1 - targets.smoothing) + targets.smoothing / strip.classes
        target = where(classes < strip.classes, smoothed, 0.0)
    return target


@inlined
def cross_entropy(
    strip: Strip, scores: Floats, targets: StripTargets, scale: float, floor: Vector, residuals: Floats
) -> Vector:
    """Return weight * -Σ t log p. Unless residuals is null, write scale * weight * (p - t) there.

    Residuals smaller than `floor` become 0. They may overwrite the scores.
    """
    peak, zero = find_peak(strip, scores), splat(scores, 0.0)
    distance, lost, target_sum, target_lost = zero, zero, zero, zero
    for block in range(ceil_div(strip.vectors, SUM_BLOCK)):
        part, target_part = zero, zero
        for i in range(block * SUM_BLOCK, minimum(block * SUM_BLOCK + SUM_BLOCK, strip.vectors)):
            j = i * strip.step
            target = _target(strip, targets, i)
            part -= where(target == 0.0, 0.0, target * _below_peak(load(scores + j, strip.end - j), peak))
            target_part += target
        distance, lost = _add_block(distance, lost, part)
        target_sum, target_lost = _add_block(target_sum, target_lost, target_part)
    # Soft targets sum to 1 only roughly. Using their real sum keeps the gradient that of the loss.
    target_sum = _row_sum(strip, target_sum) if present(targets.soft) else zero + 1.0
    mass = _exponentiate(strip, scores, peak, 1.0, residuals)
    unweighted = targets.weight == 0.0
    if present(residuals):
        factor, weight = _normaliser(mass) * target_sum, targets.weight * scale
        shortfall = mass.others * UNIT * factor  # of a peak's probability from 1, without cancellation
        for i in range(strip.vectors):
            j = i * strip.step
            term, target = load(residuals + j, strip.end - j), _target(strip, targets, i)
            residual = where(term == UNIT, (target_sum - target) - shortfall, term * factor - target)
            residual = where(unweighted | (magnitude(residual) < floor), 0.0, residual * weight)
            store(residuals + j, residual, strip.end - j)
    return where(
        unweighted, 0.0, (_row_sum(strip, distance) + target_sum * log1p(mass.others)) * targets.weight
    )


@inlined
def best_class(strip: Strip, scores: Floats) -> Vector:
    """Each row's first class with the highest score, for a strip across rows."""
    peak, best = load(scores), splat(lane_numbers(scores), 0)
    for i in range(1, strip.vectors):
        score = load(scores + i * strip.step)
        peak, best = maximum(score, peak), where(score > peak, i, best)
    return best
