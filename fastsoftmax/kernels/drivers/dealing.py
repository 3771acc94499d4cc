"""Dealing sparse rows' values to the threads that own their columns, so that no thread reads them all."""

from typing import NamedTuple

from fastsoftmax.kernels.micro.sparse_products import OWNED_RUN_BITS, column_at, entries_of, value_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices, null, pointer_like, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.scattered_lines import Run
from fastsoftmax.kernels.simd.vectors import allocate, clear

# Dealing reads each value twice, so up to this many threads do as well by each skipping the others' values.
MOST_SKIPPING = 2
# Fewer rows do not repay two more waits. The most values bound the memory, but for one longer row.
LEAST_ROWS, MOST_VALUES = 256, 1 << 19
# Common words make some owners' shares long, so each thread takes several.
OWNERS_PER_THREAD = 4


class Dealt(NamedTuple):
    """Each owner's values, in the order of their rows. Release `columns` when done."""

    columns: Indices
    positions: Indices
    starts: Indices  # of each owner's values, and then their count
    values: Floats
    end: int  # the position after the last that was dealt


@inlined
def repays_dealing(team: int, rows: Rows, count: int) -> bool:
    return rows.layout.sparse and team_size(team) > MOST_SKIPPING and count >= LEAST_ROWS


@parallel
def _deal_rows(
    chunk: int, worker: int, chunks: int, rows: Rows, first: int, owners: int, cursors: Indices, dealt: Dealt
) -> None:
    """Move a chunk's cursor for each owner past its values, and write them unless there is nowhere to."""
    own, count = cursors + chunk * owners, dealt.end - first
    for i in range(first + count * chunk // chunks, first + count * (chunk + 1) // chunks):
        start, stop = entries_of(rows, i)
        for stored in range(start, stop):
            column = column_at(rows, stored)
            owner = (column >> OWNED_RUN_BITS) & (owners - 1)
            place, own[owner] = own[owner], own[owner] + 1
            if present(dealt.columns):
                dealt.columns[place], dealt.positions[place] = column, i
                dealt.values[place] = value_at(rows, stored, column)


@serial
def deal(team: int, rows: Rows, first: int, end: int, owners: int) -> Dealt:
    """Some positions from the first on, at least one. `owners` is a power of two."""
    last, total, chunks = first, 0, team_size(team)
    while last < end and total < MOST_VALUES:
        start, stop = entries_of(rows, last)
        last, total = last + 1, total + stop - start
    columns = allocate(as_indices(0), 3 * total + (chunks + 1) * owners + 1)
    starts = columns + 3 * total
    cursors, values, place = starts + owners + 1, pointer_like(rows.center, columns + 2 * total), 0
    clear(cursors, chunks * owners)
    _deal_rows(
        team,
        chunks,
        chunks,
        rows,
        first,
        owners,
        cursors,
        Dealt(null(columns), columns, starts, values, last),
    )
    for owner in range(owners):
        starts[owner] = place
        for chunk in range(chunks):
            place, cursors[chunk * owners + owner] = place + cursors[chunk * owners + owner], place
    starts[owners], dealt = place, Dealt(columns, columns + total, starts, values, last)
    _deal_rows(team, chunks, chunks, rows, first, owners, cursors, dealt)
    return dealt


@inlined
def run_at(dealt: Dealt, place: int, end: int) -> Run:
    """The values from a place on that are of one row."""
    last = place + 1
    while last < end and dealt.positions[last] == dealt.positions[place]:
        last += 1
    return Run(last - place, as_bytes(dealt.columns + place), True, dealt.values + place, null(dealt.values))
