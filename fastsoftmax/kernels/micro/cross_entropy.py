"""Cross-entropy on a block of scores: the softmax, with what each row should have predicted taken off."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.micro.softmax import SoftmaxOptions, softmax_options, softmax_row
from fastsoftmax.kernels.micro.softmax_block import (
    Buffers,
    Normalisers,
    find_peak,
    normalisers_in,
    softmax,
)
from fastsoftmax.kernels.micro.strips import SUM_BLOCK, Matrix, Strips, add_block, for_strip
from fastsoftmax.kernels.runtime.compiler import Floats, Labels, Vector, inlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_labels, present
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    first_lane,
    lane_max,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_beside,
    maximum,
    minimum,
    rarely,
    round_up,
    splat,
    store,
    where,
)

# The arrays of `RowStats`.
ROW_STATS = 10


class RowStats(NamedTuple):
    """Numbers for each row of a block. Arrays are of whole vectors, and along rows have one to spare."""

    labels: Labels
    weights: Floats
    gains: Floats  # what the probabilities are multiplied by: scale * weight for plain labels, otherwise Σ t
    label_scores: Floats  # for plain labels
    distances: Floats  # otherwise: Σ t (peak - score)
    losses: Floats
    normalisers: Normalisers


class LossOptions(NamedTuple):
    soft: Matrix  # target probabilities, laid out as the scores are; or null, to use the labels
    smoothing: float
    class_weights: Floats  # that multiply soft or smoothed targets; or null
    scale: float
    flush: bool  # whether negligible probabilities count as 0 in the residuals


@inlined
def stats_in(room: Floats, pitch: int) -> RowStats:
    return RowStats(
        as_labels(room),
        room + pitch,
        room + 2 * pitch,
        room + 3 * pitch,
        room + 4 * pitch,
        room + 5 * pitch,
        normalisers_in(room + 6 * pitch, pitch),
    )


@inlined
def _place(strips: Strips, matrix: Matrix, r: int, c: int) -> Floats:
    """A row's entry for a class. Even a label out of range stays inside the row."""
    c = maximum(minimum(c, strips.classes - 1), 0)
    return matrix.data + r * matrix.gap + (c if strips.along else c * strips.step)


@inlined
def _distance(score: Vector, peak: Vector) -> Vector:
    """peak - score, where scores of +inf are all at the peak."""
    return where(score == peak, 0.0, peak - score)


@inlined
def _target(strips: Strips, options: LossOptions, stats: RowStats, r: int, i: int) -> Vector:
    """The i-th vector of smoothed targets of the strip at row r. Lanes past the last class get 0."""
    j, zero = i * strips.step, splat(stats.weights, 0.0)
    numbers = lane_numbers(zero)
    classes = numbers + j if strips.along else splat(numbers, i)
    if present(options.soft.data):
        target = load(options.soft.data + r * options.soft.gap + j, strips.end - j)
    else:
        label = splat(numbers, stats.labels[r]) if strips.along else load_beside(zero, stats.labels + r)
        target = where(classes == label, 1.0, zero)
    smoothed = target * (1 - options.smoothing) + options.smoothing / strips.classes
    if present(options.class_weights):
        weights = options.class_weights
        smoothed *= load(weights + j, strips.end - j) if strips.along else splat(zero, weights[i])
    return where(classes < strips.classes, smoothed, 0.0)


@inlined
def _weigh_targets(strips: Strips, scores: Matrix, options: LossOptions, stats: RowStats, r: int) -> None:
    """For a strip's rows, fill the distances and gains."""
    row, zero = scores.data + r * scores.gap, splat(stats.gains, 0.0)
    peak = find_peak(strips, row)
    peak = splat(peak, lane_max(peak)) if strips.along else peak
    peak = where(peak == -math.inf, 0.0, peak)
    distance, lost, total, total_lost = zero, zero, zero, zero
    for block in range(ceil_div(strips.vectors, SUM_BLOCK)):
        part, total_part = zero, zero
        for i in range(block * SUM_BLOCK, minimum(block * SUM_BLOCK + SUM_BLOCK, strips.vectors)):
            j, target = i * strips.step, _target(strips, options, stats, r, i)
            part += where(target == 0.0, 0.0, target * _distance(load(row + j, strips.end - j), peak))
            total_part += target
        distance, lost = add_block(distance, lost, part)
        total, total_lost = add_block(total, total_lost, total_part)
    if strips.along:
        distance, total = splat(zero, lane_sum(distance)), splat(zero, lane_sum(total))
    store(stats.distances + r, distance)
    # Soft targets sum to 1 only roughly. Using their real sum keeps the gradient that of the loss.
    store(
        stats.gains + r, total if present(options.soft.data) or present(options.class_weights) else zero + 1.0
    )


@inlined
def _subtract_targets(strips: Strips, out: Matrix, options: LossOptions, stats: RowStats, r: int) -> None:
    """Turn a strip of probabilities, times Σ t, into weighted residuals."""
    row = out.data + r * out.gap
    total, weight = for_strip(strips, stats.gains + r), for_strip(strips, stats.weights + r)
    shortfall = for_strip(strips, stats.normalisers.shortfalls + r) * total
    for i in range(strips.vectors):
        j = i * strips.step
        share, target = load(row + j, strips.end - j), _target(strips, options, stats, r, i)
        # A probability above a half is the peak's, whose distance from 1 is known without cancellation.
        residual = where(share > total * 0.5, (total - target) - shortfall, share - target)
        store(row + j, where(weight == 0.0, 0.0, residual * (weight * options.scale)), strips.end - j)


@inlined
def _subtract_label(strips: Strips, out: Matrix, stats: RowStats, r: int) -> None:
    """Turn a row of weighted probabilities into residuals."""
    gain, shortfall = stats.gains[r], stats.normalisers.shortfalls[r]
    entry = _place(strips, out, r, stats.labels[r])
    entry[0] = where(stats.label_scores[r] == stats.normalisers.peaks[r], -shortfall * gain, entry[0] - gain)
    if rarely(shortfall != shortfall) and stats.weights[r] == 0:
        for c in range(strips.classes):
            _place(strips, out, r, c)[0] = 0.0


@inlined
def _read_label_scores(strips: Strips, scores: Matrix, stats: RowStats) -> None:
    width = lanes(stats.losses)
    store(stats.label_scores + (round_up(strips.rows, width) - width), splat(stats.losses, 0.0))
    for r in range(strips.rows):
        stats.label_scores[r] = _place(strips, scores, r, stats.labels[r])[0]


@inlined
def cross_entropy(strips: Strips, buffers: Buffers, options: LossOptions, stats: RowStats) -> None:
    """From each row's label and weight, fill the losses with weight * -Σ t log p.

    Unless buffers.out is null, write scale * weight * (p - t) there. Plain labels cost one entry a row.
    """
    plain, width = not (present(options.soft.data) or options.smoothing), lanes(stats.gains)
    count, vectors = ceil_div(strips.rows, strips.strip_rows), ceil_div(strips.rows, width)
    if plain:
        _read_label_scores(strips, buffers.scores, stats)
        for v in range(vectors):
            store(stats.gains + v * width, load(stats.weights + v * width) * options.scale)
    else:
        for s in range(count):
            _weigh_targets(strips, buffers.scores, options, stats, s * strips.strip_rows)
    softmax(
        strips, buffers, SoftmaxOptions(False, 1.0, 0.0, stats.gains, options.flush), stats.normalisers, True
    )
    if present(buffers.out.data):
        if plain:
            for r in range(strips.rows):
                _subtract_label(strips, buffers.out, stats, r)
        else:
            for s in range(count):
                _subtract_targets(strips, buffers.out, options, stats, s * strips.strip_rows)
    for v in range(vectors):
        r = v * width
        weight, log_total = load(stats.weights + r), load(stats.normalisers.logs + r)
        if plain:
            loss = _distance(load(stats.label_scores + r), load(stats.normalisers.peaks + r)) + log_total
        else:
            loss = load(stats.distances + r) + load(stats.gains + r) * log_total
        store(stats.losses + r, where(weight == 0.0, 0.0, loss * weight))


@inlined
def cross_entropy_row(scores: Floats, label: int, out: Floats, classes: int) -> float:
    """One row's loss, for a label that is in range. Unless `out` is null, it gets p - t."""
    score, options = splat(scores, scores[label]), softmax_options(scores, False, 1.0)
    found = softmax_row(scores, as_bytes(0), out, classes, options, True)
    if present(out):
        out[label] = first_lane(where(score == found.peak, -found.shortfall, splat(score, out[label]) - 1.0))
    return first_lane(_distance(score, found.peak) + found.log_total)


@inlined
def best_class(strips: Strips, scores: Floats) -> Vector:
    """Each row's first class with the highest score, for a strip across rows."""
    peak, best = load(scores), splat(lane_numbers(scores), 0)
    for i in range(1, strips.vectors):
        score = load(scores + i * strips.step)
        peak, best = maximum(score, peak), where(score > peak, i, best)
    return best
