"""The softmax of a block of scores, in either of two directions.

A strip is a run of vectors that covers every class. With many classes the lanes run along one row. With
few, or in a training tile, each lane holds another row and each vector one class. A band is the strips of
at most a vector's worth of rows, so in both directions a number for each row, such as its peak, is one lane.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.machine.compiler import Floats, Vector, inlined
from fastsoftmax.kernels.machine.elementary import (
    UNIT,
    difference_error,
    log1p,
    negligible,
    product_error,
    scaled_exp,
)
from fastsoftmax.kernels.machine.shuffles import lane_maxima, lane_sums
from fastsoftmax.kernels.machine.vectors import (
    any_lane,
    ceil_div,
    clear,
    end_streaming,
    first_lanes,
    fma,
    itemsize,
    lanes,
    load,
    maximum,
    minimum,
    misalignment,
    null,
    on_stack,
    pinned,
    prefetch,
    present,
    rarely,
    splat,
    square_on_stack,
    store,
    stream,
    where,
)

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


class Route(NamedTuple):
    """Where scores come from and go to. Across rows, `out` is the scores themselves if it is not null."""

    scores: Matrix
    out: Matrix
    staging: Floats  # along rows: room for a band in whole vectors, with a vector to spare on each side
    streaming: bool  # along rows: whether `out`, which must be contiguous, is written past the cache


class Form(NamedTuple):
    """The result is gains * softmax(scores * coldness), or the logarithm of that softmax."""

    logarithm: bool
    coldness: float
    coldness_error: float  # what rounding took from it, as the inverse of a temperature
    gains: Floats  # for each row, or null for 1
    flush: bool  # whether negligible terms become 0


class Masses(NamedTuple):
    """What is learnt of each row. All are null, or else laid out as in `losses.Sheet`."""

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


class _Sums(NamedTuple):
    """Lane by lane. Counted apart, a peak's 1 cannot swallow a small remainder."""

    highest: Vector  # of the coming strip
    rest: Vector  # of the terms below the peak, times UNIT
    ties: Vector  # scores at the peak


class _Band(NamedTuple):
    """What passes from one stage to the next."""

    highs: Floats  # each strip's `_Sums`
    rests: Floats
    ties: Floats
    peaks: Floats  # a number for each row
    factors: Floats
    offsets: Floats
    carry: Floats  # the ragged end of the last row that was streamed


# How a strip's result is written.
_NOT, _STORED, _STREAMED = 0, 1, 2


@inlined
def along_rows(like: Floats, rows: int, classes: int) -> Strips:
    width = lanes(like)
    band_rows = minimum(ceil_div(BAND_BYTES, classes * itemsize(like)), minimum(rows, width))
    return Strips(True, rows, classes, ceil_div(classes, width), width, classes, 1, band_rows)


@inlined
def across_rows(like: Floats, rows: int, classes: int, pitch: int) -> Strips:
    return Strips(False, rows, classes, classes, pitch, classes * pitch, lanes(like), lanes(like))


@inlined
def in_place(tile: Floats, written: bool) -> Route:
    """The route of a tile with a line for each class."""
    return Route(Matrix(tile, 1, 0), Matrix(tile if written else null(tile), 1, 0), null(tile), False)


@inlined
def masses_in(room: Floats, pitch: int) -> Masses:
    return Masses(room, room + pitch, room + 2 * pitch, room + 3 * pitch)


@inlined
def for_strip(strips: Strips, by_row: Floats) -> Vector:
    """Each lane's number, for the strip whose first row has the first of these."""
    return splat(by_row, by_row[0]) if strips.along else load(by_row)


@inlined
def add_block(total: Vector, lost: Vector, block: Vector) -> tuple[Vector, Vector]:
    """Kahan's compensated sum, which here may reach infinity."""
    block += lost
    following = total + block
    return following, where(following < math.inf, block - (following - total), 0.0)


@inlined
def find_highest(strips: Strips, scores: Floats) -> Vector:
    """Lane by lane."""
    highest = splat(scores, -math.inf)
    for i in range(strips.vectors):
        j = i * strips.step
        highest = maximum(load(scores + j, strips.end - j, -math.inf), highest)
    return highest


@inlined
def _step(
    route: Route,
    form: Form,
    at: _Stages,
    sums: _Sums,
    j: int,
    left: int,
    room: int,
    writing: int,
    unusual: bool,
) -> _Sums:
    """Take one vector through each stage, so that reading and writing hide behind the exponentials."""
    prefetch(at.scores + j + route.scores.ahead)
    highest = maximum(load(at.coming + j, left, -math.inf), sums.highest)
    if writing == _STREAMED:
        if room >= lanes(at.out):
            stream(at.out + j, fma(load(at.done + j), at.factor, at.offset))
    elif writing == _STORED:
        prefetch(at.out + j + route.out.ahead)
        store(at.out + j, fma(load(at.done + j), at.factor, at.offset), left)
    score = load(at.scores + j, left, -math.inf)
    x, at_peak = score - at.peak, score == at.peak
    error = difference_error(score, at.peak, x)
    if rarely(unusual):  # a temperature, or a peak of +inf, at which x is NaN
        scaled = x * form.coldness
        error = product_error(x, form.coldness, scaled) + error * form.coldness + x * form.coldness_error
        x, error = where(at_peak, 0.0, scaled), where(at_peak, 0.0, error)
    term = scaled_exp(x, error)
    rest, ties = sums.rest + where(at_peak, 0.0, term), sums.ties + where(at_peak, pinned(x, 1.0), 0.0)
    if form.flush:
        term = where(term < negligible(term) * UNIT, 0.0, term)
    if writing != _NOT or present(at.terms):
        store(at.terms + j, x if form.logarithm else term)
    return _Sums(highest, rest, ties)


@inlined
def _walk(
    strips: Strips, route: Route, form: Form, at: _Stages, end: int, writing: int, unusual: bool
) -> _Sums:
    """Take all of a strip's whole vectors. `at.out` has room for `end` elements."""
    zero, width = splat(at.peak, 0.0), lanes(at.peak)
    sums, rest, lost = _Sums(zero - math.inf, zero, zero), zero, zero
    j, last = 0, strips.end - (strips.end & (width - 1))
    while j < last:
        stop = minimum(j + SUM_BLOCK * strips.step, last)
        while j < stop:
            sums = _step(route, form, at, sums, j, width, end - j, writing, unusual)
            j += strips.step
        rest, lost = add_block(rest, lost, sums.rest)
        sums = _Sums(sums.highest, zero, sums.ties)
    return _Sums(sums.highest, rest, sums.ties)


@inlined
def _advance(strips: Strips, route: Route, form: Form, at: _Stages, skip: int) -> _Sums:
    """Take three strips through their stages. The usual cases each get a loop without tests."""
    writing = _NOT if not present(at.out) else _STREAMED if route.streaming else _STORED
    unusual, end = form.coldness != 1.0 or any_lane(at.peak == math.inf), strips.end - skip
    if rarely(unusual):
        sums = _walk(strips, route, form, at, end, writing, True)
    elif writing == _STORED:
        sums = _walk(strips, route, form, at, end, _STORED, False)
    elif writing == _STREAMED:
        sums = _walk(strips, route, form, at, end, _STREAMED, False)
    else:
        sums = _walk(strips, route, form, at, end, _NOT, False)
    left = strips.end & (lanes(at.peak) - 1)
    if strips.along and left:
        j = strips.end - left
        sums = _step(route, form, at, sums, j, left, end - j, writing, unusual)
    return sums


@inlined
def _stream_seam(
    strips: Strips, done: Floats, factor: Vector, offset: Vector, out: Floats, carry: Floats,
    first: bool, last: bool,
) -> int:  # fmt: skip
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
def _finish(strips: Strips, route: Route, done: Floats, factor: Vector, offset: Vector, out: Floats) -> None:
    """The last stage alone."""
    for i in range(strips.vectors):
        j = i * strips.step
        prefetch(out + j + route.out.ahead)
        store(out + j, fma(load(done + j), factor, offset), strips.end - j)


@inlined
def _take_band(strips: Strips, route: Route, form: Form, band: _Band, first: int) -> None:
    """Exponentiate the band at row `first`, finish the one before it, and search the one after."""
    (scores, gap, _), size, rows, width = route.scores, strips.band_rows, strips.rows, lanes(band.peaks)
    for s in range(size if strips.along else 1):
        r, terms, done, out, skip = first + s, null(scores), null(scores), null(scores), 0
        if present(route.out.data):
            terms = done = route.staging + s * strips.vectors * width
            if first:
                out = route.out.data + (r - size) * route.out.gap
            if not strips.along:
                terms, done = scores + r, out
        factor, offset = for_strip(strips, band.factors + s), for_strip(strips, band.offsets + s)
        if r < rows:
            row, peak = scores + r * gap, for_strip(strips, band.peaks + s)
            coming = row + size * gap if r + size < rows else row
            if route.streaming and first:
                skip = _stream_seam(strips, done, factor, offset, out, band.carry, r == size, r == rows - 1)
            stages = _Stages(coming, row, peak, terms, done + skip, factor, offset, out + skip)
            sums = _advance(strips, route, form, stages, skip)
            store(band.highs + s * width, sums.highest)
            store(band.rests + s * width, sums.rest)
            store(band.ties + s * width, sums.ties)
        elif present(out) and r - size < rows:
            _finish(strips, route, done, factor, offset, out)


@inlined
def _settle_band(along: bool, form: Form, band: _Band, masses: Masses, first: int) -> None:
    """From a band's sums, work out what turns its terms into the result."""
    rest = (lane_sums(band.rests) if along else load(band.rests)) * (1 / UNIT)
    ties, peak = lane_sums(band.ties) if along else load(band.ties), load(band.peaks)
    total, others = rest + ties, rest + maximum(ties - 1.0, 0.0)
    factor, offset = where(total == 0.0, 0.0, (1 / UNIT) / total), splat(total, 0.0)
    if form.logarithm or present(masses.peaks):
        log_total = log1p(others)
        if present(masses.peaks):
            store(masses.peaks + first, peak)
            store(masses.totals + first, where(total == 0.0, -math.inf, peak + log_total))
            store(masses.logs + first, log_total)
            store(masses.shortfalls + first, others * UNIT * factor)
        if form.logarithm:
            factor, offset = offset + 1.0, -log_total
    store(band.factors, factor * load(form.gains + first) if present(form.gains) else factor)
    store(band.offsets, offset)


@inlined
def normalise(strips: Strips, route: Route, form: Form, masses: Masses) -> None:
    """Write the softmax in the given form, unless route.out is null, and fill the masses."""
    like, size, width = route.scores.data, strips.band_rows, lanes(route.scores.data)
    band = _Band(
        square_on_stack(like), square_on_stack(like), square_on_stack(like),
        on_stack(like), on_stack(like), on_stack(like), on_stack(like),
    )  # fmt: skip
    if strips.along and size < width:  # stale lanes could hold subnormal numbers, which are slow
        clear(band.rests, width * width)
        clear(band.ties, width * width)
    for s in range(size if strips.along else 1):
        store(band.highs + s * width, find_highest(strips, like + s * route.scores.gap))
    for number in range(ceil_div(strips.rows, size) + present(route.out.data)):
        highest = lane_maxima(band.highs) if strips.along else load(band.highs)
        store(band.peaks, where(highest == -math.inf, 0.0, highest))
        _take_band(strips, route, form, band, number * size)
        if number * size < strips.rows:
            _settle_band(strips.along, form, band, masses, number * size)
    if route.streaming:
        end_streaming(like)
