"""Sums of x or x² over listed (row, class) entries, each with a factor, for each class."""

from typing import NamedTuple

from fastsoftmax.kernels.drivers.dealing import OWNERS_PER_THREAD, Dealt, deal, repays_dealing, run_at
from fastsoftmax.kernels.fitting.algebra import add_multiple
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_products import (
    Run,
    count_owners,
    entries_of,
    read_run,
)
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Indices, Labels, entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    allocate,
    ceil_div,
    clear,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    release,
    store,
)

# Rows that are packed together: few enough to stay in the first-level cache.
GROUP_ROWS = 4
# A thread's share of a dense row is at least this many vectors.
LEAST_SHARE = 4


class Entries(NamedTuple):
    """The row at position i has the entries from starts[i] up to starts[i + 1]."""

    starts: Indices
    classes: Labels


@inlined
def _square(x: Floats, size: int) -> None:
    for v in range(size // lanes(x)):
        store(x + v * lanes(x), load(x + v * lanes(x)) * load(x + v * lanes(x)))


@inlined
def _scatter_run(run: Run, entries: Entries, i: int, factors: Doubles, squared: bool, out: Floats) -> None:
    if squared:
        for j in range(run.length):
            run.values[j] *= run.values[j]
    for e in range(entries.starts[i], entries.starts[i + 1]):
        column, factor = out + entries.classes[e], factors[e]
        for j in range(run.length):
            column[run.lines[j]] += run.values[j] * factor


@parallel
def _scatter_sparse(
    owner: int,
    worker: int,
    owners: int,
    rows: Rows,
    entries: Entries,
    factors: Doubles,
    squared: bool,
    out: Floats,
) -> None:
    room = Run(0, on_stack(entries.starts), on_stack(out))
    for i in range(rows.order.length):
        start, end = entries_of(rows, i)
        for piece in range(ceil_div(end - start, STACK_LENGTH)):
            run = read_run(rows, start + piece * STACK_LENGTH, end, owner, owners, room)
            _scatter_run(run, entries, i, factors, squared, out)


@parallel
def _scatter_dealt(
    owner: int, worker: int, dealt: Dealt, entries: Entries, factors: Doubles, squared: bool, out: Floats
) -> None:
    place, end = dealt.starts[owner], dealt.starts[owner + 1]
    while place < end:
        run = run_at(dealt, place, end)
        _scatter_run(run, entries, dealt.positions[place], factors, squared, out)
        place += run.length


@parallel
def _scatter_dense(
    owner: int,
    worker: int,
    size: int,
    rows: Rows,
    entries: Entries,
    factors: Doubles,
    squared: bool,
    scratch: Floats,
    out: Floats,
) -> None:
    """Sum `size` features apart from `out`, where prefetchers would fight over the neighbour's lines."""
    layout, whole, width, left = rows.layout, rows.values, lanes(out), owner * size
    share = StoredMatrix(
        whole.data + left * whole.column_step,
        whole.kind,
        whole.itemsize,
        whole.rows,
        minimum(size, whole.columns - left),
        whole.row_step,
        whole.column_step,
    )
    center = rows.center + left if present(rows.center) else rows.center
    vectors = ceil_div(share.columns, width)
    tile = scratch + worker * (GROUP_ROWS + layout.classes) * size
    sums = tile + GROUP_ROWS * size
    clear(sums, layout.classes * size)
    for i in range(rows.order.length):
        if i % GROUP_ROWS == 0:
            pack_rows(share, rows.order, i, minimum(GROUP_ROWS, rows.order.length - i), center, tile, size)
        x = tile + i % GROUP_ROWS * size
        if squared:
            _square(x, vectors * width)
        for e in range(entries.starts[i], entries.starts[i + 1]):
            add_multiple(sums + entries.classes[e] * size, factors[e], x, 0, share.columns)
    for c in range(layout.classes):
        add_multiple(out + c * layout.pitch + left, 1.0, sums + c * size, 0, share.columns)


@entry
def run_moments(
    team: int, rows: Rows, entries: Entries, factors: Doubles, squared: bool, out: Floats
) -> None:
    """Add factor * (x, 1) into each entry's class of `out`, with x² for x if `squared`.

    Each thread owns some features and adds the rows in order, so their number changes no bit.
    """
    layout, width = rows.layout, lanes(out)
    if repays_dealing(team, rows, rows.order.length):
        first, owners = 0, count_owners(OWNERS_PER_THREAD * team_size(team))
        while first < rows.order.length:
            dealt = deal(team, rows, first, rows.order.length, owners)
            _scatter_dealt(team, owners, dealt, entries, factors, squared, out)
            first = dealt.end
            release(dealt.lines)
    elif layout.sparse:
        owners = count_owners(team_size(team))
        _scatter_sparse(team, owners, owners, rows, entries, factors, squared, out)
    else:
        size = maximum(ceil_div(layout.features, team_size(team) * width), LEAST_SHARE) * width
        owners = ceil_div(layout.features, size)
        scratch = allocate(out, owners * (GROUP_ROWS + layout.classes) * size)
        _scatter_dense(team, owners, size, rows, entries, factors, squared, scratch, out)
        release(scratch)
    totals = allocate(factors, layout.classes)
    clear(totals, layout.classes)
    for e in range(entries.starts[0], entries.starts[rows.order.length]):
        totals[entries.classes[e]] += factors[e]
    for c in range(layout.classes):
        out[layout.bias_start + c] += totals[c]
    release(totals)
