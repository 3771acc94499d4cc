"""One share of dual ascent on sparse rows: their scores, and their changes to the weights.

The values are in the working precision, and X has a start for each row and slice: see `slicing.py`.

A batch's rows would all pull the weights along their mean, and get in each other's way. So the steps are
those of x - mean. That would be dense, but the mean's part is the same for all, and is taken once a batch.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.dual_shares import (
    TILE_ROWS,
    Share,
    Shares,
    Weights,
    fetch_all,
    from_class,
    shrink_feature,
)
from fastsoftmax.kernels.fitting.slicing import prefetch_entries, slice_start
from fastsoftmax.kernels.micro.packing import copy_block
from fastsoftmax.kernels.micro.sparse_products import (
    add_rows,
    add_to_bias,
    stored_run,
)
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, null, present
from fastsoftmax.kernels.simd.dtypes import read_index
from fastsoftmax.kernels.simd.scattered_lines import Run, add_to_lines, covering_width, sum_lines
from fastsoftmax.kernels.simd.vectors import (
    clear,
    lanes,
    load,
    minimum,
    on_stack,
    round_up,
    store,
    tree_sum,
)

# So many of a batch's changes are fetched from other cores at once.
FETCHED_CHANGES = 1024


class Centring(NamedTuple):
    """The mean row, on the commonest columns."""

    starts: Indices  # of each slice's entries
    columns: Indices
    values: Floats  # negated


@inlined
def _mean_run(centring: Centring, first_slice: int, end_slice: int) -> Run:
    start, end = centring.starts[first_slice], centring.starts[end_slice]
    return Run(
        end - start, as_bytes(centring.columns + start), True, centring.values + start, null(centring.values)
    )


@inlined
def _score_mean(weights: Weights, centring: Centring, share: Share, covered: int, lengths: Floats) -> None:
    """What every row's scores and length start from, in each slice. The first has the bias."""
    layout, parameters = weights.layout, weights.parameters + share.first_class
    clear(share.x, (share.end_slice - share.first_slice) * covered)
    for i in range(share.end_slice - share.first_slice):
        number, out = share.first_slice + i, share.x + i * covered
        start, run = (
            out if number else parameters + layout.bias_start,
            _mean_run(centring, number, number + 1),
        )
        lengths[i] = sum_lines(run, parameters, layout.pitch, covered, 1.0, start, out, weights.rates)


@outlined
def score_sparse(
    rows: Rows, weights: Weights, centring: Centring, shares: Shares, share: Share, first: int, end: int
) -> None:
    """A slice's partial scores have a line for each row, and then the rows' lengths.

    A length is that of x plus that of the mean, which is no less than that of x - mean if their signs agree.
    """
    layout, parameters = weights.layout, weights.parameters + share.first_class
    classes, slices = share.end_class - share.first_class, share.end_slice - share.first_slice
    covered, partials = covering_width(parameters, classes), share.partials
    lengths, mean_lengths = partials + TILE_ROWS * covered, on_stack(partials)
    _score_mean(weights, centring, share, covered, mean_lengths)
    for top in range(0, end - first, TILE_ROWS):
        height = minimum(TILE_ROWS, end - first - top)
        for r in range(height):
            position = first + top + r
            prefetch_entries(rows, shares.slices, share.first_slice, share.end_slice, position)
            stop = slice_start(rows, shares.slices, position, share.first_slice)
            for i in range(slices):
                start, stop = stop, slice_start(rows, shares.slices, position, share.first_slice + i + 1)
                run, out = stored_run(rows, start, stop), partials + i * shares.partial_size + r * covered
                length = sum_lines(
                    run, parameters, layout.pitch, covered, 1.0, share.x + i * covered, out, weights.rates
                )
                lengths[i * shares.partial_size + r] = length + mean_lengths[i]
        if slices > 1:
            for i in range(0, TILE_ROWS * (covered + 1), lanes(partials)):
                store(partials + i, tree_sum(partials + i, shares.partial_size, slices))
        scores = share.scores + share.first_class * shares.pitch + top
        copy_block(partials, covered, 1, scores, 1, shares.pitch, height, classes)
        if share.end_class == layout.classes:
            for i in range(0, height, lanes(partials)):
                store(scores + classes * shares.pitch + i, load(lengths + i))


@inlined
def _add_run(run: Run, change: Floats, weights: Weights) -> None:
    layout, sums, parameters, rates, thresholds, grouped = weights
    each_threshold = null(thresholds) if grouped else thresholds
    add_to_lines(run, sums, layout.pitch, layout.classes, change, rates, each_threshold, parameters)
    if grouped and present(thresholds):
        for i in range(run.length):
            shrink_feature(weights, read_index(run.columns, run.wide_indices, i))


@outlined
def add_sparse(
    rows: Rows, weights: Weights, centring: Centring, shares: Shares, share: Share, first: int, end: int
) -> None:
    own, by_row, total = from_class(weights, share.first_class, share.end_class), share.partials, share.x
    layout, changes = own.layout, shares.changes + share.first_class * shares.pitch
    covered = covering_width(total, layout.classes)
    clear(total, round_up(covered, lanes(total)))
    fetch_all(changes, layout.classes, shares.pitch, minimum(end - first, FETCHED_CHANGES // layout.classes))
    for top in range(0, end - first, TILE_ROWS):
        height = minimum(TILE_ROWS, end - first - top)
        fetch_all(changes + top + TILE_ROWS, layout.classes, shares.pitch, TILE_ROWS)
        copy_block(changes + top, 1, shares.pitch, by_row, covered, 1, height, layout.classes)
        add_rows(layout.classes, height, by_row, covered, 1.0, total)
        is_last = top + height == end - first
        # The mean comes last, as one more row. A call of its own would compile every loop a second time.
        for r in range(height + is_last):
            if r < height:
                start = slice_start(rows, shares.slices, first + top + r, share.first_slice)
                stop = slice_start(rows, shares.slices, first + top + r, share.end_slice)
                run, change = stored_run(rows, start, stop), by_row + r * covered
            else:
                run, change = _mean_run(centring, share.first_slice, share.end_slice), total
            _add_run(run, change, own)
    add_to_bias(layout, 1, total, 0, 0.0 if share.first_slice else weights.rates[layout.features], own.sums)
