"""The softmax of a block of scores, from the steps in `softmax.py`.

They are software-pipelined: one loop finds the next rows' peaks, exponentiates these rows and writes the last
ones, so that memory traffic hides behind arithmetic. `softmax`, at the end, is the way in. `strips.py` says
what strips and bands are.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.micro.masks import Mask, copy_masked, no_mask
from fastsoftmax.kernels.micro.softmax import (
    RowSums,
    SoftmaxOptions,
    TermSums,
    add_terms,
    count_ties,
    exponentiate,
    is_unusual,
    normaliser_of,
    peak_from,
)
from fastsoftmax.kernels.micro.strips import SUM_BLOCK, Matrix, Strips, add_block, bundled_end, for_strip
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, Indices, Vector, inlined
from fastsoftmax.kernels.runtime.pointers import as_indices, null, present
from fastsoftmax.kernels.simd.bundles import (
    BUNDLE,
    bundled,
    highest_of,
    load_each,
    load_flags,
    prefetch_each,
    repeated,
    store_each,
    stream_each,
    sum_of,
)
from fastsoftmax.kernels.simd.elementary import UNIT, negligible
from fastsoftmax.kernels.simd.shuffles import lane_maxima, lane_sums
from fastsoftmax.kernels.simd.vectors import (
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
    prefetch,
    rarely,
    splat,
    square_on_stack,
    store,
    stream,
    where,
)


class Masking(NamedTuple):
    """Along rows, a mask is applied while the peaks are found, and the masked scores wait in `room`."""

    mask: Mask
    starts: Indices  # of each row's flags
    room: Floats  # for a band in whole vectors


class Buffers(NamedTuple):
    """Where scores come from and go to. Across rows, `out` is the scores themselves if it is not null."""

    scores: Matrix
    out: Matrix
    staging: Floats  # along rows: room for a band in whole vectors, with a vector to spare on each side
    streaming: bool  # along rows: whether `out`, which must be contiguous, is written past the cache
    masking: Masking


class Normalisers(NamedTuple):
    """What is learnt of each row. All are null, or else laid out as in `cross_entropy.RowStats`."""

    peaks: Floats  # the highest score, or 0 if all are -inf
    totals: Floats  # logsumexp
    logs: Floats  # of the sum of exp(score - peak), or 0 if that is 0
    shortfalls: Floats  # of a peak's probability from 1, without cancellation


class _Stages(NamedTuple):
    """Three strips, each at another stage."""

    coming: Floats  # is searched for its peak
    flags: Bytes  # the coming strip's mask, or null
    ahead: Floats  # is prefetched
    scores: Floats  # is exponentiated, into `terms` unless that is null
    peak: Vector
    terms: Floats
    done: Floats  # earlier terms, which become out = done * factor + offset
    factor: Vector
    offset: Vector
    out: Floats  # or null
    room: int  # in `out`


class _Mode(NamedTuple):
    """Constants of a loop, so that it is compiled without their tests."""

    unusual: bool
    plain: bool  # only the probabilities are wanted, and no logarithm


class _LaneSums(NamedTuple):
    highest: Vector  # of the coming strip
    terms: TermSums


class _Band(NamedTuple):
    """What passes from one stage to the next."""

    highs: Floats  # each strip's `_LaneSums`
    rests: Floats
    ties: Floats
    peaks: Floats  # a number for each row
    factors: Floats
    offsets: Floats
    carry: Floats  # the ragged end of the last row that was streamed


@inlined
def no_masking(like: Floats) -> Masking:
    return Masking(no_mask(), as_indices(0), null(like))


@inlined
def in_place(tile: Floats, written: bool) -> Buffers:
    """For a tile with a line for each class."""
    out = Matrix(tile if written else null(tile), 1, 0)
    return Buffers(Matrix(tile, 1, 0), out, null(tile), False, no_masking(tile))


@inlined
def normalisers_in(room: Floats, pitch: int) -> Normalisers:
    return Normalisers(room, room + pitch, room + 2 * pitch, room + 3 * pitch)


@inlined
def find_peak(strips: Strips, scores: Floats) -> Vector:
    """Lane by lane."""
    highest = splat(scores, -math.inf)
    for i in range(strips.vectors):
        j = i * strips.step
        highest = maximum(load(scores + j, strips.end - j, -math.inf), highest)
    return highest


@inlined
def _step(
    strips: Strips,
    buffers: Buffers,
    options: SoftmaxOptions,
    at: _Stages,
    sums: _LaneSums,
    j: int,
    peak: Vector,
    mode: _Mode,
) -> _LaneSums:
    """Take a piece of each of three strips through its stage: a vector or a bundle, as `peak` is."""
    step, left, mask = strips.step, strips.end - j if strips.along else lanes(peak), buffers.masking.mask
    prefetch_each(peak, at.ahead + j, step)
    if present(at.out):
        done = load_each(peak, at.done + j, step, lanes(at.peak), 0.0)
        result = fma(done, repeated(peak, at.factor), repeated(peak, at.offset))
        if buffers.streaming:
            stream_each(at.out + j, result, at.room - j)
        else:
            prefetch_each(peak, at.out + j + buffers.out.ahead, step)
            store_each(at.out + j, step, result, at.room - j if strips.along else left)

    score, coming = load_each(peak, at.scores + j, step, left, -math.inf), at.coming + j
    if rarely(present(at.flags)):
        flags = load_flags(peak, at.flags + j, mask.flags + mask.reach)
        store_each(at.scores + j, step, where(flags, load_each(peak, coming, step, left, 0.0), -math.inf))
        coming = at.scores + j

    exponent, term = exponentiate(score, peak, options, mode.unusual)
    if not mode.plain and options.logarithm and present(at.terms):
        store_each(at.terms + j, step, exponent)  # in the place of those that were just written
    elif mode.plain or present(at.terms):
        store_each(
            at.terms + j, step, where(term < negligible(term) * UNIT, 0.0, term) if options.flush else term
        )
    highest = highest_of(load_each(peak, coming, step, left, -math.inf), sums.highest)
    if mode.plain:  # a peak may then round the few terms of its own bundle
        return _LaneSums(highest, add_terms(sums.terms, sum_of(term)))
    return _LaneSums(highest, add_terms(sums.terms, term))


@inlined
def _walk(strips: Strips, buffers: Buffers, options: SoftmaxOptions, at: _Stages, mode: _Mode) -> _LaneSums:
    """Take the strips in bundles, and what is left in vectors."""
    zero, stride, end = splat(at.peak, 0.0), BUNDLE * strips.step, bundled_end(strips, at.scores)
    sums, rest, lost, j = _LaneSums(zero - math.inf, TermSums(zero, zero)), zero, zero, 0
    while j < end:
        stop = minimum(j + SUM_BLOCK * stride, end)
        while j < stop:
            sums = _step(strips, buffers, options, at, sums, j, bundled(at.peak), mode)
            j += stride
        if j < end:
            rest, lost = add_block(rest, lost, sums.terms.rest)
            sums = _LaneSums(sums.highest, TermSums(zero, sums.terms.top))
    while j < strips.end:
        sums = _step(strips, buffers, options, at, sums, j, at.peak, mode)
        j += strips.step
    return _LaneSums(sums.highest, TermSums(rest + sums.terms.rest, sums.terms.top))


@inlined
def _advance(
    strips: Strips, buffers: Buffers, options: SoftmaxOptions, at: _Stages, mode: _Mode
) -> _LaneSums:
    """Take three strips through their stages. The usual cases each get a loop without tests."""
    if rarely(mode.unusual):
        return _walk(strips, buffers, options, at, _Mode(True, mode.plain))
    if mode.plain:
        return _walk(strips, buffers, options, at, _Mode(False, True))
    return _walk(strips, buffers, options, at, _Mode(False, False))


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
def _take_band(
    strips: Strips, buffers: Buffers, options: SoftmaxOptions, band: _Band, first: int, plain: bool
) -> None:
    """Exponentiate the band at row `first`, finish the one before it, and search the one after."""
    (scores, gap, _), size, rows, width = buffers.scores, strips.band_rows, strips.rows, lanes(band.peaks)
    unusual = is_unusual(load(band.peaks), options)
    # A row's last vector may spill into the next row, which is written later. Masked stores can be slow.
    are_adjacent = buffers.out.gap == strips.end and strips.end >= width
    spill = width if are_adjacent and not buffers.streaming else 0
    mask, starts, room = buffers.masking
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
            following, flags = r + size if r + size < rows else r, mask.flags
            if present(flags):
                row, flags = room + s * strips.vectors * width, flags + starts[following]
            if buffers.streaming and first:
                skip = _stream_seam(strips, done, factor, offset, out, band.carry, r == size, r == rows - 1)
            stages = _Stages(
                scores + following * gap,
                flags,
                scores + r * gap + buffers.scores.ahead,
                row,
                peak,
                terms,
                done + skip,
                factor,
                offset,
                out + skip,
                strips.end - skip + spill,
            )
            sums = _advance(strips, buffers, options, stages, _Mode(unusual, plain))
            store(band.highs + s * width, sums.highest)
            rest, ties = count_ties(sums.terms)
            store(band.rests + s * width, rest)
            store(band.ties + s * width, ties)
        elif present(out) and r - size < rows:
            _finish(strips, buffers, done, factor, offset, out)


@inlined
def _settle_band(
    along: bool, options: SoftmaxOptions, band: _Band, normalisers: Normalisers, first: int
) -> None:
    """From a band's sums, work out what turns its terms into the result."""
    sums = (
        RowSums(lane_sums(band.rests), lane_sums(band.ties))
        if along
        else RowSums(load(band.rests), load(band.ties))
    )
    whole = options.logarithm or present(normalisers.peaks)
    found = normaliser_of(sums, load(band.peaks), options.logarithm, whole)
    factor = found.factor
    if not whole:  # a step of Newton's method takes back the rounding of the total
        factor = fma(fma(-factor, sums.rest, fma(-factor, sums.ties * UNIT, 1.0)), factor, factor)
    if present(normalisers.peaks):
        store(normalisers.peaks + first, load(band.peaks))
        store(normalisers.totals + first, found.logsumexp)
        store(normalisers.logs + first, found.log_total)
        store(normalisers.shortfalls + first, found.shortfall)
    store(band.factors, factor * load(options.gains + first) if present(options.gains) else factor)
    store(band.offsets, found.offset)


@inlined
def softmax(
    strips: Strips, buffers: Buffers, options: SoftmaxOptions, normalisers: Normalisers, whole: bool
) -> None:
    """Write the softmax as the options say, unless buffers.out is null; and if `whole`, the normalisers."""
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
        clear(band.highs, width * width)
        clear(band.rests, width * width)
        clear(band.ties, width * width)
    opening, gap, (mask, starts, room) = like, buffers.scores.gap, buffers.masking
    if present(mask.flags):
        opening, gap = room, strips.vectors * width
        copy_masked(mask, starts, like, buffers.scores.gap, size, strips.classes, room, gap)
    for s in range(size if strips.along else 1):
        store(band.highs + s * width, find_peak(strips, opening + s * gap))
    plain = not (options.logarithm or whole)
    for number in range(ceil_div(strips.rows, size) + present(buffers.out.data)):
        store(band.peaks, peak_from(lane_maxima(band.highs) if strips.along else load(band.highs)))
        _take_band(strips, buffers, options, band, number * size, plain)
        if number * size < strips.rows:
            _settle_band(strips.along, options, band, normalisers, number * size)
    if buffers.streaming:
        end_streaming(like)
