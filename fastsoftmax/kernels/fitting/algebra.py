"""Threaded arithmetic on whole vectors of parameters. With sparse X, it is most of a solver's work."""

from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, entry, inlined
from fastsoftmax.kernels.runtime.pointers import as_doubles, present
from fastsoftmax.kernels.runtime.pool import ALONE, parallel, team_for
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    fma,
    lane_sum,
    lanes,
    load,
    minimum,
    release,
    splat,
    store,
    widen,
)
from fastsoftmax.support.arrays import Array

TASK_SIZE = 1 << 14
# No team repays a shorter vector, and small fits ask very often.
_SHARED_SIZE = 2 * costs.THREAD_WORK // costs.MEMORY_WORK
# Stands in for a divisor of zero.
TINY = 1e-300


@inlined
def add_multiple(line: Floats, factor: float, other: Floats, first: int, end: int) -> None:
    """line += factor * other, over the whole vectors that hold the elements from `first` up to `end`."""
    for v in range(first // lanes(line), ceil_div(end, lanes(line))):
        j = v * lanes(line)
        store(line + j, fma(load(other + j), factor, load(line + j)))


@inlined
def sum_in_order(sums: Doubles, tasks: int) -> float:
    """Add up the tasks' sums, and release them."""
    total = 0.0
    for task in range(tasks):
        total += sums[task]
    release(sums)
    return total


@parallel
def _combine_piece(
    task: int,
    worker: int,
    size: int,
    out: Floats,
    a: float,
    x: Floats,
    b: float,
    y: Floats,
    z: Floats,
    sums: Doubles,
) -> None:
    total = widen(splat(x, 0.0))
    for v in range(minimum(TASK_SIZE, size - task * TASK_SIZE) // lanes(x)):
        j = task * TASK_SIZE + v * lanes(x)
        value = load(x + j) * a
        if present(y):
            value = fma(load(y + j), b, value)
        if present(out):
            store(out + j, value)
        if present(z):
            total += widen(value * load(z + j))
    sums[task] = lane_sum(total)


@entry
def run_combine(
    team: int, size: int, out: Floats, a: float, x: Floats, b: float, y: Floats, z: Floats
) -> float:
    """out = a x + b y. Return out · z. All but x may be null, and size is a whole number of vectors."""
    tasks = ceil_div(size, TASK_SIZE)
    sums = allocate(as_doubles(x), tasks)
    _combine_piece(team, tasks, size, out, a, x, b, y, z, sums)
    return sum_in_order(sums, tasks)


def team_of(vector: Array) -> int:
    """The team for one sweep over a vector."""
    return ALONE if len(vector) < _SHARED_SIZE else team_for(len(vector) * costs.MEMORY_WORK)


def combine(
    out: Array | None, a: float, x: Array, b: float = 0.0, y: Array | None = None, z: Array | None = None
) -> float:
    """out = a x + b y, and its dot product with z, for vectors of one layout and dtype."""
    return run_combine[x.dtype](team_of(x), len(x), out, a, x, b, y, z)


def dot(x: Array, z: Array) -> float:
    return combine(None, 1.0, x, z=z)
