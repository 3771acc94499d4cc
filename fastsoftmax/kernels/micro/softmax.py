"""The softmax of a block of scores:

    peak = max z        term = exp(z - peak)        p = term / Σ term

`_peak`, `_exp` and `_write` are those three stages, for one vector. They are software-pipelined: one loop
finds the next rows' peaks, exponentiates these rows and writes the last ones, so that memory traffic hides
behind arithmetic. `softmax`, at the end, is the way in. `strips.py` says what strips and bands are.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.micro.strips import SUM_BLOCK, Matrix, Strips, add_block, for_strip
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.simd.elementary import (
    UNIT,
    difference_error,
    log1p,
    negligible,
    product_error,
    scaled_exp,
)
from fastsoftmax.kernels.simd.shuffles import lane_maxima, lane_sums
from fastsoftmax.kernels.simd.vectors import (
    any_lane,
    ceil_div,
    clear,
    end_streaming,
    first_lanes,
    fma,
    lanes,
    load,
    maximum,
    minimum,
    misalignment,
    on_stack,
    pinned,
    prefetch,
    rarely,
    splat,
    square_on_stack,
    store,
    stream,
    where,
)


class Buffers(NamedTuple):
    """Where scores come from and go to. Across rows, `out` is the scores themselves if it is not null."""

    scores: Matrix
    out: Matrix
    staging: Floats  # along rows: room for a band in whole vectors, with a vector to spare on each side
    streaming: bool  # along rows: whether `out`, which must be contiguous, is written past the cache


class SoftmaxOptions(NamedTuple):
    """The result is gains * softmax(scores * inverse_temperature), or the logarithm of that softmax."""

    logarithm: bool
    inverse_temperature: float
    inverse_error: float  # what rounding took from 1 / temperature
    gains: Floats  # for each row, or null for 1
    flush: bool  # whether negligible terms become 0


class Normalisers(NamedTuple):
    """What is learnt of each row. All are null, or else laid out as in `cross_entropy.RowStats`."""

    peaks: Floats  # the highest score, or 0 if all are -inf
    totals: Floats  # logsumexp
    logs: Floats  # of the sum of exp(score - peak), or 0 if that is 0
    shortfalls: Floats  # of a peak's probability from 1, without cancellation


class _Stages(NamedTuple):
    """Three strips, each at another stage."""

    coming: Floats  # is searched for its peak
    scores: Floats  # is exponentiated, into `terms` unless that is null
    peak: Vector
    terms: Floats
    done: Floats  # earlier terms, which become out = done * factor + offset
    factor: Vector
    offset: Vector
    out: Floats


class _LaneSums(NamedTuple):
    """Lane by lane. Counted apart, a peak's 1 cannot swallow a small remainder."""

    highest: Vector  # of the coming strip
    rest: Vector  # of the terms below the peak, times UNIT
    ties: Vector  # scores at the peak


class _Band(NamedTuple):
    """What passes from one stage to the next."""

    highs: Floats  # each strip's `_LaneSums`
    rests: Floats
    ties: Floats
    peaks: Floats  # a number for each row
    factors: Floats
    offsets: Floats
    carry: Floats  # the ragged end of the last row that was streamed


# How a strip's result is written.
_NOT, _STORED, _STREAMED = 0, 1, 2


class _Mode(NamedTuple):
    """Constants of a loop, so that it is compiled without their tests."""

    writing: int
    unusual: bool  # there is a temperature, or a peak of +inf


class _Place(NamedTuple):
    """One vector of a strip, in elements."""

    offset: int
    left: int  # of the scores, from here on
    room: int  # in a streamed result, from here on


@inlined
def _peak(scores: Floats, left: int, highest: Vector) -> Vector:
    """max z, lane by lane."""
    return maximum(load(scores, left, -math.inf), highest)


@inlined
def _exp(score: Vector, peak: Vector, options: SoftmaxOptions, unusual: bool) -> tuple[Vector, Vector]:
    """x = (z - peak) / temperature, and exp(x) * UNIT, corrected for what rounding took from x."""
    x = score - peak
    error = difference_error(score, peak, x)
    if rarely(unusual):  # at a peak of +inf, x is NaN
        inverse, tied = options.inverse_temperature, score == peak
        scaled = x * inverse
        error = product_error(x, inverse, scaled) + error * inverse + x * options.inverse_error
        x, error = where(tied, 0.0, scaled), where(tied, 0.0, error)
    return x, scaled_exp(x, error)


@inlined
def _write(at: _Stages, place: _Place, writing: int, ahead: int) -> None:
    """p = term / Σ term, or log p = x - log Σ term. Either is done * factor + offset."""
    done, out = at.done + place.offset, at.out + place.offset
    if writing == _STREAMED:
        if place.room >= lanes(out):
            stream(out, fma(load(done), at.factor, at.offset))
    elif writing == _STORED:
        prefetch(out + ahead)
        store(out, fma(load(done), at.factor, at.offset), place.left)


@inlined
def in_place(tile: Floats, written: bool) -> Buffers:
    """For a tile with a line for each class."""
    return Buffers(Matrix(tile, 1, 0), Matrix(tile if written else null(tile), 1, 0), null(tile), False)


@inlined
def normalisers_in(room: Floats, pitch: int) -> Normalisers:
    return Normalisers(room, room + pitch, room + 2 * pitch, room + 3 * pitch)


@inlined
def find_peak(strips: Strips, scores: Floats) -> Vector:
    """Lane by lane."""
    highest = splat(scores, -math.inf)
    for i in range(strips.vectors):
        j = i * strips.step
        highest = _peak(scores + j, strips.end - j, highest)
    return highest


@inlined
def _step(
    buffers: Buffers, options: SoftmaxOptions, at: _Stages, sums: _LaneSums, place: _Place, mode: _Mode
) -> _LaneSums:
    """Take one vector of each of three strips through its stage."""
    j, left = place.offset, place.left
    prefetch(at.scores + j + buffers.scores.ahead)
    highest = _peak(at.coming + j, left, sums.highest)
    score = load(at.scores + j, left, -math.inf)
    exponent, term = _exp(score, at.peak, options, mode.unusual)
    _write(at, place, mode.writing, buffers.out.ahead)
    # The new terms take the place of those that were just written.
    if mode.writing != _NOT or present(at.terms):
        kept = where(term < negligible(term) * UNIT, 0.0, term) if options.flush else term
        store(at.terms + j, exponent if options.logarithm else kept)
    tied = score == at.peak
    return _LaneSums(
        highest, sums.rest + where(tied, 0.0, term), sums.ties + where(tied, pinned(term, 1.0), 0.0)
    )


@inlined
def _walk(
    strips: Strips, buffers: Buffers, options: SoftmaxOptions, at: _Stages, end: int, mode: _Mode
) -> _LaneSums:
    """Take all of a strip's whole vectors. `at.out` has room for `end` elements."""
    zero, width = splat(at.peak, 0.0), lanes(at.peak)
    sums, rest, lost = _LaneSums(zero - math.inf, zero, zero), zero, zero
    j, last = 0, strips.end - (strips.end & (width - 1))
    while j < last:
        stop = minimum(j + SUM_BLOCK * strips.step, last)
        while j < stop:
            sums = _step(buffers, options, at, sums, _Place(j, width, end - j), mode)
            j += strips.step
        rest, lost = add_block(rest, lost, sums.rest)
        sums = _LaneSums(sums.highest, zero, sums.ties)
    return _LaneSums(sums.highest, rest, sums.ties)


@inlined
def _advance(strips: Strips, buffers: Buffers, options: SoftmaxOptions, at: _Stages, skip: int) -> _LaneSums:
    """Take three strips through their stages. The usual cases each get a loop without tests."""
    writing = _NOT if not present(at.out) else _STREAMED if buffers.streaming else _STORED
    unusual, end = options.inverse_temperature != 1.0 or any_lane(at.peak == math.inf), strips.end - skip
    if rarely(unusual):
        sums = _walk(strips, buffers, options, at, end, _Mode(writing, True))
    elif writing == _STORED:
        sums = _walk(strips, buffers, options, at, end, _Mode(_STORED, False))
    elif writing == _STREAMED:
        sums = _walk(strips, buffers, options, at, end, _Mode(_STREAMED, False))
    else:
        sums = _walk(strips, buffers, options, at, end, _Mode(_NOT, False))
    left = strips.end & (lanes(at.peak) - 1)
    if strips.along and left:
        j = strips.end - left
        sums = _step(buffers, options, at, sums, _Place(j, left, end - j), _Mode(writing, unusual))
    return sums


@inlined
def _stream_seam(
    strips: Strips,
    done: Floats,
    factor: Vector,
    offset: Vector,
    out: Floats,
    carry: Floats,
    first: bool,
    last: bool,
) -> int:
    """Write a row up to its first aligned vector, and return how far that is. Its ragged end is carried over.

    Two rows share a cache line there, and an ordinary store among streamed ones would stall them all.
    """
    width, behind = lanes(out), misalignment(out)
    if first:
        store(out, fma(load(done), factor, offset), width - behind)
    else:
        start = fma(load(done + -behind), factor, offset)
        stream(out + -behind, where(first_lanes(out, behind), load(carry), start))
    left = misalignment(out + strips.end)
    store(carry, fma(load(done + (strips.end - left)), factor, offset))
    if last:
        store(out + (strips.end - left), load(carry), left)
    return width - behind


@inlined
def _finish(
    strips: Strips, buffers: Buffers, done: Floats, factor: Vector, offset: Vector, out: Floats
) -> None:
    """The last stage alone."""
    for i in range(strips.vectors):
        j = i * strips.step
        prefetch(out + j + buffers.out.ahead)
        store(out + j, fma(load(done + j), factor, offset), strips.end - j)


@inlined
def _take_band(strips: Strips, buffers: Buffers, options: SoftmaxOptions, band: _Band, first: int) -> None:
    """Exponentiate the band at row `first`, finish the one before it, and search the one after."""
    (scores, gap, _), size, rows, width = buffers.scores, strips.band_rows, strips.rows, lanes(band.peaks)
    for s in range(size if strips.along else 1):
        r, terms, done, out, skip = first + s, null(scores), null(scores), null(scores), 0
        if present(buffers.out.data):
            terms = done = buffers.staging + s * strips.vectors * width
            if first:
                out = buffers.out.data + (r - size) * buffers.out.gap
            if not strips.along:
                terms, done = scores + r, out
        factor, offset = for_strip(strips, band.factors + s), for_strip(strips, band.offsets + s)
        if r < rows:
            row, peak = scores + r * gap, for_strip(strips, band.peaks + s)
            coming = row + size * gap if r + size < rows else row
            if buffers.streaming and first:
                skip = _stream_seam(strips, done, factor, offset, out, band.carry, r == size, r == rows - 1)
            stages = _Stages(coming, row, peak, terms, done + skip, factor, offset, out + skip)
            sums = _advance(strips, buffers, options, stages, skip)
            store(band.highs + s * width, sums.highest)
            store(band.rests + s * width, sums.rest)
            store(band.ties + s * width, sums.ties)
        elif present(out) and r - size < rows:
            _finish(strips, buffers, done, factor, offset, out)


@inlined
def _settle_band(
    along: bool, options: SoftmaxOptions, band: _Band, normalisers: Normalisers, first: int
) -> None:
    """From a band's sums, work out what turns its terms into the result."""
    rest = (lane_sums(band.rests) if along else load(band.rests)) * (1 / UNIT)
    ties, peak = lane_sums(band.ties) if along else load(band.ties), load(band.peaks)
    total, others = rest + ties, rest + maximum(ties - 1.0, 0.0)
    factor, offset = where(total == 0.0, 0.0, (1 / UNIT) / total), splat(total, 0.0)
    if options.logarithm or present(normalisers.peaks):
        log_total = log1p(others)
        if present(normalisers.peaks):
            store(normalisers.peaks + first, peak)
            store(normalisers.totals + first, where(total == 0.0, -math.inf, peak + log_total))
            store(normalisers.logs + first, log_total)
            store(normalisers.shortfalls + first, others * UNIT * factor)
        if options.logarithm:
            factor, offset = offset + 1.0, -log_total
    store(band.factors, factor * load(options.gains + first) if present(options.gains) else factor)
    store(band.offsets, offset)


@inlined
def softmax(strips: Strips, buffers: Buffers, options: SoftmaxOptions, normalisers: Normalisers) -> None:
    """Write the softmax as the options say, unless buffers.out is null, and fill the normalisers."""
    like, size, width = buffers.scores.data, strips.band_rows, lanes(buffers.scores.data)
    band = _Band(
        square_on_stack(like),
        square_on_stack(like),
        square_on_stack(like),
        on_stack(like),
        on_stack(like),
        on_stack(like),
        on_stack(like),
    )
    if strips.along and size < width:  # stale lanes could hold subnormal numbers, which are slow
        clear(band.rests, width * width)
        clear(band.ties, width * width)
    for s in range(size if strips.along else 1):
        store(band.highs + s * width, find_peak(strips, like + s * buffers.scores.gap))
    for number in range(ceil_div(strips.rows, size) + present(buffers.out.data)):
        highest = lane_maxima(band.highs) if strips.along else load(band.highs)
        store(band.peaks, where(highest == -math.inf, 0.0, highest))
        _take_band(strips, buffers, options, band, number * size)
        if number * size < strips.rows:
            _settle_band(strips.along, options, band, normalisers, number * size)
    if buffers.streaming:
        end_streaming(like)
