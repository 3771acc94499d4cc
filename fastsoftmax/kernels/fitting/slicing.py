"""A copy of sparse rows in a given order, with each row's values sorted into slices of the columns.

A thread that owns some slices then reads only their values.
"""

from typing import NamedTuple

from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Bytes, Doubles, Floats, entry, inlined
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import as_indices, as_labels, present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.dtypes import read_element, read_index
from fastsoftmax.kernels.simd.scattered_lines import index_size
from fastsoftmax.kernels.simd.vectors import ceil_div, clear, minimum, on_stack, prefetch

TASK_ROWS = 256
# Rows come in a scattered order, so they are fetched this many ahead: up to so many values of each.
LEAD_ROWS, LEAD_VALUES = 16, 256


class Sliced(NamedTuple):
    """Indices are as wide as those of X."""

    slices: int
    slice_of: Bytes  # for each column
    center: Doubles  # or null
    starts: Bytes  # for each row and slice. Those of each row's first slice are given
    columns: Bytes
    values: Floats


@inlined
def slice_start(rows: Rows, slices: int, position: int, number: int) -> int:
    """For rows that have an order, and a start for each of so many slices."""
    return read_index(rows.starts, rows.wide_indices, rows.order.rows[position] * slices + number)


@inlined
def prefetch_entries(rows: Rows, slices: int, first_slice: int, end_slice: int, position: int) -> None:
    """Fetch some slices of a later row, and where a still later one's are."""
    if position + 2 * LEAD_ROWS >= rows.order.length:
        return
    size, line = index_size(rows.wide_indices), LINE_BYTES // 4
    starts = rows.starts + rows.order.rows[position + 2 * LEAD_ROWS] * slices * size
    prefetch(starts + first_slice * size)
    prefetch(starts + end_slice * size)
    start = slice_start(rows, slices, position + LEAD_ROWS, first_slice)
    end = slice_start(rows, slices, position + LEAD_ROWS, end_slice)
    for stored in (start, minimum(start + line, end - 1), end - 1):  # short rows take no loop to mispredict
        prefetch(rows.columns + stored * size)
        prefetch(rows.values.data + stored * rows.values.row_step)
    for stored in range(start + 2 * line, minimum(end, start + LEAD_VALUES), line):
        prefetch(rows.columns + stored * size)
        prefetch(rows.values.data + stored * rows.values.row_step)


@inlined
def _write_index(indices: Bytes, wide: bool, position: int, index: int) -> None:
    if wide:
        as_indices(indices)[position] = index
    else:
        as_labels(indices)[position] = index


@parallel
def _slice_rows(task: int, worker: int, rows: Rows, out: Sliced, first: int, end: int) -> None:
    counts, cursors = on_stack(as_indices(out.starts)), on_stack(as_indices(out.starts))
    wide, top = rows.wide_indices, first + task * TASK_ROWS
    clear(counts, out.slices)
    for row in range(top, minimum(top + TASK_ROWS, end)):
        prefetch_entries(rows, 1, 0, 1, row)
        start, stop = entries_of(rows, row)
        for stored in range(start, stop):
            counts[out.slice_of[column_at(rows, stored)]] += 1
        place = read_index(out.starts, wide, row * out.slices)
        for number in range(out.slices):
            _write_index(out.starts, wide, row * out.slices + number, place)
            cursors[number], place, counts[number] = place, place + counts[number], 0
        for stored in range(start, stop):
            column = column_at(rows, stored)
            cursor = cursors + out.slice_of[column]
            place, cursor[0] = cursor[0], cursor[0] + 1
            _write_index(out.columns, wide, place, column)
            value = read_element(
                out.center, rows.values.kind, rows.values.data + stored * rows.values.row_step
            )
            out.values[place] = value - out.center[column] if present(out.center) else value


@entry
def run_slice(team: int, rows: Rows, out: Sliced, first: int, end: int) -> None:
    """For some positions of the order."""
    _slice_rows(team, ceil_div(end - first, TASK_ROWS), rows, out, first, end)
