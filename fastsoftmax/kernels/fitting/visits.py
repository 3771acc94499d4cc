"""Which rows an epoch of dual ascent takes, and in what order. A row is due once its credit reaches 1."""

from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Indices, entry, float64_entry, inlined
from fastsoftmax.kernels.runtime.pointers import as_doubles, as_indices, present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    allocate,
    ceil_div,
    maximum,
    minimum,
    on_stack,
    release,
)

TASK_ROWS = 4096
# Odd, with evenly mixed bits: 2**29 over the golden ratio. Its products with row numbers cannot overflow.
_MIXER = 0x13C6EF37


@inlined
def _rows_of(task: int, count: int) -> tuple[int, int]:
    return task * TASK_ROWS, minimum((task + 1) * TASK_ROWS, count)


@parallel
def _sum_activity(task: int, worker: int, activity: Floats, used: Indices, count: int, sums: Doubles) -> None:
    (first, end), load, divergence = _rows_of(task, count), 0.0, 0.0
    for position in range(first, end):
        own = activity + 2 * (used[position] if present(used) else position)
        load, divergence = load + own[0], divergence + own[1]
    sums[2 * task], sums[2 * task + 1] = load, divergence


@parallel
def _add_credit(
    task: int,
    worker: int,
    activity: Floats,
    used: Indices,
    count: int,
    scales: tuple[float, float],
    least: float,
    credits: Doubles,
) -> None:
    first, end = _rows_of(task, count)
    for position in range(first, end):
        own = activity + 2 * (used[position] if present(used) else position)
        credits[position] += minimum(maximum(own[0] * scales[0] + own[1] * scales[1], least), 1.0)


@entry
def run_credit(
    team: int, activity: Floats, used: Indices, count: int, least_mean: float, least: float, credits: Doubles
) -> tuple[float, float]:
    """Credit each row with its shares of the mean load and divergence, from `least` to 1.

    Return the sums of those two.
    """
    tasks, load, divergence = ceil_div(count, TASK_ROWS), 0.0, 0.0
    sums = allocate(as_doubles(credits), 2 * tasks)
    _sum_activity(team, tasks, activity, used, count, sums)
    for task in range(tasks):
        load, divergence = load + sums[2 * task], divergence + sums[2 * task + 1]
    release(sums)
    scales = 1 / maximum(load / count, least_mean), 1 / maximum(divergence / count, least_mean)
    _add_credit(team, tasks, activity, used, count, scales, least, credits)
    return load, divergence


@parallel
def _count_due(task: int, worker: int, credits: Doubles, count: int, counts: Indices) -> None:
    (first, end), due = _rows_of(task, count), 0
    for position in range(first, end):
        due += credits[position] >= 1
    counts[task + 1] = due


@inlined
def _shuffled(place: int, count: int, bits: int, key: int) -> int:
    """A permutation of the numbers below `count`: one of those with so many bits, repeated until it fits."""
    while True:
        for turn in range(3):
            place = (place * _MIXER + (key >> 20 * turn)) & ((1 << bits) - 1)
            place ^= place >> (bits + 1) // 2
        if place < count:
            return place


@parallel
def _place_due(
    task: int,
    worker: int,
    credits: Doubles,
    count: int,
    starts: Indices,
    key: int,
    run_bits: int,
    order: Indices,
) -> None:
    """Whole runs of the rows that are due are shuffled. A last, shorter one stays last."""
    (first, end), place = _rows_of(task, count), starts[task]
    runs, bits, due = starts[ceil_div(count, TASK_ROWS)] >> run_bits, 1, on_stack(order)
    while 1 << bits < runs:
        bits += 1
    run, shift = -1, 0
    for top in range(first, end, STACK_LENGTH):
        found = 0
        for position in range(top, minimum(top + STACK_LENGTH, end)):  # a branch would be mispredicted
            is_due = credits[position] >= 1
            credits[position] -= is_due
            due[found], found = position, found + is_due
        for i in range(found):
            if place >> run_bits != run:
                run = place >> run_bits
                shift = (_shuffled(run, runs, bits, key) - run) << run_bits if run < runs else 0
            order[place + shift], place = due[i], place + 1


@float64_entry
def run_draw(team: int, credits: Doubles, count: int, key: int, run_bits: int, order: Indices) -> int:
    """Charge the rows that are due, list them in the order that a key gives, and return how many they are."""
    tasks = ceil_div(count, TASK_ROWS)
    starts = allocate(as_indices(order), tasks + 1)
    starts[0] = 0
    _count_due(team, tasks, credits, count, starts)
    for task in range(tasks):
        starts[task + 1] += starts[task]
    total = starts[tasks]
    _place_due(team, tasks, credits, count, starts, key, run_bits, order)
    release(starts)
    return total
